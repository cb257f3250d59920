//! GPUs and drivers that misbehave.

use std::time::Instant;

use joulebook_common::series::UNIT_ENERGY;
use joulebook_tests::exporter::Exporter;
use joulebook_tests::gpus::{self, Gpus};
use joulebook_tests::node::{Cgroups, Job, Node};

use super::{Rig, UP, expect, seen};

const NOT_SUPPORTED: &str = "error 3";
const NOT_FOUND: &str = "error 6";
const LOST: &str = "error 15";
const NOT_READY: &str = "error 27";

#[test]
fn a_gpu_without_a_working_counter_has_its_power_integrated_and_says_so() {
    let rig = Rig::prepared(&[0, 1, 2], |_, gpus| {
        gpus.set(0, "millijoules", NOT_SUPPORTED);
        gpus.set(1, "millijoules", NOT_READY);
    });
    let before = Instant::now();
    rig.start(1, "0,1,2");
    let within = Instant::now();
    rig.gpus.set_joules(2, 40.0);
    rig.expect(UNIT_ENERGY, &[("source", "nvml")], 40.0);
    let least = within.elapsed().as_secs_f64() * 140.0;
    rig.end(1);
    let integrated = seen(&rig.exporter, UNIT_ENERGY, &[("source", "nvml_power")]);
    assert!((least..before.elapsed().as_secs_f64() * 140.0).contains(&integrated), "{integrated}");

    rig.gpus.set_joules(1, 0.0);
    rig.start(2, "1");
    rig.gpus.set_joules(1, 300.0);
    rig.end(2);
    rig.expect(UNIT_ENERGY, &[("uuid", "2"), ("source", "nvml")], 300.0);
}

#[test]
fn optional_queries_that_find_nothing_stop_nothing() {
    let rig = Rig::prepared(&[0], |_, gpus| {
        for query in ["name", "cores", "mig_mode", "percent", "milliwatts", "processes"] {
            gpus.set(0, query, NOT_FOUND);
        }
    });
    rig.start(1, "0");
    rig.gpus.set_joules(0, 250.0);
    assert_eq!(rig.end(1), Some(250.0));
    assert_eq!(rig.exporter.scrape().sum("joulebook_gpu_power_watts", &[]), None);
}

#[test]
fn a_hung_gpu_and_a_lost_one_hold_up_nothing_else_and_lose_nothing_if_they_return() {
    let rig = Rig::new(&[0, 1, 2]);
    rig.start(1, "0,1");
    let threads = gpus::threads(rig.exporter.daemon.id()).len();
    rig.gpus.set(0, "millijoules", "hang");
    for query in ["millijoules", "milliwatts", "uuid"] {
        rig.gpus.set(1, query, LOST);
    }
    let scrape = rig.expect(UP, &[], 1.0);
    assert_eq!(scrape.sum(UP, &[("gpuuuid", "GPU-2")]), Some(1.0));
    assert_eq!(scrape.select("joulebook_gpu_power_watts", &[]).len(), 1);

    gpus::prolog(rig.node.root(), 2, "2");
    rig.node.start_job(Job::new(2, 1..2, 0.0));
    rig.expect(super::FLAG, &[("uuid", "2")], 1.0);
    rig.gpus.set(2, "used_bytes", 7);
    rig.expect("joulebook_gpu_memory_used_bytes", &[], 7.0);
    rig.gpus.set_joules(2, 60.0);
    assert_eq!(rig.end(2), Some(60.0));
    assert_eq!(gpus::threads(rig.exporter.daemon.id()).len(), threads);

    rig.gpus.set_joules(0, 1000.0);
    rig.gpus.set_joules(1, 200.0);
    rig.gpus.set(1, "uuid", "GPU-1");
    rig.expect(UP, &[], 3.0);
    assert_eq!(rig.end(1), Some(1200.0));
    assert_eq!(rig.exporter.daemon.log().matches("cannot read a GPU").count(), 1);
}

#[test]
fn a_driver_that_hangs_or_fails_at_first_does_not_stop_start_up() {
    let node = Node::new(Cgroups::V1);
    let gpus = Gpus::new(node.root(), &[0]);
    gpus.set_driver("hang");
    let mut exporter = Exporter::start(gpus.attach(&mut node.command()));
    assert_eq!(exporter.scrape().sum(UP, &[]), None);
    gpus.set_driver("error 18");
    joulebook_tests::wait_until("a warning", || exporter.daemon.log().contains("mismatch"));
    gpus.set_driver("loaded");
    expect(&exporter, UP, &[], 1.0);
    assert!(exporter.daemon.exit_status().is_none());
}
