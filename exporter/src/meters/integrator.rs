//! Turns a slow meter's samples, which come when they come, into the energy of each span.

use std::time::Duration;

use joulebook_common::energy::{Microjoules, Watts};

use super::counter::{Counter, Limits, Step};

/// The shortest time over which power is steered back to the meter's energy counter.
const STEERING: Duration = Duration::from_secs(30);
/// An energy counter that moves less often than this cannot stand in for power.
const COARSEST_COUNTER: Duration = Duration::from_secs(300);

/// What a meter says of the whole node at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sample {
    pub power: Option<Watts>,
    /// A counter.
    pub energy: Option<Microjoules>,
}

/// The outcome of one request: how long before the span's end it came, and a sample if it gave one.
pub type Outcome = (Duration, Option<Sample>);

/// Each power holds until the next. Where the meter counts energy too, that has the last word: what
/// sampled power has missed is made up over the time that follows.
#[derive(Debug)]
pub struct Integrator {
    /// How long a sample holds.
    patience: Duration,
    ceiling: Watts,
    /// The power in force, and how much longer it holds.
    held: Option<(Watts, Duration)>,
    highest: Option<f64>,
    last_was_a_leap: bool,
    counter: Counter,
    /// Joules that the counter has shown and that are not handed out, from its first move on.
    owed: Option<f64>,
    /// Joules to make up, and at how many watts.
    steering: (f64, f64),
    rejected: u64,
}

impl Integrator {
    pub fn new(patience: Duration, ceiling: Watts) -> Self {
        Self {
            patience,
            ceiling,
            held: None,
            highest: None,
            last_was_a_leap: false,
            counter: Counter::default(),
            owed: None,
            steering: (0.0, 0.0),
            rejected: 0,
        }
    }

    /// The energy of a span, if the meter covered it. `outcomes` are oldest first.
    pub fn advance(&mut self, elapsed: Duration, outcomes: &[Outcome]) -> Option<Microjoules> {
        let (mut left, mut joules, mut uncovered) = (elapsed, 0.0, Duration::ZERO);
        for (ago, sample) in outcomes
            .iter()
            .map(|(ago, sample)| (*ago, Some(sample)))
            .chain([(Duration::ZERO, None)])
        {
            let part = left.saturating_sub(ago);
            left -= part;
            match self.run(part) {
                Some(energy) => joules += energy,
                None => uncovered += part,
            }
            match sample {
                Some(Some(sample)) => self.take(sample),
                Some(None) => self.lose_track(),
                None => {}
            }
        }
        let (power, _) = self.held.filter(|_| uncovered <= self.patience)?;
        Some(Microjoules::from_joules(joules) + power.over(uncovered))
    }

    /// The readings refused as impossible since the last call.
    pub fn take_rejected(&mut self) -> u64 {
        std::mem::take(&mut self.rejected)
    }

    fn run(&mut self, time: Duration) -> Option<f64> {
        self.counter.wait(time);
        let (power, holds) = self.held?;
        let Some(holds) = holds.checked_sub(time) else {
            self.lose_track();
            return None;
        };
        self.held = Some((power, holds));
        let (due, rate) = &mut self.steering;
        let sampled = power.0 * time.as_secs_f64();
        let extra = due.abs().min(*rate * time.as_secs_f64()).copysign(*due).max(-sampled);
        *due -= extra;
        self.owed = self.owed.map(|owed| owed - sampled - extra);
        Some(sampled + extra)
    }

    /// Another source covers the time to come, so the counter must not bring it back.
    fn lose_track(&mut self) {
        (self.held, self.owed) = (None, None);
    }

    fn take(&mut self, sample: &Sample) {
        if let Some(energy) = sample.energy {
            self.take_energy(energy, sample.power.is_none_or(|power| power == Watts(0.0)));
        }
        match sample.power {
            Some(power) if self.is_possible(power) => self.held = Some((power, self.patience)),
            Some(_) => self.rejected += 1,
            None => {}
        }
    }

    /// A leap far above all that went before is believed when a second reading agrees.
    fn is_possible(&mut self, Watts(watts): Watts) -> bool {
        if !(1.0..=self.ceiling.0).contains(&watts) {
            return false;
        }
        let is_a_leap = self.highest.is_some_and(|highest| watts > 4.0 * highest + 500.0);
        self.last_was_a_leap = is_a_leap && !self.last_was_a_leap;
        if !self.last_was_a_leap {
            self.highest = Some(self.highest.unwrap_or(0.0).max(watts));
        }
        !self.last_was_a_leap
    }

