//! Reads each GPU on a thread of its own, so that a call that hangs holds up nothing else.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use joulebook_common::energy::Watts;
use tracing::{info, warn};

use super::board::{Board, Memory, Probe, Sample, since_boot};

/// Reading the energy counter costs 4 ms of CPU; the other calls cost a fifteenth of that.
const COUNTER_PERIOD: Duration = Duration::from_secs(5);
const UTILIZATION_PERIOD: Duration = Duration::from_secs(1);
/// For a GPU without a working counter.
const POWER_PERIOD: Duration = Duration::from_millis(250);
/// MIG devices come and go.
const DESCRIBE_PERIOD: Duration = Duration::from_secs(60);
/// The counter moves this often, so asking more often is of use only for a moment.
const LEAST_SPACING: Duration = Duration::from_millis(100);
const BURST: u32 = 10;
const STALE_AFTER: Duration = Duration::from_secs(15);
const MAX_UNCOLLECTED: usize = 4096;
const MAX_POWER: Watts = Watts(10_000.0);

/// What the threads have read. The lock is never held across a call to the hardware.
#[derive(Default)]
pub struct Readers {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
pub struct State {
    /// In the vendors' order.
    pub slots: Vec<Slot>,
    pub search: Search,
    closed: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Search {
    #[default]
    Running,
    Failed(String),
    Done,
}

#[derive(Default)]
pub struct Slot {
    pub board: Option<Arc<Board>>,
    pub uncollected: Vec<Sample>,
    /// Whether a job holds the board, which makes its utilisation worth following.
    pub held: bool,
    added: Duration,
    wanted: bool,
    latest: Option<Result<(Sample, Option<Memory>), String>>,
}

impl Slot {
    /// The last reading while it is fresh, or why there is none.
    pub fn reading(&self) -> Result<(Sample, Option<Memory>), &str> {
        match &self.latest {
            Some(Ok(reading)) if since_boot() < reading.0.at + STALE_AFTER => Ok(*reading),
            Some(Err(error)) => Err(error),
            _ => Err("the driver does not answer"),
        }
    }

    /// Whether its first reading may still be on its way.
    pub fn is_new(&self) -> bool {
        self.latest.is_none() && since_boot() < self.added + STALE_AFTER
    }
}

impl Readers {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `search` on a thread, again and again while it fails, and reads what it finds.
    pub fn start(
        self: &Arc<Self>,
        known: Vec<Box<dyn Probe>>,
        search: impl Fn() -> Result<Vec<Box<dyn Probe>>, String> + Send + 'static,
    ) {
        self.add(known);
        let readers = Arc::clone(self);
        spawn("gpu-search", move || {
            let mut pause = Duration::from_secs(1);
            while !readers.state().closed {
                match search() {
                    Ok(probes) => {
                        readers.add(probes);
                        readers.state().search = Search::Done;
                        return;
                    }
                    Err(error) => {
                        let failed = Search::Failed(error.clone());
                        if std::mem::replace(&mut readers.state().search, failed.clone()) != failed
                        {
                            warn!(error, "cannot list the GPUs; will keep trying");
                        }
                    }
                }
                thread::sleep(pause);
                pause = (pause * 2).min(DESCRIBE_PERIOD);
            }
        });
    }

    fn add(self: &Arc<Self>, probes: Vec<Box<dyn Probe>>) {
        let mut state = self.state();
        for probe in probes {
            let (readers, index) = (Arc::clone(self), state.slots.len());
            state.slots.push(Slot { added: since_boot(), ..Slot::default() });
            spawn(&format!("gpu-{index}"), move || readers.follow(index, probe));
        }
    }

    /// Has the chosen boards read now.
    pub fn hurry(&self, chosen: impl Fn(&Board) -> bool) {
        for slot in &mut self.state().slots {
            slot.wanted |= slot.board.as_deref().is_some_and(&chosen);
        }
        self.changed.notify_all();
    }

    pub fn close(&self) {
        self.state().closed = true;
        self.changed.notify_all();
    }

