//! The CPUs' own energy counters, from the kernel's powercap tree.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, fs, io, thread};

use joulebook_common::energy::{Microjoules, Watts};
use joulebook_common::families::{self, Family};
use joulebook_common::page::Page;
use serde::{Deserialize, Serialize};

use super::counter::{Counter, Limits, Step};
use crate::finding::Finding;
use crate::kernel_file::KernelFile;
use crate::sysfs::{entries, text, value};

/// For this long, the energy of failed reads is left for the next good one to bring.
const PATIENCE: Duration = Duration::from_secs(30);
/// Several of the hardware's updates.
const PROBE: Duration = Duration::from_millis(5);
const ROOT_ONLY: &str = "energy_uj is readable by root only: start the exporter as root (it drops \
                         root once the files are open) or give it CAP_DAC_READ_SEARCH";

/// The kinds of zone that have a metric family of their own.
const NAMED_KINDS: [&str; 5] = ["package", "dram", "core", "uncore", "psys"];

/// What RAPL counted in a span.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counted {
    /// `total` is the packages and DRAM.
    Energy {
        total: Microjoules,
        dram: Microjoules,
    },
    /// The span is longer than a counter is sure to last.
    Gap,
    Unavailable,
}

impl Counted {
    pub fn total(self) -> Option<Microjoules> {
        if let Self::Energy { total, .. } = self { Some(total) } else { None }
    }
}

/// Each zone's history, by the name of its folder.
pub type RaplState = BTreeMap<String, History>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct History {
    counter: Counter,
    /// The first reading, from which the exported counter goes on.
    origin: Option<Microjoules>,
}

struct Zone {
    /// Such as `intel-rapl:0:1`.
    id: String,
    /// Such as `package`, of `package-0-die-1`.
    kind: String,
    index: String,
    path: String,
    /// Part of the total: a package or DRAM, and no second view of one.
    summed: bool,
    energy: Option<KernelFile>,
    power_limit: Option<KernelFile>,
    limits: Limits,
    history: History,
    fault: Option<io::Error>,
    failing_for: Duration,
    warned: bool,
}

pub struct Rapl {
    zones: Vec<Zone>,
    /// Some hypervisors offer the files with a constant in them.
    frozen: bool,
}

impl Rapl {
    /// Finds the zones and takes a first reading.
    pub fn open(sysfs: &Path) -> Self {
        let mut rapl = Self { zones: find_zones(sysfs), frozen: false };
        rapl.read(Duration::ZERO);
        if rapl.packages().any(Zone::is_hardware) {
            thread::sleep(PROBE);
            rapl.read(Duration::ZERO);
            rapl.frozen = rapl.counted() == Microjoules::ZERO;
        }
        rapl
    }

    pub fn read(&mut self, elapsed: Duration) -> Counted {
        let was_available = self.is_available();
        let (mut total, mut dram, mut gap) = (Microjoules::ZERO, Microjoules::ZERO, false);
        for zone in &mut self.zones {
            let was_failing = zone.fault.is_some();
            let Some(step) = zone.read(elapsed).filter(|_| zone.summed) else { continue };
            gap |= step == Step::Gap && !was_failing;
            total += step.energy();
            if zone.kind == "dram" {
                dram += step.energy();
            }
        }
        let stands_still =
            |zone: &Zone| zone.is_hardware() && zone.history.counter.still() > PATIENCE;
        self.frozen =
            total == Microjoules::ZERO && (self.frozen || self.packages().all(stands_still));
        // What a returning counter brings is from a time that another source has covered.
        match (was_available && self.is_available(), gap) {
            (false, _) => Counted::Unavailable,
            (true, true) => Counted::Gap,
            (true, false) => Counted::Energy { total, dram },
        }
    }

    /// The packages' and DRAM's total, from the counters themselves.
    pub fn counted(&self) -> Microjoules {
        let summed = self.zones.iter().filter(|zone| zone.summed);
        summed.map(|zone| zone.history.counter.counted()).sum()
    }

    pub fn is_present(&self) -> bool {
        !self.zones.is_empty()
    }

    pub fn is_healthy(&self) -> bool {
        self.is_available() && self.zones.iter().all(|zone| zone.fault.is_none())
    }

    fn is_available(&self) -> bool {
        let is_read = |zone: &Zone| zone.history.origin.is_some() && zone.failing_for < PATIENCE;
        !self.frozen && self.packages().any(is_read)
    }

