//! `joulebook update`.

use anyhow::Result;
use jiff::Timestamp;

use crate::cli::output::with_progress;
use crate::config::ConfigFlags;
use crate::update::{Present, update_watched};

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    config: ConfigFlags,
    /// Read counters only up to the last whole quarter hour, which halves the queries
    #[arg(long)]
    settled_only: bool,
}

pub fn run(flags: &Flags) -> Result<()> {
    let config = flags.config.load()?;
    let present = if flags.settled_only { Present::Skip } else { Present::Read };
    with_progress(|watcher| update_watched(&config, Timestamp::now(), present, watcher))
}
