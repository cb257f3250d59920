//! Sorts rollups and runs into a report's cells: one for each group in each step.

use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::{Result, ensure};
use rusqlite::Connection;
use serde_json::Value;

use super::amounts::Amounts;
use super::question::custom_text;
use super::sieve::Sieve;
use super::{By, MAX_ROWS, Question, too_many_rows};
use crate::accounting::{Millis, Window};
use crate::queries::Per;
use crate::queries::runs::Names;
use crate::rollups::cover::Piece;
use crate::rollups::measures::Measures;
use crate::rollups::profile::Profile;
use crate::rollups::sums::{self, Energy, Key, Sums};
use crate::rollups::{Map, Steps};

/// In place of a deleted run's value of a custom column.
const NOT_KEPT: &str = "(not kept)";

/// The sums of one group in one step.
#[derive(Default)]
pub(super) struct Cell {
    pub sums: Sums,
    pub runs_without_energy: u64,
    pub runs_modelled: u64,
    pub runs_indirect: u64,
    pub amounts: Option<Box<Amounts>>,
}

impl Cell {
    /// `add` adds runs whose energy is of this kind.
    pub fn add<T>(&mut self, energy: Energy, add: impl FnOnce(&mut Sums) -> T) -> T {
        let count = match energy {
            Energy::Unknown => &mut self.runs_without_energy,
            Energy::Estimated => &mut self.runs_modelled,
            Energy::Indirect => &mut self.runs_indirect,
            Energy::Known => return add(&mut self.sums),
        };
        let before = self.sums.runs();
        let outcome = add(&mut self.sums);
        *count += self.sums.runs() - before;
        outcome
    }
}

/// What tells a group from the others, and puts it in order.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Label {
    /// Of the question's columns.
    pub texts: Vec<Rc<str>>,
    /// Its start and its id, where each run is a group.
    pub run: Option<(Millis, i64)>,
}

pub(super) struct Group {
    pub label: Label,
    /// The first of its runs' Unix groups, for CEEMS's rows.
    pub unix_group: Rc<str>,
    /// Its step's start, and its index.
    last_cell: Option<(Millis, usize)>,
}

/// A step's start, and an index of the groups.
pub(super) type Place = (Millis, usize);

pub(super) struct Tally<'a> {
    question: &'a Question,
    sieve: &'a Sieve,
    names: Names<'a>,
    clusters: Map<i64, Rc<str>>,
    /// By cluster and key. `None` for one that is left out.
    group_of_key: Map<(i64, Key), Option<usize>>,
    group_of_label: Map<Label, usize>,
    cell_of: Map<Place, usize>,
    pub groups: Vec<Group>,
    pub cells: Vec<(Place, Cell)>,
    /// Whether a filter needed a value that retention did not keep.
    pub lacks_expired_values: bool,
}

impl<'a> Tally<'a> {
    /// `clusters` are their names, by id.
    pub fn new(
        db: &'a Connection,
        question: &'a Question,
        sieve: &'a Sieve,
        clusters: Map<i64, Rc<str>>,
    ) -> Self {
        Self {
            question,
            sieve,
            names: Names::new(db),
            clusters,
            group_of_key: Map::default(),
            group_of_label: Map::default(),
            cell_of: Map::default(),
            groups: Vec::new(),
            cells: Vec::new(),
            lacks_expired_values: false,
        }
    }

    /// Adds those of its sums that the sieve admits.
    pub fn add_piece(&mut self, cluster: i64, piece: Piece) -> Result<()> {
        sums::each_entry(piece.rollup, |key, stored| {
            let Some(group) = self.group_of(cluster, key)? else { return Ok(()) };
            let cell = self.cell((piece.step, group))?;
            cell.add(key.energy, |sums| sums.add_stored(stored, piece.is_first))
        })
    }

