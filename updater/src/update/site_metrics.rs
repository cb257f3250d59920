//! The factors in force at each site, as metrics.

use std::fmt;
use std::sync::Arc;

use anyhow::Result;
use joulebook_common::page::Page;
use rusqlite::Connection;

use crate::accounting::{Millis, Slot};
use crate::pricing::{Kind, Quote, Site};
use crate::store::grid;

pub struct SiteMetrics(Vec<InForce>);

struct InForce {
    site: Arc<Site>,
    kind: Kind,
    provider: &'static str,
    quote: Option<Quote>,
}

impl SiteMetrics {
    pub fn take(db: &Connection, sites: &[Arc<Site>], now: Millis) -> Result<Self> {
        let (slot, mut all) = (Slot::containing(now), Vec::new());
        for site in sites {
            let rates = site.rates(slot, &grid::of_site(db, site, slot.window())?);
            all.extend(rates.into_iter().map(|rate| InForce {
                site: site.clone(),
                kind: rate.kind,
                provider: rate.provider,
                quote: rate.quote,
            }));
        }
        Ok(Self(all))
    }

    pub fn write(&self, page: &mut Page) -> fmt::Result {
        page.gauges(
            "joulebook_site_pue_ratio",
            "The facility's energy over the IT energy",
            self.values(Kind::Pue).map(|(site, _, pue)| ([("site", &*site.id)], pue)),
        )?;
        page.gauges("ceems_emissions_gCo2_kWh", "The grid's carbon intensity", self.intensities())?;
        for (kind, name, help) in [
            (
                Kind::MarketCarbon,
                "joulebook_site_market_carbon_grams_per_kwh",
                "The supply contract's carbon intensity",
            ),
            (
                Kind::MarginalCarbon,
                "joulebook_site_marginal_carbon_grams_per_kwh",
                "What one more kWh would emit: no footprint",
            ),
        ] {
            let series = self.values(kind);
            page.gauges(
                name,
                help,
                series.map(|(site, provider, grams)| {
                    ([("site", &*site.id), ("provider", provider)], grams)
                }),
            )?;
        }
        page.gauges(
            "joulebook_site_price_per_kwh",
            "The price of electricity",
            self.values(Kind::Price).map(|(site, provider, price)| {
                let currency = site.currency.as_deref().unwrap_or_default();
                ([("site", &*site.id), ("provider", provider), ("currency", currency)], price)
            }),
        )?;
        page.gauges(
            "joulebook_site_factor_provisional",
            "Whether the present value is an estimate, a stand-in or missing",
            self.0.iter().filter(|rate| rate.kind != Kind::Pue).map(|rate| {
                let labels = [
                    ("site", &*rate.site.id),
                    ("kind", rate.kind.into()),
                    ("provider", rate.provider),
                ];
                (labels, i64::from(rate.quote.as_ref().is_none_or(|quote| quote.is_provisional)))
            }),
        )
    }

    fn values(&self, kind: Kind) -> impl Iterator<Item = (&Site, &str, f64)> {
        let of_kind = self.0.iter().filter(move |rate| rate.kind == kind);
        of_kind.filter_map(|rate| Some((&*rate.site, rate.provider, rate.quote.as_ref()?.per_kwh)))
    }

    /// CEEMS's queries fail on two series of one provider and country, so a site that shares the
    /// value of an earlier one has none of its own.
    fn intensities(&self) -> Vec<([(&str, &str); 5], f64)> {
        let mut series: Vec<([(&str, &str); 5], f64)> = Vec::new();
        for (site, provider, grams) in self.values(Kind::Carbon) {
            let labels = [
                ("site", site.id.as_str()),
                ("provider", provider),
                ("provider_name", provider),
                ("country_code", site.country.code),
                ("country", site.country.name()),
            ];
            if !series.iter().any(|(seen, value)| seen[1..] == labels[1..] && *value == grams) {
                series.push((labels, grams));
            }
        }
        series
    }
}
