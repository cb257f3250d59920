//! What lets a `recompute` that was cut off go on.

use anyhow::Result;
use rusqlite::{Connection, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Packed, Select, Writer};

pub fn is_unfinished(db: &Connection, cluster: i64) -> Result<bool> {
    Ok(db.first("SELECT 1 FROM recomputes WHERE cluster = ?", [cluster], |_| Ok(()))?.is_some())
}

/// Its progress, and the factors from before it began. What another release left does not count.
pub fn unfinished<P: DeserializeOwned, F: DeserializeOwned>(
    db: &Connection,
    cluster: i64,
) -> Result<Option<(P, F)>> {
    let sql = "SELECT progress, headlines FROM recomputes JOIN recompute_factors USING (cluster)
               WHERE cluster = ?";
    let found = db.first(sql, [cluster], |row| Ok(row.try_into().ok()))?;
    Ok(found.flatten().map(|(Packed(progress), Packed(headlines))| (progress, headlines)))
}

impl Writer<'_> {
    pub fn begin_recompute(&mut self, cluster: i64, before: &impl Serialize) -> Result<()> {
        self.execute(
            "REPLACE INTO recompute_factors VALUES (?, ?)",
            params![cluster, Packed(before)],
        )
    }

    pub fn move_recompute(&mut self, cluster: i64, progress: &impl Serialize) -> Result<()> {
        self.execute("REPLACE INTO recomputes VALUES (?, ?)", params![cluster, Packed(progress)])
    }

    pub fn finish_recompute(&mut self, cluster: i64) -> Result<()> {
        self.execute("DELETE FROM recomputes WHERE cluster = ?", [cluster])?;
        self.execute("DELETE FROM recompute_factors WHERE cluster = ?", [cluster])
    }
}
