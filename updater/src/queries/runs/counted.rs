//! What a run's series counted, and what it held. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use joulebook_common::hostlist::short_name;

use super::{Basis, Slots};
use crate::accounting::join::may_have_more_nodes;
use crate::accounting::{Counter, Counters, Held, Millis, Resizes, SECOND, Window, seconds};
use crate::sampling::Field;
use crate::store::series::Series;

/// How much shorter than its run a series may be and still cover it: schedulers round to the
/// second, and take a moment to start and to notice an end.
pub const LAUNCH_SLACK: Millis = 5 * SECOND;

/// CPUs, memory and GPUs: what counts their use, and the field that shows it.
pub const RESOURCES: [(Counter, Field); 3] = [
    (Counter::Cpu, Field::AvgCpuUsage),
    (Counter::Memory, Field::AvgCpuMemUsage),
    (Counter::GpuBusy, Field::AvgGpuUsage),
];

/// A run's series, summed.
#[derive(Default)]
pub struct Counted {
    /// Its energy and time, by source.
    pub counters: Counters,
    /// Of [`RESOURCES`].
    used: [Option<i64>; 3],
    pub slots: Slots,
    /// By the host of the cgroups and the node's short name.
    nodes: BTreeMap<(i64, String), Node>,
    has_open_series: bool,
    /// Whether a node whose series have ended has yet to be read past the run's end.
    pub awaits_node: bool,
    /// Whether it was already running when a node began to count.
    began_late: bool,
    pub read_until: Option<Millis>,
    pub gap: Millis,
    pub peak_memory_bytes: Option<i64>,
}

#[derive(Default)]
struct Node {
    /// For how long it counted.
    time: Millis,
    /// That of its last series.
    start: Option<Millis>,
    /// Whether that has ended, and no other can follow.
    is_final: bool,
}

/// What a run held, as a mean over its time.
#[derive(Clone, Copy)]
pub struct MeanHeld {
    pub cpus: f64,
    pub gpus: f64,
    pub memory_bytes: f64,
    /// Of the nodes of its largest allocation.
    pub share_of_nodes: f64,
}

impl MeanHeld {
    pub fn of(resizes: &Resizes, largest: Held, life: Window) -> Self {
        let mean = |amount: fn(Held) -> f64| resizes.mean(life, amount(largest), amount);
        let nodes = f64::from(largest.nodes.max(1));
        Self {
            cpus: mean(Held::cores),
            gpus: mean(|held| held.gpus.into()),
            memory_bytes: mean(|held| held.memory_bytes.unwrap_or(0) as f64),
            share_of_nodes: resizes.mean(life, nodes, |held| held.nodes.into()) / nodes,
        }
    }
}

impl Counted {
    /// `used` is of [`RESOURCES`], and `node_read` is when the node's books begin and how far they
    /// reach. The series' slots are not added.
    pub fn add(
        &mut self,
        series: &Series,
        used: [Option<i64>; 3],
        (hostname, node_read): (&str, Window),
        run_end: Option<Millis>,
    ) {
        let node =
            self.nodes.entry((series.cgroup_host, short_name(hostname).to_owned())).or_default();
        // Until the node has been read past the run's end, another step may bring another series.
        let known_until = node_read.end.max(series.read_until + LAUNCH_SLACK);
        let is_last = series.ended && Some(known_until) >= run_end;
        node.time += series.read_until - series.started.max(node_read.start);
        if Some(series.started) >= node.start {
            (node.start, node.is_final) = (Some(series.started), is_last);
        }
        self.began_late |= series.started <= node_read.start;
        self.has_open_series |= !series.ended;
        self.awaits_node |= series.ended && !is_last;
        self.counters.add_all(&series.counters);
        for (sum, part) in self.used.iter_mut().zip(used) {
            *sum = sum.iter().copied().chain(part).reduce(i64::saturating_add);
        }
        self.read_until = self.read_until.max(Some(series.read_until));
        self.gap += series.gap;
        self.peak_memory_bytes = self.peak_memory_bytes.max(series.peak_memory_bytes);
    }

