//! RTE's éCO2mix, from Open Data Réseaux Énergies: the direct CO2 of French generation.

use std::sync::Arc;

use anyhow::Result;
use joulebook_common::yaml::{self, Section};
use serde::Deserialize;

use super::{Endpoint, Http, Limits, Opened, Setting, Source, instant};
use crate::accounting::{DAY, MINUTE, Millis, SECOND, Window, timestamp};
use crate::pricing::Value;

const URL: &str = "https://odre.opendatasoft.com/api/explore/v2.1";
/// Consolidation takes months, so asking the history for this would only use up the quota.
const NOT_YET_CONSOLIDATED: Millis = 7 * DAY;

#[derive(Debug)]
struct Rte;

#[derive(Deserialize)]
struct Row {
    date_heure: String,
    taux_co2: Option<f64>,
}

pub fn read(section: &mut Section, setting: &Setting) -> yaml::Result<Opened> {
    let zone = section.node("zone").map(|zone| zone.choice(&[("FR", ())])).transpose()?;
    if zone.is_none() && setting.country.code != "FR" && !setting.country.is_world() {
        return Err(
            section.error("RTE has figures for France only: set `zone: FR` to use them here")
        );
    }
    Ok((Box::new(Rte), Some(Endpoint::read(section, URL, SECOND / 10)?)))
}

impl Source for Rte {
    fn subject(&self) -> String {
        "FR".to_owned()
    }

    fn limits(&self) -> Limits {
        Limits { days: Some(92), poll: 10 * MINUTE, ahead: 0, settles_after: DAY }
    }

    fn fetch(&self, http: &mut Http, window: Window, now: Millis) -> Result<Vec<Value>> {
        let mut values = Vec::new();
        if window.start < now - NOT_YET_CONSOLIDATED {
            values =
                export(http, "eco2mix-national-cons-def", "consolidated", 30 * MINUTE, window)?;
        }
        let rest =
            Window { start: values.last().map_or(window.start, |last| last.span.end), ..window };
        if rest.length() > 0 {
            let recent = export(http, "eco2mix-national-tr", "real time", 15 * MINUTE, rest)?;
            values.extend(recent.into_iter().map(|value| value.provisional_if(true)));
        }
        Ok(values)
    }
}

/// An export has no cap on its rows, where `records` would take a request for each hundred.
fn export(
    http: &mut Http,
    dataset: &str,
    edition: &str,
    step: Millis,
    window: Window,
) -> Result<Vec<Value>> {
    let (start, end) = (timestamp(window.start), timestamp(window.end));
    let filter = format!(
        "date_heure >= date'{start}' AND date_heure < date'{end}' AND taux_co2 IS NOT NULL"
    );
    let query = [("select", "date_heure,taux_co2"), ("where", &filter), ("timezone", "UTC")];
    let path = format!("catalog/datasets/{dataset}/exports/json");
    let rows: Vec<Row> = http.get(&path, |request| request.query(&query))?.json()?;
    let origin: Arc<str> = format!("RTE éCO2mix, direct CO2, {edition}").into();
    let mut values = Vec::new();
    for row in rows {
        let start = instant(&row.date_heure)?;
        values.extend(row.taux_co2.map(|grams| Value::new(start, start + step, grams, &origin)));
    }
    values.sort_by_key(|value| value.span.start);
    Ok(values)
}
