//! The sums by which an import is checked.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::database::Figures;
use crate::queries::Unit;
use crate::sampling::Field;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    pub runs: u64,
    /// With PUE.
    pub energy_kwh: f64,
    /// By sub-name, such as `owid_total`.
    pub emissions_gms: BTreeMap<String, f64>,
}

/// What CEEMS says of some runs, and what the books now say of them.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Comparison {
    pub ceems: Totals,
    pub joulebook: Totals,
}

/// Other sub-names are other ways to the same energy.
pub(super) fn energy(figures: &Figures, field: Field) -> Option<f64> {
    let values = figures.get(&field)?;
    values.get("total").or(values.values().next()).copied()
}

impl Totals {
    pub(super) fn add_figures(&mut self, figures: &Figures) {
        self.energy_kwh +=
            Field::ENERGY.iter().filter_map(|&field| energy(figures, field)).sum::<f64>();
        let given = Field::EMISSIONS.iter().filter_map(|field| figures.get(field)).flatten();
        self.add_grams(given.map(|(name, &grams)| (name.as_str(), grams)));
    }

    /// Takes the energy from the slots, as reports and statements do.
    pub(super) fn add_unit(&mut self, unit: &Unit) {
        self.runs += 1;
        self.energy_kwh +=
            unit.it_energy_kwh.values().sum::<f64>() + unit.footprint.overhead_kwh.unwrap_or(0.0);
        self.add_grams(Field::EMISSIONS.iter().flat_map(|field| unit.metrics.of(field.name())));
    }

    fn add_grams<'a>(&mut self, by_name: impl Iterator<Item = (&'a str, f64)>) {
        for (name, grams) in by_name {
            *self.emissions_gms.entry(name.to_owned()).or_default() += grams;
        }
    }
}

impl Comparison {
    /// A run that CEEMS gave no emissions gets ours, so those may be more.
    pub fn agrees(&self) -> bool {
        let Self { ceems, joulebook } = self;
        let slack = |amount: f64| 1e-6 * amount + 1e-6 * ceems.runs as f64;
        let is_kept = |(name, &grams): (&String, &f64)| {
            joulebook.emissions_gms.get(name).is_some_and(|ours| *ours >= grams - slack(grams))
        };
        (ceems.energy_kwh - joulebook.energy_kwh).abs() <= slack(ceems.energy_kwh)
            && ceems.emissions_gms.iter().all(is_kept)
    }
}