    fn take_energy(&mut self, reading: Microjoules, stands_in_for_power: bool) {
        let period = self.counter.still();
        let rise = match self.counter.read(reading, Limits { range: None, sustained: self.ceiling })
        {
            Step::Advanced(Microjoules::ZERO) => return,
            Step::Advanced(rise) => rise,
            _ => return self.owed = None,
        };
        // A coarse counter is exact only as it moves, so its first move is where we begin.
        let Some(owed) = self.owed.replace(0.0) else { return };
        if rise > self.ceiling.over(period) {
            self.rejected += 1;
            return;
        }
        let owed = if self.held.is_some() { owed + rise.joules() } else { 0.0 };
        self.owed = Some(owed);
        self.steering = (owed, owed.abs() / period.max(STEERING).as_secs_f64());
        if stands_in_for_power && period <= COARSEST_COUNTER {
            self.held = Some((rise.per(period), self.patience + 2 * period));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TICK: Duration = Duration::from_secs(5);

    fn integrator() -> Integrator {
        Integrator::new(Duration::from_secs(30), Watts(50_000.0))
    }

    fn power(watts: f64) -> Option<Sample> {
        Some(Sample { power: Some(Watts(watts)), energy: None })
    }

    fn tick(integrator: &mut Integrator, sample: Option<Sample>) -> Option<f64> {
        integrator.advance(TICK, &[(Duration::ZERO, sample)]).map(Microjoules::joules)
    }

    #[test]
    fn each_power_holds_until_the_next() {
        let mut meter = integrator();
        assert_eq!(meter.advance(TICK, &[]), None);
        assert_eq!(tick(&mut meter, power(100.0)), Some(500.0));
        let outcomes =
            [(Duration::from_secs(4), power(200.0)), (Duration::from_secs(1), power(300.0))];
        assert_eq!(meter.advance(TICK, &outcomes), Some(Microjoules::from_joules(1000.0)));
    }

    #[test]
    fn a_failure_or_a_long_silence_gives_no_energy() {
        let mut meter = integrator();
        tick(&mut meter, power(100.0));
        assert_eq!(tick(&mut meter, None), None);
        tick(&mut meter, power(100.0));
        let covered = (0..20).filter(|_| meter.advance(TICK, &[]).is_some()).count();
        assert_eq!(covered, 6);
    }

    #[test]
    fn one_sample_does_not_cover_the_time_that_the_exporter_was_down() {
        let outcomes = [(Duration::ZERO, power(100.0))];
        assert_eq!(integrator().advance(Duration::from_secs(300), &outcomes), None);
    }

    #[test]
    fn impossible_readings_are_counted_and_not_used() {
        let mut meter = integrator();
        for watts in [200.0, 0.0, -5.0, f64::NAN, 65_535.0, 9000.0, 200.0, 9000.0, 9000.0] {
            assert_eq!(tick(&mut meter, power(watts)), Some(1000.0), "{watts}");
        }
        assert_eq!(meter.take_rejected(), 6);
        assert_eq!(tick(&mut meter, power(9000.0)), Some(45_000.0));
    }

    /// The mean power over two hours, after one of settling, for a node that draws 400 W.
    fn with_counter(sampled: Option<f64>, resolution: f64, reset_at: u32) -> f64 {
        let mut meter = integrator();
        let energies = (0..2160).map(|n| {
            let joules = if n < reset_at {
                1e9 + f64::from(n) * 2000.0
            } else {
                f64::from(n - reset_at) * 2000.0
            };
            let energy = Some(Microjoules::from_joules((joules / resolution).floor() * resolution));
            tick(&mut meter, Some(Sample { power: sampled.map(Watts), energy }))
        });
        energies.collect::<Vec<_>>()[720..].iter().map(|joules| joules.unwrap()).sum::<f64>()
            / 7200.0
    }

    #[test]
    fn an_energy_counter_has_the_last_word() {
        for (sampled, resolution, reset_at) in [
            (Some(300.0), 1.0, u32::MAX),
            (Some(450.0), 360_000.0, u32::MAX),
            (None, 1.0, u32::MAX),
            (None, 3600.0, u32::MAX),
            (Some(0.0), 1.0, u32::MAX),
            (Some(380.0), 1.0, 1000),
            (None, 1.0, 1000),
        ] {
            let watts = with_counter(sampled, resolution, reset_at);
            assert!(
                (watts / 400.0 - 1.0).abs() < 0.002,
                "{sampled:?} {resolution} {reset_at}: {watts}"
            );
        }
    }

    #[test]
    fn a_counter_does_not_bring_back_the_time_of_an_outage() {
        let mut meter = integrator();
        let booked = (0..200).filter_map(|n| {
            let energy = Some(Microjoules::from_joules(f64::from(n) * 2000.0));
            tick(
                &mut meter,
                (!(50..100).contains(&n)).then_some(Sample { power: Some(Watts(400.0)), energy }),
            )
        });
        assert_eq!(booked.sum::<f64>(), 150.0 * 2000.0);
    }
}
