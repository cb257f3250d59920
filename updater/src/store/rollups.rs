//! The rollups' rows, and the marks that say where they do not hold.
//!
//! Whatever changes a run's figures calls [`Writer::reopen`] or [`Writer::spoil_rollups`] in the
//! same transaction.

use std::sync::LazyLock;

use anyhow::Result;
use rusqlite::types::Value;
use rusqlite::{Connection, Row, params};

use super::{Select, Writer};
use crate::accounting::{Millis, Slot, Window};

/// The most values of one custom column that the sums of deleted runs are kept by.
const VALUES_KEPT: i64 = 1000;

/// What [`place`] reads of a row of `runs`.
const PLACE: &str = "started, max(coalesce(ended, started), started + 1), cluster, id";
const IS_ROLLED_UP: &str = "+id <= (SELECT last_run FROM rollup_state)
    AND id NOT IN (SELECT run FROM open_runs)";

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Day {
    pub window: Window,
    /// Whether each of its slots has a rollup too.
    pub has_slots: bool,
}

/// Whose use a rollup sums.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Layer {
    pub cluster: i64,
    /// Only the runs that retention has deleted. Otherwise those too, and all that are rolled up.
    pub is_expired: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grain {
    Slot,
    Day,
}

/// A rolled-up run, as its record stood.
#[derive(PartialEq)]
pub(super) struct Before(Vec<Value>, Place);

/// Where in the rollups a run is.
#[derive(PartialEq)]
struct Place {
    run: i64,
    cluster: i64,
    life: Window,
}

/// The days that `period` touches, in order.
pub fn days(db: &Connection, period: Window) -> Result<Vec<Day>> {
    let sql = "SELECT since, until, has_slots FROM rollup_days
               WHERE until > ?1 AND until < ?2 + 4 * 86400000 AND since < ?2";
    db.all(sql, [period.start, period.end.min(Millis::MAX / 2)], |row| {
        Ok(Day { window: window(row)?, has_slots: row.get(2)? })
    })
}

/// The day that `time` cuts, if it has deleted runs' sums and no slots to cut them by.
pub fn uncuttable_day(db: &Connection, time: Millis) -> Result<Option<Window>> {
    let sql = "SELECT since, until FROM rollup_days AS day
        WHERE until > ?1 AND until < ?1 + 4 * 86400000 AND since < ?1 AND NOT has_slots
        AND EXISTS (SELECT 1 FROM rollups WHERE cluster IN (SELECT id FROM clusters)
                    AND is_day = 1 AND is_expired = 1 AND since = day.since)";
    db.first(sql, [time], window)
}

/// Gives the start and the sums of each rollup that starts in `period`.
pub fn each(
    db: &Connection,
    layer: Layer,
    grain: Grain,
    period: Window,
    mut take: impl FnMut(Millis, &[u8]) -> Result<()>,
) -> Result<()> {
    db.each(
        "SELECT since, sums FROM rollups
         WHERE cluster = ? AND is_day = ? AND is_expired = ? AND since >= ? AND since < ?",
        params![layer.cluster, grain == Grain::Day, layer.is_expired, period.start, period.end],
        |row| take(row.get(0)?, row.get_ref(1)?.as_blob()?),
    )
}

/// Whether any of a cluster's slots in `period` has a rollup.
pub fn has_slots(db: &Connection, cluster: i64, period: Window) -> Result<bool> {
    let sql = "SELECT 1 FROM rollups
        WHERE cluster = ? AND is_day = 0 AND is_expired = 0 AND since >= ? AND since < ?";
    Ok(db.first(sql, [cluster, period.start, period.end], |_| Ok(()))?.is_some())
}

/// Where a cluster's rollups do not hold, in order.
pub fn stale(db: &Connection, cluster: i64) -> Result<Vec<Window>> {
    db.all("SELECT since, until FROM stale_rollups WHERE cluster = ?", [cluster], window)
}

pub fn first_stale(db: &Connection) -> Result<Option<(i64, Window)>> {
    db.first("SELECT since, until, cluster FROM stale_rollups", [], |row| {
        Ok((row.get(2)?, window(row)?))
    })
}

/// In the order of their ids.
pub fn measures(db: &Connection) -> Result<Vec<String>> {
    db.all("SELECT definition FROM rollup_measures ORDER BY id", [], |row| row.get(0))
}

/// The first run that no rollup has been offered, and the last run.
pub fn new_runs(db: &Connection) -> Result<Option<(i64, i64)>> {
    let sql = "SELECT last_run + 1, id FROM rollup_state, (SELECT max(id) AS id FROM runs)
               WHERE id > last_run";
    db.first(sql, [], |row| row.try_into())
}

/// Up to `limit` of the open runs that have ended, from the first after the run `after`.
pub fn ended_open_runs(db: &Connection, after: i64, limit: i64) -> Result<Vec<i64>> {
    let sql = "SELECT run FROM open_runs CROSS JOIN runs ON id = run
               WHERE run > ? AND ended IS NOT NULL ORDER BY run LIMIT ?";
    db.all(sql, [after, limit], |row| row.get(0))
}

