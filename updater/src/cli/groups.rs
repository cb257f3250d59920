//! What `joulebook jobs --group-by` prints.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::Serialize;

use super::format::{self, UNKNOWN};
use super::table::Align::{Left, Right};
use super::table::Table;
use crate::queries::{Column, Sums};

const TITLES: [&str; 8] =
    ["RUNS", "NO ENERGY", "CPU HOURS", "GPU HOURS", "ENERGY", "CO2e", "ELECTRICITY", "TARIFF"];

#[derive(Serialize)]
struct Group<'a> {
    group: BTreeMap<&'a str, String>,
    #[serde(flatten)]
    sums: Sums,
}

pub fn write(
    out: &mut impl Write,
    columns: &[Column],
    groups: BTreeMap<Vec<String>, Sums>,
    as_json: bool,
) -> io::Result<()> {
    let names = || columns.iter().map(|column| column.name.as_str());
    if as_json {
        let group = |(key, sums)| Group { group: names().zip(key).collect(), sums };
        serde_json::to_writer(&mut *out, &groups.into_iter().map(group).collect::<Vec<_>>())?;
        return writeln!(out);
    }
    let titles = names().map(|name| (name, Left)).chain(TITLES.map(|title| (title, Right)));
    let mut table = Table::new(out, &titles.collect::<Vec<_>>());
    for (key, sums) in groups {
        let money = |costs: &BTreeMap<String, f64>| {
            let parts = costs.iter().map(|(currency, cost)| format::money(*cost, currency));
            parts.collect::<Vec<_>>().join(", ")
        };
        let figures = [
            sums.runs.to_string(),
            sums.runs_without_energy.to_string(),
            format!("{:.1}", sums.cpu_hours),
            format!("{:.1}", sums.gpu_hours),
            sums.energy_kwh.map(format::energy).unwrap_or_default(),
            sums.emissions_gms.map(format::emissions).unwrap_or_default(),
            money(&sums.electricity_cost),
            money(&sums.tariff_cost),
        ];
        let cells = key.iter().chain(&figures);
        table.row(cells.map(|cell| if cell.is_empty() { UNKNOWN } else { cell }))?;
    }
    table.finish()
}
