//! The flags of the optional collectors.

use clap::Args;
use regex_lite::Regex;

use super::perf::events::{self, Event, Kind};

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Optional collectors")]
pub struct OptionalFlags {
    /// Count each job's cycles, instructions, branches and cache references
    #[arg(long = "collector.perf.hardware-events")]
    hardware: bool,
    /// Count each job's page faults, context switches and CPU migrations
    #[arg(long = "collector.perf.software-events")]
    software: bool,
    /// Count each job's use of each cache
    #[arg(long = "collector.perf.hardware-cache-events")]
    cache: bool,
    /// Count only these hardware events
    #[arg(long = "collector.perf.hardware-profilers", value_name = "EVENT", value_delimiter = ',')]
    #[arg(value_parser = |name: &str| Kind::Hardware.find(name))]
    hardware_events: Vec<&'static Event>,
    /// Count only these software events
    #[arg(long = "collector.perf.software-profilers", value_name = "EVENT", value_delimiter = ',')]
    #[arg(value_parser = |name: &str| Kind::Software.find(name))]
    software_events: Vec<&'static Event>,
    /// Count only these cache events
    #[arg(long = "collector.perf.cache-profilers", value_name = "EVENT", value_delimiter = ',')]
    #[arg(value_parser = |name: &str| Kind::Cache.find(name))]
    cache_events: Vec<&'static Event>,
    /// Count only jobs that have this environment variable. May be repeated
    #[arg(long = "collector.perf.env-var", value_name = "NAME", value_parser = variable)]
    pub(super) perf_variables: Vec<String>,

    /// Export the traffic of each network interface
    #[arg(long = "collector.netdev")]
    pub(super) netdev: bool,
    /// Only interfaces whose name matches
    #[arg(long = "collector.netdev.device-include", value_name = "REGEX")]
    pub(super) netdev_include: Option<Regex>,
    /// No interfaces whose name matches
    #[arg(long = "collector.netdev.device-exclude", value_name = "REGEX")]
    pub(super) netdev_exclude: Option<Regex>,
    /// Export the counters of each InfiniBand port
    #[arg(long = "collector.infiniband")]
    pub(super) infiniband: bool,
    /// Export each job's RDMA queues and memory regions, and each port's traffic
    #[arg(long = "collector.rdma.stats")]
    pub(super) rdma: bool,

    /// List the jobs' processes, for Grafana Alloy to profile
    #[arg(long = "discoverer.alloy-targets")]
    pub(super) alloy: bool,
    /// List only jobs that have this environment variable. May be repeated
    #[arg(long = "discoverer.alloy-targets.env-var", value_name = "NAME", value_parser = variable)]
    pub(super) alloy_variables: Vec<String>,
    /// List the exporter too
    #[arg(long = "discoverer.alloy-targets.self-profiler")]
    pub(super) alloy_self: bool,
}

impl OptionalFlags {
    pub(super) fn perf_events(&self) -> Vec<&'static Event> {
        let wanted = |event: &&'static Event| {
            let (all, only) = match event.kind() {
                Kind::Hardware => (self.hardware, &self.hardware_events),
                Kind::Software => (self.software, &self.software_events),
                Kind::Cache => (self.cache, &self.cache_events),
            };
            if only.is_empty() { all } else { only.iter().any(|one| one.name == event.name) }
        };
        events::ALL.iter().filter(wanted).collect()
    }
}

fn variable(name: &str) -> Result<String, &'static str> {
    if name.is_empty() || name.contains('=') {
        return Err("expected a variable's name alone: any value opts a job in");
    }
    Ok(name.to_owned())
}
