//! The updater's own metrics: how its sources fare, and the factors in force.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use anyhow::Result;
use joulebook_common::page::Page;

use crate::accounting::{HOUR, Millis, Slot, Window, seconds, timestamp};
use crate::config::{Config, Site};
use crate::pricing::Rates;
use crate::queries::measured_shares;
use crate::store::{self, cursors};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SourceId {
    Cluster(String),
    Updater(String),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct SourceStatus {
    pub up: bool,
    pub failures: u64,
    pub rejected: u64,
}

/// Of each source that has been tried.
pub type Statuses = BTreeMap<SourceId, SourceStatus>;

type Labels = Vec<(&'static str, String)>;

pub struct Snapshot {
    /// With each source's lag.
    sources: Vec<(Labels, SourceStatus, Millis)>,
    last_hour: Vec<(String, f64)>,
    sites: Vec<(Arc<Site>, Rates)>,
}

impl Snapshot {
    pub fn take(config: &Config, statuses: Statuses, now: Millis) -> Result<Self> {
        let db = store::open_for_reading(&config.data.path)?;
        let mut sources = Vec::new();
        for (id, status) in statuses {
            let (kind, read_until, id) = match id {
                SourceId::Cluster(id) => {
                    let cursor = cursors::cluster(&db, &id)?;
                    ("cluster", cursor.read_until.unwrap_or(cursor.since), id)
                }
                SourceId::Updater(id) => {
                    let cursor = cursors::updater(&db, &id)?;
                    ("updater", cursor.read_until.unwrap_or(cursor.since), id)
                }
            };
            sources.push((vec![("kind", kind.to_owned()), ("id", id)], status, now - read_until));
        }
        let slot = timestamp(Slot::containing(now).start());
        Ok(Self {
            sources,
            last_hour: measured_shares(&db, Window { start: now - HOUR, end: now })?,
            sites: config.sites.iter().map(|site| (site.clone(), site.rates(slot))).collect(),
        })
    }

    pub fn write(&self, page: &mut Page) -> fmt::Result {
        self.write_sources(page)?;
        self.write_factors(page)
    }

    fn write_sources(&self, page: &mut Page) -> fmt::Result {
        let sources = || self.sources.iter().cloned();
        page.gauges(
            "joulebook_source_up",
            "Whether the last update from this scheduler or engine succeeded",
            sources().map(|(labels, status, _)| (labels, i64::from(status.up))),
        )?;
        page.gauges(
            "joulebook_source_lag_seconds",
            "How far the books are behind the present",
            sources().map(|(labels, _, lag)| (labels, seconds(lag))),
        )?;
        page.counters(
            "joulebook_source_failures_total",
            "Updates that failed",
            sources().map(|(labels, status, _)| (labels, status.failures)),
        )?;
        page.counters(
            "joulebook_source_rejected_records_total",
            "Records that were skipped as unreadable",
            sources().map(|(labels, status, _)| (labels, status.rejected)),
        )?;
        page.gauges(
            "joulebook_coverage_ratio",
            "The share of the last hour's node time that a meter measured",
            self.last_hour.iter().map(|(id, share)| ([("cluster_id", id.as_str())], *share)),
        )
    }

    fn write_factors(&self, page: &mut Page) -> fmt::Result {
        page.gauges(
            "joulebook_site_pue_ratio",
            "The facility's energy over the IT energy",
            self.sites.iter().map(|(site, rates)| ([("site", site.id.as_str())], rates.pue)),
        )?;
        page.gauges(
            "ceems_emissions_gCo2_kWh",
            "The grid's carbon intensity",
            self.sites.iter().flat_map(|(site, rates)| {
                rates.carbon.iter().map(|factor| {
                    let labels = [
                        ("site", site.id.as_str()),
                        ("provider", factor.provider),
                        ("provider_name", factor.provider),
                        ("country_code", site.country.code),
                        ("country", site.country.name()),
                    ];
                    (labels, factor.per_kwh)
                })
            }),
        )?;
        page.gauges(
            "joulebook_site_price_per_kwh",
            "The price of electricity",
            self.sites.iter().filter_map(|(site, rates)| {
                let price = rates.price.as_ref()?;
                let currency = site.currency.as_deref().unwrap_or_default();
                let labels =
                    [("site", &*site.id), ("provider", price.provider), ("currency", currency)];
                Some((labels, price.per_kwh))
            }),
        )
    }
}
