//! Who belongs to which namespace, and so whose a pod is.
//!
//! A pod's author writes its annotations. So they are believed only as far as someone else has
//! allowed what they say.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result};
use joulebook_common::yaml::{self, Variables};
use serde::Deserialize;

use super::Settings;
use super::api::{Api, Forbidden, NAMESPACES, ROLE_BINDINGS};
use super::pod::Metadata;
use crate::sources::holders::Holders;
use crate::sources::{Kind, Member, Role};

pub const BLIND: &str =
    "without the right to list namespaces, one that is made again is taken for the old one";
const USERS_FILE: &str = "/var/run/ceems/users.yaml";

/// Names by namespace.
type Names = BTreeMap<String, BTreeSet<String>>;

#[derive(Default)]
pub struct Roster {
    users: Names,
    /// The other projects that a namespace's pods may name.
    projects: Names,
    /// Of the namespaces that are there now.
    uids: BTreeMap<String, String>,
    /// Whether the right to list namespaces is lacking.
    pub is_blind: bool,
}

/// A role binding or a namespace.
#[derive(Deserialize)]
struct Object {
    metadata: ObjectMetadata,
    subjects: Option<Vec<Subject>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ObjectMetadata {
    name: String,
    uid: String,
    namespace: String,
    annotations: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Subject {
    kind: String,
    name: String,
}

impl Roster {
    pub fn load(api: &Api, settings: &Settings) -> Result<Self> {
        let file = settings.ns_users_list_file.as_deref();
        let file = file.or(Some(Path::new(USERS_FILE)).filter(|file| file.exists()));
        let listed = file.map(read_users).transpose().context("ns_users_list_file")?;
        let mut roster = Self { users: listed.unwrap_or_default(), ..Self::default() };
        api.list(ROLE_BINDINGS, |text| {
            let Ok(Object { metadata, subjects }) = serde_json::from_str(text) else { return };
            let is_person = |of: &Subject| of.kind == "User" && !of.name.starts_with("system:");
            let users = subjects.into_iter().flatten().filter(is_person).map(|user| user.name);
            roster.users.entry(metadata.namespace).or_default().extend(users);
        })?;
        // After the bindings, so that a new namespace's members are never taken for the old one's.
        let listed = api.list(NAMESPACES, |text| {
            let Ok(Object { metadata, .. }) = serde_json::from_str(text) else { return };
            let lists = settings.project_annotations.iter();
            let lists = lists.filter_map(|key| metadata.annotations.get(key));
            let projects = lists.flat_map(|list| list.split(',')).map(str::trim);
            let projects = projects.filter(|name| !name.is_empty() && *name != metadata.name);
            roster.projects.insert(metadata.name.clone(), projects.map(str::to_owned).collect());
            roster.uids.insert(metadata.name, metadata.uid);
        });
        match listed {
            Err(cause) if cause.is::<Forbidden>() && settings.project_annotations.is_empty() => {
                tracing::warn!("{BLIND}: {cause:#}");
                roster.is_blind = true;
            }
            listed => listed?,
        }
        Ok(roster)
    }

    pub fn members(&self, holders: &mut Holders) -> Result<Vec<Member>> {
        let mut members = BTreeSet::new();
        for (namespace, users) in &self.users {
            let own = match self.uids.get(namespace) {
                Some(uid) => holders.name(Kind::Project, namespace, uid)?,
                None if self.is_blind => holders.last_name(Kind::Project, namespace)?,
                None => holders.former_name(Kind::Project, namespace, None)?,
            };
            for project in self.projects.get(namespace).into_iter().flatten().chain([&own]) {
                members.extend(users.iter().map(|user| Member {
                    project: project.clone(),
                    user: user.clone(),
                    role: Role::Member,
                }));
            }
        }
        Ok(Vec::from_iter(members))
    }

    /// What of `claim` someone other than the pod's author has allowed.
    pub fn allowed<'a>(&self, namespace: &str, Claim { user, project }: Claim<'a>) -> Claim<'a> {
        let is_in =
            |names: &Names, name: &str| names.get(namespace).is_some_and(|all| all.contains(name));
        Claim {
            user: user.filter(|name| is_in(&self.users, name)),
            project: project.filter(|name| is_in(&self.projects, name)),
        }
    }
}

/// Whose a pod says it is.
#[derive(Clone, Copy)]
pub struct Claim<'a> {
    pub user: Option<&'a str>,
    pub project: Option<&'a str>,
}

impl<'a> Claim<'a> {
    pub fn of(pod: &'a Metadata, settings: &Settings) -> Self {
        let first = |keys: &[String]| {
            let values = keys.iter().filter_map(|key| pod.annotations.get(key));
            values.map(|value| value.trim()).find(|value| !value.is_empty())
        };
        Self {
            // A webhook names the controller that made a Deployment's pod.
            user: first(&settings.username_annotations).filter(|name| !name.starts_with("system:")),
            project: first(&settings.project_annotations).filter(|name| *name != pod.namespace),
        }
    }
}

pub fn read_users(file: &Path) -> Result<Names> {
    let mut names = Names::new();
    yaml::read(file, Variables::Literal)?.section(|root| {
        for (namespace, users) in root.entries("users")? {
            let users: Vec<String> =
                users.items().iter().map(yaml::Node::parse).collect::<Result<_, _>>()?;
            names.insert(namespace.trim().to_owned(), BTreeSet::from_iter(users));
        }
        Ok(())
    })?;
    Ok(names)
}
