//! A time-of-use price, by the site's clock.

use jiff::civil::Date;
use jiff::tz::TimeZone;

use super::{Dated, Grid, Provider, Quote};
use crate::accounting::{MINUTE, Slot, timestamp};

#[derive(Debug)]
pub struct Schedule {
    pub time_zone: TimeZone,
    /// The first that fits a moment sets its price.
    pub periods: Vec<Period>,
    pub otherwise: Dated,
}

/// An empty list fits every moment.
#[derive(Debug)]
pub struct Period {
    /// From 0 for January.
    pub months: Vec<i8>,
    /// From 0 for Monday.
    pub weekdays: Vec<i8>,
    pub dates: Vec<Date>,
    /// The first minute of the day that fits, and the first that does not. It may pass midnight.
    pub minutes: Vec<(i64, i64)>,
    pub per_kwh: Dated,
}

impl Period {
    fn fits(&self, date: Date, minute: i64) -> bool {
        fn allows<T: PartialEq>(list: &[T], item: T) -> bool {
            list.is_empty() || list.contains(&item)
        }
        let holds = |&(start, end): &(i64, i64)| {
            if start < end {
                (start..end).contains(&minute)
            } else {
                !(end..start).contains(&minute)
            }
        };
        allows(&self.months, date.month() - 1)
            && allows(&self.weekdays, date.weekday().to_monday_zero_offset())
            && allows(&self.dates, date)
            && (self.minutes.is_empty() || self.minutes.iter().any(holds))
    }
}

impl Provider for Schedule {
    fn name(&self) -> &'static str {
        "schedule"
    }

    /// Every zone is whole quarter hours from UTC, so neither midnight nor a clock change falls
    /// inside a slot.
    fn quote(&self, slot: Slot, _: &Grid) -> Option<Quote> {
        const MINUTES: i64 = Slot::LENGTH / MINUTE;
        let clock = self.time_zone.to_datetime(timestamp(slot.start()));
        let first = i64::from(clock.hour()) * 60 + i64::from(clock.minute());
        let price = |minute| {
            let period = self.periods.iter().find(|period| period.fits(clock.date(), minute));
            period.map_or(&self.otherwise, |period| &period.per_kwh).at(slot.start())
        };
        // Summing differences leaves a price that holds for the whole slot exactly as it was given.
        let base = price(first);
        let excess: f64 = (first + 1..first + MINUTES).map(|minute| price(minute) - base).sum();
        Some(Quote::exact(base + excess / MINUTES as f64, "the time-of-use schedule"))
    }
}
