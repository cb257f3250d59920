use joulebook_common::manager::Manager;
use joulebook_common::source::Component;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::accounting::{Millis, SECOND, Slot, Window};

const STEP: Millis = 20 * SECOND;
const SLOT: Slot = Slot(1000);

/// A sample at every scrape from `first` to `last`, in seconds from the slot's start.
fn timeline(first: i64, last: i64, value: impl Fn(f64) -> f64) -> Timeline {
    let scrapes = (-15..52).map(|scrape| scrape * STEP / SECOND + 5);
    let held = scrapes.filter(|second| (first..=last).contains(second));
    held.map(|second| (SLOT.start() + second * SECOND, value(second as f64))).collect()
}

fn always(value: impl Fn(f64) -> f64) -> Timeline {
    timeline(-1000, 2000, value)
}

fn node(busy_cpus: f64, meters: &[(Meter, Timeline)]) -> NodeSamples {
    let meters = meters.iter().map(|(meter, timeline)| (*meter, vec![timeline.clone()])).collect();
    NodeSamples { busy: vec![always(|time| busy_cpus * (time + 1e3))], meters, ..<_>::default() }
}

fn add_unit<'a>(node: &'a mut NodeSamples, id: &str, life: [i64; 2], cpus: f64) -> &'a mut Unit {
    let name = UnitName { manager: Manager::Slurm, uuid: id.into(), cgroup_host: String::new() };
    let unit = node.units.entry(name).or_default();
    unit.user_seconds.merge(timeline(life[0], life[1], |time| cpus * (time - life[0] as f64)));
    unit.cpus.merge(timeline(life[0], life[1], |_| cpus));
    unit
}

fn watts(booking: &Booking, component: Component) -> Vec<i64> {
    let mean = |part: &Part| part.counters.energy(component).unwrap_or(0) as f64 / 900e3;
    booking.parts.iter().map(|part| mean(part).round() as i64).collect()
}

#[test]
fn each_kind_of_meter_is_shared_by_ceems_formula() {
    let rapl = [
        (Meter::RaplPackage, always(|time| (150.0 * (time + 1e3)) % 50_000.0)),
        (Meter::RaplDram, always(|time| 50.0 * (time + 1e3))),
    ];
    let bmc = (Meter::Ipmi, always(|_| 400.0));
    let cray = [(Meter::CrayNode, 400.0), (Meter::CrayCpu, 200.0), (Meter::CrayMemory, 100.0)]
        .map(|(meter, watts)| (meter, always(|_| watts)));
    for (meters, expected) in [
        // 360 W by 6 and 1 of 8 busy CPUs, and 40 W in halves.
        (vec![bmc.clone()], [290, 65]),
        // 150 W by CPU time, and 50 W by 1 and 3 of 5 bytes.
        (rapl.to_vec(), [123, 49]),
        ([&rapl[..], &[bmc]].concat(), [241, 108]),
        (cray.to_vec(), [220, 135]),
    ] {
        let mut node = node(8.0, &meters);
        (node.memory_total, node.memory_available) = (always(|_| 9.0), always(|_| 4.0));
        add_unit(&mut node, "1", [-1000, 2000], 6.0).memory_bytes = always(|_| 1.0);
        add_unit(&mut node, "2", [-1000, 2000], 1.0).memory_bytes = always(|_| 3.0);
        let found = watts(&share(&node, SLOT.window(), &[]).unwrap(), Component::Host);
        assert!(found.iter().zip(expected).all(|(a, b)| (a - b).abs() <= 1), "{found:?}");
    }
}

