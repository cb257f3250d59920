//! Power over time, from differences of counters. No I/O.

use joulebook_common::source::Component;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::node_series::NodeSeries;
use crate::accounting::{Counter, Counters, Millis, Slot, SlotEnergy, Window, millijoules};
use crate::queries::Explanation;
use crate::queries::runs::Record;
use crate::store::factors::{Kind, Status};
use crate::tsdb::Trace;

/// The most that a curve from the engine has.
pub(super) const FINE_POINTS: i64 = 60;

/// The mean power of all of a run's nodes over a stretch of time, without PUE.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PowerPoint {
    pub start_ts: i64,
    pub end_ts: i64,
    pub host_watts: Option<f64>,
    pub gpu_watts: Option<f64>,
    /// Of its slot, by the run's `emissions_provider`.
    pub intensity_gms_per_kwh: Option<f64>,
    pub price_per_kwh: Option<f64>,
    /// Whether one of these two is still awaited.
    pub provisional: bool,
}

/// A run's means on one node between two readings, without PUE.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct NodeSample {
    pub cluster_id: String,
    pub uuid: String,
    /// The run's start, which tells it from the job's others.
    pub started_at_ts: i64,
    pub hostname: String,
    pub start_ts: i64,
    pub end_ts: i64,
    pub host_watts: Option<f64>,
    pub gpu_watts: Option<f64>,
    pub busy_cpus: Option<f64>,
    pub memory_bytes: Option<f64>,
    pub busy_gpus: Option<f64>,
}

impl PowerPoint {
    pub fn watts(&self) -> Option<f64> {
        self.host_watts.into_iter().chain(self.gpu_watts).reduce(|a, b| a + b)
    }
}

pub(super) fn curve(run: &Explanation, nodes: &[NodeSeries], traces: &[Trace]) -> Vec<PowerPoint> {
    let has_gpus = run.unit.metrics.has("total_gpu_energy_usage_kwh");
    let provider = run.unit.footprint.emissions_provider.as_ref();
    let point = |(time, energy): (Window, Option<SlotEnergy>)| {
        let slot = Slot::containing(time.start + time.length() / 2).start();
        let place = run.slots.binary_search_by_key(&slot, |slot| slot.start_ts);
        let factors = place.map_or(&[][..], |place| &run.slots[place].factors);
        let carbon =
            factors.iter().find(|of| of.kind == Kind::Carbon && Some(&of.provider) == provider);
        let price = factors.iter().find(|of| of.kind == Kind::Price);
        PowerPoint {
            start_ts: time.start,
            end_ts: time.end,
            host_watts: energy.map(|energy| mean(energy.host, time)),
            gpu_watts: energy.filter(|_| has_gpus).map(|energy| mean(energy.gpu, time)),
            intensity_gms_per_kwh: carbon.map(|factor| factor.value),
            price_per_kwh: price.map(|factor| factor.value),
            provisional: carbon.into_iter().chain(price).any(|of| of.status != Status::Final),
        }
    };
    let (coarse, fine) = (by_slot(run, nodes), by_reading(nodes, traces));
    let finer = if fine.len() > coarse.len() { fine } else { coarse };
    finer.into_iter().filter(|(time, _)| time.length() > 0).map(point).collect()
}

type Stretches = Vec<(Window, Option<SlotEnergy>)>;

fn by_slot(run: &Explanation, nodes: &[NodeSeries]) -> Stretches {
    let life = Window { start: run.unit.started_at_ts, end: run.unit.counted_until };
    // The scheduler's figure can go by the name of a meter that also counted.
    let energy =
        |node: &NodeSeries| node.series.counters.sum(|of| matches!(of, Counter::Energy(_)));
    let all: i64 = run.unit.it_energy_kwh.values().map(|&kwh| millijoules(kwh)).sum();
    let is_counted_only = all <= nodes.iter().filter_map(energy).sum();
    let read = extent(nodes.iter().map(counted_time)).filter(|_| is_counted_only).unwrap_or(life);
    let mut stretches = Stretches::new();
    for slot in &run.slots {
        let time = within(Slot::containing(slot.start_ts), read);
        if let Some((last, _)) = stretches.last().filter(|(last, _)| last.end < time.start) {
            stretches.push((Window { start: last.end, end: time.start }, None));
        }
        let (host, gpu) = (millijoules(slot.host_it_kwh), millijoules(slot.gpu_it_kwh));
        stretches.push((time, Some(SlotEnergy { host, gpu })));
    }
    stretches
}

