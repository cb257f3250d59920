//! A cluster's metered energy, and the grid's intensity and price, over time.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::rc::Rc;

use anyhow::{Result, ensure};
use jiff::tz::TimeZone;
use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{MAX_ROWS, Step, too_many_rows};
use crate::access::Viewer;
use crate::accounting::{HOUR, Millis, Slot, Window, kilowatt_hours};
use crate::queries::profiles::RateBook;
use crate::queries::reconcile::ledgers_by_cluster;
use crate::rollups::Steps;
use crate::rollups::profile::Rates;
use crate::store::{self, Select, node_slots};

#[derive(Clone, Debug)]
pub struct Timeline {
    pub period: Window,
    pub zone: TimeZone,
    pub step: Option<Step>,
    /// With none, all.
    pub clusters: Vec<String>,
}

impl Timeline {
    fn includes(&self, cluster: &String) -> bool {
        self.clusters.is_empty() || self.clusters.contains(cluster)
    }
}

/// What a cluster's nodes used in one step. Only `overhead_kwh` and `total_kwh` include PUE.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct EnergyRow {
    /// The step's start, in Unix milliseconds.
    pub time: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub period: Option<String>,
    pub to_ts: i64,
    pub cluster_id: String,
    pub metered_kwh: f64,
    /// With the jobs that no scheduler has reported.
    pub jobs_kwh: f64,
    pub idle_kwh: f64,
    pub system_kwh: f64,
    pub overhead_kwh: f64,
    /// The sum of the four before it.
    pub total_kwh: f64,
    /// Of the total, over the time that is booked.
    pub mean_power_kw: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub emissions_gms: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub electricity_cost: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub currency: Option<String>,
    /// Weighted by energy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub intensity_gms_per_kwh: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub price_per_kwh: Option<f64>,
    pub provisional: bool,
}

/// The means of a cluster's headline factors over those slots of a step that have them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct FactorRow {
    /// The step's start, in Unix milliseconds.
    pub time: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub period: Option<String>,
    pub cluster_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub intensity_gms_per_kwh: Option<f64>,
    /// That of the step's last slot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub price_per_kwh: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub currency: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pue: Option<f64>,
    pub provisional: bool,
}

/// Rows come by time, and then by cluster. A day whose slots are summed is never cut.
pub fn energy(
    db: &Connection,
    viewer: &Viewer,
    question: &Timeline,
) -> Result<(Window, Vec<EnergyRow>)> {
    viewer.require_admin()?;
    let _snapshot = db.unchecked_transaction()?;
    let asked = question.period.in_whole_slots();
    let period = window(&node_slots::widen(
        db,
        Slot::containing(asked.start)..=Slot::containing(asked.end - 1),
    )?);
    let (mut steps, mut rates) =
        (Steps::new(question.step, &question.zone, period), RateBook::new(db)?);
    let mut rows = BTreeMap::<(Millis, String), (EnergyRow, Weighted, Millis)>::new();
    let sql = "SELECT slot, sum(metered_mj), sum(jobs_host_mj + jobs_gpu_mj),
            sum(idle_host_mj + idle_gpu_mj), sum(system_host_mj + system_gpu_mj),
            max(measured_ms + modelled_ms)
        FROM node_slots WHERE slot >= ? AND slot < ? AND +ledger IN (SELECT value FROM json_each(?))
        GROUP BY slot";
    for ((cluster, name), ledgers) in ledgers_by_cluster(db, period)? {
        if !question.includes(&name) {
            continue;
        }
        let [first, next] = [period.start, period.end].map(|time| Slot::containing(time).0);
        db.each(sql, params![first, next, serde_json::to_string(&ledgers)?], |stored| {
            let (slot, metered, jobs, idle, system, booked): (_, _, _, _, _, Millis) =
                stored.try_into()?;
            let slots = node_slots::widen(db, Slot(slot)..=Slot(slot))?;
            let span = window(&slots);
            let step = match steps.around(span.start + span.length() / 2) {
                step if step.length() < span.length() / 2 => span,
                step => step,
            };
            ensure!(rows.len() < MAX_ROWS, too_many_rows());
            let (row, weighted, time) = rows.entry((step.start, name.clone())).or_default();
            row.to_ts = step.end.min(period.end);
            row.metered_kwh += kilowatt_hours(metered);
            row.jobs_kwh += kilowatt_hours(jobs);
            row.idle_kwh += kilowatt_hours(idle);
            row.system_kwh += kilowatt_hours(system);
            *time += booked;
            let each = kilowatt_hours(jobs + idle + system) / (span.length() / Slot::LENGTH) as f64;
            for slot in slots.start().0..=slots.end().0 {
                let rates = rates.of_slot(cluster, Slot(slot))?;
                let total = each * rates.pue.unwrap_or(1.0);
                row.overhead_kwh += total - each;
                weighted.add(&rates, total);
            }
            Ok(())
        })?;
    }
    let finish = |((time, cluster_id), (row, weighted, booked)): (
        (Millis, String),
        (EnergyRow, Weighted, Millis),
    )| {
        let total_kwh = row.jobs_kwh + row.idle_kwh + row.system_kwh + row.overhead_kwh;
        EnergyRow {
            time,
            period: steps.label(time),
            cluster_id,
            total_kwh,
            mean_power_kw: if booked > 0 { total_kwh * HOUR as f64 / booked as f64 } else { 0.0 },
            emissions_gms: weighted.grams.whole(),
            electricity_cost: weighted.price.whole().filter(|_| !weighted.mixes_currencies),
            currency: weighted.currency(),
            intensity_gms_per_kwh: weighted.grams.mean(),
            price_per_kwh: weighted.mean_price(),
            provisional: weighted.is_provisional,
            ..row
        }
    };
    Ok((period, rows.into_iter().map(finish).collect()))
}

