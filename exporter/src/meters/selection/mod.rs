//! Chooses the source of each span's energy. A span is booked from one source alone, so nothing
//! counts twice across a switch.

mod checks;
mod inclusion;
mod mean;
mod placement;

use std::collections::BTreeMap;
use std::time::Duration;

use joulebook_common::energy::{Microjoules, Watts};
use joulebook_common::series::Role;
use joulebook_common::source::Source;
use serde::{Deserialize, Serialize};

use self::checks::{Checks, Misfit, Window};
use self::inclusion::Inclusion;
use self::placement::Placement;
use super::HostEnergy;
use super::rapl::Counted;

/// What is known of the node meters from outside.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rules {
    pub includes_gpus: Option<bool>,
    /// They cover this node alone, however far above its parts they read.
    pub one_node: bool,
    /// The node has GPUs, though their first energy has yet to come.
    pub gpus_expected: bool,
}

/// One span, as each meter saw it.
pub struct Readings<'a> {
    pub elapsed: Duration,
    /// Each node meter, with its energy if it covered the span.
    pub nodes: &'a [(Source, Option<Microjoules>)],
    pub rapl: Counted,
    /// How far RAPL's own total has risen.
    pub rapl_rise: Microjoules,
    pub model: Microjoules,
    pub gpu: Microjoules,
}

/// Whether a node meter can be booked from, or why not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Standing {
    Healthy,
    Silent,
    Unchecked,
    Stuck,
    SeveralNodes,
    BelowRapl,
    GpusUnknown,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Selection {
    tracks: BTreeMap<Source, Track>,
    has_gpus: bool,
    /// The node meter last in use, and what it read above RAPL.
    relation: Option<(Source, Watts)>,
    totals: BTreeMap<(Source, Role), Microjoules>,
    #[serde(skip)]
    above_model: Watts,
}

/// What is known of one node meter.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Track {
    covered: bool,
    checks: Checks,
    inclusion: Inclusion,
    placement: Placement,
    /// All that it metered while in use, GPUs included.
    metered: Microjoules,
}

impl Selection {
    pub fn book(&mut self, readings: &Readings, rules: Rules) -> Option<HostEnergy> {
        self.has_gpus |= readings.gpu > Microjoules::ZERO;
        for &(source, energy) in readings.nodes {
            self.weigh(source, energy, readings, rules);
        }
        self.relation = self.relation.filter(|&(meter, _)| {
            readings.nodes.iter().any(|&(source, _)| source == meter)
                && !matches!(
                    self.standing(meter, rules),
                    Standing::SeveralNodes | Standing::GpusUnknown
                )
        });

        let away = readings.nodes.iter().filter(|(_, energy)| energy.is_none());
        let beyond = away.filter_map(|&(source, _)| self.beyond_the_parts(source, rules));
        self.above_model = Watts(beyond.fold(0.0, f64::max));

        let covering =
            readings.nodes.iter().filter_map(|&(source, energy)| Some((source, energy?)));
        let healthy = covering
            .clone()
            .filter(|&(source, _)| self.standing(source, rules) == Standing::Healthy);
        let widest = healthy.min();
        for (source, energy) in covering.filter(|&meter| Some(meter) != widest) {
            self.count(source, Role::Spare, energy);
        }
        let booked = match widest {
            Some((source, energy)) => {
                Some((source, self.book_node(source, energy, readings, rules)))
            }
            None => self.book_parts(readings),
        };
        if !matches!(booked, Some((Source::Rapl, _))) {
            self.count(Source::Rapl, Role::Spare, readings.rapl_rise);
        }
        let dram = match readings.rapl {
            Counted::Energy { dram, .. } => dram,
            Counted::Gap | Counted::Unavailable => Microjoules::ZERO,
        };
        booked.map(|(source, total)| HostEnergy { source, total, dram: dram.min(total) })
    }

    fn weigh(
        &mut self,
        source: Source,
        energy: Option<Microjoules>,
        readings: &Readings,
        rules: Rules,
    ) {
        let includes_gpus = self.includes_gpus(source, rules) == Some(true);
        let track = self.tracks.entry(source).or_default();
        track.covered = energy.is_some();
        let Some(energy) = energy else { return };
        let rapl = readings.rapl.total();
        let span = Window {
            length: readings.elapsed,
            meter: energy.joules(),
            cpu: rapl.unwrap_or(readings.model).joules(),
            gpu: readings.gpu.joules(),
            incomplete: rapl.is_none(),
        };
        if let Some(window) = track.checks.add(span, self.has_gpus, includes_gpus) {
            track.inclusion.learn(window, track.checks.varies());
        }
    }

