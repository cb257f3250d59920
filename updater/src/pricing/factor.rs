//! What a slot's kilowatt-hours are multiplied by, as it is stored and shown.

use serde::{Deserialize, Serialize};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    utoipa::ToSchema,
    strum::EnumString,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    Pue,
    /// In gCO2e per kWh.
    Carbon,
    /// In `currency` per kWh.
    Price,
    /// The supply contract's gCO2e per kWh, where `Carbon` is the grid's.
    MarketCarbon,
    /// What one more kWh would emit. It is no footprint.
    MarginalCarbon,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    utoipa::ToSchema,
    strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Status {
    Final,
    /// An estimate or a stand-in, which is replaced when the provider has the value.
    Provisional,
    /// Provisional, and without even a stand-in. No [`Factor`] has this status.
    Missing,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Factor {
    pub kind: Kind,
    pub provider: String,
    pub value: f64,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub currency: String,
    pub origin: String,
    pub status: Status,
}
