use std::time::Duration;

use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::accounting::Window;
use crate::sources::log::runs_in;
use crate::sources::log::tests::{all_of, damaged, seeded};
use crate::sources::{Allocation, Told};

const ZERO: i64 = 1_800_000_000;
const JOB: &str = "user=ada group=lab project=_pbs_project_default jobname=fit queue=workq \
    ctime=1799999990 exec_host=n1/0*4+n2/0*4 Resource_List.walltime=48:00:00";

/// Logged `at` seconds after [`ZERO`], by a server that is seven hours behind UTC.
fn line(at: i64, kind: char, id: &str, text: &str) -> String {
    let clock = Timestamp::constant(ZERO + at - 7 * 3600, 0).strftime("%m/%d/%Y %H:%M:%S");
    format!("{clock};{kind};{id}.server.example.org;{text}\n")
}

fn start(at: i64, id: &str) -> String {
    line(at, 'S', id, &format!("{JOB} start={}", ZERO + at))
}

fn end(kind: char, id: &str, (start, end): (i64, i64), more: &str) -> String {
    line(end, kind, id, &format!("{JOB} start={} end={} {more}", ZERO + start, ZERO + end))
}

/// Each run as its id, its state and its seconds after [`ZERO`].
fn told(lines: &[String]) -> Vec<String> {
    all_of::<Pbs>(&lines.concat()).iter().map(tell).collect()
}

fn tell(run: &Run) -> String {
    let end = run.end.map(|end| (end.as_second() - ZERO).to_string()).unwrap_or_default();
    format!("{} {} {}..{end}", run.id, run.state, run.start.as_second() - ZERO)
}

fn ended(text: &str) -> Run {
    let times = format!("start={ZERO} end={}", ZERO + 60);
    all_of::<Pbs>(&line(60, 'E', "7", &text.replace("TIMES", &times))).remove(0)
}

