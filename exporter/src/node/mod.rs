//! Ties readings to the ledger: one tick reads the jobs and the meters and books the energy.

mod expose;
mod gpus;
mod local;
mod passed_through;
mod persist;
mod readings;
mod record;
mod snapshot;

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use joulebook_common::energy::Watts;
use joulebook_common::manager::Manager;
use parking_lot::{Mutex, MutexGuard};

use crate::collectors::{Collectors, Job};
use crate::finding::Finding;
use crate::flags::Flags;
use crate::gpu::{GpuFlags, Gpus};
use crate::ledger::{DEFAULT_MAX_FINISHED, Ledger, Tick};
use crate::meters::{Meters, Span};
use crate::metrics::books::NodeName;
use crate::paths::Paths;
use crate::recorded::Recorded;
use crate::slurm::{self, Controller};
use crate::system::{self, System};
use crate::units::cgroups::{CgroupJobs, Setting};
use crate::units::local::LocalJobs;
use crate::units::managers::libvirt::Domains;
use crate::units::{Continuity, Unit};

pub use self::expose::Shown;
pub use self::local::Receipt;
use self::persist::Persistence;
use self::readings::Readings;
pub use self::snapshot::Snapshot;

/// The longest time between two ticks, far below the quickest RAPL wrap.
pub const TICK_INTERVAL: Duration = Duration::from_secs(5);
/// A scheduler sets a job's limits just after making its folders, and the job may be gone long
/// before the next regular tick.
const FOLLOW_UP: Duration = Duration::from_millis(250);

pub struct Node {
    paths: Paths,
    name: NodeName,
    /// Whether the cluster's name is the operator's, and not just found.
    is_cluster_given: bool,
    shown: Shown,
    configured_floor: Option<Watts>,
    max_finished: usize,
    system: System,
    cgroups: Option<CgroupJobs>,
    local: LocalJobs,
    meters: Meters,
    gpus: Gpus,
    optional: Collectors,
    controller: Controller,
    ledger: Ledger,
    recorded: Recorded,
    persistence: Option<Persistence>,
    continuity: Continuity,
    /// These four are times since boot.
    ticked: Duration,
    due: Duration,
    scraped_by_scraper: Duration,
    recorded_saved: Duration,
    costs: Costs,
}

/// How long the parts of the latest tick took.
#[derive(Clone, Copy, Debug, Default)]
struct Costs {
    system: Duration,
    units: Duration,
    gpus: Duration,
    meters: Duration,
}

/// The node, as the ticker, the web server and the local socket share it.
#[derive(Clone)]
pub struct SharedNode(Arc<Mutex<Node>>);

impl SharedNode {
    pub fn new(node: Node) -> Self {
        Self(Arc::new(Mutex::new(node)))
    }

    pub fn lock(&self) -> MutexGuard<'_, Node> {
        self.0.lock()
    }
}

impl Node {
    /// Opens what needs root. It starts no thread and books nothing.
    pub fn open(flags: &Flags) -> anyhow::Result<Self> {
        let (paths, collectors) = (&flags.paths, &flags.collectors);
        let meters = Meters::open(paths, &flags.meters, !collectors.disable_defaults)?;
        let managers = collectors.managers();
        let mut node = Self::of(paths, meters, Gpus::open(paths, &flags.gpus, &managers)?)?;
        if !managers.is_empty() {
            let setting = Setting {
                paths: paths.clone(),
                extras: collectors.extras(),
                domains: (collectors.follows(Manager::Libvirt))
                    .then(|| Domains::open(paths, collectors.xml_dir.as_deref())),
            };
            node.cgroups = Some(CgroupJobs::new(managers, collectors.cgroup_version(), setting));
        }
        node.name.cluster = flags.cluster_name.clone().or_else(slurm::conf::cluster_name);
        node.is_cluster_given = flags.cluster_name.is_some();
        node.shown = collectors.shown();
        node.optional = Collectors::new(&flags.optional, paths, node.hostname_label());
        node.configured_floor = flags.idle_watts;
        node.max_finished = flags.max_finished;
        Ok(node)
    }

    /// A ledger inside another process, for local jobs only, with no checkpoint.
    pub fn standalone() -> anyhow::Result<Self> {
        let paths = Paths::default();
        Self::of(
            &paths,
            Meters::unprivileged(&paths),
            Gpus::open(&paths, &GpuFlags::default(), &[])?,
        )
    }

