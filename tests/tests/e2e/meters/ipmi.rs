//! IPMI through a command. `make test-guest` tries the kernel's driver and the real tools.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use joulebook_common::series;
use joulebook_tests::exporter::Exporter;
use joulebook_tests::node::{Cgroups, Node};
use joulebook_tests::{wait_for, wait_until};

use super::{assert_balanced, books_follow, command, scrape_when_failing};

/// Makes the tool log each call and then run `script`.
fn set_tool(node: &Node, script: &str) {
    let (tool, next) = (node.root().join("tool"), node.root().join("tool.next"));
    fs::write(&next, format!("echo >>\"$0.calls\"\n{script}\n")).unwrap();
    fs::set_permissions(&next, PermissionsExt::from_mode(0o600)).unwrap();
    fs::rename(next, tool).unwrap();
}

fn reading(watts: u32, state: &str) -> String {
    format!(
        "echo 'Instantaneous power reading: {watts} Watts'; echo 'Power reading state is: {state}'"
    )
}

fn start(node: &Node) -> Exporter {
    let flag = format!("--collector.ipmi_dcmi.cmd=sh {}/tool", node.root().display());
    Exporter::start(command(node).arg(flag))
}

fn calls(root: &Path) -> usize {
    fs::read(root.join("tool.calls")).map_or(0, |calls| calls.len())
}

#[test]
fn the_books_move_to_scaled_rapl_and_back_as_the_bmc_fails_and_returns() {
    let node = Node::new(Cgroups::V2);
    set_tool(&node, &reading(260, "activated"));
    let exporter = start(&node);
    books_follow(&exporter, "ipmi", 260.0);
    assert_eq!(exporter.scrape().sum("ceems_ipmi_dcmi_power_current_watts", &[]), Some(260.0));

    for failure in
        [&*reading(999, "deactivated"), "echo 'command invalid or unsupported' >&2; exit 1"]
    {
        set_tool(&node, failure);
        let scrape = scrape_when_failing(&exporter, "ipmi");
        assert_eq!(scrape.sum("ceems_ipmi_dcmi_power_current_watts", &[]), None);
        books_follow(&exporter, "rapl_scaled", 260.0);
        set_tool(&node, &reading(260, "activated"));
        books_follow(&exporter, "ipmi", 260.0);
    }

    // No second has been booked twice, or at more than the node's power.
    let scrape = exporter.scrape();
    let seconds = scrape.sum(series::NODE_ACCOUNTED, &[]).unwrap();
    assert!(seconds < node.now().seconds);
    assert!(scrape.sum(series::NODE_ENERGY, &[]).unwrap() < 1.02 * 260.0 * seconds);
}

#[test]
fn a_hung_bmc_has_one_request_in_flight_and_scrapes_go_on() {
    let node = Node::new(Cgroups::V2);
    // A second call while the first still runs would find the lock taken.
    set_tool(&node, "flock -n \"$0.lock\" sleep 600 || touch \"$0.overlap\"");
    let exporter = start(&node);
    wait_until("the first request", || calls(node.root()) > 0);
    let scrapes_in_one_request = wait_for("a request that outlasts twenty scrapes", || {
        let before = calls(node.root());
        let scrapes: Vec<_> = (0..20).map(|_| exporter.scrape()).collect();
        (calls(node.root()) == before).then_some(scrapes)
    });
    assert!(!node.root().join("tool.overlap").exists());
    let last = scrapes_in_one_request.last().unwrap();
    assert_eq!(last.sum("ceems_scrape_collector_success", &[("collector", "ipmi")]), Some(0.0));
    assert_eq!(last.sum("joulebook_meter_in_use", &[("source", "rapl")]), Some(1.0));
    assert_balanced(last);
}
