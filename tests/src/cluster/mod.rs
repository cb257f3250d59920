//! A cluster under simulated time, for tests and benchmarks through the real updater.
//!
//! Each node is the exporter's own ledger and encoder on modelled hardware. Its scrapes are
//! remote-written to a real engine, and its jobs are told by a fake `sacct`. The same plan always
//! gives the same samples, however the time is cut into calls of [`Cluster::run_until`].

mod job;
mod node;

pub use joulebook::accounting::{DAY, HOUR, MINUTE, Millis};

pub use self::job::{Job, Load, whole_node_jobs};
use self::node::Node;
use crate::fake_slurm::FakeSlurm;
use crate::remote_write::Batch;

pub const SCRAPE_INTERVAL: Millis = 15_000;
pub const CPUS: u32 = 64;
pub const IDLE_WATTS: f64 = 150.0;
pub const WATTS_PER_BUSY_CPU: f64 = 7.0;
/// The CPUs that each node keeps busy outside jobs.
pub const SYSTEM_LOAD: f64 = 0.02;

/// Prometheus refuses samples that are an hour behind its newest, so the nodes keep in step.
const STEP: Millis = 15 * MINUTE;
const NODES_PER_WRITE: usize = 100;

/// More text for a scrape, from the host name, the time and the jobs that are running there.
pub type ExtraSeries = Box<dyn Fn(&str, Millis, &[&Job]) -> String>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Condition {
    Scraped,
    /// Its ledger goes on counting.
    Unscraped,
    /// Its exporter comes back without a checkpoint, in a new epoch. Its jobs go on as planned.
    Down,
    /// The same, but with a checkpoint that it cannot be sure of, as after a power cut.
    Crashed,
}

pub struct Cluster {
    pub slurm: FakeSlurm,
    pub extra_series: Option<ExtraSeries>,
    /// The base URLs of more engines that get every sample.
    pub mirrors: Vec<String>,
    /// How many have been sent, staleness markers aside.
    pub samples: usize,
    name: String,
    /// In the order of their starts.
    jobs: Vec<Job>,
    nodes: Vec<Node>,
    now: Millis,
}

impl Cluster {
    /// `name` is Slurm's `ClusterName`. No job starts before `begin`.
    pub fn new(name: &str, nodes: usize, begin: Millis, mut jobs: Vec<Job>) -> Self {
        jobs.sort_by_key(|job| job.time.start);
        let mut by_node = vec![Vec::new(); nodes];
        for job in &jobs {
            job.nodes.clone().for_each(|node| by_node[node].push(job.clone()));
        }
        let node = |(index, jobs)| Node::new(name, index, begin, jobs);
        Self {
            slurm: FakeSlurm::default(),
            extra_series: None,
            mirrors: Vec::new(),
            samples: 0,
            name: name.to_owned(),
            jobs,
            nodes: by_node.into_iter().enumerate().map(node).collect(),
            now: begin,
        }
    }

    /// Lets time pass, for the engine whose base URL is `url` and for `sacct`.
    pub fn run_until(&mut self, end: Millis, url: &str) {
        let mut batch = Batch::default();
        while self.now < end {
            self.now = end.min(self.now + STEP);
            for nodes in self.nodes.chunks_mut(NODES_PER_WRITE) {
                for node in nodes {
                    node.run_until(self.now, self.extra_series.as_ref(), &mut batch);
                }
                self.samples += batch.samples();
                self.mirrors.iter().for_each(|mirror| batch.clone().send(mirror));
                batch.send(url);
            }
        }
        self.show_jobs_as_of(end);
    }

    /// Lets time pass in one tick and with no scrape. No job may start or end in it.
    pub fn leap_to(&mut self, end: Millis) {
        self.nodes.iter_mut().for_each(|node| node.leap_to(end));
        self.now = end;
    }

    /// Makes `sacct` know only what had happened by `time`, as when slurmdbd is late.
    pub fn show_jobs_as_of(&self, time: Millis) {
        show_jobs(&self.slurm, &self.name, &self.jobs, time);
    }

    pub fn set_condition(&mut self, node: usize, condition: Condition) {
        self.nodes[node].set_condition(condition, self.now);
    }

    /// Puts a node's clock `error` ahead of the true time.
    pub fn set_clock(&mut self, node: usize, error: Millis) {
        self.nodes[node].clock_error = error;
    }

    /// Has a node scraped at the very ends of the slots. Call it before any time has passed.
    pub fn align_scrapes(&mut self, node: usize) {
        self.nodes[node].next_scrape = (self.now / SCRAPE_INTERVAL + 1) * SCRAPE_INTERVAL;
    }

    pub fn now(&self) -> Millis {
        self.now
    }

    pub fn jobs(&self) -> &[Job] {
        &self.jobs
    }

    /// What all nodes have used. Their last scrapes are up to [`SCRAPE_INTERVAL`] behind this.
    pub fn joules(&self) -> f64 {
        self.nodes.iter().map(Node::joules).sum()
    }
}

/// Makes `slurm` know what had happened to `jobs`, which are in the order of their starts, by `time`.
pub fn show_jobs(slurm: &FakeSlurm, cluster: &str, jobs: &[Job], time: Millis) {
    if jobs.iter().any(|job| job.is_named_by_sluid) {
        slurm.offer_sluids();
    }
    let started = jobs.iter().take_while(|job| job.time.start <= time);
    slurm.set_rows(started.map(|job| job.sacct_row(cluster, time)));
}

pub fn node_name(index: usize) -> String {
    format!("node{index:05}")
}

/// What a node draws while jobs keep `busy_cpus` busy.
pub fn node_watts(busy_cpus: f64) -> f64 {
    IDLE_WATTS + WATTS_PER_BUSY_CPU * (busy_cpus + SYSTEM_LOAD)
}

/// All that the nodes of a job that held them whole used while it ran.
pub fn whole_nodes_joules(job: &Job) -> f64 {
    let busy_cpus = job.cpu_seconds(job.time.end) / job.seconds();
    node_watts(busy_cpus) * job.seconds() * job.nodes.len() as f64
}
