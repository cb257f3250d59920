//! When the runs of a job id were alive. Ids are reused, so an id alone is nobody's.

use std::collections::BTreeMap;

use anyhow::Result;
use rusqlite::Connection;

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
            AND cluster = (SELECT id FROM clusters WHERE name = ?2) AND ({})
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
