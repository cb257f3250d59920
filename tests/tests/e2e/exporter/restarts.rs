//! Restarts, reboots, and a disk or clock that misbehaves.

use std::fs;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use joulebook_common::series::{NODE_ENERGY, NODE_TIME, NODE_UNRESOLVED, UNIT_END, UNIT_ENERGY};
use joulebook_exporter::node::TICK_INTERVAL;
use joulebook_tests::exporter::Exporter;
use joulebook_tests::node::files::{Rapl, write};
use joulebook_tests::node::{CPUS, Cgroups, Job, Node};
use joulebook_tests::process::error_of;
use joulebook_tests::{assert_near, cannot_run, faketime, wait_until};
use rustix::process::Signal;

use super::{Auditor, epoch, of_job};

const A_WHILE: Duration = Duration::from_secs(2);

fn whole_node(id: u32) -> Job {
    Job::new(id, 0..CPUS, CPUS.into())
}

fn reboot(node: &Node, boot_id: &str) {
    write(node.root().join("proc/sys/kernel/random/boot_id"), boot_id);
}

#[test]
fn a_killed_exporter_goes_on_with_what_happened_meanwhile() {
    for cgroups in [Cgroups::V1, Cgroups::V2] {
        let node = Node::new(cgroups);
        let (mut exporter, mut auditor) = (node.exporter(), Auditor::default());
        let began = node.start_job(whole_node(7));
        let before = auditor.wait_for(&exporter, UNIT_ENERGY, "7", 600.0);
        sleep(A_WHILE / 4);
        auditor.scrape(&exporter);

        exporter.daemon.stop(Signal::KILL);
        sleep(A_WHILE);
        exporter = node.exporter();
        assert_eq!(epoch(&auditor.scrape(&exporter)), epoch(&before));

        exporter.daemon.stop(Signal::KILL);
        sleep(A_WHILE);
        let ended = node.end_job(7);
        exporter = node.exporter();
        assert_near("its energy", exporter.final_energy(7), ended.joules - began.joules, 0.03);
        assert_eq!(auditor.scrape(&exporter).select(UNIT_ENERGY, &[]).len(), 1);
    }
}

#[test]
fn a_job_that_began_while_the_exporter_was_down_is_charged_from_its_start() {
    let node = Node::new(Cgroups::V2);
    node.exporter().daemon.stop(Signal::TERM);
    sleep(A_WHILE / 2);
    let began = node.start_job(whole_node(7));
    sleep(A_WHILE * 2);
    let exporter = node.exporter();
    let ended = node.end_job(7);
    assert_near("its energy", exporter.final_energy(7), ended.joules - began.joules, 0.03);
}

#[test]
fn a_damaged_checkpoint_begins_a_new_epoch() {
    let node = Node::new(Cgroups::V2);
    let (mut exporter, mut auditor) = (node.exporter(), Auditor::default());
    node.start_job(whole_node(7));
    let before = auditor.wait_for(&exporter, UNIT_ENERGY, "7", 100.0);
    exporter.daemon.stop(Signal::KILL);
    for file in fs::read_dir(node.root().join("state")).unwrap() {
        let path = file.unwrap().path();
        fs::write(&path, &fs::read(&path).unwrap()[..40]).unwrap();
    }
    let exporter = node.exporter();
    assert_ne!(epoch(&auditor.wait_for(&exporter, UNIT_ENERGY, "7", 0.0)), epoch(&before));
    assert!(exporter.daemon.log().contains("damaged"));
}

#[test]
fn the_epoch_outlives_a_shutdown_but_not_a_loss_of_power_and_finished_runs_outlive_both() {
    let node = Node::new(Cgroups::V2);
    let (mut exporter, mut auditor) = (node.exporter(), Auditor::default());
    node.start_job(whole_node(7));
    let before = auditor.wait_for(&exporter, UNIT_ENERGY, "7", 100.0);

    assert!(exporter.daemon.stop(Signal::TERM).success());
    node.end_job(7);
    reboot(&node, "second");
    exporter = node.exporter();
    let after = auditor.wait_for(&exporter, UNIT_END, "7", 0.0);
    assert_eq!(epoch(&after), epoch(&before));
    assert!(after.sum(NODE_UNRESOLVED, &[]) > Some(0.0));

    exporter.daemon.stop(Signal::KILL);
    reboot(&node, "third");
    let last = auditor.scrape(&node.exporter());
    assert_ne!(epoch(&last), epoch(&before));
    assert_eq!(last.select(UNIT_ENERGY, &[]), after.select(UNIT_ENERGY, &[]));
}

#[test]
fn a_second_exporter_cannot_share_the_checkpoint() {
    let node = Node::new(Cgroups::V2);
    let _first = node.exporter();
    assert!(
        error_of(node.command().arg("--web.listen-address=127.0.0.1:0"))
            .contains("another exporter")
    );
}

