//! Lists of jobs: the visitor's own, and all that they may see.

use anyhow::{Context, Result};
use axum::response::Response;
use maud::{Markup, html};
use rusqlite::Connection;

use super::figures::{self, Doubts, Figure};
use super::layout::{Page, Section, card, choice, empty, heading, name};
use super::period::Period;
use super::reports::Reports;
use super::table::{self, Cell, Column, Table};
use super::visit::Visit;
use crate::accounting::{DAY, SECOND, Window};
use crate::queries::usage::By;
use crate::queries::{BadRequest, Filter, Listing, Paging, Unit, When};
use crate::text::format::{self, harmless};

pub const TABLE: &str = "jobs";
const PAGE: usize = 25;
const USUAL_ORDER: &str = "-ended_at";
const STATES: [&str; 7] =
    ["RUNNING", "COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "OUT_OF_MEMORY", "NODE_FAIL"];
/// Each has the same name in the API.
const FILTERS: [&str; 5] = ["name", "user", "project", "partition", "state"];

pub fn mine(visit: &Visit, db: &Connection) -> Result<Page> {
    let mut reports = Reports::new(visit, db)?;
    reports.question.is_own_only = true;
    let list = List { visit, period: &reports.period, is_own_only: true };
    let body = html! {
        (heading("My jobs", reports.period.words(), reports.controls()?))
        (reports.overview()?.unwrap_or_default())
        (list.card(db, &reports)?)
    };
    Ok(Page::new("My jobs", Section::Jobs, body))
}

pub fn all(visit: &Visit, db: &Connection) -> Result<Page> {
    let reports = Reports::new(visit, db)?;
    let list = List { visit, period: &reports.period, is_own_only: false };
    let (about, section) = match visit.viewer.is_admin() {
        true => ("Everyone's", Section::Cluster),
        false => ("Yours, and those of the projects that you coordinate", Section::Projects),
    };
    let body = html! {
        (heading("All jobs", format!("{about}, {}", reports.period.words()), reports.controls()?))
        (super::cluster::tabs(visit))
        (list.card(db, &reports)?)
    };
    Ok(Page::new("All jobs", section, body))
}

/// All pages of a list, streamed by the API.
pub async fn export(visit: &Visit) -> Result<Response> {
    let period = Period::of(visit)?;
    let list = List { visit, period: &period, is_own_only: visit.path == "/" };
    let (table, Window { start, end }) = (list.table()?, period.window);
    let query = {
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(FILTERS.into_iter().filter_map(|name| Some((name, visit.get(name)?))));
        query.extend_pairs(period.has_today().then_some(("running", "")));
        query.extend_pairs([
            ("cluster_id", visit.get("cluster").unwrap_or_default()),
            ("scope", if list.is_own_only { "own" } else { "all" }),
            ("from", &(start / SECOND).to_string()),
            ("to", &(end / SECOND - 1).to_string()),
            ("sort", table.order.trim_start_matches('-')),
            ("order", if table.is_descending() { "desc" } else { "asc" }),
            ("format", "csv"),
        ]);
        query.finish()
    };
    let csv = visit.pages.api.answer_for(visit.viewer.clone(), "/units", &query).await?;
    Ok(table::download(TABLE, csv))
}

/// To a run's page.
pub fn link(visit: &Visit, id: &str, cluster: &str, start: i64) -> String {
    visit.link("/job", &[("id", id), ("on", cluster), ("start", &start.to_string())])
}

/// A run's id above its name.
pub fn title(id: &str, job_name: &str, target: &str) -> Cell {
    let shown = html! { a.job href=(target) title=(harmless(job_name)) { span.name { (name(job_name)) } " " span.id { (name(id)) } } };
    Cell::new(format!("{id} {job_name}").trim_end(), shown)
}

/// Above a list that retention has cut.
pub fn expired() -> Markup {
    html! { p.callout { "The older jobs of this period are no longer kept one by one. They are still in its totals." } }
}

struct List<'a> {
    visit: &'a Visit,
    period: &'a Period,
    is_own_only: bool,
}

