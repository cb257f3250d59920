//! NESO's carbon intensity: the CO2 of Great Britain's generation, with imports and losses.

use std::sync::Arc;

use anyhow::Result;
use joulebook_common::yaml::{self, Section};
use serde::Deserialize;

use super::{Endpoint, Http, Limits, Opened, Setting, Source, instant, minute};
use crate::accounting::{DAY, MINUTE, Millis, SECOND, Window};
use crate::pricing::Value;

const URL: &str = "https://api.carbonintensity.org.uk";

#[derive(Debug)]
struct Neso {
    /// Such as `regionid/13` or `postcode/RG10`. `None` is the whole of Great Britain.
    region: Option<String>,
}

#[derive(Deserialize)]
struct Answer<T> {
    data: Option<T>,
}

/// The documentation has a region in a list, and clients have met it alone.
#[derive(Deserialize)]
#[serde(untagged)]
enum Regional {
    Listed(Vec<Answer<Vec<Row>>>),
    Alone(Answer<Vec<Row>>),
}

#[derive(Deserialize)]
struct Row {
    from: String,
    to: String,
    intensity: Intensity,
}

#[derive(Deserialize)]
struct Intensity {
    forecast: Option<f64>,
    actual: Option<f64>,
}

pub fn read(section: &mut Section, setting: &Setting) -> yaml::Result<Opened> {
    let region = match section.node("zone") {
        None if setting.country.code == "GB" || setting.country.is_world() => None,
        None => {
            return Err(section.error(
                "NESO has figures for Great Britain only: set `zone: GB` to use them here",
            ));
        }
        Some(node) => {
            let zone = node.text()?.trim().to_uppercase();
            // Of a whole postcode, the service takes the first part.
            let outward = zone.split(' ').next().unwrap_or_default();
            let is_postcode = (2..=4).contains(&outward.len())
                && outward.starts_with(|letter: char| letter.is_ascii_alphabetic())
                && outward.contains(|letter: char| letter.is_ascii_digit())
                && outward.chars().all(|letter| letter.is_ascii_alphanumeric());
            match zone.parse::<u8>() {
                Ok(id @ 1..=18) => Some(format!("regionid/{id}")),
                _ if zone == "GB" || zone == "UK" => None,
                _ if is_postcode => Some(format!("postcode/{outward}")),
                _ => {
                    return Err(node
                        .error("expected GB, a region from 1 to 18, or a postcode such as RG10"));
                }
            }
        }
    };
    Ok((Box::new(Neso { region }), Some(Endpoint::read(section, URL, SECOND / 2)?)))
}

impl Source for Neso {
    fn subject(&self) -> String {
        self.region.as_deref().unwrap_or("GB").replace("id/", " ").replace('/', " ")
    }

    fn limits(&self) -> Limits {
        Limits { days: Some(13), poll: 15 * MINUTE, ahead: 0, settles_after: DAY }
    }

    fn fetch(&self, http: &mut Http, window: Window, now: Millis) -> Result<Vec<Value>> {
        let range = format!("{}/{}", minute(window.start), minute(window.end));
        let mut get = |path: String| http.get(&path, |request| request);
        let rows = match &self.region {
            None => get(format!("intensity/{range}"))?.json::<Answer<Vec<Row>>>()?.data,
            Some(region) => {
                let reply = get(format!("regional/intensity/{range}/{region}"))?;
                match reply.json::<Option<Answer<Regional>>>()?.and_then(|answer| answer.data) {
                    Some(Regional::Listed(all)) => all.into_iter().next().and_then(|one| one.data),
                    Some(Regional::Alone(one)) => one.data,
                    None => None,
                }
            }
        };
        let [actual, forecast]: [Arc<str>; 2] = ["actual", "forecast"]
            .map(|basis| format!("NESO, {}, {basis} CO2", self.subject()).into());
        let mut values = Vec::new();
        for Row { from, to, intensity } in rows.unwrap_or_default() {
            let (start, end) = (instant(&from)?, instant(&to)?);
            values.extend(match (intensity.actual, intensity.forecast) {
                (Some(grams), _) => Some(Value::new(start, end, grams, &actual)),
                // A region never has more than a forecast.
                (None, grams) => grams.map(|grams| {
                    let may_change = self.region.is_none() || end > now - DAY;
                    Value::new(start, end, grams, &forecast).provisional_if(may_change)
                }),
            });
        }
        Ok(values)
    }
}
