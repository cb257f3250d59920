//! What jobs pay for their GPUs.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::time::Instant;

use joulebook_common::series::{NODE_ENERGY, UNIT_ENERGY, UNIT_GPU_BUSY};
use joulebook_tests::exporter::Exporter;
use joulebook_tests::node::{Cgroups, Job, Node};
use joulebook_tests::process::{Daemon, Signal};
use joulebook_tests::{assert_near, binaries, gpus};

use super::{FLAG, Rig, UP, expect, final_gpu_energy, seen};

#[test]
fn back_to_back_jobs_pay_their_own_parts_of_a_real_h100s_recording() {
    let recording = include_str!("../../../fixtures/gpu/h100_bursty_120s.csv");
    let numbers = |row: &str| row.split(',').map(|n| n.parse().unwrap()).collect::<Vec<f64>>();
    let rows: Vec<_> = recording.lines().skip(1).map(numbers).collect();
    let rig = Rig::new(&[0]);
    let mut before = 0.0;
    for (id, part) in (1..).zip(rows.chunks(rows.len() / 2 + 1)) {
        rig.start(id, "0");
        for row in part {
            rig.gpus.set(0, "milliwatts", (row[1] * 1e3) as u32);
            rig.gpus.set_joules(0, row[2]);
        }
        let after = part.last().unwrap()[2];
        assert_near("the job's energy", rig.end(id).unwrap(), after - before, 1e-6);
        before = after;
    }
    rig.expect_account("jobs", before);
    rig.expect("joulebook_gpu_energy_joules_total", &[("gpuuuid", "GPU-0")], before);
}

#[test]
fn a_job_has_ceems_series_and_busy_time_and_unheld_work_is_reported() {
    let rig = Rig::new(&[0, 1, 2]);
    let began = Instant::now();
    rig.gpus.set(0, "percent", 50);
    rig.gpus.set(1, "percent", 90);
    rig.start(1, "0");
    for (gpu, joules) in [500.0, 300.0, 20.0].into_iter().enumerate() {
        rig.gpus.set_joules(gpu, joules);
    }
    rig.expect_account("system", 300.0);
    rig.expect_account("idle", 20.0);
    rig.expect("joulebook_gpu_busy_without_holder", &[("gpu", "1")], 1.0);
    let scrape = rig.expect("joulebook_gpu_busy_without_holder", &[], 1.0);

    let host = scrape.select(FLAG, &[])[0].label("hostname");
    let hindex = format!("{host}/gpu-0");
    let labels = [
        ("manager", "slurm"),
        ("uuid", "1"),
        ("index", "0"),
        ("hindex", &hindex),
        ("gpuuuid", "GPU-0"),
    ];
    assert_eq!(scrape.sum(FLAG, &labels), Some(1.0));
    assert_eq!(scrape.sum("ceems_compute_unit_gpu_sm_count", &labels), Some(132.0));
    assert_eq!(scrape.sum("joulebook_gpu_power_watts", &[]), Some(210.0));
    assert_eq!(scrape.sum("joulebook_gpu_utilization_ratio", &[("gpu", "1")]), Some(0.9));
    assert_eq!(
        scrape.sum("joulebook_gpu_memory_total_bytes", &[("gpu", "0")]),
        Some((80u64 << 30) as f64)
    );

    assert_eq!(rig.end(1), Some(500.0));
    let busy = seen(&rig.exporter, UNIT_GPU_BUSY, &[("uuid", "1")]);
    assert!(busy > 2.0 && busy <= began.elapsed().as_secs_f64() / 2.0, "{busy}");
    assert_eq!(rig.exporter.scrape().sum(FLAG, &[]), None);
}

