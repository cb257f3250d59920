//! Every question that is asked of the job database.

mod billable;
mod cells;
mod charges;
mod counted;
mod enhanced;
mod expiring;
mod explain;
mod figures;
mod filter;
mod footprint;
mod headlines;
mod lifetimes;
mod listing;
pub mod members;
mod node_series;
mod per;
mod placements;
pub(crate) mod profiles;
mod rates;
pub mod receipt;
mod reconcile;
mod records;
mod sampled;
mod selection;
pub mod stats;
mod unit;
mod units;
pub mod usage;

pub use billable::{Billable, Billables};
pub use cells::{Cell, RecordFields};
pub use charges::{Charge, Reason};
pub use enhanced::{Enhancement, jobs_to_enhance};
pub use expiring::oldest_runs;
pub use explain::{Explanation, NodeWorking, SlotWorking, explain, job_label};
pub use figures::Basis;
pub use filter::{Filter, When};
pub use headlines::Headlines;
pub use lifetimes::{Lifetime, lifetimes, sees_every_run};
pub use listing::{Listing, Paging, Portion, Position, SortKey};
pub use per::Per;
pub use placements::{Placement, placements};
pub use reconcile::{Balance, GroupBy, measured_shares, reconcile};
pub use selection::{Column, Condition, Groups, Sums, selects};
pub use unit::{Allocation, MetricMap, Metrics, Unit};
pub use units::{clock_text, units, units_by_row};

/// A question that cannot be answered as it was put: status 400. The caller may read it.
#[derive(Debug)]
pub struct BadRequest(pub String);

impl std::fmt::Display for BadRequest {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for BadRequest {}
