//! What the gate adds to a user's range query, against what Prometheus spends on it.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use joulebook::accounting::{HOUR, seconds};
use joulebook_common::series;
use joulebook_tests::api::{ApiServer, TOKEN};
use joulebook_tests::fake_slurm::FakeSlurm;
use joulebook_tests::net;
use joulebook_tests::prometheus::Prometheus;
use joulebook_tests::updater::Updater;
use serde_json::{Value, json};

use crate::fleet::{Fleet, SLOT_ZERO};
use crate::measure::{self, cpu_of};

const FLEET: Fleet = Fleet { nodes: 200, running: 4000, length: HOUR, with_ceems_series: false };
const USER: &str = "user1";
const REQUESTS: u32 = 100;

pub fn run() -> Result<()> {
    let prometheus = Prometheus::receiving().context("Prometheus is needed")?;
    let (slurm, url, gate) = (FakeSlurm::default(), prometheus.url(), net::free_address());
    FLEET.feed(SLOT_ZERO, &url);
    FLEET.show_jobs(&slurm, SLOT_ZERO);
    let updater = Updater::new(SLOT_ZERO.start(), &url, &[("hpc", slurm.path())]);
    measure::update(&updater, SLOT_ZERO)?;
    // Without a scheduler, the server leaves the books as they are.
    updater.configure(&json!({
        "server": {"web": {"socket": "none"}},
        "clusters": [{"id": "hpc", "manager": "slurm", "cli": {"path": "/nonexistent"}}],
        "ceems_lb": {"tsdb_address": gate, "backends": [{"id": "hpc", "tsdb": [{"web": {"url": url}}]}]},
    }));
    let server = ApiServer::start(&updater, &[]);
    for count in [1, 10, 100] {
        let lasts = |job: &joulebook_tests::cluster::Job| job.time.end > SLOT_ZERO.end();
        let own = FLEET.jobs_in(SLOT_ZERO).filter(|job| job.user == USER && lasts(job));
        let ids: Vec<_> = own.take(count).map(|job| job.id.to_string()).collect();
        let query = format!(r#"rate({}{{uuid=~"{}"}}[1m])"#, series::UNIT_ENERGY, ids.join("|"));
        let [start, end] = [SLOT_ZERO.start(), SLOT_ZERO.end()].map(|it| seconds(it).to_string());
        let form = [("query", &*query), ("start", &start), ("end", &end), ("step", "15")];
        let cost = |base: &str| {
            let cpu =
                || anyhow::Ok([cpu_of(prometheus.process_id())?, cpu_of(server.daemon.id())?]);
            let before = cpu()?;
            for _ in 0..REQUESTS {
                let request = net::client().post(format!("{base}/api/v1/query_range")).form(&form);
                let request = request.bearer_auth(TOKEN).header("X-Grafana-User", USER);
                let reply: Value = request.header("X-Ceems-Cluster-Id", "hpc").send()?.json()?;
                let series = reply["data"]["result"].as_array().map_or(0, Vec::len);
                ensure!(series == count, "{series} of {count} series came: {}", reply["error"]);
            }
            let after = cpu()?;
            anyhow::Ok::<[Duration; 2]>([0, 1].map(|it| (after[it] - before[it]) / REQUESTS))
        };
        let ([direct, _], [behind, own]) = (cost(&url)?, cost(&format!("http://{gate}"))?);
        println!(
            "{count} jobs' power: Prometheus {direct:.2?} alone; {behind:.2?} behind the gate's {own:.2?}"
        );
    }
    Ok(())
}
