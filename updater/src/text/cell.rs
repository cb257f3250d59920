//! One value of a row, which people get rounded and programs whole.

use std::borrow::Cow;
use std::io::{self, Write};

use super::format::{self, UNKNOWN};
use super::paint::Tint;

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

    pub fn write_for_programs(
        &self,
        out: &mut impl Write,
        escape: impl FnOnce(&str) -> String,
    ) -> io::Result<()> {
        match &self.content {
            Content::Text(text) if !text.is_empty() => out.write_all(escape(text).as_bytes()),
            Content::Figure(Some(value), _) => write!(out, "{value}"),
            _ => Ok(()),
        }
    }
}
