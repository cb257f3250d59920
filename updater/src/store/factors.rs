//! The factors that each slot's energy is priced with. A run's figures are worked out from these
//! when it is read, so they always agree with the factors that they name.

use anyhow::Result;
use rusqlite::{Connection, params};
use serde::Serialize;

use super::{Select, Writer};
use crate::accounting::{DAY, Millis, Slot, Window, timestamp};
use crate::pricing::Site;

/// Nothing older is priced, so that a record with an absurd time costs little.
pub const PRICED_AT_MOST: Millis = 3653 * DAY;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    strum::EnumString,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    Pue,
    /// In gCO2e per kWh.
    Carbon,
    /// In `currency` per kWh.
    Price,
    /// The supply contract's gCO2e per kWh, where `Carbon` is the grid's.
    MarketCarbon,
    /// What one more kWh would emit. It is no footprint.
    MarginalCarbon,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Status {
    Final,
    /// An estimate or a stand-in, which is replaced when the provider has the value.
    Provisional,
    /// Provisional, and without even a stand-in. No [`Factor`] has this status.
    Missing,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Factor {
    pub kind: Kind,
    pub provider: String,
    pub value: f64,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub currency: String,
    pub origin: String,
    pub status: Status,
}

/// The slots of a period in which one provider's factor is not final.
#[derive(Clone, Debug, PartialEq)]
pub struct Pending {
    pub kind: Kind,
    pub provider: String,
    /// Whether it is the first of its kind: the price that is paid, or the footprint.
    pub is_headline: bool,
    pub status: Status,
    pub slots: u32,
    /// From the first of those slots to the last.
    pub span: Window,
}

/// A slot's factors as they were stored, and as the configuration has them now.
#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub slot: Slot,
    pub before: Vec<Factor>,
    pub after: Vec<Factor>,
}

/// Within a kind, the headline comes first. What is missing is left out.
pub fn of_slot(db: &Connection, cluster: i64, slot: Slot) -> Result<Vec<Factor>> {
    let mut factors = Vec::new();
    db.each(
        "SELECT kind, providers.text, value, currencies.text, origins.text, provisional FROM factors
         CROSS JOIN names AS providers ON providers.id = provider
         CROSS JOIN names AS currencies ON currencies.id = currency
         CROSS JOIN names AS origins ON origins.id = origin
         WHERE cluster = ? AND slot = ? AND value IS NOT NULL ORDER BY kind, rank",
        [cluster, slot.0],
        |row| {
            let (kind, provider, value, currency, origin, provisional): (String, _, _, _, _, bool) =
                row.try_into()?;
            let status = if provisional { Status::Provisional } else { Status::Final };
            factors.push(Factor { kind: kind.parse()?, provider, value, currency, origin, status });
            Ok(())
        },
    )?;
    Ok(factors)
}

/// What is provisional or missing in the slots that `period` touches. Empty if all is final.
pub fn pending(db: &Connection, cluster: i64, period: Window) -> Result<Vec<Pending>> {
    let mut pending = Vec::new();
    db.each(
        "SELECT kind, text, rank = 0, value IS NULL, count(*), min(slot), max(slot)
         FROM factors CROSS JOIN names ON names.id = provider
         WHERE cluster = ? AND slot BETWEEN ? AND ? AND provisional GROUP BY 1, 2, 3, 4",
        [cluster, Slot::containing(period.start).0, Slot::containing(period.end - 1).0],
        |row| {
            let (kind, provider, is_headline, is_missing, slots, first, last): (
                String,
                _,
                _,
                bool,
                _,
                _,
                _,
            ) = row.try_into()?;
            let status = if is_missing { Status::Missing } else { Status::Provisional };
            let span = Window { start: Slot(first).start(), end: Slot(last).end() };
            pending.push(Pending {
                kind: kind.parse()?,
                provider,
                is_headline,
                status,
                slots,
                span,
            });
            Ok(())
        },
    )?;
    Ok(pending)
}

