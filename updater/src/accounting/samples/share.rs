//! Shares a sampled node's energy among its units, from one scrape to the next.

use std::collections::{BTreeMap, BTreeSet};

use joulebook_common::source::Source;

use super::power::{HostPower, plausible};
use super::{Booking, LONGEST_INTERVAL, NodeSamples, Part, Timeline, Unit, UnitName};
use crate::accounting::{Counter, Counters, Millis, SeriesKey, Window, seconds};

/// The energy of the time in `window` that `counted` leaves. `None` if there is none.
pub fn share(node: &NodeSamples, window: Window, counted: &[Window]) -> Option<Booking> {
    let scrapes: BTreeSet<Millis> = node.busy.iter().flat_map(Timeline::times).collect();
    let is_ours = |time| node.own_scrapes.iter().any(|timeline| timeline.at(time).is_some());
    let intervals: Vec<_> = (scrapes.iter().zip(scrapes.iter().skip(1)))
        .map(|(&start, &end)| Window { start, end })
        .filter(|interval| interval.length() <= LONGEST_INTERVAL && !is_ours(interval.start))
        .collect();
    let includes_gpus = node.meter_includes_gpus(&intervals);
    let mut sums = Sums { window, booking: None, open: BTreeMap::new(), births: BTreeMap::new() };
    for interval in intervals {
        // Our exporter's units are not read, so those that it took over would seem to have ended.
        let uses = node.uses(interval, is_ours(interval.end));
        for (name, _) in uses.iter().filter(|(_, using)| using.is_new) {
            sums.open.remove(name);
            sums.births.insert(name, interval.start);
        }
        let power = node.host_power(interval, includes_gpus);
        if power.is_none() && node.gpu_watts(interval) == 0.0 {
            continue;
        }
        for piece in without(interval.within(window), counted) {
            sums.add(node, interval, piece, power, &uses);
        }
    }
    sums.booking
}

/// The stretches of `whole` that none of `taken` has.
fn without(whole: Window, taken: &[Window]) -> Vec<Window> {
    let mut pieces = vec![whole];
    for taken in taken {
        let around = |piece: Window| {
            [
                Window { end: piece.end.min(taken.start), ..piece },
                Window { start: piece.start.max(taken.end), ..piece },
            ]
        };
        pieces = pieces.into_iter().flat_map(around).filter(|piece| piece.length() > 0).collect();
    }
    pieces.retain(|piece| piece.length() > 0);
    pieces
}

/// What a unit did between two scrapes.
struct Use<'a> {
    unit: &'a Unit,
    is_new: bool,
    /// Whether the second scrape no longer had it.
    has_ended: bool,
    /// The scrape that had it last.
    seen: Millis,
    cpu_seconds: f64,
    /// Its shares of the node's CPU time and memory in use.
    of_cpu: f64,
    of_memory: f64,
}

impl Use<'_> {
    /// Its CPU time and memory in `piece`, a part of its `interval`.
    fn counters(&self, interval: Window, piece: Window) -> Counters {
        let mut counters = Counters::default();
        let cpus = self.cpu_seconds / seconds(interval.length());
        counters.add(Counter::Cpu, (cpus * piece.length() as f64) as i64);
        if let Some(bytes) = self.unit.memory_bytes.at(self.seen).filter(|_| !self.has_ended) {
            counters.add(Counter::Memory, (bytes / 1024.0 * seconds(piece.length())) as i64);
        }
        counters
    }
}

impl Unit {
    fn cpu_seconds(&self, time: Millis) -> Option<f64> {
        Some(self.user_seconds.at(time)? + self.system_seconds.at(time).unwrap_or(0.0))
    }

    /// Its claim on the GPU that is called `name`.
    fn weight(&self, name: &str, time: Millis) -> f64 {
        let holds = self.holds.iter().filter(|(names, _)| names.iter().any(|other| other == name));
        let weights = holds.filter_map(|(_, hold)| {
            Some(hold.fraction.at(time)? * hold.multiprocessors.at(time).unwrap_or(1.0))
        });
        weights.sum()
    }
}

impl NodeSamples {
    fn uses(&self, interval: Window, is_handed_over: bool) -> Vec<(&UnitName, Use<'_>)> {
        let busy: f64 = self.busy.iter().filter_map(|mode| mode.rise(interval)).sum();
        let mut uses = Vec::new();
        for (name, unit) in &self.units {
            let before = unit.cpu_seconds(interval.start);
            let after = unit.cpu_seconds(interval.end).filter(|_| !is_handed_over);
            let (is_new, cpu_seconds) = match (before, after) {
                (None, None) => continue,
                (Some(before), Some(after)) if after >= before => (false, after - before),
                // A run's counter starts at 0, and so does that of its next attempt.
                (_, Some(after)) => (true, after.min(busy)),
                (Some(_), None) => (false, 0.0),
            };
            let has_ended = after.is_none();
            let seen = if has_ended { interval.start } else { interval.end };
            let (of_cpu, of_memory) = (0.0, 0.0);
            uses.push((
                name,
                Use { unit, is_new, has_ended, seen, cpu_seconds, of_cpu, of_memory },
            ));
        }
        // The last work of those that ended is what the node did beyond the others'.
        let could_do = |using: &Use| {
            using.unit.cpus.at(using.seen).unwrap_or(1.0) * seconds(interval.length())
        };
        let sum = |of: &dyn Fn(&Use) -> f64| uses.iter().map(|(_, using)| of(using)).sum::<f64>();
        let known = sum(&|using| using.cpu_seconds);
        let possible = sum(&|using| if using.has_ended { could_do(using) } else { 0.0 });
        let done = fraction((busy - known).max(0.0), possible);

        let memory = |using: &Use| {
            using.unit.memory_bytes.at(interval.end).filter(|_| !using.has_ended).unwrap_or(0.0)
        };
        let in_use = self.memory_total.at(interval.end).zip(self.memory_available.at(interval.end));
        let in_use = in_use.map_or(0.0, |(total, available)| total - available).max(sum(&memory));
        for (_, using) in &mut uses {
            if using.has_ended {
                using.cpu_seconds = done * could_do(using);
            }
            using.of_cpu = fraction(using.cpu_seconds, busy.max(known));
            using.of_memory = fraction(memory(using), in_use);
        }
        uses
    }
}

