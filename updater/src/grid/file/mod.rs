//! A CSV file of times and values, as a supplier or a spreadsheet writes it.

mod layout;
pub(super) mod numbers;
mod spans;
pub(super) mod table;
#[cfg(test)]
mod tests;
mod times;

use std::io::Read;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use jiff::tz::TimeZone;
use joulebook_common::yaml::{self, Section};

use self::layout::{Cells, Layout};
use self::numbers::{Figure, Unit};
use self::spans::Entry;
use self::table::{Row, Table};
use self::times::DateOrder;
use super::{Http, Limits, Opened, Setting, Source, plausible};
use crate::accounting::{Millis, Window};
use crate::config::read_time_zone;
use crate::pricing::{Kind, Value};

const MAX_BYTES: u64 = 64 << 20;
const MAX_ROWS_BEFORE_DATA: usize = 100_000;
/// In these currencies a kWh never costs [`DEAREST`] for long, so such prices are in another unit.
const LARGE_CURRENCIES: [&str; 7] = ["EUR", "USD", "GBP", "CHF", "CAD", "AUD", "NZD"];
const DEAREST: f64 = 2.0;
/// In any other currency but a few.
const DEAREST_ELSEWHERE: f64 = 20.0;
/// No grid is cleaner for long, in gCO2e per kWh, so such figures are in kilograms.
const CLEANEST: f64 = 2.0;

#[derive(Debug)]
struct File {
    path: PathBuf,
    kind: Kind,
    currency: Option<String>,
    site_zone: TimeZone,
    time_zone: Option<TimeZone>,
    column: Option<String>,
    unit: Option<Unit>,
    date_order: Option<DateOrder>,
    decimal_mark: Option<char>,
}

pub fn read(section: &mut Section, setting: &Setting) -> yaml::Result<Opened> {
    section.required("path")?;
    let orders = [("day_first", DateOrder::DayFirst), ("month_first", DateOrder::MonthFirst)];
    let marks = [("point", '.'), ("comma", ',')];
    let unit = section.node("unit").map(|node| {
        let unit = Unit::read(node.text()?);
        let is_whole =
            unit.energy.is_some() && unit.mass.is_some() == (setting.kind == Kind::Carbon);
        is_whole.then_some(unit).ok_or_else(|| {
            node.error(format!("expected a unit such as {}", examples(setting.kind)))
        })
    });
    let file = File {
        path: read_path(section)?.unwrap_or_default(),
        kind: setting.kind,
        currency: setting.currency.map(str::to_owned),
        site_zone: setting.time_zone.clone(),
        time_zone: read_time_zone(section)?,
        column: section.get("column")?,
        unit: unit.transpose()?,
        date_order: section.node("date_order").map(|node| node.choice(&orders)).transpose()?,
        decimal_mark: section.node("decimal").map(|node| node.choice(&marks)).transpose()?,
    };
    Ok((Box::new(file), None))
}

/// The same wherever the program is started, for values are stored under it.
pub(super) fn read_path(section: &mut Section) -> yaml::Result<Option<PathBuf>> {
    let path = section.path("path")?.map(std::path::absolute).transpose();
    path.map_err(|error| section.error(error))
}

pub(super) fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "{} is over 64 MiB", path.display());
    ensure!(
        !bytes.starts_with(b"PK\x03\x04"),
        "{} is a workbook or an archive: save it as CSV",
        path.display()
    );
    Ok(bytes)
}

fn examples(kind: Kind) -> &'static str {
    if kind == Kind::Price { "EUR/kWh, ct/kWh or EUR/MWh" } else { "g/kWh, kg/kWh or lb/MWh" }
}

impl Source for File {
    fn subject(&self) -> String {
        let zone =
            self.time_zone.as_ref().unwrap_or(&self.site_zone).iana_name().unwrap_or("local");
        let column = self.column.as_deref().unwrap_or(self.kind.into());
        format!("{} ({column}, {zone})", self.path.display())
    }

    fn limits(&self) -> Limits {
        Limits::whole(0)
    }

    fn path(&self) -> Option<&Path> {
        Some(&self.path)
    }

    fn fetch(&self, _: &mut Http, _: Window, _: Millis) -> Result<Vec<Value>> {
        self.values(&read_bytes(&self.path)?)
    }
}

impl File {
    fn values(&self, bytes: &[u8]) -> Result<Vec<Value>> {
        let table = Table::parse(bytes, layout::is_data);
        let mut head = Vec::new();
        for row in table.rows().take(MAX_ROWS_BEFORE_DATA) {
            head.push(row?);
            if head.last().is_some_and(|row| layout::is_data(&row.cells)) {
                break;
            }
        }
        let layout = Layout::find(&head, self.kind, self.column.as_deref())?;
        let (entries, unit) = self.entries(&table, &layout)?;
        drop(table);
        if unit.energy.is_none() && unit.mass.is_none() && !unit.is_cents {
            self.ensure_usual_size(&entries, &unit)?;
        }
        let named_zone = self
            .time_zone
            .clone()
            .or_else(|| layout.time_headings().find_map(times::zone_in_heading));
        let spans = spans::resolve(
            &entries,
            self.date_order,
            named_zone.as_ref().unwrap_or(&self.site_zone),
        )?;
        drop(entries);
        let name = self.path.file_name().unwrap_or_default();
        let origin: Arc<str> = format!("the file {}", name.display()).into();
        let currency = unit.currency.filter(|_| self.kind == Kind::Price).map(Arc::from);
        let value = |(span, per_kwh): (Window, f64)| Value {
            currency: currency.clone(),
            ..Value::new(span.start, span.end, per_kwh, &origin)
        };
        Ok(spans.into_iter().map(value).collect())
    }

