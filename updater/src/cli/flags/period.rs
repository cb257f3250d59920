//! The `--starttime`, `--endtime` and `--month` flags.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::de::IgnoredAny;

use super::choice::{HEADING, Parameters, named};
use crate::accounting::{DAY, Millis, SECOND, Window};
use crate::client::{Client, Notes};
use crate::config::Config;
use crate::moment::{EXAMPLES, parse};
use crate::statements::{Calendar, Month};
use crate::text::format;

#[derive(clap::Args)]
pub struct PeriodFlags {
    /// Such as 2026-01-31, 2026-01-31T08:00, 01/31, yesterday or now-2days [default: 24 hours
    /// before the end]
    #[arg(long, short = 'S', value_name = "TIME", help_heading = HEADING)]
    starttime: Option<String>,
    /// In the same forms [default: now]
    #[arg(long, short = 'E', value_name = "TIME", help_heading = HEADING)]
    endtime: Option<String>,
    /// One month as it is billed, such as 2026-01, january, last or this
    #[arg(long, short, conflicts_with_all = ["starttime", "endtime"], help_heading = HEADING)]
    month: Option<String>,
}

impl PeriodFlags {
    pub fn is_given(&self) -> bool {
        self.starttime.is_some() || self.endtime.is_some() || self.month.is_some()
    }

    pub fn month(&self, zone: &TimeZone) -> Result<Option<Month>> {
        self.month.as_ref().map(|text| read_month(text, Timestamp::now(), zone)).transpose()
    }

    /// For a route that takes `from` and `to`, on these `clusters`. By default it is a day long.
    pub fn for_server(&self, client: &Client, clusters: &Parameters) -> Result<Window> {
        if let Some(month) = self.month(client.zone())? {
            // The server knows in which zone months are billed, and its reports give their bounds.
            let question =
                [named("month", [month.to_string()]), named("own", [""]), clusters.clone()];
            let notes = client.each("/usage", &question.concat(), |_: IgnoredAny| Ok(()))?;
            let Window { start, end } = bounds_in(&notes)?;
            // The API counts the whole of the last second.
            return Ok(Window { start, end: end - 1 });
        }
        let period = self.up_to(Timestamp::now(), client.zone(), DAY)?;
        // A server may limit a period's length. Without one, a clock that runs ahead hides nothing.
        let is_open = self.endtime.is_none() && client.is_in_process();
        Ok(if is_open { Window { end: Timestamp::MAX.as_millisecond(), ..period } } else { period })
    }

    /// For a command that opens the database itself: the start and the end, without defaults.
    /// A month reaches over all that it is at any site.
    pub fn for_books(&self, config: &Config) -> Result<(Option<Millis>, Option<Millis>)> {
        let zone = &config.data.time_zone;
        let Some(month) = self.month(zone)? else { return self.given(Timestamp::now(), zone) };
        let periods = config.clusters.iter().map(|cluster| {
            Calendar { zone: cluster.site.time_zone.clone(), closed: Vec::new() }.period(month)
        });
        Ok((periods.clone().map(|it| it.start).min(), periods.map(|it| it.end).max()))
    }

    /// By default it ends `now`, and has the `usual` length.
    pub fn up_to(&self, now: Timestamp, zone: &TimeZone, usual: Millis) -> Result<Window> {
        let (start, end) = self.given(now, zone)?;
        let end = end.unwrap_or(now.as_millisecond());
        let start = start.unwrap_or(end - usual);
        ensure!(
            start <= end,
            "--starttime is {}, which has not come",
            format::time(start, zone, "%F %R")
        );
        Ok(Window { start, end })
    }

    fn given(&self, now: Timestamp, zone: &TimeZone) -> Result<(Option<Millis>, Option<Millis>)> {
        let time = |flag: &str, text: &Option<String>| {
            let parsed = text.as_deref().map(|text| {
                parse(text.trim(), now, zone).map(|time| time.as_millisecond()).with_context(|| {
                    format!("--{flag} is {text:?}: expected a time such as {EXAMPLES}")
                })
            });
            parsed.transpose()
        };
        let (start, end) = (time("starttime", &self.starttime)?, time("endtime", &self.endtime)?);
        ensure!(end.is_none() || start <= end, "--starttime is after --endtime");
        Ok((start, end))
    }
}

/// The period that the server used for a report.
pub fn bounds_in(notes: &Notes) -> Result<Window> {
    let bound = |name| notes.get(name)?.as_i64()?.checked_mul(SECOND);
    let (start, end) = bound("from").zip(bound("to")).context("the reply names no period")?;
    Ok(Window { start, end })
}

pub fn read_month(text: &str, now: Timestamp, zone: &TimeZone) -> Result<Month> {
    let moment = || match text.trim().to_ascii_lowercase().trim_end_matches(" month") {
        "this" | "current" => Some(now),
        "last" | "previous" => parse("1 month ago", now, zone),
        // As a date, 01/26 would be a day of January.
        name => parse(name, now, zone).filter(|_| name.starts_with(char::is_alphabetic)),
    };
    let month =
        text.parse().ok().or_else(|| Some(Month::containing(moment()?.as_millisecond(), zone)));
    month.with_context(|| {
        format!("--month is {text:?}: expected one such as 2026-01, january, last or this")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(start: Option<&str>, end: Option<&str>) -> Result<Window> {
        let flags = PeriodFlags {
            starttime: start.map(Into::into),
            endtime: end.map(Into::into),
            month: None,
        };
        flags.up_to("2026-01-31T12:00Z".parse()?, &TimeZone::fixed(jiff::tz::offset(1)), DAY)
    }

    #[test]
    fn the_default_is_the_day_before_the_end() {
        assert_eq!(resolve(None, Some("2026-01-20")).unwrap().length(), DAY);
    }

    #[test]
    fn a_month_can_be_named() {
        let now = "2026-03-31T12:00Z".parse().unwrap();
        let month =
            |text| read_month(text, now, &TimeZone::UTC).map(String::from).unwrap_or_default();
        let months = ["2/2026", "Last", "this month", "dec", "Feb 2025", "01/26"].map(month);
        assert_eq!(months, ["2026-02", "2026-02", "2026-03", "2025-12", "2025-02", ""]);
    }

    #[test]
    fn a_bad_period_is_refused() {
        assert!(resolve(Some("soon"), None).unwrap_err().to_string().contains("--starttime"));
        assert!(resolve(Some("now"), Some("today")).is_err());
        let early = resolve(Some("23:00"), None).unwrap_err().to_string();
        assert_eq!(early, "--starttime is 2026-01-31 23:00, which has not come");
    }
}
