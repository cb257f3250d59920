//! A report's row: flat, and in the units that people read.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::By;
use super::tally::Cell;
use crate::accounting::HOUR;
use crate::queries::runs::{Reader, Record};
use crate::rollups::measures::{MICROGRAMS, MILLIJOULES, MONEY, Measure, Measures};
use crate::rollups::sums::{RESOURCES, Sums, Total};
use crate::tariffs::Field;

/// What some runs used inside a period. What none of them has is absent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(default)]
#[schema(as = UsageRow)]
pub struct Row {
    /// The step's start, in Unix milliseconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<i64>,
    /// The step in the zone's own time, such as `2026-03-02`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub period: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uuid: Option<String>,
    /// Where users know the job by another id, such as `10_3`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub display_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub username: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub groupname: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub custom: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_at_ts: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended_at_ts: Option<i64>,
    /// Those that were alive, so a run can count in several steps.
    pub runs: u64,
    pub runs_without_energy: u64,
    /// Those whose energy is a model's, in whole or in part.
    pub runs_modelled: u64,
    /// Those of the others whose energy is sampled, reported or imported, in whole or in part.
    pub runs_indirect: u64,
    pub hours: f64,
    pub node_hours: f64,
    pub cpu_hours: f64,
    pub gpu_hours: f64,
    /// Host and GPUs, with PUE.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub energy_kwh: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host_energy_kwh: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_energy_kwh: Option<f64>,
    /// The part that PUE adds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overhead_kwh: Option<f64>,
    /// By each slot's headline provider.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub emissions_gms: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub market_based_emissions_gms: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub embodied_gms: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub electricity_cost: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tariff_cost: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub currency: Option<String>,
    /// As a percentage of what was held.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_usage: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_usage: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_usage: Option<f64>,
    /// The energy held by idle cores and GPUs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wasted_kwh: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wasted_host_kwh: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wasted_gpu_kwh: Option<f64>,
    /// Of `energy_kwh`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wasted_percent: Option<f64>,
    /// Energy whose intensity or price is still awaited.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provisional_kwh: Option<f64>,
    /// Energy that is not in `emissions_gms`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub energy_without_intensity_kwh: Option<f64>,
    /// Energy that is not in `electricity_cost`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub energy_without_price_kwh: Option<f64>,
    /// Time whose tariff charge is unknown, in whole or in part.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uncharged_hours: Option<f64>,
    /// Of the custom metric that the parameter `per` names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub amount: Option<f64>,
    /// The figures for one of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub per: Option<crate::queries::Per>,
}

impl Row {
    pub(super) fn set(&mut self, by: &By, text: &str) {
        let field = match by {
            By::Cluster => &mut self.cluster_id,
            By::Project => &mut self.project,
            By::User => &mut self.username,
            By::Group => &mut self.groupname,
            By::Partition => &mut self.partition,
            By::State => &mut self.state,
            By::Custom(name) => return drop(self.custom.insert(name.clone(), text.to_owned())),
        };
        *field = Some(text.to_owned());
    }