    fn follow(&self, index: usize, probe: Box<dyn Probe>) {
        let mut sampler = Sampler::new(probe);
        let (mut wanted, mut paid_until) = (true, Duration::ZERO);
        loop {
            if wanted || since_boot() >= sampler.next_full {
                match sampler.describe_if_due() {
                    Ok(board) => {
                        if let Some(board) = board {
                            self.state().slots[index].board = Some(Arc::new(board));
                        }
                        self.publish(index, sampler.full());
                    }
                    Err(error) => self.publish(index, Err(error)),
                }
                sampler.next_full = since_boot() + COUNTER_PERIOD;
                paid_until = paid_until.max(since_boot()) + LEAST_SPACING;
                thread::sleep(paid_until.saturating_sub(since_boot() + LEAST_SPACING * BURST));
            } else if let Some(sample) = sampler.between() {
                self.publish(index, Ok((sample, sampler.memory)));
            }
            let state = self.state();
            let pause = sampler.pause(state.slots[index].held);
            let idle = |state: &mut State| !state.closed && !state.slots[index].wanted;
            let waited = self.changed.wait_timeout_while(state, pause, idle);
            let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
            if state.closed {
                return;
            }
            wanted = std::mem::take(&mut state.slots[index].wanted);
        }
    }

    fn publish(&self, index: usize, reading: anyhow::Result<(Sample, Option<Memory>)>) {
        let reading = reading.map_err(|error| error.to_string());
        let mut state = self.state();
        let slot = &mut state.slots[index];
        if let Ok((sample, _)) = reading
            && slot.uncollected.len() < MAX_UNCOLLECTED
        {
            slot.uncollected.push(sample);
        }
        let failed_before = matches!(slot.latest.replace(reading.clone()), Some(Err(_)));
        drop(state);
        match reading {
            Err(error) if !failed_before => warn!(gpu = index, error, "cannot read a GPU"),
            Ok(_) if failed_before => info!(gpu = index, "a GPU answers again"),
            _ => {}
        }
    }
}

pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) {
    if let Err(error) = thread::Builder::new().name(name.to_owned()).spawn(work) {
        warn!(name, %error, "cannot start a thread");
    }
}

/// Decides which calls to make, from what the GPU answered last.
struct Sampler {
    probe: Box<dyn Probe>,
    next_description: Duration,
    next_full: Duration,
    integrating: bool,
    utilizations: Vec<f64>,
    memory: Option<Memory>,
}

impl Sampler {
    fn new(probe: Box<dyn Probe>) -> Self {
        Self {
            probe,
            next_description: Duration::ZERO,
            next_full: Duration::ZERO,
            integrating: false,
            utilizations: Vec::new(),
            memory: None,
        }
    }

    fn describe_if_due(&mut self) -> anyhow::Result<Option<Board>> {
        self.integrating = false;
        if since_boot() < self.next_description {
            return Ok(None);
        }
        let board = self.probe.describe()?;
        self.next_description = since_boot() + DESCRIBE_PERIOD;
        Ok(Some(board))
    }

    fn full(&mut self) -> anyhow::Result<(Sample, Option<Memory>)> {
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
        Ok((Sample { at, counter, power, utilization: self.mean_utilization() }, self.memory))
    }

    fn between(&mut self) -> Option<Sample> {
        if !self.integrating {
            self.utilizations.extend(self.probe.utilization());
            return None;
        }
        let (power, at) = (Some(self.power().ok()?), since_boot());
        Some(Sample { at, counter: None, power, utilization: self.mean_utilization() })
    }

    fn power(&self) -> anyhow::Result<Watts> {
        let power = self.probe.power()?;
        anyhow::ensure!(power <= MAX_POWER, "it reports an impossible {} W", power.0);
        Ok(power)
    }

    fn mean_utilization(&mut self) -> Option<f64> {
        self.utilizations.extend(self.probe.utilization());
        let count = self.utilizations.len();
        (count > 0).then(|| self.utilizations.drain(..).sum::<f64>() / count as f64)
    }

    fn pause(&self, held: bool) -> Duration {
        let period = match (self.integrating, held) {
            (true, _) => POWER_PERIOD,
            (false, true) => UTILIZATION_PERIOD,
            (false, false) => COUNTER_PERIOD,
        };
        period.min(self.next_full.saturating_sub(since_boot()))
    }
}
