//! The one way from stored rows to a run's time, energy and use of what it held. Units, statements
//! and rollups all stand on a [`Run`], so they cannot disagree about it.
//!
//! `rows` reads a run's [`Record`] and what its series [`Counted`]. `energy` lets other figures
//! stand in where readings lack, and `factors` turns energy into emissions and cost.

mod basis;
mod counted;
mod energy;
mod factors;
mod names;
mod plain;
mod record;
mod rows;
mod samples;

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result};
use joulebook_common::hostlist::{Hostlist, short_name};
use rusqlite::Connection;

pub use self::basis::Basis;
pub use self::counted::{Counted, LAUNCH_SLACK, MeanHeld, RESOURCES};
use self::energy::{Energy, StandIns};
pub use self::factors::{Factors, Totals};
pub use self::names::Names;
pub use self::plain::jobs_to_enhance;
pub use self::record::{Books, Details, Record};
use self::rows::Rows;
pub use self::rows::{ALIVE, Which};
use self::samples::OwnEmissions;
use crate::accounting::{DAY, HOUR, Held, Millis, SCRAPE_GAP, Slot, SlotEnergy, Window};
use crate::pricing::NodeTypes;
use crate::store::sampled::{self, Sampled};
use crate::store::{Select, cursors, node_types};
use crate::tariffs::{Item, Rate, Usage};

/// How long after a run's end its last readings are awaited.
const AWAIT_READINGS: Millis = DAY;
/// How long a node must have been scraped without a running job before the job is a runaway.
const RUNAWAY_AFTER: Millis = HOUR;

/// Energy without PUE.
pub type Slots = BTreeMap<Slot, SlotEnergy>;

pub struct Run {
    pub record: Record,
    /// Its slots have moved to `energy`.
    pub counted: Counted,
    /// Up to the last news of a run that goes on.
    pub life: Window,
    /// The record's, with the nodes that only the readings tell of.
    pub held: Held,
    all_nodes: Option<String>,
    pub mean_held: MeanHeld,
    pub energy: Energy,
    /// The percentage that it used of each of [`RESOURCES`].
    pub used: [Option<f64>; 3],
    /// CEEMS's and operators' queries' figures, as far as they count.
    pub samples: Sampled,
    pub own_emissions: Option<OwnEmissions>,
    /// Whether it is over, and no more readings or enhancers are awaited.
    pub is_settled: bool,
    /// Whether it has not ended, and has had no reading for so long that it may be a runaway.
    pub is_silent: bool,
    pub is_runaway: bool,
}

impl Run {
    pub fn nodes(&self) -> &str {
        self.all_nodes.as_ref().unwrap_or(&self.record.nodes)
    }

    /// Without the time that it was suspended.
    pub fn elapsed(&self) -> Millis {
        (self.life.length() - self.record.suspended).max(0)
    }

    /// What it is billed by.
    pub fn usage(&self) -> Usage {
        let Self { record, energy, .. } = self;
        let emissions = if record.imported.is_some() {
            Item::ImportedEmissions
        } else {
            Item::SampledEmissions
        };
        let own_intensity = self.own_emissions.and_then(|own| own.grams_per_kwh);
        Usage {
            subject: record.subject.clone(),
            life: self.life,
            suspended: record.suspended,
            held: self.held,
            resizes: record.resizes.clone(),
            slots: energy.slots.iter().map(|(&slot, energy)| (slot, energy.total())).collect(),
            unmeasured: energy.basis.and_then(Basis::note),
            is_partial: energy.coverage.any < 1.0,
            own_intensity: own_intensity.map(|grams| (Rate::new(grams), emissions)),
            own_charge: record.enhanced.cost,
        }
    }
}

/// It keeps what many runs share, so it must not outlast the transaction that it was made in.
pub struct Reader<'a> {
    pub db: &'a Connection,
    pub factors: Factors<'a>,
    rows: Rows<'a>,
    /// By cluster. One that is absent has no engine.
    readings_until: Vec<(i64, Millis)>,
    has_samples: bool,
    /// When each node was last scraped, by short name in lower case. Read when first needed.
    scraped: Option<HashMap<String, Millis>>,
    /// By cluster and from when they hold. Read when first needed.
    node_types: Option<HashMap<i64, BTreeMap<Millis, NodeTypes>>>,
}

impl<'a> Reader<'a> {
    pub fn new(db: &'a Connection) -> Result<Self> {
        Ok(Self {
            db,
            factors: Factors::new(db),
            rows: Rows::new(db)?,
            readings_until: cursors::readings_until(db)?.into_iter().collect(),
            has_samples: db.first("SELECT 1 FROM sampled", [], |_| Ok(()))?.is_some(),
            scraped: None,
            node_types: None,
        })
    }

