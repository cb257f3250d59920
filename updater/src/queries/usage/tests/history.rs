//! At every moment of any history, the reports equal the sums of what `joulebook jobs` gives.

use std::time::Duration;

use joulebook_common::energy::Microjoules;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;
use crate::accounting::{Held, Slot};
use crate::enhancers::{self, Supplied, Supplier};
use crate::sampling::{Field, Figure};
use crate::store::sampled::Sample;
use crate::store::tasks::Kind;

const ZONES: [&str; 3] = ["Europe/Paris", "Asia/Kolkata", "UTC"];

#[derive(Clone, Debug)]
enum Event {
    /// A new record, or a corrected one.
    Record {
        job: u32,
        minutes: i64,
        kind: u8,
    },
    Count {
        job: u32,
        node: u8,
        minutes: i64,
        kwh: f64,
        source: Source,
        is_final: bool,
    },
    Enhance {
        job: u32,
        kind: u8,
    },
    Sample {
        job: u32,
        field: Field,
        value: f64,
    },
    Price(f64),
    /// A new PUE, tariff and node type, which `recompute` applies to the past.
    Configure(f64),
    Recompute,
    Update {
        zone: &'static str,
        days: i64,
    },
    Retention {
        hours: i64,
    },
}

fn event() -> impl Strategy<Value = Event> {
    let (job, minutes) = (0..5_u32, prop_oneof![0..40_i64, 0..2400_i64]);
    let sources = select(&[Source::Rapl, Source::Rapl, Source::Model, Source::Nvml][..]);
    let fields = select(Vec::from_iter(<Field as strum::IntoEnumIterator>::iter()));
    prop_oneof![
        8 => (job.clone(), minutes.clone(), 0..10_u8)
            .prop_map(|(job, minutes, kind)| Event::Record { job, minutes, kind }),
        5 => (job.clone(), 1..3_u8, minutes, 0.0..90.0, sources, prop::bool::weighted(0.8)).prop_map(
            |(job, node, minutes, kwh, source, is_final)| Event::Count { job, node, minutes, kwh, source, is_final }
        ),
        2 => (job.clone(), 0..5_u8).prop_map(|(job, kind)| Event::Enhance { job, kind }),
        2 => (job, fields, 0.0..90.0).prop_map(|(job, field, value)| Event::Sample { job, field, value }),
        1 => (-0.5..2.0).prop_map(Event::Price),
        1 => (0.1..0.9).prop_map(Event::Configure),
        1 => Just(Event::Recompute),
        6 => (select(&ZONES[..]), select(&[0, 0, 0, 0, 0, 0, 0, 0, 0, 33][..]))
            .prop_map(|(zone, days)| Event::Update { zone, days }),
        1 => (0..60_i64).prop_map(|hours| Event::Retention { hours }),
    ]
}

fn start_of(job: u32) -> Millis {
    at("03-27T09:00") + i64::from(job) * 601 * MINUTE + 7
}

fn record(job: u32, minutes: i64, kind: u8) -> Run {
    let (start, length) = (start_of(job), minutes * MINUTE);
    let mut run = run(job, ["ann", "bo"][job as usize % 2], start, length);
    run.allocation.gpus = job % 3;
    match kind {
        0 => run.state = "CANCELLED by 7".into(),
        1 => run.suspended = Duration::from_mins(71),
        2 => (run.allocation.nodes, run.nodes) = (2, Hostlist::new("n[1-2]")),
        3 | 4 => run.energy = Some(Microjoules(7_777_777_777_777)),
        5 => (run.state, run.end) = ("RUNNING".into(), None),
        6 => (run.project, run.allocation.memory_bytes) = ("b".into(), None),
        // Requeued.
        7 => {
            (run.start, run.end) = (timestamp(start + 9 * HOUR), Some(timestamp(start + 10 * HOUR)))
        }
        8 => {
            let small =
                Held { nodes: 1, cpus: 2, gpus: 0, memory_bytes: Some(1 << 30), ..<_>::default() };
            run.resizes.add(small, start + length / 3, Held { cpus: 10, gpus: job % 3, ..small });
        }
        _ => {}
    }
    run
}

