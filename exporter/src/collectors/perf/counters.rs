//! One job's counters.
//!
//! Under cgroup v2 they count the job's cgroup, on each of its CPUs. Under v1 Slurm makes no
//! `perf_event` cgroup, so they are put on each task's threads, whose descendants inherit them.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use joulebook_common::manager::Manager;
use perf_event::{Builder, Counter};

use super::events::Event;
use super::scaling::Raw;
use crate::collectors::Job;
use crate::kernel_file::{is_affordable, is_gone};
use crate::paths::Paths;
use crate::sysfs;
use crate::units::cgroups::{Controller, Place, Version, cpu_ranges};

/// How often counters are put on a task afresh because it made a thread meanwhile.
const ATTEMPTS: usize = 3;

#[derive(Debug)]
pub(super) enum Failure {
    OutOfFiles,
    /// Under cgroup v1, without `jobacct_gather/cgroup`.
    NoTaskFolders,
    Kernel(io::Error),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.raw_os_error() {
            Some(libc::EMFILE | libc::ENFILE) => Self::OutOfFiles,
            _ => Self::Kernel(error),
        }
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    Cpu(u32),
    Task(PathBuf),
}

struct Open {
    event: usize,
    counter: Counter,
    last: Raw,
}

pub(super) struct JobCounters {
    sources: BTreeMap<Source, Vec<Open>>,
    /// By event, closed counters included. `None` until the event has been counted.
    totals: Vec<Option<u64>>,
}

impl JobCounters {
    pub fn new(events: usize) -> Self {
        Self { sources: BTreeMap::new(), totals: vec![None; events] }
    }

    pub fn read(&mut self) -> &[Option<u64>] {
        self.sources.values_mut().for_each(|counters| bank(counters, &mut self.totals));
        &self.totals
    }

    pub fn close(&mut self) {
        self.keep_only(&[]);
    }

    /// Opens and closes counters to match where the job can run now.
    pub fn adjust(
        &mut self,
        Job { manager, place, .. }: &Job,
        paths: &Paths,
        events: &[&Event],
    ) -> Result<(), Failure> {
        let [folder, watched] = [Controller::Cpuacct, Controller::PerfEvent]
            .map(|controller| place.folder(&paths.cgroupfs, controller));
        let wanted = match place.version {
            // libvirt and the kubelet make a cgroup in every hierarchy.
            Version::V1 if watched.exists() => cpus(&watched, &paths.sysfs),
            Version::V1 if *manager != Manager::Slurm => own_tasks(place, &paths.cgroupfs),
            Version::V1 if folder.exists() => tasks(&folder),
            Version::V1 if place.folder(&paths.cgroupfs, Controller::Freezer).exists() => {
                return Err(Failure::NoTaskFolders);
            }
            Version::V1 => Vec::new(),
            Version::V2 | Version::Hybrid => cpus(&folder, &paths.sysfs),
        };
        self.keep_only(&wanted);
        for source in wanted {
            if self.sources.contains_key(&source) {
                continue;
            }
            let counters = match &source {
                Source::Cpu(cpu) => on_cpu(&watched, *cpu, events)?,
                Source::Task(task) => on_task(task, events)?,
            };
            if !counters.is_empty() {
                self.sources.insert(source, counters);
            }
        }
        Ok(())
    }

    /// `wanted` is sorted.
    fn keep_only(&mut self, wanted: &[Source]) {
        let gone = self.sources.extract_if(.., |source, _| wanted.binary_search(source).is_err());
        gone.for_each(|(_, mut counters)| bank(&mut counters, &mut self.totals));
    }
}

fn bank(counters: &mut [Open], totals: &mut [Option<u64>]) {
    for Open { event, counter, last } in counters {
        let Ok(now) = counter.read_count_and_time() else { continue };
        let now = Raw { count: now.count, enabled: now.time_enabled, running: now.time_running };
        if let Some(more) = last.advance(now) {
            totals[*event] = Some(totals[*event].unwrap_or(0).saturating_add(more));
        }
    }
}

fn cpus(job: &Path, sysfs: &Path) -> Vec<Source> {
    let list = sysfs::text(&job.join("cpuset.cpus.effective"))
        .or_else(|| sysfs::text(&sysfs.join("devices/system/cpu/online")));
    let list = list.unwrap_or_default();
    cpu_ranges(&list).map_while(|range| range).flatten().map(Source::Cpu).collect()
}

/// Slurm's own folders only. A step's daemon is in `task_special`, and its tasks would inherit
/// its counters and be counted twice.
fn tasks(job: &Path) -> Vec<Source> {
    let steps = sysfs::entries(job).into_iter().filter(|(name, _)| name.starts_with("step_"));
    let is_task =
        |name: &str| name.strip_prefix("task_").is_some_and(|it| it.parse::<u32>().is_ok());
    let folders = steps.flat_map(|(_, step)| sysfs::entries(&step));
    folders.filter(|(name, _)| is_task(name)).map(|(_, task)| Source::Task(task)).collect()
}

/// The job's folder and those just below it, in which schedulers keep a parallel job's tasks.
fn own_tasks(place: &Place, cgroupfs: &Path) -> Vec<Source> {
    let hierarchies = [Controller::Cpuacct, Controller::Freezer, Controller::Cpuset];
    let mut folders = hierarchies.into_iter().map(|it| place.folder(cgroupfs, it));
    let Some(job) = folders.find(|folder| folder.exists()) else { return Vec::new() };
    let below = sysfs::entries(&job).into_iter().map(|(_, path)| path).filter(|path| path.is_dir());
    std::iter::once(job).chain(below).map(Source::Task).collect()
}

fn on_cpu(job: &Path, cpu: u32, events: &[&Event]) -> Result<Vec<Open>, Failure> {
    let opened = File::open(job).map_err(Failure::from).and_then(|cgroup| {
        open(events, |builder| _ = builder.observe_cgroup(&cgroup).one_cpu(cpu as usize))
    });
    opened.or_else(|failure| if job.exists() { Err(failure) } else { Ok(Vec::new()) })
}

/// A thread that is born while this goes on may or may not have inherited counters.
fn on_task(task: &Path, events: &[&Event]) -> Result<Vec<Open>, Failure> {
    let list = || -> Vec<i32> {
        let text = fs::read_to_string(task.join("tasks")).unwrap_or_default();
        text.lines().filter_map(|thread| thread.parse().ok()).filter(|&id| id > 0).collect()
    };
    let (mut threads, mut counters) = (list(), Vec::new());
    for _ in 0..ATTEMPTS {
        counters.clear();
        for &thread in &threads {
            match open(events, |builder| _ = builder.observe_pid(thread).inherit(true)) {
                Err(Failure::Kernel(error)) if is_gone(&error) => {}
                opened => counters.extend(opened?),
            }
        }
        let before = std::mem::replace(&mut threads, list());
        // cgroup v1 lists them in order.
        if threads.iter().all(|thread| before.binary_search(thread).is_ok()) {
            break;
        }
    }
    Ok(counters)
}

fn open<'a>(events: &[&Event], aim: impl Fn(&mut Builder<'a>)) -> Result<Vec<Open>, Failure> {
    let open = |(index, event): (usize, &&Event)| {
        let mut builder = event.builder();
        aim(&mut builder);
        let counter = Some(builder.build()?).filter(is_affordable).ok_or(Failure::OutOfFiles)?;
        Ok(Open { event: index, counter, last: Raw::default() })
    };
    events.iter().enumerate().map(open).collect()
}
