//! Every question that is asked of the job database.

mod enhanced;
mod expiring;
mod figures;
mod footprint;
mod lifetimes;
mod reconcile;
mod records;
mod sampled;
mod selection;
mod unit;
mod units;

pub use enhanced::{Enhancement, PlainFigures};
pub use expiring::oldest_runs;
pub use figures::Basis;
pub use lifetimes::{Lifetime, lifetimes};
pub use reconcile::{Balance, GroupBy, measured_shares, reconcile};
pub use selection::{Column, Condition, Groups, Sums, units_where};
pub use unit::{MetricMap, Unit};
pub use units::units;
