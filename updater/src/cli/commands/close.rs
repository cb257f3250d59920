//! `joulebook close`.

use std::io::Write;

use anyhow::{Context, Result};
use jiff::Timestamp;

use crate::cli::flags::period::read_month;
use crate::cli::output::statements::write_list;
use crate::cli::output::{self, write_json};
use crate::config::ConfigFlags;
use crate::statements::{self, Request, text};

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    config: ConfigFlags,
    /// Such as 2026-01, january or last, in the site's time zone
    #[arg(long, short)]
    month: String,
    /// Needed where clusters stand at several sites
    #[arg(long, value_name = "ID")]
    site: Option<String>,
    /// Close it though figures are awaited; they are billed later, as adjustments
    #[arg(long)]
    force: bool,
    /// Begin billing with this month, and never bill the earlier ones
    #[arg(long)]
    first: bool,
    /// Print the statements as they would be, and close nothing
    #[arg(long)]
    dry_run: bool,
    /// Print an array of the statements
    #[arg(long)]
    json: bool,
}

pub fn run(flags: &Flags) -> Result<()> {
    let config = flags.config.load()?;
    let is_used = |id: &str| config.clusters.iter().any(|cluster| cluster.site.id == id);
    let is_meant = |id: &str| match &flags.site {
        Some(wanted) => id == wanted,
        None => config.sites.len() == 1 || is_used(id),
    };
    let mut sites = config.sites.iter().filter(|site| is_meant(&site.id));
    let site = sites.next().filter(|_| sites.next().is_none()).with_context(|| {
        let ids: Vec<_> = config.sites.iter().map(|site| &*site.id).collect();
        format!("--site must be one of {}", ids.join(", "))
    })?;
    let Flags { force, first, dry_run, .. } = *flags;
    let month = read_month(&flags.month, Timestamp::now(), &site.time_zone)?;
    let request = Request { month, force, first, dry_run };
    let closing = statements::close(&config, site, request, Timestamp::now().as_millisecond())?;
    for warning in &closing.warnings {
        output::say(format_args!("warning: {warning}"));
    }
    let (mut out, all) = (output::stdout(), &closing.statements);
    if flags.json {
        write_json(&mut out, all)?;
    } else if dry_run {
        write!(out, "{}", all.iter().map(text::of).collect::<Result<Vec<_>>>()?.join("\n\n"))?;
    } else {
        write_list(&mut out, all)?;
        let total = text::amounts(&statements::totals(all.iter().flat_map(|of| &of.lines)));
        writeln!(out, "\n{month} is closed: {total}.")?;
        writeln!(out, "`joulebook statement --month {month}` prints its statements.")?;
    }
    Ok(out.flush()?)
}
