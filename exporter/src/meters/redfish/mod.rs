//! A BMC's power and energy over Redfish.

mod chassis;
pub(super) mod config;
mod session;

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use joulebook_common::energy::Watts;
use joulebook_common::families;
use joulebook_common::hostlist::short_name;
use joulebook_common::yaml::Variables;

use self::chassis::{Chassis, Figures};
use self::config::{Config, Surroundings};
use self::session::Session;
use super::flags::MeterFlags;
use super::gauge::{Gauge, power_statistics};
use super::integrator::Sample;
use super::ipmi::Driver;
use super::poller::{Device, Reading};

pub struct Redfish {
    config: Config,
    /// Kept to ask for the BMC's address, where none is configured.
    ipmi: Option<Driver>,
    session: Option<Session>,
    /// The node's own first. Empty until they are found.
    chassis: Vec<Chassis>,
    readings: usize,
}

impl Redfish {
    pub fn open(file: &Path, flags: &MeterFlags) -> anyhow::Result<Self> {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let around = Surroundings {
            node_name: short_name(&host),
            variable: &|name| std::env::var(name).ok(),
        };
        let config = Config::load(file, Variables::expand_if(flags.redfish_expands), &around)?;
        let mut ipmi = None;
        match &config.bmc {
            // A client has a thread, so this one only shows that the files it needs are sound.
            Some(bmc) => {
                drop(Session::new(&config, bmc).with_context(|| file.display().to_string())?)
            }
            None => {
                let unnamed =
                    || format!("{} has no `hostname`, and IPMI cannot tell it", file.display());
                ipmi = Some(Driver::open(flags.ipmi_device).with_context(unnamed)?);
            }
        }
        Ok(Self { config, ipmi, session: None, chassis: Vec::new(), readings: 0 })
    }

    fn connect(&mut self) -> anyhow::Result<Session> {
        if let Some(ipmi) = &mut self.ipmi {
            let address = ipmi.lan_address()?.to_string();
            self.config.bmc = Some(self.config.url_of(&address).map_err(|error| anyhow!(error))?);
        }
        Session::new(&self.config, self.config.bmc.as_ref().context("the BMC has no address")?)
    }

    fn gauges(&self) -> Vec<Gauge> {
        let (mut gauges, mut names) = (Vec::new(), BTreeSet::new());
        for chassis in &self.chassis {
            let name = chassis.id.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            if names.insert(name.clone()) {
                gauges.extend(power_statistics(
                    &families::REDFISH_POWER,
                    &[("chassis", name)],
                    chassis.figures.watts,
                ));
            }
        }
        gauges
    }
}

impl Device for Redfish {
    fn read(&mut self) -> anyhow::Result<Reading> {
        let session = match self.session.take() {
            Some(session) => session,
            None => self.connect()?,
        };
        let session = self.session.insert(session);
        if let [node, others @ ..] = &mut self.chassis[..] {
            // The others are only shown, so they take turns, and one that fails shows nothing.
            self.readings += 1;
            if let Some(turn) = self.readings.checked_rem(others.len()) {
                let _ = others[turn].refresh(session);
            }
            node.refresh(session)?;
        } else {
            self.chassis = chassis::discover(session, self.config.chassis.as_deref())?;
        }
        let Figures { watts: [watts, ..], energy } = self.chassis[0].figures;
        let reading =
            Reading { sample: Sample { power: watts.map(Watts), energy }, gauges: self.gauges() };
        // New firmware moves resources, so look again. Only the same chassis will do.
        if reading.sample == Sample::default() {
            self.config.chassis = Some(std::mem::take(&mut self.chassis).swap_remove(0).id);
        }
        ensure!(!self.chassis.is_empty(), "the node's chassis has no reading");
        Ok(reading)
    }
}
