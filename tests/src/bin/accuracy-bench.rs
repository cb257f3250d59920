//! Measures each job's error in the books, beside that of sampling its power at every scrape.
//! `docs/performance.md` has the results.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use joulebook_tests::cluster::{
    Cluster, Job, MINUTE, Millis, node_watts, whole_node_jobs, whole_nodes_joules,
};
use joulebook_tests::prometheus::Prometheus;
use joulebook_tests::updater::{Updater, joules};

const SEED: u64 = 1;
const JOBS: u32 = 1000;
const NODES: usize = 50;
/// 2026-01-31 22:00 UTC, so that the jobs cross a month's end.
const BEGIN: Millis = 1_769_896_800_000;
const TARGET_MEDIAN_ERROR: f64 = 0.005;

/// Joules by job id.
type Figures = HashMap<String, f64>;

fn main() -> Result<()> {
    let prometheus = Prometheus::receiving().context("this needs Prometheus")?;
    let jobs = whole_node_jobs(SEED, JOBS, NODES, BEGIN, 1000..60 * MINUTE);
    let end = jobs.iter().map(|job| job.time.end).max().unwrap_or(BEGIN) + 2 * MINUTE;
    let mut cluster = Cluster::new("bench", NODES, BEGIN, jobs);
    cluster.extra_series = Some(Box::new(|_, now, running| {
        let sample = |job: &&Job| {
            format!("sampled_watts{{uuid=\"{}\"}} {}\n", job.id, node_watts(job.busy_cpus(now)))
        };
        running.iter().map(sample).collect()
    }));
    cluster.run_until(end, &prometheus.url());
    let jobs = cluster.jobs();

    let updater = Updater::new(BEGIN, &prometheus.url(), &[("bench", cluster.slurm.path())]);
    updater.update(end)?;
    let units = updater.jobs();
    ensure!(units.len() == jobs.len(), "{} jobs became {} runs", jobs.len(), units.len());
    let booked: Figures = (units.iter())
        .filter_map(|unit| Some((unit["uuid"].as_str()?.to_owned(), joules(unit)?)))
        .collect();

    let watts = prometheus.query("avg_over_time(sampled_watts[1d])", Some(end as f64 / 1e3));
    let sampled: Figures = (jobs.iter())
        .filter_map(|job| {
            let id = job.id.to_string();
            watts.sum("", &[("uuid", &id)]).map(|watts| (id, watts * job.seconds()))
        })
        .collect();

    println!("Error per job, for {JOBS} whole-node jobs from 1 s to 1 h and a scrape every 15 s\n");
    println!("| Jobs | Count | Method | Median | 99th percentile | Worst | Jobs at zero |");
    println!("|---|--:|---|--:|--:|--:|--:|");
    for (name, seconds) in
        [("All", 0.0..f64::MAX), ("Under 30 s", 0.0..30.0), ("30 s or more", 30.0..f64::MAX)]
    {
        let jobs: Vec<_> = jobs.iter().filter(|job| seconds.contains(&job.seconds())).collect();
        for (method, figures) in [("Counters", &booked), ("Sampled power", &sampled)] {
            let errors = Errors::of(&jobs, figures);
            let [median, high, worst] = [0.5, 0.99, 1.0].map(|rank| 100.0 * errors.quantile(rank));
            let (count, zeros) = (jobs.len(), errors.zeros);
            println!(
                "| {name} | {count} | {method} | {median:.3}% | {high:.3}% | {worst:.3}% | {zeros} |"
            );
        }
    }
    let errors = Errors::of(&jobs.iter().collect::<Vec<_>>(), &booked);
    ensure!(errors.zeros == 0, "some jobs have no energy in the books");
    ensure!(errors.quantile(0.5) < TARGET_MEDIAN_ERROR, "the median error is over its target");
    Ok(())
}

struct Errors {
    /// As fractions of the truth, in ascending order.
    sizes: Vec<f64>,
    zeros: usize,
}

impl Errors {
    fn of(jobs: &[&Job], figures: &Figures) -> Self {
        let figure = |job: &Job| figures.get(&job.id.to_string()).copied().unwrap_or(0.0);
        let mut sizes: Vec<_> =
            jobs.iter().map(|job| (figure(job) / whole_nodes_joules(job) - 1.0).abs()).collect();
        sizes.sort_by(f64::total_cmp);
        Self { sizes, zeros: jobs.iter().filter(|job| figure(job) == 0.0).count() }
    }

    fn quantile(&self, rank: f64) -> f64 {
        self.sizes[(rank * self.sizes.len() as f64).ceil() as usize - 1]
    }
}
