//! `joulebook import`, and what `check` says of CEEMS's rules.

use std::fs;
use std::ops::Range;

use joulebook_tests::ceems_database::{CeemsDatabase, GRAMS_PER_KWH};
use joulebook_tests::cluster::{Cluster, DAY, Job, MINUTE, Millis, whole_nodes_joules};
use joulebook_tests::process::{error_of, stdout_of};
use joulebook_tests::prometheus::Prometheus;
use joulebook_tests::updater::{PUE, Updater, joules};
use joulebook_tests::{assert_near, binaries};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::updater_books::{BEGIN, at, number};

/// An hour, on a day before the books begin.
fn days_ago(days: i64) -> Range<Millis> {
    let start = BEGIN - days * DAY - 600 * MINUTE;
    start..start + 60 * MINUTE
}

pub fn import(updater: &Updater, source: &CeemsDatabase) -> std::process::Command {
    let mut command = binaries::joulebook();
    command
        .args(["import", "ceems"])
        .arg(source.path())
        .arg("--config.file")
        .arg(updater.config_file());
    command
}

pub fn comparison(updater: &Updater, source: &CeemsDatabase) -> Value {
    serde_json::from_str::<Value>(&stdout_of(import(updater, source).arg("--json"))).unwrap()[0]
        .take()
}

fn without_engine() -> Updater {
    let mut config =
        Updater::config(BEGIN, "http://127.0.0.1:1", &[("hpc", "/nonexistent".as_ref())]);
    config["clusters"][0]["updaters"] = json!([]);
    Updater::with_config(&config)
}

/// Every month's usage, in one row.
pub fn usage(updater: &Updater) -> joulebook::queries::usage::Row {
    use joulebook::queries::usage::{EVER, Question, usage};
    let db = joulebook::store::open_for_reading(updater.database().parent().unwrap()).unwrap();
    let question = Question::new(EVER, jiff::tz::TimeZone::UTC);
    usage(&db, &joulebook::access::Viewer::FILE_READER, &question).unwrap().rows.remove(0)
}

