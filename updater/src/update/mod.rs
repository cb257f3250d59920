//! Brings the books up to the present: each scheduler, engine and provider on a thread of its own.

mod chores;
mod feeds;
mod metrics;
mod readings;
mod records;
mod service;

use std::collections::BTreeMap;
use std::panic::resume_unwind;
use std::thread;

use anyhow::{Result, bail};
use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
pub use readings::Present;
pub use service::Service;
use tracing::warn;

use self::feeds::Feeds;
use self::readings::Readings;
use self::records::Records;
use crate::accounting::{HOUR, Millis, Slot, Window, timestamp};
use crate::config::{Cluster, Config};
use crate::store::{Store, cursors};

/// Hears, from any thread, how much of its backlog (0 to 1) a named source has worked off.
pub type Watcher<'a> = &'a (dyn Fn(&str, f64) + Sync);

/// Catches up with every source until `now`. Fails if any did, after the others have finished.
pub fn update(config: &Config, now: Timestamp) -> Result<()> {
    update_watched(config, now, Present::Read, &|_, _| ())
}

pub fn update_watched(
    config: &Config,
    now: Timestamp,
    present: Present,
    watcher: Watcher,
) -> Result<()> {
    let now = now.as_millisecond();
    let books = Books::open(config, now)?;
    let (mut schedulers, engines) = books.sources();
    let stages = chores::stages(&books, now)?;
    let mut providers = Feeds::all(&books);
    let (mut from_schedulers, from_engines, mut from_providers) = thread::scope(|scope| {
        let books = &books;
        let providers: Vec<_> = (providers.iter_mut())
            .map(|feeds| scope.spawn(move || feeds.catch_up(books, now, watcher)))
            .collect();
        let schedulers: Vec<_> = (schedulers.iter_mut())
            .map(|records| scope.spawn(move || records.catch_up(books, now, watcher)))
            .collect();
        let engines: Vec<_> = (engines.iter())
            .map(|engine| scope.spawn(move || engine.catch_up(books, now, present, watcher)))
            .collect();
        (finish(schedulers), finish(engines), finish(providers))
    });
    for (records, outcome) in schedulers.iter_mut().zip(&mut from_schedulers) {
        if outcome.is_ok() {
            *outcome = records.ask_for_unreported(&books, now);
        }
    }
    // Runs from before the books began may have brought older slots.
    for (feeds, outcome) in providers.iter_mut().zip(&mut from_providers) {
        if outcome.is_ok() {
            *outcome = feeds.catch_up(&books, now, watcher);
        }
    }
    let from_chores = stages.into_iter().flat_map(|stage| {
        thread::scope(|scope| {
            let books = &books;
            let start = |mut chore: chores::Chore| scope.spawn(move || chore.run(books, now));
            finish(stage.into_iter().map(start).collect())
        })
    });
    let failures = from_schedulers
        .into_iter()
        .chain(from_engines)
        .chain(from_providers)
        .chain(from_chores)
        .filter_map(Result::err);
    let failures: Vec<String> = failures.map(|error| format!("{error:#}")).collect();
    if !failures.is_empty() {
        bail!("{}", failures.join("\n"));
    }
    Ok(())
}

fn finish(threads: Vec<thread::ScopedJoinHandle<Result<()>>>) -> Vec<Result<()>> {
    let outcomes = threads.into_iter().map(thread::ScopedJoinHandle::join);
    outcomes.map(|outcome| outcome.unwrap_or_else(|panic| resume_unwind(panic))).collect()
}

/// The open database, and the configuration that it is kept by.
pub(crate) struct Books {
    pub config: Config,
    pub store: Store,
    /// Each configured cluster's row.
    cluster_ids: BTreeMap<String, i64>,
    enhanced: chores::enhance::Enhanced,
    /// By cluster. See [`Self::hold_records`].
    record_locks: BTreeMap<String, Mutex<()>>,
}

impl Books {
    fn open(config: &Config, now: Millis) -> Result<Self> {
        let store = Store::open(&config.data.path)?;
        let since = Self::first_slot(config, now);
        let cluster_ids = store.write(|writer| {
            let mut ids = BTreeMap::new();
            for cluster in &config.clusters {
                let id = writer.add_cluster(&cluster.id, cluster.manager_name, since.start())?;
                ids.insert(cluster.id.clone(), id);
                let began = cursors::cluster(writer.connection(), &cluster.id)?.since;
                if config.data.update_from.is_some()
                    && since.start() < began
                    && !cluster.reads_a_log()
                {
                    let (id, began) = (&cluster.id, timestamp(began));
                    warn!(
                        "cluster {id}: its books began at {began}, and update_from cannot move that"
                    );
                }
                writer.adopt_node_types(id, &cluster.site.node_types, now)?;
                writer.set_updaters(
                    id,
                    cluster.updaters.iter().map(|updater| &*updater.id),
                    since,
                )?;
            }
            writer.adopt_tariffs(config, now)?;
            crate::rollups::adopt_expired_usage(writer, &config.data.time_zone, now)?;
            Ok(ids)
        })?;
        let record_locks = cluster_ids.keys().map(|id| (id.clone(), Mutex::default())).collect();
        let (config, enhanced) = (config.clone(), Default::default());
        Ok(Self { config, store, cluster_ids, enhanced, record_locks })
    }

    /// Retention shuts out runs that are older than those it has deleted, so it must not take
    /// turns with the batches of a backlog.
    fn hold_records(&self, cluster: &Cluster) -> MutexGuard<'_, ()> {
        self.record_locks[&cluster.id].lock()
    }

    /// For storing runs that come from no scheduler. They wait for their enhancers like any other.
    pub fn open_for_runs(config: &Config, now: Millis) -> Result<Self> {
        let books = Self::open(config, now)?;
        chores::stages(&books, now)?;
        Ok(books)
    }

    /// Where what has no cursor yet begins.
    fn first_slot(config: &Config, now: Millis) -> Slot {
        let first = config.data.first_moment(timestamp(now)).as_millisecond();
        // A first start just after midnight should find the jobs that were run to try it out.
        let latest = if config.data.update_from.is_none() { now - HOUR } else { Millis::MAX };
        Slot::containing(first.min(latest))
    }

    /// An updater that several clusters name is read once for them all.
    fn sources(&self) -> (Vec<Records>, Vec<Readings>) {
        let clusters = &self.config.clusters;
        let engines = self.config.updaters.iter().filter_map(|updater| {
            let names_it =
                |cluster: &&Cluster| cluster.updaters.iter().any(|own| own.id == updater.id);
            let users: Vec<Cluster> = clusters.iter().filter(names_it).cloned().collect();
            (!users.is_empty()).then(|| Readings::new(updater.clone(), users))
        });
        (clusters.iter().cloned().map(Records::new).collect(), engines.collect())
    }

    fn cluster_id(&self, cluster: &Cluster) -> i64 {
        self.cluster_ids[&cluster.id]
    }

    /// Gives factors to the slots from `since` that lack them, and the configured ones to the
    /// present slot.
    fn price(&self, cluster: &Cluster, since: Millis, now: Millis) -> Result<()> {
        let id = self.cluster_id(cluster);
        self.store.write(|writer| {
            writer.cover_with_factors(id, &cluster.site, Window { start: since, end: now })?;
            writer.set_factors(id, &cluster.site, Slot::containing(now))
        })
    }
}

/// How much of `backlog` lies before `reached`.
fn fraction_done(backlog: Window, reached: Millis) -> f64 {
    (reached - backlog.start) as f64 / backlog.length().max(1) as f64
}
