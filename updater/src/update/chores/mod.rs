//! Work that follows the books and never holds them up.

pub mod enhance;
mod purge;
mod queries;
mod retention;

use std::sync::Arc;

use anyhow::{Context, Result};
use tracing::info;

use self::purge::Purger;
use self::queries::{REDO_WITHIN, Sampler};
use super::Books;
use super::readings::{AWAIT_LATE_SAMPLES, SETTLE_AFTER};
use crate::accounting::{MINUTE, Millis, Slot, timestamp};
use crate::config::{Cluster, Updater};
use crate::store::tasks::{self, Kind, Task};
use crate::store::{backup, cursors};

/// Runs that are held in memory at once.
const PAGE: u32 = 4096;

type Work = Box<dyn FnMut(&Books, Millis) -> Result<()> + Send>;

/// When a service does a piece of work again.
#[derive(Clone, Copy)]
pub enum Pace {
    /// At each update.
    Source,
    /// After this long at most.
    Pause(Millis),
    /// When a source has been read, and each minute.
    AfterSources,
}

pub struct Chore {
    pub kind: &'static str,
    pub id: String,
    pub pace: Pace,
    work: Work,
}

impl Chore {
    pub fn run(&mut self, books: &Books, now: Millis) -> Result<()> {
        (self.work)(books, now).with_context(|| format!("{} of {}", self.kind, self.id))
    }
}

/// Every configured chore, in stages: each finds the most to do once the stage before is done.
pub fn stages(books: &Books, now: Millis) -> Result<[Vec<Chore>; 6]> {
    let data = &books.config.data;
    let (mut queries, mut purges, mut retentions) = (Vec::new(), Vec::new(), Vec::new());
    let mut enhancers = Vec::new();
    for cluster in &books.config.clusters {
        enhancers.extend(enhance::assign(books, cluster)?);
        let mut samplers = Vec::new();
        let mut purgers = Vec::new();
        for (rank, updater) in (0..).zip(&cluster.updaters) {
            if !updater.queries.is_empty() {
                samplers.push(Assignment::open(books, cluster, updater, Kind::Queries, rank, now)?);
            }
            if let Some(purge) = &updater.purge {
                purgers.push((
                    Assignment::open(books, cluster, updater, Kind::Purge, rank, now)?,
                    purge,
                ));
            }
        }
        // These still need the series and the runs that the other chores delete.
        let readers: Vec<i64> = samplers.iter().map(|assignment| assignment.task.id).collect();
        for assignment in samplers {
            let (id, mut sampler) = (assignment.name(), Sampler::new(assignment));
            let work = Box::new(move |books: &Books, _| sampler.catch_up(books));
            queries.push(Chore { kind: "queries", id, pace: Pace::Pause(MINUTE), work });
        }
        for (assignment, purge) in purgers {
            let id = assignment.name();
            let mut purger = Purger::new(assignment, purge.clone(), readers.clone());
            let work = Box::new(move |books: &Books, _| purger.catch_up(books));
            purges.push(Chore { kind: "purge", id, pace: Pace::Pause(5 * MINUTE), work });
        }
        if let Some(period) = data.retention_period {
            let (id, cluster) = (cluster.id.clone(), cluster.clone());
            let period = Millis::try_from(period.as_millis())?;
            let work = Box::new(move |books: &Books, now| {
                retention::expire(books, &cluster, &readers, period, now)
            });
            retentions.push(Chore { kind: "retention", id, pace: Pace::Pause(Slot::LENGTH), work });
        }
    }
    let backups = data.backup.clone().map(|backup| {
        let work = Box::new(move |books: &Books, now| {
            let made = backup::back_up_if_due(&books.config.data.path, &backup, timestamp(now))?;
            made.inspect(|path| info!("made the backup {}", path.display()));
            Ok(())
        });
        Chore { kind: "backup", id: "database".to_owned(), pace: Pace::Pause(Slot::LENGTH), work }
    });
    let work = Box::new(|books: &Books, now| {
        crate::rollups::refresh(&books.store, &books.config.data.time_zone, now)
    });
    let rollups =
        Chore { kind: "rollups", id: "database".to_owned(), pace: Pace::AfterSources, work };
    Ok([queries, enhancers, purges, retentions, vec![rollups], backups.into_iter().collect()])
}

/// A task, and the cluster and updater that it is of.
struct Assignment {
    cluster: String,
    updater: Arc<Updater>,
    task: Task,
}

/// How far both the scheduler and the engine have been read.
#[derive(Clone, Copy, PartialEq)]
struct Frontier {
    /// The end of the last slot whose records and samples are all in.
    settled: Millis,
    present: Millis,
}

impl Assignment {
    fn open(
        books: &Books,
        cluster: &Cluster,
        updater: &Arc<Updater>,
        kind: Kind,
        rank: u32,
        now: Millis,
    ) -> Result<Self> {
        let booked_since = books.store.read(|db| cursors::cluster(db, &cluster.id))?.since;
        let since =
            Slot::containing(booked_since.max(Books::first_slot(&books.config, now).start()));
        let key = (books.cluster_id(cluster), updater.id.as_str(), kind);
        let task = books.store.write(|writer| writer.task(key, rank, since))?;
        Ok(Self { cluster: cluster.id.clone(), updater: updater.clone(), task })
    }

    fn name(&self) -> String {
        format!("{}/{}", self.cluster, self.updater.id)
    }

    /// Queues the runs that are new. `None` until both sources have been read.
    fn begin(&self, books: &Books) -> Result<Option<Frontier>> {
        books.store.write(|writer| {
            writer.requeue_namesakes_of_new_runs(self.task.id, REDO_WITHIN)?;
            writer.queue_new_runs(self.task.id)?;
            let records = cursors::cluster(writer.connection(), &self.cluster)?.read_until;
            let engine = cursors::updater(writer.connection(), &self.updater.id)?;
            let Some((records, readings)) = records.zip(engine.read_until) else { return Ok(None) };
            let scraped = tasks::last_scrape(writer.connection(), self.task.id)?;
            // While no node has a newer sample, they may be on their way or our clock ahead.
            let readings =
                readings.min(scraped.unwrap_or(readings).max(readings - AWAIT_LATE_SAMPLES));
            let complete = Slot::containing(readings.min(records - SETTLE_AFTER)).start();
            let settled = engine.settled_until.min(complete);
            Ok(Some(Frontier { settled, present: records.min(readings) }))
        })
    }
}
