//! Monthly statements: the list, and one as a document to print.

use anyhow::{Context, Result};
use jiff::civil::Date;
use maud::{Markup, html};

use super::figures::{Doubts, Figure, tile};
use super::layout::{NotFound, Page, Section, card, empty, facts, heading, name};
use super::table::{Cell, Column, Table};
use super::visit::Visit;
use crate::queries::BadRequest;
use crate::statements::{self, Line, Month, Statement, Total, Wanted, text};
use crate::tariffs::Item;
use crate::text::format::grouped;

async fn find(visit: &Visit) -> Result<Vec<Statement>> {
    let month = visit.parse("month", "a month such as 2026-01")?;
    let wanted = Wanted {
        number: visit.parse("number", "a statement's number")?,
        month,
        project: visit.get("project").map(Into::into),
        site: visit.get("site").map(Into::into),
        with_drafts: month.is_some(),
    };
    let found = visit.pages.api.statements.find(&visit.viewer, wanted).await?;
    Ok(found.into_iter().map(|shown| shown.statement).collect())
}

pub async fn all(visit: &Visit) -> Result<Page> {
    let mut found = find(visit).await?;
    found.sort_by_key(|statement| std::cmp::Reverse(statement.month));
    let present = Month::containing(visit.now.as_millisecond(), visit.zone());
    let so_far = visit.changed(&[("month", &present.to_string())]);
    let controls = html! {
        div.period {
            nav.segments aria-label="Month" {
                a href=(visit.changed(&[("month", "")])) aria-current=[visit.get("month").is_none().then_some("true")] { "Closed months" }
                a href=(so_far) aria-current=[(visit.get("month") == Some(&present.to_string())).then_some("true")] { "This month so far" }
            }
            form.fields action=(visit.link("/statements", &[])) {
                (visit.hidden_fields(&["month"]))
                label { span { "Month" } input type="month" name="month" placeholder="2026-01" value=[visit.get("month")]; }
                button { "Show" }
            }
        }
    };
    let about = html! {
        @if let Some(project) = visit.get("project") { "The monthly bills of " (name(project)) }
        @else { "A bill for each project and month" }
    };
    let body = html! {
        (heading("Statements", about, controls))
        @if found.is_empty() {
            (card("Statements", empty("There is no statement that you may see here.", html! {
                @if visit.get("month").is_some() {
                    "No job of your projects is billed in that month. Choose another, or see the "
                    a href=(visit.changed(&[("month", "")])) { "closed months" } "."
                } @else {
                    @if visit.viewer.is_admin() { code { "joulebook close" } " makes a month's statements. " }
                    @else { "A project's members see its statement once the operators have closed the month. " }
                    "Until then, see " a href=(so_far) { "this month so far" } "."
                }
            })))
        } @else {
            (card(if visit.get("month").is_some() { "The month's statements" } else { "Closed months" }, list(visit, &found)?))
        }
    };
    Ok(Page::new("Statements", Section::Statements, body))
}

fn list(visit: &Visit, all: &[Statement]) -> Result<Markup> {
    let columns = vec![
        Column::text("project", "Project"),
        Column::text("month", "Month"),
        Column::number("number", "Number").minor(),
        Column::text("site", "Site").minor(),
        Column::number("jobs", "Jobs").minor(),
        Column::number("energy_kwh", "Energy").minor(),
        Column::number("emissions_gms", "CO₂e").minor(),
        Column::number("total", "Total"),
    ];
    let mut table = Table::new(visit, "statements", "Statements", columns, "")?;
    table.page_size = 25;
    table.of_all(all.iter().map(|it| {
        let month = it.month.to_string();
        let target = match it.number {
            Some(number) => visit.link("/statement", &[("number", &number.to_string())]),
            None => visit.link(
                "/statement",
                &[("month", &month), ("project", &it.project), ("site", &it.site)],
            ),
        };
        let draft = || Cell::new("draft", html! { span.badge.doubt { "draft" } });
        let total = match &it.totals[..] {
            [total] => amount(&total.amount, total.currency.code())
                .with(Doubts::provisional_if(it.number.is_none()))
                .into(),
            totals => Cell::text(&text::amounts(totals)),
        };
        vec![
            Cell::link(text::project(it), &target),
            Cell::new(&month, html! { (in_words(it.month)) }),
            it.number.map_or_else(draft, |number| Figure::count(number.unsigned_abs()).into()),
            Cell::text(&it.site),
            Figure::count(it.runs).into(),
            Figure::energy(it.energy_kwh).with(doubts(it)).into(),
            emissions(it).into(),
            total,
        ]
    }))
}

