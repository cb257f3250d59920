//! Statements as text, as CSV or as JSON.

use std::io::Write;

use anyhow::Result;

use super::{OutputFlags, write_json};
use crate::queries::Reason;
use crate::statements::{Line, Shown, Statement, text};
use crate::tariffs::Item;
use crate::text::cell::Measure::Number;
use crate::text::cell::{Cell, Heading};
use crate::text::table::Align::{Left, Right};
use crate::text::table::Table;

const COLUMNS: &str = "statement month site project kind month_of_use cluster item rule quantity \
    unit rate amount currency";

#[derive(clap::Args)]
pub struct ShapeFlags {
    /// As CSV, with a row for each line, total and note
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    /// As an array of statements
    #[arg(long)]
    json: bool,
}

impl ShapeFlags {
    pub fn is_text(&self) -> bool {
        !self.csv && !self.json
    }

    pub fn extension(&self) -> &'static str {
        [(self.csv, "csv"), (self.json, "json")]
            .into_iter()
            .find(|it| it.0)
            .map_or("txt", |it| it.1)
    }

    pub fn write(&self, out: &mut dyn Write, all: &[Shown]) -> Result<()> {
        let statements = all.iter().map(|shown| &shown.statement);
        if self.json {
            write_json(out, statements)
        } else if self.csv {
            write_csv(out, statements)
        } else {
            let texts = Vec::from_iter(all.iter().map(|shown| shown.text.as_str()));
            Ok(write!(out, "{}", texts.join("\n\n"))?)
        }
    }
}

/// A row for each.
pub fn write_list<'a>(out: impl Write, all: impl IntoIterator<Item = &'a Statement>) -> Result<()> {
    let titles = [("NUMBER", Right), ("MONTH", Left), ("SITE", Left), ("PROJECT", Left)];
    let mut table = Table::new(out, &[&titles[..], &[("TOTAL", Right), ("", Left)]].concat());
    for statement in all {
        let remarks = [
            statement.lines.iter().any(|line| line.adjustment).then_some("adjustments"),
            (!statement.notes.is_empty()).then_some("notes"),
        ];
        let remarks: Vec<_> = remarks.into_iter().flatten().collect();
        table.row([
            statement.number.unwrap_or_default().to_string(),
            statement.month.to_string(),
            statement.site.clone(),
            text::project(statement).to_owned(),
            text::amounts(&statement.totals),
            if remarks.is_empty() {
                String::new()
            } else {
                format!("with {}", remarks.join(" and "))
            },
        ])?;
    }
    Ok(table.finish()?)
}

fn write_csv<'a>(
    out: &mut dyn Write,
    statements: impl Iterator<Item = &'a Statement>,
) -> Result<()> {
    let headings = Vec::from_iter(COLUMNS.split(' ').map(|key| Heading::name(key, key)));
    let mut sheet = OutputFlags::csv().sheet(out, &headings)?;
    for statement in statements {
        let number = statement.number.map_or("draft".to_owned(), |number| number.to_string());
        let month = statement.month.to_string();
        for entry in entries(statement) {
            let Entry { kind, month_of_use, cluster, item, rule, unit, currency, .. } = &entry;
            let names = [&number, &month, &statement.site, &statement.project];
            let mut cells = Vec::from_iter(names.map(Cell::text));
            cells.push(Cell::text(*kind));
            cells.extend([month_of_use, cluster, item, rule].map(Cell::text));
            cells.extend([Cell::figure(entry.quantity, Number), Cell::text(unit)]);
            cells.extend([entry.rate, entry.amount].map(|figure| Cell::figure(figure, Number)));
            cells.push(Cell::text(currency));
            sheet.row(&cells)?;
        }
    }
    Ok(sheet.finish()?)
}

/// A row of CSV.
#[derive(Default)]
struct Entry {
    kind: &'static str,
    month_of_use: String,
    cluster: String,
    item: String,
    rule: String,
    quantity: Option<f64>,
    unit: String,
    rate: Option<f64>,
    amount: Option<f64>,
    currency: String,
}

fn entries(statement: &Statement) -> Vec<Entry> {
    let counted = |kind, item: &str, quantity, unit: &str| Entry {
        kind,
        item: item.to_owned(),
        quantity,
        unit: unit.to_owned(),
        ..Entry::default()
    };
    let charged = |kind, line: &Line| {
        let Reason { quantity, unit, rate, currency, .. } = &line.reason;
        let [item, rule, ..] = text::cells(&line.reason);
        Entry {
            month_of_use: line.month.to_string(),
            cluster: line.cluster_id.clone(),
            // A closed statement's rows never change, and their kind says what is not charged.
            rule: if line.reason.item == Item::IncludedElectricity {
                "at cost".into()
            } else {
                rule
            },
            rate: *rate,
            amount: line.amount.parse().ok(),
            currency: currency.to_string(),
            ..counted(kind, &item, Some(*quantity), unit)
        }
    };
    let mut entries = vec![
        counted("used", "runs", Some(statement.runs as f64), "runs"),
        counted("used", "energy", statement.energy_kwh, "kWh"),
        Entry {
            rule: statement.emissions_providers.join("; "),
            ..counted("used", "emissions", statement.emissions_gms, "gCO2e")
        },
    ];
    let kind = |line: &Line| if line.adjustment { "adjustment" } else { "charge" };
    entries.extend(statement.lines.iter().map(|line| charged(kind(line), line)));
    entries.extend(statement.totals.iter().map(|total| Entry {
        kind: "total",
        amount: total.amount.parse().ok(),
        currency: total.currency.to_string(),
        ..Entry::default()
    }));
    entries.extend(statement.not_charged.iter().map(|line| charged("not charged", line)));
    let notes = statement.notes.iter();
    entries.extend(
        notes.map(|note| counted("note", &text::note(note), Some(note.quantity), &note.unit)),
    );
    entries
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_statement_that_was_closed_earlier_keeps_its_rows() {
        let frozen = r#"{"number": 1, "site": "s", "project": "lab", "month": "2026-01",
            "period_start": "", "period_end": "", "closed_at": "", "runs": 1, "energy_kwh": null,
            "emissions_gms": null, "lines": [], "totals": [], "notes": [], "forced": false,
            "not_charged": [{"month": "2026-01", "adjustment": false, "cluster_id": "hpc",
                "item": "included_electricity", "quantity": 7.5, "unit": "kWh", "currency": "EUR",
                "amount": "1.09", "amount_minor": 109}]}"#;
        let mut out = Vec::new();
        write_csv(&mut out, [&serde_json::from_str(frozen).unwrap()].into_iter()).unwrap();
        let row = r#""1","2026-01","s","lab","not charged","2026-01","hpc","electricity","at cost",7.5,"kWh",,1.09,"EUR""#;
        assert_eq!(String::from_utf8(out).unwrap().lines().last(), Some(row));
    }
}
