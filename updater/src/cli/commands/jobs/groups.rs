//! What `joulebook jobs --group-by` prints.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;

use anyhow::Result;
use serde::Serialize;

use crate::cli::output::{OutputFlags, write_json};
use crate::queries::{Column, Sums};
use crate::text::cell::Measure::{Count, Grams, KilowattHours, Money, Number};
use crate::text::cell::{Cell, Heading};

const FIGURES: [(&str, &str); 8] = [
    ("RUNS", "runs"),
    ("NO ENERGY", "runs_without_energy"),
    ("CPU HOURS", "cpu_hours"),
    ("GPU HOURS", "gpu_hours"),
    ("ENERGY", "energy_kwh"),
    ("CO2e", "emissions_gms"),
    ("COST", "electricity_cost"),
    ("CHARGE", "tariff_cost"),
];

#[derive(Serialize)]
struct Group<'a> {
    group: BTreeMap<&'a str, String>,
    #[serde(flatten)]
    sums: Sums,
}

/// A group's second currency gets a row of its own, with nothing but money.
pub fn write(
    out: &mut impl Write,
    columns: &[Column],
    groups: BTreeMap<Vec<String>, Sums>,
    output: &OutputFlags,
) -> Result<()> {
    let names = || columns.iter().map(|column| column.name.as_str());
    if output.json {
        let group = |(key, sums)| Group { group: names().zip(key).collect(), sums };
        return write_json(out, groups.into_iter().map(group));
    }
    let mut headings = Vec::from_iter(names().map(Heading::of_group));
    headings.extend(FIGURES.map(|(title, key)| Heading::figure(title, key)));
    headings.extend(output.is_for_programs().then(|| Heading::name("", "currency")));
    let mut sheet = output.sheet(out, &headings)?;
    for (key, sums) in &groups {
        let mut currencies = BTreeSet::from_iter(
            sums.electricity_cost.keys().chain(sums.tariff_cost.keys()).map(String::as_str),
        );
        currencies.extend(currencies.is_empty().then_some(""));
        for (index, currency) in currencies.into_iter().enumerate() {
            let figures = [
                (Some(sums.runs as f64), Count),
                (Some(sums.runs_without_energy as f64), Count),
                (Some(sums.cpu_hours), Number),
                (Some(sums.gpu_hours), Number),
                (sums.energy_kwh, KilowattHours),
                (sums.emissions_gms, Grams),
            ];
            let costs = [&sums.electricity_cost, &sums.tariff_cost];
            let mut cells = Vec::from_iter(key.iter().map(Cell::text));
            cells.extend(
                figures.map(|(value, measure)| Cell::figure(value.filter(|_| index == 0), measure)),
            );
            cells.extend(costs.map(|of| Cell::figure(of.get(currency).copied(), Money(currency))));
            cells.extend(output.is_for_programs().then(|| Cell::text(currency)));
            sheet.row(&cells)?;
        }
    }
    Ok(sheet.finish()?)
}
