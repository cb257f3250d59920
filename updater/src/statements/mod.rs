//! Each project's bill for a month. `docs/billing.md` describes them.
//!
//! A line is what the books now give for its [`Key`], rounded, less what earlier statements have
//! billed for that key. So whatever changes a closed month is billed once, in the next to be closed.

mod close;
mod draft;
mod readiness;
mod retention;
mod shown;
#[cfg(test)]
mod tests;
pub mod text;

use std::collections::BTreeMap;

pub use close::{Closing, Request, close};
use draft::{Draft, draft};
pub use retention::{keep_charges, retention_limit};
use serde::{Deserialize, Serialize};
pub use shown::{Shown, Statements, Wanted};
use utoipa::ToSchema;

use crate::queries::Reason;
use crate::store::statements::{Billed, Key};
pub use crate::tariffs::{Calendar, Month};
use crate::tariffs::{Currency, Item};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Statement {
    /// `None` in a draft.
    pub number: Option<i64>,
    pub site: String,
    pub project: String,
    #[schema(value_type = String)]
    pub month: Month,
    pub period_start: String,
    pub period_end: String,
    pub closed_at: Option<String>,
    pub runs: u64,
    /// With PUE.
    pub energy_kwh: Option<f64>,
    pub emissions_gms: Option<f64>,
    /// Whose carbon intensities are behind `emissions_gms`, each with its data's origin.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub emissions_providers: Vec<String>,
    /// The same of the prices of electricity.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub price_providers: Vec<String>,
    pub lines: Vec<Line>,
    /// The sums of `lines`, by currency.
    pub totals: Vec<Total>,
    /// The cost of electricity that the tariff does not pass on. It is in no total.
    pub not_charged: Vec<Line>,
    pub notes: Vec<Note>,
    /// Whether it was closed in spite of an obstacle.
    pub forced: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = StatementLine)]
pub struct Line {
    #[schema(value_type = String)]
    pub month: Month,
    pub adjustment: bool,
    pub cluster_id: String,
    #[serde(flatten)]
    pub reason: Reason,
    pub amount: String,
    pub amount_minor: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = StatementTotal)]
pub struct Total {
    #[schema(value_type = String)]
    pub currency: Currency,
    pub amount: String,
    pub amount_minor: i64,
}

/// What is missing from the month's figures, or uncertain in them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = StatementNote)]
pub struct Note {
    pub item: Item,
    pub quantity: f64,
    pub unit: String,
}

pub fn totals<'a>(lines: impl IntoIterator<Item = &'a Line>) -> Vec<Total> {
    let mut sums: BTreeMap<Currency, i64> = BTreeMap::new();
    for line in lines {
        let sum = sums.entry(line.reason.currency).or_default();
        *sum = sum.saturating_add(line.amount_minor);
    }
    let total = |(currency, amount_minor): (Currency, i64)| Total {
        currency,
        amount: currency.decimal(amount_minor),
        amount_minor,
    };
    sums.into_iter().map(total).collect()
}
