//! The groups and the runs that used, or wasted, the most.

use std::mem::take;

use anyhow::{Result, ensure};
use rusqlite::Connection;

use super::gather::{Gathered, profiles_for};
use super::row::name_run;
use super::sieve::Sieve;
use super::tally::Cell;
use super::{Question, Report, Row, ceilings};
use crate::access::Viewer;
use crate::queries::BadRequest;
use crate::queries::profiles::Chosen;
use crate::queries::runs::Reader;

/// Until so many runs are ranked, each is worked out.
const COUNTED_EXACTLY: usize = 1000;
/// Runs that are worked out together.
const BATCH: usize = 256;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    clap::ValueEnum,
    strum::EnumString,
    strum::Display,
    strum::VariantNames,
)]
#[strum(serialize_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum Rank {
    Energy,
    #[value(aliases = ["co2", "co2e"])]
    Emissions,
    /// Of electricity.
    Cost,
    /// By the tariff.
    Charge,
    #[value(alias = "cpu-hours")]
    CpuHours,
    #[value(alias = "gpu-hours")]
    GpuHours,
    /// The energy held by idle cores and GPUs.
    Waste,
}

impl Rank {
    pub fn of(self, row: &Row) -> Option<f64> {
        match self {
            Self::Energy => row.energy_kwh,
            Self::Emissions => row.emissions_gms,
            Self::Cost => row.electricity_cost,
            Self::Charge => row.tariff_cost,
            Self::CpuHours => Some(row.cpu_hours),
            Self::GpuHours => Some(row.gpu_hours),
            Self::Waste => row.wasted_kwh,
        }
    }
}

/// The groups of `question.by` with the most of a figure. One that has none of it is not ranked.
pub fn top(
    db: &Connection,
    viewer: &Viewer,
    question: &Question,
    rank: Rank,
    limit: usize,
) -> Result<Report> {
    let _snapshot = db.unchecked_transaction()?;
    let question = Question { step: None, ..question.clone() };
    let (gathered, mut ranking) = (Gathered::of(db, viewer, &question)?, Ranking::new(rank, limit));
    for (place, (_, rows)) in (0..).zip(gathered.rows(&question)) {
        ranking.offer(place, rows)?;
    }
    let (best, left_out) = ranking.finish();
    Ok(gathered.report(best.flat_map(|(_, rows)| rows).collect(), left_out))
}

/// The runs with the most of a figure inside the period, of those that the viewer may see.
///
/// Most runs are too small to be worked out. They count as left out, though some may have none of
/// the figure.
pub fn top_jobs(
    db: &Connection,
    viewer: &Viewer,
    question: &Question,
    rank: Rank,
    limit: usize,
) -> Result<Report> {
    let _snapshot = db.unchecked_transaction()?;
    let question = &Question { is_by_run: true, ..question.clone() };
    let (sieve, period) = (Sieve::new(db, viewer, question)?, question.period.in_whole_slots());
    let (mut profiles, mut ranking) = (profiles_for(db, question)?, Ranking::new(rank, limit));
    let mut work_out = |runs: Vec<i64>, ranking: &mut Ranking| {
        profiles.each(
            Chosen::Listed(&runs),
            period,
            |_| true,
            |run, measures| {
                if question.admits_custom(&run.custom) != Some(true) {
                    return Ok(());
                }
                let mut cell = Cell::default();
                cell.add(run.key.energy, |sums| run.add_to(sums, period, true));
                ranking.offer(run.id, Row::default().with_figures(&cell, measures))
            },
        )
    };
    // Only a run that is worked out is known to pass a filter of custom columns.
    let (can_pass_over, mut batch) = (!question.has_custom_columns(), Vec::new());
    ceilings::each(db, &sieve, period, rank, |run, ceiling| {
        if can_pass_over && ranking.ranked >= COUNTED_EXACTLY && ceiling < ranking.bar {
            ranking.ranked += 1;
            return Ok(());
        }
        batch.push(run);
        if batch.len() < BATCH { Ok(()) } else { work_out(take(&mut batch), &mut ranking) }
    })?;
    work_out(batch, &mut ranking)?;

    let ((best, left_out), mut rows) = (ranking.finish(), Vec::new());
    let mut reader = Reader::with_details(db)?;
    for (run, mut own) in best {
        name_run(&mut reader, run, &mut own)?;
        rows.append(&mut own);
    }
    Ok(Report {
        period,
        rows,
        left_out,
        is_of_visible_runs: sieve.is_of_visible_runs,
        lacks_expired_runs: sieve.has_expired_runs(db, period)?,
    })
}

/// Keeps the best of the candidates that it is offered. Of equals, the lower number is the better.
struct Ranking {
    rank: Rank,
    limit: usize,
    /// Each with its figure and its number.
    best: Vec<(f64, i64, Vec<Row>)>,
    /// No candidate with a lower figure is among the best.
    bar: f64,
    ranked: usize,
    /// That of the first cost or charge.
    currency: Option<Option<String>>,
}

impl Ranking {
    fn new(rank: Rank, limit: usize) -> Self {
        Self { rank, limit, best: Vec::new(), bar: f64::NEG_INFINITY, ranked: 0, currency: None }
    }

    /// `rows` are one candidate's, one for each currency.
    fn offer(&mut self, number: i64, rows: Vec<Row>) -> Result<()> {
        let mut found = None;
        for row in &rows {
            let Some(figure) = self.rank.of(row).filter(|figure| *figure != 0.0) else { continue };
            found = Some(figure);
            if matches!(self.rank, Rank::Cost | Rank::Charge) {
                ensure!(
                    *self.currency.get_or_insert_with(|| row.currency.clone()) == row.currency,
                    BadRequest(
                        "these costs are in several currencies: choose clusters with one".into()
                    )
                );
            }
        }
        self.ranked += usize::from(found.is_some());
        self.best.extend(found.filter(|&it| it >= self.bar).map(|figure| (figure, number, rows)));
        if self.best.len() > self.limit.saturating_add(self.limit / 4) {
            self.trim();
            self.bar = self.best.last().map_or(self.bar, |last| last.0);
        }
        Ok(())
    }

    fn trim(&mut self) {
        self.best.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));
        self.best.truncate(self.limit);
    }

    /// With how many are left out.
    fn finish(mut self) -> (impl Iterator<Item = (i64, Vec<Row>)>, usize) {
        self.trim();
        let left_out = self.ranked - self.best.len();
        (self.best.into_iter().map(|(_, number, rows)| (number, rows)), left_out)
    }
}
