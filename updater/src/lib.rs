//! The updater: joins counters, scheduler records and grid data into the job database.

pub mod access;
pub mod accounting;
pub mod api;
pub mod cli;
pub mod client;
pub mod config;
mod digest;
pub mod enhancers;
pub mod gate;
pub mod grid;
pub mod import;
pub mod moment;
pub mod pages;
pub mod pricing;
mod promql;
pub mod queries;
pub mod recompute;
pub mod rollups;
pub mod sampling;
pub mod setup;
pub mod sources;
pub mod statements;
pub mod store;
pub mod tariffs;
pub mod text;
pub mod tsdb;
pub mod update;

pub use update::update;
