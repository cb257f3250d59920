//! CEEMS's usage and stats, summed from the runs.

use std::collections::BTreeMap;

use anyhow::Result;
use joulebook_common::source::Component;
use rusqlite::Connection;
use serde::Serialize;
use utoipa::ToSchema;

use super::records::{self, Record};
use super::units::{Reader, Slots};
use super::{MetricMap, Metrics, Unit};
use crate::access::Viewer;
use crate::accounting::{Millis, Slot, Window};
use crate::store::Select;

/// One user's use of one project.
#[derive(Clone, Debug, Default, Serialize, ToSchema)]
pub struct Usage {
    pub cluster_id: String,
    pub resource_manager: String,
    pub num_units: u64,
    /// Those of them whose energy is unknown, and so in no sum.
    pub num_units_without_energy: u64,
    pub project: String,
    pub groupname: String,
    pub username: String,
    #[serde(flatten)]
    #[schema(value_type = Metrics)]
    pub metrics: BTreeMap<String, MetricMap>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub currency: Option<String>,
    /// Of each mean, by its name and sub-name.
    #[serde(skip)]
    pub weights: BTreeMap<(String, String), f64>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Stats {
    pub cluster_id: String,
    pub resource_manager: String,
    pub num_units: i64,
    pub num_inactive_units: i64,
    pub num_active_units: i64,
    pub num_projects: i64,
    pub num_users: i64,
}

/// An empty list leaves nothing out.
pub struct UsageQuestion<'a> {
    /// Whole slots.
    pub period: Window,
    pub clusters: &'a [String],
    pub projects: &'a [String],
    /// Only what these users could see.
    pub users: &'a [String],
    pub is_by_group: bool,
}

/// What was used inside the period, by cluster, user and project.
pub fn usage(db: &Connection, viewer: &Viewer, question: &UsageQuestion) -> Result<Vec<Usage>> {
    let _snapshot = db.unchecked_transaction()?;
    let theirs = question.users.iter().map(|user| Viewer::user(user).totals(db));
    let theirs = theirs.collect::<Result<Vec<_>>>()?.join(" OR ");
    let visible = viewer.totals(db)?;
    let chosen = if theirs.is_empty() { visible } else { format!("{visible} AND ({theirs})") };
    let (period, mut reader, mut rows) = (question.period, Reader::new(db)?, BTreeMap::new());
    // A run's counters can reach a little past its scheduler's times.
    let near = Window { start: period.start - Slot::LENGTH, end: period.end + Slot::LENGTH };
    records::each_where(db, &chosen, near, |run, mut unit| {
        let allows = |list: &[String], name| list.is_empty() || list.contains(name);
        if !allows(question.clusters, &unit.cluster_id) || !allows(question.projects, &unit.project)
        {
            return Ok(());
        }
        let slots = reader.add_figures(&run, &mut unit)?;
        if clip(&mut reader, &run, &mut unit, slots, period)? {
            let group = question.is_by_group.then(|| unit.groupname.clone());
            let key = (unit.cluster_id.clone(), unit.username.clone(), unit.project.clone(), group);
            add(rows.entry(key).or_default(), unit);
        }
        Ok(())
    })?;
    Ok(rows.into_values().flatten().collect())
}

/// Leaves a unit's totals with what falls in `period`. Returns whether anything does.
fn clip(
    reader: &mut Reader,
    run: &Record,
    unit: &mut Unit,
    mut slots: Slots,
    period: Window,
) -> Result<bool> {
    let (start, elapsed) = (unit.started_at_ts, unit.metric("total_time_seconds", "walltime"));
    let end = start + (elapsed.unwrap_or_default() * 1e3).round() as Millis + run.suspended;
    let of_time = match end - start {
        0 => f64::from((period.start..period.end).contains(&start)),
        life => (end.min(period.end) - start.max(period.start)).max(0) as f64 / life as f64,
    };
    let energy = |slots: &Slots| slots.values().map(|it| it.total()).sum::<i64>();
    let (whole, count) = (energy(&slots), slots.len());
    slots.retain(|slot, _| (period.start..period.end).contains(&slot.start()));
    let of_energy = if whole > 0 { energy(&slots) as f64 / whole as f64 } else { of_time };
    let priced = (slots.len() < count).then(|| reader.price(run.cluster, &slots)).transpose()?;
    // A tariff need not accrue evenly, so only statements sum it.
    unit.metrics.get_mut("total_cost").map(|cost| cost.remove("tariff"));
    for (name, values) in unit.metrics.iter_mut().filter(|(name, _)| name.starts_with("total_")) {
        let component = if name.contains("_gpu_") { Component::Gpu } else { Component::Host };
        for (key, value) in values {
            let exact = match (name.rsplit('_').next(), &priced) {
                (Some("kwh" | "gms" | "cost"), None) => Some(*value),
                (Some("kwh"), Some(part)) if key == "total" => Some(part.energy(component)),
                (Some("gms"), Some(part)) => part.emissions(component).remove(key),
                (Some("cost"), Some(part)) => part.cost().map(|(cost, _)| cost),
                (Some("kwh"), _) => None,
                _ => Some(*value * of_time),
            };
            *value = exact.unwrap_or(*value * of_energy);
        }
    }
    Ok(of_time > 0.0 || of_energy > 0.0)
}

