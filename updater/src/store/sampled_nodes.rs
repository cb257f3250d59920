//! Books nodes that have only samples, and gives way wherever counters have the same time.

use anyhow::Result;
use joulebook_common::hostlist::short_name;
use rusqlite::{Connection, params};

use super::{Packed, Select, Writer};
use crate::accounting::samples::{Booking, LONGEST_INTERVAL};
use crate::accounting::{DAY, LedgerKey, Millis, SCRAPE_GAP, SeriesKey, Slot, Window};

/// How long a booking can be taken back for a node that has had no counters so far.
const REVOCABLE_FOR: Millis = 7 * DAY;

/// The ledgers of the host `?1`, with or without a domain, that serve one of the clusters `?2`.
const OF_HOST: &str = "hostname BETWEEN ?1 AND ?1 || '/'
    AND (hostname = ?1 OR substr(hostname, length(?1) + 1, 1) = '.')
    AND EXISTS (SELECT 1 FROM ledger_clusters WHERE ledger = ledgers.id
                AND cluster IN (SELECT value FROM json_each(?2)))";

/// A node, as the clusters of one updater know it.
#[derive(Clone, Copy)]
pub struct Host<'a> {
    /// Without its domain.
    pub name: &'a str,
    pub clusters: &'a [i64],
}

impl Host<'_> {
    /// The time in or around `window`, a slot or its start, for which counters give its energy.
    pub fn counted(self, db: &Connection, window: Window) -> Result<Vec<Window>> {
        // An exporter that was down knows that the time has passed, and no more.
        let sql = format!(
            "SELECT since, read_until FROM ledgers WHERE {OF_HOST} AND epoch >= 0
             AND since < ?4 AND read_until > ?3 AND NOT EXISTS (
                 SELECT 1 FROM node_slots WHERE slot = ?5 AND ledger = ledgers.id
                 AND unresolved_ms > measured_ms + modelled_ms)"
        );
        let slot = Slot::containing(window.start).0;
        let values = params![self.name, self.cluster_list(), window.start, window.end, slot];
        db.all(&sql, values, |row| {
            let (start, end): (Millis, Millis) = row.try_into()?;
            // Its next reading will have the rest of the window.
            Ok(Window { start, end: if end < window.end - SCRAPE_GAP { end } else { Millis::MAX } })
        })
    }

    fn sampled_ledger(self, db: &Connection) -> Result<Option<Sampled>> {
        let sql =
            format!("SELECT id, epoch, read_until FROM ledgers WHERE {OF_HOST} AND epoch < 0");
        db.first(&sql, params![self.name, self.cluster_list()], |row| {
            Ok(Sampled { id: row.get(0)?, key: self.key(row.get(1)?), read_until: row.get(2)? })
        })
    }

    fn key(self, epoch: Millis) -> LedgerKey {
        LedgerKey { hostname: self.name.to_owned(), manager_cluster: String::new(), epoch }
    }

    fn cluster_list(self) -> String {
        serde_json::Value::from(self.clusters).to_string()
    }
}

struct Sampled {
    id: i64,
    key: LedgerKey,
    read_until: Millis,
}

/// The slots, each with a host, that `updater` has to read again.
pub fn taken_back(db: &Connection, updater: &str) -> Result<Vec<(Slot, String)>> {
    db.all(
        "SELECT slot, hostname FROM sampled_slots INDEXED BY sampled_slots_to_read
         CROSS JOIN ledgers ON ledgers.id = ledger
         WHERE booking IS NULL AND updater = (SELECT id FROM names WHERE text = ?) ORDER BY slot",
        [updater],
        |row| Ok((Slot(row.get(0)?), row.get(1)?)),
    )
}

