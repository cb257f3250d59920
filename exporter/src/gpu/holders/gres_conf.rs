//! What Slurm's configuration says of one node's GPUs: their order, and how they are shared.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use joulebook_common::hostlist::Hostlist;

use crate::gpu::board::{DeviceFile, NVIDIA_MAJOR};
use crate::slurm::conf::{for_each_line, value};

/// Slurm's own limit.
const MAX_FILES: usize = 1024;
pub const SHARED_NAMES: [&str; 2] = ["shard", "mps"];

#[derive(Debug, Default, PartialEq)]
pub struct GresConf {
    /// Slurm detects the GPUs through the vendor's library, and takes over its order.
    pub vendor_order: bool,
    /// The device files of each GPU that is listed, in Slurm's order.
    pub gpus: Vec<Vec<DeviceFile>>,
    shared: Vec<Shared>,
    /// Why a file that exists cannot be read. The order is then unknown.
    pub unreadable: Option<String>,
}

#[derive(Debug, PartialEq)]
struct Shared {
    name: String,
    count: u64,
    /// The GPUs that `count` is spread over. Empty for all of them.
    gpus: Vec<Vec<DeviceFile>>,
}

impl GresConf {
    /// Reads gres.conf and the slurm.conf beside it. Either may be absent.
    pub fn read(path: &Path, node: &str) -> Self {
        let mut conf = Self::default();
        let (mut everywhere, mut here) = (None, None);
        let mut listed = Vec::new();
        let read = for_each_line(path, &mut |line| {
            let nodes = value(line, "NodeName");
            if nodes.is_some_and(|nodes| !Hostlist::new(nodes).contains(node)) {
                return;
            }
            if let Some(mechanism) = value(line, "AutoDetect") {
                let by_library = ["nvml", "rsmi"].iter().any(|m| mechanism.eq_ignore_ascii_case(m));
                *(if nodes.is_some() { &mut here } else { &mut everywhere }) = Some(by_library);
            }
            match value(line, "Name").map(str::to_ascii_lowercase) {
                Some(name) if name == "gpu" => {
                    let model = value(line, "Type").unwrap_or_default();
                    listed.extend(devices(line).into_iter().map(|files| (model.to_owned(), files)));
                }
                Some(name) if SHARED_NAMES.contains(&&*name) => {
                    let count = value(line, "Count").and_then(count);
                    conf.shared.extend(count.map(|count| Shared {
                        name,
                        count,
                        gpus: devices(line),
                    }));
                }
                _ => {}
            }
        });
        conf.vendor_order = here.or(everywhere).unwrap_or(false);
        let declared = read.and_then(|()| declared(&path.with_file_name("slurm.conf"), node));
        let declared =
            declared.inspect_err(|error| conf.unreadable = Some(error.clone())).unwrap_or_default();
        // Slurm numbers the GPUs model by model, in the order that slurm.conf names the models.
        for gpus in declared.iter().filter(|gres| gres.name == "gpu" && !gres.model.is_empty()) {
            let of_model =
                listed.extract_if(.., |(model, _)| model.eq_ignore_ascii_case(&gpus.model));
            conf.gpus.extend(of_model.take(gpus.count as usize).map(|(_, files)| files));
        }
        conf.gpus.extend(listed.into_iter().map(|(_, files)| files));
        if conf.shared.is_empty() {
            let shared = declared.into_iter().filter(|gres| SHARED_NAMES.contains(&&*gres.name));
            conf.shared.extend(shared.map(|Declared { name, count, .. }| Shared {
                name,
                count,
                gpus: Vec::new(),
            }));
        }
        conf
    }

    pub fn shares_gpus(&self) -> bool {
        !self.shared.is_empty()
    }

    /// How many units of `name` one of the node's `gpus` has.
    pub fn capacity(&self, name: &str, file: Option<DeviceFile>, gpus: usize) -> Option<f64> {
        let on_device = |shared: &Shared| match shared.gpus.len() {
            0 => Some(shared.count as f64 / gpus as f64),
            listed => {
                let file = file?;
                let named = shared.gpus.iter().any(|files| files.contains(&file));
                named.then(|| shared.count as f64 / listed as f64)
            }
        };
        self.shared
            .iter()
            .filter(|shared| shared.name == name)
            .filter_map(on_device)
            .reduce(|a, b| a + b)
    }
}

struct Declared {
    name: String,
    model: String,
    count: u64,
}

