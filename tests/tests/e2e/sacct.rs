//! The Slurm source on what real Slurms recorded of one set of jobs, replayed through time.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use joulebook::config::Cli;
use joulebook::sources::slurm::Slurm;
use joulebook::sources::{Allocation, JobSource, Resume, Run};
use joulebook_tests::cluster::Job;
use joulebook_tests::fake_slurm::{FakeSlurm, Row};

const CAPTURES: [&str; 2] = [
    include_str!("../../fixtures/sacct/22.05.jsonl"),
    include_str!("../../fixtures/sacct/24.11.jsonl"),
];
const BEGIN: i64 = 1_798_874_900;

/// Keeps runs as the job database does.
struct Books {
    slurm: FakeSlurm,
    source: Slurm,
    from: Timestamp,
    cursor: Option<String>,
    runs: BTreeMap<(String, Timestamp), Run>,
}

impl Books {
    fn from(second: i64) -> Self {
        let slurm = FakeSlurm::default();
        let source = Slurm::new(
            Cli { path: Some(slurm.path().into()), ..Cli::default() },
            std::time::Duration::from_hours(6),
        );
        Self { slurm, source, from: time(second), cursor: None, runs: BTreeMap::new() }
    }

    /// Catches up to `now`, when slurmdbd knows what had happened by `known`.
    fn update(&mut self, history: &[Row], known: i64, now: i64) -> &mut Self {
        let submitted = history.iter().filter(|row| second(row, "Submit") <= known);
        self.slurm.set_rows(submitted.cloned().map(|mut row| {
            if second(&row, "End") > known {
                let state = if second(&row, "Start") > known { "PENDING" } else { "RUNNING" };
                row.extend([("End".into(), "Unknown".into()), ("State".into(), state.into())]);
            }
            row
        }));
        loop {
            let resume = self.cursor.as_deref().map_or(Resume::From(self.from), Resume::Cursor);
            let progress = self.source.read(resume, time(now), &mut |run| {
                self.runs.insert((run.id.clone(), run.start), run);
                Ok(())
            });
            let progress = progress.unwrap();
            self.cursor = Some(progress.cursor);
            if progress.until == time(now) {
                assert_eq!(self.source.rejected(), 0);
                return self;
            }
        }
    }

    fn named(&self, name: &str) -> Vec<&Run> {
        self.runs.values().filter(|run| run.name.starts_with(name)).collect()
    }
}

