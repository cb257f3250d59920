//! `joulebook update`.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use jiff::Timestamp;

use crate::config::ConfigFlags;
use crate::update::{Present, Watcher, update_watched};

const STEPS: u32 = 1000;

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

/// Shows a bar for each source that `work` reports on.
pub(super) fn with_progress<T>(work: impl FnOnce(Watcher) -> Result<T>) -> Result<T> {
    // It draws only at a terminal, and each bar clears itself when dropped.
    let display = MultiProgress::new();
    let style = ProgressStyle::with_template("{msg:24} {wide_bar} {percent:>3}% {eta:>4}")?;
    let bars = Mutex::new(HashMap::new());
    work(&|source, done| {
        let mut bars = bars.lock().unwrap_or_else(PoisonError::into_inner);
        let bar = bars.entry(source.to_owned()).or_insert_with(|| {
            let bar = ProgressBar::new(STEPS.into()).with_style(style.clone());
            display.add(bar.with_message(source.to_owned()))
        });
        bar.set_position((done * f64::from(STEPS)) as u64);
    })
}
