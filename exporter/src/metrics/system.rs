//! CEEMS's families about the node's CPUs and memory, and about the exporter itself.

use std::fmt;
use std::time::Duration;

use joulebook_common::page::Page;

use crate::system::System;

const MAIN_MEMINFO: [&str; 3] = ["MemTotal", "MemFree", "MemAvailable"];

pub fn encode_cpu(page: &mut Page, hostname: &str, system: &System) -> fmt::Result {
    let host = [("hostname", hostname)];
    page.counters(
        "ceems_cpu_seconds_total",
        "Time that all CPUs together spent in each mode.",
        system.cpu_by_mode().map(|(mode, time)| ((host, [("mode", mode)]), time.as_secs_f64())),
    )?;
    page.gauges("ceems_cpu_count", "Logical CPUs.", [(host, system.usage().cpus)])?;
    page.gauges(
        "ceems_cpu_per_core_count",
        "Logical CPUs in each core.",
        [(host, system.threads_per_core())],
    )
}

pub fn encode_meminfo(page: &mut Page, hostname: &str, system: &System, all: bool) -> fmt::Result {
    let written = system.read_meminfo(|text| {
        let fields = text.lines().filter_map(|line| line.split_once(':'));
        let wanted = fields.filter(|(key, _)| all || MAIN_MEMINFO.contains(key));
        for (key, amount) in wanted.take(if all { usize::MAX } else { MAIN_MEMINFO.len() }) {
            let (amount, unit, scale) = match amount.strip_suffix(" kB") {
                Some(kibibytes) => (kibibytes, "_bytes", 1024.0),
                None => (amount, "", 1.0),
            };
            // `Active(anon)` becomes `Active_anon`.
            let name = key
                .trim_end_matches(')')
                .replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
            let value = amount
                .trim()
                .parse::<f64>()
                .ok()
                .map(|amount| ([("hostname", hostname)], amount * scale));
            page.gauges(&format!("ceems_meminfo_{name}{unit}"), "A line of /proc/meminfo.", value)?;
        }
        Ok(())
    });
    written.unwrap_or(Ok(()))
}

/// Takes each collector's name, whether it works, and how long it took.
pub fn encode_collectors(page: &mut Page, collectors: &[(&str, bool, Duration)]) -> fmt::Result {
    page.gauges(
        "ceems_scrape_collector_success",
        "Whether a collector works.",
        collectors.iter().map(|&(name, works, _)| ([("collector", name)], u32::from(works))),
    )?;
    page.gauges(
        "ceems_scrape_collector_duration_seconds",
        "How long a collector took.",
        collectors.iter().map(|&(name, _, time)| ([("collector", name)], time.as_secs_f64())),
    )?;
    let version = [("version", env!("CARGO_PKG_VERSION")), ("program", "joulebook-exporter")];
    page.gauges("ceems_exporter_build_info", "The exporter's version.", [(version, 1)])
}
