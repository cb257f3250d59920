//! Reads runs' records and series with one statement, which has a row for each day of each series.

use std::ops::RangeInclusive;
use std::sync::Arc;

use anyhow::{Context, Result};
use rusqlite::types::{FromSql, Value};
use rusqlite::{Connection, Row, params_from_iter};

use super::record::Enhanced;
use super::{Books, Counted, Details, Names, Reader, Record};
use crate::accounting::{Counter, Held, Millis, Slot, SlotEnergy, Window};
use crate::enhancers::Supplied;
use crate::rollups::Map;
use crate::store::series::{self, Series};
use crate::store::{Packed, Select, enhanced, imported};
use crate::tariffs::{Currency, Subject};

/// Kinds of run whose fields are kept at hand.
const CACHED_SUBJECTS: usize = 16_384;

/// The finished runs that may have been alive from `?1` to `?2`. The number is that of `long_runs`.
pub const ALIVE: &str = "SELECT id FROM runs WHERE ended >= ?1 AND ended < ?2 + 43200000
    UNION ALL SELECT id FROM runs INDEXED BY long_runs
    WHERE ended >= ?2 + 43200000 AND ended - started > 43200000 AND started < ?2";

/// Where the columns that [`add_series`] and [`Rows::record`] read begin.
const FIRST_OF_SERIES: usize = 4;
const FIRST_OF_RECORD: usize = FIRST_OF_SERIES + 13;

#[derive(Clone)]
pub enum Which<'a> {
    /// Those of these rows that are there, in this order.
    Listed(&'a [i64]),
    /// The same, but they may lack the slots outside the period.
    ListedWithin(&'a [i64], Window),
    /// Those of a cluster among these rows that count in the period, in order.
    Counting(RangeInclusive<i64>, i64, Window),
}

impl Which<'_> {
    /// The condition of [`Self::Counting`] on `runs`. Its parameters are [`Self::values`].
    pub const COUNTING: &'static str = "runs.id BETWEEN ?1 AND ?2 AND +cluster = ?3
        AND runs.started < ?5 AND (coalesce(runs.ended, ?5) > ?4 OR runs.started >= ?4)";

    pub fn values(&self) -> Vec<Value> {
        let json = |ids| Value::from(format!("{ids:?}"));
        match *self {
            Self::Listed(ids) => vec![json(ids)],
            Self::ListedWithin(ids, Window { start, end }) => {
                let [first, last] = [start, end].map(|time| Slot::containing(time).day());
                [json(ids)].into_iter().chain([start, end, first, last].map(Value::from)).collect()
            }
            Self::Counting(ref ids, cluster, period) => {
                [*ids.start(), *ids.end(), cluster, period.start, period.end]
                    .map(Value::from)
                    .into()
            }
        }
    }
}

pub(super) struct Rows<'a> {
    names: Names<'a>,
    /// With how far each one's scheduler has been read.
    clusters: Map<i64, (Arc<Books>, Option<Millis>)>,
    subjects: Map<(i64, [u32; 6]), Arc<Subject>>,
    // A column costs even where it is null, so only those that can matter are read.
    has_aliases: bool,
    has_imports: bool,
    pub has_enhancers: bool,
    pub has_details: bool,
}

/// A run whose rows are being read, and the last of its series.
struct Unfinished(Record, Counted, Option<i64>);

pub(super) fn each<'a>(
    reader: &mut Reader<'a>,
    which: Which,
    mut take: impl FnMut(&mut Reader<'a>, Record, Counted) -> Result<()>,
) -> Result<()> {
    let mut finish = |reader: &mut Reader<'a>, Unfinished(record, mut counted, _)| {
        let has_energy = || counted.counters.sum(|of| matches!(of, Counter::Energy(_))) > Some(0);
        if matches!(which, Which::ListedWithin(_, period) if record.start < period.start)
            && counted.slots.is_empty()
            && has_energy()
        {
            // It stands for the slots that were not read.
            counted.slots.insert(Slot::containing(record.start), SlotEnergy::default());
        }
        take(reader, record, counted)
    };
    let (db, sql, mut current) = (reader.db, reader.rows.sql(&which), None::<Unfinished>);
    db.each(&sql, params_from_iter(which.values()), |row| {
        let (id, series) = (row.get(0)?, row.get(1)?);
        if let Some(last) = current.take_if(|run| run.0.id != id) {
            finish(reader, last)?;
        }
        let Unfinished(record, counted, last_series) = match &mut current {
            Some(run) => run,
            none => none.insert(Unfinished(reader.rows.record(id, row)?, <_>::default(), None)),
        };
        if std::mem::replace(last_series, series) != series {
            add_series(counted, row, record.end)?;
        }
        if let Some(day) = row.get(2)? {
            series::unpack_day(day, row.get(3)?, |slot, energy| {
                *counted.slots.entry(slot).or_default() += energy;
            });
        }
        Ok(())
    })?;
    current.map_or(Ok(()), |last| finish(reader, last))
}

