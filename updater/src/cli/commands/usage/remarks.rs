//! The lines beneath the table of `joulebook usage` and `joulebook top`.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::cli::output;
use crate::client::Notes;
use crate::queries::usage::Row;
use crate::text::format;

type Test = fn(&Row) -> bool;

const DOUBTS: [(Test, &str); 6] = [
    (|row| row.runs_without_energy > 0, "Some runs have no readings, and add no energy."),
    (|row| row.runs_modelled > 0, "Some energy is modelled, not measured."),
    (|row| row.runs_indirect > 0, "Some energy is sampled, reported or imported."),
    (|row| row.provisional_kwh.is_some(), "Some of the grid's values are provisional."),
    (
        |row| row.energy_without_intensity_kwh.is_some(),
        "Some energy has no carbon intensity, and adds no emissions.",
    ),
    (
        |row| row.energy_without_price_kwh.is_some() && row.electricity_cost.is_some(),
        "Some energy has no price, and adds no cost.",
    ),
];

pub fn of(rows: &[Row], notes: &Notes, with_total: bool) -> Vec<String> {
    let sum =
        |figure: &dyn Fn(&Row) -> Option<f64>| rows.iter().filter_map(figure).reduce(|a, b| a + b);
    let mut total = Vec::from_iter(sum(&|row| row.energy_kwh).map(format::energy));
    total.extend(sum(&|row| row.emissions_gms).map(format::carbon));
    for currency in BTreeSet::from_iter(rows.iter().map(|row| row.currency.as_deref())) {
        let own =
            |row: &Row, cost: Option<f64>| cost.filter(|_| row.currency.as_deref() == currency);
        let money = |cost, words| format::money(cost, currency.unwrap_or_default()) + words;
        total.extend(
            sum(&|row| own(row, row.electricity_cost)).map(|it| money(it, " for electricity")),
        );
        total.extend(sum(&|row| own(row, row.tariff_cost)).map(|it| money(it, " by tariff")));
    }
    let has_total = with_total && rows.len() > 1 && !total.is_empty();
    let mut remarks = Vec::from_iter(has_total.then(|| format!("Total: {}", total.join(", "))));
    let left_out = notes.get("left_out").and_then(Value::as_u64).filter(|&count| count > 0);
    remarks.extend(
        left_out
            .map(|count| format!("And up to {} more, which --limit shows.", format::count(count))),
    );
    let doubts = DOUBTS.iter().filter(|(is_so, _)| rows.iter().any(is_so));
    remarks.extend(doubts.map(|(_, words)| (*words).to_owned()));
    remarks.extend(output::gaps(notes).map(str::to_owned));
    remarks
}
