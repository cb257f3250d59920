//! Asks the books, the scheduler and the engine about a job. No reader waits for the other two.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use tokio::sync::{Semaphore, oneshot};
use tracing::warn;

use super::sighted::Sighted;
use super::{NodeSample, Receipt, power};
use crate::access::{Readers, Viewer};
use crate::accounting::join::{Candidate, TOLERANCE};
use crate::accounting::{HOUR, Millis, SECOND, Slot, Window, timestamp};
use crate::config::{Cluster, Config, Updater};
use crate::queries::job_ids::runs_of;
use crate::queries::runs::Reader;
use crate::sources::{self, Run};
use crate::store::cursors::{self, ClusterCursor};
use crate::tsdb::{Client, Trace};

/// For one question to a scheduler or an engine, with the wait for its turn.
const DEADLINE: Duration = Duration::from_secs(8);
/// Questions to schedulers at once, and to engines.
const AT_ONCE: usize = 4;
/// Of a job that was requeued more often, the engine is asked about only the last runs.
const TRACED_RUNS: usize = 8;
/// A longer or wider run's power is shown by slot.
const FINE_UP_TO: (Millis, u32) = (12 * HOUR, 256);
const FINEST_STEP: Millis = 5 * SECOND;
/// Bounds of one run's time series: Prometheus's on steps, and ours on rows.
const MAX_STEPS: i64 = 10_000;
const MAX_SAMPLES: i64 = 100_000;

/// Clones share their turns.
#[derive(Clone)]
pub struct Receipts {
    pub(super) clusters: Arc<[Cluster]>,
    pub(super) readers: Readers,
    schedulers: Arc<Semaphore>,
    engines: Arc<Semaphore>,
}

/// How finely the engine is asked.
#[derive(Clone, Copy)]
enum Detail {
    Receipt,
    Every(Millis),
}

#[derive(Clone, Copy)]
struct Question<'a> {
    viewer: &'a Viewer,
    job: &'a str,
    detail: Detail,
    now: Millis,
}

impl Receipts {
    pub fn new(config: &Config, readers: Readers) -> Self {
        let [schedulers, engines] = [(); 2].map(|()| Arc::new(Semaphore::new(AT_ONCE)));
        Self { clusters: config.clusters.clone().into(), readers, schedulers, engines }
    }

    /// Each run of `job` that the viewer may see, in order of start.
    pub async fn of(
        &self,
        viewer: &Viewer,
        job: &str,
        cluster: Option<&str>,
        zone: &TimeZone,
    ) -> Result<Vec<Receipt>> {
        let now = Timestamp::now().as_millisecond();
        let question = Question { viewer, job, detail: Detail::Receipt, now };
        self.work_out(self.runs(question, cluster).await?, zone, now).await
    }

    /// What each node of each run did, at most every `step`. Where the engine has lost that, by slot.
    pub async fn series(
        &self,
        viewer: &Viewer,
        job: &str,
        cluster: Option<&str>,
        step: Millis,
    ) -> Result<Vec<NodeSample>> {
        let now = Timestamp::now().as_millisecond();
        let question = Question { viewer, job, detail: Detail::Every(step), now };
        let runs = self.runs(question, cluster).await?;
        let samples = move |db: &rusqlite::Connection| {
            let mut samples = Vec::new();
            for run in runs {
                samples.extend(power::samples(&run.record, &run.nodes(db)?.0, &run.traces));
            }
            Ok(samples)
        };
        self.readers.read(samples).await
    }

    async fn work_out(
        &self,
        runs: Vec<Sighted>,
        zone: &TimeZone,
        now: Millis,
    ) -> Result<Vec<Receipt>> {
        let zone = zone.clone();
        let receipts = move |db: &rusqlite::Connection| {
            let _snapshot = db.unchecked_transaction()?;
            runs.into_iter().map(|run| run.receipt(db, &zone, now)).collect()
        };
        self.readers.read(receipts).await
    }

    async fn runs(&self, question: Question<'_>, cluster: Option<&str>) -> Result<Vec<Sighted>> {
        let mut runs = self.stored(question, cluster).await?;
        let clusters = self.clusters.iter().filter(|it| cluster.is_none_or(|id| it.id == id));
        let mut asked = Vec::new();
        for cluster in clusters {
            let own = runs.extract_if(.., |run| run.record.books.name == cluster.id).collect();
            asked.push(self.on(cluster, question, own));
        }
        runs.extend(try_join_all(asked).await?.into_iter().flatten());
        runs.sort_by_key(|run| run.record.start);
        Ok(runs)
    }

