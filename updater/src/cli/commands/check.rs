//! `joulebook check`.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use joulebook_common::yaml::{self, Variables};
use serde_json::Value;

use crate::access::Admins;
use crate::accounting::{Millis, Slot, Window};
use crate::config::{Cluster, Config, ConfigFlags, Updater};
use crate::enhancers::names_a_secret;
use crate::import::rules::Findings;
use crate::setup::exposure::{self, Opening};
use crate::text::format::{harmless, several};
use crate::tsdb::Client;
use crate::{gate, sources, store};

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    config: ConfigFlags,
    /// Only validate the configuration
    #[arg(long)]
    offline: bool,
}

pub fn run(flags: &Flags) -> Result<()> {
    let config = flags.config.load()?;
    let mut failures = 0;
    let mut report = |subject: &str, outcome: Result<String>| {
        failures += u32::from(outcome.is_err());
        let (verdict, text) = match outcome {
            Ok(found) => ("ok", found),
            Err(error) => ("FAILED", format!("{error:#}")),
        };
        // The exit status is the answer, whether or not anyone reads on.
        _ = writeln!(io::stdout(), "{verdict:6} {subject}: {}", harmless(&text));
    };
    report("configuration", Ok(flags.config.file.display().to_string()));
    if !flags.offline {
        report("database", database(&config));
        for cluster in &config.clusters {
            let outcome = sources::open(cluster).and_then(|mut source| source.check());
            let is_reached = outcome.is_ok();
            report(&format!("cluster {}", cluster.id), outcome);
            if let Some(outcome) =
                is_reached.then(|| members(&config, cluster).transpose()).flatten()
            {
                report(&format!("members of {}", cluster.id), outcome);
            }
        }
        if let Some(grafana) = &config.admin.grafana {
            for team in &grafana.teams_ids {
                report(&format!("Grafana's team {team}"), Admins::check(grafana, team));
            }
        }
        let mut next_requests = HashMap::new();
        for feed in config.sites.iter().flat_map(|site| &site.feeds) {
            let next =
                next_requests.entry(feed.name).or_insert_with(|| next_request(&config, feed.name));
            report(
                &format!("provider {}", feed.key),
                feed.check(next, Timestamp::now().as_millisecond()),
            );
        }
        for enhancer in &config.enhancers {
            let outcome = enhancer.check(Timestamp::now().as_millisecond());
            report(&format!("enhancer {}", enhancer.id), outcome);
        }
        for updater in &config.updaters {
            report(&format!("updater {}", updater.id), engine(updater));
            if let Some(outcome) = ceems_rules(&config, updater).transpose() {
                report(&format!("rules of {}", updater.id), outcome);
            }
            if updater.purge.is_some() {
                report(&format!("purge of {}", updater.id), purge(updater));
            }
        }
        for (cluster, outcome) in gate::check(&config.gate) {
            report(&format!("gate to {cluster}"), outcome);
        }
    }
    if let Some(keys) = readable_secrets(&flags.config.file).filter(|keys| !keys.is_empty()) {
        let (file, keys) = (flags.config.file.display(), keys.join(", "));
        let warning = format!(
            "every user can read {file}, which holds secrets ({keys}): run `chmod o-r` on it"
        );
        _ = writeln!(io::stdout(), "{:6} configuration: {}", "OPEN", harmless(&warning));
    }
    if !flags.offline {
        name_openings(&config);
    }
    ensure!(failures == 0, "{failures} of the checks failed");
    Ok(())
}

/// These do not fail the check: a site may rely on its network instead.
fn name_openings(config: &Config) {
    let openings = exposure::openings(config);
    for Opening { subject, finding } in &openings {
        _ = writeln!(io::stdout(), "{:6} {subject}: {}", "OPEN", harmless(finding));
    }
    if !openings.is_empty() {
        _ = writeln!(
            io::stdout(),
            "{:6} `joulebook init --dir FOLDER` writes files that guard all three",
            ""
        );
    }
}

