//! A provider's values over time, at its own resolution, and what they come to in a slot.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::accounting::{DAY, HOUR, Millis, Slot, Window};

/// The longest gap that can count as the mean of its neighbours.
pub const BRIDGE: Millis = 2 * HOUR;
/// For how long a provider's last value stands in for later ones.
pub const STAND_IN_FOR: Millis = 7 * DAY;
/// The end of a value that holds until another is published.
pub const FOREVER: Millis = 2_000_000 * DAY;

/// Series by the key of their feed.
pub type Grid = HashMap<String, Series>;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::EnumString, strum::IntoStaticStr,
)]
#[strum(serialize_all = "snake_case")]
pub enum Standing {
    /// The provider is likely to replace it soon.
    Provisional,
    /// Good to bill by, though the provider may yet replace it.
    Revisable,
    Definitive,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Value {
    pub span: Window,
    pub per_kwh: f64,
    pub currency: Option<Arc<str>>,
    /// The source, and the basis of the figure.
    pub origin: Arc<str>,
    pub standing: Standing,
}

impl Value {
    pub fn new(start: Millis, end: Millis, per_kwh: f64, origin: &Arc<str>) -> Self {
        let (span, origin) = (Window { start, end }, origin.clone());
        Self { span, per_kwh, currency: None, origin, standing: Standing::Definitive }
    }

    pub fn provisional_if(self, condition: bool) -> Self {
        if condition { Self { standing: Standing::Provisional, ..self } } else { self }
    }
}

/// Values that do not overlap, by their end.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Series(BTreeMap<Millis, Value>);

impl Series {
    /// Takes the place of whatever held at its time.
    pub fn insert(&mut self, value: Value) {
        let Window { start, end } = value.span;
        if start >= end {
            return;
        }
        let displaced: Vec<Value> = self.during(value.span).cloned().collect();
        for old in displaced {
            self.0.remove(&old.span.end);
            for rest in [Window { end: start, ..old.span }, Window { start: end, ..old.span }] {
                if rest.length() > 0 {
                    self.0.insert(rest.end, Value { span: rest, ..old.clone() });
                }
            }
        }
        self.0.insert(end, value);
    }

    pub fn values(&self) -> impl DoubleEndedIterator<Item = &Value> {
        self.0.values()
    }

    /// The values that `other` does not hold just so.
    pub fn not_in<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a Value> {
        self.values().filter(|value| other.0.get(&value.span.end) != Some(value))
    }

    /// Provisional values from before `time` have waited long enough.
    pub fn settle(&mut self, time: Millis) {
        for (_, value) in self.0.range_mut(..=time) {
            value.standing = value.standing.max(Standing::Revisable);
        }
    }

    /// The mean over time, if values cover the slot. It is as settled as the least settled of them.
    pub fn of_slot(&self, slot: Slot, bridges_gaps: bool) -> Option<Value> {
        let span = slot.window();
        let mut mean: Option<Value> = None;
        let (mut reached, mut excess) = (span.start, 0.0);
        while reached < span.end {
            let next = self.0.range(reached + 1..).next()?.1;
            let part = match next.span.start <= reached {
                true => next.clone(),
                false => self.bridge_to(next).filter(|_| bridges_gaps)?,
            };
            let mean = mean.get_or_insert_with(|| Value { span, ..part.clone() });
            if part.currency != mean.currency {
                return None;
            }
            let end = part.span.end.min(span.end);
            // Summing differences leaves a value that holds for the whole slot exactly as it is.
            excess += (part.per_kwh - mean.per_kwh) * (end - reached) as f64;
            if part.standing < mean.standing {
                (mean.standing, mean.origin) = (part.standing, part.origin);
            }
            reached = end;
        }
        mean.map(|mean| Value { per_kwh: mean.per_kwh + excess / Slot::LENGTH as f64, ..mean })
    }

    /// The newest value that began before the slot's end, unless it is too old to stand in.
    pub fn last_known(&self, slot: Slot) -> Option<&Value> {
        let last = self.during(slot.window()).last().or_else(|| self.ended_by(slot.start()))?;
        (last.span.end > slot.start() - STAND_IN_FOR).then_some(last)
    }

    pub fn during(&self, window: Window) -> impl Iterator<Item = &Value> {
        let later = self.0.range(window.start + 1..).map(|(_, value)| value);
        later.take_while(move |value| value.span.start < window.end)
    }

    fn ended_by(&self, time: Millis) -> Option<&Value> {
        self.0.range(..=time).next_back().map(|(_, value)| value)
    }

    fn bridge_to(&self, next: &Value) -> Option<Value> {
        let previous = self.ended_by(next.span.start)?;
        let span = Window { start: previous.span.end, end: next.span.start };
        (span.length() <= BRIDGE).then(|| Value {
            span,
            per_kwh: previous.per_kwh.midpoint(next.per_kwh),
            currency: next.currency.clone(),
            origin: format!("{}, across a gap", next.origin).into(),
            standing: previous.standing.min(next.standing),
        })
    }
}

impl FromIterator<Value> for Series {
    fn from_iter<T: IntoIterator<Item = Value>>(values: T) -> Self {
        let mut series = Self::default();
        values.into_iter().for_each(|value| series.insert(value));
        series
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::accounting::MINUTE;

    fn series(values: &[(i64, i64, f64)]) -> Series {
        let value = |&(start, end, value): &(i64, i64, f64)| {
            Value::new(start * MINUTE, end * MINUTE, value, &"test".into())
        };
        values.iter().map(value).collect()
    }

    #[test]
    fn short_gaps_are_bridged_only_where_asked_and_old_values_stop_standing_in() {
        let series = series(&[(0, 30, 10.0), (90, 120, 20.0), (300, 330, 40.0)]);
        let bridged = series.of_slot(Slot(3), true).unwrap();
        assert_eq!((bridged.per_kwh, &*bridged.origin), (15.0, "test, across a gap"));
        assert_eq!((series.of_slot(Slot(3), false), series.of_slot(Slot(9), true)), (None, None));
        let last = |slot| series.last_known(Slot(slot)).map(|value| value.per_kwh);
        assert_eq!([-1, 9, 22, 22 + 7 * 96].map(last), [None, Some(20.0), Some(40.0), None]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), ..Default::default() })]

        #[test]
        fn a_slot_is_the_mean_of_the_newest_value_of_each_minute(
            values in prop::collection::vec((0..120i64, 1..70i64, -500.0..500.0), 0..12),
        ) {
            let values: Vec<_> = values.iter().map(|&(at, long, of)| (at, at + long, of)).collect();
            let series = series(&values);
            for slot in 0..12 {
                let newest = |minute| values.iter().rfind(|of| (of.0..of.1).contains(&minute));
                let minutes = (slot * 15..slot * 15 + 15).map(|minute| Some(newest(minute)?.2));
                let expected = minutes.sum::<Option<f64>>().map(|sum| sum / 15.0);
                let found = series.of_slot(Slot(slot), false).map(|value| value.per_kwh);
                prop_assert_eq!(found.is_some(), expected.is_some());
                prop_assert!((found.unwrap_or(0.0) - expected.unwrap_or(0.0)).abs() < 1e-9);
            }
        }
    }
}
