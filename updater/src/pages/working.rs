//! The working behind a job's figures, as `joulebook explain` has it.

use anyhow::Result;
use joulebook_common::source::{Component, Source};
use maud::{Markup, html};

use super::figures::{Doubts, Figure};
use super::layout::{card, facts, name};
use super::table::{Cell, Column, Table};
use super::visit::Visit;
use crate::queries::{Explanation, Unit};
use crate::statements::text;
use crate::store::factors::{Factor, Kind, Status};
use crate::text::format;

pub fn cards(visit: &Visit, run: &Explanation) -> Result<Markup> {
    let unit = &run.unit;
    let share = |share: f64| html! { (format::coverage(share)) " of its node time" };
    let enhancers = Vec::from_iter(unit.enhancement.enhancers.iter().map(ToString::to_string));
    let mut pairs = vec![
        ("Meters", name(unit.source.as_deref().unwrap_or("none"))),
        ("Has energy for", share(unit.coverage)),
        ("Measured for", share(unit.measured_coverage)),
        ("Settled", html! { @if unit.settled { "Yes" } @else { "Not yet" } }),
        ("Enhancers", name(&enhancers.join(", "))),
        (
            "Failing enhancer",
            name(unit.enhancement.failing_enhancer.as_deref().unwrap_or_default()),
        ),
    ];
    // A pod that holds a part of a core has one entry, and was never resized.
    pairs.extend(run.allocations.iter().filter(|_| run.allocations.len() > 1).map(|part| {
        let held = format::allocation(part.held.nodes, part.held.cores(), part.held.gpus, 0);
        ("Resized", html! { (held) " for " (format::duration(part.seconds)) })
    }));
    let part = |title: &str, id: &str, is_empty: bool, table: Markup| {
        html! {
            @if !is_empty {
                details open[id != "slots" || visit.has_any("slots.")] { summary { (title) } (table) }
            }
        }
    };
    let body = html! {
        p.about {
            "In each quarter hour, the job's IT energy times the PUE is its energy. "
            "That times the grid's intensity is its emissions, and times the price is its cost."
        }
        (facts(pairs))
        (part("Charges", "charges", unit.charges.is_empty(), charges(visit, unit)?))
        (part("Factors, weighted by the job's energy", "factors", unit.factors.is_empty(), factors(visit, unit)?))
        (part("Nodes", "nodes", run.nodes.is_empty(), nodes(visit, run)?))
        (part("Each quarter hour", "slots", run.slots.is_empty(), slots(visit, run)?))
    };
    Ok(card("How the figures were worked out", body))
}

fn factor(factor: Option<&Factor>) -> Cell {
    let is_provisional = factor.is_some_and(|factor| factor.status != Status::Final);
    let figure = Figure::new(factor.map(|it| it.value), format::factor);
    figure.with(Doubts::provisional_if(is_provisional)).into()
}

fn charges(visit: &Visit, unit: &Unit) -> Result<Markup> {
    let columns = vec![
        Column::text("item", "Item"),
        Column::text("rule", "Rule").minor(),
        Column::number("quantity", "Quantity"),
        Column::number("rate", "Rate").minor(),
        Column::number("amount", "Amount"),
    ];
    Table::new(visit, "charges", "Charges", columns, "")?.of_all(unit.charges.iter().map(
        |charge| {
            let (reason, [item, rule, quantity, rate]) =
                (&charge.reason, text::cells(&charge.reason));
            vec![
                Cell::text(&item),
                Cell::text(&rule),
                Figure::new(Some(reason.quantity), |_| format::grouped(&quantity)).into(),
                reason.rate.map_or_else(Cell::blank, |it| Figure::new(Some(it), |_| rate).into()),
                Figure::money(charge.amount, Some(reason.currency.code())).into(),
            ]
        },
    ))
}

