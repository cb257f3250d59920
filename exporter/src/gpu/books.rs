//! Keeps each board's energy until it is known who held the board, then charges it.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use joulebook_common::energy::Microjoules;
use joulebook_common::source::Source;
use serde::{Deserialize, Serialize};

use super::board::{Kind, Sample};
use super::integrator::{Integrator, Interval, Step};
use super::shares::{Hold, Tenancy, share};
use super::{GpuCharge, Payer};

/// How long energy waits for a job's holds, and an ended job for a reading.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Part of the checkpoint, which stores fields and variants by position.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Books {
    pub(super) boards: BTreeMap<String, BoardBook>,
    runs: BTreeMap<u64, Run>,
    /// The intervals that have been charged.
    pub(super) totals: BTreeMap<Source, Microjoules>,
    undelivered: Vec<GpuCharge>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct BoardBook {
    integrator: Integrator,
    /// Each with the local jobs that used the board in it.
    waiting: VecDeque<(Interval, Vec<u64>)>,
    pub energy: BTreeMap<Source, Microjoules>,
    pub unresolved: Duration,
    pub busy_without_holder: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Run {
    start: Duration,
    end: Option<Duration>,
    end_unseen: bool,
    local: bool,
    holds: Option<Vec<Hold>>,
    /// While `holds` is unknown, energy from after `start` waits until this time.
    awaited_until: Duration,
}

impl Run {
    fn tenancy<'a>(&self, run: u64, hold: &'a Hold) -> Tenancy<'a> {
        Tenancy { run, hold, start: self.start, end: self.end, end_unseen: self.end_unseen }
    }

    fn is_awaited(&self, now: Duration) -> bool {
        !self.local && self.holds.is_none() && now < self.awaited_until
    }
}

impl Books {
    /// Returns whether the run's holds have yet to be found.
    pub(super) fn start_run(
        &mut self,
        run: u64,
        local: bool,
        start: Duration,
        now: Duration,
    ) -> bool {
        let new =
            Run { start, end: None, end_unseen: false, local, holds: None, awaited_until: now };
        let run = self.runs.entry(run).or_insert(new);
        run.awaited_until = now + PATIENCE;
        run.holds.is_none()
    }

    pub(super) fn end_run(&mut self, run: u64, now: Duration, unseen: bool) {
        if let Some(run) = self.runs.get_mut(&run).filter(|run| run.end.is_none()) {
            (run.end, run.end_unseen) = (Some(now.max(run.start)), unseen);
        }
    }

    /// `None` stops the wait for them. They may still be set later.
    pub(super) fn set_holds(&mut self, run: u64, holds: Option<Vec<Hold>>) {
        if let Some(run) = self.runs.get_mut(&run) {
            (run.holds, run.awaited_until) = (holds, Duration::ZERO);
        }
    }

    pub(super) fn has(&self, run: u64) -> bool {
        self.runs.contains_key(&run)
    }

    pub(super) fn owes(&self, run: u64) -> bool {
        self.has(run) || self.undelivered.iter().any(|charge| charge.payer == Payer::Run(run))
    }

    pub(super) fn holds(&self, run: u64) -> Option<&[Hold]> {
        self.runs.get(&run)?.holds.as_deref()
    }

    pub(super) fn live_holds(&self) -> impl Iterator<Item = (u64, &Hold)> {
        let live = self.runs.iter().filter(|(_, run)| run.end.is_none());
        live.flat_map(|(&key, run)| run.holds.iter().flatten().map(move |hold| (key, hold)))
    }

    pub(super) fn may_be_held(&self, board: &str) -> bool {
        let on_board = |holds: &Vec<Hold>| holds.iter().any(|hold| hold.board == board);
        self.runs.values().any(|run| run.end.is_none() && run.holds.as_ref().is_none_or(on_board))
    }

    pub(super) fn forget_runs(&mut self) {
        self.runs.clear();
    }

    pub(super) fn add_sample(&mut self, board: &str, kind: Kind, sample: Sample, users: Vec<u64>) {
        let book = self.boards.entry(board.to_owned()).or_default();
        match book.integrator.step(sample, kind) {
            Step::First => {}
            Step::Unresolved(time) => book.unresolved += time,
            Step::Measured(interval) => {
                *book.energy.entry(interval.source).or_default() += interval.energy;
                book.waiting.push_back((interval, users));
            }
        }
    }

    /// Charges what no longer waits, and drops the ended runs that are paid up.
    pub(super) fn settle(&mut self, now: Duration) -> Vec<GpuCharge> {
        let awaited = self.runs.values().filter(|run| run.is_awaited(now));
        let known_until = awaited.map(|run| run.start).min().unwrap_or(Duration::MAX);
        let mut charges = std::mem::take(&mut self.undelivered);
        for charge in &charges {
            *self.totals.entry(charge.source).or_default() += charge.energy;
        }
        for (board, book) in self.boards.iter_mut().filter(|(_, book)| !book.waiting.is_empty()) {
            let tenancies = tenancies(&self.runs, board);
            while let Some((interval, users)) =
                book.waiting.pop_front_if(|(next, _)| next.end <= known_until)
            {
                *self.totals.entry(interval.source).or_default() += interval.energy;
                // A local job cannot take over energy that a scheduler's job answers for.
                let held =
                    |tenancy: &Tenancy| tenancy.within(&interval).0 < tenancy.within(&interval).1;
                let shares = if users.is_empty() || tenancies.iter().any(held) {
                    share(&interval, &tenancies)
                } else {
                    share_among_local(&interval, &users, &self.runs)
                };
                book.busy_without_holder = shares.iter().any(|part| part.payer == Payer::System);
                charges.extend(shares);
            }
        }
        self.runs.retain(|_, run| {
            let Some(end) = run.end else { return true };
            let unpaid = |book: Option<&BoardBook>| {
                let read_until = book.and_then(|book| book.integrator.read_until());
                book.and_then(|book| book.waiting.front()).is_some_and(|(next, _)| next.start < end)
                    || (read_until < Some(end) && now < end + PATIENCE)
            };
            // A board that was silent before a local job began, or has gone, is not waited for.
            let answered = |book: &&BoardBook| book.integrator.read_until() >= Some(run.start);
            run.is_awaited(now)
                || run.holds.iter().flatten().any(|hold| unpaid(self.boards.get(&hold.board)))
                || run.local && self.boards.values().filter(answered).map(Some).any(unpaid)
        });
        charges
    }

