use proptest::prelude::*;

use super::*;

/// Mean watts in one span.
#[derive(Clone, Copy, Debug, Default)]
struct Power {
    redfish: Option<f64>,
    ipmi: Option<f64>,
    rapl: Option<f64>,
    gpu: f64,
}

fn ipmi(meter: f64, rapl: f64, gpu: f64) -> Power {
    Power { ipmi: Some(meter), rapl: Some(rapl), gpu, redfish: None }
}

#[derive(Default)]
struct Node {
    selection: Selection,
    rules: Rules,
}

impl Node {
    fn span(&mut self, elapsed: Duration, power: Power) -> HostEnergy {
        let energy = |watts| Watts(watts).over(elapsed);
        let rapl = power.rapl.map(energy);
        let readings = Readings {
            elapsed,
            nodes: &[
                (Source::Ipmi, power.ipmi.map(energy)),
                (Source::Redfish, power.redfish.map(energy)),
            ],
            rapl: rapl.map_or(Counted::Unavailable, |total| Counted::Energy {
                total,
                dram: total.part(0.1),
            }),
            rapl_rise: rapl.unwrap_or_default(),
            model: energy(80.0),
            gpu: energy(power.gpu),
        };
        self.selection.book(&readings, self.rules).unwrap()
    }

    /// Runs a tick a second. Returns the last source and the mean power booked.
    fn run(&mut self, seconds: u32, power: impl Fn(u32) -> Power) -> (Source, f64) {
        let spans: Vec<_> =
            (0..seconds).map(|n| self.span(Duration::from_secs(1), power(n))).collect();
        let total: Microjoules = spans.iter().map(|span| span.total).sum();
        (spans.last().unwrap().source, total.joules() / f64::from(seconds))
    }

    fn hold(&mut self, seconds: u32, power: Power) -> (Source, f64) {
        let (source, watts) = self.run(seconds, |_| power);
        (source, watts.round())
    }

    /// Like `hold`, with a meter that wavers as a live one does.
    fn waver(&mut self, seconds: u32, power: Power) -> Source {
        self.run(seconds, |n| Power {
            ipmi: power.ipmi.map(|watts| watts + f64::from(n % 7)),
            ..power
        })
        .0
    }

    fn standing(&self) -> Standing {
        self.selection.standing(Source::Ipmi, self.rules)
    }

    fn includes_gpus(&self) -> Option<bool> {
        self.selection.includes_gpus(Source::Ipmi, self.rules)
    }

    fn restart(&mut self) {
        self.selection =
            postcard::from_bytes(&postcard::to_stdvec(&self.selection).unwrap()).unwrap();
    }
}

#[test]
fn the_widest_meter_is_used_and_each_failure_steps_down() {
    let mut node = Node::default();
    let mut power = Power { rapl: Some(100.0), ..Power::default() };
    assert_eq!(node.hold(30, power), (Source::Rapl, 100.0));
    (power.redfish, power.ipmi) = (Some(320.0), Some(300.0));
    assert_eq!(node.hold(30, power), (Source::Redfish, 320.0));
    power.redfish = None;
    assert_eq!(node.hold(30, power), (Source::Ipmi, 300.0));
    (power.ipmi, power.rapl) = (None, Some(250.0));
    node.restart();
    assert_eq!(node.hold(30, power), (Source::RaplScaled, 450.0));
    power.rapl = None;
    assert_eq!(node.hold(30, power), (Source::Model, 300.0));
    power.redfish = Some(500.0);
    assert_eq!(node.hold(30, power), (Source::Redfish, 500.0));
}

#[test]
fn without_rapl_the_model_keeps_the_level_of_a_meter_that_is_away() {
    let mut node =
        Node { rules: Rules { includes_gpus: Some(true), ..<_>::default() }, ..<_>::default() };
    let power = |ipmi| Power { ipmi, gpu: 150.0, ..Power::default() };
    assert_eq!(node.hold(30, power(None)), (Source::Model, 80.0));
    assert_eq!(node.hold(30, power(Some(450.0))).0, Source::Ipmi);
    node.restart();
    assert_eq!(node.hold(30, power(None)), (Source::Model, 300.0));
}

