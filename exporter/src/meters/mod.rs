//! The host's meters, and which of them a span's energy is taken from. See `docs/meters.md`.

mod counter;
mod cray;
mod flags;
mod gauge;
mod hwmon;
mod integrator;
mod ipmi;
mod model;
mod node_meter;
mod poller;
mod rapl;
mod redfish;
mod report;
mod selection;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use joulebook_common::energy::{Microjoules, Watts};
use joulebook_common::series::Role;
use joulebook_common::source::Source;
use serde::{Deserialize, Serialize};

use self::counter::Counter;
use self::flags::Answer;
pub use self::flags::MeterFlags;
use self::model::Model;
use self::node_meter::{Kind, NodeMeter};
use self::poller::Poller;
use self::rapl::{Counted, Rapl, RaplState};
pub use self::redfish::config::{Config as RedfishConfig, Surroundings};
pub use self::report::filled_families;
use self::selection::{Readings, Rules, Selection, Standing};
use crate::paths::Paths;

/// What a server's board, fans, disks and supplies draw, until that is measured.
const REST_OF_A_SERVER: Watts = Watts(100.0);
/// GPUs that have counted nothing by now are not metered, and so are part of the host.
const FIRST_GPU_ENERGY: Duration = Duration::from_secs(30);

/// The time from one tick to the next, and what else is known of it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Span {
    /// On `CLOCK_BOOTTIME`. After a restart it includes the time that the exporter was down.
    pub elapsed: Duration,
    /// Of all CPUs together.
    pub busy_cpu: Duration,
    pub cpus: u32,
    /// From the GPUs' own meters, as it arrives.
    pub gpu_energy: Microjoules,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HostEnergy {
    pub source: Source,
    /// Without the GPUs.
    pub total: Microjoules,
    /// A part of `total`.
    pub dram: Microjoules,
}

/// What the checkpoint keeps of the meters. A change to a type in it is a change of format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MeterState {
    rapl: RaplState,
    cray: Option<Counter>,
    selection: Selection,
    rejected: BTreeMap<Source, u64>,
}

pub struct Meters {
    nodes: Vec<NodeMeter>,
    rapl: Option<Rapl>,
    model: Model,
    selection: Selection,
    rules: Rules,
    ceiling: Watts,
    rejected: BTreeMap<Source, u64>,
    in_use: Option<Source>,
    last_rapl: Option<Microjoules>,
    zone_label: bool,
    logs: bool,
    opened: Instant,
}

impl Meters {
    /// Opens what needs root and takes a first reading. It leaves no thread running, and fails only
    /// on bad configuration. Without `defaults`, only the meters that the flags name are used.
    pub fn open(paths: &Paths, flags: &MeterFlags, defaults: bool) -> anyhow::Result<Self> {
        let nodes = node_meter::find(paths, flags, defaults)?;
        Ok(Self::with(nodes, paths, flags, flags.rapl || (defaults && !flags.no_rapl)))
    }

    /// RAPL if it is readable, else the model. It opens no device and logs nothing.
    pub fn unprivileged(paths: &Paths) -> Self {
        Self::with(Vec::new(), paths, &MeterFlags::default(), true)
    }

    fn with(nodes: Vec<NodeMeter>, paths: &Paths, flags: &MeterFlags, wants_rapl: bool) -> Self {
        let answer = flags.includes_gpus;
        Self {
            nodes,
            rapl: wants_rapl.then(|| Rapl::open(&paths.sysfs)),
            model: Model::open(&paths.procfs, flags.tdp),
            selection: Selection::default(),
            rules: Rules {
                includes_gpus: (answer != Answer::Learn).then_some(answer == Answer::Yes),
                one_node: flags.node_max.is_some(),
                gpus_expected: false,
            },
            ceiling: flags.ceiling(),
            rejected: BTreeMap::new(),
            in_use: None,
            last_rapl: None,
            zone_label: flags.rapl_zone_label,
            logs: false,
            opened: Instant::now(),
        }
    }

    /// Starts the threads of slow devices, and the log. Call it after dropping root.
    pub fn start(&mut self) {
        self.logs = true;
        for meter in &self.nodes {
            match &meter.kind {
                Kind::Slow(poller, _) => poller.start(),
                Kind::Unusable(error) => report::warn(&report::unusable(meter.source, error)),
                Kind::Cray(_) => {}
            }
        }
    }

