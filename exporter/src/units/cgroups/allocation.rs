//! What a job holds, from wherever its manager tells it.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::hierarchy::Controller::Cpuset;
use super::job::Job;
use super::readings::{Cpus, cpu_ranges};
use crate::ledger::Hold;
use crate::slurm::Answer;
use crate::sysfs;
use crate::units::managers::{Allocation, k8s};
use crate::units::{Moment, Report};

/// By now the limits are set, if any will be.
const LIMITS_SET: Duration = Duration::from_secs(1);
/// Slurm gives a job that asks for no memory a limit of all the node's. Only Slurm can tell that
/// from a job that asked for all of it.
const NEARLY_ALL_MEMORY: f64 = 0.8;

impl Job {
    pub fn awaits_allocation(&self, moment: &Moment) -> bool {
        !self.allocation_known && self.age(moment) < 2 * LIMITS_SET
    }

    /// Without `review`, it reads only files that are open.
    pub(super) fn read_allocation(&mut self, review: bool, moment: &Moment, report: &mut Report) {
        if let Some(limit) = self.cgroup.memory_limit() {
            self.stats.memory_limit = limit;
        }
        match self.rules.allocation {
            Allocation::Controller => self.read_cpuset_or_ask(moment, report),
            Allocation::Cpuset | Allocation::Binding if review => self.read_binding(moment),
            Allocation::Request if review => self.read_request(),
            Allocation::Domain => {
                if let Some((domain, cpus)) =
                    self.domain.as_ref().and_then(|it| Some((it, it.cpus?)))
                {
                    self.followed.hold = Hold::Allocated { cpus, memory: domain.memory };
                    (self.stats.cpus, self.allocation_known) = (Some(cpus.into()), true);
                }
            }
            _ => {}
        }
    }

    fn read_cpuset_or_ask(&mut self, moment: &Moment, report: &mut Report) {
        let (node, memory, cpus) = (&moment.node, self.stats.memory_limit, self.cgroup.cpus());
        let confined = match cpus {
            Some(Cpus::Own(cpus)) => Some(cpus),
            Some(Cpus::Inherited(cpus)) => (cpus < node.cpus).then_some(cpus),
            None => None,
        };
        if let Some(cpus) = confined {
            self.followed.hold = Hold::Allocated { cpus, memory };
        }
        self.stats.cpus =
            cpus.map(|(Cpus::Own(cpus) | Cpus::Inherited(cpus))| cpus.into()).or(self.stats.cpus);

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
            (self.stats.cpus, self.allocation_known) = (Some(detail.cpus.into()), true);
        }
    }

    fn read_binding(&mut self, moment: &Moment) {
        let listed = self.own_cpus();
        let Some(cpus) = count(&listed) else {
            self.stats.cpus = self.stats.cpus.or(Some(moment.node.cpus.into()));
            return;
        };
        self.stats.cpus = Some(cpus.into());
        self.allocation_known =
            self.rules.allocation == Allocation::Cpuset || cpus < self.cpus_above(moment);
        (self.followed.hold, self.bound_to) = match self.allocation_known {
            true => (Hold::Allocated { cpus, memory: self.stats.memory_limit }, listed),
            false => (Hold::WhatItUses, Vec::new()),
        };
    }

    /// A pod's cpuset is mostly its parent's, since the kubelet pins only its containers.
    fn read_request(&mut self) {
        let Some(shares) = self.cgroup.cpu_shares() else { return };
        let guaranteed = k8s::is_guaranteed(&self.cgroup.place.path);
        // The kubelet gives 1024 shares a CPU, and 2 to a pod that requests none.
        let millicpus = if shares <= 2.0 { 0 } else { (shares * 1000.0 / 1024.0).round() as u32 };
        let memory = self.stats.memory_limit.filter(|_| guaranteed);
        self.followed.hold = Hold::Requested { millicpus, memory };
        // Not `allocation_known`: a new cgroup has a default weight until the kubelet sets one.
        self.stats.cpus = Some(f64::from(millicpus) / 1000.0);
    }

    /// The CPUs that are set for the job's cgroup, or for those that make it up, in order.
    fn own_cpus(&self) -> Vec<RangeInclusive<u32>> {
        let folders = self.cgroup.place.members(self.cgroup.folder(Cpuset));
        let lists = folders.iter().filter_map(|folder| sysfs::text(&folder.join("cpuset.cpus")));
        let mut ranges = Vec::new();
        lists.for_each(|list| ranges.extend(cpu_ranges(&list).flatten()));
        ranges.sort_by_key(|range| *range.start());
        ranges
    }

    fn cpus_above(&self, moment: &Moment) -> u32 {
        let file = if self.cgroup.is_v1() { "../cpuset.cpus" } else { "../cpuset.cpus.effective" };
        let list = sysfs::text(&self.cgroup.folder(Cpuset).join(file)).unwrap_or_default();
        count(&cpu_ranges(&list).flatten().collect::<Vec<_>>()).unwrap_or(moment.node.cpus)
    }

    /// Whether a job that came later was given some of this one's CPUs.
    pub(super) fn made_way_for(&self, other: &Self) -> bool {
        let meet = |a: &RangeInclusive<u32>, b: &RangeInclusive<u32>| {
            a.start() <= b.end() && b.start() <= a.end()
        };
        other.followed.key.is_some()
            && other.followed.appeared > self.followed.appeared
            && self.bound_to.iter().any(|a| other.bound_to.iter().any(|b| meet(a, b)))
    }
}

/// The CPUs in ranges that are in order and may overlap. `None` for none.
fn count(ranges: &[RangeInclusive<u32>]) -> Option<u32> {
    let (cpus, _) = ranges.iter().fold((0u32, 0u32), |(cpus, next), range| {
        let end = range.end().saturating_add(1);
        (cpus + end.saturating_sub(next.max(*range.start())), next.max(end))
    });
    (cpus > 0).then_some(cpus)
}
