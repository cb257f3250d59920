//! Runs as the rollups sum them, very many at a time.

mod chosen;
mod rates;

use anyhow::Result;
use rusqlite::Connection;

pub use self::chosen::{Chosen, Head};
pub(super) use self::rates::RateBook;
use super::Basis;
use super::runs::{RESOURCES, Reader, Run, Which};
use super::units::Enhancements;
use crate::accounting::{Slot, Window};
use crate::rollups::measures::{MICROGRAMS, Measure, Measures};
use crate::rollups::profile::{Billing, Extra, Profile};
use crate::rollups::sums::{Energy, Key, Total};
use crate::sampling::Field;
use crate::store::factors::PRICED_AT_MOST;
use crate::tariffs::Headline;

/// Runs whose figures are read with one statement.
const AT_ONCE: usize = 1024;

pub struct Profiles<'a> {
    reader: Reader<'a>,
    rates: RateBook<'a>,
    enhancements: Enhancements,
    with_custom: bool,
}

impl<'a> Profiles<'a> {
    /// `db` should be in a transaction.
    pub fn new(db: &'a Connection) -> Result<Self> {
        Ok(Self {
            reader: Reader::new(db)?,
            rates: RateBook::new(db)?,
            enhancements: Enhancements::new(db)?,
            with_custom: false,
        })
    }

    pub fn with_custom_columns(self) -> Self {
        Self { with_custom: true, ..self }
    }

    pub fn measures(&self) -> &Measures {
        &self.rates.measures
    }

    pub fn into_measures(self) -> Measures {
        self.rates.measures
    }

    /// Gives those of the `chosen` runs that count in `period` and are `wanted`. They may lack the
    /// slots outside it.
    pub fn each(
        &mut self,
        chosen: Chosen,
        period: Window,
        mut wanted: impl FnMut(&Head) -> bool,
        mut take: impl FnMut(&Profile, &Measures) -> Result<()>,
    ) -> Result<()> {
        let (db, mut heads) = (self.reader.db, Vec::new());
        chosen.each(db, period, |head| {
            heads.extend(wanted(&head).then_some(head));
            if heads.len() < AT_ONCE { Ok(()) } else { self.read(&mut heads, period, &mut take) }
        })?;
        if heads.is_empty() { Ok(()) } else { self.read(&mut heads, period, &mut take) }
    }

    /// Empties `heads`.
    fn read(
        &mut self,
        heads: &mut Vec<Head>,
        period: Window,
        take: &mut impl FnMut(&Profile, &Measures) -> Result<()>,
    ) -> Result<()> {
        let (ids, mut heads) = (Vec::from_iter(heads.iter().map(|head| head.id)), heads.drain(..));
        self.reader.each(Which::ListedWithin(&ids, period), |reader, run| {
            let Some(head) = heads.find(|head| head.id == run.record.id) else { return Ok(()) };
            let mut profile = profile(&run, head.key, &mut self.rates)?;
            if profile.extent().within(period).length() <= 0 {
                return Ok(());
            }
            profile.embodied_grams = reader.embodied_grams(&run)?;
            if self.with_custom {
                profile.custom = self.enhancements.of_run(reader.db, head.id)?.custom;
            }
            take(&profile, &self.rates.measures)
        })
    }
}

