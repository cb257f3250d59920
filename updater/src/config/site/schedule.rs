//! The keys of a time-of-use price.

use jiff::tz::TimeZone;
use joulebook_common::yaml::{Node, Result, Section};

use super::{PRICE, read_dated};
use crate::moment::{MONTHS, WEEKDAYS, place};
use crate::pricing::{Period, Schedule};

const MINUTES_IN_A_DAY: i64 = 24 * 60;

pub(super) fn read(section: &mut Section, zone: &TimeZone) -> Result<Schedule> {
    let periods = section.required("periods")?.items().iter();
    let periods = periods.map(|item| item.section(|period| read_period(period, zone)));
    Ok(Schedule {
        time_zone: zone.clone(),
        periods: periods.collect::<Result<_>>()?,
        otherwise: read_dated(section.required("per_kwh")?, PRICE, zone)?,
    })
}

fn read_period(section: &mut Section, zone: &TimeZone) -> Result<Period> {
    let mut named = |key, names: &[&str], example| {
        read_list(section.items(key), example, |text| cycle(text, names))
            .map(|lists| lists.concat())
    };
    Ok(Period {
        months: named("months", &MONTHS, "months such as nov-mar")?,
        weekdays: named("days", &WEEKDAYS, "days such as mon-fri")?,
        dates: read_list(section.items("dates"), "dates such as 2026-12-25", |text| {
            text.parse().ok()
        })?,
        minutes: read_list(section.items("hours"), "hours such as 07:00-23:00", minutes)?,
        per_kwh: read_dated(section.required("per_kwh")?, PRICE, zone)?,
    })
}

/// The items of a list, any of which may be several with commas between.
fn read_list<T>(
    items: &[Node],
    example: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Vec<T>> {
    let mut list = Vec::new();
    for item in items {
        for text in item.text()?.split(',') {
            let text = text.trim().to_lowercase().replace('–', "-");
            list.push(parse(&text).ok_or_else(|| item.error(format!("expected {example}")))?);
        }
    }
    Ok(list)
}

/// The places in `names` of `sat` or of `fri-mon`.
fn cycle(text: &str, names: &[&str]) -> Option<Vec<i8>> {
    let place = |typed: &str| place(typed.trim(), names);
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let (first, last, count) = (place(first)?, place(last)?, i8::try_from(names.len()).ok()?);
    Some((0..=(last - first).rem_euclid(count)).map(|step| (first + step) % count).collect())
}

fn minutes(text: &str) -> Option<(i64, i64)> {
    let minute = |clock: &str| {
        let (hour, minute) = clock.trim().split_once(':').unwrap_or((clock.trim(), "0"));
        let (hour, minute) = (hour.parse::<u8>().ok()?, minute.parse::<u8>().ok()?);
        let since_midnight = i64::from(hour) * 60 + i64::from(minute);
        (minute < 60 && since_midnight <= MINUTES_IN_A_DAY).then_some(since_midnight)
    };
    let (start, end) = text.split_once('-')?;
    Some((minute(start)?, minute(end)?)).filter(|(start, end)| start != end)
}
