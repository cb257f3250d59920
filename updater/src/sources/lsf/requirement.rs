//! What a job reserved: `select[type == local] rusage[mem=4096.00:ngpus_physical=2.00/task]`.

use joulebook_common::yaml::{Result, Section};

use crate::sources::{Allocation, amounts};

/// Powers of 1024.
const UNITS: [(&str, i32); 5] = [("KB", 1), ("MB", 2), ("GB", 3), ("TB", 4), ("PB", 5)];
const SCOPES: [(&str, Scope); 3] =
    [("host", Scope::Host), ("task", Scope::Task), ("job", Scope::Job)];

#[derive(Clone, Copy, Debug)]
enum Scope {
    Host,
    Task,
    Job,
}

/// An amount's unit, and what it is for each of. Sites choose both, and records seldom say.
#[derive(Clone, Copy, Debug, Default)]
pub struct Measure {
    power: Option<i32>,
    scope: Option<Scope>,
}

impl Measure {
    const GPUS: Self = Self { power: Some(0), scope: Some(Scope::Host) };

    pub fn read(extra: &mut Section) -> Result<Self> {
        let power = extra.node("memory_unit").map(|node| node.choice(&UNITS)).transpose()?;
        let scope = extra.node("memory_per").map(|node| node.choice(&SCOPES)).transpose()?;
        Ok(Self { power, scope })
    }

    /// The whole of an amount such as `8`, `8GB` or `8G/task`.
    fn total(self, amount: &str, nodes: u32, cpus: u32) -> Option<f64> {
        let (size, scope) = match amount.split_once('/') {
            Some((size, scope)) => (size, SCOPES.iter().find(|(name, _)| *name == scope)?.1),
            None => (amount, self.scope?),
        };
        let (number, unit) = amounts::number_and_unit(size)?;
        let power = match unit.get(..1) {
            Some(letter) => {
                UNITS.iter().find(|(name, _)| name[..1].eq_ignore_ascii_case(letter))?.1
            }
            None => self.power?,
        };
        let times = match scope {
            Scope::Host => nodes,
            Scope::Task => cpus,
            Scope::Job => 1,
        };
        Some(number * 1024_f64.powi(power) * f64::from(times))
    }
}

/// What a job with this requirement holds on so many hosts and slots.
pub fn allocation(requirement: &str, memory: Measure, nodes: u32, cpus: u32) -> Allocation {
    let (_, rest) = requirement.split_once("rusage[").unwrap_or_default();
    let (section, after) = rest.split_once(']').unwrap_or_default();
    let total = |name: &str, measure: Measure| {
        let mut amounts = section.split([':', ',', '|']).filter_map(|part| part.split_once('='));
        let (_, amount) = amounts.find(|(known, _)| known.trim() == name)?;
        measure.total(amount.trim(), nodes, cpus)
    };
    // A compound requirement has another amount for each of its parts.
    let bytes = total("mem", memory).filter(|&bytes| bytes >= 1.0 && !after.contains("rusage["));
    Allocation {
        nodes,
        cpus,
        gpus: total("ngpus_physical", Measure::GPUS).map_or(0, |gpus| gpus.ceil() as u32),
        memory_bytes: bytes.map(|bytes| bytes as u64),
        ..Allocation::default()
    }
}
