//! Node meters, through the real exporter on a simulated node that draws 100 W by RAPL.

mod bmc;
mod files;
mod ipmi;
mod redfish;

use std::process::Command;

use joulebook_common::series;
use joulebook_tests::exporter::Exporter;
use joulebook_tests::node::Node;
use joulebook_tests::scrape::Scrape;
use joulebook_tests::{assert_near, wait_for, wait_until};

fn command(node: &Node) -> Command {
    let mut command = node.command();
    command.arg("--energy.meter-interval=100ms");
    command
}

/// The first scrape in which the family has a series with these labels and this value.
#[track_caller]
fn scrape_when(exporter: &Exporter, name: &str, labels: &[(&str, &str)], value: f64) -> Scrape {
    wait_for(&format!("{name} {labels:?} at {value}"), || {
        Some(exporter.scrape()).filter(|scrape| scrape.sum(name, labels) == Some(value))
    })
}

#[track_caller]
fn scrape_when_using(exporter: &Exporter, source: &str) -> Scrape {
    scrape_when(exporter, "joulebook_meter_in_use", &[("source", source)], 1.0)
}

#[track_caller]
fn scrape_when_failing(exporter: &Exporter, collector: &str) -> Scrape {
    scrape_when(exporter, "ceems_scrape_collector_success", &[("collector", collector)], 0.0)
}

/// Waits for `source` to be in use, and then for a second in which it accounts for `watts`.
#[track_caller]
fn books_follow(exporter: &Exporter, source: &str, watts: f64) {
    let labels = [("source", source)];
    wait_until(&format!("{watts} W from {source}"), || {
        let before = scrape_when_using(exporter, source);
        let rise = |after: &Scrape, name| {
            after.sum(name, &labels).unwrap_or(0.0) - before.sum(name, &labels).unwrap_or(0.0)
        };
        let after = wait_for("a second of books", || {
            Some(exporter.scrape()).filter(|after| rise(after, series::NODE_ACCOUNTED) >= 1.0)
        });
        let booked = rise(&after, series::NODE_ENERGY) / rise(&after, series::NODE_ACCOUNTED);
        (booked / watts - 1.0).abs() < 0.02
    });
    assert_balanced(&exporter.scrape());
}

/// The accounts, and what is still carried, are the meters' own totals.
#[track_caller]
fn assert_balanced(scrape: &Scrape) {
    let accounts = scrape.sum(series::NODE_ENERGY, &[]).unwrap();
    let carried = scrape.sum("joulebook_meter_carried_joules", &[]).unwrap();
    let metered = scrape.sum(series::METER_ENERGY, &[("role", "booked")]).unwrap();
    assert_near("the accounts' sum", accounts + carried, metered, 1e-6);
}
