//! What `make run` runs.

use std::process::Command;

use joulebook_tests::binaries;
use joulebook_tests::process::{Daemon, Signal, is_installed, stdout_of};
use tempfile::TempDir;

/// It keeps its files in `folder`. `None` where it would have to fetch Prometheus.
fn demo(folder: &TempDir) -> Option<Command> {
    if !is_installed("prometheus") {
        joulebook_tests::cannot_run("prometheus is not installed");
        return None;
    }
    let mut demo = Command::new(binaries::workspace().join("scripts/demo.sh"));
    demo.arg(binaries::path("joulebook").parent()?).env("TMPDIR", folder.path());
    Some(demo)
}

#[track_caller]
fn assert_nothing_is_left(folder: &TempDir) {
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    let name = folder.path().to_str().unwrap();
    for process in std::fs::read_dir("/proc").unwrap().flatten() {
        let line = std::fs::read_to_string(process.path().join("cmdline")).unwrap_or_default();
        assert!(!line.contains(name), "{line} still runs");
    }
}

#[test]
fn it_prints_three_priced_jobs_above_the_nodes_balance() {
    let folder = TempDir::new().unwrap();
    let Some(mut demo) = demo(&folder) else { return };
    let text = stdout_of(&mut demo);
    let (jobs, _balance) = text.split_once("METERED").unwrap_or_else(|| panic!("{text}"));
    for name in ["busy", "asleep", "short"] {
        let rows: Vec<_> = jobs.lines().filter(|row| row.contains(name)).collect();
        let is_whole =
            |row: &str| ["COMPLETED", "Wh ", "g ", "EUR"].iter().all(|a| row.contains(a));
        assert!(matches!(rows[..], [row] if is_whole(row) && !row.contains("so far")), "{text}");
    }
    assert_nothing_is_left(&folder);
}

#[test]
fn it_cleans_up_when_it_is_interrupted() {
    let folder = TempDir::new().unwrap();
    let Some(mut demo) = demo(&folder) else { return };
    let mut demo = Daemon::start(&mut demo);
    let has_jobs = |work: std::fs::DirEntry| work.path().join("local.jsonl").exists();
    demo.wait_until("jobs run", || folder.path().read_dir().unwrap().flatten().any(has_jobs));
    assert_eq!(demo.stop(Signal::TERM).code(), Some(130));
    assert_nothing_is_left(&folder);
}
