//! Prices and enhances stored runs again, from the configuration, its files and the database.
//!
//! A cluster's factors and tariffs are set anew first. Then its runs are taken in chunks: enhanced,
//! and priced by the old and by the new to tell what changed. A dry run does the same in
//! transactions that it rolls back.

mod report;

use std::fs::File;
use std::ops::RangeInclusive;

use anyhow::{Context, Result, anyhow, ensure};
pub use report::{ChangedRun, Figures, Report};
use rusqlite::Connection;
use serde::{Deserialize, Serialize};
use tracing::warn;

use self::report::Pricer;
use crate::accounting::{DAY, Millis, Slot, Window, timestamp};
use crate::config::{Cluster, Config, Site};
use crate::enhancers::{self, Batch, Chain, Enhanced};
use crate::grid::Http;
use crate::pricing::Grid;
use crate::queries::{Billables, Headlines, jobs_to_enhance};
use crate::store::{
    Store, Writer, cursors, enhanced, expired, factors, open_for_reading, recomputes, tariffs,
};
use crate::update::Watcher;

/// Run ids in a chunk that no enhancer sees.
const CHUNK: i64 = 20_000;
/// Days whose factors are set in one transaction, which updates wait for.
const DAYS_AT_ONCE: usize = 16;

#[derive(Clone, Copy, Debug, Default)]
pub struct Request {
    /// `None` is as far back as runs are stored.
    pub start: Option<Millis>,
    pub end: Option<Millis>,
    pub dry_run: bool,
}

/// Stored with each chunk.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Progress {
    period: Window,
    tariffs_before: Vec<(Millis, Option<i64>)>,
    enhancers: Vec<String>,
    next_run: i64,
    report: Report,
}

/// Gives a report for each configured cluster that has books. It needs no updater's lock.
pub fn recompute(
    config: &Config,
    request: Request,
    now: Millis,
    watcher: Watcher,
) -> Result<Vec<Report>> {
    let db = open_for_reading(&config.data.path)?;
    let store = Store::open_beside_updater(&config.data.path)?;
    let folder = File::open(&config.data.path)?;
    folder.try_lock().map_err(|cause| anyhow!("is another recompute running? {cause}"))?;
    let plan = |index: usize| {
        let cluster = &config.clusters[index];
        let id = cursors::cluster(&db, &cluster.id).ok()?.id;
        let task = Task::plan(&db, &store, (config, cluster, id), request, now);
        Some(task.with_context(|| format!("cluster {}", cluster.id)))
    };
    // Nothing is changed unless all can begin.
    let tasks = (0..config.clusters.len()).filter_map(plan).collect::<Result<Vec<_>>>();
    let run = |task: Task| {
        let name = format!("cluster {}", task.cluster.id);
        task.run(&|done| watcher(&name, done)).context(name.clone())
    };
    let reports = tasks.and_then(|tasks| tasks.into_iter().map(run).collect());
    // Closing is not enough while a child that is being started still shares the file.
    folder.unlock()?;
    reports
}

struct Task<'a> {
    db: &'a Connection,
    store: &'a Store,
    config: &'a Config,
    cluster: &'a Cluster,
    id: i64,
    period: Window,
    dry_run: bool,
    now: Millis,
    /// `None` where no enhancer has work to do or to take back.
    chain: Option<Chain>,
    files: Grid,
}

impl<'a> Task<'a> {
    fn plan(
        db: &'a Connection,
        store: &'a Store,
        (config, cluster, id): (&'a Config, &'a Cluster, i64),
        Request { start, end, dry_run }: Request,
        now: Millis,
    ) -> Result<Self> {
        let kept_since = expired::until(db, id)?.unwrap_or(Millis::MIN);
        let period = Window { start: start.unwrap_or(kept_since), end: end.unwrap_or(Millis::MAX) };
        // Rounded up, so that the time in the message is one that is accepted.
        let first_kept =
            timestamp(kept_since.saturating_add(999).div_euclid(1000).saturating_mul(1000));
        ensure!(
            period.start >= kept_since && period.end > kept_since,
            "retention has purged jobs of this period: --starttime can be {first_kept} at the earliest"
        );
        if let Some((Progress { period: left, .. }, _)) =
            recomputes::unfinished::<_, Headlines>(db, id)?
        {
            ensure!(
                dry_run || (period.start <= left.start.max(kept_since) && period.end >= left.end),
                "an earlier recompute is unfinished: give its period again, or none"
            );
        }
        let has_enhancers = !cluster.enhancers.is_empty() || enhanced::is_in_use(db)?;
        let chain = has_enhancers.then(|| Chain::open(cluster)).transpose()?;
        let files = read_files(&cluster.site, now)?;
        Ok(Self { db, store, config, cluster, id, period, dry_run, now, chain, files })
    }