    fn packages(&self) -> impl Iterator<Item = &Zone> {
        self.zones.iter().filter(|zone| zone.summed && zone.kind == "package")
    }

    pub fn state(&self) -> RaplState {
        self.zones.iter().map(|zone| (zone.id.clone(), zone.history.clone())).collect()
    }

    pub fn restore(&mut self, mut state: RaplState, same_boot: bool) {
        for zone in &mut self.zones {
            let Some(history) = state.remove(&zone.id) else { continue };
            zone.history = history;
            if !same_boot {
                zone.history.counter.forget_reading();
            }
            if !same_boot || zone.history.origin.is_none() {
                zone.read(Duration::ZERO);
            }
        }
    }

    /// One finding for the zones that have failed for the first time.
    pub fn new_fault(&mut self) -> Option<Finding> {
        let is_new = self.zones.iter().any(|zone| zone.fault.is_some() && !zone.warned);
        self.zones.iter_mut().for_each(|zone| zone.warned |= zone.fault.is_some());
        is_new.then(|| self.finding())
    }

    pub fn finding(&self) -> Finding {
        let faults = self.zones.iter().filter_map(|zone| Some((&*zone.id, zone.fault.as_ref()?)));
        let (failed, errors): (Vec<&str>, Vec<&io::Error>) = faults.unzip();
        if let Some(error) = errors.first() {
            let cure = match error.kind() {
                io::ErrorKind::PermissionDenied => ROOT_ONLY,
                _ => "reload the intel_rapl_msr module, and see that the firmware leaves RAPL on",
            };
            return Finding::broken(
                "RAPL",
                format!("cannot read {}: {error}", failed.join(", ")),
                cure,
            );
        }
        if self.packages().next().is_none() {
            let cure =
                "on Intel or AMD hardware, run `modprobe intel_rapl_msr`; most VMs have none";
            return Finding::absent("RAPL", "no package zone in class/powercap", cure);
        }
        if self.frozen {
            let cure = "a hypervisor may hide the real counters; run the exporter on the host";
            return Finding::absent("RAPL", "the counters do not move", cure);
        }
        let summed = self.zones.iter().filter(|zone| zone.summed);
        let names: Vec<_> = summed.map(|zone| format!("{} {}", zone.kind, zone.index)).collect();
        Finding::found("RAPL", names.join(" + "))
    }

    pub fn encode(&self, page: &mut Page, hostname: &str, zone_label: bool) -> fmt::Result {
        let family =
            |zone: &Zone| NAMED_KINDS.into_iter().find(|kind| !zone_label && *kind == zone.kind);
        for kind in NAMED_KINDS.into_iter().map(Some).chain([None]) {
            let zones = self.zones.iter().filter(|zone| family(zone) == kind).map(|zone| {
                let mut labels =
                    vec![("hostname", hostname), ("index", &zone.index), ("path", &zone.path)];
                labels.extend(kind.is_none().then_some(("rapl_zone", &*zone.kind)));
                (labels, zone)
            });
            if zones.clone().next().is_none() {
                continue;
            }
            let [energy, limit] = families_of(kind);
            page.counters(
                &energy,
                zones.clone().filter_map(|(labels, zone)| Some((labels, zone.total()?.joules()))),
            )?;
            page.counters(
                &limit,
                zones.filter_map(|(labels, zone)| {
                    Some((labels, zone.power_limit.as_ref()?.value::<f64>().ok()? / 1e6))
                }),
            )?;
        }
        Ok(())
    }
}

/// Without a kind in their name, the series have it as a label.
fn families_of(kind: Option<&str>) -> [Family; 2] {
    match kind {
        Some(kind) => [&families::RAPL_ENERGY, &families::RAPL_LIMIT].map(|it| it.fill(kind, "")),
        None => [&families::RAPL_ZONE_ENERGY, &families::RAPL_ZONE_LIMIT].map(Family::clone),
    }
}

pub(super) fn named_families() -> impl Iterator<Item = Family> {
    NAMED_KINDS.into_iter().flat_map(|kind| families_of(Some(kind)))
}

