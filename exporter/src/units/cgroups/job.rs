//! One job's cgroup, from tick to tick.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::files::{Cgroup, Unread};
use super::hierarchy::{Controller, Place};
use super::leftover::Load;
use super::occupancy::Occupancy;
use super::readings::Cpus;
use super::scanner::Inodes;
use crate::ledger::{Hold, RunKey, RunName, RunUsage};
use crate::paths::Paths;
use crate::slurm_controller::Answer;
use crate::system::unix_millis;
use crate::units::{Continuity, Extras, Moment, Report, Stats, processes, slurm};

/// A scheduler makes a job's folders, sets its limits and moves its processes in one by one.
const SETTLING: Duration = Duration::from_secs(10);
/// So limits and missing files are looked at often at first, then ever less, down to this, and
/// whenever a step comes or goes.
const REVIEW_INTERVAL: Duration = Duration::from_secs(60);
/// By now the limits are set, if any will be.
const LIMITS_SET: Duration = Duration::from_secs(1);
/// A job that keeps less than this many CPUs busy may be suspended: its step daemons still run.
const QUIET_LOAD: f64 = 0.05;
/// Slurm gives a job that asks for no memory a limit of all the node's. Only Slurm can tell that
/// from a job that asked for all of it.
const NEARLY_ALL_MEMORY: f64 = 0.8;

/// What the checkpoint keeps of a job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Followed {
    pub name: RunName,
    pub inodes: Inodes,
    pub parent: Option<Place>,
    /// `None` while the cgroup is empty.
    pub key: Option<RunKey>,
    /// When the cgroup appeared, since boot.
    appeared: Duration,
    /// The CPU counter when it was last read.
    cpu: Duration,
    load: Load,
    hold: Hold,
    memory: Option<u64>,
}

pub(super) struct Job {
    pub followed: Followed,
    pub cgroup: Cgroup,
    pub stats: Stats,
    occupancy: Occupancy,
    reviewed: Option<Duration>,
    had_processes: bool,
    had_counter: bool,
    allocation_known: bool,
    /// Not yet read by this process.
    fresh: bool,
    suspended: bool,
}

/// What a tick learned of a job's CPU counter.
#[derive(Clone, Copy, Debug)]
pub(super) enum CpuReading {
    /// The cgroup's counter went up by this much.
    Counted(Duration),
    /// Summed over the job's processes, for lack of a counter.
    Summed(Duration),
    /// The counter could not be read, or went before it could.
    Lost,
}

impl Followed {
    pub fn new(name: RunName, inodes: Inodes, parent: Option<Place>, appeared: Duration) -> Self {
        let (cpu, hold) = (Duration::ZERO, Hold::WhatItUses);
        Self {
            name,
            inodes,
            parent,
            key: None,
            appeared,
            cpu,
            load: Load::default(),
            hold,
            memory: None,
        }
    }

    /// Notes CPU time that was charged unread, so that the next reading does not bring it again.
    pub fn advance(&mut self, cpu: Duration) {
        self.cpu = self.cpu.saturating_add(cpu);
    }

    /// The CPUs that the job probably kept busy, and the most that it can have.
    pub fn load_and_limit(&self, moment: &Moment) -> (Option<f64>, f64) {
        let cpus = match self.hold {
            Hold::Allocated { cpus, .. } if cpus > 0 => cpus,
            _ => moment.node.cpus,
        };
        let load = self.load.busy_cpus();
        (load, f64::from(cpus).max(load.unwrap_or(0.0)))
    }
}

impl Job {
    pub fn new(cgroup: Cgroup, followed: Followed) -> Self {
        Self {
            followed,
            cgroup,
            stats: Stats::default(),
            occupancy: Occupancy::default(),
            reviewed: None,
            had_processes: false,
            had_counter: false,
            allocation_known: false,
            fresh: true,
            suspended: false,
        }
    }

    /// How long a folder has been there, as far as its times tell. One that inotify `announced`
    /// has only just come, even if it was made earlier under another name.
    pub fn age_of(cgroup: &Cgroup, announced: bool, moment: &Moment) -> Option<Duration> {
        let searched = cgroup.place.version.searched().iter();
        let folders =
            searched.filter_map(|&controller| fs::metadata(cgroup.folder(controller)).ok());
        let came = |folder: fs::Metadata| match folder.created() {
            Ok(made) if !announced => unix_millis(made),
            _ => {
                folder.ctime().saturating_mul(1000).saturating_add(folder.ctime_nsec() / 1_000_000)
            }
        };
        Some(Duration::from_millis(
            moment.now.saturating_sub(folders.map(came).min()?).try_into().unwrap_or(0),
        ))
    }

