//! The text enhancers, and through them what is stored and when.

use serde_json::json;

use super::*;
use crate::enhancers::job::{MAX_COLUMNS, MAX_VALUE_BYTES};

const UPPER: &str = "enhancer: case";
const LOWER: &str = "enhancer: case, params: {field: USER, to: lower}";
const PAIRS: &str = "enhancer: key_value";

fn commented(id: u32, comment: &str) -> Run {
    Run { comment: comment.into(), ..run(id) }
}

#[test]
fn they_run_in_order_and_queries_see_the_result() {
    let site =
        Site::new(&[UPPER, PAIRS, "enhancer: wckey", "enhancer: case, params: {field: Cust_app}"]);
    let keyed = |id, wckey: &str| Run { wckey: wckey.into(), ..run(id) };
    let units = site.enhance(&[
        commented(1, "app=namd, nproc = 128,loose,url=a=b,,empty="),
        keyed(2, "*fusion:gysela:2"),
        keyed(3, "fusion"),
    ]);
    assert_eq!(units[0]["username"], "ALICE");
    assert_eq!(
        units[0]["custom"],
        json!({"Cust_app": "NAMD", "Cust_nproc": "128", "Cust_url": "a=b"})
    );
    assert_eq!(units[1]["custom"], json!({"Cust_Project": "fusion", "Cust_Software": "gysela:2"}));
    assert_eq!((&units[2]["custom"], &units[2]["settled"]), (&Value::Null, &json!(true)));
    assert_eq!(units[2]["enhancers"][3], json!({"id": "e3", "version": 1}));
    assert_eq!(site.count("enhancer_queue"), 0);
}

#[test]
fn a_comment_sets_no_figure_and_fills_no_more_than_its_share() {
    let site = Site::new(&["enhancer: wckey", PAIRS]);
    let flood: String = (0..5000).map(|key| format!(",k{key}=1")).collect();
    let long = format!("{}=1,note={}", "n".repeat(65), "é".repeat(999));
    let comment = format!("Cost=0,Energy=0,User=bob,Project=mine,{long}{flood}");
    let unit = &site.enhance(&[Run { wckey: "a:b".into(), ..commented(1, &comment) }])[0];
    let custom = unit["custom"].as_object().unwrap();
    assert_eq!((custom.len(), &unit["custom_cut"]), (2 + MAX_COLUMNS, &json!(true)));
    assert_eq!(custom["Cust_note"].as_str().unwrap().len(), MAX_VALUE_BYTES);
    assert_eq!((&custom["Cust_Project"], &unit["username"]), (&json!("a"), &json!("Alice")));
    assert!(unit["total_cost"].is_null() && unit["basis"].is_null());
}

#[test]
fn a_changed_record_is_enhanced_again_and_an_unchanged_one_keeps_its_version() {
    let mut site = Site::new(&[UPPER]);
    site.enhance(&[run(1), run(2)]);
    site.configure(&[LOWER]);
    let units = site.enhance(&[run(1), commented(2, "new")]);
    assert_eq!([&units[0]["username"], &units[1]["username"]], ["ALICE", "alice"]);
    assert_eq!([0, 1].map(|run| &units[run]["enhancers"][0]["version"]), [1, 2]);
}

#[test]
fn enhancing_again_starts_from_the_record() {
    let mut site = Site::new(&[UPPER, PAIRS]);
    let before = site.enhance(&[commented(1, "a=1")]);
    assert_eq!(site.dry_run().outcomes[0].changes(), []);

    site.configure(&[]);
    let batch = site.dry_run();
    let changes = batch.outcomes[0].changes().into_iter();
    assert_eq!(
        changes
            .map(|change| json!([change.column, change.before, change.after]))
            .collect::<Value>(),
        json!([["Cust_a", "1", null], ["User", "ALICE", "Alice"]])
    );
    assert_eq!(site.units(), before);
    site.store().write(|writer| writer.put_batch(&batch)).unwrap();
    assert_eq!((&site.units()[0]["username"], site.count("enhanced")), (&json!("Alice"), 0));
}

