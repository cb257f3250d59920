use std::time::Duration;

use super::*;
use crate::tariffs::Item;

#[test]
fn the_three_tiers_of_okas_example_and_a_free_node_failure() {
    let books = Books::new(json!([{"rules": [
        {"state": ["node_fail", "CANCELLED"], "free": true},
        {"core_hour": 0.02},
        {"account": "contract_fusion_.*", "core_hour": 0.01},
        {"partition": "gpu", "gpu_hour": 0.04},
    ]}]));
    let start = at("01-30T12:00");
    let on_gpus = |id, project| {
        let mut run = Run { partition: "gpu".into(), ..run(id, project, start, 3) };
        run.allocation.gpus = 4;
        run
    };
    books.add(&[
        run(1, "lab", start, 3),
        run(2, "contract_fusion_a", start, 3),
        on_gpus(3, "no_contract_fusion_a"),
        on_gpus(4, "contract_fusion_b"),
        Run { state: "NODE_FAIL".into(), ..on_gpus(5, "lab") },
        Run { state: "CANCELLED by 7".into(), ..on_gpus(6, "lab") },
        Run { suspended: Duration::from_hours(2), ..run(7, "lab", start, 3) },
    ]);
    assert_eq!(books.charges(), [0.6, 0.3, 1.08, 0.78, 0.0, 0.0, 0.2].map(Some));
    let rules = Vec::from_iter(books.units()["4"].charges.iter().map(|of| of.reason.rule.clone()));
    assert_eq!(
        rules,
        ["account contract_fusion_.*", "partition gpu"].map(|name| Some(name.into()))
    );
}

#[test]
fn every_rate_applies_and_what_is_unknown_is_no_zero() {
    let books = Books::new(json!([{"rules": [
        {"qos": "normal", "gib_hour": 0.001, "node_hour": 1, "kwh": 0.1},
        {"gpu_type": "h100", "reservation": ".*", "node_hour": 5},
    ]}]));
    let normal = |id| Run { qos: "normal".into(), ..run(id, "lab", at("01-30T12:00"), 2) };
    let mut runs =
        [normal(1), normal(2), normal(3), normal(4), run(5, "lab", at("01-30T12:00"), 2)];
    runs[0].allocation.gpu_type = "a100,h100".into();
    runs[1].allocation.gpu_type = "a100,h100".into();
    runs[1].reservation = "course".into();
    runs[2].allocation.memory_bytes = None;
    books.add(&runs);
    runs[..3].iter().for_each(|run| books.measure(run, "n1", 8.0));
    assert_eq!(books.charges(), [Some(3.04), Some(11.04), None, None, None]);

    let [statement] = &books.try_close("01", false).unwrap()[..] else { panic!("one project") };
    let notes = Vec::from_iter(statement.notes.iter().map(|note| (note.item, note.quantity)));
    let missing = [Item::NoRule, Item::NoMemory, Item::NoRatedEnergy, Item::NoEnergy];
    assert_eq!(notes, missing.map(|item| (item, 1.0)));
    assert_eq!(
        (&*statement.totals[0].amount, &*statement.not_charged[0].amount),
        ("19.12", "24.00")
    );
}

#[test]
fn a_change_splits_a_run_and_leaves_the_past_alone() {
    let mut books = Books::new(json!([
        {"from": "2026-01-31", "rules": [{"core_hour": 1, "kwh": 1}]},
        {"from": "2026-02-01", "rules": [{"core_hour": 2, "kwh": 2}]},
    ]));
    books.add_measured(&run(1, "lab", at("01-31T23:00"), 4), 3.2);
    books.add(&[run(2, "lab", at("01-30T12:00"), 1)]);
    assert_eq!(books.charges(), [Some(11.0 + 66.0), None]);

    books.settings["tariffs"] = json!([{"rules": [{"core_hour": 100}]}]);
    books.update(at("02-02T01:00"));
    books.update(at("02-02T03:00"));
    books.add_measured(&run(3, "lab", at("02-02T00:00"), 2), 0.0);
    assert_eq!(books.charges(), [Some(77.0), None, Some(20.0 + 1000.0)]);
}

#[test]
fn a_tariff_that_would_mislead_is_refused() {
    let mut books = Books::new(json!([]));
    for (rules, cause) in [
        (json!([{"account": "lab_*", "core_hour": 1}]), "write `.*`"),
        (json!([{"account": "a)|(b", "core_hour": 1}]), "regular expression"),
        (json!([{"core_hours": 1}]), "`core_hour`"),
        (json!([{"core_hour": -1}]), "a rate from 0"),
        (json!([{"qos": "low"}]), "expected a rate"),
        (json!([{"free": true, "kwh": 1}]), "has no rates"),
        (json!([{"kwh": 1}, {"kwh": 2}]), "an earlier rule"),
        (json!([]), "1 to 10000 rules"),
    ] {
        books.settings["tariffs"] = json!([{"rules": rules}]);
        let error = books.try_config().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    books.settings["tariffs"] = json!([{"rules": {"kwh": 1}}, {"rules": {"kwh": 2}}]);
    assert!(books.try_config().unwrap_err().to_string().contains("its own `from`"));
    books.settings["sites"] = json!([]);
    assert!(books.try_config().unwrap_err().to_string().contains("needs a currency"));
}

#[test]
fn closing_warns_of_a_rule_that_fits_no_run() {
    let books = Books::new(json!([{"rules": [
        {"core_hour": 1},
        {"partition": "cpus", "core_hour": 2},
        {"account": "lab", "core_hour": 3},
        {"qos": "low", "free": true},
    ]}]));
    books.add(&[run(1, "lab", at("01-30T12:00"), 1)]);
    assert_eq!(
        books.dry_run("01").warnings[1..],
        [
            r#"the rule "partition cpus" fits no run of 2026-01: their `partition` is "cpu""#,
            r#"the rule "qos low" fits no run of 2026-01: none has a `qos`"#,
        ]
    );
}

#[test]
fn a_runs_charges_have_the_electricity_from_before_its_first_tariff() {
    let books = Books::new(json!([{"from": "2026-01-31", "rules": [{"core_hour": 1}]}]));
    books.add_measured(&run(1, "lab", at("01-30T23:00"), 2), 4.0);
    books.add_measured(&run(2, "lab", at("01-30T12:00"), 2), 4.0);
    let parts =
        |unit: &Unit| Vec::from_iter(unit.charges.iter().map(|of| (of.reason.item, of.amount)));
    let expected = vec![(Item::CoreHour, Some(10.0)), (Item::Electricity, Some(2.0))];
    assert_eq!(Vec::from_iter(books.units().values().map(parts)), [expected, Vec::new()]);
}
