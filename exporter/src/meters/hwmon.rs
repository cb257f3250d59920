//! Power and energy sensors under `class/hwmon`. ACPI's power meter asks the BMC, so they are slow.

use std::path::Path;

use anyhow::{Context, ensure};
use joulebook_common::energy::{Microjoules, Watts};
use joulebook_common::families;

use super::gauge::{Gauge, power_statistics};
use super::integrator::Sample;
use super::poller::{Device, Reading};
use crate::kernel_file::KernelFile;
use crate::sysfs::{entries, text};

const ACPI: &str = "power_meter";
/// The endings of a power sensor's files, for the current, least, most and mean power.
const POWER_FILES: [&[&str]; 4] =
    [&["input"], &["input_lowest", "min"], &["input_highest", "max"], &["average"]];

pub struct Hwmon {
    sensors: Vec<Sensor>,
}

struct Sensor {
    /// Such as `power_meter`.
    chip_name: String,
    /// Such as `power1`.
    name: String,
    /// In lower case.
    label: String,
    labels: Vec<(&'static str, String)>,
    /// As [`POWER_FILES`]; an energy sensor has only the first.
    files: [Option<KernelFile>; 4],
    /// Its figure is the node's, or a part of a sum that is.
    of_node: bool,
}

impl Hwmon {
    /// Keeps the sensors that measure the node, which are those `named` if any are, and with `all`
    /// the others too. `None` if that leaves nothing.
    pub fn open(sysfs: &Path, named: &[String], all: bool) -> anyhow::Result<Option<Self>> {
        let chips = entries(&sysfs.join("class/hwmon"));
        let mut sensors: Vec<_> =
            chips.iter().flat_map(|(id, chip)| sensors_of(id, chip)).collect();
        for name in named {
            let mut matching = sensors.iter_mut().filter(|sensor| sensor.id() == *name).peekable();
            let exists = matching.peek().is_some();
            matching.for_each(|sensor| sensor.of_node = true);
            let known: Vec<_> = sensors.iter().map(Sensor::id).collect();
            ensure!(exists, "--energy.hwmon-sensor: there is no {name}; this node has {known:?}");
        }
        if named.is_empty() {
            find_the_nodes(&mut sensors);
        }
        sensors.retain(|sensor| all || sensor.of_node);
        Ok((!sensors.is_empty()).then_some(Self { sensors }))
    }

    pub fn measures_the_node(&self) -> bool {
        self.sensors.iter().any(|sensor| sensor.of_node)
    }
}

/// Most sensors measure a part: a GPU, a disk, one supply. Only those that say otherwise are taken.
fn find_the_nodes(sensors: &mut [Sensor]) {
    let is_module = |sensor: &Sensor| sensor.label.starts_with("module power socket");
    if sensors.iter().any(is_module) {
        // NVIDIA's Grace has a meter for each module, and more for the module's parts.
        sensors.iter_mut().for_each(|sensor| sensor.of_node = is_module(sensor));
        return;
    }
    let is_whole = |sensor: &Sensor| {
        (sensor.chip_name == ACPI && !sensor.label.contains("socket"))
            || matches!(&*sensor.label, "system" | "total system power" | "node")
    };
    for energy in [false, true] {
        let whole =
            sensors.iter_mut().find(|sensor| sensor.is_energy() == energy && is_whole(sensor));
        whole.into_iter().for_each(|sensor| sensor.of_node = true);
    }
}

fn sensors_of(id: &str, chip: &Path) -> Vec<Sensor> {
    // Older drivers, ACPI's among them, keep their files in the device's folder.
    let folder = if chip.join("name").exists() { chip.to_owned() } else { chip.join("device") };
    let chip_name = text(&folder.join("name")).unwrap_or_else(|| id.into());
    let device = chip.join("device").canonicalize().ok();
    let device = device
        .as_deref()
        .and_then(|device| device.file_name()?.to_str())
        .filter(|name| *name != "device");
    let mut sensors: Vec<Sensor> = Vec::new();
    for folder in [chip.to_owned(), chip.join("device")] {
        for (file, _) in entries(&folder) {
            let Some((name, "input" | "average")) = file.split_once('_') else { continue };
            let is_new = sensors.iter().all(|sensor| sensor.name != name);
            if !(is_new && (name.starts_with("power") || name.starts_with("energy"))) {
                continue;
            }
            let path = |ending: &str| folder.join(format!("{name}_{ending}"));
            let open = |endings: &[&str]| {
                endings.iter().find_map(|ending| KernelFile::open(path(ending)).ok())
            };
            let label =
                text(&path("label")).or_else(|| text(&path("oem_info"))).unwrap_or_default();
            let labels = [
                ("chip", device.unwrap_or(id)),
                ("chip_name", &chip_name),
                ("index", id.trim_start_matches("hwmon")),
                ("sensor", name),
            ];
            sensors.push(Sensor {
                chip_name: chip_name.clone(),
                name: name.into(),
                label: label.to_lowercase(),
                labels: labels.map(|(key, value)| (key, value.to_owned())).into(),
                files: POWER_FILES.map(open),
                of_node: false,
            });
        }
    }
    sensors
}

impl Sensor {
    fn id(&self) -> String {
        format!("{}/{}", self.chip_name, self.name)
    }