#[test]
fn a_record_is_a_run() {
    let more = r#"Exit_status=3 resources_used.energy=0.25 resources_used.walltime=00:01:00"#;
    let run = ended(&format!(r#"account="a grant" {JOB} TIMES {more}"#));
    assert_eq!((&*run.id, &*run.user, &*run.project, &*run.name), ("7", "ada", "a grant", "fit"));
    assert_eq!((&*run.state, &*run.exit_code, &*run.partition), ("FAILED", "3:0", "workq"));
    assert_eq!((run.time_limit, run.nodes.as_str()), (Some(Duration::from_hours(48)), "n1,n2"));
    assert_eq!(run.energy, Some(Microjoules(900_000_000_000)));
    assert_eq!(ended(&format!("{JOB} TIMES resources_used.energy=0")).energy, None);
    let on_torque = |joules| ended(&format!("{JOB} TIMES resources_used.energy_used={joules}"));
    assert_eq!([7, 0].map(|joules| on_torque(joules).energy), [Some(Microjoules(7_000_000)), None]);
}

#[test]
fn what_was_held_is_read_in_both_dialects() {
    for (text, expected) in [
        (
            "exec_host=a/0*0 exec_vnode=(a[1]:mem=1gb:ngpus=2:ncpus=24+a[0]:ngpus=2:ncpus=24:mem=1024mb)",
            (1, 48, 4, Some(2 << 30)),
        ),
        (
            "exec_host=a/2+a/3+b/0+a/4 Resource_List.ncpus=1 Resource_List.mem=9mb",
            (2, 4, 0, Some(9 << 20)),
        ),
        (
            "exec_host=a/0-3,6+b/0-7 exec_gpus=a-gpu/0+a-gpu/1 Resource_List.pmem=1kw",
            (2, 13, 2, Some(13 << 13)),
        ),
        ("Resource_List.nodes=2:ppn=28:gpus=1:default+n7:ppn=4", (3, 60, 2, None)),
    ] {
        let Allocation { nodes, cpus, gpus, memory_bytes, .. } =
            ended(&format!("user=ada {text} TIMES")).allocation;
        assert_eq!((nodes, cpus, gpus, memory_bytes), expected, "{text}");
    }
}

#[test]
fn an_arrays_jobs_count_and_the_array_does_not() {
    let lines = ["7[]", "7[0]", "7[12]", "8-3"].map(|id| end('E', id, (0, 9), "Exit_status=0"));
    assert_eq!(
        told(&lines),
        ["7[0] COMPLETED 0..9", "7[12] COMPLETED 0..9", "8[3] COMPLETED 0..9"]
    );
}

#[test]
fn each_start_is_one_run_that_ends_when_it_was_requeued() {
    let last = [start(100, "7"), end('E', "7", (101, 200), "Exit_status=0")];
    for (rerun, first) in [
        (end('R', "7", (0, 30), "Exit_status=-11"), "7 REQUEUED 0..30"),
        (line(40, 'R', "7", ""), "7 REQUEUED 0..40"),
        (line(40, 'Q', "7", "queue=workq"), "7 REQUEUED 0..100"),
    ] {
        let lines = [&[start(0, "7"), rerun], &last[..]].concat();
        assert_eq!(told(&lines), [first, "7 COMPLETED 100..200"]);
        assert_eq!(told(&lines[..3]), [first, "7 RUNNING 100.."]);
    }
}

#[test]
fn a_deleted_job_is_charged_only_while_it_ran() {
    let deleted = line(50, 'D', "7", "requestor=root@server");
    let killed = end('E', "7", (0, 55), "Exit_status=271");
    assert_eq!(told(&[start(0, "7"), deleted.clone()]), ["7 CANCELLED 0..50"]);
    assert_eq!(told(&[start(0, "7"), deleted.clone(), killed.clone()]), ["7 CANCELLED 0..55"]);
    assert_eq!(
        told(&[start(0, "7"), line(9, 'R', "7", ""), deleted.clone(), killed]),
        ["7 REQUEUED 0..9"]
    );
    assert!(told(&[deleted, line(50, 'E', "7", "user=ada start=0 end=1800000050")]).is_empty());
}

#[test]
fn a_record_without_times_is_read_by_the_clock_of_the_latest_start() {
    for shift in [-3600, 3600] {
        let later = line(9000 + shift, 'S', "8", &format!("{JOB} start={}", ZERO + 9000));
        let lines = [start(0, "7"), later, line(9100 + shift, 'R', "7", "")];
        assert_eq!(told(&lines)[0], "7 REQUEUED 0..9100");
    }
}

#[test]
fn a_run_whose_end_is_missing_ends_at_its_limit() {
    let lines = |days: i64| [start(0, "7"), start(days * 86_400, "8")];
    assert_eq!(told(&lines(8))[0], "7 RUNNING 0..");
    assert_eq!(told(&lines(10))[0], "7 LOST 0..172800");
}

#[test]
fn suspensions_and_released_nodes_are_followed() {
    let lines = [
        start(0, "7"),
        line(10, 'z', "7", "resources_used.cput=00:00:09"),
        line(30, 'r', "7", ""),
        line(50, 'c', "7", "user=ada exec_host=n1/0*4"),
        end('E', "7", (0, 100), "Exit_status=0"),
    ];
    let [run] = all_of::<Pbs>(&lines.concat()).try_into().unwrap();
    let life = Window { start: ZERO * 1000, end: (ZERO + 100) * 1000 };
    assert_eq!((run.suspended.as_secs(), run.allocation.cpus), (20, 8));
    assert_eq!(run.resizes.mean(life, 0.0, |held| held.cpus.into()), 6.0);

    let (mut pbs, mut runs) = (Pbs::default(), Vec::new());
    for line in &lines {
        pbs.read_line(line.trim(), &Conventions::default(), &mut runs).unwrap();
        flush(&mut pbs, &mut runs);
    }
    assert_eq!(runs.pop(), Some(run), "when each record is read on its own");
}

#[test]
fn a_users_text_forges_no_owner_time_or_energy() {
    let forged = "user=bob start=5 end=6 resources_used.walltime=1 resources_used.energy=9 \
                  resources_used.energy_used=9 account=x";
    let usage = "resources_used.walltime=00:01:00";
    for text in [
        format!("user=ada account=x {forged} TIMES {usage}"),
        format!("user=ada account='x {forged}' TIMES {usage}"),
        format!("user=ada TIMES {usage} account=x {forged}"),
    ] {
        let run = ended(&text);
        assert_eq!(
            (tell(&run), run.user, run.energy),
            ("7 FAILED 0..60".into(), "ada".into(), None)
        );
    }
    let started = line(0, 'S', "7", &format!("user=ada account=x start=5 user=bob start={ZERO}"));
    assert_eq!(told(&[started]), ["7 RUNNING 0.."]);
}

#[test]
fn only_so_many_starts_are_held_back_and_none_is_lost() {
    let (mut pbs, mut runs) = (Pbs::default(), Vec::new());
    for job in 0..MAX_HELD_BACK + 10 {
        let line = start(0, &job.to_string());
        pbs.read_line(line.trim(), &Conventions::default(), &mut runs).unwrap();
    }
    assert_eq!(runs.len(), 10);
    flush(&mut pbs, &mut runs);
    assert!(runs.iter().map(|run| run.id.parse::<usize>().unwrap()).eq(0..MAX_HELD_BACK + 10));
}

#[test]
fn a_stored_cursor_of_the_first_release_still_loads() {
    let started = json!({"7[2]": {"s": ZERO, "o": 25_200, "l": 60, "h": [2, 8, 0, 1024]}});
    let cursor = json!({"started": started, "latest": ZERO, "offset": 25_200, "uncounted": 1});
    let (mut pbs, mut runs) = (Pbs::deserialize(cursor).unwrap(), Vec::new());
    pbs.read_line(line(9, 'R', "7[2]", "").trim(), &Conventions::default(), &mut runs).unwrap();
    flush(&mut pbs, &mut runs);
    assert!(runs.iter().map(tell).eq(["7[2] REQUEUED 0..9"]));
}

#[test]
fn a_bad_record_says_why() {
    for (text, cause) in [
        ("all.q:n1:lab".to_owned(), "it does not begin with a time"),
        (end('E', "x", (0, 9), ""), "x.server.example.org is no job id"),
        (line(9, 'E', "7", "user=ada start=1800000000"), "it has no end"),
        (line(9, 'E', "7", "user=ada group=l"), "it is cut short"),
    ] {
        let outcome = Pbs::default().read_line(text.trim(), &Conventions::default(), &mut vec![]);
        let error = outcome.unwrap_err().to_string();
        assert!(error.starts_with(cause), "{error}");
    }
}

proptest! {
    #![proptest_config(seeded(96))]

    #[test]
    fn the_runs_do_not_depend_on_when_the_log_was_read_or_read_again(
        jobs in proptest::collection::vec(
            (proptest::collection::vec((1..200_i64, 1..200_i64), 1..4), any::<bool>(), any::<bool>()),
            1..6,
        ),
        pauses in proptest::collection::vec(any::<bool>(), 48),
        again in 0..24_usize,
    ) {
        let (mut lines, mut expected) = (Vec::new(), Vec::new());
        for (job, (starts, is_torque, is_running)) in jobs.into_iter().enumerate() {
            let (id, mut to) = (job.to_string(), 0);
            for (count, (wait, length)) in (1..).zip(&starts) {
                let from = to + wait;
                to = from + length;
                lines.push((from, start(from, &id)));
                let (last, state) = match (count == starts.len(), is_running, is_torque) {
                    (true, true, _) => {
                        expected.push(format!("{id} RUNNING {from}.."));
                        continue;
                    }
                    (true, ..) => (end('E', &id, (from, to), "Exit_status=0"), "COMPLETED"),
                    (.., true) => (line(to, 'R', &id, ""), "REQUEUED"),
                    _ => (end('R', &id, (from, to), ""), "REQUEUED"),
                };
                lines.push((to, last));
                expected.push(format!("{id} {state} {from}..{to}"));
            }
        }
        lines.sort();
        let (mut pbs, conventions, mut runs) = (Pbs::default(), Conventions::default(), Vec::new());
        let pauses = pauses.into_iter().chain(std::iter::repeat(true));
        for ((_, line), pause) in lines.iter().chain(lines.iter().take(again)).zip(pauses) {
            pbs.read_line(line.trim(), &conventions, &mut runs).unwrap();
            if pause {
                flush(&mut pbs, &mut runs);
            }
        }
        flush(&mut pbs, &mut runs);
        // As the store takes them.
        let mut stored = BTreeMap::<_, Run>::new();
        for run in runs {
            let key = (run.id.clone(), run.start);
            let is_open = stored.get(&key).map(|known| known.end.is_none());
            if run.told == Told::All || is_open.unwrap_or(run.told == Told::Start) {
                stored.insert(key, run);
            }
        }
        prop_assert_eq!(Vec::from_iter(stored.values().map(tell)), expected);
    }

    #[test]
    fn a_damaged_line_spoils_no_other(
        mut log in damaged(start(0, "7") + &line(5, 'z', "7", "") + &end('R', "7", (0, 9), "Exit_status=-3")),
    ) {
        log.extend(format!("\n{}", end('E', "777777", (0, 9), "Exit_status=0")).bytes());
        let (runs, _) = runs_in::<Pbs>(&log).unwrap();
        prop_assert!(runs.iter().any(|run| tell(run) == "777777 COMPLETED 0..9"));
    }
}

fn flush(pbs: &mut Pbs, runs: &mut Vec<Run>) {
    let mut keep = |run| {
        runs.push(run);
        Ok(())
    };
    pbs.flush(&Conventions::default(), &mut keep).unwrap();
}
