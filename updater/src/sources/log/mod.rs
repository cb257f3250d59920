//! Schedulers whose jobs are read from a log. `docs/log-schedulers.md` explains the method.

mod environment;
pub(super) mod fields;
pub(super) mod files;
pub(super) mod follower;
mod lines;
mod members;
mod settings;
#[cfg(test)]
pub(super) mod tests;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::environment::Environment;
pub(super) use self::environment::first_folder;
use self::files::{LogFile, Packing, Place};
use self::follower::{BYTES_A_PASS, Follower, NOT_GZIP};
use self::members::LastRuns;
pub(super) use self::settings::Names;
pub use self::settings::{Conventions, Settings};
use super::rejects::Rejects;
use super::{JobSource, Member, Progress, Resume, Run, Sink, Told};
use crate::config::Cli;

/// How much of a log `check` tries.
const SAMPLE_BYTES: u64 = 1 << 20;

/// One scheduler's log. The value is what it must remember from one line to the next.
pub trait Format: Default + Serialize + DeserializeOwned + Send + 'static {
    /// What is looked for, in words.
    const FILES: &str;

    /// A file or a folder.
    fn usual_path(environment: &Environment) -> Result<PathBuf>;

    fn files_in(folder: &Path) -> Result<Vec<LogFile>>;

    /// Adds the runs that a line tells of. A line that it refuses must leave it as it was.
    fn read_line(
        &mut self,
        line: &str,
        conventions: &Conventions,
        runs: &mut Vec<Run>,
    ) -> Result<()>;

    /// Gives what it has held back, at the end of the log.
    fn flush(&mut self, _conventions: &Conventions, _sink: Sink) -> Result<()> {
        Ok(())
    }
}

pub struct Log<F> {
    path: PathBuf,
    settings: Settings,
    bytes_a_pass: u64,
    rejects: Rejects,
    /// Those who have run jobs. `None` until the log has been read.
    seen_members: Option<Vec<Member>>,
    format: std::marker::PhantomData<F>,
}

#[derive(Default, Serialize, Deserialize)]
struct Cursor<F> {
    /// Runs that ended before this were left out.
    from: Option<Timestamp>,
    follower: Follower,
    format: F,
    /// Only with `members_from_runs`.
    last_runs: Option<LastRuns>,
}

impl<F: Format> Log<F> {
    pub fn open(settings: &Settings, cli: &Cli) -> Result<Self> {
        let usual = || F::usual_path(&Environment(cli)).context("set extra_config.accounting_path");
        Ok(Self {
            path: settings.path.clone().map_or_else(usual, Ok)?,
            settings: settings.clone(),
            bytes_a_pass: BYTES_A_PASS,
            rejects: Rejects::default(),
            seen_members: (!settings.members_from_runs).then(Vec::new),
            format: std::marker::PhantomData,
        })
    }

    fn files(&self) -> Result<Vec<LogFile>> {
        if self.path.is_dir() { F::files_in(&self.path) } else { files::with_copies(&self.path) }
    }

    fn ensure_any(&self, files: &[LogFile]) -> Result<()> {
        let path = self.path.display();
        match files.iter().any(|file| file.place != Place::Stray) {
            true => Ok(()),
            false if self.path.is_dir() => bail!("{path} holds no {}", F::FILES),
            false => bail!("there is no file {path}; has any job ended yet?"),
        }
    }

    /// It begins anew where more of the past, or its members, are wanted than it took.
    fn cursor(&self, resume: Resume) -> Result<Cursor<F>> {
        let from = self.settings.from;
        let stored: Option<Cursor<F>> = match resume {
            Resume::From(_) => None,
            Resume::Cursor(text) => {
                serde_json::from_str(text).context("the stored cursor is not one of this log")?
            }
        };
        let is_noting = self.settings.members_from_runs;
        let suffices = |it: &Cursor<F>| it.from <= from && (it.last_runs.is_some() || !is_noting);
        let mut cursor =
            stored.filter(suffices).unwrap_or_else(|| Cursor { from, ..Cursor::default() });
        cursor.last_runs = is_noting.then(|| cursor.last_runs.take().unwrap_or_default());
        Ok(cursor)
    }
}

