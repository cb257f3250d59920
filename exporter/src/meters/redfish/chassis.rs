//! A BMC's chassis, and where each tells its power and energy.

use anyhow::{Context, ensure};
use joulebook_common::energy::Microjoules;
use serde_json::Value;

use super::session::{ROOT, Session, link};

const MAX_CHASSIS: usize = 256;
/// Of a chassis's sensors, only those with a likely name are read.
const MAX_SENSORS: usize = 64;
const JOULES_PER_KILOWATT_HOUR: f64 = 3.6e6;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Figures {
    /// The current, least, most and mean power.
    pub watts: [Option<f64>; 4],
    pub energy: Option<Microjoules>,
}

impl Figures {
    fn new(watts: Option<f64>, joules: Option<f64>) -> Self {
        Self { watts: [watts, None, None, None], energy: joules.map(Microjoules::from_joules) }
    }

    /// Fills the gaps from `other`, and says whether there were any that it could fill.
    fn fill(&mut self, other: Self) -> bool {
        let before = *self;
        if self.watts[0].is_none() && other.watts[0].is_some() {
            self.watts = other.watts;
        }
        self.energy = self.energy.or(other.energy);
        *self != before
    }
}

type Parser = fn(&Value) -> Figures;

/// How like a node a chassis is, the least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Likeness {
    Part,
    Container,
    Other,
    HoldsAComputer,
}

pub struct Chassis {
    pub id: String,
    likeness: Likeness,
    kind: String,
    resources: Vec<(String, Parser)>,
    pub figures: Figures,
}

/// The chassis that tell power or energy, the node's own first.
pub fn discover(session: &mut Session, named: Option<&str>) -> anyhow::Result<Vec<Chassis>> {
    let root = session.get(ROOT)?;
    let collection = session.get(link(&root["Chassis"]).unwrap_or("/redfish/v1/Chassis"))?;
    ensure!(
        members(&collection).count() <= MAX_CHASSIS,
        "the BMC has more than {MAX_CHASSIS} chassis"
    );
    let (mut found, mut failure) = (Vec::new(), None);
    for path in members(&collection) {
        match Chassis::explore(session, path) {
            Ok(chassis) => found.extend((!chassis.resources.is_empty()).then_some(chassis)),
            Err(error) => failure = Some(error),
        }
    }
    // The chassis that failed may be the node's, unless another is clearly that.
    let is_clear = |chassis: &Chassis| {
        named.map_or(chassis.likeness == Likeness::HoldsAComputer, |id| chassis.id == id)
    };
    if let Some(error) = failure.filter(|_| !found.iter().any(is_clear)) {
        return Err(error);
    }
    let index = the_node(&found, named)?;
    found.swap(0, index);
    Ok(found)
}

fn the_node(all: &[Chassis], named: Option<&str>) -> anyhow::Result<usize> {
    let ids: Vec<_> = all.iter().map(|chassis| &chassis.id).collect();
    if let Some(named) = named {
        let index = ids.iter().position(|id| *id == named);
        return index
            .with_context(|| format!("no chassis {named:?} tells its power; these do: {ids:?}"));
    }
    // A GPU board counts as a computer on some servers, but draws less than the server around it.
    let rank = |(_, chassis): &(usize, &Chassis)| {
        (chassis.likeness, chassis.figures.watts[0].map(|watts| watts as u64))
    };
    let candidates =
        all.iter().enumerate().filter(|(_, chassis)| chassis.likeness > Likeness::Part);
    let (index, best) =
        candidates.max_by_key(rank).context("the node's chassis tells no power or energy")?;
    let alike =
        all.iter().filter(|other| other.likeness == best.likeness && other.kind == best.kind);
    ensure!(alike.count() == 1, "set `chassis` to the one that is this node: {ids:?}");
    Ok(index)
}

impl Chassis {
    fn explore(session: &mut Session, path: &str) -> anyhow::Result<Self> {
        let resource = session.get(path)?;
        let kind = resource["ChassisType"].as_str().unwrap_or_default();
        let likeness = match kind {
            "Enclosure" | "Rack" | "RackGroup" | "Row" | "Pod" => Likeness::Container,
            _ if !resource["Links"]["ComputerSystems"][0].is_null() => Likeness::HoldsAComputer,
            "Card" | "Component" | "Module" | "Shelf" | "StorageEnclosure" | "Zone" => {
                Likeness::Part
            }
            _ => Likeness::Other,
        };
        let mut chassis = Self {
            id: resource["Id"].as_str().unwrap_or(last_segment(path)).into(),
            likeness,
            kind: kind.into(),
            resources: Vec::new(),
            figures: Figures::default(),
        };
        // One resource that a BMC cannot serve must not cost us another that it can.
        match chassis.find_resources(session, &resource) {
            Err(error) if chassis.resources.is_empty() => Err(error),
            _ => Ok(chassis),
        }
    }

