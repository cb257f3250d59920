//! Chooses and orders runs at one moment, so that they can then be read a few at a time.

mod cells;
pub(super) mod filter;
#[cfg(test)]
mod tests;

use std::io::{BufWriter, Read, Seek, Write};

use anyhow::{Result, ensure};
use jiff::tz::TimeZone;
use rusqlite::Connection;
use rusqlite::types::ValueRef;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tempfile::SpooledTempFile;

pub use self::cells::{Cell, RecordFields};
pub use self::filter::{Filter, Nodes, When};
use super::runs::{Reader, Which};
use super::{BadRequest, Unit, units, units_by_row};
use crate::access::Viewer;
use crate::accounting::Millis;
use crate::store::Select;

/// More ids than these go to a temporary file.
const IDS_IN_MEMORY: usize = 1 << 14;
/// Figures are worked out as they are read, so to sort by one means to read every run.
const SORTED_BY_FIGURE: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum SortKey {
    /// By cluster, and then by id as text.
    Uuid,
    /// A run without an end counts as the latest.
    EndedAt,
    StartedAt,
    Elapsed,
    Name,
    Username,
    Project,
    State,
    Nodes,
    Cpus,
    Gpus,
    Energy,
    Emissions,
    Cost,
}

enum Sorted {
    BySql(&'static str),
    ByFigure(fn(&Unit) -> Option<f64>),
}

impl SortKey {
    fn how(self) -> Sorted {
        Sorted::BySql(match self {
            Self::Uuid => "(SELECT name FROM clusters WHERE id = cluster) || ' ' || job_id",
            Self::EndedAt => "ended",
            Self::StartedAt => "started",
            Self::Elapsed => {
                "coalesce(ended, (SELECT read_until FROM clusters WHERE id = cluster), started)
                    - started - suspended_ms"
            }
            Self::Name => "name",
            Self::Username => "(SELECT text FROM names WHERE id = user)",
            Self::Project => "(SELECT text FROM names WHERE id = project)",
            Self::State => "(SELECT text FROM names WHERE id = state)",
            Self::Nodes => "nodes",
            Self::Cpus => "cpus",
            Self::Gpus => "gpus",
            Self::Energy => return Sorted::ByFigure(Unit::energy_kwh),
            Self::Emissions => return Sorted::ByFigure(|unit| unit.emissions_gms),
            Self::Cost => return Sorted::ByFigure(|unit| unit.metric("total_cost", "electricity")),
        })
    }
}

/// A run's place in an order: its sort key, and its row's id, which breaks ties.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Position(Value, i64);

pub struct Paging {
    pub key: SortKey,
    pub is_descending: bool,
    /// The last run of the page before.
    pub after: Option<Position>,
    pub limit: Option<usize>,
}

/// The runs of one page, in order.
pub struct Listing {
    ids: SpooledTempFile,
    /// How many have yet to be taken.
    pub left: usize,
    /// Where the next page begins, if there is one.
    pub next: Option<Position>,
}

/// Some of a [`Listing`]'s runs.
pub struct Portion(Vec<i64>);

impl Listing {
    pub fn new(db: &Connection, viewer: &Viewer, filter: &Filter, paging: &Paging) -> Result<Self> {
        let _snapshot = db.unchecked_transaction()?;
        let mut ids = BufWriter::new(SpooledTempFile::new(IDS_IN_MEMORY * size_of::<i64>()));
        let (mut left, mut last, mut next) = (0, None, None);
        let mut take = |id: i64, key: &dyn Fn() -> Value| {
            if Some(left) == paging.limit {
                next = next.take().or(last.take());
                return Ok(());
            }
            left += 1;
            last = (Some(left) == paging.limit).then(|| Position(key(), id));
            Ok(ids.write_all(&id.to_ne_bytes())?)
        };
        match paging.key.how() {
            Sorted::BySql(key) => by_sql(db, viewer, filter, paging, key, &mut take)?,
            Sorted::ByFigure(figure) => by_figure(db, viewer, filter, paging, figure, &mut take)?,
        }
        if filter.nodes.is_some() {
            // Its statement holds every fitting list of nodes, which can be megabytes.
            db.flush_prepared_statement_cache();
        }
        let mut ids = ids.into_inner().map_err(|error| error.into_error())?;
        ids.rewind()?;
        Ok(Self { ids, left, next })
    }

    /// Up to `count` more runs.
    pub fn take(&mut self, count: usize) -> Result<Portion> {
        let count = count.min(self.left);
        self.left -= count;
        let mut bytes = vec![0; count * size_of::<i64>()];
        self.ids.read_exact(&mut bytes)?;
        Ok(Portion(bytes.as_chunks().0.iter().copied().map(i64::from_ne_bytes).collect()))
    }
}

impl Portion {
    /// Fails if a run has since been deleted or hidden. Without figures, a unit is its record.
    pub fn read(
        &self,
        db: &Connection,
        viewer: &Viewer,
        zone: &TimeZone,
        with_figures: bool,
        mut take: impl FnMut(Unit) -> Result<()>,
    ) -> Result<()> {
        let _snapshot = db.unchecked_transaction()?;
        let sql = format!(
            "SELECT count(*) FROM (SELECT value AS wanted FROM json_each(?))
             CROSS JOIN enhanced_runs ON id = wanted WHERE {}",
            viewer.runs(db)?
        );
        let visible =
            db.first(&sql, [serde_json::to_string(&self.0)?], |row| row.get::<_, u32>(0))?;
        self.ensure_whole(visible.unwrap_or(0) as usize)?;
        if with_figures {
            return units::each(db, &self.0, zone, take);
        }
        let mut reader = Reader::with_details(db)?;
        reader.each(Which::Listed(&self.0), |_, run| take(units::described(&run, zone)))
    }

