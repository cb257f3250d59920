//! Months, and where a site's begin and end.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result};
use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::accounting::{Millis, Window, timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Month(i32);

impl Month {
    pub fn containing(time: Millis, zone: &TimeZone) -> Self {
        let date = zone.to_datetime(timestamp(time));
        Self(i32::from(date.year()) * 12 + i32::from(date.month()) - 1)
    }

    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }

    fn start(self, zone: &TimeZone) -> Millis {
        let first = Date::new(self.0.div_euclid(12) as i16, self.0.rem_euclid(12) as i8 + 1, 1);
        let start = first.and_then(|date| zone.to_timestamp(date.into()));
        start.map_or(Millis::MAX, |start| start.as_millisecond())
    }
}

impl FromStr for Month {
    type Err = anyhow::Error;

    /// The year has four digits, so it can come first or last.
    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let (first, second) = text.trim().split_once(['-', '/', '.'])?;
            let (year, month) = if first.len() == 4 { (first, second) } else { (second, first) };
            let (year, month): (i32, i32) = (year.parse().ok()?, month.parse().ok()?);
            let is_valid = (1000..=9999).contains(&year) && (1..=12).contains(&month);
            is_valid.then(|| Self(year * 12 + month - 1))
        };
        parse().context("expected a month such as 2026-01")
    }
}

impl fmt::Display for Month {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:04}-{:02}", self.0.div_euclid(12), self.0.rem_euclid(12) + 1)
    }
}

impl TryFrom<String> for Month {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Month> for String {
    fn from(month: Month) -> Self {
        month.to_string()
    }
}

/// A closed month keeps its bounds, so a change of time zone leaves no hour out and bills none twice.
#[derive(Clone, Debug)]
pub struct Calendar {
    pub zone: TimeZone,
    /// In order, without gaps.
    pub closed: Vec<(Month, Window)>,
}

impl Calendar {
    pub fn period(&self, month: Month) -> Window {
        let start = |month: Month| {
            let own = self.closed.iter().find(|(closed, _)| *closed == month);
            let last = self.closed.last().filter(|(last, _)| last.next() == month);
            let fixed = own.map(|(_, period)| period.start).or(last.map(|(_, period)| period.end));
            fixed.unwrap_or_else(|| month.start(&self.zone))
        };
        Window { start: start(month), end: start(month.next()) }
    }

    /// The months that `period` touches.
    pub fn months(&self, period: Window) -> impl Iterator<Item = (Month, Window)> {
        let first = Month(Month::containing(period.start, &self.zone).0 - 1);
        std::iter::successors(Some(first), |month| Some(month.next()))
            .map(|month| (month, self.period(month)))
            .skip_while(move |(_, own)| own.end <= period.start)
            .take_while(move |(_, own)| own.start < period.end)
    }
}
