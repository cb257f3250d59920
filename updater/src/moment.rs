//! Dates and times as people type them, and as `sacct` takes them.

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};

pub const EXAMPLES: &str = "2026-01-31, 2026-01-31T08:00, 01/31, 08:00, yesterday or now-2days";

pub const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
pub const WEEKDAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
/// `sacct`'s names for hours of the day.
const HOURS: [(&str, i8); 5] =
    [("midnight", 0), ("elevenses", 11), ("noon", 12), ("fika", 15), ("teatime", 16)];

/// A moment that is the same whenever it is read: a date with its year, and perhaps a time and an
/// offset. Where the year comes last, the month must be named or the parts dotted.
pub fn parse_fixed(text: &str, zone: &TimeZone) -> Option<Timestamp> {
    let iso = text.trim().replace('/', "-");
    iso.parse().ok().or_else(|| zone.to_timestamp(iso.parse::<DateTime>().ok()?).ok()).or_else(
        || {
            let text = text.trim().to_ascii_lowercase();
            let (day, time) = split_time(&text)?;
            zone.to_timestamp(date(day, None)?.to_datetime(time)).ok()
        },
    )
}

/// Also what depends on `now`, and Unix seconds. A day without its year is the last such day.
pub fn parse(text: &str, now: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
    let lower = text.trim().to_ascii_lowercase();
    let present = now.to_zoned_datetime(zone.clone());
    let by_calendar = || {
        let (day, time) = split_time(&lower)?;
        let day = named_day(day, present.date()).or_else(|| date(day, Some(present.date())))?;
        zone.to_timestamp(day.to_datetime(time)).ok()
    };
    let in_seconds = || {
        let seconds = lower.trim_start_matches("uts").trim_start_matches('@');
        // A year alone, or a date without its dashes, is not meant as a moment of 1970.
        let is_plain = seconds == lower && (4..9).contains(&seconds.len());
        Timestamp::from_second(seconds.parse().ok().filter(|_| !is_plain)?).ok()
    };
    let by_distance = || Some(present.checked_add(distance(&lower)?).ok()?.timestamp());
    let is_digits = lower.bytes().all(|letter| letter.is_ascii_digit());
    if lower.is_empty() || (is_digits && lower.len() > 8) {
        return in_seconds();
    }
    parse_fixed(text, zone).or_else(by_distance).or_else(by_calendar).or_else(in_seconds)
}

/// `now`, `now-2days`, `now+90`, `3 hours ago`, or `7d`, which reaches back too.
fn distance(text: &str) -> Option<Span> {
    let text = text.replace(' ', "");
    let (sign, amount) = match text.strip_prefix("now") {
        Some("") => return Some(Span::new()),
        Some(rest) if rest.starts_with('+') => (1, &rest[1..]),
        Some(rest) => (-1, rest.strip_prefix('-')?),
        None if text.ends_with(char::is_alphabetic) => {
            (-1, text.trim_start_matches('-').trim_end_matches("ago"))
        }
        None => return None,
    };
    let span: Span = match amount.parse::<u32>() {
        Ok(seconds) => Span::new().try_seconds(seconds).ok()?,
        Err(_) => {
            amount.parse().ok().filter(|_| amount.starts_with(|it: char| it.is_ascii_digit()))?
        }
    };
    span.checked_mul(sign).ok()
}

/// What comes before a time of day, and that time or else midnight.
fn split_time(text: &str) -> Option<(&str, Time)> {
    const BETWEEN: [char; 4] = [' ', '-', ',', '_'];
    if let Some((day, hour)) =
        HOURS.iter().find_map(|&(name, hour)| Some((text.strip_suffix(name)?, hour)))
    {
        return Some((day.trim_end_matches(BETWEEN), Time::new(hour, 0, 0, 0).ok()?));
    }
    let half_day = [("am", 0), ("pm", 12)]
        .into_iter()
        .find_map(|(name, hours)| Some((text.strip_suffix(name)?.trim_end(), hours)));
    let text = half_day.map_or(text, |(rest, _)| rest);
    let day = text.trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == ':');
    let clock = &text[day.len()..];
    if half_day.is_none() && !clock.contains(':') {
        return Some((text, Time::midnight()));
    }
    let parts: Vec<i8> = clock.split(':').map(|part| part.parse().ok()).collect::<Option<_>>()?;
    let hour = match half_day {
        Some((_, hours)) => (1..=12).contains(&parts[0]).then(|| parts[0] % 12 + hours)?,
        None => parts[0],
    };
    let [minute, second] = [1, 2].map(|place| parts.get(place).copied().unwrap_or(0));
    let time = Time::new(hour, minute, second, 0).ok().filter(|_| parts.len() <= 3)?;
    let after_digit = |day: &&str| day.ends_with(|letter: char| letter.is_ascii_digit());
    Some((day.strip_suffix('t').filter(after_digit).unwrap_or(day).trim_end_matches(BETWEEN), time))
}

