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
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Factor {
    pub kind: Kind,
    pub provider: String,
    pub value: f64,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub currency: String,
    pub origin: String,
}

/// Within a kind, the headline comes first.
pub fn of_slot(db: &Connection, cluster: i64, slot: Slot) -> Result<Vec<Factor>> {
    let mut factors = Vec::new();
    db.each(
        "SELECT kind, providers.text, value, currencies.text, origins.text FROM factors
         CROSS JOIN names AS providers ON providers.id = provider
         CROSS JOIN names AS currencies ON currencies.id = currency
         CROSS JOIN names AS origins ON origins.id = origin
         WHERE cluster = ? AND slot = ? ORDER BY kind, rank",
        [cluster, slot.0],
        |row| {
            let (kind, provider, value, currency, origin): (String, _, _, _, _) = row.try_into()?;
            factors.push(Factor { kind: kind.parse()?, provider, value, currency, origin });
            Ok(())
        },
    )?;
    Ok(factors)
}

impl Writer<'_> {
    /// Extends a cluster's factors to cover `period`. Those that it has stay as they are.
    pub fn cover_with_factors(&mut self, cluster: i64, site: &Site, period: Window) -> Result<()> {
        let start = period.start.clamp(period.end - PRICED_AT_MOST, period.end);
        let (first, last) = (Slot::containing(start).0, Slot::containing(period.end).0);
        let stored: (Option<i64>, Option<i64>) = self.db.query_row(
            "SELECT (SELECT min(slot) FROM factors WHERE cluster = ?1),
                    (SELECT max(slot) FROM factors WHERE cluster = ?1)",
            [cluster],
            |row| row.try_into(),
        )?;
        let (lowest, highest) = (stored.0.unwrap_or(first), stored.1.unwrap_or(first - 1));
        let mut missing = (first..lowest).chain(highest + 1..=last);
        missing.try_for_each(|slot| self.set_factors(cluster, site, Slot(slot)))
    }

    pub fn set_factors(&mut self, cluster: i64, site: &Site, slot: Slot) -> Result<()> {
        self.execute("DELETE FROM factors WHERE cluster = ? AND slot = ?", [cluster, slot.0])?;
        let mut add = |kind: Kind, rank: u32, provider: &str, value: f64, origin: &str| {
            let currency = site.currency.as_deref().filter(|_| kind == Kind::Price);
            let values = params![
                cluster,
                slot.0,
                <&str>::from(kind),
                rank,
                self.name(provider)?,
                value,
                self.name(currency.unwrap_or_default())?,
                self.name(origin)?,
            ];
            self.execute("INSERT INTO factors VALUES (?,?,?,?,?,?,?,?)", values)
        };
        let rates = site.rates(timestamp(slot.start()));
        add(Kind::Pue, 0, "site", rates.pue, &format!("site {}", site.id))?;
        for (kind, factors) in
            [(Kind::Carbon, &*rates.carbon), (Kind::Price, rates.price.as_slice())]
        {
            for (rank, factor) in (0..).zip(factors) {
                add(kind, rank, factor.provider, factor.per_kwh, &factor.origin)?;
            }
        }
        Ok(())
    }
}
