//! `joulebook jobs`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufWriter, Write};

use anyhow::Result;
use jiff::Timestamp;

use super::format::{self, UNKNOWN, harmless};
use super::period::PeriodFlags;
use super::table::Align::{self, Left, Right};
use super::table::Table;
use crate::access::Viewer;
use crate::config::ConfigFlags;
use crate::queries::{Basis, Column, Condition, Groups, Sums, Unit, units_where};
use crate::store::factors::{Factor, Kind};
use crate::store::open_for_reading;

/// Longer names are cut in the table.
const NAME_LETTERS: usize = 24;

const COLUMNS: [(&str, Align); 14] = [
    ("CLUSTER", Left),
    ("JOB", Left),
    ("NAME", Left),
    ("USER", Left),
    ("PROJECT", Left),
    ("STATE", Left),
    ("ELAPSED", Right),
    ("CPU", Right),
    ("MEM", Right),
    ("ENERGY", Right),
    ("CO2e", Right),
    ("COST", Right),
    ("COVERAGE", Right),
    ("SOURCE", Left),
];

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    config: ConfigFlags,
    #[command(flatten)]
    period: PeriodFlags,
    /// Only runs with this value, such as user=alice or Cust_app=namd; may be repeated
    #[arg(long = "where", value_name = "COLUMN=VALUE")]
    conditions: Vec<Condition>,
    /// Print sums by these columns, such as project,Cust_app
    #[arg(long, value_delimiter = ',', value_name = "COLUMNS")]
    group_by: Vec<Column>,
    /// Print an array of unit objects, or of groups
    #[arg(long)]
    json: bool,
}

pub fn run(flags: &Flags) -> Result<()> {
    let config = flags.config.load()?;
    let zone = &config.data.time_zone;
    let period = flags.period.resolve(Timestamp::now(), zone)?;
    let db = open_for_reading(&config.data.path)?;
    let mut out = BufWriter::new(io::stdout().lock());
    let units = |take: &mut dyn FnMut(Unit) -> Result<()>| {
        units_where(&db, &Viewer::FILE_READER, period, zone, &flags.conditions, take)
    };
    if !flags.group_by.is_empty() {
        let mut groups = Groups::by(&flags.group_by);
        units(&mut |unit| {
            groups.add(&unit);
            Ok(())
        })?;
        super::groups::write(&mut out, &flags.group_by, groups.sums, flags.json)?;
    } else if flags.json {
        let mut separator = "\n";
        out.write_all(b"[")?;
        units(&mut |unit| {
            out.write_all(std::mem::replace(&mut separator, ",\n").as_bytes())?;
            Ok(serde_json::to_writer(&mut out, &unit).map_err(io::Error::from)?)
        })?;
        out.write_all(b"\n]\n")?;
    } else {
        let hidden = usize::from(config.clusters.len() <= 1);
        let mut table = Table::new(&mut out, &COLUMNS[hidden..]);
        let mut summary = Summary::default();
        units(&mut |unit| {
            summary.add(&unit);
            Ok(table.row(&cells(&unit)[hidden..])?)
        })?;
        table.finish()?;
        summary.write(&mut out)?;
    }
    Ok(out.flush()?)
}

fn cells(unit: &Unit) -> [String; COLUMNS.len()] {
    let or_unknown = |text: Option<String>| text.unwrap_or_else(|| UNKNOWN.to_owned());
    let usage = |name| or_unknown(unit.metric(name, "global").map(format::percent));
    let currency = unit.currency.as_deref().unwrap_or_default();
    let mut name: String = unit.name.chars().take(NAME_LETTERS).collect();
    if name.len() < unit.name.len() {
        name.pop();
        name.push('…');
    }
    let state = unit.state.split(' ').next().unwrap_or_default();
    [
        unit.cluster_id.clone(),
        unit.display_id.as_ref().unwrap_or(&unit.uuid).clone(),
        name,
        unit.username.clone(),
        unit.project.clone(),
        if unit.runaway { "RUNAWAY" } else { state }.to_owned(),
        unit.elapsed.clone(),
        usage("avg_cpu_usage"),
        usage("avg_cpu_mem_usage"),
        or_unknown(unit.energy_kwh().map(format::energy)),
        or_unknown(unit.emissions_gms.map(format::emissions)),
        or_unknown(
            unit.metric("total_cost", "electricity").map(|cost| format::money(cost, currency)),
        ),
        // Anything short of the whole must not print as 100%.
        format::percent((100.0 * unit.coverage).floor()),
        source(unit),
    ]
}

