//! The access rules, as conditions for the query layer's SQL. They hold only integers of our own.

use anyhow::Result;
use rusqlite::{Connection, params};

use crate::store::Select;

/// Projects in which the viewer has a role that shows all the runs.
const OPEN_PROJECTS: &str = "SELECT DISTINCT cluster, project FROM members
    CROSS JOIN clusters ON clusters.id = cluster
    WHERE user = ? AND project != 0 AND (role = 'coordinator' OR manager IN ('openstack', 'k8s'))";
/// To have no project is not to share one.
const ALL_PROJECTS: &str =
    "SELECT DISTINCT cluster, project FROM members WHERE user = ? AND project != 0";
/// A cloud can give a name to someone else. It is its first holder's only while that one is a member,
/// if only of no project.
const DISOWNED: &str = "SELECT cluster FROM holders WHERE kind = 'user' AND name = ?1
    AND cluster NOT IN (SELECT cluster FROM members WHERE user = ?2 AND role = 'member')";

/// On whose behalf the database is read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Viewer {
    /// Empty for nobody in particular.
    name: String,
    is_admin: bool,
    /// The clusters on which this name is someone else's.
    foreign: Vec<String>,
}

/// What one right shows, by ids in `clusters` and `names`. The default is nothing.
#[derive(Clone, Debug, Default)]
pub struct Sight {
    is_all: bool,
    user: Option<i64>,
    /// Each with its cluster first.
    projects: Vec<(i64, i64)>,
    /// The clusters on which it shows nothing.
    foreign: Vec<i64>,
    /// The clouds on which the runs under the user's name may be those of a deleted namesake.
    disowned: Vec<i64>,
}

impl Sight {
    pub fn shows(&self, user: i64, cluster: i64, project: i64) -> bool {
        self.is_all
            || self.is_of(user, cluster)
            || (self.projects.contains(&(cluster, project)) && !self.foreign.contains(&cluster))
    }

    pub fn is_of(&self, user: i64, cluster: i64) -> bool {
        self.user == Some(user) && self.is_at_home_on(cluster)
    }

    fn is_at_home_on(&self, cluster: i64) -> bool {
        !self.foreign.contains(&cluster) && !self.disowned.contains(&cluster)
    }

    /// If it shows one user's and nothing else.
    pub fn only_user(&self) -> Option<i64> {
        self.user.filter(|_| self.projects.is_empty())
    }

    /// The scheduler's users whose runs it can show, or `None` for everyone.
    pub fn owners(&self, db: &Connection) -> Result<Option<Vec<i64>>> {
        let sql = "SELECT user FROM json_each(?1) CROSS JOIN project_users ON project = value ->> 1
                   UNION SELECT ?2 WHERE ?2 NOT NULL";
        let values = params![serde_json::to_string(&self.projects)?, self.user];
        (!self.is_all).then(|| db.all(sql, values, |row| row.get(0))).transpose()
    }

    fn condition(&self, user_column: &str) -> String {
        let pairs: Vec<_> = self.projects.iter().map(|pair| format!("{pair:?}")).collect();
        let own = self.user.map(|id| except_on(format!("{user_column} = {id}"), &self.disowned));
        let condition = match own {
            None => u8::from(self.is_all).to_string(),
            Some(own) if pairs.is_empty() => own,
            Some(own) => format!("({own} OR (cluster, project) IN (VALUES {}))", pairs.join(", ")),
        };
        except_on(condition, &self.foreign)
    }
}

fn except_on(condition: String, clusters: &[i64]) -> String {
    let ids: Vec<_> = clusters.iter().map(i64::to_string).collect();
    if ids.is_empty() {
        condition
    } else {
        format!("({condition} AND cluster NOT IN ({}))", ids.join(", "))
    }
}

/// The viewer may not know the answer: status 403. The caller may read it.
#[derive(Debug)]
pub struct Forbidden(pub &'static str);

impl std::fmt::Display for Forbidden {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(self.0)
    }
}

impl std::error::Error for Forbidden {}

impl Viewer {
    /// Whoever has opened the database file can read all of it.
    pub const FILE_READER: Self = Self { name: String::new(), is_admin: true, foreign: Vec::new() };

    pub fn user(name: &str) -> Self {
        Self { name: name.to_owned(), is_admin: false, foreign: Vec::new() }
    }

    pub fn admin(name: &str) -> Self {
        Self { is_admin: true, ..Self::user(name) }
    }

