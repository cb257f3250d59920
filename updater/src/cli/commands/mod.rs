//! A module for each command, with its flags.

pub mod check;
pub mod close;
pub mod enhancer;
pub mod epilog;
pub mod explain;
pub mod import;
pub mod init;
pub mod job;
pub mod jobs;
pub mod manual;
pub mod open;
pub mod recompute;
pub mod reconcile;
pub mod record;
pub mod report;
pub mod run;
pub mod serve;
pub mod statement;
pub mod update;
pub mod usage;
