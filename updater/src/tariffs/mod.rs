//! What a site charges, and what a run comes to by it. No I/O. `docs/billing.md` describes it.

mod money;
mod month;
mod pattern;
mod schedule;
mod usage;

use std::collections::BTreeMap;

pub use money::{Amount, Currency, Quantity, Rate, Sum, UNIT, units};
pub use month::{Calendar, Month};
use parking_lot::Mutex;
pub use pattern::Pattern;
pub use schedule::{Schedule, Version};
use serde::{Deserialize, Serialize};
use strum::{EnumCount, VariantArray};
pub use usage::{Account, Headline, Usage};

/// What a run is tallied for. The database stores the names.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    utoipa::ToSchema,
    strum::EnumString,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Item {
    CoreHour,
    GpuHour,
    GibHour,
    NodeHour,
    Kwh,
    /// An enhancer's `Cost`, in place of the rates.
    Enhancer,
    /// Passed on at cost.
    Electricity,
    /// Its cost, where the tariff does not pass it on.
    IncludedElectricity,
    Runs,
    /// With PUE. Its amount is grams.
    Energy,
    /// Runs that no rule matches.
    NoRule,
    /// Runs charged by memory whose memory is unknown.
    NoMemory,
    /// Runs with a rate per kWh whose energy is unknown.
    NoRatedEnergy,
    /// Other runs whose energy is unknown.
    NoEnergy,
    /// Runs whose energy is of only a part of their nodes or time.
    PartialEnergy,
    /// Runs whose energy is an estimate.
    EstimatedEnergy,
    /// Runs whose energy is a scheduler's or an enhancer's figure.
    ReportedEnergy,
    /// Runs whose energy is from samples of power.
    SampledEnergy,
    /// Runs whose energy is from CEEMS's database.
    ImportedEnergy,
    /// Energy whose emissions an operator's query gave.
    SampledEmissions,
    /// Energy whose emissions are from CEEMS's database.
    ImportedEmissions,
    /// Energy that is charged at cost and has no price.
    NoPrice,
    /// Energy that has no carbon intensity.
    NoIntensity,
    /// Energy whose price is not final.
    ProvisionalPrice,
}

impl Item {
    pub const RATED: [Self; 5] =
        [Self::CoreHour, Self::GpuHour, Self::GibHour, Self::NodeHour, Self::Kwh];

    /// Whether it is a part of `total_cost.tariff`.
    pub fn is_tariff(self) -> bool {
        self <= Self::Enhancer
    }

    pub fn is_money(self) -> bool {
        self <= Self::IncludedElectricity
    }

    /// Whether it leaves a tariff charge unknown.
    pub fn is_missing_charge(self) -> bool {
        matches!(self, Self::NoRule | Self::NoMemory | Self::NoRatedEnergy)
    }

    /// Whether it tells of figures that are sampled, reported or imported.
    pub fn is_indirect(self) -> bool {
        (Self::ReportedEnergy..=Self::ImportedEmissions).contains(&self)
    }

    /// What its quantity counts.
    pub fn unit(self) -> &'static str {
        match self {
            Self::CoreHour => "core-hours",
            Self::GpuHour => "GPU-hours",
            Self::GibHour => "GiB-hours",
            Self::NodeHour => "node-hours",
            Self::Kwh | Self::Electricity | Self::IncludedElectricity | Self::Energy => "kWh",
            Self::NoPrice | Self::NoIntensity | Self::ProvisionalPrice => "kWh",
            Self::SampledEmissions | Self::ImportedEmissions => "kWh",
            _ => "runs",
        }
    }
}

/// What a rule can ask of a run.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    EnumCount,
    VariantArray,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Field {
    Cluster,
    Account,
    Partition,
    Qos,
    GpuType,
    Reservation,
    State,
}

/// The database stores it as JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tariff {
    pub name: String,
    pub currency: Currency,
    pub rules: Vec<Rule>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rule {
    pub name: String,
    /// Each field must fit one of its patterns.
    pub matches: BTreeMap<Field, Vec<Pattern>>,
    pub rates: BTreeMap<Item, Rate>,
    /// Whether the cost of electricity is passed on.
    pub electricity: Option<bool>,
    pub free: bool,
}

/// What a tariff's rules come to for one kind of run, each with its rule's place in the list.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Terms {
    is_matched: bool,
    is_free: bool,
    /// In the order of [`Item::RATED`].
    rates: [Option<(u16, Rate)>; Item::RATED.len()],
    electricity: Option<u16>,
}

impl Tariff {
    /// Each term is the last matching rule's that gives it, unless one makes the run free.
    fn terms(&self, subject: &Subject) -> Terms {
        let mut terms = Terms::default();
        for (index, rule) in (0..).zip(&self.rules).filter(|(_, rule)| subject.fits(rule)) {
            if rule.free {
                let rates = [Some((index, Rate::default())), None, None, None, None];
                return Terms { is_matched: true, is_free: true, rates, electricity: None };
            }
            terms.is_matched = true;
            for (term, item) in terms.rates.iter_mut().zip(&Item::RATED) {
                *term = rule.rates.get(item).map(|&rate| (index, rate)).or(*term);
            }
            if let Some(is_passed_on) = rule.electricity {
                terms.electricity = is_passed_on.then_some(index);
            }
        }
        terms
    }
}

/// A run's fields, which many runs can share, and the terms that they were found to get.
#[derive(Debug)]
pub struct Subject {
    fields: [String; Field::COUNT],
    terms: Mutex<Vec<(i64, Terms)>>,
}

impl Subject {
    pub fn new(fields: [String; Field::COUNT]) -> Self {
        Self { fields, terms: Mutex::default() }
    }

    pub fn fields(&self) -> &[String; Field::COUNT] {
        &self.fields
    }

    pub fn in_state(&self, state: &str) -> Self {
        let mut fields = self.fields.clone();
        fields[Field::State as usize] = state.to_owned();
        Self::new(fields)
    }

    pub fn get(&self, field: Field) -> &str {
        &self.fields[field as usize]
    }

    pub fn fits(&self, rule: &Rule) -> bool {
        rule.matches.iter().all(|(&field, patterns)| self.fits_one_of(field, patterns))
    }

    pub fn fits_one_of(&self, field: Field, patterns: &[Pattern]) -> bool {
        let fits = |text: &str| !text.is_empty() && patterns.iter().any(|one| one.fits(text));
        match (field, self.get(field)) {
            (Field::GpuType, types) => types.split(',').any(fits),
            // Slurm adds who cancelled a job.
            (Field::State, state) => fits(state) || state.split(' ').next().is_some_and(fits),
            (_, text) => fits(text),
        }
    }

    fn terms(&self, version: &Version) -> Terms {
        let mut known = self.terms.lock();
        let found = known.iter().find(|(id, _)| *id == version.id).map(|&(_, terms)| terms);
        found.unwrap_or_else(|| {
            let terms = version.tariff.terms(self);
            known.push((version.id, terms));
            terms
        })
    }
}
