//! `joulebook usage` and `joulebook top`.

mod columns;
mod remarks;

use std::io::Write;

use anyhow::{Result, ensure};
use jiff::Timestamp;

use self::columns::Column;
use crate::accounting::DAY;
use crate::cli::flags::choice::{self, ChoiceFlags, HEADING, Parameters, named};
use crate::cli::flags::period::{PeriodFlags, bounds_in};
use crate::cli::output::{self, OutputFlags};
use crate::client::{Client, ClientFlags, Notes};
use crate::queries::usage::{By, Rank, Row, Step};
use crate::text::format;
use crate::text::paint::{Palette, Tint};

const DEFAULT_DAYS: i64 = 30;

#[derive(clap::Args)]
#[command(mut_arg("starttime", |flag| flag.help("Such as 2026-01-31, 01/31 or now-7days [default: 30 days before the end]")))]
pub struct CommonFlags {
    #[command(flatten)]
    period: PeriodFlags,
    /// Only your own jobs, not all of your projects'
    #[arg(long, help_heading = HEADING)]
    mine: bool,
    #[command(flatten)]
    choice: ChoiceFlags,
    /// Only runs with this value, such as Cust_app=namd; may be repeated
    #[arg(long = "where", value_name = "COLUMN=VALUE", help_heading = HEADING)]
    conditions: Vec<String>,
    #[command(flatten)]
    output: OutputFlags,
    #[command(flatten)]
    client: ClientFlags,
}

#[derive(clap::Args)]
#[command(
    args_override_self = true,
    after_help = "\
Examples:
  joulebook usage                              your projects' last 30 days
  joulebook usage --by user -A physics         one project, by user
  joulebook usage --month last --step day      last month, day by day
  joulebook usage -m last -A physics --by job  the runs behind a statement"
)]
pub struct UsageFlags {
    /// A row for each of: cluster, project, user, group, partition, state or Cust_NAME; or job
    /// [default: project, or with --step none]
    #[arg(long, short, alias = "group-by", value_delimiter = ',', value_name = "COLUMNS", value_parser = grouping)]
    by: Vec<Grouping>,
    /// A row for each hour, day or month
    #[arg(long, ignore_case = true)]
    step: Option<Step>,
    /// Only the runs that have this custom metric, such as images, with the figures for one of it
    #[arg(long, value_name = "METRIC")]
    per: Option<String>,
    #[command(flatten)]
    common: CommonFlags,
}

#[derive(clap::Args)]
#[command(
    args_override_self = true,
    after_help = "\
Examples:
  joulebook top                          the users with the most energy in the last 30 days
  joulebook top projects --by cost       the projects whose electricity cost most
  joulebook top jobs --by waste          the jobs whose idle cores and GPUs held the most energy"
)]
pub struct TopFlags {
    /// What to rank
    #[arg(value_enum, default_value = "users", ignore_case = true)]
    of: Subject,
    /// What to rank by. Waste is the energy of cores and GPUs that were held and not used
    #[arg(long, short, default_value = "energy", ignore_case = true)]
    by: Rank,
    /// How many rows
    #[arg(long, short, default_value = "10", value_name = "ROWS")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=10_000))]
    limit: u16,
    #[command(flatten)]
    common: CommonFlags,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
enum Subject {
    #[value(alias = "user")]
    Users,
    #[value(aliases = ["project", "accounts"])]
    Projects,
    #[value(alias = "job")]
    Jobs,
}

#[derive(Clone, PartialEq)]
enum Grouping {
    Job,
    By(By),
}

/// What the two commands ask, and how they show it.
struct Report<'a> {
    path: &'static str,
    parameters: Parameters,
    /// The columns that say what a row is of.
    names: Vec<Column>,
    is_of_jobs: bool,
    ranking: Option<(Rank, Subject)>,
    metric: Option<&'a str>,
}

/// Also in the plural, which `top` takes, and by Slurm's word for a project.
fn grouping(text: &str) -> Result<Grouping> {
    match text.trim().to_ascii_lowercase().trim_end_matches('s') {
        "job" => Ok(Grouping::Job),
        "account" => Ok(Grouping::By(By::Project)),
        one => text.parse().or_else(|cause| one.parse().map_err(|_| cause)).map(Grouping::By),
    }
}

pub fn usage(flags: &UsageFlags) -> Result<()> {
    let is_of_jobs = flags.by.contains(&Grouping::Job);
    ensure!(
        !is_of_jobs || (flags.by.len() == 1 && flags.step.is_none() && flags.per.is_none()),
        "--by job gives a row for each run, and takes no other column, --step or --per"
    );
    let is_plain = flags.by.is_empty() && flags.step.is_none();
    let mut names = Vec::from_iter(flags.step.map(columns::step));
    let mut groups = Vec::new();
    for grouping in if is_plain { &[Grouping::By(By::Project)] } else { &flags.by[..] } {
        let (name, shown) = match grouping {
            Grouping::Job => ("job".to_owned(), columns::job(&flags.common.output)),
            Grouping::By(by) => (by.to_string(), vec![columns::group(by.clone())]),
        };
        groups.push(name);
        names.extend(shown);
    }
    let parameters = [
        named("groupby", groups),
        named("step", flags.step.map(|step| step.to_string())),
        named("per", &flags.per),
    ]
    .concat();
    let metric = flags.per.as_deref();
    Report { path: "/usage", parameters, names, is_of_jobs, ranking: None, metric }
        .show(&flags.common)
}

