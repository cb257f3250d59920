//! The parameters of a request to Prometheus's API.

use std::time::Duration;

use joulebook_common::duration::PromDuration;

use super::refusal::{Refusal, Result};
use super::window::LATEST;
use crate::accounting::Millis;

/// Those of the address and those of the form alike.
pub struct Parameters(pub Vec<(String, String)>);

impl Parameters {
    pub fn new(address: &str, form: &[u8]) -> Self {
        let pairs = [address.as_bytes(), form].into_iter().flat_map(url::form_urlencoded::parse);
        Self(pairs.map(|(name, value)| (name.into_owned(), value.into_owned())).collect())
    }

    pub fn all(&self, name: &'static str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |pair| pair.0 == name).map(|pair| pair.1.as_str())
    }

    /// An empty value counts as absent.
    pub fn one(&self, name: &'static str) -> Result<Option<&str>> {
        let mut values = self.all(name);
        let first = values.next();
        if values.any(|other| Some(other) != first) {
            return Err(Refusal::bad(format!("`{name}` is given twice, with different values")));
        }
        Ok(first.filter(|value| !value.is_empty()))
    }

    /// Unix seconds or RFC 3339. Clients send the ends of their calendars for "always".
    pub fn time(&self, name: &'static str) -> Result<Option<Millis>> {
        self.read(name, "Unix seconds or a time such as 2026-01-31T08:00:00Z", |text| {
            let dated = || text.parse().ok().map(jiff::Timestamp::as_millisecond);
            milliseconds(text).or_else(dated).map(|time| time.clamp(0, LATEST))
        })
    }

    pub fn duration(&self, name: &'static str) -> Result<Option<Millis>> {
        self.read(name, "seconds or a duration such as 15s, of at least 1ms", |text| {
            let millis = |duration: Duration| Millis::try_from(duration.as_millis()).ok();
            let with_units = || millis(text.parse::<PromDuration>().ok()?.0);
            milliseconds(text).or_else(with_units).filter(|length| (1..=LATEST).contains(length))
        })
    }

    pub fn count(&self, name: &'static str) -> Result<Option<usize>> {
        self.read(name, "a whole number", |text| text.parse().ok())
    }

    fn read<T>(
        &self,
        name: &'static str,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let wrong = || Refusal::bad(format!("`{name}` must be {expected}"));
        self.one(name)?.map(|text| parse(text).ok_or_else(wrong)).transpose()
    }
}

pub fn required<T>(name: &str, value: Option<T>) -> Result<T> {
    value.ok_or_else(|| Refusal::bad(format!("`{name}` is missing")))
}

fn milliseconds(seconds: &str) -> Option<Millis> {
    let seconds = seconds.parse::<f64>().ok().filter(|seconds| seconds.is_finite())?;
    Some((seconds * 1e3).round() as Millis)
}
