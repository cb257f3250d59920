//! A cluster of 10,000 nodes that runs a million jobs a day.

use anyhow::{Context, Result};
use joulebook::accounting::{HOUR, MINUTE, Slot, seconds};
use joulebook_tests::cluster::SCRAPE_INTERVAL;
use joulebook_tests::fake_slurm::FakeSlurm;
use joulebook_tests::process::Memory;
use joulebook_tests::prometheus::Prometheus;
use joulebook_tests::remote_write::Batch;
use joulebook_tests::scrape::Scrape;
use joulebook_tests::updater::Updater;
use joulebook_tests::{net, rules};
use serde_json::{Value, json};

use crate::fleet::{Fleet, SLOT_ZERO};
use crate::measure::{self, engine_cpu};
use crate::sampled_queries;

pub const FLEET: Fleet =
    Fleet { nodes: 10_000, running: 41_667, length: HOUR, with_ceems_series: false };
const SLOTS: i64 = 4;
const RULE_ROUNDS: u32 = 3;

pub fn run() -> Result<()> {
    let prometheus = Prometheus::receiving().context("Prometheus is needed")?;
    let (slurm, url) = (FakeSlurm::default(), prometheus.url());
    let mut config = Updater::config(SLOT_ZERO.start(), &url, &[("hpc", slurm.path())]);
    let updater = Updater::with_config(&config);
    let last = Slot(SLOT_ZERO.0 + SLOTS - 1);
    println!("{} nodes, with {} jobs in each slot", FLEET.nodes, FLEET.jobs_in(last).count());
    for slot in (SLOT_ZERO.0..=last.0).map(Slot) {
        let storing = engine_cpu(&prometheus, || {
            FLEET.feed(slot, &url);
            Ok(())
        })?;
        FLEET.show_jobs(&slurm, slot);
        let answering = engine_cpu(&prometheus, || {
            println!("  a cycle: {}", measure::update(&updater, slot)?);
            Ok(())
        })?;
        FLEET.check_books(&updater, slot)?;
        let size = updater.database().metadata()?.len() as f64 / 1e6;
        println!("    the database has {size:.1} MB");
        println!("    Prometheus: {storing:.1?} to store the slot and {answering:.2?} to answer");
    }
    report_storage(&prometheus, last)?;

    config["updaters"][0]["extra_config"] = sampled_queries::extra_config();
    config["server"]["data"]["retention_period"] = json!("30d");
    let usage = measure::update(&Updater::with_config(&config), last)?;
    println!("  all {SLOTS} slots as a backlog, with queries and retention: {usage}");
    report_rules(&prometheus, last)
}

fn report_storage(prometheus: &Prometheus, last: Slot) -> Result<()> {
    let url = prometheus.url();
    let live = prometheus.query(r#"count({job="joulebook"})"#, Some(seconds(last.end())));
    let live = live.0.first().context("no series is live")?.value;
    measure::collect_garbage(prometheus)?;
    let page = Scrape::parse(&net::get(&format!("{url}/metrics"))?);
    let own = |name| page.sum(name, &[]).with_context(|| format!("Prometheus has no {name}"));
    let series = own("prometheus_tsdb_head_series")?;
    let samples = own("prometheus_tsdb_head_samples_appended_total")?;
    let heap = own("go_memstats_heap_alloc_bytes")? / series;
    let peak = Memory::Peak.mib(prometheus.process_id()) * 1024.0 * 1024.0 / series;
    println!("  Prometheus holds {series} series, {live} of them live, and {samples} samples");
    println!("    memory: {heap:.0} bytes a series in use, and {peak:.0} resident at most");

    let snapshot = net::client().post(format!("{url}/api/v1/admin/tsdb/snapshot"));
    let answer: Value = snapshot.timeout(std::time::Duration::from_mins(10)).send()?.json()?;
    let name = answer["data"]["name"].as_str().context("no snapshot was made")?;
    let bytes = size_of_tree(&prometheus.data_folder().join("snapshots").join(name))?;
    println!("    disk: {:.2} bytes a sample, with the index", bytes as f64 / samples);
    Ok(())
}

fn size_of_tree(path: &std::path::Path) -> Result<u64> {
    match path.is_dir() {
        true => path.read_dir()?.map(|entry| size_of_tree(&entry?.path())).sum(),
        false => Ok(path.metadata()?.len()),
    }
}

/// The results go out and back in over HTTP, so real rules cost less.
fn report_rules(prometheus: &Prometheus, last: Slot) -> Result<()> {
    let mut batch = Batch::default();
    let site = Scrape::parse(
        "joulebook_cluster_info{cluster_id=\"hpc\",manager_cluster=\"alpha\",site=\"site\"} 1\n\
         joulebook_site_carbon_grams_per_kwh{site=\"site\",rank=\"1\",provider=\"rte\"} 50\n\
         joulebook_site_price_per_kwh{site=\"site\",currency=\"EUR\"} 0.2\n\
         joulebook_site_pue_ratio{site=\"site\"} 1.25\n",
    );
    batch.add_scrape(site, &[], last.start());
    batch.send(&prometheus.url());
    let cpu = engine_cpu(prometheus, || {
        for round in 1..=RULE_ROUNDS {
            let time = last.start() + i64::from(round) * MINUTE;
            rules::record("joulebook.rules.yml", time..time + 1, &prometheus.url());
        }
        Ok(())
    })? / RULE_ROUNDS;
    let cores = cpu.as_secs_f64() / seconds(SCRAPE_INTERVAL);
    println!("  one evaluation of rules/joulebook.rules.yml: {cpu:.2?}, or {cores:.2} of a core");
    Ok(())
}
