//! Which runs wait for their enhancers.
//!
//! Temporary triggers queue a run in the transaction that changes it. They exist only while a
//! cluster has enhancers, so that other sites pay nothing.

use anyhow::Result;
use rusqlite::{Connection, params};

use super::{Select, Writer};
use crate::accounting::Millis;
use crate::enhancers::{Failure, Standing};

const RECORD_EVENTS: [(&str, &str); 2] =
    [("INSERT ON runs", "new.id"), ("UPDATE ON runs", "new.id")];

const FIGURE_EVENTS: [(&str, &str); 4] = [
    ("INSERT ON series", "new.run"),
    ("UPDATE ON series", "new.run, old.run"),
    ("INSERT ON sampled", "new.run"),
    ("UPDATE ON sampled", "new.run"),
];

/// Up to `limit` of a cluster's runs that are due, from the first after the run `after`: either
/// those that have failed before, or the others.
pub fn due(
    db: &Connection,
    (cluster, have_failed): (i64, bool),
    now: Millis,
    after: i64,
    limit: usize,
) -> Result<Vec<i64>> {
    db.all(
        "SELECT run FROM enhancer_queue WHERE run > ? AND cluster = ? AND due <= ?
         AND (failures > 0) = ? ORDER BY run LIMIT ?",
        params![after, cluster, now, have_failed, i64::try_from(limit)?],
        |row| row.get(0),
    )
}

/// Whether a run is queued, and if so what failed on it last.
pub fn of_run(db: &Connection, run: i64) -> Result<Option<Option<String>>> {
    db.first("SELECT enhancer FROM enhancer_queue WHERE run = ?", [run], |row| row.get(0))
}

/// When the first of a cluster's queued runs ended.
pub fn earliest_end(db: &Connection, cluster: i64) -> Result<Option<Millis>> {
    let sql = "SELECT min(ended) FROM enhancer_queue CROSS JOIN runs ON id = run
               WHERE enhancer_queue.cluster = ?";
    Ok(db.query_row(sql, [cluster], |row| row.get(0))?)
}

/// The queued runs of one cluster that one enhancer failed on, or that none has.
#[derive(Clone, Debug)]
pub struct Backlog {
    pub cluster: String,
    pub runs: i64,
    /// With the newest of the jobs.
    pub failure: Option<(Failure, String)>,
}

pub fn backlogs(db: &Connection) -> Result<Vec<Backlog>> {
    db.all(
        "SELECT clusters.name, count, enhancer, cause, job_id FROM (
            SELECT cluster AS own, count(*) AS count, enhancer, cause, max(run) AS newest
            FROM enhancer_queue GROUP BY cluster, enhancer
         ) CROSS JOIN clusters ON clusters.id = own CROSS JOIN runs ON runs.id = newest",
        [],
        |row| {
            let (cluster, runs, enhancer, cause, job): (_, _, Option<_>, Option<_>, _) =
                row.try_into()?;
            let failure =
                enhancer.zip(cause).map(|(enhancer, cause)| (Failure { enhancer, cause }, job));
            Ok(Backlog { cluster, runs, failure })
        },
    )
}

impl Writer<'_> {
    /// From now on, and for as long as the database is open, queues each of a cluster's runs whose
    /// record changes, if `records`, and each whose figures do, if `figures`.
    pub fn queue_changes(&mut self, cluster: i64, records: bool, figures: bool) -> Result<()> {
        let events = RECORD_EVENTS.map(|event| (event, records));
        let events = events.into_iter().chain(FIGURE_EVENTS.map(|event| (event, figures)));
        for (index, ((event, runs), is_wanted)) in events.enumerate() {
            let name = format!("queue_{cluster}_{index}");
            self.db.execute_batch(&if is_wanted {
                format!(
                    "CREATE TEMP TRIGGER IF NOT EXISTS {name} AFTER {event} BEGIN
                        INSERT INTO enhancer_queue (run, cluster)
                        SELECT id, cluster FROM runs WHERE id IN ({runs}) AND +cluster = {cluster}
                        ON CONFLICT DO UPDATE SET revision = revision + 1, due = 0;
                     END"
                )
            } else {
                format!("DROP TRIGGER IF EXISTS {name}")
            })?;
        }
        Ok(())
    }

    /// Makes all of a cluster's queued runs due.
    pub fn hasten_enhancing(&mut self, cluster: i64) -> Result<()> {
        self.execute("UPDATE enhancer_queue SET due = 0 WHERE cluster = ? AND due > 0", [cluster])
    }

    /// Takes a run off the queue, or leaves it there until `again`. One that has changed since it
    /// was read stays due.
    pub(super) fn finish_enhancing(
        &mut self,
        run: i64,
        standing: &Standing,
        again: Option<Millis>,
        failure: Option<&Failure>,
    ) -> Result<()> {
        match (again, standing.revision) {
            (Some(due), _) => self.defer(run, standing, due, failure),
            (None, Some(revision)) => self.execute(
                "DELETE FROM enhancer_queue WHERE run = ? AND revision = ?",
                [run, revision],
            ),
            (None, None) => Ok(()),
        }
    }

    fn defer(
        &self,
        run: i64,
        standing: &Standing,
        due: Millis,
        failure: Option<&Failure>,
    ) -> Result<()> {
        self.execute(
            "INSERT INTO enhancer_queue SELECT id, cluster, 0, ?2, ?3, ?4, ?5 FROM runs WHERE id = ?1
             ON CONFLICT DO UPDATE
             SET due = iif(revision IS ?6, ?2, due), failures = ?3, enhancer = ?4, cause = ?5",
            params![
                run,
                due,
                failure.map_or(0, |_| standing.failures.saturating_add(1)),
                failure.map(|failure| &failure.enhancer),
                failure.map(|failure| &failure.cause),
                standing.revision,
            ],
        )
    }
}
