//! What a run's scheduler said of it, as enhancers left it.

use std::sync::Arc;

use joulebook_common::source::Source;

use crate::accounting::{Held, Millijoules, Millis, Resizes, Window};
use crate::enhancers::Supplied;
use crate::tariffs::{Currency, Subject};

/// A cluster's.
pub struct Books {
    pub id: i64,
    pub name: String,
    pub manager: String,
    /// When they begin.
    pub since: Millis,
}

pub struct Record {
    /// Its row in `runs`, or 0 if the books do not have it.
    pub id: i64,
    pub books: Arc<Books>,
    /// How far its scheduler has been read.
    pub known_until: Option<Millis>,
    pub start: Millis,
    pub end: Option<Millis>,
    pub suspended: Millis,
    /// Its largest allocation.
    pub held: Held,
    pub resizes: Resizes,
    /// As a host list.
    pub nodes: String,
    /// Its project, partition, state and whatever else a tariff can ask about.
    pub subject: Arc<Subject>,
    /// The scheduler's figure, and what that is from if it is one of our sources.
    pub reported_energy: Option<(Millijoules, Option<Source>)>,
    /// The time that CEEMS's figures are of, if it has any.
    pub imported: Option<Window>,
    pub enhanced: Enhanced,
    /// Empty unless the reader was asked for them.
    pub details: Details,
}

/// Enhancers' part in a run's figures.
#[derive(Default)]
pub struct Enhanced {
    pub is_queued: bool,
    pub energy: Option<Supplied>,
    /// The whole run's tariff charge.
    pub cost: Option<(f64, Currency)>,
}

/// What is shown of a run, and no figure depends on.
#[derive(Default)]
pub struct Details {
    pub job_id: String,
    pub display_id: Option<String>,
    pub name: String,
    pub user: String,
    pub group: String,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub submitted: Option<Millis>,
    pub time_limit_seconds: Option<i64>,
    pub billing: Option<i64>,
    pub workdir: String,
    pub exit_code: String,
}
