//! Turns one board's samples into the energy between them.

use std::time::Duration;

use joulebook_common::energy::{Microjoules, Watts};
use joulebook_common::source::Source;
use serde::{Deserialize, Serialize};

use super::board::{Kind, MAX_POWER, Sample};

/// Power and utilisation say nothing about a longer gap between two samples.
const MAX_SAMPLED_GAP: Duration = Duration::from_secs(15);
/// A counter that was away for less than this makes up for what integration missed meanwhile.
const MAX_CORRECTED_OUTAGE: Duration = Duration::from_secs(60);
/// A counter may be this much further on than its samples' times explain.
const SLACK: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interval {
    pub start: Duration,
    pub end: Duration,
    pub energy: Microjoules,
    pub source: Source,
    pub utilization: Option<f64>,
    pub dies: u8,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    First,
    Measured(Interval),
    Unresolved(Duration),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Integrator {
    last: Option<Sample>,
    baseline: Option<Baseline>,
}

/// The counter's last value, and the energy that power samples have accounted for since.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Baseline {
    at: Duration,
    counter: Microjoules,
    integrated: Microjoules,
}

impl Integrator {
    pub fn read_until(&self) -> Option<Duration> {
        self.last.map(|sample| sample.at)
    }

    pub fn step(&mut self, sample: Sample, kind: Kind) -> Step {
        let counted = self.counted(sample);
        if let Some(counter) = sample.counter {
            self.baseline =
                Some(Baseline { at: sample.at, counter, integrated: Microjoules::ZERO });
        }
        let Some(last) = self.last.replace(sample) else { return Step::First };
        let time = sample.at.saturating_sub(last.at);
        let sampled = time <= MAX_SAMPLED_GAP;
        let (energy, source) = match (counted, last.power.zip(sample.power)) {
            (Some(energy), _) => (energy, kind.counter_source),
            (None, Some((before, now))) if sampled => {
                let energy = Watts((before.0 + now.0) / 2.0).over(time);
                if let Some(baseline) = self.baseline.as_mut().filter(|_| sample.counter.is_none())
                {
                    baseline.integrated += energy;
                }
                (energy, kind.power_source)
            }
            _ => return Step::Unresolved(time),
        };
        Step::Measured(Interval {
            start: last.at,
            end: last.at + time,
            energy,
            source,
            utilization: sample.utilization.filter(|_| sampled),
            dies: kind.dies,
        })
    }

    fn counted(&self, sample: Sample) -> Option<Microjoules> {
        let (baseline, counter) = self.baseline.zip(sample.counter)?;
        let time = sample.at.saturating_sub(baseline.at);
        if baseline.integrated > Microjoules::ZERO && time > MAX_CORRECTED_OUTAGE {
            return None;
        }
        let (energy, most) = if counter >= baseline.counter {
            (counter.saturating_sub(baseline.counter), MAX_POWER.over(time + SLACK))
        } else {
            // The counter starts again with the driver. Zero is also what a glitch reads.
            (Some(counter).filter(|&counter| counter > Microjoules::ZERO)?, MAX_POWER.over(time))
        };
        (energy <= most).then(|| energy.saturating_sub(baseline.integrated))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KIND: Kind =
        Kind { counter_source: Source::Nvml, power_source: Source::NvmlPower, dies: 1 };

    /// The joules and source of each step after the first, for samples at 100 W.
    fn steps(samples: &[(u64, Option<f64>)]) -> Vec<Option<(f64, Source)>> {
        let mut integrator = Integrator::default();
        let steps = samples.iter().map(|&(seconds, joules)| {
            let (at, counter) =
                (Duration::from_secs(seconds), joules.map(Microjoules::from_joules));
            let sample = Sample { at, counter, power: Some(Watts(100.0)), utilization: None };
            match integrator.step(sample, KIND) {
                Step::Measured(interval) => Some((interval.energy.joules(), interval.source)),
                _ => None,
            }
        });
        steps.skip(1).collect()
    }

    #[test]
    fn a_counter_spans_any_gap_and_power_does_not() {
        assert_eq!(steps(&[(0, Some(7.0)), (900, Some(507.0))]), [Some((500.0, Source::Nvml))]);
        assert_eq!(
            steps(&[(0, None), (2, None), (900, None)]),
            [Some((200.0, Source::NvmlPower)), None]
        );
    }

    #[test]
    fn a_counter_that_returns_is_not_counted_twice() {
        assert_eq!(
            steps(&[(0, Some(0.0)), (5, None), (10, Some(1300.0))]),
            [Some((500.0, Source::NvmlPower)), Some((800.0, Source::Nvml))]
        );
    }

    #[test]
    fn integrated_power_follows_a_real_h100s_counter() {
        let recording = include_str!("../../../tests/fixtures/gpu/h100_bursty_120s.csv");
        let numbers = |row: &str| row.split(',').map(|n| n.parse().unwrap()).collect::<Vec<f64>>();
        let (mut integrator, mut integrated, mut counted) = (Integrator::default(), 0.0, 0.0);
        // Every third row is a little rarer than the sampler's period.
        for row in recording.lines().skip(1).step_by(3).map(numbers) {
            let (at, power) = (Duration::from_secs_f64(row[0]), Some(Watts(row[1])));
            if let Step::Measured(interval) =
                integrator.step(Sample { at, power, ..Sample::default() }, KIND)
            {
                integrated += interval.energy.joules();
            }
            counted = row[2];
        }
        assert!((integrated / counted - 1.0).abs() < 0.01, "{integrated} J, not {counted} J");
    }

    #[test]
    fn a_reloaded_driver_counts_from_zero() {
        assert_eq!(steps(&[(0, Some(9e6)), (30, Some(40.0))]), [Some((40.0, Source::Nvml))]);
    }

    #[test]
    fn an_impossible_counter_is_replaced_by_power() {
        for glitch in [0.0, 8e6, 1e13] {
            let steps = steps(&[(0, Some(9e6)), (5, Some(glitch)), (10, Some(9e6 + 1000.0))]);
            assert_eq!(steps, [Some((500.0, Source::NvmlPower)); 2], "{glitch}");
        }
    }
}
