//! NVIDIA's GPUs, through NVML.

use std::ffi::CString;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use joulebook_common::energy::{Microjoules, Watts};
use joulebook_common::source::Source;
use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

use super::board::{Board, Device, DeviceFile, Kind, Memory, NVIDIA_MAJOR, Probe};
use crate::kernel_file::keyed;
use crate::paths::Paths;
use crate::sysfs;

/// Far above the largest node.
const MAX_BOARDS: u32 = 128;

type Handle = nvml_wrapper::Device<'static>;

/// Loading the library does not touch the driver, so it cannot hang.
#[allow(unsafe_code)]
pub fn library_loads(library: &Path) -> bool {
    let Ok(name) = CString::new(library.as_os_str().as_bytes()) else { return false };
    // SAFETY: the name ends in NUL, and nothing from the library is kept past `dlclose`.
    unsafe {
        let handle = libc::dlopen(name.as_ptr(), libc::RTLD_LAZY);
        !handle.is_null() && libc::dlclose(handle) == 0
    }
}

/// Whether the node has an NVIDIA GPU, with or without a driver.
pub fn is_fitted(paths: &Paths) -> bool {
    let begins =
        |file: PathBuf, start| sysfs::text(&file).is_some_and(|text| text.starts_with(start));
    paths.procfs.join("driver/nvidia").exists()
        || sysfs::entries(&paths.sysfs.join("bus/pci/devices")).iter().any(|(_, device)| {
            begins(device.join("vendor"), "0x10de") && begins(device.join("class"), "0x03")
        })
}

/// A probe for each GPU, in NVML's order. This may hang.
pub fn probes(library: &Path, procfs: &Path) -> Result<Vec<Box<dyn Probe>>, NvmlError> {
    let nvml = Nvml::builder().lib_path(library.as_os_str()).init()?;
    let count = nvml.device_count()?.min(MAX_BOARDS);
    if count == 0 {
        return Err(NvmlError::NotFound);
    }
    // A thread may be stuck in the library for good, so it is never shut down.
    let nvml = &*Box::leak(Box::new(nvml));
    let probe = |index| Nvidia { nvml, index, handle: None, procfs: procfs.to_owned() };
    Ok((0..count).map(|index| Box::new(probe(index)) as _).collect())
}

struct Nvidia {
    nvml: &'static Nvml,
    index: u32,
    handle: Option<Handle>,
    procfs: PathBuf,
}

impl Nvidia {
    fn handle(&self) -> Result<&Handle, NvmlError> {
        self.handle.as_ref().ok_or(NvmlError::Uninitialized)
    }

    fn mig_devices(&self, board: &Handle, minor: Option<u32>) -> Vec<Device> {
        if !board.mig_mode().is_ok_and(|mode| mode.current == 1) {
            return Vec::new();
        }
        let read = |name| fs::read_to_string(self.procfs.join(name)).unwrap_or_default();
        let minors = read("driver/nvidia-caps/mig-minors");
        let major = read("devices")
            .lines()
            .find_map(|line| line.strip_suffix(" nvidia-caps")?.trim().parse().ok());
        // A board holds as many MIG devices as it has slices.
        let slices = board.mig_device_count().unwrap_or(0).min(MAX_BOARDS);
        let describe = |index| {
            let device = board.mig_device_by_index(index).ok()?;
            let attributes = device.attributes().ok();
            let instances = self.instance_ids(&device);
            let file = || {
                let (gpu, compute) = instances?;
                let name = format!("gpu{}/gi{gpu}/ci{compute}/access", minor?);
                Some(DeviceFile { major: major?, minor: keyed(&minors, &name)? })
            };
            let own_slices = attributes.as_ref().map_or(1, |a| a.compute_instance_slice_count);
            Some(Device {
                uuid: device.uuid().ok()?,
                file: file(),
                pci: None,
                size: f64::from(own_slices.max(1)) / f64::from(slices),
                mig_instance: instances.map(|(gpu, _)| gpu),
                sm_count: attributes.map(|attributes| attributes.multiprocessor_count),
            })
        };
        (0..slices).filter_map(describe).collect()
    }

    /// A MIG device's GPU instance and compute instance, which the wrapper does not offer.
    #[allow(unsafe_code)]
    fn instance_ids(&self, device: &Handle) -> Option<(u32, u32)> {
        let library = self.nvml.lib();
        let gpu_instance = library.nvmlDeviceGetGpuInstanceId.as_ref().ok()?;
        let compute_instance = library.nvmlDeviceGetComputeInstanceId.as_ref().ok()?;
        let (mut gpu, mut compute) = (0, 0);
        // SAFETY: the handle is NVML's own, and each call writes one integer.
        let codes = unsafe {
            (
                gpu_instance(device.handle(), &mut gpu),
                compute_instance(device.handle(), &mut compute),
            )
        };
        (codes == (0, 0)).then_some((gpu, compute))
    }
}

/// NVML counts only cores. Each architecture has a fixed number to a multiprocessor.
fn sm_count(board: &Handle) -> Option<u32> {
    let capability = board.cuda_compute_capability().ok()?;
    let cores_each = match (capability.major, capability.minor) {
        (3, _) => 192,
        (6 | 8, 0) | (7, _) => 64,
        _ => 128,
    };
    Some(board.num_cores().ok()? / cores_each)
}

impl Probe for Nvidia {
    fn describe(&mut self) -> anyhow::Result<Board> {
        self.handle = Some(self.nvml.device_by_index(self.index)?);
        let board = self.handle()?;
        let (uuid, minor) = (board.uuid()?, board.minor_number().ok());
        Ok(Board {
            model: board.name().unwrap_or_default(),
            kind: Kind { counter_source: Source::Nvml, power_source: Source::NvmlPower, dies: 1 },
            whole: Device {
                uuid: uuid.clone(),
                file: minor.map(|minor| DeviceFile { major: NVIDIA_MAJOR, minor }),
                pci: (board.pci_info().ok())
                    .map(|pci| format!("{:04x}:{:02x}:{:02x}.0", pci.domain, pci.bus, pci.device)),
                size: 1.0,
                mig_instance: None,
                sm_count: sm_count(board),
            },
            parts: self.mig_devices(board, minor),
            uuid,
        })
    }

    fn energy(&self) -> anyhow::Result<Microjoules> {
        Ok(Microjoules(self.handle()?.total_energy_consumption()?.saturating_mul(1000)))
    }

    fn power(&self) -> anyhow::Result<Watts> {
        Ok(Watts(f64::from(self.handle()?.power_usage()?) / 1e3))
    }

    fn utilization(&self) -> Option<f64> {
        let percent = self.handle.as_ref()?.utilization_rates().ok()?.gpu;
        (percent <= 100).then(|| f64::from(percent) / 100.0)
    }

    fn processes(&self) -> Vec<i32> {
        let processes = self.handle().and_then(Handle::running_compute_processes);
        processes.iter().flatten().filter_map(|process| process.pid.try_into().ok()).collect()
    }

    fn memory(&self) -> Option<Memory> {
        let memory = self.handle.as_ref()?.memory_info().ok()?;
        Some(Memory { used_bytes: memory.used, total_bytes: memory.total })
    }
}