pub async fn one(visit: &Visit) -> Result<Page> {
    visit
        .get("number")
        .or(visit.get("month"))
        .context(BadRequest("Choose a statement under Statements.".into()))?;
    // A link cannot name the empty project.
    let is_meant = |it: &Statement| {
        visit.get("number").is_some() || it.project == visit.get("project").unwrap_or_default()
    };
    let found = find(visit).await?.into_iter().find(is_meant);
    let it = found.ok_or(NotFound(
        "There is no such statement that you may see. Choose one under Statements.".into(),
    ))?;
    let (project, month) = (text::project(&it), in_words(it.month));
    let kind =
        it.number.map_or("Draft statement".to_owned(), |number| format!("Statement {number}"));
    let closed = match (&it.closed_at, it.forced) {
        (None, _) => "Not yet: these figures may change".to_owned(),
        (Some(time), false) => moment(time),
        (Some(time), true) => format!("{}, before all its figures were final", moment(time)),
    };
    if visit.get("export") == Some("lines") {
        export(visit, &it)?;
    }
    let body = html! {
        p.actions.screen {
            a href=(visit.link("/statements", &[])) { "← All statements" }
            a.button href=(visit.changed(&[("export", "lines")])) download { "Export CSV" }
            button #print .primary type="button" hidden { "Print" }
        }
        article.card.document {
            (heading(html! { (name(project)) ", " (month) }, &kind, html! {
                p.due { span { "Total" } @if it.number.is_none() { " so far" } strong { (amounts(&it.totals)) } }
            }))
            (facts([
                ("Site", name(&it.site)),
                ("From", name(&moment(&it.period_start))),
                ("Until", name(&moment(&it.period_end))),
                ("Closed", name(&closed)),
            ]))
            dl.tiles {
                (tile("Jobs", Figure::count(it.runs), ""))
                (tile("Energy", Figure::energy(it.energy_kwh).with(doubts(&it)), "with the building's overhead"))
                (tile("Emissions, CO₂e", emissions(&it), html! {
                    @if !it.emissions_providers.is_empty() { "by " (name(&it.emissions_providers.join(", "))) }
                }))
            }
            (lines("Charges", &it, &it.lines))
            @if !it.not_charged.is_empty() { (lines("Electricity that is not charged", &it, &it.not_charged)) }
            @if !it.price_providers.is_empty() {
                p.about { "Price of electricity: " (name(&it.price_providers.join(", "))) }
            }
            @if !it.notes.is_empty() {
                h2 { "Notes" }
                ul.notes { @for note in &it.notes { li { (text::note(note)) "." } } }
            }
            @if emissions(&it).doubts != Doubts::default() { (super::figures::legend()) }
        }
    };
    Ok(Page::new(&format!("{kind}: {project}, {month}"), Section::Statements, body))
}

/// A document's lines are all shown, in their own order.
fn lines(title: &str, statement: &Statement, lines: &[Line]) -> Markup {
    html! {
        h2 { (title) }
        div.scroll role="group" aria-label=(title) tabindex="0" {
            table {
                thead { tr {
                    th scope="col" { "Item" }
                    @for title in ["Quantity", "Rate", "Amount"] { th.number scope="col" { (title) } }
                } }
                tbody {
                    @for line in lines {
                        @let [item, rule, quantity, rate] = text::cells(&line.reason);
                        tr {
                            td.item {
                                span.sentence { (item) }
                                @if line.adjustment || line.month != statement.month {
                                    " " span.badge.doubt { "adjustment for " (in_words(line.month)) }
                                }
                                small { (name(&rule)) ", on " (name(&line.cluster_id)) }
                            }
                            td.number { (grouped(&quantity)) }
                            td.number { @if line.reason.rate.is_some() { (rate) } }
                            td.number { (amount(&line.amount, line.reason.currency.code())) }
                        }
                    }
                }
                tfoot { tr { th scope="row" colspan="3" { "Total" } td.number { (amounts(&statements::totals(lines))) } } }
            }
        }
    }
}

fn export(visit: &Visit, statement: &Statement) -> Result<Markup> {
    let keys = "statement project month cluster item rule quantity unit rate amount currency kind"
        .split(' ');
    let columns = keys.map(|key| Column::text(key, key)).collect();
    let label = statement.number.map_or("draft".to_owned(), |number| number.to_string());
    let all = statement
        .lines
        .iter()
        .map(|line| (line, if line.adjustment { "adjustment" } else { "charge" }));
    let all = all.chain(statement.not_charged.iter().map(|line| (line, "not charged")));
    Table::new(visit, "lines", "Lines", columns, "")?.of_all(all.map(|(line, kind)| {
        let (reason, [item, rule, ..]) = (&line.reason, text::cells(&line.reason));
        let number = |value| Cell::from(Figure::new(value, |_| String::new()));
        let texts =
            [&label, &statement.project, &line.month.to_string(), &line.cluster_id, &item, &rule]
                .map(|it| Cell::text(it));
        let rest = [
            number(Some(reason.quantity)),
            Cell::text(&reason.unit),
            number(reason.rate),
            number(line.amount.parse().ok()),
            Cell::text(reason.currency.code()),
            Cell::text(kind),
        ];
        texts.into_iter().chain(rest).collect()
    }))
}

fn doubts(statement: &Statement) -> Doubts {
    let has = |item| statement.notes.iter().any(|note| note.item == item);
    Doubts {
        is_modelled: has(Item::EstimatedEnergy),
        is_partial: has(Item::PartialEnergy) || has(Item::NoEnergy),
        is_indirect: statement.notes.iter().any(|note| note.item.is_indirect()),
        is_provisional: statement.number.is_none(),
    }
}

fn emissions(statement: &Statement) -> Figure {
    let mut doubts = doubts(statement);
    doubts.is_partial |= statement.notes.iter().any(|note| note.item == Item::NoIntensity);
    Figure::emissions(statement.emissions_gms).with(doubts)
}

/// With the very digits of the bill.
fn amount(decimal: &str, currency: &str) -> Figure {
    Figure::new(decimal.parse().ok(), |_| format!("{} {currency}", grouped(decimal)))
        .in_currency(Some(currency))
}

fn amounts(totals: &[Total]) -> Markup {
    html! {
        @if totals.is_empty() { (text::amounts(totals)) }
        @for (index, total) in totals.iter().enumerate() {
            @if index > 0 { " and " }
            (amount(&total.amount, total.currency.code()))
        }
    }
}

fn in_words(month: Month) -> String {
    let first = format!("{month}-01").parse::<Date>();
    first.map_or_else(|_| month.to_string(), |day| day.strftime("%B %Y").to_string())
}

/// A statement's times are frozen text, by its site's clocks.
fn moment(text: &str) -> String {
    let time = text.parse::<jiff::civil::DateTime>();
    time.map_or_else(|_| text.to_owned(), |time| time.strftime("%-d %B %Y, %H:%M").to_string())
}
