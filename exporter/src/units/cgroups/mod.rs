//! The jobs that a scheduler keeps in cgroups.

mod allocation;
mod extras;
mod files;
mod follow;
mod hierarchy;
mod job;
mod leftover;
mod naming;
mod occupancy;
mod readings;
mod scanner;
mod settle;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use joulebook_common::manager::Manager;
use serde::{Deserialize, Serialize};
use tracing::warn;

pub use hierarchy::{Controller, Place, Version};
pub use readings::cpu_ranges;
pub use scanner::Folder;

use self::files::Cgroup;
use self::job::{CpuReading, Followed, Job};
use self::leftover::{Load, Parent};
use self::scanner::{Listing, Scanner};
use self::settle::Claimant;
use super::managers::Rules;
use super::managers::libvirt::{Domain, Domains};
use super::{Extras, Moment, Report, Unit};
use crate::ledger::RunKey;
use crate::paths::Paths;

/// inotify tells of every change; a listing this often makes up for one that it did not.
const LISTING_INTERVAL: Duration = Duration::from_secs(300);

/// What the checkpoint keeps.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct CgroupsState {
    jobs: Vec<(Place, Followed)>,
    parents: Vec<(Place, Duration)>,
    outside: Load,
}

/// What every job is read with.
pub struct Setting {
    pub paths: Paths,
    pub extras: Extras,
    pub domains: Option<Domains>,
}

pub struct CgroupJobs {
    setting: Setting,
    cgroupfs: Arc<Path>,
    scanner: Scanner,
    listed: Duration,
    healthy: bool,
    jobs: BTreeMap<Place, Job>,
    /// Jobs that were found gone in a reading that was held up. The next one ends them.
    lingering: Vec<Job>,
    parents: BTreeMap<Place, Parent>,
    /// The same, by their managers.
    present: BTreeSet<(Manager, Place)>,
    /// The second folders of jobs that have one under both v1 and v2, which are counted once.
    twins: BTreeSet<Place>,
    /// The work outside these jobs.
    outside: Load,
    unknown: usize,
    logged: BTreeSet<Place>,
}

impl CgroupJobs {
    /// Looks in the hierarchies of `only` that version, or else in all.
    pub fn new(managers: Vec<&'static Rules>, only: Option<Version>, setting: Setting) -> Self {
        let cgroupfs: Arc<Path> = setting.paths.cgroupfs.as_path().into();
        let wanted = |version: &Version| {
            only.is_none_or(|only| (only == Version::V1) == (*version == Version::V1))
        };
        Self {
            scanner: Scanner::new(
                cgroupfs.clone(),
                Version::ALL.into_iter().filter(wanted).collect(),
                managers,
            ),
            cgroupfs,
            setting,
            listed: Duration::ZERO,
            healthy: true,
            jobs: BTreeMap::new(),
            lingering: Vec::new(),
            parents: BTreeMap::new(),
            present: BTreeSet::new(),
            twins: BTreeSet::new(),
            outside: Load::default(),
            unknown: 0,
            logged: BTreeSet::new(),
        }
    }

    /// Becomes readable when [`CgroupJobs::has_news`] may have changed.
    pub fn doorbell(&self) -> Option<Arc<OwnedFd>> {
        self.scanner.inotify()
    }

    /// Whether a job or step has come or gone since the last tick.
    pub fn has_news(&mut self) -> bool {
        self.scanner.listen();
        self.scanner.news.calls_for_a_tick()
    }

    /// Whether the next tick should come soon.
    pub fn needs_follow_up(&self, moment: &Moment) -> bool {
        !self.lingering.is_empty() || self.awaits_allocation(moment)
    }

    /// Whether a job has only just come, and what it holds is not yet known.
    fn awaits_allocation(&self, moment: &Moment) -> bool {
        self.jobs.values().any(|job| job.awaits_allocation(moment))
    }

    pub fn read(&mut self, moment: &Moment, report: &mut Report) {
        self.scanner.listen();
        let due = self.scanner.news.listing_changed
            || self.scanner.is_blind()
            || !self.healthy
            || moment.since_boot >= self.listed + LISTING_INTERVAL;
        let listing = due.then(|| self.list(moment)).flatten();
        let mut news = std::mem::take(&mut self.scanner.news);
        let vanished = listing
            .map_or_else(Vec::new, |listing| self.follow(listing, &mut news, moment, report));

        self.parents.values_mut().for_each(Parent::read);
        let mut unread = Vec::new();
        // A job's cpuset is set in its first moments.
        let changing = due || self.awaits_allocation(moment);
        for (place, job) in &mut self.jobs {
            let usage = report.usage.len();
            match job.read(news.stirred.contains(place), &self.setting, moment, report) {
                CpuReading::Counted(cpu) => {
                    let parent = job
                        .followed
                        .parent
                        .as_ref()
                        .and_then(|parent| self.parents.get_mut(parent));
                    if let Some(parent) = parent {
                        parent.claim(cpu);
                    }
                }
                CpuReading::Lost => unread.extend(
                    report.usage.get(usage).map(|run| Claimant::new(job, run, usage, moment)),
                ),
                CpuReading::Summed(_) => {}
            }
        }
        self.settle(unread, vanished, moment, report);
        if changing || !report.started.is_empty() || !report.ended.is_empty() {
            self.compare_jobs();
        }
    }