    /// Currencies do not add up, so each after the first gets a row with nothing but its money.
    pub(super) fn with_figures(self, cell: &Cell, measures: &Measures) -> Vec<Self> {
        let sums = &cell.sums;
        let scaled = |total, unit: f64| sums.get(total).map(|amount| amount / unit);
        let hours = |total| scaled(total, HOUR as f64);
        let (kwh, grams) = (|total| scaled(total, MILLIJOULES), |total| scaled(total, MICROGRAMS));
        let both = |parts: [Total; 2]| {
            let sum = parts.into_iter().filter_map(|part| sums.get(part)).reduce(|a, b| a + b);
            sum.map(|energy| energy / MILLIJOULES)
        };
        let energy_kwh = both([Total::Host, Total::Gpu]);
        let wasted_kwh = both([Total::HostWaste, Total::GpuWaste]);
        let [cpu_usage, memory_usage, gpu_usage] = RESOURCES.map(|resource| sums.usage(resource));
        let if_any = |amount: Option<f64>| amount.filter(|amount| *amount > 0.0);
        let money = Money::in_sums(sums, measures);
        let more = vec![self.clone(); money.len().saturating_sub(1)];
        let first = Self {
            runs: sums.runs(),
            runs_without_energy: cell.runs_without_energy,
            runs_modelled: cell.runs_modelled,
            runs_indirect: cell.runs_indirect,
            hours: hours(Total::Time).unwrap_or_default(),
            node_hours: hours(Total::NodeTime).unwrap_or_default(),
            cpu_hours: hours(Total::CpuTime).unwrap_or_default(),
            gpu_hours: hours(Total::GpuTime).unwrap_or_default(),
            energy_kwh,
            host_energy_kwh: kwh(Total::Host),
            gpu_energy_kwh: kwh(Total::Gpu),
            overhead_kwh: kwh(Total::Overhead),
            emissions_gms: grams(Total::Micrograms),
            market_based_emissions_gms: grams(Total::MarketMicrograms),
            embodied_gms: grams(Total::EmbodiedMicrograms),
            cpu_usage,
            memory_usage,
            gpu_usage,
            wasted_kwh,
            wasted_host_kwh: kwh(Total::HostWaste),
            wasted_gpu_kwh: kwh(Total::GpuWaste),
            wasted_percent: wasted_kwh
                .zip(if_any(energy_kwh))
                .map(|(part, all)| 100.0 * part / all),
            provisional_kwh: if_any(kwh(Total::Provisional)),
            energy_without_intensity_kwh: if_any(kwh(Total::WithoutIntensity)),
            energy_without_price_kwh: if_any(kwh(Total::WithoutPrice)),
            uncharged_hours: if_any(hours(Total::UnchargedTime)),
            ..self
        };
        let mut rows: Vec<Self> = [first].into_iter().chain(more).collect();
        for (row, money) in rows.iter_mut().zip(money) {
            (row.electricity_cost, row.tariff_cost) = (money.electricity, money.tariff);
            row.currency = money.currency;
        }
        cell.amounts.iter().for_each(|amounts| amounts.divide(&mut rows));
        rows
    }
}

/// Says in a run's rows which run it is. `reader` must be one with details.
pub(super) fn name_run(reader: &mut Reader, run: i64, rows: &mut [Row]) -> Result<()> {
    let Record { books, subject, details, start, end, .. } = reader.one(run)?.record;
    for row in rows {
        row.set(&By::Cluster, &books.name);
        row.set(&By::Project, subject.get(Field::Account));
        row.set(&By::User, &details.user);
        row.set(&By::Partition, subject.get(Field::Partition));
        row.set(&By::State, By::state_of(subject.get(Field::State)));
        (row.uuid, row.display_id) = (Some(details.job_id.clone()), details.display_id.clone());
        row.name = Some(details.name.clone());
        (row.started_at_ts, row.ended_at_ts) = (Some(start), end);
    }
    Ok(())
}

#[derive(Default)]
pub(super) struct Money {
    pub currency: Option<String>,
    pub electricity: Option<f64>,
    pub tariff: Option<f64>,
}

impl Money {
    /// In the order of the currencies' codes.
    pub fn in_sums(sums: &Sums, measures: &Measures) -> Vec<Self> {
        let mut all = BTreeMap::<&str, Self>::new();
        for (id, amount) in sums.measures() {
            match measures.get(id) {
                Some(Measure::Electricity(code)) => {
                    all.entry(code).or_default().electricity = Some(amount / MONEY)
                }
                Some(Measure::Tariff(code)) => {
                    all.entry(code).or_default().tariff = Some(amount / MONEY)
                }
                _ => {}
            }
        }
        let named = |(code, money): (&str, Self)| Self {
            currency: (!code.is_empty()).then(|| code.to_owned()),
            ..money
        };
        all.into_iter().map(named).collect()
    }
}
