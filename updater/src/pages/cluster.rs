//! The whole cluster, for admins.

use std::collections::BTreeMap;

use anyhow::Result;
use maud::{Markup, html};
use rusqlite::Connection;

use super::chart::{self, Role, Series};
use super::figures::{Doubts, Figure, tile};
use super::layout::{Page, Section, card, empty, heading};
use super::reports::{self, CARBON, Reports};
use super::visit::Visit;
use crate::queries::usage::{self, By, EnergyRow, Timeline};
use crate::text::format;

pub fn page(visit: &Visit, db: &Connection) -> Result<Page> {
    visit.viewer.require_admin()?;
    let reports = Reports::new(visit, db)?;
    let question = Timeline {
        period: reports.period.window,
        zone: visit.zone().clone(),
        step: Some(reports.period.step()),
        clusters: visit.list("cluster"),
    };
    let (metered, totals) = (usage::energy(db, &visit.viewer, &question)?.1, reports.rows(&[])?);
    let body = html! {
        (heading("Cluster", reports.period.words(), reports.controls()?))
        (tabs(visit))
        @if !metered.is_empty() { (tiles(&metered, totals.first().map(Doubts::of_sum).unwrap_or_default())) }
        div.split {
            @if !metered.is_empty() { (timeline(&reports, &metered)?) }
            @else if !totals.is_empty() { (reports.timeline()?) }
            @if let Some(total) = totals.first() { (reports::efficiency(total)) }
        }
        @if totals.is_empty() {
            (card("Jobs", empty("No job ran in this period.", html! {
                "Choose a longer period above. If jobs are missing, " code { "joulebook check" } " tries each source."
            })))
        } @else {
            h2.part { "The jobs' share" }
            (reports::tiles(&totals))
            (reports.table("Projects", By::Project)?)
            (reports.table("Users", By::User)?)
            (reports.table("Partitions", By::Partition)?)
        }
    };
    Ok(Page::new("Cluster", Section::Cluster, body))
}

/// Nothing, but for an admin.
pub fn tabs(visit: &Visit) -> Markup {
    html! {
        @if visit.viewer.is_admin() {
            nav.tabs aria-label="Cluster" {
                @for (path, words) in [("/cluster", "Overview"), ("/jobs", "All jobs"), ("/waste", "Waste"), ("/meters", "Meters")] {
                    a href=(visit.onward(path, &[])) aria-current=[(visit.path == path).then_some("page")] { (words) }
                }
            }
        }
    }
}

fn sum<'a>(
    rows: impl IntoIterator<Item = &'a EnergyRow>,
    part: fn(&EnergyRow) -> Option<f64>,
) -> Option<f64> {
    rows.into_iter().filter_map(part).reduce(|a, b| a + b)
}

/// Of the energy whose intensity is known.
fn intensity<'a>(rows: impl Iterator<Item = &'a EnergyRow> + Clone) -> Option<f64> {
    let kwh = sum(rows.clone(), |row| row.emissions_gms.map(|_| row.total_kwh))
        .filter(|&kwh| kwh > 0.0)?;
    Some(sum(rows, |row| row.emissions_gms)? / kwh)
}

/// The rows do not tell how their energy is known, so that is taken from the `jobs`.
fn tiles(rows: &[EnergyRow], jobs: Doubts) -> Markup {
    let known = Doubts { is_partial: false, ..jobs };
    let total = sum(rows, |row| Some(row.total_kwh));
    let doubts = |part: fn(&EnergyRow) -> Option<f64>| Doubts {
        is_partial: rows.iter().any(|row| part(row).is_none()),
        is_provisional: rows.iter().any(|row| row.provisional),
        ..known
    };
    let mut costs = BTreeMap::<_, f64>::new();
    for (row, cost) in rows.iter().filter_map(|row| Some((row, row.electricity_cost?))) {
        *costs.entry(row.currency.as_deref()).or_default() += cost;
    }
    let (idle, it) = (
        sum(rows, |row| Some(row.idle_kwh)),
        sum(rows, |row| Some(row.total_kwh - row.overhead_kwh)),
    );
    let idle_percent = idle.zip(it).filter(|(_, it)| *it > 0.0).map(|(idle, it)| 100.0 * idle / it);
    let emissions = Figure::emissions(sum(rows, |row| row.emissions_gms));
    html! {
        dl.tiles {
            (tile("All nodes' energy", Figure::energy(total).with(known), "with idle time and overhead"))
            (tile("Emissions, CO₂e", emissions.with(doubts(|row| row.emissions_gms)), html! {
                @if let Some(grams) = intensity(rows.iter()) { "at a mean of " (format::number(grams)) " g/kWh" }
            }))
            (tile("Electricity", html! {
                @if costs.is_empty() { (Figure::money(None, None)) }
                @for (&currency, &cost) in &costs {
                    div { (Figure::money(Some(cost), currency).with(doubts(|row| row.electricity_cost))) }
                }
            }, "at each quarter hour's price"))
            (tile("Idle", Figure::percent(idle_percent), html! { (Figure::energy(idle)) " of IT energy that no job held" }))
        }
    }
}

fn timeline(reports: &Reports, rows: &[EnergyRow]) -> Result<Markup> {
    let edges = reports.period.edges()?;
    let steps = reports::in_steps(&edges, rows, |row| row.time);
    let totals =
        steps.iter().filter_map(|rows| sum(rows.iter().copied(), |row| Some(row.total_kwh)));
    let (divisor, unit) = chart::scale(totals.fold(0.0, f64::max), &["kWh", "MWh", "GWh"]);
    let amount = |name, part: fn(&EnergyRow) -> Option<f64>| {
        let values =
            steps.iter().map(|rows| sum(rows.iter().copied(), part).map(|kwh| kwh / divisor));
        Series::new(name, unit, Role::Amount, values.map(|value| (value, Doubts::default())))
    };
    let intensities = steps.iter().map(|rows| {
        let is_provisional = rows.iter().any(|row| row.provisional);
        (intensity(rows.iter().copied()), Doubts::provisional_if(is_provisional))
    });
    let series = vec![
        amount(("host", "Jobs"), |row| Some(row.jobs_kwh)),
        amount(("idle", "Idle"), |row| Some(row.idle_kwh)),
        amount(("gpu", "System"), |row| Some(row.system_kwh)),
        amount(("overhead", "Overhead"), |row| Some(row.overhead_kwh)),
        Series::new(CARBON, "g/kWh", Role::Rate, intensities),
    ];
    reports.chart("All nodes' energy", edges, series)
}
