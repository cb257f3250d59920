//! `joulebook record`: adds to the custom metrics of the job that it runs in.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;
use joulebook_common::amounts::Amounts;
use joulebook_common::duration::PromDuration;
use joulebook_exporter::local_socket::SocketFlag;
use joulebook_exporter::recorded::Entry;

use super::run::tell_runner;
use crate::text::format::harmless;

/// Enough for systemd to start an exporter again.
const PATIENCE_IN_A_JOB: Duration = Duration::from_secs(30);
const RETRY_AFTER: Duration = Duration::from_millis(100);
/// These say only whether an absent exporter is worth waiting for, never which job this is.
const SIGNS_OF_A_JOB: [&str; 4] = ["SLURM_JOB_ID", "SGE_JOB_SPOOL_DIR", "PBS_JOBID", "LSB_JOBID"];

#[derive(Args)]
pub struct Flags {
    /// What to add, such as images=1200
    #[arg(required = true, value_name = "NAME=AMOUNT", value_parser = amount)]
    amounts: Vec<(String, f64)>,
    /// How long to wait for an exporter that is away [default: 30s in a scheduler's job]
    #[arg(long, value_name = "DURATION")]
    wait: Option<PromDuration>,
    #[command(flatten)]
    socket: SocketFlag,
}

pub fn run(flags: &Flags) -> Result<()> {
    let amounts = flags.amounts.iter().map(|(name, amount)| (name.as_str(), *amount));
    let entry = Entry { id: fastrand::u64(..), amounts: Amounts::default().plus(amounts)? };
    if tell_runner(&entry.amounts)? {
        // From the exporter, the books have the amounts while the command still runs.
        _ = flags.socket.record(&entry);
        return Ok(());
    }
    tell_exporter(flags, &entry)
}

fn tell_exporter(flags: &Flags, entry: &Entry) -> Result<()> {
    let is_in_a_job = SIGNS_OF_A_JOB.iter().any(|name| std::env::var_os(name).is_some());
    let (began, socket) = (Instant::now(), harmless(&flags.socket.socket));
    let mut was_reached = false;
    loop {
        let error = match flags.socket.record(entry) {
            Ok(answer) => return answer.map_err(|reason| anyhow!(harmless(&reason))),
            Err(error) => error,
        };
        match error.kind() {
            ErrorKind::ConnectionRefused | ErrorKind::NotFound => {}
            ErrorKind::PermissionDenied | ErrorKind::InvalidInput | ErrorKind::NotADirectory => {
                return Err(error).with_context(|| format!("cannot use {socket}"));
            }
            _ => was_reached = true,
        }
        let usual = if is_in_a_job || was_reached { PATIENCE_IN_A_JOB } else { Duration::ZERO };
        if began.elapsed() < flags.wait.map_or(usual, |wait| wait.0) {
            std::thread::sleep(RETRY_AFTER);
        } else if was_reached {
            bail!(
                "the exporter at {socket} gave no answer, so it is unknown whether this was recorded"
            );
        } else if is_in_a_job {
            bail!("nothing was recorded: no exporter listens at {socket} on this node");
        } else {
            bail!(
                "this process is in no job: no exporter listens at {socket}, \
                 and it is not below `joulebook run`"
            );
        }
    }
}

fn amount(text: &str) -> Result<(String, f64)> {
    let (name, amount) =
        text.split_once('=').context("expected NAME=AMOUNT, such as images=1200")?;
    let amount = amount.trim().parse().ok();
    let amount = amount.context("expected a number after the =, such as 1200, 0.5 or 3e9")?;
    joulebook_common::amounts::check(name.trim(), amount)?;
    Ok((name.trim().to_owned(), amount))
}
