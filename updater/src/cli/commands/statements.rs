//! `joulebook close` and `joulebook statement`.

use std::io::{self, Write};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;

use crate::cli::flags::choice::{named, only};
use crate::cli::flags::period::read_month;
use crate::cli::output::{self, write_json};
use crate::client::ClientFlags;
use crate::config::ConfigFlags;
use crate::statements::{self, Month, Request, Shown, Statement, text};
use crate::text::format::harmless;
use crate::text::table::Align::{Left, Right};
use crate::text::table::Table;

#[derive(clap::Args)]
pub struct CloseFlags {
    #[command(flatten)]
    config: ConfigFlags,
    /// Such as 2026-01, in the site's time zone
    #[arg(long)]
    month: Month,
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

#[derive(clap::Args)]
pub struct PrintFlags {
    /// The statement's number. With no number, month or project, all are listed
    number: Option<i64>,
    /// Such as 2026-01, january or last
    #[arg(long)]
    month: Option<String>,
    /// Only this project's
    #[arg(long)]
    project: Option<String>,
    /// Only this site's
    #[arg(long, value_name = "ID")]
    site: Option<String>,
    /// Print an array of the statements
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    client: ClientFlags,
}

pub fn close(flags: &CloseFlags) -> Result<()> {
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
    let CloseFlags { month, force, first, dry_run, .. } = *flags;
    let request = Request { month, force, first, dry_run };
    let closing = statements::close(&config, site, request, Timestamp::now().as_millisecond())?;
    for warning in &closing.warnings {
        _ = writeln!(io::stderr(), "joulebook: warning: {}", harmless(warning));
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

pub fn print(flags: &PrintFlags) -> Result<()> {
    let PrintFlags { number, month, project, site, .. } = flags;
    let client = flags.client.connect()?;
    let month =
        month.as_ref().map(|text| read_month(text, Timestamp::now(), client.zone())).transpose()?;
    let parameters = [
        named("number", number.map(|number| number.to_string())),
        named("month", month.map(String::from)),
        only("project", project)?,
        only("site", site)?,
    ];
    let found: Vec<Shown> = client.get("/statements", &parameters.concat())?;
    let is_list = number.is_none() && month.is_none() && project.is_none();
    ensure!(
        is_list || !found.is_empty(),
        "there is no such statement that you may see: `joulebook statement` lists them, and \
         `joulebook report` gives an open month's drafts"
    );
    let (statements, texts): (Vec<_>, Vec<_>) =
        found.into_iter().map(|it| (it.statement, it.text)).unzip();
    let mut out = output::stdout();
    if flags.json {
        write_json(&mut out, statements)?;
    } else if statements.is_empty() {
        writeln!(
            out,
            "No month is closed for your projects. `joulebook report --month this` gives drafts."
        )?;
    } else if is_list {
        write_list(&mut out, &statements)?;
    } else {
        write!(out, "{}", texts.join("\n\n"))?;
    }
    Ok(out.flush()?)
}

fn write_list(out: impl Write, all: &[Statement]) -> io::Result<()> {
    let titles = [("NUMBER", Right), ("MONTH", Left), ("SITE", Left), ("PROJECT", Left)];
    let mut table = Table::new(out, &[&titles[..], &[("TOTAL", Right), ("", Left)]].concat());
    for statement in all {
        let remarks = [
            statement.lines.iter().any(|line| line.adjustment).then_some("adjustments"),
            (!statement.notes.is_empty()).then_some("notes"),
        ];
        let remarks: Vec<_> = remarks.into_iter().flatten().collect();
        table.row([
            statement.number.unwrap_or_default().to_string(),
            statement.month.to_string(),
            statement.site.clone(),
            text::project(statement).to_owned(),
            text::amounts(&statement.totals),
            if remarks.is_empty() {
                String::new()
            } else {
                format!("with {}", remarks.join(" and "))
            },
        ])?;
    }
    table.finish()
}
