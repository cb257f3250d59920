//! Whether a run's energy was measured, or where else it is from.

use joulebook_common::source::Source;
use serde::Serialize;

use crate::tariffs::Item;

/// What kind of figure a run's energy is.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    serde::Deserialize,
    utoipa::ToSchema,
    strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Basis {
    Measured,
    #[serde(rename = "partly modelled")]
    #[strum(serialize = "partly modelled")]
    PartlyModelled,
    Modelled,
    /// The scheduler's figure, in place of readings.
    Reported,
    /// Readings, and the scheduler's figure for the time that they miss.
    #[serde(rename = "partly reported")]
    #[strum(serialize = "partly reported")]
    PartlyReported,
    /// From samples of power, in place of counters: an operator's query, or CEEMS's exporter.
    Sampled,
    /// Counters on some nodes or for some time, and samples for the rest.
    #[serde(rename = "partly sampled")]
    #[strum(serialize = "partly sampled")]
    PartlySampled,
    /// CEEMS's figure, from its database.
    Imported,
    /// Readings, and CEEMS's figure for the time before them.
    #[serde(rename = "partly imported")]
    #[strum(serialize = "partly imported")]
    PartlyImported,
}

impl Basis {
    pub fn of(source: Source) -> Self {
        match source {
            _ if source.is_estimate() => Self::Modelled,
            _ if source.is_sampled() => Self::Sampled,
            _ => Self::Measured,
        }
    }

    /// Of the sum of two figures. An estimate in either always shows.
    pub fn with(self, other: Self) -> Self {
        match (self, other) {
            _ if self == other => self,
            _ if self.is_estimate() || other.is_estimate() => Self::PartlyModelled,
            (Self::Imported | Self::PartlyImported, _) | (_, Self::Imported) => {
                Self::PartlyImported
            }
            (Self::Measured | Self::PartlySampled, Self::Sampled)
            | (Self::Sampled | Self::PartlySampled, Self::Measured) => Self::PartlySampled,
            _ => Self::PartlyReported,
        }
    }

    pub fn is_estimate(self) -> bool {
        matches!(self, Self::Modelled | Self::PartlyModelled)
    }

    /// Whether it is sampled, reported or imported, in whole or in part.
    pub fn is_indirect(self) -> bool {
        self != Self::Measured && !self.is_estimate()
    }

    /// What a statement says of such a run.
    pub(super) fn note(self) -> Option<Item> {
        match self {
            Self::Measured => None,
            Self::Modelled | Self::PartlyModelled => Some(Item::EstimatedEnergy),
            Self::Reported | Self::PartlyReported => Some(Item::ReportedEnergy),
            Self::Sampled | Self::PartlySampled => Some(Item::SampledEnergy),
            Self::Imported | Self::PartlyImported => Some(Item::ImportedEnergy),
        }
    }
}
