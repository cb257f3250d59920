//! How jobs are found and what they hold, on a simulated node.

use std::fs;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use joulebook_common::series::{NODE_ENERGY, UNIT_ACCOUNTED, UNIT_END, UNIT_ENERGY};
use joulebook_tests::exporter::Exporter;
use joulebook_tests::node::files::write;
use joulebook_tests::node::{CPUS, Cgroups, IDLE_WATTS, Job, MEMORY, Node};
use joulebook_tests::process::stdout_of;
use joulebook_tests::{net, wait_until};

use super::{Auditor, assert_clean, of_job};

fn scope(node: &Node) -> PathBuf {
    node.root().join("cgroup/system.slice/node1_slurmstepd.scope")
}

/// Waits until the sleeping job 7 is charged for `fraction` of the floor.
#[track_caller]
fn wait_for_share(exporter: &Exporter, fraction: f64) {
    let mut auditor = Auditor::default();
    wait_until(&format!("the job pays for {fraction} of the node"), || {
        let before = auditor.wait_for(exporter, UNIT_ACCOUNTED, "7", 0.0);
        std::thread::sleep(std::time::Duration::from_millis(500));
        let after = auditor.scrape(exporter);
        let grown =
            |family| of_job(&after, family, "7").unwrap() - of_job(&before, family, "7").unwrap();
        (grown(UNIT_ENERGY) / grown(UNIT_ACCOUNTED) / IDLE_WATTS - fraction).abs() < 0.02
    });
}

#[test]
fn a_suspended_job_holds_its_memory_and_no_cpus() {
    for (cgroups, file, frozen) in [
        (
            Cgroups::V1,
            "freezer/slurm_node1/uid_2001/job_7/step_batch/freezer.state",
            ["THAWED", "FROZEN"],
        ),
        (
            Cgroups::V2,
            "system.slice/node1_slurmstepd.scope/job_7/step_batch/user/cgroup.freeze",
            ["0", "1"],
        ),
    ] {
        let node = Node::new(cgroups);
        let (exporter, file) = (node.exporter(), node.root().join("cgroup").join(file));
        node.start_job(Job { memory_limit: Some(MEMORY / 4), ..Job::new(7, 0..6, 0.0) });
        for (state, fraction) in [(frozen[0], 0.75), (frozen[1], 0.25), (frozen[0], 0.75)] {
            write(&file, state);
            wait_for_share(&exporter, fraction);
        }
    }
}

#[test]
fn where_cgroups_confine_nothing_the_allocation_is_the_schedulers() {
    let node = Node::new(Cgroups::V2);
    let scontrol = node.root().join("bin/scontrol");
    let record = "JobId=7 JobName=x StartTime=$SLURM_TIME_FORMAT Nodes=node1 CPU_IDs=0-2 Mem=0 GRES= MinCPUsNode=1";
    write(&scontrol, format!("#!/bin/sh\necho \"{record}\""));
    fs::set_permissions(&scontrol, fs::Permissions::from_mode(0o755)).unwrap();
    node.start_job(Job::new(7, 0..CPUS, 0.0));
    write(scope(&node).join("job_7/cpuset.cpus"), "");
    let mut command = node.command();
    command.env("PATH", node.root().join("bin")).arg(format!("--energy.idle-watts={IDLE_WATTS}"));
    wait_for_share(&Exporter::start(&mut command), 3.0 / 8.0);
}

#[test]
fn a_lone_list_of_effective_cpus_is_the_allocation_even_if_it_is_all_of_them() {
    let node = Node::new(Cgroups::V2);
    node.start_job(Job::new(7, 0..CPUS, 0.0));
    fs::remove_file(scope(&node).join("job_7/cpuset.cpus")).unwrap();
    wait_for_share(&node.exporter(), 1.0);
}

#[test]
fn a_sluid_is_mapped_to_its_job_id_or_else_stands_for_it() {
    let node = Node::new(Cgroups::V2);
    let (exporter, mut auditor) = (node.exporter(), Auditor::default());
    let [named, unnamed] =
        ["s5K1KKYAYG5D00", "sEKNKTV3WPV500"].map(|sluid| scope(&node).join(sluid));
    for job in [&named, &unnamed] {
        write(job.join("cpu.stat"), "usage_usec 5\nuser_usec 5\nsystem_usec 0");
        write(job.join("step_0/user/task_0/cgroup.procs"), "666");
    }
    write(node.root().join("proc/666/cmdline"), "slurmstepd: [1.0]\0");
    write(node.root().join("proc/42/cmdline"), "slurmstepd: [31337.batch]\0");
    write(named.join("step_batch/slurm/cgroup.procs"), "42");
    auditor.wait_for(&exporter, UNIT_ENERGY, "31337", 0.0);
    fs::remove_dir_all(unnamed).unwrap();
    let scrape = auditor.wait_for(&exporter, UNIT_END, "sEKNKTV3WPV500", 0.0);
    assert_eq!(scrape.select(UNIT_ENERGY, &[]).len(), 2);
}

#[test]
fn an_unknown_folder_is_counted_and_logged_once_and_its_work_is_booked() {
    let node = Node::new(Cgroups::V2);
    let (exporter, mut auditor) = (node.exporter(), Auditor::default());
    write(scope(&node).join("stranger/cpu.stat"), "usage_usec 5");
    node.set_system_load(4.0);
    for id in 1..4 {
        node.start_job(Job::new(id, 0..1, 0.0));
        auditor.wait_for(&exporter, UNIT_ENERGY, &id.to_string(), 0.0);
    }
    wait_until("its work is booked", || {
        auditor.scrape(&exporter).sum(NODE_ENERGY, &[("account", "system")]) > Some(10.0)
    });
    assert_eq!(auditor.scrape(&exporter).sum("joulebook_node_unknown_cgroups", &[]), Some(1.0));
    assert_eq!(exporter.daemon.log().matches("stranger").count(), 1);
}

