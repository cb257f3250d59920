//! A run's energy: its readings, and the figures that stand in where it lacks those. No I/O.

use anyhow::Result;
use joulebook_common::source::{Component, Source};

use super::counted::Coverage;
use super::{Basis, Counted, Record, Slots};
use crate::accounting::{Counter, Millijoules, Millis, Slot, SlotEnergy, Window, millijoules};
use crate::sampling::{Field, Figure};
use crate::store::factors::PRICED_AT_MOST;
use crate::store::sampled::Sampled;

/// No real run gets here, and sums of less cannot overflow.
const MAX_KWH: f64 = 1e8;

/// Without PUE.
#[derive(Default)]
pub struct Energy {
    /// Empty where it is unknown.
    pub slots: Slots,
    /// In the order of their names.
    pub sources: Vec<(&'static str, Millijoules)>,
    /// Whether the host's is known, and the GPUs'.
    pub components: [bool; 2],
    pub basis: Option<Basis>,
    pub coverage: Coverage,
    /// Whether any of it is from the exporters' counters.
    pub has_readings: bool,
}

pub(super) struct StandIns<'a> {
    pub record: &'a Record,
    pub samples: &'a Sampled,
    pub life: Window,
    /// Whether the readings that it lacks will never come.
    pub has_lost_readings: bool,
}

impl Energy {
    /// A run without readings takes an enhancer's figure, else CEEMS's or a query's, else the
    /// scheduler's. One with some takes CEEMS's for the time before them, and the scheduler's in
    /// proportion for those that are lost.
    pub(super) fn of(
        counted: &mut Counted,
        coverage: Coverage,
        stand_ins: StandIns,
        pue: impl FnMut(Slot) -> Result<f64>,
    ) -> Result<Self> {
        let StandIns { record, life, has_lost_readings, .. } = stand_ins;
        let mut energy =
            Self { slots: std::mem::take(&mut counted.slots), coverage, ..<_>::default() };
        for (counter, amount) in counted.counters.iter() {
            if let Counter::Energy(source) = counter {
                energy.add_source(source.name(), Basis::of(source), source.component(), amount);
                energy.has_readings = true;
            }
        }
        if let Some(supplied) = record.enhanced.energy.filter(|_| !energy.has_readings) {
            energy.add_evenly(supplied.source.into(), Basis::Reported, supplied.amount, life);
            energy.coverage.any = supplied.coverage;
        } else if !energy.has_readings || (record.imported.is_some() && coverage.any < 1.0) {
            energy.add_sampled(&stand_ins, pue)?;
        }
        let missing = match energy.basis {
            None => 1.0,
            Some(_) if has_lost_readings && energy.has_readings => 1.0 - energy.coverage.any,
            Some(_) => 0.0,
        };
        if let Some((whole, source)) = record.reported_energy.filter(|_| missing > 0.0) {
            let is_estimate = source.is_some_and(Source::is_estimate);
            let basis = if is_estimate { Basis::Modelled } else { Basis::Reported };
            let amount = (whole as f64 * missing) as Millijoules;
            energy.add_evenly(source.map_or("scheduler", Source::name), basis, amount, life);
            energy.coverage.any = 1.0;
        }
        if energy.is_known() && energy.slots.is_empty() {
            // A run that used nothing still cost nothing by some slot's factors.
            energy.slots.insert(Slot::containing(life.end), SlotEnergy::default());
        }
        Ok(energy)
    }

    pub fn is_known(&self) -> bool {
        self.components != [false; 2]
    }

    pub fn known_components(&self) -> impl Iterator<Item = Component> {
        [Component::Host, Component::Gpu].into_iter().filter(|&it| self.components[it as usize])
    }

    /// Its sources' names, joined by `+`.
    pub fn source(&self) -> Option<String> {
        let names = self.sources.iter().map(|(name, _)| String::from(*name));
        names.reduce(|all, name| all + "+" + &name)
    }

    fn add_source(&mut self, name: &'static str, basis: Basis, of: Component, amount: Millijoules) {
        match self.sources.binary_search_by_key(&name, |source| source.0) {
            Ok(place) => self.sources[place].1 = self.sources[place].1.saturating_add(amount),
            Err(place) => self.sources.insert(place, (name, amount)),
        }
        self.basis = Some(self.basis.map_or(basis, |so_far| so_far.with(basis)));
        self.components[of as usize] = true;
    }

