//! The host's meters, and which of them a span's energy is taken from.

mod counter;
mod flags;
mod model;
mod rapl;
mod sysfs;

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use joulebook_common::energy::{Microjoules, Watts};
use joulebook_common::page::Page;
use joulebook_common::series::Role;
use joulebook_common::source::Source;
use serde::{Deserialize, Serialize};

pub use self::flags::MeterFlags;
use self::model::Model;
use self::rapl::{Counted, Rapl, RaplState};
use crate::finding::{Finding, Status};
use crate::paths::Paths;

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

/// What the checkpoint keeps of the meters.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MeterState {
    rapl: RaplState,
    totals: BTreeMap<(Source, Role), Microjoules>,
}

pub struct Meters {
    rapl: Option<Rapl>,
    model: Model,
    zone_label: bool,
    logs: bool,
    in_use: Option<Source>,
    totals: BTreeMap<(Source, Role), Microjoules>,
}

impl Meters {
    /// Opens what needs root and takes a first reading. It starts no thread, and fails only on bad
    /// configuration. Without `defaults`, only the meters that the flags name are used.
    pub fn open(paths: &Paths, flags: &MeterFlags, defaults: bool) -> anyhow::Result<Self> {
        let wants_rapl = flags.rapl || (defaults && !flags.no_rapl);
        Ok(Self::of_cpus(paths, flags, wants_rapl))
    }

    /// RAPL if it is readable, else the model. It opens no device and logs nothing.
    pub fn unprivileged(paths: &Paths) -> Self {
        Self::of_cpus(paths, &MeterFlags::default(), true)
    }

    fn of_cpus(paths: &Paths, flags: &MeterFlags, wants_rapl: bool) -> Self {
        Self {
            rapl: wants_rapl.then(|| Rapl::open(&paths.sysfs)),
            model: Model::open(&paths.procfs, flags.tdp),
            zone_label: flags.rapl_zone_label,
            logs: false,
            in_use: None,
            totals: BTreeMap::new(),
        }
    }

    /// Starts the threads of slow devices, and the log. Call it after dropping root.
    pub fn start(&mut self) {
        self.logs = true;
    }

    /// The host's energy in `span`, or `None` if nothing can tell. It never waits for a device.
    pub fn measure(&mut self, span: &Span) -> Option<HostEnergy> {
        let (mut counted, mut raw) = (Counted::Unavailable, Microjoules::ZERO);
        if let Some(rapl) = &mut self.rapl {
            let before = rapl.counted();
            counted = rapl.read(span.elapsed);
            raw = rapl.counted().saturating_sub(before);
            if self.logs {
                rapl.warn_once();
            }
        }
        let energy = match counted {
            Counted::Energy { total, dram } => HostEnergy { source: Source::Rapl, total, dram },
            Counted::Gap => return None,
            Counted::Unavailable => {
                raw = self.model.energy(span);
                HostEnergy { source: Source::Model, total: raw, dram: Microjoules::ZERO }
            }
        };
        *self.totals.entry((energy.source, Role::Booked)).or_default() += raw;
        self.in_use = Some(energy.source);
        Some(energy)
    }

    /// The idle floor to assume for `source` until one is learned.
    pub fn modelled_floor(&self, _source: Source) -> Watts {
        self.model.idle()
    }

    pub fn state(&self) -> MeterState {
        let rapl = self.rapl.as_ref().map(Rapl::state).unwrap_or_default();
        MeterState { rapl, totals: self.totals.clone() }
    }

    /// Goes on from a checkpoint. In the same boot, the next span brings what the hardware
    /// counted meanwhile.
    pub fn restore(&mut self, state: MeterState, same_boot: bool) {
        if let Some(rapl) = &mut self.rapl {
            rapl.restore(state.rapl, same_boot);
        }
        self.totals = state.totals;
    }

    pub fn encode(
        &self,
        page: &mut Page,
        hostname: &str,
        node_labels: &[(&'static str, String)],
    ) -> fmt::Result {
        if let Some(rapl) = &self.rapl {
            rapl.encode(page, hostname, self.zone_label)?;
        }
        let in_use = self.in_use.map(|source| ((node_labels, [("source", source.name())]), 1));
        page.gauges("joulebook_meter_in_use", "1 for the source of the host's energy now", in_use)
    }

    /// Each meter's own total, by what became of it.
    pub fn totals(&self) -> impl Iterator<Item = (Source, Role, Microjoules)> {
        self.totals.iter().map(|(&(source, role), &energy)| (source, role, energy))
    }

    /// Whether each collector that has something to read can read it.
    pub fn health(&self) -> impl Iterator<Item = (&'static str, bool)> {
        self.rapl.iter().filter(|rapl| rapl.is_present()).map(|rapl| ("rapl", rapl.is_healthy()))
    }

    pub fn findings(&self) -> Vec<Finding> {
        self.rapl.iter().map(Rapl::finding).chain([self.model.finding()]).collect()
    }
}

fn warn(finding: &Finding) {
    if let Status::Absent { cure } | Status::Broken { cure } = &finding.status {
        tracing::warn!(cure, "{}: {}", finding.subject, finding.detail);
    }
}