    /// The watts that a meter which has been in use last read above the CPUs and GPUs.
    fn beyond_the_parts(&self, source: Source, rules: Rules) -> Option<f64> {
        let track = self.tracks.get(&source).filter(|track| track.metered > Microjoules::ZERO)?;
        let [meter, cpu, gpu] = track.checks.latest()?.watts();
        Some(meter - cpu - if self.includes_gpus(source, rules) == Some(true) { gpu } else { 0.0 })
    }

    fn book_node(
        &mut self,
        source: Source,
        energy: Microjoules,
        readings: &Readings,
        rules: Rules,
    ) -> Microjoules {
        let includes_gpus = self.includes_gpus(source, rules) == Some(true);
        let gpu = if includes_gpus { readings.gpu } else { Microjoules::ZERO };
        let rapl = readings.rapl.total();
        // Cray's counter is read in the same instant as RAPL.
        let unsynchronised = gpu + rapl.filter(|_| source != Source::Cray).unwrap_or_default();

        let track = self.tracks.entry(source).or_default();
        let host = energy.0.checked_signed_diff(gpu.0).unwrap_or(0);
        let booked = track.placement.place(readings.elapsed, host, rapl, unsynchronised);
        if let Some(watts) = track.placement.above_rapl().filter(|_| !track.checks.is_suspect()) {
            self.relation = Some((source, Watts(watts)));
        }

        track.metered += energy;
        let metered = track.metered;
        self.count(source, Role::Gpus, gpu);
        let gpus = self.totals.get(&(source, Role::Gpus)).copied().unwrap_or_default();
        let total = self.totals.entry((source, Role::Booked)).or_default();
        *total = metered.saturating_sub(gpus).max(*total);
        booked
    }

    fn book_parts(&mut self, readings: &Readings) -> Option<(Source, Microjoules)> {
        let (source, booked, own) = match (readings.rapl, self.relation) {
            (Counted::Gap, _) => return None,
            (Counted::Unavailable, _) => {
                let whole = readings.model + self.above_model.over(readings.elapsed);
                (Source::Model, whole, whole)
            }
            (Counted::Energy { total, .. }, None) => (Source::Rapl, total, readings.rapl_rise),
            (Counted::Energy { total, .. }, Some((_, above))) => {
                let rest = above.over(readings.elapsed);
                (Source::RaplScaled, total + rest, readings.rapl_rise + rest)
            }
        };
        *self.totals.entry((source, Role::Booked)).or_default() += own;
        Some((source, booked))
    }

    fn count(&mut self, source: Source, role: Role, energy: Microjoules) {
        if energy > Microjoules::ZERO {
            *self.totals.entry((source, role)).or_default() += energy;
        }
    }

    pub fn standing(&self, source: Source, rules: Rules) -> Standing {
        let Some(Track { checks, covered: true, .. }) = self.tracks.get(&source) else {
            return Standing::Silent;
        };
        match checks.misfit() {
            _ if !checks.has_evidence() => Standing::Unchecked,
            _ if checks.is_stuck() => Standing::Stuck,
            Some(Misfit::TooLow) => Standing::BelowRapl,
            Some(Misfit::TooHigh) if !rules.one_node && source != Source::Cray => {
                Standing::SeveralNodes
            }
            _ if (self.has_gpus || rules.gpus_expected)
                && self.includes_gpus(source, rules).is_none() =>
            {
                Standing::GpusUnknown
            }
            _ => Standing::Healthy,
        }
    }

    pub fn includes_gpus(&self, source: Source, rules: Rules) -> Option<bool> {
        // Cray documents that its node counter has the accelerators in it.
        let documented = (source == Source::Cray).then_some(true);
        documented.or(rules.includes_gpus).or_else(|| self.tracks.get(&source)?.inclusion.verdict())
    }

    /// Joules that `source` has metered and the books do not have yet; negative if they are ahead.
    pub fn carried_joules(&self, source: Source) -> f64 {
        self.tracks.get(&source).map_or(0.0, |track| track.placement.carried_joules())
    }

    /// What the node draws beside its CPUs, DRAM and GPUs.
    pub fn above_rapl(&self) -> Option<Watts> {
        self.relation.map(|(_, watts)| watts)
    }

    /// What is added to the model while a node meter is away.
    pub fn above_model(&self) -> Watts {
        self.above_model
    }

    pub fn totals(&self) -> impl Iterator<Item = (Source, Role, Microjoules)> {
        self.totals.iter().map(|(&(source, role), &energy)| (source, role, energy))
    }
}

#[cfg(test)]
mod tests;
