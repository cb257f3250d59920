//! A real Prometheus on loopback. The variable `PROMETHEUS` names another binary than PATH's.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::process::{Daemon, Signal, is_installed};
use crate::scrape::{Labels, Sample, Scrape};
use crate::{cannot_run, net};

pub struct Prometheus {
    daemon: Daemon,
    address: SocketAddr,
    folder: TempDir,
}

impl Prometheus {
    /// One that scrapes nothing, to be fed by [`crate::remote_write`].
    pub fn receiving() -> Option<Self> {
        Self::with_config(&json!({}))
    }

    pub fn scraping(targets: &[SocketAddr], interval: Duration) -> Option<Self> {
        Self::with_config(&json!({
            "global": {"scrape_interval": format!("{}ms", interval.as_millis())},
            "scrape_configs": [{"job_name": "joulebook", "static_configs": [{"targets": targets}]}],
        }))
    }

    /// `None`, after [`cannot_run`], where Prometheus is not installed.
    pub fn with_config(config: &Value) -> Option<Self> {
        if !is_installed(program()) {
            cannot_run("prometheus is not installed");
            return None;
        }
        let folder = TempDir::new().expect("a temporary folder can be made");
        std::fs::write(folder.path().join("prometheus.yml"), config.to_string())
            .expect("the configuration can be written");
        let address = net::free_address();
        Some(Self { daemon: launch(folder.path(), address), address, folder })
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn process_id(&self) -> u32 {
        self.daemon.id()
    }

    pub fn data_folder(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    pub fn stop(&mut self) {
        self.daemon.stop(Signal::TERM);
    }

    /// Starts it again, with its data and on its address.
    pub fn restart(&mut self) {
        self.stop();
        self.daemon = launch(self.folder.path(), self.address);
    }

    /// An instant query, now or at a Unix time.
    pub fn query(&self, promql: &str, time: Option<f64>) -> Scrape {
        query(&self.url(), promql, time)
    }
}

/// An instant query that gives a vector, to the engine whose base URL is `url`.
pub fn query(url: &str, promql: &str, time: Option<f64>) -> Scrape {
    #[derive(Deserialize)]
    struct Series {
        metric: Labels,
        value: (f64, String),
    }

    let mut form = vec![("query", promql.to_owned())];
    form.extend(time.map(|time| ("time", time.to_string())));
    let request = net::client().post(format!("{url}/api/v1/query")).form(&form);
    let answer: Value = request.send().and_then(|answer| answer.json()).expect("a JSON answer");
    let series = Vec::<Series>::deserialize(&answer["data"]["result"])
        .unwrap_or_else(|_| panic!("{promql} gave {answer}"));
    let samples = series.into_iter().map(|Series { mut metric, value }| Sample {
        name: metric.remove("__name__").unwrap_or_default(),
        labels: metric,
        value: value.1.parse().expect("a sample is a number"),
    });
    Scrape(samples.collect())
}

fn program() -> OsString {
    std::env::var_os("PROMETHEUS").unwrap_or_else(|| "prometheus".into())
}

fn launch(folder: &Path, address: SocketAddr) -> Daemon {
    let mut daemon = Daemon::start(Command::new(program()).current_dir(folder).args([
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        "--storage.tsdb.retention.time=100y",
        "--web.enable-admin-api",
        "--web.enable-remote-write-receiver",
        &format!("--web.listen-address={address}"),
    ]));
    let ready = format!("http://{address}/-/ready");
    daemon.wait_until("Prometheus is ready", || net::get(&ready).is_ok());
    daemon
}
