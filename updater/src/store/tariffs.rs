//! Tariffs' versions, and when each holds for a cluster. Charges are worked out from these on reading.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use rusqlite::{Connection, params};

use super::{Select, Writer, statements};
use crate::accounting::{Millis, Window};
use crate::config::{Cluster, Config, Tariffs};
use crate::tariffs::{Schedule, Tariff, Version};

pub fn version(db: &Connection, id: i64) -> Result<Version> {
    // Each part of each reply reads the tariffs, and their patterns are slow to compile.
    static PARSED: Mutex<BTreeMap<String, Arc<Tariff>>> = Mutex::new(BTreeMap::new());
    let sql = "SELECT definition FROM tariffs WHERE id = ?";
    let definition: String = db.first(sql, [id], |row| row.get(0))?.context("a tariff is gone")?;
    let mut parsed = PARSED.lock();
    if let Some(tariff) = parsed.get(&definition) {
        return Ok(Version { id, tariff: tariff.clone() });
    }
    let tariff = Arc::new(serde_json::from_str(&definition)?);
    Ok(Version { id, tariff: parsed.entry(definition).or_insert(tariff).clone() })
}

pub fn schedule(db: &Connection, cluster: i64) -> Result<Schedule> {
    load(db, &periods(db, cluster)?)
}

/// A schedule, by its versions' ids.
pub fn periods(db: &Connection, cluster: i64) -> Result<Vec<(Millis, Option<i64>)>> {
    let sql = "SELECT since, tariff FROM tariff_periods WHERE cluster = ? ORDER BY since";
    db.all(sql, [cluster], |row| row.try_into())
}

pub fn load(db: &Connection, periods: &[(Millis, Option<i64>)]) -> Result<Schedule> {
    let load = |&(since, id): &(Millis, Option<i64>)| {
        Ok((since, id.map(|id| version(db, id)).transpose()?))
    };
    periods.iter().map(load).collect::<Result<_>>().map(Schedule)
}

/// The first moment in `period` at which the stored tariff is not the configured one.
pub fn first_difference(stored: &Schedule, configured: &Tariffs, period: Window) -> Option<Millis> {
    let changes = stored.0.iter().map(|(since, _)| *since).chain(configured.keys().copied());
    let differs = |time: &Millis| {
        let wanted = configured.range(..=*time).next_back().map(|(_, tariff)| tariff);
        (period.start..period.end).contains(time) && stored.at(*time).map(|of| &of.tariff) != wanted
    };
    changes.chain([period.start]).filter(differs).min()
}

impl Writer<'_> {
    /// Takes over the configured tariffs from `now` on, for the clusters that have books.
    pub fn adopt_tariffs(&mut self, config: &Config, now: Millis) -> Result<()> {
        for Cluster { id, site, .. } in &config.clusters {
            let sql = "SELECT id FROM clusters WHERE name = ?";
            if let Some(cluster) = self.db.first(sql, [id], |row| row.get(0))? {
                self.adopt(cluster, &site.id, config.tariffs_of(site), now)?;
            }
        }
        Ok(())
    }

    /// A cluster's first tariff has no past to rewrite, and reaches back over the open months.
    fn adopt(&mut self, cluster: i64, site: &str, configured: &Tariffs, now: Millis) -> Result<()> {
        self.execute("REPLACE INTO cluster_sites VALUES (?, ?)", params![cluster, site])?;
        let start = if schedule(&self.db, cluster)?.0.iter().any(|(since, _)| *since < now) {
            now
        } else {
            statements::closed_months(&self.db, site)?.last().map_or(Millis::MIN, |last| last.1.end)
        };
        self.set_tariffs(cluster, configured, Window { start, end: Millis::MAX }).map(drop)
    }

    /// Makes the configured tariffs hold in `period`, and returns the new schedule.
    pub fn set_tariffs(
        &mut self,
        cluster: i64,
        configured: &Tariffs,
        period: Window,
    ) -> Result<Schedule> {
        let stored = schedule(&self.db, cluster)?;
        if first_difference(&stored, configured, period).is_none() {
            return Ok(stored);
        }
        let mut wanted = Schedule::default();
        for (&since, tariff) in configured {
            wanted.0.push((since, Some(self.add_tariff(tariff)?)));
        }
        let merged = stored.with(&wanted, period);
        self.spoil_rollups(cluster, period)?;
        self.execute("DELETE FROM tariff_periods WHERE cluster = ?", [cluster])?;
        for (since, version) in &merged.0 {
            let values = params![cluster, since, version.as_ref().map(|version| version.id)];
            self.execute("INSERT INTO tariff_periods VALUES (?, ?, ?)", values)?;
        }
        Ok(merged)
    }

    fn add_tariff(&self, tariff: &Arc<Tariff>) -> Result<Version> {
        let definition = serde_json::to_string(tariff)?;
        let sql = "SELECT id FROM tariffs WHERE definition = ?";
        let id = match self.db.first(sql, [&definition], |row| row.get(0))? {
            Some(id) => id,
            None => self.insert("INSERT INTO tariffs (definition) VALUES (?)", [&definition])?,
        };
        Ok(Version { id, tariff: tariff.clone() })
    }
}
