use std::collections::HashMap;

use joulebook_common::manager::Manager;
use proptest::prelude::*;

use super::*;

const GIB: u64 = 1 << 30;
const NODE: NodeUsage =
    NodeUsage { cpus: 8, busy: Duration::ZERO, memory_total: 64 * GIB, memory_used: 0 };

fn seconds(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

fn begin(ledger: &mut Ledger, manager: Manager) -> RunKey {
    ledger.begin(RunName { manager, uuid: Some("7".into()), node: "".into() }, ledger.now())
}

/// A run that holds `cpus` for the whole of a 10 s tick.
fn holding(key: RunKey, cpus: u32, cpu_seconds: f64) -> RunUsage {
    RunUsage {
        key,
        present: seconds(10.0),
        cpu: seconds(cpu_seconds),
        memory: None,
        memory_peak: None,
        hold: Hold::Allocated { cpus, memory: None },
    }
}

/// A 10 s tick of RAPL on a node whose floor is set to 100 W.
fn tick(watts: f64, busy_seconds: f64, runs: &[RunUsage]) -> Tick<'_> {
    Tick {
        now: 0,
        elapsed: seconds(10.0),
        energy: Some(HostEnergy {
            source: Source::Rapl,
            total: Watts(watts).over(seconds(10.0)),
            dram: Microjoules::ZERO,
        }),
        configured_floor: Some(Watts(100.0)),
        modelled_floor: Watts(40.0),
        node: NodeUsage { busy: seconds(busy_seconds), ..NODE },
        runs,
    }
}

fn joules(ledger: &Ledger, key: RunKey) -> f64 {
    (ledger.run(key).unwrap().energy().joules() * 1e3).round() / 1e3
}

fn account(ledger: &Ledger, wanted: Account) -> Microjoules {
    ledger.accounts().filter(|(account, ..)| *account == wanted).map(|(.., energy)| energy).sum()
}

fn finish(ledger: &mut Ledger, manager: Manager) -> RunKey {
    let key = begin(ledger, manager);
    ledger.end(key, 0);
    ledger.close_ended(|_| false);
    key
}

#[test]
fn a_sleeping_job_pays_for_what_it_holds_and_a_busy_one_for_its_work_too() {
    let mut ledger = Ledger::new(0);
    let (busy, asleep) = (begin(&mut ledger, Manager::Slurm), begin(&mut ledger, Manager::Slurm));
    ledger.tick(&tick(200.0, 50.0, &[holding(busy, 4, 40.0), holding(asleep, 2, 0.0)]));
    assert_eq!(joules(&ledger, busy), 500.0 + 800.0);
    assert_eq!(joules(&ledger, asleep), 250.0);
    assert_eq!(account(&ledger, Account::Idle).joules(), 250.0);
    assert_eq!(account(&ledger, Account::System).joules(), 200.0);
}

#[test]
fn the_allocation_is_the_larger_fraction_and_oversubscription_scales_it_down() {
    let mut ledger = Ledger::new(0);
    let (wide, deep) = (begin(&mut ledger, Manager::Slurm), begin(&mut ledger, Manager::Slurm));
    let mostly_memory = RunUsage {
        hold: Hold::Allocated { cpus: 1, memory: Some(32 * GIB) },
        ..holding(deep, 0, 0.0)
    };
    ledger.tick(&tick(100.0, 0.0, &[holding(wide, 2, 0.0), mostly_memory]));
    assert_eq!((joules(&ledger, wide), joules(&ledger, deep)), (250.0, 500.0));
    ledger.tick(&tick(100.0, 0.0, &[holding(wide, 6, 0.0), mostly_memory]));
    assert_eq!((joules(&ledger, wide), joules(&ledger, deep)), (250.0 + 600.0, 500.0 + 400.0));
}

#[test]
fn jobs_without_an_allocation_cannot_thin_out_the_share_of_those_with_one() {
    let mut ledger = Ledger::new(0);
    let job = begin(&mut ledger, Manager::Slurm);
    let mut runs = vec![holding(job, 6, 0.0)];
    for _ in 0..10 {
        runs.push(RunUsage {
            hold: Hold::WhatItUses,
            ..holding(begin(&mut ledger, Manager::Local), 0, 0.0)
        });
    }
    ledger.tick(&tick(100.0, 0.0, &runs));
    assert_eq!((joules(&ledger, job), joules(&ledger, runs[1].key)), (750.0, 25.0));
}

