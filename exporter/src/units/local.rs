//! The jobs of the `local` manager: everything started below a `joulebook run`.
//!
//! They are measured from the process table, which works for any user and needs no cgroup. The
//! runner is a subreaper, so a process that its parent abandons still belongs to the job.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use joulebook_common::manager::Manager;
use serde::{Deserialize, Serialize};

use super::processes::{self, Family};
use super::{Moment, Report, Stats, Unit};
use crate::ledger::{Hold, RunKey, RunName, RunUsage};
use crate::peer::Peer;

const MAX_JOBS: usize = 4096;
const MAX_JOBS_A_USER: usize = 512;

/// Why a process cannot start a local job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Refusal {
    /// Another job is already charged for it.
    InsideAnotherJob,
    /// The exporter cannot see the process.
    Invisible,
    TooManyJobs,
}

/// What the checkpoint keeps, by the runners' process ids.
pub type LocalState = BTreeMap<i32, Job>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    key: RunKey,
    uuid: Box<str>,
    uid: u32,
    /// Tells the runner from a later process with its id.
    start_ticks: u64,
    cpu: Duration,
    /// Set when the runner has said that the job is over.
    reported_peak: Option<u64>,
    #[serde(skip)]
    stats: Stats,
}

/// A process that may start a job.
pub struct Runner {
    process: procfs::process::Stat,
    uid: u32,
}

pub struct LocalJobs {
    procfs: PathBuf,
    jobs: LocalState,
    /// Each run's user. A restart forgets those of finished runs.
    owners: Vec<(RunKey, u32)>,
}

impl LocalJobs {
    pub fn new(procfs: &Path) -> Self {
        Self { procfs: procfs.into(), jobs: LocalState::new(), owners: Vec::new() }
    }

    /// A user's runs, live or finished. Some may be on offer no more.
    pub fn runs_of(&self, uid: u32) -> Vec<RunKey> {
        self.owners.iter().filter(|(_, owner)| *owner == uid).map(|(key, _)| *key).collect()
    }

    /// The job whose runner is this process or stands above it.
    pub fn run_of(&self, peer: &Peer) -> Option<RunKey> {
        peer.lineage().find_map(|process| {
            let job = self.jobs.get(&process.pid)?;
            (job.start_ticks == process.starttime).then_some(job.key)
        })
    }

    /// Whether a process that is in no job may start one.
    pub fn admit(&self, peer: &Peer) -> Result<Runner, Refusal> {
        let (process, uid) = (peer.lineage().next().ok_or(Refusal::Invisible)?, peer.uid);
        // The job of an earlier process with this id has yet to be ended.
        if self.jobs.contains_key(&process.pid) {
            return Err(Refusal::TooManyJobs);
        }
        if self.jobs.len() >= MAX_JOBS
            || self.jobs.values().filter(|job| job.uid == uid).count() >= MAX_JOBS_A_USER
        {
            return Err(Refusal::TooManyJobs);
        }
        Ok(Runner { process, uid })
    }

    /// Starts to follow a runner's descendants, from the tick just made. Returns the job's id.
    pub fn begin(&mut self, runner: Runner, report: &mut Report) -> String {
        let (pid, uid, runner) = (runner.process.pid, runner.uid, runner.process);
        let uuid: Box<str> = pid.to_string().into();
        let name = RunName { manager: Manager::Local, uuid: Some(uuid.clone()), node: "".into() };
        let key = report.begin(&name, report.ledger.now(), None);
        let cpu = Family::read(&self.procfs).descendants(&runner).cpu();
        let job = Job {
            key,
            uuid,
            uid,
            start_ticks: runner.starttime,
            cpu,
            reported_peak: None,
            stats: Stats::default(),
        };
        self.jobs.insert(pid, job);
        self.owners.retain(|(key, _)| report.ledger.run(*key).is_some());
        self.owners.push((key, uid));
        pid.to_string()
    }

    /// Makes the next tick the last of the runner's job. A connection outlives the process that made
    /// it, whose id may by now be another user's runner's.
    pub fn end(&mut self, pid: i32, uid: u32, memory_peak: u64) -> Option<RunKey> {
        let job = self.jobs.get_mut(&pid).filter(|job| job.uid == uid)?;
        job.reported_peak = Some(memory_peak);
        Some(job.key)
    }

    pub fn read(&mut self, moment: &Moment, report: &mut Report) {
        if self.jobs.is_empty() {
            return;
        }
        let mut family = Family::read(&self.procfs);
        self.jobs.retain(|&pid, job| {
            let runner = processes::stat(&self.procfs, pid)
                .filter(|runner| runner.starttime == job.start_ticks);
            let Some(runner) = runner else {
                report.end(job.key, moment.ago(moment.elapsed));
                return false;
            };
            let used = family.descendants(&runner);
            let cpu = used.cpu().saturating_sub(job.cpu);
            job.cpu += cpu;
            let over = job.reported_peak.is_some() || runner.state == 'Z';
            job.stats = Stats {
                cpu_user: job.stats.cpu_user.max(Some(used.user)),
                cpu_system: job.stats.cpu_system.max(Some(used.system)),
                cpus: Some(moment.node.cpus.into()),
                // Its processes are gone at the end, so what they had before stands for the last tick.
                memory_used: if over { job.stats.memory_used } else { Some(used.resident) },
                memory_rss: Some(used.resident),
                ..Stats::default()
            };
            report.usage.push(RunUsage {
                key: job.key,
                present: moment.elapsed,
                cpu: cpu.min(
                    moment
                        .elapsed
                        .saturating_mul(moment.node.cpus)
                        .saturating_add(Duration::from_secs(1)),
                ),
                memory: job.stats.memory_used,
                memory_peak: job.reported_peak.map(|peak| peak.min(moment.node.memory_total)),
                hold: Hold::WhatItUses,
            });
            if over {
                report.end(job.key, moment.now);
            }
            !over
        });
    }

    pub fn units(&self) -> impl Iterator<Item = Unit<'_>> {
        self.jobs.values().map(|job| Unit {
            key: job.key,
            manager: Manager::Local,
            uuid: &job.uuid,
            node: "",
            stats: &job.stats,
        })
    }

    pub fn state(&self) -> LocalState {
        self.jobs.clone()
    }

    /// Goes on from a checkpoint of the same boot.
    pub fn restore(&mut self, state: LocalState) {
        self.owners = state.values().map(|job| (job.key, job.uid)).collect();
        self.jobs = state;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::Ledger;
    use crate::slurm::Controller;

    #[test]
    fn a_job_counts_for_its_own_user_and_only_that_one_ends_it() {
        let (pid, uid) = (std::process::id() as i32, rustix::process::geteuid().as_raw());
        let mut jobs = LocalJobs::new("/proc".as_ref());
        let runner = jobs.admit(&Peer::of("/proc".as_ref(), pid, uid).unwrap()).unwrap();
        jobs.begin(runner, &mut Report::new(&mut Ledger::new(0), &mut Controller::new(), "node"));
        assert_eq!([jobs.runs_of(uid + 1), jobs.runs_of(uid)], [vec![], vec![0]]);
        assert_eq!([jobs.end(pid, uid + 1, 0), jobs.end(pid, uid, 0)], [None, Some(0)]);
    }
}
