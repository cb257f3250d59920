//! Every question that is asked of the job database.
//!
//! `runs` is the one way from stored rows to a run's energy. Three modules build on it:
//!
//! - `units` gives a run as the API shows it. `listing` chooses and orders those, and `receipt`
//!   adds one job's working and what its scheduler and engine know beyond the books.
//! - `billing` gives it as tariffs charge for it.
//! - `profiles` gives it as the rollups sum it, from which `usage` answers.
//!
//! The files beside this one need no run's figures.

mod billing;
mod job_ids;
mod listing;
pub mod members;
pub(crate) mod profiles;
pub mod receipt;
mod reconcile;
mod runs;
pub mod stats;
mod units;
pub mod usage;

pub use billing::{Billable, Billables, Headlines, oldest_runs};
pub use job_ids::{Lifetime, Placement, job_label, lifetimes, placements, sees_every_run};
pub use listing::{
    Cell, Filter, Listing, Nodes, Paging, Portion, Position, RecordFields, SortKey, When,
};
pub use receipt::explain::{Explanation, NodeWorking, SlotWorking, explain};
pub use reconcile::{Balance, GroupBy, measured_shares, reconcile};
pub use runs::{Basis, jobs_to_enhance};
#[cfg(test)]
pub use units::units;
pub use units::{
    Allocation, Billed, Charge, Column, Condition, Enhancement, Groups, MetricMap, Metrics, Per,
    Reason, Sums, Unit, clock_text, selects, units_by_row,
};

/// A question that cannot be answered as it was put: status 400. The caller may read it.
#[derive(Debug)]
pub struct BadRequest(pub String);

impl std::fmt::Display for BadRequest {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for BadRequest {}
