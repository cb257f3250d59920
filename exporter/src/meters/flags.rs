//! The meters' flags, with CEEMS's old and new spellings.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum};
use joulebook_common::duration::PromDuration;
use joulebook_common::energy::Watts;

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Meters")]
pub struct MeterFlags {
    /// Read RAPL [default: where present]
    #[arg(long = "collector.rapl", overrides_with = "no_rapl")]
    pub rapl: bool,
    #[arg(long = "no-collector.rapl", hide = true)]
    pub no_rapl: bool,
    /// Put a RAPL zone's kind in the label `rapl_zone`, not in the metric's name
    #[arg(long = "collector.rapl.enable-zone-label")]
    pub rapl_zone_label: bool,

    /// Read the BMC's DCMI power [default: where the kernel has an IPMI device]
    #[arg(long = "collector.ipmi", alias = "collector.ipmi_dcmi", overrides_with = "no_ipmi")]
    pub ipmi: bool,
    #[arg(long = "no-collector.ipmi", alias = "no-collector.ipmi_dcmi", hide = true)]
    pub no_ipmi: bool,
    /// Run this ipmitool, FreeIPMI or ipmiutil command in place of using the device
    #[arg(long = "collector.ipmi.dcmi.cmd", value_name = "COMMAND")]
    #[arg(aliases = ["collector.ipmi_dcmi.cmd", "collector.ipmi.cmd"])]
    pub ipmi_command: Option<String>,
    /// The N of /dev/ipmiN
    #[arg(long = "collector.ipmi.dev-num", alias = "collector.ipmi_dcmi.dev-num")]
    #[arg(value_name = "N", default_value_t = 0)]
    pub ipmi_device: u32,
    /// Use the IPMI device and never a command
    #[arg(long = "collector.ipmi.force-native-mode")]
    #[arg(alias = "collector.ipmi_dcmi.force-native-mode")]
    pub ipmi_native: bool,

    /// Read the BMC over Redfish [default: where its file is given]
    #[arg(long = "collector.redfish", overrides_with = "no_redfish")]
    pub redfish: bool,
    #[arg(long = "no-collector.redfish", hide = true)]
    pub no_redfish: bool,
    /// The file with the BMC's address and login
    #[arg(long = "collector.redfish.config.file", value_name = "FILE")]
    #[arg(aliases = ["collector.redfish.web-config", "collector.redfish.web-config-file"])]
    #[arg(env = "CEEMS_EXPORTER_REDFISH_COLL_CONFIG_FILE")]
    pub redfish_file: Option<PathBuf>,
    /// Replace $NAME and ${NAME} in that file with environment variables
    #[arg(long = "collector.redfish.config.file.expand-env-vars")]
    pub redfish_expands: bool,

    /// Read Cray's pm_counters [default: where present]
    #[arg(long = "collector.cray_pm_counters", overrides_with = "no_cray")]
    pub cray: bool,
    #[arg(long = "no-collector.cray_pm_counters", hide = true)]
    pub no_cray: bool,

    /// Export every hwmon power and energy sensor [default: those that measure the whole node]
    #[arg(long = "collector.hwmon", overrides_with = "no_hwmon")]
    pub hwmon: bool,
    #[arg(long = "no-collector.hwmon", hide = true)]
    pub no_hwmon: bool,
    /// An hwmon sensor that measures the whole node, such as power_meter/power1; several are summed
    #[arg(long = "energy.hwmon-sensor", value_name = "CHIP/SENSOR")]
    pub hwmon_sensors: Vec<String>,

    /// How often IPMI, Redfish and hwmon are read [default: 5s]
    #[arg(long = "energy.meter-interval", value_name = "DURATION", value_parser = interval)]
    pub meter_interval: Option<Duration>,
    /// Whether the node meter's figure includes the GPUs
    #[arg(long = "energy.meter-includes-gpus", value_name = "ANSWER", default_value = "learn")]
    pub includes_gpus: Answer,
    /// The most that this node can draw. Readings above it are rejected, and a meter below it is
    /// never taken for an enclosure's
    #[arg(long = "energy.node-max-watts", value_name = "WATTS", value_parser = watts)]
    pub node_max: Option<Watts>,
    /// The TDP of all the node's CPUs together, for the model [default: from a built-in table]
    #[arg(long = "energy.tdp-watts", value_name = "WATTS", value_parser = watts)]
    pub tdp: Option<Watts>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Answer {
    #[default]
    Learn,
    #[value(alias = "true")]
    Yes,
    #[value(alias = "false")]
    No,
}

impl MeterFlags {
    pub(super) fn interval(&self) -> Duration {
        self.meter_interval.unwrap_or(Duration::from_secs(5))
    }

    /// By default more than any one node draws, and less than the 0xffff of a failed sensor.
    pub(super) fn ceiling(&self) -> Watts {
        self.node_max.unwrap_or(Watts(50_000.0))
    }
}

fn watts(text: &str) -> Result<Watts, &'static str> {
    let watts = text.parse().ok().filter(|watts| (0.1..=1e6).contains(watts));
    watts.map(Watts).ok_or("expected a number of watts between 0.1 and 1000000")
}

fn interval(text: &str) -> Result<Duration, String> {
    let PromDuration(interval) = text.parse()?;
    let allowed = Duration::from_millis(100)..=Duration::from_secs(600);
    allowed.contains(&interval).then_some(interval).ok_or_else(|| "expected 100ms to 10m".into())
}
