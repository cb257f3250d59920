//! From IT energy to overhead, emissions and electricity cost. No I/O.
//!
//! Ask a [`Site`] for a slot's [`Rates`] once, and apply them to each run's energy in that slot.

mod country;
mod provider;

use std::sync::Arc;

pub use country::Country;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use joulebook_common::energy::Microjoules;
pub use provider::{Constant, Factor, Provider};

/// Where clusters draw their power.
#[derive(Clone, Debug)]
pub struct Site {
    pub id: String,
    /// [`Country::world`] where none is set.
    pub country: Country,
    pub time_zone: TimeZone,
    /// The facility's energy over the IT energy: 1 or more.
    pub pue: f64,
    /// An ISO 4217 code.
    pub currency: Option<String>,
    /// The first is the headline.
    pub carbon: Vec<Arc<dyn Provider>>,
    /// The first is what is paid.
    pub price: Vec<Arc<dyn Provider>>,
}

impl Site {
    /// The site of a configuration that names none: the world's average intensity, no overhead
    /// and no price.
    pub fn unconfigured(time_zone: TimeZone) -> Self {
        let country = Country::world();
        Self {
            id: "default".to_owned(),
            country,
            time_zone,
            pue: 1.0,
            currency: None,
            carbon: Constant::owid(country).into_iter().map(|owid| Arc::new(owid) as _).collect(),
            price: Vec::new(),
        }
    }

    /// The rates of the 15 minutes from `slot`.
    pub fn rates(&self, slot: Timestamp) -> Rates {
        Rates {
            pue: self.pue,
            carbon: self.carbon.iter().filter_map(|provider| provider.factor(slot)).collect(),
            price: self.price.first().and_then(|provider| provider.factor(slot)),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rates {
    pub pue: f64,
    /// In gCO2e per kWh, in the site's order.
    pub carbon: Vec<Factor>,
    /// In the site's currency per kWh.
    pub price: Option<Factor>,
}

impl Rates {
    pub fn apply<'a>(&'a self, it_energy: Microjoules) -> Priced<'a> {
        let kilowatt_hours = it_energy.kilowatt_hours() * self.pue;
        let times = |factor: &'a Factor| Amount { value: kilowatt_hours * factor.per_kwh, factor };
        Priced {
            it_energy,
            overhead: Microjoules::from_joules(it_energy.joules() * (self.pue - 1.0)),
            emissions: self.carbon.iter().map(times).collect(),
            cost: self.price.as_ref().map(times),
        }
    }
}

/// What some energy emitted and cost. Both include the overhead.
#[derive(Clone, Debug, PartialEq)]
pub struct Priced<'a> {
    pub it_energy: Microjoules,
    /// What PUE adds.
    pub overhead: Microjoules,
    /// In gCO2e, by each provider. They are alternatives: never add them.
    pub emissions: Vec<Amount<'a>>,
    /// In the site's currency; absent where the site has no price.
    pub cost: Option<Amount<'a>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Amount<'a> {
    pub value: f64,
    pub factor: &'a Factor,
}

#[cfg(test)]
mod tests {
    use super::*;

    const TWO_KILOWATT_HOURS: Microjoules = Microjoules(7_200_000_000_000);

    #[test]
    fn pue_applies_to_emissions_and_cost() {
        let france = Constant::owid("FR".parse().unwrap()).unwrap();
        let site = Site {
            pue: 1.5,
            carbon: vec![Arc::new(Constant::fixed(100.0)), Arc::new(france)],
            price: vec![Arc::new(Constant::fixed(0.25)), Arc::new(Constant::fixed(9.0))],
            ..Site::unconfigured(TimeZone::UTC)
        };
        let rates = site.rates(Timestamp::UNIX_EPOCH);
        let priced = rates.apply(TWO_KILOWATT_HOURS);

        assert_eq!(priced.overhead.kilowatt_hours(), 1.0);
        assert_eq!(priced.cost.unwrap().value, 0.75);
        let [fixed, owid] = &priced.emissions[..] else { panic!("expected two providers") };
        assert_eq!((fixed.factor.sub_name().as_str(), fixed.value), ("fixed_total", 300.0));
        assert_eq!((owid.factor.sub_name().as_str(), owid.value), ("owid_total", 3.0 * 41.44));
        assert_eq!(owid.factor.origin, "Our World in Data, France 2025 (from codecarbon 3.3.3)");
    }

    #[test]
    fn an_unconfigured_site_names_the_world_average_and_has_no_cost() {
        let rates = Site::unconfigured(TimeZone::UTC).rates(Timestamp::UNIX_EPOCH);
        let priced = rates.apply(TWO_KILOWATT_HOURS);

        assert_eq!((priced.overhead, priced.cost), (Microjoules::ZERO, None));
        assert!((800.0..1000.0).contains(&priced.emissions[0].value));
        assert!(priced.emissions[0].factor.origin.contains("world average"));
    }
}