    /// With the unit that their values were in.
    fn entries(&self, table: &Table, layout: &Layout) -> Result<(Vec<Entry>, Unit)> {
        let mark = self.decimal_mark.map_or_else(|| find_decimal_mark(table, layout), Ok)?;
        let (mut entries, mut unit) = (Vec::new(), None);
        each_row(table, layout, |row, (start, end, figure)| {
            let value = figure.map(|figure| {
                let unit = unit.get_or_insert_with(|| self.unit(layout, row, &figure));
                self.value(&figure, mark, unit, (row.line, row.cell(layout.value)))
            });
            entries.push(Entry { line: row.line, start, end, value: value.transpose()? });
            Ok(ControlFlow::Continue(()))
        })?;
        Ok((entries, unit.context("its column of values is empty")?))
    }

    /// Per kWh. The first figure that names a currency gives `unit` that, if it has none.
    fn value(
        &self,
        figure: &Figure,
        mark: char,
        unit: &mut Unit,
        (line, cell): (u64, &str),
    ) -> Result<f64> {
        let own = figure.unit();
        if unit.currency.is_none() {
            unit.currency.clone_from(&own.currency);
        }
        ensure!(
            self.unit.is_some() || own.or(unit.clone()) == *unit,
            "line {line}: {cell:?} is in another unit than the rows before"
        );
        let (times, over) = self.scale(unit)?;
        let number = figure.value(mark).with_context(|| {
            format!("line {line}: {cell:?} is not written with the decimal mark {mark:?}")
        })?;
        let value = number * times / over;
        ensure!(plausible(self.kind).contains(&value), "line {line}: {cell:?} is out of range");
        Ok(value)
    }

    /// The nearer to the number a unit is written, the more it counts.
    fn unit(&self, layout: &Layout, row: &Row, figure: &Figure) -> Unit {
        let own = [figure.unit(), Unit::read(layout.heading(layout.value))];
        let others =
            row.cells.iter().chain(layout.titles.iter().rev().flat_map(|title| &title.cells));
        let is_whole = |unit: &Unit| {
            unit.energy.is_some()
                && (unit.mass.is_some() || unit.is_cents || unit.currency.is_some())
        };
        let elsewhere = others.map(|cell| Unit::read(cell)).find(is_whole);
        let in_a_column =
            row.cells.iter().filter(|cell| cell.len() == 3).map(|cell| Unit::read(cell).currency);
        let currency = Unit { currency: in_a_column.flatten().next(), ..Unit::default() };
        self.unit
            .clone()
            .into_iter()
            .chain(own)
            .chain(elsewhere)
            .chain([currency])
            .fold(Unit::default(), Unit::or)
    }

    /// What a number is multiplied and divided by, to be per kWh in grams or whole currency.
    fn scale(&self, unit: &Unit) -> Result<(f64, f64)> {
        let kwh = unit.energy.unwrap_or(1.0);
        if self.kind == Kind::Price {
            return Ok((1.0, if unit.is_cents { 100.0 * kwh } else { kwh }));
        }
        ensure!(
            unit.mass.is_some() || kwh == 1.0,
            "it does not say what mass is emitted for each MWh: set `unit`, such as kg/MWh"
        );
        Ok((unit.mass.unwrap_or(1.0), kwh))
    }

    /// A file that names no unit is taken to be per kWh, unless its figures say otherwise.
    fn ensure_usual_size(&self, entries: &[Entry], unit: &Unit) -> Result<()> {
        let currency = unit.currency.as_ref().or(self.currency.as_ref());
        let is_large = currency.is_none_or(|code| LARGE_CURRENCIES.contains(&code.as_str()));
        let is_odd = |value: f64| match self.kind {
            Kind::Price => value.abs() > if is_large { DEAREST } else { DEAREST_ELSEWHERE },
            _ => value > 0.0 && value < CLEANEST,
        };
        let valued = entries.iter().filter_map(|entry| Some((entry.line, entry.value?)));
        let odd: Vec<_> = valued.clone().filter(|&(_, value)| is_odd(value)).collect();
        if let Some((line, value)) = odd.first().filter(|_| 2 * odd.len() >= valued.count()) {
            bail!(
                "line {line}: the file names no unit, and {value} is unusual for one kWh: set \
                 `unit`, such as {}",
                examples(self.kind)
            );
        }
        Ok(())
    }
}

/// Gives each row that has a time, until `take` breaks off.
fn each_row(
    table: &Table,
    layout: &Layout,
    mut take: impl FnMut(&Row, Cells) -> Result<ControlFlow<()>>,
) -> Result<()> {
    for row in table.rows().skip(layout.skipped) {
        let row = row?;
        if let Some(cells) = layout.read(&row).with_context(|| format!("line {}", row.line))?
            && take(&row, cells)?.is_break()
        {
            break;
        }
    }
    Ok(())
}

/// That of the first figure that proves one.
fn find_decimal_mark(table: &Table, layout: &Layout) -> Result<char> {
    let (mut proven, mut doubt) = (None, None);
    each_row(table, layout, |row, (.., figure)| {
        if let Some(figure) = figure.filter(Figure::has_mark) {
            proven = figure.decimal_mark();
            // Where commas part the cells, a point is a decimal point.
            let is_in_doubt = table.delimiter != b',' || figure.value(',') < figure.value('.');
            doubt = doubt.or(is_in_doubt.then_some(row.line));
        }
        Ok(if proven.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    })?;
    match (proven, doubt) {
        (None, Some(line)) => bail!(
            "line {line}: its number can have a decimal mark or a thousands separator: set \
             `decimal` to point or comma"
        ),
        (mark, _) => Ok(mark.unwrap_or('.')),
    }
}
