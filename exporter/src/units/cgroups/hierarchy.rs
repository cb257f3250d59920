//! Where a cgroup's folders are, under cgroup v1, v2 or both.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::sysfs;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Version {
    V2,
    /// cgroup v2 in the folder `unified`, beside v1's hierarchies.
    Hybrid,
    V1,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Controller {
    Cpuacct,
    Freezer,
    Cpuset,
    Memory,
    Blkio,
    Rdma,
    PerfEvent,
    Cpu,
    Devices,
}

impl Controller {
    /// Where v1 mounts it.
    fn mounts(self) -> &'static [&'static str] {
        match self {
            Self::Cpuacct => &["cpuacct", "cpu,cpuacct", "cpuacct,cpu"],
            Self::Freezer => &["freezer"],
            Self::Cpuset => &["cpuset"],
            Self::Memory => &["memory"],
            Self::Blkio => &["blkio"],
            Self::Rdma => &["rdma"],
            Self::PerfEvent => &["perf_event"],
            Self::Cpu => &["cpu", "cpu,cpuacct", "cpuacct,cpu"],
            Self::Devices => &["devices"],
        }
    }
}

impl Version {
    pub(super) const ALL: [Self; 3] = [Self::V2, Self::Hybrid, Self::V1];

    /// The hierarchies in which jobs are looked for. Under v1, Slurm uses `cpuacct` only with
    /// `jobacct_gather/cgroup`, and `freezer` only with `proctrack/cgroup`. Older Grid Engines and
    /// Torques make nothing but a cpuset.
    pub(super) fn searched(self) -> &'static [Controller] {
        match self {
            Self::V1 => &[Controller::Cpuset, Controller::Cpuacct, Controller::Freezer],
            _ => &[Controller::Cpuacct],
        }
    }

    /// The top of the hierarchy that has `controller`.
    pub(super) fn top(self, cgroupfs: &Path, controller: Controller) -> PathBuf {
        match (self, controller.mounts()) {
            (Self::V2, _) => cgroupfs.into(),
            (Self::Hybrid, _) => cgroupfs.join("unified"),
            (Self::V1, [mount]) => cgroupfs.join(mount),
            (Self::V1, mounts) => {
                let found =
                    mounts.iter().map(|mount| cgroupfs.join(mount)).find(|top| top.exists());
                found.unwrap_or_else(|| cgroupfs.join(mounts[0]))
            }
        }
    }
}

/// A cgroup. Under v1 it has a folder at this path in several hierarchies.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Place {
    pub version: Version,
    pub path: Arc<str>,
}

impl Place {
    pub fn folder(&self, cgroupfs: &Path, controller: Controller) -> PathBuf {
        self.version.top(cgroupfs, controller).join(&*self.path)
    }

    /// The last folder of the path.
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// Given one of this cgroup's folders, those on which its limits are set: that one, or for a
    /// slice that is made of systemd's scopes, theirs.
    pub fn members(&self, folder: PathBuf) -> Vec<PathBuf> {
        let inside =
            if self.path.ends_with(".slice") { sysfs::entries(&folder) } else { Vec::new() };
        let scopes = inside.into_iter().filter(|(name, _)| name.ends_with(".scope"));
        let scopes: Vec<_> = scopes.map(|(_, scope)| scope).collect();
        if scopes.is_empty() { vec![folder] } else { scopes }
    }

    /// On a hybrid node, systemd makes each of its cgroups under v1 and again under v2.
    pub(super) fn under(&self, version: Version) -> Self {
        Self { version, path: self.path.clone() }
    }

    pub(super) fn child(&self, name: &str) -> Self {
        let separator = if self.path.is_empty() { "" } else { "/" };
        Self { version: self.version, path: format!("{}{separator}{name}", self.path).into() }
    }
}
