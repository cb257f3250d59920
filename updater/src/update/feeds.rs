//! Keeps the grid values up to date, and prices again what they change.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};

use super::{Books, Watcher};
use crate::accounting::{DAY, Millis, Slot, Window, timestamp};
use crate::config::Cluster;
use crate::grid::{Feed, Http, plan};
use crate::pricing::{BRIDGE, STAND_IN_FOR, Series};
use crate::store::factors::{self, PRICED_AT_MOST, Revision};
use crate::store::grid::{self, ALL_DAYS, Wait};
use crate::store::{Writer, cursors};

/// A file's values in one transaction, which updates wait for.
const VALUES_AT_ONCE: usize = 4096;

/// One provider's feeds. They take turns, for the service's limits are on them all together.
pub struct Feeds {
    pub name: &'static str,
    followers: Vec<Follower>,
}

struct Follower {
    feed: Arc<Feed>,
    is_new: bool,
    /// The size and time of its file, when that was last read.
    edition: Option<(u64, SystemTime)>,
}

impl Feeds {
    pub fn all(books: &Books) -> Vec<Self> {
        let mut by_name: BTreeMap<&str, Vec<Follower>> = BTreeMap::new();
        for feed in books.config.sites.iter().flat_map(|site| &site.feeds) {
            let follower = Follower { feed: feed.clone(), is_new: true, edition: None };
            by_name.entry(feed.name).or_default().push(follower);
        }
        by_name.into_iter().map(|(name, followers)| Self { name, followers }).collect()
    }

    /// Fetches what is due. The database is never held while a service is waited for.
    pub fn catch_up(&mut self, books: &Books, now: Millis, watcher: Watcher) -> Result<()> {
        let failures = self.followers.iter_mut().filter_map(|follower| {
            let error = follower.catch_up(books, now, watcher).err()?;
            Some(format!("provider {}: {error:#}", follower.feed.key))
        });
        let failures: Vec<String> = failures.collect();
        ensure!(failures.is_empty(), "{}", failures.join("\n"));
        Ok(())
    }
}

impl Follower {
    fn catch_up(&mut self, books: &Books, now: Millis, watcher: Watcher) -> Result<()> {
        if self.is_new {
            // The configuration may have been repaired since the last start.
            for cluster in self.clusters(books) {
                let id = books.cluster_id(cluster);
                books.store.write(|writer| writer.revisit_provisional(id, &cluster.site))?;
            }
            self.is_new = false;
        }
        match self.feed.source.path().map(std::fs::metadata) {
            Some(file) => {
                let edition = file.and_then(|file| Ok((file.len(), file.modified()?))).ok();
                if edition.is_none() || edition != self.edition {
                    self.read_file(books, now)?;
                    self.edition = edition;
                }
            }
            None => self.ask_politely(books, now, watcher)?,
        }
        let currency = books.store.read(|db| grid::currency(db, &self.feed.key))?;
        self.feed.ensure_currency(currency.as_deref())
    }

    /// Parsing years of quarter hours is dear, and each `update` is a new process.
    fn read_file(&self, books: &Books, now: Millis) -> Result<()> {
        let (key, digest) = (&self.feed.key, self.feed.file_digest());
        if digest.is_some() && digest == books.store.read(|db| grid::file_digest(db, key))? {
            return Ok(());
        }
        books.store.write(|writer| writer.set_file_digest(key, None))?;
        self.read_whole(books, &mut Http::new(None, 0), now)?;
        books.store.write(|writer| writer.set_file_digest(key, digest.as_deref()))
    }

    /// Keeps to the service's pace and backs off after failures, from one process to the next too.
    fn ask_politely(&self, books: &Books, now: Millis, watcher: Watcher) -> Result<()> {
        let Feed { name, key, endpoint, .. } = &*self.feed;
        let (pace, trouble) =
            books.store.read(|db| Ok((grid::wait(db, name)?, grid::wait(db, key)?)))?;
        // A wait from a clock that was ahead would otherwise last.
        if (trouble.until - plan::back_off(trouble.failures)..trouble.until).contains(&now) {
            bail!("{} (next try at {:.0})", trouble.cause, timestamp(trouble.until));
        }
        let mut http = Http::new(endpoint.as_ref(), pace.until);
        let outcome = self.ask(books, &mut http, now, watcher);
        let next = outcome.as_ref().err().map_or_else(Wait::default, |error| {
            let failures = trouble.failures.saturating_add(1);
            Wait { until: now + plan::back_off(failures), failures, cause: format!("{error:#}") }
        });
        if next != trouble || http.next_request != pace.until {
            books.store.write(|writer| {
                writer.set_wait(name, &Wait { until: http.next_request, ..Wait::default() })?;
                writer.set_wait(key, &next)
            })?;
        }
        outcome
    }

