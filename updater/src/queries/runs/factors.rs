//! Slots' factors, and what a run's energy comes to by them.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use anyhow::Result;
use joulebook_common::source::Component;
use rusqlite::Connection;

use super::Slots;
use crate::accounting::{Slot, SlotEnergy, kilowatt_hours};
use crate::config::Site;
use crate::pricing::{Factor, Kind};
use crate::rollups::Map;
use crate::store::factors;

/// Slots whose factors are kept at hand.
const CACHED_SLOTS: usize = 8192;

pub struct Factors<'a> {
    db: &'a Connection,
    /// By cluster.
    known: Map<(i64, Slot), Vec<Factor>>,
    /// If given, it prices the slots that no update has come to yet.
    pub site: Option<Arc<Site>>,
}

impl<'a> Factors<'a> {
    pub(super) fn new(db: &'a Connection) -> Self {
        Self { db, known: Map::default(), site: None }
    }

    pub fn of_slot(&mut self, cluster: i64, slot: Slot) -> Result<&[Factor]> {
        if self.known.len() > CACHED_SLOTS {
            self.known.clear();
        }
        Ok(match self.known.entry((cluster, slot)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                new.insert(match (factors::of_slot(self.db, cluster, slot)?, &self.site) {
                    (stored, Some(site)) if stored.is_empty() => {
                        factors::foreseen(self.db, site, slot)?
                    }
                    (stored, _) => stored,
                })
            }
        })
    }

    pub(super) fn pue(&mut self, cluster: i64, slot: Slot) -> Result<f64> {
        self.of_slot(cluster, slot).map(pue)
    }

    pub fn price(&mut self, cluster: i64, slots: &Slots) -> Result<Totals> {
        let mut totals = Totals::default();
        for (&slot, &energy) in slots {
            totals.add_slot(energy, self.of_slot(cluster, slot)?);
        }
        Ok(totals)
    }
}

/// Energy times factors, summed over slots. Pairs are of the host and the GPUs.
#[derive(Clone, Debug, Default)]
pub struct Totals {
    slots: usize,
    /// With the overhead.
    kwh: [f64; 2],
    terms: Vec<Term>,
}

/// One factor's share in a run's figures.
#[derive(Clone, Debug)]
struct Term {
    factor: Factor,
    slots: usize,
    /// The energy that it was applied to.
    kwh: f64,
    /// That energy times the factor.
    amount: [f64; 2],
}

impl Totals {
    pub fn add_slot(&mut self, energy: SlotEnergy, factors: &[Factor]) {
        let it = [energy.host, energy.gpu].map(kilowatt_hours);
        let pue = pue(factors);
        let whole = it.map(|kwh| kwh * pue);
        self.slots += 1;
        self.kwh = [self.kwh[0] + whole[0], self.kwh[1] + whole[1]];
        for factor in factors {
            let kwh = if factor.kind == Kind::Pue { it } else { whole };
            let term = self.term(factor);
            term.slots += 1;
            term.factor.status = term.factor.status.max(factor.status);
            term.kwh += kwh[0] + kwh[1];
            term.amount = [0, 1].map(|part| term.amount[part] + kwh[part] * factor.value);
        }
    }

    /// Kilowatt-hours, with the overhead.
    pub fn energy(&self, component: Component) -> f64 {
        self.kwh[component as usize]
    }

    /// The same of the host and the GPUs together.
    pub fn kwh(&self) -> f64 {
        self.kwh[0] + self.kwh[1]
    }

    /// Grams by `PROVIDER_total`, of each provider that has a value for every slot.
    pub fn emissions(&self, component: Component) -> impl Iterator<Item = (String, f64)> {
        let totals = self.grams_by_provider();
        totals.map(move |(provider, grams)| (total_of(provider), grams[component as usize]))
    }

    /// The names in [`Self::emissions`], by rank, also of the providers that lack a slot.
    pub fn emission_names(&self) -> impl Iterator<Item = String> {
        self.carbon_providers().map(total_of)
    }

    /// Grams, by the first provider that has a value for every slot.
    pub fn headline_emissions(&self) -> Option<f64> {
        self.grams_by_provider().next().map(|(_, [host, gpu])| host + gpu)
    }

    /// The provider behind [`Self::headline_emissions`].
    pub fn headline_provider(&self) -> Option<&str> {
        self.grams_by_provider().next().map(|(provider, _)| provider)
    }

    /// Grams by a kind that has one factor a slot, if every slot has it.
    pub fn grams(&self, kind: Kind) -> Option<f64> {
        self.total(kind, |_| true).map(|[host, gpu]| host + gpu)
    }

    /// The kilowatt-hours that PUE adds.
    pub fn overhead(&self) -> f64 {
        self.of_kind(Kind::Pue)
            .map(|term| term.amount[0] + term.amount[1] - term.kwh)
            .sum::<f64>()
            .max(0.0)
    }

    /// The cost and its currency, if every slot has a price in the same one.
    pub fn cost(&self) -> Option<(f64, &str)> {
        let currency = &self.of_kind(Kind::Price).next()?.factor.currency;
        let [host, gpu] = self.total(Kind::Price, |factor| factor.currency == *currency)?;
        Some((host + gpu, currency))
    }

