//! The node's books: who pays for each tick's energy. Readings and times come in; there is no I/O.

mod floor;
mod offer;
mod run;
mod share;
#[cfg(test)]
mod tests;
mod unmetered;

use std::collections::BTreeMap;
use std::time::Duration;

use joulebook_common::energy::{Microjoules, Watts};
use joulebook_common::series::Account;
use joulebook_common::source::Source;
use serde::{Deserialize, Serialize};

pub use floor::{Basis, Floor};
pub use offer::DEFAULT_MAX_FINISHED;
pub use run::{Ending, Run, RunKey, RunName, Spent};
pub use share::{COARSEST_STEP, Hold, NodeUsage, RunUsage};

use crate::meters::HostEnergy;
use floor::FloorLearner;
use share::Sharer;
use unmetered::Unmetered;

/// Milliseconds since 1970 on the wall clock, which may step. Durations never come from it.
pub type UnixMillis = i64;

/// What happened on the node since the tick before.
#[derive(Clone, Debug)]
pub struct Tick<'a> {
    pub now: UnixMillis,
    pub elapsed: Duration,
    /// `None` if no meter can tell this tick's energy.
    pub energy: Option<HostEnergy>,
    /// The floor that the operator set, if any.
    pub configured_floor: Option<Watts>,
    /// The floor to assume until one is learned.
    pub modelled_floor: Watts,
    pub node: NodeUsage,
    pub runs: &'a [RunUsage],
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ledger {
    epoch: UnixMillis,
    now: UnixMillis,
    next_key: RunKey,
    /// In the order of their keys.
    runs: Vec<Run>,
    accounts: BTreeMap<(Account, Source), Microjoules>,
    accounted: BTreeMap<Source, Duration>,
    unresolved: Duration,
    dropped_runs: u64,
    floor: Option<Floor>,
    learner: FloorLearner,
    sharer: Sharer,
    unmetered: Option<Unmetered>,
}

impl Ledger {
    /// Empty books whose epoch is `now`.
    pub fn new(now: UnixMillis) -> Self {
        Self { epoch: now, now, ..Self::default() }
    }

    /// Books for a new epoch, when these may be older than what was last served. Finished runs
    /// stay on offer, since their values can no longer have changed.
    pub fn into_new_epoch(mut self, now: UnixMillis) -> Self {
        self.runs.retain(Run::is_final);
        let epoch = if now == self.epoch { now + 1 } else { now };
        Self { next_key: self.next_key, runs: self.runs, learner: self.learner, ..Self::new(epoch) }
    }

    /// Opens a run's counters. It is charged from the first tick that lists its key.
    pub fn begin(&mut self, name: RunName, started: UnixMillis) -> RunKey {
        let key = self.next_key;
        self.next_key += 1;
        self.runs.push(Run::new(key, name, self.epoch, started));
        key
    }

    pub fn tick(&mut self, tick: &Tick) {
        self.now = tick.now;
        for usage in tick.runs {
            if let Some(run) = self.open_run(usage.key) {
                run.count(usage);
                if let Some(energy) = &tick.energy {
                    run.charge(energy.source, Microjoules::ZERO, usage.present.min(tick.elapsed));
                }
            }
        }
        let Some(energy) = &tick.energy else {
            return self.skip(tick.elapsed);
        };
        self.learner.observe(energy, tick.elapsed, &tick.node);
        let floor = self.learner.floor(energy.source, tick.configured_floor, tick.modelled_floor);
        self.floor = Some(floor);
        *self.accounted.entry(energy.source).or_default() += tick.elapsed;

        for account in [Account::Jobs, Account::Idle, Account::System] {
            self.credit(account, energy.source, Microjoules::ZERO);
        }
        let moved = energy.total > Microjoules::ZERO;
        if moved && self.unmetered.is_none() {
            return self.share(energy, floor, tick);
        }
        let mut waiting = self.unmetered.take().unwrap_or_default();
        waiting.add(tick);
        if moved || waiting.is_overdue() {
            let node = NodeUsage { busy: waiting.busy, ..tick.node };
            let whole = Tick { elapsed: waiting.elapsed, node, runs: &waiting.runs, ..*tick };
            self.share(energy, floor, &whole);
        } else {
            self.unmetered = Some(waiting);
        }
    }

