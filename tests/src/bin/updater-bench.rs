//! Measures the updater's CPU, memory and disk, and what its queries cost Prometheus.
//! `docs/performance.md` has the results. The argument is how many jobs the large database holds.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use joulebook::accounting::{
    Counter, HOUR, LedgerKey, MINUTE, Millis, Reading, SECOND, SeriesKey, Slot, timestamp,
};
use joulebook::sources::{Allocation, Run};
use joulebook::store::Store;
use joulebook_common::hostlist::Hostlist;
use joulebook_common::manager::Manager;
use joulebook_common::series::{self, Account};
use joulebook_common::source::Source;
use joulebook_tests::cluster::{Cluster, Job, SCRAPE_INTERVAL, node_name};
use joulebook_tests::net;
use joulebook_tests::process::{Daemon, Signal};
use joulebook_tests::prometheus::Prometheus;
use joulebook_tests::remote_write::Batch;
use joulebook_tests::scrape::{Labels, Scrape};
use joulebook_tests::updater::Updater;
use rusqlite::Connection;
use rustix::time::{ClockId, clock_gettime};
use serde_json::json;

const JOBS: u32 = 100_000;
const NODES: u32 = 1000;
const WINDOW_JOBS: u32 = 20_000;
const FIRST_ID: u32 = 50_000_000;

fn main() -> Result<()> {
    let large = std::env::args().nth(1).map_or(Ok(10_000_000), |jobs| jobs.parse())?;
    // The programs read the real clock.
    let window = Slot(Slot::containing(jiff::Timestamp::now().as_millisecond()).0 - 2);
    intake(window.start() - 4 * HOUR)?;
    let small = Updater::with_config(&json!({}));
    fill(&small.database(), window.start() - 200 * HOUR)?;
    report_disk(&small.database())?;
    cycles(window, &small.database(), large)
}

/// With a 20-byte name and a 60-byte folder.
fn job(index: u32, start: Millis, length: Millis) -> Job {
    let job = Job::new(FIRST_ID + index, (index % NODES) as usize, start..start + length);
    Job { name: format!("job{index:017}"), workdir: format!("/scratch/{index:051}"), ..job }
}

fn intake(begin: Millis) -> Result<()> {
    let jobs = (0..JOBS).map(|index| job(index, begin + Millis::from(index) * 100, HOUR));
    let cluster = Cluster::new("alpha", NODES as usize, begin, jobs.collect());
    cluster.show_jobs_as_of(begin + 4 * HOUR);
    let mut config = Updater::config(begin, "http://127.0.0.1:1", &[("hpc", cluster.slurm.path())]);
    config["clusters"][0]["updaters"] = json!([]);
    let updater = Updater::with_config(&config);
    let (cpu, memory) = first_update(&updater, 1.0)?;
    let plain = plain_insert(&updater.database())?;
    let ratio = cpu.as_secs_f64() / plain.as_secs_f64();
    println!("Taking in {JOBS} jobs from sacct: {cpu:.2?} of CPU, {memory} at most");
    println!("  a plain bulk insert of those rows: {plain:.2?} (ours is {ratio:.1}x)");
    Ok(())
}

/// The CPU time to insert the rows of `runs`, from memory, into a new database with its indexes.
fn plain_insert(database: &Path) -> Result<Duration> {
    let source = Connection::open(database)?;
    let mut select = source.prepare("SELECT * FROM runs")?;
    let columns = select.column_count();
    let rows = select.query_map([], |row| (0..columns).map(|index| row.get(index)).collect())?;
    let rows: Vec<Vec<rusqlite::types::Value>> = rows.collect::<Result<_, _>>()?;
    let sql = "SELECT group_concat(sql, ';') FROM sqlite_schema WHERE tbl_name = 'runs'";
    let schema: String = source.query_row(sql, [], |row| row.get(0))?;
    let db = Connection::open(database.with_file_name("plain.db"))?;
    let cpu = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime));
    let before = cpu()?;
    db.execute_batch(&format!("{schema}; BEGIN"))?;
    let mut insert =
        db.prepare(&format!("INSERT INTO runs VALUES (?{})", ",?".repeat(columns - 1)))?;
    for row in &rows {
        insert.execute(rusqlite::params_from_iter(row))?;
    }
    db.execute_batch("COMMIT")?;
    Ok(cpu()? - before)
}

