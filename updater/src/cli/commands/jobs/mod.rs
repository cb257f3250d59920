//! `joulebook jobs`.

mod groups;
mod layout;
mod listing;
mod series;
mod summary;

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use self::layout::Layout;
use self::listing::{Listing, field_of};
use self::summary::{SUMS_NEED, Summary};
use crate::api::columns::{MemoryUnit, Style};
use crate::cli::flags::choice::{ChoiceFlags, HEADING};
use crate::cli::flags::period::PeriodFlags;
use crate::cli::output::{self, JsonArray, OutputFlags};
use crate::client::{ClientFlags, Notes};
use crate::queries::{Column, Condition, Groups};

#[derive(clap::Args)]
#[command(
    args_override_self = true,
    after_help = "\
Examples:
  joulebook jobs                          your jobs of the last 24 hours
  joulebook jobs -S now-7days -s F,TO     those of the last week that failed or timed out
  joulebook jobs -a -A physics --csv      all that you may see of a project, for a spreadsheet
  joulebook jobs -j 4711 --ts             a job's power and use over time, as files"
)]
pub struct Flags {
    /// Only these jobs, whenever they ran. An array's id stands for its tasks
    #[arg(long, short, alias = "jobs", value_delimiter = ',', value_name = "IDS", help_heading = HEADING)]
    job: Vec<String>,
    /// Everyone's that you may see, as it is anyway for root and with --config.file
    #[arg(long, short, help_heading = HEADING)]
    allusers: bool,
    #[command(flatten)]
    choice: ChoiceFlags,
    #[command(flatten)]
    period: PeriodFlags,
    /// Only with these names
    #[arg(long, value_delimiter = ',', value_name = "NAMES", help_heading = HEADING)]
    name: Vec<String>,
    /// Only with these qualities of service
    #[arg(long, short, value_delimiter = ',', value_name = "NAMES", help_heading = HEADING)]
    qos: Vec<String>,
    /// Only these groups'
    #[arg(long, short, value_delimiter = ',', value_name = "NAMES", help_heading = HEADING)]
    group: Vec<String>,
    /// Only those that held one of these nodes, such as node[01-04]
    #[arg(long, short = 'N', value_name = "NODES", help_heading = HEADING)]
    nodelist: Option<String>,
    /// Only runs with this value, such as user=alice or Cust_app=namd; may be repeated
    #[arg(long = "where", value_name = "COLUMN=VALUE", help_heading = HEADING)]
    conditions: Vec<Condition>,
    /// Only the last so many, the latest first
    #[arg(long, value_name = "ROWS", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    #[arg(conflicts_with_all = ["name", "qos", "group", "nodelist", "conditions"], help_heading = HEADING)]
    limit: Option<u32>,
    /// The columns, such as jobid,name%40,energy. With + in front, they are added to the usual ones
    #[arg(
        long = "format",
        short = 'o',
        alias = "fields",
        value_delimiter = ',',
        value_name = "FIELDS"
    )]
    #[arg(conflicts_with_all = ["json", "long", "brief", "group_by"], help_heading = "Output")]
    columns: Vec<String>,
    /// Print every column
    #[arg(long, short, conflicts_with = "brief", help_heading = "Output")]
    long: bool,
    /// Print only the id, state, exit code and energy
    #[arg(long, short, help_heading = "Output")]
    brief: bool,
    /// List the columns that --format takes
    #[arg(long, short = 'e', help_heading = "Output")]
    helpformat: bool,
    /// Print memory in this unit, as sacct does
    #[arg(
        long,
        value_name = "UNIT",
        ignore_case = true,
        conflicts_with = "json",
        help_heading = "Output"
    )]
    units: Option<MemoryUnit>,
    /// Add this custom metric, such as images, and the figures for one of it
    #[arg(long, value_name = "METRIC", conflicts_with = "group_by", help_heading = "Output")]
    per: Option<String>,
    /// Print sums by these columns, such as project,Cust_app
    #[arg(long, value_delimiter = ',', value_name = "COLUMNS", help_heading = "Output")]
    group_by: Vec<Column>,
    #[command(flatten)]
    output: OutputFlags,
    /// Also write each job's power and use over time into CSV files
    #[arg(long, requires = "job", help_heading = "Output")]
    ts: bool,
    /// The folder for those
    #[arg(long = "ts.out-dir", default_value = "out", value_name = "DIR", help_heading = "Output")]
    series_folder: PathBuf,
    // A row is always an allocation, and a requeued job always has one for each run.
    #[arg(long = "allocations", short = 'X', hide = true)]
    _allocations: bool,
    #[arg(long = "duplicates", short = 'D', hide = true)]
    _duplicates: bool,
    // It is taken only to say what to use instead.
    #[arg(long, short = 'T', hide = true)]
    truncate: bool,
    // Figures for programs are never scaled.
    #[arg(long = "noconvert", hide = true)]
    _noconvert: bool,
    #[command(flatten)]
    client: ClientFlags,
}

