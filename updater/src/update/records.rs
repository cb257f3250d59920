//! Takes in one cluster's runs from its scheduler.

use anyhow::{Context, Result, ensure};
use tracing::warn;

use super::{Books, Watcher, fraction_done};
use crate::accounting::join::TOLERANCE;
use crate::accounting::{DAY, MINUTE, Millis, Window, timestamp};
use crate::config::Cluster;
use crate::sources::{self, JobSource, Progress, Resume, Run};
use crate::store::{cursors, known_runs, series};

/// Runs in one transaction. The database is never held while a scheduler is waited for.
const BATCH: usize = 4096;

/// A job that a node has seen is asked for by id for this long, and so many at a time.
const ASK_FOR: Millis = 7 * DAY;
const ASK_AT_MOST: u32 = 2000;

/// How often projects' members are asked for, and how long they stand without an answer.
const MEMBERS_EVERY: Millis = 10 * MINUTE;
const MEMBERS_STAND_FOR: Millis = DAY;

pub struct Records {
    pub cluster: Cluster,
    source: Option<Box<dyn JobSource>>,
    members_asked: Option<Millis>,
}

impl Records {
    pub fn new(cluster: Cluster) -> Self {
        Self { cluster, source: None, members_asked: None }
    }

    pub fn rejected(&self) -> u64 {
        self.source.as_ref().map_or(0, |source| source.rejected())
    }

    pub fn due_within(&self) -> Option<Millis> {
        self.source.as_ref()?.due_within()?.as_millis().try_into().ok()
    }

    /// Reads slice after slice. The cursor moves with each slice's last runs.
    pub fn catch_up(&mut self, books: &Books, now: Millis, watcher: Watcher) -> Result<()> {
        let outcome = self.read_slices(books, now, watcher);
        let members = self.refresh_members(books, now);
        outcome.and(members).with_context(|| self.name())
    }

    /// Asks by id for jobs that nodes have seen and the scheduler has not reported.
    pub fn ask_for_unreported(&mut self, books: &Books, now: Millis) -> Result<()> {
        self.find(books, now).with_context(|| self.name())
    }

    fn name(&self) -> String {
        format!("cluster {}", self.cluster.id)
    }

    fn read_slices(&mut self, books: &Books, now: Millis, watcher: Watcher) -> Result<()> {
        let name = self.name();
        let stored = books.store.read(|db| cursors::cluster(db, &self.cluster.id))?;
        if stored.since > now {
            return Ok(());
        }
        books.price(&self.cluster, stored.since, now)?;
        let _held = books.hold_records(&self.cluster);
        let mut backlog = Window { start: stored.read_until.unwrap_or(stored.since), end: now };
        let (source, mut batch) = self.start(books, now)?;
        let mut cursor = stored.cursor;
        loop {
            let resume =
                cursor.as_deref().map_or(Resume::From(timestamp(stored.since)), Resume::Cursor);
            let progress = source.read(resume, timestamp(now), &mut |run| batch.add(run))?;
            batch.store(Some(&progress))?;
            let reached = progress.until.as_millisecond();
            backlog.start = backlog.start.min(reached);
            watcher(&name, fraction_done(backlog, reached));
            if reached >= now {
                return Ok(());
            }
            ensure!(cursor.as_ref() != Some(&progress.cursor), "its cursor does not move");
            cursor = Some(progress.cursor);
        }
    }

    /// The books are whole without members, so a scheduler that gives none has not failed.
    fn refresh_members(&mut self, books: &Books, now: Millis) -> Result<()> {
        let is_fresh =
            self.members_asked.is_some_and(|asked| (asked..asked + MEMBERS_EVERY).contains(&now));
        let Some(source) = self.source.as_mut().filter(|_| !is_fresh) else { return Ok(()) };
        self.members_asked = Some(now);
        let stored = books.store.read(|db| cursors::cluster(db, &self.cluster.id))?;
        let members = source.members(&stored.manager_cluster).unwrap_or_else(|cause| {
            warn!("{}: cannot read the projects' members: {cause:#}", self.name());
            None
        });
        books.store.write(|writer| match &members {
            Some(members) => writer.put_members(stored.id, members, now),
            None => writer.forget_members(stored.id, now - MEMBERS_STAND_FOR),
        })
    }

    fn find(&mut self, books: &Books, now: Millis) -> Result<()> {
        // The scheduler may not have heard of the newest yet.
        let period = Window { start: now - ASK_FOR, end: now - MINUTE };
        let cluster = books.cluster_id(&self.cluster);
        let jobs =
            books.store.read(|db| series::unreported_jobs(db, cluster, period, ASK_AT_MOST))?;
        let (ids, seen): (Vec<String>, Vec<Millis>) = jobs.into_iter().unzip();
        let Some(first_seen) = seen.into_iter().min() else { return Ok(()) };
        let (source, mut batch) = self.start(books, now)?;
        source.find(&ids, timestamp(first_seen - TOLERANCE), &mut |run| batch.add(run))?;
        batch.store(None)
    }

    fn start<'a>(
        &'a mut self,
        books: &'a Books,
        now: Millis,
    ) -> Result<(&'a mut dyn JobSource, Batch<'a>)> {
        let source = match self.source.take() {
            Some(source) => source,
            None => {
                let (folder, id) =
                    (books.config.data.path.clone(), books.cluster_id(&self.cluster));
                sources::open_with(&self.cluster, known_runs::books(folder, id))?
            }
        };
        let batch = Batch { books, cluster: &self.cluster, now, runs: Vec::new() };
        Ok((self.source.insert(source).as_mut(), batch))
    }
}

/// Runs on their way into the database.
struct Batch<'a> {
    books: &'a Books,
    cluster: &'a Cluster,
    now: Millis,
    runs: Vec<Run>,
}

impl Batch<'_> {
    fn add(&mut self, run: Run) -> Result<()> {
        self.runs.push(run);
        if self.runs.len() < BATCH { Ok(()) } else { self.store(None) }
    }

    fn store(&mut self, progress: Option<&Progress>) -> Result<()> {
        let id = self.books.cluster_id(self.cluster);
        // A run that brings its own energy can be older than the books.
        let with_energy = self.runs.iter().filter(|run| run.energy.is_some());
        let earliest = with_energy.map(|run| run.start.as_millisecond()).min();
        self.books.store.write(|writer| {
            writer.put_runs(id, &self.runs)?;
            if let Some(start) = earliest {
                writer.cover_with_factors(
                    id,
                    &self.cluster.site,
                    Window { start, end: self.now },
                )?;
            }
            progress.map_or(Ok(()), |progress| writer.move_cluster(id, progress))
        })?;
        self.runs.clear();
        Ok(())
    }
}
