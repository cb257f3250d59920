//! One run's counters on this node.

use std::time::Duration;

use joulebook_common::energy::Microjoules;
use joulebook_common::manager::Manager;
use joulebook_common::source::Source;
use serde::{Deserialize, Serialize};

use super::{RunUsage, UnixMillis};

/// Tells runs apart within a ledger, even those with one job id.
pub type RunKey = u64;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunName {
    pub manager: Manager,
    /// The job id. A run is not exported until it is known.
    pub uuid: Option<Box<str>>,
    /// The scheduler's name for this node, where the cgroup path has it; else empty.
    pub node: Box<str>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    pub key: RunKey,
    pub name: RunName,
    pub epoch: UnixMillis,
    pub started: UnixMillis,
    pub spent: Vec<Spent>,
    pub cpu: Duration,
    pub memory_byte_seconds: f64,
    pub memory_peak: Option<u64>,
    pub gpu_busy: Option<Duration>,
    pub ending: Option<Ending>,
}

/// What one source has measured of a run.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spent {
    pub source: Source,
    pub energy: Microjoules,
    /// Counted for host sources only.
    pub time: Duration,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Ending {
    pub at: UnixMillis,
    /// The counters are final.
    pub(super) closed: bool,
    /// How many of a real scraper's scrapes have had the final values.
    pub(super) scrapes: u8,
    /// For how long a real scraper has been carrying them.
    pub(super) carried_millis: u32,
    /// For how long they have been on offer.
    pub(super) offered_millis: u32,
}

impl RunName {
    /// The scheduler's name for this node.
    pub fn node_or<'a>(&'a self, hostname: &'a str) -> &'a str {
        if self.node.is_empty() { hostname } else { &self.node }
    }
}

impl Ending {
    pub(super) fn at(at: UnixMillis) -> Self {
        Self { at, closed: false, scrapes: 0, carried_millis: 0, offered_millis: 0 }
    }
}

impl Run {
    pub(super) fn new(key: RunKey, name: RunName, epoch: UnixMillis, started: UnixMillis) -> Self {
        Self {
            key,
            name,
            epoch,
            started,
            spent: Vec::with_capacity(1),
            cpu: Duration::ZERO,
            memory_byte_seconds: 0.0,
            memory_peak: None,
            gpu_busy: None,
            ending: None,
        }
    }

    pub fn is_final(&self) -> bool {
        self.ending.is_some_and(|ending| ending.closed)
    }

    pub fn energy(&self) -> Microjoules {
        self.spent.iter().map(|spent| spent.energy).sum()
    }

    pub(super) fn count(&mut self, usage: &RunUsage) {
        self.cpu = self.cpu.saturating_add(usage.cpu);
        self.memory_byte_seconds += usage.memory.unwrap_or(0) as f64 * usage.present.as_secs_f64();
        self.memory_peak = self.memory_peak.max(usage.memory).max(usage.memory_peak);
    }

    pub(super) fn charge(&mut self, source: Source, energy: Microjoules, time: Duration) {
        match self.spent.iter_mut().find(|spent| spent.source == source) {
            Some(spent) => {
                spent.energy += energy;
                spent.time += time;
            }
            None => self.spent.push(Spent { source, energy, time }),
        }
    }
}
