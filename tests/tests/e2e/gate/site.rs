//! Two clusters that share an engine, with job ids that are used again in every awkward way.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::LazyLock;

use joulebook_tests::cluster::{HOUR, Job, MINUTE, Millis, node_name};
use joulebook_tests::fake_slurm::FakeSlurm;
use joulebook_tests::remote_write::{Batch, STALE};
use joulebook_tests::scrape::Labels;

pub const CLUSTERS: [&str; 2] = ["alpha", "beta"];
pub const MINUTES: i64 = 150;
const SCRAPE: Millis = 30_000;

pub static BEGIN: LazyLock<Millis> =
    LazyLock::new(|| (jiff::Timestamp::now().as_millisecond() / HOUR - 4) * HOUR);

/// The cluster, id, user, nodes and minutes.
type Run = (&'static str, u32, &'static str, Range<usize>, Range<i64>);

/// The books know nothing of `ghost`'s runs.
const RUNS: [Run; 17] = [
    // On one node, close on both sides.
    ("alpha", 1, "bo", 0..1, 0..20),
    ("alpha", 1, "ann", 0..1, 22..50),
    ("alpha", 1, "bo", 0..1, 52..70),
    // At one time, on other nodes.
    ("alpha", 2, "ann", 1..3, 30..80),
    ("beta", 2, "cy", 3..4, 20..90),
    // Requeued, and at one time on a node of the same name.
    ("alpha", 3, "ann", 1..2, 85..100),
    ("alpha", 3, "ann", 2..3, 105..125),
    ("beta", 3, "cy", 1..2, 95..104),
    ("alpha", 4, "bo", 2..3, 0..25),
    ("alpha", 5, "ghost", 0..1, 72..80),
    ("alpha", 5, "ann", 0..1, 100..120),
    ("alpha", 5, "ghost", 0..1, 130..140),
    // Twice hers, with another's between.
    ("alpha", 6, "ann", 3..4, 0..10),
    ("alpha", 6, "bo", 3..4, 30..40),
    ("alpha", 6, "ann", 3..4, 60..70),
    // Still running.
    ("alpha", 7, "ann", 3..4, 125..9999),
    ("gamma", 7, "ghost", 7..8, 120..140),
];

pub fn at(minute: i64) -> Millis {
    *BEGIN + minute * MINUTE
}

pub fn seconds(time: Millis) -> String {
    (time as f64 / 1e3).to_string()
}

pub fn slurm(cluster: &str) -> FakeSlurm {
    let runs = RUNS.into_iter().filter(|run| run.0 == cluster && run.2 != "ghost");
    let slurm = FakeSlurm::default();
    slurm.set_rows(runs.map(|(_, id, user, nodes, minutes)| {
        let job = Job::new(id, 0, at(minutes.start)..at(minutes.end));
        Job { user: user.to_owned(), nodes, ..job }.sacct_row(cluster, at(MINUTES))
    }));
    slurm
}

/// Writes the series of the users that `is_held` into the engine at `url`.
pub fn fill(url: &str, is_held: impl Fn(&str) -> bool) {
    let mut all = BTreeMap::<(&str, Labels), BTreeMap<Millis, f64>>::new();
    let mut add =
        |name, labels: &[(&str, &str)], time: Range<Millis>, value: &dyn Fn(i64) -> i64| {
            let labels = labels.iter().map(|&(name, value)| (name.into(), value.into())).collect();
            let samples = all.entry((name, labels)).or_default();
            // Where two runs have one series, it holds their sum, as a rule would make it.
            for (index, time) in
                (time.start + 7000..time.end.min(at(MINUTES))).step_by(SCRAPE as usize).enumerate()
            {
                *samples.entry(time).or_default() += value(index as i64) as f64;
            }
        };
    add("joulebook_site_pue_ratio", &[("site", "main")], at(0)..at(MINUTES), &|_| 2);
    for (size, (cluster, id, user, nodes, minutes)) in
        (1..).zip(RUNS).filter(|(_, run)| is_held(run.2))
    {
        let (start, end) = (at(minutes.start), at(minutes.end));
        let (id, started) = (id.to_string(), (start + 400).to_string());
        let (counter, gauge) =
            (|index| size * (index * index + 9), |index| size * 1000 + index * 37 % 101);
        for node in nodes.map(node_name) {
            let job = [("uuid", &*id), ("hostname", &node), ("manager", "slurm")];
            let with = |more: &[(&'static str, &str)]| -> Vec<(&str, String)> {
                job.iter().chain(more).map(|&(name, value)| (name, value.to_owned())).collect()
            };
            let run = with(&[("started", &started), ("manager_cluster", cluster)]);
            for (name, labels, after, value) in [
                ("ceems_cpu_total", with(&[]), 0, &counter as &dyn Fn(i64) -> i64),
                ("ceems_memory", with(&[("device", user)]), 0, &gauge),
                ("joulebook_unit_energy_joules_total", run, 6, &counter),
                ("unit:power:sum", with(&[]), 9, &gauge),
            ] {
                let labels = Vec::from_iter(labels.iter().map(|(name, value)| (*name, &**value)));
                add(name, &labels, start..end + after * MINUTE, value);
            }
        }
        // With no node to go by, only the books can tell whose this is.
        if cluster != "gamma" {
            add("uuid:power:sum", &[("uuid", &id)], start..end + 9 * MINUTE, &gauge);
        }
        if user != "ann" {
            add("up", &[("job", user)], start..end, &|_| 1);
        }
        if user == "bo" {
            add("joulebook_site_pue_ratio", &[("uuid", &id)], start..end, &gauge);
        }
    }
    for samples in all.values_mut() {
        for time in Vec::from_iter(samples.keys().copied()) {
            samples.entry(time + SCRAPE).or_insert(STALE);
        }
    }
    for minute in (0..=MINUTES).step_by(30) {
        let mut batch = Batch::default();
        for ((name, labels), samples) in &all {
            for (&time, &value) in samples.range(at(minute)..at(minute + 30)) {
                batch.add(name, labels.clone(), time, value);
            }
        }
        batch.send(url);
    }
}
