//! Nodes' accounts by slot, which thin to days with age.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use anyhow::Result;
use jiff::tz::TimeZone;
use rusqlite::Connection;

use super::{Select, Store, Writer};
use crate::accounting::{NodeSlot, Slot, timestamp};

/// Enough for the whole of last month, on any day of this one. It counts back from the newest
/// accounts, so that no wrong clock can thin anything.
const SLOTS_KEPT: i64 = 62 * Slot::PER_DAY;

const SUMS: [&str; 12] = [
    "metered_mj",
    "jobs_host_mj",
    "jobs_gpu_mj",
    "idle_host_mj",
    "idle_gpu_mj",
    "system_host_mj",
    "system_gpu_mj",
    "measured_ms",
    "modelled_ms",
    "unresolved_ms",
    "gap_ms",
    "carried_mj",
];

/// Widens `slots` so that neither end cuts a thinned day.
pub fn widen(db: &Connection, slots: RangeInclusive<Slot>) -> Result<RangeInclusive<Slot>> {
    Ok(*row_span(db, *slots.start())?.start()..=*row_span(db, *slots.end())?.end())
}

/// Sums the slots of each day of `zone` that is old enough. The books are right after each step.
pub fn thin(store: &Store, zone: &TimeZone) -> Result<()> {
    while store.write(|writer| writer.thin_a_little(zone))? {}
    Ok(())
}

/// The slots that share their rows with `slot`.
fn row_span(db: &Connection, slot: Slot) -> Result<RangeInclusive<Slot>> {
    let sql = "SELECT first_slot, last_slot FROM thinned_days WHERE last_slot >= ?
               ORDER BY last_slot LIMIT 1";
    let day = db.first(sql, [slot.0], day_of_row)?;
    Ok(day.filter(|day| day.contains(&slot)).unwrap_or(slot..=slot))
}

fn day_of_row(row: &rusqlite::Row) -> rusqlite::Result<RangeInclusive<Slot>> {
    Ok(Slot(row.get(0)?)..=Slot(row.get(1)?))
}

fn day_around(slot: Slot, zone: &TimeZone) -> Result<RangeInclusive<Slot>> {
    let moment = timestamp(slot.start()).to_zoned_datetime(zone.clone());
    let [start, end] = [moment.start_of_day()?, moment.tomorrow()?.start_of_day()?]
        .map(|midnight| Slot::containing(midnight.timestamp().as_millisecond()));
    Ok(start..=Slot(end.0 - 1).max(slot))
}

/// A statement that adds `rows` to those that are there.
fn addition(rows: &str) -> String {
    let sums = SUMS.map(|column| format!("{column} = {column} + excluded.{column}")).join(", ");
    format!("INSERT INTO node_slots {rows} ON CONFLICT DO UPDATE SET {sums}")
}

impl Writer<'_> {
    pub(super) fn change_node(&self, ledger: i64, slot: Slot, change: &NodeSlot) -> Result<()> {
        static ADD: LazyLock<String> =
            LazyLock::new(|| addition("VALUES (?,?,?,?,?,?,?,?,?,?,?,?,?,?)"));
        static DROP_EMPTY: LazyLock<String> = LazyLock::new(|| {
            format!(
                "DELETE FROM node_slots WHERE slot = ? AND ledger = ? AND NOT ({})",
                SUMS.join(" OR ")
            )
        });
        let slot = row_span(&self.db, slot)?.start().0;
        self.execute(
            &ADD,
            [
                slot,
                ledger,
                change.metered(),
                change.jobs.host,
                change.jobs.gpu,
                change.idle.host,
                change.idle.gpu,
                change.system.host,
                change.system.gpu,
                change.measured,
                change.modelled,
                change.unresolved,
                change.gap,
                change.carried,
            ],
        )?;
        // A provisional reading that is taken back leaves nothing.
        if change.metered() > 0 { Ok(()) } else { self.execute(&DROP_EMPTY, [slot, ledger]) }
    }

    /// Moves one slot into its day, or begins the next day. Returns whether there was any to do.
    fn thin_a_little(&self, zone: &TimeZone) -> Result<bool> {
        let sql = "SELECT first_slot, last_slot FROM thinned_days ORDER BY last_slot DESC LIMIT 1";
        let latest = self.db.first(sql, [], day_of_row)?;
        let after = latest.as_ref().map_or(i64::MIN, |day| day.start().0);
        let sql = "SELECT slot, (SELECT max(slot) FROM node_slots) FROM node_slots
                   WHERE slot > ? ORDER BY slot LIMIT 1";
        let Some((next, newest)) = self.db.first(sql, [after], |row| row.try_into())? else {
            return Ok(false);
        };
        let (next, newest) = (Slot(next), Slot(newest));
        let (first, last) = match latest.map(RangeInclusive::into_inner) {
            Some((first, last)) if next <= last => return self.merge(next, first).map(|()| true),
            // After a change of time zone, one day is shorter.
            Some((_, Slot(last))) => (Slot(last + 1), *day_around(Slot(last + 1), zone)?.end()),
            None => day_around(next, zone)?.into_inner(),
        };
        let is_due = last.0 + SLOTS_KEPT <= newest.0;
        if is_due {
            self.execute("INSERT INTO thinned_days VALUES (?, ?)", [last.0, first.0])?;
        }
        Ok(is_due)
    }

    fn merge(&self, slot: Slot, into: Slot) -> Result<()> {
        let rows = format!("SELECT ?, ledger, {} FROM node_slots WHERE slot = ?", SUMS.join(", "));
        self.execute(&addition(&rows), [into.0, slot.0])?;
        self.execute("DELETE FROM node_slots WHERE slot = ?", [slot.0])
    }
}

