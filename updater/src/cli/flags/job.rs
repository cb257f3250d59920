//! Jobs that are named by their ids.

use std::collections::HashSet;

use anyhow::{Result, bail};
use joulebook_common::manager::Manager;

use super::choice::{Parameters, named, zone};
use crate::client::Client;
use crate::queries::Unit;

/// Slurm's steps that have a name in place of a number.
const NAMED_STEPS: [&str; 3] = ["batch", "extern", "interactive"];

/// The flags that name one job.
#[derive(clap::Args)]
pub struct JobFlags {
    /// Such as 4711, or 4700_11 for an array's task
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub job: String,
    /// Only this cluster's job of that id [default: the one in client.yml, or any]
    #[arg(long, short = 'M', alias = "clusters", value_name = "ID")]
    cluster: Option<String>,
}

impl JobFlags {
    pub fn parameters(&self, client: &Client) -> Result<Parameters> {
        let cluster = named("cluster_id", self.cluster.as_deref().or(client.cluster()));
        refuse_steps(client, std::slice::from_ref(&self.job), &cluster)?;
        Ok([named("uuid", [&self.job]), cluster, zone(client)].concat())
    }

    /// Whether it is hidden or not there, the server does not say.
    pub fn not_found(&self) -> anyhow::Error {
        anyhow::anyhow!(
            "there is no job {:?} that has started and that you may see. `joulebook jobs` lists yours",
            self.job
        )
    }
}

/// Fails on an id such as `123.batch` or `123.0`. The latter is also how Grid Engine names an
/// array's task, so the books are asked whose job it is.
pub fn refuse_steps(client: &Client, ids: &[String], clusters: &Parameters) -> Result<()> {
    let dotted = ids.iter().filter_map(|id| Some((id.trim(), id.trim().split_once('.')?)));
    let dotted = Vec::from_iter(dotted.filter(|(_, (job, step))| {
        let is_step = NAMED_STEPS.contains(step) || step.parse::<u32>().is_ok();
        is_step && job.starts_with(|letter: char| letter.is_ascii_digit())
    }));
    if dotted.is_empty() {
        return Ok(());
    }
    let question = [
        named("job", dotted.iter().map(|(_, (job, _))| job)),
        named("field", ["display_id", "resource_manager"]),
        named("scope", ["all"]),
        clusters.clone(),
    ];
    let runs: Vec<Unit> = client.get("/units", &question.concat())?;
    let known =
        HashSet::<&str>::from_iter(runs.iter().flat_map(|run| [&*run.uuid, run.shown_id()]));
    let of_slurm = runs.iter().filter(|run| run.resource_manager == Manager::Slurm.name());
    let of_slurm =
        HashSet::<&str>::from_iter(of_slurm.flat_map(|run| [&*run.uuid, run.shown_id()]));
    for (id, (job, step)) in dotted {
        if !known.contains(id) && (NAMED_STEPS.contains(&step) || of_slurm.contains(job)) {
            bail!("{id} is a step, and energy is counted for a job as a whole: ask for {job}");
        }
    }
    Ok(())
}
