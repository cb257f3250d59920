//! A site's `carbon` and `price`.

use std::sync::Arc;

use joulebook_common::yaml::{Result, Section};

use super::Site;
use super::{Bounds, GRAMS, PRICE, read_dated, read_from, read_optional, schedule};
use crate::accounting::{Millis, Window};
use crate::grid::{self, Feed, Opened, Setting};
use crate::pricing::{FOREVER, Fixed, Kind, Provider, Published, Supply};

const EXCHANGE_RATE: Bounds = (1e-9, 1e9, "the site's currency for one of the provider's");

#[derive(Clone, Copy)]
enum Reader {
    Fixed,
    Schedule,
    Owid,
    Fetched(&'static str, fn(&mut Section, &Setting) -> Result<Opened>),
}

const FILE: Reader = Reader::Fetched("file", grid::file::read);
const EMAPS: Reader = Reader::Fetched("emaps", grid::emaps::read);
const WATTTIME: Reader = Reader::Fetched("wt", grid::watttime::read);
const ENERGY_CHARTS: Reader = Reader::Fetched("energy_charts", grid::energy_charts::read);

const CARBON_PROVIDERS: [(&str, Reader); 9] = [
    ("owid", Reader::Owid),
    ("fixed", Reader::Fixed),
    ("file", FILE),
    ("rte", Reader::Fetched("rte", grid::rte::read)),
    ("neso", Reader::Fetched("neso", grid::neso::read)),
    ("emaps", EMAPS),
    ("electricitymaps", EMAPS),
    ("wt", WATTTIME),
    ("watttime", WATTTIME),
];
const PRICE_PROVIDERS: [(&str, Reader); 6] = [
    ("fixed", Reader::Fixed),
    ("schedule", Reader::Schedule),
    ("file", FILE),
    ("entsoe", Reader::Fetched("entsoe", grid::entsoe::read)),
    ("energy_charts", ENERGY_CHARTS),
    ("energy-charts", ENERGY_CHARTS),
];

pub(super) fn read_carbon(section: &mut Section, site: &mut Site) -> Result<()> {
    for item in section.items("carbon") {
        let (provider, feed) = item.section(|entry| read_provider(entry, Kind::Carbon, site))?;
        let name = provider.name();
        let is_repeated = if feed.as_ref().is_some_and(|feed| feed.source.is_marginal()) {
            site.marginal_carbon.replace(provider).is_some()
        } else {
            site.carbon.push(provider);
            site.carbon.iter().filter(|listed| listed.name() == name).count() > 1
        };
        if is_repeated {
            return Err(item.error(format!("the provider `{name}` is listed twice")));
        }
        site.feeds.extend(feed.map(Arc::new));
    }
    if site.carbon.is_empty() {
        site.carbon.push(built_in(section, site)?);
    }
    Ok(())
}

pub(super) fn read_prices(section: &mut Section, site: &mut Site) -> Result<()> {
    let mut feeds: Vec<(Feed, Option<Millis>)> = Vec::new();
    for item in section.items("price") {
        let (supply, feed) = item.section(|entry| {
            let (provider, feed) = read_provider(entry, Kind::Price, site)?;
            let zone = &site.time_zone;
            let supply = Supply {
                provider,
                from: read_from(entry, zone)?,
                surcharge: read_optional(entry, "surcharge", PRICE, zone)?.unwrap_or(0.0.into()),
                exchange_rate: match feed {
                    Some(_) => read_optional(entry, "exchange_rate", EXCHANGE_RATE, zone)?,
                    None => None,
                },
            };
            Ok((supply, feed))
        })?;
        let name = supply.provider.name();
        if site.price.iter().any(|other| (other.provider.name(), other.from) == (name, supply.from))
        {
            return Err(
                item.error(format!("the provider `{name}` is listed twice: give one a `from`"))
            );
        }
        if let Some(mut feed) = feed {
            if site.currency.is_none() {
                return Err(item.error(format!("prices from `{name}` need the site's `currency`")));
            }
            feed.currency = site.currency.clone().filter(|_| supply.exchange_rate.is_none());
            feeds.push((feed, supply.from));
        }
        site.price.push(supply);
    }
    for (feed, from) in feeds {
        let successor = site
            .price
            .iter()
            .filter(|other| other.from > from)
            .filter_map(|other| other.from)
            .min();
        let period = Window { start: from.unwrap_or(0), end: successor.unwrap_or(FOREVER) };
        site.feeds.push(Arc::new(Feed { period, ..feed }));
    }
    Ok(())
}

fn read_provider(
    section: &mut Section,
    kind: Kind,
    site: &Site,
) -> Result<(Arc<dyn Provider>, Option<Feed>)> {
    let (readers, bounds): (&[_], _) =
        if kind == Kind::Price { (&PRICE_PROVIDERS, PRICE) } else { (&CARBON_PROVIDERS, GRAMS) };
    let time_zone = &site.time_zone;
    let setting =
        Setting { kind, country: site.country, time_zone, currency: site.currency.as_deref() };
    let (name, (source, endpoint), built_in) =
        match section.required("provider")?.choice(readers)? {
            Reader::Fixed => {
                let per_kwh = read_dated(section.required("per_kwh")?, bounds, time_zone)?;
                return Ok((Arc::new(Fixed::new(per_kwh)), None));
            }
            Reader::Schedule => return Ok((Arc::new(schedule::read(section, time_zone)?), None)),
            Reader::Owid => match grid::owid::read(section, &setting)? {
                Some(opened) => ("owid", opened, Fixed::owid(site.country)),
                None => return Ok((built_in(section, site)?, None)),
            },
            Reader::Fetched(name, read) => (name, read(section, &setting)?, None),
        };
    let key = format!("{name} {}", source.subject());
    let period = Window { start: 0, end: FOREVER };
    let feed = Feed { name, key: key.clone(), kind, source, endpoint, period, currency: None };
    let provider = Published { name, feed: key, bridges_gaps: feed.bridges_gaps(), built_in };
    Ok((Arc::new(provider), Some(feed)))
}

fn built_in(section: &Section, site: &Site) -> Result<Arc<dyn Provider>> {
    let provider = Fixed::owid(site.country).ok_or_else(|| {
        section.error(format!(
            "Our World in Data has no figure for {}: set `carbon: [{{provider: fixed, per_kwh: GRAMS}}]`",
            site.country.name()
        ))
    })?;
    Ok(Arc::new(provider))
}
