//! `joulebook check`.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, Write};

use anyhow::{Result, anyhow, ensure};
use jiff::Timestamp;
use joulebook_common::series::NODE_TIME;

use crate::access::Admins;
use crate::accounting::{Millis, Slot, Window};
use crate::config::{Cluster, Config, ConfigFlags, Updater};
use crate::import::rules::Findings;
use crate::setup::EXPORTER_PORT;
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

/// Prints a line for each finding, and counts the failures.
#[derive(Default)]
struct Report {
    failures: u32,
}

impl Report {
    fn outcome(&mut self, subject: &str, outcome: Result<String>) {
        self.failures += u32::from(outcome.is_err());
        match outcome {
            Ok(found) => print("ok", &format!("{subject}: {found}")),
            Err(error) => print("FAILED", &format!("{subject}: {error:#}")),
        }
    }
}

/// The exit status is the answer, whether or not anyone reads on.
fn print(verdict: &str, words: &str) {
    _ = writeln!(io::stdout(), "{verdict:6} {}", harmless(words));
}

/// What is `OPEN` does not fail the check: a site may rely on its network instead.
fn print_opening(Opening { subject, finding }: &Opening) {
    print("OPEN", &format!("{subject}: {finding}"));
}

pub fn run(flags: &Flags) -> Result<()> {
    let file = &flags.config.file;
    let config = flags.config.load().map_err(|cause| match file.try_exists() {
        Ok(false) => anyhow!("{cause:#}. `joulebook init` writes one"),
        _ => cause,
    })?;
    let mut report = Report::default();
    report.outcome("configuration", Ok(file.display().to_string()));
    exposure::readable_secrets(file).iter().for_each(print_opening);
    if flags.offline {
        return Ok(());
    }
    report.outcome("database", database(&config));
    check_schedulers(&config, &mut report);
    check_providers_and_enhancers(&config, &mut report);
    check_engines(&config, &mut report);
    let openings = exposure::openings(&config);
    openings.iter().for_each(print_opening);
    if !openings.is_empty() {
        print("", "`joulebook init --dir FOLDER` writes files that guard all three");
    }
    ensure!(report.failures == 0, "{} of the checks failed", report.failures);
    Ok(())
}

fn check_schedulers(config: &Config, report: &mut Report) {
    for cluster in &config.clusters {
        let outcome = sources::open(cluster).and_then(|mut source| source.check());
        let is_reached = outcome.is_ok();
        report.outcome(&format!("cluster {}", cluster.id), outcome);
        if is_reached && let Some(outcome) = members(config, cluster).transpose() {
            report.outcome(&format!("members of {}", cluster.id), outcome);
        }
    }
    if let Some(grafana) = &config.admin.grafana {
        for team in &grafana.teams_ids {
            report.outcome(&format!("Grafana's team {team}"), Admins::check(grafana, team));
        }
    }
}

fn check_providers_and_enhancers(config: &Config, report: &mut Report) {
    let (mut next_requests, now) = (HashMap::new(), || Timestamp::now().as_millisecond());
    for feed in config.sites.iter().flat_map(|site| &site.feeds) {
        let next =
            next_requests.entry(feed.name).or_insert_with(|| next_request(config, feed.name));
        report.outcome(&format!("provider {}", feed.key), feed.check(next, now()));
    }
    for enhancer in &config.enhancers {
        report.outcome(&format!("enhancer {}", enhancer.id), enhancer.check(now()));
    }
}

fn check_engines(config: &Config, report: &mut Report) {
    for updater in &config.updaters {
        let subject = format!("updater {}", updater.id);
        match scrapes(updater) {
            Ok(Scrapes::Lacking(words)) => print("WARN", &format!("{subject}: {words}")),
            Ok(Scrapes::Whole(words)) => report.outcome(&subject, Ok(words)),
            Err(cause) => report.outcome(&subject, Err(cause)),
        }
        if let Some(outcome) = ceems_rules(config, updater).transpose() {
            report.outcome(&format!("rules of {}", updater.id), outcome);
        }
        if updater.purge.is_some() {
            report.outcome(&format!("purge of {}", updater.id), purge(updater));
        }
    }
    for (cluster, outcome) in gate::check(&config.gate) {
        report.outcome(&format!("gate to {cluster}"), outcome);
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
        let (projects, users) = sources::count_members(&members);
        format!("{} in {}", several(users as u64, "user"), several(projects as u64, "project"))
    }))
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

/// A node that is off is no fault of the installation, so neither fails the check.
enum Scrapes {
    Whole(String),
    Lacking(String),
}

fn scrapes(updater: &Updater) -> Result<Scrapes> {
    let now = Timestamp::now().as_millisecond();
    let window = Window { start: now - Slot::LENGTH, end: now };
    let engine = Client::new(updater.client()?);
    let (ours, theirs) = (engine.ledgers(window, None)?.len(), engine.node_targets(window)?.len());
    let found = match ours {
        0 if theirs > 0 => format!("it has no joulebook-exporter yet, and {theirs} of CEEMS's"),
        0 => "it answers, but has scraped no joulebook-exporter in the last 15 minutes".to_owned(),
        _ => format!("exporters scraped in the last 15 minutes: {ours}"),
    };
    // The engine may scrape much else. An exporter is in a job with others, or on the usual port.
    let query = format!(
        r#"(up == 0 and on (job) last_over_time({NODE_TIME}[15m]))
            or up{{instance=~".*:{EXPORTER_PORT}"}} == 0"#
    );
    let mut down = BTreeSet::new();
    engine.query(&query, now, |labels, _| {
        down.extend(labels.get("instance").map(String::from));
        Ok(())
    })?;
    Ok(match down.first() {
        Some(first) => {
            // Not every engine scrapes by itself.
            let cause = engine.scrape_error(first).ok().flatten().map(|it| format!(": {it}"));
            let (nodes, cause) = (several(down.len() as u64, "node"), cause.unwrap_or_default());
            Scrapes::Lacking(format!(
                "{found}; it now fails to scrape {nodes}, such as {first}{cause}"
            ))
        }
        None if ours + theirs == 0 => Scrapes::Lacking(format!(
            "{found}: list the nodes among its targets, in prometheus/nodes.yml if `joulebook init` set it up"
        )),
        None => Scrapes::Whole(found),
    })
}