#[test]
fn the_floor_is_never_more_than_what_was_metered() {
    let mut ledger = Ledger::new(0);
    let job = begin(&mut ledger, Manager::Slurm);
    ledger.tick(&tick(60.0, 0.0, &[holding(job, 4, 0.0)]));
    assert_eq!(joules(&ledger, job), 300.0);
}

#[test]
fn the_floor_is_learned_from_idle_intervals_only_and_for_each_scope() {
    let mut ledger = Ledger::new(0);
    let mut floor_after = |source, watts, busy_seconds| {
        let mut tick = Tick { configured_floor: None, ..tick(watts, busy_seconds, &[]) };
        tick.energy.as_mut().unwrap().source = source;
        ledger.tick(&tick);
        ledger.floor().map(|floor| (floor.basis, floor.power.0)).unwrap()
    };
    assert_eq!(floor_after(Source::Rapl, 120.0, 10.0), (Basis::Modelled, 40.0));
    assert_eq!(floor_after(Source::Rapl, 70.0, 0.1), (Basis::Learned, 70.0));
    assert_eq!(floor_after(Source::Rapl, 95.0, 0.1), (Basis::Learned, 70.0));
    assert_eq!(floor_after(Source::Rapl, 300.0, 80.0), (Basis::Learned, 70.0));
    assert_eq!(floor_after(Source::Ipmi, 400.0, 80.0), (Basis::Modelled, 40.0));
    assert_eq!(floor_after(Source::Model, 55.0, 0.0), (Basis::Modelled, 40.0));
}

#[test]
fn dram_above_its_own_floor_is_shared_by_memory() {
    let mut ledger = Ledger::new(0);
    let with_dram = |watts, dram: f64, busy_seconds, runs| {
        let mut tick = Tick { configured_floor: None, ..tick(watts, busy_seconds, runs) };
        tick.energy.as_mut().unwrap().dram = Watts(dram).over(tick.elapsed);
        tick.node.memory_used = 10 * GIB;
        tick
    };
    ledger.tick(&with_dram(80.0, 10.0, 0.0, &[]));
    let (large, small) = (begin(&mut ledger, Manager::Slurm), begin(&mut ledger, Manager::Slurm));
    let runs = [(large, 8), (small, 1)]
        .map(|(key, gib)| RunUsage { memory: Some(gib * GIB), ..holding(key, 4, 40.0) });
    ledger.tick(&with_dram(200.0, 30.0, 80.0, &runs));
    assert_eq!(joules(&ledger, large), 400.0 + 500.0 + 160.0);
    assert_eq!(joules(&ledger, small), 400.0 + 500.0 + 20.0);
}

#[test]
fn a_node_counter_that_lags_is_not_taken_for_work_outside_jobs() {
    let mut ledger = Ledger::new(0);
    let job = begin(&mut ledger, Manager::Slurm);
    for busy_seconds in [0.95, 1.05] {
        ledger.tick(&tick(110.0, busy_seconds, &[holding(job, 8, 1.0)]));
    }
    assert_eq!(joules(&ledger, job), 2200.0);
}

#[test]
fn a_meter_that_moves_in_steps_changes_no_share() {
    // Counters move each second. Ticks come more often than that, or less.
    for (millis, load) in [(250, 4), (250, 0), (1250, 4), (1250, 0)] {
        let mut ledger = Ledger::new(0);
        let [busy, asleep] = [(); 2].map(|()| begin(&mut ledger, Manager::Slurm));
        for n in 0..10_000 / millis {
            let steps = ((n + 1) * millis / 1000 - n * millis / 1000) as f64;
            let (elapsed, cpu) = (Duration::from_millis(millis), steps * f64::from(load));
            let runs = [holding(busy, 4, cpu), holding(asleep, 2, 0.0)]
                .map(|run| RunUsage { present: elapsed, ..run });
            ledger.tick(&Tick { elapsed, ..tick((100.0 * steps + 25.0 * cpu) / 10.0, cpu, &runs) });
        }
        let expected = (500.0 + 250.0 * f64::from(load), 250.0);
        assert_eq!((joules(&ledger, busy), joules(&ledger, asleep)), expected, "{millis} {load}");
    }
}

