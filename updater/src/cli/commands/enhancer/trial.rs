//! `joulebook enhancer test`: runs an enhancer on stored jobs, and writes nothing.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use joulebook_common::yaml;
use rusqlite::Connection;
use serde_json::{Map, Value, json};

use crate::accounting::Window;
use crate::cli::flags::period::PeriodFlags;
use crate::config::{Cluster, Config, ConfigFlags};
use crate::enhancers::{Batch, CHUNK, Chain, Definition};
use crate::queries::jobs_to_enhance;
use crate::store::{self, enhanced};
use crate::text::format::{UNKNOWN, harmless};
use crate::text::table::Align::Left;
use crate::text::table::Table;

#[derive(clap::Args)]
#[command(mut_arg("starttime", |flag| flag.help("Such as 2026-01-31, today or Unix seconds [default: none]")))]
pub struct Trial {
    /// The id of a configured enhancer, or a draft: a .py file or any program
    enhancer: String,
    #[command(flatten)]
    config: ConfigFlags,
    #[command(flatten)]
    period: PeriodFlags,
    /// The draft's class, if its file has several
    #[arg(long)]
    class: Option<String>,
    /// The Python that runs the draft [default: python3]
    #[arg(long, value_name = "PROGRAM")]
    interpreter: Option<PathBuf>,
    /// A parameter of the draft; may be repeated
    #[arg(long, value_name = "NAME=VALUE")]
    param: Vec<String>,
    /// Only this cluster's jobs
    #[arg(long, value_name = "ID")]
    cluster: Option<String>,
    /// Only this job; may be repeated
    #[arg(long, value_name = "ID")]
    job: Vec<String>,
    /// How many of each cluster's latest jobs
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u16).range(1..=CHUNK as i64))]
    limit: u16,
    /// Print one object, with `jobs` and `log`
    #[arg(long)]
    json: bool,
}

pub fn run(trial: &Trial, out: &mut impl Write) -> Result<()> {
    let config = trial.config.load()?;
    let subject = trial.subject(&config)?;
    let db = store::open_for_reading(&config.data.path)?;
    let lists_it = |cluster: &Cluster| cluster.enhancers.iter().any(|own| own.id == subject.id);
    let is_unlisted = !config.clusters.iter().any(lists_it);
    let is_chosen = |cluster: &&Cluster| match &trial.cluster {
        Some(id) => cluster.id == *id,
        None => is_unlisted || lists_it(cluster),
    };
    let mut batches = Vec::new();
    for cluster in config.clusters.iter().filter(is_chosen) {
        batches.push(trial.try_on(&db, &config, cluster, &subject)?);
    }
    ensure!(!batches.is_empty(), "the configuration has no such cluster");
    ensure!(batches.iter().any(|batch| !batch.outcomes.is_empty()), "no stored job fits");
    if trial.json {
        write_json(&batches, out)?
    } else {
        write_table(&batches, out)?
    }
    let failures: Vec<_> = batches.iter().flat_map(Batch::failures).collect();
    ensure!(failures.is_empty(), "{}", harmless(&failures.join("; ")));
    Ok(())
}

fn write_json(batches: &[Batch], out: &mut impl Write) -> Result<()> {
    let outcomes = batches.iter().flat_map(|batch| &batch.outcomes);
    let log = batches.iter().flat_map(|batch| &batch.log);
    let jobs = outcomes.map(|outcome| {
            let (job, error) = (&outcome.job, outcome.failure.as_ref().map(|of| &of.cause));
            let columns = error.is_none().then(|| job.enhanced.columns());
            json!({"cluster_id": job.facts.cluster, "uuid": job.facts.job_id, "columns": columns, "error": error})
        });
    let log = log.map(|(enhancer, line)| json!({"enhancer": enhancer, "line": line}));
    writeln!(out, "{}", json!({"jobs": jobs.collect::<Value>(), "log": log.collect::<Value>()}))?;
    Ok(())
}

fn write_table(batches: &[Batch], out: &mut impl Write) -> Result<()> {
    let outcomes = batches.iter().flat_map(|batch| &batch.outcomes);
    let log = batches.iter().flat_map(|batch| &batch.log);
    let titles = ["CLUSTER", "JOB", "COLUMN", "STORED", "WOULD BE"];
    let mut table = Table::new(&mut *out, &titles.map(|title| (title, Left)));
    for outcome in outcomes {
        let facts = &outcome.job.facts;
        let mut row = |cells: [&str; 3]| {
            table.row([facts.cluster.as_str(), &facts.job_id].into_iter().chain(cells))
        };
        let columns = outcome.columns();
        if outcome.failure.is_some() || columns.is_empty() {
            row([if outcome.failure.is_some() { "(failed)" } else { "(none)" }, "", ""])?;
            continue;
        }
        for change in columns {
            let [before, after] = [change.before, change.after]
                .map(|value| if value.is_null() { UNKNOWN.into() } else { value.to_string() });
            row([&change.column, &before, &after])?;
        }
        if outcome.job.enhanced.custom_cut {
            row(["(cut at a limit)", "", ""])?;
        }
    }
    table.finish()?;
    for (index, (enhancer, line)) in log.enumerate() {
        writeln!(out, "{}{enhancer}: {}", if index == 0 { "\n" } else { "" }, harmless(line))?;
    }
    Ok(())
}

impl Trial {
    fn subject(&self, config: &Config) -> Result<Arc<Definition>> {
        if let Some(known) = config.enhancers.iter().find(|known| known.id == self.enhancer) {
            let is_plain =
                self.param.is_empty() && self.class.is_none() && self.interpreter.is_none();
            ensure!(is_plain, "--param, --class and --interpreter are for a draft's file");
            return Ok(known.clone());
        }
        let path = Path::new(&self.enhancer);
        if !path.is_file() {
            bail!("{:?} is neither a file nor the id of a configured enhancer", self.enhancer);
        }
        let mut params = Map::new();
        for pair in &self.param {
            let (name, value) = pair.split_once('=').context("--param takes NAME=VALUE")?;
            params.insert(name.to_owned(), value.into());
        }
        let mut entry = json!({"enhancer": "command", "path": self.enhancer, "params": params});
        if path.extension().is_some_and(|end| end.eq_ignore_ascii_case("py")) {
            entry["enhancer"] = "python".into();
            entry["class"] = json!(self.class);
            entry["interpreter"] = json!(self.interpreter);
        }
        let entry = yaml::parse(&entry.to_string(), Path::new("the draft"))?;
        Ok(Arc::new(entry.section(|entry| Definition::read(self.enhancer.clone(), entry))?))
    }

    /// In its place among the cluster's enhancers, or else after them.
    fn try_on(
        &self,
        db: &Connection,
        config: &Config,
        cluster: &Cluster,
        subject: &Arc<Definition>,
    ) -> Result<Batch> {
        let now = Timestamp::now();
        let mut cluster = cluster.clone();
        if !cluster.enhancers.iter().any(|own| own.id == subject.id) {
            cluster.enhancers.push(subject.clone());
        }
        let (start, end) = self.period.for_books(config)?;
        let period = Window {
            start: start.unwrap_or(0),
            end: end.unwrap_or(Timestamp::MAX.as_millisecond()),
        };
        let runs = enhanced::latest(db, &cluster.id, period, &self.job, self.limit)?;
        let mut chain = Chain::open(&cluster)?;
        Ok(chain.enhance(jobs_to_enhance(db, &chain, &runs)?, now.as_millisecond()))
    }
}
