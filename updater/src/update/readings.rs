//! Books one engine's counters: slot by slot for good, then the present moment provisionally.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::{Books, Watcher, fraction_done};
use crate::accounting::{
    Changes, DAY, Ledger, LedgerKey, MINUTE, Millis, Reading, SCRAPE_GAP, Slot, Window,
};
use crate::config::{Cluster, Updater};
use crate::store::{cursors, ledgers, node_slots};
use crate::tsdb::{Client, LEDGERS_PER_QUERY};

/// How long after a slot's end its samples are taken to have reached the engine.
pub const SETTLE_AFTER: Millis = 2 * MINUTE;

/// How long the engine is asked for a silent node's samples, in case they are only late.
const AWAIT_LATE_SAMPLES: Millis = 7 * DAY;

/// Whether to read past the last settled slot.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Present {
    Read,
    Skip,
}

pub struct Readings {
    pub updater: Arc<Updater>,
    clusters: Vec<Cluster>,
}

impl Readings {
    pub fn new(updater: Arc<Updater>, clusters: Vec<Cluster>) -> Self {
        Self { updater, clusters }
    }

    pub fn catch_up(
        &self,
        books: &Books,
        now: Millis,
        present: Present,
        watcher: Watcher,
    ) -> Result<()> {
        let name = format!("updater {}", self.updater.id);
        self.read(books, now, present, &|done| watcher(&name, done)).context(name)
    }

    fn read(
        &self,
        books: &Books,
        now: Millis,
        present: Present,
        report: &dyn Fn(f64),
    ) -> Result<()> {
        let id = &self.updater.id;
        let stored = books.store.read(|db| cursors::updater(db, id))?;
        if stored.since > now {
            return Ok(());
        }
        for cluster in &self.clusters {
            books.price(cluster, stored.since, now)?;
        }
        let reader = Reader {
            books,
            client: Client::new(self.updater.client()?),
            since: stored.since,
            clusters: self.clusters.iter().map(|cluster| books.cluster_id(cluster)).collect(),
        };
        let move_cursor =
            |settled, read| books.store.write(|writer| writer.move_updater(id, settled, read));

        let goal = Slot::containing(now - SETTLE_AFTER).start();
        // A cursor past the goal was moved under a wrong clock. To read a slot again is harmless.
        let backlog = Window { start: stored.settled_until.min(goal), end: goal };
        let mut cursor = backlog.start;
        while cursor < goal {
            cursor = reader.settle_next(Slot::containing(cursor), goal)?;
            move_cursor(cursor, cursor)?;
            node_slots::thin(&books.store, &books.config.data.time_zone)?;
            report(fraction_done(backlog, cursor));
        }
        let silent = Window { start: goal - AWAIT_LATE_SAMPLES, end: goal - SCRAPE_GAP };
        reader.recover(books.store.read(|db| ledgers::silent_since(db, silent))?, goal)?;
        if present == Present::Read {
            let window = Window { start: goal, end: now };
            reader.book(window, &reader.client.ledgers(window, None)?, Ledger::glance)?;
            move_cursor(goal, now)?;
        }
        Ok(())
    }
}

struct Reader<'a> {
    books: &'a Books,
    client: Client,
    since: Millis,
    clusters: Vec<i64>,
}

impl Reader<'_> {
    /// Settles `slot`, or passes over as much as has no samples. Returns how far it came.
    fn settle_next(&self, slot: Slot, goal: Millis) -> Result<Millis> {
        let present = self.client.ledgers(slot.window(), None)?;
        if present.is_empty() {
            return self.skip_silence(slot.end(), goal);
        }
        let awaited = (slot.start() - AWAIT_LATE_SAMPLES).max(self.since - Slot::LENGTH);
        let mut behind = Vec::new();
        self.books.store.read(|db| {
            for key in present.keys() {
                let booked = ledgers::settled_until(db, key)?.unwrap_or(key.epoch).max(awaited);
                if booked < slot.start() - SCRAPE_GAP {
                    behind.push((key.clone(), booked));
                }
            }
            Ok(())
        })?;
        self.recover(behind, slot.start())?;
        self.book(slot.window(), &present, settle)?;
        Ok(slot.end())
    }

    /// Takes longer and longer strides from `start`, until one holds a sample.
    fn skip_silence(&self, mut start: Millis, goal: Millis) -> Result<Millis> {
        let mut stride = Slot::LENGTH;
        while start < goal {
            let window = Window { start, end: goal.min(start + stride) };
            if !self.client.ledgers(window, None)?.is_empty() {
                break;
            }
            (start, stride) = (window.end, DAY.min(2 * stride));
        }
        Ok(start)
    }

    /// Looks whether samples have arrived for ledgers that seemed silent from some time until
    /// `end`, and settles their slots again if so.
    fn recover(&self, mut silent: Vec<(LedgerKey, Millis)>, end: Millis) -> Result<()> {
        silent.sort_by_key(|(_, booked)| *booked);
        for batch in silent.chunks(LEDGERS_PER_QUERY) {
            let among = epochs(batch.iter().map(|(key, _)| key));
            let last = self.client.ledgers(Window { start: batch[0].1, end }, Some(&among))?;
            let is_late = |(key, booked): &&(_, _)| last.get(key).is_some_and(|time| time > booked);
            let late: Vec<_> = batch.iter().filter(is_late).collect();
            let Some((_, earliest)) = late.first() else { continue };
            let among = epochs(late.iter().map(|(key, _)| key));
            let first = Slot::containing((*earliest).max(self.since - Slot::LENGTH));
            for slot in first.0..Slot::containing(end).0 {
                self.book_batch(Slot(slot).window(), Some(&among), settle)?;
            }
        }
        Ok(())
    }

    fn book(
        &self,
        window: Window,
        present: &BTreeMap<LedgerKey, Millis>,
        step: Step,
    ) -> Result<()> {
        match epochs(present.keys()) {
            all if all.is_empty() => Ok(()),
            all if all.len() <= LEDGERS_PER_QUERY => self.book_batch(window, None, step),
            all => (all.chunks(LEDGERS_PER_QUERY))
                .try_for_each(|among| self.book_batch(window, Some(among), step)),
        }
    }

    fn book_batch(&self, window: Window, among: Option<&[Millis]>, step: Step) -> Result<()> {
        let readings = self.client.readings(window, among)?;
        self.books.store.write(|writer| {
            readings.into_iter().try_for_each(|(key, reading)| {
                writer.book(&key, self.since, &self.clusters, |ledger| step(ledger, reading))
            })
        })
    }
}

type Step = fn(&mut Ledger, Reading) -> Changes;

fn settle(ledger: &mut Ledger, reading: Reading) -> Changes {
    ledger.settle(&reading)
}

fn epochs<'a>(ledgers: impl Iterator<Item = &'a LedgerKey>) -> Vec<Millis> {
    let mut epochs: Vec<Millis> = ledgers.map(|key| key.epoch).collect();
    epochs.sort_unstable();
    epochs.dedup();
    epochs
}
