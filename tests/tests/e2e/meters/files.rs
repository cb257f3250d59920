//! Cray's counters and hwmon, which are found with no flag.

use std::sync::Arc;
use std::time::{Duration, Instant};

use joulebook_common::series;
use joulebook_tests::exporter::Exporter;
use joulebook_tests::gpus::Gpus;
use joulebook_tests::node::{Cgroups, Node, files};
use joulebook_tests::process::Ticker;
use joulebook_tests::{assert_near, wait_for, wait_until};
use rustix::process::Signal;

use super::{books_follow, command, scrape_when, scrape_when_using};

fn add_acpi_meter(node: &Node, watts: u64) {
    let device = node.root().join("sys/class/hwmon/hwmon3/device");
    files::write(device.join("name"), "power_meter");
    files::write(device.join("power1_average"), format!("{:012}", watts * 1_000_000));
}

#[test]
fn cray_is_preferred_and_loses_nothing_while_the_exporter_is_down() {
    let node = Node::new(Cgroups::V2);
    add_acpi_meter(&node, 300);
    let counters = node.root().join("sys/cray/pm_counters");
    files::write(counters.join("accel0_power"), "75 W 1 us");
    let started = Instant::now();
    let joules = move || (started.elapsed().as_secs_f64() * 400.0) as u64;
    let show = move || {
        files::write(counters.join("energy"), format!("{} J 1 us", 1_000_000_000 + joules()))
    };
    show();
    let _ticker = Ticker::every(Duration::from_millis(10), show);

    let mut exporter = Exporter::start(&mut command(&node));
    books_follow(&exporter, "cray", 400.0);
    let scrape = exporter.scrape();
    assert_eq!(
        scrape.sum("ceems_cray_pm_counters_power_watts", &[("domain", "accel0")]),
        Some(75.0)
    );
    exporter.daemon.stop(Signal::KILL);
    let stopped_at = joules();
    wait_until("a second passes", || joules() > stopped_at + 400);

    let after = scrape_when_using(&Exporter::start(&mut command(&node)), "cray");
    let rise = |name, labels| after.sum(name, labels).unwrap() - scrape.sum(name, labels).unwrap();
    let booked = rise(series::NODE_ENERGY, &[]);
    let shown = rise("ceems_cray_pm_counters_energy_joules", &[("domain", "node")]);
    // The gauge is read a moment after the books, so it is no exact match.
    assert!(booked > 390.0 && (booked - shown).abs() < 0.5 * shown, "{booked} J of {shown}");
    assert_eq!(rise(series::NODE_ENERGY, &[("source", "cray")]).round(), booked.round());
}

#[test]
fn an_impossible_reading_is_counted_and_not_booked() {
    let node = Node::new(Cgroups::V2);
    add_acpi_meter(&node, 300);
    let exporter = Exporter::start(&mut command(&node));
    books_follow(&exporter, "hwmon", 300.0);
    add_acpi_meter(&node, 65_535);
    wait_until("a rejection", || {
        exporter.scrape().sum("joulebook_meter_rejected_readings_total", &[]) > Some(0.0)
    });
    let scrape = exporter.scrape();
    let watts = scrape.sum(series::NODE_ENERGY, &[]).unwrap()
        / scrape.sum(series::NODE_ACCOUNTED, &[]).unwrap();
    assert!(watts < 310.0, "{watts} W");
}

#[test]
fn an_enclosures_meter_is_refused_unless_the_node_can_draw_that_much() {
    let node = Node::new(Cgroups::V2);
    add_acpi_meter(&node, 3000);
    let mut exporter = Exporter::start(&mut command(&node));
    let scrape =
        scrape_when(&exporter, "joulebook_meter_healthy", &[("state", "several_nodes")], 0.0);
    assert_eq!(scrape.sum(series::NODE_ENERGY, &[("source", "hwmon")]), None);
    books_follow(&exporter, "rapl", 100.0);
    assert!(exporter.daemon.log().contains("--energy.node-max-watts"));
    exporter.daemon.stop(Signal::TERM);
    books_follow(
        &Exporter::start(command(&node).arg("--energy.node-max-watts=4000")),
        "hwmon",
        3000.0,
    );
}

#[test]
fn gpus_are_neither_assumed_to_be_in_the_meters_figure_nor_counted_twice() {
    let node = Node::new(Cgroups::V2);
    add_acpi_meter(&node, 570);
    let gpus = Arc::new(Gpus::new(node.root(), &[0]));
    let (started, running) = (Instant::now(), gpus.clone());
    let _ticker = Ticker::every(Duration::from_millis(20), move || {
        running.set_joules(0, 70.0 * started.elapsed().as_secs_f64());
    });

    let mut exporter = Exporter::start(gpus.attach(&mut command(&node)));
    let scrape =
        scrape_when(&exporter, "joulebook_meter_healthy", &[("state", "gpus_unknown")], 0.0);
    assert_eq!(scrape.sum("joulebook_meter_in_use", &[("source", "rapl")]), Some(1.0));
    assert_eq!(scrape.sum(series::NODE_ENERGY, &[("source", "hwmon")]), None);
    exporter.daemon.stop(Signal::TERM);

    let exporter =
        Exporter::start(gpus.attach(command(&node).arg("--energy.meter-includes-gpus=yes")));
    let scrape = wait_for("GPU energy under the meter", || {
        Some(exporter.scrape())
            .filter(|scrape| scrape.sum(series::METER_ENERGY, &[("role", "gpus")]) > Some(150.0))
    });
    let of_meter = |name, role| scrape.sum(name, &[("source", "hwmon"), ("role", role)]).unwrap();
    let host = of_meter(series::NODE_ENERGY, "") + of_meter("joulebook_meter_carried_joules", "");
    let metered = 570.0 * of_meter(series::NODE_ACCOUNTED, "");
    assert_near("host and GPUs", host + of_meter(series::METER_ENERGY, "gpus"), metered, 1e-4);
}
