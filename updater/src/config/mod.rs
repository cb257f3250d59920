//! The configuration file, parsed once into valid types. `docs/configuration-reference.md` lists the keys.

mod cluster;
mod gate;
mod server;
mod site;
mod tariff;
#[cfg(test)]
mod tests;
mod updater;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
pub use cluster::{Cli, Cluster, Scheduler};
pub use gate::{Backend, Door, Gate, Strategy};
use joulebook_common::duration::PromDuration;
use joulebook_common::yaml::{self, Node, Result, Section, Variables};
pub(crate) use server::read_time_zone;
pub use server::{Admin, Api, Backup, Data, Grafana, Socket};
pub use site::Site;
pub(crate) use site::{PRICE, PUE, currency_code};
pub use tariff::Tariffs;
pub use updater::{Batch, Purge, Query, Updater};

use crate::enhancers::Definition;

pub const DEFAULT_FILE: &str = "/etc/joulebook/config.yml";

/// The `--config.*` flags.
#[derive(Args, Clone, Debug)]
pub struct ConfigFlags {
    /// The configuration file
    #[arg(
        long = "config.file",
        env = "CEEMS_API_SERVER_CONFIG_FILE",
        default_value = DEFAULT_FILE,
        value_name = "FILE"
    )]
    pub file: PathBuf,
    /// Replace $NAME and ${NAME} in the configuration file with environment variables
    #[arg(long = "config.file.expand-env-vars")]
    pub expand_env_vars: bool,
}

impl ConfigFlags {
    pub fn load(&self) -> anyhow::Result<Config> {
        Config::load(&self.file, Variables::expand_if(self.expand_env_vars))
    }

    /// The file's keys and values, unchecked.
    pub fn read(&self) -> anyhow::Result<Node> {
        yaml::read(&self.file, Variables::expand_if(self.expand_env_vars))
    }
}

#[derive(Clone, Debug)]
pub struct Config {
    pub data: Data,
    pub admin: Admin,
    pub api: Api,
    /// Never empty.
    pub sites: Vec<Arc<Site>>,
    pub updaters: Vec<Arc<Updater>>,
    pub enhancers: Vec<Arc<Definition>>,
    pub clusters: Vec<Cluster>,
    pub gate: Gate,
    /// By site.
    tariffs: BTreeMap<String, Tariffs>,
}

impl Config {
    /// Opens no other file, so that a user who may not read the secrets can still list jobs.
    pub fn load(file: &Path, variables: Variables) -> anyhow::Result<Self> {
        Ok(yaml::read(file, variables)?.section(Self::read)?)
    }

    /// Reads `text` as the contents of `file`.
    pub fn parse(text: &str, file: &Path) -> anyhow::Result<Self> {
        Ok(yaml::parse(text, file)?.section(Self::read)?)
    }

    pub fn tariffs_of(&self, site: &Site) -> &Tariffs {
        static NONE: Tariffs = Tariffs::new();
        self.tariffs.get(&site.id).unwrap_or(&NONE)
    }

    fn read(root: &mut Section) -> Result<Self> {
        let name = match (root.node("server"), root.node("ceems_api_server")) {
            (Some(server), Some(_)) => {
                return Err(server.error("this is another name for `ceems_api_server`: give one"));
            }
            (Some(_), None) => "server",
            (None, _) => "ceems_api_server",
        };
        let (data, admin, api) = root.section(name, |server| {
            let data = server.section("data", Data::read)?;
            Ok((data, server.section("admin", Admin::read)?, server.section("web", Api::read)?))
        })?;
        let mut sites = read_list(root, "sites", |id, site| {
            site::read(id, site, &data.time_zone).map(Arc::new)
        })?;
        if sites.is_empty() {
            sites.push(Arc::new(Site::unconfigured(data.time_zone.clone())));
        }
        let updaters =
            read_list(root, "updaters", |id, updater| Updater::read(id, updater).map(Arc::new))?;
        let enhancers =
            read_list(root, "enhancers", |id, entry| Definition::read(id, entry).map(Arc::new))?;
        // A misspelt `sites` or `updaters` is the cause of what the clusters would complain of.
        root.node("clusters");
        root.node("ceems_lb");
        let tariffs = root.items("tariffs");
        root.refuse_unknown()?;
        let clusters = read_list(root, "clusters", |id, cluster| {
            Cluster::read(id, cluster, &data, &sites, &updaters, &enhancers)
        })?;
        let gate = root.section("ceems_lb", |gate| Gate::read(gate, &clusters))?;
        let tariffs = tariff::read(tariffs, &sites)?;
        Ok(Self { data, admin, api, sites, updaters, enhancers, clusters, gate, tariffs })
    }
}

/// Reads a list of maps that each have an `id` of their own.
fn read_list<T>(
    root: &mut Section,
    key: &str,
    read: impl Fn(String, &mut Section) -> Result<T>,
) -> Result<Vec<T>> {
    let mut ids = std::collections::HashSet::new();
    let read_item = |item: &Node| {
        item.section(|section| {
            let node = section.required("id")?;
            let id = node.text()?.trim();
            if id.is_empty() || !id.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
                return Err(node.error("an id has only letters, digits, `-` and `_`"));
            }
            if !ids.insert(id.to_owned()) {
                return Err(node.error(format!("an earlier entry has the id {id:?} too")));
            }
            read(id.to_owned(), section)
        })
    };
    root.items(key).iter().map(read_item).collect()
}

/// A duration for which 0 means "not set".
fn read_duration(section: &mut Section, key: &str) -> Result<Option<Duration>> {
    let duration: Option<PromDuration> = section.get(key)?;
    Ok(duration.map(|duration| duration.0).filter(|duration| !duration.is_zero()))
}

/// A number that `is_valid`, which `expected` puts into words.
fn read_number(node: &Node, is_valid: impl Fn(f64) -> bool, expected: &str) -> Result<f64> {
    let number: f64 = node.to()?;
    if number.is_finite() && is_valid(number) {
        Ok(number)
    } else {
        Err(node.error(format!("expected {expected}")))
    }
}
