//! Filters and groups units by their fields and custom columns, as enhancers left them.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::Value;

use super::Unit;
use crate::enhancers::CUSTOM_PREFIX;
use crate::queries::Basis;
use crate::queries::usage::{By, METRIC_PREFIX};

type Get = fn(&Unit) -> &str;

const FIELDS: [(&str, Get); 9] = [
    ("cluster", |unit| &unit.cluster_id),
    ("job", |unit| &unit.uuid),
    ("name", |unit| &unit.name),
    ("user", |unit| &unit.username),
    ("group", |unit| &unit.groupname),
    ("project", |unit| &unit.project),
    ("partition", |unit| &unit.tags.partition),
    ("qos", |unit| &unit.tags.qos),
    // Slurm adds who cancelled a job.
    ("state", |unit| unit.state.split(' ').next().unwrap_or_default()),
];

#[derive(Clone, Debug)]
pub struct Column {
    pub name: String,
    field: Option<Get>,
}

impl FromStr for Column {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        if let Ok(column @ By::Custom(_)) = text.parse() {
            return Ok(Self { name: column.to_string(), field: None });
        }
        let field = FIELDS.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
        let &(name, get) = field.with_context(|| {
            let names = FIELDS.map(|(name, _)| name).join(", ");
            format!("expected one of {names}, {CUSTOM_PREFIX}NAME or {METRIC_PREFIX}NAME")
        })?;
        Ok(Self { name: name.to_owned(), field: Some(get) })
    }
}

impl Column {
    /// Empty where the unit has none.
    pub fn of(&self, unit: &Unit) -> String {
        let key = self.name.strip_prefix(METRIC_PREFIX).unwrap_or(&self.name);
        match (self.field, unit.enhancement.custom.get(key)) {
            (Some(get), _) => get(unit).to_owned(),
            (None, Some(Value::String(text))) => text.clone(),
            (None, value) => value.map(Value::to_string).unwrap_or_default(),
        }
    }
}

/// `COLUMN=VALUE`.
#[derive(Clone, Debug)]
pub struct Condition {
    pub column: Column,
    pub value: String,
}

impl FromStr for Condition {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (column, value) = text.split_once('=').context("expected COLUMN=VALUE")?;
        Ok(Self { column: column.parse()?, value: value.to_owned() })
    }
}

/// Whether `unit` has one of the values that `conditions` give, in each column that they name.
pub fn selects(conditions: &[Condition], unit: &Unit) -> bool {
    conditions.iter().all(|Condition { column, .. }| {
        let own = column.of(unit);
        conditions.iter().any(|other| other.column.name == column.name && other.value == own)
    })
}

/// The sums of some runs' whole lives. What none of them has is absent.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Sums {
    pub runs: u64,
    pub runs_without_energy: u64,
    pub runs_modelled: u64,
    pub runs_provisional: u64,
    pub cpu_hours: f64,
    pub gpu_hours: f64,
    /// With PUE.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub energy_kwh: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub emissions_gms: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub market_based_emissions_gms: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub embodied_gms: Option<f64>,
    /// By currency.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub electricity_cost: BTreeMap<String, f64>,
    /// By currency.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub tariff_cost: BTreeMap<String, f64>,
}

impl Sums {
    pub fn add(&mut self, unit: &Unit) {
        let add =
            |sum: Option<f64>, part: Option<f64>| sum.into_iter().chain(part).reduce(|a, b| a + b);
        let hours = |name| unit.metric("total_time_seconds", name).unwrap_or_default() / 3600.0;
        self.runs += 1;
        self.runs_without_energy += u64::from(unit.basis.is_none());
        self.runs_modelled += u64::from(unit.basis.is_some_and(Basis::is_estimate));
        self.runs_provisional += u64::from(unit.footprint.provisional);
        self.market_based_emissions_gms =
            add(self.market_based_emissions_gms, unit.footprint.market_based_emissions_gms);
        self.embodied_gms = add(self.embodied_gms, unit.footprint.embodied_gms);
        self.cpu_hours += hours("alloc_cputime");
        self.gpu_hours += hours("alloc_gputime");
        self.energy_kwh = add(self.energy_kwh, unit.energy_kwh());
        self.emissions_gms = add(self.emissions_gms, unit.emissions_gms);
        for (name, sums) in
            [("electricity", &mut self.electricity_cost), ("tariff", &mut self.tariff_cost)]
        {
            if let Some(cost) = unit.metric("total_cost", name) {
                *sums.entry(unit.currency.clone().unwrap_or_default()).or_default() += cost;
            }
        }
    }
}

/// Sums by the values of some columns.
pub struct Groups<'a> {
    columns: &'a [Column],
    pub sums: BTreeMap<Vec<String>, Sums>,
}

impl<'a> Groups<'a> {
    pub fn by(columns: &'a [Column]) -> Self {
        Self { columns, sums: BTreeMap::new() }
    }

    pub fn add(&mut self, unit: &Unit) {
        let key = self.columns.iter().map(|column| column.of(unit)).collect();
        self.sums.entry(key).or_default().add(unit);
    }
}
