//! The hours, days and months of a time zone, in whole slots. No I/O.

use std::collections::BTreeMap;

use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use crate::accounting::{DAY, Millis, Slot, Window, timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, strum::EnumString, strum::Display)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Step {
    Hour,
    Day,
    Month,
}

impl Step {
    /// One that gives a chart of `period` some hundreds of points at most.
    pub fn fitting(period: Window) -> Self {
        match period.length() / DAY {
            ..=14 => Self::Hour,
            15..=731 => Self::Day,
            _ => Self::Month,
        }
    }

    /// A slot belongs to the step that it starts in, so steps never overlap, whatever the clocks do.
    pub fn around(self, time: Millis, zone: &TimeZone) -> Window {
        let local = |slot| zone.to_datetime(timestamp(Slot(slot).start()));
        let begins = |&slot: &i64| self.lies_between(local(slot - 1), local(slot));
        // The calendar has ends, past which no step begins.
        let longest = if self == Self::Month { 32 } else { 2 } * Slot::PER_DAY;
        let own = Slot::containing(time).0;
        let first = (own - longest..=own).rev().find(begins).unwrap_or(own);
        let next = (own + 1..=own + longest).find(begins).unwrap_or(own + 1);
        Window { start: Slot(first).start(), end: Slot(next).start() }
    }

    /// Such as `2026-03-02T13:00+01:00`, `2026-03-02` or `2026-03`.
    pub fn label(self, start: Millis, zone: &TimeZone) -> String {
        let format = match self {
            Self::Hour => "%FT%R%:z",
            Self::Day => "%F",
            Self::Month => "%Y-%m",
        };
        timestamp(start).to_zoned_datetime(zone.clone()).strftime(format).to_string()
    }

    fn lies_between(self, before: DateTime, after: DateTime) -> bool {
        match self {
            // The hour that clocks repeat is two.
            Self::Hour => after.hour() != before.hour() || after < before,
            Self::Day => after.date() != before.date(),
            Self::Month => after.month() != before.month(),
        }
    }
}

/// Cuts a period into steps. With none, the period is its only one.
pub struct Steps<'a> {
    pub step: Option<Step>,
    zone: &'a TimeZone,
    pub period: Window,
    /// Each end's start.
    known: BTreeMap<Millis, Millis>,
}

impl<'a> Steps<'a> {
    pub fn new(step: Option<Step>, zone: &'a TimeZone, period: Window) -> Self {
        Self { step, zone, period, known: BTreeMap::new() }
    }

    /// The whole step, even where the period cuts it.
    pub fn around(&mut self, time: Millis) -> Window {
        let Some(step) = self.step else { return self.period };
        let next = self.known.range(time + 1..).next().map(|(&end, &start)| Window { start, end });
        next.filter(|known| known.start <= time).unwrap_or_else(|| {
            let window = step.around(time, self.zone);
            self.known.insert(window.end, window.start);
            window
        })
    }

    pub fn label(&self, start: Millis) -> Option<String> {
        self.step.map(|step| step.label(start, self.zone))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::accounting::MINUTE;

    /// The label and the minutes of the step around `time`.
    fn around(step: Step, zone: &str, time: &str) -> (String, Millis) {
        let zone = TimeZone::posix(zone).unwrap();
        let window = step.around(time.parse::<jiff::Timestamp>().unwrap().as_millisecond(), &zone);
        (step.label(window.start, &zone), window.length() / MINUTE)
    }

    #[test]
    fn steps_follow_the_zones_clocks() {
        let (paris, kathmandu) = ("CET-1CEST,M3.5.0,M10.5.0/3", "NPT-5:45");
        let lord_howe = "LHST-10:30LHDT-11,M10.1.0,M4.1.0";
        for (step, zone, time, label, minutes) in [
            (Step::Day, paris, "2026-03-29T12:00Z", "2026-03-29", 23 * 60),
            (Step::Day, paris, "2026-10-24T22:00Z", "2026-10-25", 25 * 60),
            (Step::Hour, paris, "2026-10-25T00:59Z", "2026-10-25T02:00+02:00", 60),
            (Step::Hour, paris, "2026-10-25T01:00Z", "2026-10-25T02:00+01:00", 60),
            (Step::Month, paris, "2026-02-28T23:00Z", "2026-03", 31 * 1440 - 60),
            (Step::Hour, kathmandu, "2026-01-01T00:14Z", "2026-01-01T05:00+05:45", 60),
            (Step::Day, kathmandu, "2026-01-01T18:15Z", "2026-01-02", 1440),
            (Step::Hour, lord_howe, "2026-10-03T15:30Z", "2026-10-04T02:30+11:00", 30),
        ] {
            assert_eq!(around(step, zone, time), (label.to_owned(), minutes), "{time}");
        }
    }
}
