//! What the pages of a user, a project and the cluster have in common: sums over a period.

use anyhow::Result;
use maud::{Markup, html};
use rusqlite::Connection;

use super::chart::{self, Chart, Role, Series};
use super::figures::{Doubts, Figure, gauge, tile};
use super::layout::card;
use super::period::Period;
use super::table::{Cell, Column, Table};
use super::visit::Visit;
use crate::access::Viewer;
use crate::queries::members;
use crate::queries::usage::{self, By, Question, Row, Step};
use crate::text::format;

/// Some runs' use in a period, as far as the visitor may know it.
pub struct Reports<'a> {
    visit: &'a Visit,
    db: &'a Connection,
    pub period: Period,
    pub question: Question,
}

impl<'a> Reports<'a> {
    /// For the period and the cluster of the URL.
    pub fn new(visit: &'a Visit, db: &'a Connection) -> Result<Self> {
        let period = Period::of(visit)?;
        let mut question = Question::new(period.window, visit.zone().clone());
        question.only.extend(visit.get("cluster").map(|id| (By::Cluster, id.to_owned())));
        Ok(Self { visit, db, period, question })
    }

    pub fn rows(&self, by: &[By]) -> Result<Vec<Row>> {
        self.ask(Question { by: by.to_vec(), ..self.question.clone() })
    }

    fn ask(&self, question: Question) -> Result<Vec<Row>> {
        Ok(usage::usage(self.db, &self.visit.viewer, &question)?.rows)
    }

    /// The period's controls, with the clusters on which there was such use.
    pub fn controls(&self) -> Result<Markup> {
        if members::clusters(self.db, &Viewer::FILE_READER)?.len() < 2 {
            return Ok(self.period.controls(self.visit, &[]));
        }
        let mut question = Question { by: vec![By::Cluster], ..self.question.clone() };
        question.only.retain(|(by, _)| *by != By::Cluster);
        let clusters = self.ask(question)?.into_iter().filter_map(|row| row.cluster_id);
        Ok(self.period.controls(self.visit, &Vec::from_iter(clusters)))
    }

    /// The headline figures, the chart and the efficiency; `None` if nothing ran.
    pub fn overview(&self) -> Result<Option<Markup>> {
        let totals = self.rows(&[])?;
        let Some(total) = totals.first() else { return Ok(None) };
        Ok(Some(html! {
            (tiles(&totals))
            div.split { (self.timeline()?) (efficiency(total)) }
        }))
    }

    pub fn timeline(&self) -> Result<Markup> {
        let (step, edges) = (self.period.step(), self.period.edges()?);
        let rows = self.ask(Question { step: Some(step), ..self.question.clone() })?;
        let steps = in_steps(&edges, &rows, |row| row.time.unwrap_or_default());
        // Further rows of a step have only money.
        let steps: Vec<_> = steps.iter().map(|rows| rows.first().copied()).collect();
        let largest = rows.iter().filter_map(|row| row.energy_kwh).fold(0.0, f64::max);
        let (divisor, unit) = chart::scale(largest * 1e3, &["Wh", "kWh", "MWh"]);
        let energy = |name, part: fn(&Row) -> Option<f64>| {
            let point = |row: &Option<&Row>| {
                // One modelled job among hundreds would otherwise hatch every bar.
                let is_most = |row: &&Row| 2 * (row.runs_modelled + row.runs_indirect) > row.runs;
                let doubts = row.filter(is_most).map(Doubts::of_sum).unwrap_or_default();
                let value = row.and_then(part).map(|kwh| kwh * 1e3 / divisor);
                (value, Doubts { is_partial: false, ..doubts })
            };
            Series::new(name, unit, Role::Amount, steps.iter().map(point))
        };
        let intensity = |row: &Row| {
            let kwh = row.energy_kwh? - row.energy_without_intensity_kwh.unwrap_or(0.0);
            row.emissions_gms.filter(|_| kwh > 0.0).map(|grams| grams / kwh)
        };
        let intensities = steps.iter().map(|row| {
            let is_provisional = row.is_some_and(|row| row.provisional_kwh.is_some());
            (row.and_then(intensity), Doubts::provisional_if(is_provisional))
        });
        let series = vec![
            energy(("host", "Host"), |row| row.host_energy_kwh),
            energy(("gpu", "GPUs"), |row| row.gpu_energy_kwh.filter(|&kwh| kwh > 0.0)),
            Series::new(CARBON, "g/kWh", Role::Rate, intensities),
        ];
        self.chart("Energy", edges, series)
    }

