//! The commands of `joulebook`, as an operator meets them.

use std::process::{Command, Stdio};

use joulebook_tests::cluster::{Cluster, Job, MINUTE};
use joulebook_tests::fake_slurm::FakeSlurm;
use joulebook_tests::net;
use joulebook_tests::process::{Daemon, Signal, error_of, stdout_of};
use joulebook_tests::prometheus::Prometheus;
use joulebook_tests::scrape::Scrape;
use joulebook_tests::updater::{GRAMS_PER_KWH, PUE, Updater};
use serde_json::json;

/// A cluster whose one job ran a few minutes ago, and a configuration that says no more than it must.
fn just_now(prometheus: &Prometheus) -> (Cluster, Updater) {
    let begin = jiff::Timestamp::now().as_second() * 1000 - 6 * MINUTE;
    let job =
        Job { name: "a|b\n\u{1b}[2J".into(), ..Job::new(1, 0, begin + MINUTE..begin + 2 * MINUTE) };
    let mut cluster = Cluster::new("alpha", 1, begin, vec![job]);
    cluster.run_until(begin + 5 * MINUTE, &prometheus.url());
    let config = Updater::config(begin, &prometheus.url(), &[("hpc", cluster.slurm.path())]);
    let updater = Updater::with_config(
        &json!({"clusters": config["clusters"], "updaters": config["updaters"]}),
    );
    (cluster, updater)
}

#[test]
fn a_first_update_finds_the_last_jobs_and_the_tables_show_them() {
    let Some(prometheus) = Prometheus::receiving() else { return };
    let (_cluster, updater) = just_now(&prometheus);
    assert!(error_of(&mut updater.command("jobs")).contains("run `joulebook update`"));
    stdout_of(&mut updater.command("update"));

    // A reader who cannot write the folder needs the log's files, and a copy needs nothing in them.
    assert_eq!(updater.database().with_extension("db-wal").metadata().unwrap().len(), 0);

    let table = stdout_of(&mut updater.command("jobs"));
    for expected in [r"a|b\n\u{1b}[2J", "00:01:00", "9.97 Wh", "rapl", "world average"] {
        assert!(table.contains(expected), "no {expected} in\n{table}");
    }
    let balance = stdout_of(&mut updater.command("reconcile"));
    assert!(balance.contains("METERED") && balance.contains("9.97 Wh"), "{balance}");
    let earlier = stdout_of(updater.command("jobs").args(["--endtime", "2020-01-01", "--json"]));
    assert_eq!(earlier, "[\n]\n");

    let (reader, closed_pipe) = std::io::pipe().unwrap();
    drop(reader);
    let output =
        updater.command("jobs").stdout(closed_pipe).stderr(Stdio::piped()).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn catching_up_shows_its_progress_at_a_terminal_and_nowhere_else() {
    let Some(prometheus) = Prometheus::receiving() else { return };
    let (cluster, _) = just_now(&prometheus);
    let last_week = cluster.now() - 7 * 24 * 60 * MINUTE;
    let [shown, piped] = [(); 2]
        .map(|()| Updater::new(last_week, &prometheus.url(), &[("hpc", cluster.slurm.path())]));
    // `script` gives it a terminal.
    let line = format!("stty cols 80 rows 24; {:?}", shown.command("update"));
    let mut terminal = Command::new("script");
    let screen = stdout_of(terminal.args(["-qec", &line, "/dev/null"]).env("TERM", "xterm"));
    assert!(screen.contains("cluster hpc") && screen.contains('%'), "{screen:?}");
    let output = piped.command("update").output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    assert_eq!(shown.jobs()[0]["coverage"], 1.0);
}

#[test]
fn an_update_from_that_comes_too_late_is_warned_of() {
    let slurm = FakeSlurm::default();
    let updater = Updater::with_config(&json!({}));
    let warns = |update_from: &str| {
        let cluster = json!({"id": "hpc", "manager": "slurm", "cli": {"path": slurm.path()}});
        updater.configure(
            &json!({"server": {"data": {"update_from": update_from}}, "clusters": [cluster]}),
        );
        let output = updater.command("update").output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8_lossy(&output.stderr).contains("update_from cannot move that")
    };
    let hours_ago =
        |hours| (jiff::Timestamp::now() - jiff::SignedDuration::from_hours(hours)).to_string();
    assert_eq!([2, 1, 3].map(|hours| warns(&hours_ago(hours))), [false, false, true]);
}

#[test]
fn check_and_update_fail_with_a_source() {
    let Some(mut prometheus) = Prometheus::receiving() else { return };
    let (cluster, updater) = just_now(&prometheus);
    assert!(stdout_of(&mut updater.command("check")).contains("last 15 minutes: 1"));
    assert!(!updater.database().exists());

    prometheus.stop();
    cluster.slurm.set_down(true);
    stdout_of(updater.command("check").arg("--offline"));
    assert!(error_of(&mut updater.command("check")).contains("2 of the checks failed"));
    let error = error_of(&mut updater.command("update"));
    assert!(error.contains("cluster hpc") && error.contains("updater tsdb"), "{error}");
}

#[test]
fn serve_keeps_the_books_reports_on_itself_and_keeps_a_second_updater_out() {
    let Some(prometheus) = Prometheus::receiving() else { return };
    let (cluster, updater) = just_now(&prometheus);
    let mut config = Updater::config(0, &prometheus.url(), &[("hpc", cluster.slurm.path())]);
    config["server"]["data"] = json!({"update_interval": "1s"});
    updater.configure(&config);
    cluster.slurm.set_down(true);
    let address = net::free_address();
    let mut server =
        Daemon::start(updater.command("serve").arg(format!("--web.listen-address={address}")));
    let value =
        |name: &str, labels: &[(&str, &str)]| Scrape::fetch(address).ok()?.sum(name, labels);

    server.wait_until("one source is up and one has failed", || {
        value("joulebook_source_up", &[("id", "tsdb")]) == Some(1.0)
            && value("joulebook_source_failures_total", &[("id", "hpc")]) >= Some(1.0)
    });
    cluster.slurm.set_down(false);
    server.wait_until("both are up, and the rollups", || {
        value("joulebook_source_up", &[]) == Some(3.0)
    });
    assert_eq!(updater.jobs()[0]["coverage"], 1.0);
    assert_eq!(value("ceems_emissions_gCo2_kWh", &[("provider", "fixed")]), Some(GRAMS_PER_KWH));
    assert_eq!(value("joulebook_site_pue_ratio", &[]), Some(PUE));
    assert!(value("joulebook_coverage_ratio", &[("cluster_id", "hpc")]) > Some(0.0));
    for id in ["hpc", "tsdb"] {
        let lag = value("joulebook_source_lag_seconds", &[("id", id)]);
        assert!(lag.is_some_and(|lag| (0.0..300.0).contains(&lag)), "{id} lags by {lag:?}");
    }
    assert_eq!(net::get(&format!("http://{address}/health")).unwrap(), "OK\n");
    assert!(error_of(&mut updater.command("update")).contains("another joulebook is updating"));
    assert!(server.stop(Signal::TERM).success());
}
