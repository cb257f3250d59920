//! Joins device files, UUIDs and Slurm's indices to the node's GPUs.

use std::sync::Arc;

use super::device_filter::Rules;
use super::gres_conf::{GresConf, SHARED_NAMES};
use super::prolog::Name;
use crate::gpu::board::{Board, Device, DeviceFile};
use crate::gpu::flags::OrderMap;
use crate::gpu::shares::Hold;
use crate::slurm::{Gres, Portion};

type Found<'a> = (&'a Board, &'a Device);

pub struct Numbering<'a> {
    /// In the vendor's order, with `None` for a board that has never answered.
    pub boards: &'a [Option<Arc<Board>>],
    pub conf: &'a GresConf,
    pub order_map: &'a OrderMap,
}

impl<'a> Numbering<'a> {
    /// `None` if the filter names none of the GPUs: Slurm then does not confine them.
    pub fn granted(&self, rules: &Rules) -> Option<Vec<Hold>> {
        let verdict = |device: &Device| {
            rules.iter().find(|(file, _)| Some(*file) == device.file).map(|&(_, granted)| granted)
        };
        let mut holds = None;
        for board in self.described() {
            // Access to a MIG device takes its board's file too.
            let by_parts = board.parts.iter().any(|part| verdict(part).is_some());
            let devices = if by_parts { &board.parts } else { std::slice::from_ref(&board.whole) };
            for device in devices {
                let Some(granted) = verdict(device) else { continue };
                let holds: &mut Vec<_> = holds.get_or_insert_default();
                holds.extend(granted.then(|| hold((board, device), 1.0)));
            }
        }
        holds
    }

    /// `None` if there are names and none is of a known GPU.
    pub fn named(&self, names: &[Name]) -> Option<Vec<Hold>> {
        let found = names.iter().filter_map(|name| match name {
            Name::Index(index) => self.by_index(*index),
            Name::Uuid(uuid) => self.find(|device| device.uuid.eq_ignore_ascii_case(uuid)),
        });
        distinct(names.len(), found.map(|found| hold(found, 1.0)))
    }

    /// `None` if there are GPUs in `gres` and none is known.
    pub fn allocated(&self, gres: &[Gres]) -> Option<Vec<Hold>> {
        let on_gpus = |gres: &&Gres| gres.name == "gpu" || SHARED_NAMES.contains(&&*gres.name);
        // Slurm numbers shards and MPS shares like the GPUs that they are on.
        let holds = gres.iter().filter(on_gpus).filter_map(|gres| {
            let found = self.by_index(gres.index)?;
            Some(hold(found, self.portion(gres, found.1)))
        });
        distinct(gres.iter().filter(on_gpus).count(), holds)
    }

    fn portion(&self, gres: &Gres, device: &Device) -> f64 {
        match gres.portion {
            _ if gres.name == "gpu" => 1.0,
            Portion::Of(units, capacity) => units as f64 / capacity.max(1) as f64,
            Portion::Count(units) => {
                let gpus = match self.conf.gpus.len() {
                    0 => self.described().map(|board| board.devices().len()).sum(),
                    listed => listed,
                };
                // Without a capacity the device counts as overbooked, and is split in proportion.
                units as f64
                    / self.conf.capacity(&gres.name, device.file, gpus).unwrap_or(1.0).max(1.0)
            }
        }
    }

    pub fn by_index(&self, index: u32) -> Option<Found<'a>> {
        if let Some(&(board, instance)) = self.order_map.0.get(&index) {
            let board = self.boards.get(board)?.as_deref()?;
            return match instance {
                None => Some((board, &board.whole)),
                _ => Some((board, board.parts.iter().find(|part| part.mig_instance == instance)?)),
            };
        }
        if self.conf.unreadable.is_some() {
            return None;
        }
        let listed = &self.conf.gpus;
        if !self.conf.vendor_order && !listed.is_empty() {
            return self.by_files(listed.get(index as usize)?);
        }
        let mut devices = Vec::new();
        for board in self.boards {
            // Where a board is missing, the places after it are unknown, and by file all are.
            let Some(board) = board.as_deref() else {
                self.conf.vendor_order.then_some(())?;
                break;
            };
            let first = devices.len();
            devices.extend(board.devices().iter().map(|device| (board, device)));
            devices[first..].sort_by_key(|(_, device)| device.file);
        }
        if !self.conf.vendor_order {
            devices.sort_by_key(|(board, _)| board.whole.file);
        }
        let is_listed = |device: &Device| {
            listed
                .iter()
                .any(|files| self.by_files(files).is_some_and(|(_, found)| found == device))
        };
        devices
            .into_iter()
            .filter(|(_, device)| listed.is_empty() || is_listed(device))
            .nth(index as usize)
    }

    fn by_files(&self, files: &[DeviceFile]) -> Option<Found<'a>> {
        self.find(|device| device.file.is_some_and(|file| files.contains(&file)))
    }

    /// Prefers a part to its board.
    fn find(&self, matches: impl Fn(&Device) -> bool) -> Option<Found<'a>> {
        self.described().find_map(|board| {
            Some((board, board.parts.iter().chain([&board.whole]).find(|device| matches(device))?))
        })
    }

    fn described(&self) -> impl Iterator<Item = &'a Board> + use<'a> {
        self.boards.iter().filter_map(Option::as_deref)
    }
}

