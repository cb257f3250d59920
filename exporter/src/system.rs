//! The node as a whole: its CPU time, memory, name and clocks.

use std::fs;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Context;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::kernel_file::{KernelFile, keyed};
use crate::ledger::{NodeUsage, UnixMillis};
use crate::paths::Paths;

/// The columns of `/proc/stat`'s `cpu` line, and whether each is work.
const MODES: [(&str, bool); 8] = [
    ("user", true),
    ("nice", true),
    ("system", true),
    ("idle", false),
    ("iowait", false),
    ("irq", true),
    ("softirq", true),
    ("steal", false),
];

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct CpuTicks([u64; MODES.len()]);

impl CpuTicks {
    fn busy(&self) -> u64 {
        let busy = self.0.iter().zip(MODES).filter(|(_, (_, works))| *works);
        busy.fold(0, |sum, (&ticks, _)| sum.saturating_add(ticks))
    }
}

pub struct System {
    stat: KernelFile,
    meminfo: Option<KernelFile>,
    ticks: CpuTicks,
    usage: NodeUsage,
    threads_per_core: u32,
    healthy: bool,
}

impl System {
    pub fn open(paths: &Paths) -> anyhow::Result<Self> {
        let path = paths.procfs.join("stat");
        let stat = KernelFile::open(&path)
            .with_context(|| format!("cannot open {}; is --path.procfs right?", path.display()))?;
        let cpuinfo = fs::read_to_string(paths.procfs.join("cpuinfo")).unwrap_or_default();
        let listed_cpus = cpuinfo.lines().filter(|line| line.starts_with("processor")).count();
        let mut system = Self {
            stat,
            meminfo: KernelFile::open(paths.procfs.join("meminfo")).ok(),
            ticks: CpuTicks::default(),
            usage: NodeUsage { cpus: (listed_cpus as u32).max(1), ..NodeUsage::default() },
            threads_per_core: threads_per_core(&cpuinfo).unwrap_or(1),
            healthy: true,
        };
        system.read();
        Ok(system)
    }

    /// The node's usage since the reading before. What a failed reading misses comes with the next.
    pub fn read(&mut self) -> NodeUsage {
        let before = self.ticks.busy();
        let stat = self.stat.read(parse_stat).ok().flatten();
        self.healthy = stat.is_some();
        if let Some((ticks, cpus)) = stat {
            // The kernel lets `iowait` and `idle` step back.
            self.ticks =
                CpuTicks(std::array::from_fn(|mode| ticks.0[mode].max(self.ticks.0[mode])));
            if cpus > 0 {
                self.usage.cpus = cpus;
            }
        }
        self.usage.busy = clock_ticks(self.ticks.busy() - before);

        let memory = self.read_meminfo(|text| {
            Some((keyed::<u64>(text, "MemTotal:")?, keyed::<u64>(text, "MemAvailable:")))
        });
        if let Some((total, available)) = memory.flatten() {
            self.usage.memory_total = total.saturating_mul(1024);
            self.usage.memory_used =
                total.saturating_sub(available.unwrap_or(total)).saturating_mul(1024);
        }
        self.usage
    }

    pub fn read_meminfo<T>(&self, parse: impl FnOnce(&str) -> T) -> Option<T> {
        self.meminfo.as_ref()?.read(parse).ok()
    }

    /// The latest reading.
    pub fn usage(&self) -> NodeUsage {
        self.usage
    }

    pub fn cpu_by_mode(&self) -> impl Iterator<Item = (&'static str, Duration)> {
        MODES.iter().zip(self.ticks.0).map(|((mode, _), ticks)| (*mode, clock_ticks(ticks)))
    }

    pub fn threads_per_core(&self) -> u32 {
        self.threads_per_core
    }

    /// Whether the latest reading of the CPU time worked.
    pub fn is_healthy(&self) -> bool {
        self.healthy
    }

    pub fn state(&self) -> CpuTicks {
        self.ticks
    }

    /// Makes the next reading cover the time since `state` was taken, in the same boot.
    pub fn restore(&mut self, state: CpuTicks) {
        if state.busy() <= self.ticks.busy() {
            self.ticks = state;
        }
    }
}

fn parse_stat(text: &str) -> Option<(CpuTicks, u32)> {
    let mut lines = text.split_inclusive('\n');
    let all = lines.next()?.strip_prefix("cpu ")?.strip_suffix('\n')?;
    let mut ticks = CpuTicks::default();
    for (slot, field) in ticks.0.iter_mut().zip(all.split_ascii_whitespace()) {
        *slot = field.parse().ok()?;
    }
    Some((ticks, lines.take_while(|line| line.starts_with("cpu")).count() as u32))
}

fn threads_per_core(cpuinfo: &str) -> Option<u32> {
    let value = |key: &str| -> Option<u32> {
        cpuinfo.lines().find(|line| line.starts_with(key))?.split_once(':')?.1.trim().parse().ok()
    };
    value("siblings")?.checked_div(value("cpu cores")?).filter(|&threads| threads > 0)
}

/// A time in the kernel's `USER_HZ`.
pub fn clock_ticks(ticks: u64) -> Duration {
    Duration::from_millis(ticks.saturating_mul(1000) / rustix::param::clock_ticks_per_second())
}

pub fn hostname(paths: &Paths) -> String {
    let own = || rustix::system::uname().nodename().to_string_lossy().into_owned();
    sysctl(paths, "kernel/hostname").unwrap_or_else(own)
}

/// Changes with each boot.
pub fn boot_id(paths: &Paths) -> String {
    sysctl(paths, "kernel/random/boot_id").unwrap_or_default()
}

fn sysctl(paths: &Paths, name: &str) -> Option<String> {
    let text = fs::read_to_string(paths.procfs.join("sys").join(name)).ok()?;
    Some(text.trim().to_owned()).filter(|value| !value.is_empty())
}

/// The clock that durations come from: it never steps, and it outlives the process.
pub fn since_boot() -> Duration {
    Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default()
}

pub fn unix_millis(time: SystemTime) -> UnixMillis {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as UnixMillis)
}
