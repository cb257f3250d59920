//! Brings a site over from CEEMS: its history, and what its rules know of the site.

mod database;
mod deleted;
pub mod rules;
mod runs;
mod totals;
mod unit;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
pub use totals::{Comparison, Totals};
use tracing::warn;

use self::database::Database;
use self::deleted::{Remainders, day_start};
use self::runs::Part;
use self::unit::Unit;
use crate::accounting::{DAY, Millis, Slot, Window};
use crate::config::{Cluster, Config, Scheduler};
use crate::queries::{self, Basis};
use crate::rollups;
use crate::sampling::Figure;
use crate::store::sampled::Sample;
use crate::store::tasks::Kind;
use crate::store::{Writer, cursors, imported};
use crate::update::{Books, Watcher};

/// Units in one transaction.
const BATCH: usize = 4096;
/// Unreadable units that are named in the log.
const NAMED_AT_MOST: u64 = 20;
/// A cloud of which CEEMS has seen nothing for this long before the books begin is no more.
const RETIRED_AFTER: Millis = 30 * DAY;

/// What became of one cluster's history.
#[derive(Debug, Default, Serialize)]
pub struct Outcome {
    pub cluster_id: String,
    /// The runs that have CEEMS's figures, or none.
    pub imported: Comparison,
    /// The runs that have energy of joulebook's own, for all or some of their time.
    pub overlapping: Comparison,
    /// The units that CEEMS had deleted, from its daily sums. Once taken, they are not taken again.
    pub deleted: Comparison,
    /// The same, of days that the books have themselves.
    pub deleted_and_left_out: Totals,
    /// Units that the books' retention has passed, or that their sums already hold.
    pub expired: Totals,
    pub never_started: u64,
    pub unreadable: u64,
}

/// `chosen` pairs CEEMS's clusters with ours. With none, all are taken under their own ids.
pub fn import(
    config: &Config,
    path: &Path,
    chosen: &[(String, String)],
    now: Millis,
    watcher: Watcher,
) -> Result<Vec<Outcome>> {
    let source = Database::open(path)?;
    let pairs = pair_clusters(config, &source.clusters()?, chosen)?;
    let books = Books::open_for_runs(config, now)?;
    let mut outcomes = Vec::new();
    for (theirs, cluster) in pairs {
        let mut import = Import::begin(&books, cluster, now)?;
        import.read(&source, &theirs, watcher).with_context(|| format!("cluster {theirs}"))?;
        outcomes.push(import.outcome);
    }
    rollups::refresh(&books.store, &config.data.time_zone, now)?;
    Ok(outcomes)
}

fn pair_clusters<'a>(
    config: &'a Config,
    theirs: &[(String, String)],
    chosen: &[(String, String)],
) -> Result<Vec<(String, &'a Cluster)>> {
    let all: Vec<_> = theirs.iter().map(|(id, _)| (id.clone(), id.clone())).collect();
    let pair = |(old, new): &(String, String)| {
        let Some((_, manager)) = theirs.iter().find(|(id, _)| id == old) else {
            let ids: Vec<_> = theirs.iter().map(|(id, _)| id).collect();
            bail!("CEEMS's database has no cluster {old:?}, only {ids:?}");
        };
        let cluster = config.clusters.iter().find(|cluster| cluster.id == *new).with_context(|| {
            format!("the configuration has no cluster {new:?}: add it, or choose with --cluster OLD=NEW")
        })?;
        let ours = cluster.manager_name;
        ensure!(manager.ends_with(ours), "cluster {old:?} is CEEMS's {manager} and our {ours}");
        Ok((old.clone(), cluster))
    };
    if chosen.is_empty() { &all } else { chosen }.iter().map(pair).collect()
}

struct Import<'a> {
    books: &'a Books,
    cluster: &'a Cluster,
    id: i64,
    task: i64,
    /// From when the scheduler is asked.
    since: Millis,
    /// Whether it is a cloud that has never been read. Its source goes on from the runs in the
    /// books, and would take those that CEEMS left for over.
    awaits_update: bool,
    now: Millis,
    outcome: Outcome,
}

impl<'a> Import<'a> {
    fn begin(books: &'a Books, cluster: &'a Cluster, now: Millis) -> Result<Self> {
        let stored = books.store.read(|db| cursors::cluster(db, &cluster.id))?;
        // The highest rank, so that no query's figure for a part of a run hides that of the whole.
        let key = (stored.id, "", Kind::Import);
        let task = books.store.write(|writer| writer.task(key, u32::MAX, Slot(0)))?.id;
        let outcome = Outcome { cluster_id: cluster.id.clone(), ..Outcome::default() };
        let awaits_update = stored.read_until.is_none()
            && matches!(cluster.scheduler, Scheduler::Openstack(_) | Scheduler::Kubernetes(_));
        let (id, since) = (stored.id, stored.since);
        Ok(Self { books, cluster, id, task, since, awaits_update, now, outcome })
    }

