//! Runs an operator's queries for one cluster: each slot once for each run, then the present.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result};

use super::{Assignment, Frontier, PAGE};
use crate::accounting::{DAY, Millis, SECOND, Slot, Window};
use crate::config::Updater;
use crate::sampling::{Confinement, Figure, Intervals, LAST_SAMPLE, Values};
use crate::store::sampled::Sample;
use crate::store::tasks::{self, QueuedRun, Task};
use crate::tsdb::Client;
use crate::update::Books;

/// A run whose end or namesake was reported late is queried again if it is younger than this. Of an
/// older one, the engine may no longer have all samples.
pub const REDO_WITHIN: Millis = 7 * DAY;

pub struct Sampler {
    assignment: Assignment,
    reached: Option<Frontier>,
}

impl Sampler {
    pub fn new(assignment: Assignment) -> Self {
        Self { assignment, reached: None }
    }

    pub fn catch_up(&mut self, books: &Books) -> Result<()> {
        let frontier = self.assignment.begin(books)?;
        let Some(frontier) = frontier.filter(|&new| Some(new) != self.reached) else {
            return Ok(());
        };
        let Assignment { updater, task, .. } = &self.assignment;
        let client = Client::new(updater.client()?);
        let intervals = match (updater.scrape_interval, updater.evaluation_interval) {
            (Some(scrape), Some(evaluation)) => Intervals { scrape, evaluation },
            (scrape, evaluation) => {
                let own = client.intervals()?;
                Intervals {
                    scrape: scrape.unwrap_or(own.scrape),
                    evaluation: evaluation.unwrap_or(own.evaluation),
                }
            }
        };
        let round = Round { books, updater, task: *task, client, intervals };
        round.settle(frontier.settled)?;
        round.glance(Window { start: frontier.settled.max(task.since), end: frontier.present })?;
        self.reached = Some(frontier);
        Ok(())
    }
}

struct Round<'a> {
    books: &'a Books,
    updater: &'a Updater,
    task: Task,
    client: Client,
    intervals: Intervals,
}

impl<'a> Round<'a> {
    /// A run's figures and its place in the queue move in one transaction.
    fn settle(&self, until: Millis) -> Result<()> {
        let (store, task) = (&self.books.store, self.task.id);
        loop {
            let runs = store.read(|db| tasks::earliest(db, task, PAGE))?;
            let Some(slot) = runs.first().map(|run| run.slot).filter(|slot| slot.end() <= until)
            else {
                return store.write(|writer| writer.move_task(task, until));
            };
            let first_slot =
                |run: &QueuedRun| Slot::containing(run.life.start.max(self.task.since));
            let (overrun, runs): (Vec<_>, Vec<_>) = runs.into_iter().partition(|run| {
                run.was_running
                    && run.life.end.is_some_and(|end| end < slot.start())
                    && first_slot(run).start() > until - REDO_WITHIN
            });
            let samples = self.sample(&runs, slot.window())?;
            store.write(|writer| {
                for run in &overrun {
                    writer.forget_samples(task, run.id, true)?;
                    writer.requeue(task, run.id, first_slot(run), false)?;
                }
                for run in &runs {
                    writer.forget_samples(task, run.id, false)?;
                    match run.life.end {
                        Some(end) if end + LAST_SAMPLE <= slot.end() => {
                            writer.dequeue(task, run.id)?
                        }
                        end => writer.requeue(task, run.id, Slot(slot.0 + 1), end.is_none())?,
                    }
                }
                samples.into_iter().try_for_each(|sample| writer.merge_sample(task, sample, false))
            })?;
        }
    }

