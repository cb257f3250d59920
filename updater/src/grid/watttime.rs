//! WattTime: a region's average or marginal CO2.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use joulebook_common::web_client::{Credential, Secret};
use joulebook_common::yaml::{self, Section};
use parking_lot::Mutex;
use reqwest::StatusCode;
use serde::Deserialize;

use super::{Endpoint, Http, Limits, Opened, Setting, Source, instant};
use crate::accounting::{DAY, MINUTE, Millis, SECOND, Window, timestamp};
use crate::pricing::Value;

const URL: &str = "https://api.watttime.org";
const AVERAGE: &str = "co2_aoer";
const MARGINAL: &str = "co2_moer";
const GRAMS_PER_KWH_IN_A_POUND_PER_MWH: f64 = 0.453_592_37;
/// A token lasts half an hour.
const RENEW_AFTER: Millis = 25 * MINUTE;
/// The service may revise any value. We look for that while it is younger than this.
const REVISED_WITHIN: Millis = 30 * DAY;

#[derive(Debug)]
struct WattTime {
    region: String,
    signal: &'static str,
    /// Absent where `web.basic_auth` has them.
    account: Option<(Credential, Credential)>,
    /// With when it was issued.
    token: Mutex<Option<(Secret, Millis)>>,
}

#[derive(Deserialize)]
struct Login {
    token: Secret,
}

#[derive(Deserialize)]
struct Answer {
    data: Vec<Point>,
    meta: Meta,
}

#[derive(Deserialize)]
struct Point {
    point_time: String,
    value: Option<f64>,
}

#[derive(Deserialize)]
struct Meta {
    region: String,
    signal_type: String,
    units: String,
    data_point_period_seconds: Option<u32>,
}

pub fn read(section: &mut Section, _: &Setting) -> yaml::Result<Opened> {
    let signals =
        [("average", AVERAGE), ("marginal", MARGINAL), (AVERAGE, AVERAGE), (MARGINAL, MARGINAL)];
    let signal = section.node("signal").map(|node| node.choice(&signals)).transpose()?;
    let account = if section.entries("web")?.iter().any(|(key, _)| key == "basic_auth") {
        None
    } else {
        Some((Credential::require(section, "username")?, Credential::require(section, "password")?))
    };
    let source = WattTime {
        region: section.required("zone")?.text()?.trim().to_uppercase(),
        signal: signal.unwrap_or(AVERAGE),
        account,
        token: Mutex::default(),
    };
    Ok((Box::new(source), Some(Endpoint::read(section, URL, SECOND / 5)?)))
}

impl Source for WattTime {
    fn subject(&self) -> String {
        format!("{} {}", self.region, self.signal)
    }

    fn limits(&self) -> Limits {
        Limits { days: Some(30), poll: 10 * MINUTE, ahead: 0, settles_after: DAY }
    }

    fn is_marginal(&self) -> bool {
        self.signal == MARGINAL
    }

    fn fetch(&self, http: &mut Http, window: Window, now: Millis) -> Result<Vec<Value>> {
        // Both ends are inclusive.
        let range = [("start", timestamp(window.start)), ("end", timestamp(window.end - SECOND))];
        let mut ask = |renew| {
            let token = self.token(http, renew, now)?;
            let token = http.secret(&Credential::Inline(token))?;
            http.get("v3/historical", |request| {
                let subject = [("region", self.region.as_str()), ("signal_type", self.signal)];
                request.bearer_auth(token.expose()).query(&subject).query(&range)
            })
        };
        let mut reply = ask(false)?;
        if reply.status == StatusCode::UNAUTHORIZED {
            reply = ask(true)?;
        }
        let Answer { data, meta } = reply.json()?;
        ensure!(
            meta.region.eq_ignore_ascii_case(&self.region) && meta.signal_type == self.signal,
            "it answers with {} for {}",
            meta.signal_type,
            meta.region
        );
        ensure!(meta.units == "lbs_co2_per_mwh", "it answers in the unknown unit {}", meta.units);
        let basis = if self.is_marginal() { "marginal" } else { "average" };
        let origin: Arc<str> = format!("WattTime, {}, {basis} CO2", self.region).into();
        let mut values = Vec::new();
        for point in data {
            let Some(pounds) = point.value else { continue };
            let step = meta.data_point_period_seconds.context("its answer names no period")?;
            let start = instant(&point.point_time)?;
            let grams = pounds * GRAMS_PER_KWH_IN_A_POUND_PER_MWH;
            let value = Value::new(start, start + Millis::from(step) * SECOND, grams, &origin);
            values.push(value.provisional_if(start > now - REVISED_WITHIN));
        }
        Ok(values)
    }
}

impl WattTime {
    fn token(&self, http: &mut Http, renew: bool, now: Millis) -> Result<Secret> {
        let mut held = self.token.lock();
        if let Some((token, _)) = held.as_ref().filter(|held| !renew && now < held.1 + RENEW_AFTER)
        {
            return Ok(token.clone());
        }
        let account = match &self.account {
            Some((user, password)) => Some((user.get()?, http.secret(password)?)),
            None => None,
        };
        let reply = http.get("login", |request| match &account {
            Some((user, password)) => request.basic_auth(user.expose(), Some(password.expose())),
            None => request,
        })?;
        // Neither error may quote this answer, which can hold a token.
        ensure!(reply.status.is_success(), "it refuses to log us in: {}", reply.status);
        let login: Login = reply.json().ok().context("its answer to our login holds no token")?;
        Ok(held.insert((login.token, now)).0.clone())
    }
}
