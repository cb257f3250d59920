//! The figures of a Grid Engine job while its epilog runs, which is before the accounting file has it.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use joulebook_common::hostlist::Hostlist;
use joulebook_common::manager::Manager;
use joulebook_common::source::Component;
use joulebook_exporter::node::Snapshot;
use rusqlite::Connection;

use super::Receipts;
use super::node_series::{self, NodeSeries};
use super::sighted::Sighted;
use crate::accounting::join::{Join, Sighting, TOLERANCE, join};
use crate::accounting::{
    Counter, LedgerKey, MINUTE, Millis, SeriesKey, SeriesReading, Slot, Window, timestamp,
};
use crate::config::Cluster;
use crate::queries::runs::{LAUNCH_SLACK, Reader};
use crate::queries::units::Builder;
use crate::queries::{BadRequest, Unit};
use crate::sources::gridengine;
use crate::sources::{Allocation, Run};
use crate::store::cursors::ClusterCursor;
use crate::tsdb::Trace;

/// The engine is asked for what the books lack in about so many steps.
const STEPS: i64 = 60;

/// What an epilog knows of its job.
#[derive(Clone, Debug)]
pub struct Unlogged {
    pub job: String,
    /// The one on which the epilog runs.
    pub host: String,
    pub hosts: u32,
    /// Without it, the job's latest series on `host` tells.
    pub start: Option<Millis>,
    /// From that host's exporter. The engine is up to a scrape behind it.
    pub snapshot: Option<Snapshot>,
}

/// The ids that a job's series may carry.
pub fn series_ids(job: &str) -> Vec<String> {
    std::iter::once(job.to_owned()).chain(gridengine::alias(job)).collect()
}

impl Receipts {
    /// `None` if no node has counted for the job. It checks no right, and stores nothing.
    pub async fn of_unlogged(&self, cluster: Option<&str>, told: Unlogged) -> Result<Option<Unit>> {
        let (cluster, now) =
            (self.grid_engine(cluster)?.clone(), Timestamp::now().as_millisecond());
        let Some((books, booked_until)) = self.books(&cluster, now).await? else { return Ok(None) };
        let unbooked = (booked_until - Slot::LENGTH).max(told.start.unwrap_or(0) - MINUTE).min(now);
        let (window, mut traces) = (Window { start: unbooked, end: now }, Vec::new());
        if !told.is_all_in_the_snapshot() {
            let run = told.sighted(now, now, &cluster, &books);
            for updater in &cluster.updaters {
                let step = MINUTE.max(window.length() / STEPS);
                traces.extend(self.trace(updater, &run, window, step).await?);
            }
        }
        traces.retain(|trace| trace.key.manager == Manager::Gridengine);
        if let Some(snapshot) = &told.snapshot {
            let is_possible =
                snapshot.started <= snapshot.until && snapshot.until < now + TOLERANCE;
            ensure!(
                is_possible && snapshot.started > 0,
                BadRequest("the node's clock is wrong".into())
            );
            traces.push(trace_of(snapshot));
        }
        self.readers.read(move |db| told.figures(db, &traces, now, &cluster, &books)).await
    }

    fn grid_engine(&self, wanted: Option<&str>) -> Result<&Cluster> {
        let mut fitting = self.clusters.iter().filter(|cluster| {
            cluster.manager_name == Manager::Gridengine.name()
                && wanted.is_none_or(|id| cluster.id == id)
        });
        let only = fitting.next().filter(|_| fitting.next().is_none());
        only.context(BadRequest("`cluster_id` must name one of the gridengine clusters".into()))
    }
}

impl Unlogged {
    /// So the epilogs of a large array cost the engine nothing.
    fn is_all_in_the_snapshot(&self) -> bool {
        let begins = self.snapshot.as_ref().zip(self.start);
        self.hosts <= 1 && begins.is_some_and(|(own, start)| own.started <= start + LAUNCH_SLACK)
    }

    fn sighted(
        &self,
        start: Millis,
        end: Millis,
        cluster: &Cluster,
        books: &ClusterCursor,
    ) -> Sighted {
        let run = Run {
            id: self.job.clone(),
            alias: gridengine::alias(&self.job),
            start: timestamp(start),
            end: Some(timestamp(end)),
            nodes: Hostlist::new(&self.host),
            // It has a slot on each host, which is all that the join needs to know.
            allocation: Allocation { nodes: 1, cpus: self.hosts, ..Allocation::default() },
            ..Run::default()
        };
        Sighted::reported(&run, cluster, books, end)
    }

    fn figures(
        &self,
        db: &Connection,
        traces: &[Trace],
        now: Millis,
        cluster: &Cluster,
        books: &ClusterCursor,
    ) -> Result<Option<Unit>> {
        let _snapshot = db.unchecked_transaction()?;
        let mut nodes = node_series::of_jobs(db, &series_ids(&self.job), books.id)?;
        for trace in traces {
            node_series::bring_up_to(&mut nodes, trace, books.since);
        }
        let host = Hostlist::new(&self.host);
        let here = nodes.iter().filter(|node| host.contains(&node.ledger.hostname));
        let Some(start) = self.start.or(here.map(|node| node.series.started).max()) else {
            return Ok(None);
        };
        let end = self.snapshot.as_ref().map_or(now, |snapshot| snapshot.until).max(start);
        let sighted = self.sighted(start, end, cluster, books);
        let run = [sighted.candidate()];
        nodes.retain(|NodeSeries { series, ledger, .. }| {
            let time = Window { start: series.started, end: series.read_until };
            let sighting = Sighting { node: &ledger.hostname, manager_cluster: "", time };
            // An earlier try at a job that is run again has no record yet to claim its series.
            time.end > start && matches!(join(sighting, &run), Join::Run(_))
        });
        let mut reader = Reader::new(db)?;
        reader.factors.site = sighted.site;
        let run = reader.work_out(sighted.record, node_series::counted(&nodes, Some(end)))?;
        let mut unit = Builder::new(db, &TimeZone::UTC)?.unit(&mut reader, &run)?;
        let seen = unit.allocation.nodes.max(1);
        let share = f64::from(seen) / f64::from(seen.max(self.hosts));
        (unit.coverage, unit.measured_coverage) =
            (unit.coverage * share, unit.measured_coverage * share);
        unit.settled = false;
        Ok(unit.basis.is_some().then_some(unit))
    }
}

fn trace_of(Snapshot { node, epoch, uuid, started, until, spent }: &Snapshot) -> Trace {
    let mut reading = SeriesReading { ended: Some(*until), ..SeriesReading::default() };
    for spent in spent {
        reading.counters.add(Counter::Energy(spent.source), (spent.energy.0 / 1000).cast_signed());
        if spent.source.component() == Component::Host {
            let time = spent.time.as_millis().try_into().unwrap_or(0);
            reading.counters.add(Counter::Accounted(spent.source), time);
        }
    }
    let (hostname, manager_cluster) =
        (node.hostname.clone(), node.cluster.clone().unwrap_or_default());
    let (job_id, manager) = (uuid.clone(), Manager::Gridengine);
    Trace {
        ledger: LedgerKey { hostname, manager_cluster, epoch: *epoch },
        key: SeriesKey { started: *started, job_id, manager, cgroup_host: String::new() },
        readings: vec![(*until, reading)],
        recorded: <_>::default(),
    }
}