    /// Whether the cgroup is not the one of the checkpoint after all, since its counter is lower.
    pub fn was_replaced(&mut self) -> bool {
        self.cgroup.cpu(&mut self.stats).is_ok_and(|cpu| cpu < self.followed.cpu)
    }

    /// Opens a run, from when the cgroup appeared or else from the tick before.
    pub fn begin(&mut self, moment: &Moment, report: &mut Report) {
        let present = self.present(moment);
        self.followed.key =
            Some(report.begin(&self.followed.name, moment.ago(present), self.cgroup.v2_folder()));
    }

    /// Closes the run at the end of its `usage`. A run that never got a job id keeps its folder's name.
    pub fn end(&mut self, unused: Duration, moment: &Moment, report: &mut Report) {
        let Some(key) = self.followed.key else { return };
        if self.followed.name.uuid.is_none() {
            self.take_name(self.folder_name(), report);
        }
        report.end(key, moment.ago(unused));
        self.followed.key = None;
    }

    /// The run's usage in this tick, as far as it is known without reading anything.
    pub fn usage(&self, cpu: Duration, moment: &Moment) -> Option<RunUsage> {
        let Followed { key, hold, memory, .. } = self.followed;
        let hold = match hold {
            Hold::Allocated { memory, .. } if self.suspended => Hold::Allocated { cpus: 0, memory },
            Hold::WhatItUses if self.suspended => Hold::Allocated { cpus: 0, memory: None },
            hold => hold,
        };
        Some(RunUsage {
            key: key?,
            present: self.present(moment),
            cpu,
            memory,
            memory_peak: None,
            hold,
        })
    }

    /// Reads the cgroup and reports its run's usage. `stirred` says that a step came or went.
    pub fn read(
        &mut self,
        stirred: bool,
        paths: &Paths,
        extras: Extras,
        moment: &Moment,
        report: &mut Report,
    ) -> CpuReading {
        let settling = self.age(moment) < SETTLING;
        let interval = (self.age(moment) / 2).min(REVIEW_INTERVAL);
        let review = stirred
            || self.awaits_allocation(moment)
            || self.reviewed.is_none_or(|at| moment.since_boot >= at + interval);
        if review {
            self.reviewed = Some(moment.since_boot);
            self.cgroup.forget_absent_files();
            self.occupancy.forget_absent_files();
        }
        let reading = self.read_cpu(stirred, &paths.procfs, moment);
        let cpu = match reading {
            CpuReading::Counted(cpu) | CpuReading::Summed(cpu) => cpu,
            CpuReading::Lost => Duration::ZERO,
        };

        let occupied = if cpu.is_zero() && (review || !self.cgroup.is_v1()) || stirred {
            self.occupancy.has_processes(&mut self.cgroup)
        } else {
            (!cpu.is_zero()).then_some(true)
        };
        let first_sight = std::mem::take(&mut self.fresh);
        if self.followed.key.is_none() {
            if cpu.is_zero() && !occupied.unwrap_or(first_sight) {
                return reading;
            }
            if !first_sight {
                self.followed.appeared =
                    moment.since_boot.saturating_sub((cpu / moment.node.cpus).min(moment.elapsed));
            }
            self.begin(moment, report);
        }
        if self.followed.name.uuid.is_none() {
            self.look_for_name(settling, &paths.procfs, report);
        }

        self.followed.memory = self.cgroup.memory().or(self.followed.memory);
        let closer_look = review || moment.thorough;
        if closer_look {
            self.read_allocation(moment, report);
        }
        if moment.thorough {
            self.stats.memory_used = self.followed.memory;
            self.cgroup.details(&mut self.stats);
            self.stats.extra = (extras != Extras::default())
                .then(|| Box::new(self.cgroup.extras(extras, &paths.sysfs)));
        }
        let quiet = cpu <= self.present(moment).mul_f64(QUIET_LOAD);
        self.suspended = quiet && self.occupancy.is_suspended(&self.cgroup);
        let memory_peak = closer_look.then(|| self.cgroup.memory_peak()).flatten();
        report.usage.extend(self.usage(cpu, moment).map(|usage| RunUsage { memory_peak, ..usage }));

        // A folder that the scheduler failed to remove holds nothing.
        self.had_processes |= occupied == Some(true);
        if occupied == Some(false) && (self.had_processes || !settling) {
            self.had_processes = false;
            self.end(Duration::ZERO, moment, report);
        }
        reading
    }

