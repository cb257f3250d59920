//! The meters of the whole node, behind one face.

use std::time::Duration;

use anyhow::Context;
use joulebook_common::energy::Microjoules;
use joulebook_common::source::Source;

use super::cray::Cray;
use super::flags::MeterFlags;
use super::gauge::Gauge;
use super::hwmon::Hwmon;
use super::integrator::{Integrator, Sample};
use super::ipmi;
use super::poller::{Device, Poller};
use super::redfish::Redfish;
use crate::paths::Paths;

/// Beyond three intervals, how long a slow meter's sample holds.
const SLOWEST_ANSWER: Duration = Duration::from_secs(15);
/// Longer than any device's own deadline.
const FIRST_READING: Duration = Duration::from_secs(15);

pub struct NodeMeter {
    pub source: Source,
    pub kind: Kind,
    /// False for hwmon sensors that are exported and say nothing of the whole.
    pub measures_the_node: bool,
}

pub enum Kind {
    Cray(Box<Cray>),
    Slow(Poller, Box<Integrator>),
    /// Present or asked for, and why it cannot be opened.
    Unusable(String),
}

/// Those that are present or configured, the widest first.
pub fn find(paths: &Paths, flags: &MeterFlags, defaults: bool) -> anyhow::Result<Vec<NodeMeter>> {
    let slow = |source: Source, device: Box<dyn Device>| {
        let integrator = Integrator::new(patience(flags.interval()), flags.ceiling());
        Kind::Slow(Poller::new(source.name(), device, flags.interval()), Box::new(integrator))
    };
    let meter = |source, kind: anyhow::Result<Kind>| {
        let kind = kind.unwrap_or_else(|error| Kind::Unusable(format!("{error:#}")));
        NodeMeter { source, kind, measures_the_node: true }
    };
    let mut meters = Vec::new();

    if flags.cray || (defaults && !flags.no_cray && Cray::is_present(&paths.sysfs)) {
        let cray = Cray::open(&paths.sysfs, flags.ceiling());
        meters.push(meter(Source::Cray, cray.map(|cray| Kind::Cray(Box::new(cray)))));
    }
    if flags.redfish || (!flags.no_redfish && flags.redfish_file.is_some()) {
        let file = flags.redfish_file.as_ref();
        let file = file.context("--collector.redfish needs --collector.redfish.config.file")?;
        let redfish = slow(Source::Redfish, Box::new(Redfish::open(file, flags)?));
        meters.push(meter(Source::Redfish, Ok(redfish)));
    }
    let finds_ipmi = defaults && ipmi::is_present(&paths.sysfs, flags.ipmi_device);
    if flags.ipmi || (!flags.no_ipmi && (finds_ipmi || flags.ipmi_command.is_some())) {
        meters
            .push(meter(Source::Ipmi, ipmi::open(flags).map(|device| slow(Source::Ipmi, device))));
    }
    if (flags.hwmon || (!flags.no_hwmon && (defaults || !flags.hwmon_sensors.is_empty())))
        && let Some(hwmon) = Hwmon::open(&paths.sysfs, &flags.hwmon_sensors, flags.hwmon)?
    {
        let measures_the_node = hwmon.measures_the_node();
        let kind = slow(Source::Hwmon, Box::new(hwmon));
        meters.push(NodeMeter { source: Source::Hwmon, kind, measures_the_node });
    }
    Ok(meters)
}

fn patience(interval: Duration) -> Duration {
    3 * interval + SLOWEST_ANSWER
}

impl NodeMeter {
    /// The name in `--collector.<name>`.
    pub fn collector(&self) -> &'static str {
        if self.source == Source::Cray { "cray_pm_counters" } else { self.source.name() }
    }

    pub fn poller(&self) -> Option<&Poller> {
        if let Kind::Slow(poller, _) = &self.kind { Some(poller) } else { None }
    }

    /// The node's energy in a span if the meter covered it, and how many readings were impossible.
    pub fn advance(&mut self, elapsed: Duration) -> (Option<Microjoules>, u64) {
        match &mut self.kind {
            Kind::Cray(cray) => (cray.advance(elapsed), std::mem::take(&mut cray.rejected)),
            Kind::Slow(poller, integrator) => {
                (integrator.advance(elapsed, &poller.take_outcomes()), integrator.take_rejected())
            }
            Kind::Unusable(_) => (None, 0),
        }
    }

    /// The age of the last good reading.
    pub fn age(&self) -> Option<Duration> {
        match &self.kind {
            Kind::Cray(cray) => Some(cray.age()),
            Kind::Slow(poller, _) => poller.latest().succeeded_at.map(|at| at.elapsed()),
            Kind::Unusable(_) => None,
        }
    }

    /// Whether the last request worked, and is recent.
    pub fn answers(&self) -> bool {
        match &self.kind {
            Kind::Cray(cray) => cray.joules().is_ok(),
            Kind::Slow(poller, _) => {
                let worked = matches!(poller.latest().result, Some(Ok(_)));
                worked && self.age().is_some_and(|age| age <= patience(poller.interval()))
            }
            Kind::Unusable(_) => false,
        }
    }

    pub fn gauges(&self) -> Vec<Gauge> {
        match &self.kind {
            Kind::Cray(cray) => cray.gauges(),
            Kind::Slow(poller, _) if self.answers() => poller
                .latest()
                .result
                .iter()
                .flatten()
                .flat_map(|reading| reading.gauges.clone())
                .collect(),
            _ => Vec::new(),
        }
    }

    /// What the meter reads, or why it does not. It waits for a slow one's first reading.
    pub fn probe(&self) -> Result<Sample, String> {
        match &self.kind {
            Kind::Cray(cray) => {
                let joules =
                    cray.joules().map_err(|error| format!("cannot read `energy`: {error}"))?;
                Ok(Sample { power: None, energy: Some(Microjoules::from_joules(joules)) })
            }
            Kind::Slow(poller, _) => {
                let result = poller.wait_for_first(FIRST_READING).result.clone();
                Ok(result.ok_or("no answer in time")??.sample)
            }
            Kind::Unusable(error) => Err(error.clone()),
        }
    }
}
