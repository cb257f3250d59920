//! Deletes short runs' `ceems_*` series from Prometheus, and what rules recorded for them.
//! The books' series are never touched.

use anyhow::Result;
use tracing::warn;

use super::{Assignment, PAGE};
use crate::accounting::{Millis, Window};
use crate::config::Purge;
use crate::promql::{any_of, hosts_matcher};
use crate::sampling::{Confinement, LAST_SAMPLE};
use crate::store::cursors;
use crate::store::tasks::{self, QueuedRun};
use crate::tsdb::Client;
use crate::update::Books;
use crate::update::readings::SETTLE_AFTER;

pub struct Purger {
    assignment: Assignment,
    purge: Purge,
    /// The tasks that read these series first.
    readers: Vec<i64>,
    has_warned: bool,
}

impl Purger {
    pub fn new(assignment: Assignment, purge: Purge, readers: Vec<i64>) -> Self {
        Self { assignment, purge, readers, has_warned: false }
    }

    /// A delete can be repeated, so it comes before the note that it is done.
    pub fn catch_up(&mut self, books: &Books) -> Result<()> {
        let Some(frontier) = self.assignment.begin(books)? else { return Ok(()) };
        let (task, until) = (self.assignment.task.id, frontier.present - SETTLE_AFTER);
        // On a node with CEEMS's exporter, a run's energy is read from the very series that go.
        let booked = books.store.read(|db| cursors::updater(db, &self.assignment.updater.id))?;
        let (engine, booked) = (self.engine()?, until.min(booked.settled_until));
        let mut after = 0;
        loop {
            let runs = books.store.read(|db| tasks::waiting(db, task, after, PAGE))?;
            let Some(last) = runs.last() else { break };
            after = last.id;
            let mut done = Vec::new();
            let outcome = runs.iter().try_for_each(|run| {
                done.extend(self.finish(books, engine.as_ref(), run, booked)?.then_some(run.id));
                anyhow::Ok(())
            });
            books
                .store
                .write(|writer| done.iter().try_for_each(|&run| writer.dequeue(task, run)))?;
            outcome?;
        }

        let end = books.store.read(|db| tasks::done_until(db, &self.readers))?;
        let window = Window { start: self.assignment.task.done_until, end: end.min(until) };
        if window.length() > 0 {
            if let Some(engine) = engine.filter(|_| !self.purge.selectors.is_empty()) {
                engine.delete(&self.purge.selectors, window)?;
            }
            books.store.write(|writer| writer.move_task(task, window.end))?;
            self.assignment.task.done_until = window.end;
        }
        Ok(())
    }

    /// `None` if it cannot delete.
    fn engine(&mut self) -> Result<Option<Client>> {
        let client = Client::new(self.assignment.updater.client()?);
        let Some(obstacle) = client.obstacle_to_deleting()? else { return Ok(Some(client)) };
        if !std::mem::replace(&mut self.has_warned, true) {
            warn!("updater {}: no series are purged: {obstacle}", self.assignment.updater.id);
        }
        Ok(None)
    }

    /// Deletes a run's series if it was short. Returns false if that cannot be done yet.
    fn finish(
        &self,
        books: &Books,
        engine: Option<&Client>,
        run: &QueuedRun,
        until: Millis,
    ) -> Result<bool> {
        let Some(end) = run.life.end else { return Ok(false) };
        let is_short =
            u128::from((end - run.life.start).unsigned_abs()) < self.purge.cutoff.as_millis();
        let Some(engine) = engine.filter(|_| is_short) else { return Ok(true) };
        let whole = Window { start: run.life.start, end: end + LAST_SAMPLE };
        let (is_read, confinement, hosts) = books.store.read(|db| {
            let done = self.readers.iter().map(|&reader| tasks::is_done_with(db, reader, run.id));
            let is_read = done.collect::<Result<Vec<_>>>()?.into_iter().all(|done| done);
            let confinement = Confinement::of(run.life, &tasks::namesakes(db, run.id)?, whole);
            Ok((is_read, confinement, tasks::hosts(db, run)?))
        })?;
        if whole.end > until || !is_read {
            return Ok(false);
        }
        let window = match confinement {
            Confinement::Id => whole,
            Confinement::NodesAndTime(part) if part.length() > 0 => part,
            // Two clusters' nodes can have the same names.
            _ => return Ok(true),
        };
        let (id, hosts) = (any_of(&Vec::from_iter(run.ids())), hosts_matcher(&hosts));
        let selector =
            format!("{{__name__=~`(.+:)?ceems_.+|.+:joulebook_.+`,uuid=~`{id}`,{hosts}}}");
        engine.delete(&[selector], window)?;
        Ok(true)
    }
}