    pub fn awaits_allocation(&self, moment: &Moment) -> bool {
        !self.allocation_known && self.age(moment) < 2 * LIMITS_SET
    }

    fn read_cpu(&mut self, stirred: bool, procfs: &Path, moment: &Moment) -> CpuReading {
        let present = self.present(moment);
        let before = self.followed.cpu;
        let reading = match self.cgroup.cpu(&mut self.stats) {
            Ok(total) => {
                self.had_counter = true;
                self.followed.cpu = total;
                CpuReading::Counted(total.saturating_sub(before))
            }
            Err(Unread::Gone) => {
                self.followed.cpu = Duration::ZERO;
                CpuReading::Lost
            }
            Err(Unread::Absent)
                if !self.had_counter && self.followed.inodes.contains_key(&Controller::Freezer) =>
            {
                let used = processes::sum(procfs, self.cgroup.pids());
                (self.stats.cpu_user, self.stats.cpu_system) = (
                    self.stats.cpu_user.max(Some(used.user)),
                    self.stats.cpu_system.max(Some(used.system)),
                );
                // The sum dips while a process is being reaped, and drops for good when a step goes.
                self.followed.cpu = if stirred { used.cpu() } else { used.cpu().max(before) };
                CpuReading::Summed(
                    used.cpu().saturating_sub(before).min(present * moment.node.cpus),
                )
            }
            Err(Unread::Failed) if self.had_counter => CpuReading::Lost,
            Err(_) => CpuReading::Summed(Duration::ZERO),
        };
        match reading {
            _ if moment.continuity == Continuity::First => {
                return CpuReading::Counted(Duration::ZERO);
            }
            CpuReading::Counted(cpu) | CpuReading::Summed(cpu) => {
                self.followed.load.add(cpu.as_secs_f32(), present)
            }
            CpuReading::Lost => {}
        }
        reading
    }

    fn read_allocation(&mut self, moment: &Moment, report: &mut Report) {
        let node = &moment.node;
        if let Some(limit) = self.cgroup.memory_limit() {
            self.stats.memory_limit = limit;
        }
        let memory = self.stats.memory_limit;
        let cpus = self.cgroup.cpus();
        let confined = match cpus {
            Some(Cpus::Own(cpus)) => Some(cpus),
            Some(Cpus::Inherited(cpus)) => (cpus < node.cpus).then_some(cpus),
            None => None,
        };
        if let Some(cpus) = confined {
            self.followed.hold = Hold::Allocated { cpus, memory };
        }
        self.stats.cpus =
            cpus.map(|(Cpus::Own(cpus) | Cpus::Inherited(cpus))| cpus).or(self.stats.cpus);

        let vague_memory = memory
            .is_some_and(|limit| limit as f64 >= NEARLY_ALL_MEMORY * node.memory_total as f64);
        let told = matches!(cpus, Some(Cpus::Own(cpus)) if cpus >= node.cpus || !vague_memory);
        self.allocation_known = told;
        let (Some(key), Some(uuid)) = (self.followed.key, &self.followed.name.uuid) else { return };
        if told || (self.age(moment) < LIMITS_SET && !vague_memory) {
            return;
        }
        let node_name = self.followed.name.node_or(report.hostname);
        if let Answer::Known(detail) = report.controller.ask(key, uuid, node_name) {
            self.followed.hold = Hold::Allocated { cpus: detail.cpus, memory: detail.memory_bytes };
            (self.stats.cpus, self.allocation_known) = (Some(detail.cpus), true);
        }
    }

    fn look_for_name(&mut self, settling: bool, procfs: &Path, report: &mut Report) {
        let found =
            slurm::job_id_from_step_daemon(&self.cgroup.folder(Controller::Cpuacct), procfs);
        if let Some(uuid) = found.or_else(|| (!settling).then(|| self.folder_name())) {
            self.take_name(uuid, report);
        }
    }

    fn take_name(&mut self, uuid: Box<str>, report: &mut Report) {
        if let Some(key) = self.followed.key {
            report.name(key, &uuid, self.cgroup.v2_folder());
        }
        self.followed.name.uuid = Some(uuid);
    }

    fn folder_name(&self) -> Box<str> {
        self.cgroup.place.path.rsplit('/').next().unwrap_or_default().into()
    }

    fn age(&self, moment: &Moment) -> Duration {
        moment.since_boot.saturating_sub(self.followed.appeared)
    }

    fn present(&self, moment: &Moment) -> Duration {
        self.age(moment).min(moment.elapsed)
    }
}
