//! CPU time and memory, of an update and of an engine.

use std::fmt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use joulebook::accounting::{MINUTE, Millis, Slot, timestamp};
use joulebook::config::Config;
use joulebook::update::{Present, update_watched};
use joulebook_tests::net;
use joulebook_tests::process::{Memory, stdout_of};
use joulebook_tests::prometheus::Prometheus;
use joulebook_tests::updater::Updater;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

/// The first argument of the process that [`update`] starts.
pub const UPDATE: &str = "--update";

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Usage {
    /// Without that of `sacct`.
    pub cpu: Duration,
    pub peak_mib: f64,
}

impl fmt::Display for Usage {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:.2?} of CPU and {:.0} MiB at most", self.cpu, self.peak_mib)
    }
}

/// An update such as `serve` makes just after `slot` has settled, in a process of its own.
pub fn update(updater: &Updater, slot: Slot) -> Result<Usage> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg(UPDATE).arg(updater.config_file()).arg((slot.end() + 2 * MINUTE).to_string());
    Ok(serde_json::from_str(&stdout_of(&mut command))?)
}

pub fn update_here(config: &str, now: &str) -> Result<()> {
    let config = Config::parse(&std::fs::read_to_string(config)?, Path::new(config))?;
    update_watched(&config, timestamp(now.parse::<Millis>()?), Present::Skip, &|_, _| ())?;
    let own = std::process::id();
    let usage = Usage { cpu: cpu_of(own)?, peak_mib: Memory::Peak.mib(own) };
    println!("{}", serde_json::to_string(&usage)?);
    Ok(())
}

/// The CPU time that `work` costs Prometheus, which first collects the garbage of other work.
pub fn engine_cpu(prometheus: &Prometheus, work: impl FnOnce() -> Result<()>) -> Result<Duration> {
    collect_garbage(prometheus)?;
    let before = cpu_of(prometheus.process_id())?;
    work()?;
    Ok(cpu_of(prometheus.process_id())? - before)
}

pub fn collect_garbage(prometheus: &Prometheus) -> Result<()> {
    net::client().get(format!("{}/debug/pprof/heap?gc=1", prometheus.url())).send()?.bytes()?;
    Ok(())
}

pub fn cpu_of(process: u32) -> Result<Duration> {
    Ok(clock_getcpuclockid(Pid::from_raw(process.cast_signed()))?.now()?.into())
}

/// Of those that have ended.
pub fn cpu_of_children() -> Result<Duration> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    let time = usage.user_time() + usage.system_time();
    Ok(Duration::from_micros(time.num_microseconds().try_into()?))
}
