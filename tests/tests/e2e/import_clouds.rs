//! `joulebook import`, of machines and pods.

use joulebook::sources::{Allocation, Progress, Run};
use joulebook::store::{Store, cursors};
use joulebook_tests::assert_near;
use joulebook_tests::ceems_database::{CeemsDatabase, GRAMS_PER_KWH};
use joulebook_tests::cluster::{DAY, HOUR, Millis};
use joulebook_tests::process::{error_of, stdout_of};
use joulebook_tests::updater::Updater;
use serde_json::{Value, json};

use crate::import::{comparison, import, usage};
use crate::updater_books::{BEGIN, number};

/// 2025-12-10, at midnight.
const FIRST_DAY: Millis = (BEGIN / DAY - 52) * DAY;

/// Nothing answers for it, and a core costs 1 an hour.
fn cloud(manager: &str) -> Updater {
    let nowhere = "http://127.0.0.1:1";
    let extra = match manager {
        "k8s" => json!({"kubeconfig_file": "none"}),
        _ => json!({
            "api_service_endpoints": {"compute": nowhere, "identity": nowhere},
            "auth": {"methods": ["password"], "password": {"user": {"name": "a", "password": "b"}}},
        }),
    };
    let mut config = Updater::config(BEGIN, nowhere, &[]);
    config["sites"][0]["carbon"][0]["per_kwh"] = json!(7.0 * GRAMS_PER_KWH);
    config["clusters"] = json!([{"id": "hpc", "manager": manager, "extra_config": extra}]);
    config["tariffs"] = json!([{"from": "2024-01-01", "rules": [{"core_hour": 1}]}]);
    Updater::with_config(&config)
}

/// One unit that used 10 kWh in 10 hours from CEEMS's first day on, and whose row is then changed.
fn history(manager: &str, vcpus: f64, changes: &str) -> CeemsDatabase {
    let source = CeemsDatabase::new(9);
    source.add([(1, FIRST_DAY..FIRST_DAY + 10 * HOUR, 10.0)], false);
    source.execute(&format!(
        "UPDATE daily_usage SET resource_manager = '{manager}';
         UPDATE units SET resource_manager = '{manager}', allocation = '{}', tags = '{{}}' {changes}",
        json!({"vcpus": vcpus})
    ));
    source
}

fn text(updater: &Updater, command: &str, flags: &[&str]) -> String {
    stdout_of(updater.command(command).args(flags))
}

#[test]
fn a_pod_pays_for_its_part_of_a_core_and_its_statement_has_ceems_emissions() {
    let updater = cloud("k8s");
    stdout_of(&mut import(&updater, &history("k8s", 0.25, "")));
    assert_eq!(usage(&updater).cpu_hours, 2.5);
    let statement = text(&updater, "close", &["--month=2025-12", "--dry-run"]);
    let used = "10.0 kWh with PUE, 500 g CO2e\nCarbon intensity: CEEMS";
    assert!(statement.contains(used), "{statement}");
    assert!(statement.contains("Total: 2.50 EUR"), "{statement}");
    let working: Value =
        serde_json::from_str(&text(&updater, "explain", &["1", "--json"])).unwrap();
    let slots = working[0]["slots"].as_array().unwrap();
    assert_near(
        "its slots",
        slots.iter().map(|it| number(&it["emissions_gms"])).sum(),
        500.0,
        1e-6,
    );
}

#[test]
fn what_began_before_ceems_has_its_energy_and_emissions_in_the_time_that_ceems_saw() {
    let updater = cloud("k8s");
    let older = format!(", started_at_ts = {}", FIRST_DAY - 40 * DAY);
    stdout_of(&mut import(&updater, &history("k8s", 1.0, &older)));
    let december = text(&updater, "usage", &["--month=2025-12", "--json"]);
    let december: Value = serde_json::from_str(&december).unwrap();
    assert_near("its energy", number(&december[0]["energy_kwh"]), 10.0, 1e-6);
    assert_near("its emissions", number(&december[0]["emissions_gms"]), 500.0, 1e-6);
}

#[test]
fn a_machine_pays_only_while_on_and_its_time_before_the_books_last_run_is_kept() {
    // It is far older than CEEMS, and was on for 10 hours: the last 4 of them since a restart.
    let (updater, restart) = (cloud("openstack"), BEGIN - 3 * HOUR);
    let life = format!(", started_at_ts = {}, ended_at_ts = {}", BEGIN - 400 * DAY, BEGIN + HOUR);
    let source = history("openstack", 2.0, &life);
    assert!(error_of(&mut import(&updater, &source)).contains("`joulebook update` first"));

    let time = |millis| jiff::Timestamp::from_millisecond(millis).unwrap();
    let known = Run {
        id: "1".into(),
        start: time(restart),
        end: Some(time(BEGIN + HOUR)),
        allocation: Allocation { nodes: 1, cpus: 2, ..Allocation::default() },
        ..Run::default()
    };
    let store = Store::open(updater.database().parent().unwrap()).unwrap();
    let cluster = store.read(|db| cursors::cluster(db, "hpc")).unwrap().id;
    let progress = Progress { cursor: String::new(), until: time(BEGIN + HOUR) };
    store.write(|writer| writer.put_runs(cluster, &[known])).unwrap();
    store.write(|writer| writer.move_cluster(cluster, &progress)).unwrap();
    drop(store);

    for _ in 0..2 {
        assert_eq!(comparison(&updater, &source)["imported"]["ceems"]["runs"], 1);
        let units = updater.jobs();
        let [earlier, last] = &units[..] else { panic!("{units:?}") };
        assert_eq!(earlier["started_at_ts"], FIRST_DAY);
        for (unit, hours) in [(earlier, 6.0), (last, 4.0)] {
            assert_near(
                "its energy",
                number(&unit["total_cpu_energy_usage_kwh"]["total"]),
                hours,
                1e-5,
            );
            assert_near("its charge", number(&unit["total_cost"]["tariff"]), 2.0 * hours, 1e-6);
        }
        assert_near("all energy", usage(&updater).energy_kwh.unwrap(), 10.0, 1e-5);
    }

    // As retention would.
    let store = Store::open(updater.database().parent().unwrap()).unwrap();
    let sql = "SELECT id FROM runs ORDER BY started";
    let earlier = store.read(|db| Ok(db.query_row(sql, [], |row| row.get(0))?)).unwrap();
    store.write(|writer| writer.expire_run(earlier, "1", &[])).unwrap();
    store.write(|writer| writer.note_expiry(cluster, restart)).unwrap();
    drop(store);
    let last = &comparison(&updater, &source)["imported"]["joulebook"];
    assert_near("what is left", number(&last["energy_kwh"]), 4.0, 1e-5);
}
