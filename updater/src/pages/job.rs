//! One job: its receipt.

use anyhow::{Context, Result};
use joulebook_common::source::Component;
use maud::{Markup, Render, html};

use super::chart::{self, Chart, Role, Series};
use super::figures::{self, Doubts, Figure, bar, gauge, tile};
use super::layout::{NotFound, Page, Section, card, empty, facts, heading, name};
use super::reports::CARBON;
use super::visit::Visit;
use super::{jobs, working};
use crate::accounting::MINUTE;
use crate::queries::receipt::{PowerPoint, Receipt, Topic};
use crate::queries::{BadRequest, Basis, Billed, Unit};
use crate::store::factors::{Kind, Status};
use crate::text::format;

const MOMENT: &str = "%a %-d %b %Y, %H:%M:%S";

pub async fn page(visit: &Visit) -> Result<Page> {
    let id = visit.get("id").context(BadRequest("Give a job's id in the field above.".into()))?;
    let cluster = visit.get("on").or(visit.get("cluster"));
    let start = visit.parse::<i64>("start", "a time in milliseconds")?;
    let runs = visit.pages.api.receipts.of(&visit.viewer, id.trim(), cluster, visit.zone()).await?;
    // Ids are reused, so another run must not stand in for the one that a link names.
    let is_meant = |run: &&Receipt| start.is_none_or(|it| it == run.working.unit.started_at_ts);
    let receipt = runs.iter().rfind(is_meant).ok_or_else(|| {
        NotFound(match runs.is_empty() {
            true => format!("There is no job “{id}” that you may see. Check the id. A job shows once it has started."),
            false => format!("The run that this link names is not in the books. To see other runs of job “{id}”, give that id in the field above."),
        })
    })?;
    let unit = &receipt.working.unit;
    let id = unit.shown_id();
    let title = html! {
        @if unit.name.is_empty() { "Job " (name(id)) } @else { (name(&unit.name)) }
    };
    let about = html! {
        "Job " (name(id)) " of " (name(&unit.username)) " on " (name(&unit.cluster_id))
        @if !unit.project.is_empty() {
            ", in " a href=(visit.link("/project", &[("name", &unit.project)])) { (name(&unit.project)) }
        }
    };
    let body = html! {
        (heading(title, about, badges(receipt)))
        @if runs.len() > 1 { (other_runs(visit, &runs, unit)) }
        @for remark in &receipt.remarks { p.callout { (name(remark)) } }
        (tiles(visit, unit))
        (card("IT power, against the grid's carbon intensity and price", power(visit, receipt)?))
        div.thirds {
            (card("Efficiency", efficiency(receipt)))
            (card("Advice", advice(receipt)))
            (card("In the day's cleanest hours", cleanest(visit, receipt)))
        }
        (card("The job", record(visit, receipt)))
        (working::cards(visit, &receipt.working)?)
    };
    let section =
        if unit.username == visit.viewer.name() { Section::Jobs } else { Section::Projects };
    Ok(Page::new(&format!("Job {id} {}", unit.name), section, body))
}

fn badges(receipt: &Receipt) -> Markup {
    let unit = &receipt.working.unit;
    let doubts = Doubts::of_priced_run(unit);
    html! {
        p.badges {
            (figures::state(&unit.state))
            @match unit.basis {
                None => span.badge.doubt { "no readings" },
                Some(Basis::Measured) if !doubts.is_partial => span.badge { "measured" },
                Some(Basis::Measured) => {},
                Some(basis) => span.badge.doubt { "≈ " (basis.to_string()) },
            }
            @if doubts.is_partial && unit.basis.is_some() {
                span.badge.doubt { "≥ readings for " (format::coverage(unit.coverage)) " of its time" }
            }
            @if doubts.is_provisional { span.badge.doubt { "* provisional" } }
            @if receipt.live { span.badge.live { "read just now" } }
            @if unit.runaway { span.badge.warn { "no node holds it" } }
        }
    }
}

fn other_runs(visit: &Visit, runs: &[Receipt], shown: &Unit) -> Markup {
    html! {
        nav.tabs aria-label="Runs with this id" {
            @for unit in runs.iter().map(|run| &run.working.unit) {
                a href=(jobs::link(visit, &unit.uuid, &unit.cluster_id, unit.started_at_ts))
                    aria-current=[std::ptr::eq(unit, shown).then_some("page")] {
                    "Run of " (visit.time(unit.started_at_ts, "%-d %b %Y, %H:%M"))
                    @if unit.cluster_id != shown.cluster_id { " on " (name(&unit.cluster_id)) }
                }
            }
        }
    }
}

