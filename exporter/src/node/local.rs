//! Begins and ends the jobs of `joulebook run`.

use std::fs;
use std::time::Duration;

use joulebook_common::manager::Manager;
use serde::{Deserialize, Serialize};

use super::Node;
use crate::ledger::{RunKey, Spent};
use crate::units::Report;
use crate::units::local::Refusal;

/// Any user can start local jobs, and each is several series in Prometheus.
const MAX_ON_OFFER: usize = 5000;
pub const RECEIPT_INTERVAL: Duration = Duration::from_millis(50);
pub const RECEIPT_PATIENCE: Duration = Duration::from_secs(2);

/// What a finished local job used.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Receipt {
    pub spent: Vec<Spent>,
    pub cpu: Duration,
    pub memory_peak: Option<u64>,
    pub is_final: bool,
}

impl Node {
    /// Starts a job of everything below the process `pid`, and returns its id.
    pub fn begin_local(&mut self, pid: i32, uid: u32) -> Result<String, Refusal> {
        if self.ledger.runs().iter().filter(|run| run.name.manager == Manager::Local).count()
            >= MAX_ON_OFFER
        {
            return Err(Refusal::TooManyJobs);
        }
        // Anyone can ask, so a refusal costs no tick but one that was due.
        self.attend();
        let membership =
            fs::read_to_string(self.paths.procfs.join(format!("{pid}/cgroup"))).unwrap_or_default();
        if self.cgroups.as_ref().is_some_and(|cgroups| cgroups.holds_process(&membership)) {
            return Err(Refusal::InsideAnotherJob);
        }
        let runner = self.local.admit(pid, uid)?;
        self.book(false);
        let mut report = Report::new(&mut self.ledger, &mut self.controller, &self.name.hostname);
        let id = self.local.begin(runner, &mut report);
        let started = report.started;
        self.tell_gpus_of(started, self.ledger.now());
        self.save_after_tick(true);
        Ok(id)
    }

    /// Ends the job below the process `pid`, which saw a peak of `memory_peak` bytes.
    pub fn end_local(&mut self, pid: i32, memory_peak: u64) -> Option<RunKey> {
        let key = self.local.end(pid, memory_peak)?;
        self.tick(false);
        Some(key)
    }

    /// What an ended job has been charged. A GPU's last energy takes a moment to come in, so ask
    /// again every [`RECEIPT_INTERVAL`] until the receipt is final, for up to [`RECEIPT_PATIENCE`].
    pub fn receipt(&mut self, key: RunKey) -> Option<Receipt> {
        if !self.ledger.run(key)?.is_final() {
            self.tick(false);
        }
        let run = self.ledger.run(key)?;
        Some(Receipt {
            spent: run.spent.clone(),
            cpu: run.cpu,
            memory_peak: run.memory_peak,
            is_final: run.is_final(),
        })
    }
}
