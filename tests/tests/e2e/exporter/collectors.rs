//! The optional collectors that read files, on a simulated node.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use joulebook_common::series::NODE_TIME;
use joulebook_tests::exporter::Exporter;
use joulebook_tests::gpus::Gpus;
use joulebook_tests::node::files::write;
use joulebook_tests::node::{Cgroups, Job, Node};
use joulebook_tests::process::stdout_of;
use joulebook_tests::scrape::Scrape;
use joulebook_tests::{net, wait_for, wait_until};
use serde_json::{Value, json};

use super::{Auditor, assert_clean, of_job, works};

const EXTRAS: [&str; 3] = [
    "--collector.slurm.swap-memory-metrics",
    "--collector.slurm.psi-metrics",
    "--collector.slurm.blkio-metrics",
];

fn write_all(folder: &Path, files: &[(&str, &str)]) {
    files.iter().for_each(|(name, text)| write(folder.join(name), text));
}

fn v2_job(node: &Node, id: u32) -> PathBuf {
    let mount = [node.root().join("cgroup/unified"), node.root().join("cgroup")];
    let mount = mount.into_iter().find(|mount| mount.exists()).unwrap();
    mount.join(format!("system.slice/node1_slurmstepd.scope/job_{id}"))
}

/// Job 7 is under cgroup v1 and job 8 under v2, with the same figures.
fn furnished_node() -> Node {
    let node = Node::new(Cgroups::Both);
    let root = node.root();
    [7, 8].into_iter().for_each(|id| _ = node.start_job(Job::new(id, 0..1, 1.0)));
    let rdma = "mlx5_0 hca_handle=2 hca_object=30\nmlx5_1 hca_handle=0 hca_object=0";
    for (name, text) in [
        ("memory.memsw.usage_in_bytes", "4096"),
        ("memory.memsw.limit_in_bytes", "8192"),
        ("memory.memsw.failcnt", "3"),
        ("blkio.throttle.io_service_bytes_recursive", "8:0 Read 512\n8:0 Write 0\nTotal 512"),
        ("blkio.throttle.io_serviced_recursive", "8:0 Read 5\n8:0 Write 0\n8:0 Total 5"),
        ("rdma.current", rdma),
    ] {
        let controller = name.split('.').next().unwrap();
        write(root.join(format!("cgroup/{controller}/slurm_node1/uid_2001/job_7/{name}")), text);
    }
    let stalled = |micros| format!("some avg10=0.00 total=9000000\nfull avg10=0.00 total={micros}");
    let files = [
        ("memory.swap.current", "4096"),
        ("memory.swap.max", "8192"),
        ("memory.swap.events", "high 0\nmax 1\nfail 3"),
        ("io.stat", "7:7 8:0 rbytes=512 wbytes=0 rios=5 wios=0\n(unknown) rbytes=9"),
        ("rdma.current", rdma),
        ("cpu.pressure", &stalled(1_500_000)),
        ("memory.pressure", &stalled(2_500_000)),
        ("io.pressure", &stalled(3_500_000)),
    ];
    write_all(&v2_job(&node, 8), &files);
    fs::create_dir_all(root.join("sys/dev/block")).unwrap();
    std::os::unix::fs::symlink("../../block/sda", root.join("sys/dev/block/8:0")).unwrap();

    let counts = "1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16";
    let interfaces =
        format!("    lo: {counts}\n  eth0:{counts}\n  eth1: {counts}\na\"b\\: {counts}");
    write(root.join("proc/net/dev"), format!("Inter-| Receive\n face |bytes\n{interfaces}"));
    let files = [
        ("board_id", "MT_0000000223"),
        ("fw_ver", "20.31.1014"),
        ("hca_type", "MT4123"),
        ("ports/1/state", "4: ACTIVE"),
        ("ports/1/phys_state", "5: LinkUp"),
        ("ports/1/rate", "2.5 Gb/sec (1X SDR)"),
        ("ports/1/counters/port_rcv_data", "1000"),
        ("ports/1/counters/port_xmit_packets", "7"),
        ("ports/1/counters/symbol_error", "N/A (no PMA)"),
        ("ports/1/hw_counters/out_of_buffer", "9"),
    ];
    write_all(&root.join("sys/class/infiniband/mlx5_0"), &files);
    node
}

