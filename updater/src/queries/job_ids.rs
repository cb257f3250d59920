//! The runs behind a job id. Ids are reused, so an id alone is nobody's.
//!
//! A `+` before the viewer's condition keeps SQLite from going through all of a user's runs.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use joulebook_common::hostlist::{Hostlist, short_name};
use rusqlite::{Connection, params};

use crate::access::Viewer;
use crate::accounting::Millis;
use crate::store::Select;

/// The time of a run that the viewer may see.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lifetime {
    pub start: Millis,
    /// `None` while it runs.
    pub end: Option<Millis>,
}

/// The visible runs of each id or alias on `cluster`, in order of start. An id with none is absent.
pub fn lifetimes(
    db: &Connection,
    viewer: &Viewer,
    cluster: &str,
    ids: &[String],
) -> Result<BTreeMap<String, Vec<Lifetime>>> {
    let _snapshot = db.unchecked_transaction()?;
    let sql = format!(
        "SELECT started, ended FROM enhanced_runs
         WHERE id IN (SELECT id FROM runs WHERE job_id = ?1 OR alias = ?1)
            AND cluster = (SELECT id FROM clusters WHERE name = ?2) AND +({})
         ORDER BY started",
        viewer.runs(db)?
    );
    let mut found = BTreeMap::new();
    for id in ids {
        let visible = db.all(&sql, [id, cluster], |row| {
            Ok(Lifetime { start: row.get(0)?, end: row.get(1)? })
        })?;
        if !visible.is_empty() {
            found.insert(id.clone(), visible);
        }
    }
    Ok(found)
}

/// Whether each id has a run on `clusters`, or on any if that is empty, and none that is hidden.
pub fn sees_every_run(
    db: &Connection,
    viewer: &Viewer,
    clusters: &[String],
    ids: &[String],
) -> Result<bool> {
    let sql = format!(
        "SELECT coalesce(min({}), 0) FROM enhanced_runs WHERE job_id = ?1 AND (?2 = '[]' OR cluster IN (
            SELECT clusters.id FROM json_each(?2) CROSS JOIN clusters ON name = value
        ))",
        viewer.runs(db)?
    );
    let clusters = serde_json::to_string(clusters)?;
    for id in ids.iter().filter(|_| !viewer.is_admin()) {
        if db.first(&sql, [id, &clusters], |row| row.get(0))? != Some(true) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// The rows of a job's runs that the viewer may see, in order of start.
pub(super) fn runs_of(
    db: &Connection,
    viewer: &Viewer,
    job: &str,
    cluster: Option<&str>,
) -> Result<Vec<i64>> {
    let visible = viewer.runs(db)?;
    let find = |column: &str| {
        let sql = format!(
            "SELECT runs.id FROM enhanced_runs AS runs CROSS JOIN clusters ON clusters.id = cluster
             WHERE runs.id IN (SELECT id FROM main.runs WHERE {column} = ?1)
                 AND clusters.name = coalesce(?2, clusters.name) AND +({visible})
             ORDER BY started"
        );
        db.all(&sql, params![job, cluster], |row| row.get::<_, i64>(0))
    };
    let runs = find("job_id")?;
    if runs.is_empty() { find("display_id") } else { Ok(runs) }
}

/// A run's job id as users know it.
pub fn job_label(db: &Connection, run: i64) -> Result<String> {
    let sql = "SELECT coalesce(display_id, job_id) FROM runs WHERE id = ?";
    db.first(sql, [run], |row| row.get(0))?.context("the run is gone")
}

/// Where and when a run ran, whoever's it is. It is never shown to anyone.
pub struct Placement {
    pub cluster: String,
    pub manager: String,
    /// Empty where unknown.
    pub manager_cluster: String,
    /// How far the cluster's scheduler has been read.
    pub known_until: Millis,
    pub start: Millis,
    pub end: Option<Millis>,
    /// The short names, in lower case, by which the scheduler and the exporters know its nodes.
    pub nodes: BTreeSet<String>,
    /// Its other id, if one of its series carries that.
    pub alias: Option<String>,
}

/// The runs with one of these ids or aliases in all clusters, in order of start.
pub fn placements(db: &Connection, ids: &BTreeSet<String>) -> Result<Vec<Placement>> {
    let sql =
        "SELECT clusters.name, manager, names.text, coalesce(read_until, since), started, ended,
            node_list,
            (SELECT group_concat(hostname) FROM series CROSS JOIN ledgers ON ledgers.id = ledger
             WHERE series.job_id IN (runs.job_id, alias) AND run = runs.id),
            (SELECT job_id FROM series WHERE series.job_id = alias AND run = runs.id)
        FROM runs
        CROSS JOIN clusters ON clusters.id = cluster
        CROSS JOIN names ON names.id = runs.manager_cluster
        WHERE runs.id IN (
            SELECT runs.id FROM json_each(?1) CROSS JOIN runs ON job_id = value
            UNION SELECT runs.id FROM json_each(?1) CROSS JOIN runs ON alias = value)
        ORDER BY started";
    db.all(sql, [serde_json::to_string(ids)?], |row| {
        let (listed, seen): (String, Option<String>) = (row.get(6)?, row.get(7)?);
        let lists = [listed, seen.unwrap_or_default()].map(Hostlist::new);
        let names = lists.iter().flat_map(Hostlist::names);
        Ok(Placement {
            cluster: row.get(0)?,
            manager: row.get(1)?,
            manager_cluster: row.get(2)?,
            known_until: row.get(3)?,
            start: row.get(4)?,
            end: row.get(5)?,
            nodes: names.map(|name| short_name(&name).to_ascii_lowercase()).collect(),
            alias: row.get(8)?,
        })
    })
}
