//! Asks slurmdbd through slurmrestd, in the API of Slurm 22.05 (v0.0.38) or any later one.

mod job;
mod reply;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashSet};
use std::io::{BufReader, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use joulebook_common::secret::Secret;
use joulebook_common::web_client::{Credential, WebClient, WebClientConfig};
use joulebook_common::yaml::{self, Section};
use reqwest::StatusCode;
use reqwest::blocking::Response;
use reqwest::header::HeaderValue;
use serde::de::IgnoredAny;
use serde_json::Value;

use self::job::{number, text, words};
use super::members::Tree;
use super::partitions::Nodes;
use super::{Accounting, EachRecord, Selection};

/// slurmrestd sends nothing until it has the whole answer, which on a busy site takes minutes.
const LONGEST_SILENCE: Duration = Duration::from_secs(600);
const MAX_DESCRIPTION_BYTES: u64 = 64 << 20;

/// The last number of an API's version.
const OLDEST: u16 = 38;
/// From this one on, Slurm's parameters have other names and defaults.
const REWORKED: u16 = 40;
const WITH_SLUIDS: u16 = 45;
const NEWEST_KNOWN: u16 = 45;

#[derive(Clone, Debug)]
pub struct RestSettings {
    web: WebClientConfig,
    /// Absent where a proxy logs us in.
    token: Option<Credential>,
    /// By default, the one that the token names.
    user: Option<String>,
    /// Of the API. Clones share it, so that a job's receipt need not ask for it again. It is 0 until
    /// the server has told it, and again once the server no longer knows it.
    version: Arc<AtomicU16>,
}

impl RestSettings {
    /// Reads a Slurm cluster's `extra_config`. `None` if `web` has no address: `sacct` is used then.
    pub fn read(extra: &mut Section, web: WebClientConfig) -> yaml::Result<Option<Self>> {
        let (token, user) = (Credential::read(extra, "token")?, extra.get("user")?);
        if web.url.is_none() && (token.is_some() || user.is_some()) {
            return Err(extra.error("this is for slurmrestd, whose address goes in `web.url`"));
        }
        Ok(web.url.is_some().then_some(Self { web, token, user, version: Arc::default() }))
    }
}

pub struct Rest {
    web: WebClient,
    settings: RestSettings,
}

impl Rest {
    pub fn new(settings: &RestSettings) -> Result<Self> {
        let web = settings.web.client(LONGEST_SILENCE)?;
        Ok(Self { web, settings: settings.clone() })
    }

    fn version(&self) -> u16 {
        self.settings.version.load(Ordering::Relaxed)
    }

    /// The token as it is now, and its user.
    fn login(&self) -> Result<(Option<Secret>, Option<String>)> {
        let token = self.settings.token.as_ref().map(Credential::get).transpose()?;
        // `scontrol token` prints it as a variable.
        let bare = |token: Secret| token.expose().trim().trim_start_matches("SLURM_JWT=").into();
        let token: Option<Secret> = token.map(bare);
        let user = self.settings.user.clone().or_else(|| user_of(token.as_ref()?));
        Ok((token, user))
    }

    fn get(&self, path: &str, query: &[(&str, String)]) -> Result<Response> {
        let (token, user) = self.login()?;
        let mut request = self.web.get(path).header("Accept", "application/json").query(query);
        if let Some(token) = token {
            let value = HeaderValue::from_str(token.expose());
            let mut value =
                value.ok().context("the token for slurmrestd is not one line of text")?;
            value.set_sensitive(true);
            request = request.header("X-SLURM-USER-TOKEN", value);
        }
        if let Some(user) = user {
            request = request.header("X-SLURM-USER-NAME", user);
        }
        let (response, url) = (self.web.send(request)?, self.web.url());
        match response.status() {
            StatusCode::UNAUTHORIZED
            | StatusCode::FORBIDDEN
            | StatusCode::NETWORK_AUTHENTICATION_REQUIRED => bail!(
                "slurmrestd at {url} refuses the login: check `token` or `token_file`, and `user`, \
                 in `extra_config`"
            ),
            StatusCode::NOT_FOUND => {
                self.settings.version.store(0, Ordering::Relaxed);
                bail!("{url} has no {path}: it is no slurmrestd, or has been upgraded");
            }
            _ => Ok(response),
        }
    }

    /// Streams the list that the reply has under `key`.
    fn list(
        &self,
        (daemon, path): (&str, &str),
        key: &str,
        query: &[(&str, String)],
        mut each: impl FnMut(Value) -> Result<()>,
    ) -> Result<()> {
        let response = self.get(&format!("{daemon}/v0.0.{}/{path}", self.version()), query)?;
        let status = response.status();
        reply::read(response, status, key, &mut each)
            .with_context(|| format!("cannot get {key} from slurmrestd at {}", self.web.url()))
    }

    fn is_operator(&self, user: &str) -> Result<bool> {
        let mut is_operator = false;
        self.list(("slurmdb", &format!("user/{user}")), "users", &[], |found| {
            let mut levels = words(&found["administrator_level"]);
            is_operator |= levels.any(|level| matches!(level, "Operator" | "Administrator"));
            Ok(())
        })?;
        Ok(is_operator)
    }
}

impl Accounting for Rest {
    fn name(&self) -> String {
        format!("slurmrestd v0.0.{}", self.version())
    }

    fn learn_version(&mut self) -> Result<()> {
        #[derive(serde::Deserialize)]
        struct Description {
            paths: BTreeMap<String, IgnoredAny>,
        }

        if self.version() == 0 {
            let (response, url) = (self.get("openapi/v3", &[])?, self.web.url());
            ensure!(response.status().is_success(), "{url} answers {}", response.status());
            let body = BufReader::new(response.take(MAX_DESCRIPTION_BYTES));
            let Description { paths } = serde_json::from_reader(body)
                .with_context(|| format!("{url} does not describe its API as slurmrestd does"))?;
            let version = choose_version(paths.keys().map(String::as_str)).with_context(|| {
                format!("slurmrestd at {url} offers no /slurmdb of v0.0.{OLDEST} or later")
            })?;
            self.settings.version.store(version, Ordering::Relaxed);
        }
        Ok(())
    }

    /// The API does not tell `PrivateData`, so only those whom it never binds will do.
    fn ensure_all_jobs_are_visible(&self) -> Result<()> {
        let user = self.login()?.1;
        if user.as_deref().map_or(Ok(false), |user| self.is_operator(user))? {
            return Ok(());
        }
        // Slurm's own user needs no entry in the database, and may read its statistics.
        let diag = self.get(&format!("slurmdb/v0.0.{}/diag", self.version()), &[])?;
        if diag.status().is_success() && reply::is_free_of_errors(diag) {
            return Ok(());
        }
        let user =
            user.context("set `user` in `extra_config` to the Slurm operator that logs in")?;
        bail!(
            "slurmdbd may hide other users' jobs from {user}; to let it see them, run \
             `sacctmgr add user {user} account=root` and \
             `sacctmgr modify user {user} set adminlevel=operator`"
        )
    }

    fn has_sluids(&self) -> bool {
        self.version() >= WITH_SLUIDS
    }

    fn records(&self, selection: Selection, each: EachRecord) -> Result<()> {
        let mut flags = vec!["skip_steps"];
        if self.version() >= REWORKED {
            // To set one flag clears the defaults of others. Earlier versions refuse these names.
            flags.extend(["show_duplicates", "disable_truncate_usage_time", "scheduler_unset"]);
        }
        let mut query: Vec<_> = flags.into_iter().map(|flag| (flag, "true".to_owned())).collect();
        match selection {
            Selection::Window(from, until) => query.extend([
                ("start_time", format!("uts{from}")),
                ("end_time", format!("uts{until}")),
            ]),
            // Each kind of version drops or refuses the other's list.
            Selection::Jobs(ids) if self.version() < REWORKED => {
                query.push(("step", ids.join(",")))
            }
            Selection::Jobs(ids) => query.extend(ids.iter().map(|id| ("step", id.clone()))),
        }
        self.list(("slurmdb", "jobs"), "jobs", &query, |found| each(job::parse(&found)))
    }

    /// Before v0.0.39 a partition does not say whether it oversubscribes, so all are taken to.
    fn nodes(&self) -> Result<Nodes> {
        let mut unshared = HashSet::new();
        self.list(("slurm", "partitions"), "partitions", &[], |partition| {
            if number(&partition["maximums"]["shares"]).is_some_and(|jobs| jobs <= 1) {
                unshared.insert(text(&partition["name"]).to_owned());
            }
            Ok(())
        })?;
        let mut nodes = Nodes::new();
        self.list(("slurm", "nodes"), "nodes", &[], |node| {
            let partitions: Vec<_> = words(&node["partitions"]).collect();
            let is_unshared =
                !partitions.is_empty() && partitions.iter().all(|&name| unshared.contains(name));
            nodes.insert(text(&node["name"]).into(), number(&node["cpus"]).filter(|_| is_unshared));
            Ok(())
        })?;
        Ok(nodes)
    }

    fn tree(&self) -> Result<Option<Tree>> {
        let is_current = |entry: &Value| !words(&entry["flags"]).any(|flag| flag == "DELETED");
        let mut tree = Tree::default();
        self.list(("slurmdb", "associations"), "associations", &[], |association| {
            let names = ["cluster", "account", "user"].map(|key| text(&association[key]).into());
            tree.associations.extend(is_current(&association).then_some(names));
            Ok(())
        })?;
        let with_coordinators = match self.version() {
            ..REWORKED => vec![],
            REWORKED => vec![("with_coords", "true".to_owned())],
            _ => vec![("WithCoordinators", "true".to_owned())],
        };
        self.list(("slurmdb", "accounts"), "accounts", &with_coordinators, |account| {
            let users = account["coordinators"].as_array().filter(|_| is_current(&account));
            let pair = |user: &Value| [&account, user].map(|it| text(&it["name"]).to_owned());
            tree.coordinators.extend(users.into_iter().flatten().map(pair));
            Ok(())
        })?;
        Ok(Some(tree))
    }
}

/// Gives the jobs in a reply that came with the status 200.
pub fn read_jobs(reply: &[u8], each: EachRecord) -> Result<()> {
    reply::read(reply, StatusCode::OK, "jobs", &mut |found| each(job::parse(&found)))
}

/// The newest that is known; or else the oldest of later ones, which has changed least.
fn choose_version<'a>(paths: impl Iterator<Item = &'a str>) -> Option<u16> {
    let version = |path: &str| {
        let path = path.trim_end_matches('/').strip_prefix("/slurmdb/v0.0.")?;
        path.strip_suffix("/jobs")?.parse::<u16>().ok().filter(|&version| version >= OLDEST)
    };
    paths.filter_map(version).min_by_key(|&it| (it > NEWEST_KNOWN, it.abs_diff(NEWEST_KNOWN)))
}

/// Slurm's tokens name their user in the claim `sun`.
fn user_of(token: &Secret) -> Option<String> {
    let claims = URL_SAFE_NO_PAD.decode(token.expose().split('.').nth(1)?).ok()?;
    Some(serde_json::from_slice::<Value>(&claims).ok()?["sun"].as_str()?.to_owned())
}
