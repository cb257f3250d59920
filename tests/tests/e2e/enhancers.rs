//! Enhancers beside real readings, under `serve`, and through `joulebook enhancer`.

use joulebook_tests::cluster::{Cluster, Job, MINUTE, whole_nodes_joules};
use joulebook_tests::process::{Daemon, Signal, error_of, stdout_of};
use joulebook_tests::prometheus::Prometheus;
use joulebook_tests::scrape::Scrape;
use joulebook_tests::updater::{Updater, joules};
use joulebook_tests::{assert_near, net};
use serde_json::{Value, json};

use crate::updater_books::{BEGIN, at};

/// An enhancer that is the `sed` script in the file `rule.sed`.
fn rule() -> Value {
    json!({"id": "rule", "enhancer": "command", "path": "/bin/sed", "args": ["-Ef", "rule.sed"]})
}

/// Has it answer with `columns`, in which `\2` is the energy that it was given.
fn write_rule(updater: &Updater, columns: &str) {
    let script = format!(r#"s/^(\{{"Row":[0-9]+).*"Energy":([^,]+).*/\1,{columns}}}/"#);
    std::fs::write(updater.config_file().with_file_name("rule.sed"), script).unwrap();
}

fn enhanced(mut config: Value, enhancers: &[Value]) -> Value {
    config["clusters"][0]["enhancers"] =
        enhancers.iter().map(|entry| entry["id"].clone()).collect();
    config["enhancers"] = enhancers.into();
    config
}

#[test]
fn late_readings_replace_an_enhancers_energy_and_it_runs_again() {
    let Some(prometheus) = Prometheus::receiving() else { return };
    let job = Job::new(1, 0, at(2)..at(10));
    let mut cluster = Cluster::new("alpha", 1, BEGIN, vec![job.clone()]);
    let config = Updater::config(BEGIN, &prometheus.url(), &[("hpc", cluster.slurm.path())]);
    let updater = Updater::with_config(&enhanced(config, &[rule()]));
    write_rule(&updater, r#""Energy":3600,"Cost":\2"#);

    cluster.show_jobs_as_of(at(12));
    updater.update(at(12)).unwrap();
    let unit = &updater.jobs()[0];
    assert_eq!((&unit["source"], &unit["settled"]), (&json!("enhancer"), &json!(false)));

    cluster.run_until(at(14), &prometheus.url());
    updater.update(at(14)).unwrap();
    let unit = &updater.jobs()[0];
    assert_eq!((&unit["basis"], &unit["settled"]), (&json!("measured"), &json!(true)));
    assert_near("its energy", joules(unit).unwrap(), whole_nodes_joules(&job), 0.01);
    let given = unit["total_cost"]["tariff"].as_f64().unwrap();
    assert_near("what the enhancer was given", given, joules(unit).unwrap(), 1e-9);
}

#[test]
fn an_operator_adds_breaks_and_mends_an_enhancer_while_the_server_runs() {
    let begin = jiff::Timestamp::now().as_second() * 1000 - 6 * MINUTE;
    // They are running, so the scheduler reports them however long the steps below take.
    let jobs =
        [(1, 0), (3, 1)].map(|(id, node)| Job::new(id, node, begin + MINUTE..begin + 600 * MINUTE));
    let cluster = Cluster::new("alpha", 2, begin, jobs.into());
    let config = json!({
        "server": {"data": {"update_interval": "1s"}},
        "clusters": [{"id": "hpc", "manager": "slurm", "cli": {"path": cluster.slurm.path()}}],
    });
    let updater = Updater::with_config(&config);
    let enhancer = |arguments: &[&str]| {
        let mut command = joulebook_tests::binaries::joulebook();
        command.arg("enhancer").args(arguments).arg("--config.file").arg(updater.config_file());
        command
    };
    cluster.show_jobs_as_of(begin);
    let address = net::free_address();
    let mut server =
        Daemon::start(updater.command("serve").arg(format!("--web.listen-address={address}")));
    let value =
        |name: &str, labels: &[(&str, &str)]| Scrape::fetch(address).ok()?.sum(name, labels);
    let is_up = |kind| value("joulebook_source_up", &[("kind", kind)]);
    server.wait_until("it runs", || is_up("cluster") == Some(1.0));
    assert_eq!(is_up("enhancers"), None);

    updater.configure(&enhanced(config.clone(), &[json!({"id": "rule", "enhancer": "none"})]));
    server.signal(Signal::HUP);
    server.wait_until("it has refused the file", || is_up("reload") == Some(0.0));
    write_rule(&updater, r#""Cost":"free""#);
    updater.configure(&enhanced(config, &[rule()]));
    server.signal(Signal::HUP);
    server.wait_until("it has reloaded", || is_up("enhancers") == Some(1.0));

    cluster.show_jobs_as_of(begin + 5 * MINUTE);
    let failing = || value("joulebook_enhancer_failing_runs", &[("enhancer", "rule")]);
    server.wait_until("the enhancer has failed", || failing() == Some(2.0));
    let list = stdout_of(&mut enhancer(&["list"]));
    assert!(list.contains("fails on 2 of hpc's runs") && list.contains("`Cost` is not"), "{list}");
    assert!(error_of(&mut enhancer(&["test", "rule"])).contains("enhancer rule failed on job"));

    write_rule(&updater, r#""Cost":2,"app":"namd""#);
    server.wait_until("the mended file is in use", || failing().is_none());
    assert!(server.stop(Signal::TERM).success());
    let groups = stdout_of(updater.command("jobs").args(["--group-by=Cust_app", "--json"]));
    let groups: Value = serde_json::from_str(&groups).unwrap();
    assert_eq!(groups[0]["group"], json!({"Cust_app": "namd"}));
    assert_eq!(groups[0]["tariff_cost"][""], 4.0);

    let before = std::fs::read(updater.database()).unwrap();
    write_rule(&updater, r#""Cost":3,"app":"namd""#);
    let trial = stdout_of(&mut enhancer(&["test", "rule", "--job", "3"]));
    let rows: Vec<Vec<&str>> = trial.lines().map(|row| row.split_whitespace().collect()).collect();
    assert_eq!(rows[1], ["hpc", "3", "Cost", "2.0", "3.0"]);
    assert!(std::fs::read(updater.database()).unwrap() == before);
    assert!(stdout_of(&mut enhancer(&["list"])).contains("not run yet"));
    assert_eq!(stdout_of(&mut enhancer(&["history"])).lines().count(), 2);
    assert!(stdout_of(&mut enhancer(&["history", "rule", "1"])).contains(r#""Cost":2,"#));
}
