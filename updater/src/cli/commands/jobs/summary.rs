//! The lines beneath the table of jobs.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use crate::queries::{Sums, Unit};
use crate::store::factors::{Factor, Kind};
use crate::text::format::{self, harmless};
use crate::text::paint::{Palette, Tint};

#[derive(Default)]
pub struct Summary {
    sums: Sums,
    /// The lowest and highest mean of each headline factor, by kind, origin and currency.
    factors: BTreeMap<(Kind, String, String), [f64; 2]>,
}

impl Summary {
    /// The fields of the API's unit that it reads.
    pub const NEEDS: &str = "basis factors provisional currency total_cost emissions_gms embodied_gms \
        market_based_emissions_gms total_cpu_energy_usage_kwh total_gpu_energy_usage_kwh";

    pub fn is_empty(&self) -> bool {
        self.sums.runs == 0
    }

    pub fn add(&mut self, unit: &Unit) {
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

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let sums = &self.sums;
        let mut parts = vec![format::several(sums.runs, "run")];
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
        let palette = Palette::of_stdout();
        writeln!(
            out,
            "\n{}",
            palette.paint(Tint::Strong, &format!("Total: {}", parts.join(", ")))
        )?;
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
            writeln!(out, "{}", palette.paint(Tint::Faint, &harmless(&line)))?;
        }
        Ok(())
    }
}
