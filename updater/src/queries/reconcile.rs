//! Sets the meters' own totals against the accounts.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use joulebook_common::hostlist::short_name;
use rusqlite::Connection;
use serde::{Serialize, Serializer};

use crate::access::Viewer;
use crate::accounting::{DAY, HOUR, Millijoules, Millis, SCRAPE_GAP, Slot, Window, kilowatt_hours};
use crate::rollups::Map;
use crate::store::{Select, cursors, node_slots, series};

/// A node that has been silent for longer is taken to be gone, and no longer counts as unmeasured.
const RETIRED_AFTER: Millis = 30 * DAY;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum GroupBy {
    Cluster,
    Node,
}

/// `metered` is `jobs + unreported + idle + system + carried + difference`, exactly. No figure includes PUE.
#[derive(Clone, Debug, Default, PartialEq, Serialize, utoipa::ToSchema)]
pub struct Balance {
    pub cluster_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hostname: Option<String>,
    /// The period, widened to whole slots, or to whole days where those are all that is kept.
    pub from_ts: i64,
    pub to_ts: i64,
    #[serde(rename = "metered_kwh", serialize_with = "in_kwh")]
    #[schema(value_type = f64)]
    pub metered: Millijoules,
    #[serde(rename = "jobs_kwh", serialize_with = "in_kwh")]
    #[schema(value_type = f64)]
    pub jobs: Millijoules,
    /// Of series that fit no run, or several.
    #[serde(rename = "unreported_kwh", serialize_with = "in_kwh")]
    #[schema(value_type = f64)]
    pub unreported: Millijoules,
    /// The part of `unreported` that fits several runs.
    #[serde(rename = "ambiguous_kwh", serialize_with = "in_kwh")]
    #[schema(value_type = f64)]
    pub ambiguous: Millijoules,
    #[serde(rename = "idle_kwh", serialize_with = "in_kwh")]
    #[schema(value_type = f64)]
    pub idle: Millijoules,
    #[serde(rename = "system_kwh", serialize_with = "in_kwh")]
    #[schema(value_type = f64)]
    pub system: Millijoules,
    /// What node meters counted in this period and the accounts are given in another.
    #[serde(rename = "carried_kwh", serialize_with = "in_kwh")]
    #[schema(value_type = f64)]
    pub carried: Millijoules,
    #[serde(rename = "difference_kwh", serialize_with = "in_kwh")]
    #[schema(value_type = f64)]
    pub difference: Millijoules,
    #[serde(rename = "measured_node_hours", serialize_with = "in_hours")]
    #[schema(value_type = f64)]
    pub measured: Millis,
    /// The part of `measured` that is from the power samples of CEEMS's exporter.
    #[serde(rename = "sampled_node_hours", serialize_with = "in_hours")]
    #[serde(skip_serializing_if = "is_zero")]
    #[schema(value_type = f64)]
    pub sampled: Millis,
    #[serde(rename = "modelled_node_hours", serialize_with = "in_hours")]
    #[schema(value_type = f64)]
    pub modelled: Millis,
    /// Time that has no energy at all.
    #[serde(rename = "unmeasured_node_hours", serialize_with = "in_hours")]
    #[schema(value_type = f64)]
    pub unmeasured: Millis,
    /// Time that has energy, spread evenly because no scrape saw it.
    #[serde(rename = "scrape_gap_node_hours", serialize_with = "in_hours")]
    #[schema(value_type = f64)]
    pub gap: Millis,
}

impl Balance {
    pub fn add(&mut self, other: &Self) {
        self.metered += other.metered;
        self.jobs += other.jobs;
        self.unreported += other.unreported;
        self.ambiguous += other.ambiguous;
        self.idle += other.idle;
        self.system += other.system;
        self.carried += other.carried;
        self.difference += other.difference;
        self.measured += other.measured;
        self.sampled += other.sampled;
        self.modelled += other.modelled;
        self.unmeasured += other.unmeasured;
        self.gap += other.gap;
    }
}

fn is_zero(time: &Millis) -> bool {
    *time == 0
}

fn in_kwh<S: Serializer>(energy: &Millijoules, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(kilowatt_hours(*energy))
}

fn in_hours<S: Serializer>(time: &Millis, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(*time as f64 / HOUR as f64)
}

/// A host, over all its ledgers.
struct Node {
    cluster: (i64, String),
    hostname: String,
    known: Window,
    balance: Balance,
}

#[derive(Clone, Copy)]
struct Ledger {
    /// Its place among the nodes.
    node: usize,
    is_sampled: bool,
}

/// By id.
type Ledgers = Map<i64, Ledger>;

/// A node that serves several clusters counts under one of them, with the jobs of all.
pub fn reconcile(
    db: &Connection,
    viewer: &Viewer,
    period: Window,
    group_by: GroupBy,
) -> Result<Vec<Balance>> {
    viewer.require_admin()?;
    balances(db, period, group_by, |nodes, ledgers, period| {
        series::without_run(db, period, |series| {
            let Some(&Ledger { node, .. }) = ledgers.get(&series.ledger) else { return Ok(()) };
            let balance = &mut nodes[node].balance;
            series::slots(db, series.id, |slot, energy| {
                if (period.start..period.end).contains(&slot.start()) {
                    balance.jobs -= energy.total();
                    balance.unreported += energy.total();
                    balance.ambiguous += if series.ambiguous { energy.total() } else { 0 };
                }
            })
        })
    })
}

/// The share of each cluster's node time that a meter measured. It reads no series, so it is quick.
pub fn measured_shares(db: &Connection, period: Window) -> Result<Vec<(String, f64)>> {
    let share = |row: Balance| {
        let all = row.measured + row.modelled + row.unmeasured;
        (all > 0).then(|| (row.cluster_id, row.measured as f64 / all as f64))
    };
    Ok(balances(db, period, GroupBy::Cluster, |_, _, _| Ok(()))?
        .into_iter()
        .filter_map(share)
        .collect())
}

