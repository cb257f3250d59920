//! Ordinary files that stand in for the kernel's.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

/// Intel's, in microjoules.
const RAPL_RANGE: u64 = 262_143_328_850;

/// Writes in place, so that a reader who keeps the file open sees the new text, and never finds
/// it empty.
pub fn write(path: impl AsRef<Path>, text: impl std::fmt::Display) {
    let (path, text) = (path.as_ref(), format!("{text}\n"));
    let write = || {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        let file = File::options().write(true).create(true).truncate(false).open(path)?;
        file.write_all_at(text.as_bytes(), 0)?;
        file.set_len(text.len() as u64)
    };
    write().unwrap_or_else(|error| panic!("cannot write {}: {error}", path.display()));
}

/// One CPU package's energy counter. It starts 300 J short of wrapping.
pub struct Rapl {
    counter: PathBuf,
}

impl Rapl {
    pub fn new(sysfs: &Path) -> Self {
        let zone = sysfs.join("class/powercap/intel-rapl:0");
        write(zone.join("name"), "package-0");
        write(zone.join("max_energy_range_uj"), RAPL_RANGE);
        let rapl = Self { counter: zone.join("energy_uj") };
        rapl.show(0.0);
        rapl
    }

    /// `joules` is all that has been fed in.
    pub fn show(&self, joules: f64) {
        let microjoules = (RAPL_RANGE - 300_000_000 + (joules * 1e6) as u64) % RAPL_RANGE;
        // Of one length, so that no reader sees new digits before old ones.
        write(&self.counter, format!("{microjoules:012}"));
    }
}

pub fn write_fixed_procfs(procfs: &Path, cpus: u32, memory: u64) {
    let processor =
        |index| format!("processor\t: {index}\nmodel name\t: Simulated CPU\nphysical id\t: 0\n");
    write(procfs.join("cpuinfo"), (0..cpus).map(processor).collect::<Vec<_>>().join("\n"));
    write(procfs.join("sys/kernel/random/boot_id"), "0b0c5e6a-52a8-4f5c-9d5e-7a1b2c3d4e5f");

    let (total, free) = (memory / 1024, memory / 2048);
    let mut lines = vec![("MemTotal", total), ("MemFree", free), ("MemAvailable", free)];
    let unused = "Buffers Cached SwapCached Active Inactive SwapTotal SwapFree Dirty Writeback \
                  Mapped Slab Committed_AS VmallocTotal VmallocUsed VmallocChunk";
    lines.extend(unused.split(' ').map(|name| (name, 0)));
    let lines: Vec<_> = lines.iter().map(|(name, kib)| format!("{name}: {kib} kB")).collect();
    write(procfs.join("meminfo"), lines.join("\n"));
}

/// `busy` is in CPU seconds, and is spread evenly over the CPUs.
pub fn write_stat(procfs: &Path, cpus: u32, uptime: f64, busy: f64) {
    let line = |name: &str, share: f64| {
        let ticks = |seconds: f64| (seconds * share * 100.0) as u64;
        let idle = uptime * f64::from(cpus) - busy;
        format!("{name} {} 0 0 {} 0 0 0 0 0 0\n", ticks(busy), ticks(idle))
    };
    let each: String =
        (0..cpus).map(|index| line(&format!("cpu{index}"), 1.0 / f64::from(cpus))).collect();
    let rest = "ctxt 1\nbtime 1700000000\nprocesses 1\nprocs_running 1\nprocs_blocked 0";
    write(procfs.join("stat"), format!("{}{each}{rest}", line("cpu ", 1.0)));
}
