//! Which namespace a pod was made in, of all that have had its namespace's name.

use std::collections::HashMap;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use super::api::{Api, Forbidden, NAMESPACES};
use super::pod::Metadata;
use crate::sources::Kind;
use crate::sources::holders::Holders;

/// Between API servers' clocks. To delete a namespace takes at least five seconds.
const CLOCK_SLACK: SignedDuration = SignedDuration::from_secs(2);
const MAX_NAME_BYTES: usize = 63;

#[derive(Deserialize)]
struct Namespace {
    metadata: Identity,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Identity {
    uid: String,
    creation_timestamp: Timestamp,
}

/// Those that one read has asked for.
#[derive(Default)]
pub struct Namespaces {
    /// `None` for one that has been deleted.
    by_name: HashMap<String, Option<Identity>>,
    /// Pods are soon deleted, so they are booked even without the right to list namespaces.
    are_hidden: bool,
}

impl Namespaces {
    /// The name in the books of a pod's namespace.
    pub fn project(&mut self, pod: &Metadata, api: &Api, holders: &mut Holders) -> Result<String> {
        self.name_at(&pod.namespace, pod.creation_timestamp, api, holders)
    }

    /// Keeps the name of a project that an annotation gives from any namespace that is made later.
    pub fn reserve(&mut self, project: &str, api: &Api, holders: &mut Holders) -> Result<()> {
        let is_allowed = |letter: char| matches!(letter, 'a'..='z' | '0'..='9' | '-');
        if project.len() <= MAX_NAME_BYTES && project.chars().all(is_allowed) {
            self.name_at(project, None, api, holders)?;
        }
        Ok(())
    }

    /// Of the namespace that had `name` at `time`, or has it now.
    fn name_at(
        &mut self,
        name: &str,
        time: Option<Timestamp>,
        api: &Api,
        holders: &mut Holders,
    ) -> Result<String> {
        if !self.are_hidden && !self.by_name.contains_key(name) {
            match api.named::<Namespace>(NAMESPACES, name) {
                Err(cause) if cause.is::<Forbidden>() => self.are_hidden = true,
                found => _ = self.by_name.insert(name.to_owned(), found?.map(|it| it.metadata)),
            }
        }
        let Some(found) = self.by_name.get(name) else {
            return holders.last_name(Kind::Project, name);
        };
        let was_there = |namespace: &Identity| {
            time.is_none_or(|time| namespace.creation_timestamp.duration_since(time) <= CLOCK_SLACK)
        };
        match found.as_ref() {
            Some(present) if was_there(present) => holders.name(Kind::Project, name, &present.uid),
            other => holders.former_name(Kind::Project, name, other.map(|it| it.uid.as_str())),
        }
    }
}
