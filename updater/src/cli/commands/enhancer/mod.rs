//! `joulebook enhancer`.

mod trial;

use std::io::Write;

use anyhow::{Context, Result, ensure};

use self::trial::Trial;
use crate::accounting::Millis;
use crate::cli::output;
use crate::config::{Cluster, Config, ConfigFlags};
use crate::store::{self, enhancer_queue, enhancer_versions};
use crate::text::format::{self, UNKNOWN, harmless};
use crate::text::table::Align::{Left, Right};
use crate::text::table::Table;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the configured enhancers, with their versions and failures
    List(ConfigFlags),
    /// Try an enhancer on stored jobs, and write nothing
    Test(Trial),
    /// List every version that has run, or print one
    History(History),
}

#[derive(clap::Args)]
pub struct History {
    /// Only this enhancer's
    enhancer: Option<String>,
    /// Print this version's settings and code
    #[arg(requires = "enhancer")]
    number: Option<u32>,
    #[command(flatten)]
    config: ConfigFlags,
}

pub fn run(command: &Command) -> Result<()> {
    let mut out = output::stdout();
    let outcome = match command {
        Command::List(config) => list(&config.load()?, &mut out),
        Command::Test(trial) => trial::run(trial, &mut out),
        Command::History(flags) => history(flags, &mut out),
    };
    out.flush()?;
    outcome
}

fn list(config: &Config, out: &mut impl Write) -> Result<()> {
    if config.enhancers.is_empty() {
        return Ok(writeln!(out, "The configuration has no `enhancers`.")?);
    }
    let (mut versions, mut backlogs) = (Vec::new(), Vec::new());
    if store::exists(&config.data.path)? {
        let db = store::open_for_reading(&config.data.path)?;
        (versions, backlogs) = (enhancer_versions::all(&db)?, enhancer_queue::backlogs(&db)?);
    }
    let titles = ["ENHANCER", "KIND", "CLUSTERS", "VERSION", "STATE"];
    let mut table = Table::new(&mut *out, &titles.map(|title| (title, Left)));
    for definition in &config.enhancers {
        let place = |cluster: &Cluster| {
            let index = cluster.enhancers.iter().position(|own| own.id == definition.id)?;
            Some(format!("{} ({} of {})", cluster.id, index + 1, cluster.enhancers.len()))
        };
        let clusters: Vec<_> = config.clusters.iter().filter_map(place).collect();
        let mut troubles = Vec::new();
        let version = match definition.open() {
            Ok(enhancer) => {
                let digest = definition.version(&*enhancer).digest;
                let mut own = versions.iter().filter(|kept| kept.version.enhancer == definition.id);
                let kept = own.find(|kept| kept.version.digest == digest);
                kept.map_or("not run yet".to_owned(), enhancer_versions::Kept::name)
            }
            Err(error) => {
                troubles.push(format!("{error:#}"));
                UNKNOWN.to_owned()
            }
        };
        troubles.extend(backlogs.iter().filter_map(|backlog| {
            let (failure, job) = backlog.failure.as_ref()?;
            let (runs, cluster, cause) = (backlog.runs, &backlog.cluster, &failure.cause);
            (failure.enhancer == definition.id)
                .then(|| format!("fails on {runs} of {cluster}'s runs, such as {job}: {cause}"))
        }));
        let or = |texts: Vec<String>, none: &str| {
            if texts.is_empty() { none.to_owned() } else { texts.join("; ") }
        };
        let (clusters, state) = (or(clusters, UNKNOWN), or(troubles, "ok"));
        table.row([&definition.id, definition.kind, &clusters, &version, &state])?;
    }
    Ok(table.finish()?)
}

fn history(flags: &History, out: &mut impl Write) -> Result<()> {
    let config = flags.config.load()?;
    let db = store::open_for_reading(&config.data.path)?;
    let mut versions = enhancer_versions::all(&db)?;
    if let Some(id) = &flags.enhancer {
        versions.retain(|kept| kept.version.enhancer == *id);
        ensure!(!versions.is_empty(), "no enhancer with the id {id:?} has run");
    }
    if let Some(number) = flags.number {
        let kept = versions.iter().find(|kept| kept.number == number);
        let kept = kept.with_context(|| format!("its versions are 1 to {}", versions.len()))?;
        let version = &kept.version;
        writeln!(out, "# {}, SHA-256 {}", version.kind, version.digest)?;
        writeln!(out, "# {}", harmless(&version.settings))?;
        return Ok(out.write_all(version.code.as_bytes())?);
    }
    let time = |time: Millis| format::time(time, &config.data.time_zone, "%F %R");
    let uses = enhancer_versions::uses(&db)?;
    let columns = ["ENHANCER", "VERSION", "FIRST USED", "RUNS", "STARTED FROM", "TO", "SETTINGS"];
    let columns = columns.map(|title| (title, if title == "RUNS" { Right } else { Left }));
    let mut table = Table::new(out, &columns);
    for kept in &versions {
        let [runs, from, to] = match uses.get(&kept.id) {
            Some((runs, starts)) => [runs.to_string(), time(starts.start), time(starts.end)],
            None => ["0", UNKNOWN, UNKNOWN].map(str::to_owned),
        };
        let (version, first_used) = (&kept.version, time(kept.first_used));
        table.row([
            &version.enhancer,
            &kept.name(),
            &first_used,
            &runs,
            &from,
            &to,
            &version.settings,
        ])?;
    }
    Ok(table.finish()?)
}