    /// One whose records have their [`Details`].
    pub fn with_details(db: &'a Connection) -> Result<Self> {
        let mut reader = Self::new(db)?;
        reader.rows.has_details = true;
        Ok(reader)
    }

    pub fn each(
        &mut self,
        which: Which,
        mut take: impl FnMut(&mut Self, Run) -> Result<()>,
    ) -> Result<()> {
        rows::each(self, which, |reader, record, counted| {
            let run = reader.work_out(record, counted)?;
            take(reader, run)
        })
    }

    pub fn one(&mut self, id: i64) -> Result<Run> {
        let mut found = None;
        self.each(Which::Listed(&[id]), |_, run| {
            found = Some(run);
            Ok(())
        })?;
        found.context("the run is gone")
    }

    pub fn work_out(&mut self, record: Record, mut counted: Counted) -> Result<Run> {
        let Record { id, start, mut held, suspended, .. } = record;
        let more = counted.with_unnamed_nodes(&record.books.manager, held.cpus, &record.nodes);
        held.nodes = more.as_ref().map_or(held.nodes, |(_, count)| *count);
        let all_nodes = more.map(|(nodes, _)| nodes);

        let last_seen = counted.read_until.unwrap_or(start).max(start);
        let is_silent =
            record.end.is_none() && record.known_until > Some(last_seen + RUNAWAY_AFTER);
        let nodes = all_nodes.as_ref().unwrap_or(&record.nodes);
        let is_runaway = is_silent && self.is_scraped_after(nodes, last_seen + RUNAWAY_AFTER)?;
        let end = match record.end {
            Some(end) => end.max(start),
            None if is_runaway => last_seen,
            None => record.known_until.unwrap_or(start).max(last_seen),
        };
        let life = Window { start, end };

        let readings_until =
            self.readings_until.iter().find(|of| of.0 == record.books.id).map(|of| of.1);
        let is_awaited = readings_until.is_some_and(|until| until < end + AWAIT_READINGS);
        let is_over = record.end.is_some() && (counted.is_final(held.nodes) || !is_awaited);
        // A running job misses nothing while it is as fresh as the readings are.
        let due = match readings_until {
            _ if record.end.is_some() => end,
            Some(until) if until > last_seen + SCRAPE_GAP => until.min(end),
            _ => last_seen,
        };
        let mean_held = MeanHeld::of(&record.resizes, held, life);
        let on_a_node = ((due - start) as f64 * mean_held.share_of_nodes) as Millis;
        let read = counted.coverage(held.nodes, on_a_node, record.end.is_some());

        let samples = if self.has_samples { sampled::of_run(self.db, id)? } else { Sampled::new() };
        // Time before the books began is not lost, and nor is a prolog's.
        let has_lost_readings =
            is_over && start >= record.books.since && !counted.is_complete(held.nodes);
        let stand_ins = StandIns { record: &record, samples: &samples, life, has_lost_readings };
        let energy = Energy::of(&mut counted, read, stand_ins, |slot| {
            self.factors.pue(record.books.id, slot)
        })?;
        let mut run = Run {
            used: counted.efficiency(mean_held, held.nodes, suspended),
            is_settled: is_over && !record.enhanced.is_queued,
            samples,
            own_emissions: None,
            record,
            counted,
            life,
            held,
            all_nodes,
            mean_held,
            energy,
            is_silent,
            is_runaway,
        };
        if !run.samples.is_empty() {
            samples::apply(self, &mut run, read.any)?;
        }
        Ok(run)
    }

    /// Its part of the carbon that making its nodes emitted.
    pub fn embodied_grams(&mut self, run: &Run) -> Result<Option<f64>> {
        let all = match &mut self.node_types {
            Some(all) => all,
            unread => unread.insert(node_types::by_cluster(self.db)?),
        };
        let (start, held) = (run.life.start, (run.mean_held.cpus, run.mean_held.gpus));
        let types = all.get(&run.record.books.id).and_then(|all| all.range(..=start).next_back());
        Ok(types.and_then(|(_, types)| types.grams(run.nodes(), held, start, run.elapsed())))
    }

    fn is_scraped_after(&mut self, nodes: &str, time: Millis) -> Result<bool> {
        let key = |name: &str| short_name(name).to_ascii_lowercase();
        if self.scraped.is_none() {
            let sql = "SELECT hostname, max(read_until) FROM ledgers GROUP BY hostname ORDER BY 2";
            let nodes =
                self.db.all(sql, [], |row| Ok((key(&row.get::<_, String>(0)?), row.get(1)?)))?;
            self.scraped = Some(nodes.into_iter().collect());
        }
        let last_scrape = |name: String| self.scraped.as_ref()?.get(&key(&name));
        Ok(Hostlist::new(nodes).names().filter_map(last_scrape).any(|&last| last > time))
    }
}