fn tiles(visit: &Visit, unit: &Unit) -> Markup {
    let (priced, footprint) = (Doubts::of_priced_run(unit), &unit.footprint);
    let cost = |name| Figure::money(unit.metric("total_cost", name), unit.currency.as_deref());
    let billed = unit.billed().map(|Billed { amount, has_electricity }| {
        let doubts = if has_electricity { priced } else { Doubts::provisional_if(!unit.settled) };
        let amount = Figure::money(Some(amount), unit.currency.as_deref()).with(doubts);
        html! { @if has_electricity { "Billed, with the tariff: " } @else { "Not billed. The tariff bills " } (amount) }
    });
    html! {
        dl.tiles {
            (tile("Energy", Figure::energy(unit.energy_kwh()).with(Doubts::of_run(unit)), html! {
                @if let Some(kwh) = footprint.overhead_kwh { "with " (format::energy(kwh)) " of overhead" }
            }))
            (tile("Emissions, CO₂e", Figure::emissions(unit.emissions_gms).with(priced), html! {
                @if let Some(grams) = footprint.mean_intensity_gms_per_kwh { "at a mean of " (format::number(grams)) " g/kWh" }
            }))
            (tile("Electricity", cost("electricity").with(priced), billed.unwrap_or_default()))
            (tile(
                if unit.ended_at_ts.is_some() { "Ran for" } else { "Running for" },
                Figure::duration(unit.metric("total_time_seconds", "walltime")),
                visit.time(unit.started_at_ts, "from %a %-d %b, %H:%M"),
            ))
        }
    }
}

fn power(visit: &Visit, receipt: &Receipt) -> Result<Markup> {
    let (unit, steps) = (&receipt.working.unit, &receipt.power);
    let Some(last) = steps.last() else {
        let next = "Readings come with the next update. If none do, ask the operators whether its nodes are measured.";
        return Ok(empty("No power is known for this job.", next));
    };
    let edges = steps.iter().map(|at| at.start_ts).chain([last.end_ts]).collect();
    let (divisor, watts) = chart::scale(
        steps.iter().filter_map(PowerPoint::watts).fold(0.0, f64::max),
        &["W", "kW", "MW"],
    );
    let amount = |name, component, part: fn(&PowerPoint) -> Option<f64>| {
        let doubts = Doubts::of_component(unit, component);
        let points = steps.iter().map(|at| (part(at).map(|it| it / divisor), doubts));
        Series::new(name, watts, Role::Amount, points)
    };
    let rate = |name, unit: &str, role, part: fn(&PowerPoint) -> Option<f64>| {
        let kind = if name == CARBON { Kind::Carbon } else { Kind::Price };
        let factors = &receipt.working.unit.factors;
        let is_awaited = factors.iter().any(|it| it.kind == kind && it.status != Status::Final);
        let point =
            |at: &PowerPoint| (part(at), Doubts::provisional_if(is_awaited && at.provisional));
        Series::new(name, unit, role, steps.iter().map(point))
    };
    let price = format!("{}/kWh", unit.currency_code());
    let mut series = vec![
        amount(("host", "Host"), Component::Host, |at| at.host_watts),
        rate(CARBON, "g/kWh", Role::Rate, |at| at.intensity_gms_per_kwh),
        rate(("price", "Price"), &price, Role::Beneath, |at| at.price_per_kwh),
    ];
    if steps.iter().any(|at| at.gpu_watts > Some(0.0)) {
        series.insert(1, amount(("gpu", "GPUs"), Component::Gpu, |at| at.gpu_watts));
    }
    let is_fine = steps.iter().all(|at| at.end_ts - at.start_ts < 2 * MINUTE);
    let pattern = if is_fine { "%-d %b, %H:%M:%S" } else { "%a %-d %b, %H:%M" };
    let description = "The job's IT power, the grid's carbon intensity and the price".to_owned();
    Chart { id: "power", description, edges, pattern, has_bars: false, series }.render(visit)
}

fn efficiency(receipt: &Receipt) -> Markup {
    let is_running = receipt.working.unit.ended_at_ts.is_none();
    let is_rising = |topic| is_running && matches!(topic, Topic::Memory | Topic::Time);
    html! {
        @if receipt.efficiency.lines().next().is_none() {
            p.about { "No node has measured what this job used." }
        } @else {
            dl.gauges {
                @for (topic, title, share, words) in receipt.efficiency.lines() {
                    (gauge(title, Some(share.percent()), &words, is_rising(topic)))
                }
            }
        }
    }
}

