//! `joulebook usage` and `joulebook top`.

use std::io::Write;

use anyhow::Result;
use jiff::Timestamp;
use serde_json::Value;

use crate::accounting::{DAY, SECOND, Window, timestamp};
use crate::cli::flags::choice::{self, ChoiceFlags, HEADING, Parameters, named};
use crate::cli::flags::period::{PeriodFlags, read_month};
use crate::cli::output::Measure::{Count, Grams, KilowattHours, Money, Number, Percent};
use crate::cli::output::per::PerColumn;
use crate::cli::output::{self, Cell, Heading, OutputFlags};
use crate::client::{Client, ClientFlags, Notes};
use crate::queries::usage::{By, Rank, Row, Step};
use crate::text::format;
use crate::text::paint::{Palette, Tint};

const DEFAULT_DAYS: i64 = 30;
const BAR: f64 = 12.0;

#[derive(clap::Args)]
#[command(mut_arg("starttime", |flag| flag.help("Such as 2026-01-31, 01/31 or now-7days [default: 30 days before the end]")))]
pub struct CommonFlags {
    #[command(flatten)]
    period: PeriodFlags,
    /// One month as it is billed, such as 2026-01, january, last or this
    #[arg(long, short, conflicts_with_all = ["starttime", "endtime"], help_heading = HEADING)]
    month: Option<String>,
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
  joulebook usage --month last --step day      last month, day by day"
)]
pub struct UsageFlags {
    /// A row for each of: cluster, project, user, group, partition, state or Cust_NAME
    /// [default: project, or with --step none]
    #[arg(long, short, alias = "group-by", value_delimiter = ',', value_name = "COLUMNS")]
    by: Vec<By>,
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

/// A column. Its function borrows from the row.
type Column = (Heading, Box<dyn Fn(&Row) -> Cell<'_>>);

pub fn usage(flags: &UsageFlags) -> Result<()> {
    let is_plain = flags.by.is_empty() && flags.step.is_none();
    let by = if is_plain { vec![By::Project] } else { flags.by.clone() };
    let mut parameters = named("groupby", by.iter().map(By::to_string));
    parameters.extend(named("step", flags.step.map(|step| step.to_string())));
    let mut names =
        Vec::from_iter(flags.step.map(|step| {
            name(&step.to_string().to_uppercase(), "period", |row| row.period.as_deref())
        }));
    names.extend(by.into_iter().map(group));
    parameters.extend(named("per", &flags.per));
    show(&flags.common, "/usage", parameters, names, None, flags.per.as_deref())
}

pub fn top(flags: &TopFlags) -> Result<()> {
    let parameters = [
        named("of", [<&str>::from(flags.of)]),
        named("by", [flags.by.to_string()]),
        named("limit", [flags.limit.to_string()]),
    ];
    let names = match flags.of {
        Subject::Users => vec![group(By::User)],
        Subject::Projects => vec![group(By::Project)],
        Subject::Jobs => {
            let mut names = vec![group(By::Cluster), name("JOB", "job", |row| row.uuid.as_deref())];
            names[0].0.is_optional = true;
            let letters = if flags.common.output.is_for_programs() { usize::MAX } else { 24 };
            names.push(column(Heading::name("NAME", "name"), move |row| {
                Cell::text(row.name.as_deref().unwrap_or_default()).cut(letters)
            }));
            names.extend([By::User, By::Project].map(group));
            names
        }
    };
    show(&flags.common, "/top", parameters.concat(), names, Some((flags.by, flags.of)), None)
}

fn show(
    flags: &CommonFlags,
    path: &str,
    mut parameters: Parameters,
    mut columns: Vec<Column>,
    ranking: Option<(Rank, Subject)>,
    metric: Option<&str>,
) -> Result<()> {
    let client = flags.client.connect()?;
    parameters.extend(flags.parameters(&client)?);
    if flags.output.json {
        return output::relay_json(&client, path, &parameters);
    }
    let mut rows = Vec::new();
    let notes = client.each(path, &parameters, |row: Row| {
        rows.push(row);
        Ok(())
    })?;
    let (mut out, has_remarks) = (output::stdout(), flags.output.has_remarks());
    let period = period(&notes, &client);
    if rows.is_empty() || !has_remarks {
        output::warn_of_gaps(&notes);
    }
    if rows.is_empty() && has_remarks {
        let lack = match metric {
            Some(name) => format!("No run that you may see has the metric {name:?}"),
            None => "Nothing that you may see was used".to_owned(),
        };
        writeln!(out, "{lack} {period}. -S reaches further back.")?;
        return Ok(out.flush()?);
    }
    columns.extend(figures(&rows, &flags.output, ranking));
    if let Some(metric) = metric {
        columns.extend(PerColumn::all(flags.output.is_for_programs()).into_iter().map(|per| {
            column(per.heading(metric), move |row| {
                per.cell(row.amount, row.per, row.currency.as_deref())
            })
        }));
    }
    if has_remarks {
        let title = match ranking {
            Some((rank, of)) => format!(
                "Top {} by {}, {period}",
                <&str>::from(of),
                rank.to_string().replace('_', " ")
            ),
            None if let Some(name) = metric => format!("Used by the runs with {name:?}, {period}"),
            None => format!("Used {period}"),
        };
        writeln!(out, "{}\n", Palette::of_stdout().paint(Tint::Strong, &title))?;
        columns.extend(
            (rows.len() > 1 && metric.is_none())
                .then(|| bars(&rows, ranking.map_or(Rank::Energy, |it| it.0))),
        );
    }
    let headings = Vec::from_iter(columns.iter().map(|(heading, _)| heading.clone()));
    let mut sheet = flags.output.sheet(&mut out, &headings)?;
    for row in &rows {
        sheet.row(&Vec::from_iter(columns.iter().map(|(_, cell)| cell(row))))?;
    }
    sheet.finish()?;
    let remarks = remarks(&rows, &notes, ranking.is_none());
    if has_remarks && !remarks.is_empty() {
        writeln!(out, "\n{}", remarks.join("\n"))?;
    }
    Ok(out.flush()?)
}

impl CommonFlags {
    fn parameters(&self, client: &Client) -> Result<Parameters> {
        let (now, zone) = (Timestamp::now(), client.zone());
        let mut all = match &self.month {
            // The server knows in which zone months are billed.
            Some(month) => named("month", [read_month(month, now, zone)?.to_string()]),
            None => {
                let (start, end) = self.period.given(now, zone)?;
                let end = end.unwrap_or(now.as_millisecond().max(start.unwrap_or(0)));
                let period = Window { start: start.unwrap_or(end - DEFAULT_DAYS * DAY), end };
                [choice::period(period), choice::zone(client)].concat()
            }
        };
        all.extend(self.choice.parameters(client)?);
        all.extend(named("scope", ["all"]));
        all.extend(named("own", self.mine.then_some("")));
        all.extend(named("where", &self.conditions));
        Ok(all)
    }
}

fn column(heading: Heading, cell: impl Fn(&Row) -> Cell<'_> + 'static) -> Column {
    (heading, Box::new(cell))
}

fn name(title: &str, key: &str, text: fn(&Row) -> Option<&str>) -> Column {
    column(Heading::name(title, key), move |row| Cell::text(text(row).unwrap_or_default()))
}

fn group(by: By) -> Column {
    let key = by.to_string();
    let title = if matches!(by, By::Custom(_)) { key.clone() } else { key.to_uppercase() };
    column(Heading::name(&title, &key), move |row| {
        let text = match by {
            By::Cluster => row.cluster_id.as_ref(),
            By::Project => row.project.as_ref(),
            By::User => row.username.as_ref(),
            By::Group => row.groupname.as_ref(),
            By::Partition => row.partition.as_ref(),
            By::State => row.state.as_ref(),
            By::Custom(ref name) => row.custom.get(name),
        };
        Cell::text(text.map_or("", String::as_str))
    })
}

/// People get the columns that say something here, and programs always the same.
fn figures(rows: &[Row], output: &OutputFlags, ranking: Option<(Rank, Subject)>) -> Vec<Column> {
    type Figure = fn(&Row) -> Option<f64>;
    let is_of_waste = matches!(ranking, Some((Rank::Waste, _)));
    let has_gpus = rows.iter().any(|row| row.gpu_hours > 0.0);
    let is_of_jobs = ranking.is_some_and(|(_, of)| of == Subject::Jobs);
    #[rustfmt::skip]
    let all: [(&str, &str, Figure, _, bool); 11] = [
        ("RUNS", "runs", |row| Some(row.runs as f64), Count, !is_of_jobs),
        ("CPU HOURS", "cpu_hours", |row| Some(row.cpu_hours), Number, true),
        ("CPU", "cpu_percent", |row| row.cpu_usage, Percent, true),
        ("GPU HOURS", "gpu_hours", |row| Some(row.gpu_hours), Number, has_gpus),
        ("GPU", "gpu_percent", |row| row.gpu_usage, Percent, true),
        ("ENERGY", "energy_kwh", |row| row.energy_kwh, KilowattHours, true),
        ("WASTED", "wasted_kwh", |row| row.wasted_kwh, KilowattHours, is_of_waste),
        ("SHARE", "wasted_percent", |row| row.wasted_percent, Percent, is_of_waste),
        ("CO2e", "emissions_gms", |row| row.emissions_gms, Grams, !is_of_waste),
        ("COST", "electricity_cost", |row| row.electricity_cost, Money(""), !is_of_waste),
        ("CHARGE", "tariff_cost", |row| row.tariff_cost, Money(""), !is_of_waste),
    ];
    let mut columns = Vec::new();
    for (title, key, figure, measure, is_telling) in all {
        if output.is_for_programs() || (is_telling && rows.iter().any(|row| figure(row).is_some()))
        {
            columns.push(column(Heading::figure(title, key), move |row| match measure {
                Money(_) => {
                    Cell::figure(figure(row), Money(row.currency.as_deref().unwrap_or_default()))
                }
                _ => Cell::figure(figure(row), measure),
            }));
        }
    }
    columns.extend(
        output.is_for_programs().then(|| name("", "currency", |row| row.currency.as_deref())),
    );
    columns
}

fn bars(rows: &[Row], rank: Rank) -> Column {
    let most = rows.iter().filter_map(|row| rank.of(row)).fold(f64::MIN_POSITIVE, f64::max);
    column(Heading::name("", ""), move |row| {
        let eighths = (rank.of(row).unwrap_or(0.0) / most * BAR * 8.0).round() as usize;
        let rest = [' ', '▏', '▎', '▍', '▌', '▋', '▊', '▉'][eighths % 8];
        Cell::text(format!("{}{rest}", "█".repeat(eighths / 8))).tinted(Tint::Accent)
    })
}

/// The bounds that the server used.
fn period(notes: &Notes, client: &Client) -> String {
    let [from, to] = ["from", "to"].map(|bound| {
        let time = notes.get(bound).and_then(Value::as_i64).unwrap_or(0).saturating_mul(SECOND);
        client
            .zone()
            .to_datetime(timestamp(time))
            .strftime("%F %R")
            .to_string()
            .replace(" 00:00", "")
    });
    format!("from {from} to {to}")
}

fn remarks(rows: &[Row], notes: &Notes, with_total: bool) -> Vec<String> {
    let sum =
        |figure: &dyn Fn(&Row) -> Option<f64>| rows.iter().filter_map(figure).reduce(|a, b| a + b);
    let mut total = Vec::from_iter(sum(&|row| row.energy_kwh).map(format::energy));
    total.extend(sum(&|row| row.emissions_gms).map(|grams| format::emissions(grams) + " CO2e"));
    for currency in
        std::collections::BTreeSet::from_iter(rows.iter().map(|row| row.currency.as_deref()))
    {
        let own =
            |row: &Row, cost: Option<f64>| cost.filter(|_| row.currency.as_deref() == currency);
        let money = |cost, words| format::money(cost, currency.unwrap_or_default()) + words;
        total.extend(
            sum(&|row| own(row, row.electricity_cost)).map(|it| money(it, " for electricity")),
        );
        total.extend(sum(&|row| own(row, row.tariff_cost)).map(|it| money(it, " by tariff")));
    }
    let has_total = with_total && rows.len() > 1 && !total.is_empty();
    let mut remarks = Vec::from_iter(has_total.then(|| format!("Total: {}", total.join(", "))));
    let left_out = notes.get("left_out").and_then(Value::as_u64).filter(|&count| count > 0);
    remarks.extend(
        left_out.map(|count| format!("And {} more, which --limit shows.", format::count(count))),
    );
    for (is_so, remark) in [
        (
            rows.iter().any(|row| row.runs_without_energy > 0),
            "Some runs have no readings, and add no energy.",
        ),
        (rows.iter().any(|row| row.runs_modelled > 0), "Some energy is modelled, not measured."),
        (
            rows.iter().any(|row| row.provisional_kwh.is_some()),
            "Some of the grid's values are provisional.",
        ),
        (
            rows.iter().any(|row| row.energy_without_intensity_kwh.is_some()),
            "Some energy has no carbon intensity, and adds no emissions.",
        ),
        (
            rows.iter().any(|row| {
                row.energy_without_price_kwh.is_some() && row.electricity_cost.is_some()
            }),
            "Some energy has no price, and adds no cost.",
        ),
    ] {
        remarks.extend(is_so.then(|| remark.to_owned()));
    }
    remarks.extend(output::gaps(notes).map(str::to_owned));
    remarks
}