    fn read(&mut self, source: &Database, theirs: &str, watcher: Watcher) -> Result<()> {
        let (count, mut done) = (source.count_units(theirs)?, 0.0);
        let (mut batch, mut remainders) = (Vec::<Unit>::new(), Remainders::default());
        let (mut first_end, zone) = (self.since, &self.books.config.data.time_zone);
        let first_day = source.first_day(theirs)?.map(|day| day_start(&day, zone)).transpose()?;
        source.each_unit(theirs, |record| {
            done += 1.0;
            // One that is unreadable is not among the deleted either: it may come when mended.
            let kept = remainders.take_off_unit(record);
            match kept.and_then(|()| Unit::read(record, self.cluster.manager_name, first_day)) {
                Ok(Some(unit)) => {
                    ensure!(
                        !self.awaits_update || unit.life.end < self.since - RETIRED_AFTER,
                        "run `joulebook update` first, so that what is still running goes on"
                    );
                    if batch.len() >= BATCH
                        && batch.last().is_some_and(|last| last.run.id != unit.run.id)
                    {
                        self.store(&std::mem::take(&mut batch))?;
                        watcher(theirs, done / count as f64);
                    }
                    first_end = first_end.min(unit.life.end);
                    batch.push(unit);
                }
                Ok(None) => self.outcome.never_started += 1,
                Err(cause) => {
                    self.outcome.unreadable += 1;
                    if self.outcome.unreadable <= NAMED_AT_MOST {
                        warn!("left out the unit {:?}: {cause:#}", record.text("uuid"));
                    }
                }
            }
            Ok(())
        })?;
        self.store(&batch)?;
        self.add_deleted(source, theirs, remainders, first_end)
    }

    /// `units` has all the units of each id that it has.
    fn store(&mut self, units: &[Unit]) -> Result<()> {
        let books = self.books;
        books.store.write(|writer| {
            let mut records = Vec::new();
            for unit in units {
                records.extend(unit.record(writer.connection(), self.id, self.since)?);
            }
            writer.put_runs(self.id, &records)?;
            if let Some(start) = units.iter().map(|unit| unit.life.start).min() {
                writer.cover_with_factors(
                    self.id,
                    &self.cluster.site,
                    Window { start, end: self.now },
                )?;
            }
            // Each part with whether it stands for its unit in the count.
            let mut runs = BTreeMap::<i64, Vec<(Part, bool)>>::new();
            for unit in units {
                let parts = unit.parts(writer.connection(), self.id)?;
                if parts.is_empty() {
                    self.outcome.expired.runs += 1;
                    self.outcome.expired.add_figures(&unit.figures);
                }
                for (index, part) in parts.into_iter().enumerate() {
                    runs.entry(part.run).or_default().push((part, index == 0));
                }
            }
            for (&run, parts) in &runs {
                self.put_figures(writer, run, parts.iter().map(|(part, _)| part))?;
            }
            self.compare(writer, &runs)
        })
    }

    /// They take the place of an earlier import's.
    fn put_figures<'p>(
        &self,
        writer: &mut Writer,
        run: i64,
        parts: impl Iterator<Item = &'p Part>,
    ) -> Result<()> {
        writer.forget_samples(self.task, run, true)?;
        let mut seen = Window { start: Millis::MAX, end: Millis::MIN };
        for part in parts {
            seen = seen.spanning(part.seen);
            for (&field, values) in &part.figures {
                for (sub_name, &value) in values {
                    let figure = Figure { value, weight_ms: part.seen.length().max(1) };
                    writer.merge_sample(
                        self.task,
                        Sample { run, field, sub_name, figure },
                        false,
                    )?;
                }
            }
        }
        writer.mark_imported(run, seen)
    }

    /// Reads the runs back, as a user would get them.
    fn compare(&mut self, writer: &Writer, runs: &BTreeMap<i64, Vec<(Part, bool)>>) -> Result<()> {
        let mut theirs = runs.values();
        queries::units_by_row(writer.connection(), runs.keys().copied(), |unit| {
            let Outcome { imported, overlapping, .. } = &mut self.outcome;
            let sums = if unit.basis.is_none_or(|basis| basis == Basis::Imported) {
                imported
            } else {
                overlapping
            };
            sums.joulebook.add_unit(&unit);
            for (part, counts) in theirs.next().into_iter().flatten() {
                sums.ceems.runs += u64::from(*counts);
                sums.ceems.add_figures(&part.figures);
            }
        })
    }

    /// `first_end` is that of the oldest unit that CEEMS has kept.
    fn add_deleted(
        &mut self,
        source: &Database,
        theirs: &str,
        remainders: Remainders,
        first_end: Millis,
    ) -> Result<()> {
        let zone = &self.books.config.data.time_zone;
        let (days, [totals, later]) = remainders.days(source, theirs, zone, self.since)?;
        let joulebook = self.books.store.write(|writer| {
            if let Some(earlier) = imported::sums(writer.connection(), self.id)? {
                return Ok(serde_json::from_str(&earlier)?);
            }
            // Even if there are none: what CEEMS deletes from now on, the books have as runs.
            writer.note_imported_sums(self.id, &serde_json::to_string(&totals)?)?;
            if !days.is_empty() {
                rollups::add_deleted_runs(
                    writer,
                    self.id,
                    &self.cluster.site,
                    &days,
                    zone,
                    self.now,
                )?;
                // An older copy of CEEMS's database would bring the same units again.
                writer.note_expiry(self.id, first_end - 1)?;
            }
            Ok(totals.clone())
        })?;
        self.outcome.deleted = Comparison { ceems: totals, joulebook };
        self.outcome.deleted_and_left_out = later;
        Ok(())
    }
}
