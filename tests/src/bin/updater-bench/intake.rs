//! Taking in jobs from `sacct`.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use joulebook::accounting::{HOUR, Slot};
use joulebook_tests::fake_slurm::FakeSlurm;
use joulebook_tests::updater::Updater;
use rusqlite::Connection;
use serde_json::json;

use crate::fleet::{Fleet, SLOT_ZERO};
use crate::measure::{self, cpu_of};
use crate::sizing;

const ROUNDS: usize = 5;

pub fn against_a_plain_insert() -> Result<()> {
    let fleet = Fleet { nodes: 1000, running: 25_000, length: HOUR, with_ceems_series: false };
    let (slurm, last) = (FakeSlurm::default(), Slot(SLOT_ZERO.0 + 11));
    let jobs = fleet.show_jobs(&slurm, last);
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let updater = without_engine(&slurm);
        let usage = measure::update(&updater, last)?;
        let plain = plain_insert(&updater.database(), jobs)?;
        rounds.push((usage.cpu.div_duration_f64(plain), usage, plain));
    }
    rounds.sort_by(|a, b| a.0.total_cmp(&b.0));
    let ((ratio, usage, plain), low, high) =
        (rounds[ROUNDS / 2], rounds[0].0, rounds[ROUNDS - 1].0);
    println!("Taking in {jobs} jobs from sacct: {usage}");
    println!("  a plain bulk insert: {plain:.2?}; ours is {ratio:.2}x ({low:.2} to {high:.2})");
    Ok(())
}

pub fn long_backlog() -> Result<()> {
    let (slurm, last) = (FakeSlurm::default(), Slot(SLOT_ZERO.0 + Slot::PER_DAY - 1));
    let jobs = sizing::FLEET.show_jobs(&slurm, last);
    println!("A backlog of {jobs} jobs: {}", measure::update(&without_engine(&slurm), last)?);
    Ok(())
}

pub fn without_engine(slurm: &FakeSlurm) -> Updater {
    let mut config =
        Updater::config(SLOT_ZERO.start(), "http://127.0.0.1:1", &[("hpc", slurm.path())]);
    config["clusters"][0]["updaters"] = json!([]);
    Updater::with_config(&config)
}

/// The CPU time to insert the rows of `runs`, from memory, into a new database with its indexes.
pub fn plain_insert(database: &Path, jobs: usize) -> Result<Duration> {
    let source = Connection::open(database)?;
    let mut select = source.prepare("SELECT * FROM runs")?;
    let columns = select.column_count();
    let rows = select.query_map([], |row| (0..columns).map(|index| row.get(index)).collect())?;
    let rows: Vec<Vec<rusqlite::types::Value>> = rows.collect::<Result<_, _>>()?;
    ensure!(rows.len() == jobs, "{} of {jobs} jobs were taken in", rows.len());
    let sql = "SELECT group_concat(sql, ';') FROM sqlite_schema
               WHERE tbl_name = 'runs' AND type != 'trigger'";
    let schema: String = source.query_row(sql, [], |row| row.get(0))?;
    let db = Connection::open(database.with_file_name("plain.db"))?;
    let before = cpu_of(std::process::id())?;
    db.execute_batch(&format!("{schema}; BEGIN"))?;
    let mut insert =
        db.prepare(&format!("INSERT INTO runs VALUES (?{})", ",?".repeat(columns - 1)))?;
    for row in &rows {
        insert.execute(rusqlite::params_from_iter(row))?;
    }
    db.execute_batch("COMMIT")?;
    Ok(cpu_of(std::process::id())? - before)
}
