//! Runs as enhancers are given them.

use anyhow::Result;
use rusqlite::Connection;

use super::{Reader, Which};
use crate::enhancers::{Chain, Figures, Job};
use crate::store::enhanced;

/// Those of `runs` that exist, with as much as `chain` reads of them. Their figures are as they
/// would be without enhancers. `db` must be outside any transaction.
pub fn jobs_to_enhance(db: &Connection, chain: &Chain, runs: &[i64]) -> Result<Vec<Job>> {
    let _snapshot = db.unchecked_transaction()?;
    let mut jobs = enhanced::jobs(db, runs, chain.reads_shared_ids())?;
    if !chain.reads_figures() {
        return Ok(jobs);
    }
    let mut reader = Reader::new(db)?;
    reader.rows.has_enhancers = false;
    let (ids, mut rest) = (Vec::from_iter(jobs.iter().map(|job| job.run)), jobs.iter_mut());
    reader.each(Which::Listed(&ids), |_, run| {
        let Some(job) = rest.find(|job| job.run == run.record.id) else { return Ok(()) };
        job.standing.is_final = run.is_settled;
        job.figures = Figures {
            elapsed: run.elapsed(),
            energy: run.energy.sources.iter().map(|source| source.1).reduce(i64::saturating_add),
            energy_source: run.energy.source(),
            has_readings: run.energy.has_readings,
            peak_memory_bytes: run.counted.peak_memory_bytes,
            resizes: run.record.resizes,
        };
        Ok(())
    })?;
    Ok(jobs)
}
