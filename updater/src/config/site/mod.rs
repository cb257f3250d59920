//! An entry of `sites`.

mod place;
mod providers;
mod schedule;

use jiff::tz::TimeZone;
use joulebook_common::duration::PromDuration;
use joulebook_common::hostlist::Hostlist;
use joulebook_common::yaml::{Node, Result, Section};

pub use self::place::Site;
use super::read_number;
use super::server::{read_moment, read_time_zone};
use crate::accounting::Millis;
use crate::grid::{MAX_GRAMS, MAX_PRICE};
use crate::pricing::{Country, Dated, NodeType};

/// The least and the most that a number can be, and the same in words.
type Bounds = (f64, f64, &'static str);

pub(crate) const PUE: Bounds =
    (1.0, 10.0, "a PUE from 1 to 10: the facility's energy over the IT energy");
const GRAMS: Bounds = (0.0, MAX_GRAMS, "0 to 5000 gCO2e per kWh");
pub(crate) const PRICE: Bounds = (-MAX_PRICE, MAX_PRICE, "a price per kWh");
const KILOGRAMS: Bounds = (0.0, 1e7, "kilograms of CO2e");

pub(super) fn read(id: String, section: &mut Section, default_zone: &TimeZone) -> Result<Site> {
    let zone = read_time_zone(section)?.unwrap_or_else(|| default_zone.clone());
    let country = section.node("country").map(Node::parse).transpose()?;
    let node_types = section.items("embodied").iter();
    let node_types = node_types.map(|item| item.section(|node| read_node_type(node, &zone)));
    let mut site = Site {
        id,
        country: country.unwrap_or_else(Country::world),
        node_types: node_types.collect::<Result<_>>()?,
        pue: read_optional(section, "pue", PUE, &zone)?.unwrap_or(1.0.into()),
        currency: section.node("currency").map(read_currency).transpose()?,
        market_carbon: read_optional(section, "market_carbon", GRAMS, &zone)?,
        carbon: Vec::new(),
        ..Site::unconfigured(zone)
    };
    providers::read_carbon(section, &mut site)?;
    providers::read_prices(section, &mut site)?;
    Ok(site)
}

fn read_bounded(node: &Node, (least, most, expected): Bounds) -> Result<f64> {
    read_number(node, |number| (least..=most).contains(&number), expected)
}

/// A number, or a list of `{from, value}` whose first entry has no `from`.
fn read_dated(node: &Node, bounds: Bounds, zone: &TimeZone) -> Result<Dated> {
    let mut dated: Option<Dated> = None;
    for item in node.items() {
        let (from, value) = match item.text() {
            Ok(_) => (None, read_bounded(item, bounds)?),
            Err(_) => item.section(|change| {
                Ok((read_from(change, zone)?, read_bounded(change.required("value")?, bounds)?))
            })?,
        };
        match (&mut dated, from) {
            (None, None) => dated = Some(value.into()),
            (None, Some(_)) => {
                return Err(item.error("the first value has no `from`: it holds until the second"));
            }
            (Some(Dated { changes, .. }), Some(from))
                if changes.last().is_none_or(|last| last.0 < from) =>
            {
                changes.push((from, value));
            }
            _ => return Err(item.error("expected a `from` that is later than the one before")),
        }
    }
    dated.ok_or_else(|| node.error(format!("expected {}", bounds.2)))
}

fn read_optional(
    section: &mut Section,
    key: &str,
    bounds: Bounds,
    zone: &TimeZone,
) -> Result<Option<Dated>> {
    section.node(key).map(|node| read_dated(node, bounds, zone)).transpose()
}

pub(super) fn read_from(section: &mut Section, zone: &TimeZone) -> Result<Option<Millis>> {
    let Some(node) = section.node("from") else { return Ok(None) };
    let moment = read_moment(node, zone).ok().flatten();
    let moment = moment
        .ok_or_else(|| node.error("expected a date such as 2026-01-31 or 2026-01-31T08:00"))?;
    Ok(Some(moment.as_millisecond()))
}

fn read_node_type(section: &mut Section, zone: &TimeZone) -> Result<NodeType> {
    let node = section.required("lifetime")?;
    let hours = node.to::<PromDuration>()?.0.as_secs_f64() / 3600.0;
    if hours < 30.0 * 24.0 {
        return Err(node.error("expected 30 days or more, such as 4y: `m` is minutes"));
    }
    let per_hour = |node: &Node| Ok(read_bounded(node, KILOGRAMS)? * 1000.0 / hours);
    let names: Vec<&str> = section.items("nodes").iter().map(Node::text).collect::<Result<_>>()?;
    Ok(NodeType {
        nodes: (!names.is_empty()).then(|| Hostlist::new(names.join(","))),
        from: read_from(section, zone)?,
        cpus: section.required("cpus")?.to::<std::num::NonZeroU32>()?.get(),
        grams_per_node_hour: per_hour(section.required("kg")?)?,
        grams_per_gpu_hour: section.node("kg_per_gpu").map_or(Ok(0.0), per_hour)?,
    })
}

fn read_currency(node: &Node) -> Result<String> {
    currency_code(node.text()?)
        .ok_or_else(|| node.error("expected a three-letter currency code such as EUR or USD"))
}

pub(crate) fn currency_code(text: &str) -> Option<String> {
    match text.trim() {
        "€" => Some("EUR".to_owned()),
        "£" => Some("GBP".to_owned()),
        code if code.len() == 3 && code.bytes().all(|letter| letter.is_ascii_alphabetic()) => {
            Some(code.to_uppercase())
        }
        _ => None,
    }
}
