//! The cgroup files that few sites have or want: swap, pressure, block I/O and RDMA.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::Duration;

use super::files::{Cgroup, Name};
use super::hierarchy::Controller::{self, Blkio, Cpuacct, Memory};
use super::readings::{limit, number};
use crate::kernel_file::keyed;
use crate::units::{BlockIo, ExtraStats, Extras, Rdma};

static SWAP: Name = Name(Memory, Some("memory.memsw.usage_in_bytes"), Some("memory.swap.current"));
static SWAP_LIMIT: Name =
    Name(Memory, Some("memory.memsw.limit_in_bytes"), Some("memory.swap.max"));
static SWAP_FAILURES: Name = Name(Memory, Some("memory.memsw.failcnt"), Some("memory.swap.events"));
static CPU_PRESSURE: Name = Name(Cpuacct, None, Some("cpu.pressure"));
static MEMORY_PRESSURE: Name = Name(Memory, None, Some("memory.pressure"));
static IO_PRESSURE: Name = Name(Blkio, None, Some("io.pressure"));
static IO: Name = Name(Blkio, None, Some("io.stat"));
static IO_BYTES: Name = Name(Blkio, Some("blkio.throttle.io_service_bytes_recursive"), None);
static IO_REQUESTS: Name = Name(Blkio, Some("blkio.throttle.io_serviced_recursive"), None);
static RDMA: Name = Name(Controller::Rdma, Some("rdma.current"), Some("rdma.current"));

/// By `major:minor`.
type Devices = BTreeMap<String, BlockIo>;

impl Cgroup {
    pub fn extras(&mut self, wanted: Extras, sysfs: &Path) -> ExtraStats {
        let mut stats = ExtraStats::default();
        if wanted.swap {
            let v1 = self.is_v1();
            stats.swap_used = self.read(&SWAP, number).ok();
            stats.swap_limit = self.read(&SWAP_LIMIT, limit).ok().flatten();
            stats.swap_failures = self
                .read(&SWAP_FAILURES, |text| if v1 { number(text) } else { keyed(text, "fail") })
                .ok();
        }
        if wanted.pressure {
            stats.cpu_stalled = self.read(&CPU_PRESSURE, fully_stalled).ok();
            stats.memory_stalled = self.read(&MEMORY_PRESSURE, fully_stalled).ok();
            stats.io_stalled = self.read(&IO_PRESSURE, fully_stalled).ok();
        }
        if wanted.block_io {
            stats.block_io = self.block_io(sysfs);
        }
        stats
    }

    pub fn rdma(&mut self) -> Vec<Rdma> {
        self.read(&RDMA, |text| Some(text.lines().filter_map(rdma).collect())).unwrap_or_default()
    }

    fn block_io(&mut self, sysfs: &Path) -> Vec<BlockIo> {
        let mut devices = self.read(&IO, |text| Some(io_stat(text))).unwrap_or_default();
        let mut add_v1 = |name, fields: fn(&mut BlockIo) -> [&mut u64; 2]| {
            let _ = self.read(name, |text| {
                for (device, written, count) in text.lines().filter_map(blkio_line) {
                    *fields(devices.entry(device.into()).or_default())[usize::from(written)] =
                        count;
                }
                Some(())
            });
        };
        add_v1(&IO_BYTES, |io| [&mut io.read_bytes, &mut io.write_bytes]);
        add_v1(&IO_REQUESTS, |io| [&mut io.read_requests, &mut io.write_requests]);
        let named = |(number, io): (String, BlockIo)| {
            let link = fs::read_link(sysfs.join("dev/block").join(&number)).ok();
            let name = link.and_then(|link| Some(link.file_name()?.to_str()?.to_owned()));
            BlockIo { device: name.unwrap_or(number), ..io }
        };
        devices.into_iter().map(named).collect()
    }
}

fn fully_stalled(pressure: &str) -> Option<Duration> {
    let full = pressure.lines().find(|line| line.starts_with("full "))?;
    field(full, "total").map(Duration::from_micros)
}

/// Some kernels put devices with no figures on the line of the next, or name one `(unknown)`.
fn io_stat(text: &str) -> Devices {
    let devices = text.lines().filter_map(|line| {
        let device = line.split_ascii_whitespace().take_while(|word| !word.contains('=')).last()?;
        let io = BlockIo {
            device: String::new(),
            read_bytes: field(line, "rbytes")?,
            write_bytes: field(line, "wbytes")?,
            read_requests: field(line, "rios")?,
            write_requests: field(line, "wios")?,
        };
        device.contains(':').then(|| (device.to_owned(), io))
    });
    devices.collect()
}

/// `8:0 Write 4096` as the device, whether it was written to, and the count.
fn blkio_line(line: &str) -> Option<(&str, bool, u64)> {
    let mut words = line.split_ascii_whitespace();
    let (device, kind, count) = (words.next()?, words.next()?, words.next()?.parse().ok()?);
    matches!(kind, "Read" | "Write").then_some((device, kind == "Write", count))
}

fn rdma(line: &str) -> Option<Rdma> {
    let device = line.split_ascii_whitespace().next()?.to_owned();
    Some(Rdma { device, handles: field(line, "hca_handle")?, objects: field(line, "hca_object")? })
}

/// The value of `key=` on a line.
fn field(line: &str, key: &str) -> Option<u64> {
    line.split_ascii_whitespace()
        .find_map(|word| word.strip_prefix(key)?.strip_prefix('='))?
        .parse()
        .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn io_figures_go_to_the_last_device_named_and_unknown_devices_are_skipped() {
        let devices = io_stat(
            "7:7 7:6 7:5 7:4 rbytes=28672 wbytes=0 rios=7 wios=0 dbytes=0 dios=0\n\
             (unknown) rbytes=0 wbytes=0 rios=0 wios=0 dbytes=0 dios=0\n\
             (unknown) rbytes=9 wbytes=0 rios=0 wios=0 dbytes=0 dios=0\n\
             254:0 rbytes=0 wbytes=8388608 rios=0 wios=16 dbytes=0 dios=0\n\
             8:16\n",
        );
        let figures: Vec<_> = devices
            .iter()
            .map(|(device, io)| (device.as_str(), io.read_bytes, io.write_requests))
            .collect();
        assert_eq!(figures, [("254:0", 0, 16), ("7:4", 28672, 0)]);
    }
}
