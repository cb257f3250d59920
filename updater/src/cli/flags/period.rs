//! The `--starttime`, `--endtime` and `--month` flags.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::accounting::{DAY, Millis, Window};
use crate::cli::flags::choice::{self, HEADING, Parameters};
use crate::client::Client;
use crate::moment::{EXAMPLES, parse};
use crate::statements::Month;

#[derive(clap::Args)]
pub struct PeriodFlags {
    /// Such as 2026-01-31, 2026-01-31T08:00, 01/31, yesterday or now-2days [default: 24 hours
    /// before the end]
    #[arg(long, short = 'S', value_name = "TIME", help_heading = HEADING)]
    starttime: Option<String>,
    /// In the same forms [default: now]
    #[arg(long, short = 'E', value_name = "TIME", help_heading = HEADING)]
    endtime: Option<String>,
}

impl PeriodFlags {
    pub fn is_given(&self) -> bool {
        self.starttime.is_some() || self.endtime.is_some()
    }

    /// A server may limit a period's length, so for one it ends now.
    pub fn parameters(&self, client: &Client) -> Result<Parameters> {
        let now = Timestamp::now();
        let mut period = self.resolve(now, client.zone())?;
        if self.endtime.is_none() && !client.is_in_process() {
            period.end = period.start.max(now.as_millisecond());
        }
        Ok(choice::period(period))
    }

    /// Without `--starttime` it reaches back for ever.
    pub fn resolve_open(&self, now: Timestamp, zone: &TimeZone) -> Result<Window> {
        let period = self.resolve(now, zone)?;
        Ok(Window { start: self.starttime.as_ref().map_or(0, |_| period.start), ..period })
    }

    /// Without `--endtime` the period is open, so that a clock that runs ahead hides nothing.
    pub fn resolve(&self, now: Timestamp, zone: &TimeZone) -> Result<Window> {
        let (start, end) = self.given(now, zone)?;
        let start = start.unwrap_or(end.unwrap_or(now.as_millisecond()) - DAY);
        Ok(Window { start, end: end.unwrap_or(Timestamp::MAX.as_millisecond()) })
    }

    /// The start and the end, without defaults.
    pub fn given(
        &self,
        now: Timestamp,
        zone: &TimeZone,
    ) -> Result<(Option<Millis>, Option<Millis>)> {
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
        let flags = PeriodFlags { starttime: start.map(Into::into), endtime: end.map(Into::into) };
        flags.resolve("2026-01-31T12:00Z".parse()?, &TimeZone::fixed(jiff::tz::offset(1)))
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
    }
}