/// Books one-hour jobs, back to back on every node, slot by slot as an updater would.
fn fill(database: &Path, begin: Millis) -> Result<()> {
    let store = Store::open(database.parent().context("the database is in a folder")?)?;
    let cluster = store.write(|writer| writer.add_cluster("past", "slurm", begin))?;
    let start_of = |index: u32| begin + 7 * MINUTE + Millis::from(index / NODES) * HOUR;
    for step in 0..=4 * (JOBS / NODES) {
        let window = Slot(Slot::containing(begin).0 + i64::from(step)).window();
        store.write(|writer| {
            for node in 0..NODES {
                let mut reading =
                    Reading { node_time: window.end - SECOND, ..Reading::new(window) };
                let (age, index) = (reading.node_time - begin, step / 4 * NODES + node);
                reading.node.add(Counter::Meter(Source::Rapl), 600 * age);
                reading.node.add(Counter::Account(Account::System, Source::Rapl), 10 * age);
                reading.node.add(Counter::Accounted(Source::Rapl), age);
                let last = index.checked_sub(NODES).filter(|_| step % 4 == 0);
                for index in last.into_iter().chain((index < JOBS).then_some(index)) {
                    let job = job(index, start_of(index), HOUR);
                    let is_over = add_series(&mut reading, &job);
                    writer.put_runs(cluster, &[record(&job, is_over)])?;
                }
                let hostname = node_name(node as usize);
                let key = LedgerKey { hostname, manager_cluster: "alpha".into(), epoch: begin };
                writer.book(&key, begin, &[cluster], |ledger| ledger.settle(&reading))?;
            }
            Ok(())
        })?;
    }
    Ok(())
}

/// Returns whether the job is over.
fn add_series(reading: &mut Reading, job: &Job) -> bool {
    let (started, job_id) = (job.time.start, job.id.to_string());
    let key = SeriesKey { started, job_id, manager: Manager::Slurm, cgroup_host: String::new() };
    let time = reading.node_time.min(job.time.end) - started;
    let series = reading.series.entry(key).or_default();
    series.counters.add(Counter::Energy(Source::Rapl), 590 * time);
    series.counters.add(Counter::Accounted(Source::Rapl), time);
    series.counters.add(Counter::Cpu, 64 * time);
    series.counters.add(Counter::Memory, 64_000 * time);
    series.peak_memory_bytes = Some(70 << 30);
    series.ended = Some(job.time.end).filter(|&end| end <= reading.node_time);
    series.ended.is_some()
}

fn record(job: &Job, is_over: bool) -> Run {
    let memory_bytes = Some(128 << 30);
    Run {
        id: job.id.to_string(),
        name: job.name.clone(),
        workdir: job.workdir.clone(),
        user: job.user.clone(),
        group: job.project.clone(),
        project: job.project.clone(),
        uid: Some(50_000),
        gid: Some(50_000),
        partition: "main".into(),
        qos: "normal".into(),
        state: if is_over { "COMPLETED" } else { "RUNNING" }.into(),
        exit_code: "0:0".into(),
        submit: Some(timestamp(job.time.start - HOUR)),
        start: timestamp(job.time.start),
        end: is_over.then(|| timestamp(job.time.end)),
        time_limit: Some(Duration::from_hours(24)),
        nodes: Hostlist::new(node_name(job.nodes.start)),
        allocation: Allocation {
            nodes: 1,
            cpus: 64,
            memory_bytes,
            billing: Some(64),
            ..<_>::default()
        },
        cluster_name: Some("alpha".into()),
        ..Run::default()
    }
}

fn report_disk(database: &Path) -> Result<()> {
    let db = Connection::open(database)?;
    let number = |sql: &str| db.query_row(sql, [], |row| row.get::<_, i64>(0));
    let bytes = |names: &str| number(&format!("SELECT sum(pgsize) FROM dbstat WHERE {names}"));
    let per_job = bytes("name GLOB 'runs*' OR name GLOB 'series*'")? / i64::from(JOBS);
    let per_slot = bytes("name = 'node_slots'")? / number("SELECT count(*) FROM node_slots")?;
    println!("Disk: {per_job} bytes a job, {per_slot} bytes a node and slot");
    Ok(())
}

/// One update of a busy window, on top of a small database and of a large one.
fn cycles(window: Slot, small: &Path, large: u32) -> Result<()> {
    let prometheus = Prometheus::receiving().context("Prometheus is needed")?;
    let begin = window.start() + SECOND;
    let jobs: Vec<_> = (0..WINDOW_JOBS).map(|index| job(JOBS + index, begin, HOUR)).collect();
    feed(&prometheus.url(), window, &jobs);
    let cluster = Cluster::new("alpha", NODES as usize, begin, jobs);
    cluster.show_jobs_as_of(window.end());
    for stored in [JOBS, large] {
        let updater =
            Updater::new(window.start(), &prometheus.url(), &[("hpc", cluster.slurm.path())]);
        copy_with_more_jobs(small, &updater.database(), stored / JOBS)?;
        let before = cpu_of(prometheus.process_id())?;
        let (cpu, memory) = first_update(&updater, 2.0)?;
        let engine = cpu_of(prometheus.process_id())? - before;
        println!("One window of {WINDOW_JOBS} jobs, with {stored} stored:");
        println!("  updater {cpu:.2?} of CPU and {memory} at most; Prometheus {engine:.2?}");
    }
    Ok(())
}

