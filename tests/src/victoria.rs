//! A real VictoriaMetrics on loopback. The variable `VICTORIA_METRICS` names another binary than PATH's.

use std::process::Command;

use tempfile::TempDir;

use crate::cluster::Millis;
use crate::process::{Daemon, is_installed};
use crate::prometheus::query;
use crate::{cannot_run, net};

pub struct Victoria {
    daemon: Daemon,
    url: String,
    _folder: TempDir,
}

impl Victoria {
    /// `None`, after [`cannot_run`], where it is not installed.
    pub fn start() -> Option<Self> {
        let program = std::env::var_os("VICTORIA_METRICS");
        let program = program.unwrap_or_else(|| "victoria-metrics".into());
        if !is_installed(&program) {
            cannot_run("victoria-metrics is not installed");
            return None;
        }
        let folder = TempDir::new().expect("a temporary folder can be made");
        let address = net::free_address();
        let mut daemon = Daemon::start(Command::new(program).current_dir(folder.path()).args([
            "-storageDataPath=data",
            "-retentionPeriod=100y",
            "-http.pathPrefix=/metrics",
            &format!("-httpListenAddr={address}"),
        ]));
        let url = format!("http://{address}/metrics");
        daemon.wait_until("it is ready", || net::get(&format!("{url}/health")).is_ok());
        Some(Self { daemon, url, _folder: folder })
    }

    pub fn url(&self) -> String {
        self.url.clone()
    }

    /// Waits until `promql` gives `expected` at `time`. What is written takes seconds to show.
    pub fn wait_for(&mut self, promql: &str, time: Millis, expected: f64) {
        self.daemon.wait_until(&format!("{promql} is {expected}"), || {
            _ = net::get(&format!("{}/internal/force_flush", self.url));
            let answer = query(&self.url, promql, Some(time as f64 / 1e3));
            answer.0.first().map(|sample| sample.value) == Some(expected)
        });
    }
}