#[test]
fn a_burst_is_booked_when_it_happens_though_the_meter_shows_it_late() {
    let mut node = Node::default();
    node.hold(300, ipmi(250.0, 100.0, 0.0));
    let meter = |late: bool| if late { 550.0 } else { 250.0 };
    let (_, during) = node.run(10, |n| ipmi(meter(n >= 6), 400.0, 0.0));
    let (_, after) = node.run(10, |n| ipmi(meter(n < 6), 100.0, 0.0));
    // The meter alone gives 370 W and 430 W.
    assert!((during / 550.0 - 1.0).abs() < 0.05, "{during}");
    assert!((after / 250.0 - 1.0).abs() < 0.08, "{after}");
    node.waver(1200, ipmi(250.0, 100.0, 0.0));
    assert!(node.selection.carried_joules(Source::Ipmi).abs() < 1.0);
}

#[test]
fn a_burst_that_the_meter_misses_is_booked_as_rapl_saw_it_and_the_total_as_the_meter_did() {
    let mut node = Node::default();
    node.waver(300, ipmi(300.0, 100.0, 0.0));
    let (_, watts) = node.hold(3, ipmi(300.0, 300.0, 0.0));
    assert!((watts / 500.0 - 1.0).abs() < 0.01, "{watts}");
    node.waver(1200, ipmi(300.0, 100.0, 0.0));
    assert!(node.selection.carried_joules(Source::Ipmi).abs() < 1.0);
}

#[test]
fn a_late_meter_costs_the_first_burst_after_a_start_nothing() {
    let mut node = Node::default();
    node.hold(3, ipmi(300.0, 100.0, 0.0));
    let (_, watts) = node.run(8, |n| ipmi(if n < 3 { 300.0 } else { 500.0 }, 300.0, 0.0));
    assert!((watts / 500.0 - 1.0).abs() < 0.01, "{watts}");
}

#[test]
fn fans_and_losses_that_rise_with_a_burst_are_booked_to_it() {
    let mut node = Node::default();
    node.hold(300, ipmi(300.0, 100.0, 0.0));
    for (before, after, rapl) in [(300.0, 560.0, 300.0), (560.0, 300.0, 100.0)] {
        let (_, watts) = node.run(60, |n| ipmi(if n < 3 { before } else { after }, rapl, 0.0));
        assert!((watts / after - 1.0).abs() < 0.015, "{watts} for {after}");
    }
}

#[test]
fn a_change_outside_the_cpus_is_booked_at_once() {
    let mut node = Node::default();
    node.hold(300, ipmi(250.0, 100.0, 0.0));
    assert_eq!(node.hold(1, ipmi(400.0, 100.0, 0.0)), (Source::Ipmi, 400.0));
}

#[test]
fn a_stuck_meter_is_refused_until_it_moves() {
    let mut node = Node::default();
    assert_eq!(node.hold(3600, ipmi(400.0, 100.0, 0.0)).0, Source::Ipmi);
    node.hold(100, ipmi(400.0, 300.0, 0.0));
    assert_eq!(node.standing(), Standing::Stuck);
    let (source, watts) = node.hold(10, ipmi(400.0, 300.0, 0.0));
    assert!(source == Source::RaplScaled && (580.0..=600.0).contains(&watts), "{source} {watts}");
    assert_eq!(node.hold(10, ipmi(600.0, 300.0, 0.0)).0, Source::Ipmi);
}

#[test]
fn a_meter_that_updates_once_a_minute_is_not_stuck() {
    let mut node = Node::default();
    let rapl = |second: u32| if second % 190 < 95 { 100.0 } else { 400.0 };
    for second in 0..2000 {
        let power =
            ipmi(150.0 + f64::from(second / 60 % 2) + rapl(second / 60 * 60), rapl(second), 0.0);
        assert_eq!(node.span(Duration::from_secs(1), power).source, Source::Ipmi, "{second}");
    }
}