/// Every scrape of `window`, with all `jobs` running.
fn feed(url: &str, window: Slot, jobs: &[Job]) {
    for node in 0..NODES as usize {
        let mut batch = Batch::default();
        let (name, epoch) = (node_name(node), window.start() + node as Millis);
        let mut add = |metric: &str, own: &[(&str, &str)], at_start: f64, per_second: f64| {
            let (epoch, instance) = (epoch.to_string(), format!("{name}:9010"));
            let common = [("hostname", &*name), ("manager_cluster", "alpha"), ("epoch", &epoch)];
            let target = [("job", "joulebook"), ("instance", &instance)];
            let labels = common.iter().chain(&target).chain(own);
            let labels: Labels = labels.map(|&(name, value)| (name.into(), value.into())).collect();
            for age in (5 * SECOND..Slot::LENGTH).step_by(SCRAPE_INTERVAL as usize) {
                let value = at_start + per_second * age as f64 / 1e3;
                batch.add(metric, labels.clone(), window.start() + age, value);
            }
        };
        let rapl = [("source", "rapl"), ("component", "host")];
        add(series::NODE_TIME, &[], window.start() as f64 / 1e3, 1.0);
        add(series::NODE_ACCOUNTED, &rapl[..1], 0.0, 1.0);
        add(series::METER_ENERGY, &[rapl[0], ("role", "booked")], 0.0, 600.123);
        for account in ["jobs", "idle", "system"] {
            add(series::NODE_ENERGY, &[rapl[0], rapl[1], ("account", account)], 0.0, 200.041);
        }
        for job in jobs.iter().filter(|job| job.nodes.start == node) {
            let (id, started) = (job.id.to_string(), job.time.start.to_string());
            let run =
                [("manager", "slurm"), ("uuid", &id), ("started", &started), rapl[0], rapl[1]];
            add(series::UNIT_ENERGY, &run, 0.0, 10.002_051);
            add(series::UNIT_ACCOUNTED, &run[..4], 0.0, 1.0);
            add(series::UNIT_CPU, &run[..3], 0.0, 2.987_123);
            add(series::UNIT_MEMORY, &run[..3], 0.0, 1.234_567e9);
            add(series::UNIT_MEMORY_PEAK, &run[..3], 2e9, 0.0);
        }
        batch.send(url);
    }
}

/// Copies a database, with its jobs `times` over under lower ids.
fn copy_with_more_jobs(from: &Path, to: &Path, times: u32) -> Result<()> {
    std::fs::create_dir_all(to.parent().context("the database is in a folder")?)?;
    std::fs::copy(from, to)?;
    let db = Connection::open(to)?;
    for (table, id, shifts) in [
        ("runs", "id", format!("job_id = CAST(job_id - {JOBS} AS TEXT)")),
        ("series", "id", format!("job_id = CAST(job_id - {JOBS} AS TEXT), run = run + {JOBS}")),
        ("series_days", "series", "day = day".to_owned()),
    ] {
        db.execute_batch(&format!("CREATE TEMP TABLE copy AS SELECT * FROM {table}"))?;
        for _ in 1..times {
            let shift = format!("UPDATE copy SET {id} = {id} + {JOBS}, {shifts}");
            db.execute_batch(&format!("{shift}; INSERT INTO {table} SELECT * FROM copy"))?;
        }
        db.execute_batch("DROP TABLE copy")?;
    }
    Ok(())
}

/// The CPU time, without that of `sacct`, and the peak memory of a server until its `sources` are up.
fn first_update(updater: &Updater, sources: f64) -> Result<(Duration, String)> {
    let address = net::free_address();
    let mut server =
        Daemon::start(updater.command("serve").arg(format!("--web.listen-address={address}")));
    server.wait_until("the first update is over", || {
        // Each scrape costs the server a little.
        std::thread::sleep(Duration::from_secs(2));
        Scrape::fetch(address)
            .is_ok_and(|scrape| scrape.sum("joulebook_source_up", &[]) == Some(sources))
    });
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.id()))?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no VmHWM")?;
    let used = (cpu_of(server.id())?, peak.trim().to_owned());
    server.stop(Signal::TERM);
    Ok(used)
}

fn cpu_of(process: u32) -> Result<Duration> {
    let stat = std::fs::read_to_string(format!("/proc/{process}/stat"))?;
    let fields = stat.rsplit_once(") ").context("no name in stat")?.1.split(' ');
    let ticks = fields.skip(11).take(2).map(str::parse::<u64>).sum::<Result<u64, _>>()?;
    Ok(Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second()))
}
