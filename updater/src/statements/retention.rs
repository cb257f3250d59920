//! Keeps retention from changing what is billed.

use std::collections::BTreeMap;

use anyhow::Result;
use rusqlite::Connection;

use super::{Calendar, Key};
use crate::accounting::{DAY, Millis, Window};
use crate::config::Site;
use crate::queries::Headlines;
use crate::store::factors::PRICED_AT_MOST;
use crate::store::statements::closed_months;
use crate::store::{Writer, tariffs};
use crate::tariffs::{Field, Sum, Usage};

/// For a site that has stopped closing months.
const HOLD_AT_MOST: Millis = 366 * DAY;

/// A site that closes months keeps the open ones' runs, so that they can still be recomputed.
pub fn retention_limit(db: &Connection, site: &Site, limit: Millis) -> Result<Millis> {
    let closed_until = closed_months(db, &site.id)?.last().map_or(limit, |(_, last)| last.end);
    Ok(closed_until.clamp(limit - HOLD_AT_MOST, limit))
}

/// Call it in the transaction that deletes `runs`.
pub fn keep_charges<'a>(
    writer: &mut Writer,
    (cluster, site): (i64, &Site),
    runs: impl Iterator<Item = &'a Usage>,
) -> Result<()> {
    let db = writer.connection();
    let calendar = Calendar { zone: site.time_zone.clone(), closed: closed_months(db, &site.id)? };
    let schedule = tariffs::schedule(db, cluster)?;
    let (mut headlines, mut own) = (Headlines::new(cluster), Vec::new());
    let mut sums: BTreeMap<Key, Sum> = BTreeMap::new();
    for usage in runs {
        headlines.fill(db, usage, &mut own)?;
        let (Window { start, end }, project) = (usage.extent(), usage.subject.get(Field::Account));
        for (month, period) in
            calendar.months(Window { start: start.max(end - PRICED_AT_MOST), end })
        {
            usage.tally(period, &schedule, &own, |account, sum| {
                let key = Key { project: project.to_owned(), month, cluster, account };
                sums.entry(key).or_default().add(sum);
            });
        }
    }
    sums.into_iter().try_for_each(|(key, sum)| writer.add_expired_charge(&key, sum))
}
