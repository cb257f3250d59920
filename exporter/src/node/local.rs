//! Begins and ends the jobs of `joulebook run`.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::{Node, SharedNode};
use crate::ledger::{RunKey, Spent};
use crate::peer::Peer;
use crate::units::Report;
use crate::units::local::Refusal;

const RECEIPT_INTERVAL: Duration = Duration::from_millis(50);
const RECEIPT_PATIENCE: Duration = Duration::from_secs(2);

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
        if !self.ledger.has_room_for_local(&self.local.runs_of(uid), self.max_finished) {
            return Err(Refusal::TooManyJobs);
        }
        // Anyone can ask, so a refusal costs no tick but one that was due.
        self.attend();
        let peer = Peer::of(&self.paths.procfs, pid, uid).ok_or(Refusal::Invisible)?;
        if self.run_of(&peer).is_some() {
            return Err(Refusal::InsideAnotherJob);
        }
        let runner = self.local.admit(&peer)?;
        self.book(false);
        let mut report = Report::new(&mut self.ledger, &mut self.controller, &self.name.hostname);
        let id = self.local.begin(runner, &mut report);
        let started = report.started;
        self.tell_gpus_of(started, self.ledger.now());
        self.save_after_tick(true);
        Ok(id)
    }

    /// The live run, of any manager, that a process belongs to.
    pub(super) fn run_of(&self, peer: &Peer) -> Option<RunKey> {
        let places = self.cgroups.iter().flat_map(|cgroups| cgroups.places());
        peer.find_among(&self.paths.cgroupfs, places).or_else(|| self.local.run_of(peer))
    }

    fn receipt(&mut self, key: RunKey) -> Option<Receipt> {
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

impl SharedNode {
    /// Ends the job below the process `pid`, which saw a peak of `memory_peak` bytes, and gives what
    /// it has been charged. It waits a little for a GPU's last energy. `None` if the user has no
    /// such job.
    pub async fn end_local(&self, pid: i32, uid: u32, memory_peak: u64) -> Option<Receipt> {
        let key = self.lock().local.end(pid, uid, memory_peak)?;
        let deadline = Instant::now() + RECEIPT_PATIENCE;
        loop {
            let receipt = self.lock().receipt(key)?;
            if receipt.is_final || Instant::now() > deadline {
                return Some(receipt);
            }
            tokio::time::sleep(RECEIPT_INTERVAL).await;
        }
    }
}
