//! Ten weeks of a small site that uses every feature, through the real commands.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use joulebook::accounting::timestamp;
use joulebook::sources::{Holder, Kind, Run};
use joulebook::store::{Store, Writer};
use joulebook_common::series::{UNIT_CPU, UNIT_CUSTOM};
use joulebook_tests::ceems_database::CeemsDatabase;
use joulebook_tests::ceems_node::CeemsNode;
use joulebook_tests::cluster::{Cluster, DAY, Job, MINUTE, Millis, node_name};
use joulebook_tests::fake_slurm::Row;
use joulebook_tests::prometheus::Prometheus;
use joulebook_tests::remote_write::Batch;
use joulebook_tests::updater::Updater;
use serde_json::{Value, json};

use super::ask;

/// Midnight between March and April 2026.
const MIDNIGHT: Millis = 1_775_001_600_000;
const BEGIN: Millis = MIDNIGHT - 70 * DAY;
pub const END: Millis = MIDNIGHT + 50 * MINUTE;

const SACCTMGR: &str = "#!/bin/sh
case \"$*\" in
*associations*) printf 'alpha|project1|user4\\nalpha|project2|user5\\n' ;;
*withcoord*) echo 'project1|user4' ;;
esac
";

pub fn live() -> Updater {
    let prometheus = Prometheus::receiving().expect("Prometheus is installed");
    let updater = Updater::with_config(&json!({}));
    let file =
        |name, text: &str| fs::write(updater.config_file().with_file_name(name), text).unwrap();
    file("prices.csv", "time,EUR/kWh\n2026-01-01,0.2\n2026-02-10,0.3\n2026-04-01,0.25\n");
    let pass = |begin: Millis, minutes: Millis, jobs: Vec<Job>, others: Vec<Row>| {
        let (mut cluster, end) = (Cluster::new("alpha", 2, begin, jobs), begin + minutes * MINUTE);
        cluster.run_until(end, &prometheus.url());
        let rows = cluster.jobs().iter().map(|job| {
            let mut row = job.sacct_row("alpha", end);
            row.insert("Comment".into(), format!("app=namd,n={}", job.id));
            row
        });
        cluster.slurm.set_rows(rows.chain(others));
        let sacctmgr = cluster.slurm.path().join("sacctmgr");
        fs::write(&sacctmgr, SACCTMGR).unwrap();
        fs::set_permissions(sacctmgr, PermissionsExt::from_mode(0o755)).unwrap();
        updater.configure(&config(&prometheus, &cluster));
        cluster
    };

    // Retention deletes these, and their nodes' day is thinned.
    file("accounting.jsonl", "");
    let jobs = [1, 2].map(|id| Job::new(id, id as usize - 1, BEGIN + MINUTE..BEGIN + 20 * MINUTE));
    let _january = pass(BEGIN, 35, jobs.into(), Vec::new());
    ask(&updater, BEGIN + 35 * MINUTE, "update");

    let at = |minutes: Millis| MIDNIGHT + minutes * MINUTE;
    let jobs = vec![
        Job { nodes: 0..2, ..Job::new(11, 0, at(-50)..at(10)) },
        Job { array: Some((12, 3)), ..Job::new(15, 0, at(11)..at(12)) },
        Job::new(16, 1, at(20)..at(500)),
    ];
    let sampled = Job::new(17, 2, at(-40)..at(-10));
    let mut others = resized(18, at(-30));
    others.push(sampled.sacct_row("alpha", END));
    // Prometheus takes no sample that is an hour older than its newest.
    let mut batch = Batch::default();
    let node = CeemsNode {
        hostname: node_name(2),
        watts: 900.0,
        gpu_watts: None,
        jobs: vec![(17, sampled.time)],
    };
    node.scrape(at(-55)..at(0), 0, &mut batch);
    batch.send(&prometheus.url());
    let march = pass(at(-55), 105, jobs, others);
    let now = at(11) as f64 / 1e3;
    for sample in prometheus.query(&format!("{UNIT_CPU}{{uuid=\"11\"}}"), Some(now)).0 {
        let mut labels = sample.labels;
        labels.insert("name".into(), "images".into());
        (0..=4).for_each(|minute| {
            batch.add(UNIT_CUSTOM, labels.clone(), at(10 + minute) + 30_000, 600.0)
        });
    }
    batch.send(&prometheus.url());
    let record = json!({
        "job_number": 42, "owner": "ada", "group": "lab", "qname": "all.q", "hostname": "sge1",
        "job_name": "train", "slots": 4, "start_time": at(-30) * 1000, "end_time": at(-5) * 1000,
        "usage": {"app": {"tokens": 3e9}},
    });
    file("accounting.jsonl", &format!("{record}\n"));
    ask(&updater, END, "update");

    let ceems = CeemsDatabase::new(10);
    ceems.add([(3, BEGIN - 9 * DAY..BEGIN - 9 * DAY + 60 * MINUTE, 2.5)], false);
    ceems.execute("DELETE FROM units");
    ceems.add([(19, at(-3000)..at(-2940), 1.5)], false);
    ask(&updater, END, &format!("import ceems {}", ceems.path().display()));
    for month in ["2026-01", "2026-02", "2026-03"] {
        ask(&updater, END, &format!("close --force --month {month}"));
    }
    add_machine(&updater, at(5));
    let mut config = config(&prometheus, &march);
    config["server"]["data"]["retention_period"] = json!("30d");
    updater.configure(&config);
    ask(&updater, END, "update");
    updater
}

