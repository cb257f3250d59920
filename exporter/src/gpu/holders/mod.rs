//! Finds which GPUs a unit holds, from what it cannot edit. For a job, that is its cgroup's device
//! filter, else a prolog's file, else Slurm's controller. The kubelet and libvirt are asked.

mod allow_list;
mod claims;
mod device_filter;
mod evidence;
mod gres_conf;
mod helper;
mod kubelet;
mod numbering;
mod prolog;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};

use joulebook_common::manager::Manager;
use tracing::warn;

use self::claims::{Claim, Told};
use self::evidence::{Evidence, FILTER_WAIT, Gatherer, Request};
use self::gres_conf::GresConf;
use self::helper::Helper;
pub use self::helper::serve_device_filters;
use self::kubelet::Kubelet;
use self::numbering::Numbering;
use self::prolog::PrologDir;
use super::board::Board;
use super::books::Books;
use super::flags::{GpuFlags, OrderMap};
use super::shares::Hold;
use super::{Job, readers};
use crate::finding::Finding;
use crate::paths::Paths;
use crate::slurm::{self, Answer, Controller};
use crate::units::managers::Rules;
use crate::units::managers::libvirt::Domain;

const SUBJECT: &str = "GPU holders";

type Channels = (Sender<Request>, Receiver<(u64, Evidence)>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Way {
    DeviceFilter,
    Prolog,
    Scontrol,
    KubeletCheckpoint,
    PodResources,
    Libvirt,
    Failed,
}

impl Way {
    pub fn name(self) -> &'static str {
        match self {
            Self::DeviceFilter => "device_filter",
            Self::Prolog => "prolog",
            Self::Scontrol => "scontrol",
            Self::KubeletCheckpoint => "kubelet_checkpoint",
            Self::PodResources => "pod_resources",
            Self::Libvirt => "libvirt",
            Self::Failed => "failed",
        }
    }
}

pub struct Holders {
    /// Until its thread starts.
    gatherer: Option<Gatherer>,
    channels: Option<Channels>,
    lookups: BTreeMap<u64, Lookup>,
    kubelet: Option<Arc<Kubelet>>,
    order_map: OrderMap,
    gres_conf: Option<PathBuf>,
    prolog: PrologDir,
    /// Why device filters cannot be read.
    no_filters: Option<String>,
    /// Whether the last job needed the controller. It forgets an ended job's GPUs, so the next
    /// job is then asked about at once.
    controller_needed: bool,
    pub found: BTreeMap<Way, u64>,
}

struct Lookup {
    manager: Manager,
    job_id: String,
    node: String,
    evidence: Option<Evidence>,
    failed: bool,
}

enum Outcome {
    Waiting,
    Found(Way, Vec<Hold>),
    Unknown,
}

impl Holders {
    pub fn open(paths: &Paths, flags: &GpuFlags, managers: &[&Rules]) -> Self {
        let mut managers = managers.iter().map(|rules| rules.manager);
        let kubelet = managers.clone().any(|manager| manager == Manager::K8s);
        let kubelet = kubelet.then(|| Arc::new(Kubelet::open(flags)));
        let helper = if managers.all(|manager| matches!(manager, Manager::K8s | Manager::Libvirt)) {
            Err("no scheduler's jobs are followed".to_owned())
        } else if rustix::fs::statfs(&paths.cgroupfs)
            .is_ok_and(|mount| mount.f_type == libc::CGROUP2_SUPER_MAGIC)
        {
            Helper::start().map_err(|error| error.to_string())
        } else {
            Err("the node does not have cgroup v2".to_owned())
        };
        let prolog = PrologDir::new(flags.prolog_dir());
        Self {
            no_filters: helper.as_ref().err().cloned(),
            gatherer: Some(Gatherer::new(
                paths.cgroupfs.clone(),
                helper.ok(),
                kubelet.clone(),
                prolog.clone(),
                flags.gres_config_file.clone(),
            )),
            channels: None,
            kubelet,
            lookups: BTreeMap::new(),
            gres_conf: flags.gres_config_file.clone(),
            order_map: flags.gpu_order_map.clone().unwrap_or_default(),
            prolog,
            controller_needed: false,
            found: BTreeMap::new(),
        }
    }

    pub fn look_up(&mut self, job: &Job, controller: &mut Controller) {
        if let Some(gatherer) = self.gatherer.take() {
            let ((ask, requests), (results, answers)) = (mpsc::channel(), mpsc::channel());
            readers::spawn("gpu-holders", move || gatherer.run(&requests, &results));
            self.channels = Some((ask, answers));
            self.controller_needed = self.no_filters.is_some() && !self.prolog.path.exists();
        }
        if job.manager == Manager::Slurm && self.controller_needed && job.age < FILTER_WAIT {
            controller.ask(job.run, job.id, job.node);
        }
        let (job_id, node) = (job.id.to_owned(), job.node.to_owned());
        let request = Request {
            run: job.run,
            manager: job.manager,
            job_id: job_id.clone(),
            node: node.clone(),
            cgroup: job.cgroup.cloned(),
            age: job.age,
        };
        let sent = job.manager != Manager::Libvirt
            && self.channels.as_ref().is_some_and(|(ask, _)| ask.send(request).is_ok());
        let told = || Told { claims: job.domain.and_then(virtual_gpus), ..Told::default() };
        let evidence = (!sent).then(|| Evidence { told: told(), ..Evidence::default() });
        self.lookups.insert(
            job.run,
            Lookup { manager: job.manager, job_id, node, evidence, failed: false },
        );
    }

