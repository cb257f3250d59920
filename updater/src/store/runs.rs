//! Schedulers' records.

use anyhow::Result;
use rusqlite::params;

use super::{Select, Writer};
use crate::accounting::Millis;
use crate::sources::Run;

const PUT: &str = "INSERT OR REPLACE INTO runs (
    id, cluster, job_id, started, ended, queued_ms, suspended_ms, time_limit_s,
    manager_cluster, user, user_group, project, partition, qos, reservation, wckey, state, exit_code,
    gpu_type, uid, gid, nodes, cpus, memory_bytes, gpus, billing, scheduler_mj, scheduler_source,
    display_id, node_list, name, workdir, comment
) VALUES (?,?,?,?,?,?,?,?, ?,?,?,?,?,?,?,?,?,?, ?,?,?,?,?,?,?,?,?,?, ?,?,?,?,?)";

/// What decides which series are a run's: its end, its cluster's name and its nodes.
type Extent = (Option<Millis>, i64, String);

impl Writer<'_> {
    /// Adds or replaces runs, and joins their jobs' series again where that can change anything.
    pub fn put_runs(&mut self, cluster: i64, runs: &[Run]) -> Result<()> {
        let expired_until = super::expired::until(&self.db, cluster)?;
        for run in runs {
            self.put_run(cluster, run, expired_until)?;
        }
        if let Some(name) = runs.iter().rev().find_map(|run| run.cluster_name.as_ref()) {
            let sql = "UPDATE clusters SET manager_cluster = ? WHERE id = ?";
            self.execute(sql, params![name, cluster])?;
        }
        Ok(())
    }

    fn put_run(&mut self, cluster: i64, run: &Run, expired_until: Option<Millis>) -> Result<()> {
        let started = run.start.as_millisecond();
        let ended = run.end.map(|end| end.as_millisecond().max(started));
        let manager_cluster = self.name(run.cluster_name.as_deref().unwrap_or_default())?;
        let stored: Option<(i64, Extent)> = self.db.first(
            "SELECT id, ended, manager_cluster, node_list FROM runs
             WHERE job_id = ? AND cluster = ? AND started = ?",
            params![run.id, cluster, started],
            |row| Ok((row.get(0)?, (row.get(1)?, row.get(2)?, row.get(3)?))),
        )?;
        // Retention may have deleted it, and then it is in the sums already.
        if stored.is_none() && ended.is_some() && ended < expired_until {
            return Ok(());
        }
        let held = &run.allocation;
        let values = params![
            stored.as_ref().map(|(id, _)| id),
            cluster,
            run.id,
            started,
            ended,
            run.submit.map(|submit| started - submit.as_millisecond()),
            integer(run.suspended.as_millis()).unwrap_or(0),
            run.time_limit.and_then(|limit| integer(limit.as_secs())),
            manager_cluster,
            self.name(&run.user)?,
            self.name(&run.group)?,
            self.name(&run.project)?,
            self.name(&run.partition)?,
            self.name(&run.qos)?,
            self.name(&run.reservation)?,
            self.name(&run.wckey)?,
            self.name(&run.state)?,
            self.name(&run.exit_code)?,
            self.name(&held.gpu_type)?,
            run.uid,
            run.gid,
            held.nodes,
            held.cpus,
            held.memory_bytes.and_then(integer),
            held.gpus,
            held.billing.and_then(integer),
            run.energy.and_then(|energy| integer(energy.0 / 1000)),
            self.name(run.energy_source.map_or("", |source| source.name()))?,
            run.display_id,
            run.nodes.as_str(),
            run.name,
            run.workdir,
            run.comment,
        ];
        self.execute(PUT, values)?;
        let unchanged = stored.is_some_and(|(_, (end, name, nodes))| {
            (end, name, nodes.as_str()) == (ended, manager_cluster, run.nodes.as_str())
        });
        if unchanged { Ok(()) } else { self.join_job(&run.id) }
    }
}

/// A number too large to store is no real one.
fn integer(number: impl TryInto<i64>) -> Option<i64> {
    number.try_into().ok()
}
