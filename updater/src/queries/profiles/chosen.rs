//! Which runs are summed.

use anyhow::Result;
use rusqlite::Connection;
use rusqlite::types::Value;

use crate::accounting::{Millis, Window};
use crate::queries::runs::ALIVE;
use crate::rollups::sums::Key;
use crate::store::Select;

const LAST_RUN: &str = "(SELECT last_run FROM rollup_state)";

#[derive(Clone, Copy)]
pub enum Chosen<'a> {
    All,
    /// Those that are in no rollup, nor in these rows of `running_sums`.
    Open(&'a [i64]),
    /// Those of a cluster that are.
    RolledUp(i64),
    /// By the id in `names` of the scheduler's user.
    OwnedBy(i64),
    Between(i64, i64),
    Listed(&'a [i64]),
}

impl Chosen<'_> {
    /// Gives those that may count in `period`.
    pub(super) fn each(
        self,
        db: &Connection,
        period: Window,
        mut take: impl FnMut(Head) -> Result<()>,
    ) -> Result<()> {
        let (condition, value) = self.sql();
        let sql = format!(
            "SELECT id, cluster, ended, id IN (SELECT run FROM enhancer_queue),
                scheduler_user, user, user_group, project, partition, state
             FROM enhanced_runs WHERE {condition} AND +started < ?2 AND coalesce(ended, ?1) >= ?1"
        );
        db.each(&sql, (period.start, period.end, value), |row| {
            let (
                id,
                cluster,
                ended,
                awaits_enhancers,
                owner,
                user,
                group,
                project,
                partition,
                state,
            ) = row.try_into()?;
            let key = Key { owner, user, group, project, partition, state, ..Key::default() };
            take(Head { id, cluster, ended, key, awaits_enhancers })
        })
    }

    /// A condition on `runs`, and its `?3`.
    fn sql(self) -> (String, Value) {
        match self {
            Self::All => (
                format!("id IN ({ALIVE} UNION ALL SELECT id FROM runs WHERE ended IS ?3)"),
                Value::Null,
            ),
            Self::Open(summed) => (
                format!(
                    "id IN (SELECT run FROM open_runs
                            WHERE coalesce(summed, 0) NOT IN (SELECT value FROM json_each(?3))
                            UNION ALL SELECT id FROM runs WHERE id > {LAST_RUN})"
                ),
                format!("{summed:?}").into(),
            ),
            Self::RolledUp(cluster) => (
                format!(
                    "id IN ({ALIVE}) AND +cluster = ?3 AND +id <= {LAST_RUN}
                     AND +id NOT IN (SELECT run FROM open_runs)"
                ),
                cluster.into(),
            ),
            Self::OwnedBy(user) => (
                "id IN (SELECT id FROM runs WHERE user = ?3 AND ended >= ?1
                        UNION ALL SELECT id FROM runs WHERE user = ?3 AND ended IS NULL)"
                    .into(),
                user.into(),
            ),
            Self::Between(first, last) => {
                ("id BETWEEN ?3 ->> 0 AND ?3 ->> 1".into(), format!("[{first},{last}]").into())
            }
            Self::Listed(ids) => {
                ("id IN (SELECT value FROM json_each(?3))".into(), format!("{ids:?}").into())
            }
        }
    }
}

/// What is known of a run before its figures are read. Its key lacks the kind of its energy.
pub struct Head {
    pub id: i64,
    pub cluster: i64,
    pub ended: Option<Millis>,
    pub key: Key,
    pub awaits_enhancers: bool,
}
