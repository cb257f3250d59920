//! How much of what a run held it used, and what to ask for next time. No I/O.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::accounting::{DAY, Millis, seconds};
use crate::queries::Explanation;
use crate::text::format::{self, number};

const GIBIBYTE: f64 = (1_u64 << 30) as f64;
/// The share of a run's time on its nodes that must have been counted for advice to stand on it.
const COUNTED_AT_LEAST: f64 = 0.9;
/// In seconds. A shorter run is mostly its start, and one that still runs may be loading its data.
const LONG_ENOUGH: f64 = 60.0;
const LONG_ENOUGH_WHILE_RUNNING: f64 = 900.0;
/// In percent. One thread on each core of two is 50, and no waste.
const LOW_USE: f64 = 45.0;
/// What Slurm gives a job in a partition without a limit.
const NO_LIMIT: Millis = 365 * DAY;
const HEADROOM: f64 = 1.25;

/// What is `None` was not read, or not held.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Efficiency {
    /// The mean of busy CPUs.
    pub cpu: Option<Use>,
    /// The peak in bytes, on one node.
    pub memory: Option<Use>,
    /// The mean of busy GPUs.
    pub gpu: Option<Use>,
    /// Seconds, of the time limit.
    pub time: Option<Use>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Use {
    pub used: f64,
    pub held: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Advice {
    pub topic: Topic,
    pub finding: String,
    pub action: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Topic {
    Cpu,
    Memory,
    Gpu,
    Time,
}

impl Use {
    fn of(used: Option<f64>, held: f64) -> Option<Self> {
        used.filter(|_| held > 0.0).map(|used| Self { used, held })
    }

    pub fn percent(self) -> f64 {
        100.0 * self.used / self.held
    }
}

impl Efficiency {
    /// Each share that is known, with its title and its words, such as `6.24 of 16 cores busy`.
    pub fn lines(&self) -> impl Iterator<Item = (Topic, &'static str, Use, String)> {
        let line = |(topic, title, share): (_, _, Option<Use>)| {
            let share @ Use { used, held } = share?;
            let busy = |noun| {
                let used = number((used * 100.0).round() / 100.0);
                format!("{used} of {} busy", format::quantity(held, noun))
            };
            let of = |show: fn(f64) -> String| format!("{} of {}", show(used), show(held));
            let words = match topic {
                Topic::Cpu => busy("core"),
                Topic::Gpu => busy("GPU"),
                Topic::Memory => of(format::bytes) + " at its peak",
                Topic::Time => of(format::duration),
            };
            Some((topic, title, share, words))
        };
        let all = [
            (Topic::Cpu, "CPU", self.cpu),
            (Topic::Gpu, "GPU", self.gpu),
            (Topic::Memory, "Memory", self.memory),
            (Topic::Time, "Time limit", self.time),
        ];
        all.into_iter().filter_map(line)
    }

    pub(super) fn of(run: &Explanation, time_limit: Option<Millis>) -> Self {
        let (unit, elapsed) = (&run.unit, elapsed(run));
        let nodes = unit.allocation.nodes.max(1);
        let hosts: BTreeSet<_> = run.nodes.iter().map(|node| &node.hostname).collect();
        // A node that was not read would count as idle.
        let is_read = hosts.len().max(run.nodes.len()) >= nodes as usize && elapsed > 0.0;
        let busy = |usage: &str, time: &str| {
            let held = unit.metric("total_time_seconds", time).filter(|_| is_read)? / elapsed;
            // Dividing has left 8 as 7.999999.
            let held = (held * 1e6).round() / 1e6;
            Use::of(unit.metric(usage, "global").map(|percent| percent / 100.0 * held), held)
        };
        let peak = unit.peak_memory_bytes.filter(|_| is_read).map(|bytes| bytes as f64);
        Self {
            cpu: busy("avg_cpu_usage", "alloc_cputime"),
            memory: Use::of(peak, unit.allocation.mem as f64 / f64::from(nodes)),
            gpu: busy("avg_gpu_usage", "alloc_gputime"),
            time: Use::of(
                Some(elapsed),
                time_limit.filter(|&it| it < NO_LIMIT).map_or(0.0, seconds),
            ),
        }
    }
}

/// The dearest waste comes first.
pub(super) fn of(run: &Explanation, efficiency: &Efficiency) -> Vec<Advice> {
    let unit = &run.unit;
    let nodes = f64::from(unit.allocation.nodes.max(1));
    let counted: f64 = run.nodes.iter().map(|node| node.accounted_seconds).sum();
    let shortest = if unit.ended_at_ts.is_some() { LONG_ENOUGH } else { LONG_ENOUGH_WHILE_RUNNING };
    let is_known = counted >= COUNTED_AT_LEAST * nodes * (elapsed(run) + run.suspended_seconds)
        && elapsed(run) >= shortest
        && run.allocations.is_empty();
    let state = unit.brief_state();
    // One that failed may never have come to the part that needs its memory and its time.
    let has_finished = unit.ended_at_ts.is_some() && state.eq_ignore_ascii_case("COMPLETED");
    let is_slurm = unit.resource_manager == "slurm";
    let low = |of: Option<Use>| of.filter(|it| is_known && it.percent() < LOW_USE);
    let memory = low(efficiency.memory).filter(|_| has_finished);
    [
        low(efficiency.gpu).map(idle_gpus),
        low(efficiency.cpu).and_then(idle_cpus),
        memory.and_then(|memory| spare_memory(memory, nodes > 1.0, is_slurm)),
        (state == "OUT_OF_MEMORY").then(|| out_of_memory(unit.allocation.mem as f64 / nodes)),
        efficiency.time.filter(|_| has_finished).and_then(|time| spare_time(time, is_slurm)),
        efficiency.time.filter(|_| state == "TIMEOUT").map(out_of_time),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn elapsed(run: &Explanation) -> f64 {
    run.unit.metric("total_time_seconds", "walltime").unwrap_or(0.0)
}

fn several(amount: f64, noun: &str) -> String {
    format::several(amount.round() as u64, noun)
}

fn idle_gpus(gpus: Use) -> Advice {
    let (held, enough) = (several(gpus.held, "GPU"), (gpus.used * HEADROOM).ceil());
    let (finding, action) = if gpus.percent() < 3.0 {
        let action = "Check that the program finds a GPU, or ask for none.".to_owned();
        let use_made = if gpus.percent() < 0.5 { "no" } else { "hardly any" };
        (format!("Held {held}, and did {use_made} GPU work."), action)
    } else {
        let feed = "look for what keeps a GPU waiting, such as loading data.";
        let action = if enough < gpus.held {
            format!("Ask for {}, or {feed}", several(enough, "GPU"))
        } else {
            format!("Try larger batches, and {feed}")
        };
        (format!("Held {held}, busy {} of the time.", format::percent(gpus.percent())), action)
    };
    Advice { topic: Topic::Gpu, finding, action }
}

fn idle_cpus(cpus: Use) -> Option<Advice> {
    let is_serial = cpus.used < 1.1;
    let enough = if is_serial { 1.0 } else { (cpus.used * HEADROOM).ceil() };
    let check = if is_serial { "runs in parallel" } else { "starts enough threads or tasks" };
    (enough < cpus.held).then(|| Advice {
        topic: Topic::Cpu,
        finding: format!(
            "Asked for {}, and kept {} busy on average.",
            several(cpus.held, "core"),
            if cpus.used < 0.01 {
                "none".to_owned()
            } else {
                number((cpus.used * 100.0).round() / 100.0)
            }
        ),
        action: format!("Ask for {}, or check that the program {check}.", several(enough, "core")),
    })
}

fn spare_memory(memory: Use, has_several_nodes: bool, is_slurm: bool) -> Option<Advice> {
    let enough = (memory.used * HEADROOM / GIBIBYTE).ceil().max(1.0);
    let each = if has_several_nodes { " a node" } else { "" };
    let flag = if is_slurm { format!(" (--mem={enough}G)") } else { String::new() };
    let [held, peak] = [memory.held, memory.used].map(format::bytes);
    ((enough + 1.0) * GIBIBYTE <= memory.held).then(|| Advice {
        topic: Topic::Memory,
        finding: format!("Asked for {held} of memory{each}, peaked at {peak}."),
        action: format!("Ask for {enough} GiB{flag}, and leave the rest to other jobs."),
    })
}

fn out_of_memory(held: f64) -> Advice {
    let limit = if held > 0.0 { format!("its {} of ", format::bytes(held)) } else { String::new() };
    let action = "Ask for more, or spread the work over more nodes.".to_owned();
    Advice { topic: Topic::Memory, finding: format!("Ran out of {limit}memory."), action }
}

fn spare_time(time: Use, is_slurm: bool) -> Option<Advice> {
    let minutes = ((time.used * 1.5 / 600.0).ceil() * 10.0).max(10.0);
    let flag = format!(" (--time={}:{:02}:00)", (minutes / 60.0).floor(), minutes % 60.0);
    let flag = if is_slurm { &flag } else { "" };
    let [limit, needed, enough] = [time.held, time.used, minutes * 60.0].map(format::duration);
    (time.percent() < 25.0 && time.held - time.used >= 3600.0).then(|| Advice {
        topic: Topic::Time,
        finding: format!("Asked for {limit}, and needed {needed}."),
        action: format!("Ask for {enough}{flag}: a shorter job fits into gaps and starts sooner."),
    })
}

fn out_of_time(time: Use) -> Advice {
    Advice {
        topic: Topic::Time,
        finding: format!("Was stopped at its time limit of {}.", format::duration(time.held)),
        action: "Ask for more time, or save checkpoints so that this energy is not lost."
            .to_owned(),
    }
}
