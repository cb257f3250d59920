//! Gathers what the node itself says of a job's GPUs, on a thread, since any of it may block.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use tracing::warn;

use super::device_filter::{self, Rules};
use super::gres_conf::{self, GresConf};
use super::helper::Helper;
use super::prolog::{Name, PrologDir};
use crate::kernel_file::is_gone;

/// Slurm attaches the filter a moment after it makes the cgroup, or never.
pub const FILTER_WAIT: Duration = Duration::from_secs(5);
const POLL_PERIODS: (Duration, Duration) = (Duration::from_millis(10), Duration::from_millis(250));
const CONF_LIFE: Duration = Duration::from_secs(60);

pub struct Request {
    pub run: u64,
    pub job_id: String,
    pub node: String,
    pub cgroup: Option<PathBuf>,
    pub age: Duration,
}

#[derive(Default)]
pub struct Evidence {
    pub filter: Option<Rules>,
    pub prolog: Option<Vec<Name>>,
    pub conf: Arc<GresConf>,
}

pub struct Gatherer {
    helper: Option<Helper>,
    prolog: PrologDir,
    gres_conf: Option<PathBuf>,
    conf: Option<(String, Instant, Arc<GresConf>)>,
    warned_of_filter: bool,
    warned_of_prolog: bool,
}

struct Open {
    request: Request,
    since: Instant,
    due: Instant,
    evidence: Evidence,
}

impl Gatherer {
    pub fn new(helper: Option<Helper>, prolog: PrologDir, gres_conf: Option<PathBuf>) -> Self {
        let (warned_of_filter, warned_of_prolog) = (false, false);
        Self { helper, prolog, gres_conf, conf: None, warned_of_filter, warned_of_prolog }
    }

    pub fn run(mut self, requests: &Receiver<Request>, results: &Sender<(u64, Evidence)>) {
        let mut open: Vec<Open> = Vec::new();
        loop {
            let due =
                open.iter().map(|job| job.due.saturating_duration_since(Instant::now())).min();
            match requests.recv_timeout(due.unwrap_or(Duration::MAX)) {
                Ok(request) => {
                    let (now, conf) = (Instant::now(), self.conf(&request.node));
                    let evidence = Evidence { conf, ..Evidence::default() };
                    open.push(Open { request, since: now, due: now, evidence });
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            for job in open.extract_if(.., |job| job.due <= Instant::now() && self.gather(job)) {
                if results.send((job.request.run, job.evidence)).is_err() {
                    return;
                }
            }
        }
    }

    /// Returns whether there is nothing more to wait for.
    fn gather(&mut self, job: &mut Open) -> bool {
        if job.evidence.prolog.is_none() {
            job.evidence.prolog = self.prolog(&job.request.job_id);
        }
        let (Some(helper), Some(cgroup)) = (&mut self.helper, &job.request.cgroup) else {
            return true;
        };
        match File::open(cgroup).and_then(|cgroup| helper.program(cgroup.as_fd())) {
            Ok(program) if program.is_empty() => {
                let waited = job.since.elapsed();
                job.due = Instant::now() + (waited / 4).clamp(POLL_PERIODS.0, POLL_PERIODS.1);
                return job.request.age + waited >= FILTER_WAIT;
            }
            Ok(program) => job.evidence.filter = device_filter::rules(&program),
            Err(error)
                if is_gone(&error) || std::mem::replace(&mut self.warned_of_filter, true) => {}
            Err(error) => warn!(%error, "cannot read a job's device filter; using the other ways"),
        }
        true
    }

    fn prolog(&mut self, job_id: &str) -> Option<Vec<Name>> {
        let names = self.prolog.read(job_id).inspect_err(|error| {
            let absent = error.kind() == io::ErrorKind::NotFound;
            if !absent && !std::mem::replace(&mut self.warned_of_prolog, true) {
                let file = self.prolog.path.join(job_id);
                warn!(file = %file.display(), %error, "ignoring the prolog's file");
            }
        });
        names.ok()
    }

    /// A configless node gets its files when slurmd starts, which may be after we do.
    fn conf(&mut self, node: &str) -> Arc<GresConf> {
        self.conf.take_if(|(known, read, _)| known != node || read.elapsed() > CONF_LIFE);
        let (_, _, conf) = self.conf.get_or_insert_with(|| {
            let path = self.gres_conf.clone().unwrap_or_else(gres_conf::default_path);
            let conf = GresConf::read(&path, node);
            if let Some(error) = &conf.unreadable {
                warn!(error, "Slurm's numbers for the GPUs are unknown");
            }
            (node.to_owned(), Instant::now(), Arc::new(conf))
        });
        Arc::clone(conf)
    }
}
