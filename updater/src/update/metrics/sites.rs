//! The factors in force at each site, as metrics.

use std::fmt;
use std::sync::Arc;

use anyhow::Result;
use joulebook_common::families;
use joulebook_common::page::Page;
use rusqlite::Connection;

use crate::accounting::{Millis, Slot, seconds};
use crate::config::Site;
use crate::pricing::{Kind, Quote, STAND_IN_FOR};
use crate::store::grid;

pub struct SiteMetrics(Vec<InForce>);

struct InForce {
    site: Arc<Site>,
    kind: Kind,
    provider: &'static str,
    quote: Option<Quote>,
    /// Of the newest value, where values are fetched.
    age: Option<Millis>,
}

impl InForce {
    fn labels(&self) -> [(&str, &str); 3] {
        [("site", &self.site.id), ("kind", self.kind.into()), ("provider", self.provider)]
    }
}

impl SiteMetrics {
    pub fn take(db: &Connection, sites: &[Arc<Site>], now: Millis) -> Result<Self> {
        let (slot, mut all) = (Slot::containing(now), Vec::new());
        for site in sites {
            let grid = grid::of_site(db, site, slot.window())?;
            let age = |feed: &str| {
                let newest = grid.get(feed).and_then(|series| series.last_known(slot));
                newest.map_or(STAND_IN_FOR, |value| (now - value.span.end).clamp(0, STAND_IN_FOR))
            };
            all.extend(site.rates(slot, &grid).into_iter().map(|rate| InForce {
                site: site.clone(),
                kind: rate.kind,
                provider: rate.provider,
                quote: rate.quote,
                age: rate.feed.map(age),
            }));
        }
        Ok(Self(all))
    }

    pub fn write(&self, page: &mut Page) -> fmt::Result {
        page.gauges(
            &families::SITE_PUE,
            self.values(Kind::Pue).map(|(site, _, pue)| ([("site", &*site.id)], pue)),
        )?;
        page.gauges(&families::EMISSIONS, self.intensities())?;
        page.gauges(&families::SITE_CARBON, self.ranked_intensities())?;
        for (kind, family) in [
            (Kind::MarketCarbon, &families::SITE_MARKET_CARBON),
            (Kind::MarginalCarbon, &families::SITE_MARGINAL_CARBON),
        ] {
            let series = self.values(kind);
            page.gauges(
                family,
                series.map(|(site, provider, grams)| {
                    ([("site", &*site.id), ("provider", provider)], grams)
                }),
            )?;
        }
        page.gauges(
            &families::SITE_PRICE,
            self.values(Kind::Price).map(|(site, provider, price)| {
                let currency = site.currency.as_deref().unwrap_or_default();
                ([("site", &*site.id), ("provider", provider), ("currency", currency)], price)
            }),
        )?;
        page.gauges(
            &families::SITE_FACTOR_PROVISIONAL,
            self.0.iter().filter(|rate| rate.kind != Kind::Pue).map(|rate| {
                let is_provisional = rate.quote.as_ref().is_none_or(|quote| quote.is_provisional);
                (rate.labels(), i64::from(is_provisional))
            }),
        )?;
        page.gauges(
            &families::SITE_FACTOR_AGE,
            self.0.iter().filter_map(|rate| Some((rate.labels(), seconds(rate.age?)))),
        )
    }

    fn values(&self, kind: Kind) -> impl Iterator<Item = (&Site, &str, f64)> {
        let of_kind = self.0.iter().filter(move |rate| rate.kind == kind);
        of_kind.filter_map(|rate| Some((&*rate.site, rate.provider, rate.quote.as_ref()?.per_kwh)))
    }

    /// A rule can join a site's jobs to only one series at a time, which it picks by the rank.
    fn ranked_intensities(&self) -> Vec<([(&str, String); 5], f64)> {
        let all = Vec::from_iter(self.values(Kind::Carbon));
        let ranked = all.chunk_by(|a, b| a.0.id == b.0.id).flat_map(|site| site.iter().zip(1u8..));
        Vec::from_iter(ranked.map(|(&(site, provider, grams), rank)| {
            let labels = [
                ("site", site.id.clone()),
                ("rank", rank.to_string()),
                ("provider", provider.to_owned()),
                ("country_code", site.country.code.to_owned()),
                ("country", site.country.name().to_owned()),
            ];
            (labels, grams)
        }))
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
