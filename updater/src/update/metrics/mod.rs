//! The updater's own metrics: how its sources fare, and the factors in force.

mod sites;

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use anyhow::Result;
use joulebook_common::families;
use joulebook_common::page::Page;

use self::sites::SiteMetrics;
use crate::accounting::{HOUR, Millis, Window, seconds};
use crate::config::Config;
use crate::queries::measured_shares;
use crate::store::enhancer_queue::{self, Backlog};
use crate::store::{self, cursors};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SourceId {
    Cluster(String),
    Updater(String),
    Chore { kind: &'static str, id: String },
}

#[derive(Clone, Copy, Debug, Default)]
pub struct SourceStatus {
    pub up: bool,
    pub failures: u64,
    pub rejected: u64,
    /// Its own update interval, where that is shorter.
    pub due_within: Option<Millis>,
}

impl SourceStatus {
    pub fn note(&mut self, outcome: &Result<()>) {
        self.up = outcome.is_ok();
        self.failures += u64::from(!self.up);
    }
}

/// Of each source that has been tried.
pub type Statuses = BTreeMap<SourceId, SourceStatus>;

type Labels = Vec<(&'static str, String)>;

pub struct Snapshot {
    /// With each source's lag.
    sources: Vec<(Labels, SourceStatus, Option<Millis>)>,
    clusters: Vec<Labels>,
    backlogs: Vec<Backlog>,
    last_hour: Vec<(String, f64)>,
    sites: SiteMetrics,
    update_interval: Duration,
}

impl Snapshot {
    pub fn take(config: &Config, statuses: Statuses, now: Millis) -> Result<Self> {
        let db = store::open_for_reading(&config.data.path)?;
        let mut sources = Vec::new();
        for (id, status) in statuses {
            let (kind, read_until, id) = match id {
                SourceId::Cluster(id) => {
                    let cursor = cursors::cluster(&db, &id)?;
                    ("cluster", cursor.read_until.or(Some(cursor.since)), id)
                }
                SourceId::Updater(id) => {
                    let cursor = cursors::updater(&db, &id)?;
                    ("updater", cursor.read_until.or(Some(cursor.since)), id)
                }
                SourceId::Chore { kind, id } => (kind, None, id),
            };
            let lag = read_until.map(|time| now - time);
            sources.push((vec![("kind", kind.to_owned()), ("id", id)], status, lag));
        }
        let mut clusters = Vec::new();
        for cluster in &config.clusters {
            clusters.push(vec![
                ("cluster_id", cluster.id.clone()),
                ("manager_cluster", cursors::cluster(&db, &cluster.id)?.manager_cluster),
                ("site", cluster.site.id.clone()),
            ]);
        }
        Ok(Self {
            sources,
            clusters,
            backlogs: enhancer_queue::backlogs(&db)?,
            last_hour: measured_shares(&db, Window { start: now - HOUR, end: now })?,
            sites: SiteMetrics::take(&db, &config.sites, now)?,
            update_interval: config.data.update_interval,
        })
    }

    pub fn write(&self, page: &mut Page) -> fmt::Result {
        self.write_sources(page)?;
        self.write_backlogs(page)?;
        self.write_factors(page)
    }

    fn write_backlogs(&self, page: &mut Page) -> fmt::Result {
        let waiting = self.backlogs.iter().filter(|backlog| backlog.failure.is_none());
        page.gauges(
            &families::ENHANCER_WAITING_RUNS,
            waiting.map(|backlog| ([("cluster_id", backlog.cluster.as_str())], backlog.runs)),
        )?;
        page.gauges(
            &families::ENHANCER_FAILING_RUNS,
            self.backlogs.iter().filter_map(|Backlog { cluster, runs, failure }| {
                let enhancer = failure.as_ref()?.0.enhancer.as_str();
                Some(([("cluster_id", cluster.as_str()), ("enhancer", enhancer)], *runs))
            }),
        )
    }

    fn write_sources(&self, page: &mut Page) -> fmt::Result {
        let sources = || self.sources.iter().cloned();
        page.gauges(
            &families::UPDATE_INTERVAL,
            [(Labels::new(), self.update_interval.as_secs_f64())],
        )?;
        page.gauges(
            &families::SOURCE_UP,
            sources().map(|(labels, status, _)| (labels, i64::from(status.up))),
        )?;
        page.gauges(
            &families::SOURCE_LAG,
            sources().filter_map(|(labels, _, lag)| Some((labels, seconds(lag?)))),
        )?;
        page.counters(
            &families::SOURCE_FAILURES,
            sources().map(|(labels, status, _)| (labels, status.failures)),
        )?;
        page.counters(
            &families::SOURCE_REJECTED_RECORDS,
            sources().map(|(labels, status, _)| (labels, status.rejected)),
        )?;
        page.gauges(
            &families::COVERAGE,
            self.last_hour.iter().map(|(id, share)| ([("cluster_id", id.as_str())], *share)),
        )
    }

    fn write_factors(&self, page: &mut Page) -> fmt::Result {
        page.gauges(
            &families::CLUSTER_INFO,
            self.clusters.iter().map(|labels| (labels.as_slice(), 1)),
        )?;
        self.sites.write(page)
    }
}
