//! The columns of `joulebook usage` and `joulebook top`.

use crate::cli::output::OutputFlags;
use crate::cli::output::per::PerColumn;
use crate::queries::usage::{By, Rank, Row, Step};
use crate::text::cell::Measure::{Count, Grams, KilowattHours, Money, Number, Percent};
use crate::text::cell::{Cell, Heading};
use crate::text::paint::Tint;

/// In letters.
const LONGEST_BAR: f64 = 12.0;
const LONGEST_NAME: usize = 24;

/// Its function borrows from the row.
pub type Column = (Heading, Box<dyn Fn(&Row) -> Cell<'_>>);

fn column(heading: Heading, cell: impl Fn(&Row) -> Cell<'_> + 'static) -> Column {
    (heading, Box::new(cell))
}

fn name(title: &str, key: &str, text: fn(&Row) -> Option<&str>) -> Column {
    column(Heading::name(title, key), move |row| Cell::text(text(row).unwrap_or_default()))
}

pub fn step(step: Step) -> Column {
    name(&step.to_string().to_uppercase(), "period", |row| row.period.as_deref())
}

/// What tells one run from another.
pub fn job(output: &OutputFlags) -> Vec<Column> {
    let mut cluster = group(By::Cluster);
    cluster.0.is_optional = true;
    let letters = if output.is_for_programs() { usize::MAX } else { LONGEST_NAME };
    let title = column(Heading::name("NAME", "name"), move |row| {
        Cell::text(row.name.as_deref().unwrap_or_default()).cut(letters)
    });
    let id = name("JOB", "job", |row| row.display_id.as_deref().or(row.uuid.as_deref()));
    vec![cluster, id, title, group(By::User), group(By::Project)]
}

pub fn per(metric: &str, output: &OutputFlags) -> Vec<Column> {
    let of = |per: PerColumn| {
        column(per.heading(metric), move |row| {
            per.cell(row.amount, row.per, row.currency.as_deref())
        })
    };
    PerColumn::all(output.is_for_programs()).into_iter().map(of).collect()
}

pub fn group(by: By) -> Column {
    column(Heading::of_group(&by.to_string()), move |row| {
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
pub fn figures(rows: &[Row], output: &OutputFlags, rank: Rank, is_of_jobs: bool) -> Vec<Column> {
    type Figure = fn(&Row) -> Option<f64>;
    let is_of_waste = rank == Rank::Waste;
    let has_gpus = rows.iter().any(|row| row.gpu_hours > 0.0);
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

pub fn bars(rows: &[Row], rank: Rank) -> Column {
    let most = rows.iter().filter_map(|row| rank.of(row)).fold(f64::MIN_POSITIVE, f64::max);
    column(Heading::name("", ""), move |row| {
        let eighths = (rank.of(row).unwrap_or(0.0) / most * LONGEST_BAR * 8.0).round() as usize;
        let rest = [' ', '▏', '▎', '▍', '▌', '▋', '▊', '▉'][eighths % 8];
        Cell::text(format!("{}{rest}", "█".repeat(eighths / 8))).tinted(Tint::Accent)
    })
}
