//! Reports on a real database, kept by the real update under simulated time.

mod history;
mod reports;
mod shortcuts;

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use joulebook_common::hostlist::Hostlist;
use joulebook_common::manager::Manager;
use joulebook_common::source::Source;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;
use crate::accounting::{
    Changes, Counter, DAY, HOUR, LedgerKey, MINUTE, Millis, SeriesChange, SeriesKey, SlotEnergy,
    millijoules, timestamp,
};
use crate::config::Config;
use crate::enhancers::Enhanced;
use crate::queries::Unit;
use crate::sources::{Allocation, Run};
use crate::store::enhanced;
use crate::store::{Select, Store, Writer, open_for_reading};

const ADMIN: &Viewer = &Viewer::FILE_READER;

/// In UTC. In Paris the clocks go forward on 03-29.
fn at(time: &str) -> Millis {
    format!("2026-{time}Z").parse::<Timestamp>().unwrap().as_millisecond()
}

/// It holds 10 cores and 20 GiB of one node.
fn run(id: u32, user: &str, start: Millis, length: Millis) -> Run {
    let allocation =
        Allocation { nodes: 1, cpus: 10, memory_bytes: Some(20 << 30), ..<_>::default() };
    Run {
        id: id.to_string(),
        user: user.into(),
        project: "a".into(),
        partition: "cpu".into(),
        state: "COMPLETED".into(),
        start: timestamp(start),
        end: Some(timestamp(start + length)),
        nodes: Hostlist::new("n1"),
        allocation,
        ..Run::default()
    }
}

fn question(period: Window, by: &str) -> Question {
    let by = by.split_whitespace().map(|name| name.parse().unwrap()).collect();
    Question { by, ..Question::new(period, TimeZone::UTC) }
}

/// Numbers may differ by what rounding each slot's sums to whole parts adds up to.
fn is_near(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) => {
            let (a, b) = (a.as_f64().unwrap(), b.as_f64().unwrap());
            (a - b).abs() <= 1e-4 + 1e-6 * a.abs()
        }
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_near(a, b))
        }
        (Value::Object(one), Value::Object(other)) => {
            one.keys().chain(other.keys()).all(|key| is_near(&a[key], &b[key]))
        }
        _ => a == b,
    }
}

#[track_caller]
fn assert_near(found: impl serde::Serialize, expected: impl serde::Serialize) {
    let (found, expected) = (json!(found), json!(expected));
    assert!(is_near(&found, &expected), "found\n{found}\nand expected\n{expected}");
}

/// What a node counts for a run, spread evenly over `time`.
#[derive(Clone, Copy, Debug)]
struct Count {
    node: u8,
    time: Window,
    kwh: f64,
    source: Source,
    is_final: bool,
}

struct Books {
    folder: TempDir,
    settings: Value,
    now: Millis,
}

