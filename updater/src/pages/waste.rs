//! Who wasted the most, for admins. Jobs are ranked only on request, since that takes longer.

use anyhow::Result;
use maud::{Markup, html};
use rusqlite::Connection;

use super::figures::{Doubts, Figure};
use super::layout::{Page, Section, card, empty, heading, name};
use super::reports::{self, Reports};
use super::table::{Cell, Column, Table};
use super::visit::Visit;
use super::{cluster, jobs};
use crate::queries::usage::{self, By, Rank, Row};

const WASTEFUL_JOBS: usize = 200;
/// Each with its parameter, its column's title, and its table's id and title.
const GROUPS: [(By, [&str; 4]); 2] = [
    (By::User, ["user", "User", "users", "By user"]),
    (By::Project, ["project", "Project", "projects", "By project"]),
];

pub fn page(visit: &Visit, db: &Connection) -> Result<Page> {
    visit.viewer.require_admin()?;
    let reports = Reports::new(visit, db)?;
    let body = html! {
        (heading("Waste", reports.period.words(), reports.controls()?))
        (cluster::tabs(visit))
        @if visit.get("of") == Some("jobs") { (of_jobs(visit, db, &reports)?) }
        @else { (of_groups(visit, &reports)?) }
    };
    Ok(Page::new("Waste", Section::Cluster, body))
}

fn of_groups(visit: &Visit, reports: &Reports) -> Result<Markup> {
    let mut cards = Vec::new();
    for (by, [parameter, column, id, title]) in GROUPS {
        let names = |row: &Row| {
            vec![match row.username.as_deref().or(row.project.as_deref()).unwrap_or_default() {
                "" => Cell::new("", html! { "(none)" }),
                it => Cell::link(it, &visit.onward("/waste", &[("of", "jobs"), (parameter, it)])),
            }]
        };
        let (columns, rows) = (vec![Column::text(parameter, column)], reports.rows(&[by])?);
        cards.extend(table(visit, (id, title), columns, rows, names)?.map(|it| card(title, it)));
    }
    Ok(html! {
        @if cards.is_empty() { (card("By user", none())) } @else {
            p.about {
                "Wasted is the energy of cores and GPUs that jobs held and did not use. A name leads to its jobs. "
                a href=(visit.onward("/waste", &[("of", "jobs")])) { "Rank everyone's jobs" } ", which takes longer."
            }
            @for card in cards { (card) }
        }
    })
}

fn of_jobs(visit: &Visit, db: &Connection, reports: &Reports) -> Result<Markup> {
    let (title, mut question) = ("The most wasteful jobs", reports.question.clone());
    let chosen = GROUPS.map(|(by, [parameter, ..])| Some((by, visit.get(parameter)?.to_owned())));
    question.only.extend(chosen.iter().flatten().cloned());
    let report = usage::top_jobs(db, &visit.viewer, &question, Rank::Waste, WASTEFUL_JOBS)?;
    let columns = vec![
        Column::text("job", "Job"),
        Column::text("user", "User"),
        Column::text("project", "Project").minor(),
    ];
    let names = |row: &Row| {
        let [id, name, user, project, cluster] =
            [&row.uuid, &row.name, &row.username, &row.project, &row.cluster_id]
                .map(|text| text.as_deref().unwrap_or_default());
        let target = jobs::link(visit, id, cluster, row.started_at_ts.unwrap_or_default());
        vec![
            jobs::title(row.display_id.as_deref().unwrap_or(id), name, &target),
            Cell::text(user),
            Cell::text(project),
        ]
    };
    let body = html! {
        p.about {
            @for (by, text) in chosen.iter().flatten() { "Of the " (by.to_string()) " " strong { (name(text)) } ". " }
            "At most " (WASTEFUL_JOBS) ", each with its part inside the period. "
            a href=(visit.onward("/waste", &[])) { "Back to users and projects" } "."
        }
        @if report.lacks_expired_runs { (jobs::expired()) }
        (table(visit, ("waste", title), columns, report.rows, names)?.unwrap_or_else(none))
    };
    Ok(card(title, body))
}

fn none() -> Markup {
    let next =
        "Choose a longer period above. Waste is known for jobs whose nodes run the exporter.";
    empty("No waste is known in this period.", next)
}

/// Of the rows whose waste is known, if any. `names` fills the first `columns`.
fn table(
    visit: &Visit,
    (id, title): (&'static str, &str),
    mut columns: Vec<Column>,
    mut rows: Vec<Row>,
    names: impl Fn(&Row) -> Vec<Cell>,
) -> Result<Option<Markup>> {
    rows.retain(|row| row.wasted_kwh.is_some());
    let Some(largest) = rows.iter().filter_map(|row| row.wasted_kwh).reduce(f64::max) else {
        return Ok(None);
    };
    columns.extend([
        Column::number("wasted_kwh", "Wasted"),
        Column::number("wasted_percent", "Share").minor(),
        Column::number("energy_kwh", "Energy").minor(),
        Column::number("cpu_percent", "CPU use").minor(),
        Column::number("memory_percent", "Memory use").minor(),
        Column::number("gpu_percent", "GPU use").minor(),
    ]);
    let cells = |row: &Row| {
        let (mut cells, wasted) = (names(row), Figure::energy(row.wasted_kwh));
        cells.extend([
            Cell::from(wasted.with(Doubts::of_sum(row))).measured_against(largest),
            Figure::percent(row.wasted_percent).into(),
            reports::energy(row).into(),
            Figure::percent(row.cpu_usage).into(),
            Figure::percent(row.memory_usage).into(),
            reports::gpu_use(row),
        ]);
        cells
    };
    Table::new(visit, id, title, columns, "-wasted_kwh")?.of_all(rows.iter().map(cells)).map(Some)
}