impl Writer<'_> {
    /// Puts `booking` in the place of whatever the host's samples have put into `slot` before.
    pub fn book_samples(
        &mut self,
        host: Host,
        slot: Slot,
        updater: &str,
        mut booking: Booking,
    ) -> Result<()> {
        let ledger = match host.sampled_ledger(&self.db)? {
            Some(ledger) => ledger,
            None => {
                // Clusters that have hosts of the same name get a ledger each.
                let key = host.key(-host.clusters.first().copied().unwrap_or(1));
                Sampled { id: self.add_ledger(&key, booking.span.start)?, key, read_until: 0 }
            }
        };
        host.clusters.iter().try_for_each(|&cluster| self.link(ledger.id, cluster))?;
        // An older slot may have been booked, and that forgotten.
        let is_revocable = slot.end() > ledger.read_until - REVOCABLE_FOR;
        if !self.take_back(&ledger, slot)? && !is_revocable {
            return Ok(());
        }
        for part in booking.parts.iter_mut().filter(|part| part.began_earlier) {
            let earlier = self.series_before(ledger.id, &part.key, slot.start())?;
            part.key.started = earlier.map_or(part.key.started, |series| series.start);
        }
        self.apply(&ledger, &booking, 1)?;
        let updater = self.name(updater)?;
        let sql = "INSERT OR REPLACE INTO sampled_slots VALUES (?, ?, ?, ?)";
        self.execute(sql, params![ledger.id, slot.0, Packed(&booking), updater])?;
        self.execute(
            "UPDATE ledgers SET since = min(since, ?), read_until = max(read_until, ?) WHERE id = ?",
            [booking.span.start, booking.span.end, ledger.id],
        )?;
        self.forget_old_bookings(host, &ledger, slot)
    }

    /// For when `slot` has been read again.
    pub fn forget_taken_back(&mut self, updater: &str, slot: Slot) -> Result<()> {
        let updater = self.name(updater)?;
        let sql = "DELETE FROM sampled_slots WHERE booking IS NULL AND updater = ? AND slot = ?";
        self.execute(sql, [updater, slot.0])
    }

    /// Counters that have fallen silent can come back with any stretch since, so those stay.
    fn forget_old_bookings(&self, host: Host, ledger: &Sampled, newest: Slot) -> Result<()> {
        let sql = format!(
            "DELETE FROM sampled_slots WHERE ledger = ?3 AND booking IS NOT NULL AND slot < min(?4,
                 (SELECT coalesce(min(read_until) / ?5, ?4) FROM ledgers WHERE {OF_HOST} AND epoch >= 0))"
        );
        let oldest = Slot::containing(newest.start() - REVOCABLE_FOR - DAY).0;
        self.execute(&sql, params![host.name, host.cluster_list(), ledger.id, oldest, Slot::LENGTH])
    }

    /// Where a new exporter's counters can be booked from: what lies before stays sampled.
    pub(super) fn end_of_final_samples(
        &self,
        key: &LedgerKey,
        clusters: &[i64],
    ) -> Result<Option<Millis>> {
        let host = Host { name: short_name(&key.hostname), clusters };
        let Some(ledger) = host.sampled_ledger(&self.db)? else { return Ok(None) };
        let sql = "SELECT min(slot) FROM sampled_slots WHERE ledger = ?";
        let oldest: Option<Option<i64>> = self.db.first(sql, [ledger.id], |row| row.get(0))?;
        let oldest = oldest.flatten().map(|slot| Slot(slot).start());
        Ok(oldest.filter(|&oldest| oldest < ledger.read_until - REVOCABLE_FOR))
    }

    /// Takes back the sampled slots that share time with what counters have just been read for.
    pub(super) fn prefer_counters(
        &mut self,
        key: &LedgerKey,
        clusters: &[i64],
        read: Window,
    ) -> Result<()> {
        if self.db.first("SELECT 1 FROM sampled_slots LIMIT 1", [], |_| Ok(()))?.is_none() {
            return Ok(());
        }
        let host = Host { name: short_name(&key.hostname), clusters };
        let Some(ledger) = host.sampled_ledger(&self.db)? else { return Ok(()) };
        let slots = [read.start, read.end].map(|time| Slot::containing(time).0);
        let bookings: Vec<(i64, Packed<Booking>)> = self.db.all(
            "SELECT slot, booking FROM sampled_slots
             WHERE ledger = ? AND slot BETWEEN ? AND ? AND booking IS NOT NULL ORDER BY slot DESC",
            [ledger.id, slots[0], slots[1]],
            |row| row.try_into(),
        )?;
        for (slot, Packed(Booking { span, .. })) in bookings {
            let counted = host.counted(&self.db, Slot(slot).window())?;
            if counted.iter().any(|counted| counted.start < span.end && span.start < counted.end) {
                self.take_back(&ledger, Slot(slot))?;
            }
        }
        Ok(())
    }

    /// Returns whether the slot is known.
    fn take_back(&mut self, ledger: &Sampled, slot: Slot) -> Result<bool> {
        let sql = "SELECT booking FROM sampled_slots WHERE ledger = ? AND slot = ?";
        let stored = self.db.first(sql, [ledger.id, slot.0], |row| row.get(0))?;
        let Some(Some(Packed::<Booking>(booking))) = stored else { return Ok(stored.is_some()) };
        self.apply(ledger, &booking, -1)?;
        for part in &booking.parts {
            self.execute(
                "DELETE FROM series WHERE job_id = ? AND ledger = ? AND started = ?
                 AND coalesce(host_mj, 0) = 0 AND coalesce(gpu_mj, 0) = 0 AND read_ms = 0",
                params![part.key.job_id, ledger.id, part.key.started],
            )?;
        }
        let sql = "UPDATE sampled_slots SET booking = NULL WHERE ledger = ? AND slot = ?";
        self.execute(sql, [ledger.id, slot.0]).map(|()| true)
    }

    fn apply(&mut self, ledger: &Sampled, booking: &Booking, sign: i64) -> Result<()> {
        let (mut changes, slot) = (booking.changes(sign), Slot::containing(booking.span.start));
        for (key, change) in &mut changes.series {
            // A series that goes on in later slots keeps its end.
            if let Some(stored) = self.series_before(ledger.id, key, key.started + 1)?
                && stored.start == key.started
                && stored.end > slot.end()
            {
                change.read_until = stored.end;
            }
        }
        self.book_changes((ledger.id, &ledger.key), &changes)
    }

    /// The job's latest series that began before `time` and reaches near it.
    fn series_before(
        &mut self,
        ledger: i64,
        key: &SeriesKey,
        time: Millis,
    ) -> Result<Option<Window>> {
        let (manager, cgroup_host) = (self.name(key.manager.name())?, self.name(&key.cgroup_host)?);
        self.db.first(
            "SELECT started, started + read_ms FROM series
             WHERE job_id = ? AND ledger = ? AND started < ? AND manager = ? AND cgroup_host = ?
             AND started + read_ms >= ? ORDER BY started DESC",
            params![key.job_id, ledger, time, manager, cgroup_host, time - LONGEST_INTERVAL],
            |row| Ok(Window { start: row.get(0)?, end: row.get(1)? }),
        )
    }
}