fn enhanced(kind: u8) -> Enhanced {
    let mut result = Enhanced::default();
    match kind {
        0 => result.fields = [(enhancers::Field::Account, "b".into())].into(),
        1 => result.fields = [(enhancers::Field::User, "cy".into())].into(),
        2 => result.cost = Some(12.5),
        3 => {
            result.energy =
                Some(Supplied { amount: 9e9 as i64, source: Supplier::Ear, coverage: 1.0 })
        }
        _ => {}
    }
    Enhanced { custom: [("app".into(), ["x", "y"][usize::from(kind % 2)].into())].into(), ..result }
}

fn configure(books: &mut Books, level: f64) {
    let rules = |rate: f64| {
        json!([
            {"core_hour": rate, "gib_hour": 0.0007},
            {"account": "b", "kwh": rate / 7.0},
            {"state": "CANCELLED", "free": true},
        ])
    };
    let later = json!({"from": "2026-03-28T03:07", "rules": rules(level)});
    books.settings["tariffs"] = json!([{"rules": rules(level / 2.0)}, later]);
    books.settings["sites"][0]["pue"] = (1.0 + level).into();
    books.settings["sites"][0]["embodied"] =
        json!([{"kg": 1000.0 * level, "lifetime": "4y", "cpus": 64}]);
}

impl Books {
    /// `known` has every run as it last stood.
    fn apply(&mut self, event: Event, known: &mut BTreeMap<(String, Millis), Unit>) {
        match event {
            Event::Record { job, minutes, kind } => {
                let run = record(job, minutes, kind);
                // No scheduler lengthens a job that ended a retention period ago.
                let key = (run.id.clone(), run.start.as_millisecond());
                if !known.contains_key(&key) || self.units().contains_key(&key) {
                    self.add(&[run]);
                }
            }
            Event::Count { job, node, minutes, kwh, source, is_final } => {
                let time = Window { start: start_of(job), end: start_of(job) + minutes * MINUTE };
                self.count(job, Count { node, time, kwh, source, is_final });
            }
            Event::Enhance { job, kind } => self.enhance(job, enhanced(kind)),
            Event::Sample { job, field, value } => self.write_to(job, |writer, run| {
                let task = writer.task((1, "tsdb", Kind::Queries), 0, Slot(0))?.id;
                let sub_name = match field.name() {
                    name if name.ends_with("gms") => "fixed_total",
                    name if name.starts_with("avg") => "global",
                    _ => "total",
                };
                let figure = Figure { value, weight_ms: HOUR };
                writer.merge_sample(task, Sample { run, field, sub_name, figure }, false)
            }),
            Event::Price(price) => self.set_price(price),
            Event::Configure(level) => configure(self, level),
            Event::Recompute => {
                crate::recompute::recompute(&self.config(), <_>::default(), self.now, &|_, _| ())
                    .unwrap();
            }
            Event::Update { zone, days } => {
                self.settings["server"]["data"]["time_zone"] = zone.into();
                self.update(if self.now < at("05-01T00:00") { days * DAY } else { 0 } + 7 * MINUTE);
            }
            Event::Retention { hours } => {
                // With the same settings, so that no figure changes as its run goes.
                self.update(0);
                known.extend(self.units());
                self.expire(start_of(0) + hours * HOUR);
            }
        }
        known.extend(self.units());
    }
}

fn total<'a>(units: &[&'a Unit], figure: impl Fn(&'a Unit) -> Option<f64>) -> Option<f64> {
    units.iter().filter_map(|unit| figure(unit)).reduce(|a, b| a + b)
}

fn charge(unit: &Unit) -> Option<f64> {
    Some(
        unit.charges
            .iter()
            .filter(|it| it.reason.item.is_tariff())
            .filter_map(|it| it.amount)
            .sum(),
    )
}

