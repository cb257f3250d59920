//! Sums of runs by day and by slot, so that a report need not read the runs.
//!
//! A run is added once its figures are steady. Until then it is *open*, and reports read the run
//! itself. What changes a run or a rate marks the rollups of that time as stale, and reports read
//! the runs there too. So a report is right at every moment, and [`refresh`] only makes it quick.
//!
//! A run's `profile` says what it adds to `sums`. `addition` writes those, `shortcuts` sums them
//! further, and `cover` chooses what a report reads.

mod addition;
mod calendar;
pub(crate) mod cover;
mod expired;
mod imported;
pub(crate) mod measures;
pub(crate) mod profile;
mod shortcuts;
pub(crate) mod sums;

use std::collections::HashMap;

use anyhow::Result;
pub use calendar::Step;
pub(crate) use calendar::Steps;
pub(crate) use expired::{adopt_expired_usage, keep_expired};
pub(crate) use imported::{DeletedRuns, add_deleted_runs};
use jiff::tz::TimeZone;
use rusqlite::Connection;

use self::addition::Addition;
use self::profile::Profile;
use crate::accounting::{DAY, MINUTE, Millis, Window};
use crate::queries::profiles::{Chosen, Profiles};
use crate::store::rollups::{self, Grain, Layer};
use crate::store::{Store, Writer, running_sums};

/// Its keys are ids of our own, and it is asked once for every sum that a report reads.
pub(crate) type Map<K, V> = HashMap<K, V, foldhash::fast::RandomState>;

/// So that "the last 30 days" can begin at any slot.
const SLOTS_KEPT_FOR: Millis = 35 * DAY;
/// A run's last reading comes a scrape or two after its end.
const RIPE_AFTER: Millis = 5 * MINUTE;
/// Runs in one transaction, which updates wait for.
const BATCH: i64 = 8192;
/// The same of running jobs, which can have thousands of slots each.
const RUNNING_BATCH: i64 = 2048;

/// Makes the stale rollups again, and adds the runs that are over. New days are those of `zone`.
pub fn refresh(store: &Store, zone: &TimeZone, now: Millis) -> Result<()> {
    repeat(store, |writer| writer.thin_rollups(now - SLOTS_KEPT_FOR))?;
    repeat(store, |writer| mend_a_day(writer, zone, now))?;
    in_batches(store, rollups::ended_open_runs, BATCH, |writer, runs| {
        let [added, _] = add_ripe(writer, zone, now, Chosen::Listed(runs))?;
        writer.note_rolled_up(&added)
    })?;
    repeat(store, |writer| {
        let Some((first, newest)) = rollups::new_runs(writer.connection())? else {
            return Ok(false);
        };
        let last = newest.min(first + BATCH - 1);
        let [_, open] = add_ripe(writer, zone, now, Chosen::Between(first, last))?;
        writer.note_new_runs(last, &open).map(|()| last < newest)
    })?;
    repeat(store, shortcuts::sum_spans)?;
    // Each update has them summed afresh, at a cost that grows with their age.
    let young = |db: &Connection, after, limit| {
        running_sums::unsummed(db, now - SLOTS_KEPT_FOR, after, limit)
    };
    in_batches(store, young, RUNNING_BATCH, shortcuts::sum_open_runs)
}

/// Does `work` on each batch of the runs that `find` gives: so many, from the first after a run.
fn in_batches(
    store: &Store,
    find: impl Fn(&Connection, i64, i64) -> Result<Vec<i64>>,
    size: i64,
    work: impl Fn(&Writer, &[i64]) -> Result<()>,
) -> Result<()> {
    let mut after = 0;
    repeat(store, |writer| {
        let runs = find(writer.connection(), after, size)?;
        let Some(&last) = runs.last() else { return Ok(false) };
        after = last;
        work(writer, &runs).map(|()| runs.len() as i64 == size)
    })
}

/// Runs `step`, in a transaction each time, for as long as it says that there is more.
fn repeat(store: &Store, mut step: impl FnMut(&Writer) -> Result<bool>) -> Result<()> {
    while store.write(|writer| step(writer))? {}
    Ok(())
}

/// Returns the runs that it added, and those that may yet change.
fn add_ripe(
    writer: &Writer,
    zone: &TimeZone,
    now: Millis,
    chosen: Chosen,
) -> Result<[Vec<i64>; 2]> {
    let settled: Map<_, _> =
        rollups::settled_until(writer.connection(), now - DAY)?.into_iter().collect();
    let mut profiles = Profiles::new(writer.connection())?;
    let mut addition = Addition::new(writer, zone, now);
    let (mut added, mut unripe, mut unsteady) = (Vec::new(), Vec::new(), Vec::new());
    profiles.each(
        chosen,
        Window::EVER,
        |run| {
            let limit = settled.get(&run.cluster).map_or(now, |until| until - RIPE_AFTER);
            let is_ripe = run.ended.is_some_and(|end| end <= limit) && !run.awaits_enhancers;
            unripe.extend((!is_ripe).then_some(run.id));
            is_ripe
        },
        |run, _| {
            if !run.is_steady {
                unsteady.push(run.id);
                return Ok(());
            }
            added.push(run.id);
            let layer = Layer { cluster: run.cluster, is_expired: false };
            addition.add_run(run, layer, run.key, Window::EVER)
        },
    )?;
    addition.store()?;
    profiles.measures().store(writer)?;
    Ok([added, [unripe, unsteady].concat()])
}

/// Makes the stale rollups of one day again. Returns whether any were marked.
fn mend_a_day(writer: &Writer, zone: &TimeZone, now: Millis) -> Result<bool> {
    let db = writer.connection();
    let Some((cluster, stale)) = rollups::first_stale(db)? else { return Ok(false) };
    let Some(&day) = rollups::days(db, stale)?.first() else {
        return writer.mend_rollups(cluster, stale, stale.end).map(|()| true);
    };
    let [all, expired] = [false, true].map(|is_expired| Layer { cluster, is_expired });
    let mut addition = Addition::new(writer, zone, now);
    writer.clear_rollups(cluster, Grain::Day, day.window)?;
    let (grain, period) = match day.has_slots {
        true => (Grain::Slot, stale.within(day.window)),
        false => (Grain::Day, day.window),
    };
    if day.has_slots {
        writer.clear_rollups(cluster, Grain::Slot, period)?;
        rollups::each(db, all, Grain::Slot, day.window, |since, rollup| {
            addition.add_stored(all, Grain::Day, since, rollup)
        })?;
    }
    rollups::each(db, expired, grain, period, |since, rollup| {
        addition.add_stored(all, grain, since, rollup)
    })?;
    let mut profiles = Profiles::new(db)?;
    let add = |run: &Profile, _: &_| addition.add_run(run, all, run.key, period);
    profiles.each(Chosen::RolledUp(cluster), period, |_| true, add)?;
    addition.store()?;
    profiles.measures().store(writer)?;
    writer.mend_rollups(cluster, stale, period.end).map(|()| true)
}
