//! Energy, emissions and cost for one of whatever a custom metric counts.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Unit;
use crate::enhancers::CUSTOM_PREFIX;
use crate::sources::Custom;

/// What is unknown of the whole is absent here.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Per {
    /// With PUE.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub energy_kwh: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub emissions_gms: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub electricity_cost: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tariff_cost: Option<f64>,
}

impl Per {
    /// `None` unless the run has some of the metric `name`, and a figure to divide by it.
    pub fn of(unit: &Unit, name: &str) -> Option<Self> {
        let amount = Self::amount(&unit.enhancement.custom, name)?;
        let share = |whole| Self::share(whole, amount);
        Self {
            energy_kwh: share(unit.energy_kwh()),
            emissions_gms: share(unit.emissions_gms),
            electricity_cost: share(unit.metric("total_cost", "electricity")),
            tariff_cost: share(unit.metric("total_cost", "tariff")),
        }
        .if_any()
    }

    /// `None` where a run's metric is absent, or counts nothing: a text, or a negative number.
    pub fn amount(custom: &Custom, name: &str) -> Option<f64> {
        custom.get(name)?.as_f64().filter(|amount| *amount >= 0.0)
    }

    pub(in crate::queries) fn share(whole: Option<f64>, amount: f64) -> Option<f64> {
        Some(whole? / amount).filter(|share| share.is_finite())
    }

    pub(in crate::queries) fn if_any(self) -> Option<Self> {
        (self != Self::default()).then_some(self)
    }

    /// Call it once the unit has its other figures.
    pub(in crate::queries) fn of_each_metric(unit: &Unit) -> BTreeMap<String, Self> {
        let names = unit.enhancement.custom.keys();
        names
            .filter(|name| !name.starts_with(CUSTOM_PREFIX))
            .filter_map(|name| Some((name.clone(), Self::of(unit, name)?)))
            .collect()
    }
}
