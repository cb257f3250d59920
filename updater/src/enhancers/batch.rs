//! What a chain made of some runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;
use strum::VariantArray;

use super::{CUSTOM_PREFIX, Enhanced, Field, Job, Standing, Version};
use crate::accounting::{HOUR, MINUTE, Millis, Slot};
use crate::config::Site;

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
    pub current: Vec<(i64, Standing)>,
    /// Empty where the cluster has no enhancers, and earlier results are to be taken back.
    pub versions: Vec<Version>,
    pub site: Arc<Site>,
    pub now: Millis,
}

pub struct Outcome {
    pub job: Job,
    /// With a failure, the run keeps what it had and is tried again.
    pub failure: Option<Failure>,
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
        let mut columns = self.columns();
        columns.retain(|change| change.before != change.after);
        columns
    }

    /// Each column that enhancers had set or have now, whether or not it would change. By name.
    pub fn columns(&self) -> Vec<Change> {
        let none = Enhanced::default();
        let sides = [self.job.earlier.as_ref(), self.result()].map(|side| side.unwrap_or(&none));
        let mut columns = Vec::new();
        let mut add = |column, [before, after]: [Value; 2]| {
            columns.push(Change { column, before, after });
        };
        for field in Field::VARIANTS {
            let texts = sides.map(|side| side.fields.get(field));
            if texts != [None; 2] {
                let recorded = &self.job.facts.fields[*field as usize];
                let texts = texts.map(|text| text.unwrap_or(recorded).as_str().into());
                add(field.name().to_owned(), texts);
            }
        }
        let figures =
            [("Cost", sides.map(|side| side.cost)), ("Energy", sides.map(Enhanced::joules))];
        for (name, values) in figures.into_iter().filter(|(_, values)| *values != [None; 2]) {
            add(name.to_owned(), values.map(Value::from));
        }
        let [before, after] = sides.map(|side| &side.custom);
        for name in before.keys().chain(after.keys().filter(|name| !before.contains_key(*name))) {
            let values = [before, after].map(|side| side.get(name).cloned().unwrap_or_default());
            add([CUSTOM_PREFIX, name].concat(), values);
        }
        columns.sort_unstable_by(|one, other| one.column.cmp(&other.column));
        columns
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

    /// When a run is to be looked at again, if ever.
    pub fn next_turn(&self, Outcome { job, failure }: &Outcome) -> Option<Millis> {
        match failure {
            Some(_) => {
                Some(self.now + (FIRST_RETRY << job.standing.failures.min(10)).min(LAST_RETRY))
            }
            None if job.awaits_data => Some(self.now + ASK_AGAIN),
            None => self.next_look(&job.standing),
        }
    }

    /// The same for one that needs nothing now.
    pub fn next_look(&self, standing: &Standing) -> Option<Millis> {
        (!standing.is_final).then_some(self.now + Slot::LENGTH)
    }
}
