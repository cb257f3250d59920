//! PBS Pro, OpenPBS and Torque, from the server's daily accounting logs.

mod id;
mod record;
mod resources;
mod started;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use joulebook_common::energy::Microjoules;
use serde::{Deserialize, Serialize};

use self::id::JobId;
use self::record::{Line, Values};
use self::started::Started;
use super::amounts::duration;
use super::log::fields::{State, exit_code, number, unix_time};
use super::log::files::{self, LogFile};
use super::log::{Conventions, Environment, Format, Names, first_folder, take_oldest};
use super::{Run, Sink};

const ACCOUNTING: &str = "server_priv/accounting";
/// Past this many, the oldest are forgotten. Their own last records still end them.
const MAX_STARTED: usize = 100_000;
/// A start's record is large, so no more than this many are held back.
const MAX_HELD_BACK: usize = 4096;
/// Thirty megawatts for a week. More is a counter's error.
const MAX_JOULES: f64 = 1.8e13;

#[derive(Default, Serialize, Deserialize)]
pub struct Pbs {
    /// Each job's latest start, by its id, until the job's last record.
    started: BTreeMap<JobId, Box<Started>>,
    /// The Unix time of the latest start in the log.
    latest: u32,
    /// What made the server's local time a Unix time then.
    offset: i64,
    /// The starts that have not been given yet.
    #[serde(default)]
    held_back: BTreeSet<JobId>,
}

impl Format for Pbs {
    const FILES: &str = "accounting logs";

    fn usual_path(environment: &Environment) -> Result<PathBuf> {
        let conf = environment.get("PBS_CONF_FILE").unwrap_or_else(|| "/etc/pbs.conf".into());
        let home = environment.get_or_read("PBS_HOME", &conf);
        let home = home.or_else(|| first_folder(&["/var/spool/pbs", "/var/spool/torque"]));
        Ok(home.with_context(|| format!("{} gives no PBS_HOME", conf.display()))?.join(ACCOUNTING))
    }

    fn files_in(folder: &Path) -> Result<Vec<LogFile>> {
        files::daily(&files::within(folder, &[ACCOUNTING, "accounting"]))
    }

    fn read_line(
        &mut self,
        line: &str,
        conventions: &Conventions,
        runs: &mut Vec<Run>,
    ) -> Result<()> {
        let line = Line::parse(line)?;
        if !b"SERDAzrc".contains(&line.kind) {
            return Ok(());
        }
        // Reservations can be deleted too.
        let id = JobId::parse(line.subject)
            .or_else(|error| if line.kind == b'D' { Ok(None) } else { Err(error) });
        let Some(id) = id? else { return Ok(()) };
        let read_start = |text: &str| if text.is_empty() { Ok(0) } else { number("start", text) };
        if line.kind == b'S' {
            let (user, start) = Values::user_and_start(line.text);
            let start = read_start(start)?;
            ensure!(start > 0 && !user.is_empty(), "it has no start or no user");
            self.begin(id, Started::new(line.text, start, line.clock()?), conventions, runs);
            return Ok(());
        }
        let values = Values::parse(line.text);
        let start = read_start(values.start)?;
        match line.kind {
            b'E' | b'R' if start > 0 => self.end(id, &line, (&values, start), conventions, runs)?,
            _ => {
                ensure!(line.kind != b'E' || !values.end.is_empty(), "it is cut short");
                if let Some(started) = self.started.get_mut(&id) {
                    // The clocks may have gone forward or back since it started.
                    let clock = line.clock()?;
                    let is_since_latest = clock + self.offset >= self.latest.into();
                    let offset = if is_since_latest { self.offset } else { started.offset };
                    started.note(line.kind, clock + offset, &values);
                }
            }
        }
        Ok(())
    }

    /// Most runs of a backlog end in it, so starts are given only now.
    fn flush(&mut self, conventions: &Conventions, sink: Sink) -> Result<()> {
        self.held_back.clear();
        for (&id, started) in &mut self.started {
            started.give_up_by(self.latest);
            started.news(id, conventions).map(&mut *sink).transpose()?;
        }
        self.started.retain(|_, started| !started.is_long_over(self.latest));
        Ok(())
    }
}

