//! `make test-soak`: both daemons under heavy job churn, with a real Prometheus between them.
//!
//! After a warm-up, what they usually hold in the second half may not exceed that of the first.
//! Then every job must be in the books, and the books must balance.

use std::collections::VecDeque;
use std::thread::sleep;
use std::time::Duration;

use jiff::Timestamp;
use joulebook_tests::api::ApiServer;
use joulebook_tests::cluster::{self, MINUTE, Millis, node_name};
use joulebook_tests::exporter::Exporter;
use joulebook_tests::fake_slurm::FakeSlurm;
use joulebook_tests::node::{CPUS, Cgroups, IDLE_WATTS, Job, Node, files};
use joulebook_tests::process::Memory;
use joulebook_tests::prometheus::Prometheus;
use joulebook_tests::updater::{Updater, joules};
use joulebook_tests::{assert_near, wait_until};
use serde_json::json;

const NODES: usize = 4;
const LENGTHS: std::ops::Range<Millis> = 1000..4000;
/// For how long `sacct` has a finished job.
const REMEMBERED: Millis = 5 * MINUTE;
const GAUGES: [&str; 5] =
    ["exporter MiB", "exporter files", "exporter series", "server MiB", "server files"];
/// A gauge may rise by this share, and by one more than that.
const SLACK: f64 = 0.1;
const SERVER_MIB: f64 = 64.0;
const QUESTIONS: [&str; 4] =
    ["/api/v1/units?limit=50", "/api/v1/usage?step=hour", "/api/v1/top?of=jobs", "/metrics"];

fn now() -> Millis {
    Timestamp::now().as_millisecond()
}

/// Keeps one job on every CPU of every node.
struct Scheduler {
    nodes: Vec<Node>,
    running: Vec<Option<cluster::Job>>,
    finished: VecDeque<cluster::Job>,
    started: u32,
    slurm: FakeSlurm,
    random: fastrand::Rng,
}

impl Scheduler {
    fn step(&mut self, starts_more: bool) {
        for (place, seat) in self.running.iter_mut().enumerate() {
            let (index, cpu) = (place / CPUS as usize, place as u32 % CPUS);
            if let Some(mut job) = seat.take_if(|job| job.time.end <= now()) {
                self.nodes[index].end_job(job.id);
                job.time.end = now();
                self.finished.push_back(job);
            } else if seat.is_none() && starts_more {
                self.started += 1;
                let life = now()..now() + self.random.i64(LENGTHS);
                self.nodes[index].start_job(Job::new(
                    self.started,
                    cpu..cpu + 1,
                    self.random.f64(),
                ));
                *seat =
                    Some(cluster::Job { cpus: 1, ..cluster::Job::new(self.started, index, life) });
            }
        }
    }

    fn tell_sacct(&mut self) {
        self.finished.retain(|job| job.time.end > now() - REMEMBERED);
        let jobs = self.finished.iter().chain(self.running.iter().flatten());
        self.slurm.set_rows(jobs.map(|job| job.sacct_row("soak", now())));
    }
}

/// Every simulated node's cgroups are called `node1`, so the cluster's name joins series to runs.
fn start_exporter(node: &Node) -> Exporter {
    let floor = format!("--energy.idle-watts={IDLE_WATTS}");
    Exporter::start(node.command().args([&floor, "--ledger.cluster-name=soak"]))
}

fn gauges(exporters: &[Exporter], server: &ApiServer) -> [f64; 5] {
    let files =
        |id: u32| std::fs::read_dir(format!("/proc/{id}/fd")).map_or(0, Iterator::count) as f64;
    let most = |of: &dyn Fn(&Exporter) -> f64| exporters.iter().map(of).fold(0.0, f64::max);
    [
        most(&|exporter| Memory::Anonymous.mib(exporter.daemon.id())),
        most(&|exporter| files(exporter.daemon.id())),
        most(&|exporter| exporter.scrape().0.len() as f64),
        Memory::Anonymous.mib(server.daemon.id()),
        files(server.daemon.id()),
    ]
}