#[cfg(test)]
mod tests {
    use jiff::civil::{Date, date};
    use joulebook_common::series::Account;
    use joulebook_common::source::Source;

    use super::*;
    use crate::accounting::{Counter, DAY, HOUR, LedgerKey, Millis, Reading, Window};
    use crate::queries::{Balance, GroupBy, reconcile};

    /// Its clocks go forward on 2026-03-29.
    fn zone() -> TimeZone {
        TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap()
    }

    fn midnight(day: Date) -> Millis {
        day.to_zoned_datetime(zone()).unwrap().timestamp().as_millisecond()
    }

    fn begin() -> Millis {
        midnight(date(2026, 3, 27)) + 5 * HOUR
    }

    /// Books a node that has been idle at 137 W from `begin` until `end`.
    fn book(store: &Store, hostname: &str, end: Millis) {
        let key = LedgerKey { hostname: hostname.into(), epoch: begin(), ..<_>::default() };
        let window = Slot::containing(end - 1).window();
        let mut reading = Reading { node_time: end, ..Reading::new(window) };
        let age = end - begin();
        reading.node.add(Counter::Meter(Source::Rapl), 137 * age);
        reading.node.add(Counter::Account(Account::Idle, Source::Rapl), 137 * age);
        reading.node.add(Counter::Accounted(Source::Rapl), age);
        let book = |writer: &mut Writer| {
            let cluster = writer.add_cluster("hpc", "slurm", begin())?;
            writer.book(&key, begin(), &[cluster], |ledger| ledger.settle(&reading))
        };
        store.write(book).unwrap();
    }

    fn balance(store: &Store, start: Millis, end: Millis) -> Balance {
        store
            .read(|db| {
                reconcile(
                    db,
                    &crate::access::Viewer::FILE_READER,
                    Window { start, end },
                    GroupBy::Cluster,
                )
            })
            .unwrap()
            .remove(0)
    }

    fn rows(store: &Store) -> Vec<(i64, i64, i64)> {
        let sql = "SELECT slot, ledger, metered_mj FROM node_slots";
        store.read(|db| db.all(sql, [], |row| row.try_into())).unwrap()
    }

    #[test]
    fn whole_days_stay_exact_at_every_step_and_a_part_of_one_is_widened() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path()).unwrap();
        let [short_day, last_thinned, first_kept] =
            [29, 30, 31].map(|n| midnight(date(2026, 3, n)));
        book(&store, "n1", first_kept + 62 * DAY + HOUR);
        let before = balance(&store, short_day, last_thinned);
        assert_eq!((before.metered, before.unmeasured), (137 * 23 * HOUR, 0));
        while store.write(|writer| writer.thin_a_little(&zone())).unwrap() {
            assert_eq!(balance(&store, short_day, last_thinned), before);
        }
        assert_eq!(rows(&store).len() as i64, 4 + SLOTS_KEPT + 4);
        assert_eq!(balance(&store, short_day + HOUR, short_day + 2 * HOUR), before);
        let across = balance(&store, last_thinned + HOUR, first_kept + HOUR);
        assert_eq!((across.from_ts, across.to_ts), (last_thinned, first_kept + HOUR));
        assert_eq!(across.metered, 137 * 25 * HOUR);
    }

    #[test]
    fn energy_that_comes_after_its_day_was_thinned_gives_the_same_rows() {
        let [early, late] = [false, true].map(|is_late| {
            let folder = tempfile::tempdir().unwrap();
            let store = Store::open(folder.path()).unwrap();
            book(&store, "n1", begin() + 65 * DAY);
            if is_late {
                thin(&store, &zone()).unwrap();
            }
            book(&store, "n2", begin() + 65 * DAY);
            thin(&store, &zone()).unwrap();
            rows(&store)
        });
        assert_eq!(early, late);
    }
}