pub fn run(flags: &Flags) -> Result<()> {
    if flags.helpformat {
        return layout::describe(output::stdout());
    }
    ensure!(
        !flags.truncate,
        "-T is not supported: a row here has a run's whole life. `joulebook usage --by job` \
         gives each run's part inside a period"
    );
    let layout = Layout::of(flags)?;
    let listing = Listing::new(flags)?;
    if flags.ts {
        series::write(&listing, &flags.series_folder)?;
    }
    let mut out = output::stdout();
    let notes = if !flags.group_by.is_empty() {
        let mut groups = Groups::by(&flags.group_by);
        let needs = flags.group_by.iter().map(field_of).chain(SUMS_NEED.split(' '));
        let notes = listing.each(needs, |unit| {
            groups.add(&unit);
            Ok(())
        })?;
        groups::write(&mut out, &flags.group_by, groups.sums, &flags.output)?;
        notes
    } else if flags.output.json {
        let mut array = JsonArray::new(&mut out);
        let notes = listing.each_as_json(|json| Ok(array.push(json)?))?;
        array.finish()?;
        notes
    } else {
        write_rows(&mut out, flags, &listing, &layout)?
    };
    out.flush()?;
    output::warn_of_gaps(&notes);
    Ok(())
}

fn write_rows(
    out: &mut impl Write,
    flags: &Flags,
    listing: &Listing,
    layout: &Layout,
) -> Result<Notes> {
    let style = Style { zone: listing.client.zone().clone(), memory_unit: flags.units };
    let headings = layout.headings(&style, listing.is_own_only);
    let is_bare = flags.output.is_for_programs() && flags.units.is_none();
    if let Some(keys) = layout.for_server().filter(|_| is_bare)
        && let Some(rows) = listing.as_csv(&keys)?
    {
        let mut sheet = flags.output.sheet(out, &headings)?;
        return rows.each(|row| Ok(sheet.row_of_csv(row)?));
    }
    let has_remarks = flags.output.has_remarks();
    let needs = layout.needs().chain(Summary::needs().filter(|_| has_remarks));
    let mut sheet = flags.output.sheet(&mut *out, &headings)?;
    let mut summary = Summary::of(listing.period.filter(|_| flags.period.is_given()));
    let notes = listing.each(needs, |unit| {
        if has_remarks {
            summary.add(&unit);
        }
        Ok(sheet.row(&layout.cells(&unit, &style))?)
    })?;
    if has_remarks && summary.is_empty() {
        drop(sheet);
        writeln!(out, "{}", why_none(flags, listing)?)?;
        return Ok(notes);
    }
    sheet.finish()?;
    if has_remarks {
        summary.write(out)?;
    }
    Ok(notes)
}

fn why_none(flags: &Flags, listing: &Listing) -> Result<String> {
    let lack = match (flags.job.is_empty(), listing.is_own_only) {
        (false, _) => "The books have no such job that you may see.",
        (true, true) => "None of your jobs fits. -a adds others' that you may see.",
        (true, false) => "No job that you may see fits.",
    };
    let mut lines = vec![lack];
    lines.extend(flags.choice.doubt(&listing.client)?);
    let is_usual_period = flags.job.is_empty() && !flags.period.is_given();
    lines.extend(is_usual_period.then_some("-S now-7days reaches further back than 24 hours."));
    lines.push("A new job is listed after the next update; `joulebook job ID` has it at once.");
    Ok(lines.join("\n"))
}