fn profile(run: &Run, key: Key, rates: &mut RateBook) -> Result<Profile> {
    let Run { record, energy, .. } = run;
    let cluster = record.books.id;
    let mut slots = Vec::with_capacity(energy.slots.len());
    for (&slot, &used) in &energy.slots {
        slots.push((slot, used, rates.of_slot(cluster, slot)?));
    }
    let tariffs = rates.tariffs(cluster)?;
    let is_charged = !tariffs.schedule.0.is_empty() || record.enhanced.cost.is_some();
    let billing = is_charged.then(|| tariffs.clone()).map(|tariffs| Billing {
        usage: run.usage(),
        headlines: slots.iter().map(|(.., rates)| Headline::of_pue(rates.pue)).collect(),
        tariffs,
        own_currency: (record.enhanced.cost)
            .map(|(_, currency)| (currency, rates.measures.id(Measure::Tariff(currency.into())))),
    });
    let kind = match energy.basis {
        None => Energy::Unknown,
        Some(Basis::Measured) => Energy::Known,
        Some(basis) if basis.is_indirect() => Energy::Indirect,
        Some(_) => Energy::Estimated,
    };
    Ok(Profile {
        id: record.id,
        cluster,
        key: Key { energy: kind, ..key },
        life: run.life,
        suspended: record.suspended,
        held: run.held,
        resizes: record.resizes.clone(),
        it_energy: slots.iter().map(|(_, used, _)| used.total()).sum(),
        slots,
        components: energy.components,
        used: run.used.map(|percent| Some(percent? / 100.0)),
        embodied_grams: None,
        own_grams: run.own_emissions.map(|own| own.grams),
        extras: extras(run, &mut rates.measures),
        billing,
        custom: Default::default(),
        is_steady: is_steady(run),
    })
}

/// See [`Profile::is_steady`].
fn is_steady(run: &Run) -> bool {
    let Run { record, energy, counted, life, .. } = run;
    let near =
        Slot::containing(life.start).0 - 1..=Slot::containing((life.end - 1).max(life.start)).0 + 1;
    let is_near = energy.slots.keys().all(|slot| near.contains(&slot.0));
    let may_move = match (energy.has_readings, record.end) {
        // These stand in for lost readings only once those are no longer awaited.
        (true, Some(_)) => {
            let is_reported =
                record.reported_energy.is_some() && !counted.is_complete(run.held.nodes);
            (is_reported || record.imported.is_some()) && (!run.is_settled || counted.awaits_node)
        }
        (true, None) => record.imported.is_some(),
        (false, Some(_)) => false,
        (false, None) => {
            let is_sampled = run.samples.keys().any(|field| field.is_booked());
            is_sampled || record.imported.is_some() || record.enhanced.energy.is_some()
        }
    };
    is_near && !may_move && !run.is_silent && life.length() <= PRICED_AT_MOST
}

/// The figures of CEEMS and of queries that are no part of its slots or of its `used`.
fn extras(run: &Run, measures: &mut Measures) -> Vec<Extra> {
    let mut extras = Vec::new();
    for (&field, figures) in &run.samples {
        let is_use = RESOURCES.iter().any(|resource| resource.1 == field);
        let weight = match field {
            Field::AvgCpuUsage => Some(Total::CpuTime),
            Field::AvgCpuMemUsage => Some(Total::MemoryTime),
            Field::AvgGpuUsage => Some(Total::GpuTime),
            Field::AvgGpuMemUsage => Some(Total::GpuMemoryTime),
            Field::AvgCustomStats => Some(Total::Time),
            _ => None,
        };
        for (name, figure) in figures {
            let value = figure.value;
            let mut id = |measure: fn(String, String) -> Measure| {
                measures.id(measure(field.name().to_owned(), name.clone()))
            };
            extras.push(match (field, weight) {
                _ if is_use && name == "global" => continue,
                _ if Field::EMISSIONS.contains(&field) => {
                    Extra::WithEnergy(id(Measure::Micrograms), value * MICROGRAMS)
                }
                _ if field.is_booked() && name == "total" => continue,
                _ if field.is_booked() => Extra::WithEnergy(id(Measure::Total), value),
                (_, Some(by)) => {
                    let (weighted, weight) = (id(Measure::Weighted), id(Measure::Weight));
                    Extra::Mean { weighted, weight, by, value }
                }
                (Field::MinCustomStats, _) => Extra::Plain(id(Measure::Least), value),
                (Field::MaxCustomStats, _) => Extra::Plain(id(Measure::Most), value),
                _ => Extra::Plain(id(Measure::Total), value),
            });
        }
    }
    extras
}
