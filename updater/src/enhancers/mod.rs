//! A site's own rules for its jobs. `docs/enhancers.md` describes them.
//!
//! A [`Chain`] is a cluster's enhancers, ready to run. It makes a [`Batch`] of [`Job`]s. Nothing here
//! touches the database: `queries::jobs_to_enhance` reads the jobs, and `Writer::put_batch` stores.

mod batch;
mod case;
mod chain;
mod command;
mod definition;
mod ear;
mod isolate;
mod job;
mod key_value;
mod process;
mod python;
mod rows;
#[cfg(test)]
mod tests;
mod text;
mod wckey;

use std::fmt;

use anyhow::Result;
pub use batch::{Batch, Change, Failure, Outcome};
pub use chain::Chain;
pub use definition::{Definition, Version, names_a_secret};
pub use job::{
    CUSTOM_PREFIX, Enhanced, Facts, Field, Figures, Job, MAX_VALUE_BYTES, Standing, Supplied,
    Supplier, is_column_name,
};

use crate::accounting::Millis;

/// Runs that are enhanced at once.
pub const CHUNK: usize = 1000;

pub trait Enhancer: Send {
    /// Changes `jobs`, and gives a [`Job::refusal`] to any that it can make nothing of. If it fails
    /// it has changed none, and unless the cause is a [`Fault::Unavailable`] it gets them in parts.
    fn enhance(&mut self, jobs: &mut [Job], call: &mut Call) -> Result<()>;

    /// Tries what it depends on, and says in one line what was found.
    fn check(&mut self, call: &mut Call) -> Result<String>;

    /// Whether it needs [`Job::figures`], which take longer to read than the record.
    fn reads_figures(&self) -> bool {
        false
    }

    /// Whether it needs [`Facts::shares_id`], likewise.
    fn reads_shared_ids(&self) -> bool {
        false
    }

    /// The site's code that it runs.
    fn code(&self) -> &str {
        ""
    }

    /// What that code calls its version, once it has run.
    fn declared_version(&self) -> Option<&str> {
        None
    }
}

/// The circumstances of one call to an enhancer.
pub struct Call {
    pub now: Millis,
    /// What the enhancer has logged, line by line.
    pub log: Vec<String>,
}

/// Marks an error whose kind decides how an enhancer is tried again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// No job is the cause.
    Unavailable,
    TimedOut,
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Unavailable => "it cannot run",
            Self::TimedOut => "it timed out",
        })
    }
}

impl std::error::Error for Fault {}
