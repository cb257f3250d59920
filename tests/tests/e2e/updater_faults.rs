//! Whatever fails on the way, the books come out the same.

use std::process::{Command, Stdio};
use std::time::Duration;

use joulebook_tests::cluster::{Cluster, Job, MINUTE, whole_node_jobs};
use joulebook_tests::process::{error_of, stdout_of};
use joulebook_tests::prometheus::Prometheus;
use joulebook_tests::updater::Updater;

use crate::updater_books::{BEGIN, at};

pub const END: i64 = 63;

pub fn cluster() -> Cluster {
    let mut jobs = whole_node_jobs(2, 8, 1, BEGIN, 1000..20 * MINUTE);
    jobs.retain(|job| job.time.end < at(END - 5));
    jobs.push(Job::new(50, 1, at(3)..at(50)));
    Cluster::new("alpha", 2, BEGIN, jobs)
}

fn updater(cluster: &Cluster, prometheus: &Prometheus) -> Updater {
    Updater::new(BEGIN, &prometheus.url(), &[("hpc", cluster.slurm.path())])
}

#[track_caller]
pub fn assert_as_if_calm(tried: &Updater, cluster: &Cluster, prometheus: &Prometheus) {
    let calm = updater(cluster, prometheus);
    for updater in [&calm, tried] {
        updater.update(at(END)).unwrap();
    }
    let (tried, calm) = (tried.contents(), calm.contents());
    assert!(calm.len() > 2 * cluster.jobs().len());
    tried.iter().zip(&calm).for_each(|(tried, calm)| assert_eq!(tried, calm));
    assert_eq!(tried.len(), calm.len());
}

#[test]
fn it_does_not_matter_when_updates_ran_or_what_their_clock_said() {
    let Some(prometheus) = Prometheus::receiving() else { return };
    let mut cluster = cluster();
    let tried = updater(&cluster, &prometheus);
    for (minute, clock) in [(1, 1), (14, 14), (16, 16), (17, 17), (31, 5), (33, 600), (46, 46)] {
        cluster.run_until(at(minute), &prometheus.url());
        tried.update(at(clock)).unwrap();
        tried.update(0).unwrap();
    }
    cluster.run_until(at(END), &prometheus.url());
    assert_as_if_calm(&tried, &cluster, &prometheus);
}

#[test]
fn a_source_that_is_down_is_named_and_holds_up_no_other() {
    let Some(mut prometheus) = Prometheus::receiving() else { return };
    let mut cluster = cluster();
    let tried = updater(&cluster, &prometheus);

    cluster.run_until(at(20), &prometheus.url());
    cluster.slurm.set_down(true);
    let error = tried.update(at(20)).unwrap_err().to_string();
    assert!(error.starts_with("cluster hpc") && error.contains("Connection refused"), "{error}");
    assert!(tried.jobs().is_empty());
    assert!(tried.reconcile("cluster")[0]["unreported_kwh"].as_f64() > Some(0.0));

    cluster.run_until(at(END), &prometheus.url());
    cluster.slurm.set_down(false);
    prometheus.stop();
    let error = tried.update(at(END)).unwrap_err().to_string();
    assert!(error.starts_with("updater tsdb") && error.contains(&prometheus.url()), "{error}");
    assert_eq!(tried.jobs().len(), cluster.jobs().len());

    prometheus.restart();
    assert_as_if_calm(&tried, &cluster, &prometheus);
}

#[test]
fn samples_that_reach_the_engine_late_are_booked_where_they_belong() {
    let Some(prometheus) = Prometheus::receiving() else { return };
    let mut cluster = cluster();
    let tried = updater(&cluster, &prometheus);
    for (arrived, minute) in [(0, 20), (7, 35), (40, 62)] {
        cluster.run_until(at(arrived), &prometheus.url());
        cluster.show_jobs_as_of(at(minute));
        tried.update(at(minute)).unwrap();
    }
    cluster.run_until(at(END), &prometheus.url());
    assert_as_if_calm(&tried, &cluster, &prometheus);
}

#[test]
fn an_update_can_be_killed_or_run_out_of_disk_at_any_point() {
    let Some(prometheus) = Prometheus::receiving() else { return };
    // The program reads the real clock.
    let begin = (jiff::Timestamp::now().as_millisecond() / (15 * MINUTE) - 6) * 15 * MINUTE;
    let mut cluster =
        Cluster::new("alpha", 1, begin, whole_node_jobs(3, 9, 1, begin, 1000..5 * MINUTE));
    cluster.run_until(begin + 60 * MINUTE, &prometheus.url());
    let mut config = Updater::config(begin, &prometheus.url(), &[("hpc", cluster.slurm.path())]);
    let samples =
        "count_over_time(joulebook_unit_cpu_seconds_total{uuid=~`{{.UUIDs}}`}[{{.Range}}])";
    config["updaters"][0]["extra_config"] =
        serde_json::json!({"queries": {"total_custom_stats": {"samples": samples}}});
    let [calm, tried] = [(); 2].map(|()| Updater::with_config(&config));
    for blocks in [8, 200, 300] {
        let update = tried.command("update");
        let mut limited = Command::new("sh");
        limited.args(["-c", &format!(r#"trap '' XFSZ; ulimit -f {blocks}; exec "$@""#), "sh"]);
        let error = error_of(limited.arg(update.get_program()).args(update.get_args()));
        assert!(error.contains("joulebook.db"), "{error}");
    }
    for step in 0..40 {
        let mut update = tried.command("update").stderr(Stdio::null()).spawn().unwrap();
        std::thread::sleep(Duration::from_millis(2 * step));
        update.kill().unwrap();
        update.wait().unwrap();
    }
    for updater in [&calm, &tried] {
        stdout_of(&mut updater.command("update"));
    }
    assert_eq!(calm.jobs().len(), 9);
    assert!(calm.jobs()[0]["total_custom_stats"]["samples"].is_number());
    assert_eq!(tried.contents(), calm.contents());
}
