//! The raw samples of nodes that run CEEMS's exporter, and of the GPU exporters beside it.

use std::collections::BTreeMap;

use anyhow::Result;
use joulebook_common::hostlist::short_name;
use joulebook_common::manager::Manager;
use joulebook_common::series::NODE_TIME;

use super::{Client, Labels};
use crate::accounting::Window;
use crate::accounting::samples::{Meter, NodeSamples, Timeline, Unit, UnitName};
use crate::promql;

/// It bounds our memory, for nodes that run hundreds of jobs.
pub const NODES_PER_QUERY: usize = 16;

const NODE_SERIES: &str = "ceems_(cpu_seconds_total|meminfo_Mem(Total|Available)_bytes\
    |(ipmi_dcmi|redfish)(_power)?_current_watts|hwmon_power_current_watts\
    |cray_pm_counters_power_watts|rapl(_package|_dram)?_joules_total\
    |compute_unit_(cpu_(user|system)_seconds_total|cpus|memory_used_bytes|gpu_index_flag|gpu_sm_count))";

/// Each with the watts of its unit.
const GPU_POWER: [(&str, f64); 5] = [
    ("DCGM_FI_DEV_POWER_USAGE", 1.0),
    ("DCGM_FI_DEV_POWER_USAGE_INSTANT", 1.0),
    ("gpu_power_usage", 1.0),
    ("gpu_package_power", 1.0),
    ("amd_gpu_power", 1e-6),
];
const GPU_BUSY: [&str; 3] = ["DCGM_FI_DEV_GPU_UTIL", "gpu_gfx_activity", "amd_gpu_use_percent"];

/// What Prometheus scrapes a node's `ceems_*` series from.
pub struct Target {
    /// Without its domain.
    pub host: String,
    instance: String,
    /// Those that all its series have, and a replica's do not.
    labels: Vec<(String, String)>,
}

impl Target {
    fn has(&self, series: &Labels) -> bool {
        self.labels.iter().all(|(name, value)| series.get(name) == Some(value))
    }

    fn address(&self) -> &str {
        without_port(&self.instance)
    }
}

