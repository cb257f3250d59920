//! What a chain made of some runs, and how that is stored.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use serde_json::Value;

use super::{Enhanced, Job, Version};
use crate::accounting::{HOUR, MINUTE, Millis, Slot, Window};
use crate::config::Site;
use crate::store::Writer;
use crate::store::enhanced::{Made, Standing};

/// The wait after a failure doubles from the first to the last of these.
const FIRST_RETRY: Millis = MINUTE;
const LAST_RETRY: Millis = HOUR;
/// The wait for an enhancer's data.
const ASK_AGAIN: Millis = 5 * MINUTE;

pub struct Batch {
    /// By run.
    pub outcomes: Vec<Outcome>,
    /// Each line that an enhancer logged, after its id.
    pub log: Vec<(String, String)>,
    /// Whether an enhancer failed on all that it was given, and would on the next batch.
    pub is_broken: bool,
    /// The runs that needed nothing.
    pub(super) current: Vec<(i64, Standing)>,
    pub(super) versions: Vec<Version>,
    pub(super) site: Arc<Site>,
    pub(super) now: Millis,
}

pub struct Outcome {
    pub job: Job,
    /// With a failure, the run keeps what it had and is tried again.
    pub failure: Option<Failure>,
    pub(super) standing: Standing,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub enhancer: String,
    pub cause: String,
}

/// A column as it is stored, and as it would be. Null is no value.
#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub column: String,
    pub before: Value,
    pub after: Value,
}

impl Outcome {
    /// What queries will see once it is stored.
    pub fn result(&self) -> Option<&Enhanced> {
        if self.failure.is_some() { self.job.earlier.as_ref() } else { Some(&self.job.enhanced) }
    }

    pub fn changes(&self) -> Vec<Change> {
        if self.job.earlier.as_ref() == self.result() {
            return Vec::new();
        }
        self.columns().into_iter().filter(|change| change.before != change.after).collect()
    }

    /// Each column that enhancers had set or have now, whether or not it would change.
    pub fn columns(&self) -> Vec<Change> {
        let sides = [self.job.earlier.as_ref(), self.result()];
        let changed = sides.iter().flatten().flat_map(|side| side.fields.keys());
        let recorded: BTreeMap<&str, &str> = changed
            .map(|&field| (field.name(), self.job.facts.fields[field as usize].as_str()))
            .collect();
        let sides = sides.map(|side| side.map(Enhanced::columns).unwrap_or_default());
        let columns: BTreeSet<&String> = sides.iter().flat_map(BTreeMap::keys).collect();
        let change = |column: &String| {
            let [before, after] = sides.each_ref().map(|side| {
                side.get(column).cloned().unwrap_or(recorded.get(column.as_str()).copied().into())
            });
            Change { column: column.clone(), before, after }
        };
        columns.into_iter().map(change).collect()
    }
}

impl Batch {
    /// Names each enhancer that failed, with its first job and cause.
    pub fn failures(&self) -> Vec<String> {
        let mut by_enhancer = BTreeMap::new();
        for Outcome { job, failure, .. } in &self.outcomes {
            if let Some(Failure { enhancer, cause }) = failure {
                by_enhancer.entry(enhancer).or_insert((0, &job.facts.job_id, cause)).0 += 1;
            }
        }
        let describe = |(enhancer, (count, job, cause)): (_, (u32, _, _))| {
            let others = if count > 1 { format!(" and {} more", count - 1) } else { String::new() };
            format!("enhancer {enhancer} failed on job {job}{others}: {cause}")
        };
        by_enhancer.into_iter().map(describe).collect()
    }

    /// Stores the results, and queues the runs that failed or can still change. A run that was
    /// deleted, or enhanced by another process, since it was read is left as it is.
    pub fn store(&self, writer: &mut Writer) -> Result<()> {
        let mut versions = None;
        let next_slot = self.now + Slot::LENGTH;
        for (run, standing) in &self.current {
            writer.finish_enhancing(*run, standing, (!standing.is_final).then_some(next_slot))?;
        }
        for Outcome { job, failure, standing } in &self.outcomes {
            if !writer.stands_as_read(job, standing)? {
                continue;
            }
            if let Some(failure) = failure {
                let wait = (FIRST_RETRY << standing.failures.min(10)).min(LAST_RETRY);
                writer.fail_enhancing(job.run, standing, failure, self.now + wait)?;
                continue;
            }
            if self.versions.is_empty() {
                writer.forget_enhanced(job.run)?;
                writer.finish_enhancing(job.run, standing, None)?;
                continue;
            }
            let versions = match versions {
                Some(known) => known,
                None => *versions.insert(writer.add_versions(&self.versions, self.now)?),
            };
            let made = Made {
                versions,
                input: (!job.awaits_data).then(|| job.input_hash()),
                currency: self.site.currency.as_deref().unwrap_or_default(),
            };
            writer.put_enhanced(job, standing, made)?;
            let again = match (job.awaits_data, standing.is_final) {
                (true, _) => Some(self.now + ASK_AGAIN),
                (false, is_final) => (!is_final).then_some(next_slot),
            };
            writer.finish_enhancing(job.run, standing, again)?;
        }
        // A run that gets its energy here can be older than the books.
        let with_energy = self.outcomes.iter().filter(|of| of.job.enhanced.energy.is_some());
        let Some(first) = with_energy.min_by_key(|of| of.job.facts.start) else { return Ok(()) };
        let period = Window { start: first.job.facts.start, end: self.now };
        writer.cover_with_factors(first.standing.cluster, &self.site, period)
    }
}
