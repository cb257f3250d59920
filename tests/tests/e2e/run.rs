//! `joulebook run`, with and without an exporter.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Output, Stdio};

use joulebook_common::series::{UNIT_CPU, UNIT_END, UNIT_ENERGY};
use joulebook_tests::exporter::Exporter;
use joulebook_tests::{assert_near, binaries, cannot_run};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

/// Uses a third of a second of CPU time, however loaded the machine is.
const WORK: &str = "while read -r ns _ < /proc/$$/schedstat; [ $ns -lt 330000000 ]; do :; done";

struct Home(TempDir);

impl Home {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// `joulebook run`, started through `wrapper`.
    fn run_through(&self, wrapper: &[&str], program: &std::path::Path) -> Command {
        let mut command = Command::new("env");
        command.args(wrapper).arg(program).arg("run").current_dir(self.0.path());
        command
            .env("XDG_STATE_HOME", self.0.path())
            .env("JOULEBOOK_LOCAL_SOCKET", self.0.path().join("local.sock"));
        command
    }

    fn run(&self, script: &str) -> Command {
        let mut command = self.run_through(&[], binaries::path("joulebook"));
        command.args(["--", "sh", "-c", script]);
        command
    }

    fn log(&self) -> Vec<Value> {
        let log = fs::read_to_string(self.0.path().join("joulebook/local.jsonl")).unwrap();
        log.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

/// The number on the receipt's line that begins with `title`.
#[track_caller]
fn figure(output: &Output, title: &str) -> f64 {
    let receipt = String::from_utf8_lossy(&output.stderr);
    let line = receipt.lines().rev().find_map(|line| line.trim_start().strip_prefix(title));
    line.and_then(|line| line.split_whitespace().next()?.parse().ok())
        .unwrap_or_else(|| panic!("no {title} in {receipt}"))
}

#[test]
fn the_streams_and_the_exit_status_are_the_commands() {
    let home = Home::new();
    let mut command = home.run("cat; echo oops >&2; exit 3");
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(b"\xff raw").unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(3), &b"\xff raw"[..]));
    assert!(output.stderr.starts_with(b"oops\njoulebook: sh (job "));
    assert_eq!(home.log()[1]["end"]["exit"]["code"], 3);

    let status = |program| {
        home.run_through(&[], binaries::path("joulebook"))
            .arg(program)
            .output()
            .unwrap()
            .status
            .code()
    };
    assert_eq!([status("/no/such/program"), status("/")], [Some(127), Some(126)]);
}

#[test]
fn signals_reach_the_command_and_its_death_by_one_is_passed_on() {
    let home = Home::new();
    let mut command = home.run("trap 'echo got it' USR1; echo ready; while :; do sleep 0.05; done");
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    for (said, signal) in [("ready", Signal::USR1), ("got it", Signal::TERM)] {
        assert_eq!(lines.next().unwrap().unwrap(), said);
        kill_process(Pid::from_child(&child), signal).unwrap();
    }
    assert_eq!(child.wait().unwrap().signal(), Some(Signal::TERM.as_raw()));
}

#[test]
fn the_command_inherits_the_callers_signal_mask_and_what_it_ignores() {
    let (home, show) = (Home::new(), ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]);
    let direct = Command::new("env").arg("nohup").args(show).output().unwrap().stdout;
    assert_eq!(
        home.run_through(&["nohup"], binaries::path("joulebook"))
            .args(show)
            .output()
            .unwrap()
            .stdout,
        direct
    );
}

#[test]
fn it_needs_no_configuration_daemon_root_or_writable_cgroups() {
    if !Command::new("unshare")
        .args(["--mount", "true"])
        .output()
        .is_ok_and(|output| output.status.success())
    {
        return cannot_run("it may not make a mount namespace");
    }
    let home = Home::new();
    fs::set_permissions(home.0.path(), fs::Permissions::from_mode(0o755)).unwrap();
    let program = home.0.path().join("program");
    joulebook_tests::process::stdout_of(
        Command::new("cp").arg(binaries::path("joulebook")).arg(&program),
    );
    let read_only = r#"mount -t tmpfs -o ro none /sys/fs/cgroup && exec "$0" "$@""#;
    for wrapper in [
        &[][..],
        &["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"],
        &["unshare", "--mount", "--pid", "--fork", "--mount-proc", "sh", "-c", read_only],
    ] {
        let output = home
            .run_through(wrapper, &program)
            .args(["--price", "0.25", "--", "sh", "-c", WORK])
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        assert_near("its CPU time", figure(&output, "CPU time"), 0.33, 0.2);
        assert!(["energy", "emissions", "cost"].iter().all(|title| figure(&output, title) > 0.0));
        assert!(String::from_utf8_lossy(&output.stderr).contains("world average"));
    }
}

#[test]
fn the_exporter_books_the_job_once_with_its_orphans_and_the_receipt_agrees() {
    let home = Home::new();
    let exporter = Exporter::start(&mut Exporter::command(home.0.path()));
    let mut command =
        home.run(r#"(sh -c "$WORK; echo done" &) | cat; "$JOULEBOOK" run -- sh -c "$WORK" secret"#);
    let output =
        command.env("WORK", WORK).env("JOULEBOOK", binaries::path("joulebook")).output().unwrap();

    let (scrape, log) = (exporter.scrape(), home.log());
    assert_eq!(
        (log.len(), scrape.select(UNIT_END, &[]).len()),
        (2, 1),
        "the inner run is no job of its own"
    );
    let job = [("manager", "local"), ("uuid", log[1]["id"].as_str().unwrap())];
    assert!((0.6..1.5).contains(&scrape.sum(UNIT_CPU, &job).unwrap()), "{output:?}");
    assert_near(
        "the receipt",
        log[1]["end"]["energy"]["joules"].as_f64().unwrap(),
        scrape.sum(UNIT_ENERGY, &job).unwrap(),
        1e-9,
    );
    assert!(!format!("{log:?}{scrape:?}").contains("secret"));
}

#[test]
fn a_local_job_outlives_a_restart_of_the_exporter() {
    let home = Home::new();
    let mut exporter = Exporter::start(&mut Exporter::command(home.0.path()));
    let mut command = home.run(&format!("echo ready; {WORK}; cat"));
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    BufReader::new(child.stdout.take().unwrap()).lines().next();
    exporter.daemon.stop(Signal::KILL);
    let exporter = Exporter::start(&mut Exporter::command(home.0.path()));
    assert_near("its CPU time", figure(&child.wait_with_output().unwrap(), "CPU time"), 0.33, 0.2);
    assert_eq!(exporter.scrape().select(UNIT_END, &[]).len(), 1);
}
