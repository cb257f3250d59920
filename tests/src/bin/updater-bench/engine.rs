//! What one slot's queries cost Prometheus, ours and CEEMS's.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use joulebook::accounting::{DAY, HOUR, Slot, seconds};
use joulebook_tests::cluster::SCRAPE_INTERVAL;
use joulebook_tests::fake_slurm::FakeSlurm;
use joulebook_tests::prometheus::Prometheus;
use joulebook_tests::remote_write::Batch;
use joulebook_tests::updater::Updater;

use crate::fleet::{Fleet, SLOT_ZERO};
use crate::measure::{self, engine_cpu};
use crate::past;
use crate::sampled_queries::{self, PROVIDERS};

/// Ours are run this often, so that they too pay for the garbage that they leave.
const ROUNDS: u32 = 10;

pub fn run() -> Result<()> {
    let long = Fleet { nodes: 1000, running: 20_000, length: 1000 * DAY, with_ceems_series: true };
    compare("that run throughout", long)?;
    compare("of an hour each", Fleet { running: 16_000, length: HOUR, ..long })
}

fn compare(kind: &str, fleet: Fleet) -> Result<()> {
    let prometheus = Prometheus::receiving().context("Prometheus is needed")?;
    let (slurm, url) = (FakeSlurm::default(), prometheus.url());
    let new_updater = || Updater::new(SLOT_ZERO.start(), &url, &[("hpc", slurm.path())]);
    // The slot before opens the books, and fills the series' chunks as they would be in service.
    let (opened, slot) = (new_updater(), Slot(SLOT_ZERO.0 + 1));
    fleet.feed(SLOT_ZERO, &url);
    fleet.show_jobs(&slurm, SLOT_ZERO);
    measure::update(&opened, SLOT_ZERO)?;
    fleet.feed(slot, &url);
    fleet.show_jobs(&slurm, slot);
    feed_factors(slot, &url);
    let ids: Vec<String> = fleet.jobs_in(slot).map(|job| job.id.to_string()).collect();
    let ours = engine_cpu(&prometheus, || {
        (0..ROUNDS).try_for_each(|_| {
            let updater = new_updater();
            past::copy(&opened.database(), &updater.database(), 1)?;
            measure::update(&updater, slot)?;
            fleet.check_books(&updater, slot)
        })
    })? / ROUNDS;
    let theirs = ceems_cpu(&prometheus, &ids, slot)?;
    let ratio = theirs.div_duration_f64(ours);
    println!("Prometheus's CPU for one slot of {} jobs {kind}: {ours:.2?}", ids.len());
    println!("  for CEEMS's queries: {theirs:.2?}; ours is 1/{ratio:.1}");
    Ok(())
}

fn feed_factors(slot: Slot, url: &str) {
    let mut batch = Batch::default();
    for provider in PROVIDERS {
        let times = (SLOT_ZERO.start()..slot.end()).step_by(SCRAPE_INTERVAL as usize);
        let labels = [("provider".into(), provider.into())].into();
        batch.add_series("ceems_emissions_gCo2_kWh", labels, times.map(|time| (time, 50.0)));
    }
    batch.send(url);
}

fn ceems_cpu(prometheus: &Prometheus, ids: &[String], slot: Slot) -> Result<Duration> {
    engine_cpu(prometheus, || {
        for template in sampled_queries::of_ceems() {
            let template = template
                .replace("{{.RateInterval}}", "1m")
                .replace("{{.Range}}", "15m")
                .replace("{{.ScrapeIntervalMilli}}", "15000")
                .replace("{{.ScrapeInterval}}", "15s");
            let answers = ids.chunks(1000).map(|batch| {
                let query = template.replace("{{.UUIDs}}", &batch.join("|"));
                prometheus.query(&query, Some(seconds(slot.end()))).0.len()
            });
            let answers: usize = answers.sum();
            // No job has a GPU, and those that only touch the slot have no rate.
            let enough = if template.contains("gpu") { 0 } else { ids.len() * 95 / 100 };
            ensure!(answers >= enough, "only {answers} jobs have an answer to {template}");
        }
        Ok(())
    })
}
