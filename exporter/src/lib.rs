//! The node daemon: `units`, `meters` and `gpu` are read into the `ledger`, which `metrics` exposes.
//! `node` does that for one tick, and `daemon` runs it.

mod checkpoint;
pub mod collectors;
pub mod daemon;
pub mod doctor;
mod finding;
pub mod flags;
mod forked;
pub mod gpu;
mod keeper;
pub mod kernel_file;
pub mod ledger;
pub mod local_socket;
pub mod meters;
pub mod metrics;
pub mod node;
pub mod paths;
pub mod peer;
pub mod privileges;
pub mod recorded;
mod serve;
pub mod slurm;
mod sysfs;
pub mod system;
mod ticker;
pub mod units;