#[test]
fn a_job_id_that_is_used_again_at_once_is_another_run() {
    for cgroups in [Cgroups::V1, Cgroups::V2] {
        let node = Node::new(cgroups);
        let (exporter, mut auditor) = (node.exporter(), Auditor::default());
        node.start_job(Job::new(7, 0..4, 4.0));
        let first =
            of_job(&auditor.wait_for(&exporter, UNIT_ENERGY, "7", 50.0), UNIT_ENERGY, "7").unwrap();
        node.end_job(7);
        node.start_job(Job::new(7, 0..4, 4.0));
        let scrape = auditor.wait_for(&exporter, UNIT_ENERGY, "7", first + 100.0);
        assert_eq!(
            (scrape.select(UNIT_ENERGY, &[]).len(), scrape.select(UNIT_END, &[]).len()),
            (2, 1)
        );
        assert_eq!(scrape.select("ceems_compute_unit_cpus", &[]).len(), 1);
    }
}

#[test]
fn the_page_is_clean_but_for_names_that_ceems_fixed_and_has_its_families() {
    let node = Node::new(Cgroups::Both);
    let exporter = node.exporter();
    node.start_job(Job { memory_limit: Some(2 << 30), ..Job::new(7, 0..2, 1.0) });
    node.start_job(Job::new(8, 2..5, 1.0));
    node.start_job(Job::new(9, 5..6, 1.0));
    node.end_job(9);
    let scrape = Auditor::default().wait_for(&exporter, UNIT_END, "9", 0.0);
    let unit =
        |family: &str, id| of_job(&scrape, &format!("ceems_compute_unit_{family}"), id).unwrap();
    assert_eq!([unit("cpus", "7"), unit("cpus", "8")], [2.0, 3.0]);
    assert_eq!(
        [unit("memory_total_bytes", "7"), unit("memory_total_bytes", "8")],
        [(2u64 << 30) as f64, MEMORY as f64]
    );
    assert_eq!(["7", "8"].map(|id| unit("memory_rss_bytes", id)), [f64::from(1 << 30); 2]);
    assert_eq!(scrape.sum("ceems_compute_units", &[("manager", "slurm")]), Some(2.0));
    assert_eq!(scrape.sum("ceems_cpu_count", &[]), Some(CPUS.into()));
    assert_eq!(scrape.sum("ceems_meminfo_MemTotal_bytes", &[]), Some(MEMORY as f64));

    assert_clean(&exporter);
}

#[test]
fn a_scraper_gets_gzip_and_open_metrics_if_it_asks() {
    let node = Node::new(Cgroups::V2);
    let exporter = node.exporter();
    let client = reqwest::blocking::Client::builder().no_gzip().no_proxy();
    net::client();
    let request = client.build().unwrap().get(format!("http://{}/metrics", exporter.address));
    let reply = request
        .header("Accept", "application/openmetrics-text;version=1.0.0,text/plain;q=0.5")
        .header("Accept-Encoding", "gzip")
        .send()
        .unwrap();
    assert!(
        reply.headers()["content-type"]
            .to_str()
            .unwrap()
            .starts_with("application/openmetrics-text")
    );
    let mut text = String::new();
    flate2::read::GzDecoder::new(reply).read_to_string(&mut text).unwrap();
    assert!(
        text.contains("# TYPE joulebook_node_energy_joules counter\n") && text.ends_with("# EOF\n")
    );
}

#[test]
fn root_is_given_up() {
    if !rustix::process::geteuid().is_root() {
        return joulebook_tests::cannot_run("it is not run as root");
    }
    let folder = tempfile::tempdir().unwrap();
    let exporter = Exporter::start(&mut Exporter::command(folder.path()));
    for thread in fs::read_dir(format!("/proc/{}/task", exporter.daemon.id())).unwrap() {
        let status = fs::read_to_string(thread.unwrap().path().join("status")).unwrap();
        assert!(
            status.contains("Uid:\t65534\t65534\t65534\t65534")
                && status.contains("CapPrm:\t0000000000000000"),
            "{status}"
        );
    }
    // libvirt may be installed at any time, so the right to read its files is kept apart.
    let keeper = [
        "Name:\tjoulebook-files\n",
        &format!("PPid:\t{}\n", exporter.daemon.id()),
        "Uid:\t65534\t65534\t65534\t65534",
        "CapPrm:\t0000000000000004",
    ];
    wait_until("the keeper of that right", || {
        let processes = fs::read_dir("/proc").unwrap().flatten();
        let mut statuses = processes.flat_map(|it| fs::read_to_string(it.path().join("status")));
        statuses.any(|status| keeper.iter().all(|line| status.contains(line)))
    });
}

#[test]
fn doctor_tells_what_it_found_and_the_cure_for_the_rest() {
    let node = Node::new(Cgroups::V2);
    node.start_job(Job::new(7, 0..1, 0.0));
    let report = stdout_of(node.command().arg("doctor"));
    let line = |subject: &str| report.lines().find(|line| line[8..].starts_with(subject)).unwrap();
    assert!(
        line("Slurm").starts_with("found") && line("Slurm").contains("1 running job"),
        "{report}"
    );
    assert!(
        line("RAPL").starts_with("found")
            && line("GPUs").starts_with("absent")
            && report.contains("cure: for NVIDIA"),
        "{report}"
    );

    write(scope(&node).join("stranger/cpu.stat"), "");
    assert!(!node.command().arg("doctor").output().unwrap().status.success());
}
