//! Writes rows as JSON or CSV, with the fields that were asked for.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};

use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::ser::{CompactFormatter, Formatter};
use serde_json::value::RawValue;

use super::call::{Call, FIELD, FORMAT};
use crate::queries::{BadRequest, Cell, Unit};
use crate::text::csv::{quoted, write_quoted, write_record};

#[derive(Clone, Debug)]
pub enum Encoding {
    /// With no fields, all of them.
    Json { fields: Vec<String> },
    /// A column is a field, or a field and a key of it with a dot between.
    Csv { columns: Vec<String> },
}

impl Encoding {
    /// `columns` gives those of CSV where `field` names none, and those that a map's name stands for.
    /// Also returns a warning for each unknown field.
    pub fn of(
        call: &Call,
        columns: impl FnOnce() -> Result<Vec<String>>,
    ) -> Result<(Self, Vec<String>)> {
        let known = &call.route.fields;
        let (asked, unknown): (Vec<&str>, Vec<&str>) = call
            .list(FIELD)
            .iter()
            .map(String::as_str)
            .partition(|name| known.contains(field_of(name)));
        ensure!(
            unknown.is_empty() || !asked.is_empty(),
            BadRequest(format!("`field` is any of: {}", Vec::from_iter(known.clone()).join(", ")))
        );
        let kept = call
            .route
            .kept
            .iter()
            .copied()
            .filter(|kept| !asked.is_empty() && !asked.contains(kept));
        let chosen = kept.chain(asked.iter().copied());
        let encoding = if call.text(FORMAT) == Some("csv") {
            let usual = columns()?;
            let expand = |name: &str| {
                let parts: Vec<_> =
                    usual.iter().filter(|it| field_of(it) == name).cloned().collect();
                if parts.is_empty() { vec![name.to_owned()] } else { parts }
            };
            Self::Csv {
                columns: if asked.is_empty() { usual } else { distinct(chosen.flat_map(expand)) },
            }
        } else {
            Self::Json { fields: distinct(chosen.map(|name| field_of(name).to_owned())) }
        };
        Ok((encoding, unknown.iter().map(|name| format!("there is no field {name}")).collect()))
    }

    pub fn names(&self) -> &[String] {
        let (Self::Json { fields: names } | Self::Csv { columns: names }) = self;
        names
    }

    /// Whether it writes nothing but these fields.
    pub fn is_within(&self, fields: &[&str]) -> bool {
        let names = self.names();
        !names.is_empty() && names.iter().all(|name| fields.contains(&field_of(name)))
    }

    /// Writes a row field by field. `place` is among [`Self::names`].
    pub fn write_cell(&self, place: usize, cell: Option<Cell>, out: &mut Vec<u8>) -> Result<()> {
        let is_last = place + 1 == self.names().len();
        if let Self::Json { fields } = self {
            if place == 0 {
                out.extend_from_slice(b",{");
            }
            if let Some(cell) = cell {
                out.extend((out.last() != Some(&b'{')).then_some(b','));
                write_json(&fields[place], out)?;
                out.push(b':');
                write_json(&cell, out)?;
            }
            out.extend(is_last.then_some(b'}'));
            return Ok(());
        }
        match cell {
            Some(Cell::Text(text)) => write_quoted(text, out),
            Some(Cell::Number(number)) if !number.is_finite() => {}
            Some(cell) => write_json(&cell, out)?,
            None => {}
        }
        out.extend_from_slice(if is_last { b"\r\n" } else { b"," });
        Ok(())
    }

    /// As [`Self::write`] does, but CSV's usual columns need no JSON.
    pub fn write_unit(&self, unit: &Unit, out: &mut Vec<u8>) -> Result<()> {
        let Self::Csv { columns } = self else { return self.write(unit, out) };
        let start = out.len();
        for (place, column) in columns.iter().enumerate() {
            let Some(cell) = unit.cell(column) else {
                out.truncate(start);
                return self.write(unit, out);
            };
            self.write_cell(place, cell, out)?;
        }
        Ok(())
    }

    /// A row of JSON begins with a comma.
    pub fn write(&self, row: &impl Serialize, out: &mut Vec<u8>) -> Result<()> {
        match self {
            Self::Json { fields } if fields.is_empty() => {
                out.push(b',');
                Ok(write_json(row, out)?)
            }
            Self::Json { fields } => {
                out.push(b',');
                Ok(super::chosen::write(row, fields, out)?)
            }
            Self::Csv { columns } => with_fields(row, |all| {
                let cells: Vec<_> =
                    columns.iter().map(|column| cell(all, column)).collect::<Result<_>>()?;
                write_record(&cells, out)
            }),
        }
    }
}

/// Every column that any of `rows` has a value for, in the order that the rows have them in.
pub fn columns_of<T: Serialize>(rows: &[T]) -> Result<Vec<String>> {
    let mut columns: Vec<String> = Vec::new();
    for row in rows {
        with_fields(row, |all| {
            let mut fields = Vec::from_iter(all);
            fields.sort_by_key(|(_, value)| value.get().as_ptr());
            let mut next = 0;
            for (name, value) in fields {
                let own = match entries(value) {
                    Some(map) => map.keys().map(|key| format!("{name}.{key}")).collect(),
                    None => vec![(*name).to_owned()],
                };
                for column in own {
                    let known =
                        (next..columns.len()).chain(0..next).find(|&at| columns[at] == column);
                    next = 1 + known.unwrap_or_else(|| {
                        columns.insert(next, column);
                        next
                    });
                }
            }
            Ok(())
        })?;
    }
    Ok(columns)
}

fn cell<'a>(all: &Fields<'a>, column: &str) -> Result<Cow<'a, str>> {
    let value = match column.split_once('.') {
        Some((field, key)) => all.get(field).and_then(|map| entries(map)?.remove(key)),
        None => all.get(column).copied(),
    };
    Ok(match value.map_or("null", RawValue::get) {
        "null" => "".into(),
        json if json.starts_with('"') => quoted(&serde_json::from_str::<String>(json)?).into(),
        json if json.starts_with(['{', '[']) => quoted(json).into(),
        json => json.into(),
    })
}

type Fields<'a> = HashMap<&'a str, &'a RawValue>;

fn with_fields(row: &impl Serialize, take: impl FnOnce(&Fields) -> Result<()>) -> Result<()> {
    let mut json = Vec::with_capacity(2048);
    write_json(row, &mut json)?;
    take(&serde_json::from_str(str::from_utf8(&json)?)?)
}

fn entries(value: &RawValue) -> Option<BTreeMap<String, &RawValue>> {
    value.get().starts_with('{').then(|| serde_json::from_str(value.get()).ok())?
}

fn field_of(column: &str) -> &str {
    column.split_once('.').map_or(column, |(field, _)| field)
}

fn distinct(names: impl Iterator<Item = String>) -> Vec<String> {
    let mut seen = std::collections::HashSet::new();
    names.filter(|name| seen.insert(name.clone())).collect()
}

pub(super) fn write_json(value: &impl Serialize, out: &mut Vec<u8>) -> serde_json::Result<()> {
    value.serialize(&mut serde_json::Serializer::with_formatter(out, BareWholeNumbers))
}

/// `3600`, as CEEMS writes it, and not `3600.0`.
struct BareWholeNumbers;

impl Formatter for BareWholeNumbers {
    fn write_f64<W: Write + ?Sized>(&mut self, out: &mut W, value: f64) -> io::Result<()> {
        if value.fract() == 0.0 && value.abs() < 1e15 {
            CompactFormatter.write_i64(out, value as i64)
        } else {
            CompactFormatter.write_f64(out, value)
        }
    }
}
