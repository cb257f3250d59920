//! What each run counted on each node: its totals, and its energy by slot.

use std::collections::BTreeMap;

use anyhow::Result;
use joulebook_common::source::Component;
use rusqlite::{Connection, Row, params};

use super::joins::Subject;
use super::{Packed, Select, Writer};
use crate::accounting::join::TOLERANCE;
use crate::accounting::{
    Counter, Counters, LedgerKey, Millijoules, Millis, SeriesChange, SeriesKey, Slot, SlotEnergy,
    Window,
};

/// The counters that have columns of their own, in the order of [`COLUMNS`].
const TYPED: [Counter; 3] = [Counter::Cpu, Counter::Memory, Counter::GpuBusy];

const COLUMNS: &str = "cpu_ms, memory_kib_s, gpu_busy_ms, sources, series.id, started, read_ms, \
                       ended, gap_ms, peak_memory_bytes, run, ambiguous, ledger, cgroup_host";

/// Selects the series of the run `?2`, whose job id is `?1`.
pub(super) const OF_RUN: &str =
    "job_id IN (?1, (SELECT alias FROM runs WHERE id = ?2)) AND run = ?2";

/// The column `series_days.slots`: each slot's number in its day, and its host and GPU energy.
type Day = Vec<(u8, Millijoules, Millijoules)>;

#[derive(Clone, Debug, Default)]
pub struct Series {
    pub id: i64,
    pub ledger: i64,
    /// An id in `names`.
    pub cgroup_host: i64,
    pub started: Millis,
    pub read_until: Millis,
    pub ended: bool,
    pub gap: Millis,
    pub counters: Counters,
    pub peak_memory_bytes: Option<i64>,
    pub run: Option<i64>,
    pub ambiguous: bool,
}

impl Series {
    fn from_row(row: &Row) -> rusqlite::Result<Self> {
        let Packed::<Counters>(mut counters) = row.get(3)?;
        for (index, counter) in TYPED.into_iter().enumerate() {
            if let Some(value) = row.get(index)? {
                counters.add(counter, value);
            }
        }
        let started = row.get(5)?;
        Ok(Self {
            counters,
            id: row.get(4)?,
            started,
            read_until: started + row.get::<_, Millis>(6)?,
            ended: row.get(7)?,
            gap: row.get(8)?,
            peak_memory_bytes: row.get(9)?,
            run: row.get(10)?,
            ambiguous: row.get(11)?,
            ledger: row.get(12)?,
            cgroup_host: row.get(13)?,
        })
    }
}

pub fn of_run(db: &Connection, job_id: &str, run: i64) -> Result<Vec<Series>> {
    let sql = format!("SELECT {COLUMNS} FROM series WHERE {OF_RUN}");
    db.all(&sql, params![job_id, run], Series::from_row)
}

/// The series with one of the job ids `ids` that could be of a cluster's runs.
pub fn of_jobs(db: &Connection, ids: &[String], cluster: i64) -> Result<Vec<Series>> {
    let sql = format!(
        "SELECT {COLUMNS} FROM series WHERE job_id IN (SELECT value FROM json_each(?1))
         AND +manager = (SELECT names.id FROM clusters JOIN names ON text = clusters.manager WHERE clusters.id = ?2)
         AND EXISTS (SELECT 1 FROM ledger_clusters WHERE ledger = series.ledger AND cluster = ?2)"
    );
    db.all(&sql, params![serde_json::to_string(ids)?, cluster], Series::from_row)
}

/// Gives the series that belong to no run and reach into `period`.
pub fn without_run(
    db: &Connection,
    period: Window,
    mut take: impl FnMut(Series) -> Result<()>,
) -> Result<()> {
    let sql = format!(
        "SELECT {COLUMNS} FROM series WHERE run IS NULL AND started <= ? AND started + read_ms >= ?"
    );
    db.each(&sql, [period.end, period.start], |row| take(Series::from_row(row)?))
}

/// The ids of a cluster's latest jobs that started on a node in `period` and fit no run, each with
/// when it was first seen.
pub fn unreported_jobs(
    db: &Connection,
    cluster: i64,
    period: Window,
    limit: u32,
) -> Result<Vec<(String, Millis)>> {
    db.all(
        "SELECT job_id, min(started) FROM ledgers INDEXED BY ledgers_by_reading
         CROSS JOIN ledger_clusters ON ledger_clusters.ledger = ledgers.id AND cluster = ?1
         CROSS JOIN clusters ON clusters.id = cluster
         CROSS JOIN series INDEXED BY series_without_run ON series.ledger = ledgers.id
         CROSS JOIN names ON names.id = series.manager AND names.text = clusters.manager
         WHERE ledgers.read_until >= ?2
           AND run IS NULL AND started BETWEEN ?2 AND ?3 AND NOT ambiguous
           AND ('' IN (ledgers.manager_cluster, clusters.manager_cluster)
                OR ledgers.manager_cluster = clusters.manager_cluster COLLATE NOCASE)
         GROUP BY job_id ORDER BY 2 DESC LIMIT ?4",
        params![cluster, period.start, period.end, limit],
        |row| row.try_into(),
    )
}

