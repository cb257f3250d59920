//! A cluster's books, kept by the real update under simulated time.

use std::path::PathBuf;

use anyhow::Result;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use joulebook_common::manager::Manager;
use joulebook_common::source::Source;
use proptest::prelude::*;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::access::Viewer;
use crate::accounting::{
    Changes, Counter, LedgerKey, MINUTE, Millis, SeriesChange, SeriesKey, SlotEnergy, Window,
    millijoules, timestamp,
};
use crate::config::Config;
use crate::queries::{Unit, units};
use crate::store::{Select, Store, open_for_reading};

/// 2024-01-01T00:00Z, when the books begin.
pub const BEGIN: Millis = 1_704_067_200_000;

pub fn at(minute: i64) -> Timestamp {
    timestamp(BEGIN + minute * MINUTE)
}

pub fn seeded() -> ProptestConfig {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(8);
    ProptestConfig { rng_seed, cases: 128, failure_persistence: None, ..ProptestConfig::default() }
}

/// `value`, with the `index`th of its parts replaced by a value of another kind.
pub fn damaged(mut value: Value, index: usize, odd: usize) -> Value {
    fn paths(value: &Value, path: String, all: &mut Vec<String>) {
        let items = value.as_array().into_iter().flatten().enumerate();
        items.for_each(|(index, item)| paths(item, format!("{path}/{index}"), all));
        for (key, item) in value.as_object().into_iter().flatten() {
            paths(item, format!("{path}/{}", key.replace('/', "~1")), all);
        }
        all.push(path);
    }
    let mut all = Vec::new();
    paths(&value, String::new(), &mut all);
    let odds = json!([
        null,
        "",
        "../x",
        "9e99",
        -1,
        4_294_967_295_u32,
        [],
        {},
        "9999-12-30T22:00:00Z",
        "0001-01-01T00:00:00Z"
    ]);
    *value.pointer_mut(&all[index % all.len()]).unwrap() = odds[odd % 10].clone();
    value
}

pub struct TestBooks {
    folder: TempDir,
    pub settings: Value,
}

impl TestBooks {
    /// A core-hour costs 1 EUR, and so does a kWh.
    pub fn new(mut cluster: Value) -> Self {
        cluster["id"] = "cloud".into();
        let settings = json!({
            "server": {"data": {"update_from": at(0), "time_zone": "UTC"}},
            "sites": [{"id": "site", "currency": "EUR", "price": [{"provider": "fixed", "per_kwh": 1}]}],
            "tariffs": [{"rules": [{"core_hour": 1, "electricity": true}]}],
            "clusters": [cluster],
        });
        Self { folder: TempDir::new().unwrap(), settings }
    }

    pub fn extra_config(&mut self) -> &mut Value {
        &mut self.settings["clusters"][0]["extra_config"]
    }

    /// Beside the configuration.
    pub fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.folder.path().join(name);
        std::fs::write(&path, text).unwrap();
        path
    }

    pub fn config(&self) -> Config {
        Config::parse(&self.settings.to_string(), &self.folder.path().join("config.yml")).unwrap()
    }

    pub fn try_update(&self, minute: i64) -> Result<(), String> {
        crate::update(&self.config(), at(minute)).map_err(|error| format!("{error:#}"))
    }

    #[track_caller]
    pub fn update(&self, minute: i64) {
        self.try_update(minute).unwrap();
    }

    pub fn check(&self) -> Result<String, String> {
        let outcome = super::open(&self.config().clusters[0]).and_then(|mut source| source.check());
        outcome.map_err(|error| format!("{error:#}"))
    }

    /// In order of start.
    pub fn units_of(&self, viewer: &Viewer) -> Vec<Unit> {
        let (mut all, ever) = (Vec::new(), Window { start: 0, end: Millis::MAX });
        let take = |unit| {
            all.push(unit);
            Ok(())
        };
        let db = open_for_reading(&self.config().data.path).unwrap();
        units(&db, viewer, ever, &TimeZone::UTC, take).unwrap();
        all
    }

    pub fn units(&self) -> Vec<Unit> {
        self.units_of(&Viewer::FILE_READER)
    }

    pub fn seen_by(&self, user: &str) -> Vec<String> {
        self.units_of(&Viewer::user(user)).into_iter().map(|unit| unit.uuid).collect()
    }

    /// Each run's user and project.
    pub fn owners(&self) -> Vec<String> {
        self.units().iter().map(|unit| format!("{} {}", unit.username, unit.project)).collect()
    }

    /// The same, of the runs that count in the totals that `user` may see.
    pub fn totals_seen_by(&self, user: &str) -> Vec<String> {
        let db = open_for_reading(&self.config().data.path).unwrap();
        let sight = Viewer::user(user).sight_of_totals(&db).unwrap();
        let sql = "SELECT user, cluster, project, users.text || ' ' || projects.text FROM runs
                   JOIN names users ON users.id = user JOIN names projects ON projects.id = project";
        let all: Vec<(i64, i64, i64, String)> = db.all(sql, [], |row| row.try_into()).unwrap();
        all.into_iter().filter(|run| sight.shows(run.0, run.1, run.2)).map(|run| run.3).collect()
    }

    /// Each run's id, minutes, state and nodes.
    pub fn runs(&self) -> Vec<String> {
        let minute = |time: Millis| ((time - BEGIN) / MINUTE).to_string();
        let line = |Unit { uuid, started_at_ts, ended_at_ts, state, tags, .. }| {
            let (start, end) = (minute(started_at_ts), ended_at_ts.map(minute).unwrap_or_default());
            format!("{uuid} {start}..{end} {state} {}", tags.nodelist).trim().to_owned()
        };
        self.units().into_iter().map(line).collect()
    }

    pub fn charges(&self) -> Vec<f64> {
        self.units().iter().map(|unit| unit.metric("total_cost", "tariff").unwrap()).collect()
    }

    /// Books a node's series, in which one core is busy and draws a kilowatt.
    pub fn measure(&self, manager: Manager, id: &str, host: &str, minutes: std::ops::Range<i64>) {
        let [start, end] = [minutes.start, minutes.end].map(|minute| at(minute).as_millisecond());
        let energy = millijoules((minutes.end - minutes.start) as f64 / 60.0);
        let mut change = SeriesChange { read_until: end, ended: true, ..<_>::default() };
        change.counters.add(Counter::Energy(Source::Rapl), energy);
        change.counters.add(Counter::Accounted(Source::Rapl), end - start);
        change.counters.add(Counter::Cpu, end - start);
        let slots = Window { start, end }.spread(energy, start - 1);
        change.slots = slots.map(|(slot, host)| (slot, SlotEnergy { host, gpu: 0 })).collect();
        let key = SeriesKey { started: start, job_id: id.into(), manager, cgroup_host: "".into() };
        let changes = Changes { series: [(key, change)].into(), ..<_>::default() };
        let node = LedgerKey { hostname: host.into(), manager_cluster: String::new(), epoch: 0 };
        let store = Store::open(&self.config().data.path).unwrap();
        store.write(|writer| writer.book(&node, 0, &[1], |_| changes)).unwrap();
    }
}
