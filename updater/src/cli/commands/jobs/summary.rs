//! The lines beneath the table of jobs.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use crate::accounting::Window;
use crate::queries::{Basis, Sums, Unit};
use crate::store::factors::{Factor, Kind};
use crate::text::format::{self, harmless};
use crate::text::paint::{Palette, Tint};

/// The fields of the API's unit that [`Sums`] reads.
pub const SUMS_NEED: &str = "basis provisional currency total_cost emissions_gms embodied_gms \
    market_based_emissions_gms total_cpu_energy_usage_kwh total_gpu_energy_usage_kwh total_time_seconds";

#[derive(Default)]
pub struct Summary {
    sums: Sums,
    /// Sampled, reported or imported.
    runs_indirect: u64,
    /// The one that was asked for, if any.
    period: Option<Window>,
    runs_beyond_period: u64,
    /// The lowest and highest mean of each headline factor, by kind, origin and currency.
    factors: BTreeMap<(Kind, String, String), [f64; 2]>,
}

impl Summary {
    /// The fields of the API's unit that it reads.
    pub fn needs() -> impl Iterator<Item = &'static str> {
        SUMS_NEED.split(' ').chain(["factors", "started_at_ts", "ended_at_ts"])
    }

    pub fn of(period: Option<Window>) -> Self {
        Self { period, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.sums.runs == 0
    }

    pub fn add(&mut self, unit: &Unit) {
        self.sums.add(unit);
        self.runs_indirect += u64::from(unit.basis.is_some_and(Basis::is_indirect));
        let (start, end) = (unit.started_at_ts, unit.ended_at_ts);
        let end = end.unwrap_or_else(|| {
            start + (unit.metric("total_time_seconds", "walltime").unwrap_or(0.0) * 1e3) as i64
        });
        let is_beyond = |period: Window| start < period.start || end > period.end;
        self.runs_beyond_period += u64::from(self.period.is_some_and(is_beyond));
        let mut kinds = BTreeSet::new();
        for Factor { kind, origin, currency, value, .. } in &unit.factors {
            if kinds.insert(kind) {
                let key = (*kind, origin.clone(), currency.clone());
                let [low, high] = self.factors.entry(key).or_insert([*value; 2]);
                (*low, *high) = (low.min(*value), high.max(*value));
            }
        }
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let sums = &self.sums;
        let mut parts = vec![format::several(sums.runs, "run")];
        parts.extend(sums.energy_kwh.map(format::energy));
        parts.extend(sums.emissions_gms.map(format::carbon));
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
            (self.runs_indirect, "sampled, reported or imported"),
            (sums.runs_without_energy, "without readings"),
            (sums.runs_provisional, "with provisional grid values"),
        ] {
            parts.extend((count > 0).then(|| format!("{} {remark}", format::count(count))));
        }
        let palette = Palette::of_stdout();
        writeln!(
            out,
            "\n{}",
            palette.paint(Tint::Strong, &format!("Total: {}", parts.join(", ")))
        )?;
        if self.runs_beyond_period > 0 {
            let runs = format::count(self.runs_beyond_period);
            writeln!(
                out,
                "These are whole runs, {runs} of them partly outside the period. `joulebook usage` counts only what is inside it."
            )?;
        }
        for ((kind, origin, currency), range) in &self.factors {
            let is_in_grams = !matches!(kind, Kind::Pue | Kind::Price);
            let [low, high] = range.map(if is_in_grams { format::number } else { format::factor });
            let value = if low == high { low } else { format!("{low} to {high}") };
            let line = match kind {
                Kind::Pue => {
                    format!("PUE: {value} for {origin}, included in energy, emissions and cost")
                }
                Kind::Carbon => format!("Carbon: {value} g/kWh ({origin})"),
                Kind::MarketCarbon => format!("Market-based carbon: {value} g/kWh ({origin})"),
                Kind::MarginalCarbon => {
                    format!("Marginal rate, no footprint: {value} g/kWh ({origin})")
                }
                Kind::Price => format!("Price: {value} {currency}/kWh ({origin})"),
            };
            writeln!(out, "{}", palette.paint(Tint::Faint, &harmless(&line)))?;
        }
        Ok(())
    }
}
