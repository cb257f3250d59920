//! The factors that each slot's energy is priced with. A run's figures are worked out from these
//! when it is read, so they always agree with the factors that they name.

use std::ops::RangeInclusive;

use anyhow::Result;
use rusqlite::{Connection, params};

use super::{Select, Writer, grid};
use crate::accounting::{DAY, Millis, Slot, Window};
use crate::config::Site;
pub use crate::pricing::{Factor, Kind, Status};
use crate::pricing::{Grid, Rate};

/// Nothing older is priced, so that a record with an absurd time costs little.
pub const PRICED_AT_MOST: Millis = 3653 * DAY;

/// Slots whose grid values are held at once.
const PART: usize = 32 * Slot::PER_DAY as usize;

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

/// Where some of a provider's values are from.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Origin {
    pub is_provisional: bool,
    pub provider: String,
    pub text: String,
}

/// A slot's factors as they were stored, and as the configuration has them now.
#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub slot: Slot,
    pub before: Vec<Factor>,
    pub after: Vec<Factor>,
}

/// New values of a feed.
pub struct Revision<'a> {
    pub feed: &'a str,
    /// Whether the feed's value for a slot has changed.
    pub is_revised: &'a dyn Fn(Slot) -> bool,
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

/// What a slot that has no factors yet would be given now. It only reads.
pub fn foreseen(db: &Connection, site: &Site, slot: Slot) -> Result<Vec<Factor>> {
    let grid = grid::of_site(db, site, slot.window())?;
    Ok(site.rates(slot, &grid).into_iter().filter_map(|rate| factor(site, rate)).collect())
}

/// Those of a kind that come first in any slot of `period`.
pub fn origins(db: &Connection, cluster: i64, kind: Kind, period: Window) -> Result<Vec<Origin>> {
    let [first, last] = [period.start, period.end - 1].map(|time| Slot::containing(time).0);
    db.all(
        "SELECT DISTINCT providers.text, origins.text, provisional FROM (
             SELECT provider, origin, provisional, min(rank) FROM factors
             WHERE cluster = ? AND slot BETWEEN ? AND ? AND kind = ? AND value IS NOT NULL
             GROUP BY slot
         )
         CROSS JOIN names AS providers ON providers.id = provider
         CROSS JOIN names AS origins ON origins.id = origin",
        (cluster, first, last, <&str>::from(kind)),
        |row| Ok(Origin { provider: row.get(0)?, text: row.get(1)?, is_provisional: row.get(2)? }),
    )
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
            let (provider, is_headline, is_missing) = (row.get(1)?, row.get(2)?, row.get(3)?);
            let (slots, first, last) = (row.get(4)?, row.get(5)?, row.get(6)?);
            let kind = row.get_ref(0)?.as_str()?.parse()?;
            let status = if is_missing { Status::Missing } else { Status::Provisional };
            let span = Window { start: Slot(first).start(), end: Slot(last).end() };
            pending.push(Pending { kind, provider, is_headline, status, slots, span });
            Ok(())
        },
    )?;
    Ok(pending)
}

pub fn any_provisional(db: &Connection) -> Result<bool> {
    let sql = "SELECT 1 FROM factors INDEXED BY provisional_factors WHERE provisional";
    Ok(db.first(sql, [], |_| Ok(()))?.is_some())
}

/// Whether a headline factor of any of the slots is provisional or missing.
pub fn is_provisional(db: &Connection, cluster: i64, slots: RangeInclusive<Slot>) -> Result<bool> {
    let sql = "SELECT 1 FROM factors INDEXED BY provisional_factors
               WHERE cluster = ? AND rank = 0 AND slot BETWEEN ? AND ? AND provisional
                   AND kind != 'marginal_carbon'";
    Ok(db.first(sql, [cluster, slots.start().0, slots.end().0], |_| Ok(()))?.is_some())
}

