//! A run between its `S` record and its last, and what the records between them tell of it.

use std::num::NonZeroI64;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::id::JobId;
use super::record::Values;
use super::resources;
use crate::accounting::{Held, Resizes};
use crate::sources::amounts::duration;
use crate::sources::log::Conventions;
use crate::sources::log::fields::{State, unix_time};
use crate::sources::{Allocation, Run, Told};

/// How many seconds after a run's end, or its time limit, more of its records may come.
const AWAIT_RECORDS: u32 = 7 * 86_400;
/// The records of one start can differ on its time by this many seconds.
const SAME_START: u32 = 60;

/// Times are Unix seconds. A cursor has one for each running job, so it is stored tersely.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Started {
    #[serde(rename = "s")]
    pub start: u32,
    /// What makes the server's local time a Unix time.
    #[serde(rename = "o", skip_serializing_if = "is_default")]
    pub offset: i64,
    /// The values of its `S` record, until they have been given.
    #[serde(skip_serializing_if = "is_default")]
    record: Box<str>,
    /// What is kept of them after that: its time limit, and its nodes, CPUs, GPUs and memory.
    #[serde(rename = "l", skip_serializing_if = "is_default")]
    limit: u32,
    #[serde(rename = "h")]
    held: (u32, u32, u32, Option<NonZeroI64>),
    /// Whether it has changed since it was last given.
    #[serde(skip_serializing_if = "is_default")]
    has_news: bool,
    #[serde(skip_serializing_if = "is_default")]
    end: Option<(u32, State)>,
    #[serde(skip_serializing_if = "is_default")]
    suspended_since: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    suspended: u32,
    #[serde(skip_serializing_if = "is_default")]
    resizes: Option<Box<Resizes>>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Started {
    /// `clock` is when its record was logged.
    pub fn new(record: &str, start: u32, clock: i64) -> Self {
        // Zones differ by quarter hours, and a record is logged a moment after the fact.
        let offset = (i64::from(start) - clock + 450).div_euclid(900) * 900;
        Self { start, offset, record: record.into(), has_news: true, ..Self::default() }
    }

    /// Takes from its record what is needed once that is gone.
    fn digest(&mut self) {
        if !self.record.is_empty() {
            let values = Values::parse(&self.record);
            let (allocation, limit) = (resources::held(&values).1, duration(values.time_limit));
            self.keep(&allocation, limit);
        }
    }

    fn keep(&mut self, allocation: &Allocation, limit: Option<Duration>) {
        let Held { nodes, cpus, gpus, memory_bytes, .. } = allocation.into();
        self.held = (nodes, cpus, gpus, memory_bytes.and_then(NonZeroI64::new));
        self.limit = limit.map_or(0, |limit| limit.as_secs() as u32);
    }

    pub fn state(&self) -> State {
        self.end.map_or(State::Running, |(_, state)| state)
    }

    pub fn is_running(&self) -> bool {
        self.end.is_none()
    }

    /// Whether a record with these times is of this run.
    pub fn is_run(&self, start: u32, end: u32) -> bool {
        let is_near = self.start.abs_diff(start) <= SAME_START && end > self.start;
        start == self.start || (is_near && self.state() != State::Requeued)
    }

    pub fn is_long_over(&self, now: u32) -> bool {
        self.end.is_some_and(|(end, _)| now.saturating_sub(end) > AWAIT_RECORDS)
    }

    /// Takes in a record that has no times of its own, such as Torque's `R`, logged at `time`.
    pub fn note(&mut self, kind: u8, time: i64, values: &Values) {
        let time = u32::try_from(time).ok();
        let Some(time) = time.filter(|&time| time >= self.start && self.is_running()) else {
            return;
        };
        match kind {
            b'z' => _ = self.suspended_since.get_or_insert(time),
            b'r' => (self.suspended, self.suspended_since) = (self.suspended_by(time), None),
            b'c' if !values.hosts.is_empty() => {
                self.digest();
                let (nodes, cpus, gpus, memory) = self.held;
                let memory_bytes = memory.map(NonZeroI64::get);
                let first = Held { nodes, cpus, gpus, memory_bytes, ..Held::default() };
                self.resizes.get_or_insert_default().add(
                    first,
                    i64::from(time) * 1000,
                    (&resources::held(values).1).into(),
                );
            }
            b'R' => self.end_at(time, State::Requeued),
            b'D' => self.end_at(time, State::Cancelled),
            b'A' | b'E' => self.end_at(time, State::Failed),
            _ => return,
        }
        self.has_news = true;
    }

    /// An end that is known stands.
    pub fn end_at(&mut self, time: u32, state: State) {
        if self.is_running() {
            (self.end, self.has_news) = (Some((time, state)), true);
        }
    }

    /// For a run whose own `R` record has been given.
    pub fn requeued_at(self, time: u32) -> Self {
        Self { end: Some((time, State::Requeued)), has_news: false, record: Box::default(), ..self }
    }

    /// A run whose end is missing from the log must not be charged for ever.
    pub fn give_up_by(&mut self, now: u32) {
        let Some(overdue) = now.checked_sub(self.start.saturating_add(AWAIT_RECORDS)) else {
            return;
        };
        self.digest();
        let length = self.limit.saturating_add(self.suspended);
        if self.limit > 0 && length < overdue && self.suspended_since.is_none() {
            self.end_at(self.start + length, State::Lost);
        }
    }

    /// The run, unless it has been given as it now stands.
    pub fn news(&mut self, id: JobId, conventions: &Conventions) -> Option<Run> {
        if !std::mem::take(&mut self.has_news) {
            return None;
        }
        let record = std::mem::take(&mut self.record);
        let mut run = super::run(id, &Values::parse(&record), self.start, conventions);
        run.end = self.end.and_then(|(end, _)| unix_time(end));
        run.state = self.state().word();
        run.told = if record.is_empty() { Told::Change } else { Told::Start };
        if run.told == Told::Start {
            self.keep(&run.allocation, run.time_limit);
        }
        self.complete(&mut run);
        Some(run)
    }

    /// Gives a run, as a record tells it, its first start and what has happened since.
    pub fn complete(&self, run: &mut Run) {
        run.start = unix_time(self.start).unwrap_or(run.start);
        run.end = run.end.map(|end| end.max(run.start));
        let end = run.end.and_then(|end| u32::try_from(end.as_second()).ok());
        run.suspended = Duration::from_secs(self.suspended_by(end.unwrap_or(0)).into());
        run.resizes = self.resizes.as_deref().cloned().unwrap_or_default();
    }

    fn suspended_by(&self, time: u32) -> u32 {
        let open = self.suspended_since.map_or(0, |since| time.saturating_sub(since));
        self.suspended.saturating_add(open)
    }
}
