//! An entry of `clusters`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use joulebook_common::secret::Secret;
use joulebook_common::web_client::WebClientConfig;
use joulebook_common::yaml::{Node, Result, Section, nearest};

use super::{Data, Site, Updater};
use crate::enhancers::Definition;
use crate::sources::slurm::RestSettings;
use crate::sources::{kubernetes, log, openstack};

/// A cluster's manager, with its own settings. A path is that of its log, if not the default.
#[derive(Clone, Debug)]
pub enum Scheduler {
    /// With slurmrestd, where that is asked and not the commands of `cli`.
    Slurm(Option<Box<RestSettings>>),
    Local(Option<PathBuf>),
    Openstack(Box<openstack::Settings>),
    Kubernetes(Box<kubernetes::Settings>),
    Gridengine(log::Settings),
    Pbs(log::Settings),
    Lsf(log::Settings),
}

/// Reads one manager's `extra_config`, given the cluster's `web`.
type ReadScheduler = fn(&mut Section, WebClientConfig) -> Result<Scheduler>;

const MANAGERS: [(&str, ReadScheduler); 7] = [
    ("slurm", |extra, web| Ok(Scheduler::Slurm(RestSettings::read(extra, web)?.map(Box::new)))),
    ("local", |extra, _| extra.path("accounting_path").map(Scheduler::Local)),
    ("openstack", |extra, web| {
        Ok(Scheduler::Openstack(openstack::Settings::read(extra, web)?.into()))
    }),
    ("k8s", |extra, web| Ok(Scheduler::Kubernetes(kubernetes::Settings::read(extra, web)?.into()))),
    ("gridengine", |extra, _| log::Settings::read(extra).map(Scheduler::Gridengine)),
    ("pbs", |extra, _| log::Settings::read(extra).map(Scheduler::Pbs)),
    ("lsf", |extra, _| log::Settings::read_for_lsf(extra).map(Scheduler::Lsf)),
];

#[derive(Clone, Debug)]
pub struct Cluster {
    pub id: String,
    pub manager_name: &'static str,
    pub scheduler: Scheduler,
    pub site: Arc<Site>,
    /// In running order.
    pub updaters: Vec<Arc<Updater>>,
    /// In running order.
    pub enhancers: Vec<Arc<Definition>>,
    pub cli: Cli,
    /// How much of the scheduler's history is asked for at once.
    pub max_update_interval: Duration,
}

/// How to run a scheduler's commands.
#[derive(Clone, Debug, Default)]
pub struct Cli {
    /// Their folder; `None` is `PATH`.
    pub path: Option<PathBuf>,
    /// Any may be a secret, such as `SLURM_JWT`.
    pub environment_variables: BTreeMap<String, Secret>,
}

impl Cluster {
    pub fn reads_a_log(&self) -> bool {
        matches!(self.scheduler, Scheduler::Gridengine(_) | Scheduler::Pbs(_) | Scheduler::Lsf(_))
    }

    /// Whether its users' names are those of the server's Unix accounts.
    pub fn has_unix_users(&self) -> bool {
        match &self.scheduler {
            Scheduler::Openstack(settings) => settings.unix_users,
            Scheduler::Kubernetes(settings) => settings.unix_users,
            _ => true,
        }
    }

    pub(super) fn read(
        id: String,
        section: &mut Section,
        data: &Data,
        sites: &[Arc<Site>],
        known_updaters: &[Arc<Updater>],
        known_enhancers: &[Arc<Definition>],
    ) -> Result<Self> {
        let managers = MANAGERS.map(|manager| (manager.0, manager));
        let (manager_name, read_scheduler) = section.required("manager")?.choice(&managers)?;
        let web = section.section("web", WebClientConfig::read)?;
        let mut scheduler = section.section("extra_config", |extra| read_scheduler(extra, web))?;
        if let Scheduler::Gridengine(log) | Scheduler::Pbs(log) | Scheduler::Lsf(log) =
            &mut scheduler
        {
            log.from = data.update_from;
        }
        let cli = section.section("cli", |cli| {
            let environment_variables = cli.get("environment_variables")?.unwrap_or_default();
            Ok(Cli { path: cli.path("path")?, environment_variables })
        })?;
        let updaters = find_all(section, "updaters", known_updaters, |updater| &updater.id)?;
        let enhancers = find_all(section, "enhancers", known_enhancers, |enhancer| &enhancer.id)?;
        let site = match (section.node("site"), sites) {
            (None, [only]) => only.clone(),
            _ => find(section.required("site")?, "sites", sites, |site| &site.id)?,
        };
        let max_update_interval = data.max_update_interval;
        Ok(Self {
            id,
            manager_name,
            site,
            updaters,
            enhancers,
            cli,
            scheduler,
            max_update_interval,
        })
    }
}

fn find_all<T>(
    section: &mut Section,
    list: &str,
    all: &[Arc<T>],
    id: fn(&T) -> &str,
) -> Result<Vec<Arc<T>>> {
    let mut found = Vec::new();
    for node in section.items(list) {
        let entry = find(node, list, all, id)?;
        if found.iter().any(|earlier| Arc::ptr_eq(earlier, &entry)) {
            let noun = list.trim_end_matches('s');
            return Err(node.error(format!("this {noun} is listed twice")));
        }
        found.push(entry);
    }
    Ok(found)
}

pub(super) fn find<T>(
    node: &Node,
    list: &str,
    all: &[Arc<T>],
    id: fn(&T) -> &str,
) -> Result<Arc<T>> {
    let wanted = node.text()?.trim();
    all.iter().find(|entry| id(entry) == wanted).cloned().ok_or_else(|| {
        let nearest = nearest(wanted, all.iter().map(|entry| id(entry)));
        let hint = nearest.map(|id| format!("; the nearest is {id:?}")).unwrap_or_default();
        node.error(format!("no entry of `{list}` has the id {wanted:?}{hint}"))
    })
}
