//! A job's receipt: its figures as of now, how well it used what it held, and its power over time.

mod advice;
mod cleanest;
pub(super) mod explain;
mod gather;
mod node_series;
mod power;
mod sighted;
#[cfg(test)]
mod tests;
mod unlogged;

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::tz::TimeZone;
use rusqlite::Connection;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::advice::{Advice, Efficiency, Topic, Use};
pub use self::cleanest::Cleanest;
use self::explain::{Explanation, working};
pub use self::gather::Receipts;
use self::node_series::NodeSeries;
pub use self::power::{NodeSample, PowerPoint};
use self::sighted::Sighted;
pub use self::unlogged::{Unlogged, series_ids};
use super::runs::Reader;
use super::units::Builder;
use super::{Per, Unit};
use crate::accounting::{Millis, SECOND};
use crate::store::custom;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Receipt {
    #[serde(flatten)]
    pub working: Explanation,
    /// Whether it holds what the books do not yet. It is then not `settled`.
    pub live: bool,
    /// Whether the run has ended and its last counters are in, or no longer awaited.
    pub complete: bool,
    pub efficiency: Efficiency,
    pub advice: Vec<Advice>,
    /// In order, and without gaps.
    pub power: Vec<PowerPoint>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cleanest: Option<Cleanest>,
    /// What could not be asked.
    pub remarks: Vec<String>,
}

impl Sighted {
    /// Its series, and whether the engine's are ahead of the books'.
    fn nodes(&self, db: &Connection) -> Result<(Vec<NodeSeries>, bool)> {
        let mut nodes = node_series::of_run(db, self.job_id(), self.record.id)?;
        let mut is_ahead = false;
        for trace in self.traces.iter().filter(|_| !self.is_settled) {
            is_ahead |= node_series::bring_up_to(&mut nodes, trace, self.record.books.since);
        }
        Ok((nodes, is_ahead))
    }

    fn receipt(self, db: &Connection, zone: &TimeZone, now: Millis) -> Result<Receipt> {
        let (nodes, is_ahead) = self.nodes(db)?;
        let live = is_ahead || self.is_fresh;
        let mut reader = Reader::new(db)?;
        reader.factors.site = self.site;
        let counted = node_series::counted(&nodes, self.record.end);
        let run = reader.work_out(self.record, counted)?;
        let mut working = working(&mut reader, &mut Builder::new(db, zone)?, &run, &nodes)?;
        add_recorded(db, run.record.id, &mut working.unit, &nodes)?;
        let complete = working.unit.settled;
        working.unit.settled &= !live;
        let time_limit = working.unit.time_limit_seconds.map(|limit| limit.saturating_mul(SECOND));
        let efficiency = Efficiency::of(&working, time_limit);
        Ok(Receipt {
            advice: advice::of(&working, &efficiency),
            power: power::curve(&working, &nodes, &self.traces),
            cleanest: cleanest::of(&mut reader.factors, run.record.books.id, &working, zone, now)?,
            working,
            live,
            complete,
            efficiency,
            remarks: self.remarks,
        })
    }
}

/// Makes a unit's custom metrics as fresh as its energy, which is that of `nodes`.
fn add_recorded(db: &Connection, run: i64, unit: &mut Unit, nodes: &[NodeSeries]) -> Result<()> {
    let mut totals = BTreeMap::<String, f64>::new();
    for (name, total) in nodes.iter().flat_map(|node| &node.recorded) {
        *totals.entry(name.clone()).or_default() += total;
    }
    unit.enhancement.custom.extend(custom::with_recorded(db, run, totals)?.0);
    unit.per = Per::of_each_metric(unit);
    Ok(())
}
