//! What Slurm itself tells of this node and its jobs. Its cgroups are in `units::managers`.

pub mod conf;
mod controller;
mod job_detail;

pub(crate) use self::controller::{Answer, Controller};
pub(crate) use self::job_detail::{Gres, Portion};