    /// Each factor that was used, with its mean weighted by energy.
    pub fn into_factors(self) -> Vec<Factor> {
        let mean = |Term { factor, kwh, amount, .. }| {
            let mean = (amount[0] + amount[1]) / kwh;
            // A factor that never changed should print as it was given.
            let is_constant = !mean.is_finite() || (mean - factor.value).abs() < 1e-9;
            Factor { value: if is_constant { factor.value } else { mean }, ..factor }
        };
        self.terms.into_iter().map(mean).collect()
    }

    fn grams_by_provider(&self) -> impl Iterator<Item = (&str, [f64; 2])> {
        self.carbon_providers().filter_map(|provider| {
            Some((provider, self.total(Kind::Carbon, |factor| factor.provider == provider)?))
        })
    }

    /// Each once, though it has a term for each origin of its values.
    fn carbon_providers(&self) -> impl Iterator<Item = &str> {
        let all = move || self.of_kind(Kind::Carbon).map(|term| term.factor.provider.as_str());
        let is_new = move |&(place, name): &(usize, &str)| all().take(place).all(|it| it != name);
        all().enumerate().filter(is_new).map(|(_, name)| name)
    }

    fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Term> {
        self.terms.iter().filter(move |term| term.factor.kind == kind)
    }

    fn total(&self, kind: Kind, chosen: impl Fn(&Factor) -> bool) -> Option<[f64; 2]> {
        let terms = self.of_kind(kind).filter(|term| chosen(&term.factor));
        let (slots, amount) = terms.fold((0, [0.0; 2]), |(slots, [host, gpu]), term| {
            (slots + term.slots, [host + term.amount[0], gpu + term.amount[1]])
        });
        (slots == self.slots).then_some(amount)
    }

    fn term(&mut self, factor: &Factor) -> &mut Term {
        // On some processors, `memcmp` takes far longer over an empty text than over any other.
        let same = |a: &str, b: &str| if a.is_empty() { b.is_empty() } else { a == b };
        let is_same = |Term { factor: known, .. }: &Term| {
            known.kind == factor.kind
                && same(&known.provider, &factor.provider)
                && same(&known.currency, &factor.currency)
                && same(&known.origin, &factor.origin)
        };
        let index = self.terms.iter().position(is_same).unwrap_or_else(|| {
            self.terms.push(Term { factor: factor.clone(), slots: 0, kwh: 0.0, amount: [0.0; 2] });
            self.terms.len() - 1
        });
        &mut self.terms[index]
    }
}

fn pue(factors: &[Factor]) -> f64 {
    factors.iter().find(|factor| factor.kind == Kind::Pue).map_or(1.0, |pue| pue.value)
}

fn total_of(provider: &str) -> String {
    [provider, "_total"].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    const KWH: i64 = 3_600_000_000;

    fn factor(kind: Kind, provider: &str, value: f64, currency: &str) -> Factor {
        Factor {
            kind,
            provider: provider.into(),
            value,
            currency: currency.into(),
            origin: "test".into(),
            status: crate::pricing::Status::Final,
        }
    }

    fn slot(pue: f64, carbon: f64, price: f64, currency: &str) -> Vec<Factor> {
        vec![
            factor(Kind::Carbon, "grid", carbon, ""),
            factor(Kind::Price, "market", price, currency),
            factor(Kind::Pue, "site", pue, ""),
        ]
    }

    #[test]
    fn each_slot_is_priced_with_its_own_factors() {
        let mut totals = Totals::default();
        totals.add_slot(SlotEnergy { host: KWH, gpu: 2 * KWH }, &slot(1.5, 100.0, 0.5, "EUR"));
        totals.add_slot(SlotEnergy { host: KWH, gpu: 0 }, &slot(1.25, 400.0, -1.0, "EUR"));
        assert_eq!((totals.energy(Component::Host), totals.energy(Component::Gpu)), (2.75, 3.0));
        assert_eq!(totals.emissions(Component::Host).next(), Some(("grid_total".into(), 650.0)));
        assert_eq!(totals.headline_emissions(), Some(950.0));
        assert_eq!(totals.cost(), Some((1.0, "EUR")));
        assert_eq!(totals.into_factors()[0].value, 950.0 / 5.75);
    }

    #[test]
    fn a_provider_whose_values_have_two_origins_has_one_total() {
        let (mut totals, mut factors) = (Totals::default(), slot(1.0, 100.0, 0.5, "EUR"));
        for origin in ["measured", "last known value"] {
            factors[0].origin = origin.into();
            totals.add_slot(SlotEnergy { host: KWH, gpu: 0 }, &factors);
        }
        assert_eq!(
            Vec::from_iter(totals.emissions(Component::Host)),
            [("grid_total".into(), 200.0)]
        );
    }

    #[test]
    fn a_figure_that_lacks_a_slot_or_mixes_currencies_is_absent() {
        let mut totals = Totals::default();
        totals.add_slot(SlotEnergy { host: KWH, gpu: 0 }, &slot(1.0, 100.0, 0.5, "EUR"));
        totals.add_slot(SlotEnergy { host: KWH, gpu: 0 }, &slot(1.0, 100.0, 0.5, "CHF")[1..]);
        assert_eq!((totals.headline_emissions(), totals.cost()), (None, None));
    }
}