fn advice(receipt: &Receipt) -> Markup {
    html! {
        @if receipt.advice.is_empty() {
            p.about { "There is nothing to suggest for this job." }
        } @else {
            ul.advice {
                @for advice in &receipt.advice { li { p { (advice.finding) } p { strong { (advice.action) } } } }
            }
        }
    }
}

fn cleanest(visit: &Visit, receipt: &Receipt) -> Markup {
    let unit = &receipt.working.unit;
    let Some((best, actual)) = receipt.cleanest.as_ref().zip(unit.emissions_gms) else {
        return html! {
            p.about { "This is worked out for a job that fits into the day it started on, once that day's carbon intensities are known and if they differ." }
        };
    };
    let doubts = Doubts::of_priced_run(unit);
    let percent = |grams: f64| if actual > 0.0 { 100.0 * grams / actual } else { 0.0 };
    let hours =
        format!("{} to {}", visit.time(best.start_ts, "%H:%M"), visit.time(best.end_ts, "%H:%M"));
    let is_cleaner = percent(best.saving_gms) >= 0.5;
    let cleaner = is_cleaner.then_some((&*hours, best.emissions_gms, true));
    html! {
        dl.gauges {
            @for (title, grams, is_best) in [("As it ran", actual, false)].into_iter().chain(cleaner) {
                div.gauge.actual[!is_best] {
                    dt { (title) }
                    dd.share { (Figure::emissions(Some(grams)).with(doubts)) }
                    dd.picture { (bar(percent(grams))) }
                }
            }
        }
        p.callout {
            @if !is_cleaner {
                "No stretch of the day it started on is known to have been cleaner."
            } @else {
                "Started at " (visit.time(best.start_ts, "%H:%M on %A")) ", it would have emitted "
                strong { (format::emissions(best.saving_gms)) " (" (format::percent(percent(best.saving_gms))) ") less" } "."
            }
        }
    }
}

fn record(visit: &Visit, receipt: &Receipt) -> Markup {
    let (unit, suspended) = (&receipt.working.unit, receipt.working.suspended_seconds);
    let (held, tags, footprint) = (&unit.allocation, &unit.tags, &unit.footprint);
    let time =
        |time: Option<i64>| html! { @if let Some(time) = time { (visit.time(time, MOMENT)) } };
    let known =
        |figure: Figure| if figure.value.is_some() { figure.render() } else { Markup::default() };
    let count = |count: f64| known(Figure::new((count > 0.0).then_some(count), format::number));
    let mut pairs = vec![
        ("Submitted", time(unit.created_at_ts)),
        ("Started", time(Some(unit.started_at_ts))),
        ("Ended", time(unit.ended_at_ts)),
        ("Suspended for", known(Figure::duration(Some(suspended).filter(|&time| time > 0.0)))),
        ("State", name(&unit.state)),
        ("Exit code", name(unit.ended_at_ts.map_or("", |_| &tags.exit_code))),
        ("Partition", name(&tags.partition)),
        ("QOS", name(&tags.qos)),
        ("Nodes", name(&tags.nodelist)),
        ("Cores", count(held.cores())),
        ("GPUs", count(held.gpus.into())),
        ("Memory", known(Figure::new((held.mem > 0).then_some(held.mem as f64), format::bytes))),
        ("Folder", name(&tags.workdir)),
        ("Embodied CO₂e", known(Figure::emissions(footprint.embodied_gms))),
        ("Market-based CO₂e", known(Figure::emissions(footprint.market_based_emissions_gms))),
    ];
    for (column, value) in &unit.enhancement.custom {
        pairs.push((column, name(&value.as_str().map_or_else(|| value.to_string(), Into::into))));
    }
    let titles = Vec::from_iter(unit.per.keys().map(|metric| format!("For one of {metric}")));
    for (title, per) in titles.iter().zip(unit.per.values()) {
        let cost = Figure::money(per.electricity_cost, unit.currency.as_deref());
        let figures = [Figure::energy(per.energy_kwh), Figure::emissions(per.emissions_gms), cost];
        let [energy, emissions, cost] = figures.map(|it| it.with(Doubts::of_priced_run(unit)));
        pairs.push((title, html! { (energy) ", " (emissions) ", " (cost) }));
    }
    facts(pairs)
}