fn factors(visit: &Visit, unit: &Unit) -> Result<Markup> {
    let columns = vec![
        Column::text("factor", "Factor"),
        Column::number("mean", "Mean"),
        Column::text("provider", "Provider").minor(),
        Column::text("origin", "From"),
    ];
    Table::new(visit, "factors", "Factors", columns, "factor")?.of_all(unit.factors.iter().map(
        |it| {
            let title = match it.kind {
                Kind::Pue => "PUE".to_owned(),
                Kind::Carbon => "Carbon intensity, g/kWh".to_owned(),
                Kind::Price => format!("Price, {}/kWh", it.currency),
                Kind::MarketCarbon => "Supply contract, g/kWh".to_owned(),
                Kind::MarginalCarbon => "Marginal intensity, g/kWh".to_owned(),
            };
            vec![
                Cell::text(&title),
                factor(Some(it)),
                Cell::text(&it.provider),
                Cell::text(&it.origin),
            ]
        },
    ))
}

fn nodes(visit: &Visit, run: &Explanation) -> Result<Markup> {
    let columns = vec![
        Column::text("node", "Node"),
        Column::number("it_energy_kwh", "IT energy"),
        Column::text("meters", "By meter"),
        Column::number("counted_seconds", "Counted for").minor(),
        Column::number("unscraped_seconds", "Not scraped for").minor(),
    ];
    Table::new(visit, "nodes", "Nodes", columns, "")?.of_all(run.nodes.iter().map(|node| {
        let meters = node.it_energy_kwh.iter();
        let any = |is: fn(Source) -> bool| meters.clone().any(|(it, _)| it.parse().is_ok_and(is));
        let doubts = Doubts {
            is_modelled: any(Source::is_estimate),
            is_indirect: any(Source::is_sampled),
            is_partial: false,
            is_provisional: !node.is_final,
        };
        let parts = meters.map(|(meter, &kwh)| format!("{meter} {}", format::energy(kwh)));
        vec![
            Cell::text(&node.hostname),
            Figure::energy(node.it_energy_kwh.values().copied().reduce(|a, b| a + b))
                .with(doubts)
                .into(),
            Cell::text(&Vec::from_iter(parts).join(" + ")),
            Figure::duration(Some(node.accounted_seconds)).into(),
            Figure::duration(Some(node.scrape_gap_seconds)).into(),
        ]
    }))
}

fn slots(visit: &Visit, run: &Explanation) -> Result<Markup> {
    let columns = vec![
        Column::text("time", "From"),
        Column::number("host_it_kwh", "Host"),
        Column::number("gpu_it_kwh", "GPUs"),
        Column::number("pue", "PUE"),
        Column::number("energy_kwh", "Energy"),
        Column::number("intensity_gms_per_kwh", "g/kWh"),
        Column::number("emissions_gms", "CO₂e"),
        Column::number("price_per_kwh", "Price/kWh"),
        Column::number("electricity_cost", "Electricity"),
    ];
    let [doubts, of_gpus] =
        [Component::Host, Component::Gpu].map(|it| Doubts::of_component(&run.unit, it));
    Table::new(visit, "slots", "Quarter hours", columns, "")?.of_all(run.slots.iter().map(|slot| {
        let first = |kind| slot.factors.iter().find(|factor| factor.kind == kind);
        let by = |kind| Doubts {
            is_provisional: first(kind).is_some_and(|it| it.status != Status::Final),
            ..doubts
        };
        let currency = first(Kind::Price).map(|price| price.currency.as_str());
        vec![
            Cell::time(visit, slot.start_ts, "%a %-d %b, %H:%M"),
            Figure::energy(Some(slot.host_it_kwh)).with(doubts).into(),
            Figure::energy(Some(slot.gpu_it_kwh)).with(of_gpus).into(),
            factor(first(Kind::Pue)),
            Figure::energy(Some(slot.energy_kwh)).with(doubts).into(),
            factor(first(Kind::Carbon)),
            Figure::emissions(slot.emissions_gms).with(by(Kind::Carbon)).into(),
            factor(first(Kind::Price)),
            Figure::money(slot.electricity_cost, currency).with(by(Kind::Price)).into(),
        ]
    }))
}
