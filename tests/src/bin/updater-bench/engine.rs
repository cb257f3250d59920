//! What one slot's queries cost Prometheus, ours and CEEMS's.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use joulebook::accounting::{DAY, HOUR, Slot, seconds};
use joulebook_tests::cluster::SCRAPE_INTERVAL;
use joulebook_tests::fake_slurm::FakeSlurm;
use joulebook_tests::prometheus::Prometheus;
use joulebook_tests::remote_write::Batch;
use joulebook_tests::updater::Updater;
use serde_json::json;

use crate::fleet::{Fleet, SLOT_ZERO};
use crate::measure::{self, engine_cpu};
use crate::past;
use crate::sampled_queries::{self, PROVIDERS};

/// Ours are run this often, so that they too pay for the garbage that they leave.
const ROUNDS: u32 = 4;
/// Ours differ with the slot's place in the hour; CEEMS's only with its place in a chunk of samples.
const OUR_SLOTS: u32 = 4;
const THEIR_SLOTS: u32 = 2;

pub fn on_version_2() -> Result<()> {
    compare_fleets("Prometheus 2", Prometheus::receiving)
}

pub fn on_version_3() -> Result<()> {
    compare_fleets("Prometheus 3", || Prometheus::version_3(&json!({})))
}

fn compare_fleets(name: &str, start: fn() -> Option<Prometheus>) -> Result<()> {
    let long = Fleet { nodes: 1000, running: 20_000, length: 1000 * DAY, with_ceems_series: true };
    let short = Fleet { running: 16_000, length: HOUR, ..long };
    for (kind, fleet) in [("that run throughout", long), ("of an hour each", short)] {
        let prometheus = start().with_context(|| format!("{name} is needed"))?;
        let (ours, theirs) = compare(&prometheus, fleet)?;
        let mean = ours.iter().sum::<Duration>() / OUR_SLOTS;
        let (jobs, ratio) = (fleet.jobs_in(SLOT_ZERO).count(), theirs.div_duration_f64(mean));
        println!("{name}'s CPU for a slot of {jobs} jobs {kind}: {mean:.2?}, of {ours:.2?}");
        println!("  for CEEMS's queries: {theirs:.2?}; ours is 1/{ratio:.1}");
    }
    Ok(())
}

/// Our cost in each slot, and the mean of CEEMS's.
fn compare(prometheus: &Prometheus, fleet: Fleet) -> Result<(Vec<Duration>, Duration)> {
    let (slurm, url) = (FakeSlurm::default(), prometheus.url());
    let new_updater = || Updater::new(SLOT_ZERO.start(), &url, &[("hpc", slurm.path())]);
    let (mut ours, mut theirs) = (Vec::new(), Duration::ZERO);
    let mut books = new_updater();
    for step in 0..=OUR_SLOTS {
        let slot = Slot(SLOT_ZERO.0 + i64::from(step));
        Fleet { with_ceems_series: step <= THEIR_SLOTS, ..fleet }.feed(slot, &url);
        feed_factors(slot, &url);
        fleet.show_jobs(&slurm, slot);
        if step == 0 {
            measure::update(&books, slot)?;
            continue;
        }
        let before = std::mem::replace(&mut books, new_updater());
        let rounds = engine_cpu(prometheus, || {
            (0..ROUNDS).try_for_each(|_| {
                books = new_updater();
                past::copy(&before.database(), &books.database(), 1)?;
                measure::update(&books, slot)?;
                fleet.check_books(&books, slot)
            })
        })?;
        ours.push(rounds / ROUNDS);
        if step <= THEIR_SLOTS {
            let ids: Vec<String> = fleet.jobs_in(slot).map(|job| job.id.to_string()).collect();
            theirs += ceems_cpu(prometheus, &ids, slot)? / THEIR_SLOTS;
        }
    }
    Ok((ours, theirs))
}

fn feed_factors(slot: Slot, url: &str) {
    let mut batch = Batch::default();
    for provider in PROVIDERS {
        let times = (slot.start()..slot.end()).step_by(SCRAPE_INTERVAL as usize);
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
