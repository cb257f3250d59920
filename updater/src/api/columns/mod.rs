//! A run as a row: the columns of `joulebook jobs`, which go by `sacct`'s names too.
//!
//! The command makes its rows from the API's units. For CSV and `-P` it has the server make them,
//! by the parameter `column`, which spares a large export the way through JSON.

mod fields;

use std::collections::HashSet;

use anyhow::{Context, Result};
use jiff::tz::TimeZone;
use joulebook_common::yaml::nearest;

use self::fields::{FIELDS, Field, PLAIN_STATE};
use crate::queries::{Column, Unit};
use crate::text::cell::{Cell, Heading, Measure};
use crate::text::table::Align;

/// Each is its power of 1,024.
#[derive(Clone, Copy, Debug, clap::ValueEnum)]
#[value(rename_all = "UPPER")]
pub enum MemoryUnit {
    K = 1,
    M,
    G,
    T,
    P,
}

#[derive(Clone)]
pub struct Style {
    pub zone: TimeZone,
    /// Makes memory a text, such as `0.50G`.
    pub memory_unit: Option<MemoryUnit>,
}

pub struct JobColumn(Kind);

enum Kind {
    BuiltIn(&'static Field),
    Custom(Column),
}

impl JobColumn {
    /// For each built-in one: its name, its other names, and what it is.
    pub fn all() -> impl Iterator<Item = [&'static str; 3]> {
        FIELDS.iter().map(|field| {
            let (name, others) = field.names.split_once(' ').unwrap_or((field.names, ""));
            [name, others, field.about]
        })
    }

    /// By any of its names, or by its key.
    pub fn named(name: &str, is_for_programs: bool) -> Result<Self> {
        let (plain, names) = (name.to_ascii_lowercase(), |it: &'static Field| it.names.split(' '));
        let known = FIELDS.iter().find(|it| it.key == plain || names(it).any(|name| name == plain));
        let is_plain = |field: &Field| is_for_programs && field.key == PLAIN_STATE.key;
        let known = known.map(|field| if is_plain(field) { &PLAIN_STATE } else { field });
        let kind = known.map(Kind::BuiltIn).or_else(|| name.parse().ok().map(Kind::Custom));
        kind.map(Self).with_context(|| {
            let nearest = nearest(&plain, FIELDS.iter().flat_map(names)).unwrap_or_default();
            format!(
                "there is no column {name:?}; the nearest is {nearest}. `joulebook jobs \
                 --helpformat` lists all, with those of sacct's fields that the books keep"
            )
        })
    }

    /// The server writes no others, so that a part of its reply is no larger than the runs in it.
    pub fn are_distinct<'a>(all: impl IntoIterator<Item = &'a Self>) -> bool {
        let mut seen = HashSet::new();
        all.into_iter().all(|column| seen.insert(column.key()))
    }

    /// Its heading for programs, with its unit.
    pub fn key(&self) -> &str {
        match &self.0 {
            Kind::BuiltIn(field) => field.key,
            Kind::Custom(column) => &column.name,
        }
    }

    /// The fields of the API's unit that it reads.
    pub fn needs(&self) -> impl Iterator<Item = &'static str> + use<> {
        match self.0 {
            Kind::BuiltIn(field) => field.needs.split(' '),
            Kind::Custom(_) => "custom".split(' '),
        }
    }

    /// Whether it takes more than the scheduler's record.
    pub fn needs_figures(&self) -> bool {
        self.needs().any(|field| !Unit::RECORDED.contains(&field))
    }

    pub fn heading(&self, style: &Style) -> Heading {
        let Kind::BuiltIn(field) = self.0 else { return Heading::name(self.key(), self.key()) };
        let unit = Unit::default();
        let cell = (field.cell)(&unit, &Style { memory_unit: None, ..style.clone() });
        let is_right = cell.is_figure() || ["elapsed", "time_limit"].contains(&field.key);
        let key = style.memory_unit.map_or(field.key, |_| field.key.trim_end_matches("_bytes"));
        let align = if is_right { Align::Right } else { Align::Left };
        Heading { align, ..Heading::name(field.title, key) }
    }

    pub fn cell<'a>(&self, unit: &'a Unit, style: &Style) -> Cell<'a> {
        let text = match &self.0 {
            Kind::BuiltIn(field) => return (field.cell)(unit, style),
            Kind::Custom(column) => column.of(unit),
        };
        // As a text, a negative number would get an apostrophe.
        match text.parse::<f64>() {
            Ok(number) if number < 0.0 && number.is_finite() => {
                Cell::figure(number, Measure::Number)
            }
            _ => Cell::text(text),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::cell::write_csv;

    fn row(names: &str, memory_unit: Option<MemoryUnit>) -> String {
        let mut unit = Unit { peak_memory_bytes: Some(3 << 29), ..Unit::default() };
        (unit.allocation.mem, unit.allocation.cpus) = (4 << 30, 2);
        unit.time_limit_seconds = Some(90_000);
        let (style, mut out) = (Style { zone: TimeZone::UTC, memory_unit }, Vec::new());
        let cell = |name| JobColumn::named(name, true).unwrap().cell(&unit, &style);
        write_csv(names.split(',').map(cell), &mut out);
        String::from_utf8(out).unwrap().replace('"', "").trim_end().to_owned()
    }

    #[test]
    fn limits_and_memory_read_as_in_sacct() {
        assert_eq!(row("Timelimit,TimelimitRaw", None), "1-01:00:00,1500");
        let memory = "ReqMem,MaxRSS,AllocTRES";
        assert_eq!(row(memory, None), "4294967296,1610612736,cpu=2,mem=4096M");
        assert_eq!(row(memory, Some(MemoryUnit::G)), "4G,1.50G,cpu=2,mem=4G");
    }

    /// The command names its columns to the server by their keys.
    #[test]
    fn a_key_names_its_own_column() {
        for name in JobColumn::all().map(|[name, ..]| name).chain(["cust_app", "custom.images"]) {
            let key = JobColumn::named(name, true).unwrap().key().to_owned();
            assert_eq!(JobColumn::named(&key, true).unwrap().key(), key);
        }
    }
}
