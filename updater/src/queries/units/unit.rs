//! A run as the API and `jobs --json` show it: CEEMS's unit object, and our additions.

use std::collections::BTreeMap;

use joulebook_common::hostlist::Hostlist;
use serde::{Deserialize, Serialize, Serializer};
use utoipa::ToSchema;

use super::footprint::Footprint;
use super::{Charge, Enhancement, Metrics};
use crate::pricing::Factor;
use crate::queries::Basis;
use crate::sampling::Field;

/// As in CEEMS, what is empty or unknown is left out, and `*_ts` are Unix milliseconds.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Unit {
    pub uuid: String,
    pub cluster_id: String,
    pub resource_manager: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub project: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub groupname: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub username: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub created_at: Option<String>,
    pub started_at: String,
    pub ended_at: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub created_at_ts: Option<i64>,
    pub started_at_ts: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended_at_ts: Option<i64>,
    pub elapsed: String,
    pub state: String,
    pub allocation: Allocation,
    /// CEEMS's maps by their query names, such as `total_cpu_energy_usage_kwh`, and `total_cost`.
    #[serde(flatten)]
    pub metrics: Metrics,
    pub tags: Tags,

    #[serde(skip_serializing_if = "Option::is_none")]
    pub display_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_limit_seconds: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub currency: Option<String>,
    /// Host and GPUs, by the headline provider.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub emissions_gms: Option<f64>,
    #[serde(flatten)]
    pub footprint: Footprint,
    /// Without PUE, by source.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub it_energy_kwh: BTreeMap<String, f64>,
    /// The keys of `it_energy_kwh`, joined by `+`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub basis: Option<Basis>,
    /// Whether it was brought over from CEEMS's database.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub imported: bool,
    /// The share of the run's time on all its nodes that has energy.
    pub coverage: f64,
    /// The share that a meter measured.
    pub measured_coverage: f64,
    /// Time on nodes that no scrape saw, over which energy was spread evenly.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scrape_gap_seconds: Option<f64>,
    /// On the node where it was highest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak_memory_bytes: Option<i64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub factors: Vec<Factor>,
    #[serde(flatten)]
    pub enhancement: Enhancement,
    /// The figures for one of each custom metric.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub per: BTreeMap<String, super::Per>,
    /// The parts of `total_cost.tariff`, or what keeps it from being known.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub charges: Vec<Charge>,
    /// Its end, or the last news of it.
    #[serde(skip)]
    pub counted_until: i64,
    /// Whether the run is over, and no more readings or enhancers are awaited.
    pub settled: bool,
    /// The scheduler says that it runs, but none of its nodes holds it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub runaway: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Allocation {
    pub nodes: u32,
    /// Rounded up.
    pub cpus: u32,
    /// Of a virtual machine or a pod, which can hold a part of one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vcpus: Option<f64>,
    /// In bytes; 0 where unknown, as in CEEMS.
    pub mem: i64,
    pub gpus: u32,
    pub billing: i64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Tags {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gid: Option<u32>,
    pub partition: String,
    pub qos: String,
    pub exit_code: String,
    pub nodelist: String,
    /// The nodes as a regular expression.
    #[schema(value_type = String)]
    pub nodelistexp: NodePattern,
    pub workdir: String,
}

/// A wide run's is long and seldom asked for, so it is made only when it is written.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "String")]
pub enum NodePattern {
    Of(Hostlist),
    Written(String),
}

impl Default for NodePattern {
    fn default() -> Self {
        Self::Written(String::new())
    }
}

impl From<String> for NodePattern {
    fn from(text: String) -> Self {
        Self::Written(text)
    }
}

impl Serialize for NodePattern {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Of(nodes) => out.serialize_str(&as_regex(nodes)),
            Self::Written(text) => out.serialize_str(text),
        }
    }
}

/// `regex::escape` would also escape the hyphens that most names have.
fn as_regex(nodes: &Hostlist) -> String {
    let mut regex = String::new();
    for name in nodes.names() {
        for letter in name.chars() {
            regex.extend(r"\.+*?()|[]{}^$".contains(letter).then_some('\\'));
            regex.push(letter);
        }
        regex.push('|');
    }
    regex.pop();
    regex
}

impl Unit {
    /// The fields that need nothing but the scheduler's record.
    pub const RECORDED: &[&str] = &[
        "uuid",
        "display_id",
        "cluster_id",
        "resource_manager",
        "name",
        "project",
        "groupname",
        "username",
        "created_at",
        "started_at",
        "ended_at",
        "created_at_ts",
        "started_at_ts",
        "ended_at_ts",
        "state",
        "time_limit_seconds",
        "allocation",
        "tags",
    ];

    pub fn metric(&self, name: &str, sub_name: &str) -> Option<f64> {
        self.metrics.get(name, sub_name)
    }

    /// Without the words that Slurm adds, such as who cancelled it.
    pub fn brief_state(&self) -> &str {
        if self.runaway { "RUNAWAY" } else { self.state.split(' ').next().unwrap_or_default() }
    }

    /// Host and GPUs, with PUE.
    pub fn energy_kwh(&self) -> Option<f64> {
        Field::ENERGY.iter().filter_map(|of| self.metric(of.name(), "total")).reduce(|a, b| a + b)
    }
}
