//! Deletes runs that are past the retention period, and keeps their sums.

use anyhow::Result;
use jiff::civil::Date;
use rusqlite::{Connection, params};

use super::series::OF_RUN;
use super::{Select, Writer};
use crate::accounting::{DAY, Millijoules, Millis, Window};

/// One run's share in one day's sums. They are integers, so the order of runs does not matter.
#[derive(Clone, Debug, Default)]
pub struct DayUsage {
    pub currency: String,
    /// Whether the run ended on this day.
    pub ended: bool,
    pub host: Option<Millijoules>,
    pub gpu: Option<Millijoules>,
    pub overhead: Option<Millijoules>,
    pub emissions_micrograms: Option<i64>,
    pub cost_millionths: Option<i64>,
    pub market_based_micrograms: Option<i64>,
    pub embodied_micrograms: Option<i64>,
    /// The whole run's, on the day that it ended.
    pub allocated_cpu: Millis,
    pub allocated_gpu: Millis,
}

const ADD_USAGE: &str = "
    WITH run AS (SELECT *, ?4 * max(ended - started - suspended_ms, 0) AS time
                 FROM enhanced_runs WHERE id = ?1)
    INSERT INTO expired_usage
    SELECT cluster, ?2, project, user, partition, ?3, ?4, time, ?12, ?13, ?5, ?6, ?7, ?8, ?9, ?10, ?11
    FROM run WHERE true
    ON CONFLICT DO UPDATE SET
        runs = runs + ?4,
        elapsed_ms = elapsed_ms + excluded.elapsed_ms,
        allocated_cpu_ms = allocated_cpu_ms + excluded.allocated_cpu_ms,
        allocated_gpu_ms = allocated_gpu_ms + excluded.allocated_gpu_ms,
        host_mj = coalesce(host_mj + ?5, host_mj, ?5),
        gpu_mj = coalesce(gpu_mj + ?6, gpu_mj, ?6),
        overhead_mj = coalesce(overhead_mj + ?7, overhead_mj, ?7),
        emissions_micrograms = coalesce(emissions_micrograms + ?8, emissions_micrograms, ?8),
        cost_millionths = coalesce(cost_millionths + ?9, cost_millionths, ?9),
        market_based_micrograms = coalesce(market_based_micrograms + ?10, market_based_micrograms, ?10),
        embodied_micrograms = coalesce(embodied_micrograms + ?11, embodied_micrograms, ?11)";

/// A cluster's runs that ended before this have been deleted.
pub fn until(db: &Connection, cluster: i64) -> Result<Option<Millis>> {
    let sql = "SELECT expired_until FROM clusters WHERE id = ?";
    Ok(db.first(sql, [cluster], |row| row.get(0))?.flatten())
}

/// The clock has leapt if it is this much later than when retention last ran.
const LEAP: Millis = 2 * DAY;
/// For how long a leap is doubted while no run bears it out.
const DOUBT_FOR: Millis = 7 * DAY;

impl Writer<'_> {
    /// The present as far as retention believes it: `now`, less a leap that is in doubt.
    pub fn believed_time(&mut self, cluster: i64, now: Millis) -> Result<Millis> {
        let sql = "SELECT seen, leapt_from, leapt_to FROM retention_clocks WHERE cluster = ?";
        let (seen, from, to): (Millis, Option<Millis>, Option<Millis>) =
            self.db.first(sql, [cluster], |row| row.try_into())?.unwrap_or((now, None, None));
        let leap = if now > seen + LEAP { Some((seen, now)) } else { from.zip(to) };
        let mut leap = leap.map(|(start, end)| Window { start, end });
        if let Some(Window { end, .. }) = leap {
            let sql = "SELECT 1 FROM runs WHERE +cluster = ?1
                       AND (ended >= ?2 OR (ended IS NULL AND started >= ?2))";
            let is_borne_out = self.db.first(sql, [cluster, end - DAY], |_| Ok(()))?.is_some();
            leap.take_if(|_| is_borne_out || !(end - DAY..end + DOUBT_FOR).contains(&now));
        }
        let values = params![cluster, now, leap.map(|of| of.start), leap.map(|of| of.end)];
        self.execute("REPLACE INTO retention_clocks VALUES (?, ?, ?, ?)", values)?;
        Ok(now - leap.map_or(0, Window::length))
    }

    pub fn expire_run(&mut self, run: i64, job_id: &str, days: &[(Date, DayUsage)]) -> Result<()> {
        for (day, usage) in days {
            let values = params![
                run,
                day.to_string(),
                usage.currency,
                usage.ended,
                usage.host,
                usage.gpu,
                usage.overhead,
                usage.emissions_micrograms,
                usage.cost_millionths,
                usage.market_based_micrograms,
                usage.embodied_micrograms,
                usage.allocated_cpu,
                usage.allocated_gpu,
            ];
            self.execute(ADD_USAGE, values)?;
        }
        for sql in [
            format!(
                "DELETE FROM series_days WHERE series IN (SELECT id FROM series WHERE {OF_RUN})"
            ),
            format!("DELETE FROM recorded WHERE series IN (SELECT id FROM series WHERE {OF_RUN})"),
            format!("DELETE FROM series WHERE {OF_RUN}"),
        ] {
            self.execute(&sql, params![job_id, run])?;
        }
        self.close_run(run)?;
        [
            "DELETE FROM sampled WHERE run = ?",
            "DELETE FROM task_runs WHERE task IN (SELECT id FROM tasks) AND run = ?",
            "DELETE FROM enhanced WHERE run = ?",
            "DELETE FROM enhancer_queue WHERE run = ?",
            "DELETE FROM scheduler_custom WHERE run = ?",
            "DELETE FROM imported WHERE run = ?",
            "DELETE FROM resizes WHERE run = ?",
            "DELETE FROM runs WHERE id = ?",
        ]
        .into_iter()
        .try_for_each(|sql| self.execute(sql, [run]))
    }

    /// Call it in the transaction that expired a cluster's runs up to the end `last_end`.
    pub fn note_expiry(&mut self, cluster: i64, last_end: Millis) -> Result<()> {
        self.execute(
            "UPDATE clusters SET expired_until = max(coalesce(expired_until, ?1), ?1) WHERE id = ?2",
            [last_end + 1, cluster],
        )?;
        // The ids above the highest that is left will be given out again.
        ["tasks", "rollup_state"].into_iter().try_for_each(|table| {
            let highest = "coalesce((SELECT max(id) FROM runs), 0)";
            self.execute(&format!("UPDATE {table} SET last_run = min(last_run, {highest})"), [])
        })
    }
}
