//! `joulebook report`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use jiff::Timestamp;

use crate::cli::flags::choice::{named, only};
use crate::cli::flags::period::read_month;
use crate::cli::output::Measure::Number;
use crate::cli::output::files;
use crate::cli::output::{self, Cell, Heading, OutputFlags, write_json};
use crate::client::ClientFlags;
use crate::queries::Reason;
use crate::statements::{Line, Shown, Statement, text};
use crate::text::format::{harmless, several};

const COLUMNS: &str = "statement month site project kind month_of_use cluster item rule quantity \
    unit rate amount currency";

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
    /// As CSV, with a row for each line, total and note
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    /// As an array of statements
    #[arg(long)]
    json: bool,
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
    ensure!(!all.is_empty(), "no such project that you belong to used anything in {month}");
    let mut out = output::stdout();
    let Some(folder) = &flags.out_dir else {
        write(&mut out, &all, flags)?;
        return Ok(out.flush()?);
    };
    let extension = [(flags.csv, "csv"), (flags.json, "json")].into_iter().find(|it| it.0);
    let mut paths = Vec::new();
    for shown in &all {
        let Statement { site, project, .. } = &shown.statement;
        // A closed statement takes its draft's place.
        let name =
            files::name(&[&month.to_string(), site, project], extension.map_or("txt", |it| it.1));
        files::write(folder, &name, |file| write(file, std::slice::from_ref(shown), flags))?;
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

fn write(out: &mut dyn Write, all: &[Shown], flags: &Flags) -> Result<()> {
    let statements = all.iter().map(|shown| &shown.statement);
    if flags.json {
        return write_json(out, statements);
    }
    if !flags.csv {
        let texts = Vec::from_iter(all.iter().map(|shown| shown.text.as_str()));
        return Ok(write!(out, "{}", texts.join("\n\n"))?);
    }
    let headings = Vec::from_iter(COLUMNS.split(' ').map(|key| Heading::name(key, key)));
    let mut sheet = OutputFlags::csv().sheet(out, &headings)?;
    for statement in statements {
        let number = statement.number.map_or("draft".to_owned(), |number| number.to_string());
        let month = statement.month.to_string();
        for entry in entries(statement) {
            let Entry { kind, month_of_use, cluster, item, rule, unit, currency, .. } = &entry;
            let names = [&number, &month, &statement.site, &statement.project];
            let mut cells = Vec::from_iter(names.map(Cell::text));
            cells.push(Cell::text(*kind));
            cells.extend([month_of_use, cluster, item, rule].map(Cell::text));
            cells.extend([Cell::figure(entry.quantity, Number), Cell::text(unit)]);
            cells.extend([entry.rate, entry.amount].map(|figure| Cell::figure(figure, Number)));
            cells.push(Cell::text(currency));
            sheet.row(&cells)?;
        }
    }
    Ok(sheet.finish()?)
}

/// A row of CSV.
#[derive(Default)]
struct Entry {
    kind: &'static str,
    month_of_use: String,
    cluster: String,
    item: String,
    rule: String,
    quantity: Option<f64>,
    unit: String,
    rate: Option<f64>,
    amount: Option<f64>,
    currency: String,
}

fn entries(statement: &Statement) -> Vec<Entry> {
    let counted = |kind, item: &str, quantity, unit: &str| Entry {
        kind,
        item: item.to_owned(),
        quantity,
        unit: unit.to_owned(),
        ..Entry::default()
    };
    let charged = |kind, line: &Line| {
        let Reason { quantity, unit, rate, currency, .. } = &line.reason;
        let [item, rule, ..] = text::cells(&line.reason);
        Entry {
            month_of_use: line.month.to_string(),
            cluster: line.cluster_id.clone(),
            rule,
            rate: *rate,
            amount: line.amount.parse().ok(),
            currency: currency.to_string(),
            ..counted(kind, &item, Some(*quantity), unit)
        }
    };
    let mut entries = vec![
        counted("used", "runs", Some(statement.runs as f64), "runs"),
        counted("used", "energy", statement.energy_kwh, "kWh"),
        Entry {
            rule: statement.emissions_providers.join("; "),
            ..counted("used", "emissions", statement.emissions_gms, "gCO2e")
        },
    ];
    let kind = |line: &Line| if line.adjustment { "adjustment" } else { "charge" };
    entries.extend(statement.lines.iter().map(|line| charged(kind(line), line)));
    entries.extend(statement.totals.iter().map(|total| Entry {
        kind: "total",
        amount: total.amount.parse().ok(),
        currency: total.currency.to_string(),
        ..Entry::default()
    }));
    entries.extend(statement.not_charged.iter().map(|line| charged("not charged", line)));
    let notes = statement.notes.iter();
    entries.extend(
        notes.map(|note| counted("note", &text::note(note), Some(note.quantity), &note.unit)),
    );
    entries
}
