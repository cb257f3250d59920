//! One update, on top of a short past and of a long one.

use anyhow::{Context, Result};
use joulebook::accounting::{HOUR, Slot};
use joulebook_tests::fake_slurm::FakeSlurm;
use joulebook_tests::prometheus::Prometheus;
use joulebook_tests::updater::Updater;
use serde_json::json;

use crate::fleet::{Fleet, SLOT_ZERO};
use crate::{measure, past, sampled_queries};

const FLEET: Fleet = Fleet { nodes: 1000, running: 16_000, length: HOUR, with_ceems_series: false };
const TIMES_MORE: u32 = 100;
/// Of each kind. The first starts from nothing, and is left out.
const CYCLES: i64 = 3;

pub fn run() -> Result<()> {
    let source = Updater::with_config(&json!({}));
    past::fill(&source.database())?;
    let [small, large] = [(); 2].map(|()| Updater::with_config(&json!({})));
    past::copy(&source.database(), &small.database(), 1)?;
    past::copy(&source.database(), &large.database(), TIMES_MORE)?;
    past::report_disk(&source.database())?;

    let prometheus = Prometheus::receiving().context("Prometheus is needed")?;
    let slurm = FakeSlurm::default();
    for step in 0..2 * CYCLES {
        let (slot, has_chores) = (Slot(SLOT_ZERO.0 + step), step >= CYCLES);
        FLEET.feed(slot, &prometheus.url());
        FLEET.show_jobs(&slurm, slot);
        let mut config = Updater::config(slot.start(), &prometheus.url(), &[("hpc", slurm.path())]);
        if has_chores {
            config["updaters"][0]["extra_config"] = sampled_queries::extra_config();
            // Each cycle deletes as many runs as it adds.
            let kept = slot.end() - past::BEGIN - 4 * HOUR * (step - CYCLES + 1);
            config["server"]["data"]["retention_period"] = json!(format!("{}s", kept / 1000));
        }
        let update = |updater: &Updater| {
            updater.configure(&config);
            let usage = measure::update(updater, slot)?;
            FLEET.check_books(updater, slot).map(|()| usage)
        };
        let (few, many) = (update(&small)?, update(&large)?);
        if step % CYCLES > 0 {
            let chores = if has_chores { ", with queries and retention" } else { "" };
            let ratio = many.cpu.div_duration_f64(few.cpu);
            println!("A cycle of {} jobs{chores}", FLEET.jobs_in(slot).count());
            println!("  with {} stored: {few}", past::JOBS);
            println!("  with {} stored: {many} ({ratio:.2}x)", past::JOBS * TIMES_MORE);
        }
    }
    Ok(())
}