#[test]
fn mig_devices_and_the_unallocated_part_equal_the_board_and_have_no_utilisation() {
    let rig = Rig::prepared(&[0], |_, gpus| {
        gpus.set(0, "mig_mode", 1);
        gpus.set(0, "slices", 7);
        gpus.set(0, "percent", "error 3");
        for (index, (instance, slices)) in [(2, 3), (3, 2), (9, 1), (10, 1)].into_iter().enumerate()
        {
            gpus.set(0, &format!("{index}/uuid"), format!("MIG-{instance}"));
            gpus.set(0, &format!("{index}/instance"), instance);
            gpus.set(0, &format!("{index}/slices"), slices);
            // As on real boards, each reports the power of the whole.
            gpus.set(0, &format!("{index}/milliwatts"), 70_000);
        }
    });
    rig.start(1, "MIG-2");
    rig.start(2, "2");
    rig.gpus.set_joules(0, 700.0);
    rig.expect_account("idle", 300.0);
    let scrape = rig.expect(
        FLAG,
        &[("uuid", "2"), ("index", "2"), ("gpuuuid", "GPU-0"), ("gpuiid", "9")],
        1.0,
    );
    assert_eq!(scrape.sum("ceems_compute_unit_gpu_sm_count", &[("uuid", "1")]), Some(48.0));
    assert_eq!(scrape.sum("joulebook_gpu_power_watts", &[]), Some(70.0));
    assert_eq!((rig.end(1), rig.end(2)), (Some(300.0), Some(100.0)));
    for absent in [UNIT_GPU_BUSY, "joulebook_gpu_utilization_ratio"] {
        assert_eq!(rig.exporter.scrape().sum(absent, &[]), None);
    }
}

#[test]
fn a_killed_exporter_loses_nothing_that_the_counter_counted() {
    let mut rig = Rig::new(&[0, 1]);
    rig.start(1, "0");
    rig.start(2, "1");
    rig.gpus.set_joules(0, 100.0);
    rig.expect(UNIT_ENERGY, &[("uuid", "1"), ("component", "gpu")], 100.0);
    rig.exporter.daemon.stop(Signal::KILL);

    std::fs::remove_dir_all(rig.node.root().join("prolog")).unwrap();
    rig.gpus.set_joules(0, 900.0);
    rig.gpus.set_joules(1, 400.0);
    rig.node.end_job(2);
    rig.exporter = Exporter::start(rig.gpus.attach(&mut rig.node.command()));
    assert_eq!(final_gpu_energy(&rig.exporter, 2), Some(400.0));
    assert_eq!(rig.end(1), Some(900.0));
    rig.expect_account("jobs", 1300.0);
}

#[test]
fn a_local_job_pays_for_the_gpu_that_it_computes_on() {
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
    let gpus = gpus::Gpus::new(folder.path(), &[0, 1]);
    let mut command = Exporter::command(folder.path());
    command.arg("--path.sysfs").arg(folder.path()).arg("--path.cgroupfs").arg(folder.path());
    let exporter = Exporter::start(gpus.attach(&mut command));
    expect(&exporter, UP, &[], 2.0);

    let script = "echo $$ >nvml/1/processes; until [ -e done ]; do sleep 0.1; done";
    let mut run = binaries::joulebook();
    run.env("JOULEBOOK_LOCAL_SOCKET", folder.path().join("local.sock")).current_dir(&folder);
    run.env("XDG_STATE_HOME", folder.path());
    let mut run = Daemon::start(run.args(["run", "--", "sh", "-c", script]));
    let local = [("manager", "local"), ("component", "gpu")];
    expect(&exporter, UNIT_ENERGY, &local, 0.0);
    gpus.set_joules(0, 30.0);
    gpus.set_joules(1, 400.0);
    fs::write(folder.path().join("done"), "").unwrap();
    assert!(run.wait().success());
    expect(&exporter, UNIT_ENERGY, &local, 400.0);
    expect(&exporter, NODE_ENERGY, &[("account", "idle"), ("component", "gpu")], 30.0);
}

#[test]
fn a_node_without_gpus_keeps_nothing_running_for_them_even_with_the_library() {
    let node = Node::new(Cgroups::V2);
    let gpus = gpus::Gpus::new(node.root(), &[]);
    gpus.set_driver("error 9");
    let mut exporter = Exporter::start(gpus.attach(&mut node.command()));
    node.start_job(Job::new(1, 0..1, 1.0));
    expect(&exporter, "ceems_compute_units", &[("manager", "slurm")], 1.0);
    node.end_job(1);
    assert_eq!(final_gpu_energy(&exporter, 1), None);
    assert!(exporter.scrape().0.iter().all(|sample| !sample.name.contains("gpu")));
    let id = exporter.daemon.id();
    exporter.daemon.wait_until("its GPU threads end", || gpus::threads(id).is_empty());
    assert!(!exporter.daemon.log().contains("GPU"));
}