    fn is_energy(&self) -> bool {
        self.name.starts_with("energy")
    }
}

impl Device for Hwmon {
    fn read(&mut self) -> anyhow::Result<Reading> {
        let Reading { mut sample, mut gauges } = Reading::default();
        for sensor in &self.sensors {
            let micro =
                |file: &Option<KernelFile>| Some(file.as_ref()?.value::<u64>().ok()? as f64 / 1e6);
            let values @ [current, _, _, mean] = sensor.files.each_ref().map(micro);
            if sensor.is_energy() {
                let (family, labels) =
                    (families::HWMON_ENERGY_CURRENT.clone(), sensor.labels.clone());
                gauges.extend(current.map(|value| Gauge { family, labels, value }));
            } else {
                gauges.extend(power_statistics(&families::HWMON_POWER, &sensor.labels, values));
            }
            if sensor.of_node {
                let value =
                    current.or(mean).with_context(|| format!("cannot read {}", sensor.id()))?;
                let Sample { power, energy } = &mut sample;
                if sensor.is_energy() {
                    *energy.get_or_insert_default() += Microjoules::from_joules(value);
                } else {
                    power.get_or_insert(Watts(0.0)).0 += value;
                }
            }
        }
        Ok(Reading { sample, gauges })
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const GPU: [(&str, &str); 2] =
        [("hwmon0/name", "amdgpu"), ("hwmon0/power1_average", "90000000")];

    fn read(
        files: &[(&str, &str)],
        named: &[String],
        all: bool,
    ) -> anyhow::Result<Option<Reading>> {
        let sysfs = tempfile::tempdir().unwrap();
        for (file, text) in GPU.iter().chain(files) {
            let path = sysfs.path().join("class/hwmon").join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        Hwmon::open(sysfs.path(), named, all)?.map(|mut hwmon| hwmon.read()).transpose()
    }

    #[test]
    fn a_parts_sensor_is_exported_on_request_and_never_taken_for_the_node() {
        assert!(read(&[], &[], false).unwrap().is_none());
        let reading = read(&[], &[], true).unwrap().unwrap();
        assert_eq!(reading.sample, Sample::default());
        assert_eq!(
            (reading.gauges[0].family.name(), reading.gauges[0].value),
            ("ceems_hwmon_power_avg_watts", 90.0)
        );
    }

    #[test]
    fn acpis_meter_is_found_in_its_devices_folder() {
        let files = [("hwmon1/device/name", ACPI), ("hwmon1/device/power1_average", "312000000")];
        assert_eq!(read(&files, &[], false).unwrap().unwrap().sample.power, Some(Watts(312.0)));
    }

    #[test]
    fn modules_are_summed_without_their_parts() {
        let files = [
            ("hwmon1/name", ACPI),
            ("hwmon1/device/power1_oem_info", "Module Power Socket 0"),
            ("hwmon1/device/power1_average", "400000000"),
            ("hwmon2/name", ACPI),
            ("hwmon2/device/power1_oem_info", "CPU Power Socket 0"),
            ("hwmon2/device/power1_average", "70000000"),
            ("hwmon3/name", ACPI),
            ("hwmon3/device/power1_oem_info", "Module Power Socket 1"),
            ("hwmon3/device/power1_average", "300000000"),
        ];
        assert_eq!(read(&files, &[], false).unwrap().unwrap().sample.power, Some(Watts(700.0)));
    }

    #[test]
    fn named_sensors_are_summed_and_must_exist_and_be_readable() {
        let supplies = |second| {
            [
                ("hwmon1/name", "psu"),
                ("hwmon1/energy1_input", "5"),
                ("hwmon2/name", "psu"),
                ("hwmon2/energy1_input", second),
            ]
        };
        let named = ["psu/energy1".to_owned()];
        assert_eq!(
            read(&supplies("7"), &named, false).unwrap().unwrap().sample.energy,
            Some(Microjoules(12))
        );
        assert_eq!(
            read(&supplies(""), &named, false).unwrap_err().to_string(),
            "cannot read psu/energy1"
        );
        assert!(read(&[], &named, false).unwrap_err().to_string().contains("amdgpu/power1"));
    }
}