/// What [`Writer::reprice`] would change. It only reads.
pub fn changes(
    db: &Connection,
    cluster: i64,
    site: &Site,
    period: Window,
    newer: &Grid,
) -> Result<Vec<Change>> {
    let mut changes = Vec::new();
    for (slots, part) in parts(stored_slots(db, cluster, period)?) {
        let grid = grid::of_site_with(db, site, part, newer)?;
        for slot in slots.map(Slot) {
            let rates = site.rates(slot, &grid).into_iter();
            let after: Vec<Factor> = rates.filter_map(|rate| factor(site, rate)).collect();
            let before = of_slot(db, cluster, slot)?;
            if before != after {
                changes.push(Change { slot, before, after });
            }
        }
    }
    Ok(changes)
}

/// The first and the last slot that have factors.
pub fn extent(db: &Connection, cluster: i64) -> Result<Option<(i64, i64)>> {
    let (lowest, highest): (Option<i64>, Option<i64>) = db.query_row(
        "SELECT (SELECT min(slot) FROM factors WHERE cluster = ?1),
                (SELECT max(slot) FROM factors WHERE cluster = ?1)",
        [cluster],
        |row| row.try_into(),
    )?;
    Ok(lowest.zip(highest))
}

/// Those that `period` touches and that have factors.
fn stored_slots(db: &Connection, cluster: i64, period: Window) -> Result<RangeInclusive<i64>> {
    let (lowest, highest) = extent(db, cluster)?.unwrap_or((1, 0));
    Ok(Slot::containing(period.start).0.max(lowest)
        ..=Slot::containing(period.end - 1).0.min(highest))
}

fn parts(slots: RangeInclusive<i64>) -> impl Iterator<Item = (RangeInclusive<i64>, Window)> {
    slots.clone().step_by(PART).map(move |first| {
        let last = (first + PART as i64 - 1).min(*slots.end());
        (first..=last, Window { start: Slot(first).start(), end: Slot(last).end() })
    })
}

fn currency(site: &Site, kind: Kind) -> &str {
    site.currency.as_deref().filter(|_| kind == Kind::Price).unwrap_or_default()
}

fn factor(site: &Site, Rate { kind, provider, quote, .. }: Rate) -> Option<Factor> {
    quote.map(|quote| Factor {
        kind,
        provider: provider.to_owned(),
        value: quote.per_kwh,
        currency: currency(site, kind).to_owned(),
        origin: quote.origin,
        status: if quote.is_provisional { Status::Provisional } else { Status::Final },
    })
}

