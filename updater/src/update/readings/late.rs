//! Ledgers that are behind the cursor: their samples came late, or this version could not read them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::{AWAIT_LATE_SAMPLES, Reader, epochs, settle};
use crate::accounting::{LedgerKey, Millis, SCRAPE_GAP, Slot, Window};
use crate::store::held::{self, Hold};
use crate::store::ledgers;
use crate::tsdb::LEDGERS_PER_QUERY;

impl Reader<'_> {
    /// Before `slot` is booked, books what its `present` ledgers have in the slots that they missed.
    pub(super) fn recover_behind(
        &self,
        present: &BTreeMap<LedgerKey, Millis>,
        slot: Slot,
    ) -> Result<()> {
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
        if !behind.is_empty() {
            // A node's late samples may begin in an earlier epoch.
            let earlier = self.of_same_hosts(behind.iter().map(|(key, _)| key), slot.start())?;
            behind.extend(earlier.into_iter().filter(|(key, _)| !present.contains_key(key)));
        }
        self.recover(behind, slot.start())
    }

    /// Books what has since come of the ledgers that fell silent before `goal`.
    pub(super) fn recover_silent(&self, goal: Millis) -> Result<()> {
        let period = Window { start: goal - AWAIT_LATE_SAMPLES, end: goal - SCRAPE_GAP };
        self.recover(self.books.store.read(|db| ledgers::silent_since(db, period))?, goal)
    }

    /// Looks whether samples have arrived for ledgers that seemed silent from some time until
    /// `end`, and settles their slots again if so.
    fn recover(&self, mut silent: Vec<(LedgerKey, Millis)>, end: Millis) -> Result<()> {
        let held = self.held()?;
        silent.retain(|(key, _)| !held.contains_key(key));
        silent.sort_by_key(|(_, booked)| *booked);
        for batch in silent.chunks(LEDGERS_PER_QUERY) {
            let among = epochs(batch.iter().map(|(key, _)| key));
            let last = self.client.ledgers(Window { start: batch[0].1, end }, Some(&among))?;
            let is_late = |(key, booked): &&(_, _)| last.get(key).is_some_and(|time| time > booked);
            let late: Vec<_> = batch.iter().filter(is_late).collect();
            let Some((_, earliest)) = late.first() else { continue };
            let among = self
                .with_earlier_epochs(&late.iter().map(|(key, _)| key).collect::<Vec<_>>(), end)?;
            let first = Slot::containing((*earliest).max(self.since - Slot::LENGTH));
            for slot in first.0..Slot::containing(end).0 {
                self.book_among(Slot(slot).window(), &among, settle)?;
            }
        }
        Ok(())
    }

    pub(super) fn held(&self) -> Result<BTreeMap<LedgerKey, Hold>> {
        self.books.store.read(|db| held::all(db, self.id))
    }

    /// Takes each held ledger on, slot by slot, until it is refused again or reaches `goal`.
    pub(super) fn retry_held(&self, goal: Millis) -> Result<()> {
        let goal = Slot::containing(goal);
        let mut waiting = BTreeMap::<Slot, Vec<(LedgerKey, String)>>::new();
        for (key, Hold { slot, cause }) in self.held()? {
            waiting.entry(slot).or_default().push((key, cause));
        }
        while let Some((slot, mut ledgers)) = waiting.pop_first() {
            if slot >= goal {
                return self.books.store.write(|writer| writer.release(self.id, goal));
            }
            let among = epochs(ledgers.iter().map(|(key, _)| key));
            let refused = self.book_among(slot.window(), &among, settle)?;
            ledgers.retain(|(key, _)| !refused.contains(key));
            let slot = Slot(slot.0 + 1);
            self.books.store.write(|writer| {
                ledgers.iter().try_for_each(|(key, cause)| {
                    writer.hold(self.id, key, &Hold { slot, cause: cause.clone() })
                })
            })?;
            if !ledgers.is_empty() {
                waiting.entry(slot).or_default().extend(ledgers);
            }
        }
        Ok(())
    }

    /// All ledgers of the hosts of `keys` that fell silent by `time`, and when.
    fn of_same_hosts<'k>(
        &self,
        keys: impl Iterator<Item = &'k LedgerKey>,
        time: Millis,
    ) -> Result<Vec<(LedgerKey, Millis)>> {
        let hosts: BTreeSet<_> = keys.map(|key| &key.hostname).collect();
        let period = Window { start: time - AWAIT_LATE_SAMPLES, end: time };
        let mut silent = self.books.store.read(|db| ledgers::silent_since(db, period))?;
        silent.retain(|(key, _)| hosts.contains(&key.hostname));
        Ok(silent)
    }

    /// An exporter goes on offering the finished runs of its last epoch, under that epoch.
    pub(super) fn with_earlier_epochs(
        &self,
        keys: &[&LedgerKey],
        time: Millis,
    ) -> Result<Vec<Millis>> {
        let earlier = self.of_same_hosts(keys.iter().copied(), time)?;
        Ok(epochs(earlier.iter().map(|(key, _)| key).chain(keys.iter().copied())))
    }
}