impl<F: Format> JobSource for Log<F> {
    /// Unless `update_from` is set, the first read takes the whole log.
    fn read(&mut self, resume: Resume, now: Timestamp, sink: Sink) -> Result<Progress> {
        let (files, mut cursor) = (self.files()?, self.cursor(resume)?);
        let Cursor { from, follower, format, last_runs } = &mut cursor;
        // Once it has been there, it may be between its rotation and its next record.
        if follower.has_read_nothing() {
            self.ensure_any(&files)?;
        }
        let mut earliest_end = now;
        let mut give = |run: Run| {
            if let Some(last_runs) = last_runs.as_mut().filter(|_| run.told != Told::Change) {
                last_runs.add(&run);
            }
            earliest_end = earliest_end.min(run.end.unwrap_or(now));
            // It is left out, unless its start has been stored.
            let is_past = run.end.is_some() && run.end < *from;
            sink(if is_past { Run { told: Told::Change, energy: None, ..run } } else { run })
        };
        let conventions = &self.settings.conventions;
        let pass = follower.pass(self.bytes_a_pass, now, &mut self.rejects);
        let parse = |line: &str, runs: &mut Vec<Run>| format.read_line(line, conventions, runs);
        // Only at the log's end is it known that an early start is not that of a run to leave out.
        let is_doubtful =
            |run: &Run| run.told == Told::Start && run.end.is_none() && Some(run.start) < *from;
        let is_at_end = pass.read_all(&files, parse, &mut |run| {
            if is_doubtful(&run) { Ok(()) } else { give(run) }
        })?;
        if is_at_end {
            format.flush(conventions, &mut give)?;
        }
        if let Some(last_runs) = last_runs {
            last_runs.forget_lapsed(now.as_second());
            self.seen_members = Some(last_runs.members().collect());
        }
        // Logs are in the order of their runs' ends, so what is unread ended after this.
        let reached = Timestamp::from_second(earliest_end.as_second() - 1)?;
        let until = if is_at_end { now } else { reached };
        Ok(Progress { cursor: serde_json::to_string(&cursor)?, until })
    }

    fn members(&mut self, _cluster_name: &str) -> Result<Option<Vec<Member>>> {
        Ok(self.seen_members.as_ref().map(|seen| [&seen[..], &self.settings.members].concat()))
    }

    fn advice_on_members(&self) -> &'static str {
        "list them in extra_config.members, or set extra_config.members_from_runs if the scheduler \
         lets users name only their own projects"
    }

    fn check(&mut self) -> Result<String> {
        let mut files = self.files()?;
        self.ensure_any(&files)?;
        files.retain(|file| file.place != Place::Stray);
        for file in &files {
            ensure!(file.packing() != Packing::Other, "{}: {NOT_GZIP}", file.path.display());
            file.open()?;
        }
        let found = format!("files of the log at {}: {}", self.path.display(), files.len());
        files.retain(|file| file.metadata.len() > 0);
        let newest = files.iter().max_by_key(|file| (&file.place, file.metadata.modified().ok()));
        let Some(newest) = newest else { return Ok(format!("{found}, with no record yet")) };

        let (mut format, mut rejects, mut runs) = (F::default(), Rejects::default(), 0);
        let conventions = &self.settings.conventions;
        let mut count = |_: Run| {
            runs += 1;
            Ok(())
        };
        Follower::default().pass(SAMPLE_BYTES, Timestamp::now(), &mut rejects).read_all(
            std::slice::from_ref(newest),
            |line, runs| format.read_line(line, conventions, runs),
            &mut count,
        )?;
        format.flush(conventions, &mut count)?;
        let (path, bad) = (newest.path.display(), rejects.count());
        ensure!(runs > 0 || bad == 0, "no run in {path} can be read: is it this manager's log?");
        let written = Timestamp::try_from(newest.metadata.modified()?)?.strftime("%F %R UTC");
        let awaited =
            if newest.ends_in_half_a_line()? { "; its last line awaits its newline" } else { "" };
        Ok(format!(
            "{found}; the newest is {path}, written at {written}; in its first MiB, runs: {runs}, unreadable records: {bad}{awaited}"
        ))
    }

    fn rejected(&self) -> u64 {
        self.rejects.count()
    }
}

/// Once more than `limit` jobs await their records, takes the oldest tenth out.
pub fn take_oldest<Id: Ord, T, Age: Ord + Copy>(
    jobs: &mut BTreeMap<Id, T>,
    limit: usize,
    age: impl Fn(&T) -> Age,
) -> Vec<(Id, T)> {
    if jobs.len() <= limit {
        return Vec::new();
    }
    let mut ages: Vec<_> = jobs.values().map(&age).collect();
    let oldest = *ages.select_nth_unstable(limit / 10).1;
    // An array's jobs can all be of one age.
    jobs.extract_if(.., |_, job| age(job) <= oldest).take(limit / 10).collect()
}

/// The runs in a whole log, and how many of its lines were refused. Between any two lines the
/// format is stored and loaded, as it is between updates.
pub fn runs_in<F: Format>(log: &[u8]) -> Result<(Vec<Run>, usize)> {
    let (mut format, conventions) = (F::default(), Conventions::default());
    let (mut runs, mut refused) = (Vec::new(), 0);
    lines::read(log, &mut lines::Position::default(), u64::MAX, true, |_, line| {
        let outcome = line.and_then(|line| format.read_line(line, &conventions, &mut runs));
        refused += usize::from(outcome.is_err());
        format = serde_json::from_str(&serde_json::to_string(&format)?)?;
        Ok(())
    })?;
    format.flush(&conventions, &mut |run| {
        runs.push(run);
        Ok(())
    })?;
    for run in &runs {
        let has_user = !run.user.is_empty() || run.told == Told::Change;
        let is_sound = !run.id.is_empty() && has_user && !run.state.is_empty();
        ensure!(is_sound && run.end.is_none_or(|end| end >= run.start), "unsound: {run:?}");
    }
    Ok((runs, refused))
}
