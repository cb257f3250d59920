//! What a recompute changed.

use std::collections::BTreeMap;

use anyhow::Result;
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use crate::enhancers::Batch;
use crate::queries::{Headlines, job_label};
use crate::tariffs::{Currency, Headline, Item, Schedule, Sum, Usage};

/// Changed runs, columns and failures that a report names.
const EXAMPLES: usize = 20;
const COLUMNS: usize = 200;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub cluster_id: String,
    pub resumed: bool,
    pub changed_slots: u64,
    pub changed_tariffs: bool,
    pub changed_node_types: bool,
    pub runs: u64,
    /// Those whose energy, emissions, electricity cost or tariff charge changed.
    pub changed_runs: u64,
    pub before: Figures,
    pub after: Figures,
    pub examples: Vec<ChangedRun>,
    /// For each column that enhancers changed, in how many runs.
    pub changed_columns: BTreeMap<String, u64>,
    pub failed_runs: u64,
    pub failures: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChangedRun {
    pub job: String,
    pub before: Figures,
    pub after: Figures,
}

/// [`Item::Energy`], and in each currency [`Item::Electricity`] and, for the whole tariff charge,
/// [`Item::Enhancer`]. In order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Figures(Vec<((Item, Currency), Sum)>);

impl Figures {
    /// Each figure's name, unit and value. What is unknown is left out.
    pub fn values(&self) -> BTreeMap<(&'static str, String), f64> {
        let mut values = BTreeMap::new();
        for &((item, currency), Sum { quantity, amount }) in &self.0 {
            let (name, unit) = match item {
                Item::Energy => {
                    values.insert(("energy", "kWh".to_owned()), crate::tariffs::units(quantity));
                    ("emissions", "g".to_owned())
                }
                Item::Electricity => ("electricity", currency.into()),
                _ => ("tariff", currency.into()),
            };
            values.insert((name, unit), amount.value());
        }
        values
    }

    fn add(&mut self, key: (Item, Currency), sum: Sum) {
        match self.0.iter_mut().find(|(known, _)| *known == key) {
            Some((_, total)) => total.add(sum),
            None => self.0.insert(self.0.partition_point(|(known, _)| *known < key), (key, sum)),
        }
    }
}

/// Prices runs by one set of factors and tariffs.
pub(super) struct Pricer {
    schedule: Schedule,
    headlines: Headlines,
    of_run: Vec<Headline>,
    figures: Figures,
}

impl Pricer {
    pub fn new(schedule: Schedule, headlines: Headlines) -> Self {
        Self { schedule, headlines, of_run: Vec::new(), figures: Figures::default() }
    }

    pub fn price(&mut self, db: &Connection, usage: &Usage) -> Result<&Figures> {
        self.headlines.fill(db, usage, &mut self.of_run)?;
        self.figures.0.clear();
        usage.tally(usage.extent(), &self.schedule, &self.of_run, |account, sum| {
            let item = match account.item {
                Item::Energy => return self.figures.add((Item::Energy, account.currency), sum),
                item if item.is_tariff() => Item::Enhancer,
                item if item.is_money() => Item::Electricity,
                _ => return,
            };
            self.figures.add((item, account.currency), Sum { quantity: 0, ..sum });
        });
        Ok(&self.figures)
    }
}

impl Report {
    pub(super) fn new(cluster_id: &str) -> Self {
        Self { cluster_id: cluster_id.to_owned(), ..Self::default() }
    }

    pub(super) fn forget_runs(&mut self) {
        let Self { changed_slots, changed_tariffs, changed_node_types, .. } = *self;
        *self = Self {
            changed_slots,
            changed_tariffs,
            changed_node_types,
            ..Self::new(&self.cluster_id)
        };
    }

    pub(super) fn add_run(
        &mut self,
        db: &Connection,
        run: i64,
        before: &Figures,
        after: &Figures,
    ) -> Result<()> {
        self.runs += 1;
        for (total, own) in [(&mut self.before, before), (&mut self.after, after)] {
            own.0.iter().for_each(|&(key, sum)| total.add(key, sum));
        }
        self.changed_runs += u64::from(before != after);
        if self.examples.len() < EXAMPLES && before != after {
            let (before, after) = (before.clone(), after.clone());
            self.examples.push(ChangedRun { job: job_label(db, run)?, before, after });
        }
        Ok(())
    }

    pub(super) fn add_batch(&mut self, batch: &Batch) {
        for outcome in &batch.outcomes {
            self.failed_runs += u64::from(outcome.failure.is_some());
            for change in outcome.changes() {
                // Users name columns.
                let is_named = self.changed_columns.len() < COLUMNS
                    || self.changed_columns.contains_key(&change.column);
                let column = if is_named { change.column } else { "others".to_owned() };
                *self.changed_columns.entry(column).or_default() += 1;
            }
        }
        self.failures.extend(batch.failures());
        self.failures.truncate(EXAMPLES);
    }
}
