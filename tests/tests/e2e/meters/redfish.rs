use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use joulebook_tests::exporter::Exporter;
use joulebook_tests::node::{Cgroups, Node, files};
use joulebook_tests::process::{Ticker, error_of};
use joulebook_tests::scrape::Scrape;
use joulebook_tests::{net, wait_until};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::bmc::{Bmc, PASSWORD, link, self_signed};
use super::{books_follow, command, scrape_when, scrape_when_failing, scrape_when_using};

const CURRENT: &str = "ceems_redfish_power_current_watts";

fn power(watts: f64) -> (&'static str, Value) {
    let control = json!({"PowerConsumedWatts": watts, "PowerMetrics": {"MaxConsumedWatts": 999}});
    ("Power", json!({"PowerControl": [control, {"PowerConsumedWatts": 50}]}))
}

fn bmc_at(watts: f64) -> Bmc {
    let bmc = Bmc::start(None);
    bmc.add_chassis("1U", "Blade", &[power(watts)]);
    bmc
}

/// `keys` are more of the file's, in YAML's flow style.
fn configure(node: &Node, port: u16, keys: &str) -> Command {
    let file = node.root().join("redfish.yml");
    let usual = format!("hostname: 127.0.0.1, port: {port}, username: admin, password: {PASSWORD}");
    files::write(&file, format!("redfish_collector: {{{usual}, {keys}}}"));
    let mut command = command(node);
    command.arg("--collector.redfish.config.file").arg(file);
    command
}

fn start(node: &Node, bmc: &Bmc, keys: &str) -> Exporter {
    Exporter::start(&mut configure(node, bmc.port, &format!("protocol: http, {keys}")))
}

#[test]
fn one_session_is_reused_renewed_when_it_expires_and_closed() {
    let (node, bmc) = (Node::new(Cgroups::V2), bmc_at(340.0));
    let mut exporter = start(&node, &bmc, "");
    books_follow(&exporter, "redfish", 340.0);
    assert_eq!(
        exporter.scrape().sum("ceems_redfish_power_max_watts", &[("chassis", "1U")]),
        Some(999.0)
    );
    assert_eq!(bmc.state().logins, 1);

    bmc.state().sessions.clear();
    bmc.set("/redfish/v1/Chassis/1U/Power", power(360.0).1);
    scrape_when(&exporter, CURRENT, &[], 360.0);
    assert!(exporter.daemon.stop(Signal::TERM).success());
    assert!(!exporter.daemon.log().contains(PASSWORD));
    let state = bmc.state();
    assert_eq!((state.logins, state.sessions.len()), (2, 0));
}

#[test]
fn a_basic_login_goes_through_a_proxy() {
    let (node, proxy) = (Node::new(Cgroups::V2), bmc_at(340.0));
    let keys = format!("use_session_token: false, external_url: 'http://127.0.0.1:{}'", proxy.port);
    let port = net::free_address().port();
    scrape_when(&Exporter::start(&mut configure(&node, port, &keys)), CURRENT, &[], 340.0);
    let state = proxy.state();
    assert_eq!(state.logins, 0);
    assert_eq!(state.requests[0].headers["x-redfish-url"], format!("https://127.0.0.1:{port}"));
}

#[test]
fn a_certificate_is_verified_unless_the_file_says_otherwise() {
    let node = Node::new(Cgroups::V2);
    let bmc = Bmc::start(Some(self_signed(node.root())));
    bmc.add_chassis("1", "Blade", &[power(340.0)]);
    let mut exporter = Exporter::start(&mut configure(&node, bmc.port, ""));
    wait_until("a complaint", || exporter.daemon.log().contains("certificate"));
    exporter.daemon.stop(Signal::TERM);
    assert!(bmc.state().requests.is_empty());
    for keys in ["tls_config: {ca_file: bmc.pem}", "insecure_skip_verify: true"] {
        let mut exporter = Exporter::start(&mut configure(&node, bmc.port, keys));
        scrape_when(&exporter, CURRENT, &[], 340.0);
        exporter.daemon.stop(Signal::TERM);
    }
    let error = error_of(&mut configure(&node, bmc.port, "tls_config: {ca_file: missing.pem}"));
    assert!(error.contains("missing.pem"), "{error}");
}

