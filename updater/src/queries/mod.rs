//! Every question that is asked of the job database.

mod figures;
mod reconcile;
mod records;
mod unit;
mod units;

pub use figures::Basis;
pub use reconcile::{Balance, GroupBy, measured_shares, reconcile};
pub use unit::{MetricMap, Unit};
pub use units::units;
