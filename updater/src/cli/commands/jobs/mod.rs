//! `joulebook jobs`.

mod fields;
mod groups;
mod series;
mod summary;

use std::collections::BTreeSet;
use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use joulebook_common::hostlist::Hostlist;
use serde_json::value::RawValue;

use self::fields::Chosen;
use self::summary::Summary;
use crate::cli::flags::choice::{self, ChoiceFlags, HEADING, Parameters, named, only};
use crate::cli::flags::period::PeriodFlags;
use crate::cli::output::{self, JsonArray, OutputFlags};
use crate::client::{Client, ClientFlags, Notes};
use crate::queries::{Column, Condition, Groups, Unit, selects};

const PATH: &str = "/units";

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
    // Figures for programs are never scaled.
    #[arg(long = "noconvert", hide = true)]
    _noconvert: bool,
    #[command(flatten)]
    client: ClientFlags,
}

/// What the server is asked, and what is then picked from its answer.
struct Listing {
    client: Client,
    parameters: Parameters,
    conditions: Vec<Condition>,
    nodes: Option<Hostlist>,
    is_own_only: bool,
}

pub fn run(flags: &Flags) -> Result<()> {
    if flags.helpformat {
        return fields::describe(output::stdout());
    }
    let chosen = Chosen::all(flags)?;
    let listing = Listing::new(flags)?;
    if flags.ts {
        series::write(&listing, &flags.series_folder)?;
    }
    let mut out = output::stdout();
    let notes = if !flags.group_by.is_empty() {
        let mut groups = Groups::by(&flags.group_by);
        let notes = listing.each(None, |unit| {
            groups.add(&unit);
            Ok(())
        })?;
        groups::write(&mut out, &flags.group_by, groups.sums, &flags.output)?;
        notes
    } else if flags.output.json {
        let mut array = JsonArray::new(&mut out);
        let notes = listing.client.each(PATH, &listing.parameters, |row: Box<RawValue>| {
            if listing.takes_all() || listing.takes(&serde_json::from_str(row.get())?) {
                array.push(row.get())?;
            }
            Ok(())
        })?;
        array.finish()?;
        notes
    } else {
        write_rows(&mut out, flags, &listing, &chosen)?
    };
    out.flush()?;
    output::warn_of_gaps(&notes);
    Ok(())
}

fn write_rows(
    out: &mut impl Write,
    flags: &Flags,
    listing: &Listing,
    chosen: &[Chosen],
) -> Result<Notes> {
    let has_remarks = flags.output.has_remarks();
    let mut needs: BTreeSet<&str> = chosen.iter().flat_map(Chosen::needs).collect();
    needs.extend(Summary::NEEDS.split(' ').filter(|_| has_remarks));
    let headings = Vec::from_iter(chosen.iter().map(|field| field.heading(listing.is_own_only)));
    let (mut sheet, mut summary) = (flags.output.sheet(&mut *out, &headings)?, Summary::default());
    let notes = listing.each(Some(needs), |unit| {
        if has_remarks {
            summary.add(&unit);
        }
        let cell = |field| Chosen::cell(field, &unit, listing.client.zone());
        Ok(sheet.row(&Vec::from_iter(chosen.iter().map(cell)))?)
    })?;
    if has_remarks && summary.is_empty() {
        drop(sheet);
        let remark = match (flags.job.is_empty(), listing.is_own_only) {
            (false, _) => {
                "The books have no such job that you may see. `joulebook job ID` finds one that has only just started."
            }
            (true, true) => {
                "None of your jobs fits. -S now-7days reaches further back, and -a adds others' that you may see."
            }
            (true, false) => "No job that you may see fits. -S now-7days reaches further back.",
        };
        writeln!(out, "{remark}")?;
        return Ok(notes);
    }
    sheet.finish()?;
    if has_remarks {
        summary.write(out)?;
    }
    Ok(notes)
}

impl Listing {
    fn new(flags: &Flags) -> Result<Self> {
        let client = flags.client.connect()?;
        let is_own_only =
            !(flags.allusers || client.is_in_process() || rustix::process::geteuid().is_root())
                && flags.choice.user.is_empty()
                && flags.job.is_empty();
        let mut parameters = flags.choice.parameters(&client)?;
        parameters.extend(only("job", &flags.job)?);
        parameters.extend(named("scope", [if is_own_only { "own" } else { "all" }]));
        parameters.push(
            flags.limit.map_or(("sort", "started_at".into()), |rows| ("limit", rows.to_string())),
        );
        parameters.extend(named("alive", [""]));
        parameters.extend(choice::zone(&client));
        if flags.job.is_empty() || flags.period.is_given() {
            parameters.extend(flags.period.parameters(&client)?);
        }
        let mut conditions = flags.conditions.clone();
        for (column, values) in
            [("name", &flags.name), ("qos", &flags.qos), ("group", &flags.group)]
        {
            let column: Column = column.parse()?;
            let condition =
                |value: &String| Condition { column: column.clone(), value: value.clone() };
            conditions.extend(values.iter().map(condition));
        }
        let nodes = flags.nodelist.as_ref().map(Hostlist::new);
        Ok(Self { client, parameters, conditions, nodes, is_own_only })
    }

    fn takes_all(&self) -> bool {
        self.conditions.is_empty() && self.nodes.is_none()
    }

    fn takes(&self, unit: &Unit) -> bool {
        let held = |nodes: &Hostlist| {
            Hostlist::new(&unit.tags.nodelist).names().any(|node| nodes.contains(&node))
        };
        selects(&self.conditions, unit) && self.nodes.as_ref().is_none_or(held)
    }

    /// In order of start. A unit has at least the fields that `needs` names, or else all.
    fn each(
        &self,
        needs: Option<BTreeSet<&str>>,
        mut take: impl FnMut(Unit) -> Result<()>,
    ) -> Result<Notes> {
        let fields = named("field", needs.filter(|_| self.takes_all()).into_iter().flatten());
        let parameters = [self.parameters.clone(), fields].concat();
        let take = |unit| if self.takes(&unit) { take(unit) } else { Ok(()) };
        self.client.each(PATH, &parameters, take)
    }
}
