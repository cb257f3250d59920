//! `joulebook report`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use jiff::Timestamp;

use crate::cli::flags::choice::{named, only};
use crate::cli::flags::period::read_month;
use crate::cli::output::statements::ShapeFlags;
use crate::cli::output::{self, files};
use crate::client::ClientFlags;
use crate::statements::{Shown, Statement};
use crate::text::format::{harmless, several};

#[derive(clap::Args)]
#[command(
    after_help = "A month that is not closed gives drafts, which say so and can still change."
)]
pub struct Flags {
    /// Such as 2026-01, january, last or this
    #[arg(long, short)]
    month: String,
    /// Only this project's
    #[arg(long, short = 'A', alias = "account")]
    project: Option<String>,
    /// Only this site's
    #[arg(long, value_name = "ID")]
    site: Option<String>,
    /// Write a file for each statement into this folder, in place of printing them
    #[arg(long, short, value_name = "DIR")]
    out_dir: Option<PathBuf>,
    #[command(flatten)]
    shape: ShapeFlags,
    #[command(flatten)]
    client: ClientFlags,
}

pub fn run(flags: &Flags) -> Result<()> {
    let client = flags.client.connect()?;
    let month = read_month(&flags.month, Timestamp::now(), client.zone())?;
    let parameters = [
        named("month", [month.to_string()]),
        named("drafts", [""]),
        only("project", &flags.project)?,
        only("site", &flags.site)?,
    ];
    let all: Vec<Shown> = client.get("/statements", &parameters.concat())?;
    let whose = flags.project.as_ref().map_or("any project".to_owned(), |name| format!("{name:?}"));
    ensure!(!all.is_empty(), "there is no use by {whose} in {month} that you may see");
    let mut out = output::stdout();
    let Some(folder) = &flags.out_dir else {
        flags.shape.write(&mut out, &all)?;
        return Ok(out.flush()?);
    };
    let mut paths = Vec::new();
    for shown in &all {
        let Statement { site, project, .. } = &shown.statement;
        // A closed statement takes its draft's place.
        let name = files::name(&[&month.to_string(), site, project], flags.shape.extension());
        files::write(folder, &name, |file| flags.shape.write(file, std::slice::from_ref(shown)))?;
        paths.push(folder.join(name));
    }
    for path in paths {
        writeln!(out, "{}", harmless(&path.display().to_string()))?;
    }
    out.flush()?;
    let drafts = all.iter().filter(|shown| shown.statement.number.is_none()).count();
    if drafts > 0 {
        let drafts = several(drafts as u64, "draft");
        _ = writeln!(io::stderr(), "{month} is not closed, so {drafts} can still change.");
    }
    Ok(())
}
