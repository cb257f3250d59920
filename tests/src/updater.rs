//! An installation of the updater in a temporary folder, driven under simulated time or as a program.

use std::path::{Path, PathBuf};
use std::process::Command;

use joulebook::accounting::timestamp;
use joulebook::config::Config;
use rusqlite::types::Value as Cell;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::binaries;
use crate::cluster::Millis;
use crate::process::stdout_of;

pub const PUE: f64 = 1.25;
pub const GRAMS_PER_KWH: f64 = 200.0;
pub const EUROS_PER_KWH: f64 = 0.5;

pub struct Updater {
    folder: TempDir,
}

impl Updater {
    /// Books from `begin`, for Slurm clusters (an id and a `cli.path`) that share one engine.
    pub fn new(begin: Millis, url: &str, clusters: &[(&str, &Path)]) -> Self {
        Self::with_config(&Self::config(begin, url, clusters))
    }

    pub fn config(begin: Millis, url: &str, clusters: &[(&str, &Path)]) -> Value {
        let cluster = |(id, path): &(&str, &Path)| json!({"id": id, "manager": "slurm", "updaters": ["tsdb"], "cli": {"path": path}});
        json!({
            "server": {"data": {"update_from": timestamp(begin), "time_zone": "UTC"}},
            "sites": [{
                "id": "site", "pue": PUE, "currency": "EUR",
                "carbon": [{"provider": "fixed", "per_kwh": GRAMS_PER_KWH}],
                "price": [{"provider": "fixed", "per_kwh": EUROS_PER_KWH}],
            }],
            "clusters": clusters.iter().map(cluster).collect::<Vec<_>>(),
            "updaters": [{"id": "tsdb", "updater": "tsdb", "web": {"url": url}}],
        })
    }

    pub fn with_config(config: &Value) -> Self {
        let updater = Self { folder: TempDir::new().expect("a temporary folder can be made") };
        updater.configure(config);
        updater
    }

    /// Unless `config` has a `web` section, `serve` opens no socket: the usual one is the machine's.
    pub fn configure(&self, config: &Value) {
        let mut config = config.clone();
        let server =
            if config["ceems_api_server"].is_null() { "server" } else { "ceems_api_server" };
        if config[server]["web"].is_null() {
            config[server]["web"] = json!({"socket": "none"});
        }
        std::fs::write(self.config_file(), config.to_string()).expect("the folder is writable");
    }

    /// Where the configuration's relative paths start.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn config_file(&self) -> PathBuf {
        self.folder().join("config.yml")
    }

    pub fn database(&self) -> PathBuf {
        self.folder().join("data/joulebook.db")
    }

    /// One update, as if it were `now`.
    pub fn update(&self, now: Millis) -> anyhow::Result<()> {
        let file = self.config_file();
        joulebook::update(&Config::parse(&std::fs::read_to_string(&file)?, &file)?, timestamp(now))
    }

    /// `joulebook SUBCOMMAND`, with this configuration.
    pub fn command(&self, subcommand: &str) -> Command {
        let mut command = binaries::joulebook();
        command.arg(subcommand).arg("--config.file").arg(self.config_file());
        command
    }

    /// Every run's unit object. Clusters are read side by side, so their rows have no order.
    pub fn jobs(&self) -> Vec<Value> {
        let mut units = self.json("jobs", &[]);
        units.sort_by_key(|unit| (unit["started_at_ts"].as_i64(), unit["cluster_id"].to_string()));
        units
    }

    /// The balance of all time, `by` cluster or node.
    pub fn reconcile(&self, by: &str) -> Vec<Value> {
        self.json("reconcile", &["--by", by])
    }

    /// All that the books say, free of row ids, to compare two databases by.
    pub fn contents(&self) -> Vec<String> {
        const LEDGER: &str = "hostname, manager_cluster, epoch";
        let db = rusqlite::Connection::open(self.database()).expect("the database opens");
        let mut lines: Vec<String> =
            self.jobs().iter().chain(&self.reconcile("node")).map(Value::to_string).collect();
        // Runs that start together are listed in the order in which they were stored.
        lines.sort();
        for sql in [
            format!(
                "SELECT {LEDGER}, job_id, started, read_ms, ended, gap_ms, cpu_ms, hex(sources), day,
                        hex(slots), (SELECT started FROM runs WHERE id = run)
                 FROM series JOIN ledgers ON ledgers.id = ledger
                 LEFT JOIN series_days ON series = series.id ORDER BY 1, 2, 3, 4, 5, day"
            ),
            format!(
                "SELECT {LEDGER}, slot, metered_mj, jobs_host_mj, idle_host_mj, system_host_mj,
                        measured_ms, gap_ms
                 FROM node_slots JOIN ledgers ON id = ledger ORDER BY 1, 2, 3, 4"
            ),
        ] {
            let mut statement = db.prepare(&sql).expect("the query fits the schema");
            let columns = 0..statement.column_count();
            let rows = statement.query_map([], |row| {
                columns.clone().map(|index| row.get(index)).collect::<Result<Vec<Cell>, _>>()
            });
            lines.extend(rows.expect("the query runs").map(|row| format!("{row:?}")));
        }
        lines
    }

    fn json(&self, subcommand: &str, more: &[&str]) -> Vec<Value> {
        let text = stdout_of(self.command(subcommand).args(["--starttime=0", "--json"]).args(more));
        serde_json::from_str(&text).expect("the output is a JSON array")
    }
}

/// A unit's energy without PUE.
pub fn joules(unit: &Value) -> Option<f64> {
    Some(unit["it_energy_kwh"].as_object()?.values().filter_map(Value::as_f64).sum::<f64>() * 3.6e6)
}
