//! GPUs: `readers` sample each board, `holders` finds who holds it, and `books` charges them.

mod amd;
mod board;
mod books;
mod flags;
mod holders;
mod integrator;
mod local_jobs;
mod metrics;
mod nvidia;
mod readers;
mod sampler;
mod shares;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, thread};

use joulebook_common::energy::Microjoules;
use joulebook_common::families;
use joulebook_common::manager::Manager;
use joulebook_common::page::Page;
use joulebook_common::source::Source;
use nvml_wrapper::error::NvmlError;
use serde::{Deserialize, Serialize};

use self::board::Probe;
pub use self::books::Books as GpuState;
pub use self::flags::GpuFlags;
use self::flags::GpuType;
use self::holders::Holders;
pub use self::holders::serve_device_filters;
use self::local_jobs::LocalJobs;
use self::metrics::View;
use self::readers::{Readers, Search, Slot, State};
use crate::finding::Finding;
use crate::paths::Paths;
use crate::slurm::Controller;
use crate::system::{hostname, since_boot};
use crate::units::cgroups::Place;
use crate::units::managers::Rules;
use crate::units::managers::libvirt::Domain;

/// A search that takes longer counts as hung.
const SEARCH_TIME: Duration = Duration::from_secs(30);
const SUBJECT: &str = "GPUs";

