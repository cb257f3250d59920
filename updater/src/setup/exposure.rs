//! Finds out what is open to a stranger: exporters, engines, the server, and secrets in its file.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;
use std::{fs, thread};

use anyhow::Result;
use jiff::Timestamp;
use joulebook_common::series::NODE_TIME;
use joulebook_common::web_client::{WebClientConfig, WebUrl};
use joulebook_common::yaml::{self, Variables};
use serde_json::Value;

use crate::config::{Config, Updater};
use crate::enhancers::names_a_secret;
use crate::tsdb::Client;

/// In the data folder: where the server last listened, an address to a line.
const ADDRESSES: &str = "joulebook.addresses";
const PATIENCE: Duration = Duration::from_secs(3);
/// Of a larger cluster's exporters, this many are tried, spread evenly.
const MOST_TRIED: usize = 64;

/// Something that takes no credentials.
pub struct Opening {
    pub subject: String,
    pub finding: String,
}

/// The server's flags choose its addresses, and `check` does not have those.
pub fn note_addresses(data: &Path, urls: &[String]) -> Result<()> {
    let path = data.join(ADDRESSES);
    // One that root left is not the service's to write.
    _ = fs::remove_file(&path);
    Ok(fs::write(path, urls.join("\n"))?)
}

pub fn openings(config: &Config) -> Vec<Opening> {
    let mut openings = Vec::new();
    for updater in &config.updaters {
        if let Some(url) = &updater.web.url
            && answers(&updater.web.anonymous(), "api/v1/query", &[("query", "1")])
        {
            openings.push(Opening {
                subject: format!("Prometheus {}", updater.id),
                finding: format!("{url} answers without credentials, and holds every job's series"),
            });
        }
        openings.extend(open_exporters(updater));
    }
    let addresses = fs::read_to_string(config.data.path.join(ADDRESSES)).unwrap_or_default();
    let server = addresses.lines().filter_map(|line| line.parse().ok());
    openings.extend(server.filter(|url| answers_anyone(url, "health")).map(|url| Opening {
        subject: "server".to_owned(),
        finding: format!("{url} answers without credentials, though it shows such callers no job"),
    }));
    openings
}

/// An engine that does not scrape, or does not say what, leaves nothing to try.
fn open_exporters(updater: &Updater) -> Option<Opening> {
    let all = exporters(updater).ok()?;
    let tried: Vec<_> = all.iter().step_by(all.len().div_ceil(MOST_TRIED).max(1)).collect();
    let open: Vec<_> = thread::scope(|scope| {
        let probes: Vec<_> =
            tried.iter().map(|&url| (url, scope.spawn(move || answers_anyone(url, "")))).collect();
        let answered = probes.into_iter().map(|(url, probe)| (url, probe.join()));
        answered.filter_map(|(url, answered)| answered.ok()?.then_some(url)).collect()
    });
    let first = open.first()?;
    let (open, tried) = (open.len(), tried.len());
    Some(Opening {
        subject: format!("exporters of {}", updater.id),
        finding: format!("{first} answers without credentials ({open} of the {tried} tried do)"),
    })
}

fn exporters(updater: &Updater) -> Result<Vec<WebUrl>> {
    let engine = Client::new(updater.client()?);
    let mut instances = HashSet::new();
    let (query, now) = (format!("group by (instance) ({NODE_TIME})"), Timestamp::now());
    engine.query(&query, now.as_millisecond(), |labels, _| {
        instances.extend(labels.get("instance").map(String::from));
        Ok(())
    })?;
    let mut urls = engine.scrape_urls(&instances)?;
    urls.sort();
    urls.dedup();
    Ok(urls.iter().filter_map(|url| url.parse().ok()).collect())
}

/// A stranger takes any certificate.
fn answers_anyone(url: &WebUrl, path: &str) -> bool {
    let mut web = WebClientConfig::from_url(url.clone()).anonymous();
    web.skip_certificate_check();
    answers(&web, path, &[])
}

fn answers(web: &WebClientConfig, path: &str, query: &[(&str, &str)]) -> bool {
    let reply = web.client(PATIENCE).and_then(|client| client.send(client.get(path).query(query)));
    reply.is_ok_and(|reply| reply.status().is_success())
}

/// Names the keys that hold a secret, if the file and its folders are open to everyone.
pub fn readable_secrets(file: &Path) -> Option<Opening> {
    let allows = |path: &Path, bit| path.metadata().is_ok_and(|it| it.mode() & bit != 0);
    let file = file.canonicalize().ok()?;
    if !allows(&file, 0o004) || !file.ancestors().skip(1).all(|folder| allows(folder, 0o001)) {
        return None;
    }
    let mut keys = Vec::new();
    find_secrets("", &yaml::read(&file, Variables::expand_if(false)).ok()?.to().ok()?, &mut keys);
    let (file, names) = (file.display(), keys.join(", "));
    (!keys.is_empty()).then(|| Opening {
        subject: "configuration".to_owned(),
        finding: format!(
            "every user can read {file}, which holds secrets ({names}): run `chmod o-r` on it"
        ),
    })
}

fn find_secrets(key: &str, value: &Value, found: &mut Vec<String>) {
    match value {
        Value::Object(entries) => {
            for (name, value) in entries {
                find_secrets(format!("{key}.{name}").trim_start_matches('.'), value, found);
            }
        }
        Value::Array(items) => items.iter().for_each(|item| find_secrets(key, item, found)),
        Value::Null | Value::Bool(_) => {}
        _ => {
            let text = value.as_str().unwrap_or("a number");
            let has_password = url::Url::parse(text)
                .is_ok_and(|url| url.password().is_some_and(|it| !it.starts_with('$')));
            let is_secret =
                names_a_secret(key) || key.ends_with("tls_config.key") || key.ends_with("_JWT");
            // A variable's name is no secret.
            if has_password || (is_secret && !text.is_empty() && !text.starts_with('$')) {
                found.push(key.to_owned());
            }
        }
    }
}
