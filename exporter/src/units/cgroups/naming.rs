//! Finds the id of a job whose folder does not have it.

use std::path::Path;

use joulebook_common::manager::Manager;
use tracing::warn;

use super::hierarchy::Controller;
use super::job::Job;
use crate::units::managers::libvirt::{Domains, Machine};
use crate::units::managers::slurm;
use crate::units::{Moment, Report};

impl Job {
    /// `patient` says that the id may still come.
    pub(super) fn look_for_name(&mut self, patient: bool, procfs: &Path, report: &mut Report) {
        let found = match self.followed.name.manager {
            Manager::Slurm => {
                slurm::job_id_from_step_daemon(&self.cgroup.folder(Controller::Cpuacct), procfs)
            }
            _ => self.domain.as_ref().map(|domain| domain.uuid.clone()),
        };
        if let Some(uuid) = found.or_else(|| (!patient).then(|| self.stand_in_name())) {
            self.take_name(uuid, report);
        }
    }

    /// A machine can gain CPUs and devices as it runs. It may run for years, so one that went
    /// without its UUID begins a new run as soon as that can be read.
    pub(super) fn read_domain(&mut self, domains: &Domains, moment: &Moment, report: &mut Report) {
        let Some(machine) = Machine::of(self.cgroup.place.name()) else { return };
        let found = domains.describe(&machine).or_else(|| self.domain.take().map(|known| *known));
        let Some(domain) = found.or_else(|| domains.ask_qemu(&self.cgroup.pids())) else { return };
        if self.followed.name.uuid.as_deref() == Some(&machine.name) && *domain.uuid != machine.name
        {
            self.end(moment.elapsed, moment, report);
            self.followed.name.uuid = Some(domain.uuid.clone());
            self.begin(moment, report);
        }
        self.domain = Some(Box::new(domain));
    }

    pub(super) fn take_name(&mut self, uuid: Box<str>, report: &mut Report) {
        if let Some(key) = self.followed.key {
            report.name(key, &uuid, self.cgroup.place.clone());
        }
        self.followed.name.uuid = Some(uuid);
    }

    pub(super) fn stand_in_name(&self) -> Box<str> {
        let folder = self.cgroup.place.name();
        let Some(Machine { name, .. }) = Machine::of(folder) else { return folder.into() };
        warn!(domain = name, "cannot read a virtual machine's UUID; `doctor` has the cure");
        name.into()
    }
}