#[derive(Clone, Copy, Debug)]
pub struct Job<'a> {
    /// The ledger's key, which is stable across restarts.
    pub run: u64,
    pub manager: Manager,
    /// For a local job, the id of the process that runs it.
    pub id: &'a str,
    /// Slurm's name for this node, or else the host name.
    pub node: &'a str,
    pub cgroup: Option<&'a Place>,
    pub domain: Option<&'a Domain>,
    /// How long ago it began: zero, unless it began while the exporter was not running.
    pub age: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Payer {
    Run(u64),
    Idle,
    System,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuCharge {
    pub payer: Payer,
    pub source: Source,
    pub energy: Microjoules,
    /// `None` where the GPU does not tell its utilisation.
    pub busy: Option<Duration>,
}

pub struct Gpus {
    books: GpuState,
    /// `None` on a node without GPUs.
    hardware: Option<Hardware>,
    paths: Paths,
    /// From a restore until the next measurement, a job's end is news from the downtime.
    catching_up: bool,
    /// Ended runs that the controller has yet to be told to forget.
    ending: Vec<u64>,
}

struct Hardware {
    readers: Arc<Readers>,
    holders: Holders,
    unstarted: Option<Plan>,
    opened: Duration,
}

struct Plan {
    amd: Vec<Box<dyn Probe>>,
    nvml_library: Option<PathBuf>,
    required: GpuType,
    paths: Paths,
}

impl Gpus {
    /// Call it before root is dropped and before any thread starts. It calls no driver. The units
    /// of `managers` will be announced.
    pub fn open(paths: &Paths, flags: &GpuFlags, managers: &[&Rules]) -> anyhow::Result<Self> {
        if let Some(file) = flags.gres_config_file.as_ref().filter(|file| file.is_dir()) {
            anyhow::bail!("--collector.slurm.gres-config-file: {} is a folder", file.display());
        }
        let required = flags.gpu_type;
        let amd = match required {
            GpuType::Auto | GpuType::Amd => amd::probes(&paths.sysfs),
            _ => Vec::new(),
        };
        let nvml_library = Some(flags.nvml_library()).filter(|library| match required {
            GpuType::Auto => nvidia::library_loads(library),
            other => other == GpuType::Nvidia,
        });
        let expected = required == GpuType::Amd || !amd.is_empty() || nvml_library.is_some();
        let hardware = expected.then(|| Hardware {
            readers: Readers::new(LocalJobs::new(paths.procfs.clone())),
            holders: Holders::open(paths, flags, managers),
            unstarted: Some(Plan { amd, nvml_library, required, paths: paths.clone() }),
            opened: since_boot(),
        });
        Ok(Self {
            books: GpuState::default(),
            hardware,
            paths: paths.clone(),
            catching_up: false,
            ending: Vec::new(),
        })
    }

    /// Call it after root is dropped.
    pub fn start(&mut self) {
        self.hardware.iter_mut().for_each(Hardware::start);
    }

    /// After a restore, call it again for each job that still runs.
    pub fn job_started(&mut self, job: Job, controller: &mut Controller) {
        let Some(hardware) = &mut self.hardware else { return };
        let (now, local) = (since_boot(), job.manager == Manager::Local);
        if !self.books.start_run(job.run, local, now.saturating_sub(job.age), now) {
            return;
        }
        if local && let Ok(runner) = job.id.parse() {
            hardware.readers.state().local_jobs.add(runner, job.run);
        }
        hardware.readers.hurry(|_| true);
        if !local {
            hardware.holders.look_up(&job, controller);
        }
    }

    /// The controller is told to forget the run once its GPUs are known.
    pub fn job_ended(&mut self, run: u64) {
        self.ending.push(run);
        self.books.end_run(run, since_boot(), self.catching_up);
        if let Some(hardware) = self.hardware.as_ref().filter(|_| self.books.has(run)) {
            hardware.readers.state().local_jobs.remove(run);
            let holds = self.books.holds(run);
            hardware.readers.hurry(|board| {
                holds.is_none_or(|holds| holds.iter().any(|hold| hold.board == board.uuid))
            });
        }
    }

    /// What has become chargeable since the last call. Never blocks.
    pub fn measure(&mut self, controller: &mut Controller) -> Vec<GpuCharge> {
        self.catching_up = false;
        if let Some(hardware) = &mut self.hardware
            && !hardware.collect(&mut self.books, controller)
        {
            self.hardware = None;
        }
        let charges = self.books.settle(since_boot());
        self.ending
            .extract_if(.., |run| !self.books.has(*run))
            .for_each(|run| controller.forget(run));
        charges
    }

    /// All that the GPUs have metered, which runs ahead of the charges while a holder is looked up.
    pub fn metered(&self) -> Microjoules {
        self.books.boards.values().flat_map(|book| book.energy.values().copied()).sum()
    }

    /// Whether charges may still come for a run. That ends two minutes after the run at most.
    pub fn owes(&self, run: u64) -> bool {
        self.books.owes(run)
    }

    pub fn state(&self) -> GpuState {
        self.books.clone()
    }

    /// Then call [`Gpus::job_started`] or [`Gpus::job_ended`] for each run that was live.
    pub fn restore(&mut self, state: GpuState, same_boot: bool) {
        (self.books, self.catching_up) = (state, true);
        if !same_boot {
            self.books.rebooted();
        }
    }

    /// `unit_labels` gives CEEMS's labels of a live run.
    pub fn encode<'a>(
        &self,
        page: &mut Page,
        hostname: &str,
        node_labels: &[(&'static str, String)],
        unit_labels: impl Fn(u64) -> Option<[(&'static str, &'a str); 4]>,
    ) -> fmt::Result {
        let Some(hardware) = &self.hardware else { return Ok(()) };
        let views: Vec<_> = hardware.readers.state().slots.iter().map(View::of).collect();
        metrics::boards(page, &views, &self.books, node_labels)?;
        metrics::units(page, &views, &self.books, hostname, unit_labels)?;
        let found = hardware.holders.found.iter();
        page.counters(
            &families::GPU_HOLDER_LOOKUPS,
            found.map(|(way, &count)| (metrics::with(node_labels, "way", way.name()), count)),
        )
    }

    /// The meters' own totals, up to the moment that has been charged.
    pub fn totals(&self) -> impl Iterator<Item = (Source, Microjoules)> {
        self.books.totals.iter().map(|(&source, &energy)| (source, energy))
    }

    /// True until the search has found none.
    pub fn may_be_present(&self) -> bool {
        self.hardware.is_some()
    }

    /// Whether every GPU answers. `None` on a node without GPUs, and until that is known.
    pub fn health(&self) -> Option<bool> {
        let hardware = self.hardware.as_ref()?;
        let state = hardware.readers.state();
        let answer = state.slots.iter().all(|slot| slot.reading().is_ok());
        let empty = state.search == Search::Done && state.slots.is_empty();
        (hardware.is_listed(&state) && !empty).then_some(state.search == Search::Done && answer)
    }

    /// Waits for the GPUs' first answers, so call it after [`Gpus::start`].
    pub fn findings(&self) -> Vec<Finding> {
        let mut findings = self
            .hardware
            .as_ref()
            .map(|hardware| hardware.findings(&hostname(&self.paths)))
            .unwrap_or_default();
        if findings.is_empty() {
            let cure = "for NVIDIA, install the driver with libnvidia-ml.so.1 or set \
                        --collector.gpu.nvml-library; for AMD, load amdgpu";
            let fitted = nvidia::is_fitted(&self.paths);
            let detail = if fitted { "an NVIDIA GPU is fitted but not read" } else { "none found" };
            findings.push(Finding::absent(SUBJECT, detail, cure));
        }
        findings
    }
}

impl Hardware {
    fn start(&mut self) {
        let Some(Plan { amd, nvml_library, required, paths }) = self.unstarted.take() else {
            return;
        };
        let amd_missing = required == GpuType::Amd && amd.is_empty();
        self.readers.start(amd, move || {
            let Some(library) = &nvml_library else {
                let found = if amd_missing { amd::probes(&paths.sysfs) } else { Vec::new() };
                let missing = amd_missing && found.is_empty();
                return if missing {
                    Err("amdgpu shows no GPU in sysfs".into())
                } else {
                    Ok(found)
                };
            };
            match nvidia::probes(library, &paths.procfs) {
                // One system image often serves nodes with and without GPUs.
                Err(NvmlError::DriverNotLoaded | NvmlError::NotFound)
                    if required == GpuType::Auto && !nvidia::is_fitted(&paths) =>
                {
                    Ok(Vec::new())
                }
                found => found.map_err(|error| format!("NVML: {error}")),
            }
        });
    }

    /// Whether every GPU has answered or has had its time.
    fn is_listed(&self, state: &State) -> bool {
        (state.search != Search::Running || since_boot() > self.opened + SEARCH_TIME)
            && !state.slots.iter().any(Slot::is_new)
    }

    /// Returns whether the node may have GPUs.
    fn collect(&mut self, books: &mut GpuState, controller: &mut Controller) -> bool {
        let mut state = self.readers.state();
        let listed = self.is_listed(&state);
        let empty = state.search == Search::Done && state.slots.is_empty();
        let boards = state.boards();
        for slot in &mut state.slots {
            let Some(board) = &slot.board else { continue };
            for (sample, users) in slot.uncollected.drain(..) {
                books.add_sample(&board.uuid, board.kind, sample, users);
            }
            slot.held = books.may_be_held(&board.uuid);
        }
        drop(state);
        if empty {
            books.forget_runs();
        } else if listed {
            self.holders.resolve(&boards, books, controller);
        }
        !empty
    }

    fn findings(&self, node: &str) -> Vec<Finding> {
        while !self.is_listed(&self.readers.state()) {
            thread::sleep(Duration::from_millis(10));
        }
        let state = self.readers.state();
        let cure = "check that nvidia-smi or rocm-smi works for the user that the exporter runs as";
        let mut findings = match &state.search {
            Search::Done => Vec::new(),
            Search::Running => vec![Finding::broken(SUBJECT, "the driver does not answer", cure)],
            Search::Failed(error) => vec![Finding::broken(SUBJECT, error, cure)],
        };
        for (index, slot) in state.slots.iter().enumerate() {
            let subject = format!("GPU {index}");
            findings.push(match (slot.reading(), &slot.board) {
                (Ok(reading), Some(board)) => {
                    let meter =
                        reading.sample.counter.map_or("integrated power", |_| "its energy counter");
                    let parts = match board.parts.len() {
                        0 => String::new(),
                        count => format!(", in {count} parts"),
                    };
                    let name = format!("{} {}", board.model, board.uuid);
                    Finding::found(subject, format!("{}{parts}, through {meter}", name.trim()))
                }
                (reading, _) => Finding::broken(subject, reading.err().unwrap_or_default(), cure),
            });
        }
        if !state.slots.is_empty() {
            findings.extend(self.holders.findings(&state.boards(), node));
        }
        findings
    }
}

impl Drop for Hardware {
    fn drop(&mut self) {
        self.readers.close();
    }
}
