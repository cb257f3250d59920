//! AMD's GPUs, through the amdgpu driver's files in sysfs.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;
use joulebook_common::energy::{Microjoules, Watts};
use joulebook_common::source::Source;

use super::board::{Board, Device, DeviceFile, Kind, Memory, Probe};
use crate::kernel_file::keyed;
use crate::sysfs::{entries, text, value};

/// The MI250X and MI250 show as two GPUs, of which the first reports the power of both.
const TWO_DIE_MODELS: [&str; 2] = ["0x7408", "0x740c"];

/// A probe for each board, in PCI order. Reads nothing that reaches the hardware.
pub fn probes(sysfs: &Path) -> Vec<Box<dyn Probe>> {
    let mut dies: Vec<Die> = children(&sysfs.join("class/drm"), "card")
        .filter_map(|card| Die::at(fs::canonicalize(card.join("device")).ok()?))
        .collect();
    dies.sort_by(|a, b| (a.folder.file_name(), &a.folder).cmp(&(b.folder.file_name(), &b.folder)));
    let mut boards: Vec<Vec<Die>> = Vec::new();
    for die in dies {
        match boards.last_mut() {
            Some(board) if board.len() == 1 && board[0].is_half && die.is_half => board.push(die),
            _ => boards.push(vec![die]),
        }
    }
    let topology = sysfs.join("class/kfd/kfd/topology/nodes");
    boards.into_iter().map(|dies| Box::new(Amd { dies, topology: topology.clone() }) as _).collect()
}

struct Amd {
    dies: Vec<Die>,
    topology: PathBuf,
}

struct Die {
    folder: PathBuf,
    is_half: bool,
}

impl Die {
    fn at(folder: PathBuf) -> Option<Self> {
        let is_half = text(&folder.join("device")).is_some_and(|id| TWO_DIE_MODELS.contains(&&*id));
        let die = Self { folder, is_half };
        let hwmon = die.hwmon()?;
        // Only graphics inside a CPU have a northbridge voltage. RAPL counts their energy.
        let integrated = text(&hwmon.join("in1_label")).is_some_and(|label| label == "vddnb");
        (text(&die.folder.join("vendor"))? == "0x1002" && !integrated).then_some(die)
    }

    /// Its number changes when the driver is reloaded.
    fn hwmon(&self) -> Option<PathBuf> {
        children(&self.folder.join("hwmon"), "hwmon").next()
    }

    fn sensor(&self, names: &[&str]) -> Option<u64> {
        let hwmon = self.hwmon()?;
        names.iter().find_map(|name| value(&hwmon.join(name)))
    }

    fn device(&self, size: f64, topology: &Path) -> Device {
        let file = children(&self.folder.join("drm"), "renderD").find_map(|render| {
            let numbers = text(&render.join("dev"))?;
            let (major, minor) = numbers.split_once(':')?;
            Some(DeviceFile { major: major.parse().ok()?, minor: minor.parse().ok()? })
        });
        let sm_count = children(topology, "").find_map(|node| {
            let properties = text(&node.join("properties"))?;
            let property = |key| keyed::<u32>(&properties, key);
            (property("drm_render_minor")? == file?.minor).then_some(())?;
            property("simd_count")?.checked_div(property("simd_per_cu")?)
        });
        let address = self.folder.iter().rev().find(|name| *name != "device").unwrap_or_default();
        let uuid = text(&self.folder.join("unique_id")).filter(|id| !id.is_empty());
        let address = address.to_string_lossy().into_owned();
        Device {
            uuid: uuid.unwrap_or_else(|| address.clone()),
            pci: Some(address),
            file,
            size,
            mig_instance: None,
            sm_count,
        }
    }
}

impl Amd {
    fn sensor(&self, names: &[&str]) -> anyhow::Result<u64> {
        let values = self.dies.iter().filter_map(|die| die.sensor(names));
        values.max().with_context(|| format!("cannot read {}", names.join(" or ")))
    }

    fn total(&self, name: &str) -> Option<u64> {
        self.dies.iter().try_fold(0u64, |sum, die| sum.checked_add(value(&die.folder.join(name))?))
    }
}

impl Probe for Amd {
    fn describe(&mut self) -> anyhow::Result<Board> {
        let dies = self.dies.len() as u8;
        let whole = self.dies[0].device(1.0, &self.topology);
        let halves = self.dies.iter().filter(|_| dies > 1);
        Ok(Board {
            uuid: whole.uuid.clone(),
            model: text(&self.dies[0].folder.join("product_name")).unwrap_or_default(),
            kind: Kind { counter_source: Source::Amdgpu, power_source: Source::Amdgpu, dies },
            parts: halves.map(|die| die.device(0.5, &self.topology)).collect(),
            whole,
        })
    }

    fn energy(&self) -> anyhow::Result<Microjoules> {
        self.sensor(&["energy1_input"]).map(Microjoules)
    }

    fn power(&self) -> anyhow::Result<Watts> {
        Ok(Watts(self.sensor(&["power1_average", "power1_input"])? as f64 / 1e6))
    }

    fn utilization(&self) -> Option<f64> {
        let mean = self.total("gpu_busy_percent")? as f64 / 100.0 / self.dies.len() as f64;
        (mean <= 1.0).then_some(mean)
    }

    fn memory(&self) -> Option<Memory> {
        Some(Memory {
            used_bytes: self.total("mem_info_vram_used")?,
            total_bytes: self.total("mem_info_vram_total")?,
        })
    }
}

/// The entries named `prefix` and a number.
fn children(folder: &Path, prefix: &'static str) -> impl Iterator<Item = PathBuf> + use<> {
    entries(folder).into_iter().filter_map(move |(name, path)| {
        name.strip_prefix(prefix)?.parse::<u32>().ok().map(|_| path)
    })
}
