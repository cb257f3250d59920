//! `joulebook explain`.

use std::io::{self, Write};

use anyhow::{Result, ensure};
use jiff::tz::TimeZone;
use serde_json::value::RawValue;

use crate::cli::flags::job::JobFlags;
use crate::cli::output;
use crate::client::ClientFlags;
use crate::queries::{Explanation, Unit};
use crate::statements::text;
use crate::store::factors::{Kind, Status};
use crate::text::format::{self, harmless, or_unknown};
use crate::text::table::Align::{Left, Right};
use crate::text::table::Table;

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    job: JobFlags,
    /// Print an array with an object for each of the job's runs
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    client: ClientFlags,
}

pub fn run(flags: &Flags) -> Result<()> {
    let client = flags.client.connect()?;
    let parameters = flags.job.parameters(&client)?;
    let mut rows: Vec<Box<RawValue>> = client.get("/units/explain", &parameters)?;
    if rows.is_empty() {
        // A job that began since the last update is known only live, and its receipt has the working.
        rows = client.get("/units/receipt", &parameters)?;
    }
    ensure!(!rows.is_empty(), flags.job.not_found());
    let (mut out, zone) = (output::stdout(), client.zone());
    if flags.json {
        return output::write_json(out, rows);
    }
    let runs = rows.iter().map(|row| serde_json::from_str(row.get()));
    let runs: Vec<Explanation> = runs.collect::<Result<_, _>>()?;
    for (index, run) in runs.iter().enumerate() {
        out.write_all(if index == 0 { b"" } else { b"\n\n" })?;
        write_heading(&mut out, run)?;
        write_nodes(&mut out, run)?;
        write_slots(&mut out, run, zone)?;
        write_charges(&mut out, &run.unit)?;
    }
    Ok(out.flush()?)
}

fn write_heading(out: &mut impl Write, run: &Explanation) -> io::Result<()> {
    let unit = &run.unit;
    let (id, held) = (unit.shown_id(), &unit.allocation);
    let title = format!("Job {id} ({}) on {}: {}", unit.name, unit.cluster_id, unit.state);
    writeln!(out, "{}", harmless(&title))?;
    let mut line = |title: &str, text: String| writeln!(out, "  {title:12} {}", harmless(&text));
    let (user, project, tags) = (&unit.username, &unit.project, &unit.tags);
    line("owner", format!("{user} in {project}, partition {}, QOS {}", tags.partition, tags.qos))?;
    let (start, end, suspended) = (&unit.started_at, &unit.ended_at, run.suspended_seconds);
    let end = unit.ended_at_ts.map_or("now", |_| end);
    line("ran", format!("{start} to {end}: {}, and {suspended} s suspended", unit.elapsed))?;
    line("held", format::allocation(held.nodes, held.cores(), held.gpus, held.mem))?;
    for part in run.allocations.iter().filter(|_| run.allocations.len() > 1) {
        let held = format::allocation(part.held.nodes, part.held.cores(), part.held.gpus, 0);
        line("resized", format!("{held} for {} s", part.seconds))?;
    }
    let meters = unit.source.as_ref().zip(unit.basis);
    line("meters", meters.map_or("none".into(), |(source, basis)| format!("{source} ({basis})")))?;
    let [any, measured] = [unit.coverage, unit.measured_coverage].map(format::coverage);
    let state = if unit.settled { "settled" } else { "not settled" };
    line("coverage", format!("{any}, {measured} measured; {state}"))?;
    line("energy", or_unknown(unit.energy_kwh(), |kwh| format::energy(kwh) + " with PUE"))?;
    line("emissions", or_unknown(unit.emissions_gms, format::carbon))?;
    let money = |amount| format::money(amount, unit.currency_code());
    for name in ["electricity", "tariff"] {
        line(name, or_unknown(unit.metric("total_cost", name), money))?;
    }
    line("billed", or_unknown(unit.billed(), |billed| money(billed.amount)))?;
    let versions = unit.enhancement.enhancers.iter().map(ToString::to_string);
    line("enhancers", versions.reduce(|all, next| all + ", " + &next).unwrap_or("none".into()))?;
    let failing = unit.enhancement.failing_enhancer.clone();
    failing.map_or(Ok(()), |enhancer| line("failing", enhancer))
}

