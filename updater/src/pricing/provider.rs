//! Where carbon intensities and prices come from.

use std::fmt::Debug;

use jiff::Timestamp;

use super::Country;
use super::country::edition;

/// A source of values per kWh: gCO2e, or money. It does no I/O when asked.
pub trait Provider: Debug + Send + Sync {
    /// As in the configuration, and the `provider` label.
    fn name(&self) -> &'static str;

    /// The value for the 15 minutes from `slot`, if the provider has one.
    fn factor(&self, slot: Timestamp) -> Option<Factor>;
}

#[derive(Clone, Debug, PartialEq)]
pub struct Factor {
    pub provider: &'static str,
    pub per_kwh: f64,
    /// The data and edition behind the value, for people.
    pub origin: String,
}

impl Factor {
    /// The key in a unit's emissions, such as `owid_total`.
    pub fn sub_name(&self) -> String {
        format!("{}_total", self.provider)
    }
}

/// One value for all times.
#[derive(Debug)]
pub struct Constant(Factor);

impl Constant {
    pub fn fixed(per_kwh: f64) -> Self {
        Self(Factor { provider: "fixed", per_kwh, origin: "fixed in the configuration".to_owned() })
    }

    /// Our World in Data's newest yearly mean, if it has one for the country.
    pub fn owid(country: Country) -> Option<Self> {
        let (per_kwh, year) = country.intensity?;
        let place = if country.is_world() { "world average" } else { country.name() };
        let origin = format!("Our World in Data, {place} {year} (from {})", edition());
        Some(Self(Factor { provider: "owid", per_kwh, origin }))
    }
}

impl Provider for Constant {
    fn name(&self) -> &'static str {
        self.0.provider
    }

    fn factor(&self, _: Timestamp) -> Option<Factor> {
        Some(self.0.clone())
    }
}
