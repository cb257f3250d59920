//! Which rows of a file are data, and which columns hold what.

use anyhow::{Context, Result, bail, ensure};

use super::numbers::{Figure, is_blank, words};
use super::table::Row;
use super::times::{Clock, Moment};
use crate::pricing::Kind;

const END_WORDS: [&str; 9] = ["end", "ending", "to", "until", "till", "stop", "bis", "ende", "fin"];
const CLOCK_WORDS: [&str; 9] =
    ["time", "hour", "slot", "start", "from", "von", "uhrzeit", "heure", "début"];
const PRICE_WORDS: [&str; 8] =
    ["price", "prices", "preis", "prix", "precio", "prezzo", "prijs", "rate"];
const CARBON_WORDS: [&str; 4] = ["carbon", "intensity", "co", "gco"];

pub struct Layout<'a> {
    /// What stands above the header.
    pub titles: &'a [Row],
    pub header: Option<&'a Row>,
    /// The rows that come before the data.
    pub skipped: usize,
    pub start: TimeColumns,
    end: Option<TimeColumns>,
    pub value: usize,
}

#[derive(Clone, Copy)]
pub struct TimeColumns {
    pub first: usize,
    /// Where the time of day has a column of its own.
    clock: Option<usize>,
}

/// Where a row says that its value ends.
pub enum End {
    At(Moment),
    /// On the day of its start, or the next.
    Clock(Clock),
}

/// A row's start, its end and its value.
pub type Cells<'a> = (Moment, Option<End>, Option<Figure<'a>>);

pub fn is_data(cells: &[String]) -> bool {
    time_column(cells).is_some_and(|time| {
        cells
            .iter()
            .enumerate()
            .any(|(column, cell)| column != time && Figure::parse(cell).is_some())
    })
}

/// A bare number is a time only in the first column, and only if nothing else is.
fn time_column(cells: &[String]) -> Option<usize> {
    let written = cells.iter().position(|cell| span(cell).is_some());
    let first = cells.iter().position(|cell| !cell.is_empty())?;
    written.or_else(|| Moment::parse_number(&cells[first]).map(|_| first))
}

/// A time, or two with a dash between.
fn span(text: &str) -> Option<(Moment, Option<End>)> {
    match text.split_once(" - ").or_else(|| text.split_once('–')) {
        Some((start, until)) => Some((Moment::parse(start.trim())?, Some(end(until.trim())?))),
        None => Some((Moment::parse(text)?, None)),
    }
}

fn end(text: &str) -> Option<End> {
    let moment = Moment::parse(text).or_else(|| Moment::parse_number(text));
    moment.map(End::At).or_else(|| Clock::parse(text).map(End::Clock))
}

impl TimeColumns {
    fn at(row: &Row, first: usize) -> Self {
        Self::with_clock_among(row, first, [first + 1])
    }

    fn with_clock_among(row: &Row, first: usize, others: impl IntoIterator<Item = usize>) -> Self {
        let lacks_clock = !row.cell(first).contains(':');
        let is_clock = |&column: &usize| {
            row.cell(column).split(['-', '–']).next().and_then(Clock::parse).is_some()
        };
        Self { first, clock: others.into_iter().find(is_clock).filter(|_| lacks_clock) }
    }

    fn last(self) -> usize {
        self.clock.unwrap_or(self.first)
    }

    fn has(self, column: usize) -> bool {
        column == self.first || Some(column) == self.clock
    }

    pub fn text(self, row: &Row) -> String {
        match self.clock {
            // In a cell of its own, `00:00-00:30` is a stretch and no offset.
            Some(clock) => {
                format!("{} {}", row.cell(self.first), row.cell(clock).replace('-', "–"))
            }
            None => row.cell(self.first).to_owned(),
        }
    }
}

/// What columns are told apart by: their headings, and the first row of data.
struct Columns<'a> {
    header: Option<&'a Row>,
    sample: &'a Row,
}

