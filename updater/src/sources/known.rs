//! For managers that tell only the present: what the books know of the past.

use std::collections::HashSet;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Allocation, Holder, Kind, Progress, Resume, Run, Sink};
use crate::accounting::{DAY, Held, Millis, Resizes, Window, timestamp};

/// The state of a run that was gone without a word.
pub const VANISHED: &str = "VANISHED";

#[derive(Serialize, Deserialize)]
pub struct Cursor<Mark> {
    /// When the books begin.
    pub since: Timestamp,
    /// How far the manager has been read.
    pub until: Timestamp,
    /// The time in which runs have lately vanished.
    gap: Option<Window>,
    /// The source's own; `None` before the first read.
    pub mark: Option<Mark>,
}

impl<Mark: Serialize + DeserializeOwned> Cursor<Mark> {
    pub fn new(resume: Resume) -> Result<Self> {
        match resume {
            Resume::From(since) => Ok(Self { since, until: since, gap: None, mark: None }),
            Resume::Cursor(text) => serde_json::from_str(text).context("its cursor is damaged"),
        }
    }

    pub fn progress(self, until: Timestamp) -> Result<Progress> {
        Ok(Progress { cursor: serde_json::to_string(&Self { until, ..self })?, until })
    }

    /// Ends `run` at `seen`, when it was last known to be there.
    pub fn vanish(&mut self, run: Run, seen: Timestamp, now: Timestamp) -> Run {
        let (start, end) = (seen.as_millisecond(), now.as_millisecond());
        let earlier = self.gap.map_or(start, |gap| gap.start.max(gap.end - DAY));
        self.gap = Some(Window { start: start.min(earlier), end });
        Run { end: Some(seen.max(run.start)), state: VANISHED.to_owned(), ..run }
    }

    /// For a day, moves vanished runs' ends to where their nodes' readings show them to be.
    pub fn correct_ends(&mut self, known: &dyn Known, now: Timestamp, sink: Sink) -> Result<()> {
        let Some(gap) = self.gap else { return Ok(()) };
        for (id, seen) in known.outlived(VANISHED, gap)? {
            if let Some(run) = known.latest(&id)?.filter(|run| run.state == VANISHED) {
                sink(Run { end: Some(timestamp(seen)), ..run })?;
            }
        }
        self.gap.take_if(|gap| gap.end + DAY < now.as_millisecond());
        Ok(())
    }
}

/// A cluster's stored runs. Those of the read in progress may not be among them yet.
pub trait Known {
    /// The last run of a job, with the fields that virtual machines and pods have.
    fn latest(&self, id: &str) -> Result<Option<Run>>;

    /// The ids of the jobs that are running.
    fn running(&self) -> Result<HashSet<Box<str>>>;

    /// The jobs in `state` that end in `period` but that a node saw later in it, and until when.
    fn outlived(&self, state: &str, period: Window) -> Result<Vec<(String, Millis)>>;

    /// Those that are booked as `name` or as `name~ID`, oldest first.
    fn holders(&self, kind: Kind, name: &str) -> Result<Vec<Holder>>;

    fn all_holders(&self, kind: Kind) -> Result<Vec<Holder>>;
}

/// Opens them, for one read.
pub type Books = Box<dyn Fn() -> Result<Box<dyn Known>> + Send>;

/// Books with nothing in them.
pub(super) struct Blank;

impl Known for Blank {
    fn latest(&self, _: &str) -> Result<Option<Run>> {
        Ok(None)
    }

    fn running(&self) -> Result<HashSet<Box<str>>> {
        Ok(HashSet::new())
    }

    fn outlived(&self, _: &str, _: Window) -> Result<Vec<(String, Millis)>> {
        Ok(Vec::new())
    }

    fn holders(&self, _: Kind, _: &str) -> Result<Vec<Holder>> {
        Ok(Vec::new())
    }

    fn all_holders(&self, _: Kind) -> Result<Vec<Holder>> {
        Ok(Vec::new())
    }
}

impl Run {
    /// What it holds now, or held at its end.
    pub(super) fn held(&self) -> Held {
        self.resizes.last().unwrap_or_else(|| (&self.allocation).into())
    }

    /// From `time` on it holds `held`.
    pub(super) fn hold(&mut self, held: Held, time: Timestamp) {
        if held == self.held() {
            return;
        }
        let largest = &mut self.allocation;
        if time > self.start || !self.resizes.is_empty() {
            self.resizes.add((&*largest).into(), time.as_millisecond(), held);
        } else {
            *largest = Allocation { gpu_type: largest.gpu_type.clone(), ..Allocation::default() };
            self.resizes = Resizes::throughout(held);
        }
        largest.nodes = largest.nodes.max(held.nodes);
        largest.cpus = largest.cpus.max(held.cpus);
        largest.gpus = largest.gpus.max(held.gpus);
        largest.memory_bytes = largest.memory_bytes.max(held.memory_bytes.map(i64::unsigned_abs));
    }
}