    fn ask(&self, books: &Books, http: &mut Http, now: Millis, watcher: Watcher) -> Result<()> {
        let (feed, limits) = (&self.feed, self.feed.source.limits());
        let known = books.store.read(|db| grid::days(db, &feed.key))?;
        let Some(most) = limits.days else {
            let is_due = plan::is_due(&known, ALL_DAYS, now);
            return if is_due { self.read_whole(books, http, now) } else { Ok(()) };
        };
        let runs = plan::due(self.wanted(books, now)?, &known, most, now);
        for (done, days) in (1..).zip(&runs) {
            let window = plan::window(days.clone(), limits, now);
            let fetched = feed.fetch(http, window, now)?;
            books.store.write(|writer| {
                let whole_days = Window { end: (days.end() + 1) * DAY, ..window };
                let series = self.merge(books, writer, &fetched, whole_days, now)?;
                for day in days.clone() {
                    let due = plan::next_due(day, &series, feed.bridges_gaps(), limits, now);
                    writer.set_due(&feed.key, day, due)?;
                }
                writer.set_wait(feed.name, &Wait { until: http.next_request, ..Wait::default() })
            })?;
            watcher(&feed.key, f64::from(done) / runs.len() as f64);
        }
        Ok(())
    }

    fn read_whole(&self, books: &Books, http: &mut Http, now: Millis) -> Result<()> {
        let present = Window { start: now, end: now };
        let fetched = self.feed.fetch(http, present, now)?;
        let mut values = fetched.values().peekable();
        values.peek().context("it has no values")?;
        while let Some(first) = values.peek().map(|value| value.span) {
            let part = values.by_ref().take(VALUES_AT_ONCE).cloned().collect();
            books.store.write(|writer| self.merge(books, writer, &part, first, now))?;
        }
        books.store.write(|writer| {
            writer.set_due(&self.feed.key, ALL_DAYS, Some(now + self.feed.source.limits().poll))
        })
    }

    /// Lays `fetched` over what is stored, and returns all that is known around it and `asked`.
    fn merge(
        &self,
        books: &Books,
        writer: &mut Writer,
        fetched: &Series,
        asked: Window,
        now: Millis,
    ) -> Result<Series> {
        let key = &self.feed.key;
        let span = fetched.values().fold(asked, |all, value| all.spanning(value.span));
        let before = grid::series(writer.connection(), key, span)?;
        let mut after: Series = before.values().chain(fetched.values()).cloned().collect();
        after.settle(now - self.feed.source.limits().settles_after);
        if let Some(changed) = writer.replace_series(key, &before, &after)? {
            // Earlier slots may be bridged by the new values, and later ones have them standing in.
            let period = Window { start: changed.start - BRIDGE, end: changed.end + STAND_IN_FOR };
            let bridges_gaps = self.feed.bridges_gaps();
            let is_revised =
                |slot| before.of_slot(slot, bridges_gaps) != after.of_slot(slot, bridges_gaps);
            let revision = Revision { feed: key, is_revised: &is_revised };
            for cluster in self.clusters(books) {
                writer.revise_factors(
                    books.cluster_id(cluster),
                    &cluster.site,
                    period,
                    Some(&revision),
                )?;
            }
        }
        Ok(after)
    }

    /// From the first slot of the clusters that use the feed to the present.
    fn wanted(&self, books: &Books, now: Millis) -> Result<Window> {
        let mut start = now;
        for cluster in self.clusters(books) {
            start = books.store.read(|db| {
                let first = factors::extent(db, books.cluster_id(cluster))?
                    .map(|slots| Slot(slots.0).start());
                Ok(start.min(cursors::cluster(db, &cluster.id)?.since).min(first.unwrap_or(now)))
            })?;
        }
        let (period, ahead) = (self.feed.period, self.feed.source.limits().ahead);
        Ok(Window {
            start: start.max(period.start).max(now - PRICED_AT_MOST),
            end: period.end.min(now + ahead + 1),
        })
    }

    /// Sites that ask for the same values share them.
    fn clusters<'a>(&'a self, books: &'a Books) -> impl Iterator<Item = &'a Cluster> {
        let uses_it =
            |cluster: &&Cluster| cluster.site.feeds.iter().any(|feed| feed.key == self.feed.key);
        books.config.clusters.iter().filter(uses_it)
    }
}