/// `None` if the scheduler has no list.
fn members(config: &Config, cluster: &Cluster) -> Result<Option<String>> {
    let books = store::open_for_reading(&config.data.path);
    let known = books.and_then(|db| store::cursors::cluster(&db, &cluster.id));
    let name = known.map(|cursor| cursor.manager_cluster).unwrap_or_default();
    let mut source = sources::open(cluster)?;
    Ok(source.members(&name)?.map(|members| {
        if members.is_empty() {
            let advice = source.advice_on_members();
            return format!("none, so users see no project's totals or statements; {advice}");
        }
        let users = BTreeSet::from_iter(members.iter().map(|member| &member.user)).len();
        let projects = BTreeSet::from_iter(members.iter().map(|member| &member.project)).len();
        format!("{} in {}", several(users as u64, "user"), several(projects as u64, "project"))
    }))
}

/// The keys that hold a secret, if the file and its folders are open to everyone.
fn readable_secrets(file: &Path) -> Option<Vec<String>> {
    let allows = |path: &Path, bit| path.metadata().is_ok_and(|it| it.mode() & bit != 0);
    let file = file.canonicalize().ok()?;
    if !allows(&file, 0o004) || !file.ancestors().skip(1).all(|folder| allows(folder, 0o001)) {
        return None;
    }
    let mut keys = Vec::new();
    find_secrets("", &yaml::read(&file, Variables::expand_if(false)).ok()?.to().ok()?, &mut keys);
    Some(keys)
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

fn database(config: &Config) -> Result<String> {
    let state = if store::exists(&config.data.path)? { "can be opened" } else { "will be created" };
    Ok(format!("{} {state}", config.data.database().display()))
}

/// A running updater may have been told to wait.
fn next_request(config: &Config, provider: &str) -> Millis {
    let wait =
        store::open_for_reading(&config.data.path).and_then(|db| store::grid::wait(&db, provider));
    wait.map_or(0, |wait| wait.until)
}

/// `None` unless the engine runs CEEMS's recording rules.
fn ceems_rules(config: &Config, updater: &Updater) -> Result<Option<String>> {
    // Not every engine has rules, and one that is down has been named.
    let Ok(groups) = updater.client().and_then(|web| Client::new(web).recording_rules()) else {
        return Ok(None);
    };
    let findings = Findings::of(&groups)?;
    if !findings.has_theirs {
        return Ok(None);
    }
    ensure!(
        !findings.has_ours,
        "CEEMS's rules and joulebook's record the same series: unload one set"
    );
    let clusters = config
        .clusters
        .iter()
        .filter(|cluster| cluster.updaters.iter().any(|own| own.id == updater.id));
    let missing = findings.missing_from(clusters.map(|cluster| &*cluster.site));
    ensure!(
        missing.is_empty(),
        "CEEMS's rules have {}, and `sites` does not: see `joulebook import ceems-rules`",
        missing.join(" and ")
    );
    Ok(Some("CEEMS's, and they name no PUE or country that `sites` leaves out".to_owned()))
}

fn purge(updater: &Updater) -> Result<String> {
    Ok(match Client::new(updater.client()?).obstacle_to_deleting()? {
        None => "short runs' ceems_* series will be deleted".to_owned(),
        Some(obstacle) => format!("skipped, so cutoff_duration has no effect: {obstacle}"),
    })
}

fn engine(updater: &Updater) -> Result<String> {
    let now = Timestamp::now().as_millisecond();
    let window = Window { start: now - Slot::LENGTH, end: now };
    let engine = Client::new(updater.client()?);
    let ceems_nodes = engine.node_targets(window)?.len();
    Ok(match engine.ledgers(window, None)?.len() {
        0 if ceems_nodes > 0 => {
            format!("it has no joulebook-exporter yet, and {ceems_nodes} of CEEMS's")
        }
        0 => "it answers, but has scraped no joulebook-exporter in the last 15 minutes".to_owned(),
        count => format!("exporters scraped in the last 15 minutes: {count}"),
    })
}