impl Books {
    /// A kWh of IT energy is 1.25 with PUE, and then emits 50 g and costs 1 EUR. The books begin on 03-26.
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        std::fs::write(folder.path().join("log"), "").unwrap();
        let settings = json!({
            "server": {"data": {"update_from": "2026-03-26", "time_zone": "Europe/Paris"}},
            "sites": [{
                "id": "paris", "time_zone": "Europe/Paris", "pue": 1.25, "currency": "EUR",
                "carbon": [{"provider": "fixed", "per_kwh": 40}],
                "price": [{"provider": "file", "path": "prices.csv"}],
            }],
            "clusters": [{"id": "hpc", "manager": "local", "extra_config": {"accounting_path": "log"}}],
        });
        let mut books = Self { folder, settings, now: at("04-01T00:00") };
        books.set_price(0.8);
        books.update(0);
        books
    }

    /// From noon on 03-28. Before that it is 0.8.
    fn set_price(&self, per_kwh: f64) {
        let text = format!(
            "from,to,EUR/kWh\n2026-03-01T00:00,2026-03-28T12:00,0.8\n\
             2026-03-28T12:00,2026-07-01T00:00,{per_kwh:.4}\n"
        );
        std::fs::write(self.folder.path().join("prices.csv"), text).unwrap();
    }

    fn config(&self) -> Config {
        Config::parse(&self.settings.to_string(), &self.folder.path().join("config.yml")).unwrap()
    }

    fn update(&mut self, later: Millis) {
        self.now += later;
        crate::update(&self.config(), timestamp(self.now)).unwrap();
    }

    /// Deletes the runs that ended before `time`.
    fn expire(&mut self, time: Millis) {
        self.settings["server"]["data"]["retention_period"] =
            format!("{}s", (self.now - time) / MINUTE * 60).into();
        self.update(0);
        self.settings["server"]["data"]["retention_period"] = Value::Null;
    }

    fn db(&self) -> Connection {
        open_for_reading(&self.config().data.path).unwrap()
    }

    fn number(&self, sql: &str) -> i64 {
        self.db().query_row(sql, [], |row| row.get(0)).unwrap()
    }

    fn write(&self, work: impl FnOnce(&mut Writer) -> Result<()>) {
        Store::open(&self.config().data.path).unwrap().write(work).unwrap();
    }

    /// `work` gets the row of a job's first run, if it has one.
    fn write_to(&self, job: u32, work: impl FnOnce(&mut Writer, i64) -> Result<()>) {
        self.write(|writer| {
            let sql = "SELECT id FROM runs WHERE job_id = ? ORDER BY started";
            let run = writer.connection().first(sql, [job.to_string()], |row| row.get(0))?;
            run.map_or(Ok(()), |run| work(writer, run))
        });
    }

    fn add(&self, runs: &[Run]) {
        self.write(|writer| writer.put_runs(1, runs));
    }

    fn enhance(&self, job: u32, result: Enhanced) {
        self.write_to(job, |writer, run| {
            let mut job = enhanced::jobs(writer.connection(), &[run], false)?.remove(0);
            job.enhanced = result;
            writer.put_enhanced(&[&job], writer.stored_name("[]")?, "EUR")
        });
    }

    /// Four cores are busy, and a quarter of a GPU where the energy is a GPU's.
    fn count(&self, job: u32, Count { node, time, kwh, source, is_final }: Count) {
        let mut change = SeriesChange { read_until: time.end, ended: is_final, ..<_>::default() };
        change.counters.add(Counter::Energy(source), millijoules(kwh));
        if source == Source::Nvml {
            change.counters.add(Counter::GpuBusy, time.length() / 4);
        } else {
            change.counters.add(Counter::Accounted(source), time.length());
            change.counters.add(Counter::Cpu, 4 * time.length());
            change.counters.add(Counter::Memory, 1000 * time.length());
        }
        let slots = time.spread(millijoules(kwh), time.start - 1);
        change.slots =
            slots.map(|(slot, part)| (slot, SlotEnergy::of(source.component(), part))).collect();
        let (job_id, cgroup_host) = (job.to_string(), String::new());
        let key = SeriesKey { started: time.start, job_id, manager: Manager::Local, cgroup_host };
        let changes = Changes { series: [(key, change)].into(), ..<_>::default() };
        let node = LedgerKey { hostname: format!("n{node}"), ..<_>::default() };
        self.write(|writer| writer.book(&node, 0, &[1], |_| changes));
    }

    fn add_measured(&self, run: Run, kwh: f64) {
        let time =
            Window { start: run.start.as_millisecond(), end: run.end.unwrap().as_millisecond() };
        let job = run.id.parse().unwrap();
        self.add(&[run]);
        self.count(job, Count { node: 1, time, kwh, source: Source::Rapl, is_final: true });
    }

    /// By job id and start.
    fn units(&self) -> BTreeMap<(String, Millis), Unit> {
        let mut all = BTreeMap::new();
        let take = |unit: Unit| {
            all.insert((unit.uuid.clone(), unit.started_at_ts), unit);
            Ok(())
        };
        crate::queries::units(&self.db(), ADMIN, EVER, &TimeZone::UTC, take).unwrap();
        all
    }

    fn ask(&self, question: &Question) -> Report {
        usage(&self.db(), ADMIN, question).unwrap()
    }
}