    /// A card with bars for the period's steps.
    pub fn chart(&self, what: &str, edges: Vec<i64>, series: Vec<Series>) -> Result<Markup> {
        let (title, pattern) = match self.period.step() {
            Step::Hour => (format!("{what} by hour"), "%a %-d %b, %H:%M"),
            Step::Day => (format!("{what} by day"), "%a %-d %b %Y"),
            Step::Month => (format!("{what} by month"), "%B %Y"),
        };
        let description = format!("{title}, against its carbon intensity");
        let chart = Chart { id: "timeline", description, edges, pattern, has_bars: true, series };
        Ok(card(&title, chart.render(self.visit)?))
    }

    /// A card with a row for each project, user or partition.
    pub fn table(&self, title: &str, by: By) -> Result<Markup> {
        let (visit, rows) = (self.visit, self.rows(std::slice::from_ref(&by))?);
        let (id, first) = match by {
            By::Project => ("projects", Column::text("project", "Project")),
            By::User => ("users", Column::text("user", "User")),
            _ => ("partitions", Column::text("partition", "Partition")),
        };
        let columns = vec![
            first,
            Column::number("energy_kwh", "Energy"),
            Column::number("emissions_gms", "CO₂e"),
            Column::number("electricity_cost", "Electricity").minor(),
            Column::number("tariff_cost", "Tariff").minor(),
            Column::number("jobs", "Jobs").minor(),
            Column::number("cpu_hours", "Core time").minor(),
            Column::number("gpu_hours", "GPU time").minor(),
            Column::number("cpu_percent", "CPU use").minor(),
            Column::number("gpu_percent", "GPU use").minor(),
            Column::number("wasted_kwh", "Wasted").minor(),
        ];
        let largest = rows.iter().filter_map(|row| row.energy_kwh).fold(0.0, f64::max);
        let cells = |row: &Row| {
            let name = [&row.project, &row.username, &row.partition].into_iter().flatten().next();
            let first = match (name.map_or("", String::as_str), &by) {
                ("", _) => Cell::new("", html! { "(none)" }),
                (name, By::Project) => {
                    Cell::link(name, &visit.onward("/project", &[("name", name)]))
                }
                (name, By::User) if visit.viewer.is_admin() => {
                    let project = visit.get("name").unwrap_or_default();
                    Cell::link(
                        name,
                        &visit.onward("/jobs", &[("user", name), ("project", project)]),
                    )
                }
                (name, _) => Cell::text(name),
            };
            let mut cells = vec![
                first,
                Cell::from(energy(row)).measured_against(largest),
                emissions(row).into(),
                electricity(row).into(),
                charges(row).into(),
                Figure::count(row.runs).into(),
                Figure::hours(row.cpu_hours).into(),
                Figure::hours(row.gpu_hours).into(),
                Figure::percent(row.cpu_usage).into(),
                gpu_use(row),
                Figure::energy(row.wasted_kwh).with(Doubts::of_sum(row)).into(),
            ];
            // A further currency's row has only its name and its money.
            if row.runs == 0 && row.energy_kwh.is_none() {
                cells[1..3].fill_with(Cell::blank);
                cells[5..].fill_with(Cell::blank);
            }
            cells
        };
        let table = Table::new(visit, id, title, columns, "-energy_kwh")?;
        Ok(card(title, table.of_all(rows.iter().map(cells))?))
    }
}

