//! What commands and pages say of a unit beside its fields.

use super::{Allocation, Unit};
use crate::tariffs::Item;

/// What a tariff has a run's project pay.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Billed {
    pub amount: f64,
    pub has_electricity: bool,
}

impl Unit {
    /// The id that users know, such as `10_3`.
    pub fn shown_id(&self) -> &str {
        self.display_id.as_ref().unwrap_or(&self.uuid)
    }

    /// Empty where the site has none.
    pub fn currency_code(&self) -> &str {
        self.currency.as_deref().unwrap_or_default()
    }

    /// The tariff charge, and the electricity that the tariff passes on.
    pub fn billed(&self) -> Option<Billed> {
        let passed_on = self.charges.iter().filter(|it| it.reason.item == Item::Electricity);
        let electricity = passed_on.filter_map(|charge| charge.amount).reduce(|a, b| a + b);
        let amount = self.metric("total_cost", "tariff")? + electricity.unwrap_or(0.0);
        Some(Billed { amount, has_electricity: electricity.is_some() })
    }
}

impl Allocation {
    /// With the fraction of one that a virtual machine or a pod can hold.
    pub fn cores(&self) -> f64 {
        self.vcpus.unwrap_or(self.cpus.into())
    }
}
