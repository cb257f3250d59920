//! The headings and values of rows, which people get rounded and programs whole.

use std::borrow::{Borrow, Cow};
use std::io::Write;

use super::escape;
use super::format::{self, UNKNOWN};
use super::paint::Tint;
use super::table::Align;

#[derive(Clone)]
pub struct Heading {
    /// For people.
    pub title: String,
    /// For programs, with the unit.
    pub key: String,
    pub align: Align,
    /// Whether a table may leave it out where all rows are the same.
    pub is_optional: bool,
}

impl Heading {
    pub fn name(title: &str, key: &str) -> Self {
        Self {
            title: title.to_owned(),
            key: key.to_owned(),
            align: Align::Left,
            is_optional: false,
        }
    }

    /// For what rows are grouped by. A site's own column, such as `Cust_app`, keeps its letters.
    pub fn of_group(key: &str) -> Self {
        let is_built_in = key.bytes().all(|letter| letter.is_ascii_lowercase());
        Self::name(&if is_built_in { key.to_uppercase() } else { key.to_owned() }, key)
    }

    pub fn figure(title: &str, key: &str) -> Self {
        Self { align: Align::Right, ..Self::name(title, key) }
    }
}

#[derive(Clone, Copy)]
pub enum Measure<'a> {
    Count,
    Number,
    KilowattHours,
    Grams,
    Hours,
    Bytes,
    Percent,
    /// In this currency.
    Money(&'a str),
}

pub struct Cell<'a> {
    content: Content<'a>,
    pub tint: Tint,
}

enum Content<'a> {
    /// Anyone's, and empty where unknown.
    Text(Cow<'a, str>),
    Figure(Option<f64>, Measure<'a>),
}

impl<'a> Cell<'a> {
    pub fn text(text: impl Into<Cow<'a, str>>) -> Self {
        Self { content: Content::Text(text.into()), tint: Tint::Plain }
    }

    pub fn figure(value: impl Into<Option<f64>>, measure: Measure<'a>) -> Self {
        Self { content: Content::Figure(value.into(), measure), tint: Tint::Plain }
    }

    pub fn tinted(self, tint: Tint) -> Self {
        Self { tint, ..self }
    }

    /// A longer text ends in an ellipsis.
    pub fn cut(mut self, letters: usize) -> Self {
        if let Content::Text(text) = &mut self.content
            && text.chars().nth(letters).is_some()
        {
            *text = text
                .chars()
                .take(letters.saturating_sub(1))
                .chain(['…'])
                .collect::<String>()
                .into();
        }
        self
    }

    pub fn is_figure(&self) -> bool {
        matches!(self.content, Content::Figure(..))
    }

    pub fn for_people(&self) -> Cow<'_, str> {
        match &self.content {
            Content::Text(text) if !text.is_empty() => text.as_ref().into(),
            Content::Text(_) | Content::Figure(None, _) => UNKNOWN.into(),
            &Content::Figure(Some(value), measure) => match measure {
                Measure::Count => format::count(value as u64),
                Measure::Number => format::number(value),
                Measure::KilowattHours => format::energy(value),
                Measure::Grams => format::emissions(value),
                Measure::Hours if value < 1.0 => format::duration(value * 3600.0),
                Measure::Hours => format::hours(value),
                Measure::Bytes => format::bytes(value),
                Measure::Percent => format::percent(value),
                Measure::Money(currency) => format::money(value, currency),
            }
            .into(),
        }
    }

    /// `write_text` is given a text that is not empty. What is unknown writes nothing.
    pub fn write_for_programs(
        &self,
        out: &mut Vec<u8>,
        write_text: impl FnOnce(&str, &mut Vec<u8>),
    ) {
        match self.content {
            Content::Text(ref text) if !text.is_empty() => write_text(text, out),
            // Most are counts, which are several times as quick to write as integers.
            Content::Figure(Some(value), _) if (value as i32) as f64 == value => {
                _ = write!(out, "{}", value as i32);
            }
            Content::Figure(Some(value), _) => _ = write!(out, "{value}"),
            _ => {}
        }
    }
}

/// One row. Only a text is quoted.
pub fn write_csv<'a>(cells: impl IntoIterator<Item = impl Borrow<Cell<'a>>>, out: &mut Vec<u8>) {
    for (index, cell) in cells.into_iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        cell.borrow().write_for_programs(out, escape::csv);
    }
    out.extend_from_slice(b"\r\n");
}
