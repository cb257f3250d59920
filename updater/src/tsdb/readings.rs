//! The counter queries, and the readings that their replies make.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::{Context, Result};
use joulebook_common::series::{self, Role};
use tracing::warn;

use super::{Client, Labels};
use crate::accounting::{Counter, LedgerKey, Millis, Reading, SeriesKey, SeriesReading, Window};

/// Ledgers in one query. It bounds our memory and the engine's, and keeps a query's text under
/// VictoriaMetrics's 16 kB.
pub const LEDGERS_PER_QUERY: usize = 100;

/// No real counter gets here, and sums of smaller ones cannot overflow.
const MAX_COUNT: f64 = 1e17;

/// One query reads all of these, so that a node's counters come from the same scrape.
const BOOKS: [&str; 12] = [
    series::UNIT_ENERGY,
    series::UNIT_ACCOUNTED,
    series::UNIT_CPU,
    series::UNIT_MEMORY,
    series::UNIT_MEMORY_PEAK,
    series::UNIT_GPU_BUSY,
    series::UNIT_END,
    series::NODE_ENERGY,
    series::NODE_ACCOUNTED,
    series::NODE_UNRESOLVED,
    series::NODE_TIME,
    series::METER_ENERGY,
];

impl Client {
    /// The ledgers that were scraped in `window`, each with its last time. `among` narrows the
    /// search to those epochs.
    pub fn ledgers(
        &self,
        window: Window,
        among: Option<&[Millis]>,
    ) -> Result<BTreeMap<LedgerKey, Millis>> {
        let mut ledgers = BTreeMap::new();
        self.query(
            &last_values(&[series::NODE_TIME], among, window),
            window.end,
            |labels, value| {
                let mut key = LedgerKey::default();
                if Sample::new(labels).read_ledger(&mut key).is_some()
                    && let Some(time) = count(value * 1e3)
                {
                    let last = ledgers.entry(key).or_insert(time);
                    *last = time.max(*last);
                }
                Ok(())
            },
        )?;
        Ok(ledgers)
    }

    /// The last value in `window` of every counter, in the ledgers of the epochs `among` or in all.
    pub fn readings(
        &self,
        window: Window,
        among: Option<&[Millis]>,
    ) -> Result<BTreeMap<LedgerKey, Reading>> {
        let mut readings = BTreeMap::new();
        let mut key = LedgerKey::default();
        let mut malformed = 0;
        self.query(&last_values(&BOOKS, among, window), window.end, |labels, value| {
            let sample = Sample::new(labels);
            if sample.read_ledger(&mut key).is_none() {
                malformed += 1;
                return Ok(());
            }
            let reading = match readings.get_mut(&key) {
                Some(reading) => reading,
                None => readings.entry(key.clone()).or_insert(Reading::new(window)),
            };
            let added = sample.add_to(reading, value);
            if added.with_context(|| format!("a series of {:?}", key.hostname))?.is_none() {
                malformed += 1;
            }
            Ok(())
        })?;
        if malformed > 0 {
            warn!("left out {malformed} joulebook_* series that lack a label or hold no count");
        }
        readings.retain(|_, reading| reading.node_time > 0);
        Ok(readings)
    }
}