#[test]
fn a_full_disk_fails_no_scrape_and_leaves_no_stale_checkpoint() {
    if !Command::new("unshare")
        .args(["--mount", "true"])
        .output()
        .is_ok_and(|output| output.status.success())
    {
        return cannot_run("it may not make a mount namespace");
    }
    let node = Node::new(Cgroups::V2);
    let (plain, state) = (node.command(), node.root().join("state"));
    fs::create_dir(&state).unwrap();
    let mut cramped = Command::new("unshare");
    cramped
        .args(["--mount", "sh", "-c", r#"mount -t tmpfs -o size=8k none "$0" && exec "$@""#])
        .arg(&state);
    cramped.arg(plain.get_program()).args(plain.get_args()).arg("--no-collector.local");
    let (exporter, mut auditor) = (Exporter::start(&mut cramped), Auditor::default());
    let saving = |auditor: &mut Auditor| {
        auditor
            .scrape(&exporter)
            .sum("ceems_scrape_collector_success", &[("collector", "checkpoint")])
    };
    assert_eq!(saving(&mut auditor), Some(1.0));

    (1..100).for_each(|id| _ = node.start_job(Job::new(id, 0..1, 0.0)));
    auditor.wait_for(&exporter, UNIT_ENERGY, "99", 0.5);
    assert_eq!(saving(&mut auditor), Some(0.0));
    let copy = format!("/proc/{}/root{}/checkpoint.copy", exporter.daemon.id(), state.display());
    wait_until("the older copy is emptied", || fs::metadata(&copy).unwrap().len() == 0);
    // Its size wavers, so it may have fitted once more.
    let log = exporter.daemon.log();
    let [failed, recovered] =
        ["cannot write the checkpoint", "written again"].map(|line| log.matches(line).count());
    assert_eq!(failed, recovered + 1);
}

#[test]
fn a_step_of_the_clock_changes_no_charge() {
    if faketime::library().is_none() {
        return;
    }
    let node = Node::new(Cgroups::V2);
    let offset = node.root().join("clock");
    write(&offset, "+0");
    let mut command = node.command();
    faketime::preload(&mut command).env("FAKETIME_TIMESTAMP_FILE", &offset);
    command.env("FAKETIME_NO_CACHE", "1");
    let (exporter, mut auditor) =
        (Exporter::start(command.arg("--no-security.drop-privileges")), Auditor::default());

    let began = node.start_job(whole_node(7));
    let times = ["+0", "+1d", "-1d"].map(|step| {
        write(&offset, step);
        sleep(A_WHILE);
        auditor.scrape(&exporter).sum(NODE_TIME, &[]).unwrap()
    });
    let ended = node.end_job(7);
    assert!(
        times[1] > times[0] + 80_000.0 && times[2] < times[0] - 80_000.0,
        "the clock did not step: {times:?}"
    );
    assert_near("its energy", exporter.final_energy(7), ended.joules - began.joules, 0.02);
    let scrape = auditor.scrape(&exporter);
    assert_eq!(of_job(&scrape, UNIT_ENERGY, "7"), scrape.sum(NODE_ENERGY, &[("account", "jobs")]));
}

/// The checkpoint does not describe itself, so this fails when a stored type changes.
#[test]
fn a_checkpoint_of_each_version_opens() {
    if joulebook_exporter::slurm::conf::cluster_name().is_some() {
        return cannot_run("this machine has a slurm.conf, and the checkpoints are of no cluster");
    }
    let opened = |checkpoint: &[u8]| {
        let node = Node::new(Cgroups::V2);
        write(node.root().join("proc/sys/kernel/hostname"), "node1");
        let state = node.root().join("state");
        fs::create_dir(&state).unwrap();
        fs::write(state.join("checkpoint"), checkpoint).unwrap();
        Auditor::default().scrape(&node.exporter())
    };
    let scrape = opened(include_bytes!("../../../fixtures/checkpoint/version-1"));
    assert_eq!(epoch(&scrape), "1798889723485");
    assert_eq!(
        ["7", "8"].map(|id| of_job(&scrape, UNIT_ENERGY, id)),
        [Some(28.454835), Some(28.303635)]
    );
    let scrape = opened(include_bytes!("../../../fixtures/checkpoint/version-2"));
    assert_eq!(epoch(&scrape), "1798895684667");
    assert_eq!(of_job(&scrape, joulebook_common::series::UNIT_CUSTOM, "17188"), Some(1200.5));
}

#[test]
fn wraps_are_counted_while_nobody_scrapes() {
    let folder = tempfile::tempdir().unwrap();
    let rapl = Rapl::new(folder.path());
    let exporter =
        Exporter::start(Exporter::command(folder.path()).arg("--path.sysfs").arg(folder.path()));
    // Each step is over half the counter's range.
    for joules in [150e3, 300e3] {
        rapl.show(joules);
        sleep(TICK_INTERVAL + A_WHILE);
    }
    assert_near(
        "the energy",
        Auditor::default().scrape(&exporter).sum(NODE_ENERGY, &[]).unwrap(),
        300e3,
        1e-6,
    );
}