    /// Closes what a reboot has ended: the runs, the counters and the clock.
    pub(super) fn rebooted(&mut self) {
        let before = self.totals.clone();
        self.undelivered = self.settle(Duration::MAX);
        // Totals move when their charges are delivered, so that the two always agree.
        self.totals = before;
        self.forget_runs();
        for book in self.boards.values_mut() {
            book.integrator = Integrator::default();
        }
    }
}

fn share_among_local(
    interval: &Interval,
    users: &[u64],
    runs: &BTreeMap<u64, Run>,
) -> Vec<GpuCharge> {
    let hold = &Hold { board: String::new(), device: String::new(), size: 1.0, portion: 1.0 };
    let tenancy = |&run| Some(runs.get(&run)?.tenancy(run, hold));
    share(interval, &users.iter().filter_map(tenancy).collect::<Vec<_>>())
}

fn tenancies<'a>(runs: &'a BTreeMap<u64, Run>, board: &str) -> Vec<Tenancy<'a>> {
    let mut tenancies = Vec::new();
    for (&key, run) in runs {
        let here = run.holds.iter().flatten().filter(|hold| hold.board == board);
        tenancies.extend(here.map(|hold| run.tenancy(key, hold)));
    }
    tenancies
}

#[cfg(test)]
mod tests {
    use super::*;

    const KIND: Kind =
        Kind { counter_source: Source::Nvml, power_source: Source::NvmlPower, dies: 1 };

    fn at(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    fn read(books: &mut Books, seconds: u64, joules: f64) {
        let counter = Some(Microjoules::from_joules(joules));
        books.add_sample(
            "a",
            KIND,
            Sample { at: at(seconds), counter, ..Sample::default() },
            vec![2],
        );
    }

    fn whole() -> Option<Vec<Hold>> {
        Some(vec![Hold { board: "a".into(), device: "a".into(), size: 1.0, portion: 1.0 }])
    }

    fn settle(books: &mut Books, seconds: u64) -> Vec<(Payer, f64)> {
        books.settle(at(seconds)).iter().map(|part| (part.payer, part.energy.joules())).collect()
    }

    /// Run 1 lasts from 10 s to 12 s and uses 900 J. Nobody has said what it held.
    fn short_job() -> Books {
        let mut books = Books::default();
        read(&mut books, 5, 0.0);
        books.start_run(1, false, at(10), at(10));
        read(&mut books, 10, 50.0);
        books.end_run(1, at(12), false);
        read(&mut books, 12, 950.0);
        assert_eq!(settle(&mut books, 13), [(Payer::Idle, 50.0)]);
        books
    }

    #[test]
    fn energy_waits_for_its_holder() {
        let mut books = short_job();
        assert!(books.owes(1));
        books.set_holds(1, whole());
        assert_eq!(settle(&mut books, 30), [(Payer::Run(1), 900.0)]);
        assert!(!books.owes(1));
    }

    #[test]
    fn a_local_job_pays_for_a_board_only_while_no_other_holds_it() {
        let mut books = short_job();
        books.set_holds(1, whole());
        books.start_run(2, true, at(10), at(10));
        read(&mut books, 17, 1000.0);
        assert_eq!(settle(&mut books, 18), [(Payer::Run(1), 900.0), (Payer::Run(2), 50.0)]);
    }

    #[test]
    fn energy_does_not_wait_for_ever() {
        let mut books = short_job();
        assert_eq!(settle(&mut books, 70), [(Payer::Idle, 900.0)]);
        assert!(!books.owes(1));
    }

    #[test]
    fn a_job_does_not_wait_for_ever_for_a_hung_gpu() {
        let mut books = Books::default();
        books.start_run(1, false, at(1), at(1));
        books.set_holds(1, whole());
        read(&mut books, 1, 0.0);
        books.end_run(1, at(10), false);
        books.settle(at(69));
        assert!(books.owes(1));
        books.settle(at(70));
        assert!(!books.owes(1));
    }

    #[test]
    fn a_reboot_charges_what_waited_and_starts_the_counter_anew() {
        let mut books = short_job();
        books.set_holds(1, whole());
        let mut books: Books = postcard::from_bytes(&postcard::to_stdvec(&books).unwrap()).unwrap();
        books.rebooted();
        read(&mut books, 1, 5000.0);
        assert_eq!(settle(&mut books, 2), [(Payer::Run(1), 900.0)]);
        assert_eq!(books.totals[&Source::Nvml].joules(), 950.0);
    }
}
