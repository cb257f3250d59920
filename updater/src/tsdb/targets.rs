//! What an engine scrapes.

use std::collections::HashSet;

use anyhow::Result;
use serde::Deserialize;

use super::Client;

const MAX_REPLY_BYTES: u64 = 256 << 20;

#[derive(Deserialize)]
struct Reply {
    data: Targets,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Targets {
    active_targets: Vec<Target>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Target {
    labels: Labels,
    scrape_url: String,
    #[serde(default)]
    last_error: String,
}

#[derive(Deserialize)]
struct Labels {
    instance: String,
}

impl Client {
    /// Why the last scrape of `instance` failed, if it did.
    pub fn scrape_error(&self, instance: &str) -> Result<Option<String>> {
        let own = self.targets()?.filter(|target| target.labels.instance == instance);
        Ok(own.map(|target| target.last_error).find(|error| !error.is_empty()))
    }

    pub fn scrape_urls(&self, instances: &HashSet<String>) -> Result<Vec<String>> {
        let wanted = self.targets()?.filter(|target| instances.contains(&target.labels.instance));
        Ok(wanted.map(|target| target.scrape_url).collect())
    }

    fn targets(&self) -> Result<impl Iterator<Item = Target>> {
        let reply: Reply = self.look_up("api/v1/targets", ("state", "active"), MAX_REPLY_BYTES)?;
        Ok(reply.data.active_targets.into_iter())
    }
}
