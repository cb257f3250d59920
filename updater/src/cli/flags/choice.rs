//! The flags that say whose runs are meant, by `sacct`'s and `cacct`'s names.

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::accounting::{SECOND, Window};
use crate::api::LAST_SECOND;
use crate::client::Client;
use crate::sources::user_name;

pub const HEADING: &str = "Which jobs";

/// `sacct`'s short names.
const STATES: [(&str, &str); 14] = [
    ("BF", "BOOT_FAIL"),
    ("CA", "CANCELLED"),
    ("CD", "COMPLETED"),
    ("DL", "DEADLINE"),
    ("F", "FAILED"),
    ("NF", "NODE_FAIL"),
    ("OOM", "OUT_OF_MEMORY"),
    ("PD", "PENDING"),
    ("PR", "PREEMPTED"),
    ("R", "RUNNING"),
    ("RQ", "REQUEUED"),
    ("RS", "RESIZING"),
    ("S", "SUSPENDED"),
    ("TO", "TIMEOUT"),
];

pub type Parameters = Vec<(&'static str, String)>;

#[derive(clap::Args)]
pub struct ChoiceFlags {
    /// Only these users', by name or uid
    #[arg(long, short, aliases = ["users", "uid"], value_delimiter = ',', value_name = "NAMES", help_heading = HEADING)]
    pub user: Vec<String>,
    /// Only these projects'
    #[arg(long, short = 'A', visible_alias = "project", alias = "accounts", value_delimiter = ',')]
    #[arg(value_name = "NAMES", help_heading = HEADING)]
    account: Vec<String>,
    /// Only in these partitions
    #[arg(long, short = 'r', value_delimiter = ',', value_name = "NAMES", help_heading = HEADING)]
    partition: Vec<String>,
    /// Only in these states, such as FAILED,TIMEOUT or F,TO
    #[arg(long, short, value_delimiter = ',', value_name = "STATES", help_heading = HEADING)]
    state: Vec<String>,
    #[command(flatten)]
    pub clusters: ClusterFlags,
}

#[derive(clap::Args)]
pub struct ClusterFlags {
    /// Only on these clusters [default: the one in client.yml, or all]
    #[arg(long, short = 'M', alias = "cluster", value_delimiter = ',', value_name = "IDS", help_heading = HEADING)]
    clusters: Vec<String>,
    /// On all clusters
    #[arg(long, short = 'L', conflicts_with = "clusters", help_heading = HEADING)]
    allclusters: bool,
}

impl ClusterFlags {
    pub fn parameters(&self, client: &Client) -> Result<Parameters> {
        let is_everywhere = self.allclusters || self.clusters.iter().any(|id| id == "all");
        let own = client.cluster().filter(|_| self.clusters.is_empty());
        let clusters = self.clusters.iter().map(String::as_str).chain(own);
        only("cluster_id", clusters.filter(|_| !is_everywhere))
    }

    /// Fails on a cluster that the books do not have. Only an admin can learn that.
    pub fn refuse_unknown(&self, client: &Client) -> Result<()> {
        let known = client.get::<Value>("/clusters/admin", &[]).unwrap_or_default();
        let known = Vec::from_iter(known.iter().filter_map(|cluster| cluster["id"].as_str()));
        for (_, id) in self.parameters(client)? {
            ensure!(
                known.is_empty() || id.is_empty() || known.contains(&id.as_str()),
                "there is no cluster {id:?}: the books have {}",
                known.join(", ")
            );
        }
        Ok(())
    }
}

impl ChoiceFlags {
    /// Why these flags may have chosen nothing.
    pub fn doubt(&self, client: &Client) -> Result<Option<&'static str>> {
        self.clusters.refuse_unknown(client)?;
        let lists =
            [&self.user, &self.account, &self.partition, &self.state, &self.clusters.clusters];
        let words = "Check the spelling of what you chose by: a name must fit whole, and in its letter case.";
        Ok(lists.iter().any(|names| !names.is_empty()).then_some(words))
    }

    pub fn parameters(&self, client: &Client) -> Result<Parameters> {
        let in_full = |state: &String| {
            let known = STATES.iter().find(|(short, _)| short.eq_ignore_ascii_case(state.trim()));
            known.map_or_else(|| state.to_ascii_uppercase(), |(_, full)| (*full).to_owned())
        };
        let by_uid = self.user.iter().filter_map(|user| user.trim().parse().ok()).map(user_name);
        let mut all = self.clusters.parameters(client)?;
        all.extend(only("user", self.user.iter().cloned().chain(by_uid))?);
        all.extend(only("project", &self.account)?);
        all.extend(only("partition", &self.partition)?);
        all.extend(only("state", self.state.iter().map(in_full))?);
        Ok(all)
    }
}

/// A filter. The server passes over empty values, so a script's unset variable would choose all.
pub fn only(
    name: &'static str,
    values: impl IntoIterator<Item = impl AsRef<str>>,
) -> Result<Parameters> {
    let all = named(name, values);
    ensure!(
        all.is_empty() || all.iter().any(|(_, value)| !value.is_empty()),
        "the {} to choose by is empty: name one, or leave the flag out",
        name.trim_end_matches("_id")
    );
    Ok(all)
}

pub fn named(name: &'static str, values: impl IntoIterator<Item = impl AsRef<str>>) -> Parameters {
    values.into_iter().map(|value| (name, value.as_ref().trim().to_owned())).collect()
}

/// The API counts whole seconds, from 1970 to the year 9999.
pub fn period(period: Window) -> Parameters {
    let seconds = |time| i64::clamp(time / SECOND, 0, LAST_SECOND).to_string();
    vec![("from", seconds(period.start)), ("to", seconds(period.end))]
}

/// The server's own zone is used where the client's has no name.
pub fn zone(client: &Client) -> Parameters {
    named("timezone", client.zone().iana_name())
}
