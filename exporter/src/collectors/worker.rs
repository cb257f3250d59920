//! Runs one collector on its thread, with one reading in flight.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rustix::thread::CapabilitySet;
use tracing::warn;

use super::Job;
use crate::finding::{Finding, Status};

/// A reading that has taken this long is hung, and the one before it is no longer shown.
const HUNG_AFTER: Duration = Duration::from_secs(5);

pub(super) trait Collector: Send + 'static {
    type Output;
    const NAME: &str;
    /// Whether [`Collector::attend`] has work to do.
    const ATTENDS: bool = false;

    fn capabilities(&self) -> CapabilitySet {
        CapabilitySet::empty()
    }

    /// Called after each tick.
    fn attend(&mut self, _jobs: &[Job]) {}

    fn read(&mut self, jobs: &[Job]) -> (Self::Output, Finding);
}

pub(super) struct Reading<T> {
    pub output: T,
    pub finding: Finding,
    name: &'static str,
    took: Duration,
}

impl<T> Reading<T> {
    pub fn health(&self) -> (&'static str, bool, Duration) {
        (self.name, self.finding.status == Status::Found, self.took)
    }
}

type Work = Box<dyn FnOnce() + Send>;

pub(super) struct Worker<T> {
    pub capabilities: CapabilitySet,
    name: &'static str,
    attends: bool,
    desk: Arc<Desk<T>>,
    /// Until it is started.
    work: Mutex<Option<Work>>,
}

struct Desk<T> {
    state: Mutex<State<T>>,
    changed: Condvar,
}

struct State<T> {
    jobs: Arc<[Job]>,
    ticked: bool,
    /// When the reading in flight was asked for.
    asked: Option<Instant>,
    latest: Option<Arc<Reading<T>>>,
}

impl<T: Default + Send + Sync + 'static> Worker<T> {
    pub fn new<C: Collector<Output = T>>(collector: C) -> Self {
        let state = State { jobs: Arc::new([]), ticked: false, asked: None, latest: None };
        let desk = Arc::new(Desk { state: Mutex::new(state), changed: Condvar::new() });
        let (capabilities, theirs) = (collector.capabilities(), desk.clone());
        let work: Work = Box::new(move || theirs.serve(collector));
        Self { capabilities, name: C::NAME, attends: C::ATTENDS, desk, work: Some(work).into() }
    }

    pub fn start(&self) {
        let work = self.work.lock().take();
        let spawned = work.map(|work| thread::Builder::new().name(self.name.into()).spawn(work));
        if let Some(Err(error)) = spawned {
            warn!("cannot start the {} collector: {error}", self.name);
        }
        self.ask();
    }

    pub fn follow(&self, jobs: &Arc<[Job]>) {
        let mut state = self.desk.state.lock();
        (state.jobs, state.ticked) = (jobs.clone(), self.attends);
        if self.attends {
            self.desk.changed.notify_all();
        }
    }

    /// False if a reading was in flight already, which is then not worth waiting for.
    pub fn ask(&self) -> bool {
        let mut state = self.desk.state.lock();
        let idle = state.asked.is_none();
        state.asked.get_or_insert_with(Instant::now);
        self.desk.changed.notify_all();
        idle
    }

    /// The latest reading, after waiting until `deadline` for the one in flight.
    pub fn reading(&self, deadline: Option<Instant>) -> Arc<Reading<T>> {
        let mut state = self.desk.state.lock();
        if let Some(deadline) = deadline {
            self.desk.changed.wait_while_until(&mut state, |state| state.asked.is_some(), deadline);
        }
        let took = state.asked.map(|asked| asked.elapsed()).unwrap_or_default();
        state.latest.clone().filter(|_| took < HUNG_AFTER).unwrap_or_else(|| {
            let cure = "look for a hung device or process in the kernel's log";
            let finding = Finding::broken(self.name, "a reading has not come back", cure);
            Arc::new(Reading { output: T::default(), finding, name: self.name, took })
        })
    }
}

impl<T> Desk<T> {
    fn serve<C: Collector<Output = T>>(&self, mut collector: C) {
        // `doctor` keeps root, and must still meet the refusals that the daemon would.
        if let Ok(mut held) = rustix::thread::capabilities(None) {
            held.effective &= collector.capabilities() | CapabilitySet::DAC_READ_SEARCH;
            let _ = rustix::thread::set_capabilities(None, held);
        }
        let mut status = Status::Found;
        loop {
            let mut state = self.state.lock();
            self.changed.wait_while(&mut state, |state| !state.ticked && state.asked.is_none());
            let (jobs, asked) = (state.jobs.clone(), state.asked);
            let ticked = std::mem::take(&mut state.ticked);
            drop(state);
            if ticked {
                collector.attend(&jobs);
            }
            let Some(asked) = asked else { continue };
            let (output, finding) = collector.read(&jobs);
            if std::mem::replace(&mut status, finding.status.clone()) != status
                && let Status::Absent { cure } | Status::Broken { cure } = &status
            {
                warn!(collector = C::NAME, "{}; {cure}", finding.detail);
            }
            let reading = Reading { output, finding, name: C::NAME, took: asked.elapsed() };
            let mut state = self.state.lock();
            (state.latest, state.asked) = (Some(Arc::new(reading)), None);
            self.changed.notify_all();
        }
    }
}
