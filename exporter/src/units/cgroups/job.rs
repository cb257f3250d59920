//! One job's cgroup, from tick to tick.

use std::fs;
use std::ops::RangeInclusive;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Setting;
use super::files::{Cgroup, Unread};
use super::hierarchy::{Controller, Place};
use super::leftover::Load;
use super::occupancy::{self, Occupancy};
use super::scanner::Inodes;
use crate::ledger::{Hold, RunKey, RunName, RunUsage};
use crate::system::unix_millis;
use crate::units::managers::libvirt::Domain;
use crate::units::managers::{Allocation, Rules};
use crate::units::{Continuity, Extras, Moment, Report, Stats, processes};

/// A scheduler makes a job's folders, sets its limits and moves its processes in one by one.
const SETTLING: Duration = Duration::from_secs(10);
/// So limits and missing files are looked at often at first, then ever less, down to this, and
/// whenever a step comes or goes.
const REVIEW_INTERVAL: Duration = Duration::from_secs(60);
/// A job that keeps less than this many CPUs busy may be suspended: its step daemons still run.
const QUIET_LOAD: f64 = 0.05;

/// What the checkpoint keeps of a job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Followed {
    pub name: RunName,
    pub inodes: Inodes,
    pub parent: Option<Place>,
    /// `None` while the cgroup is empty.
    pub key: Option<RunKey>,
    /// When the cgroup appeared, since boot.
    pub appeared: Duration,
    /// The CPU counter when it was last read.
    cpu: Duration,
    load: Load,
    pub hold: Hold,
    memory: Option<u64>,
}

pub(super) struct Job {
    pub followed: Followed,
    pub cgroup: Cgroup,
    pub stats: Stats,
    pub rules: &'static Rules,
    pub domain: Option<Box<Domain>>,
    /// Its own CPUs, where its manager suspends by a signal.
    pub bound_to: Vec<RangeInclusive<u32>>,
    /// A later job has some of those. A user can stop processes too, so only this shows that the
    /// scheduler did.
    pub displaced: bool,
    /// Another cgroup of the same job stands for it in CEEMS's series, which cannot tell them apart.
    pub second: bool,
    occupancy: Occupancy,
    reviewed: Option<Duration>,
    had_processes: bool,
    counter: Counter,
    pub allocation_known: bool,
    /// Not yet read by this process.
    fresh: bool,
    suspended: bool,
}