pub const CARBON: (&str, &str) = ("carbon", "Carbon intensity");

/// The rows that begin in each step.
pub fn in_steps<'a, T>(edges: &[i64], rows: &'a [T], time: fn(&T) -> i64) -> Vec<Vec<&'a T>> {
    let mut steps = vec![Vec::new(); edges.len() - 1];
    for row in rows {
        let index = edges[1..].partition_point(|&end| end <= time(row));
        steps.get_mut(index).into_iter().for_each(|step| step.push(row));
    }
    steps
}

pub fn energy(row: &Row) -> Figure {
    Figure::energy(row.energy_kwh).with(Doubts::of_sum(row))
}

pub fn gpu_use(row: &Row) -> Cell {
    if row.gpu_hours > 0.0 { Figure::percent(row.gpu_usage).into() } else { Cell::blank() }
}

fn emissions(row: &Row) -> Figure {
    let doubts = Doubts::of_priced_sum(row, row.energy_without_intensity_kwh);
    Figure::emissions(row.emissions_gms).with(doubts)
}

fn electricity(row: &Row) -> Figure {
    let doubts = Doubts::of_priced_sum(row, row.energy_without_price_kwh);
    Figure::money(row.electricity_cost, row.currency.as_deref()).with(doubts)
}

fn charges(row: &Row) -> Figure {
    let doubts = Doubts { is_partial: row.uncharged_hours.is_some(), ..Doubts::default() };
    Figure::money(row.tariff_cost, row.currency.as_deref()).with(doubts)
}

/// `totals` has a row for each currency, and at least one.
pub fn tiles(totals: &[Row]) -> Markup {
    let total = &totals[0];
    let mut held = vec![format!("{} of cores", format::hours(total.cpu_hours))];
    held.extend(
        (total.gpu_hours > 0.0).then(|| format!("{} of GPUs", format::hours(total.gpu_hours))),
    );
    let doubted = [
        (total.runs_modelled, "modelled"),
        (total.runs_indirect, "not from our counters"),
        (total.runs_without_energy, "without readings"),
    ];
    let doubted = doubted
        .into_iter()
        .filter(|(runs, _)| *runs > 0)
        .map(|(runs, words)| format!("{} {words}", format::count(runs)));
    let doubted = doubted.reduce(|all, next| format!("{all}, {next}"));
    let doubted = doubted.map(|all| format!("Of {}: {all}", format::several(total.runs, "job")));
    let charged = totals.iter().filter(|row| row.tariff_cost.is_some());
    html! {
        dl.tiles {
            (tile("Energy", energy(total), doubted.as_deref().unwrap_or("From our meters' counters")))
            (tile("Emissions, CO₂e", emissions(total), html! {
                @if total.embodied_gms.is_some() {
                    "plus " (Figure::emissions(total.embodied_gms)) " embodied in the nodes"
                }
            }))
            (tile("Electricity", html! { @for row in totals { div { (electricity(row)) } } }, html! {
                @for row in charged { div { "Tariff, without electricity: " (charges(row)) } }
            }))
            (tile("Jobs", Figure::count(total.runs), held.join(", ")))
        }
    }
}

pub fn efficiency(total: &Row) -> Markup {
    let uses = [("CPU", total.cpu_usage), ("Memory", total.memory_usage), ("GPU", total.gpu_usage)];
    let body = html! {
        @if uses.iter().any(|(_, percent)| percent.is_some()) {
            p.about { "Mean use, as a share of what the jobs held." }
            dl.gauges { @for (title, percent) in uses { (gauge(title, percent, "", false)) } }
        } @else {
            p.about { "No node has measured what these jobs used." }
        }
        @if let Some((kwh, percent)) = total.wasted_kwh.zip(total.wasted_percent) {
            p.callout {
                strong { (format::energy(kwh)) } ", or " (format::percent(percent))
                " of the energy, was wasted on cores and GPUs that were held and idle."
            }
        }
    };
    card("Efficiency", body)
}