/// What [`Writer::reprice`] would change. It only reads.
pub fn changes(db: &Connection, cluster: i64, site: &Site, period: Window) -> Result<Vec<Change>> {
    let Some((lowest, highest)) = extent(db, cluster)? else { return Ok(Vec::new()) };
    let first = Slot::containing(period.start).0.max(lowest);
    let mut changes = Vec::new();
    for slot in (first..=Slot::containing(period.end - 1).0.min(highest)).map(Slot) {
        let (before, after) = (of_slot(db, cluster, slot)?, configured(site, slot));
        if before != after {
            changes.push(Change { slot, before, after });
        }
    }
    Ok(changes)
}

/// The first and the last slot that have factors.
fn extent(db: &Connection, cluster: i64) -> Result<Option<(i64, i64)>> {
    let (lowest, highest): (Option<i64>, Option<i64>) = db.query_row(
        "SELECT (SELECT min(slot) FROM factors WHERE cluster = ?1),
                (SELECT max(slot) FROM factors WHERE cluster = ?1)",
        [cluster],
        |row| row.try_into(),
    )?;
    Ok(lowest.zip(highest))
}

fn configured(site: &Site, slot: Slot) -> Vec<Factor> {
    let factor = |kind, provider: &str, value, origin: &str| Factor {
        kind,
        provider: provider.to_owned(),
        value,
        currency: site.currency.clone().filter(|_| kind == Kind::Price).unwrap_or_default(),
        origin: origin.to_owned(),
        status: Status::Final,
    };
    let rates = site.rates(timestamp(slot.start()));
    let carbon = rates.carbon.iter().map(|rate| (Kind::Carbon, rate));
    let rated = carbon.chain(rates.price.iter().map(|rate| (Kind::Price, rate)));
    let rated = rated.map(|(kind, rate)| factor(kind, rate.provider, rate.per_kwh, &rate.origin));
    rated.chain([factor(Kind::Pue, "site", rates.pue, &format!("site {}", site.id))]).collect()
}

impl Writer<'_> {
    /// Extends a cluster's factors to cover `period`. Those that it has stay as they are.
    pub fn cover_with_factors(&mut self, cluster: i64, site: &Site, period: Window) -> Result<()> {
        let start = period.start.clamp(period.end - PRICED_AT_MOST, period.end);
        let (first, last) = (Slot::containing(start).0, Slot::containing(period.end).0);
        let (lowest, highest) = extent(&self.db, cluster)?.unwrap_or((first, first - 1));
        let mut missing = (first..lowest).chain(highest + 1..=last);
        missing.try_for_each(|slot| self.set_factors(cluster, site, Slot(slot)))
    }

    /// Sets the stored factors of the slots that `period` touches anew, from the configuration and
    /// the stored grid values. It needs no network. The changes are held in memory, about 3 MB
    /// for a month, so take a long period in parts.
    pub fn reprice(&mut self, cluster: i64, site: &Site, period: Window) -> Result<Vec<Change>> {
        let changes = changes(&self.db, cluster, site, period)?;
        changes.iter().try_for_each(|change| self.set_factors(cluster, site, change.slot))?;
        Ok(changes)
    }

    pub fn set_factors(&mut self, cluster: i64, site: &Site, slot: Slot) -> Result<()> {
        self.execute("DELETE FROM factors WHERE cluster = ? AND slot = ?", [cluster, slot.0])?;
        for of_kind in configured(site, slot).chunk_by(|a, b| a.kind == b.kind) {
            for (rank, factor) in (0u32..).zip(of_kind) {
                let values = params![
                    cluster,
                    slot.0,
                    <&str>::from(factor.kind),
                    rank,
                    self.name(&factor.provider)?,
                    factor.value,
                    self.name(&factor.currency)?,
                    self.name(&factor.origin)?,
                ];
                self.execute("INSERT INTO factors VALUES (?,?,?,?,?,?,?,?,0,0)", values)?;
            }
        }
        Ok(())
    }
}
