//! HPE Cray's `pm_counters`, which are cheap enough to read on every tick.

use std::io;
use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use joulebook_common::energy::{Microjoules, Watts};
use joulebook_common::families::{self, Family};

use super::counter::{Counter, Limits, Step};
use super::gauge::Gauge;
use crate::kernel_file::KernelFile;
use crate::sysfs::entries;

/// The counter moves ten times a second.
const PATIENCE: Duration = Duration::from_secs(30);

/// The end of a file's name, its family and the family's help.
const FAMILIES: [(&str, &Family); 4] = [
    ("energy", &families::CRAY_ENERGY),
    ("power", &families::CRAY_POWER),
    ("power_cap", &families::CRAY_POWER_LIMIT),
    ("temp", &families::CRAY_TEMP),
];

pub struct Cray {
    energy: KernelFile,
    gauges: Vec<(KernelFile, Gauge)>,
    ceiling: Watts,
    pub counter: Counter,
    pub rejected: u64,
}

impl Cray {
    pub fn is_present(sysfs: &Path) -> bool {
        sysfs.join("cray/pm_counters").is_dir()
    }

    pub fn open(sysfs: &Path, ceiling: Watts) -> anyhow::Result<Self> {
        let folder = sysfs.join("cray/pm_counters");
        let energy = folder.join("energy");
        let energy = KernelFile::open(&energy)
            .with_context(|| format!("cannot open {}", energy.display()))?;
        let gauges = entries(&folder).into_iter().filter_map(|(file, path)| {
            let gauge = gauge_of(&file)?;
            Some((KernelFile::open(path).ok()?, gauge))
        });
        let mut cray = Self {
            energy,
            gauges: gauges.collect(),
            ceiling,
            counter: Counter::default(),
            rejected: 0,
        };
        cray.advance(Duration::ZERO);
        Ok(cray)
    }

    /// The node's energy since the last call, accelerators included. That of a failed read comes
    /// with the next good one, unless another source has taken over by then.
    pub fn advance(&mut self, elapsed: Duration) -> Option<Microjoules> {
        let was_away = self.age() >= PATIENCE;
        self.counter.wait(elapsed);
        let possible = self.ceiling.over(self.age() + Duration::from_secs(1));
        let limits = Limits { range: None, sustained: self.ceiling };
        let step =
            self.joules().map(|joules| self.counter.read(Microjoules::from_joules(joules), limits));
        let energy = step.map_or(Microjoules::ZERO, Step::energy);
        self.rejected += u64::from(energy > possible);
        (energy <= possible && !was_away && self.age() < PATIENCE).then_some(energy)
    }

    /// How long the counter has stood still.
    pub fn age(&self) -> Duration {
        self.counter.still()
    }

    pub fn joules(&self) -> io::Result<f64> {
        number(&self.energy)
    }

    pub fn gauges(&self) -> Vec<Gauge> {
        let read = |(file, gauge): &(KernelFile, Gauge)| {
            Some(Gauge { value: number(file).ok()?, ..gauge.clone() })
        };
        self.gauges.iter().filter_map(read).collect()
    }
}

/// A line reads `100 J 1734094386462336 us`. A number with no unit after it is cut short.
fn number(file: &KernelFile) -> io::Result<f64> {
    let parse =
        |text: &str| text.split_once(' ')?.0.parse().ok().filter(|number: &f64| number.is_finite());
    file.read(parse)?.ok_or_else(|| io::Error::other("not a number and a unit"))
}

/// `power` is the node's, and `accel0_power` that of the domain `accel0`.
fn gauge_of(file: &str) -> Option<Gauge> {
    FAMILIES.into_iter().find_map(|(ending, family)| {
        let domain = match file.strip_suffix(ending)? {
            "" => "node",
            start => start.strip_suffix('_')?,
        };
        Some(Gauge { family: family.clone(), labels: vec![("domain", domain.into())], value: 0.0 })
    })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn counts_through_a_bad_read_a_reset_a_leap_and_a_standstill() {
        let sysfs = tempfile::tempdir().unwrap();
        let folder = sysfs.path().join("cray/pm_counters");
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("energy"), "5000000 J 1 us\n").unwrap();
        let mut cray = Cray::open(sysfs.path(), Watts(50_000.0)).unwrap();
        for (seconds, text, joules) in [
            (5, "5002000 J 2 us\n", Some(2000.0)),
            (5, "500", Some(0.0)),
            (5, "5006000 J\n", Some(4000.0)),
            (5, "100 J 3 us\n", Some(0.0)),
            (5, "2100 J 4 us\n", Some(2100.0)),
            (5, "90002100 J 5 us\n", None),
            (40, "90002100 J 5 us\n", None),
            (5, "90020100 J 6 us\n", None),
            (900, "90380100 J 7 us\n", Some(360_000.0)),
        ] {
            fs::write(folder.join("energy"), text).unwrap();
            let energy = cray.advance(Duration::from_secs(seconds));
            assert_eq!(energy.map(Microjoules::joules), joules, "{text}");
        }
        assert_eq!(cray.rejected, 1);
    }

    #[test]
    fn files_are_named_by_domain_and_quantity() {
        let named = |file| {
            gauge_of(file)
                .map(|gauge| format!("{} {}", &gauge.family.name()[23..], gauge.labels[0].1))
        };
        assert_eq!(named("energy").unwrap(), "energy_joules node");
        assert_eq!(named("accel2_power_cap").unwrap(), "power_limit_watts accel2");
        assert_eq!(named("cpu0_temp").unwrap(), "temp_celsius cpu0");
        assert_eq!(named("freshness"), None);
    }
}