impl Client {
    /// Every exporter of either kind that was scraped in `window`, the best scraped first.
    pub fn node_targets(&self, window: Window) -> Result<Vec<Target>> {
        let range = window.length().max(1);
        let query =
            format!(r#"count_over_time(ceems_cpu_seconds_total{{mode="user"}}[{range}ms])"#);
        let mut targets = Vec::new();
        self.query(&query, window.end, |labels, scrapes| {
            let hostname = labels.get("exported_hostname").or(labels.get("hostname"));
            let Some((hostname, instance)) = hostname.zip(labels.get("instance")) else {
                return Ok(());
            };
            let shared = labels.iter().filter(|(name, _)| !["__name__", "mode"].contains(name));
            let target = Target {
                host: short_name(hostname).to_owned(),
                instance: instance.to_owned(),
                labels: shared.map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
            };
            targets.push((-(scrapes as i64), target));
            Ok(())
        })?;
        targets.sort_by(|a, b| (a.0, &a.1.labels).cmp(&(b.0, &b.1.labels)));
        Ok(targets.into_iter().map(|(_, target)| target).collect())
    }

    /// One for each of `targets`.
    pub fn node_samples(&self, targets: &[&Target], window: Window) -> Result<Vec<NodeSamples>> {
        let mut nodes: Vec<_> = targets.iter().map(|_| NodeSamples::default()).collect();
        let any_of = |text: fn(&Target) -> &str| {
            promql::any_of(&Vec::from_iter(targets.iter().map(|target| text(target))))
        };
        let select = |names: &str, instances: String| {
            format!(r#"{{__name__=~"{names}",instance=~`{instances}`}}[{}ms]"#, window.length())
        };
        let query = select(&format!("{NODE_TIME}|{NODE_SERIES}"), any_of(|it| &it.instance));
        self.query_samples(&query, window.end, |labels, samples| {
            if let Some(index) = targets.iter().position(|target| target.has(labels)) {
                add_to_node(&mut nodes[index], labels, samples.iter().copied().collect());
            }
            Ok(())
        })?;

        let names = [&GPU_POWER.map(|(name, _)| name)[..], &GPU_BUSY].concat().join("|");
        let query = select(&names, format!("({})(:[0-9]+)?", any_of(Target::address)));
        self.query_samples(&query, window.end, |labels, samples| {
            let address = without_port(labels.get("instance").unwrap_or_default());
            let beside = targets.iter().zip(&mut nodes).filter(|(it, _)| it.address() == address);
            beside.for_each(|(_, node)| _ = add_to_gpu(node, labels, samples));
            Ok(())
        })?;
        Ok(nodes)
    }
}

fn without_port(instance: &str) -> &str {
    instance.rsplit_once(':').map_or(instance, |(address, _)| address)
}

fn add_to_node(node: &mut NodeSamples, labels: &Labels, timeline: Timeline) {
    let label = |name| labels.get(name).unwrap_or_default();
    let name = label("__name__").trim_start_matches("ceems_");
    if let Some(family) = name.strip_prefix("compute_unit_") {
        return add_to_unit(&mut node.units, family, labels, timeline);
    }
    let meter = match name {
        NODE_TIME => return node.own_scrapes.push(timeline),
        "cpu_seconds_total" if ["idle", "iowait", "steal"].contains(&label("mode")) => return,
        "cpu_seconds_total" => return node.busy.push(timeline),
        "meminfo_MemTotal_bytes" => return node.memory_total.merge(timeline),
        "meminfo_MemAvailable_bytes" => return node.memory_available.merge(timeline),
        "cray_pm_counters_power_watts" => match label("domain") {
            "node" => Meter::CrayNode,
            "cpu" => Meter::CrayCpu,
            "memory" => Meter::CrayMemory,
            _ => return,
        },
        // Any other chip measures one part of the node.
        "hwmon_power_current_watts" if label("chip_name").ends_with("power_meter") => Meter::Hwmon,
        _ if name.starts_with("ipmi_") => Meter::Ipmi,
        _ if name.starts_with("redfish_") => Meter::Redfish,
        _ if name.starts_with("rapl_package") || label("rapl_zone") == "package" => {
            Meter::RaplPackage
        }
        _ if name.starts_with("rapl_dram") || label("rapl_zone") == "dram" => Meter::RaplDram,
        _ => return,
    };
    node.meters.entry(meter).or_default().push(timeline);
}

fn add_to_unit(
    units: &mut BTreeMap<UnitName, Unit>,
    family: &str,
    labels: &Labels,
    timeline: Timeline,
) {
    let label = |name| labels.get(name).unwrap_or_default().to_owned();
    let manager = match labels.get("manager").unwrap_or_default() {
        "openpbs" => Ok(Manager::Pbs),
        name => name.parse(),
    };
    let Ok(manager) = manager else { return };
    let name = UnitName { manager, uuid: label("uuid"), cgroup_host: label("cgrouphostname") };
    let unit = units.entry(name).or_default();
    let gpu = || [label("gpuuuid"), label("index")];
    let series = match family {
        "cpu_user_seconds_total" => &mut unit.user_seconds,
        "cpu_system_seconds_total" => &mut unit.system_seconds,
        "cpus" => &mut unit.cpus,
        "memory_used_bytes" => &mut unit.memory_bytes,
        "gpu_index_flag" => &mut unit.holds.entry(gpu()).or_default().fraction,
        _ => &mut unit.holds.entry(gpu()).or_default().multiprocessors,
    };
    series.merge(timeline);
}

/// A partitioned board reports its whole power for each partition, which merging counts once.
fn add_to_gpu(node: &mut NodeSamples, labels: &Labels, samples: &[(i64, f64)]) -> Option<()> {
    let names = ["gpuuuid", "UUID", "index", "gpu_id", "gpu_power", "gpu_use_percent"];
    let name = names.into_iter().find_map(|label| labels.get(label))?;
    let gpu = node.gpus.entry(name.to_owned()).or_default();
    match GPU_POWER.iter().find(|(name, _)| Some(*name) == labels.get("__name__")) {
        Some((_, unit)) => {
            // Of two names for the power, the one that a board does not support says 0.
            let known = samples.iter().filter(|(_, value)| *value > 0.0);
            gpu.watts.merge(known.map(|&(time, value)| (time, value * unit)).collect());
        }
        None => gpu.percent_busy.merge(samples.iter().copied().collect()),
    }
    Some(())
}