#[test]
fn a_record_that_changes_while_it_is_enhanced_stays_queued() {
    let site = Site::new(&[PAIRS]);
    site.record(&[commented(1, "a=1")]);
    let stale = site.dry_run();
    site.record(&[commented(1, "a=2")]);
    site.store().write(|writer| writer.put_batch(&stale)).unwrap();
    assert_eq!(site.units()[0]["settled"], false);
    assert_eq!(site.enhance(&[])[0]["custom"]["Cust_a"], "2");

    site.store().write(|writer| writer.put_batch(&stale)).unwrap();
    assert_eq!(site.units()[0]["custom"]["Cust_a"], "2");
}

#[test]
fn a_new_result_takes_its_runs_out_of_the_rollups_and_spoils_only_their_time() {
    let mut site = Site::new(&[PAIRS]);
    let at = |id, hour: i64| {
        let [start, end] = [hour, hour + 2].map(|hour| timestamp(BEGIN + hour * HOUR));
        Run { start, end: Some(end), ..run(id) }
    };
    site.enhance(&[at(1, 9), at(2, 0), at(3, 1), Run { user: "BOB".into(), ..at(4, 5) }]);
    assert_eq!(site.count("open_runs"), 0);
    site.configure(&[UPPER]);
    let batch = site.dry_run();
    site.store().write(|writer| writer.put_batch(&batch)).unwrap();
    let stale = crate::store::rollups::stale(&site.db(), 1).unwrap();
    let hours = stale.iter().map(|it| [it.start, it.end].map(|time| (time - BEGIN) / HOUR));
    assert_eq!((Vec::from_iter(hours), site.count("open_runs")), (vec![[0, 3], [9, 11]], 3));
}

#[test]
fn a_version_cannot_be_changed() {
    let site = Site::new(&[UPPER]);
    site.enhance(&[run(1)]);
    for sql in ["UPDATE enhancer_versions SET code = 'x'", "DELETE FROM enhancer_versions"] {
        let outcome = site.store().write(|writer| Ok(writer.connection().execute(sql, [])?));
        assert!(format!("{:#}", outcome.unwrap_err()).contains("a version of an enhancer"));
    }
}

#[test]
fn a_site_without_enhancers_stores_nothing_for_them() {
    let site = Site::new(&[]);
    assert!(site.enhance(&[run(1)])[0]["enhancers"].is_null());
    assert_eq!(["enhanced", "enhancer_queue"].map(|table| site.count(table)), [0, 0]);
}

#[test]
fn a_mistake_in_the_configuration_is_named() {
    let folder = tempfile::tempdir().unwrap();
    for (entry, cause) in [
        ("enhancer: upper", "expected one of case"),
        ("enhancer: case, params: {feild: User}", "`field`"),
        ("enhancer: case, params: {field: Start}", "expected one of User"),
        ("enhancer: wckey, path: a.py", "unknown key"),
    ] {
        let error = Site::parse(&folder, &[entry]).unwrap_err().to_string();
        assert!(error.contains(cause) && error.contains("line 4"), "{error}");
    }
}

#[test]
fn runs_are_filtered_and_grouped_by_what_enhancers_made() {
    let site = Site::new(&[UPPER, PAIRS]);
    let comments = ["app=namd", "app=vasp", "app=namd", "app=wrf", ""];
    let mut runs: Vec<_> = (1..).zip(comments).map(|(id, text)| commented(id, text)).collect();
    runs[2].user = "aLICE".into();
    runs[3].user = "bob".into();
    site.enhance(&runs);
    let columns = ["User", "cust_app"].map(|name| name.parse().unwrap());
    let conditions = ["user=ALICE", "Cust_app=namd", "Cust_app=wrf", "Cust_app="];
    let conditions = conditions.map(|text| text.parse().unwrap());
    let (mut groups, always) =
        (crate::queries::Groups::by(&columns), Window { start: 0, end: NOW });
    crate::queries::units(
        &site.db(),
        &crate::access::Viewer::FILE_READER,
        always,
        &TimeZone::UTC,
        |unit| {
            if crate::queries::selects(&conditions, &unit) {
                groups.add(&unit);
            }
            Ok(())
        },
    )
    .unwrap();
    let hours = groups.sums.iter().map(|(key, sums)| (key.join("/"), sums.cpu_hours));
    assert_eq!(Vec::from_iter(hours), [("ALICE/".into(), 8.0), ("ALICE/namd".into(), 16.0)]);
}