impl Zone {
    fn open(id: &str, folder: &Path, name: &str, index: String, summed: bool) -> Self {
        let kind = kind_of(name);
        let rated = value::<f64>(&folder.join("constraint_0_max_power_uw")).filter(|&uw| uw > 0.0);
        let sustained = match kind {
            "dram" => 100.0,
            _ => rated.map_or(500.0, |microwatts| 1.25 * microwatts / 1e6),
        };
        let range = value(&folder.join("max_energy_range_uj")).filter(|&range| range > 0);
        let (energy, fault) = match KernelFile::open(folder.join("energy_uj")) {
            Ok(file) => (Some(file), None),
            Err(error) => (None, Some(error)),
        };
        Self {
            id: id.into(),
            kind: kind.into(),
            index,
            path: folder.display().to_string(),
            summed,
            energy,
            power_limit: KernelFile::open(folder.join("constraint_0_power_limit_uw")).ok(),
            limits: Limits { range: range.map(Microjoules), sustained: Watts(sustained) },
            history: History::default(),
            fault,
            failing_for: Duration::ZERO,
            warned: false,
        }
    }

    fn read(&mut self, elapsed: Duration) -> Option<Step> {
        let counter = &mut self.history.counter;
        counter.wait(elapsed);
        let parse = |text: &str| {
            let is_whole =
                |&digits: &u64| text.ends_with('\n') || !counter.could_begin_with(digits);
            let digits = text.trim().parse().ok().filter(is_whole);
            digits.map(Microjoules).ok_or_else(|| io::Error::other("not a whole number"))
        };
        match self.energy.as_ref()?.read(parse).flatten() {
            Ok(reading) => {
                (self.fault, self.failing_for) = (None, Duration::ZERO);
                self.history.origin.get_or_insert(reading);
                Some(counter.read(reading, self.limits))
            }
            Err(error) => {
                self.fault = Some(error);
                self.failing_for += elapsed;
                None
            }
        }
    }

    fn total(&self) -> Option<Microjoules> {
        let origin = self.history.origin.filter(|_| self.failing_for < PATIENCE)?;
        Some(origin + self.history.counter.counted())
    }

    fn is_hardware(&self) -> bool {
        self.energy.as_ref().is_some_and(KernelFile::is_the_kernels)
    }
}

fn kind_of(name: &str) -> &str {
    if name.starts_with("package") { "package" } else { name }
}

/// The numbers in `intel-rapl:a:0`, after whether the zone is read through MMIO.
fn place_of(id: &str) -> Option<(bool, Vec<u64>)> {
    let (driver, numbers) = id.split_once(':').filter(|(driver, _)| driver.contains("rapl"))?;
    let numbers = numbers.split(':').map(|number| u64::from_str_radix(number, 16).ok());
    Some((driver.ends_with("mmio"), numbers.collect::<Option<_>>()?))
}

/// The kernel lists each zone in `class/powercap` and again inside its parent. A copy of the tree
/// may have either.
fn zone_folders(sysfs: &Path) -> BTreeMap<(bool, Vec<u64>), (String, PathBuf)> {
    let mut folders = BTreeMap::new();
    let mut level = vec![sysfs.join("class/powercap"), sysfs.join("devices/virtual/powercap")];
    for _ in 0..3 {
        let found = level.iter().flat_map(|folder| entries(folder));
        let found: Vec<_> = found.filter(|(id, _)| id.contains("rapl")).collect();
        for (id, folder) in &found {
            if let Some(place) =
                place_of(id).filter(|_| fs::exists(folder.join("name")).is_ok_and(|is| is))
            {
                folders.entry(place).or_insert_with(|| (id.clone(), folder.clone()));
            }
        }
        level = found.into_iter().map(|(_, folder)| folder).collect();
    }
    folders
}

fn find_zones(sysfs: &Path) -> Vec<Zone> {
    let mut zones: Vec<Zone> = Vec::new();
    let (mut parent, mut seen_by_msr) = (String::new(), Vec::new());
    for ((mmio, numbers), (id, folder)) in zone_folders(sysfs) {
        let Some(name) = text(&folder.join("name")) else { continue };
        if numbers.len() == 1 {
            parent.clone_from(&name);
        }
        let identity = (parent.clone(), name.clone());
        let repeated = mmio && seen_by_msr.contains(&identity);
        seen_by_msr.push(identity);
        let kind = kind_of(&name);
        let index = match name.split('-').nth(1).filter(|_| kind == "package") {
            Some(number) => number.into(),
            None => zones.iter().filter(|zone| zone.kind == kind).count().to_string(),
        };
        let summed = matches!(kind, "package" | "dram") && !repeated;
        zones.push(Zone::open(&id, &folder, &name, index, summed));
    }
    zones
}

#[cfg(test)]
mod tests;
