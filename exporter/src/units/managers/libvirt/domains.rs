//! libvirt's descriptions of its machines.

use std::fs;
use std::path::{Path, PathBuf};

use roxmltree::{Document, Node};

use super::Machine;
use crate::keeper::{Door, Keeper};
use crate::paths::Paths;
use crate::sysfs;

/// The running machines, also those that are transient or still migrating here.
const STATUS_FOLDER: &str = "/run/libvirt/qemu";
const DEFINITIONS_FOLDER: &str = "/etc/libvirt/qemu";
/// libvirt cuts `qemu-<id>-<name>` at 64 letters, so a name this long may have had more.
const MAY_BE_CUT: usize = 45;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Domain {
    pub uuid: Box<str>,
    pub cpus: Option<u32>,
    pub memory: Option<u64>,
    pub gpus: Vec<HostGpu>,
}

/// A board that a machine has, or has a part of.
#[derive(Clone, Debug, PartialEq)]
pub struct HostGpu {
    /// As in sysfs: `0000:3b:00.0`.
    pub address: String,
    /// The whole board is the machine's, and the host's driver cannot read it.
    pub passed_through: bool,
    /// A vGPU's fraction of the board, where the driver tells.
    pub portion: Option<f64>,
}

pub struct Domains {
    keeper: Keeper,
    paths: Paths,
}

impl Domains {
    /// Call it before root is dropped and before any thread starts.
    pub fn open(paths: &Paths, definitions: Option<&Path>) -> Self {
        let folders =
            [Path::new(STATUS_FOLDER), definitions.unwrap_or(DEFINITIONS_FOLDER.as_ref())];
        let doors = folders.map(|folder| Door::Folder { path: folder.into(), ending: ".xml" });
        Self { keeper: Keeper::start(doors.into()), paths: paths.clone() }
    }

    pub fn describe(&self, machine: &Machine) -> Option<Domain> {
        (0..2).find_map(|door| self.search(door, machine))
    }

    /// `None` unless just one of the folder's files can be the machine's.
    fn search(&self, door: usize, machine: &Machine) -> Option<Domain> {
        let letters = |name: &str| name.replace(|it: char| !it.is_ascii_alphanumeric(), "");
        let (wanted, cut) = (letters(&machine.name), machine.name.len() >= MAY_BE_CUT);
        let mut files = self.keeper.list(door).ok()?;
        files.retain(|file| {
            let name = file.strip_suffix(".xml").map(letters);
            name.is_some_and(|name| name == wanted || (cut && name.starts_with(&wanted)))
        });
        let read = |file: &String| self.parse(&self.keeper.read(door, file).ok()?, machine);
        let mut domains: Vec<_> =
            files.iter().filter_map(|file| Some((file, read(file)?))).collect();
        if domains.len() > 1 && !cut {
            domains.retain(|(file, _)| file.strip_suffix(".xml") == Some(&machine.name));
        }
        domains.pop().filter(|_| domains.is_empty()).map(|(_, domain)| domain)
    }

    /// The UUID on QEMU's command line, for a machine whose XML cannot be read.
    pub fn ask_qemu(&self, pids: &[i32]) -> Option<Domain> {
        pids.iter().find_map(|pid| {
            let line = fs::read(self.paths.procfs.join(format!("{pid}/cmdline"))).ok()?;
            let word = line.split(|&byte| byte == 0).skip_while(|word| *word != b"-uuid").nth(1)?;
            Some(Domain { uuid: uuid(str::from_utf8(word).ok()?)?, ..Domain::default() })
        })
    }

    fn parse(&self, xml: &str, machine: &Machine) -> Option<Domain> {
        let document = Document::parse(xml).ok()?;
        let top = document.root_element();
        let domain = if top.has_tag_name("domain") { top } else { child(top, "domain")? };
        if domain.attribute("id").zip(machine.id.as_deref()).is_some_and(|(its, ours)| its != ours)
        {
            return None;
        }
        let cpus = |cpus: Node| cpus.attribute("current").or(cpus.text())?.trim().parse().ok();
        let devices = child(domain, "devices").into_iter().flat_map(|devices| devices.children());
        Some(Domain {
            uuid: uuid(child(domain, "uuid")?.text()?)?,
            cpus: child(domain, "vcpu").and_then(cpus),
            memory: child(domain, "memory").and_then(bytes),
            gpus: (devices.filter(|device| device.has_tag_name("hostdev")))
                .filter_map(|device| self.gpu(child(child(device, "source")?, "address")?))
                .collect(),
        })
    }