fn fraction(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { (part / whole).min(1.0) } else { 0.0 }
}

struct Sums<'a> {
    window: Window,
    booking: Option<Booking>,
    /// Where each unit's present run is in the booking's parts.
    open: BTreeMap<&'a UnitName, usize>,
    births: BTreeMap<&'a UnitName, Millis>,
}

impl<'a> Sums<'a> {
    /// `piece` is the part of `interval` that is booked. Without `power`, only the GPUs have energy.
    fn add(
        &mut self,
        node: &NodeSamples,
        interval: Window,
        piece: Window,
        power: Option<HostPower>,
        uses: &[(&'a UnitName, Use)],
    ) {
        let empty =
            Booking { span: piece, measured: 0, idle: [0; 2], system: 0, parts: Vec::new() };
        let booking = self.booking.get_or_insert(empty);
        booking.span.end = piece.end;
        let mut amounts: Vec<_> =
            uses.iter().map(|(_, using)| using.counters(interval, piece)).collect();
        if let Some(power) = power {
            let unshared = share_host(power, piece, uses, &mut amounts);
            let is_in_use = uses.iter().any(|(_, using)| !using.has_ended);
            *(if is_in_use { &mut booking.system } else { &mut booking.idle[0] }) += unshared;
            booking.measured += piece.length();
        }
        booking.idle[1] += share_gpus(node, interval, piece, uses, &mut amounts);
        for ((name, using), counters) in uses.iter().zip(amounts) {
            let index = *self.open.entry(name).or_insert_with(|| {
                let began_earlier = self.births.get(name).is_none_or(|&at| at < self.window.start);
                booking.parts.push(new_part(name, piece.start, began_earlier));
                booking.parts.len() - 1
            });
            let part = &mut booking.parts[index];
            part.counters.add_all(&counters);
            part.ended = using.has_ended;
            part.seen.end = if using.has_ended { part.seen.end } else { piece.end };
            let bytes = using.unit.memory_bytes.at(using.seen).map(|bytes| bytes as i64);
            part.peak_memory_bytes = part.peak_memory_bytes.max(bytes);
        }
    }
}

fn new_part(name: &UnitName, started: Millis, began_earlier: bool) -> Part {
    let UnitName { manager, uuid, cgroup_host } = name.clone();
    Part {
        key: SeriesKey { started, job_id: uuid, manager, cgroup_host },
        seen: Window { start: started, end: started },
        began_earlier,
        ended: false,
        peak_memory_bytes: None,
        counters: Counters::default(),
    }
}

/// Adds the host's energy to the units' `amounts`, and returns what is left. Watts times
/// milliseconds are millijoules.
fn share_host(
    power: HostPower,
    piece: Window,
    uses: &[(&UnitName, Use)],
    amounts: &mut [Counters],
) -> i64 {
    let time = piece.length() as f64;
    let present = uses.iter().filter(|(_, using)| !using.has_ended).count() as f64;
    let mut unshared = ((power.cpu + power.memory + power.rest) * time).ceil() as i64;
    for ((_, using), counters) in uses.iter().zip(amounts) {
        let rest = if using.has_ended { 0.0 } else { power.rest / present };
        let watts = power.cpu * using.of_cpu + power.memory * using.of_memory + rest;
        let energy = ((watts * time) as i64).min(unshared);
        unshared -= energy;
        counters.add(Counter::Energy(Source::Sampled), energy);
        if !using.has_ended {
            counters.add(Counter::Accounted(Source::Sampled), piece.length());
        }
    }
    unshared
}

/// Adds each GPU's energy to its holders' `amounts`, and returns that of those without any.
fn share_gpus(
    node: &NodeSamples,
    interval: Window,
    piece: Window,
    uses: &[(&UnitName, Use)],
    amounts: &mut [Counters],
) -> i64 {
    let (time, mut idle) = (piece.length() as f64, 0);
    for (name, gpu) in &node.gpus {
        let Some(watts) = gpu.watts.mean(interval).and_then(plausible) else { continue };
        let weight =
            |using: &Use| if using.has_ended { 0.0 } else { using.unit.weight(name, using.seen) };
        let all: f64 = uses.iter().map(|(_, using)| weight(using)).sum();
        let mut unshared = (watts * time).ceil() as i64;
        for ((_, using), counters) in uses.iter().zip(&mut *amounts) {
            let part = fraction(weight(using), all);
            if part > 0.0 {
                let energy = ((watts * time * part) as i64).min(unshared);
                unshared -= energy;
                counters.add(Counter::Energy(Source::SampledGpu), energy);
                if let Some(percent) = gpu.percent_busy.mean(interval) {
                    counters
                        .add(Counter::GpuBusy, (percent.min(100.0) / 100.0 * part * time) as i64);
                }
            }
        }
        idle += unshared;
    }
    idle
}
