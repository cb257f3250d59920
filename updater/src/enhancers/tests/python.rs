//! The `python` host, with real pandas and pydantic.

use joulebook_common::testing::cannot_run;
use serde_json::json;

use super::*;

const INTERPRETER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/python/bin/python3");

/// Each of `entries` is the rest of a `python` enhancer's.
fn site(entries: &[&str]) -> Option<Site> {
    if !std::path::Path::new(INTERPRETER).exists() {
        cannot_run("`make install-test-tools` has not installed pandas");
        return None;
    }
    let entry = |rest| format!("enhancer: python, interpreter: {INTERPRETER}, {rest}");
    let entries: Vec<String> = entries.iter().map(entry).collect();
    let site = Site::new(&entries.iter().map(String::as_str).collect::<Vec<_>>());
    site.write("in_place.py", include_str!("in_place.py"));
    site.write("with_params.py", include_str!("with_params.py"));
    Some(site)
}

#[test]
fn classes_that_edit_the_table_run_in_order() {
    let entries = ["ShapeEnhancer", "EnhancerOfPower"]
        .map(|name| format!("path: in_place.py, class: {name}"));
    let Some(site) = site(&[&entries[0], &entries[1]]) else { return };
    let limited = Run { time_limit: Some(std::time::Duration::from_secs(3 * 3600)), ..run(1) };
    site.record(&[limited, run(2)]);
    let batch = site.dry_run();
    let log: Vec<_> = batch.log.iter().map(|(_, line)| line).collect();
    assert_eq!(log, ["INFO shaping 2 jobs", "printed"]);
    site.store().write(|writer| writer.put_batch(&batch)).unwrap();

    let units = site.units();
    assert_eq!(
        units[0]["custom"],
        json!({"Cust_limit_hours": 3, "Cust_weekday": "Monday", "Cust_weekend": false})
    );
    assert!(units[1]["custom"]["Cust_limit_hours"].is_null());
    assert_eq!(units[0]["tags"]["partition"], "CPU");
    assert_eq!(
        units[0]["enhancers"][0],
        json!({"id": "e0", "version": 1, "declared_version": "2.1"})
    );
    // 500 W for two hours.
    assert_eq!(units[0]["it_energy_kwh"], json!({"enhancer": 1.0}));
    assert_near(&units[0]["emissions_gms"], 150.0);
}

#[test]
fn a_data_enhancer_gets_its_parameters_and_may_reorder_the_jobs() {
    let Some(site) = site(&["path: with_params.py, params: {core_hour: 0.25, api_token: hunter2}"])
    else {
        return;
    };
    // As an editor on Windows saves it.
    site.write(
        "with_params.py",
        &format!("\u{feff}{}", include_str!("with_params.py").replace('\n', "\r\n")),
    );
    let wide = Run { allocation: Allocation { cpus: 10, ..run(2).allocation }, ..run(2) };
    site.record(&[run(1), wide, Run { project: "teaching-1".into(), ..run(3) }]);
    let batch = site.dry_run();
    assert!(batch.log[0].1.ends_with("api_token='<secret>'"), "{:?}", batch.log);
    site.store().write(|writer| writer.put_batch(&batch)).unwrap();

    let units = site.units();
    assert_eq!([0, 1, 2].map(|run| &units[run]["total_cost"]["tariff"]), [2.0, 5.0, 0.0]);
    assert_eq!(
        (&units[0]["currency"], &units[0]["custom"]),
        (&json!("EUR"), &json!({"Cust_span": 7200}))
    );
    assert!(site.stores("class Charge(DataEnhancer):\n") && !site.stores("hunter2"));
}

#[test]
fn a_file_that_cannot_be_used_says_why() {
    for (entry, cause) in [
        ("path: in_place.py", "`class` must be one of ShapeEnhancer, EnhancerOfPower"),
        ("path: with_params.py, params: {corehour: 1}", "no parameter `corehour`, only core_hour"),
        ("path: with_params.py, params: {api_token: much-too-long-a-token}", "`api_token`: String"),
        ("path: broken.py", "SyntaxError"),
        ("path: absent.py", "cannot read"),
    ] {
        let Some(site) = site(&[entry]) else { return };
        site.write("broken.py", "class Enhancer\n");
        let error = site.check().unwrap_err();
        assert!(error.contains(cause) && !error.contains("much-too"), "{error}");
    }
}

#[test]
fn each_job_that_breaks_an_enhancer_fails_alone() {
    let Some(site) = site(&["path: frail.py"]) else { return };
    site.write(
        "frail.py",
        "class Enhancer:\n\
         \x20 def run(self, data):\n\
         \x20   [int(text) for text in data['Comment']]\n\
         \x20   data['Cost'] = 6 / data['Comment'].astype(int)\n\
         \x20   return data[data['Comment'] != '5']\n",
    );
    let comments = ["2", "two", "0", "5", "3"];
    let runs = (1..).zip(comments).map(|(id, text)| Run { comment: text.into(), ..run(id) });
    site.record(&runs.collect::<Vec<_>>());
    let outcomes = site.dry_run().outcomes;
    assert_eq!([0, 4].map(|run| outcomes[run].result().unwrap().cost), [Some(3.0), Some(2.0)]);
    for (run, cause) in [(1, "'two' (frail.py, line 3)"), (2, "`Cost` is not"), (3, "0 of 1 jobs")]
    {
        let failure = outcomes[run].failure.as_ref().unwrap();
        assert!(failure.cause.contains(cause), "{failure:?}");
    }
}