    fn find_resources(&mut self, session: &mut Session, chassis: &Value) -> anyhow::Result<()> {
        let mut outcome = Ok(());
        for (key, parse) in [("Power", of_power as Parser), ("EnvironmentMetrics", of_environment)]
        {
            if let Some(path) = link(&chassis[key]) {
                outcome = outcome.and(self.try_resource(session, path, parse));
            }
        }
        if let Some(sensors) = link(&chassis["Sensors"]).filter(|_| !self.is_complete()) {
            let sensors = session.get(sensors)?;
            let is_likely = |path: &&str| {
                let name = last_segment(path).to_ascii_lowercase();
                ["power", "pwr", "energy"].iter().any(|word| name.contains(word))
            };
            for path in members(&sensors).filter(is_likely).take(MAX_SENSORS) {
                if !self.is_complete() {
                    self.try_resource(session, path, of_sensor)?;
                }
            }
        }
        outcome
    }

    fn is_complete(&self) -> bool {
        self.figures.watts[0].is_some() && self.figures.energy.is_some()
    }

    fn try_resource(
        &mut self,
        session: &mut Session,
        path: &str,
        parse: Parser,
    ) -> anyhow::Result<()> {
        if self.figures.fill(parse(&session.get(path)?)) {
            self.resources.push((path.into(), parse));
        }
        Ok(())
    }

    /// Reads its figures again. After a failure it has none.
    pub fn refresh(&mut self, session: &mut Session) -> anyhow::Result<()> {
        let mut figures = Figures::default();
        self.figures = figures;
        for (path, parse) in &self.resources {
            figures.fill(parse(&session.get(path)?));
        }
        self.figures = figures;
        Ok(())
    }
}

fn last_segment(path: &str) -> &str {
    path.trim_end_matches('/').rsplit('/').next().unwrap_or(path)
}

fn members(collection: &Value) -> impl Iterator<Item = &str> {
    collection["Members"].as_array().into_iter().flatten().filter_map(link)
}

/// The first control is the whole chassis's; any others are of its parts.
fn of_power(power: &Value) -> Figures {
    let control = &power["PowerControl"][0];
    let metric = |name| control["PowerMetrics"][name].as_f64();
    let current = control["PowerConsumedWatts"].as_f64();
    let watts = [
        current,
        metric("MinConsumedWatts"),
        metric("MaxConsumedWatts"),
        metric("AverageConsumedWatts"),
    ];
    Figures { watts, energy: None }
}

fn of_environment(metrics: &Value) -> Figures {
    let reading = |name| metrics[name]["Reading"].as_f64();
    let joules =
        reading("EnergyJoules").or(reading("EnergykWh").map(|kwh| kwh * JOULES_PER_KILOWATT_HOUR));
    Figures::new(reading("PowerWatts"), joules)
}

/// Only a sensor of the whole chassis counts: those of supplies and parts overlap it.
fn of_sensor(sensor: &Value) -> Figures {
    let is_whole = match sensor["PhysicalContext"].as_str() {
        Some(context) => context == "Chassis",
        None => sensor["Id"].as_str().is_some_and(|id| {
            let id = id.to_ascii_lowercase().replace('_', "");
            id.ends_with("totalpower") || id.ends_with("totalenergy")
        }),
    };
    let times =
        |factor| sensor["Reading"].as_f64().filter(|_| is_whole).map(|reading| reading * factor);
    match (sensor["ReadingType"].as_str(), sensor["ReadingUnits"].as_str()) {
        (Some("Power"), _) | (None, Some("W")) => Figures::new(times(1.0), None),
        (Some("EnergyJoules"), _) | (None, Some("J")) => Figures::new(None, times(1.0)),
        (Some("EnergyWh"), _) | (None, Some("W.h")) => Figures::new(None, times(3600.0)),
        (Some("EnergykWh"), _) | (None, Some("kW.h")) => {
            Figures::new(None, times(JOULES_PER_KILOWATT_HOUR))
        }
        _ => Figures::default(),
    }
}