impl Columns<'_> {
    fn heading(&self, column: usize) -> &str {
        self.header.map_or("", |header| header.cell(column))
    }

    fn is_named(&self, column: usize, names: &[&str]) -> bool {
        words(self.heading(column)).any(|word| names.contains(&&*word))
    }

    /// Those of the start and of the end.
    fn times(&self) -> Result<(TimeColumns, Option<TimeColumns>)> {
        let sample = self.sample;
        let time = time_column(&sample.cells).unwrap_or(0);
        let is_start = |&column: &usize| {
            !self.is_named(column, &END_WORDS)
                && (column == time || span(sample.cell(column)).is_some())
        };
        let date = (time..sample.cells.len()).find(is_start).unwrap_or(time);
        let others = (date + 1..sample.cells.len()).chain(0..date);
        let beside = (!self.is_named(date + 1, &END_WORDS)).then_some(date + 1);
        let apart = others.clone().filter(|&column| {
            self.is_named(column, &CLOCK_WORDS)
                && !self.is_named(column, &END_WORDS)
                && sample.cell(column).contains(':')
        });
        // Ends come last, and only to be refused below.
        let clocks = beside.into_iter().chain(apart).chain([date + 1]);
        let start = TimeColumns::with_clock_among(sample, date, clocks);
        let end = others.filter(|&column| !start.has(column)).find(|&column| match self.header {
            Some(_) => self.is_named(column, &END_WORDS) && end(sample.cell(column)).is_some(),
            None => {
                Figure::parse(sample.cell(column)).is_none() && end(sample.cell(column)).is_some()
            }
        });
        let end = end.map(|column| TimeColumns::at(sample, column));
        let gives_span = span(&start.text(sample)).is_some_and(|span| span.1.is_some());
        ensure!(
            gives_span || !self.is_named(start.last(), &END_WORDS),
            "line {}: the times under {:?} are ends: add a column of starts",
            sample.line,
            self.heading(start.last())
        );
        Ok((start, end))
    }

    /// `column` is the configured heading or number.
    fn value(
        &self,
        times: [Option<TimeColumns>; 2],
        kind: Kind,
        column: Option<&str>,
    ) -> Result<usize> {
        let sample = self.sample;
        let is_time = |column| times.iter().flatten().any(|time| time.has(column));
        let mut candidates: Vec<usize> = (0..sample.cells.len())
            .filter(|&column| !is_time(column) && Figure::parse(sample.cell(column)).is_some())
            .collect();
        let width = self.header.map_or(0, |header| header.cells.len()).max(sample.cells.len());
        let names = |columns: &mut dyn Iterator<Item = usize>| {
            let name = |column| match self.heading(column) {
                "" => (column + 1).to_string(),
                name => format!("{name:?}"),
            };
            columns.map(name).collect::<Vec<_>>().join(", ")
        };
        if let Some(name) = column {
            let is_meant = |&column: &usize| {
                self.heading(column).to_lowercase() == name.to_lowercase()
                    || name.parse() == Ok(column + 1)
            };
            candidates = (0..width).filter(is_meant).collect();
            ensure!(
                !candidates.is_empty(),
                "it has no column {name:?}, only {}",
                names(&mut (0..width))
            );
        }
        let telling: &[&str] = if kind == Kind::Price { &PRICE_WORDS } else { &CARBON_WORDS };
        let named: Vec<usize> =
            candidates.iter().copied().filter(|&column| self.is_named(column, telling)).collect();
        let ((&[value], _) | (_, &[value])) = (&candidates[..], &named[..]) else {
            bail!(
                "line {}: set `column` to the one that holds the values: {}",
                sample.line,
                names(&mut candidates.into_iter())
            );
        };
        Ok(value)
    }
}

impl<'a> Layout<'a> {
    /// `rows` reach at least to the first that is data.
    pub fn find(rows: &'a [Row], kind: Kind, column: Option<&str>) -> Result<Self> {
        let first = rows.iter().position(|row| is_data(&row.cells));
        let first = first.context("no row has a date, such as 2026-01-31 08:00, and a number")?;
        let sample = &rows[first];
        let is_header = |row: &Row| {
            row.cells.len() > 1
                && time_column(&row.cells).is_none()
                && !row.cells.iter().any(|cell| Figure::parse(cell).is_some())
        };
        let top = rows[..first].iter().rposition(is_header);
        let header = top.map(|top| &rows[top]);
        let columns = Columns { header, sample };
        let (start, end) = columns.times()?;
        let value = columns.value([Some(start), end], kind, column)?;
        let (titles, skipped) = (&rows[..top.unwrap_or(first)], top.map_or(first, |top| top + 1));
        Ok(Self { titles, header, skipped, start, end, value })
    }

    pub fn heading(&self, column: usize) -> &str {
        self.header.map_or("", |header| header.cell(column))
    }

    pub fn time_headings(&self) -> impl Iterator<Item = &str> {
        [self.start.first].into_iter().chain(self.start.clock).map(|column| self.heading(column))
    }

    /// `None` for a remark, a total or a repeated header.
    pub fn read<'r>(&self, row: &'r Row) -> Result<Option<Cells<'r>>> {
        let (time, cell) = (self.start.text(row), row.cell(self.value));
        let Some((start, until)) =
            span(&time).or_else(|| Some((Moment::parse_number(&time)?, None)))
        else {
            let is_label =
                !time.trim().is_empty() && !time.contains(|letter: char| letter.is_ascii_digit());
            ensure!(
                is_label || Figure::parse(cell).is_none(),
                "{time:?} is not a time such as 2026-01-31 08:00"
            );
            return Ok(None);
        };
        if let Some(header) = self.header {
            ensure!(
                row.cells.len() <= header.cells.len()
                    || Figure::parse(row.cell(self.value + 1)).is_none(),
                "it has more cells than the header: put numbers with a decimal comma in quotes"
            );
        }
        let until =
            match self.end.map(|columns| columns.text(row)).filter(|text| !is_blank(text.trim())) {
                Some(text) => Some(end(&text).with_context(|| format!("{text:?} is not a time"))?),
                None => until,
            };
        let figure = Figure::parse(cell);
        ensure!(figure.is_some() || is_blank(cell), "{cell:?} is not a number");
        Ok(Some((start, until, figure)))
    }
}
