//! Billing on a real database, kept by the real update under simulated time.

mod closing;
mod estimates;
mod history;
mod recomputing;
mod tariffs;
mod the_past;

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use joulebook_common::hostlist::Hostlist;
use joulebook_common::manager::Manager;
use joulebook_common::source::Source;
use rusqlite::Connection;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Closing, Request, Statement, close};
use crate::access::Viewer;
use crate::accounting::{
    Changes, Counter, HOUR, LedgerKey, Millis, SeriesChange, SeriesKey, SlotEnergy, Window,
    millijoules, timestamp,
};
use crate::config::Config;
use crate::queries::{Unit, units};
use crate::recompute::{self, Report};
use crate::sources::{Allocation, Run};
use crate::store::statements::{self as stored, Filter, Frozen};
use crate::store::{Store, cursors, open_for_reading};

/// In the site's zone.
fn at(time: &str) -> Millis {
    format!("2026-{time}+01:00").parse::<Timestamp>().unwrap().as_millisecond()
}

/// It holds 10 cores and 20 GiB of one node.
fn run(id: u32, project: &str, start: Millis, hours: i64) -> Run {
    Run {
        id: id.to_string(),
        project: project.into(),
        partition: "cpu".into(),
        state: "COMPLETED".into(),
        start: timestamp(start),
        end: Some(timestamp(start + hours * HOUR)),
        nodes: Hostlist::new("n1"),
        allocation: Allocation {
            nodes: 1,
            cpus: 10,
            memory_bytes: Some(20 << 30),
            ..<_>::default()
        },
        ..Run::default()
    }
}

/// Each line's month, item, rule and amount.
fn lines(statement: &Statement) -> Vec<String> {
    let line = |line: &super::Line| {
        let (item, rule) = (<&str>::from(line.reason.item), line.reason.rule.as_deref());
        format!("{} {item} {} {}", line.month, rule.unwrap_or("-"), line.amount)
    };
    statement.lines.iter().map(line).collect()
}

struct Books {
    folder: TempDir,
    settings: Value,
    now: Millis,
}

impl Books {
    /// A kWh of IT energy costs 1 EUR with PUE. The books begin on 30 January.
    fn new(tariffs: Value) -> Self {
        let folder = TempDir::new().unwrap();
        std::fs::write(folder.path().join("log"), "").unwrap();
        let settings = json!({
            "server": {"data": {"update_from": "2026-01-30", "time_zone": "UTC"}},
            "sites": [{
                "id": "paris", "time_zone": "Europe/Paris", "pue": 1.25, "currency": "EUR",
                "carbon": [{"provider": "fixed", "per_kwh": 40}],
                "price": [{"provider": "fixed", "per_kwh": 0.8}],
            }],
            "clusters": [{"id": "hpc", "manager": "local", "extra_config": {"accounting_path": "log"}}],
            "tariffs": tariffs,
        });
        let mut books = Self { folder, settings, now: 0 };
        books.update(at("02-02T00:00"));
        books
    }

    fn try_config(&self) -> Result<Config> {
        Config::parse(&self.settings.to_string(), &self.folder.path().join("config.yml"))
    }

    fn config(&self) -> Config {
        self.try_config().unwrap()
    }

    fn set_price(&mut self, per_kwh: f64) {
        self.settings["sites"][0]["price"][0]["per_kwh"] = per_kwh.into();
    }

    fn update(&mut self, now: Millis) {
        self.now = now;
        crate::update(&self.config(), timestamp(now)).unwrap();
    }

    fn store(&self) -> Store {
        Store::open(&self.config().data.path).unwrap()
    }

    fn db(&self) -> Connection {
        open_for_reading(&self.config().data.path).unwrap()
    }

    fn add(&self, runs: &[Run]) {
        let put = |writer: &mut crate::store::Writer| {
            writer.put_runs(cursors::cluster(writer.connection(), "hpc")?.id, runs)
        };
        self.store().write(put).unwrap();
    }

    /// Books more of a run's energy, spread evenly over it.
    fn measure(&self, run: &Run, hostname: &str, kwh: f64) {
        self.count(run, hostname, Source::Rapl, kwh);
    }

    /// All its cores are busy.
    fn count(&self, run: &Run, hostname: &str, source: Source, kwh: f64) {
        let (start, end) = (run.start.as_millisecond(), run.end.unwrap().as_millisecond());
        let mut change = SeriesChange { read_until: end, ended: true, ..<_>::default() };
        change.counters.add(Counter::Energy(source), millijoules(kwh));
        change.counters.add(Counter::Accounted(source), end - start);
        change.counters.add(Counter::Cpu, i64::from(run.allocation.cpus) * (end - start));
        let slots = Window { start, end }.spread(millijoules(kwh), start - 1);
        change.slots = slots.map(|(slot, host)| (slot, SlotEnergy { host, gpu: 0 })).collect();
        let (job_id, cgroup_host) = (run.id.clone(), String::new());
        let key = SeriesKey { started: start, job_id, manager: Manager::Local, cgroup_host };
        let changes = Changes { series: [(key, change)].into(), ..<_>::default() };
        let node =
            LedgerKey { hostname: hostname.into(), manager_cluster: String::new(), epoch: 0 };
        self.store().write(|writer| writer.book(&node, 0, &[1], |_| changes)).unwrap();
    }

    fn add_measured(&self, run: &Run, kwh: f64) {
        self.add(std::slice::from_ref(run));
        self.measure(run, "n1", kwh);
    }

    /// By job id.
    fn units(&self) -> BTreeMap<String, Unit> {
        let (mut all, ever) = (BTreeMap::new(), Window { start: 0, end: Millis::MAX });
        let take = |unit: Unit| {
            all.insert(unit.uuid.clone(), unit);
            Ok(())
        };
        units(&self.db(), &Viewer::FILE_READER, ever, &TimeZone::UTC, take).unwrap();
        all
    }

    fn charges(&self) -> Vec<Option<f64>> {
        self.units().values().map(|unit| unit.metric("total_cost", "tariff")).collect()
    }

    fn try_close(&self, month: &str, force: bool) -> Result<Vec<Statement>> {
        let (config, month) = (self.config(), format!("2026-{month}").parse()?);
        let request = Request { month, force, first: false, dry_run: false };
        Ok(close(&config, &config.sites[0], request, self.now)?.statements)
    }

    fn dry_run(&self, month: &str) -> Closing {
        let (config, month) = (self.config(), format!("2026-{month}").parse().unwrap());
        let request = Request { month, force: false, first: false, dry_run: true };
        close(&config, &config.sites[0], request, self.now).unwrap()
    }

    fn refusal(&self, month: &str, force: bool) -> String {
        format!("{:#}", self.try_close(month, force).unwrap_err())
    }

    fn recompute(&self, request: recompute::Request) -> Result<Report> {
        Ok(recompute::recompute(&self.config(), request, self.now, &|_, _| ())?.remove(0))
    }
}

fn frozen(db: &Connection) -> Vec<Frozen> {
    let mut all = Vec::new();
    let take = |frozen| {
        all.push(frozen);
        Ok(())
    };
    stored::each(db, Filter::default(), |_, _| Ok(true), take).unwrap();
    all
}
