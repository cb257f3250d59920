//! A run as enhancers see it, and what they make of it. No I/O.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;
use strum::{EnumCount, VariantArray};

use crate::accounting::{Millijoules, Millis, Resizes};

/// What stands before the name of each column that an enhancer adds.
pub const CUSTOM_PREFIX: &str = "Cust_";

/// For each enhancer apart, so that what a user packs into a comment crowds out no other's.
pub const MAX_COLUMNS: usize = 32;
pub const MAX_NAME_BYTES: usize = 64;
pub const MAX_VALUE_BYTES: usize = 256;

pub fn is_column_name(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.contains(char::is_control)
}

/// The parts of a record that an enhancer can change, by their column names.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    EnumCount,
    VariantArray,
    strum::IntoStaticStr,
)]
pub enum Field {
    User,
    Group,
    Account,
    Partition,
    #[strum(serialize = "QOS")]
    Qos,
    Reservation,
    #[strum(serialize = "WCKey")]
    WcKey,
    State,
    #[strum(serialize = "GPU_Type")]
    GpuType,
    JobName,
    WorkDir,
    Comment,
}

impl Field {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// A run's record, as its scheduler gave it.
#[derive(Clone, Debug, Default, Hash)]
pub struct Facts {
    pub cluster: String,
    pub job_id: String,
    pub display_id: Option<String>,
    /// In the order of [`Field`].
    pub fields: [String; Field::COUNT],
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub exit_code: String,
    pub node_list: String,
    pub start: Millis,
    pub end: Option<Millis>,
    pub queued: Option<Millis>,
    pub suspended: Millis,
    pub time_limit_s: Option<i64>,
    pub nodes: u32,
    pub cpus: u32,
    pub memory_bytes: Option<i64>,
    pub gpus: u32,
    pub billing: Option<i64>,
    /// Whether the cluster has another run with this job id.
    pub shares_id: bool,
}

/// What the books say of a run, before any enhancer.
#[derive(Clone, Debug, Default, Hash)]
pub struct Figures {
    pub elapsed: Millis,
    pub resizes: Resizes,
    /// Without PUE.
    pub energy: Option<Millijoules>,
    pub energy_source: Option<String>,
    pub has_readings: bool,
    pub peak_memory_bytes: Option<i64>,
}

/// The whole result of a cluster's enhancers for one run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Enhanced {
    /// Those that differ from the record.
    pub fields: BTreeMap<Field, String>,
    /// Text, numbers and booleans, by name without [`CUSTOM_PREFIX`].
    pub custom: BTreeMap<String, Value>,
    /// Whether a limit left out a column or a part of one.
    pub custom_cut: bool,
    /// The tariff charge.
    pub cost: Option<f64>,
    pub energy: Option<Supplied>,
}

/// A run's whole energy, without PUE.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Supplied {
    pub amount: Millijoules,
    pub source: Supplier,
    /// The share of the run's nodes that it is of.
    pub coverage: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Supplier {
    Ear,
    Enhancer,
}

/// How a run stood in the database when it was read.
#[derive(Clone, Copy, Debug, Default)]
pub struct Standing {
    pub cluster: i64,
    /// In the queue, if it was there.
    pub revision: Option<i64>,
    pub failures: u32,
    /// Of its stored result.
    pub versions: Option<i64>,
    pub input: Option<i64>,
    /// Whether what enhancers read of it stays as it is while time passes.
    pub is_final: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Job {
    pub run: i64,
    pub standing: Standing,
    pub facts: Facts,
    /// Left at its default unless an enhancer of the cluster reads figures.
    pub figures: Figures,
    /// What the enhancers so far have made of it.
    pub enhanced: Enhanced,
    /// What is stored from an earlier time.
    pub earlier: Option<Enhanced>,
    /// Whether an enhancer's data may be still to come.
    pub awaits_data: bool,
    /// Why the present enhancer can make nothing of this job.
    pub refusal: Option<String>,
    /// By the present enhancer.
    pub(super) columns_added: usize,
}

impl Job {
    pub fn new(run: i64, standing: Standing, facts: Facts, earlier: Option<Enhanced>) -> Self {
        Self { run, standing, facts, earlier, ..Self::default() }
    }

    pub fn field(&self, field: Field) -> &str {
        self.enhanced.fields.get(&field).unwrap_or(&self.facts.fields[field as usize])
    }

    pub fn set_field(&mut self, field: Field, text: String) {
        if text == self.facts.fields[field as usize] {
            self.enhanced.fields.remove(&field);
        } else {
            self.enhanced.fields.insert(field, text);
        }
    }

    /// Sets a custom column, as far as the limits let it. An empty text is no value.
    pub fn set_custom(&mut self, name: &str, value: impl Into<Value>) {
        let Enhanced { custom, custom_cut, .. } = &mut self.enhanced;
        let mut value = value.into();
        if value.is_null() || value == "" {
            custom.remove(name);
            return;
        }
        if let Value::String(text) = &mut value
            && text.len() > MAX_VALUE_BYTES
        {
            text.truncate(text.floor_char_boundary(MAX_VALUE_BYTES));
            *custom_cut = true;
        }
        if let Some(known) = custom.get_mut(name) {
            *known = value;
        } else if is_column_name(name) && self.columns_added < MAX_COLUMNS {
            custom.insert(name.to_owned(), value);
            self.columns_added += 1;
        } else {
            *custom_cut = true;
        }
    }

    /// Has no effect on a run that has readings.
    pub fn supply_energy(&mut self, energy: Supplied) {
        if !self.figures.has_readings {
            self.enhanced.energy = Some(energy);
        }
    }

    /// Tells whether enhancers would be given anything new.
    pub fn input_hash(&self) -> i64 {
        let mut hasher = DefaultHasher::new();
        (&self.facts, &self.figures).hash(&mut hasher);
        hasher.finish().cast_signed()
    }
}

impl Enhanced {
    /// Each column that it sets, by the name that users know.
    pub fn columns(&self) -> BTreeMap<String, Value> {
        let fields = self.fields.iter().map(|(field, text)| (field.name(), text.as_str().into()));
        let cost = self.cost.map(|cost| ("Cost", cost.into()));
        let energy = self.joules().map(|joules| ("Energy", joules.into()));
        let known = fields.chain(cost).chain(energy).map(|(name, value)| (name.to_owned(), value));
        known.chain(self.custom_columns()).collect()
    }

    pub fn joules(&self) -> Option<f64> {
        self.energy.map(|energy| energy.amount as f64 / 1e3)
    }

    pub fn custom_columns(&self) -> impl Iterator<Item = (String, Value)> {
        self.custom.iter().map(|(name, value)| (format!("{CUSTOM_PREFIX}{name}"), value.clone()))
    }
}
