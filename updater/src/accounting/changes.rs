//! What a reading adds to the books. Amounts are negative where a provisional share is taken back.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use joulebook_common::source::Component;

use super::{Counters, Millijoules, Millis, SeriesKey, Slot};

#[derive(Debug, Default)]
pub struct Changes {
    pub series: BTreeMap<SeriesKey, SeriesChange>,
    pub node: BTreeMap<Slot, NodeSlot>,
}

#[derive(Debug, Default)]
pub struct SeriesChange {
    pub counters: Counters,
    pub slots: BTreeMap<Slot, SlotEnergy>,
    /// Time that no scrape saw, over which energy was spread evenly.
    pub gap: Millis,
    /// The moment that the series now stands at.
    pub read_until: Millis,
    pub ended: bool,
    pub peak_memory_bytes: Option<i64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SlotEnergy {
    pub host: Millijoules,
    pub gpu: Millijoules,
}

impl SlotEnergy {
    pub fn of(component: Component, energy: Millijoules) -> Self {
        match component {
            Component::Host => Self { host: energy, gpu: 0 },
            Component::Gpu => Self { host: 0, gpu: energy },
        }
    }

    pub fn total(self) -> Millijoules {
        self.host + self.gpu
    }
}

impl AddAssign for SlotEnergy {
    fn add_assign(&mut self, other: Self) {
        self.host += other.host;
        self.gpu += other.gpu;
    }
}

/// One node's accounts for one slot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NodeSlot {
    /// The sum of the node's series.
    pub jobs: SlotEnergy,
    pub idle: SlotEnergy,
    pub system: SlotEnergy,
    /// What the meters counted beyond the three accounts: `carried`, when the books balance.
    pub difference: Millijoules,
    pub carried: Millijoules,
    pub measured: Millis,
    pub modelled: Millis,
    pub unresolved: Millis,
    /// Time that no scrape saw, over which energy was spread evenly.
    pub gap: Millis,
}

impl NodeSlot {
    pub fn metered(&self) -> Millijoules {
        self.jobs.total() + self.idle.total() + self.system.total() + self.difference
    }
}
