//! `joulebook record` in real cgroups, and below `joulebook run`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;

use joulebook_common::series::{UNIT_CUSTOM, UNIT_END};
use joulebook_exporter::local_socket::SocketFlag;
use joulebook_tests::exporter::Exporter;
use joulebook_tests::process::{Signal, error_of};
use joulebook_tests::real_cgroups::{RealCgroups, V1_CONTROLLERS};
use joulebook_tests::updater::Updater;
use joulebook_tests::{assert_near, binaries, wait_until};
use serde_json::json;
use tempfile::TempDir;

use crate::updater_books::number;

fn socket(folder: &Path) -> String {
    format!("--local.socket={}", folder.join("local.sock").display())
}

/// The start of a shell's command line.
fn record(folder: &Path) -> String {
    format!("{} record {}", binaries::path("joulebook").display(), socket(folder))
}

fn exporter_of(cgroups: &RealCgroups, folder: &Path) -> Exporter {
    Exporter::start(Exporter::command(folder).arg("--path.cgroupfs").arg(cgroups.root()))
}

fn total(exporter: &Exporter, job: &str, name: &str) -> Option<f64> {
    exporter.scrape().sum(UNIT_CUSTOM, &[("uuid", job), ("name", name)])
}

#[test]
fn a_job_is_known_by_its_cgroup_whatever_it_says_or_calls_its_own() {
    let versions = [(RealCgroups::v2(), "unified"), (RealCgroups::v1(&V1_CONTROLLERS), "cpuacct")];
    for (cgroups, hierarchy) in versions {
        let Some(cgroups) = cgroups else { continue };
        let folder = TempDir::new().unwrap();
        let (exporter, record) = (exporter_of(&cgroups, folder.path()), record(folder.path()));
        [7, 8].into_iter().for_each(|id| cgroups.add_job(id));
        let _neighbour = cgroups.start(7, "exec sleep 600");
        let lookalike = cgroups.job(hierarchy, 8).join("step_batch/slurmstepd.scope/job_7");
        fs::create_dir_all(&lookalike).unwrap();
        let script = format!(
            "SLURM_JOB_ID=7 {record} images=1000 tokens=0.5 images=100 && \
             echo $$ > {}/cgroup.procs && {record} images=100",
            lookalike.display()
        );
        assert!(cgroups.start(8, &script).wait().success());
        cgroups.remove_job(8);
        exporter.final_energy(8);
        let totals = [("8", "images"), ("8", "tokens"), ("7", "images")];
        assert_eq!(
            totals.map(|(job, name)| total(&exporter, job, name)),
            [Some(1200.0), Some(0.5), None]
        );

        let mut outside = Command::new("sh");
        let error = error_of(outside.args(["-c", &format!("SLURM_JOB_ID=7 {record} images=1")]));
        assert!(error.contains("this process is in no job"), "{error}");
    }
}

#[test]
fn no_amount_is_lost_or_doubled_while_the_exporter_is_killed_again_and_again() {
    let Some(cgroups) = RealCgroups::v2() else { return };
    let folder = TempDir::new().unwrap();
    let mut exporter = exporter_of(&cgroups, folder.path());
    cgroups.add_job(7);
    let [calls, stop] = ["calls", "stop"].map(|name| folder.path().join(name));
    let script = format!(
        "for rank in 1 2 3 4; do until [ -e {} ]; do {} --wait=5m images=1 && echo >> {}; done & done; wait",
        stop.display(),
        record(folder.path()),
        calls.display()
    );
    let mut job = cgroups.start(7, &script);
    let answered = || fs::read(&calls).unwrap_or_default().len();
    for _ in 0..5 {
        let before = answered();
        wait_until("more calls", || answered() > before + 4);
        exporter.daemon.stop(Signal::KILL);
        exporter = exporter_of(&cgroups, folder.path());
    }
    fs::write(stop, "").unwrap();
    job.wait();
    cgroups.remove_job(7);
    wait_until("the job's end", || exporter.scrape().sum(UNIT_END, &[]).is_some());
    exporter.daemon.stop(Signal::KILL);
    let exporter = exporter_of(&cgroups, folder.path());
    assert_eq!((total(&exporter, "7", "images"), job.log()), (Some(answered() as f64), "".into()));
}

#[test]
fn a_local_run_has_its_amounts_once_with_or_without_an_exporter() {
    for has_exporter in [false, true] {
        let folder = TempDir::new().unwrap();
        let exporter = has_exporter.then(|| Exporter::start(&mut Exporter::command(folder.path())));
        let log = folder.path().join("local.jsonl");
        let cluster =
            json!({"id": "desk", "manager": "local", "extra_config": {"accounting_path": log}});
        let updater = Updater::with_config(&json!({"clusters": [cluster]}));
        let record = record(folder.path());
        let script = format!(
            "{record} images=1000 && (env -i {record} images=200 gb=0.1 gb=0.2 &) | cat; sleep 0.2"
        );
        let mut run = updater.command("run");
        let output = run.args([&socket(folder.path()), "sh", "-c", &script]).output().unwrap();
        let receipt = String::from_utf8_lossy(&output.stderr);
        let line = receipt.lines().find(|line| line.contains("images")).unwrap_or_default();
        assert!(
            line.contains(" 1200 ") && line.contains("Wh, ") && line.contains("CO2e"),
            "{receipt}"
        );

        updater.update(jiff::Timestamp::now().as_millisecond()).unwrap();
        let [unit] = &updater.jobs()[..] else { panic!("there is one run") };
        assert_eq!(unit["custom"], json!({"images": 1200, "gb": 0.3}));
        let each = number(&unit["per"]["images"]["emissions_gms"]);
        assert_near("1200 images", 1200.0 * each, number(&unit["emissions_gms"]), 1e-9);
        if let Some(exporter) = exporter {
            assert_eq!(total(&exporter, unit["uuid"].as_str().unwrap(), "images"), Some(1200.0));
        }
    }
}

#[test]
fn a_user_whose_connections_say_nothing_holds_up_no_other() {
    if !rustix::process::geteuid().is_root() {
        return joulebook_tests::cannot_run("it is not run as root");
    }
    joulebook_exporter::privileges::raise_open_file_limit();
    let folder = TempDir::new().unwrap();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
    let _exporter = Exporter::start(&mut Exporter::command(folder.path()));
    let path = folder.path().join("local.sock");
    let socket = SocketFlag { socket: path.display().to_string() };
    let _silent = std::thread::spawn(move || {
        rustix::thread::set_thread_uid(rustix::process::Uid::from_raw(65534)).unwrap();
        Vec::from_iter((0..600).map(|_| UnixStream::connect(&path).unwrap()))
    })
    .join()
    .unwrap();
    assert!(socket.snapshot(Vec::new()).unwrap().is_none());
}

#[test]
fn what_cannot_be_recorded_is_refused_with_its_cause() {
    let folder = TempDir::new().unwrap();
    let error = |arguments: &str| {
        let script = format!("{} {arguments}", record(folder.path()));
        error_of(Command::new("sh").args(["-c", &script]).env_clear())
    };
    for (arguments, cause) in [
        ("images", "expected NAME=AMOUNT"),
        ("images=1,200", "expected a number"),
        ("images=-1", "never falls"),
        ("'two words=1'", "is no name"),
        ("images=1", "this process is in no job"),
    ] {
        assert!(error(arguments).contains(cause), "{}", error(arguments));
    }
    let _exporter = Exporter::start(Exporter::command(folder.path()).arg("--no-collector.custom"));
    assert!(error("images=1").contains("without --collector.custom"));
}