#[test]
fn a_run_that_ends_before_the_meter_moves_waits_for_its_energy_but_not_for_ever() {
    for (watts, expected) in [(30.0, 250.0), (0.0, 0.0)] {
        let mut ledger = Ledger::new(0);
        let key = begin(&mut ledger, Manager::Slurm);
        let runs = [RunUsage { present: seconds(1.5), ..holding(key, 8, 12.0) }];
        ledger.tick(&Tick { elapsed: seconds(1.5), ..tick(0.0, 12.0, &runs) });
        ledger.end(key, 0);
        ledger.close_ended(|_| false);
        ledger.tick(&Tick { elapsed: seconds(0.5), ..tick(watts, 0.0, &[]) });
        ledger.tick(&tick(0.0, 0.0, &[]));
        ledger.close_ended(|_| false);
        assert!(ledger.run(key).unwrap().is_final());
        assert_eq!(joules(&ledger, key), expected);
    }
}

#[test]
fn dram_that_stays_at_its_learned_floor_costs_nothing_more_under_a_configured_one() {
    let mut ledger = Ledger::new(0);
    let [busy, asleep] = [(); 2].map(|()| begin(&mut ledger, Manager::Slurm));
    for cpu in [0.0, 40.0] {
        let runs =
            [holding(busy, 4, cpu), RunUsage { memory: Some(GIB), ..holding(asleep, 2, 0.0) }];
        let mut tick = tick(100.0 + 2.5 * cpu, cpu, &runs);
        tick.energy.as_mut().unwrap().dram = Watts(20.0).over(tick.elapsed);
        ledger.tick(&tick);
    }
    assert_eq!(joules(&ledger, asleep), 500.0);
}

#[test]
fn a_finished_run_stays_until_a_scraper_has_carried_it_for_minutes() {
    let mut ledger = Ledger::new(0);
    let key = finish(&mut ledger, Manager::Slurm);
    ledger.expire(seconds(86_400.0), 10);
    let mut scrapes = 0;
    while ledger.run(key).is_some() {
        ledger.note_scrape(seconds(if scrapes == 0 { 86_400.0 } else { 15.0 }));
        ledger.expire(seconds(15.0), 10);
        scrapes += 1;
    }
    assert_eq!((scrapes, ledger.dropped_runs()), (21, 0));
}

#[test]
fn past_the_limits_scraped_runs_go_first_then_local_ones_and_losses_are_counted() {
    let mut ledger = Ledger::new(0);
    let live = begin(&mut ledger, Manager::Slurm);
    finish(&mut ledger, Manager::Slurm);
    ledger.note_scrape(seconds(15.0));
    let unscraped = finish(&mut ledger, Manager::Slurm);
    finish(&mut ledger, Manager::Local);
    let keys = |ledger: &Ledger| ledger.runs().iter().map(|run| run.key).collect::<Vec<_>>();
    ledger.expire(Duration::ZERO, 1);
    assert_eq!((keys(&ledger), ledger.dropped_runs()), (vec![live, unscraped], 1));
    ledger.expire(seconds(7.0 * 86_400.0), 1);
    assert_eq!((keys(&ledger), ledger.dropped_runs()), (vec![live], 2));
}

#[test]
fn in_a_crowd_the_oldest_runs_go_after_two_scrapes() {
    let mut ledger = Ledger::new(0);
    (0..1000).for_each(|_| _ = finish(&mut ledger, Manager::Slurm));
    let first_keys = [1, 2].map(|_| {
        ledger.note_scrape(seconds(15.0));
        ledger.expire(seconds(15.0), DEFAULT_MAX_FINISHED);
        ledger.runs()[0].key
    });
    assert_eq!((first_keys, ledger.dropped_runs()), ([0, 500], 0));
}

#[test]
fn a_crowd_of_local_jobs_hurries_no_other_run_away() {
    let mut ledger = Ledger::new(0);
    let job = finish(&mut ledger, Manager::Slurm);
    for _ in 0..3 {
        (0..600).for_each(|_| _ = finish(&mut ledger, Manager::Local));
        ledger.note_scrape(seconds(1.0));
        ledger.expire(seconds(1.0), DEFAULT_MAX_FINISHED);
    }
    assert_eq!((ledger.runs()[0].key, ledger.runs().len()), (job, 601));
}

