//! Where the kernel's trees are.

use std::path::PathBuf;

use clap::Args;

const PROCFS: &str = "/proc";
const SYSFS: &str = "/sys";
const CGROUPFS: &str = "/sys/fs/cgroup";

#[derive(Args, Clone, Debug)]
pub struct Paths {
    /// Where procfs is mounted
    #[arg(long = "path.procfs", default_value = PROCFS, value_name = "DIR")]
    pub procfs: PathBuf,
    /// Where sysfs is mounted
    #[arg(long = "path.sysfs", default_value = SYSFS, value_name = "DIR")]
    pub sysfs: PathBuf,
    /// Where the cgroup hierarchies are mounted
    #[arg(long = "path.cgroupfs", default_value = CGROUPFS, value_name = "DIR")]
    pub cgroupfs: PathBuf,
}

impl Default for Paths {
    fn default() -> Self {
        Self { procfs: PROCFS.into(), sysfs: SYSFS.into(), cgroupfs: CGROUPFS.into() }
    }
}
