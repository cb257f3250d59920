//! What stands beside a run's energy, emissions and cost.

use serde::Serialize;

use crate::pricing::Kind;
use crate::queries::runs::Totals;

#[derive(Clone, Debug, Default, Serialize, serde::Deserialize, utoipa::ToSchema)]
#[serde(default)]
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
    /// From making the nodes. It is no part of `emissions_gms`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub embodied_gms: Option<f64>,
    /// Whether the headline intensity or the price of one of its slots is still awaited.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub provisional: bool,
}

impl From<&Totals> for Footprint {
    fn from(totals: &Totals) -> Self {
        let kwh = totals.kwh();
        let mean = |amount: Option<f64>| amount.filter(|_| kwh > 0.0).map(|amount| amount / kwh);
        Self {
            overhead_kwh: Some(totals.overhead()),
            emissions_provider: totals.headline_provider().map(str::to_owned),
            mean_intensity_gms_per_kwh: mean(totals.headline_emissions()),
            mean_price_per_kwh: mean(totals.cost().map(|(cost, _)| cost)),
            market_based_emissions_gms: totals.grams(Kind::MarketCarbon),
            marginal_effect_gms: totals.grams(Kind::MarginalCarbon),
            ..Self::default()
        }
    }
}
