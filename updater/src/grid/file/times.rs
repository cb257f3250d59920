//! Dates and times as people and spreadsheets write them.

use jiff::civil::{Date, DateTime};
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use crate::moment::{MONTHS, WEEKDAYS, place};

const FILLERS: [&str; 7] = ["st", "nd", "rd", "th", "t", "at", "of"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Day {
    Known {
        year: i16,
        month: i8,
        day: i8,
    },
    /// A day and a month, in an order that only the whole file can tell.
    Unordered {
        first: i8,
        second: i8,
        year: i16,
    },
}

/// A time as it is written: not yet known to be on the calendar.
#[derive(Clone, Debug, PartialEq)]
pub struct Moment {
    pub day: Day,
    pub clock: Option<Clock>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Clock {
    /// Since midnight, up to 24:00.
    pub seconds: i64,
    pub zone: Option<TimeZone>,
}

impl Moment {
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.to_lowercase();
        let Some(colon) = text.find(':') else {
            return Some(Self { day: day(&text)?, clock: None });
        };
        let date = text[..colon].trim_end_matches(|letter: char| letter.is_ascii_digit());
        Some(Self { day: day(date)?, clock: Some(Clock::parse(&text[date.len()..])?) })
    }

    /// A year, `20260131`, `202601310800`, Unix time or a spreadsheet's serial number.
    pub fn parse_number(text: &str) -> Option<Self> {
        let number: f64 = text.replace(',', ".").parse().ok()?;
        let at = |time: DateTime, zone| Self {
            day: Day::Known { year: time.year(), month: time.month(), day: time.day() },
            clock: Some(Clock {
                seconds: time.duration_since(time.start_of_day()).as_secs(),
                zone,
            }),
        };
        let unix = |seconds: f64| {
            let time = Timestamp::from_second(seconds as i64).ok()?;
            Some(at(TimeZone::UTC.to_datetime(time), Some(TimeZone::UTC)))
        };
        let digits = |range: std::ops::Range<usize>| text.get(range);
        match number {
            1970.0..2200.0 => Self::parse(&format!("{text}-01-01")),
            25_569.0..110_000.0 => {
                let since = SignedDuration::from_mins((number * 1440.0).round() as i64);
                let time =
                    jiff::civil::date(1899, 12, 30).at(0, 0, 0, 0).checked_add(since).ok()?;
                let Self { day, clock } = at(time, None);
                Some(Self { day, clock: clock.filter(|_| number.fract() != 0.0) })
            }
            1.97e7..2.2e7 | 1.97e11..2.2e11 => {
                let date = format!("{}-{}-{}", digits(0..4)?, digits(4..6)?, digits(6..8)?);
                let clock = digits(8..10).zip(digits(10..12)).map(|(h, m)| format!(" {h}:{m}"));
                Self::parse(&(date + &clock.unwrap_or_default()))
            }
            9e8..5e9 => unix(number),
            9e11..5e12 => unix(number / 1000.0),
            _ => None,
        }
    }

    /// `None` if there is no such day.
    pub fn civil(&self, order: DateOrder) -> Option<DateTime> {
        let (year, month, day) = match (self.day, order) {
            (Day::Known { year, month, day }, _) => (year, month, day),
            (Day::Unordered { first, second, year }, DateOrder::DayFirst) => (year, second, first),
            (Day::Unordered { first, second, year }, DateOrder::MonthFirst) => {
                (year, first, second)
            }
        };
        let since = SignedDuration::from_secs(self.clock.as_ref().map_or(0, |clock| clock.seconds));
        Date::new(year, month, day).ok()?.at(0, 0, 0, 0).checked_add(since).ok()
    }

    pub fn zone(&self) -> Option<&TimeZone> {
        self.clock.as_ref()?.zone.as_ref()
    }
}

impl Clock {
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim().to_lowercase().replace(".m.", "m");
        let is_figure = |letter: char| letter.is_ascii_digit() || ":.,".contains(letter);
        let (figures, rest) =
            text.split_at(text.find(|letter| !is_figure(letter)).unwrap_or(text.len()));
        let mut parts =
            figures.split([':', '.', ',']).map(|part| part.parse::<u32>().map(i64::from).ok());
        let (hour, minute) = (parts.next()??, parts.next()??);
        let second = parts.next().unwrap_or(Some(0))?;
        let rest = rest.trim();
        let (hour, rest) = match (rest.strip_prefix("am"), rest.strip_prefix("pm")) {
            (Some(rest), _) if hour <= 12 => (hour % 12, rest),
            (_, Some(rest)) if hour <= 12 => (hour % 12 + 12, rest),
            _ => (hour, rest),
        };
        let seconds = hour * 3600 + minute * 60 + second;
        let zone = if rest.is_empty() { None } else { Some(zone(rest)?) };
        let is_valid = figures.contains(':') && minute < 60 && second < 60 && seconds <= 86_400;
        is_valid.then_some(Self { seconds, zone })
    }
}