/// Equal stretches, as many as a node has readings. Empty unless the engine has every series.
fn by_reading(nodes: &[NodeSeries], traces: &[Trace]) -> Stretches {
    let spans = traces.iter().map(|trace| Window { start: trace.key.started, end: trace.last().0 });
    let is_whole = nodes.iter().all(|node| trace_of(node, traces).is_some());
    let Some(all) = extent(spans).filter(|_| is_whole) else { return Vec::new() };
    let readings = traces.iter().map(|trace| trace.readings.len() as i64).max().unwrap_or(1);
    let count = readings.min(FINE_POINTS);
    let bound = |index| all.start + all.length() * index / count;
    let mut stretches: Stretches = (0..count)
        .map(|index| (Window { start: bound(index), end: bound(index + 1) }, None))
        .collect();
    for (spent, rise) in traces.iter().flat_map(rises) {
        let overlaps = |time: &Window| time.start < spent.end && time.end > spent.start;
        for (time, energy) in stretches.iter_mut().filter(|(time, _)| overlaps(time)) {
            for component in [Component::Host, Component::Gpu] {
                let whole = rise.energy(component).unwrap_or(0);
                let part = spent.part_since(whole, time.start) - spent.part_since(whole, time.end);
                *energy.get_or_insert_default() += SlotEnergy::of(component, part);
            }
        }
    }
    stretches
}

pub(super) fn samples(run: &Record, nodes: &[NodeSeries], traces: &[Trace]) -> Vec<NodeSample> {
    let mut samples = Vec::new();
    for node in nodes {
        let blank = |time: Window| NodeSample {
            cluster_id: run.books.name.clone(),
            uuid: run.details.job_id.clone(),
            started_at_ts: run.start,
            hostname: node.ledger.hostname.clone(),
            start_ts: time.start,
            end_ts: time.end,
            ..NodeSample::default()
        };
        if let Some(trace) = trace_of(node, traces) {
            samples.extend(rises(trace).map(|(time, rise)| {
                let mean = |amount: Option<i64>| amount.map(|amount| mean(amount, time));
                NodeSample {
                    host_watts: mean(rise.energy(Component::Host)),
                    gpu_watts: mean(rise.energy(Component::Gpu)),
                    busy_cpus: mean(rise.get(Counter::Cpu)),
                    // From kibibyte-seconds a millisecond.
                    memory_bytes: mean(rise.get(Counter::Memory))
                        .map(|it| (it * 1_024_000.0).round()),
                    busy_gpus: mean(rise.get(Counter::GpuBusy)),
                    ..blank(time)
                }
            }));
            continue;
        }
        let has_gpus = node.series.counters.energy(Component::Gpu).is_some();
        let slots = node.slots.iter().map(|(&slot, it)| (within(slot, counted_time(node)), it));
        samples.extend(slots.filter(|(time, _)| time.length() > 0).map(|(time, energy)| {
            NodeSample {
                host_watts: Some(mean(energy.host, time)),
                gpu_watts: has_gpus.then(|| mean(energy.gpu, time)),
                ..blank(time)
            }
        }));
    }
    samples.sort_by(|a, b| (&a.hostname, a.start_ts).cmp(&(&b.hostname, b.start_ts)));
    samples
}

/// By how much the counters rose from each reading to the next.
fn rises(trace: &Trace) -> impl Iterator<Item = (Window, Counters)> {
    let mut before = (trace.key.started, Counters::default());
    let rises = trace.readings.iter().map(move |(moment, reading)| {
        let (start, earlier) = std::mem::replace(&mut before, (*moment, reading.counters.clone()));
        let mut rise = reading.counters.clone();
        earlier.iter().for_each(|(counter, value)| rise.add(counter, -value));
        (Window { start, end: *moment }, rise)
    });
    rises.filter(|(time, _)| time.length() > 0)
}

/// The one that reaches as far as the series does.
fn trace_of<'a>(node: &NodeSeries, traces: &'a [Trace]) -> Option<&'a Trace> {
    traces.iter().find(|trace| {
        (&trace.ledger, trace.key.started, &trace.key.cgroup_host)
            == (&node.ledger, node.series.started, &node.cgroup_host)
            && trace.last().1.counters.have_reached(&node.series.counters)
    })
}

fn counted_time(node: &NodeSeries) -> Window {
    Window { start: node.series.started.max(node.node_read.start), end: node.series.read_until }
}

fn extent(times: impl Iterator<Item = Window>) -> Option<Window> {
    times.reduce(Window::spanning)
}

fn within(slot: Slot, time: Window) -> Window {
    Window { start: slot.start().max(time.start), end: slot.end().min(time.end) }
}

/// Millijoules a millisecond are watts, and busy milliseconds a millisecond are CPUs.
fn mean(amount: i64, time: Window) -> f64 {
    amount as f64 / Millis::max(time.length(), 1) as f64
}
