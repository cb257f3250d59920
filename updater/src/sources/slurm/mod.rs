//! Slurm's jobs, read from `sacct` or slurmrestd. `docs/schedulers.md` explains the method.

mod commands;
mod members;
mod partitions;
mod privacy;
mod record;
mod resize;
mod rest;
mod rows;
mod sacct;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use self::commands::Commands;
use self::members::Tree;
use self::partitions::{Nodes, Partitions};
use self::record::Record;
pub use self::rest::RestSettings;
use super::rejects::Rejects;
use super::{JobSource, Member, Progress, Resume, Run, Sink};
use crate::config::Cli;

/// Records reach slurmdbd after the fact, so each window repeats this many seconds of the last.
const OVERLAP: i64 = 300;

/// Slurm's `JobIDRaw`, and a time in Unix seconds.
type TimesById = BTreeMap<u32, i64>;

/// A way to ask slurmdbd.
trait Accounting: Send {
    fn name(&self) -> String;

    /// Comes before other questions, each time, since Slurm may have been upgraded.
    fn learn_version(&mut self) -> Result<()>;

    /// Under slurmdbd's `PrivateData=jobs`, a question succeeds and leaves out other users' jobs.
    fn ensure_all_jobs_are_visible(&self) -> Result<()>;

    /// Whether a job can be asked for by its SLUID.
    fn has_sluids(&self) -> bool;

    /// Streams every record, with no steps. An error in a record's place spoils no other.
    fn records(&self, selection: Selection, each: EachRecord) -> Result<()>;

    fn nodes(&self) -> Result<Nodes>;

    /// `None` where there is no way to ask.
    fn tree(&self) -> Result<Option<Tree>>;
}

/// `None` stands for a job that never started.
type EachRecord<'a> = &'a mut dyn FnMut(Result<Option<Record>>) -> Result<()>;

#[derive(Clone, Copy)]
enum Selection<'a> {
    /// What was alive between two times, in Unix seconds.
    Window(i64, i64),
    /// The whole history of up to [`IDS_PER_CALL`] jobs.
    Jobs(&'a [String]),
}

const IDS_PER_CALL: usize = 200;

pub struct Slurm {
    accounting: Box<dyn Accounting>,
    /// slurmdbd holds a whole answer in memory, so a backlog is read in slices of this many seconds.
    slice: i64,
    rejects: Rejects,
}

/// Times are in Unix seconds.
#[derive(Serialize, Deserialize)]
struct Cursor {
    /// Where the first window began.
    first: i64,
    /// Where the next window begins.
    from: i64,
    /// Where the last window ended.
    until: i64,
    /// The start of each run that is unfinished, or was resized and is still in the window.
    watched: TimesById,
    /// The latest start or end that slurmdbd has shown. It hears of them in order, but can be late.
    heard: i64,
}

impl Cursor {
    /// Whether `record` may be one piece of a resized run, whose other pieces can lie outside the
    /// window. From Slurm 24.11 a later piece looks like a job that started when it was submitted.
    fn may_be_a_piece(&self, record: &Record) -> bool {
        let start = record.run.start.as_second();
        let submit = record.run.submit.map_or(start, Timestamp::as_second);
        let is_news = record.run.end.is_none_or(|end| end.as_second() >= self.until);
        record.is_resizing()
            || submit > start
            || match self.watched.get(&record.id) {
                Some(&watched_start) => watched_start != start,
                None => submit == start && start < self.from && is_news,
            }
    }

    /// Goes back to the news before, if there is news after a silence: the windows between may have
    /// been read before slurmdbd caught up, or under a clock that was ahead. The last began at `from`.
    fn or_back_to(self, last: &Self, from: i64) -> Self {
        let has_news = self.heard > last.heard || self.until < last.until;
        if !has_news || last.heard >= from {
            return self;
        }
        let from = (last.heard - OVERLAP).max(self.first);
        Self { from, until: from, ..self }
    }

    fn watch(&mut self, record: &Record) {
        let start = record.run.start.as_second();
        if record.run.end.is_none_or(|end| record.is_joined && end.as_second() >= self.from) {
            let latest = self.watched.entry(record.id).or_insert(start);
            *latest = start.max(*latest);
        }
    }
}

impl Slurm {
    pub fn new(cli: Cli, slice: Duration) -> Self {
        Self::of(Box::new(sacct::Sacct::new(Commands(cli))), slice)
    }

    pub fn over_rest(settings: &RestSettings, slice: Duration) -> Result<Self> {
        Ok(Self::of(Box::new(rest::Rest::new(settings)?), slice))
    }

    fn of(accounting: Box<dyn Accounting>, slice: Duration) -> Self {
        let slice = slice.as_secs().max(60).cast_signed();
        Self { accounting, slice, rejects: Rejects::default() }
    }

    fn reader(&mut self) -> Result<Reader<'_>> {
        self.accounting.learn_version()?;
        Ok(Reader { accounting: self.accounting.as_ref(), rejects: &mut self.rejects })
    }
}

struct Reader<'a> {
    accounting: &'a dyn Accounting,
    rejects: &'a mut Rejects,
}

