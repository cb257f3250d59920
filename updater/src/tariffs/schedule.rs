//! Which tariff holds when.

use std::sync::Arc;

use super::{Account, Rate, Rule, Tariff};
use crate::accounting::{Millis, Window};

/// A stored tariff. It never changes.
#[derive(Clone, Debug, PartialEq)]
pub struct Version {
    pub id: i64,
    pub tariff: Arc<Tariff>,
}

impl Version {
    /// The rule behind an account of this version, and its rate.
    pub fn rule(&self, account: &Account) -> Option<(&Rule, Option<Rate>)> {
        let rule = self.tariff.rules.get(usize::from(account.rule?))?;
        let rate = rule.rates.get(&account.item).copied();
        Some((rule, rate.or(rule.free.then(Rate::default))))
    }
}

/// Each entry holds until the next. There is no tariff before the first, nor under a `None`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Schedule(pub Vec<(Millis, Option<Version>)>);

impl Schedule {
    pub fn at(&self, time: Millis) -> Option<&Version> {
        self.piece(time).1
    }

    pub fn versions(&self) -> impl Iterator<Item = &Version> {
        self.0.iter().filter_map(|(_, version)| version.as_ref())
    }

    /// Those that hold at some time in `period`.
    pub fn during(&self, period: Window) -> impl Iterator<Item = &Version> {
        let later = self.0.iter().filter(move |of| period.start < of.0 && of.0 < period.end);
        self.at(period.start).into_iter().chain(later.filter_map(|(_, version)| version.as_ref()))
    }

    /// When what holds at `time` ends, and what it is.
    pub fn piece(&self, time: Millis) -> (Millis, Option<&Version>) {
        let next = self.0.partition_point(|(since, _)| *since <= time);
        let end = self.0.get(next).map_or(Millis::MAX, |(since, _)| *since);
        (end, self.0[..next].last().and_then(|(_, version)| version.as_ref()))
    }

    /// This schedule, with `other` in its place during `period`.
    pub fn with(&self, other: &Self, period: Window) -> Self {
        let changes = self.0.iter().chain(&other.0).map(|(since, _)| *since);
        let mut times: Vec<Millis> = changes.chain([period.start, period.end]).collect();
        times.sort_unstable();
        let mut merged = Self::default();
        for time in times.into_iter().filter(|&time| time < Millis::MAX) {
            let source = if (period.start..period.end).contains(&time) { other } else { self };
            if merged.at(time) != source.at(time) {
                merged.0.push((time, source.at(time).cloned()));
            }
        }
        merged
    }
}
