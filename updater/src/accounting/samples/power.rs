//! A sampled node's power between two scrapes, in the parts that are shared differently.

use super::NodeSamples;
use crate::accounting::Window;

/// CEEMS takes this much of a BMC's figure to be the CPUs' and the memory's.
const COMPUTING_SHARE: f64 = 0.9;
/// No node draws more.
const MAX_WATTS: f64 = 1e6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Meter {
    CrayNode,
    CrayCpu,
    CrayMemory,
    Redfish,
    Ipmi,
    Hwmon,
    /// Joules, where the others are watts.
    RaplPackage,
    RaplDram,
}

/// Watts, without the GPUs.
#[derive(Clone, Copy)]
pub(super) struct HostPower {
    /// Shared by CPU time.
    pub cpu: f64,
    /// Shared by memory in use.
    pub memory: f64,
    /// Shared equally.
    pub rest: f64,
}

impl NodeSamples {
    pub(super) fn host_power(&self, interval: Window, includes_gpus: bool) -> Option<HostPower> {
        let package = self.rapl(Meter::RaplPackage, interval);
        let dram = self.rapl(Meter::RaplDram, interval).unwrap_or(0.0);
        let Some((meter, node)) = self.node_watts(interval) else {
            return Some(HostPower { cpu: package?, memory: dram, rest: 0.0 });
        };
        let host = if includes_gpus { (node - self.gpu_watts(interval)).max(0.0) } else { node };
        let (cpu, memory, computing) = match self.gauge(Meter::CrayCpu, interval) {
            Some(cpu) if meter == Meter::CrayNode => {
                let memory = self.gauge(Meter::CrayMemory, interval).unwrap_or(0.0);
                (cpu, memory, host.min(cpu + memory))
            }
            _ => package.map_or((1.0, 0.0, COMPUTING_SHARE * host), |package| {
                (package, dram, COMPUTING_SHARE * host)
            }),
        };
        let cpu = computing * cpu / (cpu + memory);
        Some(HostPower { cpu, memory: computing - cpu, rest: host - computing })
    }

    /// A meter that reads less than the GPUs alone does not have them.
    pub(super) fn meter_includes_gpus(&self, intervals: &[Window]) -> bool {
        let margin = |&interval| Some(self.node_watts(interval)?.1 - self.gpu_watts(interval));
        intervals.iter().filter_map(margin).sum::<f64>() > 0.0
    }

    pub(super) fn gpu_watts(&self, interval: Window) -> f64 {
        self.gpus.values().filter_map(|gpu| plausible(gpu.watts.mean(interval)?)).sum()
    }

    fn node_watts(&self, interval: Window) -> Option<(Meter, f64)> {
        let widest_first = [Meter::CrayNode, Meter::Redfish, Meter::Ipmi, Meter::Hwmon];
        widest_first.into_iter().find_map(|meter| Some((meter, self.gauge(meter, interval)?)))
    }

    /// Several chassis or sensors are parts of the largest.
    fn gauge(&self, meter: Meter, interval: Window) -> Option<f64> {
        let fresh =
            self.meters.get(&meter)?.iter().filter(|timeline| timeline.at(interval.end).is_some());
        fresh.filter_map(|timeline| plausible(timeline.mean(interval)?)).reduce(f64::max)
    }

    fn rapl(&self, meter: Meter, interval: Window) -> Option<f64> {
        plausible(self.meters.get(&meter)?.iter().filter_map(|zone| zone.rate(interval)).sum())
    }
}

/// A meter that is off says 0.
pub(super) fn plausible(watts: f64) -> Option<f64> {
    (watts > 0.0 && watts < MAX_WATTS).then_some(watts)
}
