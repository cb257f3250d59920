//! The quarter hours that the books are kept in.

use super::{DAY, MINUTE, Millis};

/// A quarter hour of UTC, counted from 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Slot(pub i64);

impl Slot {
    pub const LENGTH: Millis = 15 * MINUTE;
    pub const PER_DAY: i64 = DAY / Self::LENGTH;

    pub fn containing(time: Millis) -> Self {
        Self(time.div_euclid(Self::LENGTH))
    }

    pub fn start(self) -> Millis {
        self.0 * Self::LENGTH
    }

    pub fn end(self) -> Millis {
        self.start() + Self::LENGTH
    }

    pub fn window(self) -> Window {
        Window { start: self.start(), end: self.end() }
    }

    /// The UTC day, counted from 1970.
    pub fn day(self) -> i64 {
        self.0.div_euclid(Self::PER_DAY)
    }
}

/// A stretch of time. It can be of length zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Window {
    pub start: Millis,
    pub end: Millis,
}

impl Window {
    /// All time, in whole slots, with room for sums of times.
    pub const EVER: Self = Self { start: -Slot::LENGTH << 40, end: Slot::LENGTH << 40 };

    /// The part that lies in `other`. Where there is none, its length is zero or less.
    pub fn within(self, other: Self) -> Self {
        Self { start: self.start.max(other.start), end: self.end.min(other.end) }
    }

    /// The shortest that holds both.
    pub fn spanning(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }

    pub fn in_whole_slots(self) -> Self {
        let [start, end] =
            [self.start, self.end].map(|it| it.clamp(Self::EVER.start, Self::EVER.end));
        Self { start: Slot::containing(start).start(), end: Slot::containing(end - 1).end() }
    }

    pub fn length(self) -> Millis {
        self.end - self.start
    }

    /// The part of `amount`, spent evenly over this window, that was spent from `time` on.
    pub fn part_since(self, amount: i64, time: Millis) -> i64 {
        if time >= self.end {
            0
        } else if time <= self.start {
            amount
        } else {
            (i128::from(amount) * i128::from(self.end - time) / i128::from(self.length())) as i64
        }
    }

    /// Shares `amount`, spent evenly over this window, among the slots from `since` on.
    /// The shares sum to [`Self::part_since`] exactly.
    pub fn spread(self, amount: i64, since: Millis) -> impl Iterator<Item = (Slot, i64)> {
        let last = self.end - 1;
        let first = Slot::containing(self.start.min(last).max(since));
        (first.0..=Slot::containing(last).0).map(Slot).map(move |slot| {
            let from_start = self.part_since(amount, slot.start().max(since));
            (slot, from_start - self.part_since(amount, slot.end()))
        })
    }
}
