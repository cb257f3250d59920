//! A hardware energy counter, which can wrap, be reset or be read wrongly.

use std::time::Duration;

use joulebook_common::energy::{Microjoules, Watts};
use serde::{Deserialize, Serialize};

/// Readings this far apart are no longer the daemon's own ticks.
const LONG_PAUSE: Duration = Duration::from_secs(60);
/// Counters move in steps, so a reading can hold a little more than its own interval.
const SLACK: Duration = Duration::from_secs(2);

/// What a counter's hardware can do.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Where the counter wraps, if it does.
    pub range: Option<Microjoules>,
    /// The most that it can count for any length of time.
    pub sustained: Watts,
}

/// What a reading says about the time since the last one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Advanced(Microjoules),
    Wrapped(Microjoules),
    /// The counter began again from zero, and has counted this since.
    Reset(Microjoules),
    /// A fall that no wrap explains. The next reading tells a reset from a bad read.
    Doubtful,
    /// So long has passed that the counter may have gone right round.
    Gap,
}

impl Step {
    pub fn energy(self) -> Microjoules {
        match self {
            Self::Advanced(energy) | Self::Wrapped(energy) | Self::Reset(energy) => energy,
            Self::Doubtful | Self::Gap => Microjoules::ZERO,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Counter {
    last: Option<Microjoules>,
    doubted: Option<Microjoules>,
    unread: Duration,
    still: Duration,
    largest_step: Microjoules,
    counted: Microjoules,
    counted_over: Duration,
}

impl Counter {
    /// Lets time pass, whether or not a reading follows.
    pub fn wait(&mut self, elapsed: Duration) {
        self.unread += elapsed;
        self.still += elapsed;
    }

    /// Makes the next reading a first one, as after a reboot.
    pub fn forget_reading(&mut self) {
        (self.last, self.doubted) = (None, None);
    }

    /// How long the counter has not been seen to move.
    pub fn still(&self) -> Duration {
        self.still
    }

    /// The sum of all steps.
    pub fn counted(&self) -> Microjoules {
        self.counted
    }

    /// Whether `digits` could be the start of the next reading, caught while it was written.
    pub fn could_begin_with(&self, digits: u64) -> bool {
        let Some(Microjoules(last)) = self.last else { return false };
        let next = last.saturating_add(self.largest_step.0.saturating_mul(4));
        let scales = (1..20).map(|power| 10u64.pow(power));
        (1..last).contains(&digits)
            && scales.into_iter().any(|scale| (last / scale..=next / scale).contains(&digits))
    }

    pub fn read(&mut self, reading: Microjoules, limits: Limits) -> Step {
        let step = self.judge(reading, limits);
        if step == Step::Doubtful {
            self.doubted = Some(reading);
            return step;
        }
        if self.last != Some(reading) {
            self.still = Duration::ZERO;
        }
        if self.last.is_some() && step != Step::Gap {
            self.counted += step.energy();
            self.counted_over += self.unread;
            self.largest_step = self.largest_step.max(step.energy());
        }
        (self.last, self.doubted, self.unread) = (Some(reading), None, Duration::ZERO);
        step
    }

    fn judge(&self, reading: Microjoules, limits: Limits) -> Step {
        let last = self.last.unwrap_or(reading);
        if reading != last && self.may_have_lapped(limits) {
            return Step::Gap;
        }
        if reading >= last {
            return Step::Advanced(reading.saturating_sub(last));
        }
        if self.doubted == Some(reading) {
            return Step::Doubtful;
        }
        let possible = Watts(4.0 * limits.sustained.0).over(self.still + SLACK);
        let familiar = possible.max(Microjoules(self.largest_step.0.saturating_mul(4)));
        let wrapped = limits.range.map(|range| range.saturating_sub(last) + reading);
        // Too much for the time, yet neither a start from zero nor a small step back.
        let leapt = reading > possible && last.saturating_sub(reading) > possible;
        match wrapped {
            Some(energy) if energy <= familiar || leapt => Step::Wrapped(energy),
            _ => match self.doubted {
                Some(doubted) if doubted < reading && reading <= possible => Step::Reset(reading),
                Some(doubted) if doubted < reading => Step::Reset(reading.saturating_sub(doubted)),
                _ => Step::Doubtful,
            },
        }
    }

    fn may_have_lapped(&self, limits: Limits) -> bool {
        let power = if self.unread >= LONG_PAUSE {
            limits.sustained
        } else if self.counted_over >= SLACK {
            Watts(self.counted.per(self.counted_over).0.min(limits.sustained.0))
        } else {
            return false;
        };
        limits.range.is_some_and(|range| power.over(self.unread) >= range)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const RANGE: u64 = 262_143_328_850;
    const PACKAGE: Limits = Limits { range: Some(Microjoules(RANGE)), sustained: Watts(500.0) };

    /// The steps for readings given as (seconds since the one before, value).
    fn steps(limits: Limits, first: u64, readings: &[(u64, u64)]) -> Vec<Step> {
        let mut counter = Counter::default();
        counter.read(Microjoules(first), limits);
        let step = |&(seconds, value): &(u64, u64)| {
            counter.wait(Duration::from_secs(seconds));
            counter.read(Microjoules(value), limits)
        };
        readings.iter().map(step).collect()
    }

    #[test]
    fn a_wrap_uses_the_counters_own_range() {
        let steps = steps(PACKAGE, 262_143_000_000, &[(5, 5_000_000)]);
        assert_eq!(steps, [Step::Wrapped(Microjoules(5_328_850))]);
    }

    #[test]
    fn a_reset_is_not_a_wrap() {
        let steps = steps(PACKAGE, 100_000_000_000, &[(5, 1_000_000), (5, 900_000_000)]);
        assert_eq!(steps, [Step::Doubtful, Step::Reset(Microjoules(900_000_000))]);
    }

    #[test]
    fn a_small_step_back_is_not_a_wrap() {
        let steps = steps(PACKAGE, 100_000_000_000, &[(1, 99_999_000_000), (1, 100_000_000_009)]);
        assert_eq!(steps, [Step::Doubtful, Step::Advanced(Microjoules(9))]);
    }

    #[test]
    fn a_false_zero_costs_nothing_however_long_it_lasts() {
        let mut readings = vec![(5, 0); 60];
        readings.push((5, 100_000_000_007));
        let energy = steps(PACKAGE, 100_000_000_000, &readings).into_iter().map(Step::energy);
        assert_eq!(energy.sum::<Microjoules>(), Microjoules(7));
    }

    #[test]
    fn a_pause_is_a_gap_once_the_counter_could_have_gone_round() {
        let steps = steps(PACKAGE, 0, &[(500, 7), (530, 9), (5, 10)]);
        let one = Step::Advanced(Microjoules(1));
        assert_eq!(steps, [Step::Advanced(Microjoules(7)), Step::Gap, one]);
    }

    #[test]
    fn a_counter_without_a_range_only_resets() {
        let limits = Limits { range: None, ..PACKAGE };
        let steps = steps(limits, 900, &[(9999, 1000), (5, 3), (5, 8)]);
        let reset = Step::Reset(Microjoules(8));
        assert_eq!(steps, [Step::Advanced(Microjoules(100)), Step::Doubtful, reset]);
    }

    #[test]
    fn leaps_in_compressed_time_are_counted_through_wraps() {
        let leap = 90_000_000_000;
        let readings: Vec<_> = (1..50).map(|n| (1, n * leap % RANGE)).collect();
        assert!(steps(PACKAGE, 0, &readings).iter().all(|step| step.energy().0 == leap));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn counts_what_was_fed_in_through_wraps_and_missed_readings(
            start in 0..RANGE,
            ticks in prop::collection::vec((1..20_000u64, 0..500u64, any::<bool>()), 1..400),
        ) {
            let mut counter = Counter::default();
            counter.read(Microjoules(start), PACKAGE);
            let mut fed = 0;
            for (index, &(milliseconds, watts, missed)) in ticks.iter().enumerate().rev() {
                fed += milliseconds * watts * 1000;
                counter.wait(Duration::from_millis(milliseconds));
                if !missed || index % 8 == 0 {
                    counter.read(Microjoules((start + fed) % RANGE), PACKAGE);
                }
            }
            prop_assert_eq!(counter.counted(), Microjoules(fed));
        }
    }
}
