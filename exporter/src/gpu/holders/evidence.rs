//! Gathers what the node itself says of a job's GPUs, on a thread, since any of it may block.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use joulebook_common::manager::Manager;
use tracing::warn;

use super::allow_list::AllowList;
use super::claims::Told;
use super::device_filter::{self, Rules};
use super::gres_conf::GresConf;
use super::helper::Helper;
use super::kubelet::Kubelet;
use super::prolog::{Name, PrologDir};
use crate::kernel_file::is_gone;
use crate::slurm;
use crate::units::cgroups::{Controller, Place, Version};

/// Slurm attaches the filter a moment after it makes the cgroup, or never.
pub const FILTER_WAIT: Duration = Duration::from_secs(5);
const POLL_PERIODS: (Duration, Duration) = (Duration::from_millis(10), Duration::from_millis(250));
const CONF_LIFE: Duration = Duration::from_secs(60);

pub struct Request {
    pub run: u64,
    pub manager: Manager,
    pub job_id: String,
    pub node: String,
    pub cgroup: Option<Place>,
    pub age: Duration,
}

#[derive(Default)]
pub struct Evidence {
    pub filter: Option<Rules>,
    pub prolog: Option<Vec<Name>>,
    pub conf: Arc<GresConf>,
    pub told: Told,
}

pub struct Gatherer {
    cgroupfs: PathBuf,
    helper: Option<Helper>,
    kubelet: Option<Arc<Kubelet>>,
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
    pub fn new(
        cgroupfs: PathBuf,
        helper: Option<Helper>,
        kubelet: Option<Arc<Kubelet>>,
        prolog: PrologDir,
        gres_conf: Option<PathBuf>,
    ) -> Self {
        let (warned_of_filter, warned_of_prolog) = (false, false);
        Self {
            cgroupfs,
            helper,
            kubelet,
            prolog,
            gres_conf,
            conf: None,
            warned_of_filter,
            warned_of_prolog,
        }
    }

    pub fn run(mut self, requests: &Receiver<Request>, results: &Sender<(u64, Evidence)>) {
        let mut open: Vec<Open> = Vec::new();
        loop {
            let due =
                open.iter().map(|job| job.due.saturating_duration_since(Instant::now())).min();
            match requests.recv_timeout(due.unwrap_or(Duration::MAX)) {
                Ok(request) => {
                    let conf =
                        (request.manager == Manager::Slurm).then(|| self.conf(&request.node));
                    let (now, conf) = (Instant::now(), conf.unwrap_or_default());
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
        let (request, evidence, waited) = (&job.request, &mut job.evidence, job.since.elapsed());
        let patient = request.age + waited < FILTER_WAIT;
        let complete = match request.manager {
            Manager::Slurm => self.of_slurm(request, evidence),
            Manager::K8s => {
                // The kubelet may be starting too, so even an old pod is waited for.
                let (kubelet, patient) = (self.kubelet.as_ref(), waited < FILTER_WAIT);
                evidence.told.claims = kubelet.and_then(|it| it.claims(&request.job_id, patient));
                job.due = Instant::now() + POLL_PERIODS.1;
                return evidence.told.claims.is_some() || !patient;
            }
            _ => self.of_batch_job(request, evidence),
        };
        job.due = Instant::now() + (waited / 4).clamp(POLL_PERIODS.0, POLL_PERIODS.1);
        complete || !patient
    }

    fn of_slurm(&mut self, request: &Request, evidence: &mut Evidence) -> bool {
        if evidence.prolog.is_none() {
            evidence.prolog = self.prolog(&request.job_id);
        }
        let cgroup = request.cgroup.as_ref().filter(|place| place.version != Version::V1);
        let folder = cgroup.map(|place| place.folder(&self.cgroupfs, Controller::Devices));
        let Some(program) = folder.and_then(|folder| self.program(&folder)) else { return true };
        evidence.filter = device_filter::rules(&program).filter(|_| !program.is_empty());
        !program.is_empty()
    }

    /// A scheduler edits a job's list of devices line by line, and has done so by the time that it
    /// lets a process in.
    fn of_batch_job(&mut self, request: &Request, evidence: &mut Evidence) -> bool {
        if evidence.prolog.is_none() {
            evidence.prolog = self.prolog(&format!("{}-{}", request.manager, request.job_id));
        }
        let Some(place) = &request.cgroup else { return true };
        let running = !place.pids(&self.cgroupfs).is_empty();
        let folders = place.members(place.folder(&self.cgroupfs, Controller::Devices));
        let lists = folders.iter().map(|folder| match place.version {
            Version::V1 => {
                fs::read_to_string(folder.join("devices.list")).ok().map(AllowList::Text)
            }
            _ => self.program(folder).filter(|it| !it.is_empty()).map(AllowList::Program),
        });
        match lists.collect() {
            Some(lists) => evidence.told.allowed = lists,
            None => return evidence.prolog.is_some(),
        }
        running
    }

    /// `None` if it cannot be read.
    fn program(&mut self, cgroup: &Path) -> Option<Vec<u8>> {
        let helper = self.helper.as_mut()?;
        let program = File::open(cgroup).and_then(|cgroup| helper.program(cgroup.as_fd()));
        if let Err(error) = &program
            && !is_gone(error)
            && !std::mem::replace(&mut self.warned_of_filter, true)
        {
            warn!(%error, "cannot read a job's device filter; using the other ways");
        }
        program.ok()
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
            let path = self.gres_conf.clone().unwrap_or_else(slurm::conf::gres_file);
            let conf = GresConf::read(&path, node);
            if let Some(error) = &conf.unreadable {
                warn!(error, "Slurm's numbers for the GPUs are unknown");
            }
            (node.to_owned(), Instant::now(), Arc::new(conf))
        });
        Arc::clone(conf)
    }
}
