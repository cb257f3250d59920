//! A chart over time. The page's script draws it, and a table has the same values.

use anyhow::Result;
use maud::{Markup, html};
use serde::Serialize;
use serde_json::json;

use super::figures::{Doubts, Figure};
use super::table::{Cell, Column, Table};
use super::visit::Visit;
use crate::accounting::{Millis, Window, seconds};
use crate::text::format;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Stacked on the left axis.
    Amount,
    /// A line on the right axis.
    Rate,
    /// A line in a panel beneath.
    Beneath,
}

#[derive(Serialize)]
pub struct Series {
    /// Its colour in the style sheet.
    key: &'static str,
    label: &'static str,
    unit: String,
    role: Role,
    values: Vec<Option<f64>>,
    /// Where it is hatched or dashed.
    doubted: Vec<bool>,
    #[serde(skip)]
    doubts: Vec<Doubts>,
}

impl Series {
    /// It has a point for each step.
    pub fn new(
        (key, label): (&'static str, &'static str),
        unit: &str,
        role: Role,
        points: impl Iterator<Item = (Option<f64>, Doubts)>,
    ) -> Self {
        let (values, doubts): (Vec<_>, Vec<_>) = points.unzip();
        let doubted = doubts.iter().map(|&doubts| doubts != Doubts::default()).collect();
        Self { key, label, unit: format::harmless(unit), role, values, doubted, doubts }
    }
}

pub struct Chart {
    pub id: &'static str,
    /// What it shows, for those who do not see it.
    pub description: String,
    /// Where each step begins, and the last one ends.
    pub edges: Vec<Millis>,
    /// How a step's start reads, for `strftime`.
    pub pattern: &'static str,
    pub has_bars: bool,
    pub series: Vec<Series>,
}

impl Chart {
    pub fn render(mut self, visit: &Visit) -> Result<Markup> {
        self.series.retain(|series| series.values.iter().any(Option::is_some));
        let steps = self.edges.windows(2).map(|pair| Window { start: pair[0], end: pair[1] });
        let steps: Vec<_> = steps.collect();
        let column = |series: &Series| {
            let title = format!("{} ({})", series.label, series.unit);
            Column::number(&title, &title)
        };
        let columns =
            [Column::text("time", "From")].into_iter().chain(self.series.iter().map(column));
        let row = |(index, step): (usize, &Window)| {
            let cell = |series: &Series| {
                Figure::new(series.values[index], format::number).with(series.doubts[index]).into()
            };
            let time = Cell::time(visit, step.start, self.pattern);
            [time].into_iter().chain(self.series.iter().map(cell)).collect()
        };
        let table = Table::new(visit, self.id, &self.description, columns.collect(), "")?;
        let table = table.of_all(steps.iter().enumerate().map(row))?;
        let plan = json!({
            "zone": visit.zone().iana_name(),
            "edges": Vec::from_iter(self.edges.iter().map(|&edge| seconds(edge))),
            "labels": Vec::from_iter(steps.iter().map(|step| visit.time(step.start, self.pattern))),
            "bars": self.has_bars,
            "series": self.series,
        });
        let has_beneath = self.series.iter().any(|series| series.role == Role::Beneath);
        let [is_hatched, is_dashed] = [true, false].map(|is_amount| {
            let mut alike = self.series.iter().filter(|it| (it.role == Role::Amount) == is_amount);
            alike.any(|series| series.doubted.contains(&true))
        });
        Ok(html! {
            div.chart.tall[has_beneath] role="img" aria-label={ (self.description) ". The table below has the values." }
                data-chart=(plan.to_string()) {}
            @if is_hatched || is_dashed {
                p.key {
                    @if is_hatched { "Hatched: not measured by our counters. " }
                    @if is_dashed { "Dashed: provisional." }
                }
            }
            details open[visit.has_any(&format!("{}.", self.id))] {
                summary { "The same as a table" }
                (table)
            }
        })
    }
}

/// For values in the first of `units`, each a thousand of the last: the divisor and unit that suit.
pub fn scale(largest: f64, units: &[&'static str]) -> (f64, &'static str) {
    let power = ((largest / 3.0).max(1.0).log(1000.0) as usize).min(units.len() - 1);
    (1000_f64.powi(power as i32), units[power])
}
