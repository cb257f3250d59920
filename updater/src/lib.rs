//! The updater: joins counters, scheduler records and grid data into the job database.

pub mod sources;

pub mod config;
pub mod pricing;
pub mod sampling;
