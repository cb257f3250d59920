//! Where the kernel's trees are.

use std::path::PathBuf;

use clap::Args;

#[derive(Args, Clone, Debug)]
pub struct Paths {
    /// Where procfs is mounted
    #[arg(long = "path.procfs", default_value = "/proc", value_name = "DIR")]
    pub procfs: PathBuf,
    /// Where sysfs is mounted
    #[arg(long = "path.sysfs", default_value = "/sys", value_name = "DIR")]
    pub sysfs: PathBuf,
    /// Where the cgroup hierarchies are mounted
    #[arg(long = "path.cgroupfs", default_value = "/sys/fs/cgroup", value_name = "DIR")]
    pub cgroupfs: PathBuf,
}
