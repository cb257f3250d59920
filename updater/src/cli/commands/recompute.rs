//! `joulebook recompute`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::cli::flags::period::PeriodFlags;
use crate::cli::output::{self, with_progress};
use crate::config::ConfigFlags;
use crate::recompute::{Figures, Report, Request, recompute};
use crate::text::format::{self, UNKNOWN, harmless};
use crate::text::table::Align::{Left, Right};
use crate::text::table::Table;

#[derive(clap::Args)]
#[command(mut_arg("starttime", |flag| flag.help(
    "Such as 2026-01-31, 2026-01-31T08:00, today or Unix seconds [default: all that is stored]"
)))]
pub struct Flags {
    #[command(flatten)]
    config: ConfigFlags,
    #[command(flatten)]
    period: PeriodFlags,
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Print an array with an object for each cluster
    #[arg(long)]
    json: bool,
}

pub fn run(flags: &Flags) -> Result<()> {
    let (config, now) = (flags.config.load()?, Timestamp::now());
    let (start, end) = flags.period.for_books(&config)?;
    let request = Request { start, end, dry_run: flags.dry_run };
    let reports =
        with_progress(|watcher| recompute(&config, request, now.as_millisecond(), watcher))?;
    let mut out = output::stdout();
    if flags.json {
        writeln!(out, "{:#}", Value::from_iter(reports.iter().map(as_json)))?;
    } else {
        reports.iter().try_for_each(|report| write_report(&mut out, report))?;
        if reports.iter().any(|report| report.changed_runs > 0) {
            writeln!(
                out,
                "These figures are of whole runs, also where one reaches beyond the period."
            )?;
            writeln!(
                out,
                "A closed month's statements stay as they are: the next has its differences, as adjustments."
            )?;
        }
        if flags.dry_run {
            writeln!(out, "This was a dry run: nothing has changed.")?;
        }
    }
    out.flush()?;
    let failures: Vec<_> =
        reports.iter().flat_map(|of| &of.failures).map(|of| harmless(of)).collect();
    ensure!(failures.is_empty(), "some runs keep what they had:\n{}", failures.join("\n"));
    Ok(())
}

fn as_json(report: &Report) -> Value {
    let figures = |figures: &Figures| {
        let mut by_name: BTreeMap<_, BTreeMap<_, _>> = BTreeMap::new();
        for ((name, unit), value) in figures.values() {
            by_name.entry(name).or_default().insert(unit, value);
        }
        by_name
    };
    let examples = report.examples.iter().map(
        |run| json!({"job": run.job, "before": figures(&run.before), "after": figures(&run.after)}),
    );
    json!({
        "cluster_id": report.cluster_id, "resumed": report.resumed,
        "changed_slots": report.changed_slots, "changed_tariffs": report.changed_tariffs,
        "changed_node_types": report.changed_node_types,
        "runs": report.runs, "changed_runs": report.changed_runs, "failed_runs": report.failed_runs,
        "before": figures(&report.before), "after": figures(&report.after),
        "changed_columns": report.changed_columns, "examples": Value::from_iter(examples),
    })
}

fn write_report(out: &mut impl Write, report: &Report) -> io::Result<()> {
    let Report { cluster_id, runs, changed_runs, changed_slots, .. } = report;
    let resumed = if report.resumed { " (resumed)" } else { "" };
    let tariffs = if report.changed_tariffs { "other" } else { "the same" };
    writeln!(
        out,
        "Cluster {cluster_id}{resumed}: other figures for {changed_runs} of {runs} runs"
    )?;
    writeln!(out, "Other factors in {changed_slots} slots; {tariffs} tariffs")?;
    if report.changed_node_types {
        writeln!(out, "Other node types for embodied carbon")?;
    }
    for (column, count) in &report.changed_columns {
        writeln!(out, "Another {} for {count} runs", harmless(column))?;
    }
    writeln!(out)?;
    if *changed_runs == 0 {
        return Ok(());
    }
    let columns = [("JOB", Left), ("FIGURE", Left), ("BEFORE", Right), ("AFTER", Right)];
    let mut table = Table::new(&mut *out, &columns);
    let examples = report.examples.iter().map(|run| (&*run.job, &run.before, &run.after));
    for (job, before, after) in examples.chain([("all", &report.before, &report.after)]) {
        let (before, after) = (before.values(), after.values());
        for key @ (name, unit) in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
            let show = |value: Option<&f64>| match (value, *name) {
                (None, _) => UNKNOWN.to_owned(),
                (Some(&kwh), "energy") => format::energy(kwh),
                (Some(&grams), "emissions") => format::emissions(grams),
                (Some(&amount), _) => format::money(amount, unit),
            };
            if before.get(key) != after.get(key) {
                table.row([job, name, &show(before.get(key)), &show(after.get(key))])?;
            }
        }
    }
    table.finish()?;
    match changed_runs - report.examples.len() as u64 {
        0 => writeln!(out),
        more => writeln!(out, "{more} more runs are in `all`.\n"),
    }
}
