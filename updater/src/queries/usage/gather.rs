//! Sums a period from the rollups that hold, and the rest from the runs.

use std::collections::BTreeMap;

use anyhow::Result;
use rusqlite::Connection;

use super::sieve::Sieve;
use super::tally::{Cell, Group, Place, Tally};
use super::{Question, Report, Row};
use crate::access::Viewer;
use crate::accounting::Window;
use crate::queries::profiles::{Chosen, Head, Profiles};
use crate::rollups::Steps;
use crate::rollups::cover::{self, Detail};
use crate::rollups::measures::Measures;
use crate::store::{Select, custom};

pub(super) struct Gathered {
    pub period: Window,
    pub groups: Vec<Group>,
    /// In the order of the rows.
    pub cells: Vec<(Place, Cell)>,
    pub measures: Measures,
    /// By the cluster's name.
    pub managers: BTreeMap<String, String>,
    is_of_visible_runs: bool,
    lacks_expired_runs: bool,
}

impl Gathered {
    /// `db` should be in a transaction.
    pub fn of(db: &Connection, viewer: &Viewer, question: &Question) -> Result<Self> {
        let sieve = Sieve::new(db, viewer, question)?;
        let period = cover::widen(db, question.period)?;
        let clusters: Vec<(i64, String, String)> =
            db.all("SELECT id, name, manager FROM clusters", [], |row| row.try_into())?;
        let names = clusters.iter().map(|(id, name, _)| (*id, name.as_str().into()));
        let mut tally = Tally::new(db, question, &sieve, names.collect());
        let mut steps = Steps::new(question.step, &question.zone, period);

        let (detail, mut unsummed, mut running_sums) = (question.detail(), Vec::new(), Vec::new());
        for &(id, ..) in clusters.iter().filter(|cluster| sieve.admits_cluster(cluster.0)) {
            let Some(detail) = detail else { break };
            let add = &mut |piece: cover::Piece| tally.add_piece(id, piece);
            let rest = cover::cover(db, id, &mut steps, detail, add)?;
            unsummed.extend(rest.gaps.into_iter().map(|gap| (Chosen::RolledUp(id), gap)));
            running_sums.extend(rest.running_sums);
        }

        let with_metric = question.per.as_ref().map(|name| custom::runs_with(db, name, period));
        let with_metric = with_metric.transpose()?;
        match (&with_metric, detail) {
            (Some(runs), _) => unsummed = vec![(Chosen::Listed(runs), period)],
            (None, Some(Detail::People | Detail::Keys)) => {
                unsummed.push((Chosen::Open(&running_sums), period))
            }
            (None, Some(Detail::Custom) | None) => match sieve.owners(db)?.as_deref() {
                Some(&[owner]) => unsummed = vec![(Chosen::OwnedBy(owner), period)],
                _ => unsummed = vec![(Chosen::All, period)],
            },
        }
        let mut profiles = profiles_for(db, question)?;
        for (chosen, window) in unsummed {
            let wanted = |run: &Head| sieve.admits(run.cluster, &run.key);
            profiles.each(chosen, window, wanted, |run, measures| {
                tally.add_run(run, window, &mut steps, measures)
            })?;
        }

        let Tally { groups, mut cells, lacks_expired_values, .. } = tally;
        cells.sort_by_cached_key(|((time, group), _)| (*time, &groups[*group].label));
        Ok(Self {
            period,
            groups,
            cells,
            measures: profiles.into_measures(),
            managers: clusters.into_iter().map(|(_, name, manager)| (name, manager)).collect(),
            is_of_visible_runs: sieve.is_of_visible_runs,
            lacks_expired_runs: lacks_expired_values
                || (detail.is_none() && sieve.has_expired_runs(db, period)?),
        })
    }

    /// Each cell's group, and its rows: one for each currency.
    pub fn rows(&self, question: &Question) -> impl Iterator<Item = (&Group, Vec<Row>)> {
        self.cells.iter().map(move |((time, group), cell)| {
            let mut row = Row {
                time: question.step.map(|_| *time),
                period: question.step.map(|step| step.label(*time, &question.zone)),
                ..Row::default()
            };
            let group = &self.groups[*group];
            question.by.iter().zip(&group.label.texts).for_each(|(by, text)| row.set(by, text));
            (group, row.with_figures(cell, &self.measures))
        })
    }

    pub fn report(&self, rows: Vec<Row>, left_out: usize) -> Report {
        let Self { period, is_of_visible_runs, lacks_expired_runs, .. } = *self;
        Report { period, rows, left_out, is_of_visible_runs, lacks_expired_runs }
    }
}

pub(super) fn profiles_for<'a>(db: &'a Connection, question: &Question) -> Result<Profiles<'a>> {
    let profiles = Profiles::new(db)?;
    Ok(if question.has_custom_columns() { profiles.with_custom_columns() } else { profiles })
}