    async fn stored(&self, question: Question<'_>, cluster: Option<&str>) -> Result<Vec<Sighted>> {
        let viewer = question.viewer.clone();
        let (job, cluster) = (question.job.to_owned(), cluster.map(str::to_owned));
        let stored = move |db: &rusqlite::Connection| {
            let _snapshot = db.unchecked_transaction()?;
            let ids = runs_of(db, &viewer, &job, cluster.as_deref())?;
            let mut reader = Reader::with_details(db)?;
            ids.into_iter().map(|id| Sighted::stored(&mut reader, id)).collect()
        };
        self.readers.read(stored).await
    }

    /// Brings one cluster's `runs` up to the present.
    async fn on(
        &self,
        cluster: &Cluster,
        question: Question<'_>,
        mut runs: Vec<Sighted>,
    ) -> Result<Vec<Sighted>> {
        let now = question.now;
        let Some((books, booked_until)) = self.books(cluster, now).await? else { return Ok(runs) };
        let unbooked = Window { start: booked_until - Slot::LENGTH, end: now };
        let mut remarks = Vec::new();
        let reported = match self.is_over(cluster, &runs, unbooked).await {
            true => Vec::new(),
            false => self.report(cluster, &books, question, &runs).await.unwrap_or_else(|cause| {
                warn!("cluster {}: cannot ask about a job: {cause:#}", cluster.id);
                remarks
                    .push("The scheduler did not answer, so the job's state may be out of date.");
                Vec::new()
            }),
        };
        let mut all = self.candidates(cluster, question, &reported).await?;
        for run in &reported {
            let new = Sighted::reported(run, cluster, &books, now);
            let is_stored = all.iter().any(|other| other.start == new.record.start);
            all.retain(|other| other.start != new.record.start);
            all.push(new.candidate());
            match runs.iter_mut().find(|known| known.is(run)) {
                Some(known) => known.follow(run, now),
                // The books have it and hide it, as when an enhancer has moved it to another project.
                None if is_stored => {}
                None if self.may_see(question.viewer, books.id, run).await? => runs.push(new),
                None => {}
            }
        }
        if let Some(run) = runs.first() {
            all.extend(self.neighbours(cluster, Question { job: run.job_id(), ..question }).await?);
        }
        runs.sort_by_key(|run| run.record.start);
        for run in runs.iter_mut().rev().take(TRACED_RUNS) {
            run.site = Some(cluster.site.clone());
            let Some((window, step)) = steps(run, question.detail, unbooked) else { continue };
            let mut remarks = remarks.clone();
            for updater in &cluster.updaters {
                match self.trace(updater, run, window, step).await {
                    Ok(traces) => run.claim(traces, &all),
                    Err(cause) => {
                        warn!("updater {}: cannot read a job's counters: {cause:#}", updater.id);
                        remarks.push(
                            "The counters could not be read, so these are the last update's.",
                        );
                    }
                }
            }
            if !run.is_settled {
                run.remarks = remarks.into_iter().map(str::to_owned).collect();
            }
        }
        Ok(runs)
    }

    /// A cluster's, if it has any, and how far their readings reach.
    pub(super) async fn books(
        &self,
        cluster: &Cluster,
        now: Millis,
    ) -> Result<Option<(ClusterCursor, Millis)>> {
        let name = cluster.id.clone();
        let read = move |db: &rusqlite::Connection| {
            let Some(books) = cursors::find_cluster(db, &name)? else { return Ok(None) };
            let until = cursors::readings_until(db)?.get(&books.id).copied();
            Ok(Some((books, until.unwrap_or(now).min(now))))
        };
        self.readers.read(read).await
    }

    /// Whether the books have all there is. A job can be requeued, and its id reused, at any time.
    async fn is_over(&self, cluster: &Cluster, runs: &[Sighted], unbooked: Window) -> bool {
        let Some(last) = runs.last().filter(|_| runs.iter().all(|run| run.is_settled)) else {
            return false;
        };
        for updater in &cluster.updaters {
            let recent = self.trace(updater, last, unbooked, unbooked.length() + SECOND).await;
            if recent.iter().flatten().any(|trace| Some(trace.key.started) > last.record.end) {
                return false;
            }
        }
        true
    }

