//! Each job's RDMA queues and memory regions, and each port's traffic.

mod netlink;

use std::collections::{BTreeMap, HashMap};
use std::io;

use joulebook_common::families;
use joulebook_common::manager::Manager;

use self::netlink::{Kind, Resource};
use super::Job;
use super::family::{Family, Labels, job_labels, labels};
use super::infiniband::{Ports, TRAFFIC};
use super::worker::Collector;
use crate::finding::{Finding, Status};
use crate::paths::Paths;

/// A family, its resource, and what it takes of their number and summed size.
type Gauge = (&'static families::Family, Kind, fn(Held) -> u64);

const GAUGES: [Gauge; 5] = [
    (&families::RDMA_QPS_ACTIVE, Kind::QueuePair, |held| held.count),
    (&families::RDMA_CQS_ACTIVE, Kind::CompletionQueue, |held| held.count),
    (&families::RDMA_MRS_ACTIVE, Kind::MemoryRegion, |held| held.count),
    (&families::RDMA_CQE_LEN_ACTIVE, Kind::CompletionQueue, |it| it.size),
    (&families::RDMA_MRS_LEN_ACTIVE, Kind::MemoryRegion, |held| held.size),
];

#[derive(Clone, Copy, Default)]
struct Held {
    count: u64,
    size: u64,
}

pub(super) struct Rdma {
    paths: Paths,
    hostname: String,
    /// CEEMS labels the ports with a manager. This is that of the first job seen.
    manager: Option<Manager>,
}

impl Rdma {
    pub fn new(paths: &Paths, hostname: &str) -> Self {
        Self { paths: paths.clone(), hostname: hostname.to_owned(), manager: None }
    }

    fn of_jobs(&self, jobs: &[Job]) -> io::Result<Vec<Family>> {
        // A node has many thousands of resources, so they are summed as they come.
        let (mut owners, mut held) = (None, BTreeMap::<_, Held>::new());
        netlink::each_resource(|device, Resource { kind, pid, port, size }| {
            let owners = owners.get_or_insert_with(|| self.owners(jobs));
            if let Some(job) = owners.get(&pid) {
                let sum = held.entry((kind, job.clone(), device.clone(), port)).or_default();
                *sum = Held { count: sum.count + 1, size: sum.size.saturating_add(size) };
            }
        })?;
        let family = |&(family, wanted, value): &Gauge| {
            let of_kind = held.iter().filter(|((kind, ..), _)| *kind == wanted);
            let series = of_kind.map(|((_, job, device, port), &held)| {
                let port = port.map(|port| port.to_string()).unwrap_or_default();
                let job = job.iter().map(|(name, value)| (*name, value.as_str()));
                (labels(job.chain([("device", &**device), ("port", &port)])), value(held) as f64)
            });
            Family::new(family.clone(), series)
        };
        Ok(GAUGES.iter().map(family).collect())
    }

    /// From a process to its job's labels, which are the same for two cgroups of one job.
    fn owners(&self, jobs: &[Job]) -> HashMap<i32, Labels> {
        let pids = |job: &Job| {
            let labels = labels(job_labels(&self.hostname, job));
            job.place.pids(&self.paths.cgroupfs).into_iter().map(move |pid| (pid, labels.clone()))
        };
        jobs.iter().flat_map(pids).collect()
    }
}

impl Collector for Rdma {
    type Output = Vec<Family>;
    const NAME: &str = "rdma";

    fn read(&mut self, jobs: &[Job]) -> (Vec<Family>, Finding) {
        self.manager = self.manager.or(jobs.first().map(|job| job.manager));
        let manager = self.manager.unwrap_or(Manager::Slurm).name();
        let node = [("hostname", self.hostname.as_str()), ("manager", manager)];
        let ports = Ports::list(&self.paths.sysfs, &node);
        let (mut families, mut finding) =
            (ports.families(&families::RDMA, TRAFFIC), ports.finding(Self::NAME));
        // Without an adapter, opening the socket would only make the kernel load a module.
        if finding.status == Status::Found {
            match self.of_jobs(jobs) {
                Ok(of_jobs) => families.extend(of_jobs),
                Err(error) => {
                    let detail = format!("the kernel does not list RDMA resources: {error}");
                    let cure = "add AF_NETLINK to the unit's RestrictAddressFamilies=";
                    finding = Finding::broken(Self::NAME, detail, cure);
                }
            }
        }
        (families, finding)
    }
}
