//! Finds the node's jobs and reads what each has used.

pub mod cgroups;
pub mod local;
pub mod managers;
pub(crate) mod processes;
mod stats;

use std::time::{Duration, Instant};

use joulebook_common::manager::Manager;

pub use stats::{BlockIo, ExtraStats, Extras, Rdma, Stats};

use self::cgroups::Place;
use crate::ledger::{Ledger, NodeUsage, RunKey, RunName, RunUsage, UnixMillis};
use crate::slurm::Controller;

const HELD_UP: Duration = Duration::from_millis(250);

/// The tick that jobs are read for.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub now: UnixMillis,
    /// The same moment on the clock that durations come from.
    pub since_boot: Duration,
    /// The same again, to tell how long the readings have been held up since.
    pub taken: Instant,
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
    /// Whether the counters that were read first are by now out of date. The jobs are then read
    /// again at once.
    pub fn is_held_up(&self) -> bool {
        self.continuity == Continuity::Watched && self.taken.elapsed() >= HELD_UP
    }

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
    /// Runs whose job id became known, and their cgroups.
    pub started: Vec<(RunKey, Option<Place>)>,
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

    fn begin(&mut self, name: &RunName, mut at: UnixMillis, cgroup: Option<Place>) -> RunKey {
        // A job can have two cgroups on a node, and only `started` tells their series apart.
        let taken =
            |at| self.ledger.runs().iter().any(|run| run.started == at && run.name == *name);
        while name.uuid.is_some() && taken(at) {
            at += 1;
        }
        let key = self.ledger.begin(name.clone(), at);
        if name.uuid.is_some() {
            self.started.push((key, cgroup));
        }
        key
    }

    fn name(&mut self, key: RunKey, uuid: &str, cgroup: Place) {
        self.ledger.name(key, uuid);
        self.started.push((key, Some(cgroup)));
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