impl List<'_> {
    /// Its keys are the API's.
    fn table(&self) -> Result<Table<'_>> {
        let mut columns = vec![
            Column::text("name", "Job"),
            Column::text("project", "Project").minor(),
            Column::text("state", "State"),
            Column::number("ended_at", "Ended").minor(),
            Column::number("elapsed", "Ran for").minor(),
            Column::number("cpus", "Cores").minor(),
            Column::number("gpus", "GPUs").minor(),
            Column::number("cpu_use", "CPU use").minor().unsortable(),
            Column::number("gpu_use", "GPU use").minor().unsortable(),
            Column::number("energy", "Energy"),
            Column::number("emissions", "CO₂e").minor(),
            Column::number("cost", "Electricity").minor(),
        ];
        if !self.is_own_only {
            columns.insert(1, Column::text("username", "User").minor());
        }
        let mut table = Table::new(self.visit, TABLE, "Jobs", columns, USUAL_ORDER)?;
        table.page_size = PAGE;
        Ok(table)
    }

    fn row(&self, unit: &Unit) -> Vec<Cell> {
        let (visit, held, priced) = (self.visit, &unit.allocation, Doubts::of_priced_run(unit));
        let target = link(visit, &unit.uuid, &unit.cluster_id, unit.started_at_ts);
        let used = |metric| Figure::percent(unit.metric(metric, "global")).into();
        let cost =
            Figure::money(unit.metric("total_cost", "electricity"), unit.currency.as_deref());
        let ended = |end: i64| {
            let is_recent = visit.now.as_millisecond() - end < 180 * DAY;
            Cell::time(visit, end, if is_recent { "%-d %b %H:%M" } else { "%-d %b %Y" })
        };
        let mut cells = vec![
            title(unit.shown_id(), &unit.name, &target),
            Cell::text(&unit.project),
            Cell::new(&unit.state, figures::state(&unit.state)),
            unit.ended_at_ts.map_or_else(Cell::blank, ended),
            Figure::duration(unit.metric("total_time_seconds", "walltime")).into(),
            Figure::new(Some(held.cores()), format::number).into(),
            if held.gpus > 0 { Figure::count(held.gpus.into()).into() } else { Cell::blank() },
            used("avg_cpu_usage"),
            if held.gpus > 0 { used("avg_gpu_usage") } else { Cell::blank() },
            Figure::energy(unit.energy_kwh()).with(Doubts::of_run(unit)).into(),
            Figure::emissions(unit.emissions_gms).with(priced).into(),
            cost.with(priced).into(),
        ];
        if !self.is_own_only {
            cells.insert(1, Cell::text(&unit.username));
        }
        cells
    }

    fn filter(&self) -> Filter {
        let visit = self.visit;
        let ends = Window { end: self.period.window.end - 1, ..self.period.window };
        let [names, users, projects, partitions, states] = FILTERS.map(|name| visit.list(name));
        Filter {
            clusters: visit.list("cluster"),
            names,
            users,
            projects,
            partitions,
            states,
            is_own_only: self.is_own_only,
            when: match self.period.has_today() {
                true => When::EndedOrRunning(ends),
                false => When::Ended(ends),
            },
            ..Filter::default()
        }
    }

    /// The rows of the table's page, and whether there are more.
    fn rows(&self, db: &Connection, table: &Table) -> Result<(Vec<Vec<Cell>>, bool)> {
        let (visit, filter, mut rows) = (self.visit, self.filter(), Vec::new());
        let key = table.order.trim_start_matches('-').parse().ok();
        let paging = Paging {
            key: key.context(BadRequest("Jobs cannot be sorted by that.".into()))?,
            is_descending: table.is_descending(),
            after: None,
            limit: Some(table.page * PAGE),
        };
        let mut listing = Listing::new(db, &visit.viewer, &filter, &paging)?;
        listing.take((table.page - 1) * PAGE)?;
        listing.take(PAGE)?.read(db, &visit.viewer, visit.zone(), true, |unit| {
            rows.push(self.row(&unit));
            Ok(())
        })?;
        Ok((rows, listing.next.is_some()))
    }

    fn card(&self, db: &Connection, reports: &Reports) -> Result<Markup> {
        let (visit, table) = (self.visit, self.table()?);
        let (rows, has_more) = self.rows(db, &table)?;
        let is_narrowed = table.page > 1 || FILTERS.iter().any(|name| visit.get(name).is_some());
        let export = visit.changed(&[("export", TABLE)]);
        let body = html! {
            @if self.filter().lacks_expired_runs(db)? { (expired()) }
            div.table #jobs {
                @if is_narrowed || !rows.is_empty() { (self.filters(reports)?) }
                @if !rows.is_empty() {
                    (table.grid(&rows))
                    (table.foot(rows.len(), None, has_more, &export))
                } @else if is_narrowed {
                    (empty("No job fits these filters.", html! {
                        a href=(visit.onward(&visit.path, &[])) { "Clear the filters" } ", or choose a longer period."
                    }))
                } @else {
                    (empty("No jobs in this period.", html! {
                        "Choose a longer period above, or submit a job: it shows here after the next update."
                        @if visit.viewer.is_admin() && self.is_own_only {
                            " As an admin, you can also see " a href=(visit.onward("/cluster", &[])) { "the whole cluster" } "."
                        }
                    }))
                }
            }
        };
        let title = match self.period.has_today() {
            true => "Jobs that are running, or ended in this period",
            false => "Jobs that ended in this period",
        };
        Ok(card(title, body))
    }

    fn filters(&self, reports: &Reports) -> Result<Markup> {
        let (visit, groups) = (self.visit, reports.rows(&[By::Project, By::Partition])?);
        let projects = Vec::from_iter(groups.iter().filter_map(|row| row.project.as_ref()));
        let partitions = Vec::from_iter(groups.iter().filter_map(|row| row.partition.as_ref()));
        Ok(html! {
            form.fields.filters action={ (visit.link(&visit.path, &[])) "#jobs" } {
                (visit.hidden_fields(&FILTERS))
                label { span { "Name contains" } input type="search" name="name" value=[visit.get("name")]; }
                @if !self.is_own_only {
                    label { span { "User" } input type="search" name="user" value=[visit.get("user")]; }
                }
                (choice(visit, "Project", "project", &projects))
                (choice(visit, "Partition", "partition", &partitions))
                (choice(visit, "State", "state", &STATES))
                button { "Filter" }
            }
        })
    }
}