    fn of(paths: &Paths, meters: Meters, gpus: Gpus) -> anyhow::Result<Self> {
        let since_boot = system::since_boot();
        Ok(Self {
            paths: paths.clone(),
            name: NodeName { hostname: system::hostname(paths), cluster: None },
            is_cluster_given: false,
            shown: Shown::default(),
            configured_floor: None,
            max_finished: DEFAULT_MAX_FINISHED,
            system: System::open(paths)?,
            cgroups: None,
            local: LocalJobs::new(&paths.procfs),
            meters,
            gpus,
            optional: Collectors::default(),
            controller: Controller::new(),
            ledger: Ledger::new(system::unix_millis(SystemTime::now())),
            recorded: Recorded::default(),
            persistence: None,
            continuity: Continuity::First,
            ticked: since_boot,
            due: since_boot,
            scraped_by_scraper: since_boot,
            recorded_saved: since_boot,
            costs: Costs::default(),
        })
    }

    /// Starts the threads of slow devices and makes the first tick. Call it after dropping root.
    pub fn start(&mut self) {
        self.meters.start();
        self.gpus.start();
        self.optional.start();
        self.tick(true);
    }

    /// Becomes readable when [`Node::attend`] should be called early.
    pub fn doorbell(&self) -> Option<Arc<OwnedFd>> {
        self.cgroups.as_ref()?.doorbell()
    }

    /// Ticks if it is time to, or if a job has come or gone. Returns how long it can be left alone.
    pub fn attend(&mut self) -> Duration {
        if self.cgroups.as_mut().is_some_and(CgroupJobs::has_news)
            || system::since_boot() >= self.due
        {
            self.tick(false);
        }
        self.due.saturating_sub(system::since_boot())
    }

    /// Brings everything up to date for a scrape, and checkpoints it. `by_scraper` says that a
    /// monitoring system is asking, which will store what it gets.
    pub fn prepare_scrape(&mut self, by_scraper: bool) {
        self.book(true);
        if by_scraper {
            self.ledger.note_scrape(
                self.ticked - std::mem::replace(&mut self.scraped_by_scraper, self.ticked),
            );
        }
        self.save_for_scrape();
        self.optional.prepare_scrape();
    }

    fn tick(&mut self, thorough: bool) {
        let runs_changed = self.book(thorough);
        self.save_after_tick(runs_changed);
    }

    /// Books the time since the tick before. Returns whether a run began or ended.
    fn book(&mut self, thorough: bool) -> bool {
        let stirred = self.cgroups.as_mut().is_some_and(CgroupJobs::has_news);
        let Readings { moment, usage, started, ended } = self.read_units(thorough);
        let since_boot = moment.since_boot;
        let mut stopwatch = Instant::now();
        let mut lap = || std::mem::replace(&mut stopwatch, Instant::now()).elapsed();

        let runs_changed = !started.is_empty() || !ended.is_empty();
        let gpu_energy = self.book_gpus(&moment, started, &ended);
        self.costs.gpus = lap();

        // The meters' first span reaches back to when they were opened, as `ticked` does.
        let elapsed = since_boot.saturating_sub(std::mem::replace(&mut self.ticked, since_boot));
        let span = Span { elapsed, busy_cpu: moment.node.busy, cpus: moment.node.cpus, gpu_energy };
        self.meters.expect_gpus(self.gpus.may_be_present());
        let energy = self.meters.measure(&span);
        let energy = energy.map(|energy| self.book_passed_through(energy, elapsed));
        self.costs.meters = lap();

        self.ledger.tick(&Tick {
            now: moment.now,
            elapsed,
            energy,
            configured_floor: self.configured_floor,
            modelled_floor: energy
                .map_or(Watts(0.0), |energy| self.meters.modelled_floor(energy.source)),
            node: moment.node,
            runs: &usage,
        });

        self.ledger.close_ended(|key| self.gpus.owes(key));
        self.ledger.expire(elapsed, self.max_finished);
        self.recorded.retain(|key| self.ledger.run(key).is_some());
        self.optional.follow(self.cgroup_jobs());

        let awaited = self.cgroups.as_ref().is_some_and(|jobs| jobs.needs_follow_up(&moment));
        self.due = since_boot + if stirred || awaited { FOLLOW_UP } else { TICK_INTERVAL };
        runs_changed
    }

    /// The running jobs of every manager.
    fn units(&self) -> impl Iterator<Item = Unit<'_>> {
        self.cgroups.iter().flat_map(CgroupJobs::units).chain(self.local.units())
    }

    fn cgroup_jobs(&self) -> impl Iterator<Item = Job> {
        self.cgroups.iter().flat_map(CgroupJobs::places).filter_map(|(key, place)| {
            let name = &self.ledger.run(key)?.name;
            Some(Job { key, manager: name.manager, uuid: name.uuid.clone()?, place: place.clone() })
        })
    }

    pub fn optional(&self) -> &Collectors {
        &self.optional
    }

    pub fn cgroups(&self) -> Option<&CgroupJobs> {
        self.cgroups.as_ref()
    }

    pub fn name(&self) -> &NodeName {
        &self.name
    }

    /// What was found of the node's hardware.
    pub fn hardware_findings(&self) -> Vec<Finding> {
        [self.meters.findings(), self.gpus.findings()].concat()
    }
}
