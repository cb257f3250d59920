//! Gives a source its own runs back.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::Result;
use joulebook_common::hostlist::Hostlist;
use rusqlite::{Connection, params};

use super::{Packed, Select, Writer, open_for_reading};
use crate::accounting::{Millis, Window, timestamp};
use crate::sources::holders::MARK;
use crate::sources::{Allocation, Books, Holder, Kind, Known, Run};

struct Stored {
    db: Connection,
    cluster: i64,
}

/// One cluster's, in the database in `folder`.
pub fn books(folder: PathBuf, cluster: i64) -> Books {
    Box::new(move || Ok(Box::new(Stored { db: open_for_reading(&folder)?, cluster })))
}

impl Known for Stored {
    fn latest(&self, id: &str) -> Result<Option<Run>> {
        let sql = "SELECT started, ended, queued_ms, alias, name, node_list,
                nodes, cpus, memory_bytes, gpus,
                (SELECT text FROM names WHERE id = gpu_type),
                (SELECT text FROM names WHERE id = user),
                (SELECT text FROM names WHERE id = project),
                (SELECT text FROM names WHERE id = partition),
                (SELECT text FROM names WHERE id = qos),
                (SELECT text FROM names WHERE id = state),
                (SELECT text FROM names WHERE id = exit_code),
                (SELECT allocations FROM resizes WHERE run = runs.id)
            FROM runs WHERE job_id = ? AND cluster = ? ORDER BY started DESC LIMIT 1";
        self.db.first(sql, params![id, self.cluster], |row| {
            let start = row.get(0)?;
            Ok(Run {
                id: id.to_owned(),
                start: timestamp(start),
                end: row.get::<_, Option<Millis>>(1)?.map(timestamp),
                submit: row.get::<_, Option<Millis>>(2)?.map(|queued| timestamp(start - queued)),
                alias: row.get(3)?,
                name: row.get(4)?,
                nodes: Hostlist::new(row.get::<_, String>(5)?),
                allocation: Allocation {
                    nodes: row.get(6)?,
                    cpus: row.get(7)?,
                    memory_bytes: row.get::<_, Option<i64>>(8)?.map(i64::unsigned_abs),
                    gpus: row.get(9)?,
                    gpu_type: row.get(10)?,
                    billing: None,
                },
                user: row.get(11)?,
                project: row.get(12)?,
                partition: row.get(13)?,
                qos: row.get(14)?,
                state: row.get(15)?,
                exit_code: row.get(16)?,
                resizes: row.get::<_, Option<Packed<_>>>(17)?.map(|all| all.0).unwrap_or_default(),
                ..Run::default()
            })
        })
    }

    fn running(&self) -> Result<HashSet<Box<str>>> {
        let mut ids = HashSet::new();
        let sql = "SELECT job_id FROM runs WHERE ended IS NULL AND +cluster = ?";
        self.db.each(sql, [self.cluster], |row| {
            ids.insert(row.get_ref(0)?.as_str()?.into());
            Ok(())
        })?;
        Ok(ids)
    }

    fn outlived(&self, state: &str, period: Window) -> Result<Vec<(String, Millis)>> {
        self.db.all(
            "SELECT runs.job_id, min(max(series.started + read_ms), ?2) AS seen
             FROM runs INDEXED BY runs_by_end
             CROSS JOIN series ON series.job_id IN (runs.job_id, alias) AND run = runs.id
             WHERE runs.ended BETWEEN ?1 AND ?2 AND cluster = ?3
               AND state = (SELECT id FROM names WHERE text = ?4)
             GROUP BY runs.id HAVING seen > runs.ended",
            params![period.start, period.end, self.cluster, state],
            |row| row.try_into(),
        )
    }

    fn holders(&self, kind: Kind, name: &str) -> Result<Vec<Holder>> {
        let sql =
            "SELECT name, id, rowid FROM holders WHERE kind = ?1 AND name = ?2 AND cluster = ?4
                   UNION ALL SELECT name, id, rowid FROM holders
                   WHERE kind = ?1 AND name BETWEEN ?3 AND ?3 || char(0x10ffff) AND cluster = ?4
                   ORDER BY 3";
        let values = params![kind.to_string(), name, format!("{name}{MARK}"), self.cluster];
        self.db.all(sql, values, |row| Ok(Holder { kind, name: row.get(0)?, id: row.get(1)? }))
    }

    fn all_holders(&self, kind: Kind) -> Result<Vec<Holder>> {
        let sql = "SELECT name, id FROM holders WHERE kind = ? AND cluster = ?";
        let values = params![kind.to_string(), self.cluster];
        self.db.all(sql, values, |row| Ok(Holder { kind, name: row.get(0)?, id: row.get(1)? }))
    }
}

impl Writer<'_> {
    pub(super) fn put_holders(&self, cluster: i64, holders: &[Holder]) -> Result<()> {
        for Holder { kind, name, id } in holders {
            let values = params![kind.to_string(), name, cluster, id];
            self.execute("INSERT OR IGNORE INTO holders VALUES (?, ?, ?, ?)", values)?;
            if let Some((taken, _)) = name.rsplit_once(MARK).filter(|(_, end)| id.starts_with(end))
            {
                tracing::warn!(
                    "another {kind} had the name {taken:?}, so the present one is booked as \
                     {name:?}; if they are the same, list it in `extra_config.inherited_names`"
                );
            }
        }
        Ok(())
    }
}