    fn add_evenly(&mut self, name: &'static str, basis: Basis, amount: Millijoules, life: Window) {
        self.add_source(name, basis, Component::Host, amount);
        for (slot, part) in spread(amount, life) {
            self.slots.entry(slot).or_default().host += part;
        }
    }

    /// CEEMS's figure is of the time that it saw, and counts as far as readings leave any.
    fn add_sampled(
        &mut self,
        &StandIns { record, samples, life, .. }: &StandIns,
        mut pue: impl FnMut(Slot) -> Result<f64>,
    ) -> Result<()> {
        let (covered, seen) = (self.coverage.any, record.imported);
        let (source, basis) = if seen.is_some() {
            ("imported", Basis::Imported)
        } else {
            ("sampled", Basis::Sampled)
        };
        for (component, field) in [Component::Host, Component::Gpu].into_iter().zip(Field::ENERGY) {
            let figure =
                samples.get(&field).and_then(|all| all.get("total").or(all.values().next()));
            let Some(&Figure { value, weight_ms }) = figure else { continue };
            let uncovered = ((1.0 - covered) * life.length() as f64) as Millis;
            // The time before CEEMS and the books is uncovered too, and nobody's to fill.
            let first = seen.map_or(life.start, |seen| seen.start.min(record.books.since));
            let time = match self.has_readings {
                true => (uncovered - (first - life.start).max(0)).clamp(0, weight_ms),
                false => weight_ms,
            };
            if time == 0 {
                continue;
            }
            let spent = match seen {
                Some(seen) => {
                    let start = seen.start.clamp(life.start, life.end);
                    Window { start, end: life.end.min(start + time) }
                }
                None => Window { start: life.start.max(life.end - time), ..life },
            };
            let (kwh, mut total) = (value * time as f64 / weight_ms as f64, 0);
            for (slot, part) in spread(millijoules(kwh.min(MAX_KWH)), spent) {
                // A query's energy includes the PUE, and a slot's does not.
                let part = (part as f64 / pue(slot)?).round() as Millijoules;
                *self.slots.entry(slot).or_default() += SlotEnergy::of(component, part);
                total += part;
            }
            self.add_source(source, basis, component, total);
            let filled = time as f64 / life.length() as f64;
            self.coverage.any = self.coverage.any.max((covered + filled).min(1.0));
        }
        Ok(())
    }
}

fn spread(amount: Millijoules, time: Window) -> impl Iterator<Item = (Slot, Millijoules)> {
    let priced = Window { start: time.start.max(time.end - PRICED_AT_MOST), ..time };
    priced.spread(amount, priced.start - 1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::accounting::DAY;
    use crate::queries::runs::Books;
    use crate::tariffs::Subject;

    #[test]
    fn an_absurd_imported_span_keeps_its_energy_in_the_slots_that_are_priced() {
        let life = Window { start: 0, end: 20_000 * DAY };
        let books = Books { id: 1, name: "hpc".into(), manager: "slurm".into(), since: life.end };
        let record = Record {
            id: 1,
            books: books.into(),
            known_until: None,
            start: life.start,
            end: Some(life.end),
            suspended: 0,
            held: <_>::default(),
            resizes: <_>::default(),
            nodes: String::new(),
            subject: Subject::new(<_>::default()).into(),
            reported_energy: None,
            imported: Some(life),
            enhanced: <_>::default(),
            details: <_>::default(),
        };
        let figure = Figure { value: 5.0, weight_ms: life.length() };
        let samples = [(Field::TotalCpuEnergyUsageKwh, [("total".into(), figure)].into())].into();
        let stand_ins =
            StandIns { record: &record, samples: &samples, life, has_lost_readings: false };
        let Energy { slots, .. } =
            Energy::of(&mut Counted::default(), <_>::default(), stand_ins, |_| Ok(1.0)).unwrap();
        assert_eq!(slots.keys().next(), Some(&Slot::containing(life.end - PRICED_AT_MOST)));
        assert_eq!(slots.values().map(|it| it.total()).sum::<i64>(), millijoules(5.0));
    }
}
