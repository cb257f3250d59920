//! A `ceems.db`, made up from its published layout.

use std::ops::Range;
use std::path::{Path, PathBuf};

use rusqlite::{Connection, params};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::cluster::{DAY, Millis};

pub const GRAMS_PER_KWH: f64 = 50.0;

const FIGURES: &str = "total_time_seconds TEXT DEFAULT '{}', avg_cpu_usage TEXT DEFAULT '{}',
    avg_cpu_mem_usage TEXT DEFAULT '{}', total_cpu_energy_usage_kwh TEXT DEFAULT '{}',
    total_cpu_emissions_gms TEXT DEFAULT '{}', avg_gpu_usage TEXT DEFAULT 'null',
    avg_gpu_mem_usage TEXT, total_gpu_energy_usage_kwh TEXT DEFAULT '{\"total\":0}',
    total_gpu_emissions_gms TEXT DEFAULT '{}', total_io_write_stats TEXT, total_io_read_stats TEXT,
    total_ingress_stats TEXT, total_egress_stats TEXT, num_updates INTEGER, last_updated_at TEXT";

/// Its cluster is `hpc`, and its time zone UTC.
pub struct CeemsDatabase {
    folder: TempDir,
}

impl CeemsDatabase {
    pub fn new(schema: u32) -> Self {
        let database = Self { folder: TempDir::new().expect("a temporary folder can be made") };
        let custom =
            ["total", "avg", "min", "max"].map(|merge| format!(", {merge}_custom_stats TEXT"));
        let figures =
            FIGURES.to_owned() + &if schema >= 10 { custom.concat() } else { String::new() };
        let owner = "id INTEGER PRIMARY KEY, resource_manager TEXT DEFAULT 'slurm',
            cluster_id TEXT DEFAULT 'hpc', project TEXT, groupname TEXT, username TEXT";
        database.execute(&format!(
            "PRAGMA journal_mode = WAL;
             CREATE TABLE schema_migrations (version uint64, dirty bool);
             INSERT INTO schema_migrations VALUES ({schema}, 0);
             CREATE TABLE units ({owner}, uuid TEXT, name TEXT, created_at TEXT, started_at TEXT,
                 ended_at TEXT, created_at_ts INTEGER, started_at_ts INTEGER, ended_at_ts INTEGER,
                 elapsed TEXT, state TEXT, allocation TEXT, tags TEXT, ignore INTEGER, {figures});
             CREATE UNIQUE INDEX unit ON units (cluster_id, uuid, started_at);
             CREATE TABLE daily_usage ({owner}, num_units INTEGER, {figures});
             CREATE UNIQUE INDEX day ON daily_usage (cluster_id, username, project, last_updated_at);"
        ));
        database
    }

    pub fn path(&self) -> PathBuf {
        self.folder().join("ceems.db")
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn execute(&self, sql: &str) {
        self.open().execute_batch(sql).expect("the statement fits the schema");
    }

    /// Each job has an id, a life within one day, and kilowatt-hours. One that is `running` has no
    /// end yet. They are added to their days' sums too.
    pub fn add(&self, jobs: impl IntoIterator<Item = (u32, Range<Millis>, f64)>, running: bool) {
        let mut db = self.open();
        let transaction = db.transaction().expect("the database is writable");
        for (id, life, kwh) in jobs {
            let (user, project) = (format!("user{}", id % 7), format!("project{}", id % 7 % 3));
            let seconds = (life.end - life.start) / 1000;
            let times = json!({"walltime": seconds, "alloc_cputime": 64 * seconds}).to_string();
            let [energy, emissions] =
                [json!({"total": kwh}), json!({"owid_total": kwh * GRAMS_PER_KWH})]
                    .map(|map: Value| map.to_string());
            let unit = transaction.prepare_cached(
                "INSERT INTO units (uuid, name, username, project, groupname, started_at, started_at_ts,
                    ended_at_ts, elapsed, state, total_time_seconds, total_cpu_energy_usage_kwh,
                    total_cpu_emissions_gms, avg_cpu_usage, allocation, tags)
                 VALUES (?1, 'old-' || ?1, ?2, ?3, ?3, ?4, ?4, ?5, ?6, ?7, ?8, ?9, ?10, '{\"global\":80.5}',
                    '{\"nodes\":1,\"cpus\":64,\"mem\":1073741824,\"gpus\":0,\"billing\":64}',
                    '{\"uid\":1001,\"partition\":\"main\",\"exit_code\":\"0:0\",\"nodelist\":\"node00000\"}')",
            );
            let elapsed =
                format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
            let (end, state) = if running { (0, "RUNNING") } else { (life.end, "COMPLETED") };
            let values = params![
                id.to_string(),
                user,
                project,
                life.start,
                end,
                elapsed,
                state,
                times,
                energy,
                emissions
            ];
            unit.and_then(|mut unit| unit.execute(values)).expect("the unit is new");

            let sums = [("total_time_seconds", "walltime", 4), ("total_cpu_energy_usage_kwh", "total", 5), ("total_cpu_emissions_gms", "owid_total", 6)]
                .map(|(column, key, value)| {
                    format!("{column} = json_set({column}, '$.{key}', ({column} ->> '{key}') + (?{value} ->> '{key}'))")
                });
            let day = transaction.prepare_cached(&format!(
                "INSERT INTO daily_usage (username, project, groupname, num_units, last_updated_at,
                    total_time_seconds, total_cpu_energy_usage_kwh, total_cpu_emissions_gms)
                 VALUES (?1, ?2, ?2, 1, strftime('%Y-%m-%dT%H:%M:%S', ?3, 'unixepoch'), ?4, ?5, ?6)
                 ON CONFLICT DO UPDATE SET num_units = num_units + 1, {}",
                sums.join(", ")
            ));
            let values =
                params![user, project, life.start / DAY * DAY / 1000, times, energy, emissions];
            day.and_then(|mut day| day.execute(values)).expect("the day can be summed");
        }
        transaction.commit().expect("the disk has room");
    }

    fn open(&self) -> Connection {
        Connection::open(self.path()).expect("the database opens")
    }
}
