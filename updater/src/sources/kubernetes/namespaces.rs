//! Which namespace a pod was made in, of all that have had its namespace's name.

use std::collections::HashMap;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use super::api::{Api, NAMESPACES};
use super::pod::Metadata;
use crate::sources::Kind;
use crate::sources::holders::Holders;

/// Between API servers' clocks. To delete a namespace takes at least five seconds.
const CLOCK_SLACK: SignedDuration = SignedDuration::from_secs(2);

#[derive(Deserialize)]
struct Namespace {
    metadata: Identity,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Identity {
    name: String,
    uid: String,
    creation_timestamp: Timestamp,
}

/// Those that one read has asked for, by name; `None` for one that has been deleted.
#[derive(Default)]
pub struct Namespaces(HashMap<String, Option<Identity>>);

impl Namespaces {
    /// The name in the books of a pod's namespace.
    pub fn project(&mut self, pod: &Metadata, api: &Api, holders: &mut Holders) -> Result<String> {
        let name = &pod.namespace;
        if !self.0.contains_key(name) {
            let found = api.named::<Namespace>(NAMESPACES, name)?.into_iter();
            self.0.insert(name.clone(), found.map(|it| it.metadata).find(|it| it.name == *name));
        }
        let is_in = |namespace: &Identity| {
            let age = |made| namespace.creation_timestamp.duration_since(made);
            pod.creation_timestamp.is_none_or(|made| age(made) <= CLOCK_SLACK)
        };
        match self.0[name].as_ref() {
            Some(present) if is_in(present) => holders.name(Kind::Project, name, &present.uid),
            other => holders.former_name(Kind::Project, name, other.map(|it| it.uid.as_str())),
        }
    }
}
