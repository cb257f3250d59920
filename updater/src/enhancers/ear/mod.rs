//! Energy and power from EAR, the Energy Aware Runtime. This file has the arithmetic.

pub mod database;
pub mod eacct;

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use joulebook_common::hostlist::{Hostlist, short_name};

use super::rows::MAX_JOULES;
use super::{Call, Facts, Job, Supplied, Supplier};
use crate::accounting::{HOUR, Millis, SECOND, seconds};

/// Slurm's batch script.
const BATCH_STEP: u64 = 4_294_967_291;
/// EAR's daemons pass their figures on in bulk, some time after a job has ended.
const AWAIT_FOR: Millis = HOUR;
/// Between the scheduler's clock and a node's.
const CLOCK_SLACK: Millis = 30 * SECOND;
/// What a node may miss of a run, in seconds, and still cover it.
const LAUNCH_SLACK: f64 = 5.0;

/// Of one node, in watts.
const POWER_COLUMNS: [&str; 3] = ["Mean_Power", "Minimum_Power", "Maximum_Power"];

/// What one node drew during one step of a job.
#[derive(Clone, Debug, Default, PartialEq)]
struct Step {
    job: u64,
    number: u64,
    node: String,
    watts: f64,
    seconds: f64,
    least_watts: Option<f64>,
    most_watts: Option<f64>,
    /// In Unix seconds, where EAR's version gives them.
    start: Option<f64>,
    end: Option<f64>,
}

/// Asks `fetch` for the steps of up to `at_once` job ids at a time.
fn enhance(
    jobs: &mut [Job],
    call: &Call,
    at_once: usize,
    mut fetch: impl FnMut(&[u64]) -> Result<Vec<Step>>,
) -> Result<()> {
    // EAR knows a job only once it has ended, and only by a number.
    let id_of = |job: &Job| job.facts.end.and(job.facts.job_id.parse::<u64>().ok());
    let mut ids: Vec<u64> = jobs.iter().filter_map(id_of).collect();
    ids.sort_unstable();
    ids.dedup();
    let mut steps: HashMap<u64, Vec<Step>> = HashMap::new();
    for ids in ids.chunks(at_once) {
        fetch(ids)?.into_iter().for_each(|step| steps.entry(step.job).or_default().push(step));
    }
    for job in jobs {
        let Some((id, end)) = id_of(job).zip(job.facts.end) else { continue };
        let usage = usage(&job.facts, end, steps.get(&id).map_or(&[], Vec::as_slice));
        let is_whole = usage.is_some_and(|(energy, _)| energy.coverage == 1.0);
        job.awaits_data |= !is_whole && call.now < end + AWAIT_FOR;
        if let Some((energy, powers)) = usage {
            job.supply_energy(energy);
            for (name, watts) in POWER_COLUMNS.into_iter().zip(powers) {
                job.set_custom(name, watts.map(|watts| (watts * 1e3).round() / 1e3));
            }
        } else {
            keep_earlier(job);
        }
    }
    Ok(())
}

/// Sites clear EAR's database of old jobs, which must not take their energy out of the books.
fn keep_earlier(job: &mut Job) {
    let Some(earlier) = job.earlier.clone() else { return };
    if let Some(energy) = earlier.energy.filter(|energy| energy.source == Supplier::Ear) {
        job.supply_energy(energy);
    }
    for (name, watts) in POWER_COLUMNS.map(|name| (name, earlier.custom.get(name))) {
        watts.inspect(|&watts| job.set_custom(name, watts.clone()));
    }
}