    /// Adds the part in `window` of a run that the sieve has admitted.
    pub fn add_run(
        &mut self,
        run: &Profile,
        window: Window,
        steps: &mut Steps,
        measures: &Measures,
    ) -> Result<()> {
        let amount = match self.question.per.as_ref().map(|name| Per::amount(&run.custom, name)) {
            Some(None) => return Ok(()),
            amount => amount.flatten(),
        };
        let own = self.question.is_by_run.then_some((run.life.start, run.id));
        let group = match (own, run.custom.is_empty()) {
            (None, true) => self.group_of(run.cluster, run.key)?,
            _ => self.group_with(run.cluster, &run.key, &run.custom, own)?,
        };
        let (Some(group), mut rest) = (group, run.extent().within(window)) else { return Ok(()) };
        while rest.length() > 0 {
            let step = steps.around(rest.start);
            let piece = step.within(window);
            let is_first = piece.start == step.start.max(steps.period.start);
            let cell = self.cell((step.start, group))?;
            cell.add(run.key.energy, |sums| run.add_to(sums, piece, is_first));
            if let Some(amount) = amount {
                let (extent, mut own) = (run.extent(), Sums::default());
                let share = extent.within(piece).length() as f64 / extent.length() as f64;
                run.add_to(&mut own, piece, is_first);
                cell.amounts.get_or_insert_default().add(amount * share, &own, measures);
            }
            rest.start = step.end;
        }
        Ok(())
    }

    fn cell(&mut self, place @ (step, group): Place) -> Result<&mut Cell> {
        if let Some((_, index)) = self.groups[group].last_cell.filter(|last| last.0 == step) {
            return Ok(&mut self.cells[index].1);
        }
        let index = *self.cell_of.entry(place).or_insert_with(|| {
            self.cells.push((place, Cell::default()));
            self.cells.len() - 1
        });
        ensure!(index < MAX_ROWS, too_many_rows());
        self.groups[group].last_cell = Some((step, index));
        Ok(&mut self.cells[index].1)
    }

    fn group_of(&mut self, cluster: i64, key: Key) -> Result<Option<usize>> {
        if let Some(&known) = self.group_of_key.get(&(cluster, key)) {
            return Ok(known);
        }
        let mut group = None;
        if self.sieve.admits(cluster, &key) {
            let custom = match key.custom != 0 && self.question.has_custom_columns() {
                true => serde_json::from_str(&self.names.get(key.custom)?)?,
                false => BTreeMap::new(),
            };
            group = self.group_with(cluster, &key, &custom, None)?;
        }
        self.group_of_key.insert((cluster, key), group);
        Ok(group)
    }

    fn group_with(
        &mut self,
        cluster: i64,
        key: &Key,
        custom: &BTreeMap<String, Value>,
        run: Option<(Millis, i64)>,
    ) -> Result<Option<usize>> {
        let verdict = self.question.admits_custom(custom);
        self.lacks_expired_values |= verdict.is_none();
        if verdict != Some(true) {
            return Ok(None);
        }
        let text = |by: &By| match by {
            By::Cluster => Ok(self.clusters.get(&cluster).cloned().unwrap_or_default()),
            By::Project => self.names.get(key.project),
            By::User => self.names.get(key.user),
            By::Group => self.names.get(key.group),
            By::Partition => self.names.get(key.partition),
            By::State => Ok(By::state_of(&self.names.get(key.state)?).into()),
            By::Custom(name) => Ok(custom_text(custom, name).as_deref().unwrap_or(NOT_KEPT).into()),
        };
        let label = Label { texts: self.question.by.iter().map(text).collect::<Result<_>>()?, run };
        let unix_group = self.names.get(key.group)?;
        let index = *self.group_of_label.entry(label).or_insert_with_key(|label| {
            let (label, unix_group) = (label.clone(), unix_group.clone());
            self.groups.push(Group { label, unix_group, last_cell: None });
            self.groups.len() - 1
        });
        let first = &mut self.groups[index].unix_group;
        *first = unix_group.min(first.clone());
        Ok(Some(index))
    }
}
