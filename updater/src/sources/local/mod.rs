//! Commands started with `joulebook run`, read from the log that it writes.

mod record;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use joulebook_common::amounts::Amounts;
use joulebook_common::energy::Microjoules;
use joulebook_common::hostlist::Hostlist;
use nix::unistd::{Group, User};
use rustix::fs::OFlags;

pub use self::record::{End, Energy, Exit, Record, append, path_of};
use super::log::files::{self, LogFile, Place};
use super::log::follower::{BYTES_A_PASS, Follower};
use super::rejects::Rejects;
use super::{Allocation, JobSource, Progress, Resume, Run, Sink};

const MAX_CPUS: u32 = 1 << 16;
const MAX_WATTS: f64 = 1e6;

/// How far each log has been read, by its name.
type Cursor = BTreeMap<String, Follower>;

pub struct Local {
    /// A log, or a folder with one for each user.
    path: PathBuf,
    rejects: Rejects,
}

impl Local {
    pub fn new(path: PathBuf) -> Self {
        Self { path, rejects: Rejects::default() }
    }

    /// Each log's files. There is none before the first run.
    fn logs(&self) -> Result<Vec<(String, Vec<LogFile>)>> {
        if self.path.is_dir() {
            let is_log = |name: &str| name.ends_with(".jsonl").then_some(Place::Current);
            let logs = files::list(&self.path, is_log)?.into_iter();
            return Ok(logs.map(|log| (file_name(&log.path), vec![log])).collect());
        }
        let is_missing = matches!(self.path.with_file_name(".").try_exists(), Ok(false));
        let files = if is_missing { Vec::new() } else { files::with_copies(&self.path)? };
        Ok(Vec::from_iter((!files.is_empty()).then(|| (file_name(&self.path), files))))
    }
}

/// Refuses a file whose lines could be anyone's but its owner's.
fn open(log: &Path, configured: &Path) -> Result<File> {
    let open = || {
        let links = if log == configured { OFlags::empty() } else { OFlags::NOFOLLOW };
        let flags = (links | OFlags::NONBLOCK).bits() as i32;
        let file = File::options().read(true).custom_flags(flags).open(log)?;
        let metadata = file.metadata()?;
        ensure!(metadata.is_file(), "it is not a plain file");
        ensure!(metadata.mode() & 0o002 == 0, "any user can write to it");
        Ok(file)
    };
    open().with_context(|| format!("cannot use {}", log.display()))
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

impl JobSource for Local {
    /// The first read takes the whole log: its runs carry their own energy, however old they are.
    fn read(&mut self, resume: Resume, now: Timestamp, sink: Sink) -> Result<Progress> {
        let mut last: Cursor = match resume {
            Resume::From(_) => Cursor::new(),
            Resume::Cursor(text) => {
                serde_json::from_str(text).context("the stored cursor is not one of a local log")?
            }
        };
        let mut next = Cursor::new();
        for (name, files) in self.logs()? {
            let mut follower = last.remove(&name).unwrap_or_default();
            // No user's file, however large, holds up the others for long.
            let mut pass = follower.pass(BYTES_A_PASS, now, &mut self.rejects);
            for log in &files {
                if !pass.needs(log) {
                    continue;
                }
                match open(&log.path, &self.path) {
                    Err(_) if log.place == Place::Stray => {}
                    // One user's file holds up nobody else's.
                    Err(error) if log.path != self.path => pass.rejects.add("a whole log", &error),
                    file => {
                        let file = file?;
                        let owner = owner_of(&file)?;
                        let add = |line: &str, runs: &mut Vec<Run>| {
                            parse(line, &owner).map(|run| runs.push(run))
                        };
                        pass.read(log, &file, add, sink)?;
                    }
                }
            }
            pass.finish();
            next.insert(name, follower);
        }
        Ok(Progress { cursor: serde_json::to_string(&next)?, until: now })
    }

    fn check(&mut self) -> Result<String> {
        let logs = self.logs()?;
        let mut files =
            logs.iter().flat_map(|(_, files)| files).filter(|it| it.place != Place::Stray);
        files.try_for_each(|file| open(&file.path, &self.path).map(drop))?;
        let path = self.path.display();
        Ok(match logs.len() {
            0 => format!("no run has been logged in {path} yet"),
            1 => format!("the log in {path} is readable"),
            count => format!("{count} logs in {path} are readable"),
        })
    }

    fn rejected(&self) -> u64 {
        self.rejects.count()
    }
}

/// What all the runs of a file have in common.
fn owner_of(file: &File) -> Result<Run> {
    let uid = file.metadata()?.uid();
    // A file's own group may be its folder's.
    let gid = User::from_uid(uid.into()).ok().flatten().map(|user| user.gid.as_raw());
    let group = gid.and_then(|gid| Group::from_gid(gid.into()).ok().flatten());
    let group = group.map(|group| group.name).unwrap_or_default();
    let user = super::user_name(uid);
    // Members of a project see its totals, so users share none.
    Ok(Run { project: user.clone(), user, uid: Some(uid), group, gid, ..Run::default() })
}

fn parse(line: &str, owner: &Run) -> Result<Run> {
    let Record { id, name, workdir, host, start, cpus, end } = serde_json::from_str(line)?;
    ensure!(!id.is_empty(), "the id is empty");
    ensure!(!host.contains([',', '[']), "the host is a list of hosts");
    let energy = end.as_ref().and_then(|end| end.energy);
    ensure!(energy.is_none_or(|energy| energy.joules >= 0.0), "the energy is negative");
    // Users write these files, and one user's line must not swamp everybody's sums.
    let last = end.as_ref().map_or(start, |end| end.time.max(start));
    let is_usual = |time: Timestamp| u32::try_from(time.as_second()).is_ok();
    ensure!(is_usual(start) && is_usual(last), "a time is before 1970 or after 2105");
    let most_joules = MAX_WATTS * (last.duration_since(start).as_secs_f64() + 60.0);
    ensure!(
        cpus <= MAX_CPUS && energy.is_none_or(|energy| energy.joules <= most_joules),
        "no machine has so many CPUs or uses so much energy"
    );
    let custom = Amounts::default().plus(end.iter().flat_map(|end| end.custom.iter()))?;
    // As Slurm words them.
    let (state, exit_code) = match end.as_ref().map(|end| end.exit) {
        None => ("RUNNING", String::new()),
        Some(Exit::Code(0)) => ("COMPLETED", "0:0".to_owned()),
        Some(Exit::Code(code)) => ("FAILED", format!("{code}:0")),
        Some(Exit::Signal(signal)) => ("CANCELLED", format!("0:{signal}")),
    };
    Ok(Run {
        id,
        name,
        workdir,
        submit: Some(start),
        start,
        // The clock may have been set back meanwhile.
        end: end.map(|end| end.time.max(start)),
        state: state.to_owned(),
        exit_code,
        nodes: Hostlist::new(host),
        allocation: Allocation { nodes: 1, cpus, ..Allocation::default() },
        energy: energy.map(|energy| Microjoules::from_joules(energy.joules)),
        energy_source: energy.map(|energy| energy.source),
        custom: custom.iter().map(|(name, total)| (name.to_owned(), total.into())).collect(),
        ..owner.clone()
    })
}
