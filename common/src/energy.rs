//! Energy as an integer, so that parts sum to their whole exactly.

use std::iter::Sum;
use std::ops::{Add, AddAssign};
use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Microjoules(pub u64);

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
pub struct Watts(pub f64);

impl Microjoules {
    pub const ZERO: Self = Self(0);

    /// Negative and NaN values give zero.
    pub fn from_joules(joules: f64) -> Self {
        Self((joules * 1e6).round() as u64)
    }

    pub fn joules(self) -> f64 {
        self.0 as f64 / 1e6
    }

    pub fn kilowatt_hours(self) -> f64 {
        self.joules() / 3.6e6
    }

    pub fn saturating_sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }

    /// The mean power of this energy when spent over `time`.
    pub fn per(self, time: Duration) -> Watts {
        Watts(self.joules() / time.as_secs_f64())
    }

    /// Takes `fraction` (clamped to 0..=1) of this energy, rounded down.
    pub fn part(self, fraction: f64) -> Self {
        Self(((self.0 as f64 * fraction) as u64).min(self.0))
    }
}

impl Watts {
    pub fn over(self, time: Duration) -> Microjoules {
        Microjoules::from_joules(self.0 * time.as_secs_f64())
    }
}

impl Add for Microjoules {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl AddAssign for Microjoules {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sum for Microjoules {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::ZERO, Add::add)
    }
}

/// Hands out fractions of a total and never more than there is. What rounding leaves stays in
/// [`Pot::rest`], so the parts and the rest sum to the total exactly.
#[derive(Debug)]
pub struct Pot {
    total: Microjoules,
    rest: Microjoules,
}

impl Pot {
    pub fn new(total: Microjoules) -> Self {
        Self { total, rest: total }
    }

    /// Takes `fraction` of the original total. NaN, as from 0 / 0, takes nothing.
    pub fn take(&mut self, fraction: f64) -> Microjoules {
        let part = self.total.part(fraction).min(self.rest);
        self.rest = self.rest.saturating_sub(part);
        part
    }

    pub fn rest(self) -> Microjoules {
        self.rest
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_pot_gives_out_exactly_its_total(total: u64, fractions: Vec<f64>) {
            let mut pot = Pot::new(Microjoules(total));
            let taken: Microjoules = fractions.iter().map(|&fraction| pot.take(fraction)).sum();
            prop_assert_eq!(taken + pot.rest(), Microjoules(total));
        }
    }

    #[test]
    fn a_kilowatt_for_an_hour_is_a_kilowatt_hour() {
        let energy = Watts(1000.0).over(Duration::from_secs(3600));
        assert_eq!(energy.kilowatt_hours(), 1.0);
    }
}
