//! The sums of open runs, mostly running jobs, as far as they have come. They go when anything that
//! they stand on moves.

use anyhow::Result;
use rusqlite::{Connection, params};

use super::{Select, Writer};
use crate::accounting::{Millis, Window};

/// A running job counts until its scheduler was last read.
const IS_CURRENT: &str = "read_until IS (SELECT read_until FROM clusters WHERE id = cluster)";

/// Gives the id, the extent and the sums of those of a cluster that lie within `period`.
pub fn each(
    db: &Connection,
    cluster: i64,
    period: Window,
    mut take: impl FnMut(i64, Window, &[u8]) -> Result<()>,
) -> Result<()> {
    let sql = format!(
        "SELECT id, since, until, sums FROM running_sums
         WHERE cluster = ? AND since >= ? AND until <= ? AND sums IS NOT NULL AND {IS_CURRENT}"
    );
    db.each(&sql, [cluster, period.start, period.end], |row| {
        let extent = Window { start: row.get(1)?, end: row.get(2)? };
        take(row.get(0)?, extent, row.get_ref(3)?.as_blob()?)
    })
}

/// Up to `limit` of the open runs that began after `time` and are in none that holds, from the
/// first after the run `after`.
pub fn unsummed(db: &Connection, time: Millis, after: i64, limit: i64) -> Result<Vec<i64>> {
    let sql = format!(
        "SELECT run FROM open_runs CROSS JOIN runs ON id = run
         WHERE run > ? AND coalesce(summed, 0) NOT IN (SELECT id FROM running_sums WHERE {IS_CURRENT})
            AND started > ?
         ORDER BY run LIMIT ?"
    );
    db.all(&sql, [after, time, limit], |row| row.get(0))
}

impl Writer<'_> {
    /// Call it before adding any, in the same transaction: ids are given out again.
    pub(crate) fn tidy_running_sums(&self) -> Result<()> {
        self.execute(&format!("DELETE FROM running_sums WHERE NOT ({IS_CURRENT})"), [])?;
        self.execute(
            "UPDATE open_runs SET summed = NULL
             WHERE summed IS NOT NULL AND summed NOT IN (SELECT id FROM running_sums)",
            [],
        )
    }

    /// Without `sums`, it only says that `runs` need not be tried again until something moves.
    pub(crate) fn add_running_sums(
        &self,
        cluster: i64,
        extent: Window,
        runs: &[i64],
        sums: Option<&[u8]>,
    ) -> Result<()> {
        let id = self.insert(
            "INSERT INTO running_sums SELECT NULL, id, read_until, ?, ?, ? FROM clusters WHERE id = ?",
            params![extent.start, extent.end, sums, cluster],
        )?;
        self.execute(
            "UPDATE open_runs SET summed = ? WHERE run IN (SELECT value FROM json_each(?))",
            params![id, serde_json::to_string(runs)?],
        )
    }

    /// Deletes the sums that a run is in.
    pub(super) fn spoil_running_sums_of(&self, run: i64) -> Result<()> {
        let sql =
            "DELETE FROM running_sums WHERE id = (SELECT summed FROM open_runs WHERE run = ?)";
        self.execute(sql, [run])
    }

    pub(super) fn spoil_running_sums_of_all(&self, runs: &[i64]) -> Result<()> {
        let sql = "DELETE FROM running_sums WHERE id IN (
                       SELECT summed FROM json_each(?) CROSS JOIN open_runs ON run = value)";
        self.execute(sql, [serde_json::to_string(runs)?])
    }

    /// Takes a run off the open ones, as it is rolled up or deleted.
    pub(super) fn close_run(&self, run: i64) -> Result<()> {
        self.spoil_running_sums_of(run)?;
        self.execute("DELETE FROM open_runs WHERE run = ?", [run])
    }

    pub(super) fn spoil_running_sums_in(&self, cluster: i64, period: Window) -> Result<()> {
        let sql = "DELETE FROM running_sums WHERE cluster = ? AND until >= ? AND since <= ?";
        self.execute(sql, [cluster, period.start, period.end])
    }
}