/// A run's energy, and its [`POWER_COLUMNS`], from all steps with its job id.
fn usage(run: &Facts, end: Millis, steps: &[Step]) -> Option<(Supplied, [Option<f64>; 3])> {
    let key = |node: &str| short_name(node).to_ascii_lowercase();
    let mut by_node: BTreeMap<String, Vec<&Step>> = BTreeMap::new();
    if !steps.is_empty() {
        let names = Hostlist::new(&run.node_list);
        by_node.extend(names.names().map(|name| (key(&name), Vec::new())));
    }
    // EAR knows no clusters and no requeues: the nodes and the time say whose a step is.
    let life = seconds(run.start - CLOCK_SLACK)..=seconds(end + CLOCK_SLACK);
    for step in steps.iter().filter(|step| step.watts > 0.0 && step.seconds > 0.0) {
        let middle = step.start.map(|start| start + step.seconds / 2.0);
        if middle.map_or(!run.shares_id, |middle| life.contains(&middle)) {
            by_node.entry(key(&step.node)).and_modify(|own| own.push(step));
        }
    }
    let length = seconds(end - run.start);
    let (mut joules, mut time, mut covered, mut counted) = (0.0, 0.0, 0.0, Vec::new());
    for mut own in by_node.into_values().filter(|own| !own.is_empty()) {
        // The batch step spans the numbered ones, and each has the whole node's power.
        if own.iter().any(|step| step.number == BATCH_STEP) {
            own.retain(|step| step.number == BATCH_STEP);
        }
        let sum: f64 = own.iter().map(|step| step.seconds).sum();
        let watts = own.iter().map(|step| step.watts * step.seconds).sum::<f64>() / sum;
        // Steps that ran side by side share their time.
        let spent = sum.min(time_spanned(&own).unwrap_or(length + LAUNCH_SLACK));
        (joules, time) = (joules + watts * spent, time + spent);
        covered += if spent + LAUNCH_SLACK >= length { 1.0 } else { spent / length };
        counted.append(&mut own);
    }
    let extreme = |of: fn(&Step) -> Option<f64>| {
        counted.iter().filter_map(move |step| of(step)).filter(|&watts| watts > 0.0)
    };
    let powers = [
        Some(joules / time),
        extreme(|step| step.least_watts).reduce(f64::min),
        extreme(|step| step.most_watts).reduce(f64::max),
    ];
    let energy = Supplied {
        amount: (joules * 1e3).round() as i64,
        source: Supplier::Ear,
        coverage: (covered / f64::from(run.nodes.max(1))).min(1.0),
    };
    (joules > 0.0 && joules <= MAX_JOULES).then_some((energy, powers))
}

/// The seconds in which any of `steps` ran, if all have their times.
fn time_spanned(steps: &[&Step]) -> Option<f64> {
    let span = |step: &&Step| {
        let start = step.start?;
        Some((start, step.end.unwrap_or(start).max(start + step.seconds)))
    };
    let mut spans: Vec<(f64, f64)> = steps.iter().map(span).collect::<Option<_>>()?;
    spans.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (mut total, mut reached) = (0.0, 0.0_f64);
    for (start, end) in spans {
        total += (end - start.max(reached)).max(0.0);
        reached = reached.max(end);
    }
    Some(total)
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: f64 = 1e9;

    fn step(node: &str, number: u64, watts: f64, (from, to): (f64, f64)) -> Step {
        let (start, end) = (Some(START + from), Some(START + to));
        Step { node: node.into(), number, watts, seconds: to - from, start, end, ..Step::default() }
    }

    /// Joules and coverage, of 100 seconds on two nodes.
    fn of(steps: &[Step], shares_id: bool) -> Option<(i64, f64)> {
        let start = START as i64 * SECOND;
        let run =
            Facts { start, nodes: 2, node_list: "n[1-2]".into(), shares_id, ..Facts::default() };
        let usage = usage(&run, start + 100 * SECOND, steps);
        usage.map(|(energy, _)| (energy.amount / 1000, energy.coverage))
    }

    #[test]
    fn the_batch_step_stands_for_its_node_alone() {
        let steps = [
            step("n1", BATCH_STEP, 300.0, (0.0, 100.0)),
            step("n1", 0, 310.0, (2.0, 99.0)),
            step("N2.hpc", 0, 200.0, (2.0, 99.0)),
        ];
        assert_eq!(of(&steps, false), Some((300 * 100 + 200 * 97, 1.0)));
    }

    #[test]
    fn steps_add_up_unless_they_ran_side_by_side() {
        let in_turn = [step("n1", 0, 100.0, (0.0, 20.0)), step("n1", 1, 300.0, (50.0, 80.0))];
        assert_eq!(of(&in_turn, false), Some((2000 + 9000, 0.25)));
        let at_once = [step("n1", 0, 300.0, (0.0, 50.0)), step("n1", 1, 300.0, (0.0, 50.0))];
        assert_eq!(of(&at_once, false), Some((15_000, 0.25)));
    }

    #[test]
    fn the_steps_of_another_run_with_that_id_are_left_out() {
        let timeless = [Step { start: None, end: None, ..step("n1", 0, 100.0, (0.0, 100.0)) }];
        assert_eq!([false, true].map(|shares| of(&timeless, shares)), [Some((10_000, 0.5)), None]);
        let others = [step("n1", 0, 100.0, (200.0, 300.0)), step("m1", 0, 100.0, (0.0, 100.0))];
        assert_eq!(of(&others, true), None);
    }
}
