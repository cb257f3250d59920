//! Whatever fails on the way, the books come out the same. `docs/testing.md` describes the method.

mod nodes;
pub mod plan;
mod schedule;

use std::collections::BTreeMap;
use std::thread;

use fastrand::Rng;
use joulebook_tests::cluster::{Cluster, MINUTE, Millis};
use joulebook_tests::faketime;
use joulebook_tests::prometheus::Prometheus;
use joulebook_tests::updater::Updater;

use self::nodes::Troubles;
use self::plan::END;
use self::schedule::{Moment, Schedule};
use crate::updater_books::BEGIN;

/// So many schedules share one history and its Prometheus.
const SCHEDULES_PER_HISTORY: u64 = 20;
const THREADS: usize = 3;

/// How often each kind of fault struck.
type Tally = BTreeMap<String, usize>;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect("the setting is a number"))
}

#[test]
fn the_books_are_the_same_whatever_failed() {
    if faketime::library().is_none() {
        return;
    }
    let (first, count) = (setting("FAULT_SEED", 0), setting("FAULT_SCHEDULES", 6));
    let seeds: Vec<u64> = (first..first + count).collect();
    let history = |seed: &u64| seed / SCHEDULES_PER_HISTORY;
    let mut tally = Tally::new();
    for seeds in seeds.chunk_by(|a, b| history(a) == history(b)) {
        let Some(struck) = live_through(history(&seeds[0]), seeds) else { return };
        println!("schedules {} to {} agree", seeds[0], seeds[seeds.len() - 1]);
        struck.into_iter().for_each(|fault| *tally.entry(fault).or_default() += 1);
    }
    println!("faults that struck: {tally:#?}");
    let kinds = match count {
        0..6 => 0,
        6..100 => schedule::KINDS / 2,
        _ => schedule::KINDS,
    };
    assert!(tally.len() >= kinds, "too few kinds of fault struck");
}

/// Takes all schedules through one history, step by step. Returns the faults that struck.
fn live_through(history: u64, seeds: &[u64]) -> Option<Vec<String>> {
    let mut random = Rng::with_seed(history);
    let mut prometheus = Prometheus::receiving()?;
    let url = prometheus.url();
    let mut clusters = plan::clusters(history);
    let mut troubles = Troubles::new(history);
    let mut schedules: Vec<_> = seeds.iter().map(|&seed| Schedule::new(seed, &url)).collect();

    let mut now = BEGIN;
    // An engine without any sample may be one that has no exporters, and is not waited for.
    troubles.run_until(&mut clusters, BEGIN + MINUTE, &url);
    // Each history has the engine down once and its samples late once, and more often by chance.
    let (down, late) = (random.usize(1..4), random.usize(4..7));
    for step in 0.. {
        now += random.i64(MINUTE..14 * MINUTE);
        if now > plan::LAST_START {
            break;
        }
        let is_down = step == down || random.u8(..12) == 0;
        let is_late = step == late || random.u8(..6) == 0;
        let lag = if is_late { random.i64(MINUTE..30 * MINUTE) } else { 0 };
        troubles.run_until(&mut clusters, now - lag, &url);
        if is_down {
            prometheus.kill();
        }
        let moment = Moment::new(&clusters, now, is_down, is_late);
        in_parallel(&mut schedules, |schedule| schedule.act(&moment));
        if is_down {
            prometheus.restart();
        }
    }
    troubles.run_until(&mut clusters, END, &url);

    let calm = [false, true].map(|has_queries| booked_at_once(&clusters, &url, has_queries));
    let contents = calm.each_ref().map(Updater::contents);
    assert_ne!(contents[0], contents[1], "the queries gave nothing");
    let end = Moment::new(&clusters, END, false, false);
    in_parallel(&mut schedules, |schedule| {
        schedule.finish(&end, &contents[usize::from(schedule.has_queries)]);
    });

    let untroubled = Prometheus::receiving()?;
    let mut clusters = plan::clusters(history);
    plan::run_until(&mut clusters, END, &untroubled.url());
    let untroubled = booked_at_once(&clusters, &untroubled.url(), false);
    plan::assert_books_are_true(&clusters, &untroubled);
    troubles.assert_only_the_unrecorded_is_missing(&clusters, &calm[0], &untroubled);
    Some(schedules.into_iter().flat_map(|schedule| schedule.struck).collect())
}

fn booked_at_once(clusters: &[Cluster; 2], url: &str, has_queries: bool) -> Updater {
    let slurms = clusters.each_ref().map(|cluster| &cluster.slurm);
    let updater = Updater::with_config(&plan::config(url, slurms, has_queries));
    updater.update(END).unwrap();
    updater
}

fn in_parallel(schedules: &mut [Schedule], work: impl Fn(&mut Schedule) + Sync) {
    thread::scope(|scope| {
        for share in schedules.chunks_mut(schedules.len().div_ceil(THREADS)) {
            scope.spawn(|| share.iter_mut().for_each(&work));
        }
    });
}

fn minutes(time: Millis) -> f64 {
    (time - BEGIN) as f64 / MINUTE as f64
}