    /// A run's nodes and their number, where more counted for it than its record has `listed`.
    pub fn with_unnamed_nodes(
        &self,
        manager: &str,
        cpus: u32,
        listed: &str,
    ) -> Option<(String, u32)> {
        if self.nodes.is_empty() || !may_have_more_nodes(manager, cpus) {
            return None;
        }
        let key = |name: &str| short_name(name).to_ascii_lowercase();
        let mut known: BTreeSet<_> = listed.split(',').map(key).collect();
        let counted = self.nodes.keys().map(|(_, name)| name.as_str());
        let more: Vec<_> = counted.filter(|name| known.insert(key(name))).collect();
        (!more.is_empty()).then(|| (format!("{listed},{}", more.join(",")), known.len() as u32))
    }

    pub fn nodes_seen(&self) -> u32 {
        self.nodes.len() as u32
    }

    /// Whether each of a run's `nodes` has given its last reading.
    pub fn is_final(&self, nodes: u32) -> bool {
        self.nodes_seen() >= nodes.max(1) && self.nodes.values().all(|node| node.is_final)
    }

    /// Whether, besides, none of its series was cut off.
    pub fn is_complete(&self, nodes: u32) -> bool {
        self.is_final(nodes) && !self.has_open_series
    }

    /// Of a run that should have been on each of its `nodes` for `duration`.
    pub(super) fn coverage(&self, nodes: u32, duration: Millis, has_ended: bool) -> Coverage {
        let is_cut = self.began_late || (self.has_open_series && has_ended);
        Coverage::of(&self.counters, self.nodes_seen(), nodes, duration, is_cut)
    }

    /// The use of each of [`RESOURCES`] as a percentage of what was held, over the time counted.
    pub fn efficiency(&self, held: MeanHeld, nodes: u32, suspended: Millis) -> [Option<f64>; 3] {
        let times = || self.nodes.values().map(|node| node.time);
        let Some(longest) = times().max() else { return [None; 3] };
        // A virtual machine that has migrated was on its hosts one after the other.
        let time = if nodes == 1 { times().sum() } else { longest };
        let active = (time - suspended).max(0) as f64;
        let held =
            [held.cpus * active, held.memory_bytes / 1024.0 * seconds(time), held.gpus * active];
        [0, 1, 2].map(|index| {
            let percent = self.used[index].map(|used| 100.0 * used as f64 / held[index]);
            percent.filter(|percent| percent.is_finite())
        })
    }
}

/// The shares of a run's time, over all its nodes, that have energy.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Coverage {
    pub any: f64,
    pub measured: f64,
}

impl Coverage {
    /// `counters` are summed over the `seen` of the run's `nodes` that have series. `is_cut`
    /// says that a node came or went during the run, so that even a moment that is missing is lost.
    fn of(counters: &Counters, seen: u32, nodes: u32, duration: Millis, is_cut: bool) -> Self {
        let time = |measured| {
            let counts = |counter| matches!(counter, Counter::Accounted(of) if (Basis::of(of) == Basis::Measured) == measured);
            counters.sum(counts).unwrap_or(0) as f64
        };
        // A virtual machine that has migrated was on one host at a time.
        let seen = if nodes == 1 { seen.min(1) } else { seen };
        let (accounted, seen) = (time(false) + time(true), f64::from(seen));
        if accounted <= 0.0 {
            return Self::default();
        }
        let expected = seen * duration as f64;
        let slack = if is_cut { 0.0 } else { seen * LAUNCH_SLACK as f64 };
        let is_whole = accounted + slack >= expected;
        let of_time = if is_whole { 1.0 } else { accounted / expected };
        let any = of_time * seen / f64::from(nodes).max(seen);
        Self { any, measured: any * time(true) / accounted }
    }
}

#[cfg(test)]
mod tests {
    use joulebook_common::source::Source;

    use super::*;

    #[test]
    fn coverage_falls_with_missing_nodes_and_missing_time() {
        let mut counters = Counters::default();
        assert_eq!(Coverage::of(&counters, 0, 1, 0, false), Coverage::default());
        counters.add(Counter::Accounted(Source::Rapl), 49_000);
        counters.add(Counter::Accounted(Source::Model), 49_000);
        assert_eq!(
            Coverage::of(&counters, 1, 1, 100_000, false),
            Coverage { any: 1.0, measured: 0.5 }
        );
        assert_eq!(Coverage::of(&counters, 1, 2, 100_000, false).any, 0.5);
        assert_eq!(Coverage::of(&counters, 1, 1, 392_000, false).any, 0.25);
        assert_eq!(Coverage::of(&counters, 1, 1, 100_000, true).any, 0.98);
    }
}
