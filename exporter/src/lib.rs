//! The node daemon: `units` and `meters` are read into the `ledger`, which `metrics` exposes.

pub mod finding;
pub mod gpu;
pub mod kernel_file;
pub mod ledger;
pub mod meters;
pub mod metrics;
pub mod paths;
pub mod slurm_controller;
