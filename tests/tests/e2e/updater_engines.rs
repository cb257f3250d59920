//! Other engines than Prometheus, and the gateways in front of them.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use joulebook_tests::fake_slurm::FakeSlurm;
use joulebook_tests::process::{Daemon, is_installed};
use joulebook_tests::prometheus::{Prometheus, query};
use joulebook_tests::remote_write::Batch;
use joulebook_tests::scrape::Scrape;
use joulebook_tests::updater::{Updater, joules};
use joulebook_tests::{assert_near, cannot_run, net};
use serde_json::json;

use crate::updater_books::{BEGIN, at, number};
use crate::updater_faults::{END, assert_as_if_calm, cluster};

/// The daemon, its base URL and its folder.
pub fn victoria_metrics() -> Option<(Daemon, String, tempfile::TempDir)> {
    let program = std::env::var_os("VICTORIA_METRICS").unwrap_or_else(|| "victoria-metrics".into());
    if !is_installed(&program) {
        cannot_run("victoria-metrics is not installed");
        return None;
    }
    let (folder, address) = (tempfile::tempdir().unwrap(), net::free_address());
    let mut victoria = Daemon::start(Command::new(program).current_dir(folder.path()).args([
        "-storageDataPath=data",
        "-retentionPeriod=100y",
        "-http.pathPrefix=/metrics",
        &format!("-httpListenAddr={address}"),
    ]));
    let url = format!("http://{address}/metrics");
    victoria.wait_until("it is ready", || net::get(&format!("{url}/health")).is_ok());
    Some((victoria, url, folder))
}

#[test]
fn victoria_metrics_gives_the_same_books() {
    let Some((mut victoria, url, _folder)) = victoria_metrics() else { return };
    let Some(prometheus) = Prometheus::receiving() else { return };
    let [theirs, ours] = [url, prometheus.url()].map(|url| {
        let mut cluster = cluster();
        cluster.run_until(at(END), &url);
        victoria.wait_until("the last samples can be read", || {
            _ = net::get(&format!("{url}/internal/force_flush"));
            let last = query(&url, "last_over_time(up[15s])", Some(at(END) as f64 / 1e3));
            last.sum("up", &[]) == Some(2.0)
        });
        let updater = Updater::new(BEGIN, &url, &[("hpc", cluster.slurm.path())]);
        updater.update(at(END)).unwrap();
        (updater.jobs(), updater.reconcile("cluster").remove(0))
    });
    // VictoriaMetrics keeps fewer digits.
    assert_eq!(theirs.0.len(), ours.0.len());
    for (theirs, ours) in theirs.0.iter().zip(&ours.0) {
        assert_near("a run", joules(theirs).unwrap(), joules(ours).unwrap(), 1e-6);
        assert_eq!(
            (&theirs["coverage"], &theirs["settled"]),
            (&ours["coverage"], &ours["settled"])
        );
    }
    for part in ["metered_kwh", "jobs_kwh", "idle_kwh", "measured_node_hours"] {
        assert_near(part, number(&theirs.1[part]), number(&ours.1[part]), 1e-5);
    }
}

#[test]
fn refusals_and_partial_replies_from_a_tenants_gateway_lose_nothing() {
    let Some(prometheus) = Prometheus::receiving() else { return };
    let mut cluster = cluster();
    cluster.run_until(at(END), &prometheus.url());
    let gateway = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/tenants", gateway.local_addr().unwrap());
    let mut config = Updater::config(BEGIN, &url, &[("hpc", cluster.slurm.path())]);
    config["updaters"][0]["web"]["http_headers"] = json!({"X-Scope-OrgID": {"values": ["hpc"]}});
    let tried = Updater::with_config(&config);
    let engine = prometheus.url();
    std::thread::spawn(move || {
        let mut random = fastrand::Rng::with_seed(1);
        // The first requests meet each fault in turn, and later ones meet them by chance.
        let faults = (0..FAULTS).chain(std::iter::repeat_with(|| random.usize(0..4 * FAULTS)));
        gateway
            .incoming()
            .zip(faults)
            .for_each(|(client, fault)| relay(client.unwrap(), &engine, fault));
    });

    let errors: Vec<_> = (0..200).map_while(|_| tried.update(at(END)).err()).collect();
    assert!(errors.len() > FAULTS, "{errors:?}");
    for (error, cause) in errors.iter().zip(["422", "429", "503", "cut short", "store is down"]) {
        assert!(error.to_string().contains(cause), "{error}");
    }
    tried.configure(&Updater::config(BEGIN, &prometheus.url(), &[("hpc", cluster.slurm.path())]));
    assert_as_if_calm(&tried, &cluster, &prometheus);
}

const FAULTS: usize = 5;

/// Passes one query on, if it has the tenant's prefix and header, and spoils the answer.
fn relay(mut client: TcpStream, engine: &str, fault: usize) {
    let mut request = BufReader::new(&client);
    let lines = request.by_ref().lines().map(|line| line.unwrap().to_lowercase());
    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    assert!(
        head[0].starts_with("post /tenants/api/v1/query ")
            && head.contains(&"x-scope-orgid: hpc".into())
    );
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
    let mut form = vec![0; length.parse().unwrap()];
    request.read_exact(&mut form).unwrap();

    let onward = net::client().post(format!("{engine}/api/v1/query"));
    let onward = onward.header("Content-Type", "application/x-www-form-urlencoded");
    let whole = onward.body(form).send().unwrap().text().unwrap();
    let mut partial: serde_json::Value = serde_json::from_str(&whole).unwrap();
    partial["data"]["result"].as_array_mut().unwrap().pop();
    partial["warnings"] = json!(["a store is down"]);
    let (status, body) = match fault {
        0..3 => ([422, 429, 503][fault], "not now".to_owned()),
        3 => (200, whole[..whole.len() * 3 / 4].to_owned()),
        4 => (200, partial.to_string()),
        _ => (200, whole),
    };
    write!(client, "HTTP/1.1 {status} X\r\nConnection: close\r\n\r\n{body}").unwrap();
}

#[test]
fn more_nodes_than_one_query_takes_are_each_booked_once() {
    let Some(prometheus) = Prometheus::receiving() else { return };
    let nodes = 2 * joulebook::tsdb::LEDGERS_PER_QUERY + 1;
    let mut batch = Batch::default();
    for index in 0..nodes {
        let node = format!(r#"hostname="n{index}",epoch="{}""#, BEGIN + index as i64);
        let text = format!(
            "joulebook_node_ledger_timestamp_seconds{{{node}}} {}\n\
             joulebook_meter_energy_joules_total{{{node},source=\"rapl\",role=\"booked\"}} 3600\n",
            at(14) / 1000
        );
        // A target's label of the same name displaces ours.
        let text = text.replace("hostname", "exported_hostname");
        batch.add_scrape(Scrape::parse(&text), &[("hostname", "target")], at(14));
    }
    batch.send(&prometheus.url());
    let slurm = FakeSlurm::default();
    let updater = Updater::new(BEGIN, &prometheus.url(), &[("hpc", slurm.path())]);
    updater.update(at(18)).unwrap();

    let balances = updater.reconcile("node");
    assert_eq!(balances.len(), nodes);
    assert!(balances.iter().all(|node| node["metered_kwh"] == 0.001));
}
