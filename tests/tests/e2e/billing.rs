//! From a node's counters to a statement, through the commands.

use joulebook_tests::cluster::{Cluster, Job, MINUTE};
use joulebook_tests::net;
use joulebook_tests::process::{Daemon, error_of, stdout_of};
use joulebook_tests::prometheus::Prometheus;
use joulebook_tests::updater::Updater;
use serde_json::{Value, json};

#[test]
fn a_month_is_explained_closed_and_corrected_while_the_server_runs_without_its_sources() {
    let Some(mut prometheus) = Prometheus::receiving() else { return };
    let midnight = "2026-02-01T00:00Z".parse::<jiff::Timestamp>().unwrap().as_millisecond();
    let begin = midnight - 30 * MINUTE;
    let job = Job::new(1, 0, midnight - 15 * MINUTE..midnight + 30 * MINUTE);
    let mut cluster =
        Cluster::new("alpha", 1, begin, vec![Job { project: "a\u{1b}b".into(), ..job }]);
    cluster.run_until(midnight + 50 * MINUTE, &prometheus.url());
    let mut config = Updater::config(begin, &prometheus.url(), &[("hpc", cluster.slurm.path())]);
    config["tariffs"] = json!([{"rules": [{"core_hour": 0.02, "electricity": true}]}]);
    let updater = Updater::with_config(&config);
    let output = |command, flags: &[&str]| stdout_of(updater.command(command).args(flags));
    updater.update(midnight - 5 * MINUTE).unwrap();
    assert!(error_of(updater.command("close").args(["--month", "2026-01"])).contains("is behind"));
    updater.update(midnight + 50 * MINUTE).unwrap();
    assert_eq!(updater.jobs()[0]["total_cost"]["tariff"], 0.96);
    let working = output("explain", &["1"]);
    for expected in
        ["node00000", "rapl", "2026-01-31 23:45", "standard (tariff, version 1)", "48.000"]
    {
        assert!(working.contains(expected), "no {expected} in\n{working}");
    }

    prometheus.stop();
    cluster.slurm.set_down(true);
    let address = net::free_address();
    let mut server =
        Daemon::start(updater.command("serve").arg(format!("--web.listen-address={address}")));
    server.wait_until("it is up", || net::get(&format!("http://{address}/health")).is_ok());
    // 16 core-hours at 0.02, and 598 W for a quarter hour with a PUE of 1.25 at 0.50.
    assert!(output("close", &["--month", "2026-01"]).contains("2026-01 is closed: 0.41 EUR"));
    let printed = output("statement", &["1"]);
    assert!(printed.contains(r"a\u{1b}b") && printed.contains("Total: 0.41 EUR"), "{printed}");

    config["tariffs"][0]["rules"][0]["core_hour"] = json!(0.03);
    updater.configure(&config);
    let changes = output("recompute", &["--dry-run"]);
    assert!(changes.contains("0.96 EUR  1.44 EUR"), "{changes}");
    assert_eq!(updater.jobs()[0]["total_cost"]["tariff"], 0.96);
    output("recompute", &[]);
    let february = output("close", &["--month", "2026-02", "--force", "--json"]);
    let february: Value = serde_json::from_str(&february).unwrap();
    let lines = february[0]["lines"].as_array().unwrap().iter();
    let adjustments = lines.filter(|line| line["adjustment"] == true);
    assert_eq!(adjustments.map(|line| line["amount_minor"].as_i64().unwrap()).sum::<i64>(), 16);
    assert_eq!(output("statement", &["--month", "2026-01"]), printed);
    assert!(output("statement", &[]).contains("with adjustments"));
}
