//! Which runs are asked for.

use std::collections::HashSet;

use anyhow::Result;
use joulebook_common::hostlist::{Hostlist, short_name};
use joulebook_common::manager::Manager;
use rusqlite::Connection;
use serde_json::json;

use crate::access::Viewer;
use crate::accounting::{Millis, Window};
use crate::queries::BadRequest;
use crate::queries::stats::has_expired;
use crate::store::Select;

/// An empty list leaves nothing out.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub clusters: Vec<String>,
    pub projects: Vec<String>,
    pub users: Vec<String>,
    pub partitions: Vec<String>,
    pub qos: Vec<String>,
    pub groups: Vec<String>,
    /// Also admits the runs whose record may not name all their nodes.
    pub nodes: Option<Nodes>,
    /// Each is a state's first word, in any letter case.
    pub states: Vec<String>,
    /// Each is a part of a run's name, in any case of its ASCII letters.
    pub names: Vec<String>,
    pub ids: Vec<String>,
    /// Whether `ids` also stand for display ids, and an array's for its tasks.
    pub with_tasks: bool,
    /// Leaves out the runs of others that the viewer may see.
    pub is_own_only: bool,
    pub when: When,
}

/// Nodes by their short names, in any letter case.
#[derive(Clone, Debug)]
pub struct Nodes(HashSet<String>);

impl Nodes {
    const MOST: usize = 100_000;
    /// Of all names together. A range repeats whatever stands before it.
    const MOST_MEBIBYTES: usize = 4;

    /// Such as `node[01-04]`.
    pub fn of(list: &str) -> Result<Self, BadRequest> {
        let (mut keys, mut bytes) = (HashSet::new(), 0);
        for (index, name) in Hostlist::new(list).names().enumerate() {
            bytes += name.len();
            if index == Self::MOST || bytes > Self::MOST_MEBIBYTES << 20 {
                return Err(BadRequest(format!(
                    "at most {} nodes, with {} MiB of names, can be chosen by",
                    Self::MOST,
                    Self::MOST_MEBIBYTES
                )));
            }
            keys.insert(Self::key(&name));
        }
        Ok(Self(keys))
    }

    pub fn has_one_of(&self, list: &str) -> bool {
        Hostlist::new(list).names().any(|name| self.0.contains(&Self::key(&name)))
    }

    fn key(name: &str) -> String {
        short_name(name).to_ascii_lowercase()
    }
}

/// Both ends of a period count.
#[derive(Clone, Copy, Debug, Default)]
pub enum When {
    #[default]
    Ever,
    Ended(Window),
    EndedOrRunning(Window),
    Alive(Window),
}

/// A project with more has runs enough among the latest of all.
const FEW_USERS: usize = 100;

pub const NAMED: &str = "SELECT names.id FROM json_each(?) CROSS JOIN names ON text = value";
pub const CLUSTERS: &str =
    "SELECT clusters.id FROM json_each(?) CROSS JOIN clusters ON name = value";
pub const STATES: &str = "SELECT names.id FROM json_each(?) CROSS JOIN names
    ON substr(text || ' ', 1, length(value) + 1) = value || ' ' COLLATE NOCASE";
const TASKS: &str = r#"
    UNION SELECT runs.id FROM json_each(?1) CROSS JOIN runs ON display_id = value
    UNION SELECT runs.id FROM json_each(?1) AS job CROSS JOIN json_each('["_", "+", ".", "["]') AS mark
    CROSS JOIN runs ON display_id > job.value || mark.value AND display_id < job.value || mark.value || '~'"#;

impl Filter {
    /// When a finished run must have ended.
    pub(super) fn ends(&self) -> Window {
        match self.when {
            When::Ever => Window { start: Millis::MIN, end: Millis::MAX },
            When::Ended(period) | When::EndedOrRunning(period) => period,
            When::Alive(period) => Window { end: Millis::MAX, ..period },
        }
    }

    /// Whether retention may have deleted runs of the period.
    pub fn lacks_expired_runs(&self, db: &Connection) -> Result<bool> {
        let has_period = !matches!(self.when, When::Ever);
        Ok(has_period && has_expired(db, self.ends().start, &self.clusters)?)
    }

    pub(super) fn includes_running(&self) -> bool {
        !matches!(self.when, When::Ended(_))
    }

    pub(super) fn ids_as_json(&self) -> String {
        json!(self.ids).to_string()
    }

    /// A user's runs have an index, and a project's have none. So this gives the users of a few
    /// people's projects, with commas between, unless the runs are better found otherwise.
    pub(super) fn project_users(&self, db: &Connection, viewer: &Viewer) -> Result<Option<String>> {
        let is_narrower = self.is_own_only || !self.users.is_empty() || !self.ids.is_empty();
        if self.projects.is_empty()
            || is_narrower
            || viewer.sight_of_runs(db)?.only_user().is_some()
        {
            return Ok(None);
        }
        let sql = format!("SELECT DISTINCT user FROM project_users WHERE project IN ({NAMED})");
        let users = ids(db, &sql, &self.projects)?;
        Ok((users.len() <= FEW_USERS).then(|| with_commas(&users)))
    }