/// As OpenStack's source would store it.
fn add_machine(updater: &Updater, start: Millis) {
    let machine = Run {
        id: "0d1e7c3a-5b2f-4c6d-8e9f-a0b1c2d3e4f5".into(),
        project: "physics".into(),
        holders: vec![Holder { kind: Kind::Project, name: "physics".into(), id: "7f3a".into() }],
        start: timestamp(start),
        end: Some(timestamp(start + 20 * MINUTE)),
        ..Run::default()
    };
    let store = Store::open(updater.database().parent().unwrap()).unwrap();
    let put = |writer: &mut Writer| {
        let cloud = writer.add_cluster("cloud", "openstack", start)?;
        writer.put_runs(cloud, &[machine])
    };
    store.write(put).unwrap();
}

fn config(prometheus: &Prometheus, cluster: &Cluster) -> Value {
    let mut config = Updater::config(BEGIN, &prometheus.url(), &[("hpc", cluster.slurm.path())]);
    let site = &mut config["sites"][0];
    site["price"] = json!([{"provider": "file", "path": "prices.csv"}]);
    site["embodied"] = json!([{"kg": 1000, "lifetime": "4y", "cpus": 32}]);
    config["tariffs"] = json!([{"rules": [{"core_hour": 0.02, "electricity": true}]}]);
    config["enhancers"] = json!([{"id": "tags", "enhancer": "key_value"}]);
    config["clusters"][0]["enhancers"] = json!(["tags"]);
    let query = format!("sum by (uuid) ({UNIT_CPU}{{uuid=~\"{{{{.UUIDs}}}}\"}})");
    config["updaters"][0]["extra_config"] =
        json!({"queries": {"max_custom_stats": {"cpu": query}}});
    let log = json!({"accounting_path": "accounting.jsonl"});
    let grid = json!({"id": "grid", "manager": "gridengine", "extra_config": log});
    config["clusters"].as_array_mut().unwrap().push(grid);
    config
}

/// Slurm's two records of a job that gave up a node.
fn resized(id: u32, start: Millis) -> Vec<Row> {
    let [middle, end] = [10, 20].map(|minutes| start + minutes * MINUTE);
    let mut first = Job { nodes: 3..5, ..Job::new(id, 3, start..middle) }.sacct_row("alpha", END);
    first.insert("State".into(), "RESIZING".into());
    vec![first, Job::new(id, 3, middle..end).sacct_row("alpha", END)]
}
