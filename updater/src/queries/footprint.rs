//! What stands beside a run's energy, emissions and cost.

use joulebook_common::source::Component;
use serde::Serialize;

use super::figures::Totals;
use crate::store::factors::Kind;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Footprint {
    /// What PUE adds to the IT energy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overhead_kwh: Option<f64>,
    /// The provider behind `emissions_gms`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub emissions_provider: Option<String>,
    /// Weighted by the run's energy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mean_intensity_gms_per_kwh: Option<f64>,
    /// Weighted by the run's energy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mean_price_per_kwh: Option<f64>,
    /// By the supply contract's factor: an alternative to `emissions_gms`, never an addition.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub market_based_emissions_gms: Option<f64>,
    /// What the grid emitted more for this load. It is no footprint.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub marginal_effect_gms: Option<f64>,
}

impl Footprint {
    pub(super) fn add_totals(&mut self, totals: &Totals) {
        let kwh = totals.energy(Component::Host) + totals.energy(Component::Gpu);
        let mean = |amount: Option<f64>| amount.filter(|_| kwh > 0.0).map(|amount| amount / kwh);
        self.overhead_kwh = Some(totals.overhead());
        self.emissions_provider = totals.headline_provider().map(str::to_owned);
        self.mean_intensity_gms_per_kwh = mean(totals.headline_emissions());
        self.mean_price_per_kwh = mean(totals.cost().map(|(cost, _)| cost));
        self.market_based_emissions_gms = totals.grams(Kind::MarketCarbon);
        self.marginal_effect_gms = totals.grams(Kind::MarginalCarbon);
    }

    /// For a run whose emissions an operator's query gave.
    pub(super) fn forget_provider(&mut self) {
        (self.emissions_provider, self.mean_intensity_gms_per_kwh) = (None, None);
    }
}
