//! A real Prometheus on loopback. The variable `PROMETHEUS` names another binary than PATH's, and
//! `PROMETHEUS_3` another than `scripts/get-prometheus-3.sh` fetches.

use std::ffi::{OsStr, OsString};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::process::{Daemon, Signal, is_installed};
use crate::scrape::{Labels, Sample, Scrape};
use crate::{binaries, cannot_run, net};

pub struct Prometheus {
    program: OsString,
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
        Self::start(std::env::var_os("PROMETHEUS").unwrap_or_else(|| "prometheus".into()), config)
    }

    pub fn version_3(config: &Value) -> Option<Self> {
        let fetched = binaries::workspace().join("target/prometheus-3/prometheus");
        Self::start(std::env::var_os("PROMETHEUS_3").unwrap_or(fetched.into()), config)
    }

    fn start(program: OsString, config: &Value) -> Option<Self> {
        if !is_installed(&program) {
            cannot_run(&format!("{} is not installed", program.display()));
            return None;
        }
        let folder = TempDir::new().expect("a temporary folder can be made");
        std::fs::write(folder.path().join("prometheus.yml"), config.to_string())
            .expect("the configuration can be written");
        let address = net::free_address();
        Some(Self { daemon: launch(&program, folder.path(), address), program, address, folder })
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

    pub fn kill(&mut self) {
        self.daemon.stop(Signal::KILL);
    }

    /// Starts it again, with its data and on its address.
    pub fn restart(&mut self) {
        self.stop();
        self.daemon = launch(&self.program, self.folder.path(), self.address);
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
    let series: Vec<Series> = results(url, "query", &form);
    let samples = series.into_iter().map(|Series { mut metric, value }| Sample {
        name: metric.remove("__name__").unwrap_or_default(),
        labels: metric,
        value: value.1.parse().expect("a sample is a number"),
    });
    Scrape(samples.collect())
}

/// The series that the engine at `url` answers `form` with, on the route `query` or `query_range`.
pub fn results<T: DeserializeOwned>(url: &str, route: &str, form: &[(&str, String)]) -> Vec<T> {
    let request = net::client().post(format!("{url}/api/v1/{route}")).form(form);
    let answer: Value = request.send().and_then(|answer| answer.json()).expect("a JSON answer");
    Vec::deserialize(&answer["data"]["result"]).unwrap_or_else(|_| panic!("{form:?} gave {answer}"))
}

fn launch(program: &OsStr, folder: &Path, address: SocketAddr) -> Daemon {
    let mut daemon = Daemon::start(Command::new(program).current_dir(folder).args([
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
