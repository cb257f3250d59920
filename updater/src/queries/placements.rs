//! Where and when the runs of a job id ran, whoever's they are. It is never shown to anyone.

use std::collections::BTreeSet;

use anyhow::Result;
use joulebook_common::hostlist::{Hostlist, short_name};
use rusqlite::Connection;

use crate::accounting::Millis;
use crate::store::Select;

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
}

/// The runs with this id or alias in all clusters, in order of start.
pub fn placements(db: &Connection, id: &str) -> Result<Vec<Placement>> {
    let sql =
        "SELECT clusters.name, manager, names.text, coalesce(read_until, since), started, ended,
            node_list,
            (SELECT group_concat(hostname) FROM series CROSS JOIN ledgers ON ledgers.id = ledger
             WHERE series.job_id = ?1 AND run = runs.id)
        FROM runs
        CROSS JOIN clusters ON clusters.id = cluster
        CROSS JOIN names ON names.id = runs.manager_cluster
        WHERE job_id = ?1 OR alias = ?1 ORDER BY started";
    db.all(sql, [id], |row| {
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
        })
    })
}
