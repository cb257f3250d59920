//! The same books from every engine, behind a tenant's gateway and with two replicas.

use std::net::SocketAddr;

use joulebook_common::series;
use joulebook_tests::cluster::{self, MINUTE};
use joulebook_tests::exporter::Exporter;
use joulebook_tests::fake_slurm::FakeSlurm;
use joulebook_tests::gateway::Gateway;
use joulebook_tests::node::{CPUS, Cgroups, Job, Node};
use joulebook_tests::process::stdout_of;
use joulebook_tests::prometheus::Prometheus;
use joulebook_tests::remote_write::Batch;
use joulebook_tests::scrape::Scrape;
use joulebook_tests::updater::{Updater, joules};
use joulebook_tests::victoria::Victoria;
use joulebook_tests::{assert_near, wait_for};
use serde_json::{Value, json};

use crate::faults::plan::{self, END};
use crate::updater_books::{BEGIN, at, number};

#[test]
fn every_engine_gives_the_same_books() {
    let engines = (Prometheus::receiving(), Prometheus::version_3(&json!({})), Victoria::start());
    let (Some(second), Some(third), Some(mut victoria)) = engines else { return };
    let urls = [second.url(), third.url(), victoria.url()];
    let mut clusters = plan::clusters(1);
    for cluster in &mut clusters {
        // Engines differ on whether a range holds a sample at its very start.
        cluster.align_scrapes(0);
        cluster.mirrors = urls[1..].to_vec();
    }
    plan::run_until(&mut clusters, END, &urls[0]);
    let samples = clusters.iter().map(|cluster| cluster.samples).sum::<usize>() as f64;
    victoria.wait_for(
        r#"sum(count_over_time({job="joulebook"}[1d]) keep_metric_names)"#,
        END,
        samples,
    );

    let [ours, theirs @ ..] = urls.map(|url| {
        let gateway = Gateway::new(&url);
        let mut config = plan::config(&url, clusters.each_ref().map(|it| &it.slurm), false);
        config["updaters"][0]["web"] = gateway.web();
        let updater = Updater::with_config(&config);
        updater.update(END).unwrap();
        plan::assert_books_are_true(&clusters, &updater);
        let later = ["--starttime=2026-02-01T00:15", "--json"];
        let later = stdout_of(updater.command("reconcile").args(later));
        (updater.jobs(), serde_json::from_str::<Vec<Value>>(&later).unwrap(), updater.contents())
    });
    assert_eq!(theirs[0].2, ours.2);
    // VictoriaMetrics keeps fewer digits.
    let (units, balances, _) = &theirs[1];
    for (theirs, ours) in units.iter().zip(&ours.0) {
        assert_near("a run", joules(theirs).unwrap(), joules(ours).unwrap(), 1e-5);
    }
    for (theirs, ours) in balances.iter().zip(&ours.1) {
        for part in ["metered_kwh", "jobs_kwh", "idle_kwh", "measured_node_hours"] {
            assert_near(part, number(&theirs[part]), number(&ours[part]), 1e-5);
        }
    }
}

/// A Prometheus that scrapes `targets` and writes to `victoria`.
fn shard(name: &str, targets: &[SocketAddr], victoria: &Victoria) -> Value {
    json!({
        "global": {"scrape_interval": "1s", "external_labels": {"replica": name}},
        "scrape_configs": [{"job_name": "joulebook", "static_configs": [{"targets": targets}]}],
        "remote_write": [{
            "url": format!("{}/api/v1/write", victoria.url()),
            "queue_config": {"batch_send_deadline": "1s"},
        }],
    })
}

#[test]
fn real_exporters_count_once_on_every_engine_and_through_shards_and_replicas() {
    let Some(mut victoria) = Victoria::start() else { return };
    let begin = jiff::Timestamp::now().as_millisecond();
    let nodes = [0, 1].map(|index| {
        let node = Node::new(Cgroups::V2);
        let hostname = node.root().join("proc/sys/kernel/hostname");
        joulebook_tests::node::files::write(hostname, cluster::node_name(index));
        node
    });
    let exporters = nodes
        .each_ref()
        .map(|node| Exporter::start(node.command().arg("--ledger.cluster-name=alpha")));
    let targets = exporters.each_ref().map(|exporter| exporter.address);
    // Two shards have a node each, and two replicas have both.
    let shards = [
        Prometheus::with_config(&shard("first", &targets[..1], &victoria)),
        Prometheus::version_3(&shard("second", &targets[1..], &victoria)),
        Prometheus::with_config(&shard("both", &targets, &victoria)),
        Prometheus::version_3(&shard("both again", &targets, &victoria)),
    ];
    let [Some(_first), Some(_second), Some(both), Some(again)] = shards else { return };

    for node in &nodes {
        node.start_job(Job::new(1, 0..CPUS, 4.0));
    }
    let finals = nodes.iter().zip(&exporters).map(|(node, exporter)| {
        std::thread::sleep(std::time::Duration::from_secs(1));
        node.end_job(1);
        exporter.final_energy(1)
    });
    let expected: f64 = finals.sum();
    let end = jiff::Timestamp::now().as_millisecond();
    let slurm = FakeSlurm::default();
    let job = cluster::Job { nodes: 0..2, ..cluster::Job::new(1, 0, begin..end) };
    cluster::show_jobs(&slurm, "alpha", &[job], end);

    let copies = "count(last_over_time(joulebook_unit_end_timestamp_seconds[1h]))";
    victoria.wait_for(copies, end + 10 * MINUTE, 6.0);
    for url in [both.url(), again.url(), victoria.url()] {
        let updater = Updater::new(begin, &url, &[("hpc", slurm.path())]);
        let unit = wait_for("the run to settle", || {
            stdout_of(&mut updater.command("update"));
            updater.jobs().pop().filter(|unit| unit["settled"] == true)
        });
        assert_near("the run", joules(&unit).unwrap(), expected, 1e-4);
        assert_eq!(updater.reconcile("node").len(), 2);
    }
}

