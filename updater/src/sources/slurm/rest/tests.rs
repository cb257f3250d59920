use std::io::{self, Read};

use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::sources::slurm::record::Record;
use crate::sources::{Allocation, Run};

/// `None` stands for a record that was rejected.
fn runs(body: impl Read, status: u16) -> Result<Vec<Option<Run>>> {
    let mut runs = Vec::new();
    reply::read(body, StatusCode::from_u16(status)?, "jobs", &mut |found| {
        runs.extend(job::parse(&found).transpose().map(|record| Some(record.ok()?.run)));
        Ok(())
    })?;
    Ok(runs)
}

/// A requeued task of an array, as one version of the API writes it.
fn task(version: u16, id: u32, start: u32, comment: &str) -> Value {
    let wrapped = |number: Option<u32>| match version {
        OLDEST => json!(number),
        _ => json!({"set": number.is_some(), "infinite": false, "number": number.unwrap_or(0)}),
    };
    let (state, exit_code) = match version {
        ..REWORKED => {
            (json!("REQUEUED"), json!({"status": "SIGNALED", "signal": {"signal_id": 9}}))
        }
        _ => (
            json!(["PENDING", "REQUEUED"]),
            json!({"status": ["SIGNALED"], "return_code": wrapped(None), "signal": {"id": wrapped(Some(9))}}),
        ),
    };
    let none = if version == OLDEST { Value::Null } else { json!("") };
    let resource = |kind, name: &Value, count| json!({"type": kind, "name": name, "count": count});
    json!({
        "job_id": id, "nodes": "n[1-2]", "user": none, "association": {"user": "ann"},
        "comment": {"job": comment}, "state": {"current": state}, "exit_code": exit_code,
        "array": {"job_id": 7, "task_id": wrapped(Some(0))},
        "het": {"job_id": 0, "job_offset": wrapped(None)},
        "time": {"submission": 1, "start": start, "end": 0, "suspended": 75, "limit": wrapped(Some(90))},
        "tres": {"allocated": [
            resource("cpu", &none, 4), resource("mem", &none, 400), resource("energy", &none, -2),
            resource("gres", &json!("gpu"), 2), resource("gres", &json!("gpu:a100"), 2),
        ]},
    })
}

/// Gives a byte at a time.
struct Trickle<'a>(&'a [u8]);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.by_ref().take(1).read(buffer)
    }
}

fn any_json() -> impl Strategy<Value = Value> {
    prop_oneof![
        any::<i64>().prop_map(Value::from),
        any::<u64>().prop_map(|number| json!({"set": true, "number": number})),
        any::<f64>().prop_map(Value::from),
        ".{0,6}".prop_map(Value::from),
        Just(json!([null, [], {"type": "mem", "count": u64::MAX}])),
        Just(Value::Null),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_version_gives_the_same_runs_and_no_part_of_a_reply_passes_for_the_whole(
        jobs in prop::collection::vec((1..u32::MAX, 1..u32::MAX, "\\PC{0,8}|[\"\\\\\n|]{4}"), 0..4),
        cut in any::<prop::sample::Index>(),
    ) {
        for version in [OLDEST, 39, REWORKED] {
            let list: Vec<_> = jobs.iter().map(|(id, start, text)| task(version, *id, *start, text)).collect();
            let body = json!({"jobs": list, "errors": []}).to_string().into_bytes();
            let expected = jobs.iter().map(|(id, start, comment)| Some(Run {
                id: id.to_string(),
                display_id: Some("7_0".into()),
                user: "ann".into(),
                comment: comment.clone(),
                submit: jiff::Timestamp::from_second(1).ok(),
                start: jiff::Timestamp::from_second((*start).into()).unwrap(),
                suspended: Duration::from_secs(75),
                time_limit: Some(Duration::from_mins(90)),
                state: "REQUEUED".into(),
                exit_code: "0:9".into(),
                nodes: joulebook_common::hostlist::Hostlist::new("n[1-2]"),
                allocation: Allocation {
                    nodes: 2, cpus: 4, memory_bytes: Some(400 << 20), gpus: 2, gpu_type: "a100".into(), billing: None,
                },
                ..Run::default()
            }));
            prop_assert_eq!(runs(Trickle(&body), 200).unwrap(), expected.collect::<Vec<_>>());
            prop_assert!(runs(&body[..cut.index(body.len())], 200).is_err());
        }
    }

    #[test]
    fn whatever_a_job_holds_the_next_is_read(
        path in prop::sample::select(vec![
            "", "/job_id", "/time", "/time/start", "/time/end", "/time/suspended", "/time/limit",
            "/tres/allocated", "/tres/allocated/0/count", "/state/current", "/nodes", "/array/task_id",
        ]),
        odd in any_json(),
    ) {
        let mut first = task(REWORKED, 1, 5, "");
        *first.pointer_mut(path).unwrap() = odd;
        let body = json!({"jobs": [first, task(REWORKED, 2, 5, "")]}).to_string();
        prop_assert_eq!(runs(body.as_bytes(), 200).unwrap().pop().flatten().unwrap().id, "2");
    }
}

#[test]
fn a_time_of_an_unknown_shape_is_rejected_and_a_comment_of_any_bytes_is_kept() {
    let mut dated = task(REWORKED, 1, 5, "");
    dated["time"]["start"] = json!("2027-01-02T03:04:05");
    let body = json!({"jobs": [dated, task(REWORKED, 2, 5, "caf#")]}).to_string().into_bytes();
    let body: Vec<_> = body.iter().map(|&byte| if byte == b'#' { 0xe9 } else { byte }).collect();
    let comments = runs(&body[..], 200).unwrap().into_iter().map(|run| Some(run?.comment));
    assert!(comments.eq([None, Some("caf\u{fffd}".to_owned())]));
}

#[test]
fn slurms_own_energy_and_sluid_are_taken() {
    let mut found = task(WITH_SLUIDS, 1, 5, "");
    found["tres"]["allocated"][2]["count"] = json!(1500);
    found["original_sluid"] = json!("sEKNKTV3WPV500");
    let Record { run, nodes_energy, .. } = job::parse(&found).unwrap().unwrap();
    assert_eq!(run.alias.as_deref(), Some("sEKNKTV3WPV500"));
    assert_eq!(nodes_energy.map(|energy| energy.joules()), Some(1500.0));
}

#[test]
fn an_error_is_never_taken_for_an_empty_list() {
    let fault = |number, error| {
        json!({"errors": [{"error_number": number, "error": error}], "jobs": []}).to_string()
    };
    assert_eq!(runs(fault(9003, "Nothing found with query").as_bytes(), 200).unwrap(), []);
    for (body, status, cause) in [
        (fault(1007, "Protocol authentication error"), 200, "has the token expired?"),
        (fault(7000, "Unable to connect to database"), 502, "Unable to connect"),
        ("Unable to parse query.".into(), 400, "400 Bad Request"),
        ("<html>Log in</html>".into(), 200, "not Slurm's"),
        (r#"{"errors": []}"#.into(), 200, "no list of jobs"),
    ] {
        let error = runs(body.as_bytes(), status).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn the_newest_known_version_is_chosen() {
    let chosen = |versions: &[u16]| {
        let paths: Vec<_> = versions.iter().map(|it| format!("/slurmdb/v0.0.{it}/jobs/")).collect();
        choose_version(paths.iter().map(String::as_str).chain(["/slurm/v0.0.44/jobs"]))
    };
    let offers: [&[u16]; 4] = [&[36, 37, 38], &[43, 46], &[47, 46], &[36, 37]];
    assert_eq!(offers.map(chosen), [Some(38), Some(43), Some(46), None]);
}
