//! A unit's custom columns and metrics, and the enhancers behind them.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use rusqlite::Connection;
use serde::Serialize;
use serde_json::Value;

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
}

/// Finds each run's [`Enhancement`].
pub struct Enhancements {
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
        let failing_enhancer = enhancer_queue::of_run(db, run)?.flatten();
        let waiting = Enhancement { failing_enhancer, ..Enhancement::default() };
        let Some(stored) = enhanced::of_run(db, run)? else { return Ok(waiting) };
        let versions = match self.versions.entry(stored.versions) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(enhancer_versions::of_list(db, stored.versions)?),
        };
        Ok(Enhancement {
            custom: stored.enhanced.custom_columns().collect(),
            custom_cut: stored.enhanced.custom_cut,
            enhancers: versions.clone(),
            ..waiting
        })
    }
}