    /// The same person, who is not the user of that name on the clusters with these ids.
    pub fn foreign_to(self, clusters: &[String]) -> Self {
        Self { foreign: clusters.to_vec(), ..self }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn is_admin(&self) -> bool {
        self.is_admin
    }

    /// The same person without an admin's rights.
    pub fn as_user(&self) -> Self {
        Self { is_admin: false, ..self.clone() }
    }

    /// For what is nobody's own, such as the meters' totals.
    pub fn require_admin(&self) -> Result<(), Forbidden> {
        if self.is_admin { Ok(()) } else { Err(Forbidden("only an admin may ask for this")) }
    }

    /// The rows whose `column` names the viewer.
    pub fn own(&self, db: &Connection, column: &str) -> Result<String> {
        Ok(self.sight_of_own(db)?.condition(column))
    }

    /// The rows of `enhanced_runs` that the viewer may see. The scheduler says whose a run is,
    /// whatever an enhancer calls its user.
    pub fn runs(&self, db: &Connection) -> Result<String> {
        Ok(self.sight_of_runs(db)?.condition("scheduler_user"))
    }

    /// The rows, with the columns `cluster`, `project` and `user`, whose sums the viewer may see.
    /// Nothing that tells one of their runs from another may be shown by this right.
    pub fn totals(&self, db: &Connection) -> Result<String> {
        Ok(self.sight_of_totals(db)?.condition("user"))
    }

    /// Whether [`Self::runs`] would hold for a run that is not stored yet.
    pub fn sees_run(
        &self,
        db: &Connection,
        cluster: i64,
        user: &str,
        project: &str,
    ) -> Result<bool> {
        let sight = self.sight_of_runs(db)?;
        let sql = "SELECT id FROM names WHERE text = ?";
        let project = db.first(sql, [project], |row| row.get(0))?.unwrap_or(-1);
        let is_own = !user.is_empty() && user == self.name && sight.is_at_home_on(cluster);
        Ok(is_own || sight.shows(-1, cluster, project))
    }

    /// A statement sums the projects of one name on all its site's clusters, so the viewer must be
    /// in each that has members or is `billed`.
    pub fn sees_statement<'a>(
        &self,
        db: &Connection,
        site: &str,
        project: &str,
        mut billed: impl Iterator<Item = &'a str>,
    ) -> Result<bool> {
        if self.is_admin {
            return Ok(true);
        }
        let sql = "SELECT name, max(user IS ?) FROM members
                   CROSS JOIN cluster_sites USING (cluster) CROSS JOIN clusters ON clusters.id = cluster
                   WHERE site = ? AND project = (SELECT id FROM names WHERE text = ?) AND project != 0
                   GROUP BY name";
        let clusters: Vec<(String, bool)> =
            db.all(sql, params![self.id(db)?, site, project], |row| row.try_into())?;
        Ok(!clusters.is_empty()
            && clusters.iter().all(|(name, is_member)| *is_member && !self.foreign.contains(name))
            && billed.all(|cluster| clusters.iter().any(|(name, _)| name == cluster)))
    }

    /// [`Self::runs`], for sums that are not read through SQL.
    pub fn sight_of_runs(&self, db: &Connection) -> Result<Sight> {
        self.own_or_in(db, OPEN_PROJECTS)
    }

    /// [`Self::totals`], likewise.
    pub fn sight_of_totals(&self, db: &Connection) -> Result<Sight> {
        self.own_or_in(db, ALL_PROJECTS)
    }

    pub fn sight_of_own(&self, db: &Connection) -> Result<Sight> {
        let sql = "SELECT id FROM clusters WHERE name IN (SELECT value FROM json_each(?))";
        let foreign = db.all(sql, [serde_json::to_string(&self.foreign)?], |row| row.get(0))?;
        let user = self.id(db)?;
        let disowned = db.all(DISOWNED, params![self.name, user], |row| row.get(0))?;
        Ok(Sight { user, foreign, disowned, ..Sight::default() })
    }

    fn own_or_in(&self, db: &Connection, projects: &str) -> Result<Sight> {
        if self.is_admin {
            return Ok(Sight { is_all: true, ..Sight::default() });
        }
        let own = self.sight_of_own(db)?;
        Ok(Sight { projects: db.all(projects, [own.user], |row| row.try_into())?, ..own })
    }

    /// A run without a user is nobody's.
    fn id(&self, db: &Connection) -> Result<Option<i64>> {
        db.first("SELECT id FROM names WHERE text = ? AND id != 0", [&self.name], |row| row.get(0))
    }
}
