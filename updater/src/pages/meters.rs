//! The meters' totals against the accounts, for admins.

use anyhow::Result;
use maud::{Markup, html};
use rusqlite::Connection;

use super::figures::{Doubts, Figure};
use super::layout::{Page, Section, card, empty, heading};
use super::period::Period;
use super::table::{Cell, Column, Table};
use super::visit::Visit;
use crate::accounting::{HOUR, kilowatt_hours};
use crate::queries::{Balance, GroupBy, members, reconcile};
use crate::text::format;

pub fn page(visit: &Visit, db: &Connection) -> Result<Page> {
    let clusters = members::clusters(db, &visit.viewer)?.into_iter().map(|cluster| cluster.id);
    let (clusters, period) = (Vec::from_iter(clusters), Period::of(visit)?);
    let mut nodes = reconcile(db, &visit.viewer, period.window, GroupBy::Node)?;
    nodes.retain(|node| visit.get("cluster").is_none_or(|id| id == node.cluster_id));
    let totals = nodes.chunk_by(|a, b| a.cluster_id == b.cluster_id).map(|nodes| {
        let mut total = Balance { cluster_id: nodes[0].cluster_id.clone(), ..Balance::default() };
        nodes.iter().for_each(|node| total.add(node));
        total
    });
    let body = html! {
        (heading("Meters", period.words(), period.controls(visit, &clusters)))
        (super::cluster::tabs(visit))
        @if nodes.is_empty() {
            (card("The balance", empty("No node was read in this period.", html! {
                "Choose a longer period above. " code { "joulebook check" } " tells whether the exporters' counters arrive."
            })))
        } @else {
            (card("The balance", html! {
                p.about { "What the meters counted is the sum of the next six columns. All of it is IT energy. The last three are node time." }
                (table(visit, "clusters", "Cluster", &Vec::from_iter(totals))?)
            }))
            (card("By node", table(visit, "nodes", "Node", &nodes)?))
        }
    };
    Ok(Page::new("Meters", Section::Cluster, body))
}

fn table(visit: &Visit, id: &'static str, what: &str, rows: &[Balance]) -> Result<Markup> {
    let columns = vec![
        Column::text("name", what),
        Column::number("metered_kwh", "Metered"),
        Column::number("jobs_kwh", "Jobs"),
        Column::number("unreported_kwh", "Unreported"),
        Column::number("idle_kwh", "Idle"),
        Column::number("system_kwh", "System"),
        Column::number("carried_kwh", "Carried"),
        Column::number("difference_kwh", "Difference"),
        Column::number("measured_hours", "Measured"),
        Column::number("modelled_hours", "Modelled"),
        Column::number("unmeasured_hours", "Unmeasured"),
    ];
    Table::new(visit, id, &format!("The balance of each {}", what.to_lowercase()), columns, "")?
        .of_all(rows.iter().map(|row| {
            let doubts = Doubts {
                is_modelled: row.modelled > 0,
                is_indirect: row.sampled > 0,
                is_partial: row.unmeasured > 0,
                ..Doubts::default()
            };
            // Rounding leaves milliwatt-hours, which would be misread among megawatt-hours.
            let show = |kwh: f64| format::energy(if kwh.abs() < 5e-4 { 0.0 } else { kwh });
            let energy = |energy| Figure::new(Some(kilowatt_hours(energy)), show);
            let parts =
                [row.jobs, row.unreported, row.idle, row.system, row.carried, row.difference]
                    .map(energy);
            let times = [row.measured, row.modelled, row.unmeasured]
                .map(|it| Figure::hours(it as f64 / HOUR as f64));
            let figures = [energy(row.metered).with(doubts)].into_iter().chain(parts).chain(times);
            let name = Cell::text(row.hostname.as_ref().unwrap_or(&row.cluster_id));
            [name].into_iter().chain(figures.map(Cell::from)).collect()
        }))
}
