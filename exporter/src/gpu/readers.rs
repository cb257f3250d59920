//! Reads each GPU on a thread of its own, so that a call that hangs holds up nothing else.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};
use tracing::{info, warn};

use super::board::{Board, Probe, Sample};
use super::local_jobs::LocalJobs;
use super::sampler::{Reading, Sampler};
use crate::system::since_boot;

const LONGEST_SEARCH_PAUSE: Duration = Duration::from_secs(60);
/// The counter moves this often, so asking more often is of use only for a moment.
const LEAST_SPACING: Duration = Duration::from_millis(100);
const BURST: u32 = 10;
const STALE_AFTER: Duration = Duration::from_secs(15);
const MAX_UNCOLLECTED: usize = 4096;

/// What the threads have read. The lock is never held across a call to the hardware.
pub struct Readers {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
pub struct State {
    /// In the vendors' order.
    pub slots: Vec<Slot>,
    pub search: Search,
    pub local_jobs: LocalJobs,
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
    /// Each with the local jobs that used the board since the sample before.
    pub uncollected: Vec<(Sample, Vec<u64>)>,
    /// Whether a job holds the board, which makes its utilisation worth following.
    pub held: bool,
    added: Duration,
    wanted: bool,
    latest: Option<Result<Reading, String>>,
}

impl State {
    pub fn boards(&self) -> Vec<Option<Arc<Board>>> {
        self.slots.iter().map(|slot| slot.board.clone()).collect()
    }
}

impl Slot {
    /// The last reading while it is fresh, or why there is none.
    pub fn reading(&self) -> Result<Reading, &str> {
        match &self.latest {
            Some(Ok(reading)) if since_boot() < reading.sample.at + STALE_AFTER => Ok(*reading),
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
    pub fn new(local_jobs: LocalJobs) -> Arc<Self> {
        let state = Mutex::new(State { local_jobs, ..State::default() });
        Arc::new(Self { state, changed: Condvar::new() })
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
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
                pause = (pause * 2).min(LONGEST_SEARCH_PAUSE);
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
        let (mut local_jobs, mut users) = (LocalJobs::default(), Vec::new());
        loop {
            let users_before = std::mem::replace(&mut users, local_jobs.using(sampler.probe()));
            if wanted || users != users_before || sampler.is_due() {
                let described = sampler.describe_if_due().map(|board| {
                    board.map(|board| self.state().slots[index].board = Some(Arc::new(board)))
                });
                self.publish(index, described.and_then(|_| sampler.full()), users_before);
                paid_until = paid_until.max(since_boot()) + LEAST_SPACING;
                thread::sleep(paid_until.saturating_sub(since_boot() + LEAST_SPACING * BURST));
            } else if let Some(reading) = sampler.between() {
                self.publish(index, Ok(reading), users_before);
            }
            let mut state = self.state();
            let pause = sampler.pause(state.slots[index].held, !state.local_jobs.is_empty());
            let idle = |state: &mut State| !state.closed && !state.slots[index].wanted;
            self.changed.wait_while_for(&mut state, idle, pause);
            if state.closed {
                return;
            }
            wanted = std::mem::take(&mut state.slots[index].wanted);
            local_jobs = state.local_jobs.clone();
        }
    }

    fn publish(&self, index: usize, reading: anyhow::Result<Reading>, users: Vec<u64>) {
        let reading = reading.map_err(|error| error.to_string());
        let mut state = self.state();
        let slot = &mut state.slots[index];
        if let Ok(Reading { sample, .. }) = reading
            && slot.uncollected.len() < MAX_UNCOLLECTED
        {
            slot.uncollected.push((sample, users));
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
