//! The `--log.*` flags.

use clap::{Args, ValueEnum};
use tracing::Level;

#[derive(Args, Clone, Debug)]
pub struct LogFlags {
    /// Log only messages of this severity or above: debug, info, warn or error
    #[arg(long = "log.level", default_value = "info", global = true)]
    level: Level,
    /// How log lines are written
    #[arg(long = "log.format", default_value = "logfmt", global = true)]
    format: Format,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Format {
    Logfmt,
    Json,
}

impl LogFlags {
    /// Sends the process's log to standard error. Call it once.
    pub fn start(&self) {
        let log = tracing_subscriber::fmt()
            .with_max_level(self.level)
            .with_target(false)
            .log_internal_errors(false)
            .with_writer(std::io::stderr);
        match self.format {
            Format::Logfmt => log.init(),
            Format::Json => log.json().flatten_event(true).init(),
        }
    }
}