fn hold((board, device): Found, portion: f64) -> Hold {
    Hold::on(board, device, portion)
}

fn distinct(claimed: usize, holds: impl Iterator<Item = Hold>) -> Option<Vec<Hold>> {
    let mut holds: Vec<_> = holds.collect();
    holds.sort_by(|a, b| a.device.cmp(&b.device));
    holds.dedup_by(|a, b| a.device == b.device);
    (claimed == 0 || !holds.is_empty()).then_some(holds)
}

#[cfg(test)]
pub(super) mod tests {
    use joulebook_common::source::Source;

    use super::*;
    use crate::gpu::board::{Kind, NVIDIA_MAJOR};

    fn gpu(minor: u32) -> DeviceFile {
        DeviceFile { major: NVIDIA_MAJOR, minor }
    }

    fn cap(minor: u32) -> DeviceFile {
        DeviceFile { major: 242, minor }
    }

    fn board(minor: u32, caps: &[u32]) -> Option<Arc<Board>> {
        let device = |uuid, file, mig_instance| Device {
            uuid,
            file: Some(file),
            mig_instance,
            ..Device::default()
        };
        Some(Arc::new(Board {
            uuid: format!("GPU-{minor}"),
            model: String::new(),
            kind: Kind { counter_source: Source::Nvml, power_source: Source::NvmlPower, dies: 1 },
            whole: device(format!("GPU-{minor}"), gpu(minor), None),
            parts: caps.iter().map(|&n| device(format!("MIG-{n}"), cap(n), Some(n))).collect(),
        }))
    }

    pub fn node() -> Vec<Option<Arc<Board>>> {
        vec![board(2, &[]), board(0, &[]), board(1, &[22, 13])]
    }

    fn order(boards: &[Option<Arc<Board>>], conf: &GresConf, map: &str) -> String {
        let numbering = Numbering { boards, conf, order_map: &map.parse().unwrap() };
        let name = |index| numbering.by_index(index).map_or("-", |(_, device)| &device.uuid);
        [0, 1, 2, 3].map(name).join(" ")
    }

    fn conf(vendor_order: bool, gpus: &[&[DeviceFile]]) -> GresConf {
        let mut conf = GresConf::default();
        (conf.vendor_order, conf.gpus) =
            (vendor_order, gpus.iter().map(|files| files.to_vec()).collect());
        conf
    }

    #[test]
    fn slurms_indices_follow_its_configuration() {
        let listed: [&[_]; 2] = [&[gpu(1), cap(21), cap(22)], &[gpu(2)]];
        assert_eq!(order(&node(), &conf(false, &[]), ""), "GPU-0 MIG-13 MIG-22 GPU-2");
        assert_eq!(order(&node(), &conf(true, &[]), ""), "GPU-2 GPU-0 MIG-13 MIG-22");
        assert_eq!(order(&node(), &conf(false, &listed), ""), "MIG-22 GPU-2 - -");
        assert_eq!(order(&node(), &conf(true, &listed), ""), "GPU-2 MIG-22 - -");
        assert_eq!(order(&node(), &conf(false, &listed), "0:1,1:2.13"), "GPU-0 MIG-13 - -");
    }

    #[test]
    fn a_lost_board_does_not_shift_the_others_numbers() {
        let boards = [board(2, &[]), None, board(1, &[])];
        assert_eq!(order(&boards, &conf(true, &[]), ""), "GPU-2 - - -");
        assert_eq!(order(&boards, &conf(false, &[]), ""), "- - - -");
        assert_eq!(order(&boards, &conf(false, &[&[gpu(0)], &[gpu(1)]]), ""), "- GPU-1 - -");
    }

    #[test]
    fn a_gpu_that_a_file_names_twice_is_held_once() {
        let (boards, conf, order_map) = (&node(), &GresConf::default(), &OrderMap::default());
        let names = [Name::Index(0), Name::Index(3), Name::Uuid("GPU-0".into()), Name::Index(0)];
        let holds = Numbering { boards, conf, order_map }.named(&names).unwrap();
        assert_eq!(Vec::from_iter(holds.iter().map(|hold| &*hold.device)), ["GPU-0", "GPU-2"]);
    }

    #[test]
    fn a_filter_grants_a_mig_device_and_not_its_board() {
        let (boards, conf, order_map) = (&node(), &GresConf::default(), &OrderMap::default());
        let granted = |rules: &[_]| -> Option<Vec<String>> {
            let holds = Numbering { boards, conf, order_map }.granted(&rules.to_vec())?;
            Some(holds.into_iter().map(|hold| hold.device).collect())
        };
        let rules = [(gpu(0), false), (gpu(1), true), (cap(13), false), (cap(22), true)];
        assert_eq!(granted(&rules).unwrap(), ["MIG-22"]);
        assert_eq!(granted(&rules[..1]), Some(vec![]));
        assert_eq!(granted(&[(cap(99), true)]), None);
    }
}
