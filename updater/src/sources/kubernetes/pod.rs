//! A pod as a run. No I/O.

use std::collections::BTreeMap;

use jiff::Timestamp;
use joulebook_common::hostlist::Hostlist;
use serde::Deserialize;

use super::quantity::Quantity;
use super::settings::Resources;
use crate::accounting::Held;
use crate::sources::Run;
use crate::sources::known::VANISHED;

/// The state of a pod that was removed before its kubelet had reported its end.
pub const DELETED: &str = "Deleted";

/// A limit can be any number. No node has more cores or GPUs than this, or more memory.
const MOST_DEVICES: u128 = 4096;
const MOST_BYTES: u128 = 64 << 40;

/// As much as is known of an object that cannot be read as a pod.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Stub {
    pub uid: String,
    pub resource_version: String,
}

impl Stub {
    pub fn parse(text: &str) -> Self {
        #[derive(Deserialize)]
        struct Object {
            metadata: Stub,
        }
        serde_json::from_str(text).map(|object: Object| object.metadata).unwrap_or_default()
    }
}

#[derive(Deserialize)]
pub struct Pod {
    pub metadata: Metadata,
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    pub uid: String,
    name: String,
    pub namespace: String,
    #[serde(default)]
    pub resource_version: String,
    pub creation_timestamp: Option<Timestamp>,
    deletion_timestamp: Option<Timestamp>,
    #[serde(default)]
    pub annotations: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: String,
    priority_class_name: String,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    /// Of the pod as a whole.
    resources: Amounts,
    overhead: BTreeMap<String, Quantity>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    name: String,
    resources: Amounts,
    restart_policy: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Amounts {
    limits: BTreeMap<String, Quantity>,
    requests: BTreeMap<String, Quantity>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    qos_class: String,
    start_time: Option<Timestamp>,
    conditions: Vec<Condition>,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    reason: String,
    last_transition_time: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerStatus {
    name: String,
    state: ContainerState,
    /// What it has, which lags behind the spec during a resize.
    resources: Amounts,
}

#[derive(Default, Deserialize)]
struct ContainerState {
    terminated: Option<Terminated>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Terminated {
    exit_code: i64,
    finished_at: Option<Timestamp>,
}

impl Amounts {
    fn get(&self, name: &str, rules: &Resources) -> Option<u128> {
        let limit = self.limits.get(name).filter(|_| !rules.by_requests);
        limit.or(self.requests.get(name)).map(Quantity::thousandths)
    }
}

impl Pod {
    /// `known` as it now stands, or a new run with no owner yet. A pod that no kubelet has taken is none.
    pub fn run(
        &self,
        known: Option<Run>,
        is_gone: bool,
        rules: &Resources,
        now: Timestamp,
    ) -> Option<Run> {
        let (held, gpu_type) = self.held(rules);
        let is_new = known.is_none();
        let mut run = known.or_else(|| self.new_run(held, gpu_type))?;
        // What is told again after a restart is older than the end.
        if run.end.is_some() && run.state != VANISHED {
            return Some(run);
        }
        let is_over = matches!(self.status.phase.as_str(), "Succeeded" | "Failed");
        run.state = if is_gone && !is_over { DELETED.to_owned() } else { self.state() };
        run.end = if is_over {
            let mut codes = self.terminated().map(|state| state.exit_code).peekable();
            let code = codes.peek().is_some().then(|| codes.find(|code| *code != 0).unwrap_or(0));
            run.exit_code = code.map(|code| code.to_string()).unwrap_or_default();
            Some(self.finish(run.start).unwrap_or(if is_new { run.start } else { now }))
        } else if is_gone {
            // While a pod has its grace period, that time lies ahead.
            Some(self.metadata.deletion_timestamp.map_or(now, |time| time.min(now)))
        } else {
            run.hold(held, now);
            None
        };
        run.end = run.end.map(|end| end.max(run.start));
        Some(run)
    }

    fn new_run(&self, held: Held, gpu_type: String) -> Option<Run> {
        let start = Timestamp::from_second(self.status.start_time?.as_second()).ok()?;
        let mut run = Run {
            id: self.metadata.uid.clone(),
            alias: self.static_pod_hash(),
            name: self.metadata.name.clone(),
            partition: self.spec.priority_class_name.clone(),
            qos: self.status.qos_class.clone(),
            submit: self.metadata.creation_timestamp.map(|created| created.min(start)),
            start,
            nodes: Hostlist::new(&self.spec.node_name),
            ..Run::default()
        };
        run.hold(held, start);
        run.allocation.gpu_type = gpu_type;
        Some(run)
    }

    /// A static pod's cgroup is named by this. Elsewhere, anyone could claim another's with it.
    fn static_pod_hash(&self) -> Option<String> {
        let hash = self.metadata.annotations.get("kubernetes.io/config.mirror")?;
        (self.metadata.namespace == "kube-system").then(|| hash.clone())
    }

    fn state(&self) -> String {
        let Status { phase, conditions, .. } = &self.status;
        match conditions.iter().find(|of| of.r#type == "Ready").filter(|_| phase == "Running") {
            Some(ready) if ready.status == "True" => format!("{phase}/Ready"),
            Some(ready) if !ready.reason.is_empty() => format!("{phase}/{}", ready.reason),
            _ => phase.clone(),
        }
    }

    fn statuses(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.status.container_statuses.iter().chain(&self.status.init_container_statuses)
    }

    fn terminated(&self) -> impl Iterator<Item = &Terminated> {
        self.statuses().filter_map(|status| status.state.terminated.as_ref())
    }

    /// When its last container ended. Those of an evicted pod may not say, but its conditions do.
    fn finish(&self, start: Timestamp) -> Option<Timestamp> {
        let finish = |status: &ContainerStatus| {
            status.state.terminated.as_ref()?.finished_at.filter(|time| *time >= start)
        };
        let main = &self.status.container_statuses;
        let is_told = !main.is_empty() && main.iter().all(|status| finish(status).is_some());
        let changes = self.status.conditions.iter().filter_map(|of| of.last_transition_time);
        self.statuses().filter_map(finish).chain(changes.filter(|_| !is_told)).max()
    }

    /// With the name of its GPUs' resource.
    fn held(&self, rules: &Resources) -> (Held, String) {
        let (mut gpus, mut gpu_type) = (0_u128, None);
        for name in &rules.gpu_names {
            let count = self.amount(name, rules).div_ceil(1000);
            gpus = gpus.saturating_add(count);
            gpu_type = gpu_type.or((count > 0).then_some(name));
        }
        let memory = self.amount("memory", rules).div_ceil(1000).min(MOST_BYTES) as i64;
        let millicores = self.amount("cpu", rules).min(MOST_DEVICES * 1000) as u32;
        let cpus = millicores.div_ceil(1000);
        let held = Held {
            nodes: 1,
            cpus,
            unheld_millicores: (cpus * 1000 - millicores) as u16,
            gpus: gpus.min(MOST_DEVICES) as u32,
            memory_bytes: Some(memory).filter(|bytes| *bytes > 0),
        };
        (held, gpu_type.cloned().unwrap_or_default())
    }

    /// As the scheduler counts: init containers run one at a time, beside the sidecars before them.
    fn amount(&self, name: &str, rules: &Resources) -> u128 {
        let of = |container: &Container| {
            let status = self.statuses().find(|status| status.name == container.name);
            let actual = status.and_then(|status| status.resources.get(name, rules));
            actual.or(container.resources.get(name, rules)).unwrap_or(0)
        };
        let (mut lasting, mut peak) = (0_u128, 0);
        for container in &self.spec.init_containers {
            let together = lasting.saturating_add(of(container));
            peak = peak.max(together);
            if container.restart_policy == "Always" {
                lasting = together;
            }
        }
        for container in &self.spec.containers {
            lasting = lasting.saturating_add(of(container));
        }
        let overhead = self.spec.overhead.get(name).map(Quantity::thousandths);
        let own = self.spec.resources.get(name, rules).unwrap_or(lasting.max(peak));
        own.saturating_add(overhead.unwrap_or(0))
    }
}
