//! No scheduler hands GPUs to the jobs of `joulebook run`: they hold those that they compute on.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::board::Probe;
use crate::units::processes;

#[derive(Clone, Debug, Default)]
pub struct LocalJobs {
    procfs: PathBuf,
    /// The runs, by the process that all of each descends from.
    runners: BTreeMap<i32, u64>,
}

impl LocalJobs {
    pub fn new(procfs: PathBuf) -> Self {
        Self { procfs, runners: BTreeMap::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.runners.is_empty()
    }

    pub fn add(&mut self, runner: i32, run: u64) {
        self.runners.insert(runner, run);
    }

    pub fn remove(&mut self, run: u64) {
        self.runners.retain(|_, other| *other != run);
    }

    /// The runs that have a process on the board, in order.
    pub fn using(&self, probe: &dyn Probe) -> Vec<u64> {
        if self.is_empty() {
            return Vec::new();
        }
        let run_of = |pid| {
            let mut lineage = processes::lineage(&self.procfs, processes::stat(&self.procfs, pid));
            lineage.find_map(|process| self.runners.get(&process.pid).copied())
        };
        let mut runs: Vec<_> = probe.processes().into_iter().filter_map(run_of).collect();
        runs.sort_unstable();
        runs.dedup();
        runs
    }
}
