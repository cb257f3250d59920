//! The web server, under systemd's protocols and its clients' habits.

use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use joulebook_common::testing::PATIENCE;
use joulebook_tests::exporter::Exporter;
use joulebook_tests::node::{Cgroups, Job, Node};
use joulebook_tests::process::{Daemon, error_of, is_installed, stdout_of};
use joulebook_tests::prometheus::Prometheus;
use joulebook_tests::scrape::Scrape;
use joulebook_tests::{cannot_run, net, wait_until};
use serde_json::json;
use tempfile::TempDir;

use super::{status_of, through};

/// Of `secret`, by libxcrypt.
const HASH: &str = "$2y$04$abcdefghijklmnopqrstuu2r9OfJnfCsdneAXAGHnS4UpFFP8WIrW";

fn self_signed(folder: &Path, name: &str) {
    let arguments = format!(
        "req -x509 -newkey rsa:2048 -nodes -subj /CN={name} -keyout {name}.key -out {name}.crt \
         -addext subjectAltName=IP:127.0.0.1,DNS:{name}"
    );
    stdout_of(Command::new("openssl").args(arguments.split(' ')).current_dir(folder));
}

#[test]
fn prometheus_scrapes_with_a_certificate_and_password_and_users_change_beside_roots_key() {
    let folder = TempDir::new().unwrap();
    let file = |name: &str| folder.path().join(name);
    fs::set_permissions(folder.path(), Permissions::from_mode(0o755)).unwrap();
    ["node", "scraper"].iter().for_each(|name| self_signed(folder.path(), name));
    let configure = |user: &str| {
        let config = json!({
            "tls_server_config": {
                "cert_file": "node.crt", "key_file": "node.key",
                "client_auth_type": "RequireAndVerifyClientCert",
                "client_ca_file": "scraper.crt", "client_allowed_sans": ["scraper"],
            },
            "basic_auth_users": {user: HASH},
        });
        fs::write(file("web.yml"), config.to_string()).unwrap();
    };
    configure("old");
    let address = net::free_address();
    let mut command = Exporter::command(folder.path());
    command.env("CEEMS_EXPORTER_WEB_CONFIG_FILE", file("web.yml"));
    let exporter = Daemon::start(command.arg(format!("--web.listen-address={address}")));

    let job = |user: &str| {
        json!({
            "job_name": user, "scheme": "https", "static_configs": [{"targets": [address]}],
            "basic_auth": {"username": user, "password": "secret"},
            "tls_config": {
                "ca_file": file("node.crt"),
                "cert_file": file("scraper.crt"), "key_file": file("scraper.key"),
            },
        })
    };
    let config =
        json!({"global": {"scrape_interval": "1s"}, "scrape_configs": [job("old"), job("new")]});
    let Some(prometheus) = Prometheus::with_config(&config) else { return };
    let up = || {
        let answer = prometheus.query("up", None);
        ["old", "new"].map(|user| answer.sum("up", &[("job", user)]))
    };
    wait_until("only the old user is let in", || up() == [Some(1.0), Some(0.0)]);
    configure("new");
    wait_until("only the new user is let in", || up() == [Some(0.0), Some(1.0)]);
    let told = exporter.log().matches("node.key is not readable").count();
    assert_eq!(told, usize::from(rustix::process::geteuid().is_root()));
}

#[test]
fn it_serves_a_socket_that_systemd_passes() {
    if !is_installed("systemd-socket-activate") {
        return cannot_run("systemd-socket-activate is not installed");
    }
    let (node, address) = (Node::new(Cgroups::V2), net::free_address());
    let mut command = node.command();
    command.args(["--web.systemd-socket", "--no-collector.local"]);
    assert!(error_of(&mut command).contains("no socket was passed"));
    let activator = ["systemd-socket-activate", "--listen", &address.to_string()];
    let mut daemon = Daemon::start(&mut through(&activator, &command));
    daemon.wait_until("it listens", || TcpStream::connect(address).is_ok());
    // A scrape that comes while the exporter starts waits for it.
    assert!(Scrape::fetch(address).unwrap().sum("ceems_cpu_count", &[]).is_some());
}

#[test]
fn it_is_ready_once_it_answers_and_pings_the_watchdog_only_while_it_ticks() {
    let (node, address) = (Node::new(Cgroups::V2), net::free_address());
    let path = node.root().join("notify");
    let systemd = UnixDatagram::bind(&path).unwrap();
    fs::set_permissions(&path, Permissions::from_mode(0o777)).unwrap();
    let hear = |patience| {
        let mut message = [0; 64];
        systemd.set_read_timeout(Some(patience)).unwrap();
        let length = systemd.recv(&mut message).ok()?;
        Some(String::from_utf8_lossy(&message[..length]).trim().to_owned())
    };
    let mut command = node.command();
    command.arg(format!("--web.listen-address={address}"));
    command.env("NOTIFY_SOCKET", &path).env("WATCHDOG_USEC", "300000");
    let shell = ["sh", "-c", r#"WATCHDOG_PID=$$ exec "$@""#, "sh"];
    let _daemon = Daemon::start(&mut through(&shell, &command));

    assert_eq!(hear(PATIENCE).unwrap(), "READY=1");
    Scrape::fetch(address).unwrap();
    assert_eq!(hear(PATIENCE).unwrap(), "WATCHDOG=1");
    // The next tick hangs in opening this.
    stdout_of(Command::new("mkfifo").arg(node.root().join("pipe")));
    fs::rename(node.root().join("pipe"), node.root().join("proc/meminfo")).unwrap();
    let began = std::time::Instant::now();
    while hear(Duration::from_secs(2)).is_some() {
        assert!(began.elapsed() < PATIENCE, "the pings go on");
    }
    net::get(&format!("http://{address}/health")).unwrap();
}

#[test]
fn thousands_of_stalled_clients_fail_no_scrape_and_take_little_memory() {
    let node = Node::new(Cgroups::V2);
    (0..128).for_each(|id| _ = node.start_job(Job::new(id, 0..1, 0.0)));
    joulebook_exporter::privileges::raise_open_file_limit();
    for limit in ["--nofile=48", "--nofile=4096"] {
        let mut exporter = Exporter::start(&mut through(&["prlimit", limit], &node.command()));
        let resident = || -> u64 {
            let field = status_of(exporter.daemon.id(), "RssAnon");
            field.trim_end_matches(" kB").parse().unwrap()
        };
        let connect = |request: &[u8]| {
            let mut stream = TcpStream::connect(exporter.address).unwrap();
            stream.set_read_timeout(Some(PATIENCE)).unwrap();
            let _ = stream.write_all(request);
            stream
        };
        exporter.scrape();
        let (before, mut stalled) = (resident(), Vec::new());
        let long_head = format!("GET /metrics HTTP/1.1\r\nA: {}", "a".repeat(15_000));
        for round in 0..10 {
            for _ in 0..70 {
                stalled.extend([b"", &b"GET /met"[..], long_head.as_bytes()].map(connect));
            }
            // More replies than the kernel's buffers take, of which one byte is read.
            let count = if round == 9 { 40 } else { 1 };
            let mut deaf = connect(&b"GET /metrics HTTP/1.1\r\n\r\n".repeat(count));
            deaf.read_exact(&mut [0]).unwrap();
            stalled.push(deaf);
            assert_eq!(exporter.scrape().sum("ceems_compute_units", &[]), Some(128.0));
        }
        let grown = resident().saturating_sub(before);
        assert!(grown < 4096, "{} clients took {grown} KiB", stalled.len());
        exporter.daemon.stop(rustix::process::Signal::TERM);
    }
}
