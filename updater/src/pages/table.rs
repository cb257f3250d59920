//! Tables that sort, filter, page and export by parameters of the URL.

use std::cmp::Ordering;
use std::num::NonZeroU16;

use anyhow::{Result, ensure};
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use maud::{Markup, Render, html};

use super::figures::{self, Doubts, Figure};
use super::layout::{empty, name};
use super::visit::Visit;
use crate::queries::BadRequest;
use crate::text::csv::{quoted, write_record};
use crate::text::format;

/// A table with no more rows has no filter.
const FEW_ROWS: usize = 8;
const USUAL_PAGE: usize = 12;

#[derive(Clone, PartialEq, PartialOrd)]
enum Value {
    Unknown,
    Number(f64),
    Text(String),
}

pub struct Cell {
    shown: Markup,
    /// What is sorted, searched and exported.
    value: Value,
    doubts: Doubts,
    currency: Option<String>,
}

impl Cell {
    pub fn new(text: &str, shown: Markup) -> Self {
        Self { shown, value: Value::Text(text.to_owned()), ..Self::blank() }
    }

    pub fn text(text: &str) -> Self {
        Self::new(text, name(text))
    }

    /// For what does not apply.
    pub fn blank() -> Self {
        let (shown, doubts, currency) = Default::default();
        Self { shown, value: Value::Unknown, doubts, currency }
    }

    pub fn link(text: &str, target: &str) -> Self {
        Self::new(text, html! { a href=(target) { (name(text)) } })
    }

    pub fn time(visit: &Visit, time: i64, pattern: &str) -> Self {
        let exact = visit.time(time, "%Y-%m-%dT%H:%M:%S%:z");
        Self::new(&exact, html! { time datetime=(exact) { (visit.time(time, pattern)) } })
    }

    /// With a bar that is full at `largest`.
    pub fn measured_against(self, largest: f64) -> Self {
        let Value::Number(number) = self.value else { return self };
        let bar = figures::bar(if largest > 0.0 { 100.0 * number / largest } else { 0.0 });
        Self { shown: html! { span.barred { (bar) (self.shown) } }, ..self }
    }
}

impl From<Figure> for Cell {
    fn from(figure: Figure) -> Self {
        let value = figure.value.map_or(Value::Unknown, Value::Number);
        Self { shown: figure.render(), value, doubts: figure.doubts, currency: figure.currency }
    }
}

#[derive(Clone)]
pub struct Column {
    /// Its heading in CSV, and its value of the parameter `sort`.
    key: String,
    title: String,
    is_number: bool,
    is_minor: bool,
    is_sortable: bool,
}

impl Column {
    pub fn text(key: &str, title: &str) -> Self {
        let (key, title) = (key.to_owned(), title.to_owned());
        Self { key, title, is_number: false, is_minor: false, is_sortable: true }
    }

    pub fn number(key: &str, title: &str) -> Self {
        Self { is_number: true, ..Self::text(key, title) }
    }

    /// It is left out on a narrow screen.
    pub fn minor(self) -> Self {
        Self { is_minor: true, ..self }
    }

    pub fn unsortable(self) -> Self {
        Self { is_sortable: false, ..self }
    }
}

pub struct Table<'a> {
    visit: &'a Visit,
    /// Its parameters begin with this and a dot.
    id: &'static str,
    caption: &'a str,
    columns: Vec<Column>,
    /// A column's key, after a minus if the highest comes first. Empty keeps the rows' order.
    pub order: &'a str,
    pub page: usize,
    pub page_size: usize,
}

impl<'a> Table<'a> {
    pub fn new(
        visit: &'a Visit,
        id: &'static str,
        caption: &'a str,
        columns: Vec<Column>,
        usual_order: &'a str,
    ) -> Result<Self> {
        let order = visit.get(&format!("{id}.sort")).unwrap_or(usual_order);
        let page = visit.parse::<NonZeroU16>(&format!("{id}.page"), "a page's number")?;
        let page = page.map_or(1, |page| page.get().into());
        let table = Self { visit, id, caption, columns, order, page, page_size: USUAL_PAGE };
        ensure!(
            order.is_empty() || table.sorted_column().is_some(),
            BadRequest(format!("The table has no column “{order}” to sort by."))
        );
        Ok(table)
    }

    pub fn is_descending(&self) -> bool {
        self.order.starts_with('-')
    }

    fn sorted_column(&self) -> Option<usize> {
        let key = self.order.strip_prefix('-').unwrap_or(self.order);
        self.columns.iter().position(|column| column.is_sortable && column.key == key)
    }

    fn parameter(&self, name: &str) -> String {
        format!("{}.{name}", self.id)
    }

    /// To this table, with its parameters changed.
    fn link(&self, changes: &[(&str, &str)]) -> String {
        let names: Vec<_> = changes.iter().map(|(name, _)| self.parameter(name)).collect();
        let changes: Vec<_> = names.iter().zip(changes).map(|(name, it)| (&**name, it.1)).collect();
        format!("{}#{}", self.visit.changed(&changes), self.id)
    }

