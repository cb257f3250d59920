//! Ledgers that wait at a slot which this version cannot read, while all others go on.

use std::collections::BTreeMap;

use anyhow::Result;
use rusqlite::{Connection, params};

use super::{Select, Writer};
use crate::accounting::{LedgerKey, Slot};

#[derive(Clone, Debug)]
pub struct Hold {
    /// The first that is not booked.
    pub slot: Slot,
    pub cause: String,
}

pub fn all(db: &Connection, updater: &str) -> Result<BTreeMap<LedgerKey, Hold>> {
    let sql =
        "SELECT hostname, manager_cluster, epoch, slot, cause FROM held_ledgers WHERE updater = ?";
    let held = db.all(sql, [updater], |row| {
        let (hostname, manager_cluster, epoch, slot, cause) = row.try_into()?;
        Ok((LedgerKey { hostname, manager_cluster, epoch }, Hold { slot: Slot(slot), cause }))
    })?;
    Ok(held.into_iter().collect())
}

impl Writer<'_> {
    pub fn hold(&self, updater: &str, key: &LedgerKey, hold: &Hold) -> Result<()> {
        self.execute(
            "INSERT OR REPLACE INTO held_ledgers VALUES (?, ?, ?, ?, ?, ?)",
            params![updater, key.hostname, key.manager_cluster, key.epoch, hold.slot.0, hold.cause],
        )
    }

    /// Lets go of the ledgers that are booked up to `slot`.
    pub fn release(&self, updater: &str, slot: Slot) -> Result<()> {
        let sql = "DELETE FROM held_ledgers WHERE updater = ? AND slot >= ?";
        self.execute(sql, params![updater, slot.0])
    }
}
