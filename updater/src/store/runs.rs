//! Schedulers' records.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;
use rusqlite::params;

use super::{Packed, Select, Writer};
use crate::accounting::Millis;
use crate::sources::{Run, Told};

/// `REPLACE` would have SQLite copy each page that it touches, in case it had to be undone.
const ADD: &str = "INSERT INTO runs (
    id, cluster, job_id, started, ended, queued_ms, suspended_ms, time_limit_s,
    manager_cluster, user, user_group, project, partition, qos, reservation, wckey, state, exit_code,
    gpu_type, uid, gid, nodes, cpus, memory_bytes, gpus, billing, scheduler_mj, scheduler_source,
    display_id, node_list, name, workdir, comment, alias
) VALUES (?,?,?,?,?,?,?,?, ?,?,?,?,?,?,?,?,?,?, ?,?,?,?,?,?,?,?,?,?, ?,?,?,?,?,?)";

type Set<T> = HashSet<T, foldhash::fast::RandomState>;

/// What decides which series are a run's: its end, its cluster's name, its nodes and its alias.
type Extent = (Option<Millis>, i64, String, Option<String>);

impl Writer<'_> {
    /// Adds or replaces runs, and joins their jobs' series again where that can change anything.
    pub fn put_runs(&mut self, cluster: i64, runs: &[Run]) -> Result<()> {
        let expired_until = super::expired::until(&self.db, cluster)?;
        // One search for all is far cheaper than one for each, and most jobs of a backlog are new.
        let stored = self.jobs_in("runs", runs.iter().map(|run| run.id.as_str()))?;
        let mut put = Set::with_capacity_and_hasher(runs.len(), <_>::default());
        let (mut changed, mut project_users) = (Vec::new(), Set::default());
        for run in runs {
            self.put_holders(cluster, &run.holders)?;
            let is_new = put.insert(&run.id) && !stored.contains(&run.id);
            let is_changed = match run.told {
                Told::Change => !is_new && self.change_run(cluster, run)?,
                Told::All | Told::Start => {
                    self.put_run(cluster, run, is_new, expired_until, &mut project_users)?
                }
            };
            if is_changed {
                changed.push(run.id.as_str());
                changed.extend(run.alias.as_deref());
            }
        }
        for pair in project_users {
            self.execute("INSERT OR IGNORE INTO project_users VALUES (?, ?)", pair)?;
        }
        self.jobs_in("series", changed)?.iter().try_for_each(|job| self.join_job(job))?;
        if let Some(name) = runs.iter().rev().find_map(|run| run.cluster_name.as_ref()) {
            let sql = "UPDATE clusters SET manager_cluster = ? WHERE id = ?";
            self.execute(sql, params![name, cluster])?;
        }
        Ok(())
    }

    /// Those of `jobs` that have a row in `table`.
    fn jobs_in<'a>(
        &self,
        table: &str,
        jobs: impl IntoIterator<Item = &'a str>,
    ) -> Result<BTreeSet<String>> {
        let mut found = BTreeSet::new();
        // Ids mostly rise, and none above the highest need be looked for.
        let sql = format!("SELECT max(job_id) FROM {table}");
        let highest: Option<String> = self.db.first(&sql, [], |row| row.get(0))?.flatten();
        let jobs = jobs.into_iter().filter(|job| Some(*job) <= highest.as_deref());
        let sql = format!("SELECT job_id FROM json_each(?) CROSS JOIN {table} ON job_id = value");
        let jobs = serde_json::to_string(&Vec::from_iter(jobs))?;
        self.db.each(&sql, [jobs], |row| {
            found.insert(row.get(0)?);
            Ok(())
        })?;
        Ok(found)
    }

    /// Returns whether that has ended it.
    fn change_run(&mut self, cluster: i64, run: &Run) -> Result<bool> {
        let sql = "SELECT id FROM runs
                   WHERE job_id = ? AND cluster = ? AND started = ? AND +ended IS NULL";
        let key = params![run.id, cluster, run.start.as_millisecond()];
        let Some(id) = self.db.first(sql, key, |row| row.get(0))? else { return Ok(false) };
        // A run that has not ended is in no rollup.
        self.spoil_running_sums_of(id)?;
        let ended = run.end.map(|end| end.max(run.start).as_millisecond());
        let suspended = integer(run.suspended.as_millis()).unwrap_or(0);
        let values = params![ended, suspended, self.name(&run.state)?, id];
        self.execute(
            "UPDATE runs SET ended = ?, suspended_ms = ?, state = ? WHERE id = ?",
            values,
        )?;
        self.put_resizes(id, run)?;
        Ok(ended.is_some())
    }

    fn put_resizes(&self, id: i64, run: &Run) -> Result<()> {
        if run.resizes.is_empty() {
            return Ok(());
        }
        self.execute("REPLACE INTO resizes VALUES (?, ?)", params![id, Packed(&run.resizes)])
    }

    /// Returns whether its extent has changed. `is_new` says that no run has its job id.
    fn put_run(
        &mut self,
        cluster: i64,
        run: &Run,
        is_new: bool,
        expired_until: Option<Millis>,
        project_users: &mut Set<[i64; 2]>,
    ) -> Result<bool> {
        let started = run.start.as_millisecond();
        let ended = run.end.map(|end| end.as_millisecond().max(started));
        let manager_cluster = self.name(run.cluster_name.as_deref().unwrap_or_default())?;
        let stored: Option<(i64, Extent)> = if is_new {
            None
        } else {
            self.db.first(
                "SELECT id, ended, manager_cluster, node_list, alias FROM runs
             WHERE job_id = ? AND cluster = ? AND started = ?",
                params![run.id, cluster, started],
                |row| Ok((row.get(0)?, (row.get(1)?, row.get(2)?, row.get(3)?, row.get(4)?))),
            )?
        };
        let is_start = run.told == Told::Start;
        if is_start && stored.as_ref().is_some_and(|(_, (end, ..))| end.is_some()) {
            return Ok(false);
        }
        // Retention may have deleted it, and then it is in the sums already and its series are gone.
        let last_known = if is_start { Some(started) } else { ended };
        let may_have_expired = last_known.is_some() && last_known < expired_until;
        if stored.is_none() && may_have_expired && !self.has_waiting_series(cluster, run)? {
            return Ok(false);
        }
        let before = stored.as_ref().map_or(Ok(None), |(id, _)| self.before_record(*id))?;
        let (held, user, project) =
            (&run.allocation, self.name(&run.user)?, self.name(&run.project)?);
        project_users.insert([project, user]);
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
            user,
            self.name(&run.group)?,
            project,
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
            run.alias,
        ];
        if let Some((id, _)) = &stored {
            self.execute("DELETE FROM runs WHERE id = ?", [id])?;
            self.spoil_running_sums_of(*id)?;
            // Its user may be another now, while an enhancer's project stays.
            let sql = "SELECT project FROM enhanced WHERE run = ? AND project IS NOT NULL";
            project_users.extend(self.db.first(sql, [id], |row| Ok([row.get(0)?, user]))?);
        }
        let id = self.insert(ADD, values)?;
        self.put_resizes(id, run)?;
        self.put_custom(id, &run.custom, stored.is_some())?;
        before.map(|before| self.reopen_if_changed(id, before)).transpose()?;
        let unchanged = stored.is_some_and(|(_, (end, name, nodes, alias))| {
            (end, name, nodes.as_str(), &alias)
                == (ended, manager_cluster, run.nodes.as_str(), &run.alias)
        });
        Ok(!unchanged)
    }
}

/// A number too large to store is no real one.
fn integer(number: impl TryInto<i64>) -> Option<i64> {
    number.try_into().ok()
}
