//! The node's idle floor: configured, else learned from idle intervals, else modelled.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use joulebook_common::energy::{Microjoules, Watts};
use joulebook_common::source::Source;
use serde::{Deserialize, Serialize};

use super::NodeUsage;
use crate::meters::HostEnergy;

/// Long enough for `/proc/stat`'s 10 ms steps and a BMC's sampling not to matter.
const WINDOW: Duration = Duration::from_secs(10);
/// The floor is the median of this many idle windows, which passes over fans that are still
/// slowing down after a job.
const REMEMBERED_WINDOWS: usize = 15;
/// A window is idle if no more than this fraction of the CPUs was busy...
const IDLE_LOAD: f64 = 0.03;
/// ...and less than one of them: on a large node a single busy core is a job, not background.
const IDLE_CPUS: f64 = 0.5;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Floor {
    pub power: Watts,
    /// The part of `power` that the DRAM draws, if it was learned.
    pub dram: Option<Watts>,
    pub basis: Basis,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Basis {
    Configured,
    Learned,
    Modelled,
}

/// Sources that cover the same hardware have the same floor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Scope {
    Node,
    Packages,
}

impl Scope {
    fn of(source: Source) -> Option<Self> {
        match source {
            Source::Model => None,
            Source::Rapl => Some(Self::Packages),
            _ => Some(Self::Node),
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct FloorLearner {
    window: Window,
    /// The total and DRAM power of the latest idle windows.
    idle: BTreeMap<Scope, VecDeque<(Watts, Watts)>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Window {
    source: Option<Source>,
    elapsed: Duration,
    busy: Duration,
    total: Microjoules,
    dram: Microjoules,
}

impl FloorLearner {
    pub fn observe(&mut self, energy: &HostEnergy, elapsed: Duration, node: &NodeUsage) {
        if self.window.source != Some(energy.source) {
            self.window = Window { source: Some(energy.source), ..Window::default() };
        }
        self.window.elapsed += elapsed;
        self.window.busy = self.window.busy.saturating_add(node.busy);
        self.window.total += energy.total;
        self.window.dram += energy.dram;
        if self.window.elapsed < WINDOW {
            return;
        }

        let window = std::mem::take(&mut self.window);
        let busy_cpus = window.busy.div_duration_f64(window.elapsed);
        let idle = busy_cpus <= (IDLE_LOAD * f64::from(node.cpus)).min(IDLE_CPUS);
        let measured = !energy.source.is_estimate() && window.total > Microjoules::ZERO;
        if let Some(scope) = Scope::of(energy.source).filter(|_| idle && measured) {
            let windows = self.idle.entry(scope).or_default();
            windows.truncate(REMEMBERED_WINDOWS - 1);
            windows.push_front((window.total.per(window.elapsed), window.dram.per(window.elapsed)));
        }
    }

    pub fn floor(&self, source: Source, configured: Option<Watts>, modelled: Watts) -> Floor {
        let learned = Scope::of(source).and_then(|scope| {
            let mut windows = Vec::from(self.idle.get(&scope)?.clone());
            windows.sort_by(|a, b| a.0.0.total_cmp(&b.0.0));
            windows.get(windows.len().checked_sub(1)? / 2).copied()
        });
        match (configured, learned) {
            (Some(power), _) => {
                Floor { power, dram: learned.map(|(_, dram)| dram), basis: Basis::Configured }
            }
            (None, Some((power, dram))) => Floor { power, dram: Some(dram), basis: Basis::Learned },
            (None, None) => Floor { power: modelled, dram: None, basis: Basis::Modelled },
        }
    }
}
