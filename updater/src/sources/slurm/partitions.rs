//! Tells whether a run had its nodes to itself, which its record does not say.

use std::collections::HashMap;

use joulebook_common::hostlist::Hostlist;

use super::Accounting;
use crate::sources::Run;

/// The CPUs of each node, or `None` where some partition lets jobs share them.
pub type Nodes = HashMap<String, Option<u64>>;

/// Asks Slurm once, and only if it is asked itself.
pub struct Partitions<'a> {
    accounting: &'a dyn Accounting,
    nodes: Option<Nodes>,
}

impl<'a> Partitions<'a> {
    pub(super) fn new(accounting: &'a dyn Accounting) -> Self {
        Self { accounting, nodes: None }
    }

    pub fn had_its_nodes_alone(&mut self, run: &Run) -> bool {
        let nodes = self.nodes.get_or_insert_with(|| {
            self.accounting.nodes().unwrap_or_else(|error| {
                tracing::debug!("Slurm's own energy figures go unused: {error:#}");
                Nodes::new()
            })
        });
        let cpus: Option<u64> = run.nodes.names().map(|name| *nodes.get(&name)?).sum();
        // Other jobs run in the place of a suspended one.
        run.suspended.is_zero() && cpus == Some(run.allocation.cpus.into())
    }
}

pub const SINFO_ARGUMENTS: [&str; 4] = ["--all", "--exact", "--noheader", "--format=%N %c %h"];

pub fn parse(listing: &str) -> Nodes {
    let mut nodes = Nodes::new();
    for line in listing.lines() {
        let [names, cpus, sharing] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            continue;
        };
        let cpus = cpus.parse().ok().filter(|_| matches!(sharing, "NO" | "EXCLUSIVE"));
        for name in Hostlist::new(names).names() {
            nodes.entry(name).and_modify(|known| *known = known.and(cpus)).or_insert(cpus);
        }
    }
    nodes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sources::Allocation;

    #[test]
    fn only_whole_nodes_that_cannot_be_shared_count() {
        let nodes = Some(parse("a[1-3] 12 NO\nb1 48 EXCLUSIVE\na3 12 FORCE:4\n"));
        let sacct = super::super::sacct::Sacct::new(<_>::default());
        let mut partitions = Partitions { accounting: &sacct, nodes };
        for (nodes, cpus, is_alone) in [
            ("a[1-2]", 24, true),
            ("a1,b1", 60, true),
            ("a1,b1", 24, false),
            ("a3", 12, false),
            ("a1,gone", 12, false),
        ] {
            let allocation = Allocation { cpus, ..Allocation::default() };
            let run = Run { nodes: Hostlist::new(nodes), allocation, ..Run::default() };
            assert_eq!(partitions.had_its_nodes_alone(&run), is_alone, "{nodes} with {cpus} CPUs");
        }
    }
}
