//! `command`, and through it what becomes of every kind of failure.

use joulebook_common::energy::Microjoules;
use joulebook_common::testing::wait_until;
use serde_json::json;

use super::*;
use crate::accounting::MINUTE;

const PROGRAM: &str = "enhancer: command, path: rule";

/// A script that answers each line with its `Row` and `columns`.
fn giving(columns: &str) -> String {
    format!(r#"sed -E 's/^(\{{"Row":[0-9]+).*/\1,{columns}}}/'"#)
}

fn site(script: &str) -> Site {
    let site = Site::new(&[PROGRAM]);
    site.write_program("rule", script);
    site
}

#[test]
fn a_program_that_echoes_its_input_in_any_order_changes_nothing() {
    let site = site("tac");
    let reported = Run { energy: Some(Microjoules(1_234_567_891_000)), ..run(1) };
    site.record(&[reported, run(2), Run { end: None, ..run(3) }]);
    let outcomes = site.dry_run().outcomes;
    assert_eq!(outcomes.len(), 3);
    assert!(outcomes.iter().all(|outcome| outcome.result() == Some(&Default::default())));
    assert_eq!(site.check().map(|found| found.ends_with("rule runs")), Ok(true));
}

#[test]
fn it_sets_fields_cost_and_energy_and_never_the_books() {
    let columns =
        r#""ACCOUNT":"new","Cost":1.5,"Energy":7.2e6,"Allocated_Cores":9,"QOS":null,"n":2.0"#;
    let site = site(&giving(columns));
    // It ended before the books began.
    let old =
        Run { start: timestamp(BEGIN - 9 * HOUR), end: Some(timestamp(BEGIN - HOUR)), ..run(1) };
    let unit = &site.enhance(&[Run { qos: "low".into(), energy: Some(Microjoules(5)), ..old }])[0];
    assert_eq!([&unit["project"], &unit["tags"]["qos"]], ["new", "low"]);
    assert_eq!(unit["allocation"]["cpus"], 4);
    assert_eq!(unit["custom"], json!({"Cust_Allocated_Cores": 9, "Cust_n": 2}));
    assert_eq!([&unit["source"], &unit["basis"]], ["enhancer", "reported"]);
    assert_eq!(
        (&unit["measured_coverage"], &unit["total_cost"]["tariff"]),
        (&json!(0.0), &json!(1.5))
    );
    assert_near(&unit["total_cpu_energy_usage_kwh"]["total"], 3.0);
    assert_near(&unit["emissions_gms"], 300.0);
    assert_near(&unit["total_cost"]["electricity"], 0.6);
    assert_eq!(site.dry_run().outcomes[0].changes(), []);
}

#[test]
fn whatever_goes_wrong_is_named_loses_nothing_and_is_tried_again() {
    for (script, cause) in [
        ("echo out of memory >&2; kill -9 $$".to_owned(), "SIGKILL)): out of memory"),
        ("cat; exit 3".to_owned(), "exit status: 3"),
        ("yes".to_owned(), "it wrote more than 32 MiB"),
        ("true".to_owned(), "it returned 0 of 1 jobs"),
        ("sed p".to_owned(), "it returned a job twice"),
        (r#"cat; echo '{"Row":99}'"#.to_owned(), "it added a job"),
        ("echo hello".to_owned(), "line 1 of its output is no JSON object"),
        (giving(r#""Cost":NaN"#), "is no JSON object"),
        (giving(r#""Cost":"3""#), "`Cost` is not a number"),
        (giving(r#""Cost":1,"COST":2"#), "another spelling"),
        (giving(r#""Energy":-1"#), "`Energy` is not a number from 0"),
        (giving(r#""Power":1e300"#), "`Power` is not a number from 0"),
        (giving(r#""User":7"#), "`User` is not text"),
        (giving(r#""tags":[1]"#), "`tags` is not text, a number or a boolean"),
    ] {
        let site = site(&giving(r#""Cost":1"#));
        site.enhance(&[run(1)]);
        site.write_program("rule", &script);
        site.record(&[Run { energy: Some(Microjoules(3_600_000_000_000)), ..run(1) }]);
        let error = site.update_at(NOW).unwrap_err();
        assert!(error.contains("enhancer e0 failed on job 1") && error.contains(cause), "{error}");
        let unit = &site.units()[0];
        assert_eq!(
            [&unit["it_energy_kwh"]["scheduler"], &unit["total_cost"]["tariff"]],
            [1.0, 1.0]
        );
        assert_eq!((&unit["failing_enhancer"], &unit["settled"]), (&json!("e0"), &json!(false)));

        site.write_program("rule", &giving(r#""Cost":2"#));
        let unit = &site.enhance(&[])[0];
        assert_eq!((&unit["total_cost"]["tariff"], &unit["settled"]), (&json!(2.0), &json!(true)));
        assert_eq!(unit["enhancers"][0]["version"], 2);
    }
}

#[test]
fn a_program_that_hangs_is_ended_with_its_children() {
    let site = Site::new(&["enhancer: command, path: rule, timeout: 1s"]);
    site.write_program("rule", "sleep 600 & echo $! > child; yes noise >&2");
    site.record(&[run(1)]);
    let error = site.update_at(NOW).unwrap_err();
    assert!(error.contains("it timed out: no answer within 1s"), "{error}");
    let child = std::fs::read_to_string(site.path("child")).unwrap_or_default();
    wait_until("the child has ended", || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", child.trim()));
        !status.is_ok_and(|status| !status.contains("zombie"))
    });
}

#[test]
fn one_poisonous_job_holds_up_no_other() {
    let script = format!("tee input | {}; ! grep -q poison input", giving(r#""Cost":1"#));
    let site = site(&script);
    let mut runs: Vec<Run> = (1..=1500).map(run).collect();
    runs[700].comment = "poison".into();
    site.record(&runs);
    assert!(site.update_at(NOW).unwrap_err().contains("enhancer e0 failed on job 701: "));
    assert_eq!(["enhanced", "enhancer_queue"].map(|table| site.count(table)), [1499, 1]);
}

#[test]
fn a_running_job_is_enhanced_as_its_time_grows() {
    let site = site(r#"sed -E 's/^(\{"Row":[0-9]+).*"Core_hours":([0-9.]+).*/\1,"Cost":\2}/'"#);
    site.record(&[Run { end: None, ..run(1) }]);
    for (time, cost) in [(HOUR, 4.0), (HOUR + 30 * MINUTE, 6.0)] {
        site.update_at(BEGIN + time).unwrap();
        assert_eq!(site.units()[0]["total_cost"]["tariff"], cost);
    }
    assert_eq!(site.enhance(&[run(1)])[0]["total_cost"]["tariff"], 8.0);
    assert_eq!(site.count("enhancer_queue"), 0);
}

#[test]
fn secrets_reach_the_program_and_nothing_else() {
    let entry = r#"enhancer: command, path: rule, params: {db: {Password: 'hun"ter2'}, rate: 2},
                   secrets: {pin: swordfish}"#;
    let site = Site::new(&[entry]);
    site.write_program(
        "rule",
        r#"echo "$JOULEBOOK_PARAMS" | tee given >&2; ! grep '"JobID":"2"' -q"#,
    );
    site.record(&[run(2)]);
    let error = site.update_at(NOW).unwrap_err();
    assert!(
        error.contains(r#"{"db":{"Password":"<secret>"},"pin":"<secret>","rate":"2"}"#),
        "{error}"
    );
    let given = std::fs::read_to_string(site.path("given")).unwrap();
    assert_eq!(given.trim(), r#"{"db":{"Password":"hun\"ter2"},"pin":"swordfish","rate":"2"}"#);
    site.write_program("rule", "cat");
    site.enhance(&[]);
    assert!(site.stores(r#""rate":"2""#));
    for secret in ["ter2", "swordfish"] {
        assert!(!site.stores(secret) && !format!("{:?}", site.config).contains(secret));
    }
}
