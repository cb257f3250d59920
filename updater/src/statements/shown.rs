//! The statements that a viewer may see: closed ones, and drafts of the open months.

use std::collections::BTreeMap;
use std::iter;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use rusqlite::Connection;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use utoipa::ToSchema;

use super::{Month, Statement, draft, text};
use crate::access::{Readers, Viewer};
use crate::config::{Config, Site};
use crate::queries::BadRequest;
use crate::store::statements::{self as stored, Filter};

/// A draft reads all of a site's runs, and any user can ask for one.
const DRAFTS_STAND_FOR: Duration = Duration::from_mins(1);

/// They are all in memory at once.
const MAX_SHOWN: usize = 20_000;

/// By site and month, with when they were made.
type Drafts = BTreeMap<(String, Month), (Instant, Arc<[Shown]>)>;

/// Clones share their drafts.
#[derive(Clone)]
pub struct Statements {
    sites: Arc<[Arc<Site>]>,
    readers: Readers,
    /// Locked while one is made, so that drafts take one reader at most.
    drafts: Arc<Mutex<Drafts>>,
}

/// What is `None` is not asked about.
#[derive(Clone, Debug, Default)]
pub struct Wanted {
    pub number: Option<i64>,
    pub month: Option<Month>,
    pub project: Option<String>,
    pub site: Option<String>,
    /// Also those of `month` as they would be now, where it has begun and is not closed.
    pub with_drafts: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = ShownStatement)]
pub struct Shown {
    #[serde(flatten)]
    pub statement: Statement,
    /// As it was printed when its month was closed.
    pub text: String,
}

impl Statements {
    pub fn new(config: &Config, readers: Readers) -> Self {
        Self { sites: config.sites.clone().into(), readers, drafts: Arc::default() }
    }

    /// The closed ones by number, and then the drafts.
    pub async fn find(&self, viewer: &Viewer, wanted: Wanted) -> Result<Vec<Shown>> {
        let mut drafts = Vec::new();
        if let Some(month) = wanted.month.filter(|_| wanted.with_drafts && wanted.number.is_none())
        {
            for site in self.sites.iter().filter(|it| wanted.site.iter().all(|id| *id == it.id)) {
                let is_wanted =
                    |it: &&Shown| wanted.project.iter().all(|name| *name == it.statement.project);
                let all = self.drafts(site, month).await?;
                drafts.extend(all.iter().filter(is_wanted).cloned());
            }
        }
        let viewer = viewer.clone();
        let visible = move |db: &Connection| {
            let Wanted { number, month, project, site, .. } = wanted;
            let filter =
                Filter { number, month, project: project.as_deref(), site: site.as_deref() };
            let mut visible = Vec::new();
            let mut offer = |shown: Shown| {
                let Statement { site, project, lines, not_charged, .. } = &shown.statement;
                let billed = lines.iter().chain(not_charged).map(|line| line.cluster_id.as_str());
                if viewer.sees_statement(db, site, project, billed)? {
                    visible.push(shown);
                }
                ensure!(
                    visible.len() <= MAX_SHOWN,
                    BadRequest(format!(
                        "over {MAX_SHOWN} statements fit: choose a month or project"
                    ))
                );
                Ok(())
            };
            let is_member =
                |site: &str, project: &str| viewer.sees_statement(db, site, project, iter::empty());
            stored::each(db, filter, is_member, |frozen| {
                offer(Shown { statement: serde_json::from_str(&frozen.json)?, text: frozen.text })
            })?;
            drafts.into_iter().try_for_each(offer)?;
            Ok(visible)
        };
        self.readers.read(visible).await
    }

    async fn drafts(&self, site: &Arc<Site>, month: Month) -> Result<Arc<[Shown]>> {
        let id = site.id.clone();
        let closed = self.readers.read(move |db| stored::closed_months(db, &id)).await?;
        let present = Month::containing(Timestamp::now().as_millisecond(), &site.time_zone);
        // Months before the first that was closed are never billed.
        if month > present || closed.last().is_some_and(|(last, _)| month <= *last) {
            return Ok(Arc::default());
        }
        let (mut drafts, key) = (self.drafts.lock().await, (site.id.clone(), month));
        drafts.retain(|_, (made, _)| made.elapsed() < DRAFTS_STAND_FOR);
        if let Some((_, known)) = drafts.get(&key) {
            return Ok(known.clone());
        }
        let site = site.clone();
        let make = move |db: &Connection| {
            let _snapshot = db.unchecked_transaction()?;
            let shown = |(statement, _)| Ok(Shown { text: text::of(&statement)?, statement });
            draft(db, &site, month)?.statements.into_iter().map(shown).collect::<Result<Arc<[_]>>>()
        };
        let made = self.readers.read(make).await?;
        drafts.insert(key, (Instant::now(), made.clone()));
        Ok(made)
    }
}