fn add_series(counted: &mut Counted, row: &Row, run_end: Option<Millis>) -> Result<()> {
    let hostname = row.get_ref(FIRST_OF_SERIES)?.as_str()?;
    let mut columns = Columns(row, FIRST_OF_SERIES + 1);
    let node_read = Window { start: columns.get()?, end: columns.get()? };
    let started = columns.get()?;
    let series = Series {
        started,
        read_until: started + columns.get::<Millis>()?,
        ended: columns.get()?,
        gap: columns.get()?,
        cgroup_host: columns.get()?,
        peak_memory_bytes: columns.get()?,
        counters: columns.get::<Packed<_>>()?.0,
        ..Series::default()
    };
    let used = [columns.get()?, columns.get()?, columns.get()?];
    counted.add(&series, used, (hostname, node_read), run_end);
    Ok(())
}

impl<'a> Rows<'a> {
    pub fn new(db: &'a Connection) -> Result<Self> {
        let clusters =
            db.all("SELECT id, name, manager, since, read_until FROM clusters", [], |row| {
                let (id, name, manager, since, known_until) = row.try_into()?;
                Ok((id, (Arc::new(Books { id, name, manager, since }), known_until)))
            })?;
        Ok(Self {
            names: Names::new(db),
            clusters: clusters.into_iter().collect(),
            subjects: Map::default(),
            has_aliases: db
                .first("SELECT 1 FROM runs WHERE alias IS NOT NULL", [], |_| Ok(()))?
                .is_some(),
            has_imports: imported::is_in_use(db)?,
            has_enhancers: enhanced::is_in_use(db)?,
            has_details: false,
        })
    }

