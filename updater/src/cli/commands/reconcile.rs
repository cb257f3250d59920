//! `joulebook reconcile`.

use std::io::Write;

use anyhow::Result;
use serde::Deserialize;

use crate::accounting::Millis;
use crate::cli::flags::choice::{self, ClusterFlags, named};
use crate::cli::flags::period::PeriodFlags;
use crate::cli::output::{self, OutputFlags};
use crate::client::ClientFlags;
use crate::queries::GroupBy;
use crate::text::cell::{Cell, Heading, Measure};
use crate::text::format;

const PATH: &str = "/reconcile/admin";
const ENERGIES: [&str; 7] =
    ["metered", "jobs", "unreported", "idle", "system", "carried", "difference"];
const TIMES: [&str; 3] = ["measured", "modelled", "unmeasured"];
const JOULES_PER_KWH: f64 = 3.6e6;

#[derive(clap::Args)]
pub struct Flags {
    /// What each row is
    #[arg(long, default_value = "cluster")]
    by: GroupBy,
    #[command(flatten)]
    period: PeriodFlags,
    #[command(flatten)]
    clusters: ClusterFlags,
    #[command(flatten)]
    output: OutputFlags,
    #[command(flatten)]
    client: ClientFlags,
}

#[derive(Deserialize)]
struct Balance {
    cluster_id: String,
    hostname: Option<String>,
    from_ts: Millis,
    to_ts: Millis,
    ambiguous_kwh: f64,
    #[serde(default)]
    sampled_node_hours: f64,
    #[serde(flatten)]
    figures: serde_json::Value,
}

pub fn run(flags: &Flags) -> Result<()> {
    let (client, is_by_node) = (flags.client.connect()?, flags.by == GroupBy::Node);
    let mut parameters = flags.clusters.parameters(&client)?;
    parameters.extend(choice::period(flags.period.for_server(&client, &parameters)?));
    parameters.extend(named("by", is_by_node.then_some("node")));
    if flags.output.json {
        return output::relay_json(&client, PATH, &parameters);
    }
    let (balances, mut out): (Vec<Balance>, _) = (client.get(PATH, &parameters)?, output::stdout());
    if balances.is_empty() && flags.output.has_remarks() {
        flags.clusters.refuse_unknown(&client)?;
        writeln!(out, "No node was read in this period.")?;
        return Ok(out.flush()?);
    }
    write_rows(&mut out, &balances, is_by_node, &flags.output)?;
    if flags.output.has_remarks() {
        let [from, to] = [balances[0].from_ts, balances[0].to_ts]
            .map(|time| format::time(time, client.zone(), "%F %R"));
        writeln!(out, "\nIT energy, without PUE, and node time, from {from} to {to}")?;
        let sampled: f64 = balances.iter().map(|row| row.sampled_node_hours).sum();
        if sampled > 0.0 {
            let hours = format::hours(sampled);
            writeln!(
                out,
                "{hours} of the measured time are from CEEMS's samples of power, not from counters"
            )?;
        }
        for row in balances.iter().filter(|row| row.ambiguous_kwh != 0.0) {
            let place = format::harmless(row.hostname.as_ref().unwrap_or(&row.cluster_id));
            let energy = format::energy(row.ambiguous_kwh);
            writeln!(out, "{place}: {energy} of the unreported energy fits more than one run")?;
        }
    }
    Ok(out.flush()?)
}

fn write_rows(
    out: impl Write,
    balances: &[Balance],
    is_by_node: bool,
    output: &OutputFlags,
) -> Result<()> {
    let energies = ENERGIES.map(|name| (name, format!("{name}_kwh"), Measure::KilowattHours));
    let times = TIMES.map(|name| (name, format!("{name}_node_hours"), Measure::Hours));
    let figures = [&energies[..], &times].concat();
    let mut headings = vec![Heading::name("CLUSTER", "cluster")];
    headings.extend(is_by_node.then(|| Heading::name("NODE", "node")));
    headings
        .extend(figures.iter().map(|(name, key, _)| Heading::figure(&name.to_uppercase(), key)));
    let mut sheet = output.sheet(out, &headings)?;
    for row in balances {
        let mut cells =
            Vec::from_iter([&row.cluster_id].into_iter().chain(&row.hostname).map(Cell::text));
        // Each counter is rounded to a millijoule, so less than a joule is no difference. To
        // people, neither is a billionth.
        let metered = row.figures["metered_kwh"].as_f64().filter(|_| !output.is_for_programs());
        let noise = (1.0 / JOULES_PER_KWH).max(metered.unwrap_or(0.0) * 1e-9);
        for (name, key, measure) in &figures {
            let is_noise = |kwh: f64| *name == "difference" && kwh.abs() < noise;
            let figure = row.figures[key].as_f64().map(|it| if is_noise(it) { 0.0 } else { it });
            cells.push(Cell::figure(figure, *measure));
        }
        sheet.row(&cells)?;
    }
    Ok(sheet.finish()?)
}
