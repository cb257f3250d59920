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
    /// The latest end among the id's hidden runs that started no later; `Millis::MAX` if one of
    /// them has none.
    pub hidden_until: Option<Millis>,
    /// The start of the id's next hidden run.
    pub hidden_from: Option<Millis>,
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
        "SELECT started, ended, {} FROM enhanced_runs
         WHERE id IN (SELECT id FROM runs WHERE job_id = ?1 OR alias = ?1)
            AND cluster = (SELECT id FROM clusters WHERE name = ?2)
         ORDER BY started",
        viewer.runs(db)?
    );
    let mut found = BTreeMap::new();
    for id in ids {
        let runs: Vec<(Millis, Option<Millis>, bool)> =
            db.all(&sql, [id, cluster], |row| row.try_into())?;
        let (visible, hidden): (Vec<_>, Vec<_>) = runs.into_iter().partition(|run| run.2);
        let lifetime = |&(start, end, _): &(Millis, Option<Millis>, bool)| {
            let (before, after) = hidden.split_at(hidden.partition_point(|run| run.0 <= start));
            let hidden_until = before.iter().map(|run| run.1.unwrap_or(Millis::MAX)).max();
            Lifetime { start, end, hidden_until, hidden_from: after.first().map(|run| run.0) }
        };
        if !visible.is_empty() {
            found.insert(id.clone(), visible.iter().map(lifetime).collect());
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