    /// Ends those threads and closes the Redfish session, as dropping does. It waits a few seconds
    /// at most.
    pub fn stop(&self) {
        self.nodes.iter().filter_map(NodeMeter::poller).for_each(Poller::stop);
    }

    /// Says, before each span, whether the node may have GPUs: their energy takes seconds to come.
    pub fn expect_gpus(&mut self, present: bool) {
        self.rules.gpus_expected = present && self.opened.elapsed() < FIRST_GPU_ENERGY;
    }

    /// The host's energy in `span`, or `None` if nothing can tell. It never waits for a device.
    pub fn measure(&mut self, span: &Span) -> Option<HostEnergy> {
        let (mut counted, mut rapl_rise) = (Counted::Unavailable, Microjoules::ZERO);
        if let Some(rapl) = &mut self.rapl {
            let before = rapl.counted();
            counted = rapl.read(span.elapsed);
            rapl_rise = rapl.counted().saturating_sub(before);
        }
        self.last_rapl = Some(rapl_rise).filter(|&rise| rise > Microjoules::ZERO);
        let (mut nodes, mut standings) = (Vec::new(), Vec::new());
        for meter in self.nodes.iter_mut().filter(|meter| meter.measures_the_node) {
            let (energy, rejected) = meter.advance(span.elapsed);
            *self.rejected.entry(meter.source).or_default() += rejected;
            nodes.push((meter.source, energy));
            standings.push((meter.source, self.selection.standing(meter.source, self.rules)));
        }
        let readings = Readings {
            elapsed: span.elapsed,
            nodes: &nodes,
            rapl: counted,
            rapl_rise,
            model: self.model.energy(span),
            gpu: span.gpu_energy,
        };
        let energy = self.selection.book(&readings, self.rules);
        let source = energy.map(|energy| energy.source);
        if self.logs {
            self.log_changes(&standings, source);
        }
        self.in_use = source.or(self.in_use);
        energy
    }

    /// What the CPUs and DRAM drew, whichever meter was booked.
    pub fn rapl_in_last_span(&self) -> Option<Microjoules> {
        self.last_rapl
    }

    fn log_changes(&mut self, standings_before: &[(Source, Standing)], in_use: Option<Source>) {
        self.rapl.as_mut().and_then(Rapl::new_fault).iter().for_each(report::warn);
        for &(source, before) in standings_before {
            let standing = self.selection.standing(source, self.rules);
            if standing != before {
                report::refusal(source, standing).iter().for_each(report::warn);
            }
        }
        if let Some(source) = in_use.filter(|_| in_use != self.in_use) {
            tracing::info!(source = source.name(), "The host's energy has a new source");
        }
    }

    /// The idle floor to assume for `source` until one is learned.
    pub fn modelled_floor(&self, source: Source) -> Watts {
        match source {
            Source::Rapl => self.model.idle(),
            Source::Model => Watts(self.model.idle().0 + self.selection.above_model().0),
            _ => Watts(
                self.model.idle().0 + self.selection.above_rapl().unwrap_or(REST_OF_A_SERVER).0,
            ),
        }
    }

    pub fn state(&self) -> MeterState {
        MeterState {
            rapl: self.rapl.as_ref().map(Rapl::state).unwrap_or_default(),
            cray: self.nodes.iter().find_map(|meter| match &meter.kind {
                Kind::Cray(cray) => Some(cray.counter.clone()),
                _ => None,
            }),
            selection: self.selection.clone(),
            rejected: self.rejected.clone(),
        }
    }

    /// Goes on from a checkpoint. In the same boot, the next span brings what the hardware
    /// counted meanwhile.
    pub fn restore(&mut self, state: MeterState, same_boot: bool) {
        if let Some(rapl) = &mut self.rapl {
            rapl.restore(state.rapl, same_boot);
        }
        for meter in self.nodes.iter_mut().filter(|_| same_boot) {
            if let (Kind::Cray(cray), Some(counter)) = (&mut meter.kind, &state.cray) {
                cray.counter = counter.clone();
            }
        }
        (self.selection, self.rejected) = (state.selection, state.rejected);
    }

    /// Each meter's own total, by what became of it.
    pub fn totals(&self) -> impl Iterator<Item = (Source, Role, Microjoules)> {
        self.selection.totals()
    }

    /// The node meters that energy can be booked from.
    fn booking(&self) -> impl Iterator<Item = &NodeMeter> {
        self.nodes.iter().filter(|meter| meter.measures_the_node)
    }
}