    /// All but the runs' ends, as a condition on `enhanced_runs`. `?1` is [`Self::ids_as_json`].
    pub(super) fn condition(&self, db: &Connection, viewer: &Viewer) -> Result<String> {
        let mut conditions = vec![viewer.runs(db)?];
        for (column, sql, texts) in [
            ("cluster", CLUSTERS, &self.clusters),
            ("project", NAMED, &self.projects),
            ("partition", NAMED, &self.partitions),
            ("qos", NAMED, &self.qos),
            ("user_group", NAMED, &self.groups),
            ("state", STATES, &self.states),
        ] {
            if !texts.is_empty() {
                conditions.push(format!("{column} IN ({})", id_list(db, sql, texts)?));
            }
        }
        // As in CEEMS, who asks for a project's runs also gets those of its service account.
        let services: Vec<_> = self.projects.iter().map(|name| format!("{name}:svc")).collect();
        if self.is_own_only {
            let (own, services) =
                (viewer.own(db, "scheduler_user")?, id_list(db, NAMED, &services)?);
            let with_services = format!("({own} OR scheduler_user IN ({services}))");
            conditions.push(if services.is_empty() { own } else { with_services });
        }
        if !self.users.is_empty() {
            conditions
                .push(of_users(db, &id_list(db, NAMED, &[&self.users[..], &services].concat())?)?);
        }
        if !self.names.is_empty() {
            conditions.push(format!(
                "({})",
                Vec::from_iter(self.names.iter().map(|it| named_with(it))).join(" OR ")
            ));
        }
        if let When::Alive(period) = self.when {
            conditions.push(format!("started <= {}", period.end));
        }
        let mut all = conditions.join(" AND ");
        if !self.ids.is_empty() {
            let ids = "SELECT runs.id FROM json_each(?1) CROSS JOIN runs ON job_id = value";
            // The `+` keeps SQLite from going through all of a user's runs to find them.
            all = format!("id IN ({ids}{}) AND +({all})", if self.with_tasks { TASKS } else { "" });
        }
        match &self.nodes {
            Some(nodes) => Ok(format!("{all} AND {}", self.on_nodes(db, nodes, &all)?)),
            None => Ok(all),
        }
    }

    /// SQL cannot expand a list of nodes, so each list that the `chosen` runs have is tried here.
    fn on_nodes(&self, db: &Connection, nodes: &Nodes, chosen: &str) -> Result<String> {
        let sql = format!(
            "SELECT node_list FROM enhanced_runs WHERE {chosen} AND ended BETWEEN ?2 AND ?3
             UNION ALL SELECT node_list FROM enhanced_runs WHERE {chosen} AND ended IS NULL"
        );
        let (mut fitting, Window { start, end }) = (HashSet::new(), self.ends());
        db.each(&sql, (self.ids_as_json(), start, end), |row| {
            let list = row.get_ref(0)?.as_str()?;
            if !fitting.contains(list) && nodes.has_one_of(list) {
                fitting.insert(list.to_owned());
            }
            Ok(())
        })?;
        Ok(format!(
            "(node_list IN (SELECT value FROM json_each({}))
              OR cpus > 1 AND cluster IN (SELECT id FROM clusters WHERE manager = '{}'))",
            as_text(&json!(fitting).to_string()),
            Manager::Gridengine.name()
        ))
    }
}

fn named_with(part: &str) -> String {
    format!("instr(lower(name), {})", as_text(&part.to_ascii_lowercase()))
}

/// In hexadecimal, so that it stays text.
fn as_text(text: &str) -> String {
    let digits: String = text.bytes().map(|it| format!("{it:02x}")).collect();
    format!("CAST(x'{digits}' AS TEXT)")
}

/// A user goes by the scheduler's name, which has an index, and by any that an enhancer gave.
fn of_users(db: &Connection, ids: &str) -> Result<String> {
    let renamed = format!("SELECT run FROM enhanced WHERE user IN ({ids})");
    Ok(match db.first(&renamed, [], |_| Ok(()))? {
        Some(()) => format!("(scheduler_user IN ({ids}) OR id IN ({renamed}))"),
        None => format!("scheduler_user IN ({ids})"),
    })
}

/// The ids that `sql` finds for `texts`.
pub fn ids(db: &Connection, sql: &str, texts: &[String]) -> Result<Vec<i64>> {
    db.all(sql, [json!(texts).to_string()], |row| row.get(0))
}

fn id_list(db: &Connection, sql: &str, texts: &[String]) -> Result<String> {
    Ok(with_commas(&ids(db, sql, texts)?))
}

fn with_commas(ids: &[i64]) -> String {
    Vec::from_iter(ids.iter().map(i64::to_string)).join(", ")
}
