//! The figures for one of whatever a custom metric counts, on receipts and in tables.

use crate::queries::Per;
use crate::text::cell::{Cell, Heading, Measure};
use crate::text::format;

/// One token's cost has too many zeros to read.
const BATCHES: [(f64, &str); 4] =
    [(1.0, "each"), (1e3, "per thousand"), (1e6, "per million"), (1e9, "per billion")];
const LEAST_KWH: f64 = 1e-5;

/// Such as `each 1.20 Wh, 240 mg CO2e, 0.00060 EUR`; empty where nothing is known.
pub fn text(per: &Per, currency: &str) -> String {
    let is_legible =
        |size: f64| per.energy_kwh.is_none_or(|it| it == 0.0 || it * size >= LEAST_KWH);
    let (size, words) = BATCHES.into_iter().find(|batch| is_legible(batch.0)).unwrap_or(BATCHES[3]);
    let money = |cost: f64| format::money(cost * size, currency);
    let parts = [
        per.energy_kwh.map(|kwh| format::energy(kwh * size)),
        per.emissions_gms.map(|grams| format::carbon(grams * size)),
        per.electricity_cost.map(money),
        per.tariff_cost.map(|cost| format!("charged {}", money(cost))),
    ];
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    if parts.is_empty() { String::new() } else { format!("{words} {}", parts.join(", ")) }
}

/// One of the columns that `--per` adds.
#[derive(Clone, Copy)]
pub enum PerColumn {
    Amount,
    Words,
    Figure(&'static str, fn(&Per) -> Option<f64>),
}

impl PerColumn {
    /// People get the figures in words, and programs one by one.
    pub fn all(is_for_programs: bool) -> Vec<Self> {
        if !is_for_programs {
            return vec![Self::Amount, Self::Words];
        }
        vec![
            Self::Amount,
            Self::Figure("energy_kwh", |per| per.energy_kwh),
            Self::Figure("emissions_gms", |per| per.emissions_gms),
            Self::Figure("electricity_cost", |per| per.electricity_cost),
            Self::Figure("tariff_cost", |per| per.tariff_cost),
        ]
    }

    pub fn heading(self, metric: &str) -> Heading {
        match self {
            Self::Amount => Heading::figure(metric, "amount"),
            Self::Words => Heading::name("FIGURES", "per"),
            Self::Figure(key, _) => Heading::figure(key, &format!("per.{key}")),
        }
    }

    pub fn cell(
        self,
        amount: Option<f64>,
        per: Option<Per>,
        currency: Option<&str>,
    ) -> Cell<'static> {
        match self {
            Self::Amount => Cell::figure(amount, Measure::Number),
            Self::Words => Cell::text(text(&per.unwrap_or_default(), currency.unwrap_or_default())),
            Self::Figure(_, figure) => Cell::figure(per.as_ref().and_then(figure), Measure::Number),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tiny_pieces_are_shown_in_batches() {
        let of = |kwh: f64| {
            let (energy_kwh, electricity_cost) = (Some(kwh), Some(kwh / 4.0));
            text(&Per { energy_kwh, electricity_cost, ..Per::default() }, "EUR")
        };
        assert_eq!(
            [2e-3, 4e-9].map(of),
            ["each 2.00 Wh, 0.00050 EUR", "per million 4.00 Wh, 0.0010 EUR"]
        );
    }
}
