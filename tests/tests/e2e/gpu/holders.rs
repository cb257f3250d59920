//! Who holds which GPU.

use std::fs;
use std::process::Command;

use joulebook_tests::node::{Node, files};
use joulebook_tests::process::stdout_of;

use super::{FLAG, Rig};

/// Answers with the file `gres.<job id>` beside it, once that exists.
const SCONTROL: &str = r#"#!/bin/sh
PATH=/usr/bin:/bin
until [ -e "${0%/*}/gres.$5" ]; do sleep 0.1; done
echo "JobId=$5 JobName=x StartTime=$SLURM_TIME_FORMAT Nodes=node1 CPU_IDs=0 Mem=1 GRES=$(cat "${0%/*}/gres.$5") MinCPUsNode=1"
"#;

fn install_scontrol(node: &Node) {
    let [source, program] = ["bin/source", "bin/scontrol"].map(|name| node.root().join(name));
    files::write(&source, SCONTROL);
    stdout_of(Command::new("install").args([source, program]));
}

fn allocate(rig: &Rig, id: u32, gres: &str) {
    let [next, file] =
        ["next".into(), format!("gres.{id}")].map(|name| rig.node.root().join("bin").join(name));
    files::write(&next, gres);
    fs::rename(next, file).unwrap();
}

#[test]
fn slurms_index_0_is_nvidia0_which_nvml_lists_seventh() {
    let rig = Rig::prepared(&[2, 3, 6, 7, 4, 5, 0, 1], |node, _| {
        files::write(node.root().join("gres.conf"), "Name=gpu File=/nowhere/nvidia[0-7]");
    });
    let doctor = rig.gpus.attach(&mut rig.node.command()).arg("doctor").output().unwrap().stdout;
    assert!(String::from_utf8_lossy(&doctor).contains("0 is GPU-0, 1 is GPU-1, 2 is GPU-2"));
    rig.start(1, "0");
    // A GPU that is listed twice, by any name, is held once.
    rig.start(2, "GPU-5,5,3,3");
    (0..8).for_each(|gpu| rig.gpus.set_joules(gpu, f64::from(1 << gpu)));
    rig.expect(FLAG, &[("uuid", "1"), ("index", "6"), ("gpuuuid", "GPU-0")], 1.0);
    assert_eq!(rig.exporter.scrape().select(FLAG, &[("uuid", "2")]).len(), 2);
    assert_eq!((rig.end(1), rig.end(2)), (Some(64.0), Some(32.0 + 2.0)));
}

#[test]
fn a_short_jobs_energy_waits_for_a_slow_controller() {
    let rig = Rig::prepared(&[1, 0], |node, _| install_scontrol(node));
    rig.start_unannounced(1);
    rig.gpus.set_joules(0, 500.0);
    rig.node.end_job(1);
    let scrape = rig.expect("joulebook_gpu_energy_joules_total", &[], 500.0);
    assert_eq!(scrape.sum(joulebook_common::series::UNIT_END, &[]), None);
    allocate(&rig, 1, "gpu:h100:1(IDX:1)");
    assert_eq!(super::final_gpu_energy(&rig.exporter, 1), Some(500.0));
    rig.expect("joulebook_gpu_holder_lookups_total", &[("way", "scontrol")], 1.0);
}

#[test]
fn shards_and_mps_shares_sum_to_the_board() {
    let rig = Rig::prepared(&[0, 1], |node, _| {
        install_scontrol(node);
        let conf = "Name=gpu File=/nowhere/nvidia[0-1]\nName=mps Count=200 File=/nowhere/nvidia1";
        files::write(node.root().join("gres.conf"), conf);
    });
    rig.gpus.set(0, "percent", 100);
    for (id, gpu, gres) in
        [(1, "0", "shard:1(1/8,0/8)"), (2, "0", "shard:3(3/8,0/8)"), (3, "1", "mps:50(IDX:1)")]
    {
        allocate(&rig, id, gres);
        rig.start(id, gpu);
    }
    rig.gpus.set_joules(0, 800.0);
    rig.gpus.set_joules(1, 100.0);
    rig.expect_account("jobs", 825.0);
    rig.expect_account("idle", 75.0);
    rig.expect(FLAG, &[("uuid", "2")], 0.75);
    assert_eq!([1, 2, 3].map(|id| rig.end(id)), [200.0, 600.0, 25.0].map(Some));
}