    /// `None` for a device that is no GPU, such as a network adapter.
    fn gpu(&self, address: Node) -> Option<HostGpu> {
        let mediated = address.attribute("uuid").and_then(uuid);
        let mediated = mediated.map(|uuid| self.paths.sysfs.join("bus/mdev/devices").join(&*uuid));
        let function: PathBuf = match &mediated {
            Some(device) => fs::canonicalize(device).ok()?.parent()?.into(),
            None => self.paths.sysfs.join("bus/pci/devices").join(pci_address(address)?),
        };
        // Display controllers and processing accelerators.
        let class = sysfs::text(&function.join("class"))?;
        ["0x03", "0x12"].iter().any(|start| class.starts_with(start)).then_some(())?;
        let physical = fs::read_link(function.join("physfn")).ok();
        Some(HostGpu {
            address: physical.as_ref().unwrap_or(&function).file_name()?.to_str()?.into(),
            passed_through: mediated.is_none() && physical.is_none(),
            portion: mediated.and_then(|device| {
                let description = sysfs::text(&device.join("mdev_type/description"))?;
                let (_, rest) = description.split_once("max_instance=")?;
                let instances: u16 = rest.split(',').next()?.trim().parse().ok()?;
                Some(1.0 / f64::from(instances.max(1)))
            }),
        })
    }
}

fn child<'a, 'text>(parent: Node<'a, 'text>, name: &str) -> Option<Node<'a, 'text>> {
    parent.children().find(|child| child.has_tag_name(name))
}

/// libvirt takes a UUID in either case, with or without dashes.
fn uuid(text: &str) -> Option<Box<str>> {
    let mut digits = text.trim().replace('-', "").to_lowercase();
    (digits.len() == 32 && digits.bytes().all(|byte| byte.is_ascii_hexdigit())).then(|| {
        [20, 16, 12, 8].into_iter().for_each(|place| digits.insert(place, '-'));
        digits.into()
    })
}

fn bytes(memory: Node) -> Option<u64> {
    let unit = memory.attribute("unit").unwrap_or("k").to_lowercase();
    let power = "bkmgt".find(unit.chars().next()?)? as u32;
    let base: u64 = if unit.len() == 2 { 1000 } else { 1024 };
    memory.text()?.trim().parse::<u64>().ok()?.checked_mul(base.pow(power))
}

fn pci_address(address: Node) -> Option<String> {
    let part = |name| {
        let text = address.attribute(name).unwrap_or("0");
        text.strip_prefix("0x").map_or(text.parse(), |hex| u32::from_str_radix(hex, 16)).ok()
    };
    address.attribute("bus")?;
    let (domain, bus, slot) = (part("domain")?, part("bus")?, part("slot")?);
    Some(format!("{domain:04x}:{bus:02x}:{slot:02x}.{:x}", part("function")?))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The last digit of the UUID that a folder's machine gets from these domains.
    fn found(folder: &str, domains: &[(&str, &str)]) -> Option<char> {
        let definitions = tempfile::tempdir().unwrap();
        for (index, (name, attributes)) in domains.iter().enumerate() {
            let xml = format!("<domain {attributes}><uuid>{index:032}</uuid></domain>");
            let status = format!("\u{feff}<domstatus state='running'>\r\n{xml}</domstatus>");
            fs::write(definitions.path().join(format!("{name}.xml")), status).unwrap();
        }
        let door = Door::Folder { path: definitions.path().into(), ending: ".xml" };
        let domains = Domains { keeper: Keeper::without_child(door), paths: Paths::default() };
        domains.describe(&Machine::of(folder)?)?.uuid.chars().last()
    }

    #[test]
    fn finds_a_domain_whose_name_was_escaped_stripped_or_cut() {
        let domains = [("web_1", ""), ("web_10", ""), ("web-2", ""), ("web2", "")];
        assert_eq!(found(r"machine-qemu\x2d3\x2dweb1.scope", &domains), Some('0'));
        assert_eq!(found(r"machine-qemu\x2d3\x2dweb\x2d2.scope", &domains), Some('2'));
        assert_eq!(found("qemu-3-web2.libvirt-qemu", &domains), Some('3'));

        let long = "x".repeat(57);
        let (folder, a, b) =
            (format!("qemu-3-{long}.libvirt-qemu"), long.clone() + "a", long + "b");
        assert_eq!(found(&folder, &[(&a, "id='2'"), (&b, "id='3'")]), Some('1'));
        assert_eq!(found(&folder, &[(&a, ""), (&b, "")]), None);
    }

    #[test]
    fn reads_memory_in_libvirts_units() {
        let sizes = ["", "unit='bytes'", "unit='MiB'", "unit='GB'", "unit='parsec'"]
            .map(|unit| format!("<memory {unit}>2</memory>"))
            .map(|xml| bytes(Document::parse(&xml).unwrap().root_element()));
        assert_eq!(sizes, [Some(2048), Some(2), Some(2 << 20), Some(2_000_000_000), None]);
    }
}
