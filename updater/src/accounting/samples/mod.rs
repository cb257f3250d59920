//! Energy for a node that has no counters, from the samples of CEEMS's exporter.
//!
//! It is shared by CEEMS's own formulas, so that a node's figures change when the node moves and
//! not before.

mod booking;
mod power;
mod share;
#[cfg(test)]
mod tests;
mod timeline;

use std::collections::BTreeMap;

use joulebook_common::manager::Manager;

pub use booking::{Booking, Part};
pub use power::Meter;
pub use share::share;
pub use timeline::{LONGEST_INTERVAL, Timeline};

/// One node's samples, of a slot and a little on either side.
#[derive(Debug, Default)]
pub struct NodeSamples {
    /// CPU seconds, in each mode that is work. The node was scraped at these samples' times.
    pub busy: Vec<Timeline>,
    /// Has a sample at each scrape that joulebook's exporter answered.
    pub own_scrapes: Vec<Timeline>,
    pub memory_total: Timeline,
    pub memory_available: Timeline,
    pub meters: BTreeMap<Meter, Vec<Timeline>>,
    pub units: BTreeMap<UnitName, Unit>,
    /// By UUID or, where its exporter gives none, by index.
    pub gpus: BTreeMap<String, Gpu>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct UnitName {
    pub manager: Manager,
    pub uuid: String,
    pub cgroup_host: String,
}

#[derive(Debug, Default)]
pub struct Unit {
    pub user_seconds: Timeline,
    pub system_seconds: Timeline,
    pub cpus: Timeline,
    pub memory_bytes: Timeline,
    /// By a GPU's UUID and index.
    pub holds: BTreeMap<[String; 2], Hold>,
}

/// Of a GPU, or a partition of one.
#[derive(Debug, Default)]
pub struct Hold {
    pub fraction: Timeline,
    pub multiprocessors: Timeline,
}

#[derive(Debug, Default)]
pub struct Gpu {
    pub watts: Timeline,
    pub percent_busy: Timeline,
}