#[test]
fn a_user_takes_half_of_the_room_for_local_jobs_and_pushes_nothing_out() {
    let fill = |ledger: &mut Ledger, max_finished| {
        let mut own = Vec::new();
        while ledger.has_room_for_local(&own, max_finished) {
            own.push(finish(ledger, Manager::Local));
        }
        ledger.expire(Duration::ZERO, max_finished);
        own.len()
    };
    let mut ledger = Ledger::new(0);
    assert_eq!([(); 2].map(|()| fill(&mut ledger, DEFAULT_MAX_FINISHED)), [2500, 1250]);

    let mut ledger = Ledger::new(0);
    (0..20).for_each(|_| _ = finish(&mut ledger, Manager::Slurm));
    assert_eq!([(); 3].map(|()| fill(&mut ledger, 100)), [40, 20, 10]);
    ledger.note_scrape(seconds(1.0));
    assert_eq!((fill(&mut ledger, 100), ledger.dropped_runs()), (50, 0));
}

#[test]
fn a_run_takes_gpu_energy_until_it_is_closed() {
    let mut ledger = Ledger::new(0);
    let key = begin(&mut ledger, Manager::Slurm);
    ledger.end(key, 0);
    for awaited in [true, false] {
        ledger.close_ended(|_| awaited);
        ledger.charge_gpu(key, Source::Nvml, Microjoules(5_000_000), Some(seconds(1.0)));
    }
    assert_eq!((joules(&ledger, key), account(&ledger, Account::System).joules()), (5.0, 5.0));
}

#[test]
fn a_new_epoch_keeps_only_what_was_final() {
    let mut ledger = Ledger::new(5);
    let (live, done) = (begin(&mut ledger, Manager::Slurm), finish(&mut ledger, Manager::Slurm));
    ledger.tick(&tick(100.0, 0.0, &[holding(live, 1, 0.0)]));
    let ledger = ledger.into_new_epoch(9);
    assert_eq!(
        ledger.runs().iter().map(|run| (run.key, run.epoch)).collect::<Vec<_>>(),
        [(done, 5)]
    );
    assert_eq!((ledger.epoch(), ledger.accounts().count()), (9, 0));
}

/// One tick of a random history.
#[derive(Clone, Debug)]
struct Step {
    millis: u64,
    /// `None` for a gap that cannot be resolved.
    metered: Option<(Source, u32)>,
    dram_fraction: f64,
    system_load: f64,
    arrivals: Vec<Job>,
    scraped: bool,
    restarted: bool,
}

#[derive(Clone, Debug)]
struct Job {
    hold: Hold,
    load: f64,
    memory: u64,
    ticks: u32,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let allocated = (1..=8u32, proptest::option::of(0..80 * GIB))
        .prop_map(|(cpus, memory)| Hold::Allocated { cpus, memory });
    let job = (prop_oneof![4 => allocated, 1 => Just(Hold::WhatItUses)], 0.0..8.0, 0..GIB, 1..6u32)
        .prop_map(|(hold, load, memory, ticks)| Job { hold, load, memory, ticks });
    let source = prop_oneof![Just(Source::Rapl), Just(Source::Ipmi), Just(Source::Model)];
    let step = (
        prop_oneof![0..3u64, 1..200_000u64],
        proptest::option::weighted(0.95, (source, 1..900u32)),
        0.0..0.5,
        0.0..1.0,
        proptest::collection::vec(job, 0..3),
        any::<bool>(),
        proptest::bool::weighted(0.1),
    )
        .prop_map(
            |(millis, metered, dram_fraction, system_load, arrivals, scraped, restarted)| Step {
                millis,
                metered,
                dram_fraction,
                system_load,
                arrivals,
                scraped,
                restarted,
            },
        );
    proptest::collection::vec(step, 1..40)
}

/// What a history came to.
#[derive(Debug, Default, PartialEq)]
struct Outcome {
    fed: BTreeMap<Source, Microjoules>,
    accounts: Vec<(Account, Source, Microjoules)>,
    /// Each run's counters as a scraper last saw them.
    scraped: BTreeMap<RunKey, Vec<Spent>>,
    /// For how long each run was there while a meter worked.
    metered_time: BTreeMap<RunKey, Duration>,
}

