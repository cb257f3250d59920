//! The most that each run can have of a figure, from its totals and without its slots or its rates.
//! A ranking then works out only the runs that could get into it.

use anyhow::Result;
use rusqlite::Connection;

use super::Rank;
use super::sieve::Sieve;
use crate::accounting::{HOUR, Slot, Window};
use crate::rollups::measures::MILLIJOULES;
use crate::rollups::sums::Key;
use crate::sampling::Field;
use crate::store::Select;

/// Gives each run that the sieve admits and that may have some of the figure in `period`, which is
/// of whole slots. With it comes a number above the size of that figure, or else infinity.
pub(super) fn each(
    db: &Connection,
    sieve: &Sieve,
    period: Window,
    rank: Rank,
    mut take: impl FnMut(i64, f64) -> Result<()>,
) -> Result<()> {
    let sql = query(rank, sieve.owners(db)?);
    db.each(&sql, (period.start, period.end, highest_rate(db, period, rank)?), |row| {
        let (run, cluster, owner, user, group, project, partition, state, ceiling) =
            row.try_into()?;
        let key = Key { owner, user, group, project, partition, state, ..Key::default() };
        match ceiling {
            _ if !sieve.admits(cluster, &key) => Ok(()),
            None => take(run, f64::INFINITY),
            Some(0.0) => Ok(()),
            // A run's own sums are rounded.
            Some(ceiling) => take(run, ceiling * 1.001 + 1e-6),
        }
    })
}

/// `?1` to `?2` is the period, and `?3` the [`highest_rate`]. Only rolled-up runs get a ceiling,
/// since an open one's energy can lie in slots far from its time.
fn query(rank: Rank, owners: Option<Vec<i64>>) -> String {
    let ceiling = ceiling(rank);
    let [user, group, project, partition, state] =
        ["user", "user_group", "project", "partition", "state"]
            .map(|name| format!("coalesce(enhanced.{name}, runs.{name})"));
    let runs = |index: &str, condition: &str| {
        format!(
            "SELECT id, cluster, runs.user, {user}, {group}, {project}, {partition}, {state},
                iif(id <= (SELECT last_run FROM rollup_state)
                    AND id NOT IN (SELECT run FROM open_runs), {ceiling}, NULL)
             FROM runs INDEXED BY {index} LEFT JOIN enhanced ON enhanced.run = id
             WHERE {condition} AND started < ?2"
        )
    };
    // A run of no length has a moment.
    let ends_near = "ended >= ?1 AND ended < ?2 + 43200000 AND max(ended, started + 1) > ?1";
    let near = match owners {
        None => runs("runs_by_end", ends_near),
        Some(owners) => runs(
            "runs_by_user",
            &format!("runs.user IN (SELECT value FROM json_each('{owners:?}')) AND {ends_near}"),
        ),
    };
    let long = runs("long_runs", "ended >= ?2 + 43200000 AND ended - started > 43200000");
    [runs("runs_by_end", "ended IS NULL"), long, near].join(" UNION ALL ")
}

/// An expression over a row of `runs` and `enhanced`.
fn ceiling(rank: Rank) -> String {
    let held = |column| {
        format!(
            "iif(id IN (SELECT run FROM resizes), NULL,
                 ?3 * {column} * (min(ended, ?2) - max(started, ?1)))"
        )
    };
    let counted = |job| {
        format!(
            "(SELECT total(host_mj) + total(gpu_mj) FROM series
              WHERE series.job_id = {job} AND series.run = runs.id)"
        )
    };
    let sampled = |fields: [Field; 2]| {
        let [host, gpu] = fields.map(Field::name);
        format!(
            "iif(EXISTS (SELECT 1 FROM sampled),
                 (SELECT total(value) FROM sampled WHERE sampled.run = runs.id
                  AND +field IN (SELECT names.id FROM names WHERE text IN ('{host}', '{gpu}'))), 0)"
        )
    };
    // A run's energy is taken from some of these.
    let by_energy = format!(
        "?3 * ({} + iif(alias IS NULL, 0, {}) + coalesce(scheduler_mj, 0) + coalesce(energy_mj, 0)
               + {MILLIJOULES} * {})",
        counted("runs.job_id"),
        counted("alias"),
        sampled(Field::ENERGY),
    );
    match rank {
        Rank::Energy | Rank::Waste | Rank::Cost => by_energy,
        // Beside given emissions, a component's own are by the intensities of the whole run.
        Rank::Emissions => format!(
            "iif((started < ?1 OR ended > ?2) AND EXISTS (SELECT 1 FROM sampled WHERE sampled.run = runs.id),
                 NULL, {by_energy} + {})",
            sampled(Field::EMISSIONS)
        ),
        Rank::CpuHours => held("cpus"),
        Rank::GpuHours => held("gpus"),
        Rank::Charge => "?3".to_owned(),
    }
}

/// The most of the figure for a millisecond of a CPU or a GPU, or else for a millijoule.
/// Tariffs have none, and neither have prices in several currencies.
fn highest_rate(db: &Connection, period: Window, rank: Rank) -> Result<Option<f64>> {
    let kind = match rank {
        Rank::Charge => return Ok(None),
        Rank::CpuHours | Rank::GpuHours => return Ok(Some(1.0 / HOUR as f64)),
        Rank::Energy | Rank::Waste => None,
        Rank::Emissions => Some("carbon"),
        Rank::Cost => Some("price"),
    };
    let sql = "SELECT max(value) FILTER (WHERE kind = 'pue'),
            max(abs(value)) FILTER (WHERE kind = ?1), count(DISTINCT currency) FILTER (WHERE kind = ?1)
        FROM factors WHERE cluster IN (SELECT id FROM clusters) AND slot BETWEEN ?2 AND ?3";
    // Energy from just outside a run's time counts in its first or last slot.
    let (first, last) = (Slot::containing(period.start).0 - 1, Slot::containing(period.end).0);
    let (pue, factor, currencies): (Option<f64>, Option<f64>, u32) =
        db.query_row(sql, (kind, first, last), |row| row.try_into())?;
    let per_kwh = if kind.is_none() { 1.0 } else { factor.unwrap_or(0.0) };
    Ok((currencies <= 1).then(|| pue.unwrap_or(1.0).max(1.0) * per_kwh / MILLIJOULES))
}