    /// Its columns are in the order that they are read in.
    fn sql(&self, which: &Which) -> String {
        let changeable = |names: &[&str]| {
            let column = |name| match self.has_enhancers {
                true => format!(", coalesce(enhanced.{name}, runs.{name})"),
                false => format!(", runs.{name}"),
            };
            String::from_iter(names.iter().map(column))
        };
        let mut columns =
            changeable(&["project", "partition", "qos", "gpu_type", "reservation", "state"]);
        let mut joins = String::new();
        if self.has_imports {
            columns += ", seen_from, seen_until";
            joins += " LEFT JOIN imported ON imported.run = runs.id";
        }
        if self.has_enhancers {
            columns += ", runs.id IN (SELECT run FROM enhancer_queue),
                energy_mj, energy_source, energy_coverage, cost, currency";
            joins += " LEFT JOIN enhanced ON enhanced.run = runs.id";
        }
        if self.has_details {
            columns +=
                ", runs.job_id, display_id, uid, gid, runs.started - queued_ms, time_limit_s,
                billing, exit_code";
            columns += &changeable(&["user", "user_group", "name", "workdir"]);
        }
        // For a list, SQLite builds a table at each run.
        let job_ids = if self.has_aliases { "IN (runs.job_id, alias)" } else { "= runs.job_id" };
        let listed = "json_each(?1) AS listed CROSS JOIN runs ON runs.id = listed.value";
        let (runs, days, condition) = match which {
            Which::Listed(_) => (listed, "", "1"),
            // What lies outside a run's time counts in its first or last slot.
            Which::ListedWithin(..) => (
                listed,
                "AND day >= iif(runs.started < ?2, ?4, -1 << 62) AND day <= iif(coalesce(runs.ended,
                    (SELECT read_until FROM clusters WHERE id = runs.cluster)) > ?3, ?5, 1 << 62)",
                "1",
            ),
            Which::Counting(..) => ("runs", "", Which::COUNTING),
        };
        format!(
            "SELECT runs.id, series.id, day, slots,
                hostname, since, read_until, series.started, read_ms, series.ended, gap_ms,
                cgroup_host, peak_memory_bytes, sources, cpu_ms, memory_kib_s, gpu_busy_ms,
                cluster, runs.started, runs.ended, suspended_ms, nodes, cpus, gpus, memory_bytes,
                allocations, node_list, scheduler_mj, scheduler_source {columns}
             FROM {runs} LEFT JOIN resizes ON resizes.run = runs.id {joins}
             LEFT JOIN series ON series.job_id {job_ids} AND series.run = runs.id
             LEFT JOIN ledgers ON ledgers.id = ledger
             LEFT JOIN series_days ON series_days.series = series.id {days}
             WHERE {condition}"
        )
    }

    fn record(&mut self, id: i64, row: &Row) -> Result<Record> {
        let mut columns = Columns(row, FIRST_OF_RECORD);
        let cluster = self.clusters.get(&columns.get::<i64>()?);
        let (books, known_until) = cluster.context("a cluster is gone")?.clone();
        Ok(Record {
            id,
            known_until,
            start: columns.get()?,
            end: columns.get()?,
            suspended: columns.get()?,
            held: Held {
                nodes: columns.get()?,
                cpus: columns.get()?,
                gpus: columns.get()?,
                memory_bytes: columns.get::<Option<i64>>()?.filter(|&bytes| bytes > 0),
                ..Held::default()
            },
            resizes: columns.get::<Option<Packed<_>>>()?.map(|it| it.0).unwrap_or_default(),
            nodes: columns.get()?,
            reported_energy: match (columns.get()?, columns.get()?) {
                (Some(energy), source) => Some((energy, self.names.get(source)?.parse().ok())),
                (None, _) => None,
            },
            subject: self.subject(&books, &mut columns)?,
            imported: match self.has_imports {
                true => Option::zip(columns.get()?, columns.get()?)
                    .map(|(start, end)| Window { start, end }),
                false => None,
            },
            enhanced: if self.has_enhancers {
                self.enhanced(&mut columns)?
            } else {
                <_>::default()
            },
            details: if self.has_details { self.details(&mut columns)? } else { <_>::default() },
            books,
        })
    }

    fn subject(&mut self, books: &Books, columns: &mut Columns) -> Result<Arc<Subject>> {
        let mut key = (books.id, [0; 6]);
        for id in &mut key.1 {
            *id = columns.get()?;
        }
        if let Some(known) = self.subjects.get(&key) {
            return Ok(known.clone());
        }
        if self.subjects.len() >= CACHED_SUBJECTS {
            self.subjects.clear();
        }
        let mut fields: [String; 7] = Default::default();
        fields[0].clone_from(&books.name);
        for (field, id) in fields[1..].iter_mut().zip(key.1) {
            *field = self.text(id)?;
        }
        Ok(self.subjects.entry(key).or_insert(Arc::new(Subject::new(fields))).clone())
    }

    fn enhanced(&mut self, columns: &mut Columns) -> Result<Enhanced> {
        Ok(Enhanced {
            is_queued: columns.get()?,
            energy: match (columns.get()?, columns.get()?, columns.get()?) {
                (Some(amount), Some(source), Some(coverage)) => {
                    Some(Supplied { amount, source: self.names.get(source)?.parse()?, coverage })
                }
                _ => None,
            },
            cost: match (columns.get()?, columns.get()?) {
                (Some(cost), Some(code)) => Some((cost, Currency::new(&self.names.get(code)?))),
                _ => None,
            },
        })
    }

    fn details(&mut self, columns: &mut Columns) -> Result<Details> {
        Ok(Details {
            job_id: columns.get()?,
            display_id: columns.get()?,
            uid: columns.get()?,
            gid: columns.get()?,
            submitted: columns.get()?,
            time_limit_seconds: columns.get()?,
            billing: columns.get()?,
            exit_code: self.text(columns.get()?)?,
            user: self.text(columns.get()?)?,
            group: self.text(columns.get()?)?,
            name: columns.get()?,
            workdir: columns.get()?,
        })
    }

    fn text(&mut self, id: u32) -> Result<String> {
        Ok(String::from(&*self.names.get(id)?))
    }
}

/// A row, and the next of its columns.
struct Columns<'a>(&'a Row<'a>, usize);

impl Columns<'_> {
    fn get<T: FromSql>(&mut self) -> rusqlite::Result<T> {
        self.1 += 1;
        self.0.get(self.1 - 1)
    }
}