#[test]
fn gpus_come_off_a_meter_that_has_them_and_go_to_their_holders() {
    for (metered, host) in [(1000.0, 600), (300.0, 300)] {
        let mut node = node(1.0, &[(Meter::Redfish, always(|_| metered))]);
        for (name, draw) in [("GPU-a", 350.0), ("GPU-b", 50.0)] {
            node.gpus.entry(name.into()).or_default().watts = always(|_| draw);
        }
        for (id, cpus, size) in [("1", 1.0, 56.0), ("2", 0.0, 42.0)] {
            let hold = Hold { fraction: always(|_| 1.0), multiprocessors: always(|_| size) };
            add_unit(&mut node, id, [-1000, 2000], cpus)
                .holds
                .insert(["GPU-a".into(), id.into()], hold);
        }
        let booking = share(&node, SLOT.window(), &[]).unwrap();
        assert_eq!(watts(&booking, Component::Gpu), [200, 150]);
        assert_eq!(watts(&booking, Component::Host).iter().sum::<i64>(), host);
        assert_eq!(booking.idle[1] / 900_000, 50);
    }
}

#[test]
fn without_a_meter_the_gpus_have_energy_and_the_host_has_none() {
    let mut node = node(1.0, &[]);
    node.gpus.entry("GPU-a".into()).or_default().watts = always(|_| 350.0);
    let hold = Hold { fraction: always(|_| 1.0), ..Hold::default() };
    add_unit(&mut node, "1", [-1000, 2000], 1.0).holds.insert(["GPU-a".into(), "0".into()], hold);
    let booking = share(&node, SLOT.window(), &[]).unwrap();
    assert_eq!(watts(&booking, Component::Gpu), [350]);
    let counters = &booking.parts[0].counters;
    assert_eq!((counters.energy(Component::Host), counters.time()), (None, None));
    assert_eq!((booking.measured, booking.changes(1).node[&SLOT].metered()), (0, 350 * 900_000));
}

#[test]
fn a_requeued_job_is_two_runs() {
    let mut node = node(4.0, &[(Meter::Ipmi, always(|_| 100.0))]);
    add_unit(&mut node, "7", [-1000, 300], 4.0);
    add_unit(&mut node, "7", [302, 2000], 4.0);
    let parts = share(&node, SLOT.window(), &[]).unwrap().parts;
    let starts: Vec<_> =
        parts.iter().map(|part| (part.key.started - SLOT.start(), part.began_earlier)).collect();
    assert_eq!(starts, [(0, true), (285_000, false)]);
}

#[test]
fn without_a_meter_or_beside_our_own_samples_there_is_nothing() {
    assert_eq!(share(&node(1.0, &[(Meter::Ipmi, always(|_| 0.0))]), SLOT.window(), &[]), None);
    let mut ours = node(1.0, &[(Meter::Ipmi, always(|_| 100.0))]);
    ours.own_scrapes.push(always(|_| 1.0));
    assert_eq!(share(&ours, SLOT.window(), &[]), None);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(9), cases: 64, ..<_>::default() })]

    #[test]
    fn the_parts_sum_to_the_meter_over_the_time_that_counters_leave(
        units in prop::collection::vec((-400..900i64, 0..900i64, 0.0..16.0), 0..6),
        busy in 0.0..32.0,
        (from, length) in (-100..900i64, 0..500i64),
    ) {
        let mut node = node(busy, &[(Meter::Ipmi, always(|_| 250.0))]);
        for (id, &(start, length, cpus)) in units.iter().enumerate() {
            add_unit(&mut node, &id.to_string(), [start, start + length], cpus);
        }
        let [start, end] = [from, from + length].map(|second| SLOT.start() + second * SECOND);
        let booking = share(&node, SLOT.window(), &[Window { start, end }]).unwrap();
        let left = Slot::LENGTH - (end.min(SLOT.end()) - start.max(SLOT.start())).max(0);
        let sums = booking.changes(1).node[&SLOT];
        prop_assert_eq!((sums.measured, sums.metered()), (left, 250 * left));
        prop_assert!(sums.system.host >= 0 && sums.idle.host >= 0);
        prop_assert_eq!(booking.changes(-1).node[&SLOT].metered(), -sums.metered());
    }
}
