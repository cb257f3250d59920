//! Fetches carbon intensities and prices. Each provider is a [`Source`] in a file of its own.

pub mod emaps;
pub mod energy_charts;
pub mod entsoe;
pub mod file;
mod http;
pub mod neso;
pub mod owid;
pub mod plan;
pub mod rte;
#[cfg(test)]
pub(crate) mod tests;
pub mod watttime;

use std::fmt::Debug;
use std::ops::RangeInclusive;
use std::path::Path;

use anyhow::{Context, Result, ensure};
pub use http::{Endpoint, Http};
use jiff::tz::TimeZone;

use crate::accounting::{DAY, Millis, Window, timestamp};
use crate::digest::sha256;
use crate::pricing::{Country, Kind, Series, Value};

/// No grid is dirtier, in gCO2e per kWh.
pub const MAX_GRAMS: f64 = 5000.0;
/// In any currency, per kWh.
pub const MAX_PRICE: f64 = 1e9;

pub trait Source: Debug + Send + Sync {
    /// What tells its values from others of the same provider, such as the zone.
    fn subject(&self) -> String;

    fn limits(&self) -> Limits;

    /// What is published for `window`, which is within the limits. Later values replace earlier
    /// ones of the same time. Having none is no error.
    fn fetch(&self, http: &mut Http, window: Window, now: Millis) -> Result<Vec<Value>>;

    /// The file that it reads, if it needs no network.
    fn path(&self) -> Option<&Path> {
        None
    }

    /// Whether its values say what one more kWh would emit, which is no footprint.
    fn is_marginal(&self) -> bool {
        false
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The most to ask for at once. `None` if every answer is all that there is.
    pub days: Option<i64>,
    /// The least time before the same is asked for again.
    pub poll: Millis,
    /// How far past the present to ask.
    pub ahead: Millis,
    /// The age at which a value that is still provisional becomes good to bill by.
    pub settles_after: Millis,
}

impl Limits {
    fn whole(poll: Millis) -> Self {
        Self { days: None, poll, ahead: 0, settles_after: 0 }
    }
}

/// What a source may assume of its site.
pub struct Setting<'a> {
    /// [`Kind::Carbon`] or [`Kind::Price`].
    pub kind: Kind,
    pub country: Country,
    pub time_zone: &'a TimeZone,
    pub currency: Option<&'a str>,
}

/// A source, and how it is reached.
pub type Opened = (Box<dyn Source>, Option<Endpoint>);

/// A source as a site has configured it.
#[derive(Debug)]
pub struct Feed {
    pub name: &'static str,
    /// What its values are stored under.
    pub key: String,
    /// [`Kind::Carbon`] or [`Kind::Price`].
    pub kind: Kind,
    pub source: Box<dyn Source>,
    pub endpoint: Option<Endpoint>,
    /// When the site uses it.
    pub period: Window,
    /// The only one that the site can take its prices in.
    pub currency: Option<String>,
}

impl Feed {
    pub fn bridges_gaps(&self) -> bool {
        self.kind != Kind::Price
    }

    /// Its errors hold no secret.
    pub fn fetch(&self, http: &mut Http, window: Window, now: Millis) -> Result<Series> {
        let fetched = self.source.fetch(http, window, now);
        let mut values = fetched.map_err(|error| http.without_secrets(&error))?;
        if self.source.limits().days.is_some() {
            // Whole days around the window are welcome.
            let near = window.start - 2 * DAY..window.end + 2 * DAY;
            values.retain(|value| near.contains(&value.span.start) && value.span.length() <= DAY);
        }
        let count = values.len();
        values.retain(|value| plausible(self.kind).contains(&value.per_kwh));
        if values.len() < count {
            tracing::warn!("{}: left out {} impossible values", self.key, count - values.len());
        }
        Ok(values.into_iter().collect())
    }

    /// Changes with all that its file's values depend on. `None` if it has no file to read.
    pub fn file_digest(&self) -> Option<String> {
        let bytes = file::read_bytes(self.source.path()?).ok()?;
        let reader = format!("{} {:?}", env!("CARGO_PKG_VERSION"), self.source);
        sha256(std::io::Read::chain(reader.as_bytes(), &*bytes)).ok()
    }

    pub fn ensure_currency(&self, found: Option<&str>) -> Result<()> {
        if let Some((found, own)) = found.zip(self.currency.as_deref()) {
            ensure!(
                found == own,
                "its prices are in {found} and the site's currency is {own}: set `exchange_rate` \
                 to the {own} that one {found} costs"
            );
        }
        Ok(())
    }

    /// Asks for the last two days, and says what came. `next_request` is as for [`Http`].
    pub fn check(&self, next_request: &mut Millis, now: Millis) -> Result<String> {
        let limits = self.source.limits();
        let days = limits.days.unwrap_or(1).min(2);
        let today = now.div_euclid(DAY);
        let window = plan::window(today + 1 - days..=today, limits, now);
        let mut http = Http::new(self.endpoint.as_ref(), *next_request);
        let series = self.fetch(&mut http, window, now);
        *next_request = http.next_request;
        let series = series?;
        let value = series.values().rfind(|value| value.span.start <= now);
        let value =
            value.or(series.values().next()).context("it answers, but has no recent value")?;
        self.ensure_currency(value.currency.as_deref())?;
        let unit = if self.kind == Kind::Price { "a kWh" } else { "g/kWh" };
        let currency = value.currency.as_ref().map(|code| format!("{code} ")).unwrap_or_default();
        let per_kwh = (value.per_kwh * 1e6).round() / 1e6;
        let since = minute(value.span.start);
        Ok(format!("{per_kwh} {currency}{unit} from {since}: {}", value.origin))
    }
}

/// What a kWh can cost or emit.
fn plausible(kind: Kind) -> RangeInclusive<f64> {
    if kind == Kind::Price { -MAX_PRICE..=MAX_PRICE } else { 0.0..=MAX_GRAMS }
}

/// Such as `2026-01-31T08:00Z`.
fn minute(time: Millis) -> String {
    timestamp(time).strftime("%Y-%m-%dT%H:%MZ").to_string()
}

/// Reads a time with an offset, with or without seconds.
fn instant(text: &str) -> Result<Millis> {
    let time = text.trim().parse::<jiff::Timestamp>();
    Ok(time
        .ok()
        .with_context(|| format!("{text:?} is not a time with an offset"))?
        .as_millisecond())
}
