//! What a run counted on each node: as it is booked, and as the engine has it since.

use std::collections::BTreeMap;

use anyhow::Result;
use joulebook_common::source::Component;
use rusqlite::Connection;

use crate::accounting::{LedgerKey, Millis, SlotEnergy, Window};
use crate::queries::runs::{Counted, RESOURCES, Slots};
use crate::store::series::{self, Series};
use crate::store::{Select, custom};
use crate::tsdb::Trace;

#[derive(Clone, Debug)]
pub(super) struct NodeSeries {
    pub series: Series,
    pub ledger: LedgerKey,
    pub cgroup_host: String,
    /// When the node's books begin, and how far they reach.
    pub node_read: Window,
    pub slots: Slots,
    /// The totals of its custom metrics.
    pub recorded: BTreeMap<String, f64>,
}

pub(super) fn of_run(db: &Connection, job_id: &str, run: i64) -> Result<Vec<NodeSeries>> {
    with_nodes(db, series::of_run(db, job_id, run)?)
}

/// All that a cluster's nodes counted under these job ids, whichever run it has been joined to.
pub(super) fn of_jobs(db: &Connection, ids: &[String], cluster: i64) -> Result<Vec<NodeSeries>> {
    with_nodes(db, series::of_jobs(db, ids, cluster)?)
}

fn with_nodes(db: &Connection, all: Vec<Series>) -> Result<Vec<NodeSeries>> {
    let sql = "SELECT hostname, manager_cluster, epoch, since, read_until,
                   (SELECT text FROM names WHERE id = ?) FROM ledgers WHERE id = ?";
    let with_node = |series: Series| {
        let node = db.first(sql, [series.cgroup_host, series.ledger], |row| row.try_into())?;
        let (hostname, manager_cluster, epoch, start, end, cgroup_host) = node.unwrap_or_default();
        let mut slots = Slots::new();
        series::slots(db, series.id, |slot, energy| *slots.entry(slot).or_default() += energy)?;
        let (ledger, node_read) =
            (LedgerKey { hostname, manager_cluster, epoch }, Window { start, end });
        let recorded = custom::of_series(db, series.id)?;
        Ok(NodeSeries { series, ledger, cgroup_host, node_read, slots, recorded })
    };
    all.into_iter().map(with_node).collect()
}

/// Their sum, for a run that ends at `run_end`.
pub(super) fn counted(nodes: &[NodeSeries], run_end: Option<Millis>) -> Counted {
    let mut counted = Counted::default();
    for NodeSeries { series, ledger, node_read, slots, .. } in nodes {
        let used = RESOURCES.map(|(counter, _)| series.counters.get(counter));
        counted.add(series, used, (&ledger.hostname, *node_read), run_end);
        for (&slot, &energy) in slots {
            *counted.slots.entry(slot).or_default() += energy;
        }
    }
    counted
}

/// Adds what `trace` has counted beyond the books, which begin at `since`. Returns whether there was any.
pub(super) fn bring_up_to(all: &mut Vec<NodeSeries>, trace: &Trace, since: Millis) -> bool {
    let Trace { ledger, key, .. } = trace;
    let same_host = |node: &&NodeSeries| node.cgroup_host == key.cgroup_host;
    let is_same = |node: &NodeSeries| {
        same_host(&node) && node.ledger == *ledger && node.series.started == key.started
    };
    let place = all.iter().position(is_same).unwrap_or_else(|| {
        // It only has to tell this host from the run's others.
        let unused = -1 - all.len() as i64;
        let cgroup_host = all.iter().find(same_host).map_or(unused, |it| it.series.cgroup_host);
        let (started, read_until) = (key.started, key.started.max(since));
        all.push(NodeSeries {
            series: Series { cgroup_host, started, read_until, ..Series::default() },
            ledger: ledger.clone(),
            cgroup_host: key.cgroup_host.clone(),
            node_read: Window { start: since, end: since },
            slots: Slots::new(),
            recorded: BTreeMap::new(),
        });
        all.len() - 1
    });
    let NodeSeries { series, node_read, slots, recorded, .. } = &mut all[place];
    for (name, &total) in &trace.recorded {
        let known = recorded.entry(name.clone()).or_default();
        *known = total.max(*known);
    }
    if series.ended {
        return false;
    }
    let mut has_grown = false;
    let mut before = None;
    for (moment, reading) in &trace.readings {
        let spent = Window { start: series.read_until, end: *moment };
        let earlier = before.replace((*moment, &reading.counters));
        if spent.length() <= 0 && reading.ended.is_none() {
            continue;
        }
        let booked = series.counters.clone();
        for (counter, value) in reading.counters.iter() {
            let rise = if series.started >= node_read.start {
                value - booked.get(counter).unwrap_or(0)
            } else {
                // The counters hold time from before the books, so only their pace can be used.
                let (start, base) =
                    earlier.map_or((series.started, None), |(at, of)| (at, of.get(counter)));
                Window { start, end: *moment }.part_since(value - base.unwrap_or(0), spent.start)
            };
            series.counters.add(counter, rise.max(0));
        }
        for component in [Component::Host, Component::Gpu] {
            let [new, old] =
                [&series.counters, &booked].map(|it| it.energy(component).unwrap_or(0));
            let spent = Window { start: spent.start.min(spent.end), ..spent };
            for (slot, part) in spent.spread(new - old, spent.start - 1) {
                *slots.entry(slot).or_default() += SlotEnergy::of(component, part);
            }
        }
        series.read_until = series.read_until.max(*moment);
        series.peak_memory_bytes = series.peak_memory_bytes.max(reading.peak_memory_bytes);
        series.ended = reading.ended.is_some();
        has_grown = true;
    }
    if series.ended {
        node_read.end = Millis::MAX;
    }
    has_grown
}