fn grouped<'a, K: Ord>(
    units: impl Iterator<Item = &'a Unit>,
    key: impl Fn(&Unit) -> K,
) -> Vec<Vec<&'a Unit>> {
    let mut groups = BTreeMap::<K, Vec<_>>::new();
    units.for_each(|unit| groups.entry(key(unit)).or_default().push(unit));
    groups.into_values().collect()
}

fn check_rows(rows: &[Row], groups: &[Vec<&Unit>]) {
    let found = rows.iter().map(|row| {
        json!([
            [row.runs, row.runs_without_energy, row.runs_modelled, row.runs_indirect],
            [row.hours, row.cpu_hours, row.gpu_hours, row.tariff_cost.unwrap_or(0.0)],
            [
                row.energy_kwh,
                row.emissions_gms,
                row.embodied_gms,
                row.electricity_cost,
                row.wasted_kwh
            ],
        ])
    });
    let expected = groups.iter().map(|units| {
        let count = |has: fn(&Unit) -> bool| units.iter().filter(|unit| has(unit)).count();
        let hours =
            |name| total(units, |unit| Some(unit.metric("total_time_seconds", name)? / 3600.0));
        let waste = |unit: &Unit| {
            let part = |of| {
                let idle = 1.0 - unit.metric(&format!("avg_{of}_usage"), "global")? / 100.0;
                Some(unit.metric(&format!("total_{of}_energy_usage_kwh"), "total")? * idle.max(0.0))
            };
            ["cpu", "gpu"].into_iter().filter_map(part).reduce(|a, b| a + b)
        };
        json!([
            [
                units.len(),
                count(|it| it.basis.is_none()),
                count(|it| it.basis.is_some_and(|it| it.is_estimate())),
                count(|it| it.basis.is_some_and(|it| it.is_indirect()))
            ],
            [
                hours("walltime"),
                hours("alloc_cputime"),
                hours("alloc_gputime"),
                total(units, charge)
            ],
            [
                total(units, Unit::energy_kwh),
                total(units, |unit| unit.emissions_gms),
                total(units, |unit| unit.footprint.embodied_gms),
                total(units, |unit| unit.metric("total_cost", "electricity")),
                total(units, waste),
            ],
        ])
    });
    assert_near(found.collect::<Vec<_>>(), expected.collect::<Vec<_>>());
}

/// By CEEMS's rules for merging.
fn merged(units: &[&Unit], field: &str, name: &str) -> Option<f64> {
    let values = || units.iter().filter_map(|unit| unit.metric(field, name));
    let weight_by = match field {
        "avg_cpu_usage" => "alloc_cputime",
        "avg_cpu_mem_usage" => "alloc_cpumemtime",
        "avg_gpu_usage" => "alloc_gputime",
        "avg_gpu_mem_usage" => "alloc_gpumemtime",
        "avg_custom_stats" => "walltime",
        "min_custom_stats" => return values().reduce(f64::min),
        "max_custom_stats" => return values().reduce(f64::max),
        _ => return values().reduce(|a, b| a + b),
    };
    let weight =
        |unit: &Unit| unit.metric(field, name).and(unit.metric("total_time_seconds", weight_by));
    let weighted = total(units, |unit| Some(unit.metric(field, name)? * weight(unit)?));
    Some(weighted? / total(units, weight)?).filter(|mean| mean.is_finite())
}

fn check_all_time(books: &Books, known: &BTreeMap<(String, Millis), Unit>) {
    let state = |unit: &Unit| unit.state.split(' ').next().map(str::to_owned);
    let by_state = grouped(known.values(), |unit| (unit.project.clone(), state(unit)));
    check_rows(&books.ask(&question(EVER, "project state")).rows, &by_state);
    let app = |unit: &Unit| unit.enhancement.custom.get("Cust_app").map(Value::to_string);
    check_rows(&books.ask(&question(EVER, "Cust_app")).rows, &grouped(known.values(), app));

    let (_, rows) = ceems_usage(&books.db(), ADMIN, &question(EVER, "")).unwrap();
    let groups = grouped(known.values(), |unit| (unit.username.clone(), unit.project.clone()));
    assert_eq!(rows.len(), groups.len());
    for (row, units) in rows.iter().zip(groups) {
        let own = units.iter().flat_map(|unit| unit.metrics.iter().map(|of| (of.0, of.1)));
        let summed = row.metrics.iter().flat_map(|of| of.1.keys().map(|name| (&**of.0, &**name)));
        for (field, name) in own.chain(summed).filter(|of| of.1 != "tariff") {
            let found = row.metrics.get(field).and_then(|values| values.get(name));
            assert_near((field, name, found), (field, name, merged(&units, field, name)));
        }
    }
}