    /// Like [`Self::read`], but gives only each run's `fields`, with their places.
    pub fn read_fields(
        &self,
        db: &Connection,
        viewer: &Viewer,
        zone: &TimeZone,
        fields: &RecordFields,
        take: impl FnMut(usize, Option<Cell>) -> Result<()>,
    ) -> Result<()> {
        let _snapshot = db.unchecked_transaction()?;
        self.ensure_whole(fields.read(db, viewer, &self.0, zone, take)?)
    }

    fn ensure_whole(&self, found: usize) -> Result<()> {
        ensure!(found == self.0.len(), "a run was deleted or hidden while it was being listed");
        Ok(())
    }
}

/// Is given each run's id and a way to its key, in order, until one past the limit at least.
type Take<'a> = &'a mut dyn FnMut(i64, &dyn Fn() -> Value) -> Result<()>;

fn by_sql(
    db: &Connection,
    viewer: &Viewer,
    filter: &Filter,
    paging: &Paging,
    key: &str,
    take: Take,
) -> Result<()> {
    let (direction, beyond) = if paging.is_descending { ("DESC", "<") } else { ("ASC", ">") };
    let (mut ends, is_by_end) = (filter.ends(), paging.key == SortKey::EndedAt);
    // The index then starts at the cursor, however deep that is.
    match paging.after.as_ref().and_then(|after| after.0.as_i64()).filter(|_| is_by_end) {
        Some(end) if paging.is_descending => ends.end = ends.end.min(end),
        Some(end) => ends.start = ends.start.max(end),
        None => {}
    }
    let chosen = filter.condition(db, viewer)?;
    let rows = |columns: &str, key: &str, when: &str| {
        format!(
            "SELECT {columns} FROM enhanced_runs WHERE {chosen} AND {when}
                AND (?2 IS NULL OR (+({key}), +id) {beyond} (?2 ->> 0, ?2 ->> 1))"
        )
    };
    let part = |key: &str, when: &str| rows(&format!("{key}, id"), key, when);
    let (users, ended) = (filter.project_users(db, viewer)?, "ended BETWEEN ?3 AND ?4");
    let of_users = |when: &str| match &users {
        Some(users) => format!("{when} AND scheduler_user IN ({users})"),
        None => when.to_owned(),
    };
    let mut sql = match &users {
        // The page is among its users' own pages, each of which ends early in their index.
        Some(users) if is_by_end && paging.limit.is_some() => format!(
            "SELECT ended, id FROM (SELECT value AS member FROM json_each('[{users}]'))
             CROSS JOIN runs ON id IN ({} ORDER BY ended {direction}, id {direction} LIMIT ?5)",
            rows("id", key, &format!("{ended} AND scheduler_user = member")),
        ),
        _ => part(key, &of_users(ended)),
    };
    if filter.includes_running() {
        let latest = Millis::MAX.to_string();
        sql = format!(
            "{sql} UNION ALL {}",
            part(if is_by_end { &latest } else { key }, &of_users("ended IS NULL"))
        );
    }
    let sql = format!("{sql} ORDER BY 1 {direction}, 2 {direction} LIMIT ?5");
    let after = paging.after.as_ref().map(|after| json!(after).to_string());
    let limit = paging.limit.map_or(Ok(-1), |limit| i64::try_from(limit + 1))?;
    db.each(&sql, (filter.ids_as_json(), after, ends.start, ends.end, limit), |row| {
        let key = row.get_ref(0)?;
        take(row.get(1)?, &|| match key {
            ValueRef::Text(text) => String::from_utf8_lossy(text).into(),
            _ => key.as_i64().ok().into(),
        })
    })
}

/// A run that lacks the figure counts as the lowest.
fn by_figure(
    db: &Connection,
    viewer: &Viewer,
    filter: &Filter,
    paging: &Paging,
    figure: fn(&Unit) -> Option<f64>,
    take: Take,
) -> Result<()> {
    let (mut ids, limit) = (Vec::new(), Some(SORTED_BY_FIGURE));
    let all = Paging { key: SortKey::EndedAt, is_descending: false, after: None, limit };
    by_sql(db, viewer, filter, &all, "ended", &mut |id, _| {
        ids.push(id);
        Ok(())
    })?;
    ensure!(
        ids.len() <= SORTED_BY_FIGURE,
        BadRequest(format!("at most {SORTED_BY_FIGURE} runs are sorted by a figure: choose fewer"))
    );
    let mut figures = Vec::with_capacity(ids.len());
    units_by_row(db, ids.iter().copied(), |unit| figures.push(figure(&unit).unwrap_or(f64::MIN)))?;
    let mut runs = Vec::from_iter(figures.into_iter().zip(ids));
    let order = |a: &(f64, i64), b: &(f64, i64)| {
        let ascending = a.0.total_cmp(&b.0).then(a.1.cmp(&b.1));
        if paging.is_descending { ascending.reverse() } else { ascending }
    };
    if let Some(Position(key, id)) = &paging.after {
        runs.retain(|run| order(run, &(key.as_f64().unwrap_or(f64::MIN), *id)).is_gt());
    }
    runs.sort_by(order);
    runs.into_iter().try_for_each(|(figure, id)| take(id, &|| figure.into()))
}