#[test]
fn more_nodes_than_one_query_takes_are_each_booked_once() {
    let Some(prometheus) = Prometheus::receiving() else { return };
    let nodes = 2 * joulebook::tsdb::LEDGERS_PER_QUERY + 1;
    let mut batch = Batch::default();
    for index in 0..nodes {
        let node = format!(r#"hostname="n{index}",epoch="{}""#, BEGIN + index as i64);
        let text = format!(
            "joulebook_node_ledger_timestamp_seconds{{{node}}} {}\n\
             joulebook_meter_energy_joules_total{{{node},source=\"rapl\",role=\"booked\"}} 3600\n",
            at(14) / 1000
        );
        // A target's label of the same name displaces ours.
        let text = text.replace("hostname", "exported_hostname");
        batch.add_scrape(Scrape::parse(&text), &[("hostname", "target")], at(14));
    }
    batch.send(&prometheus.url());
    let slurm = FakeSlurm::default();
    let updater = Updater::new(BEGIN, &prometheus.url(), &[("hpc", slurm.path())]);
    updater.update(at(18)).unwrap();

    let balances = updater.reconcile("node");
    assert_eq!(balances.len(), nodes);
    assert!(balances.iter().all(|node| node["metered_kwh"] == 0.001));
}

#[test]
fn a_series_that_leaves_the_page_during_a_slot_is_booked_with_its_last_value() {
    let Some(prometheus) = Prometheus::receiving() else { return };
    // The minutes in which each node is not scraped. Another scraper takes a finished run then.
    let gaps = [0..0, 5..12, 5..15, 15..17];
    let mut batch = Batch::default();
    for (index, gap) in (0..).zip(gaps) {
        let node = format!(r#"hostname="n{index}",epoch="{}""#, BEGIN + index);
        let times = (at(0) + 5000..at(17)).step_by(15_000);
        for time in times.filter(|time| !(at(gap.start)..at(gap.end)).contains(time)) {
            let mut text = format!("{}{{{node}}} {}\n", series::NODE_TIME, time / 1000);
            // Each draws 1 W, and is on offer for five minutes more. Two start at the same moment.
            for (id, started, end) in [(1, at(0), at(6)), (2, at(0), at(99)), (3, at(1), at(99))] {
                let run = format!(r#"{node},manager="slurm",uuid="{id}",started="{started}""#);
                if (started..end + at(5) - at(0)).contains(&time) {
                    let joules = (time.min(end) - started) / 1000;
                    text += &format!("{}{{{run},source=\"rapl\"}} {joules}\n", series::UNIT_ENERGY);
                    text += &format!("{}{{{run}}} {joules}\n", series::UNIT_MEMORY_PEAK);
                    if time >= end {
                        text += &format!("{}{{{run}}} {}\n", series::UNIT_END, end / 1000);
                    }
                }
            }
            batch.add_scrape(Scrape::parse(&text), &[], time);
        }
    }
    batch.send(&prometheus.url());
    let slurm = FakeSlurm::default();
    let updater = Updater::new(BEGIN, &prometheus.url(), &[("hpc", slurm.path())]);
    updater.update(at(17)).unwrap();

    let db = rusqlite::Connection::open(updater.database()).unwrap();
    let sql = "SELECT group_concat(host_mj / 1000, ' ' ORDER BY hostname, job_id)
               FROM series JOIN ledgers ON ledgers.id = ledger";
    let peaks = sql.replace("host_mj / 1000", "peak_memory_bytes");
    let joules: String = db.query_row(sql, [], |row| row.get(0)).unwrap();
    assert_eq!(joules, "360 1010 950 290 1010 950 290 1010 950 360 890 830");
    assert_eq!(db.query_row(&peaks, [], |row| row.get::<_, String>(0)).unwrap(), joules);
}