fn scrape_with(exporter: &Exporter, families: &[&str]) -> Scrape {
    wait_for(&format!("{families:?}"), || {
        Some(exporter.scrape()).filter(|it| families.iter().all(|name| it.sum(name, &[]).is_some()))
    })
}

#[test]
fn swap_pressure_and_block_io_are_shown_when_asked_for_and_rdma_always() {
    let node = furnished_node();
    let figures = |flags: &[&str], families: &[&str], id| -> Vec<_> {
        let exporter = Exporter::start(node.command().args(flags));
        let scrape = Auditor::default().wait_for(&exporter, "ceems_compute_unit_cpus", id, 1.0);
        let blkio = scrape.select("ceems_compute_unit_blkio_read_total_bytes", &[]);
        assert!(blkio.iter().all(|sample| sample.label("device") == "sda"));
        let figure = |family| of_job(&scrape, &format!("ceems_compute_unit_{family}"), id);
        families.iter().map(figure).collect()
    };
    let (families, values): (Vec<_>, Vec<_>) = [
        ("rdma_hca_handles", Some(2.0)),
        ("rdma_hca_objects", Some(30.0)),
        ("memsw_used_bytes", Some(4096.0)),
        ("memsw_total_bytes", Some(8192.0)),
        ("memsw_fail_count", Some(3.0)),
        ("blkio_read_total_bytes", Some(512.0)),
        ("blkio_read_total_requests", Some(5.0)),
        ("blkio_write_total_bytes", None),
        ("cpu_psi_seconds", Some(1.5)),
        ("memory_psi_seconds", Some(2.5)),
        ("blkio_psi_seconds", Some(3.5)),
    ]
    .into_iter()
    .unzip();
    assert_eq!(figures(&EXTRAS, &families, "8"), values);
    assert_eq!(figures(&EXTRAS, &families, "7"), [&values[..8], &[None; 3]].concat());
    assert_eq!(figures(&[], &families, "8"), [&values[..2], &[None; 9]].concat());
}

#[test]
fn interfaces_and_ports_have_node_exporters_names_and_units() {
    let node = furnished_node();
    let exporter = Exporter::start(node.command().args([
        "--collector.netdev",
        "--collector.netdev.device-include=^(eth|a)",
        "--collector.netdev.device-exclude=1$",
        "--collector.infiniband",
        "--collector.rdma.stats",
    ]));
    let sent = "ceems_netdev_transmit_bytes_total";
    let scrape = scrape_with(&exporter, &[sent, "ceems_infiniband_info", "ceems_rdma_state_id"]);
    let devices: Vec<_> = scrape.select(sent, &[]).iter().map(|it| it.label("device")).collect();
    assert_eq!(devices, ["eth0", "a\"b\\"]);
    let (eth0, port) = ([("device", "eth0")], [("device", "mlx5_0"), ("port", "1")]);
    for (family, labels, value) in [
        ("netdev_receive_bytes_total", &eth0[..], Some(1.0)),
        ("netdev_receive_multicast_total", &eth0, Some(8.0)),
        ("netdev_transmit_colls_total", &eth0, Some(14.0)),
        ("infiniband_info", &[("firmware_version", "20.31.1014")], Some(1.0)),
        ("infiniband_physical_state_id", &port, Some(5.0)),
        ("infiniband_rate_bytes_per_second", &port, Some(312_500_000.0)),
        ("infiniband_port_data_received_bytes_total", &port, Some(4000.0)),
        ("infiniband_out_of_buffer_drops_total", &port, Some(9.0)),
        ("infiniband_symbol_error_total", &port, None),
        ("rdma_state_id", &[("manager", "slurm")], Some(4.0)),
        ("rdma_port_packets_transmitted_total", &port, Some(7.0)),
    ] {
        assert_eq!(scrape.sum(&format!("ceems_{family}"), labels), value, "{family}");
    }
    assert_eq!(["netdev", "infiniband"].map(|name| works(&scrape, name)), [Some(true); 2]);

    let request = net::client().get(format!("http://{}/metrics", exporter.address));
    let page = request.header("Accept", "application/openmetrics-text").send().unwrap().text();
    assert!(Scrape::parse(&page.unwrap()).sum(sent, &[("device", "a\"b\\")]).is_some());
}

