//! The embodied carbon of each cluster's nodes.

use std::collections::HashMap;

use anyhow::Result;
use joulebook_common::hostlist::Hostlist;
use rusqlite::{Connection, params};

use super::{Select, Writer};
use crate::pricing::{NodeType, NodeTypes};

/// Of the clusters that have any.
pub fn by_cluster(db: &Connection) -> Result<HashMap<i64, NodeTypes>> {
    let mut types: HashMap<i64, Vec<NodeType>> = HashMap::new();
    db.each(
        "SELECT cluster, nodes, since, cpus, grams_per_node_hour, grams_per_gpu_hour
         FROM node_types ORDER BY cluster, rank",
        [],
        |row| {
            types.entry(row.get(0)?).or_default().push(NodeType {
                nodes: row.get::<_, Option<String>>(1)?.map(Hostlist::new),
                from: row.get(2)?,
                cpus: row.get(3)?,
                grams_per_node_hour: row.get(4)?,
                grams_per_gpu_hour: row.get(5)?,
            });
            Ok(())
        },
    )?;
    Ok(types.into_iter().map(|(cluster, types)| (cluster, NodeTypes::new(types))).collect())
}

impl Writer<'_> {
    pub fn set_node_types(&mut self, cluster: i64, types: &[NodeType]) -> Result<()> {
        self.execute("DELETE FROM node_types WHERE cluster = ?", [cluster])?;
        for (rank, node) in (0u32..).zip(types) {
            let values = params![
                cluster,
                rank,
                node.nodes.as_ref().map(Hostlist::as_str),
                node.from,
                node.cpus,
                node.grams_per_node_hour,
                node.grams_per_gpu_hour,
            ];
            self.execute("INSERT INTO node_types VALUES (?,?,?,?,?,?,?)", values)?;
        }
        Ok(())
    }
}