    fn run(mut self, watcher: &dyn Fn(f64)) -> Result<Report> {
        watcher(0.0);
        let (mut progress, headlines) = self.begin()?;
        let schedule = tariffs::load(self.db, &progress.tariffs_before)?;
        let mut before = Pricer::new(schedule, headlines);
        let mut after = self.set_rates(&mut progress)?;
        let runs = Billables { cluster: self.id, period: self.period };
        let step = if self.chain.is_some() { enhancers::CHUNK as i64 } else { CHUNK };
        if let Some((lowest, highest)) = runs.ids(self.db)?.map(RangeInclusive::into_inner) {
            progress.report.resumed = progress.next_run > lowest;
            for first in (progress.next_run.max(lowest)..=highest).step_by(step as usize) {
                let ids = first..=highest.min(first + step - 1);
                progress.next_run = ids.end() + 1;
                self.take_chunk(runs, ids, [&mut before, &mut after], &mut progress)?;
                watcher((progress.next_run - lowest) as f64 / (highest + 1 - lowest) as f64);
            }
        }
        self.write(|writer| writer.finish_recompute(self.id))?;
        Ok(progress.report)
    }

    /// Notes how things stand, unless an earlier attempt did.
    fn begin(&self) -> Result<(Progress, Headlines)> {
        let versions = self.chain.iter().flat_map(Chain::versions);
        let progress = Progress {
            period: self.period,
            tariffs_before: tariffs::periods(self.db, self.id)?,
            enhancers: versions.map(|version| version.digest).collect(),
            next_run: 0,
            report: Report::new(&self.cluster.id),
        };
        let is_same = |(left, _): &(Progress, _)| {
            !self.dry_run
                && (left.period, &left.enhancers) == (progress.period, &progress.enhancers)
        };
        if let Some(left) = recomputes::unfinished(self.db, self.id)?.filter(is_same) {
            return Ok(left);
        }
        let mut headlines = Headlines::new(self.id);
        for day in self.days()? {
            headlines.load(self.db, day)?;
        }
        self.write(|writer| {
            writer.begin_recompute(self.id, &headlines)?;
            writer.move_recompute(self.id, &progress)
        })?;
        Ok((progress, headlines))
    }

    /// Where this changes anything, the runs are taken from the first again.
    fn set_rates(&self, progress: &mut Progress) -> Result<Pricer> {
        let mut headlines = Headlines::new(self.id);
        for days in self.days()?.chunks(DAYS_AT_ONCE) {
            let (start, end) = (days[0] * DAY, (days[days.len() - 1] + 1) * DAY);
            let part =
                Window { start: start.max(self.period.start), end: end.min(self.period.end) };
            self.write(|writer| {
                let changed = writer.reprice(self.id, &self.cluster.site, part, &self.files)?.len();
                for &day in days {
                    headlines.load(writer.connection(), day)?;
                }
                progress.report.changed_slots += changed as u64;
                if changed > 0 { self.rewind(writer, progress) } else { Ok(()) }
            })?;
        }
        let configured = self.config.tariffs_of(&self.cluster.site);
        let schedule = self.write(|writer| {
            progress.report.changed_node_types |=
                writer.set_node_types(self.id, &self.cluster.site.node_types, self.period)?;
            let stored = tariffs::schedule(writer.connection(), self.id)?;
            let schedule = writer.set_tariffs(self.id, configured, self.period)?;
            if schedule != stored {
                progress.report.changed_tariffs = true;
                self.rewind(writer, progress)?;
            }
            Ok(schedule)
        })?;
        Ok(Pricer::new(schedule, headlines))
    }

