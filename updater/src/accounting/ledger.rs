//! Books the differences between one ledger's readings.
//!
//! The anchor moves only with settled readings, taken at slot boundaries. A reading of the present
//! moment is a tip: it is booked from the anchor, and taken back when the next reading comes. So the
//! books do not depend on when updates ran.

use std::collections::BTreeMap;

use joulebook_common::series::Account;
use serde::{Deserialize, Serialize};

use super::{
    Changes, Counter, Counters, HOUR, Millis, Reading, SCRAPE_GAP, SeriesKey, SeriesReading,
    SlotEnergy, Window,
};

/// How long a finished series that is no longer on offer is still known by name.
const REMEMBER_FINISHED: Millis = HOUR;

/// The database stores this field by field: to change it takes a migration.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    anchor: Anchor,
    tip: Option<Reading>,
    /// The last settled reading and the anchor before it, if the node fell silent in its window.
    /// The rest of that window's samples may be late.
    cut_short: Option<(Anchor, Reading)>,
}

/// The last booked values.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Anchor {
    /// Energy from before this time is not booked.
    since: Millis,
    /// The moment that the values stand at.
    time: Millis,
    /// The end of the last reading's window.
    read_at: Option<Millis>,
    node: Counters,
    series: BTreeMap<SeriesKey, Booked>,
    /// Series that ended by this time and are not in `series` have been booked.
    forgotten_until: Option<Millis>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Booked {
    time: Millis,
    counters: Counters,
    ended: Option<Millis>,
}

/// Whether a reading is booked or taken back.
#[derive(Clone, Copy)]
enum Sign {
    Book = 1,
    Retract = -1,
}

impl Ledger {
    /// A ledger whose counters were all zero at `epoch`, to be booked from `since` on.
    pub fn new(epoch: Millis, since: Millis) -> Self {
        let anchor = Anchor {
            since,
            time: epoch,
            read_at: None,
            node: Counters::default(),
            series: BTreeMap::new(),
            forgotten_until: None,
        };
        Self { anchor, tip: None, cut_short: None }
    }

    /// The moment up to which the books are final.
    pub fn settled_until(&self) -> Millis {
        self.anchor.time
    }

    /// The moment up to which anything is booked.
    pub fn read_until(&self) -> Millis {
        self.tip.as_ref().map_or(self.anchor.time, Reading::time)
    }

    /// Books a reading for good. One from before the last changes nothing.
    pub fn settle(&mut self, reading: &Reading) -> Changes {
        let mut changes = Changes::default();
        if self.anchor.read_at.is_some_and(|last| reading.window.end < last) {
            return changes;
        }
        self.book_tip(Sign::Retract, &mut changes);
        if let Some((before, earlier)) = self.cut_short.take()
            && reading.supersedes(&earlier)
        {
            before.clone().advance(&earlier, Sign::Retract, &mut changes);
            self.anchor = before;
        }
        if reading.time() < reading.window.end - SCRAPE_GAP {
            self.cut_short = Some((self.anchor.clone(), reading.clone()));
        }
        self.anchor.advance(reading, Sign::Book, &mut changes);
        self.tip.take_if(|tip| tip.time() <= self.anchor.time);
        self.book_tip(Sign::Book, &mut changes);
        changes
    }

    /// Books a reading until the next one comes. One from before the last changes nothing.
    pub fn glance(&mut self, reading: Reading) -> Changes {
        let mut changes = Changes::default();
        let last = self.tip.as_ref().map(|tip| tip.window.end).max(self.anchor.read_at);
        if last.is_some_and(|last| reading.window.end < last) {
            return changes;
        }
        self.book_tip(Sign::Retract, &mut changes);
        self.tip = Some(reading);
        self.book_tip(Sign::Book, &mut changes);
        changes
    }

    fn book_tip(&self, sign: Sign, changes: &mut Changes) {
        if let Some(tip) = &self.tip {
            self.anchor.clone().advance(tip, sign, changes);
        }
    }
}

impl Anchor {
    fn advance(&mut self, reading: &Reading, sign: Sign, changes: &mut Changes) {
        let now = reading.time();
        let mut entry = Entry { since: self.since, seen_from: reading.window.start, sign, changes };
        let mut series_rise = 0;
        for (key, series) in &reading.series {
            series_rise += self.advance_series(key, series, now, &mut entry);
        }

        // Jobs that came and went before the books began are in a first reading's `jobs` account
        // but in no series, and are not missing.
        let opening = self.read_at.is_none() && self.time < self.since;
        let spent = Window { start: self.time.min(now), end: now };
        let (mut difference, mut jobs_rise) = (0, 0);
        for (counter, value) in reading.node.iter() {
            let rise = self.node.raise(counter, value);
            match counter {
                Counter::Meter(_) => difference += rise,
                Counter::Account(Account::Jobs, _) => jobs_rise += rise,
                Counter::Account(..) => difference -= rise,
                _ => {}
            }
            entry.node(counter, rise, spent);
        }
        entry.balance(difference - if opening { jobs_rise } else { series_rise }, spent);

        self.time = now;
        self.read_at = Some(reading.window.end);
        self.forget_finished(reading);
    }

