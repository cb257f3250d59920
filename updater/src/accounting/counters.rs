//! A set of cumulative counters, as integers.

use joulebook_common::series::Account;
use joulebook_common::source::{Component, Source};
use serde::{Deserialize, Serialize};

/// The database stores a variant by its position: add at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Counter {
    /// A run's millijoules.
    Energy(Source),
    /// Milliseconds whose host energy came from this source.
    Accounted(Source),
    /// Milliseconds.
    Cpu,
    /// Kibibyte-seconds.
    Memory,
    /// Milliseconds.
    GpuBusy,
    /// A node's millijoules.
    Account(Account, Source),
    /// The millijoules of a meter that the node's accounts must add up to.
    Meter(Source),
    /// Milliseconds for which a node could tell no energy.
    Unresolved,
    /// The millijoules that node meters have counted and the accounts have yet to be given. It
    /// alone can fall, and be negative.
    Carried,
}

/// A counter that was never reported is absent, which is not the same as zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters(Vec<(Counter, i64)>);

impl Counters {
    pub fn get(&self, counter: Counter) -> Option<i64> {
        self.iter().find(|&(other, _)| other == counter).map(|(_, value)| value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Counter, i64)> {
        self.0.iter().copied()
    }

    pub fn add(&mut self, counter: Counter, amount: i64) {
        let value = self.entry(counter);
        *value = value.saturating_add(amount);
    }

    pub fn add_all(&mut self, other: &Self) {
        other.iter().for_each(|(counter, amount)| self.add(counter, amount));
    }

    /// Moves a counter up to `value`, never down, and returns by how much.
    pub fn raise(&mut self, counter: Counter, value: i64) -> i64 {
        let current = self.entry(counter);
        let rise = (value - *current).max(0);
        *current += rise;
        rise
    }

    /// Whether these are the same counters as `earlier`, at the same moment or a later one.
    pub fn have_reached(&self, earlier: &Self) -> bool {
        earlier
            .iter()
            .all(|(counter, value)| counter == Counter::Carried || self.get(counter) >= Some(value))
    }

    /// The time that they have counted, with or without energy.
    pub fn time(&self) -> Option<i64> {
        self.sum(|counter| matches!(counter, Counter::Accounted(_) | Counter::Unresolved))
    }

    pub fn retain(&mut self, keep: impl Fn(Counter, i64) -> bool) {
        self.0.retain(|&(counter, value)| keep(counter, value));
    }

    /// The sum of the chosen counters, if there is any.
    pub fn sum(&self, chosen: impl Fn(Counter) -> bool) -> Option<i64> {
        let values = self.iter().filter(|&(counter, _)| chosen(counter));
        values.map(|(_, value)| value).reduce(i64::saturating_add)
    }

    pub fn energy(&self, component: Component) -> Option<i64> {
        self.sum(|counter| matches!(counter, Counter::Energy(of) if of.component() == component))
    }

    /// Removes a counter and returns its value.
    pub fn take(&mut self, counter: Counter) -> Option<i64> {
        let value = self.get(counter);
        self.0.retain(|&(other, _)| other != counter);
        value
    }

    fn entry(&mut self, counter: Counter) -> &mut i64 {
        let index =
            self.0.binary_search_by_key(&counter, |entry| entry.0).unwrap_or_else(|index| {
                self.0.insert(index, (counter, 0));
                index
            });
        &mut self.0[index].1
    }
}