fn last_values(names: &[&str], epochs: Option<&[Millis]>, window: Window) -> String {
    let epochs = epochs.map_or(String::new(), |epochs| {
        let epochs: Vec<String> = epochs.iter().map(Millis::to_string).collect();
        format!(r#",epoch=~"{}""#, epochs.join("|"))
    });
    let (names, range) = (names.join("|"), window.length().max(1));
    format!(r#"last_over_time({{__name__=~"{names}"{epochs}}}[{range}ms])"#)
}

fn count(value: f64) -> Option<i64> {
    (0.0..MAX_COUNT).contains(&value).then_some(value.round() as i64)
}

/// The exporter's own labels on one series.
#[derive(Default)]
struct Sample<'a> {
    name: &'a str,
    hostname: &'a str,
    manager_cluster: &'a str,
    epoch: &'a str,
    manager: &'a str,
    uuid: &'a str,
    cgroup_host: &'a str,
    started: &'a str,
    source: &'a str,
    account: &'a str,
    role: &'a str,
}

impl<'a> Sample<'a> {
    fn new(labels: &'a Labels) -> Self {
        let mut sample = Self::default();
        for (name, value) in labels.iter() {
            // Where a target's label has the same name, Prometheus keeps ours under this prefix.
            let displaced = name.strip_prefix("exported_");
            let field = match displaced.unwrap_or(name) {
                "__name__" => &mut sample.name,
                "hostname" => &mut sample.hostname,
                "manager_cluster" => &mut sample.manager_cluster,
                "epoch" => &mut sample.epoch,
                "manager" => &mut sample.manager,
                "uuid" => &mut sample.uuid,
                "cgrouphostname" => &mut sample.cgroup_host,
                "started" => &mut sample.started,
                "source" => &mut sample.source,
                "account" => &mut sample.account,
                "role" => &mut sample.role,
                _ => continue,
            };
            if displaced.is_some() || field.is_empty() {
                *field = value;
            }
        }
        sample
    }

    fn read_ledger(&self, key: &mut LedgerKey) -> Option<()> {
        key.epoch = time(self.epoch)?;
        self.hostname.clone_into(&mut key.hostname);
        self.manager_cluster.clone_into(&mut key.manager_cluster);
        Some(())
    }

    /// Of a series' duplicates the highest counts. `None` if the series is malformed.
    fn add_to(&self, reading: &mut Reading, value: f64) -> Result<Option<()>> {
        let scale = match self.name {
            series::UNIT_MEMORY => 1.0 / 1024.0,
            series::UNIT_MEMORY_PEAK => 1.0,
            _ => 1e3,
        };
        let Some(value) = count(value * scale) else { return Ok(None) };
        let source = || known("source", self.source);
        let node_counter = match self.name {
            series::NODE_TIME => {
                reading.node_time = reading.node_time.max(value);
                return Ok(Some(()));
            }
            series::NODE_ENERGY => Counter::Account(known("account", self.account)?, source()?),
            series::NODE_ACCOUNTED => Counter::Accounted(source()?),
            series::NODE_UNRESOLVED => Counter::Unresolved,
            series::METER_ENERGY if self.role == Role::Booked.name() => Counter::Meter(source()?),
            series::METER_ENERGY => return Ok(Some(())),
            _ => {
                let Some(started) = time(self.started) else { return Ok(None) };
                let key = SeriesKey {
                    started,
                    job_id: self.uuid.to_owned(),
                    manager: known("manager", self.manager)?,
                    cgroup_host: self.cgroup_host.to_owned(),
                };
                return self.add_to_series(reading.series.entry(key).or_default(), value).map(Some);
            }
        };
        reading.node.raise(node_counter, value);
        Ok(Some(()))
    }

    fn add_to_series(&self, run: &mut SeriesReading, value: i64) -> Result<()> {
        let mut raise = |counter| _ = run.counters.raise(counter, value);
        match self.name {
            series::UNIT_ENERGY => raise(Counter::Energy(known("source", self.source)?)),
            series::UNIT_ACCOUNTED => raise(Counter::Accounted(known("source", self.source)?)),
            series::UNIT_CPU => raise(Counter::Cpu),
            series::UNIT_MEMORY => raise(Counter::Memory),
            series::UNIT_GPU_BUSY => raise(Counter::GpuBusy),
            series::UNIT_MEMORY_PEAK => {
                run.peak_memory_bytes = run.peak_memory_bytes.max(Some(value))
            }
            series::UNIT_END => run.ended = run.ended.max(Some(value)),
            name => anyhow::bail!("the engine gave it the name {name:?}, which was not asked for"),
        }
        Ok(())
    }
}

fn time(label: &str) -> Option<Millis> {
    count(label.parse().ok()?)
}

/// To skip what a newer exporter reports would lose its energy, so the books wait instead.
fn known<T: FromStr>(label: &str, value: &str) -> Result<T> {
    value.parse().ok().with_context(|| {
        format!("its {label} is {value:?}, which this version does not know: upgrade joulebook")
    })
}