    /// Replaces the provisional figures.
    fn glance(&self, window: Window) -> Result<()> {
        if window.length() < Millis::try_from(self.intervals.rate().as_millis())? {
            return Ok(());
        }
        let (store, task) = (&self.books.store, self.task.id);
        let mut after = 0;
        loop {
            let mut runs = store.read(|db| tasks::waiting(db, task, after, PAGE))?;
            let Some(last) = runs.last() else { return Ok(()) };
            after = last.id;
            // After the clock was set back, a run can be settled further than the window starts.
            runs.retain(|run| run.slot.start() <= window.start.max(run.life.start));
            let samples = self.sample(&runs, window)?;
            store.write(|writer| {
                runs.iter().try_for_each(|run| writer.forget_samples(task, run.id, false))?;
                samples.into_iter().try_for_each(|sample| writer.merge_sample(task, sample, true))
            })?;
        }
    }

    fn sample(&self, runs: &[QueuedRun], window: Window) -> Result<Vec<Sample<'a>>> {
        let (mut by_id, mut by_nodes, mut apart) = (Vec::new(), Vec::new(), Vec::new());
        self.books.store.read(|db| {
            for run in runs.iter().filter(|run| run.life.samples_in(window).is_some()) {
                match Confinement::of(run.life, &tasks::namesakes(db, run.id)?, window) {
                    Confinement::Id => by_id.push(run),
                    Confinement::Nodes => by_nodes.push(run),
                    Confinement::NodesAndTime(part) => apart.push((run, part)),
                }
            }
            Ok(())
        })?;
        let ids_each = runs.iter().map(|run| run.ids().count()).max().unwrap_or(1);
        let size = self.updater.batch.size(range(window), self.intervals.scrape).div_ceil(ids_each);
        let mut samples = Vec::new();
        for batch in by_id.chunks(size) {
            samples.extend(self.query(batch, &[], window)?);
        }
        let apart = apart.iter().map(|(run, part)| (std::slice::from_ref(run), *part));
        for (batch, window) in by_nodes.chunks(size).map(|batch| (batch, window)).chain(apart) {
            samples.extend(self.query(batch, &self.hosts(batch)?, window)?);
        }
        Ok(samples)
    }

    fn hosts(&self, runs: &[&QueuedRun]) -> Result<Vec<String>> {
        let mut hosts = std::collections::BTreeSet::new();
        for run in runs {
            hosts.extend(self.books.store.read(|db| tasks::hosts(db, run))?);
        }
        Ok(hosts.into_iter().collect())
    }

    /// Runs every query for runs whose job ids differ.
    fn query(
        &self,
        runs: &[&QueuedRun],
        hosts: &[String],
        window: Window,
    ) -> Result<Vec<Sample<'a>>> {
        let mut samples = Vec::new();
        if range(window).is_zero() {
            return Ok(samples);
        }
        let ids: Vec<&str> = runs.iter().flat_map(|run| run.ids()).collect();
        let run_of: HashMap<&str, &QueuedRun> =
            runs.iter().flat_map(|&run| run.ids().map(move |id| (id, run))).collect();
        let values = Values { ids: &ids, hosts, range: range(window), intervals: self.intervals };
        // Prometheus 2's ranges hold both their ends, so a step on the border would count twice.
        let time = window.start + window.length() / SECOND * SECOND - 1;
        for query in &self.updater.queries {
            let (field, sub_name) = (query.field, query.sub_name.as_str());
            let mut results: HashMap<i64, Vec<Figure>> = HashMap::new();
            let outcome =
                self.client.query(&query.template.render(&values), time, |labels, value| {
                    let id =
                        labels.get("uuid").context("a series in its result has no label `uuid`")?;
                    if let Some(run) = run_of.get(id) {
                        let figure = Figure::new(value, run.life.time_in(window));
                        results.entry(run.id).or_default().extend(figure);
                    }
                    Ok(())
                });
            outcome.with_context(|| format!("{}.{sub_name}", field.name()))?;
            samples.extend(results.into_iter().filter_map(|(run, figures)| {
                Some(Sample { run, field, sub_name, figure: field.merge_series(figures)? })
            }));
        }
        Ok(samples)
    }
}

/// In whole seconds.
fn range(window: Window) -> Duration {
    Duration::from_secs((window.length() / SECOND).unsigned_abs())
}
