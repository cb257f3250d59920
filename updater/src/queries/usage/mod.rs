//! What was used inside a period: over time, by group, and by the top consumers.
//!
//! A [`Question`] and a viewer make a sieve. `gather` passes stored sums and single runs through it
//! into a tally of cells, and each cell becomes a [`Row`].

mod amounts;
mod ceems;
mod ceilings;
mod gather;
mod question;
mod row;
mod sieve;
mod tally;
#[cfg(test)]
mod tests;
mod timeline;
mod top;

use anyhow::Result;
pub use ceems::{Usage, ceems_usage};
pub use question::{By, METRIC_PREFIX, Question};
pub use row::Row;
use rusqlite::Connection;
pub use timeline::{EnergyRow, FactorRow, Timeline, energy, factors};
pub use top::{Rank, top, top_jobs};

use self::gather::Gathered;
use super::runs::Reader;
use crate::access::Viewer;
use crate::accounting::Window;
pub use crate::rollups::Step;

pub const EVER: Window = Window::EVER;

/// A report with more is refused.
const MAX_ROWS: usize = 100_000;

#[derive(Clone, Debug)]
pub struct Report {
    /// The bounds that were used.
    pub period: Window,
    pub rows: Vec<Row>,
    /// Those that were ranked below the limit. See [`top_jobs`].
    pub left_out: usize,
    /// Whether it is only of the runs that the viewer may see, and not of their projects' others.
    pub is_of_visible_runs: bool,
    /// Whether it would need details of runs that retention has deleted.
    pub lacks_expired_runs: bool,
}

/// Rows come by time, then by their columns' text, and then by a single run's start.
pub fn usage(db: &Connection, viewer: &Viewer, question: &Question) -> Result<Report> {
    let mut rows = Vec::new();
    let report = each_row(db, viewer, question, |row| {
        rows.push(row);
        Ok(())
    })?;
    Ok(Report { rows, ..report })
}

/// As [`usage`], but the rows go to `take` and not into the report.
pub fn each_row(
    db: &Connection,
    viewer: &Viewer,
    question: &Question,
    mut take: impl FnMut(Row) -> Result<()>,
) -> Result<Report> {
    let _snapshot = db.unchecked_transaction()?;
    let gathered = Gathered::of(db, viewer, question)?;
    let mut reader = Reader::with_details(db)?;
    for (group, mut rows) in gathered.rows(question) {
        if let Some((_, run)) = group.label.run {
            row::name_run(&mut reader, run, &mut rows)?;
        }
        rows.into_iter().try_for_each(&mut take)?;
    }
    Ok(gathered.report(Vec::new(), 0))
}

fn too_many_rows() -> super::BadRequest {
    super::BadRequest(format!(
        "that would be over {MAX_ROWS} rows: choose a shorter period, a longer step or fewer columns"
    ))
}
