//! The factors of a receipt, from what can be had without the network.

use crate::accounting::{Slot, Window};
use crate::config::{Config, Site};
use crate::grid::Http;
use crate::pricing::{Fixed, Grid, Kind, Provider, Quote};
use crate::store;

/// Means over the run's time.
pub(super) struct Rates {
    pub pue: f64,
    pub carbon: Option<Quote>,
    pub price: Option<Quote>,
    pub currency: String,
    /// Whether the site has a price at all.
    pub is_priced: bool,
}

pub(super) fn of_run(site: &Site, config: Option<&Config>, life: Window) -> Rates {
    const PARTS: i64 = 1 << 40;
    let life = Window { start: life.start.min(life.end), ..life };
    let grid = grid(site, config, life);
    let slots: Vec<_> = life
        .spread(PARTS, life.start - 1)
        .map(|(slot, part)| (site.rates(slot, &grid), part as f64 / PARTS as f64))
        .collect();
    let mean = |kind: Kind, rank: usize| {
        let mut mean: Option<Quote> = None;
        let mut excess = 0.0;
        for (rates, share) in &slots {
            let quote = rates.iter().filter(|rate| rate.kind == kind).nth(rank)?.quote.as_ref()?;
            let mean = mean.get_or_insert_with(|| quote.clone());
            mean.is_provisional |= quote.is_provisional;
            excess += (quote.per_kwh - mean.per_kwh) * share;
        }
        mean.map(|mean| Quote { per_kwh: mean.per_kwh + excess, ..mean })
    };
    let built_in = || {
        let quote = Fixed::owid(site.country)?.quote(Slot::containing(life.start), &grid)?;
        Some(Quote { is_provisional: true, ..quote })
    };
    Rates {
        pue: mean(Kind::Pue, 0).map_or(1.0, |pue| pue.per_kwh),
        carbon: (0..site.carbon.len()).find_map(|rank| mean(Kind::Carbon, rank)).or_else(built_in),
        price: mean(Kind::Price, 0),
        currency: site.currency.clone().unwrap_or_default(),
        is_priced: !site.price.is_empty(),
    }
}

/// What the database and the site's files hold, as far as this user may read them.
fn grid(site: &Site, config: Option<&Config>, life: Window) -> Grid {
    let stored = config.filter(|_| !site.feeds.is_empty()).and_then(|config| {
        store::grid::of_site(&store::open_for_reading(&config.data.path).ok()?, site, life).ok()
    });
    let mut grid = stored.unwrap_or_default();
    for feed in site.feeds.iter().filter(|feed| feed.source.path().is_some()) {
        if let Ok(read) = feed.fetch(&mut Http::new(None, 0), life, life.end) {
            let series = grid.entry(feed.key.clone()).or_default();
            read.values().for_each(|value| series.insert(value.clone()));
        }
    }
    grid
}
