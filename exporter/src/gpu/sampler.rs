//! Decides which calls to make of a GPU, and how often, from what it answered last.

use std::time::Duration;

use joulebook_common::energy::{Microjoules, Watts};

use super::board::{Board, MAX_POWER, Memory, Probe, Sample};
use crate::system::since_boot;

/// Reading the energy counter costs 4 ms of CPU; each other call costs a fifteenth of that.
const COUNTER_PERIOD: Duration = Duration::from_secs(5);
const UTILIZATION_PERIOD: Duration = Duration::from_secs(1);
/// For the power of a GPU without a working counter, and for the processes of local jobs.
const SHORT_PERIOD: Duration = Duration::from_millis(250);
/// MIG devices come and go.
const DESCRIBE_PERIOD: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug)]
pub struct Reading {
    pub sample: Sample,
    pub memory: Option<Memory>,
}

pub struct Sampler {
    probe: Box<dyn Probe>,
    next_description: Duration,
    next_full: Duration,
    integrating: bool,
    utilizations: Vec<f64>,
    memory: Option<Memory>,
}

impl Sampler {
    pub fn new(probe: Box<dyn Probe>) -> Self {
        Self {
            probe,
            next_description: Duration::ZERO,
            next_full: Duration::ZERO,
            integrating: false,
            utilizations: Vec::new(),
            memory: None,
        }
    }

    pub fn probe(&self) -> &dyn Probe {
        &*self.probe
    }

    pub fn is_due(&self) -> bool {
        since_boot() >= self.next_full
    }

    /// Precedes each full reading.
    pub fn describe_if_due(&mut self) -> anyhow::Result<Option<Board>> {
        (self.integrating, self.next_full) = (false, since_boot() + COUNTER_PERIOD);
        if since_boot() < self.next_description {
            return Ok(None);
        }
        let board = self.probe.describe()?;
        self.next_description = since_boot() + DESCRIBE_PERIOD;
        Ok(Some(board))
    }

    /// Tries every field, since each may start or stop working at any time.
    pub fn full(&mut self) -> anyhow::Result<Reading> {
        let (counter, at) = (self.probe.energy(), since_boot());
        let (counter, power) = match (counter, self.power()) {
            (Err(_), Err(error)) => {
                self.next_description = Duration::ZERO;
                self.utilizations.clear();
                return Err(error);
            }
            (counter, power) => (counter.ok(), power.ok()),
        };
        self.integrating = counter.is_none();
        self.memory = self.probe.memory();
        Ok(self.reading(at, counter, power))
    }

    /// The cheap calls between two full readings.
    pub fn between(&mut self) -> Option<Reading> {
        if !self.integrating {
            self.utilizations.extend(self.probe.utilization());
            return None;
        }
        let power = self.power().ok()?;
        Some(self.reading(since_boot(), None, Some(power)))
    }

    pub fn pause(&self, held: bool, local_jobs: bool) -> Duration {
        let period = match (self.integrating || local_jobs, held) {
            (true, _) => SHORT_PERIOD,
            (false, true) => UTILIZATION_PERIOD,
            (false, false) => COUNTER_PERIOD,
        };
        period.min(self.next_full.saturating_sub(since_boot()))
    }

    fn power(&self) -> anyhow::Result<Watts> {
        let power = self.probe.power()?;
        anyhow::ensure!(power <= MAX_POWER, "it reports an impossible {} W", power.0);
        Ok(power)
    }

    fn reading(
        &mut self,
        at: Duration,
        counter: Option<Microjoules>,
        power: Option<Watts>,
    ) -> Reading {
        self.utilizations.extend(self.probe.utilization());
        let count = self.utilizations.len();
        let utilization =
            (count > 0).then(|| self.utilizations.drain(..).sum::<f64>() / count as f64);
        Reading { sample: Sample { at, counter, power, utilization }, memory: self.memory }
    }
}
