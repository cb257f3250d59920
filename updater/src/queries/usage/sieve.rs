//! Which runs a report admits: the access rules, and all filters but those of custom columns.

use anyhow::Result;
use rusqlite::Connection;
use serde_json::json;

use super::question::COLUMNS;
use super::{By, Question};
use crate::access::{Sight, Viewer};
use crate::accounting::Window;
use crate::queries::listing::filter::{self, CLUSTERS, NAMED, STATES};
use crate::rollups::sums::Key;
use crate::store::Select;

pub(super) struct Sieve {
    sight: Sight,
    /// Whether it admits only the runs that the viewer may see one by one, and so not everyone's.
    pub is_of_visible_runs: bool,
    /// The viewer's own, where nothing else is wanted.
    own: Option<Sight>,
    /// Those of [`Question::projects_of`].
    others: Vec<Sight>,
    /// The ids that each filtered column may have.
    only: Vec<(By, Vec<i64>)>,
}

impl Sieve {
    pub fn new(db: &Connection, viewer: &Viewer, question: &Question) -> Result<Self> {
        let mut only = Vec::new();
        for (_, by) in COLUMNS {
            let values = question.only.iter().filter(|of| of.0 == by).map(|of| of.1.clone());
            let values: Vec<String> = values.collect();
            let sql = match by {
                By::Cluster => CLUSTERS,
                By::State => STATES,
                _ => NAMED,
            };
            if !values.is_empty() {
                only.push((by, filter::ids(db, sql, &values)?));
            }
        }
        let is_of_visible_runs = question.tells_runs_apart() && !viewer.is_admin();
        let others = question.projects_of.iter().map(|user| Viewer::user(user).sight_of_totals(db));
        Ok(Self {
            sight: match is_of_visible_runs {
                true => viewer.sight_of_runs(db)?,
                false => viewer.sight_of_totals(db)?,
            },
            is_of_visible_runs,
            own: question.is_own_only.then(|| viewer.sight_of_own(db)).transpose()?,
            others: others.collect::<Result<_>>()?,
            only,
        })
    }

    pub fn admits_cluster(&self, cluster: i64) -> bool {
        self.only.iter().all(|(by, ids)| *by != By::Cluster || ids.contains(&cluster))
    }

    pub fn admits(&self, cluster: i64, key: &Key) -> bool {
        let (owner, project) = (key.owner.into(), key.project.into());
        // What an enhancer has put under a user's name is in their totals, but not theirs to see.
        let shows_total = |sight: &Sight| {
            sight.shows(owner, cluster, project) || sight.is_of(key.user.into(), cluster)
        };
        let is_shown = match self.is_of_visible_runs {
            true => self.sight.shows(owner, cluster, project),
            false => shows_total(&self.sight),
        };
        let fits = |(by, ids): &(By, Vec<i64>)| {
            let has = |id: u32| ids.contains(&id.into());
            match by {
                By::Cluster => ids.contains(&cluster),
                By::Project => has(key.project),
                By::User => has(key.user) || has(key.owner),
                By::Group => has(key.group),
                By::Partition => has(key.partition),
                By::State => has(key.state),
                By::Custom(_) => true,
            }
        };
        is_shown
            && self.own.as_ref().is_none_or(|own| own.is_of(owner, cluster))
            && (self.others.is_empty() || self.others.iter().any(shows_total))
            && self.only.iter().all(fits)
    }

    /// The scheduler's users among whose runs, which have an index, are all that it admits.
    /// `None` is everyone.
    pub fn owners(&self, db: &Connection) -> Result<Option<Vec<i64>>> {
        let mut lists = Vec::new();
        for sight in self.own.iter().chain(self.is_of_visible_runs.then_some(&self.sight)) {
            lists.extend(sight.owners(db)?);
        }
        for (by, ids) in &self.only {
            let sql = match by {
                By::User => {
                    "SELECT value FROM json_each(?1) UNION SELECT runs.user FROM json_each(?1)
                     CROSS JOIN enhanced ON enhanced.user = value CROSS JOIN runs ON runs.id = run"
                }
                By::Project => {
                    "SELECT DISTINCT user FROM json_each(?) CROSS JOIN project_users ON project = value"
                }
                _ => continue,
            };
            lists.push(db.all(sql, [json!(ids).to_string()], |row| row.get(0))?);
        }
        Ok(lists.into_iter().min_by_key(Vec::len))
    }

    /// Whether retention may have deleted runs that it would admit in `period`.
    pub fn has_expired_runs(&self, db: &Connection, period: Window) -> Result<bool> {
        let sql = "SELECT id FROM clusters WHERE expired_until > ?";
        let clusters = db.all(sql, [period.start], |row| row.get(0))?;
        Ok(clusters.into_iter().any(|cluster| self.admits_cluster(cluster)))
    }
}