fn named_day(name: &str, today: Date) -> Option<Date> {
    let days_ago = match name {
        "" | "today" => 0,
        "yesterday" => 1,
        "tomorrow" => -1,
        _ => (today.weekday().to_monday_zero_offset() - place(name, &WEEKDAYS)?).rem_euclid(7),
    };
    today.checked_sub(Span::new().days(days_ago)).ok()
}

/// Without `today`, the year must be given in full.
fn date(text: &str, today: Option<Date>) -> Option<Date> {
    let mut parts: Vec<&str> = text.split(['-', '/', '.', ' ', ',']).collect();
    parts.retain(|part| !part.is_empty());
    // `sacct`'s MMDD and MMDDYY.
    if let [digits] = parts[..]
        && matches!(digits.len(), 4 | 6)
        && digits.bytes().all(|letter| letter.is_ascii_digit())
    {
        parts = (0..digits.len()).step_by(2).map(|at| &digits[at..at + 2]).collect();
    }
    let named =
        parts.iter().enumerate().find_map(|(at, part)| Some((at, place(part, &MONTHS)? + 1)));
    let named = named.map(|(at, month)| (parts.remove(at), i16::from(month)).1);
    let numbers: Vec<i16> = parts.iter().map(|part| part.parse().ok()).collect::<Option<_>>()?;
    let (year, month, day) = match (named, &numbers[..]) {
        (Some(month), &[]) => (None, month, 1),
        (Some(month), &[year @ 1000..=9999]) | (None, &[year @ 1000..=9999, month]) => {
            (Some(year), month, 1)
        }
        (Some(month), &[day]) => (None, month, day),
        (Some(month), &[year @ 1000..=9999, day] | &[day, year]) => (Some(year), month, day),
        (None, &[year @ 1000..=9999, month, day]) => (Some(year), month, day),
        (None, &[day, month, year @ 1000..=9999]) if text.contains('.') => (Some(year), month, day),
        // As in `sacct`, the month comes first, unless it cannot be one.
        (None, &[first, second, ref year @ ..]) if today.is_some() && year.len() <= 1 => {
            let (month, day) = if first > 12 { (second, first) } else { (first, second) };
            (year.first().copied(), month, day)
        }
        _ => return None,
    };
    let in_year = |year| Date::new(year, month.try_into().ok()?, day.try_into().ok()?).ok();
    match (year, today) {
        (Some(year @ 1000..=9999), _) => in_year(year),
        (Some(year @ 0..100), Some(_)) => in_year(2000 + year),
        (None, Some(today)) => {
            (0..8).filter_map(|ago| in_year(today.year() - ago)).find(|day| *day <= today)
        }
        _ => None,
    }
}

/// Where a month or a weekday is in `names`, from 0. Three letters of its name are enough.
pub fn place(typed: &str, names: &[&str]) -> Option<i8> {
    let place = names.iter().position(|name| typed.len() >= 3 && name.starts_with(typed))?;
    place.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// It is noon on Monday 2 February 2026, an hour east of Greenwich.
    fn read(text: &str) -> Option<String> {
        let (now, zone) =
            ("2026-02-02T11:00Z".parse().unwrap(), TimeZone::fixed(jiff::tz::offset(1)));
        parse(text, now, &zone).map(|time| zone.to_datetime(time).strftime("%F %R").to_string())
    }

    #[test]
    fn each_spelling_gives_its_time() {
        for (expected, spellings) in [
            (
                "2026-01-31 00:00",
                "2026-01-31|2026/01/31 00:00|2026-01-30T23:00Z|2026-1-31|20260131",
            ),
            ("2026-01-31 00:00", "1769814000|uts1769814000|01/31|0131|013126|01.31.26|01/31/2026"),
            ("2026-01-31 00:00", "31.01.2026|31/01/2026|31 Jan 2026|January 31, 2026|jan 31|Sat"),
            ("2026-01-31 12:00", "now-2days|NOW-48hours|2 days ago|2d|now-172800|saturday noon"),
            ("2026-01-31 15:30", "01/31-15:30|01/31/26-15:30:00|2026-1-31t15:30|31 jan 3:30 PM"),
            ("2026-02-02 00:00", "Today|midnight|monday|12am|0:00"),
            ("2026-02-02 12:00", " now |noon|12:00|12pm|now+0"),
            ("2026-02-01 00:00", "yesterday|2026-02|feb 2026|February"),
            ("2025-12-24 00:00", "12/24|24 dec"),
            ("1970-01-01 01:00", "0"),
        ] {
            for text in spellings.split('|') {
                assert_eq!(read(text).as_deref(), Some(expected), "{text}");
            }
        }
    }

    #[test]
    fn what_is_no_time_is_refused() {
        for text in
            ["", "soon", "2026", "2026-02-30", "13/13", "25:00", "13pm", "now-", "1:2:3:4", "é"]
        {
            assert_eq!(read(text), None, "{text}");
        }
    }

    #[test]
    fn a_configurations_date_never_depends_on_the_day_or_on_a_guess() {
        for text in ["01/31", "now", "yesterday", "08:00", "01/02/2026", "1769814000"] {
            assert_eq!(parse_fixed(text, &TimeZone::UTC), None, "{text}");
        }
    }
}
