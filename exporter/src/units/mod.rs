//! Finds the node's jobs and reads what each has used.

pub mod cgroups;
pub mod local;
pub(crate) mod processes;
pub mod slurm;
mod stats;

use std::path::PathBuf;
use std::time::Duration;

use joulebook_common::manager::Manager;

pub use stats::{BlockIo, ExtraStats, Extras, Rdma, Stats};

use crate::ledger::{Ledger, NodeUsage, RunKey, RunName, RunUsage, UnixMillis};
use crate::slurm_controller::Controller;

/// The tick that jobs are read for.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub now: UnixMillis,
    /// The same moment on the clock that durations come from.
    pub since_boot: Duration,
    pub elapsed: Duration,
    pub continuity: Continuity,
    pub node: NodeUsage,
    /// Whether to read what only a scrape shows, too.
    pub thorough: bool,
}

/// What is known of the time before a tick.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Continuity {
    /// Nothing: counters are only noted, to count from.
    First,
    /// The counters, from a checkpoint, but not when jobs came or went.
    Restarted,
    Watched,
}

impl Moment {
    fn ago(&self, time: Duration) -> UnixMillis {
        self.now.saturating_sub(time.as_millis().try_into().unwrap_or(UnixMillis::MAX))
    }
}

/// Takes down what the jobs did in a tick.
pub struct Report<'a> {
    ledger: &'a mut Ledger,
    controller: &'a mut Controller,
    hostname: &'a str,
    pub usage: Vec<RunUsage>,
    /// Runs whose job id became known, and their cgroup v2 folders.
    pub started: Vec<(RunKey, Option<PathBuf>)>,
    pub ended: Vec<RunKey>,
}

impl<'a> Report<'a> {
    pub fn new(ledger: &'a mut Ledger, controller: &'a mut Controller, hostname: &'a str) -> Self {
        Self {
            ledger,
            controller,
            hostname,
            usage: Vec::new(),
            started: Vec::new(),
            ended: Vec::new(),
        }
    }

    fn begin(&mut self, name: &RunName, at: UnixMillis, cgroup_v2: Option<PathBuf>) -> RunKey {
        let key = self.ledger.begin(name.clone(), at);
        if name.uuid.is_some() {
            self.started.push((key, cgroup_v2));
        }
        key
    }

    fn name(&mut self, key: RunKey, uuid: &str, cgroup_v2: Option<PathBuf>) {
        self.ledger.name(key, uuid);
        self.started.push((key, cgroup_v2));
    }

    fn end(&mut self, key: RunKey, at: UnixMillis) {
        self.ledger.end(key, at);
        self.ended.push(key);
    }

    /// The node's CPU time that no job has claimed so far.
    fn unclaimed_cpu(&self, moment: &Moment) -> Duration {
        self.usage.iter().fold(moment.node.busy, |rest, usage| rest.saturating_sub(usage.cpu))
    }
}

/// A running job, as CEEMS's metrics show it.
#[derive(Clone, Copy, Debug)]
pub struct Unit<'a> {
    pub key: RunKey,
    pub manager: Manager,
    pub uuid: &'a str,
    /// The scheduler's name for this node, or empty.
    pub node: &'a str,
    pub stats: &'a Stats,
}
