//! Tells whether a run had its nodes to itself, which `sacct` does not say.

use std::collections::HashMap;

use super::Commands;
use crate::sources::Run;
use crate::sources::hostlist::Hostlist;

/// The CPUs of each node, or `None` where some partition lets jobs share them.
type Nodes = HashMap<String, Option<u64>>;

/// Asks `sinfo` once, and only if it is asked itself.
pub struct Partitions {
    commands: Commands,
    nodes: Option<Nodes>,
}

impl Partitions {
    pub fn new(commands: Commands) -> Self {
        Self { commands, nodes: None }
    }

    pub fn had_its_nodes_alone(&mut self, run: &Run) -> bool {
        let nodes = self.nodes.get_or_insert_with(|| {
            let arguments = ["--all", "--exact", "--noheader", "--format=%N %c %h"];
            let listing = self.commands.text("sinfo", &arguments).unwrap_or_else(|error| {
                tracing::debug!("Slurm's own energy figures go unused: {error:#}");
                String::new()
            });
            parse(&listing)
        });
        let cpus: Option<u64> = run.nodes.names().map(|name| *nodes.get(&name)?).sum();
        // Other jobs run in the place of a suspended one.
        run.suspended.is_zero() && cpus == Some(run.allocation.cpus.into())
    }
}

fn parse(listing: &str) -> Nodes {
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
        let mut partitions = Partitions { commands: Commands::default(), nodes };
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
