//! An entry of `sites`.

use std::sync::Arc;

use jiff::tz::TimeZone;
use joulebook_common::yaml::{Node, Result, Section};

use super::read_number;
use super::server::read_time_zone;
use crate::pricing::{Constant, Country, Provider, Site};

/// Reads the keys of one kind of provider.
type ReadProvider = fn(&mut Section, Country) -> Result<Arc<dyn Provider>>;

const CARBON_PROVIDERS: [(&str, ReadProvider); 2] = [("owid", owid), ("fixed", fixed_carbon)];
const PRICE_PROVIDERS: [(&str, ReadProvider); 1] = [("fixed", fixed_price)];

pub(super) fn read(id: String, section: &mut Section, default_zone: &TimeZone) -> Result<Site> {
    let country = section.node("country").map(Node::parse).transpose()?;
    let country = country.unwrap_or_else(Country::world);
    let pue = section.node("pue").map(|node| {
        let expected = "a PUE from 1 to 10: the facility's energy over the IT energy";
        read_number(node, |pue| (1.0..=10.0).contains(&pue), expected)
    });
    let mut carbon = read_providers(section.items("carbon"), &CARBON_PROVIDERS, country)?;
    if carbon.is_empty() {
        carbon.push(owid(section, country)?);
    }
    Ok(Site {
        id,
        country,
        time_zone: read_time_zone(section)?.unwrap_or_else(|| default_zone.clone()),
        pue: pue.transpose()?.unwrap_or(1.0),
        currency: section.node("currency").map(read_currency).transpose()?,
        carbon,
        price: read_providers(section.items("price"), &PRICE_PROVIDERS, country)?,
    })
}

fn read_providers(
    items: &[Node],
    kinds: &[(&str, ReadProvider)],
    country: Country,
) -> Result<Vec<Arc<dyn Provider>>> {
    let mut providers: Vec<Arc<dyn Provider>> = Vec::new();
    for item in items {
        let provider =
            item.section(|section| section.required("provider")?.choice(kinds)?(section, country))?;
        if providers.iter().any(|earlier| earlier.name() == provider.name()) {
            return Err(item.error(format!("the provider `{}` is listed twice", provider.name())));
        }
        providers.push(provider);
    }
    Ok(providers)
}

fn owid(section: &mut Section, country: Country) -> Result<Arc<dyn Provider>> {
    let provider = Constant::owid(country).ok_or_else(|| {
        section.error(format!(
            "Our World in Data has no figure for {}: set `carbon: [{{provider: fixed, per_kwh: GRAMS}}]`",
            country.name()
        ))
    })?;
    Ok(Arc::new(provider))
}

fn fixed_carbon(section: &mut Section, _: Country) -> Result<Arc<dyn Provider>> {
    let is_valid = |grams| (0.0..=5000.0).contains(&grams);
    let grams = read_number(section.required("per_kwh")?, is_valid, "0 to 5000 gCO2e per kWh")?;
    Ok(Arc::new(Constant::fixed(grams)))
}

fn fixed_price(section: &mut Section, _: Country) -> Result<Arc<dyn Provider>> {
    let is_valid = |price: f64| price.abs() <= 1e9;
    let price = read_number(section.required("per_kwh")?, is_valid, "a price per kWh")?;
    Ok(Arc::new(Constant::fixed(price)))
}

fn read_currency(node: &Node) -> Result<String> {
    match node.text()?.trim() {
        "€" => Ok("EUR".to_owned()),
        "£" => Ok("GBP".to_owned()),
        code if code.len() == 3 && code.bytes().all(|letter| letter.is_ascii_alphabetic()) => {
            Ok(code.to_uppercase())
        }
        _ => Err(node.error("expected a three-letter currency code such as EUR or USD")),
    }
}