impl Writer<'_> {
    /// Extends a cluster's factors to cover `period`. Those that it has stay as they are.
    pub fn cover_with_factors(&mut self, cluster: i64, site: &Site, period: Window) -> Result<()> {
        let start = period.start.clamp(period.end - PRICED_AT_MOST, period.end);
        let (first, last) = (Slot::containing(start).0, Slot::containing(period.end).0);
        let (lowest, highest) = extent(&self.db, cluster)?.unwrap_or((first, first - 1));
        self.set_slots(cluster, site, first..=lowest - 1, &Grid::new())?;
        self.set_slots(cluster, site, highest + 1..=last, &Grid::new())
    }

    /// Sets the stored factors of the slots that `period` touches anew, from the configuration and
    /// the stored grid values, with `newer` ones laid over them. It needs no network. The changes
    /// are held in memory, about 3 MB for a month, so take a long period in parts.
    pub fn reprice(
        &mut self,
        cluster: i64,
        site: &Site,
        period: Window,
        newer: &Grid,
    ) -> Result<Vec<Change>> {
        let changes = changes(&self.db, cluster, site, period, newer)?;
        // A new provider that has no values yet changes no factor, but needs its rows to get them.
        self.set_slots(cluster, site, stored_slots(&self.db, cluster, period)?, newer)?;
        Ok(changes)
    }

    pub fn set_factors(&mut self, cluster: i64, site: &Site, slot: Slot) -> Result<()> {
        self.set_slots(cluster, site, slot.0..=slot.0, &Grid::new())
    }

    /// Sets anew the provisional factors of `period`, and the final ones that `revision` changes.
    /// All others stay, whatever the configuration now says.
    pub fn revise_factors(
        &mut self,
        cluster: i64,
        site: &Site,
        period: Window,
        revision: Option<&Revision>,
    ) -> Result<()> {
        let feed = revision.map(|revision| revision.feed);
        for (slots, part) in parts(stored_slots(&self.db, cluster, period)?) {
            let rows: Vec<(i64, String, u32, String, bool)> = self.db.all(
                "SELECT slot, kind, rank, (SELECT text FROM names WHERE id = provider), provisional
                 FROM factors WHERE cluster = ? AND slot BETWEEN ? AND ?
                     AND (provisional OR feed = (SELECT id FROM names WHERE text = ?))",
                params![cluster, slots.start(), slots.end(), feed],
                |row| row.try_into(),
            )?;
            if rows.is_empty() {
                continue;
            }
            let grid = grid::of_site(&self.db, site, part)?;
            for (slot, kind, rank, provider, is_provisional) in rows {
                let (slot, kind): (_, Kind) = (Slot(slot), kind.parse()?);
                if !is_provisional && !revision.is_some_and(|revision| (revision.is_revised)(slot))
                {
                    continue;
                }
                let rate = site.rates(slot, &grid).into_iter().find(|rate| {
                    let is_same = kind == Kind::Price || rate.provider == provider;
                    rate.kind == kind && is_same && (is_provisional || rate.feed == feed)
                });
                let Some(rate) = rate else { continue };
                self.put_factor((cluster, slot, rank), site, &rate)?;
                if self.db.changes() > 0 {
                    self.spoil_slots(cluster, slot.0, slot.0)?;
                }
            }
        }
        Ok(())
    }

    /// Sets all of a cluster's provisional factors anew.
    pub fn revisit_provisional(&mut self, cluster: i64, site: &Site) -> Result<()> {
        let sql = "SELECT min(slot), max(slot) FROM factors INDEXED BY provisional_factors
                   WHERE cluster = ? AND provisional";
        let (first, last): (Option<i64>, Option<i64>) =
            self.db.query_row(sql, [cluster], |row| row.try_into())?;
        let Some((first, last)) = first.zip(last) else { return Ok(()) };
        let period = Window { start: Slot(first).start(), end: Slot(last).end() };
        self.revise_factors(cluster, site, period, None)
    }

    fn set_slots(
        &mut self,
        cluster: i64,
        site: &Site,
        slots: RangeInclusive<i64>,
        newer: &Grid,
    ) -> Result<()> {
        for (slots, part) in parts(slots) {
            self.spoil_slots(cluster, *slots.start(), *slots.end())?;
            let sql = "DELETE FROM factors WHERE cluster = ? AND slot BETWEEN ? AND ?";
            self.execute(sql, [cluster, *slots.start(), *slots.end()])?;
            let grid = grid::of_site_with(&self.db, site, part, newer)?;
            for slot in slots.map(Slot) {
                for of_kind in site.rates(slot, &grid).chunk_by(|a, b| a.kind == b.kind) {
                    for (rank, rate) in (0..).zip(of_kind) {
                        self.put_factor((cluster, slot, rank), site, rate)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn put_factor(
        &mut self,
        (cluster, slot, rank): (i64, Slot, u32),
        site: &Site,
        rate: &Rate,
    ) -> Result<()> {
        let quote = rate.quote.as_ref();
        let values = params![
            cluster,
            slot.0,
            <&str>::from(rate.kind),
            rank,
            self.name(rate.provider)?,
            quote.map(|quote| quote.per_kwh),
            self.name(currency(site, rate.kind))?,
            self.name(quote.map_or("", |quote| &quote.origin))?,
            quote.is_none_or(|quote| quote.is_provisional),
            self.name(rate.feed.unwrap_or_default())?,
        ];
        self.execute(
            "INSERT INTO factors VALUES (?,?,?,?,?,?,?,?,?,?) ON CONFLICT DO UPDATE
             SET (provider, value, currency, origin, provisional, feed) = (?5, ?6, ?7, ?8, ?9, ?10)
             WHERE (provider, value, currency, origin, provisional, feed)
                 IS NOT (?5, ?6, ?7, ?8, ?9, ?10)",
            values,
        )
    }
}
