//! The jobs' processes, as Grafana Alloy's `discovery.http` hands them to `pyroscope.ebpf`.

use std::path::PathBuf;

use bytes::Bytes;
use rustix::thread::CapabilitySet;
use serde::Serialize;

use super::Job;
use super::opt_in::OptIn;
use super::worker::Collector;
use crate::finding::Finding;
use crate::paths::Paths;

/// A fork bomb must not size the reply.
const MAX_PROCESSES_A_JOB: usize = 4096;

#[derive(Serialize)]
struct Group<'a> {
    /// A group with no address would yield no target.
    targets: [&'a str; 1],
    labels: Labels<'a>,
}

#[derive(Serialize)]
struct Labels<'a> {
    #[serde(rename = "__process_pid__")]
    pid: String,
    service_name: &'a str,
}

impl<'a> Group<'a> {
    fn new(service_name: &'a str, pid: impl ToString) -> Self {
        Self { targets: [service_name], labels: Labels { pid: pid.to_string(), service_name } }
    }
}

pub(super) struct Alloy {
    cgroupfs: PathBuf,
    opt_in: OptIn,
    lists_itself: bool,
}

impl Alloy {
    pub fn new(paths: &Paths, opt_in: OptIn, lists_itself: bool) -> Self {
        Self { cgroupfs: paths.cgroupfs.clone(), opt_in, lists_itself }
    }
}

impl Collector for Alloy {
    type Output = Bytes;
    const NAME: &str = "alloy_targets";

    fn capabilities(&self) -> CapabilitySet {
        self.opt_in.capabilities()
    }

    fn read(&mut self, jobs: &[Job]) -> (Bytes, Finding) {
        let mut groups = Vec::new();
        for job in self.opt_in.select(jobs) {
            // A process outside our pid namespace is listed as 0.
            let pids = job.place.pids(&self.cgroupfs).into_iter().filter(|&pid| pid > 0);
            groups.extend(pids.take(MAX_PROCESSES_A_JOB).map(|pid| Group::new(&job.uuid, pid)));
        }
        let itself = || Group::new(env!("CARGO_PKG_NAME"), std::process::id());
        groups.extend(self.lists_itself.then(itself));
        let found = || Finding::found(Self::NAME, format!("{} processes", groups.len()));
        let finding = self.opt_in.fault(Self::NAME).unwrap_or_else(found);
        (serde_json::to_vec(&groups).unwrap_or_default().into(), finding)
    }
}