/// What has become of a job's CPU counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Counter {
    NeverRead,
    There,
    /// It went while a reading was held up, so the counter above, which was read before, may have
    /// more of the job's time. The run stays for one more reading, to claim that.
    WentLate,
    Gone,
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
            rules: Rules::of(followed.name.manager),
            domain: None,
            bound_to: Vec::new(),
            displaced: false,
            second: false,
            followed,
            cgroup,
            stats: Stats::default(),
            occupancy: Occupancy::default(),
            reviewed: None,
            had_processes: false,
            counter: Counter::NeverRead,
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

    /// Goes on in the cgroup's twin, whose counter has counted the same.
    pub fn move_to(self, cgroup: Cgroup, inodes: Inodes, parent: Option<Place>) -> Self {
        Self::new(cgroup, Followed { inodes, parent, ..self.followed })
    }

    /// Whether the cgroup is not the one of the checkpoint after all, since its counter is lower.
    pub fn was_replaced(&mut self) -> bool {
        self.cgroup.cpu(&mut self.stats).is_ok_and(|cpu| cpu < self.followed.cpu)
    }

    /// Notes CPU time that was charged unread, so that the counter does not bring it again. One
    /// that has gone can only come back from zero.
    pub fn note_charged(&mut self, cpu: Duration) {
        if self.counter == Counter::There {
            self.followed.cpu = self.followed.cpu.saturating_add(cpu);
        }
    }

    /// Opens a run, from when the cgroup appeared or else from the tick before.
    pub fn begin(&mut self, moment: &Moment, report: &mut Report) {
        let present = self.present(moment);
        self.followed.key = Some(report.begin(
            &self.followed.name,
            moment.ago(present),
            Some(self.cgroup.place.clone()),
        ));
    }

    /// Closes the run at the end of its `usage`. A run that never got a job id keeps its folder's name.
    pub fn end(&mut self, unused: Duration, moment: &Moment, report: &mut Report) {
        let Some(key) = self.followed.key else { return };
        if self.followed.name.uuid.is_none() {
            self.take_name(self.stand_in_name(), report);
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
        Setting { paths, extras, domains }: &Setting,
        moment: &Moment,
        report: &mut Report,
    ) -> CpuReading {
        let settling = self.age(moment) < SETTLING;
        let interval = (self.age(moment) / 2).min(REVIEW_INTERVAL);
        let review = stirred
            || self.counter == Counter::WentLate
            || self.awaits_allocation(moment)
            || self.reviewed.is_none_or(|at| moment.since_boot >= at + interval);
        if review {
            self.reviewed = Some(moment.since_boot);
            self.cgroup.forget_absent_files();
            self.occupancy.forget_absent_files();
        }
        let mut reading = self.read_cpu(stirred, &paths.procfs, moment);
        let mut cpu = match reading {
            CpuReading::Counted(cpu) | CpuReading::Summed(cpu) => cpu,
            CpuReading::Lost => Duration::ZERO,
        };

        let mut occupied = if cpu.is_zero() && (review || !self.cgroup.is_v1()) || stirred {
            self.occupancy.has_processes(&mut self.cgroup)
        } else {
            (!cpu.is_zero()).then_some(true)
        };
        if let (Some(false), CpuReading::Counted(_), Counter::There) =
            (occupied, reading, self.counter)
        {
            match self.read_last_cpu() {
                Some(last) => cpu = cpu.saturating_add(last),
                None => occupied = None,
            }
            reading = CpuReading::Counted(cpu);
        }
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
        if let (Some(domains), Allocation::Domain) = (domains, self.rules.allocation)
            && (review || self.followed.name.uuid.is_none())
        {
            self.read_domain(domains, moment, report);
        }
        if self.followed.name.uuid.is_none() {
            self.look_for_name(settling, &paths.procfs, report);
        }

        self.followed.memory = self.cgroup.memory().or(self.followed.memory);
        let closer_look = review || moment.thorough;
        if closer_look {
            self.read_allocation(review, moment, report);
        }
        if moment.thorough {
            self.stats.memory_used = self.followed.memory;
            self.cgroup.details(&mut self.stats);
            self.stats.extra = (*extras != Extras::default())
                .then(|| Box::new(self.cgroup.extras(*extras, &paths.sysfs)));
        }
        let quiet = cpu <= self.present(moment).mul_f64(QUIET_LOAD);
        self.suspended = quiet
            && (self.occupancy.is_frozen(&self.cgroup, self.rules.suspension)
                || (self.displaced && occupancy::is_stopped(&self.cgroup, &paths.procfs)));
        let memory_peak = closer_look.then(|| self.cgroup.memory_peak()).flatten();
        report.usage.extend(self.usage(cpu, moment).map(|usage| RunUsage { memory_peak, ..usage }));

        // A folder that the scheduler failed to remove holds nothing.
        self.had_processes |= occupied == Some(true);
        let is_over = occupied == Some(false) && (self.had_processes || !settling);
        if is_over && self.counter != Counter::WentLate {
            self.had_processes = false;
            self.end(Duration::ZERO, moment, report);
        }
        reading
    }

    /// Reads the counter again, now that the cgroup is known to be empty: the tick may have been
    /// held up since. `None` if it is gone, which leaves the job's end to the next listing.
    fn read_last_cpu(&mut self) -> Option<Duration> {
        let total = self.cgroup.cpu(&mut self.stats).ok()?;
        Some(total.saturating_sub(std::mem::replace(&mut self.followed.cpu, total)))
    }

    fn read_cpu(&mut self, stirred: bool, procfs: &Path, moment: &Moment) -> CpuReading {
        let present = self.present(moment);
        let before = self.followed.cpu;
        let reading = match self.cgroup.cpu(&mut self.stats) {
            Ok(total) => {
                self.counter = Counter::There;
                self.followed.cpu = total;
                CpuReading::Counted(total.saturating_sub(before))
            }
            Err(Unread::Gone) => {
                self.followed.cpu = Duration::ZERO;
                self.counter = if moment.is_held_up() { Counter::WentLate } else { Counter::Gone };
                CpuReading::Lost
            }
            Err(_) if self.counter == Counter::WentLate => {
                self.counter = Counter::Gone;
                CpuReading::Lost
            }
            Err(Unread::Absent)
                if self.counter == Counter::NeverRead
                    && self.followed.inodes.keys().any(|&it| it != Controller::Cpuacct) =>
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
            Err(Unread::Failed) if self.counter != Counter::NeverRead => CpuReading::Lost,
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

    pub fn age(&self, moment: &Moment) -> Duration {
        moment.since_boot.saturating_sub(self.followed.appeared)
    }

    fn present(&self, moment: &Moment) -> Duration {
        self.age(moment).min(moment.elapsed)
    }
}