impl Pbs {
    fn begin(&mut self, id: JobId, new: Started, conventions: &Conventions, runs: &mut Vec<Run>) {
        match self.started.get(&id).map(|known| known.start) {
            // A log can be read twice.
            Some(start) if start > new.start => return,
            Some(start) if start < new.start => self.supersede(id, new.start, conventions, runs),
            _ => {}
        }
        if new.start >= self.latest {
            (self.latest, self.offset) = (new.start, new.offset);
        }
        self.started.insert(id, new.into());
        self.held_back.insert(id);
        if self.held_back.len() > MAX_HELD_BACK
            && let Some(oldest) = self.held_back.pop_first()
        {
            runs.extend(self.started.get_mut(&oldest).and_then(|it| it.news(oldest, conventions)));
        }
        let forgotten =
            take_oldest(&mut self.started, MAX_STARTED, |it| (it.is_running(), it.start));
        runs.extend(forgotten.into_iter().filter_map(|(id, mut it)| it.news(id, conventions)));
    }

    /// A job's earlier run is over by the time that its next starts.
    fn supersede(&mut self, id: JobId, start: u32, conventions: &Conventions, runs: &mut Vec<Run>) {
        if let Some(mut earlier) = self.started.remove(&id) {
            earlier.end_at(start, State::Requeued);
            runs.extend(earlier.news(id, conventions));
        }
    }

    /// Reads an `E` or `R` record, which tells all of one run.
    fn end(
        &mut self,
        id: JobId,
        line: &Line,
        (values, start): (&Values, u32),
        conventions: &Conventions,
        runs: &mut Vec<Run>,
    ) -> Result<()> {
        ensure!(!values.user.is_empty(), "it has no user");
        ensure!(!values.end.is_empty(), "it has no end");
        let mut end: u32 = number("end", values.end)?;
        if end < start {
            let walltime = duration(values.walltime).unwrap_or_default().as_secs();
            end = start.saturating_add(walltime as u32);
        }
        let own = match self.started.get(&id) {
            Some(known) if known.is_run(start, end) => self.started.remove(&id),
            Some(known) if known.start < start => {
                self.supersede(id, start, conventions, runs);
                None
            }
            _ => None,
        };
        let mut run = run(id, values, start, conventions);
        run.end = unix_time(end);
        let mut state = None;
        if let Some(mut own) = own {
            self.held_back.remove(&id);
            // A job that is deleted while it waits for its rerun repeats its last start.
            if own.state() == State::Requeued && line.kind == b'E' {
                runs.extend(own.news(id, conventions));
                return Ok(());
            }
            own.complete(&mut run);
            state = Some(own.state()).filter(|&state| state == State::Cancelled);
            if line.kind == b'R' {
                self.started.insert(id, own.requeued_at(end).into());
            }
        }
        let status = values.exit_status.parse().ok();
        let state = match (line.kind, status) {
            (b'R', _) => State::Requeued,
            (_, Some(0)) => State::Completed,
            (_, Some(-29)) => State::Timeout,
            (_, Some(-27 | -26)) => State::OutOfMemory,
            (_, Some(256..)) => state.unwrap_or(State::Cancelled.or_timeout(&run)),
            (_, Some(..0)) => state.unwrap_or(State::Failed.or_timeout(&run)),
            _ => state.unwrap_or(State::Failed),
        };
        run.state = state.word();
        run.exit_code = match status {
            Some(status @ 256..) => exit_code(0, status - 256),
            other => other.map(|code| exit_code(code, 0)).unwrap_or_default(),
        };
        let joules = values.kwh.parse().map(|kwh: f64| kwh * 3.6e6).or(values.joules.parse());
        let joules = joules.ok().filter(|&joules| joules > 0.0 && joules < MAX_JOULES);
        run.energy = joules.map(Microjoules::from_joules);
        runs.push(run);
        Ok(())
    }
}

/// What the records of a start and of an end both tell.
fn run(id: JobId, values: &Values, start: u32, conventions: &Conventions) -> Run {
    let Values { user, group, account, project, .. } = *values;
    let project = if project == "_pbs_project_default" { "" } else { project };
    let (nodes, allocation) = resources::held(values);
    Run {
        id: id.to_string(),
        alias: id.alias(),
        name: values.name.into(),
        user: user.into(),
        group: group.into(),
        project: conventions.project(&Names { project, account, department: "", group, user }),
        partition: values.queue.into(),
        reservation: values.reservation.into(),
        submit: values.created.parse().ok().and_then(unix_time),
        start: unix_time(start).unwrap_or(Timestamp::UNIX_EPOCH),
        time_limit: duration(values.time_limit).filter(|limit| !limit.is_zero()),
        nodes,
        allocation,
        ..Run::default()
    }
}
