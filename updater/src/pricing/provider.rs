//! Where carbon intensities and prices come from.

use std::fmt::Debug;
use std::sync::Arc;

use super::country::edition;
use super::{Country, Dated, Grid, Kind, Standing, Value};
use crate::accounting::Slot;

/// A source of values per kWh: gCO2e, or money. It does no I/O when asked.
pub trait Provider: Debug + Send + Sync {
    /// As in the configuration, and the `provider` label.
    fn name(&self) -> &'static str;

    /// The key of the grid values that it reads.
    fn feed(&self) -> Option<&str> {
        None
    }

    /// The provider's own value for the slot.
    fn quote(&self, slot: Slot, grid: &Grid) -> Option<Quote>;

    /// What to use until it has one.
    fn stand_in(&self, _: Slot, _: &Grid) -> Option<Quote> {
        None
    }
}

/// One of a slot's factors, as its provider has it now.
#[derive(Clone, Debug, PartialEq)]
pub struct Rate<'a> {
    pub kind: Kind,
    pub provider: &'static str,
    /// The key of the grid values that it follows.
    pub feed: Option<&'a str>,
    /// Absent while the provider has no value and nothing can stand in.
    pub quote: Option<Quote>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Quote {
    pub per_kwh: f64,
    /// Where the provider names one.
    pub currency: Option<Arc<str>>,
    /// The data and edition behind the value, for people.
    pub origin: String,
    pub is_provisional: bool,
}

impl Quote {
    pub fn exact(per_kwh: f64, origin: impl Into<String>) -> Self {
        Self { per_kwh, currency: None, origin: origin.into(), is_provisional: false }
    }

    pub(super) fn standing_in(self, remark: &str) -> Self {
        Self { origin: format!("{}, {remark}", self.origin), is_provisional: true, ..self }
    }
}

impl From<Value> for Quote {
    fn from(value: Value) -> Self {
        Self {
            per_kwh: value.per_kwh,
            currency: value.currency,
            origin: value.origin.to_string(),
            is_provisional: value.standing == Standing::Provisional,
        }
    }
}

/// Values that the configuration or the program holds.
#[derive(Debug)]
pub struct Fixed {
    name: &'static str,
    per_kwh: Dated,
    origin: String,
}

impl Fixed {
    pub fn new(per_kwh: Dated) -> Self {
        Self { name: "fixed", per_kwh, origin: "fixed in the configuration".to_owned() }
    }

    /// Our World in Data's newest yearly mean, if it has one for the country.
    pub fn owid(country: Country) -> Option<Self> {
        let (per_kwh, year) = country.intensity?;
        let origin = format!("Our World in Data, {} {year} (from {})", country.place(), edition());
        Some(Self { name: "owid", per_kwh: per_kwh.into(), origin })
    }
}

impl Provider for Fixed {
    fn name(&self) -> &'static str {
        self.name
    }

    fn quote(&self, slot: Slot, _: &Grid) -> Option<Quote> {
        Some(Quote::exact(self.per_kwh.at(slot.start()), &self.origin))
    }
}

/// Values that a feed has fetched.
#[derive(Debug)]
pub struct Published {
    pub name: &'static str,
    pub feed: String,
    /// Whether a short gap between two values counts as their mean. It never does for a price.
    pub bridges_gaps: bool,
    pub built_in: Option<Fixed>,
}

impl Provider for Published {
    fn name(&self) -> &'static str {
        self.name
    }

    fn feed(&self) -> Option<&str> {
        Some(&self.feed)
    }

    fn quote(&self, slot: Slot, grid: &Grid) -> Option<Quote> {
        grid.get(&self.feed)?.of_slot(slot, self.bridges_gaps).map(Quote::from)
    }

    fn stand_in(&self, slot: Slot, grid: &Grid) -> Option<Quote> {
        match grid.get(&self.feed).and_then(|series| series.last_known(slot)) {
            Some(last) => Some(Quote::from(last.clone()).standing_in("last known value")),
            None => Some(self.built_in.as_ref()?.quote(slot, grid)?.standing_in("standing in")),
        }
    }
}
