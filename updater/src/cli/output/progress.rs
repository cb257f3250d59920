//! Progress bars for the commands that take long.

use std::collections::HashMap;

use anyhow::Result;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use parking_lot::Mutex;

use crate::update::Watcher;

const STEPS: u32 = 1000;

/// Shows a bar for each source that `work` reports on.
pub fn with_progress<T>(work: impl FnOnce(Watcher) -> Result<T>) -> Result<T> {
    // It draws only at a terminal, and each bar clears itself when dropped.
    let display = MultiProgress::new();
    let style = ProgressStyle::with_template("{msg:24} {wide_bar} {percent:>3}% {eta:>4}")?;
    let bars = Mutex::new(HashMap::new());
    work(&|source, done| {
        let mut bars = bars.lock();
        let bar = bars.entry(source.to_owned()).or_insert_with(|| {
            let bar = ProgressBar::new(STEPS.into()).with_style(style.clone());
            display.add(bar.with_message(source.to_owned()))
        });
        bar.set_position((done * f64::from(STEPS)) as u64);
    })
}