    fn share(&mut self, energy: &HostEnergy, floor: Floor, tick: &Tick) {
        let shares = self.sharer.share(energy, floor, tick.elapsed, &tick.node, tick.runs);
        self.credit(Account::Idle, energy.source, shares.idle);
        self.credit(Account::System, energy.source, shares.system);
        for (usage, share) in tick.runs.iter().zip(shares.runs) {
            self.charge(usage.key, energy.source, share);
        }
    }

    /// Notes time for which there are no readings.
    pub fn skip(&mut self, time: Duration) {
        self.unresolved += time;
        self.unmetered = None;
    }

    /// Books a GPU's energy to the run that held it.
    pub fn charge_gpu(
        &mut self,
        key: RunKey,
        source: Source,
        energy: Microjoules,
        busy: Option<Duration>,
    ) {
        self.charge(key, source, energy);
        if let (Some(run), Some(busy)) = (self.open_run(key), busy) {
            *run.gpu_busy.get_or_insert_default() += busy;
        }
    }

    /// Books energy to `idle` or `system`.
    pub fn credit(&mut self, account: Account, source: Source, energy: Microjoules) {
        *self.accounts.entry((account, source)).or_default() += energy;
    }

    /// Gives a run the job id that was not known when it began.
    pub fn name(&mut self, key: RunKey, uuid: &str) {
        if let Some(run) = self.open_run(key) {
            run.name.uuid.get_or_insert_with(|| uuid.into());
        }
    }

    /// Notes when a run ended. It can still be charged until [`Ledger::close_ended`] closes it.
    pub fn end(&mut self, key: RunKey, at: UnixMillis) {
        if let Some(run) = self.open_run(key) {
            run.ending = Some(Ending::at(at.max(run.started)));
        }
    }

    /// Makes the counters of ended runs final, except those for which more energy is `awaited`.
    pub fn close_ended(&mut self, awaited: impl Fn(RunKey) -> bool) {
        let unmetered = self.unmetered.as_ref();
        let awaited = |key| awaited(key) || unmetered.is_some_and(|waiting| waiting.has(key));
        for run in &mut self.runs {
            if let Some(ending) = &mut run.ending {
                ending.closed = ending.closed || !awaited(run.key);
            }
        }
    }

    pub fn epoch(&self) -> UnixMillis {
        self.epoch
    }

    /// The moment that the counters stand at.
    pub fn now(&self) -> UnixMillis {
        self.now
    }

    /// The live runs and the finished ones on offer.
    pub fn runs(&self) -> &[Run] {
        &self.runs
    }

    pub fn run(&self, key: RunKey) -> Option<&Run> {
        Some(&self.runs[self.position(key)?])
    }

    pub fn accounts(&self) -> impl Iterator<Item = (Account, Source, Microjoules)> {
        self.accounts.iter().map(|(&(account, source), &energy)| (account, source, energy))
    }

    pub fn accounted(&self) -> impl Iterator<Item = (Source, Duration)> {
        self.accounted.iter().map(|(&source, &time)| (source, time))
    }

    pub fn unresolved(&self) -> Duration {
        self.unresolved
    }

    /// Finished runs that passed a limit before any scraper had carried them.
    pub fn dropped_runs(&self) -> u64 {
        self.dropped_runs
    }

    /// The floor of the latest tick.
    pub fn floor(&self) -> Option<Floor> {
        self.floor
    }

    /// Energy for a run that takes no more charges goes to `system`, so the books still add up.
    fn charge(&mut self, key: RunKey, source: Source, energy: Microjoules) {
        let account = match self.open_run(key) {
            Some(run) => {
                run.charge(source, energy, Duration::ZERO);
                Account::Jobs
            }
            None => Account::System,
        };
        self.credit(account, source, energy);
    }

    fn open_run(&mut self, key: RunKey) -> Option<&mut Run> {
        let position = self.position(key)?;
        Some(&mut self.runs[position]).filter(|run| !run.is_final())
    }

    fn position(&self, key: RunKey) -> Option<usize> {
        self.runs.binary_search_by_key(&key, |run| run.key).ok()
    }
}