    /// Returns the rise in the series' energy.
    fn advance_series(
        &mut self,
        key: &SeriesKey,
        series: &SeriesReading,
        now: Millis,
        entry: &mut Entry,
    ) -> i64 {
        let known = self.series.contains_key(key);
        if !known && series.ended.is_some() && series.ended <= self.forgotten_until {
            return 0;
        }
        let booked = self.series.entry(key.clone()).or_insert_with(|| Booked {
            time: key.started,
            counters: Counters::default(),
            ended: None,
        });
        let mut rises = Counters::default();
        for (counter, value) in series.counters.iter() {
            rises.add(counter, booked.counters.raise(counter, value));
        }
        if booked.ended.is_some() && rises.iter().all(|(_, rise)| rise == 0) {
            return 0;
        }
        booked.ended = series.ended.or(booked.ended);
        let end = booked.ended.map_or(now, |ended| ended.min(now));
        let spent = Window { start: booked.time.min(end), end };
        booked.time = end;
        entry.series(key, series, &rises, spent);
        rises.sum(|counter| matches!(counter, Counter::Energy(_))).unwrap_or(0)
    }

    fn forget_finished(&mut self, reading: &Reading) {
        let long_ago = self.time - REMEMBER_FINISHED;
        self.series.retain(|key, booked| {
            let gone = booked.ended.is_some_and(|ended| ended < long_ago)
                && !reading.series.contains_key(key);
            if gone {
                self.forgotten_until = self.forgotten_until.max(booked.ended);
            }
            !gone
        });
    }
}

/// Writes one reading's rises into [`Changes`].
struct Entry<'a> {
    since: Millis,
    /// Scrapes from before this time are not in the reading.
    seen_from: Millis,
    sign: Sign,
    changes: &'a mut Changes,
}

impl Entry<'_> {
    fn series(&mut self, key: &SeriesKey, series: &SeriesReading, rises: &Counters, spent: Window) {
        if spent.end <= self.since {
            return;
        }
        let (sign, gap) = (self.sign as i64, self.gap(spent));
        let change = self.changes.series.entry(key.clone()).or_default();
        change.read_until = spent.end;
        change.ended |= series.ended.is_some();
        change.peak_memory_bytes = change.peak_memory_bytes.max(series.peak_memory_bytes);
        change.gap += gap.map_or(0, |gap| sign * gap.part_since(gap.length(), self.since));
        for (counter, rise) in rises.iter() {
            change.counters.add(counter, sign * spent.part_since(rise, self.since));
            let Counter::Energy(source) = counter else { continue };
            for (slot, part) in spent.spread(rise, self.since) {
                let energy = SlotEnergy::of(source.component(), sign * part);
                *change.slots.entry(slot).or_default() += energy;
                self.changes.node.entry(slot).or_default().jobs += energy;
            }
        }
    }

    fn node(&mut self, counter: Counter, rise: i64, spent: Window) {
        for (slot, part) in spent.spread(rise, self.since) {
            let part = self.sign as i64 * part;
            let node = self.changes.node.entry(slot).or_default();
            match counter {
                Counter::Account(Account::Idle, source) => {
                    node.idle += SlotEnergy::of(source.component(), part);
                }
                Counter::Account(Account::System, source) => {
                    node.system += SlotEnergy::of(source.component(), part);
                }
                Counter::Accounted(source) if source.is_estimate() => node.modelled += part,
                Counter::Accounted(_) => node.measured += part,
                Counter::Unresolved => node.unresolved += part,
                _ => {}
            }
        }
    }

    fn balance(&mut self, difference: i64, spent: Window) {
        let sign = self.sign as i64;
        for (slot, part) in spent.spread(difference, self.since) {
            self.changes.node.entry(slot).or_default().difference += sign * part;
        }
        let Some(gap) = self.gap(spent) else { return };
        for (slot, part) in gap.spread(gap.length(), self.since) {
            self.changes.node.entry(slot).or_default().gap += sign * part;
        }
    }

    /// The part of `spent` that lies in earlier windows, if scrapes must have been missed there.
    fn gap(&self, spent: Window) -> Option<Window> {
        (spent.start < self.seen_from - SCRAPE_GAP)
            .then(|| Window { start: spent.start, end: spent.end.min(self.seen_from) })
    }
}
