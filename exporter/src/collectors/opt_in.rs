//! Which jobs have asked to be profiled, by setting an environment variable.
//!
//! Reading a process's environment takes its memory lock and may fault its pages in, so it can
//! hang for as long as the process likes. A thread that hangs is left behind, with its one job.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Read};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::thread::CapabilitySet;

use super::Job;
use crate::finding::Finding;
use crate::ledger::RunKey;
use crate::paths::Paths;

/// A job is looked at again after half its age, up to this.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const PATIENCE: Duration = Duration::from_millis(100);
const HUNG_AFTER: Duration = Duration::from_secs(1);
const MAX_HUNG: usize = 16;
const MAX_PROCESSES: usize = 1024;
const MAX_ENVIRONMENT_BYTES: u64 = 1 << 20;

pub(super) struct OptIn(Arc<Search>);

struct Search {
    paths: Paths,
    /// Each as `NAME=`. With none, every job is in.
    prefixes: Vec<String>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    looks: HashMap<RunKey, Look>,
    /// The jobs that are being read, and since when.
    in_flight: HashMap<RunKey, Instant>,
}

struct Look {
    first: Instant,
    next: Instant,
    verdict: Verdict,
}

#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
enum Verdict {
    Denied,
    Unset,
    Set,
}

impl OptIn {
    pub fn new(paths: &Paths, variables: &[String]) -> Self {
        let prefixes = variables.iter().map(|name| format!("{name}=")).collect();
        Self(Arc::new(Search { paths: paths.clone(), prefixes, state: Mutex::default() }))
    }

    pub fn capabilities(&self) -> CapabilitySet {
        match self.0.prefixes.is_empty() {
            true => CapabilitySet::empty(),
            false => CapabilitySet::SYS_PTRACE | CapabilitySet::DAC_READ_SEARCH,
        }
    }

    /// The jobs known to have opted in. One that has stays in until it ends.
    pub fn select<'a>(&self, jobs: &'a [Job]) -> Vec<&'a Job> {
        if self.0.prefixes.is_empty() {
            return jobs.iter().collect();
        }
        let due = self.0.due(jobs);
        if !due.is_empty() {
            let (search, (working, done)) = (self.0.clone(), mpsc::channel::<()>());
            let _ = thread::Builder::new().name("environments".into()).spawn(move || {
                due.iter().for_each(|job| search.look_at(job));
                drop(working);
            });
            let _ = done.recv_timeout(PATIENCE);
        }
        let state = self.0.state.lock();
        let is_in = |key| state.looks.get(key).is_some_and(|look| look.verdict == Verdict::Set);
        jobs.iter().filter(|job| is_in(&job.key)).collect()
    }

    pub fn fault(&self, collector: &str) -> Option<Finding> {
        let state = self.0.state.lock();
        if state.in_flight.len() >= MAX_HUNG {
            let cure = "look for processes in state D";
            return Some(Finding::broken(collector, "reading jobs' environments hangs", cure));
        }
        state.looks.values().any(|look| look.verdict == Verdict::Denied).then(|| {
            let cure = "start the exporter as root, with CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH";
            Finding::broken(collector, "jobs' environments cannot be read", cure)
        })
    }
}

impl Search {
    /// None while a search is still getting on.
    fn due(&self, jobs: &[Job]) -> Vec<Job> {
        let (now, State { looks, in_flight }) = (Instant::now(), &mut *self.state.lock());
        let live: HashSet<_> = jobs.iter().map(|job| job.key).collect();
        looks.retain(|key, _| live.contains(key));
        if in_flight.len() >= MAX_HUNG || in_flight.values().any(|at| at.elapsed() < HUNG_AFTER) {
            return Vec::new();
        }
        let is_due = |job: &&Job| {
            let new = Look { first: now, next: now, verdict: Verdict::Unset };
            let look = looks.entry(job.key).or_insert(new);
            look.verdict != Verdict::Set && look.next <= now && !in_flight.contains_key(&job.key)
        };
        jobs.iter().filter(is_due).cloned().collect()
    }

    fn look_at(&self, job: &Job) {
        if self.state.lock().in_flight.contains_key(&job.key) {
            return;
        }
        self.state.lock().in_flight.insert(job.key, Instant::now());
        let mut verdict = None;
        for pid in job.place.pids(&self.paths.cgroupfs).into_iter().take(MAX_PROCESSES) {
            verdict = verdict.max(self.verdict_on(pid));
            if verdict == Some(Verdict::Set) {
                break;
            }
        }
        let mut state = self.state.lock();
        state.in_flight.remove(&job.key);
        if let Some(look) = state.looks.get_mut(&job.key).filter(|it| it.verdict != Verdict::Set) {
            look.verdict = verdict.unwrap_or(Verdict::Unset);
            look.next = Instant::now() + (look.first.elapsed() / 2).min(LONGEST_PAUSE);
        }
    }

    /// `None` for a process that is gone.
    fn verdict_on(&self, pid: i32) -> Option<Verdict> {
        let file = match File::open(self.paths.procfs.join(format!("{pid}/environ"))) {
            Ok(file) => file,
            Err(error) => {
                return (error.kind() == ErrorKind::PermissionDenied).then_some(Verdict::Denied);
            }
        };
        let entries = BufReader::new(file.take(MAX_ENVIRONMENT_BYTES)).split(0);
        let is_set = (entries.map_while(Result::ok))
            .any(|entry| self.prefixes.iter().any(|prefix| entry.starts_with(prefix.as_bytes())));
        Some(if is_set { Verdict::Set } else { Verdict::Unset })
    }
}