#[test]
fn the_nodes_chassis_is_booked_and_the_others_only_shown() {
    let (node, bmc) = (Node::new(Cgroups::V2), Bmc::start(None));
    bmc.add_chassis("Outer.Box", "Enclosure", &[power(700.0)]);
    bmc.add_chassis("Drives", "Module", &[("Power", json!({"Voltages": []}))]);
    bmc.add_chassis("Gpu0", "Card", &[power(300.0)]);
    let metrics = json!({"PowerWatts": {"Reading": 280}, "EnergykWh": {"Reading": null}});
    bmc.add_chassis("Node0", "Blade", &[("Power", json!({})), ("EnvironmentMetrics", metrics)]);
    let mut exporter = start(&node, &bmc, "");
    books_follow(&exporter, "redfish", 280.0);
    assert_eq!(exporter.scrape().sum(CURRENT, &[("chassis", "Outer_Box")]), Some(700.0));
    exporter.daemon.stop(Signal::TERM);

    bmc.add_chassis("Node1", "Blade", &[power(410.0)]);
    let mut exporter = start(&node, &bmc, "");
    wait_until("a question", || exporter.daemon.log().contains("set `chassis`"));
    exporter.daemon.stop(Signal::TERM);
    books_follow(&start(&node, &bmc, "chassis: Node1"), "redfish", 410.0);
}

#[test]
fn the_chassiss_energy_sensor_is_enough_and_a_supplys_is_left_out() {
    const SUPPLY: &str = "/redfish/v1/Chassis/1/Sensors/PS1Energy";
    const TOTAL: &str = "/redfish/v1/Chassis/1/Sensors/TotalEnergy";
    let sensor = |context, kilowatt_hours: f64| json!({"ReadingType": "EnergykWh", "PhysicalContext": context, "Reading": kilowatt_hours});
    let (node, bmc) = (Node::new(Cgroups::V2), Arc::new(Bmc::start(None)));
    bmc.add_chassis("1", "Blade", &[("Sensors", json!({"Members": [link(SUPPLY), link(TOTAL)]}))]);
    bmc.set(SUPPLY, sensor("PowerSupply", 7.0));
    let (started, counting) = (Instant::now(), bmc.clone());
    let count = move || {
        counting
            .set(TOTAL, sensor("Chassis", 5000.0 + 0.45 * started.elapsed().as_secs_f64() / 3600.0))
    };
    count();
    let _ticker = Ticker::every(Duration::from_millis(5), count);
    books_follow(&start(&node, &bmc, ""), "redfish", 450.0);
}

#[test]
fn a_bmc_that_hangs_is_left_alone_by_scrapes_and_used_again_when_it_answers() {
    let (node, bmc) = (Node::new(Cgroups::V2), bmc_at(340.0));
    bmc.state().hung = true;
    let exporter = start(&node, &bmc, "timeout: 1000");
    wait_until("the deadline", || exporter.daemon.log().contains("no answer in time"));
    scrape_when_using(&exporter, "rapl");
    bmc.state().hung = false;
    books_follow(&exporter, "redfish", 340.0);
    bmc.state().hung = true;
    assert_eq!(scrape_when_failing(&exporter, "redfish").sum(CURRENT, &[]), None);
    books_follow(&exporter, "rapl_scaled", 340.0);
}

#[test]
fn traffic_does_not_depend_on_scrapes_which_tell_the_readings_age() {
    let (node, bmc) = (Node::new(Cgroups::V2), bmc_at(340.0));
    configure(&node, bmc.port, "protocol: http");
    let mut seldom = node.command();
    seldom.env("CEEMS_EXPORTER_REDFISH_COLL_CONFIG_FILE", node.root().join("redfish.yml"));
    let exporter =
        Exporter::start(seldom.args(["--collector.redfish", "--energy.meter-interval=10m"]));
    let age = |scrape: Scrape| scrape.sum("joulebook_meter_age_seconds", &[]).unwrap();
    let first = age(scrape_when_using(&exporter, "redfish"));
    let requests = bmc.state().requests.len();
    let ages: Vec<f64> = (0..20).map(|_| age(exporter.scrape())).collect();
    assert!(ages.is_sorted() && ages[19] > first);
    assert_eq!(bmc.state().requests.len(), requests);
}
