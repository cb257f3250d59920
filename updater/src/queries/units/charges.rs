//! A run's tariff charge, and the rules behind it.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Unit;
use crate::accounting::Window;
use crate::queries::runs::{Factors, Run};
use crate::tariffs::{
    Account, Currency, Headline, Item, Quantity, Rate, Schedule, Sum, Version, units,
};

/// What is charged for, and by which rule.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Reason {
    pub item: Item,
    pub quantity: f64,
    pub unit: String,
    /// On a statement, that of electricity is its mean price.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tariff: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tariff_version: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    #[schema(value_type = String)]
    pub currency: Currency,
}

impl Reason {
    pub fn new(account: &Account, quantity: Quantity, version: Option<&Version>) -> Self {
        let rule = version.and_then(|version| version.rule(account));
        Self {
            item: account.item,
            quantity: units(quantity),
            unit: account.item.unit().to_owned(),
            rate: rule.and_then(|(_, rate)| rate).map(Rate::value),
            tariff: version.map(|version| version.tariff.name.clone()),
            tariff_version: account.tariff,
            rule: rule.map(|(rule, _)| rule.name.clone()),
            currency: account.currency,
        }
    }
}

/// A part of what a run is billed, unrounded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Charge {
    #[serde(flatten)]
    pub reason: Reason,
    /// `None` where the item names what is missing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub amount: Option<f64>,
}

/// Call it once the unit has the cost of its electricity.
pub(super) fn add(
    unit: &mut Unit,
    run: &Run,
    schedule: &Schedule,
    factors: &mut Factors,
) -> Result<()> {
    if schedule.0.is_empty() && run.record.enhanced.cost.is_none() {
        return Ok(());
    }
    let usage = run.usage();
    let headline =
        |&(slot, _): &(_, _)| factors.of_slot(run.record.books.id, slot).map(Headline::of);
    let headlines = usage.slots.iter().map(headline).collect::<Result<Vec<_>>>()?;
    let mut sums: BTreeMap<Account, Sum> = BTreeMap::new();
    usage.tally(usage.extent(), schedule, &headlines, |account, sum| {
        let is_passed_on = account.item == Item::Electricity;
        if account.item.is_tariff() || account.item.is_missing_charge() || is_passed_on {
            sums.entry(account).or_default().add(sum);
        }
    });
    // A run that no tariff reaches has no charges, only the cost of its electricity.
    if sums.keys().all(|account| account.item == Item::Electricity && account.rule.is_none()) {
        sums.clear();
    }
    let charge = |(account, sum): (&Account, &Sum)| Charge {
        reason: Reason::new(
            account,
            sum.quantity,
            schedule.versions().find(|version| Some(version.id) == account.tariff),
        ),
        amount: account.item.is_money().then(|| sum.amount.value()),
    };
    unit.charges = sums.iter().map(charge).collect();
    let Window { start, end } = usage.extent();
    let tariff = schedule.at(end - 1).or(schedule.at(start)).map(|of| of.tariff.currency);
    let mut parts = sums.iter().filter(|(account, _)| account.item.is_tariff()).peekable();
    let Some(currency) = parts.peek().map(|(account, _)| account.currency).or(tariff) else {
        return Ok(());
    };
    let mut total = Sum::default();
    let is_one_currency = parts.all(|(account, &sum)| {
        total.add(sum);
        account.currency == currency
    }) && unit.currency.as_ref().is_none_or(|own| own == currency.code());
    if is_one_currency && !sums.keys().any(|account| account.item.is_missing_charge()) {
        unit.metrics.add("total_cost", "tariff", total.amount.value());
        unit.currency = Some(currency.into()).filter(|code: &String| !code.is_empty());
    }
    Ok(())
}