fn time(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn second(row: &Row, field: &str) -> i64 {
    row[field].parse().unwrap_or(i64::MAX)
}

/// With each second stretched to `stretch` seconds.
fn history(capture: &str, stretch: i64) -> Vec<Row> {
    let mut rows: Vec<Row> = capture.lines().map(|l| serde_json::from_str(l).unwrap()).collect();
    for (field, value) in rows.iter_mut().flatten() {
        if let ("Submit" | "Eligible" | "Start" | "End", Ok(second)) =
            (&**field, value.parse::<i64>())
        {
            *value = (BEGIN + (second - BEGIN) * stretch).to_string();
        }
    }
    rows
}

#[test]
fn each_run_comes_once_with_its_own_fields() {
    for capture in CAPTURES {
        let mut books = Books::from(BEGIN);
        books.update(&history(capture, 1), BEGIN + 200, BEGIN + 200);

        // One job never started, and one has two records.
        assert_eq!(books.runs.len(), capture.lines().count() - 2);
        assert!(books.named("cancel-eligible").is_empty());
        let states: Vec<_> = books.named("requeued").iter().map(|run| &run.state).collect();
        assert_eq!(states, ["REQUEUED", "COMPLETED"]);
        assert_eq!(books.named("a|b\nc")[0].comment, "x|y\nz \"q\" 's' ü");
        assert_eq!(books.named("workdir")[0].workdir, "/mnt/work/d|x\ny");
        assert_eq!(books.named("timeout")[0].time_limit, Some(Duration::from_secs(60)));
        assert!(books.named("suspended")[0].suspended >= Duration::from_secs(7));
        let last_task = books.named("array")[0];
        assert_eq!((&*last_task.id, last_task.display_id.as_deref()), ("10", Some("10_3")));

        let gpu = books.named("gpu")[0];
        assert_eq!((&*gpu.user, gpu.uid, &*gpu.project), ("alice", Some(2001), "chem"));
        assert_eq!((&*gpu.wckey, gpu.cluster_name.as_deref()), ("base", Some("lab")));
        let allocation = Allocation {
            nodes: 1,
            cpus: 1,
            memory_bytes: Some(300 << 20),
            gpus: 1,
            gpu_type: "a100".into(),
            billing: Some(1),
        };
        assert_eq!(gpu.allocation, allocation);

        let [shrunk] = books.named("shrunk")[..] else { panic!("a resized job is one run") };
        assert_eq!(shrunk.end.unwrap().duration_since(shrunk.start).as_secs(), 6);
        assert_eq!((shrunk.nodes.as_str(), &*shrunk.state), ("node[1-2]", "COMPLETED"));
        let start = shrunk.start.as_millisecond();
        let life = joulebook::accounting::Window { start, end: start + 6000 };
        assert_eq!(shrunk.resizes.mean(life, 2.0, |held| held.cpus.into()), 1.5);
    }
}

#[test]
fn the_runs_are_the_same_however_they_were_read() {
    for capture in CAPTURES {
        let history = history(capture, 600);
        let end = BEGIN + 140 * 600;
        let mut at_once = Books::from(BEGIN);
        at_once.update(&history, end, end);
        assert_eq!(at_once.named("shrunk").len(), 1);

        let mut live = Books::from(BEGIN);
        for now in (BEGIN + 35 * 600..=end).step_by(700) {
            live.update(&history, now, now);
        }
        assert_eq!(live.update(&history, end, end).runs, at_once.runs);
    }
}

#[test]
fn an_end_or_a_resize_that_slurmdbd_hears_of_late_is_not_missed() {
    for capture in CAPTURES {
        let history = history(capture, 1);
        let mut on_time = Books::from(BEGIN);
        on_time.update(&history, BEGIN + 200, BEGIN + 200);
        let shrunk_start = on_time.named("shrunk")[0].start.as_second();

        let mut late = Books::from(BEGIN);
        late.update(&history, shrunk_start, BEGIN + 3600);
        assert_eq!(late.named("timeout")[0].end, None);
        assert_eq!(late.update(&history, BEGIN + 200, BEGIN + 4000).runs, on_time.runs);
    }
}

#[test]
fn a_run_resized_before_the_first_window_keeps_its_first_start() {
    for capture in CAPTURES {
        let history = history(capture, 600);
        let first_piece = history.iter().find(|row| row["State"] == "RESIZING").unwrap();
        let mut books = Books::from(second(first_piece, "End") + 600);
        books.update(&history, i64::MAX, BEGIN + 140 * 600);
        let starts: Vec<_> = books.named("shrunk").iter().map(|run| run.start).collect();
        assert_eq!(starts, [time(second(first_piece, "Start"))]);
    }
}

#[test]
fn jobs_are_found_by_id_and_other_text_never_reaches_sacct() {
    let mut books = Books::from(BEGIN);
    books.slurm.set_rows(history(CAPTURES[1], 1));
    let ids = ["4", "10", "29", "--help", "4.batch", "9999"].map(str::to_owned);
    let mut found = Vec::new();
    let mut sink = |run: Run| {
        found.push((run.id, run.state));
        Ok(())
    };
    // After the first run of job 4 had ended.
    books.source.find(&ids, time(1_798_874_947), &mut sink).unwrap();
    assert_eq!(found, ["4", "10", "29"].map(|id| (id.to_owned(), "COMPLETED".to_owned())));
}

#[test]
fn a_job_is_found_by_its_sluid_where_sacct_knows_them() {
    let mut books = Books::from(BEGIN);
    let sluid = "s5K1KKYAYG5D00".to_owned();
    let mut row = Job::new(7, 0, BEGIN * 1000..BEGIN * 1000 + 5000).sacct_row("alpha", i64::MAX);
    row.insert("OriginalSLUID".into(), sluid.clone());
    books.slurm.set_rows([row]);
    for expected in [vec![], vec![("7".to_owned(), Some(sluid.clone()))]] {
        let mut found = Vec::new();
        let sink = &mut |run: Run| {
            found.push((run.id, run.alias));
            Ok(())
        };
        books.source.find(std::slice::from_ref(&sluid), time(BEGIN), sink).unwrap();
        assert_eq!(found, expected);
        books.slurm.offer_sluids();
    }
}

#[test]
fn a_clock_that_was_set_back_is_no_error() {
    let history = history(CAPTURES[0], 1);
    let mut books = Books::from(BEGIN);
    let count = books.update(&history, BEGIN + 3600, BEGIN + 3600).runs.len();
    assert_eq!(books.update(&history, BEGIN + 3600, BEGIN + 1000).runs.len(), count);
}