#[test]
fn a_hung_adapter_loses_its_series_and_nothing_else() {
    let node = furnished_node();
    let flags = ["--collector.netdev", "--collector.infiniband"];
    let exporter = Exporter::start(node.command().args(flags));
    scrape_with(&exporter, &["ceems_infiniband_info"]);
    let counter = node.root().join("sys/class/infiniband/mlx5_0/ports/1/counters/link_downed");
    stdout_of(Command::new("mkfifo").arg(counter));
    wait_until("the collector is given up", || {
        let scrape = exporter.scrape();
        works(&scrape, "infiniband") == Some(false)
            && scrape.sum("ceems_infiniband_info", &[]).is_none()
            && works(&scrape, "netdev") == Some(true)
    });
}

#[test]
fn alloy_gets_the_processes_of_jobs_that_opt_in_past_one_that_hangs() {
    let node = Node::new(Cgroups::V2);
    for (id, pids) in [(7, "70"), (8, "80\n81"), (9, "90")] {
        node.start_job(Job::new(id, 0..1, 0.0));
        write(v2_job(&node, id).join("step_batch/cgroup.procs"), pids);
    }
    let proc = node.root().join("proc");
    let files =
        [("81/environ", "USER=alice\0PROFILE=no\0"), ("90/environ", "A=PROFILE=1\0"), ("70/a", "")];
    write_all(&proc, &files);
    stdout_of(Command::new("mkfifo").arg(proc.join("70/environ")));
    let group = |service: &str, pid: u32| {
        let labels = json!({"__process_pid__": pid.to_string(), "service_name": service});
        json!({"targets": [service], "labels": labels})
    };
    let lists = |exporter: &Exporter, path: &str, expected: Value| {
        wait_until(&format!("the list is {expected}"), || {
            let url = format!("http://{}{path}", exporter.address);
            let reply = net::client().get(url).send().unwrap();
            reply.headers()["content-type"] == "application/json"
                && reply.json::<Value>().unwrap() == expected
        });
    };

    let exporter = Exporter::start(node.command().arg("--discoverer.alloy-targets"));
    let all = json!([group("7", 70), group("8", 80), group("8", 81), group("9", 90)]);
    lists(&exporter, "/alloy-targets", all);
    drop(exporter);

    let exporter = Exporter::start(node.command().args([
        "--discoverer.alloy-targets",
        "--discoverer.alloy-targets.env-var=OTHER",
        "--discoverer.alloy-targets.env-var=PROFILE",
        "--discoverer.alloy-targets.self-profiler",
        "--web.targets-path=targets",
    ]));
    let itself = group("joulebook-exporter", exporter.daemon.id());
    lists(&exporter, "/targets", json!([group("8", 80), group("8", 81), itself]));
    let [first, second] = [0; 2].map(|_| exporter.scrape());
    assert!(second.sum(NODE_TIME, &[]) > first.sum(NODE_TIME, &[]));
    assert_eq!(works(&second, "alloy_targets"), Some(true));
}

#[test]
fn with_everything_on_the_page_is_clean_and_the_doctor_names_each_collector() {
    let node = furnished_node();
    let gpus = Gpus::new(node.root(), &[0]);
    let command = || {
        let mut command = node.command();
        gpus.attach(&mut command).args(EXTRAS).args([
            "--collector.meminfo.all-stats",
            "--collector.hwmon",
            "--collector.netdev",
            "--collector.infiniband",
            "--collector.rdma.stats",
            "--collector.perf.hardware-events",
            "--collector.perf.software-events",
            "--collector.perf.hardware-cache-events",
            "--discoverer.alloy-targets",
        ]);
        command
    };
    let exporter = Exporter::start(&mut command());
    let families =
        ["ceems_netdev_receive_bytes_total", "ceems_infiniband_info", "joulebook_gpu_up"];
    let scrape = scrape_with(&exporter, &[&families[..], &["ceems_rdma_state_id"]].concat());
    assert_clean(&exporter);

    let report = String::from_utf8(command().arg("doctor").output().unwrap().stdout).unwrap();
    for name in ["perf", "netdev", "infiniband", "rdma", "alloy_targets"] {
        assert!(works(&scrape, name).is_some(), "{name}");
        assert!(report.lines().any(|it| it.split_whitespace().nth(1) == Some(name)), "{report}");
    }
}
