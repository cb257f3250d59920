//! A site, and the factors that it gives each slot. No I/O.

use std::sync::Arc;

use jiff::tz::TimeZone;

use crate::accounting::Slot;
use crate::grid::Feed;
use crate::pricing::{Country, Dated, Fixed, Grid, Kind, NodeType, Provider, Quote, Rate, Supply};

/// Where clusters draw their power.
#[derive(Clone, Debug)]
pub struct Site {
    pub id: String,
    /// [`Country::world`] where none is set.
    pub country: Country,
    pub time_zone: TimeZone,
    /// The facility's energy over the IT energy: 1 or more.
    pub pue: Dated,
    /// An ISO 4217 code.
    pub currency: Option<String>,
    /// The first is the headline.
    pub carbon: Vec<Arc<dyn Provider>>,
    pub marginal_carbon: Option<Arc<dyn Provider>>,
    pub market_carbon: Option<Dated>,
    pub price: Vec<Supply>,
    pub node_types: Vec<NodeType>,
    /// What must be fetched for the providers.
    pub feeds: Vec<Arc<Feed>>,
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
            pue: 1.0.into(),
            currency: None,
            carbon: Fixed::owid(country).into_iter().map(|owid| Arc::new(owid) as _).collect(),
            marginal_carbon: None,
            market_carbon: None,
            price: Vec::new(),
            node_types: Vec::new(),
            feeds: Vec::new(),
        }
    }

    /// In the order that they are stored in: by the name of their kind, and the headline first.
    pub fn rates(&self, slot: Slot, grid: &Grid) -> Vec<Rate<'_>> {
        let own = |kind, provider, values: &Dated, origin: String| {
            let quote = Some(Quote::exact(values.at(slot.start()), origin));
            Rate { kind, provider, feed: None, quote }
        };
        let carbon = self.carbon.iter().map(|provider| (Kind::Carbon, provider));
        let marginal = self.marginal_carbon.iter().map(|provider| (Kind::MarginalCarbon, provider));
        let provided = carbon.chain(marginal).map(|(kind, provider)| Rate {
            kind,
            provider: provider.name(),
            feed: provider.feed(),
            quote: provider.quote(slot, grid).or_else(|| provider.stand_in(slot, grid)),
        });
        let market = self.market_carbon.as_ref().map(|grams| {
            own(Kind::MarketCarbon, "contract", grams, "the supply contract".to_owned())
        });
        let price = Supply::rate(&self.price, self.currency.as_deref(), slot, grid);
        let pue = own(Kind::Pue, "site", &self.pue, format!("site {}", self.id));
        provided.chain(market).chain(price).chain([pue]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unconfigured_site_names_the_world_average_and_has_no_price() {
        let site = Site::unconfigured(TimeZone::UTC);
        let [carbon, pue] = &site.rates(Slot(0), &Grid::new())[..] else { panic!("two rates") };
        let origin = "Our World in Data, world average 2025 (from codecarbon 3.3.3)";
        assert_eq!(carbon.quote, Some(Quote::exact(457.89, origin)));
        assert_eq!((pue.kind, pue.quote.as_ref().unwrap().per_kwh), (Kind::Pue, 1.0));
    }
}