/// From slurm.conf's `NodeName=n[1-4] Gres=gpu:a100:2,shard:8`.
fn declared(path: &Path, node: &str) -> Result<Vec<Declared>, String> {
    let (mut default, mut own) = (String::new(), None);
    for_each_line(path, &mut |line| match value(line, "NodeName") {
        Some(nodes) if nodes.eq_ignore_ascii_case("DEFAULT") => {
            default = value(line, "Gres").unwrap_or(&default).to_owned();
        }
        Some(nodes) if Hostlist::new(nodes).contains(node) => {
            own = Some(value(line, "Gres").unwrap_or(&default).to_owned());
        }
        _ => {}
    })?;
    let parse = |gres: &str| {
        let (kind, number) = gres.rsplit_once(':')?;
        let (name, model) = kind.split_once(':').unwrap_or((kind, ""));
        Some(Declared {
            name: name.to_ascii_lowercase(),
            model: model.into(),
            count: count(number)?,
        })
    };
    Ok(own.unwrap_or_default().split(',').filter_map(parse).collect())
}

fn count(text: &str) -> Option<u64> {
    match text.strip_suffix(['k', 'K']) {
        Some(thousands) => thousands.parse::<u64>().ok()?.checked_mul(1024),
        None => text.parse().ok(),
    }
}

fn devices(line: &str) -> Vec<Vec<DeviceFile>> {
    let files = |list| -> Vec<_> {
        Hostlist::new(list).names().take(MAX_FILES).map(|path| device_file(&path)).collect()
    };
    match (value(line, "File").or(value(line, "Files")), value(line, "MultipleFiles")) {
        (Some(list), _) => files(list).into_iter().map(Vec::from_iter).collect(),
        (None, Some(list)) => vec![files(list).into_iter().flatten().collect()],
        (None, None) => Vec::new(),
    }
}

fn device_file(path: &str) -> Option<DeviceFile> {
    match fs::metadata(path) {
        Ok(file) if file.file_type().is_char_device() => Some(DeviceFile {
            major: rustix::fs::major(file.rdev()),
            minor: rustix::fs::minor(file.rdev()),
        }),
        _ => Some(DeviceFile {
            major: NVIDIA_MAJOR,
            minor: path.rsplit_once("/nvidia")?.1.parse().ok()?,
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(files: &[(&str, &str)]) -> GresConf {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in files {
            fs::write(folder.path().join(name), text).unwrap();
        }
        GresConf::read(&folder.path().join("gres.conf"), "n2")
    }

    fn file(minor: u32) -> DeviceFile {
        DeviceFile { major: NVIDIA_MAJOR, minor }
    }

    #[test]
    fn lists_this_nodes_gpus_however_the_file_is_typed() {
        let clean =
            "NodeName=n1 Name=gpu File=/x/nvidia7\nNodeName=n[2-3] Name=gpu File=/x/nvidia[4,1]";
        let typed = "\u{feff}# GPUs\r\n\r\ninclude other.conf\r\n";
        let other = "nodename = N2 \\\r\n NAME=GPU file=\"/x/nvidia4,/x/nvidia1\" # two\r\n";
        assert_eq!(read(&[("gres.conf", clean)]).gpus, [[file(4)], [file(1)]]);
        assert_eq!(
            read(&[("gres.conf", typed), ("other.conf", other)]),
            read(&[("gres.conf", clean)])
        );
    }

    #[test]
    fn slurm_conf_orders_the_models() {
        let gres = "Name=gpu Type=b File=/x/nvidia[2,0]\nName=gpu Type=a File=/x/nvidia1";
        let conf = read(&[("gres.conf", gres), ("slurm.conf", "NodeName=n2 Gres=gpu:a:1,gpu:b:2")]);
        assert_eq!(conf.gpus, [[file(1)], [file(2)], [file(0)]]);
    }

    #[test]
    fn a_nodes_own_autodetect_wins() {
        assert!(read(&[("gres.conf", "AutoDetect=nvml")]).vendor_order);
        assert!(
            !read(&[("gres.conf", "NodeName=n2 AutoDetect=off\nAutoDetect=nvml")]).vendor_order
        );
    }

    #[test]
    fn finds_the_capacity_of_a_shared_gpu() {
        let by_file = "Name=mps Count=400 File=/x/nvidia[0-1]\nName=mps Count=100 File=/x/nvidia2";
        let conf = read(&[("gres.conf", by_file)]);
        assert_eq!(
            [1, 2, 3].map(|n| conf.capacity("mps", Some(file(n)), 4)),
            [Some(200.0), Some(100.0), None]
        );
        let conf = read(&[("slurm.conf", "NodeName=DEFAULT Gres=gpu:2,shard:a100:8\nNodeName=n2")]);
        assert_eq!(conf.capacity("shard", None, 2), Some(4.0));
    }

    #[test]
    fn a_file_that_cannot_be_read_is_named() {
        assert!(
            read(&[("gres.conf", "Include .")]).unreadable.unwrap().starts_with("cannot read /")
        );
    }

    #[test]
    fn a_file_that_includes_itself_ends() {
        assert_eq!(read(&[("gres.conf", "Include gres.conf")]), GresConf::default());
    }
}
