//! Keeps the books up to date for as long as the process lives.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, Thread};
use std::time::Duration;

use anyhow::{Result, anyhow};
use jiff::Timestamp;
use joulebook_common::page::Page;
use parking_lot::Mutex;
use tracing::{debug, error, info};

use super::Books;
use super::chores::{self, Chore, Pace};
use super::feeds::Feeds;
use super::metrics::{self, SourceId, SourceStatus, Statuses};
use super::readings::{Present, SETTLE_AFTER};
use crate::accounting::{MINUTE, Millis, SECOND, Slot};
use crate::config::{Cluster, Config};

/// The longest wait before a source that failed is tried again.
const RETRY_AFTER: Millis = MINUTE;

/// The running update loops. They need no stopping: a transaction that is cut off leaves nothing.
#[derive(Clone)]
pub struct Service {
    books: Arc<Books>,
    statuses: Arc<Mutex<Statuses>>,
    /// Those of [`Pace::AfterSources`].
    followers: Arc<Mutex<Vec<Thread>>>,
}

impl Service {
    pub fn start(config: &Config) -> Result<Self> {
        let books = Arc::new(Books::open(config, present())?);
        let service = Self { books, statuses: Arc::default(), followers: Arc::default() };
        // Runs that were stored before this would not be queued for their enhancers.
        let stages = chores::stages(&service.books, present())?;
        let (schedulers, engines) = service.books.sources();
        for mut records in schedulers {
            let id = SourceId::Cluster(records.cluster.id.clone());
            service.repeat(id, Pace::Source, move |books, now, status| {
                let outcome = records.catch_up(books, now, &|_, _| ());
                status.rejected = records.rejected();
                status.due_within = records.due_within();
                outcome.and_then(|()| records.ask_for_unreported(books, now))
            })?;
        }
        for engine in engines {
            let id = SourceId::Updater(engine.updater.id.clone());
            service.repeat(id, Pace::Source, move |books, now, status| {
                // Just after a slot has settled, the present would double the queries and add little.
                let follows_slots = status.up && interval(books) >= Slot::LENGTH;
                let present = if follows_slots { Present::Skip } else { Present::Read };
                engine.catch_up(books, now, present, &|_, _| ())
            })?;
        }
        for mut feeds in Feeds::all(&service.books) {
            let id = SourceId::Chore { kind: "provider", id: feeds.name.to_owned() };
            service.repeat(id, Pace::Pause(MINUTE), move |books, now, _| {
                feeds.catch_up(books, now, &|_, _| ())
            })?;
        }
        stages.into_iter().flatten().try_for_each(|chore| service.repeat_chore(chore))?;
        Ok(service)
    }

    /// Gives the running clusters the enhancers that they have in a newly loaded configuration.
    /// If it did not load, they keep those that they have.
    pub fn reload_enhancers(&self, config: Result<Config>) {
        let outcome = config.and_then(|config| {
            for running in &self.books.config.clusters {
                let Some(new) = config.clusters.iter().find(|new| new.id == running.id) else {
                    continue;
                };
                let cluster = Cluster { enhancers: new.enhancers.clone(), ..running.clone() };
                let chore = chores::enhance::assign(&self.books, &cluster)?;
                chore.map(|chore| self.repeat_chore(chore)).transpose()?;
            }
            Ok(())
        });
        let id = SourceId::Chore { kind: "reload", id: "configuration".to_owned() };
        self.statuses.lock().entry(id).or_default().note(&outcome);
        match outcome {
            Ok(()) => info!("reloaded the enhancers"),
            Err(cause) => error!("cannot reload the enhancers: {cause:#}"),
        }
    }

    /// Fails if the database cannot be read.
    pub fn health(&self) -> Result<()> {
        crate::store::open_for_reading(&self.books.config.data.path).map(drop)
    }

    /// What to write on `/metrics` at this moment.
    pub fn metrics(&self) -> Result<impl Fn(&mut Page) -> std::fmt::Result + use<>> {
        let statuses = self.statuses.lock().clone();
        let snapshot = metrics::Snapshot::take(&self.books.config, statuses, present())?;
        Ok(move |page: &mut Page| snapshot.write(page))
    }

    fn repeat_chore(&self, mut chore: Chore) -> Result<()> {
        let id = SourceId::Chore { kind: chore.kind, id: chore.id.clone() };
        self.repeat(id, chore.pace, move |books, now, _| chore.run(books, now))
    }

    fn repeat(
        &self,
        id: SourceId,
        pace: Pace,
        mut work: impl FnMut(&Books, Millis, &mut SourceStatus) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let (service, mut status) = (self.clone(), SourceStatus::default());
        let thread = thread::Builder::new().spawn(move || {
            let Self { books, statuses, .. } = &service;
            loop {
                let began = present();
                let outcome = catch_unwind(AssertUnwindSafe(|| work(books, began, &mut status)))
                    .unwrap_or_else(|_| Err(anyhow!("the update of {id:?} broke off")))
                    .and(books.store.rest());
                status.note(&outcome);
                match outcome {
                    Ok(()) => debug!("updated {id:?} in {} ms", present() - began),
                    Err(cause) => error!("{cause:#}"),
                }
                statuses.lock().insert(id.clone(), status);
                joulebook_common::heap::return_free_pages();
                service.await_turn(pace, status, began);
            }
        })?;
        if matches!(pace, Pace::AfterSources) {
            self.followers.lock().push(thread.thread().clone());
        }
        Ok(())
    }

    /// `began` is when the last turn did.
    fn await_turn(&self, pace: Pace, status: SourceStatus, began: Millis) {
        let interval = interval(&self.books).min(status.due_within.unwrap_or(Millis::MAX));
        let (now, at_most) = (present(), |longest: Millis| interval.min(longest));
        let millis = |time: Millis| {
            Duration::from_millis(time.clamp(0, interval + SETTLE_AFTER).unsigned_abs())
        };
        match pace {
            Pace::Source => {
                self.followers.lock().iter().for_each(Thread::unpark);
                let retry = began + at_most(RETRY_AFTER);
                let next = if status.up { next_update(began, interval) } else { retry };
                thread::sleep(millis(next - now));
            }
            Pace::Pause(pause) => thread::sleep(millis(at_most(pause))),
            Pace::AfterSources => {
                // However often it is woken, it takes about a tenth of the time at most.
                let rest = at_most(MINUTE).min(10 * (now - began));
                thread::sleep(millis(rest));
                thread::park_timeout(millis(at_most(MINUTE) - rest));
            }
        }
    }
}

fn present() -> Millis {
    Timestamp::now().as_millisecond()
}

fn interval(books: &Books) -> Millis {
    u32::try_from(books.config.data.update_interval.as_millis()).unwrap_or(u32::MAX).into()
}

/// With an interval of a slot or more, updates run just as a slot settles.
fn next_update(last: Millis, interval: Millis) -> Millis {
    if interval < Slot::LENGTH {
        return last + interval;
    }
    // The spare second keeps a sleep that ends early by the wall clock from missing its slot.
    Slot::containing(last - SETTLE_AFTER + interval).start() + SETTLE_AFTER + SECOND
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_intervals_fall_in_with_the_slots() {
        assert_eq!(next_update(7 * MINUTE, MINUTE), 8 * MINUTE);
        for (last, next) in [(1, 2), (7, 17), (17, 32)] {
            assert_eq!(next_update(last * MINUTE, 15 * MINUTE), next * MINUTE + SECOND);
        }
    }
}
