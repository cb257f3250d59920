//! CEEMS's counts of runs, projects and users.

use std::collections::HashSet;

use anyhow::Result;
use foldhash::fast::RandomState;
use rusqlite::Connection;
use serde::Serialize;
use utoipa::ToSchema;

use crate::access::Viewer;
use crate::accounting::{Millis, Window};
use crate::store::Select;

#[derive(Clone, Debug, Default, Serialize, ToSchema)]
pub struct Stats {
    pub cluster_id: String,
    pub resource_manager: String,
    pub num_units: i64,
    pub num_inactive_units: i64,
    pub num_active_units: i64,
    pub num_projects: i64,
    pub num_users: i64,
}

/// Counts the runs that ended in `period` or have not ended.
pub fn stats(db: &Connection, viewer: &Viewer, period: Window) -> Result<Vec<Stats>> {
    viewer.require_admin()?;
    let _snapshot = db.unchecked_transaction()?;
    let mut clusters =
        db.all("SELECT id, name, manager FROM clusters ORDER BY name", [], |row| {
            let (id, cluster_id, resource_manager): (i64, _, _) = row.try_into()?;
            let seen: [HashSet<i64, RandomState>; 2] = Default::default();
            Ok((id, Stats { cluster_id, resource_manager, ..Stats::default() }, seen))
        })?;
    // To group and count distinct values, SQLite would sort every run.
    let sql = "SELECT cluster, 0, project, user FROM enhanced_runs WHERE ended BETWEEN ? AND ?
               UNION ALL SELECT cluster, 1, project, user FROM enhanced_runs WHERE ended IS NULL";
    db.each(sql, [period.start, period.end], |row| {
        let (cluster, is_active, project, user): (i64, bool, _, _) = row.try_into()?;
        if let Some((_, stats, [projects, users])) = clusters.iter_mut().find(|of| of.0 == cluster)
        {
            stats.num_units += 1;
            stats.num_active_units += i64::from(is_active);
            stats.num_inactive_units += i64::from(!is_active);
            stats.num_projects += i64::from(projects.insert(project));
            stats.num_users += i64::from(users.insert(user));
        }
        Ok(())
    })?;
    Ok(clusters.into_iter().map(|(_, stats, _)| stats).filter(|of| of.num_units > 0).collect())
}

/// Whether retention may have deleted runs that ended at or after `time`, on `clusters` or on any.
pub fn has_expired(db: &Connection, time: Millis, clusters: &[String]) -> Result<bool> {
    let sql = "SELECT 1 FROM clusters WHERE expired_until > ?1
               AND (?2 = '[]' OR name IN (SELECT value FROM json_each(?2)))";
    Ok(db.first(sql, (time, serde_json::to_string(clusters)?), |_| Ok(()))?.is_some())
}
