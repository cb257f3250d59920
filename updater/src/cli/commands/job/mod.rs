//! `joulebook job`.

mod text;

use std::io::Write;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use joulebook_common::duration::PromDuration;

use crate::cli::flags::job::JobFlags;
use crate::cli::output::{self, write_json};
use crate::client::ClientFlags;
use crate::queries::Unit;
use crate::queries::receipt::Receipt;
use crate::sources::user_name;
use crate::text::paint::Palette;

/// Each try asks the scheduler.
const BETWEEN_TRIES: Duration = Duration::from_secs(4);

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    job: JobFlags,
    /// Only this user's job of that id, since ids are reused
    #[arg(long, short, value_name = "NAME")]
    user: Option<String>,
    /// Show each run of a job that ran more than once, not only the last
    #[arg(long, short)]
    all: bool,
    /// Wait at most this long, such as 1m, for the job's end and its last counters
    #[arg(long, value_name = "DURATION")]
    wait: Option<PromDuration>,
    /// Print an array with an object for each of the job's runs
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    client: ClientFlags,
}

pub fn run(flags: &Flags) -> Result<()> {
    let (client, began) = (flags.client.connect()?, Instant::now());
    let (parameters, patience) =
        (flags.job.parameters(&client)?, flags.wait.unwrap_or(PromDuration(Duration::ZERO)).0);
    let runs = loop {
        let mut runs: Vec<Receipt> = client.get("/units/receipt", &parameters)?;
        runs.retain(|run| flags.user.iter().all(|user| is_of(&run.working.unit, user)));
        let left = patience.saturating_sub(began.elapsed());
        if left.is_zero() || runs.last().is_some_and(|run| run.complete) {
            break runs;
        }
        sleep(left.min(BETWEEN_TRIES));
    };
    let earlier = runs.len().checked_sub(1).ok_or_else(|| flags.job.not_found())?;
    let mut out = output::stdout();
    if flags.json {
        return write_json(out, &runs);
    }
    let shown = runs[if flags.all { 0 } else { earlier }..].iter();
    let texts = shown.map(|run| text::of(run, client.zone(), Palette::of_stdout()));
    write!(out, "{}", Vec::from_iter(texts).join("\n\n"))?;
    if earlier > 0 && !flags.all {
        writeln!(out, "\nThis is the last of {} runs with this id: --all shows each.", runs.len())?;
    }
    Ok(out.flush()?)
}

/// An enhancer can rename a user, and Slurm's mail gives the account's name.
fn is_of(unit: &Unit, user: &str) -> bool {
    unit.username == user || unit.tags.uid.is_some_and(|uid| user_name(uid) == user)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_renamed_user_goes_by_both_names() {
        let mut unit = Unit { username: "staff/ada".into(), ..Unit::default() };
        unit.tags.uid = Some(0);
        assert_eq!(["staff/ada", "root", "bo"].map(|user| is_of(&unit, user)), [true, true, false]);
    }
}