/// Gives a series' energy slot by slot.
pub fn slots(db: &Connection, series: i64, mut take: impl FnMut(Slot, SlotEnergy)) -> Result<()> {
    db.each("SELECT day, slots FROM series_days WHERE series = ?", [series], |row| {
        unpack_day(row.get(0)?, row.get(1)?, &mut take);
        Ok(())
    })
}

/// Gives the slots in a row of `series_days`.
pub(crate) fn unpack_day(day: i64, slots: Packed<Day>, mut take: impl FnMut(Slot, SlotEnergy)) {
    for (index, host, gpu) in slots.0 {
        take(Slot(day * Slot::PER_DAY + i64::from(index)), SlotEnergy { host, gpu });
    }
}

impl Writer<'_> {
    pub(super) fn change_series(
        &mut self,
        (ledger, node): (i64, &LedgerKey),
        key: &SeriesKey,
        change: &SeriesChange,
    ) -> Result<()> {
        static FIND: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| {
            format!(
                "SELECT {COLUMNS} FROM series
                 WHERE job_id = ? AND ledger = ? AND started = ? AND manager = ? AND cgroup_host = ?"
            )
        });
        let (manager, cgroup_host) = (self.name(key.manager.name())?, self.name(&key.cgroup_host)?);
        let identity = params![key.job_id, ledger, key.started, manager, cgroup_host];
        let stored = self.db.first(&FIND, identity, Series::from_row)?;
        let id = stored.as_ref().map(|series| series.id);
        let mut series = stored.unwrap_or_default();

        let read_until = change.read_until.max(key.started);
        // Once a job has run for a while, only its end or a new record can take it from its run.
        let is_established = series.read_until - key.started > 2 * TOLERANCE;
        let (run, ambiguous) = if series.run.is_some() && is_established && !change.ended {
            (series.run, false)
        } else {
            self.find_run(Subject {
                job_id: &key.job_id,
                manager: key.manager.name(),
                ledger,
                hostname: &node.hostname,
                cgroup_host: &key.cgroup_host,
                manager_cluster: &node.manager_cluster,
                time: Window { start: key.started, end: read_until },
            })?
        };
        // A finished series is on offer for a while, and read again unchanged.
        let is_same = (run, read_until) == (series.run, series.read_until)
            && (series.ended || !change.ended)
            && change.slots.values().all(|energy| *energy == SlotEnergy::default())
            && change
                .counters
                .iter()
                .all(|(of, rise)| rise == 0 && series.counters.get(of).is_some());
        let peak_memory_bytes = series.peak_memory_bytes.max(change.peak_memory_bytes);
        let details = (ambiguous, change.gap, peak_memory_bytes);
        if !is_same {
            self.reopen_both(series.run, run)?;
        } else if id.is_some() && details == (series.ambiguous, 0, series.peak_memory_bytes) {
            return Ok(());
        }
        series.counters.add_all(&change.counters);
        let [cpu, memory, gpu_busy] = TYPED.map(|counter| series.counters.take(counter));
        let stored_id = self.insert(
            "INSERT OR REPLACE INTO series (
                id, job_id, ledger, started, manager, cgroup_host, run, ambiguous, read_ms, ended,
                gap_ms, host_mj, gpu_mj, cpu_ms, memory_kib_s, gpu_busy_ms, peak_memory_bytes, sources
             ) VALUES (?,?,?,?,?,?,?,?,?,?, ?,?,?,?,?,?,?,?)",
            params![
                id,
                key.job_id,
                ledger,
                key.started,
                manager,
                cgroup_host,
                run,
                ambiguous,
                read_until - key.started,
                series.ended || change.ended,
                series.gap + change.gap,
                series.counters.energy(Component::Host),
                series.counters.energy(Component::Gpu),
                cpu,
                memory,
                gpu_busy,
                peak_memory_bytes,
                Packed(&series.counters),
            ],
        )?;
        let slots: Vec<_> = change.slots.iter().map(|(&slot, &energy)| (slot, energy)).collect();
        let mut days = slots.chunk_by(|a, b| a.0.day() == b.0.day());
        days.try_for_each(|day| self.change_day(stored_id, id.is_none(), day))
    }

    /// `changes` are of one day, and there is at least one.
    fn change_day(&self, series: i64, is_new: bool, changes: &[(Slot, SlotEnergy)]) -> Result<()> {
        let day = changes[0].0.day();
        let mut slots = BTreeMap::new();
        let sql = "SELECT slots FROM series_days WHERE series = ? AND day = ?";
        if !is_new
            && let Some(Packed::<Day>(stored)) =
                self.db.first(sql, [series, day], |row| row.get(0))?
        {
            slots.extend(
                stored.into_iter().map(|(index, host, gpu)| (index, SlotEnergy { host, gpu })),
            );
        }
        for &(slot, energy) in changes {
            *slots.entry(slot.0.rem_euclid(Slot::PER_DAY) as u8).or_default() += energy;
        }
        slots.retain(|_, energy| *energy != SlotEnergy::default());
        if slots.is_empty() {
            return self
                .execute("DELETE FROM series_days WHERE series = ? AND day = ?", [series, day]);
        }
        let slots: Day =
            slots.into_iter().map(|(index, used)| (index, used.host, used.gpu)).collect();
        let sql = "INSERT OR REPLACE INTO series_days VALUES (?, ?, ?)";
        self.execute(sql, params![series, day, Packed(slots)])
    }
}