/// `rows` are one user's in one project: one for each currency, since those do not add up.
fn add(rows: &mut Vec<Usage>, unit: Unit) {
    let fits = |row: &Usage| {
        row.currency.is_none() || unit.currency.is_none() || row.currency == unit.currency
    };
    let index = rows.iter().position(fits).unwrap_or_else(|| {
        rows.push(Usage {
            cluster_id: unit.cluster_id.clone(),
            resource_manager: unit.resource_manager.clone(),
            project: unit.project.clone(),
            groupname: unit.groupname.clone(),
            username: unit.username.clone(),
            ..Usage::default()
        });
        rows.len() - 1
    });
    let row = &mut rows[index];
    row.num_units += 1;
    row.num_units_without_energy += u64::from(unit.basis.is_none());
    row.currency = row.currency.take().or(unit.currency.clone());
    for (name, values) in &unit.metrics {
        let weight = unit.metric("total_time_seconds", weight_of(name)).unwrap_or_default();
        for (key, &value) in values {
            let sums = row.metrics.entry(name.clone()).or_default();
            let merged = match (name.split('_').next(), sums.get(key).copied()) {
                (Some("avg"), mean) => {
                    let all = row.weights.entry((name.clone(), key.clone())).or_default();
                    *all += weight;
                    mean.filter(|_| *all > 0.0)
                        .map_or(value, |mean| mean + (value - mean) * weight / *all)
                }
                (_, None) => value,
                (Some("min"), Some(least)) => least.min(value),
                (Some("max"), Some(most)) => most.max(value),
                (_, Some(sum)) => sum + value,
            };
            sums.insert(key.clone(), merged);
        }
    }
}

fn weight_of(mean: &str) -> &'static str {
    match mean {
        "avg_cpu_usage" => "alloc_cputime",
        "avg_cpu_mem_usage" => "alloc_cpumemtime",
        "avg_gpu_usage" => "alloc_gputime",
        "avg_gpu_mem_usage" => "alloc_gpumemtime",
        _ => "walltime",
    }
}

/// Counts the runs that ended in `period` or have not ended.
pub fn stats(db: &Connection, viewer: &Viewer, period: Window) -> Result<Vec<Stats>> {
    viewer.require_admin()?;
    let sql = "SELECT clusters.name, manager, count(*), count(ended), count(*) - count(ended),
            count(DISTINCT project), count(DISTINCT user)
        FROM enhanced_runs CROSS JOIN clusters ON clusters.id = cluster
        WHERE ended BETWEEN ? AND ? OR ended IS NULL GROUP BY 1 ORDER BY 1";
    db.all(sql, [period.start, period.end], |row| {
        Ok(Stats {
            cluster_id: row.get(0)?,
            resource_manager: row.get(1)?,
            num_units: row.get(2)?,
            num_inactive_units: row.get(3)?,
            num_active_units: row.get(4)?,
            num_projects: row.get(5)?,
            num_users: row.get(6)?,
        })
    })
}

/// Whether retention may have deleted runs that ended at or after `time`.
pub fn has_expired(db: &Connection, time: Millis) -> Result<bool> {
    Ok(db.first("SELECT 1 FROM clusters WHERE expired_until > ?", [time], |_| Ok(()))?.is_some())
}
