//! CEEMS's usage: a row for each user in each project.

use std::collections::BTreeMap;

use anyhow::Result;
use rusqlite::Connection;
use serde::Serialize;
use utoipa::ToSchema;

use super::gather::Gathered;
use super::row::Money;
use super::tally::Cell;
use super::{By, Question};
use crate::access::Viewer;
use crate::accounting::{SECOND, Window};
use crate::queries::{MetricMap, Metrics};
use crate::rollups::measures::{MICROGRAMS, MILLIJOULES, Measure, Measures};
use crate::rollups::sums::{RESOURCES, Total};

const TIMES: [(&str, Total); 5] = [
    ("walltime", Total::Time),
    ("alloc_cputime", Total::CpuTime),
    ("alloc_cpumemtime", Total::MemoryTime),
    ("alloc_gputime", Total::GpuTime),
    ("alloc_gpumemtime", Total::GpuMemoryTime),
];

/// One user's use of one project.
#[derive(Clone, Debug, Default, Serialize, ToSchema)]
pub struct Usage {
    pub cluster_id: String,
    pub resource_manager: String,
    pub num_units: u64,
    /// Those of them whose energy is unknown, and so in no sum.
    pub num_units_without_energy: u64,
    /// Those whose energy is a model's, in whole or in part.
    pub num_units_modelled: u64,
    /// Those of the others whose energy is sampled, reported or imported, in whole or in part.
    pub num_units_indirect: u64,
    pub project: String,
    pub groupname: String,
    pub username: String,
    #[serde(flatten)]
    #[schema(value_type = Metrics)]
    pub metrics: BTreeMap<String, MetricMap>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub currency: Option<String>,
}

/// By cluster, user and project, and then by `question.by`. With the bounds that were used.
pub fn ceems_usage(
    db: &Connection,
    viewer: &Viewer,
    question: &Question,
) -> Result<(Window, Vec<Usage>)> {
    let _snapshot = db.unchecked_transaction()?;
    let by = [&[By::Cluster, By::User, By::Project], &question.by[..]].concat();
    let gathered = Gathered::of(db, viewer, &Question { by, step: None, ..question.clone() })?;
    let mut rows = Vec::with_capacity(gathered.cells.len());
    for ((_, group), cell) in &gathered.cells {
        let group = &gathered.groups[*group];
        let texts = &group.label.texts;
        let named = || Usage {
            cluster_id: texts[0].to_string(),
            resource_manager: gathered.managers.get(&*texts[0]).cloned().unwrap_or_default(),
            username: texts[1].to_string(),
            project: texts[2].to_string(),
            groupname: group.unix_group.to_string(),
            ..Usage::default()
        };
        let mut money = Money::in_sums(&cell.sums, &gathered.measures).into_iter();
        rows.push(named().with_figures(cell, &gathered.measures).with_money(money.next()));
        rows.extend(money.map(|more| named().with_money(Some(more))));
    }
    Ok((gathered.period, rows))
}

impl Usage {
    fn set(&mut self, field: &str, name: &str, value: Option<f64>) {
        if let Some(value) = value.filter(|value| value.is_finite()) {
            self.metrics.entry(field.to_owned()).or_default().insert(name.to_owned(), value);
        }
    }

    fn with_money(mut self, money: Option<Money>) -> Self {
        let Money { currency, electricity, tariff } = money.unwrap_or_default();
        self.set("total_cost", "electricity", electricity);
        self.set("total_cost", "tariff", tariff);
        Self { currency, ..self }
    }

    fn with_figures(mut self, cell: &Cell, measures: &Measures) -> Self {
        let sums = &cell.sums;
        let seconds = |total| sums.get(total).unwrap_or(0.0) / SECOND as f64;
        let times = TIMES.map(|(name, total)| (name.to_owned(), seconds(total)));
        self.metrics.insert("total_time_seconds".to_owned(), times.into());
        for (field, total) in [
            ("total_cpu_energy_usage_kwh", Total::Host),
            ("total_gpu_energy_usage_kwh", Total::Gpu),
        ] {
            self.set(field, "total", sums.get(total).map(|energy| energy / MILLIJOULES));
        }
        let means = ["avg_cpu_usage", "avg_cpu_mem_usage", "avg_gpu_usage"];
        for (field, resource) in means.into_iter().zip(RESOURCES) {
            self.set(field, "global", sums.usage(resource));
        }
        let named = || sums.measures().filter_map(|(id, amount)| Some((measures.get(id)?, amount)));
        for (measure, amount) in named() {
            match measure {
                Measure::Micrograms(field, name) => {
                    self.set(field, name, Some(amount / MICROGRAMS))
                }
                Measure::Total(field, name)
                | Measure::Least(field, name)
                | Measure::Most(field, name) => self.set(field, name, Some(amount)),
                Measure::Weighted(field, name) => {
                    let weight = Measure::Weight(field.clone(), name.clone());
                    let weight = named().find(|(measure, _)| **measure == weight);
                    self.set(field, name, weight.map(|(_, weight)| amount / weight));
                }
                Measure::Weight(..) | Measure::Electricity(_) | Measure::Tariff(_) => {}
            }
        }
        Self {
            num_units: sums.runs(),
            num_units_without_energy: cell.runs_without_energy,
            num_units_modelled: cell.runs_modelled,
            num_units_indirect: cell.runs_indirect,
            ..self
        }
    }
}
