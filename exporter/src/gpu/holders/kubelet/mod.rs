//! Asks the kubelet which devices a pod has: its checkpoint, else its pod-resources API.

mod api;

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;

use serde::Deserialize;
use tracing::warn;

use super::Way;
use super::claims::Claim;
use crate::finding::Finding;
use crate::gpu::flags::GpuFlags;
use crate::keeper::{Door, Keeper};

/// The keeper's doors.
const SOCKET: usize = 0;
const CHECKPOINT: usize = 1;
const LOGS: usize = 2;

pub struct Kubelet {
    keeper: Keeper,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Checkpoint {
    data: Allocations,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Allocations {
    pod_device_entries: Option<Vec<Entry>>,
    registered_devices: Option<BTreeMap<String, Option<Vec<String>>>>,
}

#[derive(Deserialize)]
struct Entry {
    #[serde(rename = "PodUID")]
    pod: String,
    /// By NUMA node.
    #[serde(rename = "DeviceIDs")]
    devices: BTreeMap<String, Vec<String>>,
}

impl Kubelet {
    /// Call it before root is dropped and before any thread starts.
    pub fn open(flags: &GpuFlags) -> Self {
        let socket = flags.kubelet_socket();
        let root = socket.ancestors().nth(2).unwrap_or(Path::new("/"));
        let doors = vec![
            Door::Socket(socket.clone()),
            Door::File(root.join("device-plugins/kubelet_internal_checkpoint")),
            // Only its list is of use, and no name has this ending.
            Door::Folder { path: flags.pod_logs(), ending: "/" },
        ];
        Self { keeper: Keeper::start(doors) }
    }

    /// `None` if it is not known, or with `patient`, not yet.
    pub fn claims(&self, uid: &str, patient: bool) -> Option<(Way, Vec<Claim>)> {
        let noted = self.checkpoint(uid).map(|claims| (Way::KubeletCheckpoint, claims));
        if noted.as_ref().is_some_and(|(_, claims)| !claims.is_empty()) {
            return noted;
        }
        // The kubelet writes its checkpoint before it makes a pod's cgroup.
        match self.ask(uid) {
            Ok(Some(claims)) => Some((Way::PodResources, claims)),
            Err(error) if !patient && noted.is_none() => {
                warn!(pod = uid, "cannot ask the kubelet for a pod's GPUs: {error:#}");
                None
            }
            _ => noted,
        }
    }

    fn checkpoint(&self, uid: &str) -> Option<Vec<Claim>> {
        let text = self.keeper.read(CHECKPOINT, "").ok()?;
        let Checkpoint { data } = serde_json::from_str(&text).ok()?;
        let own = data.pod_device_entries.into_iter().flatten().filter(|entry| entry.pod == uid);
        let all = data.registered_devices.into_iter().flatten().filter_map(|(_, ids)| ids);
        let held = own.flat_map(|entry| entry.devices.into_values().flatten());
        Some(claims(held.collect(), &all.flatten().collect::<Vec<_>>()))
    }

    /// The API has no UIDs. The pod's folder of logs, `<namespace>_<name>_<uid>`, gives its name.
    fn ask(&self, uid: &str) -> anyhow::Result<Option<Vec<Claim>>> {
        let folders = self.keeper.list(LOGS)?;
        let mut names = folders
            .iter()
            .filter_map(|folder| folder.strip_suffix(uid)?.strip_suffix('_')?.split_once('_'));
        let Some((namespace, name)) = names.next() else { return Ok(None) };
        let Some(held) = api::devices_of(self.keeper.open(SOCKET, "")?, namespace, name)? else {
            return Ok(None);
        };
        let shared = held.iter().any(|id| replicated(id).is_some());
        let all = shared.then(|| api::all_devices(self.keeper.open(SOCKET, "").ok()?).ok());
        Ok(Some(claims(held, &all.flatten().unwrap_or_default())))
    }

    /// `None` on a node without a kubelet.
    pub fn finding(&self) -> Option<Finding> {
        let subject = "pods' GPUs";
        let socket = self.keeper.open(SOCKET, "");
        let absent = socket.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound);
        let api = || anyhow::Ok((api::all_devices(socket?)?, self.keeper.list(LOGS)?));
        Some(match (self.checkpoint("").is_some(), api()) {
            (true, Ok(_)) => Finding::found(subject, "from the kubelet's checkpoint, else its API"),
            (true, Err(_)) => Finding::found(subject, "from the kubelet's checkpoint"),
            (false, Ok(_)) => Finding::found(subject, "from the kubelet's pod-resources API"),
            (false, Err(_)) if absent => return None,
            (false, Err(error)) => Finding::broken(
                subject,
                format!("the kubelet cannot be asked: {error:#}"),
                "start the exporter as root, and check --collector.k8s.kubelet-podresources-socket.file \
                 and --collector.k8s.pod-logs-dir",
            ),
        })
    }
}

/// The device of which `id` is one time slice: `GPU-1f::3`, or `nvidia0/vgpu3` on GKE.
fn replicated(id: &str) -> Option<&str> {
    id.split_once("::").or_else(|| id.split_once("/vgpu")).map(|(device, _)| device)
}

/// A pod has as much of a time-sliced device as it has of its replicas among `all`.
fn claims(mut held: Vec<String>, all: &[String]) -> Vec<Claim> {
    // An init container's devices are listed again for the container that takes them over.
    held.sort();
    held.dedup();
    let claim = |id: &String| {
        let device = replicated(id).unwrap_or(id);
        let replicas = all.iter().filter(|other| replicated(other) == Some(device)).count();
        Claim { device: device.into(), portion: 1.0 / replicas.max(1) as f64 }
    };
    held.iter().map(claim).collect()
}