    fn rewind(&self, writer: &mut Writer, progress: &mut Progress) -> Result<()> {
        progress.next_run = 0;
        progress.report.forget_runs();
        writer.move_recompute(self.id, progress)
    }

    fn take_chunk(
        &mut self,
        runs: Billables,
        ids: RangeInclusive<i64>,
        [before, after]: [&mut Pricer; 2],
        progress: &mut Progress,
    ) -> Result<()> {
        let batch = match &mut self.chain {
            Some(chain) => {
                let jobs = jobs_to_enhance(self.db, chain, &runs.list(self.db, ids.clone())?)?;
                Some(chain.enhance(jobs, self.now))
            }
            None => None,
        };
        if let Some(batch) = &batch {
            ensure!(
                !batch.is_broken || batch.outcomes.len() == 1,
                "{}\nRun the same command again to go on from here",
                batch.failures().join("\n")
            );
            progress.report.add_batch(batch);
        }
        let report = &mut progress.report;
        let Some(batch) = batch.as_ref().filter(|batch| affects_figures(batch)) else {
            let snapshot = self.db.unchecked_transaction()?;
            runs.each(self.db, ids, |run| {
                let old = before.price(self.db, &run.usage)?;
                report.add_run(self.db, run.id, old, after.price(self.db, &run.usage)?)
            })?;
            drop(snapshot);
            return if self.dry_run {
                Ok(())
            } else {
                self.write(|writer| {
                    batch.map_or(Ok(()), |batch| writer.put_batch(&batch))?;
                    writer.move_recompute(self.id, progress)
                })
            };
        };
        self.write(|writer| {
            let mut old = std::collections::HashMap::new();
            runs.each(writer.connection(), ids.clone(), |run| {
                old.insert(run.id, before.price(writer.connection(), &run.usage)?.clone());
                Ok(())
            })?;
            writer.put_batch(batch)?;
            let db = writer.connection();
            runs.each(db, ids, |run| {
                let old = old.remove(&run.id).unwrap_or_default();
                progress.report.add_run(db, run.id, &old, after.price(db, &run.usage)?)
            })?;
            writer.move_recompute(self.id, progress)
        })
    }

    /// The UTC days of the period that have factors.
    fn days(&self) -> Result<Vec<i64>> {
        let Some((first, last)) = factors::extent(self.db, self.id)? else { return Ok(Vec::new()) };
        let first = Slot(first).max(Slot::containing(self.period.start));
        let last = Slot(last).min(Slot::containing(self.period.end - 1));
        Ok((first.day()..=last.day()).collect())
    }

    fn write<T>(&self, work: impl FnOnce(&mut Writer) -> Result<T>) -> Result<T> {
        let outcome = if self.dry_run { self.store.rehearse(work) } else { self.store.write(work) };
        // SQLite's lock is not fair, and the server may be waiting for it.
        std::thread::sleep(std::time::Duration::from_millis(1));
        outcome
    }
}

/// The site's files may be new or corrected. Storing their values is left to the updater, which
/// then also revises the slots outside the period.
fn read_files(site: &Site, now: Millis) -> Result<Grid> {
    let mut files = Grid::new();
    for feed in &site.feeds {
        let Some(path) = feed.source.path() else { continue };
        if !path.exists() {
            warn!("there is no {}: its stored values are used", path.display());
            continue;
        }
        let values = feed.fetch(&mut Http::new(None, 0), Window { start: now, end: now }, now);
        files.insert(feed.key.clone(), values.with_context(|| format!("provider {}", feed.key))?);
    }
    Ok(files)
}

/// Most of what enhancers change is nothing that a tariff asks about.
fn affects_figures(batch: &Batch) -> bool {
    use enhancers::Field::{self, Account, GpuType, Partition, Qos, Reservation, State};
    const MATCHED: [Field; 6] = [Account, Partition, Qos, GpuType, Reservation, State];
    let none = Enhanced::default();
    batch.outcomes.iter().any(|outcome| {
        let [old, new] =
            [outcome.job.earlier.as_ref(), outcome.result()].map(|of| of.unwrap_or(&none));
        (old.cost, old.energy) != (new.cost, new.energy)
            || MATCHED.iter().any(|field| old.fields.get(field) != new.fields.get(field))
    })
}
