//! The list `tariffs`.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use joulebook_common::yaml::{Node, Result, Section};
use strum::VariantArray;

use super::cluster::find;
use super::site::read_from;
use super::{Site, read_number};
use crate::accounting::{Millis, timestamp};
use crate::tariffs::{Currency, Field, Item, Pattern, Rate, Rule, Tariff};

const MAX_RULES: usize = 10_000;

/// A site's tariffs, by when they begin.
pub type Tariffs = BTreeMap<Millis, Arc<Tariff>>;

/// By site.
pub(super) fn read(items: &[Node], sites: &[Arc<Site>]) -> Result<BTreeMap<String, Tariffs>> {
    let mut by_site: BTreeMap<String, Tariffs> = BTreeMap::new();
    for item in items {
        item.section(|entry| {
            let site = match (entry.node("site"), sites) {
                (None, [only]) => only.clone(),
                _ => find(entry.required("site")?, "sites", sites, |site| &site.id)?,
            };
            let (from, tariff) = read_tariff(entry, &site)?;
            match by_site.entry(site.id.clone()).or_default().insert(from, Arc::new(tariff)) {
                Some(_) => Err(entry.error("another tariff begins then: give each its own `from`")),
                None => Ok(()),
            }
        })?;
    }
    Ok(by_site)
}

fn read_tariff(entry: &mut Section, site: &Site) -> Result<(Millis, Tariff)> {
    let from = read_from(entry, &site.time_zone)?;
    let name = entry.get("name")?.unwrap_or_else(|| match from {
        Some(from) => site.time_zone.to_datetime(timestamp(from)).date().to_string(),
        None => "tariff".to_owned(),
    });
    let list = entry.required("rules")?;
    if !(1..=MAX_RULES).contains(&list.items().len()) {
        return Err(list.error(format!("expected 1 to {MAX_RULES} rules")));
    }
    let mut matches = HashSet::new();
    let read = |node: &Node| {
        refuse_other_words(node)?;
        let rule = node.section(read_rule)?;
        let terms = rule.rates.keys().copied().chain(rule.electricity.map(|_| Item::Electricity));
        let condition = describe(&rule.matches).to_lowercase();
        if !terms.map(|item| (condition.clone(), item)).all(|term| matches.insert(term)) {
            return Err(node.error("an earlier rule gives the same runs this rate"));
        }
        Ok(rule)
    };
    let rules = list.items().iter().map(read).collect::<Result<_>>()?;
    let currency = site.currency.as_deref().map(Currency::new).ok_or_else(|| {
        entry.error(
            "a tariff needs a currency: give its entry of `sites` one, as in `currency: EUR`",
        )
    })?;
    Ok((from.unwrap_or(Millis::MIN), Tariff { name, currency, rules }))
}

/// By spelling, the nearest key to `cpu_hour` is `gpu_hour`, which would bill something else.
fn refuse_other_words(rule: &Node) -> Result<()> {
    for (key, node) in rule.entries()? {
        let advice = match key.trim_end_matches('s') {
            "cpu_hour" | "cpu" | "vcpu_hour" => "write `core_hour`",
            "project" | "namespace" => "write `account`",
            "queue" => "write `partition`",
            _ if key.bytes().all(|letter| letter.is_ascii_digit()) => {
                "write a number with a decimal point, not a comma"
            }
            _ => continue,
        };
        return Err(node.error(format!("unknown key; {advice}")));
    }
    Ok(())
}

fn read_rule(rule: &mut Section) -> Result<Rule> {
    let mut matches = BTreeMap::new();
    for &field in Field::VARIANTS {
        let Some(node) = rule.node(field.into()) else { continue };
        let read = |one: &Node| {
            Pattern::try_from(one.text()?.trim().to_owned()).map_err(|cause| one.error(cause))
        };
        matches.insert(field, node.items().iter().map(read).collect::<Result<_>>()?);
    }
    let mut rates = BTreeMap::new();
    for item in Item::RATED {
        let Some(node) = rule.node(item.into()) else { continue };
        let is_valid = |rate| rate == 0.0 || (1e-9..=1e9).contains(&rate);
        let rate = read_number(node, is_valid, "a rate from 0 to 1e9, with up to nine decimals")?;
        rates.insert(item, Rate::new(rate));
    }
    let (electricity, free) = (rule.get("electricity")?, rule.get("free")?.unwrap_or(false));
    let name = rule.get("name")?.unwrap_or_else(|| describe(&matches));
    rule.refuse_unknown()?;
    match (free, rates.is_empty() && electricity.is_none()) {
        (true, false) => Err(rule.error("a rule that is `free` has no rates")),
        (false, true) => {
            Err(rule.error("expected a rate such as `core_hour: 0.02`, or `free: true`"))
        }
        _ => Ok(Rule { name, matches, rates, electricity, free }),
    }
}

fn describe(matches: &BTreeMap<Field, Vec<Pattern>>) -> String {
    let condition = |(&field, patterns): (&Field, &Vec<Pattern>)| {
        let texts: Vec<_> = patterns.iter().map(Pattern::text).collect();
        format!("{} {}", <&str>::from(field), texts.join("|"))
    };
    let conditions: Vec<_> = matches.iter().map(condition).collect();
    if conditions.is_empty() { "standard".to_owned() } else { conditions.join(", ") }
}