pub fn top(flags: &TopFlags) -> Result<()> {
    let parameters = [
        named("of", [<&str>::from(flags.of)]),
        named("by", [flags.by.to_string()]),
        named("limit", [flags.limit.to_string()]),
    ]
    .concat();
    let names = match flags.of {
        Subject::Users => vec![columns::group(By::User)],
        Subject::Projects => vec![columns::group(By::Project)],
        Subject::Jobs => columns::job(&flags.common.output),
    };
    let (is_of_jobs, ranking) = (flags.of == Subject::Jobs, Some((flags.by, flags.of)));
    Report { path: "/top", parameters, names, is_of_jobs, ranking, metric: None }
        .show(&flags.common)
}

impl Report<'_> {
    fn show(mut self, flags: &CommonFlags) -> Result<()> {
        let client = flags.client.connect()?;
        self.parameters.extend(flags.parameters(&client)?);
        if flags.output.json {
            return output::relay_json(&client, self.path, &self.parameters);
        }
        let mut rows = Vec::new();
        let notes = client.each(self.path, &self.parameters, |row: Row| {
            rows.push(row);
            Ok(())
        })?;
        let (mut out, period) = (output::stdout(), flags.period_in_words(&client, &notes)?);
        if !flags.output.has_remarks() {
            output::warn_of_gaps(&notes);
            self.write_rows(&mut out, &rows, &flags.output)?;
        } else if rows.is_empty() {
            output::warn_of_gaps(&notes);
            let doubt = flags.choice.doubt(&client)?;
            match self.metric {
                Some(name) => {
                    writeln!(out, "No run that you may see has the metric {name:?} {period}.")?
                }
                None => writeln!(out, "Nothing that you may see was used {period}.")?,
            }
            writeln!(out, "{}", doubt.unwrap_or("-S reaches further back."))?;
        } else {
            writeln!(out, "{}\n", Palette::of_stdout().paint(Tint::Strong, &self.title(&period)))?;
            let remarks = remarks::of(&rows, &notes, self.ranking.is_none());
            self.write_rows(&mut out, &rows, &flags.output)?;
            if !remarks.is_empty() {
                writeln!(out, "\n{}", remarks.join("\n"))?;
            }
        }
        Ok(out.flush()?)
    }

    fn title(&self, period: &str) -> String {
        match (self.ranking, self.metric) {
            (Some((rank, of)), _) => {
                format!(
                    "Top {} by {}, {period}",
                    <&str>::from(of),
                    rank.to_string().replace('_', " ")
                )
            }
            (None, Some(name)) => format!("Used by the runs with {name:?}, {period}"),
            (None, None) => format!("Used {period}"),
        }
    }

    fn write_rows(self, out: impl Write, rows: &[Row], output: &OutputFlags) -> Result<()> {
        let (mut all, rank) = (self.names, self.ranking.map_or(Rank::Energy, |(rank, _)| rank));
        all.extend(columns::figures(rows, output, rank, self.is_of_jobs));
        match self.metric {
            Some(metric) => all.extend(columns::per(metric, output)),
            None if output.has_remarks() && rows.len() > 1 => all.push(columns::bars(rows, rank)),
            None => {}
        }
        let headings = Vec::from_iter(all.iter().map(|(heading, _)| heading.clone()));
        let mut sheet = output.sheet(out, &headings)?;
        for row in rows {
            sheet.row(&Vec::from_iter(all.iter().map(|(_, cell)| cell(row))))?;
        }
        Ok(sheet.finish()?)
    }
}

impl CommonFlags {
    fn parameters(&self, client: &Client) -> Result<Parameters> {
        let mut all = match self.period.month(client.zone())? {
            // The server knows in which zone months are billed.
            Some(month) => named("month", [month.to_string()]),
            None => {
                let period =
                    self.period.up_to(Timestamp::now(), client.zone(), DEFAULT_DAYS * DAY)?;
                [choice::period(period), choice::zone(client)].concat()
            }
        };
        all.extend(self.choice.parameters(client)?);
        all.extend(named("scope", ["all"]));
        all.extend(named("own", self.mine.then_some("")));
        all.extend(named("where", &self.conditions));
        Ok(all)
    }

    /// With the times of day, since a date alone would read as if the last day counted.
    fn period_in_words(&self, client: &Client, notes: &Notes) -> Result<String> {
        if let Some(month) = self.period.month(client.zone())? {
            return Ok(format!("in {month}"));
        }
        let used = bounds_in(notes)?;
        let [from, to] = [used.start, used.end].map(|it| format::time(it, client.zone(), "%F %R"));
        Ok(format!("from {from} to {to}"))
    }
}
