//! Books one engine's counters: slot by slot for good, then the present moment provisionally.

mod ceems_nodes;
mod late;
mod silence;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result, bail};

use self::ceems_nodes::CeemsNodes;
use super::{Books, Watcher, fraction_done};
use crate::accounting::{Changes, DAY, Ledger, LedgerKey, MINUTE, Millis, Reading, Slot, Window};
use crate::config::{Cluster, Updater};
use crate::store::held::{self, Hold};
use crate::store::{cursors, node_slots};
use crate::tsdb::{Client, LEDGERS_PER_QUERY};

/// How long after a slot's end its samples are taken to have reached the engine.
pub const SETTLE_AFTER: Millis = 2 * MINUTE;

/// How long the engine is asked for a silent node's samples, in case they are only late.
pub const AWAIT_LATE_SAMPLES: Millis = 7 * DAY;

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
            id,
            client: Client::new(self.updater.client()?),
            since: stored.since,
            clusters: self.clusters.iter().map(|cluster| books.cluster_id(cluster)).collect(),
        };
        let move_cursor =
            |settled, read| books.store.write(|writer| writer.move_updater(id, settled, read));

        let due = Slot::containing(now - SETTLE_AFTER).start();
        let goal = reader.complete_until(stored.settled_until, Window { start: due, end: now })?;
        // A cursor past the goal was moved under a wrong clock. To read a slot again is harmless.
        let backlog = Window { start: stored.settled_until.min(goal), end: goal };
        let mut cursor = backlog.start;
        while cursor < goal {
            cursor = reader.settle_next(Slot::containing(cursor), goal)?;
            move_cursor(cursor, cursor)?;
            node_slots::thin(&books.store, &books.config.data.time_zone)?;
            report(fraction_done(backlog, cursor));
        }
        reader.retry_held(goal)?;
        reader.recover_silent(goal)?;
        reader.ceems_nodes().read_again(Slot::containing(goal))?;
        if present == Present::Read || goal < due {
            let window =
                Window { start: goal, end: if goal < due { goal + Slot::LENGTH } else { now } };
            reader.book(window, &reader.client.ledgers(window, None)?, Ledger::glance)?;
            reader.ceems_nodes().book(window, &reader.client.node_targets(window)?)?;
            move_cursor(goal, now)?;
        }
        let held = reader.held()?;
        let Some((key, hold)) = held.first_key_value() else { return Ok(()) };
        let (host, others) = (&key.hostname, held.len() - 1);
        bail!("all is booked but {host:?} and {others} more exporters, which wait: {}", hold.cause)
    }
}

struct Reader<'a> {
    books: &'a Books,
    id: &'a str,
    client: Client,
    since: Millis,
    clusters: Vec<i64>,
}

impl Reader<'_> {
    fn ceems_nodes(&self) -> CeemsNodes<'_> {
        let Self { books, id, client, clusters, .. } = self;
        CeemsNodes { store: &books.store, client, updater: id, clusters }
    }

    /// Settles `slot`, or passes over as much as has no samples. Returns how far it came.
    fn settle_next(&self, slot: Slot, goal: Millis) -> Result<Millis> {
        let present = self.client.ledgers(slot.window(), None)?;
        let targets = self.client.node_targets(slot.window())?;
        if present.is_empty() && targets.is_empty() {
            return self.skip_silence(slot.end(), goal);
        }
        self.recover_behind(&present, slot)?;
        self.book(slot.window(), &present, settle)?;
        self.ceems_nodes().book(slot.window(), &targets)?;
        Ok(slot.end())
    }

    fn book(
        &self,
        window: Window,
        present: &BTreeMap<LedgerKey, Millis>,
        step: Step,
    ) -> Result<()> {
        if present.len() > LEDGERS_PER_QUERY {
            self.book_among(
                window,
                &self.with_earlier_epochs(&present.keys().collect::<Vec<_>>(), window.start)?,
                step,
            )?;
        } else if !present.is_empty() {
            self.book_batch(window, None, step)?;
        }
        Ok(())
    }

    fn book_among(
        &self,
        window: Window,
        epochs: &[Millis],
        step: Step,
    ) -> Result<BTreeSet<LedgerKey>> {
        let mut refused = BTreeSet::new();
        for among in epochs.chunks(LEDGERS_PER_QUERY) {
            refused.extend(self.book_batch(window, Some(among), step)?);
        }
        Ok(refused)
    }

    /// Returns the ledgers that it could not read, which are held from then on.
    fn book_batch(
        &self,
        window: Window,
        among: Option<&[Millis]>,
        step: Step,
    ) -> Result<Vec<LedgerKey>> {
        let readings = self.client.readings(window, among)?;
        let slot = Slot::containing(window.start);
        self.books.store.write(|writer| {
            let held = held::all(writer.connection(), self.id)?;
            let mut refused = Vec::new();
            for (key, reading) in readings {
                match reading {
                    _ if held.get(&key).is_some_and(|hold| hold.slot < slot) => {}
                    Ok(mut reading) => {
                        let recorded = std::mem::take(&mut reading.recorded);
                        writer.book(&key, self.since, &self.clusters, |ledger| {
                            step(ledger, reading)
                        })?;
                        for ((series, name), total) in &recorded {
                            writer.raise_recorded(&key, series, name, *total)?;
                        }
                    }
                    Err(cause) => {
                        writer.hold(self.id, &key, &Hold { slot, cause: cause.to_string() })?;
                        refused.push(key);
                    }
                }
            }
            Ok(refused)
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