    fn list(&mut self, moment: &Moment) -> Option<Listing> {
        self.listed = moment.since_boot;
        let listing = self.scanner.list();
        if let (Err(error), true) = (&listing, self.healthy) {
            warn!("cannot list the cgroups under {}: {error}", self.cgroupfs.display());
        }
        self.healthy = listing.is_ok();
        listing.ok()
    }

    /// Notes which jobs have lost their CPUs to another, and which have a namesake.
    fn compare_jobs(&mut self) {
        let bound: Vec<_> = self.jobs.values().filter(|job| !job.bound_to.is_empty()).collect();
        let displaced: Vec<_> = (self.jobs.values())
            .map(|job| !job.bound_to.is_empty() && bound.iter().any(|it| job.made_way_for(it)))
            .collect();
        let mut names = BTreeSet::new();
        for (job, displaced) in self.jobs.values_mut().zip(displaced) {
            let name = &job.followed.name;
            job.displaced = displaced;
            job.second =
                job.followed.key.is_some() && !names.insert((name.manager, &name.node, &name.uuid));
        }
    }

    pub fn units(&self) -> impl Iterator<Item = Unit<'_>> {
        self.jobs.values().filter(|job| !job.second).filter_map(|job| {
            let name = &job.followed.name;
            Some(Unit {
                key: job.followed.key?,
                manager: name.manager,
                uuid: name.uuid.as_deref()?,
                node: &name.node,
                stats: &job.stats,
            })
        })
    }

    /// The live runs and their cgroups.
    pub fn places(&self) -> impl Iterator<Item = (RunKey, &Place)> {
        self.jobs.iter().filter_map(|(place, job)| Some((job.followed.key?, place)))
    }

    /// The live runs that have a job id, and their cgroups.
    pub fn named_runs(&self) -> impl Iterator<Item = (RunKey, Option<Place>)> {
        let named = self.jobs.values().filter(|job| job.followed.name.uuid.is_some());
        named.filter_map(|job| Some((job.followed.key?, Some(job.cgroup.place.clone()))))
    }

    /// The managers whose units are looked for.
    pub fn managers(&self) -> &[&'static Rules] {
        &self.scanner.managers
    }

    /// The cgroups below which `manager` keeps its units.
    pub fn parents(&self, manager: Manager) -> impl Iterator<Item = &Place> {
        self.present.iter().filter(move |(its, _)| *its == manager).map(|(_, place)| place)
    }

    /// The live runs of virtual machines, and what libvirt says of each.
    pub fn machines(&self) -> impl Iterator<Item = (RunKey, Option<&Domain>)> {
        let machines = self.jobs.values().filter(|job| job.rules.manager == Manager::Libvirt);
        machines.filter_map(|job| Some((job.followed.key?, job.domain.as_deref())))
    }

    pub fn unknown_folders(&self) -> usize {
        self.unknown
    }

    pub fn is_healthy(&self) -> bool {
        self.healthy
    }

    /// Whether jobs are noticed the moment that they come and go.
    pub fn is_watching(&self) -> bool {
        !self.scanner.is_blind()
    }

    pub fn state(&self) -> CgroupsState {
        CgroupsState {
            jobs: self
                .jobs
                .iter()
                .map(|(place, job)| (place.clone(), job.followed.clone()))
                .collect(),
            parents: self
                .parents
                .iter()
                .map(|(place, parent)| (place.clone(), parent.cpu))
                .collect(),
            outside: self.outside,
        }
    }

    /// Goes on from a checkpoint of the same boot.
    pub fn restore(&mut self, state: CgroupsState) {
        let cgroup = |place: &Place| Cgroup::new(self.cgroupfs.clone(), place.clone());
        self.outside = state.outside;
        for (place, followed) in state.jobs {
            self.jobs.insert(place.clone(), Job::new(cgroup(&place), followed));
        }
        for (place, cpu) in state.parents {
            self.parents.insert(place.clone(), Parent::new(cgroup(&place), cpu));
        }
    }
}