fn play(steps: &[Step], with_restarts: bool) -> Outcome {
    let (mut ledger, mut outcome) = (Ledger::new(0), Outcome::default());
    let mut live = BTreeMap::new();
    let mut highest = HashMap::new();
    for (index, step) in steps.iter().enumerate() {
        let elapsed = Duration::from_millis(step.millis);
        live.extend(
            step.arrivals.iter().map(|job| (begin(&mut ledger, Manager::Slurm), job.clone())),
        );
        let runs: Vec<_> = (live.iter())
            .map(|(&key, job)| RunUsage {
                key,
                present: elapsed,
                cpu: elapsed.mul_f64(job.load),
                memory: Some(job.memory),
                memory_peak: None,
                hold: job.hold,
            })
            .collect();
        let energy = step.metered.map(|(source, watts)| {
            let total = Watts(watts.into()).over(elapsed);
            *outcome.fed.entry(source).or_default() += total;
            live.keys().for_each(|&key| *outcome.metered_time.entry(key).or_default() += elapsed);
            HostEnergy { source, total, dram: total.part(step.dram_fraction) }
        });
        let busy =
            runs.iter().map(|run| run.cpu).sum::<Duration>() + elapsed.mul_f64(step.system_load);
        let node = NodeUsage { busy, memory_used: 4 * GIB, ..NODE };
        ledger.tick(&Tick {
            elapsed,
            energy,
            node,
            configured_floor: None,
            ..tick(0.0, 0.0, &runs)
        });
        live.retain(|&key, job| {
            job.ticks -= 1;
            if job.ticks == 0 {
                ledger.end(key, 0);
            }
            job.ticks > 0
        });
        ledger.close_ended(|_| false);
        ledger.expire(elapsed, DEFAULT_MAX_FINISHED);

        for run in ledger.runs() {
            let before = highest.insert(run.key, run.energy());
            assert!(before <= Some(run.energy()), "a counter fell");
        }
        if step.scraped || index + 1 == steps.len() {
            ledger.note_scrape(elapsed);
            outcome.scraped.extend(ledger.runs().iter().map(|run| (run.key, run.spent.clone())));
        }
        if step.restarted && with_restarts {
            ledger = postcard::from_bytes(&postcard::to_stdvec(&ledger).unwrap()).unwrap();
        }
    }
    outcome.accounts = ledger.accounts().collect();
    outcome
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(2),
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_accounts_sum_to_the_meter_and_the_scraped_runs_to_the_jobs_account(steps in steps()) {
        let outcome = play(&steps, true);
        for (&source, &fed) in &outcome.fed {
            let accounts = || outcome.accounts.iter().filter(|entry| entry.1 == source);
            prop_assert_eq!(accounts().map(|entry| entry.2).sum::<Microjoules>(), fed);
            let scraped = outcome.scraped.values().flatten().filter(|spent| spent.source == source);
            let jobs = accounts().find(|entry| entry.0 == Account::Jobs).unwrap().2;
            prop_assert_eq!(scraped.map(|spent| spent.energy).sum::<Microjoules>(), jobs);
        }
    }

    #[test]
    fn restarts_change_nothing(steps in steps()) {
        prop_assert_eq!(play(&steps, true), play(&steps, false));
    }

    #[test]
    fn a_run_says_how_long_it_was_metered_and_has_no_figure_if_it_never_was(steps in steps()) {
        let outcome = play(&steps, true);
        for (key, spent) in &outcome.scraped {
            let time = spent.iter().map(|spent| spent.time).reduce(|a, b| a + b);
            prop_assert_eq!(time, outcome.metered_time.get(key).copied());
        }
    }

    #[test]
    fn a_whole_node_job_of_any_length_is_charged_in_full(millis in 1..20_000u64, watts in 1.0..900.0) {
        let mut ledger = Ledger::new(0);
        let key = begin(&mut ledger, Manager::Slurm);
        let elapsed = Duration::from_millis(millis);
        let runs = [RunUsage { present: elapsed, cpu: elapsed * 8, ..holding(key, 8, 0.0) }];
        let mut tick = Tick { elapsed, ..tick(0.0, elapsed.as_secs_f64() * 8.0, &runs) };
        let fed = Watts(watts).over(elapsed);
        tick.energy.as_mut().unwrap().total = fed;
        ledger.tick(&tick);
        prop_assert!(fed.0 - ledger.run(key).unwrap().energy().0 <= 1);
    }
}