fn source(unit: &Unit) -> String {
    let text = match (unit.basis, unit.source.as_deref().unwrap_or_default()) {
        (None, _) => "no readings".to_owned(),
        (Some(Basis::Modelled), "model") => "modelled".to_owned(),
        (Some(Basis::Measured), source) | (_, source @ ("scheduler" | "sampled")) => {
            source.to_owned()
        }
        (Some(basis), source) => format!("{source} ({basis})"),
    };
    if unit.settled { text } else { text + ", so far" }
}

/// The lines beneath the table.
#[derive(Default)]
struct Summary {
    sums: Sums,
    /// The lowest and highest mean of each headline factor, by kind, origin and currency.
    factors: BTreeMap<(Kind, String, String), [f64; 2]>,
}

impl Summary {
    fn add(&mut self, unit: &Unit) {
        self.sums.add(unit);
        let mut kinds = BTreeSet::new();
        for Factor { kind, origin, currency, value, .. } in &unit.factors {
            if kinds.insert(kind) {
                let key = (*kind, origin.clone(), currency.clone());
                let [low, high] = self.factors.entry(key).or_insert([*value; 2]);
                (*low, *high) = (low.min(*value), high.max(*value));
            }
        }
    }

    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        if self.sums.runs == 0 {
            return writeln!(out, "\nNo job ran in this period. --starttime reaches further back.");
        }
        let sums = &self.sums;
        let mut parts =
            vec![format!("{} {}", sums.runs, if sums.runs == 1 { "run" } else { "runs" })];
        parts.extend(sums.energy_kwh.map(format::energy));
        parts.extend(sums.emissions_gms.map(|grams| format::emissions(grams) + " CO2e"));
        parts.extend(
            sums.market_based_emissions_gms.map(|grams| format::emissions(grams) + " market-based"),
        );
        parts.extend(sums.embodied_gms.map(|grams| format::emissions(grams) + " embodied"));
        parts.extend(
            sums.electricity_cost.iter().map(|(currency, cost)| format::money(*cost, currency)),
        );
        let charge =
            |(currency, cost): (&String, &f64)| format::money(*cost, currency) + " by tariff";
        parts.extend(sums.tariff_cost.iter().map(charge));
        for (count, remark) in [
            (sums.runs_modelled, "modelled"),
            (sums.runs_without_energy, "without readings"),
            (sums.runs_provisional, "with provisional grid values"),
        ] {
            parts.extend((count > 0).then(|| format!("{count} {remark}")));
        }
        writeln!(out, "\nTotal: {}", parts.join(", "))?;
        for ((kind, origin, currency), range) in &self.factors {
            let [low, high] = range.map(|value| (value * 1e4).round() / 1e4);
            let value = if low == high { low.to_string() } else { format!("{low} to {high}") };
            let line = match kind {
                Kind::Pue => {
                    format!("PUE: {value} for {origin}, included in energy, emissions and cost")
                }
                Kind::Carbon => format!("Carbon: {value} g/kWh, {origin}"),
                Kind::MarketCarbon => format!("Market-based carbon: {value} g/kWh, {origin}"),
                Kind::MarginalCarbon => {
                    format!("Marginal rate, no footprint: {value} g/kWh, {origin}")
                }
                Kind::Price => format!("Price: {value} {currency}/kWh, {origin}"),
            };
            writeln!(out, "{}", harmless(&line))?;
        }
        Ok(())
    }
}
