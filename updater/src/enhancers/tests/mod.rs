//! Enhancers at work on a real database, through `update`.

mod built_in;
mod command;
mod ear;
mod python;

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::Result;
use jiff::tz::TimeZone;
use joulebook_common::hostlist::Hostlist;
use rusqlite::Connection;
use serde_json::Value;
use tempfile::TempDir;

use super::{Batch, Chain};
use crate::access::Viewer;
use crate::accounting::{DAY, HOUR, Millis, Window, timestamp};
use crate::config::Config;
use crate::queries::{jobs_to_enhance, units};
use crate::sources::{Allocation, Run};
use crate::store::{Select, Store, open_for_reading};

/// 2026-03-02T00:00Z.
const BEGIN: Millis = 1_772_409_600_000;
const NOW: Millis = BEGIN + DAY;

/// Two hours on four cores.
fn run(id: u32) -> Run {
    Run {
        id: id.to_string(),
        user: "Alice".into(),
        project: "physics".into(),
        partition: "cpu".into(),
        state: "COMPLETED".into(),
        start: timestamp(BEGIN),
        end: Some(timestamp(BEGIN + 2 * HOUR)),
        nodes: Hostlist::new("n1"),
        allocation: Allocation { nodes: 1, cpus: 4, ..Allocation::default() },
        ..Run::default()
    }
}

#[track_caller]
fn assert_near(value: &Value, expected: f64) {
    let is_near = |value: f64| (value - expected).abs() <= 1e-9 * expected.abs();
    assert!(value.as_f64().is_some_and(is_near), "{value} is not {expected}");
}

struct Site {
    folder: TempDir,
    config: Config,
}

impl Site {
    /// `enhancers` are entries of the configuration's list, without their ids: `e0`, `e1`, ...
    fn new(enhancers: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let config = Self::parse(&folder, enhancers).unwrap();
        Self { folder, config }
    }

    fn parse(folder: &TempDir, enhancers: &[&str]) -> Result<Config> {
        let ids: Vec<_> = (0..enhancers.len()).map(|index| format!("e{index}")).collect();
        let entries = ids.iter().zip(enhancers).map(|(id, rest)| format!("{{id: {id}, {rest}}}"));
        let text = format!(
            "server: {{data: {{path: {}, update_from: 2026-03-02, time_zone: UTC}}}}\n\
             sites: {{id: s, country: FR, pue: 1.5, currency: EUR,\n  \
               carbon: {{provider: fixed, per_kwh: 100}}, price: {{provider: fixed, per_kwh: 0.2}}}}\n\
             enhancers: [{}]\n\
             clusters: {{id: hpc, manager: local, enhancers: [{}],\n  \
               extra_config: {{accounting_path: none.jsonl}}}}",
            folder.path().join("data").display(),
            entries.collect::<Vec<_>>().join(", "),
            ids.join(", "),
        );
        Config::parse(&text, &folder.path().join("config.yml"))
    }

    fn configure(&mut self, enhancers: &[&str]) {
        self.config = Self::parse(&self.folder, enhancers).unwrap();
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        std::fs::write(self.path(name), text).unwrap();
    }

    /// A shell script that can be run. Another process writes it: a child that another test is
    /// just starting would otherwise hold it open, and make it "busy".
    fn write_program(&self, name: &str, script: &str) {
        let mut writer = std::process::Command::new("sh");
        writer.args(["-c", r#"printf '#!/bin/sh\n%s\n' "$1" > "$0""#]).arg(self.path(name));
        assert!(writer.arg(script).status().unwrap().success());
        std::fs::set_permissions(self.path(name), PermissionsExt::from_mode(0o700)).unwrap();
    }

    fn check(&self) -> Result<String, String> {
        self.config.enhancers[0].check(NOW).map_err(|error| error.to_string())
    }

    /// Whether `text` is anywhere in the database's files.
    fn stores(&self, text: &str) -> bool {
        self.path("data").read_dir().unwrap().any(|file| {
            let bytes = std::fs::read(file.unwrap().path()).unwrap();
            bytes.windows(text.len()).any(|window| window == text.as_bytes())
        })
    }

    fn store(&self) -> Store {
        let (store, is_enhanced) =
            (Store::open(&self.path("data")).unwrap(), !self.config.enhancers.is_empty());
        let prepare = store.write(|writer| {
            let cluster = writer.add_cluster("hpc", "local", BEGIN)?;
            writer.queue_changes(cluster, is_enhanced, is_enhanced)
        });
        prepare.map(|()| store).unwrap()
    }

    /// As a scheduler would report them.
    fn record(&self, runs: &[Run]) {
        self.store().write(|writer| writer.put_runs(1, runs)).unwrap();
    }

    fn update_at(&self, now: Millis) -> Result<(), String> {
        crate::update(&self.config, timestamp(now)).map_err(|error| error.to_string())
    }

    /// Records `runs`, and gives all units after an update that must succeed.
    #[track_caller]
    fn enhance(&self, runs: &[Run]) -> Vec<Value> {
        self.record(runs);
        self.update_at(NOW).unwrap();
        self.units()
    }

    fn db(&self) -> Connection {
        open_for_reading(&self.path("data")).unwrap()
    }

    fn count(&self, table: &str) -> i64 {
        self.db().query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get(0)).unwrap()
    }

    /// All runs enhanced again, and nothing stored.
    fn dry_run(&self) -> Batch {
        let db = self.db();
        let runs: Vec<i64> = db.all("SELECT id FROM runs", [], |row| row.get(0)).unwrap();
        let mut chain = Chain::open(&self.config.clusters[0]).unwrap();
        chain.enhance(jobs_to_enhance(&db, &chain, &runs).unwrap(), NOW)
    }

    fn units(&self) -> Vec<Value> {
        let mut all = Vec::new();
        units(
            &self.db(),
            &Viewer::FILE_READER,
            Window { start: 0, end: NOW },
            &TimeZone::UTC,
            |unit| {
                all.push(serde_json::to_value(unit)?);
                Ok(())
            },
        )
        .unwrap();
        all
    }
}