    /// Filters, sorts and pages all its `rows`, or exports them.
    pub fn of_all(&self, rows: impl IntoIterator<Item = Vec<Cell>>) -> Result<Markup> {
        let (visit, filter) = (self.visit, self.parameter("filter"));
        let (mut rows, sought) = (Vec::from_iter(rows), visit.get(&filter));
        let has_filter = sought.is_some() || rows.len() > FEW_ROWS;
        if let Some(sought) = sought.map(|text| text.trim().to_lowercase()) {
            let fits = |cell: &Cell| matches!(&cell.value, Value::Text(text) if text.to_lowercase().contains(&sought));
            rows.retain(|row| row.iter().any(fits));
        }
        if let Some(column) = self.sorted_column() {
            rows.sort_by(|a, b| {
                let (a, b) = if self.is_descending() { (b, a) } else { (a, b) };
                compare(&a[column].value, &b[column].value)
            });
        }
        if visit.get("export") == Some(self.id) {
            _ = visit.export.set((self.id, self.csv(&rows)?));
        }
        let shown = rows.chunks(self.page_size).nth(self.page - 1).unwrap_or_default();
        let has_more = rows.len() > self.page * self.page_size;
        let export = visit.changed(&[("export", self.id)]);
        Ok(html! {
            div.table id=(self.id) {
                @if has_filter {
                    form.fields.filter action=(format!("{}#{}", visit.link(&visit.path, &[]), self.id)) {
                        (visit.hidden_fields(&[&filter]))
                        input type="search" name=(filter) value=[sought] placeholder="Filter"
                            aria-label={ "Filter: " (self.caption) };
                        button { "Filter" }
                    }
                }
                @if shown.is_empty() {
                    (empty("No rows fit.", html! { a href=(self.link(&[("filter", "")])) { "Show all rows" } }))
                } @else {
                    (self.grid(shown))
                    (self.foot(shown.len(), Some(rows.len()), has_more, &export))
                }
            }
        })
    }

    /// The heading and these rows.
    pub fn grid(&self, rows: &[Vec<Cell>]) -> Markup {
        let sorted = self.sorted_column();
        let direction = if self.is_descending() { "descending" } else { "ascending" };
        let reorder = |index, column: &Column| {
            let descends =
                if sorted == Some(index) { !self.is_descending() } else { column.is_number };
            self.link(&[("sort", &format!("{}{}", if descends { "-" } else { "" }, column.key))])
        };
        html! {
            div.scroll role="group" aria-label=(self.caption) tabindex="0" {
                table {
                    caption.unseen { (self.caption) }
                    thead { tr {
                        @for (index, column) in self.columns.iter().enumerate() {
                            th.number[column.is_number].minor[column.is_minor] scope="col"
                                aria-sort=[(sorted == Some(index)).then_some(direction)] {
                                @if column.is_sortable {
                                    a href=(reorder(index, column)) { (column.title) }
                                } @else { (column.title) }
                            }
                        }
                    } }
                    tbody {
                        @for row in rows { tr {
                            @for (cell, column) in row.iter().zip(&self.columns) {
                                td.number[column.is_number].minor[column.is_minor] { (cell.shown) }
                            }
                        } }
                    }
                }
            }
        }
    }

    /// Which rows are `shown`, of how many if that is known, and the ways on.
    pub fn foot(&self, shown: usize, all: Option<usize>, has_more: bool, export: &str) -> Markup {
        let before = (self.page - 1) * self.page_size;
        let turn = |page: usize| self.link(&[("page", &page.to_string())]);
        let count = |rows: usize| format::count(rows as u64);
        html! {
            div.foot {
                @if self.page > 1 || has_more {
                    span {
                        "Rows " (count(before + 1)) " to " (count(before + shown))
                        @if let Some(all) = all { " of " (count(all)) }
                    }
                }
                @if self.page > 1 { a.button rel="prev" href=(turn(self.page - 1)) { "Previous" } }
                @if has_more { a.button rel="next" href=(turn(self.page + 1)) { "Next" } }
                a.export href=(export) download { "Export CSV" span.unseen { ": " (self.caption) } }
            }
        }
    }

    /// Numbers are unrounded. The last columns have their currency, if any, and the doubts.
    fn csv(&self, rows: &[Vec<Cell>]) -> Result<Vec<u8>> {
        let mut out = Vec::new();
        let has_money = rows.iter().flatten().any(|cell| cell.currency.is_some());
        let keys = self.columns.iter().map(|column| column.key.as_str());
        let keys = keys.chain(has_money.then_some("currency")).chain(["doubts"]);
        write_record(&Vec::from_iter(keys.map(quoted)), &mut out)?;
        for row in rows {
            let text = |cell: &Cell| match &cell.value {
                Value::Unknown => String::new(),
                Value::Number(number) => number.to_string(),
                Value::Text(text) => quoted(text),
            };
            let doubts = row.iter().map(|cell| cell.doubts).fold(Doubts::default(), Doubts::or);
            let currency = row.iter().find_map(|cell| cell.currency.as_deref());
            let currency = has_money.then(|| quoted(currency.unwrap_or_default()));
            let cells = row.iter().map(text).chain(currency).chain([quoted(&doubts.words())]);
            write_record(&Vec::from_iter(cells), &mut out)?;
        }
        Ok(out)
    }
}

/// What is unknown counts as the lowest.
fn compare(a: &Value, b: &Value) -> Ordering {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) => a.total_cmp(b),
        _ => a.partial_cmp(b).unwrap_or(Ordering::Equal),
    }
}

pub fn download(name: &str, csv: Response) -> Response {
    let file = format!("attachment; filename=\"joulebook-{name}.csv\"");
    ([(CONTENT_TYPE, "text/csv; charset=utf-8"), (CONTENT_DISPOSITION, &file)], csv).into_response()
}
