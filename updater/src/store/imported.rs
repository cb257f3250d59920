//! What has been brought over from CEEMS.

use anyhow::Result;
use rusqlite::{Connection, params};

use super::{Select, Writer};
use crate::accounting::{Millis, Window};

pub fn is_in_use(db: &Connection) -> Result<bool> {
    Ok(db.first("SELECT 1 FROM imported LIMIT 1", [], |_| Ok(()))?.is_some())
}

pub struct Stored {
    pub id: i64,
    /// One that goes on has the latest end that there is.
    pub life: Window,
    pub suspended: Millis,
}

/// The runs that share their start or some time with a unit of CEEMS's, the nearest start first.
/// CEEMS starts a resized job anew, where the books go on.
pub fn same_runs(db: &Connection, cluster: i64, job_id: &str, life: Window) -> Result<Vec<Stored>> {
    db.all(
        "SELECT id, started, coalesce(ended, ?5), suspended_ms FROM runs
         WHERE job_id = ?1 AND cluster = ?2
         AND (started = ?3 OR (started < ?4 AND coalesce(ended, ?5) > ?3 + 1000))
         ORDER BY abs(started - ?3)",
        params![job_id, cluster, life.start, life.end, Window::EVER.end],
        |row| {
            let (id, start, end, suspended) = row.try_into()?;
            Ok(Stored { id, life: Window { start, end }, suspended })
        },
    )
}

pub fn sums(db: &Connection, cluster: i64) -> Result<Option<String>> {
    db.first("SELECT totals FROM imported_sums WHERE cluster = ?", [cluster], |row| row.get(0))
}

impl Writer<'_> {
    pub fn mark_imported(&mut self, run: i64, seen: Window) -> Result<()> {
        self.reopen(run)?;
        self.execute("REPLACE INTO imported VALUES (?, ?, ?)", [run, seen.start, seen.end])
    }

    pub fn note_imported_sums(&mut self, cluster: i64, totals: &str) -> Result<()> {
        self.execute("INSERT INTO imported_sums VALUES (?, ?)", params![cluster, totals])
    }
}
