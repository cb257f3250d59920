//! The REST API while an update writes, on a short past and on a long one.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use joulebook::accounting::{HOUR, SECOND};
use joulebook_tests::api::ApiServer;
use joulebook_tests::process::Memory;
use joulebook_tests::updater::Updater;

use crate::{measure, month, past};

const PAGES: u32 = 201;
const FIELDS: &str = "field=name&field=username&field=project&field=state&field=started_at_ts";
pub const RECORDS: &str = "SELECT job_id, name, (SELECT text FROM names WHERE id = user),
    (SELECT text FROM names WHERE id = project), (SELECT text FROM names WHERE id = state), started
    FROM runs ORDER BY ended";
/// The 19 of the usual columns that are stored or are a quotient, with energy as it was counted.
pub const WITH_COUNTERS: &str = "SELECT (SELECT name FROM clusters WHERE id = cluster), runs.job_id,
    name, (SELECT text FROM names WHERE id = user), (SELECT text FROM names WHERE id = project),
    (SELECT text FROM names WHERE id = partition), (SELECT text FROM names WHERE id = state),
    datetime(runs.started / 1000, 'unixepoch'), datetime(runs.ended / 1000, 'unixepoch'),
    (runs.ended - runs.started) / 1000, nodes, cpus, memory_bytes, gpus,
    100.0 * cpu_ms / cpus / read_ms, 1024e5 * memory_kib_s / memory_bytes / read_ms,
    100.0 * gpu_busy_ms / gpus / read_ms, host_mj / 3.6e9, gpu_mj / 3.6e9
    FROM runs LEFT JOIN series ON series.job_id = runs.job_id AND run = runs.id ORDER BY runs.ended";

pub fn run() -> Result<()> {
    crate::commands::run()?;
    let config = month::server_config();
    let source = Updater::with_config(&config);
    past::fill(&source.database())?;
    let period = format!("from=0&to={}", (past::BEGIN + 200 * HOUR) / SECOND);
    let mut shortest = None;
    for times in [1, 10, 100] {
        let (updater, jobs) = (Updater::with_config(&config), past::JOBS * times);
        past::copy(&source.database(), &updater.database(), times)?;
        let server = ApiServer::start(&updater, &[]);
        let page = |_| fetch(&server, "user3", &format!("/api/v1/units?{period}&limit=100"), 100);
        let pages = || {
            // The first opens a connection to the database.
            page(0)?;
            let before = measure::cpu_of(server.daemon.id())?;
            let times = (0..PAGES).map(page).collect::<Result<Vec<_>>>()?;
            Ok((times, (measure::cpu_of(server.daemon.id())? - before) / PAGES))
        };
        let ((mut pages, cpu), _) = month::while_updating(&updater.database(), pages)?;
        pages.sort();
        let (median, ratio) =
            (pages[pages.len() / 2], cpu.div_duration_f64(*shortest.get_or_insert(cpu)));
        println!("A page of 100 of one user's runs, with {jobs} stored: {median:.2?}");
        println!("  {cpu:.2?} of CPU ({ratio:.2}x)");
        if times == 10 {
            let path = format!("/api/v1/units/admin?{period}&sort=ended_at&format=csv");
            month::while_updating(&updater.database(), || export(&updater, &server, &path, jobs))?;
        }
    }
    past::report_disk(&source.database())
}

fn export(updater: &Updater, server: &ApiServer, path: &str, jobs: u32) -> Result<()> {
    let id = server.daemon.id();
    for (what, path, sql) in [
        ("six columns", &*format!("{path}&{FIELDS}"), RECORDS),
        ("the usual columns", path, WITH_COUNTERS),
    ] {
        let mut shell = Command::new("sqlite3");
        shell.args(["-csv", "-readonly"]).arg(updater.database()).arg(sql).stdout(Stdio::null());
        let before = measure::cpu_of_children()?;
        ensure!(shell.status()?.success(), "sqlite3 failed");
        let dump = measure::cpu_of_children()? - before;
        let before = measure::cpu_of(id)?;
        let time = fetch(server, "boss", path, jobs)?;
        let (cpu, peak) = (measure::cpu_of(id)? - before, Memory::Peak.mib(id));
        let ratio = cpu.div_duration_f64(dump);
        println!(
            "  CSV of {what}: {time:.2?}, {cpu:.2?} of CPU ({ratio:.1}x sqlite3's {dump:.2?}) and {peak:.0} MiB at most"
        );
    }
    Ok(())
}

fn fetch(server: &ApiServer, user: &str, path: &str, rows: u32) -> Result<Duration> {
    let began = Instant::now();
    let mut reply =
        server.request(user, path).timeout(Duration::from_mins(10)).send()?.error_for_status()?;
    ensure!(reply.headers()["x-joulebook-rows"] == rows.to_string(), "{path} has other rows");
    reply.copy_to(&mut std::io::sink())?;
    Ok(began.elapsed())
}
