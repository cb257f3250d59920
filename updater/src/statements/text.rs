//! A statement as people read it.

use std::io::Write;

use anyhow::Result;

use super::{Line, Note, Statement, Total, totals};
use crate::queries::Reason;
use crate::tariffs::Item;
use crate::text::format::{self, UNKNOWN, harmless};
use crate::text::table::Align::{self, Left, Right};
use crate::text::table::Table;

const COLUMNS: [(&str, Align); 8] = [
    ("MONTH", Left),
    ("CLUSTER", Left),
    ("ITEM", Left),
    ("RULE", Left),
    ("QUANTITY", Right),
    ("RATE", Right),
    ("AMOUNT", Right),
    ("", Left),
];

pub fn of(statement: &Statement) -> Result<String> {
    let mut out = Vec::new();
    let Statement { month, site, period_start, period_end, .. } = statement;
    let title = statement.number.map_or("Draft statement".into(), |n| format!("Statement {n}"));
    writeln!(out, "{title}: {}, {month}", harmless(project(statement)))?;
    writeln!(out, "Site {site}, from {period_start} to {period_end}")?;
    if let Some(time) = &statement.closed_at {
        let remark = if statement.forced { ", before all its figures were final" } else { "" };
        writeln!(out, "Closed {time}{remark}")?;
    }
    let mut used = vec![count(statement.runs as f64, "runs")];
    used.extend(statement.energy_kwh.map(|kwh| format::energy(kwh) + " with PUE"));
    used.extend(statement.emissions_gms.map(|grams| format::emissions(grams) + " CO2e"));
    writeln!(out, "Used: {}", used.join(", "))?;
    for provider in &statement.emissions_providers {
        writeln!(out, "Carbon intensity: {}", harmless(provider))?;
    }
    for provider in &statement.price_providers {
        writeln!(out, "Price of electricity: {}", harmless(provider))?;
    }
    if !statement.lines.is_empty() {
        writeln!(out)?;
        write_lines(&mut out, &statement.lines)?;
    }
    writeln!(out, "\nTotal: {}", amounts(&statement.totals))?;
    if !statement.not_charged.is_empty() {
        let cost = amounts(&totals(&statement.not_charged));
        writeln!(
            out,
            "\nNot charged: {cost} of electricity, for runs that are free or whose rates include it\n"
        )?;
        write_lines(&mut out, &statement.not_charged)?;
    }
    for (index, remark) in statement.notes.iter().enumerate() {
        let gap = if index == 0 { "\n" } else { "" };
        writeln!(out, "{gap}Note: {}.", note(remark))?;
    }
    Ok(String::from_utf8(out)?)
}

pub fn note(Note { item, quantity, unit }: &Note) -> String {
    format!("{} {}", count(*quantity, unit), label(*item))
}

pub fn project(statement: &Statement) -> &str {
    if statement.project.is_empty() { "(no project)" } else { &statement.project }
}

/// Currencies stand side by side.
pub fn amounts(totals: &[Total]) -> String {
    let texts = totals.iter().map(|total| format!("{} {}", total.amount, total.currency));
    texts.reduce(|all, next| format!("{all} and {next}")).unwrap_or("nothing billed".to_owned())
}

/// Its item, rule, quantity and rate.
pub fn cells(reason: &Reason) -> [String; 4] {
    let rule = match (&reason.tariff, reason.tariff_version, &reason.rule) {
        (Some(tariff), Some(version), Some(rule)) => {
            format!("{rule} ({tariff}, version {version})")
        }
        _ if reason.item == Item::Enhancer => "the enhancers' Cost".to_owned(),
        _ if reason.item == Item::IncludedElectricity => "not passed on".to_owned(),
        _ if reason.item.is_money() => "at cost".to_owned(),
        _ => UNKNOWN.to_owned(),
    };
    let rate = reason.rate.map_or_else(|| UNKNOWN.to_owned(), |rate| rate.to_string());
    [label(reason.item).to_owned(), rule, format!("{:.3} {}", reason.quantity, reason.unit), rate]
}

fn write_lines(out: &mut Vec<u8>, lines: &[Line]) -> Result<()> {
    let mut table = Table::new(out, &COLUMNS);
    for line in lines {
        let [item, rule, quantity, rate] = cells(&line.reason);
        let amount = format!("{} {}", line.amount, line.reason.currency);
        let remark = if line.adjustment { "adjustment" } else { "" };
        let month = line.month.to_string();
        table.row([&month, &line.cluster_id, &item, &rule, &quantity, &rate, &amount, remark])?;
    }
    Ok(table.finish()?)
}

fn count(quantity: f64, unit: &str) -> String {
    match unit {
        "runs" if quantity == 1.0 => "1 run".to_owned(),
        "runs" => format!("{quantity} runs"),
        _ => format::energy(quantity),
    }
}

fn label(item: Item) -> &'static str {
    match item {
        Item::CoreHour => "cores",
        Item::GpuHour => "GPUs",
        Item::GibHour => "memory",
        Item::NodeHour => "nodes",
        Item::Kwh | Item::Energy => "energy",
        Item::Enhancer | Item::Runs => "runs",
        Item::Electricity | Item::IncludedElectricity => "electricity",
        Item::NoRule => "not billed: no rule of the tariff matches",
        Item::NoMemory => "not billed for memory, which is unknown",
        Item::NoRatedEnergy => "not billed for energy, which is unknown",
        Item::NoEnergy => "with unknown energy, for which nothing is counted or billed",
        Item::PartialEnergy => "with energy for only a part of the time or nodes",
        Item::EstimatedEnergy => "with energy that is modelled, in whole or in part",
        Item::ReportedEnergy => {
            "with energy as a scheduler or an enhancer reported it, in whole or in part"
        }
        Item::SampledEnergy => "with energy from samples of power, in whole or in part",
        Item::ImportedEnergy => "with energy that is imported from CEEMS, in whole or in part",
        Item::SampledEmissions => "with emissions from an operator's query",
        Item::ImportedEmissions => "with emissions that are imported from CEEMS",
        Item::NoPrice => "not billed: there is no price",
        Item::NoIntensity => "without a carbon intensity, and not in the emissions",
        Item::ProvisionalPrice => "at a provisional price",
    }
}
