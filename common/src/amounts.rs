//! What a job records about itself with `joulebook record`, and the limits on one job's.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

const MAX_NAME_BYTES: usize = 48;
pub const MAX_NAMES: usize = 16;
/// Above a year's operations of the largest machine. Sums of such totals stay finite.
const MAX_TOTAL: f64 = 1e30;
/// Enhancers' columns and the epilog's figures begin so.
const RESERVED_PREFIXES: [&str; 2] = ["cust_", "joulebook_"];

/// Amounts by name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Amounts(BTreeMap<String, f64>);

impl Amounts {
    pub fn iter(&self) -> impl Iterator<Item = (&str, f64)> {
        self.0.iter().map(|(name, &amount)| (name.as_str(), amount))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Fails unless all of `more` is within the limits.
    pub fn plus<'a>(&self, more: impl IntoIterator<Item = (&'a str, f64)>) -> Result<Self> {
        let mut sums = self.0.clone();
        for (name, amount) in more {
            check(name, amount)?;
            let sum = sums.entry(name.to_owned()).or_default();
            *sum += amount;
            ensure!(*sum <= MAX_TOTAL, "the total of {name} would pass {MAX_TOTAL:e}");
            ensure!(
                sums.len() <= MAX_NAMES,
                "a job can record {MAX_NAMES} names, and {name} is one more"
            );
        }
        Ok(Self(sums))
    }
}

/// Whether a job can have recorded this.
pub fn check(name: &str, amount: f64) -> Result<()> {
    let is_plain = name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    ensure!(
        is_plain && name.len() <= MAX_NAME_BYTES,
        "{:?} is no name: give a letter and then letters, digits or _, {MAX_NAME_BYTES} at most",
        &name[..name.floor_char_boundary(2 * MAX_NAME_BYTES)]
    );
    let lower = name.to_ascii_lowercase();
    ensure!(
        !RESERVED_PREFIXES.iter().any(|prefix| lower.starts_with(prefix)),
        "{name} is reserved, as is every name that begins with Cust_ or joulebook_"
    );
    ensure!(
        (0.0..=MAX_TOTAL).contains(&amount),
        "{name} must be from 0 to {MAX_TOTAL:e}: amounts are added up, and a total never falls"
    );
    Ok(())
}