impl Reader<'_> {
    /// Streams the records of jobs that started.
    fn records(
        &mut self,
        selection: Selection,
        mut each: impl FnMut(Record) -> Result<()>,
    ) -> Result<()> {
        self.accounting.records(selection, &mut |record| match record {
            Ok(record) => record.map_or(Ok(()), &mut each),
            Err(cause) => {
                self.rejects.add(&format!("{}'s output", self.accounting.name()), &cause);
                Ok(())
            }
        })
    }

    /// Gives the whole runs of each job that were alive at or after that job's time.
    fn runs_by_id(
        &mut self,
        wanted: &TimesById,
        mut each: impl FnMut(Record) -> Result<()>,
    ) -> Result<()> {
        let ids: Vec<_> = wanted.keys().map(u32::to_string).collect();
        for ids in ids.chunks(IDS_PER_CALL) {
            let mut records = Vec::new();
            self.records(Selection::Jobs(ids), |record| {
                // An array's or a heterogeneous job's id brings all its members.
                if ids.contains(&record.run.id) {
                    records.push(record);
                }
                Ok(())
            })?;
            for record in resize::join(records) {
                if record.run.end.is_none_or(|end| end.as_second() >= wanted[&record.id]) {
                    each(record)?;
                }
            }
        }
        Ok(())
    }
}

impl JobSource for Slurm {
    fn read(&mut self, resume: Resume, now: Timestamp, sink: Sink) -> Result<Progress> {
        let slice = self.slice;
        let mut reader = self.reader()?;
        reader.accounting.ensure_all_jobs_are_visible()?;
        let last = match resume {
            Resume::From(time) => {
                let from = time.as_second().max(1);
                Cursor { first: from, from, until: from, watched: TimesById::new(), heard: from }
            }
            Resume::Cursor(text) => {
                serde_json::from_str(text).context("the stored cursor is not one of Slurm's")?
            }
        };
        let reach = Timestamp::from_second(last.until + slice)?.min(now);
        let until = reach.as_second();
        // The clock may have been set back.
        let from = last.from.min(until);
        let mut next =
            Cursor { from: from.max(until - OVERLAP), until, watched: TimesById::new(), ..last };

        let mut partitions = Partitions::new(reader.accounting);
        let mut give = |record: Record| {
            next.watch(&record);
            let latest = record.run.end.unwrap_or(record.run.start).min(now);
            next.heard = next.heard.max(latest.as_second());
            sink(with_own_energy(record, &mut partitions))
        };
        let mut unseen = last.watched.clone();
        let mut in_pieces = TimesById::new();
        reader.records(Selection::Window(from, until + 1), |record| {
            if in_pieces.contains_key(&record.id) || last.may_be_a_piece(&record) {
                in_pieces.insert(record.id, from);
                return Ok(());
            }
            unseen.remove(&record.id);
            give(record)
        })?;
        // A run can leave the window unseen, when the news of its end reaches slurmdbd late.
        in_pieces.extend(unseen.into_iter().map(|(id, start)| (id, start.min(from))));
        reader.runs_by_id(&in_pieces, give)?;
        let next = next.or_back_to(&last, from);
        let until = if next.until == until { reach } else { Timestamp::from_second(next.until)? };
        Ok(Progress { cursor: serde_json::to_string(&next)?, until })
    }

    fn find(&mut self, ids: &[String], since: Timestamp, sink: Sink) -> Result<()> {
        let numbers = ids.iter().filter_map(|id| id.parse().ok()).filter(|&id| id != 0);
        let mut wanted: TimesById = numbers.map(|id| (id, since.as_second())).collect();
        let mut reader = self.reader()?;
        let is_number = |part: &str| part.bytes().all(|it| it.is_ascii_digit()) && !part.is_empty();
        let is_task = |id: &str| {
            id.split_once(['_', '+']).is_some_and(|(job, task)| is_number(job) && is_number(task))
        };
        let has_sluids = reader.accounting.has_sluids();
        let is_askable = |id: &&String| is_task(id) || (has_sluids && record::is_sluid(id));
        let sluids: Vec<_> = ids.iter().filter(is_askable).cloned().collect();
        for sluids in sluids.chunks(IDS_PER_CALL) {
            reader.records(Selection::Jobs(sluids), |record| {
                wanted.insert(record.id, since.as_second());
                Ok(())
            })?;
        }
        let mut partitions = Partitions::new(reader.accounting);
        reader.runs_by_id(&wanted, |record| sink(with_own_energy(record, &mut partitions)))
    }

    fn members(&mut self, cluster_name: &str) -> Result<Option<Vec<Member>>> {
        Ok(self.reader()?.accounting.tree()?.map(|tree| tree.members(cluster_name)))
    }

    fn check(&mut self) -> Result<String> {
        let mut reader = self.reader()?;
        reader.accounting.ensure_all_jobs_are_visible()?;
        let (mut count, now) = (0, Timestamp::now().as_second());
        reader.records(Selection::Window(now - 3600, now + 1), |_| {
            count += 1;
            Ok(())
        })?;
        Ok(format!("{} lists {count} runs in the last hour", reader.accounting.name()))
    }

    fn rejected(&self) -> u64 {
        self.rejects.count()
    }
}

/// Slurm charges each job the whole of its nodes' energy, which is right only if it had them alone.
fn with_own_energy(record: Record, partitions: &mut Partitions) -> Run {
    let energy = record.nodes_energy.filter(|_| partitions.had_its_nodes_alone(&record.run));
    Run { energy, ..record.run }
}

/// The runs in `sacct`'s rows with `|` after each field, for fuzzing: no text may make it panic.
pub fn parse_rows(mut output: &[u8]) -> Vec<Run> {
    joined(|each| rows::read(&mut output, "|", |row| each(row.and_then(Record::parse))))
}

/// Likewise for a reply of slurmrestd.
pub fn parse_reply(reply: &[u8]) -> Vec<Run> {
    joined(|each| rest::read_jobs(reply, each))
}

fn joined(read: impl FnOnce(EachRecord) -> Result<()>) -> Vec<Run> {
    let mut records = Vec::new();
    _ = read(&mut |record| {
        records.extend(record.ok().flatten());
        Ok(())
    });
    resize::join(records).into_iter().map(|record| record.run).collect()
}
