//! Electricity Maps: a zone's lifecycle or direct CO2e, with imports traced.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use anyhow::{Result, ensure};
use joulebook_common::web_client::Credential;
use joulebook_common::yaml::{self, Section};
use reqwest::StatusCode;
use serde::Deserialize;

use super::http::Reply;
use super::{Endpoint, Http, Limits, Opened, Setting, Source, instant};
use crate::accounting::{DAY, HOUR, MINUTE, Millis, SECOND, Window, timestamp};
use crate::pricing::Value;

const URL: &str = "https://api.electricitymaps.com/v4";

/// The service's name for a step, its length, and how many days of it to ask for at once.
type Step = (&'static str, Millis, i64);
const HOURLY: Step = ("hourly", HOUR, 9);
const STEPS: [(&str, Step); 3] =
    [("1h", HOURLY), ("15m", ("15_minutes", 15 * MINUTE, 2)), ("5m", ("5_minutes", 5 * MINUTE, 1))];

#[derive(Debug)]
struct ElectricityMaps {
    zone: String,
    token: Credential,
    basis: &'static str,
    step: Step,
    /// Until when the plan is taken to hold the last 24 hours only.
    no_past_until: AtomicI64,
}

#[derive(Deserialize)]
struct Answer {
    zone: Option<String>,
    #[serde(alias = "history")]
    data: Vec<Row>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    datetime: String,
    zone: Option<String>,
    carbon_intensity: Option<f64>,
    emission_factor_type: Option<String>,
    is_estimated: Option<bool>,
}

pub fn read(section: &mut Section, setting: &Setting) -> yaml::Result<Opened> {
    let zone = match section.get::<String>("zone")? {
        Some(zone) => zone.trim().to_uppercase(),
        None if setting.country.is_world() => section.required("zone")?.to()?,
        None => setting.country.code.to_owned(),
    };
    let bases = [("lifecycle", "lifecycle"), ("direct", "direct")];
    let basis = section.node("basis").map(|node| node.choice(&bases)).transpose()?;
    let step = section.node("step").map(|node| node.choice(&STEPS)).transpose()?;
    let source = ElectricityMaps {
        zone,
        token: Credential::require(section, "token")?,
        basis: basis.unwrap_or("lifecycle"),
        step: step.unwrap_or(HOURLY),
        no_past_until: AtomicI64::new(Millis::MIN),
    };
    Ok((Box::new(source), Some(Endpoint::read(section, URL, SECOND / 2)?)))
}

impl Source for ElectricityMaps {
    fn subject(&self) -> String {
        format!("{} {} {}", self.zone, self.basis, self.step.0)
    }

    fn limits(&self) -> Limits {
        Limits { days: Some(self.step.2), poll: 15 * MINUTE, ahead: 0, settles_after: 3 * DAY }
    }

    fn fetch(&self, http: &mut Http, window: Window, now: Millis) -> Result<Vec<Value>> {
        let may_have_past = now >= self.no_past_until.load(Ordering::Relaxed);
        if may_have_past {
            let range = [("start", timestamp(window.start)), ("end", timestamp(window.end))];
            let reply = self.get(http, "past-range", &range)?;
            if ![StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN].contains(&reply.status) {
                return self.values(&reply);
            }
        } else if window.end < now - DAY {
            return Ok(Vec::new());
        }
        // A plan without the past gets the same status as a wrong token. This tells them apart.
        let values = self.values(&self.get(http, "history", &[])?)?;
        if may_have_past {
            tracing::info!("emaps {}: the plan holds the last 24 hours only", self.zone);
            self.no_past_until.store(now + DAY, Ordering::Relaxed);
        }
        Ok(values)
    }
}

impl ElectricityMaps {
    fn get(&self, http: &mut Http, path: &str, range: &[(&str, jiff::Timestamp)]) -> Result<Reply> {
        let token = http.secret_header(&self.token)?;
        let query = [
            ("zone", self.zone.as_str()),
            ("emissionFactorType", self.basis),
            ("temporalGranularity", self.step.0),
            // Or else an unknown zone is answered for wherever our address is.
            ("disableCallerLookup", "true"),
        ];
        http.get(&format!("carbon-intensity/{path}"), |request| {
            request.header("auth-token", &token).query(&query).query(range)
        })
    }

    fn values(&self, reply: &Reply) -> Result<Vec<Value>> {
        let answer: Answer = reply.json()?;
        let origin = format!("Electricity Maps, {}, {} CO2e", self.zone, self.basis);
        let [estimated, measured]: [Arc<str>; 2] =
            [format!("{origin}, estimated").into(), origin.into()];
        let mut values = Vec::new();
        for row in answer.data {
            for zone in row.zone.iter().chain(&answer.zone) {
                ensure!(zone.eq_ignore_ascii_case(&self.zone), "it answers for the zone {zone}");
            }
            if let Some(basis) = row.emission_factor_type {
                ensure!(basis == self.basis, "it answers with {basis} figures");
            }
            let Some(grams) = row.carbon_intensity else { continue };
            let (start, is_estimate) = (instant(&row.datetime)?, row.is_estimated == Some(true));
            let origin = if is_estimate { &estimated } else { &measured };
            let value = Value::new(start, start + self.step.1, grams, origin);
            values.push(value.provisional_if(is_estimate));
        }
        Ok(values)
    }
}