/// `amend` gets the nodes, with all their series under `jobs`, and the period in whole slots.
fn balances(
    db: &Connection,
    period: Window,
    group_by: GroupBy,
    amend: impl FnOnce(&mut [Node], &Ledgers, Window) -> Result<()>,
) -> Result<Vec<Balance>> {
    let _snapshot = db.unchecked_transaction()?;
    let readings_until = cursors::readings_until(db)?;
    let sql = "SELECT coalesce(max(slot), 0) FROM node_slots";
    let last_booked = Slot(db.query_row(sql, [], |row| row.get(0))?).start();
    let latest = readings_until.values().copied().fold(last_booked, Millis::max);
    let last = (period.end - 1).min(latest).max(period.start);
    let slots = node_slots::widen(db, Slot::containing(period.start)..=Slot::containing(last))?;
    let period = Window { start: slots.start().start(), end: slots.end().end() };
    let (mut nodes, ledgers) = nodes(db, period)?;

    // To group them by ledger, SQLite would sort every row.
    let sql = "SELECT ledger, metered_mj, jobs_host_mj + jobs_gpu_mj, idle_host_mj + idle_gpu_mj,
                   system_host_mj + system_gpu_mj, measured_ms, modelled_ms, gap_ms, carried_mj
               FROM node_slots WHERE slot BETWEEN ? AND ?";
    db.each(sql, [slots.start().0, slots.end().0], |row| {
        let (ledger, metered, jobs, idle, system, measured, modelled, gap, carried) =
            row.try_into()?;
        let Some(&Ledger { node, is_sampled }) = ledgers.get::<i64>(&ledger) else { return Ok(()) };
        nodes[node].balance.add(&Balance {
            metered,
            jobs,
            idle,
            system,
            carried,
            difference: metered - jobs - idle - system - carried,
            measured,
            sampled: if is_sampled { measured } else { 0 },
            modelled,
            gap,
            ..<_>::default()
        });
        Ok(())
    })?;
    amend(&mut nodes, &ledgers, period)?;

    let mut groups = BTreeMap::new();
    for Node { cluster: (id, cluster), hostname, known, mut balance } in nodes {
        let present = readings_until.get(&id).copied().unwrap_or(known.end);
        let is_live = present - known.end <= SCRAPE_GAP;
        let until = if is_live { known.end } else { present.min(known.end + RETIRED_AFTER) };
        let expected = until.min(period.end) - known.start.max(period.start);
        balance.unmeasured = (expected - balance.measured - balance.modelled).max(0);
        if balance != Balance::default() {
            let hostname = (group_by == GroupBy::Node).then_some(hostname);
            groups.entry((cluster, hostname)).or_insert_with(Balance::default).add(&balance);
        }
    }
    let (from_ts, to_ts) = (period.start, period.end);
    let named =
        |((cluster_id, hostname), sums)| Balance { cluster_id, hostname, from_ts, to_ts, ..sums };
    Ok(groups.into_iter().map(named).collect())
}

/// The ledgers that count under each cluster in `period`, by its id and name.
pub(super) fn ledgers_by_cluster(
    db: &Connection,
    period: Window,
) -> Result<BTreeMap<(i64, String), Vec<i64>>> {
    let ((nodes, ledgers), mut all) = (nodes(db, period)?, BTreeMap::<_, Vec<_>>::new());
    for (ledger, Ledger { node, .. }) in ledgers {
        all.entry(nodes[node].cluster.clone()).or_default().push(ledger);
    }
    Ok(all)
}

/// The nodes that can matter to `period`, and their ledgers.
fn nodes(db: &Connection, period: Window) -> Result<(Vec<Node>, Ledgers)> {
    let (mut nodes, mut ledgers, mut node_of_host) =
        (Vec::new(), Ledgers::default(), HashMap::new());
    let mut host_of_name = HashMap::new();
    // A node's best cluster comes first: the one that it names, else one whose jobs it has run.
    db.each(
        "SELECT ledgers.id, hostname, ledgers.manager_cluster, clusters.id, clusters.name,
                ledgers.since, ledgers.read_until, epoch < 0
         FROM ledgers
         CROSS JOIN ledger_clusters ON ledger = ledgers.id
         CROSS JOIN clusters ON clusters.id = cluster
         WHERE ledgers.read_until >= ?
         ORDER BY epoch < 0, (clusters.manager_cluster != ''
                   AND clusters.manager_cluster = ledgers.manager_cluster COLLATE NOCASE) DESC,
                  has_runs DESC, manager = 'local', clusters.id",
        [period.start - RETIRED_AFTER],
        |row| {
            let mut host: (String, String) = (row.get(1)?, row.get(2)?);
            // A node's samples name no domain or cluster, and its counters may.
            let plain = host_of_name.entry(short_name(&host.0).to_owned()).or_insert(host.clone());
            let is_sampled = row.get(7)?;
            if is_sampled {
                host = plain.clone();
            }
            let cluster = (row.get(3)?, row.get(4)?);
            let known = Window { start: row.get(5)?, end: row.get(6)? };
            let index = *node_of_host.entry(host).or_insert_with_key(|(hostname, _)| {
                nodes.push(Node {
                    cluster,
                    hostname: hostname.clone(),
                    known,
                    balance: <_>::default(),
                });
                nodes.len() - 1
            });
            let all = &mut nodes[index].known;
            *all = all.spanning(known);
            ledgers.insert(row.get(0)?, Ledger { node: index, is_sampled });
            Ok(())
        },
    )?;
    Ok((nodes, ledgers))
}
