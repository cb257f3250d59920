//! Users, projects and clusters.

use std::collections::BTreeMap;

use anyhow::Result;
use rusqlite::Connection;
use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;

use crate::access::Viewer;
use crate::store::Select;

#[derive(Clone, Debug, Default, Serialize, ToSchema)]
pub struct User {
    pub cluster_id: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub resource_manager: String,
    pub name: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub projects: Vec<String>,
    /// The projects whose runs this user may see as their coordinator.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub coordinates: Vec<String>,
    /// What makes an admin one: `ceems` is the configured list, and `grafana` a team.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<&'static str>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Project {
    pub cluster_id: String,
    pub resource_manager: String,
    pub name: String,
    pub users: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub coordinators: Vec<String>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Cluster {
    pub id: String,
    pub manager: String,
}

/// The viewer's own records, or everyone's for an admin. An empty list leaves nothing out.
pub fn users(
    db: &Connection,
    viewer: &Viewer,
    clusters: &[String],
    names: &[String],
) -> Result<Vec<User>> {
    let visible = if viewer.is_admin() { "1".to_owned() } else { viewer.own(db, "user")? };
    let user = |((cluster_id, resource_manager, name), [projects, coordinates]): (Key, Roles)| {
        User { cluster_id, resource_manager, name, projects, coordinates, tags: Vec::new() }
    };
    Ok(grouped(db, ["user", "project"], &visible, clusters, names)?.into_iter().map(user).collect())
}

/// The viewer's projects, or all for an admin.
pub fn projects(
    db: &Connection,
    viewer: &Viewer,
    clusters: &[String],
    names: &[String],
) -> Result<Vec<Project>> {
    let project = |((cluster_id, resource_manager, name), [users, coordinators]): (Key, Roles)| {
        Project { cluster_id, resource_manager, name, users, coordinators }
    };
    let projects = grouped(db, ["project", "user"], &viewer.totals(db)?, clusters, names)?;
    Ok(projects.into_iter().map(project).collect())
}

pub fn clusters(db: &Connection, viewer: &Viewer) -> Result<Vec<Cluster>> {
    viewer.require_admin()?;
    let sql = "SELECT name, manager FROM clusters ORDER BY name";
    db.all(sql, [], |row| Ok(Cluster { id: row.get(0)?, manager: row.get(1)? }))
}

/// A cluster, its manager, and a name on it.
type Key = (String, String, String);
/// The other side's names, as members and as coordinators.
type Roles = [Vec<String>; 2];

fn grouped(
    db: &Connection,
    [subject, other]: [&str; 2],
    visible: &str,
    clusters: &[String],
    names: &[String],
) -> Result<BTreeMap<Key, Roles>> {
    let sql = format!(
        "SELECT clusters.name, manager, subject.text, other.text, role = 'coordinator' FROM members
         CROSS JOIN clusters ON clusters.id = cluster
         CROSS JOIN names AS subject ON subject.id = {subject}
         CROSS JOIN names AS other ON other.id = {other}
         WHERE {visible} AND project != 0
            AND (?1 = '[]' OR clusters.name IN (SELECT value FROM json_each(?1)))
            AND (?2 = '[]' OR subject.text IN (SELECT value FROM json_each(?2)))
         ORDER BY other.text"
    );
    let mut groups = BTreeMap::<Key, Roles>::new();
    db.each(&sql, [clusters, names].map(|list| json!(list).to_string()), |row| {
        let roles = groups.entry((row.get(0)?, row.get(1)?, row.get(2)?)).or_default();
        roles[usize::from(row.get::<_, bool>(4)?)].push(row.get(3)?);
        Ok(())
    })?;
    Ok(groups)
}
