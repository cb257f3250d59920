//! What a job held, in PBS Pro's words and in Torque's.

use joulebook_common::hostlist::Hostlist;

use super::record::Values;
use crate::sources::log::fields::distinct_hosts;
use crate::sources::{Allocation, amounts};

/// What the server granted counts before what was asked for.
pub fn held(values: &Values) -> (Hostlist, Allocation) {
    let mut slots = 0_u32;
    let (nodes, node_count) = distinct_hosts(values.hosts.split('+').map(|entry| {
        let (host, cpus) = entry.split_once('/').unwrap_or((entry, ""));
        slots = slots.saturating_add(slot_count(cpus));
        host
    }));
    let (granted, asked) = (Sums::of_vnodes(values.vnodes), Sums::of_nodes(values.asked_nodes));
    let gpu_slots = values.gpu_slots.split('+').filter_map(|entry| entry.split_once('/'));
    let gpu_slots = gpu_slots.fold(0_u32, |sum, (_, gpus)| sum.saturating_add(slot_count(gpus)));
    let first = |counts: [u32; 4]| counts.into_iter().find(|&count| count > 0).unwrap_or(0);
    let count = |text: &str| text.parse().unwrap_or(0);
    let cpus = first([granted.cpus, slots, asked.cpus, count(values.asked_cpus)]);
    let by_cpu = || bytes(values.asked_memory_a_cpu)?.checked_mul(cpus.into());
    let allocation = Allocation {
        nodes: if node_count > 0 { node_count } else { asked.nodes },
        cpus,
        memory_bytes: granted.memory.or_else(|| bytes(values.asked_memory)).or_else(by_cpu),
        gpus: first([granted.gpus, gpu_slots, count(values.asked_gpus), asked.gpus]),
        ..Allocation::default()
    };
    (nodes, allocation)
}

#[derive(Default)]
struct Sums {
    nodes: u32,
    cpus: u32,
    gpus: u32,
    memory: Option<u64>,
}

impl Sums {
    /// Reads `(n1:ncpus=4:mem=8gb)+(n2[0]:ncpus=2:ngpus=1+n2[1]:ncpus=2)`.
    fn of_vnodes(text: &str) -> Self {
        let mut sums = Self::default();
        for (name, value) in text.split([':', '+', ')']).filter_map(|part| part.split_once('=')) {
            match name {
                "ncpus" => sums.cpus = sums.cpus.saturating_add(value.parse().unwrap_or(0)),
                "ngpus" => sums.gpus = sums.gpus.saturating_add(value.parse().unwrap_or(0)),
                "mem" => {
                    let sum =
                        bytes(value).map(|more| more.saturating_add(sums.memory.unwrap_or(0)));
                    sums.memory = sum.or(sums.memory);
                }
                _ => {}
            }
        }
        sums
    }

    /// Reads `2:ppn=8:gpus=1+n7:ppn=4`.
    fn of_nodes(text: &str) -> Self {
        let mut sums = Self::default();
        for kind in text.split('+').filter(|kind| !kind.is_empty()) {
            let nodes: u32 = kind.split(':').next().and_then(|it| it.parse().ok()).unwrap_or(1);
            let total = |name: &str, usual: u32| {
                let each = kind.split(':').find_map(|part| part.strip_prefix(name)?.parse().ok());
                nodes.saturating_mul(each.unwrap_or(usual))
            };
            sums.nodes = sums.nodes.saturating_add(nodes);
            sums.cpus = sums.cpus.saturating_add(total("ppn=", 1));
            sums.gpus = sums.gpus.saturating_add(total("gpus=", 0));
        }
        sums
    }
}

/// Reads what follows a host: PBS Pro's `0*13`, or Torque's `3` and `0-3,7`.
fn slot_count(text: &str) -> u32 {
    if let Some((_, count)) = text.split_once('*') {
        return count.parse().unwrap_or(0);
    }
    let length = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        last.parse::<u32>().ok()?.checked_sub(first.parse().ok()?)?.checked_add(1)
    };
    text.split(',').filter_map(length).fold(0, u32::saturating_add)
}

/// Reads `30gb`. Units are binary, and a word is eight bytes.
fn bytes(text: &str) -> Option<u64> {
    let (number, unit) = amounts::number_and_unit(text)?;
    let size = if unit.ends_with(['w', 'W']) { 8.0 } else { 1.0 };
    amounts::bytes(number * size, 1024.0, unit.trim_end_matches(['b', 'B', 'w', 'W']))
}