    async fn report(
        &self,
        cluster: &Cluster,
        books: &ClusterCursor,
        question: Question<'_>,
        stored: &[Sighted],
    ) -> Result<Vec<Run>> {
        let open = stored.iter().filter(|run| !run.is_settled).map(|run| run.record.start);
        let read_until = books.read_until.unwrap_or(books.since).min(question.now);
        let since = timestamp(open.fold(read_until - Slot::LENGTH, Millis::min));
        let (cluster, job) = (cluster.clone(), question.job.to_owned());
        in_turn(&self.schedulers, move || {
            let mut runs = Vec::new();
            sources::open(&cluster)?.find(std::slice::from_ref(&job), since, &mut |run| {
                runs.extend(
                    (run.id == job || run.display_id.as_ref() == Some(&job)).then_some(run),
                );
                Ok(())
            })?;
            Ok(runs)
        })
        .await
    }

    /// Everyone's stored runs of the job, since a series that is another's must not be claimed.
    async fn candidates(
        &self,
        cluster: &Cluster,
        question: Question<'_>,
        reported: &[Run],
    ) -> Result<Vec<Candidate>> {
        let job = reported.first().map_or(question.job, |run| &run.id);
        let everyones = Question { viewer: &Viewer::FILE_READER, job, ..question };
        Ok(self
            .stored(everyones, Some(&cluster.id))
            .await?
            .iter()
            .map(Sighted::candidate)
            .collect())
    }

    /// The runs with the job's id on the other clusters whose series lie in the same engines.
    async fn neighbours(&self, own: &Cluster, question: Question<'_>) -> Result<Vec<Candidate>> {
        let is_read = |updater: &Arc<Updater>| own.updaters.iter().any(|it| it.id == updater.id);
        let mut runs = Vec::new();
        for other in self.clusters.iter() {
            if other.id != own.id
                && other.manager_name == own.manager_name
                && other.updaters.iter().any(is_read)
            {
                runs.extend(self.candidates(other, question, &[]).await?);
            }
        }
        // A candidate goes by its start, which two clusters' runs can share.
        Ok(runs
            .into_iter()
            .zip(1_i64..)
            .map(|(it, place)| Candidate { run: -place, ..it })
            .collect())
    }

    async fn may_see(&self, viewer: &Viewer, cluster: i64, run: &Run) -> Result<bool> {
        let (viewer, user, project) = (viewer.clone(), run.user.clone(), run.project.clone());
        self.readers.read(move |db| viewer.sees_run(db, cluster, &user, &project)).await
    }

    pub(super) async fn trace(
        &self,
        updater: &Arc<Updater>,
        run: &Sighted,
        window: Window,
        step: Millis,
    ) -> Result<Vec<Trace>> {
        let (updater, id, alias) = (updater.clone(), run.job_id().to_owned(), run.alias.clone());
        in_turn(&self.engines, move || {
            let ids: Vec<&str> = [Some(&*id), alias.as_deref()].into_iter().flatten().collect();
            Client::new(updater.web.client(DEADLINE)?).traces(&ids, window, step)
        })
        .await
    }
}

/// The time to ask the engine about and its steps, if there is anything to learn.
fn steps(run: &Sighted, detail: Detail, unbooked: Window) -> Option<(Window, Millis)> {
    let (now, nodes) = (unbooked.end, run.record.held.nodes.max(1));
    let life = run.life(now);
    let whole = Window { start: life.start.min(now) - SECOND, end: now.min(life.end + TOLERANCE) };
    match detail {
        Detail::Every(step) => {
            let most = MAX_STEPS.min(MAX_SAMPLES / i64::from(nodes)).max(1);
            Some((whole, step.max(whole.length() / most + SECOND)))
        }
        Detail::Receipt if life.length() <= FINE_UP_TO.0 && nodes <= FINE_UP_TO.1 => {
            Some((whole, FINEST_STEP.max(life.length() / power::FINE_POINTS)))
        }
        Detail::Receipt if run.is_settled => None,
        Detail::Receipt => {
            let start = if run.record.id == 0 { whole.start } else { unbooked.start };
            Some((Window { start, end: now }, now - start + SECOND))
        }
    }
}

/// Runs `work` on a thread of its own, which keeps its turn if it outlasts the deadline.
async fn in_turn<T: Send + 'static>(
    turns: &Arc<Semaphore>,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let attempt = async {
        let (turn, (sender, outcome)) = (turns.clone().acquire_owned().await?, oneshot::channel());
        thread::Builder::new().spawn(move || {
            _ = sender.send(work());
            drop(turn);
        })?;
        outcome.await?
    };
    tokio::time::timeout(DEADLINE, attempt).await.context("no answer in time")?
}