/// Those of `runs` that are in no rollup, in order.
pub fn open_among(db: &Connection, runs: &[i64]) -> Result<Vec<i64>> {
    let sql = "SELECT value FROM json_each(?), rollup_state
               WHERE value > last_run OR value IN (SELECT run FROM open_runs) ORDER BY 1";
    db.all(sql, [serde_json::to_string(runs)?], |row| row.get(0))
}

/// How far each cluster's engines, and those of its queries that are past `since`, are booked for good.
pub fn settled_until(db: &Connection, since: Millis) -> Result<Vec<(i64, Millis)>> {
    let sql = "SELECT cluster, min(time) FROM (
        SELECT cluster, settled_until AS time FROM cluster_updaters JOIN updaters ON name = updater
        UNION ALL SELECT cluster, done_until FROM tasks WHERE kind = 'queries' AND done_until > ?
    ) GROUP BY cluster";
    db.all(sql, [since], |row| row.try_into())
}

fn window(row: &Row) -> rusqlite::Result<Window> {
    Ok(Window { start: row.get(0)?, end: row.get(1)? })
}

fn place(row: &Row) -> rusqlite::Result<Place> {
    Ok(Place { life: window(row)?, cluster: row.get(2)?, run: row.get(3)? })
}

impl Writer<'_> {
    /// Takes a run out of the rollups. Call it for any change that leaves its start and end.
    pub(super) fn reopen(&self, run: i64) -> Result<()> {
        static SQL: LazyLock<String> =
            LazyLock::new(|| format!("SELECT {PLACE} FROM runs WHERE id = ? AND {IS_ROLLED_UP}"));
        let found = self.db.first(&SQL, [run], place)?;
        found.map_or_else(|| self.spoil_running_sums_of(run), |place| self.take_out(vec![place]))
    }

    /// The same for many, at a few statements for all.
    pub(super) fn reopen_all(&self, runs: &[i64]) -> Result<()> {
        self.spoil_running_sums_of_all(runs)?;
        let sql = format!(
            "SELECT {PLACE} FROM runs WHERE id IN (SELECT value FROM json_each(?)) AND {IS_ROLLED_UP}"
        );
        self.take_out(self.db.all(&sql, [serde_json::to_string(runs)?], place)?)
    }

    /// For a series, with the run that it had and the one that it now has.
    pub(super) fn reopen_both(&self, before: Option<i64>, after: Option<i64>) -> Result<()> {
        before
            .filter(|_| before != after)
            .into_iter()
            .chain(after)
            .try_for_each(|run| self.reopen(run))
    }

    /// For [`Self::reopen_if_changed`]. `None` unless the run is rolled up.
    pub(super) fn before_record(&self, run: i64) -> Result<Option<Before>> {
        static SQL: LazyLock<String> = LazyLock::new(|| {
            format!(
                "SELECT {PLACE}, ended, suspended_ms, user, user_group, project, partition, qos,
                    reservation, state, gpu_type, nodes, cpus, memory_bytes, gpus, scheduler_mj,
                    scheduler_source, node_list, alias, (SELECT allocations FROM resizes WHERE run = id)
                 FROM runs WHERE id = ? AND {IS_ROLLED_UP}"
            )
        });
        self.db.first(&SQL, [run], |row| {
            let columns = (4..row.as_ref().column_count()).map(|column| row.get(column));
            Ok(Before(columns.collect::<Result<_, _>>()?, place(row)?))
        })
    }

    /// Schedulers repeat their records, mostly unchanged.
    pub(super) fn reopen_if_changed(&self, run: i64, before: Before) -> Result<()> {
        let is_same = self.before_record(run)?.is_some_and(|after| after == before);
        if is_same { Ok(()) } else { self.take_out(vec![before.1]) }
    }

    fn take_out(&self, mut places: Vec<Place>) -> Result<()> {
        self.open_runs(&Vec::from_iter(places.iter().map(|place| place.run)))?;
        places.sort_unstable_by_key(|place| (place.cluster, place.life.start));
        places.dedup_by(|later, earlier| {
            let touches = later.cluster == earlier.cluster
                && later.life.in_whole_slots().start <= earlier.life.in_whole_slots().end;
            if touches {
                earlier.life.end = earlier.life.end.max(later.life.end);
            }
            touches
        });
        places.into_iter().try_for_each(|place| self.spoil_rollups(place.cluster, place.life))
    }

    fn open_runs(&self, runs: &[i64]) -> Result<()> {
        let sql = "INSERT INTO open_runs (run) SELECT value FROM json_each(?)";
        self.execute(sql, [serde_json::to_string(runs)?])
    }

    /// Call it when the factors of these slots change.
    pub(super) fn spoil_slots(&self, cluster: i64, first: i64, last: i64) -> Result<()> {
        // Energy from just outside a run's time counts in its first or last slot.
        self.spoil_rollups(
            cluster,
            Window { start: Slot(first - 1).start(), end: Slot(last + 1).end() },
        )
    }

    /// Has reports pass over a cluster's rollups in `period`, until they are made again.
    pub(crate) fn spoil_rollups(&self, cluster: i64, period: Window) -> Result<()> {
        const TOUCHED: &str = "FROM stale_rollups WHERE cluster = ? AND until >= ? AND since <= ?";
        let period = period.in_whole_slots();
        self.spoil_running_sums_in(cluster, period)?;
        let values = [cluster, period.start, period.end];
        let touched = self.db.all(&format!("SELECT since, until {TOUCHED}"), values, window)?;
        let merged = touched.iter().copied().fold(period, Window::spanning);
        if touched == [merged] {
            return Ok(());
        }
        self.execute(&format!("DELETE {TOUCHED}"), values)?;
        self.execute(
            "INSERT INTO stale_rollups VALUES (?, ?, ?)",
            [cluster, merged.start, merged.end],
        )
    }

    /// Says that a stale period's rollups hold again until `time`.
    pub(crate) fn mend_rollups(&self, cluster: i64, stale: Window, time: Millis) -> Result<()> {
        let sql = "UPDATE stale_rollups SET since = ?3 WHERE cluster = ?1 AND since = ?2";
        let done = "DELETE FROM stale_rollups WHERE cluster = ?1 AND since = ?2 AND until <= ?3";
        self.execute(if time < stale.end { sql } else { done }, [cluster, stale.start, time])
    }

    /// Says that the runs up to `last` are rolled up, but for `open`.
    pub(crate) fn note_new_runs(&self, last: i64, open: &[i64]) -> Result<()> {
        self.open_runs(open)?;
        self.execute("UPDATE rollup_state SET last_run = ?", [last])
    }

    pub(crate) fn note_rolled_up(&self, runs: &[i64]) -> Result<()> {
        runs.iter().try_for_each(|&run| self.close_run(run))
    }

    pub(crate) fn add_rollup_day(&self, day: Day) -> Result<()> {
        let values = params![day.window.end, day.window.start, day.has_slots];
        self.execute("INSERT INTO rollup_days VALUES (?, ?, ?)", values)
    }

    /// Leaves the first day that has slots and ended by `time` without them. Returns whether any has.
    pub(crate) fn thin_rollups(&self, time: Millis) -> Result<bool> {
        let sql = "SELECT since, until FROM rollup_days WHERE until <= ? AND has_slots";
        let Some(day) = self.db.first(sql, [time], window)? else { return Ok(false) };
        self.execute("UPDATE rollup_days SET has_slots = 0 WHERE until = ?", [day.end])?;
        self.execute(
            "DELETE FROM rollups WHERE cluster IN (SELECT id FROM clusters) AND is_day = 0
             AND is_expired IN (0, 1) AND since >= ? AND since < ?",
            [day.start, day.end],
        )?;
        self.execute("DELETE FROM rollup_spans WHERE since < ?", [day.end])?;
        Ok(true)
    }

    pub(crate) fn put_rollup(
        &self,
        layer: Layer,
        grain: Grain,
        since: Millis,
        sums: &[u8],
    ) -> Result<()> {
        if grain == Grain::Slot && !layer.is_expired {
            self.spoil_spans(layer.cluster, Slot::containing(since).window())?;
        }
        self.execute(
            "INSERT INTO rollups VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET sums = ?5",
            params![layer.cluster, grain == Grain::Day, since, layer.is_expired, sums],
        )
    }

    /// Deletes those that start in `period`, but for the sums of deleted runs.
    pub(crate) fn clear_rollups(&self, cluster: i64, grain: Grain, period: Window) -> Result<()> {
        if grain == Grain::Slot {
            self.spoil_spans(cluster, period)?;
        }
        self.execute(
            "DELETE FROM rollups
             WHERE cluster = ? AND is_day = ? AND is_expired = 0 AND since >= ? AND since < ?",
            params![cluster, grain == Grain::Day, period.start, period.end],
        )
    }

    pub(crate) fn add_measure(&self, id: u32, definition: &str) -> Result<()> {
        self.execute("INSERT INTO rollup_measures VALUES (?, ?)", params![id, definition])
    }

    /// Whether deleted runs' sums are kept by this value of a custom column.
    pub(crate) fn keeps_value(&self, name: &str, value: &str) -> Result<bool> {
        let sql = "SELECT 1 FROM expired_values WHERE name = ? AND value = ?";
        if self.db.first(sql, [name, value], |_| Ok(()))?.is_some() {
            return Ok(true);
        }
        self.execute(
            "INSERT INTO expired_values
             SELECT ?1, ?2 WHERE (SELECT count(*) FROM expired_values WHERE name = ?1) < ?3",
            params![name, value, VALUES_KEPT],
        )?;
        Ok(self.db.changes() > 0)
    }

    /// Whether `expired_usage` has sums from before there were rollups. It says so once.
    pub(crate) fn claim_expired_usage(&self) -> Result<bool> {
        let sql = "UPDATE rollup_state SET lacks_expired_usage = 0 WHERE lacks_expired_usage";
        self.execute(sql, [])?;
        Ok(self.db.changes() > 0)
    }
}
