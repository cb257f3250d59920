//! Each job's CPU counters, through `perf_event_open`.

mod counters;
pub(super) mod events;
mod scaling;

use std::collections::{BTreeMap, HashSet};
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use rustix::thread::CapabilitySet;

use self::counters::{Failure, JobCounters};
use self::events::Event;
use super::Job;
use super::family::{Family, Labels, job_labels, labels};
use super::opt_in::OptIn;
use super::worker::Collector;
use crate::finding::Finding;
use crate::ledger::RunKey;
use crate::paths::Paths;
use crate::sysfs;
use crate::units::cgroups::Controller;

/// Slurm confines a job just after making its cgroup. Until then it would take counters on every
/// CPU. The node's next tick comes a little later than this.
const CONFINED_WITHIN: Duration = Duration::from_millis(200);
const RETRY_INTERVAL: Duration = Duration::from_secs(30);

pub(super) struct Perf {
    paths: Paths,
    hostname: String,
    opt_in: OptIn,
    wanted: Vec<&'static Event>,
    /// Found on the collector's thread, with its privileges.
    support: Option<Support>,
    jobs: BTreeMap<RunKey, Counted>,
}

struct Support {
    events: Vec<&'static Event>,
    finding: Finding,
}

struct Counted {
    labels: Labels,
    counters: JobCounters,
    since: Instant,
    /// While it lasts, the job has no series: a part of its count would pass for the whole.
    failure: Option<(Instant, Failure)>,
}

impl Perf {
    pub fn new(paths: &Paths, hostname: &str, wanted: Vec<&'static Event>, opt_in: OptIn) -> Self {
        let (paths, hostname) = (paths.clone(), hostname.to_owned());
        Self { paths, hostname, opt_in, wanted, support: None, jobs: BTreeMap::new() }
    }
}

impl Collector for Perf {
    type Output = Vec<Family>;
    const NAME: &str = "perf";
    const ATTENDS: bool = true;

    fn capabilities(&self) -> CapabilitySet {
        CapabilitySet::PERFMON | self.opt_in.capabilities()
    }

    fn attend(&mut self, jobs: &[Job]) {
        let events = &self.support.get_or_insert_with(|| Support::probe(&self.wanted)).events;
        let jobs = self.opt_in.select(if events.is_empty() { &[] } else { jobs });
        let live: HashSet<_> = jobs.iter().map(|job| job.key).collect();
        self.jobs.retain(|key, _| live.contains(key));
        for job in jobs {
            let counted = self.jobs.entry(job.key).or_insert_with(|| Counted {
                labels: labels(job_labels(&self.hostname, job)),
                counters: JobCounters::new(events.len()),
                since: Instant::now(),
                failure: None,
            });
            let unconfined = || {
                let folder = job.place.folder(&self.paths.cgroupfs, Controller::Cpuset);
                sysfs::text(&folder.join("cpuset.cpus")).is_some_and(|cpus| cpus.is_empty())
            };
            if (counted.since.elapsed() < CONFINED_WITHIN && unconfined())
                || counted.failure.as_ref().is_some_and(|(at, _)| at.elapsed() < RETRY_INTERVAL)
            {
                continue;
            }
            let failure = counted.counters.adjust(job, &self.paths, events).err();
            counted.failure = failure.map(|failure| (Instant::now(), failure));
            if counted.failure.is_some() {
                counted.counters.close();
            }
        }
    }

    fn read(&mut self, _: &[Job]) -> (Vec<Family>, Finding) {
        let support = self.support.get_or_insert_with(|| Support::probe(&self.wanted));
        let fault = self.jobs.values().find_map(|job| Some(explain(&job.failure.as_ref()?.1)));
        let fault = fault.or_else(|| self.opt_in.fault(Self::NAME));
        // A job can have two cgroups here, which its labels cannot tell apart.
        let mut totals = BTreeMap::<_, Vec<_>>::new();
        for job in self.jobs.values_mut().filter(|job| job.failure.is_none()) {
            totals.entry(&job.labels).or_default().push(job.counters.read());
        }
        let families = support.events.iter().enumerate().map(|(index, event)| {
            let series = totals.iter().filter_map(|(&labels, parts)| {
                let total = parts.iter().filter_map(|part| part[index]).reduce(u64::saturating_add);
                Some((labels.clone(), total? as f64))
            });
            Family::new(event.family(), series)
        });
        (families.collect(), fault.unwrap_or_else(|| support.finding.clone()))
    }
}

impl Support {
    /// Most CPUs lack an event or two. That is a fault only if nothing of its kind is left.
    fn probe(wanted: &[&'static Event]) -> Self {
        let cpu = rustix::thread::sched_getcpu();
        let (mut events, mut lacking) = (Vec::new(), Vec::new());
        for &event in wanted {
            match event.builder().any_pid().one_cpu(cpu).build() {
                Ok(_) => events.push(event),
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    return Self { events: Vec::new(), finding: refused(&error) };
                }
                Err(_) => lacking.push(event),
            }
        }
        let mut detail = format!("{} events", events.len());
        if !lacking.is_empty() {
            let names: Vec<_> = lacking.iter().map(|event| event.name).collect();
            detail += &format!("; this CPU does not count {}", names.join(", "));
        }
        let whole_kind = lacking.iter().find(|one| events.iter().all(|it| it.kind() != one.kind()));
        let finding = match whole_kind {
            None => Finding::found(Perf::NAME, detail),
            Some(event) => {
                let cure = format!("turn {} events off, or give this VM a PMU", event.kind());
                Finding::broken(Perf::NAME, detail, cure)
            }
        };
        Self { events, finding }
    }
}

fn refused(error: &io::Error) -> Finding {
    Finding::broken(
        Perf::NAME,
        format!("counters cannot be opened: {error}"),
        "start the exporter as root with CAP_PERFMON, allow it perf_event_open, and set the sysctl \
         kernel.perf_event_paranoid to 2 or less (0 before Linux 5.9)",
    )
}

fn explain(failure: &Failure) -> Finding {
    match failure {
        Failure::OutOfFiles => Finding::broken(
            Perf::NAME,
            "some jobs are not counted, since each event takes an open file on each CPU",
            "raise LimitNOFILE= in the unit, or count fewer events",
        ),
        Failure::NoTaskFolders => Finding::broken(
            Perf::NAME,
            "jobs under cgroup v1 have no cpuacct folders",
            "in slurm.conf, set JobAcctGatherType=jobacct_gather/cgroup",
        ),
        Failure::Kernel(error) if error.kind() == ErrorKind::PermissionDenied => refused(error),
        Failure::Kernel(error) => Finding::broken(
            Perf::NAME,
            format!("a job's counters cannot be opened: {error}"),
            "under cgroup v2, no v1 hierarchy may have the perf_event controller",
        ),
    }
}