/// The zone that a column's heading names, as `Time (UTC)` does.
pub fn zone_in_heading(heading: &str) -> Option<TimeZone> {
    let heading = heading.to_lowercase();
    let mut words =
        heading.split(|letter: char| !letter.is_alphanumeric() && !"+-:".contains(letter));
    words
        .find_map(|word| zone(word).filter(|_| word.len() > 2 && !word.starts_with(['+', '-'])))
        .or_else(|| heading.ends_with("utc").then_some(TimeZone::UTC))
}

fn zone(text: &str) -> Option<TimeZone> {
    let text = text.trim_matches([' ', '(', ')', '[', ']']);
    match text {
        "z" | "utc" | "gmt" => return Some(TimeZone::UTC),
        // Markets write CET all year for the clock that moves in summer.
        "cet" | "cest" | "cet/cest" | "mez" | "mesz" => {
            return TimeZone::get("Europe/Brussels").ok();
        }
        "bst" => return Some(TimeZone::fixed(jiff::tz::offset(1))),
        _ => {}
    }
    let offset = text.trim_start_matches("utc").trim_start_matches("gmt");
    let figures = offset.strip_prefix(['+', '-'])?.replace(':', "");
    let number = i32::from(figures.parse::<u16>().ok()?);
    let minutes = if figures.len() > 2 { number / 100 * 60 + number % 100 } else { number * 60 };
    let sign = if offset.starts_with('-') { -60 } else { 60 };
    Offset::from_seconds(sign * minutes).ok().map(TimeZone::fixed)
}

fn day(text: &str) -> Option<Day> {
    let mut month = None;
    for word in text.split(|letter: char| !letter.is_alphabetic()).filter(|word| !word.is_empty()) {
        let stem = word.get(..3).unwrap_or(word);
        match place(stem, &MONTHS) {
            Some(index) => month = Some(index + 1),
            None if FILLERS.contains(&stem) || place(stem, &WEEKDAYS).is_some() => {}
            None => return None,
        }
    }
    let numbers: Vec<&str> = text
        .split(|letter: char| !letter.is_ascii_digit())
        .filter(|part| !part.is_empty())
        .collect();
    let small = |text: &str| text.parse::<i8>().ok().filter(|_| text.len() <= 2);
    let year = |text: &str| match text.len() {
        2 => Some(2000 + text.parse::<i16>().ok()?),
        4 => text.parse().ok().filter(|year| (1970..2200).contains(year)),
        _ => None,
    };
    let known = |y, month, day| Some(Day::Known { year: year(y)?, month, day });
    // With a point or a comma, two numbers are a figure such as 0.2026.
    let is_month = !text.contains(['.', ',']) && !text.starts_with('-');
    match (month, &numbers[..]) {
        (Some(month), &[y]) => known(y, month, 1),
        (Some(month), &[y, d]) if y.len() == 4 => known(y, month, small(d)?),
        (Some(month), &[d, y]) => known(y, month, small(d)?),
        (None, &[y, m] | &[m, y]) if is_month && y.len() == 4 => known(y, small(m)?, 1),
        (None, &[y, m, d]) if y.len() == 4 => known(y, small(m)?, small(d)?),
        (None, &[d, m, y]) if text.contains('.') => known(y, small(m)?, small(d)?),
        (None, &[a, b, y]) => {
            Some(Day::Unordered { first: small(a)?, second: small(b)?, year: year(y)? })
        }
        _ => None,
    }
}
