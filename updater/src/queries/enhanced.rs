//! Enhancers' share in a unit, its custom metrics, and the figures that enhancers start from.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result};
use rusqlite::Connection;
use serde::Serialize;
use serde_json::Value;

use super::records;
use super::unit::Unit;
use super::units::Reader;
use crate::accounting::{Millis, millijoules};
use crate::enhancers::{Chain, Figures, Job, Supplied};
use crate::store::enhancer_versions::{self, UsedVersion};
use crate::store::{custom, enhanced, enhancer_queue};

#[derive(Clone, Debug, Default, Serialize, serde::Deserialize, utoipa::ToSchema)]
#[serde(default)]
pub struct Enhancement {
    /// Enhancers' columns, such as `Cust_app`, and custom metrics, such as `images`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub custom: BTreeMap<String, Value>,
    /// Whether a limit left out a custom column or a part of one.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub custom_cut: bool,
    /// The versions that made this run's figures, in running order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub enhancers: Vec<UsedVersion>,
    /// The one that keeps this run from being enhanced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failing_enhancer: Option<String>,
    /// The whole run's tariff charge and its currency, where an enhancer set `Cost`.
    #[serde(skip)]
    pub cost: Option<(f64, String)>,
    #[serde(skip)]
    pub energy: Option<Supplied>,
    #[serde(skip)]
    pub is_queued: bool,
}

/// Finds each run's [`Enhancement`]. The default finds none.
#[derive(Default)]
pub(super) struct Enhancements {
    is_in_use: bool,
    has_metrics: bool,
    versions: HashMap<i64, Vec<UsedVersion>>,
}

impl Enhancements {
    pub fn new(db: &Connection) -> Result<Self> {
        let (is_in_use, has_metrics) = (enhanced::is_in_use(db)?, custom::is_in_use(db)?);
        Ok(Self { is_in_use, has_metrics, versions: HashMap::new() })
    }

    pub fn of_run(&mut self, db: &Connection, run: i64) -> Result<Enhancement> {
        let mut enhancement = self.by_enhancers(db, run)?;
        if self.has_metrics {
            let (metrics, cut) = custom::of_run(db, run)?;
            enhancement.custom.extend(metrics);
            enhancement.custom_cut |= cut;
        }
        Ok(enhancement)
    }

    fn by_enhancers(&mut self, db: &Connection, run: i64) -> Result<Enhancement> {
        if !self.is_in_use {
            return Ok(Enhancement::default());
        }
        let queued = enhancer_queue::of_run(db, run)?;
        let (is_queued, failing_enhancer) = (queued.is_some(), queued.flatten());
        let waiting = Enhancement { is_queued, failing_enhancer, ..Enhancement::default() };
        let Some(stored) = enhanced::of_run(db, run)? else { return Ok(waiting) };
        let versions = match self.versions.entry(stored.versions) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(enhancer_versions::of_list(db, stored.versions)?),
        };
        Ok(Enhancement {
            custom: stored.enhanced.custom_columns().collect(),
            custom_cut: stored.enhanced.custom_cut,
            enhancers: versions.clone(),
            cost: stored.enhanced.cost.map(|cost| (cost, stored.currency)),
            energy: stored.enhanced.energy,
            ..waiting
        })
    }
}

/// Call it once a unit has its other figures.
pub(super) fn overlay(unit: &mut Unit) {
    unit.settled &= !unit.enhancement.is_queued;
}

/// Those of `runs` that exist, with as much as `chain` reads of them. `db` must be outside any
/// transaction.
pub fn jobs_to_enhance(db: &Connection, chain: &Chain, runs: &[i64]) -> Result<Vec<Job>> {
    let _snapshot = db.unchecked_transaction()?;
    let mut jobs = enhanced::jobs(db, runs, chain.reads_shared_ids())?;
    if chain.reads_figures() {
        let mut reader = PlainFigures::new(db)?;
        for job in &mut jobs {
            (job.figures, job.standing.is_final) = reader.of_run(job.run)?;
        }
    }
    Ok(jobs)
}

/// Reads runs' figures as they are without enhancers.
struct PlainFigures<'a> {
    db: &'a Connection,
    reader: Reader<'a>,
}

impl<'a> PlainFigures<'a> {
    fn new(db: &'a Connection) -> Result<Self> {
        let mut reader = Reader::new(db)?;
        reader.enhancements = Enhancements::default();
        Ok(Self { db, reader })
    }

    /// With whether the run is settled.
    fn of_run(&mut self, run: i64) -> Result<(Figures, bool)> {
        let (record, mut unit) = records::one(self.db, run)?.context("the run is gone")?;
        self.reader.add_figures(&record, &mut unit)?;
        let energy = unit.it_energy_kwh.values().map(|&kwh| millijoules(kwh)).reduce(|a, b| a + b);
        let seconds = unit.metric("total_time_seconds", "walltime").unwrap_or_default();
        let figures = Figures {
            elapsed: (seconds * 1e3).round() as Millis,
            resizes: record.resizes,
            energy,
            energy_source: unit.source,
            has_readings: unit.has_readings,
            peak_memory_bytes: unit.peak_memory_bytes,
        };
        Ok((figures, unit.settled))
    }
}