/// Rows come by time, and then by cluster.
pub fn factors(db: &Connection, question: &Timeline) -> Result<(Window, Vec<FactorRow>)> {
    let _snapshot = db.unchecked_transaction()?;
    let period = question.period.in_whole_slots();
    let (mut steps, mut rates) =
        (Steps::new(question.step, &question.zone, period), RateBook::new(db)?);
    let clusters: Vec<(i64, String)> =
        db.all("SELECT id, name FROM clusters", [], |row| row.try_into())?;
    let mut rows = BTreeMap::<(Millis, &str), Weighted>::new();
    for (cluster, name) in clusters.iter().filter(|(_, name)| question.includes(name)) {
        let Some((first, last)) = store::factors::extent(db, *cluster)? else { continue };
        let known = window(&(Slot(first)..=Slot(last))).within(period);
        for slot in (Slot::containing(known.start).0..Slot::containing(known.end).0).map(Slot) {
            ensure!(rows.len() < MAX_ROWS, too_many_rows());
            let row = rows.entry((steps.around(slot.start()).start, name)).or_default();
            row.add(&*rates.of_slot(*cluster, slot)?, 1.0);
        }
    }
    let finish = |((time, cluster), weighted): ((Millis, &str), Weighted)| FactorRow {
        time,
        period: steps.label(time),
        cluster_id: cluster.to_owned(),
        intensity_gms_per_kwh: weighted.grams.mean(),
        provider: weighted.provider.as_deref().map(str::to_owned),
        price_per_kwh: weighted.mean_price(),
        currency: weighted.currency(),
        pue: weighted.pue.mean(),
        provisional: weighted.is_provisional,
    };
    Ok((period, rows.into_iter().map(finish).collect()))
}

fn window(slots: &RangeInclusive<Slot>) -> Window {
    Window { start: slots.start().start(), end: slots.end().end() }
}

/// Slots' factors, each times its slot's weight.
#[derive(Default)]
struct Weighted {
    grams: Product,
    price: Product,
    pue: Product,
    provider: Option<Rc<str>>,
    currency: Option<Rc<str>>,
    mixes_currencies: bool,
    is_provisional: bool,
}

impl Weighted {
    fn add(&mut self, rates: &Rates, weight: f64) {
        let (carbon, price) = (rates.carbon.first(), rates.price.as_ref());
        self.grams.add(carbon.map(|carbon| carbon.grams), weight);
        self.price.add(price.map(|price| price.per_kwh), weight);
        self.pue.add(rates.pue, weight);
        self.provider = carbon.map(|carbon| carbon.provider.clone()).or(self.provider.take());
        if let Some(price) = price {
            let before = self.currency.replace(price.currency.clone());
            self.mixes_currencies |= before.is_some_and(|before| before != price.currency);
        }
        self.is_provisional |= rates.is_provisional;
    }

    fn mean_price(&self) -> Option<f64> {
        self.price.mean().filter(|_| !self.mixes_currencies)
    }

    fn currency(&self) -> Option<String> {
        let code =
            self.currency.as_deref().filter(|code| !code.is_empty() && !self.mixes_currencies);
        code.map(str::to_owned)
    }
}

#[derive(Default)]
struct Product {
    sum: f64,
    weight: f64,
    lacks_a_slot: bool,
}

impl Product {
    fn add(&mut self, factor: Option<f64>, weight: f64) {
        match factor {
            Some(factor) => {
                (self.sum, self.weight) = (self.sum + factor * weight, self.weight + weight)
            }
            None => self.lacks_a_slot = true,
        }
    }

    fn whole(&self) -> Option<f64> {
        (!self.lacks_a_slot).then_some(self.sum)
    }

    /// A factor that never changed should print as it was given.
    fn mean(&self) -> Option<f64> {
        (self.weight > 0.0).then(|| (self.sum / self.weight * 1e9).round() / 1e9)
    }
}
