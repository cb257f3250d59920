//! A run's part of the carbon that making its nodes emitted, as in the Software Carbon Intensity
//! specification: the total, times the share of the lifetime, times the share of the node.

use std::collections::HashMap;

use joulebook_common::hostlist::{Hostlist, short_name};

use crate::accounting::{HOUR, Millis};

#[derive(Clone, Debug, PartialEq)]
pub struct NodeType {
    /// `None` is any node that no other type names.
    pub nodes: Option<Hostlist>,
    /// It is for runs that start from then on.
    pub from: Option<Millis>,
    pub cpus: u32,
    /// Shared by CPUs held.
    pub grams_per_node_hour: f64,
    pub grams_per_gpu_hour: f64,
}

/// Finds each node's type.
#[derive(Default)]
pub struct NodeTypes {
    types: Vec<NodeType>,
    /// Indexes of `types` by short name in lower case, and under the empty name for any node.
    by_node: HashMap<String, Vec<usize>>,
}

impl NodeTypes {
    pub fn new(types: Vec<NodeType>) -> Self {
        let mut by_node: HashMap<String, Vec<usize>> = HashMap::new();
        for (index, node_type) in types.iter().enumerate() {
            let named = node_type.nodes.iter().flat_map(Hostlist::names).map(|name| key(&name));
            for name in named.chain(node_type.nodes.is_none().then(String::new)) {
                by_node.entry(name).or_default().push(index);
            }
        }
        Self { types, by_node }
    }

    /// `None` unless every node has a type. `cpus` and `gpus` are over all the nodes.
    pub fn grams(
        &self,
        nodes: &str,
        (cpus, gpus): (f64, f64),
        start: Millis,
        elapsed: Millis,
    ) -> Option<f64> {
        let (mut capacity, mut per_hour, mut gpu_nodes, mut per_gpu_hour) = (0.0, 0.0, 0.0, 0.0);
        for name in Hostlist::new(nodes).names() {
            let node = self.in_force(&key(&name), start).or_else(|| self.in_force("", start))?;
            capacity += f64::from(node.cpus);
            per_hour += node.grams_per_node_hour;
            gpu_nodes += f64::from(node.grams_per_gpu_hour > 0.0);
            per_gpu_hour += node.grams_per_gpu_hour;
        }
        (capacity > 0.0).then(|| {
            let of_nodes = per_hour * (cpus / capacity).min(1.0);
            let of_gpus = gpus * per_gpu_hour / f64::max(gpu_nodes, 1.0);
            (of_nodes + of_gpus) * elapsed as f64 / HOUR as f64
        })
    }

    /// Of the types that began last, the first.
    fn in_force(&self, node: &str, time: Millis) -> Option<&NodeType> {
        let types = self.by_node.get(node)?.iter().rev().map(|&index| &self.types[index]);
        types.filter(|node| node.from <= Some(time)).max_by_key(|node| node.from)
    }
}

fn key(name: &str) -> String {
    short_name(name.trim()).to_ascii_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node_type(nodes: &str, from: Option<Millis>, per_node: f64, per_gpu: f64) -> NodeType {
        let nodes = (!nodes.is_empty()).then(|| Hostlist::new(nodes));
        NodeType {
            nodes,
            from,
            cpus: 64,
            grams_per_node_hour: per_node,
            grams_per_gpu_hour: per_gpu,
        }
    }

    #[test]
    fn a_run_bears_its_share_of_each_node_and_the_gpus_that_it_holds() {
        let mut types = vec![
            node_type("c[01-04]", None, 32.0, 0.0),
            node_type("c01", Some(1000), 64.0, 0.0),
            node_type("g1", None, 48.0, 5.0),
        ];
        let named = NodeTypes::new(types.clone());
        assert_eq!(named.grams("C01.example.org", (16.0, 0.0), 0, 2 * HOUR), Some(16.0));
        assert_eq!(named.grams("c01", (16.0, 0.0), 1000, 2 * HOUR), Some(32.0));
        assert_eq!(named.grams("c02,g1", (64.0, 2.0), 0, HOUR), Some(50.0));
        assert_eq!(named.grams("c02", (128.0, 0.0), 0, HOUR), Some(32.0));
        assert_eq!(named.grams("c[04-05]", (2.0, 0.0), 0, HOUR), None);
        assert_eq!(named.grams("", (2.0, 0.0), 0, HOUR), None);
        types.insert(0, node_type("", None, 8.0, 0.0));
        assert_eq!(NodeTypes::new(types).grams("c[04-05]", (128.0, 0.0), 0, HOUR), Some(40.0));
    }
}
