//! Deletes the runs that are past the retention period.

use anyhow::Result;

use crate::accounting::{DAY, Millis};
use crate::config::Cluster;
use crate::queries::oldest_runs;
use crate::store::{cursors, enhancer_queue, grid, tasks};
use crate::update::Books;
use crate::{rollups, statements};

/// Runs in one transaction, which updates wait for.
const BATCH: u32 = 1000;

/// Deletes runs that ended over `period` ago, once every source and each of `readers` is well past them.
pub fn expire(
    books: &Books,
    cluster: &Cluster,
    readers: &[i64],
    period: Millis,
    now: Millis,
) -> Result<()> {
    let id = books.cluster_id(cluster);
    let limit = books.store.write(|writer| writer.believed_time(id, now))? - period;
    let before = books.store.read(|db| {
        let mut read_until = cursors::cluster(db, &cluster.id)?.read_until;
        for updater in &cluster.updaters {
            read_until = read_until.min(cursors::updater(db, &updater.id)?.read_until);
        }
        let queried_until = tasks::done_until(db, readers)?;
        let limit = limit.min(enhancer_queue::earliest_end(db, id)?.unwrap_or(limit));
        let limit = limit.min(grid::first_unanswered(db, id)?.unwrap_or(limit));
        let limit = statements::retention_limit(db, &cluster.site, limit)?;
        Ok(read_until.map(|read_until| limit.min(read_until.min(queried_until) - DAY)))
    })?;
    let Some(before) = before else { return Ok(()) };
    loop {
        let _held = books.hold_records(cluster);
        let expired = books.store.write(|writer| {
            let runs =
                oldest_runs(writer.connection(), id, before, BATCH, &cluster.site.time_zone)?;
            statements::keep_charges(
                writer,
                (id, &cluster.site),
                runs.iter().map(|run| &run.usage),
            )?;
            let ids: Vec<i64> = runs.iter().map(|run| run.id).collect();
            rollups::keep_expired(writer, &books.config.data.time_zone, now, &ids)?;
            for run in &runs {
                writer.expire_run(run.id, &run.job_id, &run.days)?;
            }
            let last_end = runs.iter().map(|run| run.end).max();
            last_end.map(|end| writer.note_expiry(id, end)).transpose()
        })?;
        if expired.is_none() {
            return Ok(());
        }
    }
}