#[test]
fn an_enclosure_is_refused_from_the_start_and_while_its_other_nodes_idle() {
    let mut node = Node::default();
    assert_eq!(node.hold(5, ipmi(2400.0, 200.0, 0.0)), (Source::Rapl, 200.0));
    node.waver(200, ipmi(2400.0, 200.0, 0.0));
    node.restart();
    assert_eq!(node.waver(3600, ipmi(900.0, 200.0, 0.0)), Source::Rapl);
    assert_eq!(node.standing(), Standing::SeveralNodes);
    node.rules.one_node = true;
    assert_eq!(node.hold(5, ipmi(2400.0, 200.0, 0.0)), (Source::Ipmi, 2400.0));
}

#[test]
fn an_enclosure_found_out_late_leaves_no_relation_behind() {
    let mut node = Node::default();
    assert_eq!(node.waver(60, ipmi(800.0, 100.0, 0.0)), Source::Ipmi);
    assert_eq!(node.waver(130, ipmi(2000.0, 100.0, 0.0)), Source::Rapl);
}

#[test]
fn a_meter_below_rapl_is_refused() {
    let mut node = Node::default();
    assert_eq!(node.hold(20, ipmi(60.0, 200.0, 0.0)), (Source::Rapl, 200.0));
    assert_eq!(node.standing(), Standing::BelowRapl);
}

#[test]
fn a_meter_waits_until_it_is_seen_to_include_the_gpus() {
    let mut node = Node::default();
    assert_eq!(node.waver(600, ipmi(500.0, 100.0, 120.0)), Source::Rapl);
    assert_eq!(node.standing(), Standing::GpusUnknown);
    node.waver(10, ipmi(500.0, 100.0, 700.0));
    node.waver(30, ipmi(1080.0, 100.0, 700.0));
    assert_eq!(node.includes_gpus(), Some(true));
    node.waver(600, ipmi(1080.0, 100.0, 700.0));
    assert_eq!(node.hold(10, ipmi(1080.0, 100.0, 700.0)), (Source::Ipmi, 380.0));

    node.hold(600, ipmi(1080.0, 100.0, 120.0));
    assert_eq!((node.standing(), node.includes_gpus()), (Standing::Stuck, Some(true)));
}

#[test]
fn gpus_that_appear_late_leave_no_relation_that_has_them_in_it() {
    let mut node = Node::default();
    assert_eq!(node.hold(5, ipmi(700.0, 100.0, 0.0)).0, Source::Ipmi);
    assert_eq!(node.hold(5, ipmi(700.0, 100.0, 400.0)), (Source::Rapl, 100.0));
}

#[test]
fn a_meter_that_does_not_answer_to_the_gpus_excludes_them() {
    let mut node = Node::default();
    node.waver(60, ipmi(500.0, 100.0, 60.0));
    node.waver(130, ipmi(510.0, 100.0, 300.0));
    assert_eq!(node.includes_gpus(), Some(false));
    assert_eq!(node.hold(10, ipmi(510.0, 100.0, 300.0)), (Source::Ipmi, 510.0));
}

#[test]
fn a_meter_with_no_room_for_the_gpus_excludes_them() {
    let mut node = Node::default();
    node.hold(100, ipmi(300.0, 100.0, 700.0));
    assert_eq!(node.includes_gpus(), Some(false));
}

#[test]
fn a_short_burst_that_the_meter_missed_proves_nothing() {
    let mut node = Node::default();
    node.waver(60, ipmi(500.0, 100.0, 120.0));
    node.waver(10, ipmi(500.0, 100.0, 700.0));
    node.waver(600, ipmi(500.0, 100.0, 120.0));
    assert_eq!(node.includes_gpus(), None);
}

