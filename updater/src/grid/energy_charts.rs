//! Energy-Charts: day-ahead prices for European bidding zones, with no key.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use joulebook_common::yaml::{self, Section};
use reqwest::StatusCode;
use serde::Deserialize;

use super::{Endpoint, Http, Limits, Opened, Setting, Source, entsoe, minute};
use crate::accounting::{DAY, HOUR, MINUTE, Millis, SECOND, Slot, Window};
use crate::pricing::Value;

const URL: &str = "https://api.energy-charts.info";
/// It allows two requests a minute.
const PAUSE: Millis = 31 * SECOND;
/// A failure on a window that is no longer than this has another cause than its length.
const SHORT: Millis = 8 * DAY;

#[derive(Debug)]
struct EnergyCharts {
    zone: String,
}

#[derive(Deserialize)]
struct Answer {
    unix_seconds: Option<Vec<u32>>,
    price: Option<Vec<Option<f64>>>,
    unit: String,
    license_info: Option<String>,
}

pub fn read(section: &mut Section, setting: &Setting) -> yaml::Result<Opened> {
    let zone = entsoe::read_zone(section, setting)?;
    Ok((Box::new(EnergyCharts { zone }), Some(Endpoint::read(section, URL, PAUSE)?)))
}

impl Source for EnergyCharts {
    fn subject(&self) -> String {
        self.zone.clone()
    }

    fn limits(&self) -> Limits {
        Limits { days: Some(92), poll: 15 * MINUTE, ahead: 6 * HOUR, settles_after: 0 }
    }

    fn fetch(&self, http: &mut Http, window: Window, _: Millis) -> Result<Vec<Value>> {
        self.prices(http, window)
    }
}

impl EnergyCharts {
    fn prices(&self, http: &mut Http, window: Window) -> Result<Vec<Value>> {
        // It has its own spelling of this one.
        let zone = if self.zone == "IE-SEM" { "IE(SEM)" } else { &self.zone };
        let query = [
            ("bzn", zone.to_owned()),
            ("start", minute(window.start)),
            ("end", minute(window.end)),
        ];
        let reply = http.get("price", |request| request.query(&query))?;
        if reply.status == StatusCode::INTERNAL_SERVER_ERROR && window.length() > SHORT {
            let part = (window.length() / DAY / 4 + 1) * DAY;
            let starts = (window.start..window.end).step_by(usize::try_from(part)?);
            let parts = starts.map(|start| Window { start, end: window.end.min(start + part) });
            return Ok(parts
                .map(|part| self.prices(http, part))
                .collect::<Result<Vec<_>>>()?
                .concat());
        }
        if reply.status == StatusCode::NOT_FOUND && reply.text().contains("no content") {
            return Ok(Vec::new());
        }
        let mut values = self.values(reply.json()?)?;
        // The step of a point on the window's end is unknown.
        values.retain(|value| value.span.start < window.end);
        Ok(values)
    }

    fn values(&self, answer: Answer) -> Result<Vec<Value>> {
        let unit = answer.unit.replace(' ', "").to_uppercase();
        let currency = unit.strip_suffix("/MWH").filter(|code| code.len() == 3);
        let currency: Arc<str> =
            currency.with_context(|| format!("it answers in the unknown unit {unit}"))?.into();
        let mut origin = format!("Energy-Charts, day-ahead {}", self.zone);
        if let Some(licence) = answer.license_info {
            let letters = licence.chars().filter(|letter| !letter.is_control()).take(300);
            origin += &format!(" ({})", letters.collect::<String>());
        }
        let origin = origin.into();
        let times = answer.unix_seconds.unwrap_or_default();
        let prices = answer.price.unwrap_or_default();
        ensure!(times.len() == prices.len(), "its times and its prices differ in number");
        let starts: Vec<Millis> = times.iter().map(|&time| Millis::from(time) * SECOND).collect();
        let is_step = |gap: &Millis| (1..=HOUR).contains(gap);
        let first_step = starts.array_windows().map(|[start, next]| next - start).find(is_step);
        let (mut values, mut step) = (Vec::new(), first_step.unwrap_or(Slot::LENGTH));
        for (index, (&start, price)) in starts.iter().zip(prices).enumerate() {
            let gap = starts.get(index + 1).map(|next| next - start).filter(is_step);
            // Markets' steps only ever get shorter, so a longer one is a hole.
            step = step.min(gap.unwrap_or(step));
            values.extend(price.map(|price| Value {
                currency: Some(currency.clone()),
                ..Value::new(start, start + step, price / 1000.0, &origin)
            }));
        }
        Ok(values)
    }
}