#[test]
fn both_schemas_come_over_whole_and_once_and_the_source_is_untouched() {
    for schema in [9, 10] {
        let source = CeemsDatabase::new(schema);
        source.add(
            [
                (1, days_ago(90), 7.0),
                (8, days_ago(90), 5.0),
                (1, days_ago(3), 2.0),
                (2, days_ago(2), 0.0),
            ],
            false,
        );
        source.add([(3, days_ago(1), 4.0)], true);
        source.execute(&format!("DELETE FROM units WHERE started_at_ts < {}", BEGIN - 30 * DAY));
        if schema == 10 {
            source.execute(r#"UPDATE units SET max_custom_stats = '{"swap":9}' WHERE uuid = '1'"#);
        }
        let (bytes, updater) = (fs::read(source.path()).unwrap(), without_engine());

        let table = stdout_of(&mut import(&updater, &source));
        assert!(
            table.contains("6.000") && table.contains("12.000") && table.contains("agree"),
            "{table}"
        );
        let units = updater.jobs();
        let again = comparison(&updater, &source);
        assert_eq!(updater.jobs(), units);
        assert_eq!(
            (&again["imported"]["joulebook"]["runs"], &again["deleted"]["joulebook"]["runs"]),
            (&json!(3), &json!(2))
        );
        assert_eq!(fs::read(source.path()).unwrap(), bytes);
        assert_eq!(source.folder().read_dir().unwrap().count(), 1);

        let [first, unmeasured, unfinished] = &units[..] else { panic!("{units:?}") };
        assert!(units.iter().all(|unit| unit["imported"] == true));
        assert_eq!(
            (&first["basis"], &first["name"], &first["tags"]["partition"]),
            (&json!("imported"), &json!("old-1"), &json!("main"))
        );
        assert_near("its energy without PUE", joules(first).unwrap(), 2.0 * 3.6e6 / PUE, 1e-6);
        assert_eq!(first["total_cpu_emissions_gms"]["owid_total"], 2.0 * GRAMS_PER_KWH);
        assert_eq!(first["avg_cpu_usage"]["global"], 80.5);
        assert_eq!(first["max_custom_stats"]["swap"].as_f64(), (schema == 10).then_some(9.0));
        assert_eq!(
            (joules(unmeasured), &first["total_gpu_energy_usage_kwh"]),
            (None, &Value::Null)
        );
        assert_eq!(unfinished["elapsed"], "01:00:00");

        let all = usage(&updater);
        assert_eq!((all.runs, all.hours), (5, 5.0));
        assert_near("all energy", all.energy_kwh.unwrap(), 18.0, 1e-6);
        assert_near("all emissions", all.emissions_gms.unwrap(), 18.0 * GRAMS_PER_KWH, 1e-6);
    }
}

#[test]
fn our_own_readings_stand_and_ceems_fills_only_the_time_before_them() {
    let Some(prometheus) = Prometheus::receiving() else { return };
    // The books begin half way through the first job.
    // CEEMS saw the third only from 10 minutes before that.
    let jobs = vec![
        Job::new(1, 0, at(-20)..at(20)),
        Job::new(2, 0, at(21)..at(29)),
        Job::new(3, 1, at(-24)..at(20)),
    ];
    let mut cluster = Cluster::new("alpha", 2, at(-25), jobs.clone());
    cluster.run_until(at(50), &prometheus.url());
    let source = CeemsDatabase::new(9);
    source.add([(1, at(-20)..at(10), 3.0)], true);
    source.add([(2, at(21)..at(29), 9.0)], false);
    source.add([(3, at(-10)..at(10), 4.0)], true);
    source.execute(&format!(
        "UPDATE units SET started_at_ts = {}, elapsed = '00:34:00' WHERE uuid = '3'",
        at(-24)
    ));

    for imports_first in [true, false] {
        let updater = Updater::new(BEGIN, &prometheus.url(), &[("hpc", cluster.slurm.path())]);
        if imports_first {
            stdout_of(&mut import(&updater, &source));
        }
        updater.update(at(50)).unwrap();
        if !imports_first {
            assert_eq!(comparison(&updater, &source)["overlapping"]["ceems"]["energy_kwh"], 16.0);
        }
        let units = updater.jobs();
        let [older, across, ours] = &units[..] else { panic!("{units:?}") };
        assert_near(
            "half of CEEMS's",
            number(&older["it_energy_kwh"]["imported"]),
            2.0 / PUE,
            0.01,
        );
        assert_eq!(
            (&across["basis"], &across["state"]),
            (&json!("partly imported"), &json!("COMPLETED"))
        );
        // 20 of CEEMS's 30 minutes.
        assert_near(
            "its first half",
            number(&across["it_energy_kwh"]["imported"]),
            2.0 / PUE,
            0.01,
        );
        assert_near(
            "its second",
            number(&across["it_energy_kwh"]["rapl"]) * 3.6e6,
            whole_nodes_joules(&jobs[0]) / 2.0,
            0.01,
        );
        assert_near("the other", joules(ours).unwrap(), whole_nodes_joules(&jobs[1]), 0.01);
        assert_eq!((&ours["basis"], &ours["name"]), (&json!("measured"), &json!("job-2")));
        let kwh = units.iter().filter_map(joules).sum::<f64>() / 3.6e6 * PUE;
        assert_near("the reports' energy", usage(&updater).energy_kwh.unwrap(), kwh, 1e-6);
    }
}

#[test]
fn a_unit_that_ceems_deletes_or_we_cannot_read_at_first_is_still_booked_once() {
    let (source, updater) = (CeemsDatabase::new(9), without_engine());
    source.add([(1, days_ago(29), 7.0), (2, days_ago(20), 3.0), (3, days_ago(2), 2.0)], false);
    source.execute("UPDATE units SET tags = '{' WHERE uuid = '2'");
    error_of(&mut import(&updater, &source));
    source.execute("UPDATE units SET tags = '{}'; DELETE FROM units WHERE uuid = '1'");
    stdout_of(&mut import(&updater, &source));
    let all = usage(&updater);
    assert_eq!(all.runs, 3);
    assert_near("all energy", all.energy_kwh.unwrap(), 12.0, 1e-6);
}

#[test]
fn a_log_that_was_copied_without_its_index_is_read_and_left_as_it_is() {
    let (source, copy) = (CeemsDatabase::new(9), CeemsDatabase::new(9));
    let running = rusqlite::Connection::open(source.path()).unwrap();
    running.execute_batch("SELECT * FROM units").unwrap();
    source.add([(1, days_ago(3), 2.0)], false);
    let files = ["ceems.db", "ceems.db-wal"];
    for name in files {
        fs::copy(source.folder().join(name), copy.folder().join(name)).unwrap();
    }
    for database in [&source, &copy] {
        let contents = || files.map(|name| fs::read(database.folder().join(name)).unwrap());
        let before = contents();
        assert_eq!(comparison(&without_engine(), database)["imported"]["ceems"]["energy_kwh"], 2.0);
        assert!(before == contents() && !before[1].is_empty());
    }
    assert_eq!(copy.folder().read_dir().unwrap().count(), 2);
}

#[test]
fn what_cannot_be_imported_is_named_and_the_rest_is_in() {
    let updater = without_engine();
    assert!(error_of(&mut import(&updater, &CeemsDatabase::new(8))).contains("it has schema 8"));
    let source = CeemsDatabase::new(9);
    source.add([(1, days_ago(3), 2.0), (2, days_ago(2), 1.0)], false);
    source.execute("UPDATE units SET cluster_id = 'old'; DELETE FROM daily_usage; UPDATE units SET tags = '{' WHERE uuid = '1'");
    assert!(error_of(&mut import(&updater, &source)).contains(r#"no cluster "old""#));
    let complaint = error_of(import(&updater, &source).arg("--cluster=old=hpc"));
    assert!(
        complaint.contains("its tags is no JSON object") && complaint.contains("1 units"),
        "{complaint}"
    );
    assert_eq!(updater.jobs().len(), 1);
}

#[test]
fn the_pue_and_country_are_carried_over_from_the_rules_and_both_sets_may_not_run() {
    let folder = TempDir::new().unwrap();
    let theirs = folder.path().join("cpu.rules");
    let rule = |name: &str, expression: &str| json!({"record": name, "expr": expression});
    let rules = [
        rule(
            "instance:ceems_ipmi_dcmi_power_current_watts:pue",
            "1.4 * ceems_ipmi_dcmi_power_current_watts",
        ),
        rule(
            "uuid:ceems_host_power_watts:pue",
            "0.9 * instance:ceems_ipmi_dcmi_power_current_watts:pue",
        ),
        rule(
            "uuid:ceems_host_emissions_g_s:pue",
            r#"uuid:ceems_host_power_watts:pue * on () group_left ceems_emissions_gCo2_kWh{country_code="DK"}"#,
        ),
    ];
    fs::write(&theirs, json!({"groups": [{"name": "cpu", "rules": rules}]}).to_string()).unwrap();
    let check = |rule_files: Value, sites: &str| {
        let engine = Prometheus::with_config(&json!({"rule_files": rule_files}))?;
        let config = folder.path().join("config.yml");
        let text = format!(
            "clusters: {{id: a, manager: local, updaters: p}}\nupdaters: {{id: p, web: {{url: '{}'}}}}{sites}",
            engine.url()
        );
        fs::write(&config, text).unwrap();
        let output =
            binaries::joulebook().args(["check", "--config.file"]).arg(config).output().unwrap();
        String::from_utf8(output.stdout)
            .unwrap()
            .lines()
            .find(|line| line.contains("rules of p"))
            .map(String::from)
    };
    let Some(forgotten) = check(json!([theirs]), "") else {
        return assert!(Prometheus::receiving().is_none());
    };
    assert!(
        forgotten.starts_with("FAILED") && forgotten.contains("the PUE 1.4 and the country DK"),
        "{forgotten}"
    );
    let sites = stdout_of(binaries::joulebook().args(["import", "ceems-rules"]).arg(folder.path()));
    assert!(check(json!([theirs]), &sites).unwrap().starts_with("ok"));
    let ours = binaries::workspace().join("rules/joulebook.rules.yml");
    assert!(check(json!([theirs, ours]), &sites).unwrap().contains("unload one set"));
    assert_eq!(check(json!([ours]), ""), None);
}
