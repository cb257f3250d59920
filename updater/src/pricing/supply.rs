//! The price that a site pays.

use std::sync::Arc;

use super::{Dated, Grid, Kind, Provider, Quote, Rate};
use crate::accounting::{Millis, Slot};

#[derive(Clone, Debug)]
pub struct Supply {
    pub provider: Arc<dyn Provider>,
    /// `None` is since always.
    pub from: Option<Millis>,
    /// In the site's currency per kWh.
    pub surcharge: Dated,
    /// The site's currency for one of the provider's.
    pub exchange_rate: Option<Dated>,
}

impl From<Arc<dyn Provider>> for Supply {
    fn from(provider: Arc<dyn Provider>) -> Self {
        Self { provider, from: None, surcharge: 0.0.into(), exchange_rate: None }
    }
}

impl Supply {
    /// `None` if the quote is in another currency and no rate is set.
    fn paid(&self, mut quote: Quote, currency: Option<&str>, slot: Slot) -> Option<Quote> {
        if let Some(foreign) = quote.currency.take().filter(|own| Some(&**own) != currency) {
            let rate = self.exchange_rate.as_ref()?.at(slot.start());
            quote.per_kwh *= rate;
            quote.origin += &format!(", converted from {foreign} at {rate}");
        }
        let surcharge = self.surcharge.at(slot.start());
        if surcharge != 0.0 {
            quote.per_kwh += surcharge;
            quote.origin += &format!(", including a surcharge of {surcharge} a kWh");
        }
        Some(quote)
    }

    /// Of those that began last, the first is what is paid, and the others stand in for it.
    pub fn rate<'a>(
        supplies: &'a [Self],
        currency: Option<&str>,
        slot: Slot,
        grid: &Grid,
    ) -> Option<Rate<'a>> {
        let starts = supplies.iter().map(|supply| supply.from);
        let latest = starts.filter(|&from| from <= Some(slot.start())).max()?;
        let mut in_force = supplies.iter().filter(|supply| supply.from == latest);
        let first = in_force.next()?;
        let own = |supply: &Supply| supply.paid(supply.provider.quote(slot, grid)?, currency, slot);
        let quote = own(first)
            .or_else(|| Some(in_force.find_map(own)?.standing_in("standing in")))
            .or_else(|| first.paid(first.provider.stand_in(slot, grid)?, currency, slot));
        let provider = &first.provider;
        Some(Rate { kind: Kind::Price, provider: provider.name(), feed: provider.feed(), quote })
    }
}
