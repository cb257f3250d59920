//! One series' samples.

use crate::accounting::{MINUTE, Millis, Window, seconds};

/// Nothing is assumed of the time between two samples that lie further apart.
pub const LONGEST_INTERVAL: Millis = 5 * MINUTE;

/// In order of time. No value is negative or infinite.
#[derive(Clone, Debug, Default)]
pub struct Timeline(Vec<(Millis, f64)>);

impl FromIterator<(Millis, f64)> for Timeline {
    fn from_iter<I: IntoIterator<Item = (Millis, f64)>>(samples: I) -> Self {
        let mut samples: Vec<_> =
            samples.into_iter().filter(|(_, value)| (0.0..1e17).contains(value)).collect();
        samples.sort_by_key(|(time, _)| *time);
        samples.dedup_by_key(|(time, _)| *time);
        Self(samples)
    }
}

impl Timeline {
    pub fn times(&self) -> impl Iterator<Item = Millis> {
        self.0.iter().map(|(time, _)| *time)
    }

    /// Takes in the same series under other labels.
    pub fn merge(&mut self, other: Self) {
        *self = self.0.iter().copied().chain(other.0).collect();
    }

    pub fn at(&self, time: Millis) -> Option<f64> {
        Some(self.0[self.index(time)?].1)
    }

    /// The mean of a gauge's values at an interval's ends. It may be of another target, which is
    /// scraped at other times.
    pub fn mean(&self, interval: Window) -> Option<f64> {
        let latest = |time: Millis| {
            let earlier = &self.0[..self.0.partition_point(|sample| sample.0 <= time)];
            earlier
                .last()
                .filter(|sample| time - sample.0 <= LONGEST_INTERVAL)
                .map(|sample| sample.1)
        };
        let end = latest(interval.end)?;
        Some(latest(interval.start).unwrap_or(end).midpoint(end))
    }

    /// `None` if the counter fell.
    pub fn rise(&self, interval: Window) -> Option<f64> {
        Some(self.at(interval.end)? - self.at(interval.start)?).filter(|rise| *rise >= 0.0)
    }

    /// Of a counter that wraps at an unknown value. A neighbouring interval stands in for a wrap.
    pub fn rate(&self, interval: Window) -> Option<f64> {
        let first = self.index(interval.start).filter(|_| self.at(interval.end).is_some())?;
        [Some(first), first.checked_sub(1), Some(first + 1)].into_iter().find_map(|first| {
            let [(start, before), (end, after)] = *self.0.get(first?..)?.first_chunk()?;
            (after >= before).then(|| (after - before) / seconds(end - start))
        })
    }

    fn index(&self, time: Millis) -> Option<usize> {
        self.0.binary_search_by_key(&time, |sample| sample.0).ok()
    }
}