#[test]
fn gpu_energy_that_the_meter_has_yet_to_show_is_carried() {
    let mut node =
        Node { rules: Rules { includes_gpus: Some(true), ..Rules::default() }, ..Node::default() };
    node.hold(300, ipmi(500.0, 100.0, 100.0));
    let (_, host) = node.hold(5, ipmi(500.0, 100.0, 2000.0));
    assert!(host > 250.0, "{host}");
    assert!(node.selection.carried_joules(Source::Ipmi) < -8000.0);
}

fn any_power() -> impl Strategy<Value = Power> {
    let meter = || prop::option::weighted(0.7, 50.0..1500.0);
    (meter(), meter(), prop::option::weighted(0.9, 20.0..500.0), 0.0..1200.0)
        .prop_map(|(redfish, ipmi, rapl, gpu)| Power { redfish, ipmi, rapl, gpu })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        cases: 100,
        ..ProptestConfig::default()
    })]

    #[test]
    fn each_span_is_booked_once_through_switches_and_restarts(
        includes_gpus: Option<bool>,
        spans in prop::collection::vec((0..9000u64, any_power(), prop::bool::weighted(0.05)), 1..300),
    ) {
        let mut node = Node { rules: Rules { includes_gpus, ..Rules::default() }, ..Node::default() };
        let mut booked = BTreeMap::<Source, Microjoules>::new();
        let mut fed = BTreeMap::<Source, Microjoules>::new();
        let mut fed_in_use = fed.clone();
        for (milliseconds, power, restart) in spans {
            let (elapsed, before) = (Duration::from_millis(milliseconds), node.selection.totals.clone());
            let energy = node.span(elapsed, power);
            prop_assert!(energy.dram <= energy.total);
            prop_assert!(before.iter().all(|(key, total)| node.selection.totals[key] >= *total));
            *booked.entry(energy.source).or_default() += energy.total;
            for (source, watts) in [(Source::Redfish, power.redfish), (Source::Ipmi, power.ipmi), (Source::Rapl, power.rapl)] {
                let joules = Watts(watts.unwrap_or(0.0)).over(elapsed);
                *fed.entry(source).or_default() += joules;
                *fed_in_use.entry(source).or_default() += if source == energy.source { joules } else { Microjoules::ZERO };
            }
            if restart {
                node.restart();
            }
        }
        let total = |source, role| node.selection.totals.get(&(source, role)).copied().unwrap_or_default();
        for (source, fed) in fed {
            prop_assert_eq!(fed_in_use[&source] + total(source, Role::Spare), fed);
        }
        for (source, booked) in booked {
            if let Some(metered) = fed_in_use.get(&source) {
                let accounted = (booked + total(source, Role::Gpus)).joules() + node.selection.carried_joules(source);
                prop_assert!((accounted - metered.joules()).abs() < 1e-5, "{source}: {accounted} of {metered:?}");
            } else {
                prop_assert_eq!(booked, total(source, Role::Booked));
            }
        }
    }

    #[test]
    fn an_honest_late_meter_is_never_refused_and_its_gpus_never_counted_twice(
        lag in 0..20usize,
        steps in prop::collection::vec((1..200usize, 80.0..500.0, 200.0..2500.0), 1..20),
    ) {
        let mut node = Node::default();
        let idle = std::iter::repeat_n((80.0, 200.0), 60);
        let load = steps.iter().flat_map(|&(seconds, cpu, gpu)| std::iter::repeat_n((cpu, gpu), seconds));
        let load: Vec<(f64, f64)> = idle.chain(load).collect();
        for (second, &(cpu, gpu)) in load.iter().enumerate() {
            let (late_cpu, late_gpu) = load[second.saturating_sub(lag)];
            node.span(Duration::from_secs(1), ipmi(150.0 + 1.1 * (late_cpu + late_gpu), cpu, gpu));
            prop_assert!(matches!(node.standing(), Standing::Healthy | Standing::GpusUnknown));
            prop_assert_ne!(node.includes_gpus(), Some(false));
            prop_assert!(node.selection.carried_joules(Source::Ipmi).abs() < 3000.0 * (lag as f64 + 15.0));
        }
    }
}
