//! Books the time that counters leave, for nodes that still run CEEMS's exporter.

use std::collections::BTreeSet;

use anyhow::Result;

use super::SETTLE_AFTER;
use crate::accounting::samples::{LONGEST_INTERVAL, share};
use crate::accounting::{Slot, Window};
use crate::store::Store;
use crate::store::sampled_nodes::{self, Host};
use crate::tsdb::{Client, NODES_PER_QUERY, Target};

pub struct CeemsNodes<'a> {
    pub store: &'a Store,
    pub client: &'a Client,
    pub updater: &'a str,
    pub clusters: &'a [i64],
}

impl CeemsNodes<'_> {
    /// `window` is a slot or its start, whose counters have been booked.
    pub fn book(&self, window: Window, targets: &[Target]) -> Result<()> {
        let mut uncounted = Vec::new();
        self.store.read(|db| {
            for target in targets {
                let counted = self.host(&target.host).counted(db, window)?;
                if !counted.iter().any(|it| it.start <= window.start && window.end <= it.end) {
                    uncounted.push(target);
                }
            }
            Ok(())
        })?;
        // The scrapes on either side close the first and the last interval.
        let around =
            Window { start: window.start - LONGEST_INTERVAL, end: window.end + SETTLE_AFTER };
        let (slot, mut booked) = (Slot::containing(window.start), BTreeSet::new());
        for batch in uncounted.chunks(NODES_PER_QUERY) {
            let nodes = self.client.node_samples(batch, around)?;
            self.store.write(|writer| {
                for (target, node) in batch.iter().zip(&nodes) {
                    let host = self.host(&target.host);
                    // Of a host's replicas, the best scraped counts.
                    if !booked.contains(host.name)
                        && let Some(booking) =
                            share(node, window, &host.counted(writer.connection(), window)?)
                    {
                        writer.book_samples(host, slot, self.updater, booking)?;
                        booked.insert(host.name);
                    }
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Books what is left of the settled slots that counters have since taken a part of.
    pub fn read_again(&self, settled_until: Slot) -> Result<()> {
        let mut slots = self.store.read(|db| sampled_nodes::taken_back(db, self.updater))?;
        slots.retain(|(slot, _)| *slot < settled_until);
        for hosts in slots.chunk_by(|a, b| a.0 == b.0) {
            let slot = hosts[0].0;
            let mut targets = self.client.node_targets(slot.window())?;
            targets.retain(|target| hosts.iter().any(|(_, host)| *host == target.host));
            self.book(slot.window(), &targets)?;
            self.store.write(|writer| writer.forget_taken_back(self.updater, slot))?;
        }
        Ok(())
    }

    fn host<'a>(&'a self, name: &'a str) -> Host<'a> {
        Host { name, clusters: self.clusters }
    }
}
