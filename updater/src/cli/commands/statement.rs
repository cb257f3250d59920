//! `joulebook statement`.

use std::io::Write;

use anyhow::{Result, ensure};
use jiff::Timestamp;

use crate::cli::flags::choice::{named, only};
use crate::cli::flags::period::read_month;
use crate::cli::output;
use crate::cli::output::statements::{ShapeFlags, write_list};
use crate::client::ClientFlags;
use crate::statements::Shown;

#[derive(clap::Args)]
pub struct Flags {
    /// The statement's number. With no number, month or project, all are listed
    number: Option<i64>,
    /// Such as 2026-01, january or last
    #[arg(long, short)]
    month: Option<String>,
    /// Only this project's
    #[arg(long, short = 'A', alias = "account")]
    project: Option<String>,
    /// Only this site's
    #[arg(long, value_name = "ID")]
    site: Option<String>,
    #[command(flatten)]
    shape: ShapeFlags,
    #[command(flatten)]
    client: ClientFlags,
}

pub fn run(flags: &Flags) -> Result<()> {
    let Flags { number, month, project, site, .. } = flags;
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
    let mut out = output::stdout();
    if !is_list || !flags.shape.is_text() {
        flags.shape.write(&mut out, &found)?;
    } else if found.is_empty() {
        writeln!(
            out,
            "No month is closed for your projects. `joulebook report --month this` gives drafts."
        )?;
    } else {
        write_list(&mut out, found.iter().map(|shown| &shown.statement))?;
    }
    Ok(out.flush()?)
}