/// Any part of time gives the same from the rollups as from the runs, and the parts add up.
fn check_period(books: &Books, period: Window, step: Option<Step>, zone: &str) {
    let zone = TimeZone::get(zone).unwrap();
    let asked = Question { step, zone, ..question(period, "user") };
    let report = books.ask(&asked);
    // No rollup knows the custom columns of stored runs.
    let only = vec![("Cust_none".parse().unwrap(), String::new())];
    assert_near(&report.rows, books.ask(&Question { only, ..asked }).rows);
    let sums = |rows: &[Row]| {
        let sum = |figure: fn(&Row) -> Option<f64>| rows.iter().filter_map(figure).sum::<f64>();
        [sum(|row| Some(row.cpu_hours)), sum(|row| row.energy_kwh), sum(|row| row.tariff_cost)]
    };
    let rest =
        [Window { end: report.period.start, ..EVER }, Window { start: report.period.end, ..EVER }];
    let rest = rest.map(|period| books.ask(&question(period, "")).rows);
    assert_near(
        sums(&[report.rows, rest.concat()].concat()),
        sums(&books.ask(&question(EVER, "")).rows),
    );
}

/// The runs one by one add up to the period, and none has more of a figure than its ceiling.
fn check_runs(books: &Books, period: Window) {
    let asked = Question { is_by_run: true, ..question(period, "") };
    let (db, report) = (books.db(), books.ask(&asked));
    if !report.lacks_expired_runs {
        let energy = |rows: &[Row]| rows.iter().filter_map(|row| row.energy_kwh).sum::<f64>();
        assert_near(energy(&report.rows), energy(&books.ask(&question(period, "")).rows));
    }
    let sieve = sieve::Sieve::new(&db, ADMIN, &asked).unwrap();
    let gathered = Gathered::of(&db, ADMIN, &asked).unwrap();
    for name in <Rank as strum::VariantNames>::VARIANTS {
        let (rank, mut ceilings): (Rank, _) = (name.parse().unwrap(), BTreeMap::new());
        ceilings::each(&db, &sieve, report.period, rank, |run, ceiling| {
            assert_eq!(ceilings.insert(run, ceiling), None);
            Ok(())
        })
        .unwrap();
        for (group, rows) in gathered.rows(&asked) {
            let ceiling = ceilings.get(&group.label.run.unwrap().1).copied().unwrap_or(0.0);
            let figure = rank.of(&rows[0]).unwrap_or(0.0);
            assert!(figure.abs() <= ceiling, "{rank} is {figure}, over {ceiling}: {:?}", rows[0]);
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: std::env::var("PROPTEST_CASES").map_or(10, |cases| cases.parse().unwrap()),
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 20,
        ..ProptestConfig::default()
    })]

    #[test]
    fn rollups_equal_the_sums_of_the_runs(
        events in prop::collection::vec(
            (event(), 0..4000_i64, 0..6000_i64, select(&[None, Some(Step::Hour), Some(Step::Day)][..]), select(&ZONES[..])),
            20..40,
        ),
    ) {
        let (mut books, mut known) = (Books::new(), BTreeMap::new());
        for (event, start, minutes, step, zone) in events {
            books.apply(event, &mut known);
            check_all_time(&books, &known);
            let start = at("03-27T00:00") + start * MINUTE;
            let period = Window { start, end: start + minutes * MINUTE };
            check_period(&books, period, step, zone);
            check_runs(&books, period);
        }
    }
}
