//! `joulebook init`, and what `check` says of parts that answer strangers.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use joulebook_tests::node::{Cgroups, Node};
use joulebook_tests::process::{Daemon, error_of, is_installed, stdout_of};
use joulebook_tests::prometheus::Prometheus;
use joulebook_tests::updater::Updater;
use joulebook_tests::{binaries, cannot_run, net, wait_for};
use serde_json::json;
use tempfile::TempDir;

/// On a machine without a scheduler.
fn init(folder: &Path) -> Command {
    let mut command = binaries::joulebook();
    command.args(["init", "--host=localhost", "--nodes=127.0.0.1", "--dir"]).arg(folder);
    command.env("PATH", "/nonexistent");
    command
}

#[test]
fn what_init_writes_joins_the_three_parts_and_admits_no_stranger() {
    if !is_installed("prometheus") {
        return cannot_run("prometheus is not installed");
    }
    let folder = TempDir::new().unwrap();
    let file = |name: &str| folder.path().join(name).display().to_string();
    let mut asked =
        init(folder.path()).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    asked.stdin.take().unwrap().write_all("norway\n1,25\n0.9 NOK\n".as_bytes()).unwrap();
    let said = String::from_utf8(asked.wait_with_output().unwrap().stdout).unwrap();
    assert!(said.contains("manager local") && said.contains("joulebook check"), "{said}");
    let config = fs::read_to_string(file("config.yml")).unwrap();
    for answer in ["country: \"Norway\"", "pue: 1.25", "currency: NOK", "per_kwh: 0.9}"] {
        assert!(config.contains(answer), "{config}");
    }

    let [exporter, engine, server, gate] = [(); 4].map(|()| net::free_address().to_string());
    for (name, usual, own) in [
        ("config.yml", "127.0.0.1:9011", &*engine),
        ("config.yml", ":9030", &gate),
        ("prometheus/nodes.yml", "127.0.0.1:9010", &exporter),
        ("prometheus/prometheus.yml", "127.0.0.1:9020", &server),
        ("prometheus/prometheus.yml", "15s", "1s"),
    ] {
        let text = fs::read_to_string(file(name)).unwrap();
        fs::write(file(name), text.replace(usual, own)).unwrap();
    }
    let web = |name: &str, address: &str| {
        [format!("--web.config.file={}", file(name)), format!("--web.listen-address={address}")]
    };
    let node = Node::new(Cgroups::V2);
    let _exporter = Daemon::start(node.command().args(web("exporter/web.yml", &exporter)));
    let _engine = Daemon::start(
        Command::new("prometheus")
            .args(["--config.file", &file("prometheus/prometheus.yml")])
            .args(["--storage.tsdb.path", &file("prometheus/data")])
            .args(web("prometheus/web.yml", &engine)),
    );
    let joulebook = |command: &str| {
        let mut joulebook = binaries::joulebook();
        joulebook.args([command, "--config.file", &file("config.yml")]);
        joulebook.env("XDG_STATE_HOME", folder.path());
        joulebook
    };
    let mut serving =
        Daemon::start(joulebook("serve").arg("--web.socket=none").args(web("web.yml", &server)));

    let password = fs::read_to_string(file("prometheus.password")).unwrap();
    fs::write(file("curlrc"), format!("user = joulebook:{password}")).unwrap();
    serving.wait_until("Prometheus scrapes both", || {
        let mut curl = Command::new("curl");
        curl.args(["-s", "--noproxy", "*", "--cacert", &file("ca.crt"), "-K", &file("curlrc")]);
        let reply = curl.arg(format!("https://{engine}/api/v1/query?query=sum(up)")).output();
        String::from_utf8_lossy(&reply.unwrap().stdout).contains(r#""2"]"#)
    });
    let report = stdout_of(&mut joulebook("check"));
    assert!(report.contains("last 15 minutes: 1") && !report.contains("OPEN"), "{report}");
    assert!(!said.contains(&password) && !report.contains(&password));
}

#[test]
fn secrets_are_private_and_nothing_is_replaced() {
    let folder = TempDir::new().unwrap();
    let refusal = error_of(init(folder.path()).arg("--pue=0.5"));
    assert!(refusal.contains("a PUE from 1 to 10"), "{refusal}");

    fs::write(folder.path().join("server.key"), "mine").unwrap();
    assert!(error_of(&mut init(folder.path())).contains("server.key"));
    assert_eq!(fs::read_to_string(folder.path().join("server.key")).unwrap(), "mine");
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);

    let folder = folder.path().join("new");
    stdout_of(&mut init(&folder));
    for secret in [
        "server.key",
        "prometheus.password",
        "grafana.environment",
        "exporter/exporter.key",
        "prometheus/prometheus.key",
        "prometheus/exporter.token",
        "prometheus/server.token",
    ] {
        assert_eq!(folder.join(secret).metadata().unwrap().permissions().mode() & 0o027, 0);
    }
    assert_eq!(folder.join("config.yml").metadata().unwrap().permissions().mode() & 0o777, 0o644);
    assert!(error_of(&mut init(&folder)).contains("replaces nothing"));

    let odd = folder.join("it's here");
    let steps = stdout_of(&mut init(&odd));
    let word = format!(r"--config.file='{}/it'\''s here'/config.yml", folder.display());
    assert!(steps.contains(&format!("joulebook run {word} -- COMMAND")), "{steps}");
}

#[test]
fn check_names_each_part_that_answers_without_credentials() {
    let node = Node::new(Cgroups::V2);
    let exporter = node.exporter();
    let Some(engine) = Prometheus::scraping(&[exporter.address], Duration::from_millis(500)) else {
        return;
    };
    let updater =
        Updater::with_config(&json!({"updaters": [{"id": "main", "web": {"url": engine.url()}}]}));
    let server = net::free_address();
    let mut serving =
        Daemon::start(updater.command("serve").arg(format!("--web.listen-address={server}")));
    serving.wait_until("it serves", || net::get(&format!("http://{server}/health")).is_ok());

    let report = wait_for("the exporter to be scraped", || {
        Some(stdout_of(&mut updater.command("check"))).filter(|text| text.contains("exporters of"))
    });
    for line in [
        format!("OPEN   Prometheus main: {}", engine.url()),
        format!("OPEN   exporters of main: http://{}/metrics", exporter.address),
        format!("OPEN   server: http://{server}"),
    ] {
        assert!(report.contains(&line), "no {line} in\n{report}");
    }

    let address = exporter.address;
    drop(exporter);
    let report = wait_for("a scrape to fail", || {
        Some(stdout_of(&mut updater.command("check"))).filter(|text| text.contains("refused"))
    });
    let line = report.lines().find(|line| line.starts_with("WARN   updater main")).unwrap();
    assert!(line.contains(&format!("fails to scrape 1 node, such as {address}: ")), "{line}");
}