fn write_nodes(out: &mut impl Write, run: &Explanation) -> io::Result<()> {
    if run.nodes.is_empty() {
        return Ok(());
    }
    writeln!(out)?;
    let columns =
        [("NODE", Left), ("IT ENERGY", Left), ("COUNTED", Right), ("UNSCRAPED", Right), ("", Left)];
    let mut table = Table::new(out, &columns);
    for node in &run.nodes {
        let meters = node.it_energy_kwh.iter();
        let meters: Vec<_> =
            meters.map(|(by, &kwh)| format!("{} {by}", format::energy(kwh))).collect();
        let [counted, gap] =
            [node.accounted_seconds, node.scrape_gap_seconds].map(|s| format!("{s:.0} s"));
        let state = if node.is_final { "final" } else { "so far" };
        table.row([&node.hostname, &meters.join(" + "), &counted, &gap, state])?;
    }
    table.finish()
}

fn write_slots(out: &mut impl Write, run: &Explanation, zone: &TimeZone) -> io::Result<()> {
    if run.slots.is_empty() {
        return Ok(());
    }
    writeln!(out)?;
    let titles = ["HOST", "GPU", "PUE", "ENERGY", "g/kWh", "CO2e", "PRICE/kWh", "COST"];
    let mut columns = vec![("SLOT", Left)];
    columns.extend(titles.map(|title| (title, Right)));
    let mut table = Table::new(&mut *out, &columns);
    for slot in &run.slots {
        let first = |kind| slot.factors.iter().find(|factor| factor.kind == kind);
        let factor = |kind| {
            or_unknown(first(kind), |factor| {
                format::factor(factor.value) + if factor.status == Status::Final { "" } else { "?" }
            })
        };
        let currency = first(Kind::Price).map_or("", |price| &price.currency);
        table.row([
            format::time(slot.start_ts, zone, "%F %R%:z"),
            format::energy(slot.host_it_kwh),
            format::energy(slot.gpu_it_kwh),
            factor(Kind::Pue),
            format::energy(slot.energy_kwh),
            factor(Kind::Carbon),
            or_unknown(slot.emissions_gms, format::emissions),
            factor(Kind::Price),
            or_unknown(slot.electricity_cost, |cost| format::money(cost, currency)),
        ])?;
    }
    table.finish()?;
    writeln!(
        out,
        "ENERGY is (HOST + GPU) x PUE, and is what the factors apply to. ? is provisional.\n"
    )?;
    let columns =
        [("FACTOR", Left), ("PROVIDER", Left), ("MEAN", Right), ("STATUS", Left), ("FROM", Left)];
    let mut table = Table::new(out, &columns);
    for factor in &run.unit.factors {
        let (mean, status) = (format::factor(factor.value), factor.status.to_string());
        table.row([factor.kind.into(), &*factor.provider, &mean, &status, &factor.origin])?;
    }
    table.finish()
}

fn write_charges(out: &mut impl Write, unit: &Unit) -> io::Result<()> {
    if unit.charges.is_empty() {
        return Ok(());
    }
    writeln!(out)?;
    let columns =
        [("CHARGE", Left), ("RULE", Left), ("QUANTITY", Right), ("RATE", Right), ("AMOUNT", Right)];
    let mut table = Table::new(out, &columns);
    for charge in &unit.charges {
        let currency = charge.reason.currency;
        let amount = or_unknown(charge.amount, |amount| format::money(amount, currency.code()));
        table.row(text::cells(&charge.reason).into_iter().chain([amount]))?;
    }
    table.finish()
}
