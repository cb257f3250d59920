//! `joulebook recompute`, against a plain update and against pandas.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use joulebook::accounting::{HOUR, Window};
use joulebook::config::Config;
use joulebook::enhancers::{CHUNK, Chain};
use joulebook::queries::jobs_to_enhance;
use joulebook::recompute::{Report, Request};
use joulebook::store::Store;
use joulebook_tests::binaries;
use joulebook_tests::process::Memory;
use joulebook_tests::process::stdout_of;
use joulebook_tests::updater::Updater;
use rusqlite::Connection;
use serde_json::{Value, json};

use crate::measure::{Usage, cpu_of, cpu_of_children};
use crate::past::{self, BEGIN, JOBS};

/// The first argument of the process that [`recompute`] starts.
pub const RECOMPUTE: &str = "--recompute";

const PAST: Window = Window { start: BEGIN, end: BEGIN + 110 * HOUR };

/// A third of the jobs are a contract's, and a quarter have GPUs.
const VARY: &str = "
    INSERT INTO names VALUES (9001, 'contract_fusion_a'), (9002, 'gpu'), (9003, 'fusion:gene');
    UPDATE runs SET project = iif(id % 3, project, 9001), partition = iif(id % 4, partition, 9002),
        gpus = iif(id % 4, 0, 4), wckey = 9003, comment = 'app=namd,nproc=' || (id % 128)";

fn three_tiers() -> Value {
    json!([{"rules": [
        {"core_hour": 0.02},
        {"account": "contract_fusion_.*", "core_hour": 0.01},
        {"partition": "gpu", "gpu_hour": 0.04},
    ]}])
}

fn settings(price: f64, tariffs: Value, enhancers: &[Value]) -> Value {
    let ids: Vec<_> = enhancers.iter().map(|enhancer| &enhancer["id"]).collect();
    json!({
        "sites": [{"id": "site", "pue": 1.3, "currency": "EUR",
                   "price": [{"provider": "fixed", "per_kwh": price}]}],
        "clusters": [{"id": "hpc", "manager": "slurm", "enhancers": ids}],
        "tariffs": tariffs, "enhancers": enhancers,
    })
}

pub fn run() -> Result<()> {
    let original = Updater::with_config(&settings(0.2, json!([{"rules": {"node_hour": 1}}]), &[]));
    past::fill(&original.database())?;
    let config = load(&original.config_file())?;
    Store::open(&config.data.path)?.write(|writer| {
        writer.connection().execute_batch(VARY)?;
        writer.cover_with_factors(1, &config.sites[0], PAST)?;
        writer.adopt_tariffs(&config, PAST.end)
    })?;
    let copy = |settings: Value, times| {
        let updater = Updater::with_config(&settings);
        past::copy(&original.database(), &updater.database(), times).map(|()| updater)
    };

    let million = copy(settings(0.3, three_tiers(), &[]), 10)?;
    let (ours, report) = recompute(&million)?;
    ensure!(report.changed_runs == u64::from(10 * JOBS), "not every job changed: {report:?}");
    let plain = plain_update(&million.database())?;
    println!("Pricing {} stored jobs again, with another price and tariff: {ours}", report.runs);
    println!(
        "  a plain update of those rows: {plain:.2?} (ours is {:.1}x)",
        ours.cpu.div_duration_f64(plain)
    );
    drop(million);

    let file = binaries::workspace().join("tests/lab/in_pandas.py");
    let interpreter = binaries::workspace().join("target/python/bin/python3");
    let python = |class| {
        [json!({
            "id": "pandas", "enhancer": "python", "path": file, "class": class,
            "interpreter": interpreter,
        })]
    };
    let built_in = ["case", "key_value", "wckey"].map(|kind| json!({"id": kind, "enhancer": kind}));
    for (what, own, in_pandas) in [
        ("A three-tier tariff", settings(0.2, three_tiers(), &[]), python("TariffEnhancer")),
        ("Three built-in enhancers", settings(0.2, json!([]), &built_in), python("FieldsEnhancer")),
    ] {
        let (ours, expected) = recompute(&copy(own, 1)?)?;
        let (theirs, found) = recompute(&copy(settings(0.2, json!([]), &in_pandas), 1)?)?;
        let result = |mut report: Report| {
            report.changed_columns.remove("Cost");
            let rounded = report.after.values().into_iter().map(|(key, sum)| (key, sum.round()));
            (Vec::from_iter(rounded), report.changed_columns)
        };
        let (expected, found) = (result(expected), result(found));
        ensure!(expected == found, "pandas gave {found:?}, not {expected:?}");
        println!("{what} on {JOBS} stored jobs: {ours}");
        let ratio = theirs.cpu.div_duration_f64(ours.cpu);
        println!("  the same in pandas: {:.2?} ({ratio:.1}x ours)", theirs.cpu);
    }
    let alone = |enhancers: &[Value]| enhance(&copy(settings(0.2, json!([]), enhancers), 1)?);
    let reading = alone(&[])?;
    let ours = alone(&built_in)?.saturating_sub(reading);
    let theirs = alone(&python("FieldsEnhancer"))?.saturating_sub(reading);
    let ratio = theirs.div_duration_f64(ours);
    println!("  without reading and storing: {ours:.2?}, and in pandas {theirs:.2?} ({ratio:.1}x)");
    Ok(())
}

/// The CPU time to read all jobs and put them through the enhancers.
fn enhance(updater: &Updater) -> Result<Duration> {
    let config = load(&updater.config_file())?;
    let (db, runs) = (Connection::open(updater.database())?, Vec::from_iter(1..=i64::from(JOBS)));
    let before = cpu_with_children()?;
    let mut chain = Chain::open(&config.clusters[0])?;
    for chunk in runs.chunks(CHUNK) {
        let failures = chain.enhance(jobs_to_enhance(&db, &chain, chunk)?, PAST.end).failures();
        ensure!(failures.is_empty(), "{failures:?}");
    }
    // A child counts once it has ended.
    drop(chain);
    Ok(cpu_with_children()? - before)
}

fn cpu_with_children() -> Result<Duration> {
    Ok(cpu_of(std::process::id())? + cpu_of_children()?)
}

fn load(file: &Path) -> Result<Config> {
    Config::parse(&std::fs::read_to_string(file)?, file)
}

/// In a process of its own. The CPU time includes Python's.
fn recompute(updater: &Updater) -> Result<(Usage, Report)> {
    let mut command = Command::new(std::env::current_exe()?);
    Ok(serde_json::from_str(&stdout_of(command.arg(RECOMPUTE).arg(updater.config_file())))?)
}

pub fn recompute_here(file: &str) -> Result<()> {
    let config = load(Path::new(file))?;
    let reports =
        joulebook::recompute::recompute(&config, Request::default(), PAST.end, &|_, _| ())?;
    let usage = Usage { cpu: cpu_with_children()?, peak_mib: Memory::Peak.mib(std::process::id()) };
    println!("{}", serde_json::to_string(&(usage, &reports[0]))?);
    Ok(())
}

/// One statement that sets one column of each run, with the updater's journal.
fn plain_update(database: &Path) -> Result<Duration> {
    let db = Connection::open(database)?;
    db.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -8192",
    )?;
    let before = cpu_of(std::process::id())?;
    db.execute("UPDATE runs SET billing = 1 + cpus * (ended - started) / 180000", [])?;
    Ok(cpu_of(std::process::id())? - before)
}