fn main() {
    let minutes: i64 =
        std::env::args().nth(1).map_or(35, |text| text.parse().expect("a number of minutes"));
    let begin = now();
    let nodes: Vec<_> = (0..NODES).map(|_| Node::new(Cgroups::V2)).collect();
    for (index, node) in nodes.iter().enumerate() {
        files::write(node.root().join("proc/sys/kernel/hostname"), node_name(index));
    }
    let exporters: Vec<_> = nodes.iter().map(start_exporter).collect();
    let fed = |nodes: &[Node]| nodes.iter().map(|node| node.now().joules).sum::<f64>();
    let fed_before = fed(&nodes);
    let targets: Vec<_> = exporters.iter().map(|exporter| exporter.address).collect();
    let prometheus =
        Prometheus::scraping(&targets, Duration::from_secs(5)).expect("Prometheus is installed");
    let mut scheduler = Scheduler {
        nodes,
        running: vec![None; NODES * CPUS as usize],
        finished: VecDeque::new(),
        started: 0,
        slurm: FakeSlurm::default(),
        random: fastrand::Rng::with_seed(1),
    };
    let mut config = Updater::config(begin, &prometheus.url(), &[("hpc", scheduler.slurm.path())]);
    config["server"]["data"]["update_interval"] = json!("30s");
    let updater = Updater::with_config(&config);
    let server = ApiServer::start(&updater, &[]);

    println!("minute  {}", GAUGES.map(|name| format!("{name:>16}")).concat());
    let mut readings = Vec::new();
    for minute in 1..=minutes {
        let first = readings.len();
        for (part, question) in (1..=12).zip(QUESTIONS.iter().cycle()) {
            let until = begin + (minute - 1) * MINUTE + part * MINUTE / 12;
            while now() < until {
                scheduler.step(true);
                sleep(Duration::from_millis(20));
            }
            scheduler.tell_sacct();
            let reply = server.get("user1", question).error_for_status().and_then(|it| it.bytes());
            reply.expect("the server answers");
            readings.push(gauges(&exporters, &server));
        }
        println!(
            "{minute:6}  {}",
            medians(&readings[first..]).map(|value| format!("{value:16.1}")).concat()
        );
    }
    wait_until("the last jobs end", || {
        scheduler.step(false);
        scheduler.running.iter().all(Option::is_none)
    });
    scheduler.tell_sacct();
    let fed = fed(&scheduler.nodes) - fed_before;
    sleep(Duration::from_secs(45));
    check_books(&updater, scheduler.started, fed);
    check_flat(&readings[readings.len() / 7..]);
    let peak = Memory::Peak.mib(server.daemon.id());
    println!("The server's peak, with its code: {peak:.1} MiB");
    assert!(peak <= SERVER_MIB, "that is over {SERVER_MIB}");
}

/// `fed` is the joules until the last job's end.
fn check_books(updater: &Updater, jobs: u32, fed: f64) {
    let (units, balance) = (updater.jobs(), &updater.reconcile("cluster")[0]);
    let booked = |account: &str| balance[account].as_f64().expect("a number") * 3.6e6;
    println!("{jobs} jobs; {fed:.0} J fed until the last ended; {balance}");
    assert_eq!(
        units.iter().filter_map(joules).filter(|joules| *joules > 0.0).count(),
        jobs as usize
    );
    assert_near(
        "the jobs' energy",
        units.iter().filter_map(joules).sum(),
        booked("jobs_kwh"),
        1e-6,
    );
    let accounts = booked("jobs_kwh") + booked("idle_kwh") + booked("system_kwh");
    assert_near("the accounts", accounts, booked("metered_kwh"), 1e-6);
    // The nodes have idled since, for at most the time of the last update.
    let idled = booked("metered_kwh") - fed;
    assert!((0.0..NODES as f64 * IDLE_WATTS * 60.0).contains(&idled), "{idled} J");
}

/// Some readings fall into an update, and how many is chance.
fn medians(readings: &[[f64; 5]]) -> [f64; 5] {
    std::array::from_fn(|gauge| {
        let mut values = Vec::from_iter(readings.iter().map(|reading| reading[gauge]));
        values.sort_by(f64::total_cmp);
        values[values.len() / 2]
    })
}

fn check_flat(readings: &[[f64; 5]]) {
    let [first, second] = <[_; 2]>::from(readings.split_at(readings.len() / 2)).map(medians);
    let mut risen: Vec<&str> = Vec::new();
    for (name, (early, late)) in GAUGES.into_iter().zip(first.into_iter().zip(second)) {
        println!("{name}: {early:.1} in the first half, and {late:.1} in the second");
        risen.extend((late > early * (1.0 + SLACK) + 1.0).then_some(name));
    }
    assert!(risen.is_empty(), "these rise: {risen:?}");
}
