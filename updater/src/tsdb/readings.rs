//! The counter queries, and the readings that their replies make.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::{Context, Result};
use joulebook_common::amounts;
use joulebook_common::series::{self, Role};
use tracing::warn;

use super::selection::last_values;
use super::{Client, Labels};
use crate::accounting::{
    Counter, Counters, LedgerKey, Millis, Reading, SeriesKey, SeriesReading, Window,
};

/// Ledgers in one query. It bounds our memory and the engine's, and keeps a query's text under
/// VictoriaMetrics's 16 kB.
pub const LEDGERS_PER_QUERY: usize = 100;

/// No real counter gets here, and sums of smaller ones cannot overflow.
const MAX_COUNT: f64 = 1e17;

const BOOKS: [&str; 14] = [
    series::UNIT_ENERGY,
    series::UNIT_ACCOUNTED,
    series::UNIT_CPU,
    series::UNIT_MEMORY,
    series::UNIT_MEMORY_PEAK,
    series::UNIT_GPU_BUSY,
    series::UNIT_CUSTOM,
    series::UNIT_END,
    series::NODE_ENERGY,
    series::NODE_ACCOUNTED,
    series::NODE_UNRESOLVED,
    series::NODE_TIME,
    series::METER_ENERGY,
    series::METER_CARRIED,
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
    /// A ledger that reports what this version does not know has an error in place of its reading.
    pub fn readings(
        &self,
        window: Window,
        among: Option<&[Millis]>,
    ) -> Result<BTreeMap<LedgerKey, Result<Reading>>> {
        let mut readings = BTreeMap::new();
        let mut key = LedgerKey::default();
        let mut carried = BTreeMap::<LedgerKey, Carried>::new();
        let mut malformed = 0;
        self.last_counters(&BOOKS, window, among, |labels, value| {
            let sample = Sample::new(labels);
            if sample.read_ledger(&mut key).is_none() {
                malformed += 1;
                return Ok(());
            }
            let reading = match readings.get_mut(&key) {
                Some(reading) => reading,
                None => readings.entry(key.clone()).or_insert(Ok(Reading::new(window))),
            };
            if sample.name == series::METER_CARRIED {
                carried.entry(key.clone()).or_default().add(sample.source, value);
            } else if let Ok(so_far) = reading {
                match sample.add_to(so_far, value) {
                    Ok(added) => malformed += usize::from(added.is_none()),
                    Err(unknown) => *reading = Err(unknown),
                }
            }
            Ok(())
        })?;
        if malformed > 0 {
            warn!("left out {malformed} joulebook_* series that lack a label or hold no count");
        }
        for (key, reading) in &mut readings {
            let Ok(reading) = reading else { continue };
            if let Some(carried) = carried.get(key) {
                carried.add_to(&mut reading.node);
            }
            if reading.discard_absurdities() {
                warn!("left out counters of {:?} that no node can have reached", key.hostname);
            }
        }
        Ok(readings)
    }
}

/// The least and the most millijoules that any replica says each of a node's meters carries.
#[derive(Default)]
struct Carried(BTreeMap<String, [i64; 2]>);

impl Carried {
    fn add(&mut self, source: &str, joules: f64) {
        let Some(size) = count(joules.abs() * 1e3) else { return };
        let value = if joules < 0.0 { -size } else { size };
        let [least, most] = self.0.entry(source.to_owned()).or_insert([value; 2]);
        (*least, *most) = (value.min(*least), value.max(*most));
    }

    /// The counters are the latest replica's. A gauge does not tell which that is, but the balance does.
    fn add_to(&self, node: &mut Counters) {
        let sum = |end: usize| self.0.values().map(|range| range[end]).fold(0, i64::saturating_add);
        let metered = node.sum(|counter| matches!(counter, Counter::Meter(_)));
        let booked = node.sum(|counter| matches!(counter, Counter::Account(..)));
        let open = metered.unwrap_or(0) - booked.unwrap_or(0);
        node.add(Counter::Carried, open.clamp(sum(0), sum(1)));
    }
}

fn count(value: f64) -> Option<i64> {
    (0.0..MAX_COUNT).contains(&value).then_some(value.round() as i64)
}

/// The exporter's own labels on one series.
#[derive(Default)]
pub(super) struct Sample<'a> {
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
    metric: &'a str,
}

impl<'a> Sample<'a> {
    pub fn new(labels: &'a Labels) -> Self {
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
                "name" => &mut sample.metric,
                _ => continue,
            };
            if displaced.is_some() || field.is_empty() {
                *field = value;
            }
        }
        sample
    }

    pub fn read_ledger(&self, key: &mut LedgerKey) -> Option<()> {
        key.epoch = time(self.epoch)?;
        self.hostname.clone_into(&mut key.hostname);
        self.manager_cluster.clone_into(&mut key.manager_cluster);
        Some(())
    }

    /// Of a series' duplicates the highest counts. `None` if the series is malformed.
    pub fn add_to(&self, reading: &mut Reading, value: f64) -> Result<Option<()>> {
        if self.name == series::UNIT_CUSTOM {
            let key = self.series_key()?.filter(|_| amounts::check(self.metric, value).is_ok());
            return Ok(key.map(|key| {
                let total = reading.recorded.entry((key, self.metric.to_owned())).or_default();
                *total = value.max(*total);
            }));
        }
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
                let Some(key) = self.series_key()? else { return Ok(None) };
                return self.add_to_series(reading.series.entry(key).or_default(), value).map(Some);
            }
        };
        reading.node.raise(node_counter, value);
        Ok(Some(()))
    }

    fn series_key(&self) -> Result<Option<SeriesKey>> {
        let Some(started) = time(self.started) else { return Ok(None) };
        Ok(Some(SeriesKey {
            started,
            job_id: self.uuid.to_owned(),
            manager: known("manager", self.manager)?,
            cgroup_host: self.cgroup_host.to_owned(),
        }))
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

/// To skip what a newer exporter reports would lose its energy, so its ledger waits instead.
fn known<T: FromStr>(label: &str, value: &str) -> Result<T> {
    value.parse().ok().with_context(|| {
        format!(
            "a series' {label} is {value:?}, which this version does not know: upgrade joulebook"
        )
    })
}