    /// Enters in `books` the holds that have become known.
    pub fn resolve(
        &mut self,
        boards: &[Option<Arc<Board>>],
        books: &mut Books,
        controller: &mut Controller,
    ) {
        for (run, evidence) in self.channels.iter().flat_map(|(_, answers)| answers.try_iter()) {
            if let Some(lookup) = self.lookups.get_mut(&run) {
                lookup.evidence = Some(evidence);
            }
        }
        self.lookups.retain(|&run, lookup| {
            let Some(evidence) = &lookup.evidence else { return books.has(run) };
            if !books.has(run) {
                return false;
            }
            let numbering = Numbering { boards, conf: &evidence.conf, order_map: &self.order_map };
            let outcome = if lookup.manager == Manager::Slurm {
                self.controller_needed = evidence.conf.shares_gpus();
                decide(evidence, &numbering, || {
                    self.controller_needed = true;
                    controller.ask(run, &lookup.job_id, &lookup.node)
                })
            } else {
                let found = evidence.told.holds(evidence.prolog.as_deref(), boards);
                found.map_or(Outcome::Unknown, |(way, holds)| Outcome::Found(way, holds))
            };
            match outcome {
                Outcome::Found(way, holds) => {
                    *self.found.entry(way).or_default() += 1;
                    books.set_holds(run, Some(holds));
                    return false;
                }
                Outcome::Unknown if !std::mem::replace(&mut lookup.failed, true) => {
                    let failures = self.found.entry(Way::Failed).or_default();
                    *failures += 1;
                    if failures.is_power_of_two() {
                        warn!(
                            manager = lookup.manager.name(),
                            job = lookup.job_id,
                            failures,
                            "cannot tell a job's GPUs; docs/gpus.md has the ways"
                        );
                    }
                    books.set_holds(run, None);
                }
                _ => {}
            }
            true
        });
    }

    pub fn findings(&self, boards: &[Option<Arc<Board>>], node: &str) -> Vec<Finding> {
        let path = self.gres_conf.clone().unwrap_or_else(slurm::conf::gres_file);
        let conf = &GresConf::read(&path, node);
        let numbering = Numbering { boards, conf, order_map: &self.order_map };
        let devices = boards.iter().flatten().map(|board| board.devices().len() as u32).sum();
        let name = |index| Some(format!("{index} is {}", numbering.by_index(index)?.1.uuid));
        let order = (0..devices).filter_map(name).collect::<Vec<_>>().join(", ");
        let subject = "Slurm's GPUs";
        let cure = "let the exporter's user read the node's gres.conf, or set --collector.slurm.gpu-order-map";
        let order = match &conf.unreadable {
            _ if !order.is_empty() => Finding::found(subject, order),
            Some(error) => Finding::broken(subject, error, cure),
            None => {
                Finding::absent(subject, format!("none of {} is a known GPU", path.display()), cure)
            }
        };
        let kubelet = self.kubelet.as_ref().and_then(|kubelet| kubelet.finding());
        [self.ways(), order].into_iter().chain(kubelet).collect()
    }

    fn ways(&self) -> Finding {
        let prolog = self.prolog.path.display();
        match &self.no_filters {
            None => Finding::found(
                SUBJECT,
                "from the job's device filter, else the prolog, else Slurm's scontrol",
            ),
            Some(_) if self.prolog.path.is_dir() => Finding::found(
                SUBJECT,
                format!("from the prolog's files in {prolog}, else scontrol"),
            ),
            Some(reason) => Finding::absent(
                SUBJECT,
                format!("from one scontrol call a job, since {reason} and there is no {prolog}"),
                "with PrivateData=jobs, or to spare the controller, install joulebook-prolog \
                 (docs/gpus.md)",
            ),
        }
    }
}

/// `None` if only the machine's UUID is known.
fn virtual_gpus(domain: &Domain) -> Option<(Way, Vec<Claim>)> {
    let parts = domain.gpus.iter().filter(|gpu| !gpu.passed_through);
    let claims =
        parts.map(|gpu| Claim { device: gpu.address.clone(), portion: gpu.portion.unwrap_or(1.0) });
    domain.cpus.map(|_| (Way::Libvirt, claims.collect()))
}

fn decide(evidence: &Evidence, numbering: &Numbering, ask: impl FnOnce() -> Answer) -> Outcome {
    if numbering.boards.iter().all(Option::is_none) {
        return Outcome::Unknown;
    }
    let filter = || Some((Way::DeviceFilter, numbering.granted(evidence.filter.as_ref()?)?));
    let prolog = || Some((Way::Prolog, numbering.named(evidence.prolog.as_ref()?)?));
    let local = filter().or_else(prolog);
    // Only the controller knows how much of a shared GPU a job has.
    let complete = |(way, holds): &(Way, Vec<Hold>)| {
        !evidence.conf.shares_gpus() || (*way == Way::DeviceFilter && holds.is_empty())
    };
    let allocated = match local.as_ref().is_some_and(complete) {
        true => None,
        false => match ask() {
            Answer::Pending => return Outcome::Waiting,
            Answer::Unknown => None,
            Answer::Known(job) => job.gres.and_then(|gres| numbering.allocated(&gres)),
        },
    };
    match (local, allocated) {
        (Some((way, mut holds)), Some(allocated))
            if way == Way::DeviceFilter || allocated.is_empty() =>
        {
            for hold in &mut holds {
                let same = allocated.iter().find(|other| other.device == hold.device);
                hold.portion = same.or(allocated.first()).map_or(1.0, |other| other.portion);
            }
            Outcome::Found(way, holds)
        }
        (_, Some(holds)) => Outcome::Found(Way::Scontrol, holds),
        (Some((way, holds)), None) => Outcome::Found(way, holds),
        (None, None) => Outcome::Unknown,
    }
}
