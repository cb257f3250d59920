//! Keystone's users and projects, and the names that they go by.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Instant;

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::session::Service::Keystone;
use super::session::Session;
use crate::sources::holders::Holders;
use crate::sources::{Holder, Kind, Member, Role};

pub struct Directory {
    pub loaded: Instant,
    default_domain: String,
    /// By id; `None` for one that has been deleted.
    names: HashMap<(Kind, String), Option<String>>,
    taken: HashSet<(Kind, String)>,
    /// The ids of a project and of a user who has a role in it.
    roles: BTreeSet<(String, String)>,
}

#[derive(Deserialize)]
struct Assignment {
    user: Option<Entry>,
    scope: Scope,
}

#[derive(Deserialize)]
struct Scope {
    project: Option<Entry>,
}

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    id: String,
    name: String,
    domain: Domain,
}

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Domain {
    id: String,
    name: String,
}

/// A user or project as it is on its own.
#[derive(Deserialize)]
struct Record {
    id: String,
    name: String,
    domain_id: String,
}

impl Directory {
    /// Effective roles include those through a group or from a parent project.
    pub fn load(session: &mut Session, default_domain: &str) -> Result<Self> {
        let (mut entries, mut roles) = (BTreeSet::new(), BTreeSet::new());
        let (list, query) = ("role_assignments", [("effective", "1"), ("include_names", "1")]);
        let is_there = session.list(Keystone, (list, list), &query, |text| {
            if let Ok(Assignment { user: Some(user), scope: Scope { project: Some(project) } }) =
                serde_json::from_str(text)
            {
                roles.insert((project.id.clone(), user.id.clone()));
                entries.extend([(Kind::User, user), (Kind::Project, project)]);
            }
        })?;
        ensure!(is_there, "Keystone has no {list}: check `api_service_endpoints.identity`");
        let mut directory = Self {
            loaded: Instant::now(),
            default_domain: default_domain.to_owned(),
            names: HashMap::new(),
            taken: HashSet::new(),
            roles,
        };
        // Keystone names a deleted one with an empty text.
        let mut entries = Vec::from_iter(entries.into_iter().filter(|(_, of)| !of.name.is_empty()));
        entries.sort_by_key(|(_, entry)| !directory.is_default(&entry.domain));
        for (kind, entry) in entries {
            directory.add(kind, entry);
        }
        Ok(directory)
    }

    /// `None` for one that has been deleted.
    pub fn name(&mut self, session: &mut Session, kind: Kind, id: &str) -> Result<Option<String>> {
        let key = (kind, id.to_owned());
        if !self.names.contains_key(&key) {
            match look_up(session, kind, id)? {
                Some(entry) => self.add(kind, entry),
                None => _ = self.names.insert(key.clone(), None),
            }
        }
        Ok(self.names.get(&key).cloned().flatten())
    }

    pub fn members(&mut self, session: &mut Session, holders: &mut Holders) -> Result<Vec<Member>> {
        let mut disabled = HashSet::new();
        session.list(Keystone, ("users", "users"), &[("enabled", "false")], |text| {
            disabled.extend(serde_json::from_str(text).map(|user: Record| user.id));
        })?;
        let name = |kind, id: &String| self.names.get(&(kind, id.clone()))?.clone();
        let mut members = Vec::new();
        for (project_id, user_id) in self.roles.iter().filter(|(_, user)| !disabled.contains(user))
        {
            let names = name(Kind::Project, project_id).zip(name(Kind::User, user_id));
            let Some((project, user)) = names else { continue };
            let has_own_name = holders.name(Kind::User, &user, user_id)? == user;
            let role = if has_own_name { Role::Member } else { Role::Namesake };
            let project = holders.name(Kind::Project, &project, project_id)?;
            members.push(Member { project, user, role });
        }
        let with_role = self.roles.iter().map(|(_, user)| user);
        let others: HashSet<&String> = with_role.chain(&disabled).collect();
        let mut without_role = holders.stored(Kind::User)?;
        without_role.retain(|holder| !others.contains(&holder.id));
        // Who still has the name keeps the runs under it, as a member of no project.
        for Holder { kind, name: user, id } in without_role {
            match self.name(session, kind, &id) {
                Ok(present) if present.as_ref() == Some(&user) => {
                    members.push(Member { project: String::new(), user, role: Role::Member });
                }
                Ok(_) => {}
                Err(cause) => {
                    tracing::warn!("users without a role may not see their servers: {cause:#}");
                    break;
                }
            }
        }
        Ok(members)
    }

    /// Two never share a name, not even `a@b` of the default domain and `a` of the domain `b`.
    fn add(&mut self, kind: Kind, Entry { id, name, domain }: Entry) {
        let name = if self.is_default(&domain) { name } else { format!("{name}@{}", domain.name) };
        let name = if self.taken.insert((kind, name.clone())) { name } else { id.clone() };
        self.names.insert((kind, id), Some(name));
    }

    fn is_default(&self, domain: &Domain) -> bool {
        domain.id == self.default_domain || domain.name == self.default_domain
    }
}

fn look_up(session: &mut Session, kind: Kind, id: &str) -> Result<Option<Entry>> {
    let record = session.object(Keystone, &format!("{kind}s/{id}"), &kind.to_string())?;
    let Some(Record { id, name, domain_id }) = record else { return Ok(None) };
    let domain = session.object(Keystone, &format!("domains/{domain_id}"), "domain")?;
    Ok(domain.map(|domain| Entry { id, name, domain }))
}
