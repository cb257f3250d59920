//! Runs as they are billed, very many at a time.

mod expiring;
mod headlines;

use std::ops::RangeInclusive;

use anyhow::Result;
use rusqlite::{Connection, params_from_iter};

pub use self::expiring::oldest_runs;
pub use self::headlines::Headlines;
use super::runs::{ALIVE, Reader, Which};
use crate::accounting::Window;
use crate::store::Select;
use crate::tariffs::Usage;

pub struct Billable {
    pub id: i64,
    pub usage: Usage,
    /// Whether it is over and figures are still awaited.
    pub is_unsettled: bool,
    pub is_runaway: bool,
}

/// The runs of one cluster that count in one period.
#[derive(Clone, Copy)]
pub struct Billables {
    pub cluster: i64,
    pub period: Window,
}

impl Billables {
    /// The lowest and the highest id that such a run can have.
    pub fn ids(self, db: &Connection) -> Result<Option<RangeInclusive<i64>>> {
        let sql = format!(
            "SELECT min(id), max(id) FROM (
                {ALIVE} UNION ALL SELECT id FROM runs WHERE ended IS NULL AND started < ?2)"
        );
        let (low, high): (Option<i64>, Option<i64>) =
            db.query_row(&sql, [self.period.start, self.period.end], |row| row.try_into())?;
        Ok(low.zip(high).map(|(low, high)| low..=high))
    }

    /// Those among `ids`.
    pub fn list(self, db: &Connection, ids: RangeInclusive<i64>) -> Result<Vec<i64>> {
        let sql = format!("SELECT id FROM runs WHERE {}", Which::COUNTING);
        db.all(&sql, params_from_iter(self.among(ids).values()), |row| row.get(0))
    }

    /// Gives those among `ids`, in order. `db` should be in a transaction.
    pub fn each(
        self,
        db: &Connection,
        ids: RangeInclusive<i64>,
        mut take: impl FnMut(&Billable) -> Result<()>,
    ) -> Result<()> {
        Reader::new(db)?.each(self.among(ids), |_, run| {
            take(&Billable {
                id: run.record.id,
                usage: run.usage(),
                is_unsettled: run.record.end.is_some() && !run.is_settled,
                is_runaway: run.is_runaway,
            })
        })
    }

    fn among(self, ids: RangeInclusive<i64>) -> Which<'static> {
        Which::Counting(ids, self.cluster, self.period)
    }
}
