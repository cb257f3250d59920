//! The factors that bills use.

use std::collections::BTreeMap;

use anyhow::Result;
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use crate::accounting::Slot;
use crate::store::factors::{self, Kind};
use crate::tariffs::{Headline, Rate, Usage};

/// A cluster's headline factors, read a day at a time as they are asked for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Headlines {
    cluster: i64,
    days: BTreeMap<i64, Day>,
    /// Each carbon provider, and whether it is the first that has a value in some slot.
    providers: Vec<(String, bool)>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Day {
    headlines: Vec<Headline>,
    /// In the order of slots, and of rank in each.
    intensities: Vec<Intensity>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Intensity {
    slot_of_day: u8,
    provider: u16,
    grams: Rate,
}

impl Headlines {
    pub fn new(cluster: i64) -> Self {
        Self { cluster, days: BTreeMap::new(), providers: Vec::new() }
    }

    /// Reads a day's, unless it has them.
    pub fn load(&mut self, db: &Connection, day: i64) -> Result<()> {
        if self.days.contains_key(&day) {
            return Ok(());
        }
        let mut new = Day::default();
        for (slot_of_day, slot) in (0..).zip(day * Slot::PER_DAY..(day + 1) * Slot::PER_DAY) {
            let factors = factors::of_slot(db, self.cluster, Slot(slot))?;
            new.headlines.push(Headline::of(&factors));
            for (rank, factor) in factors.iter().filter(|of| of.kind == Kind::Carbon).enumerate() {
                let known = self.providers.iter().position(|(name, _)| *name == factor.provider);
                let provider = known.unwrap_or_else(|| {
                    self.providers.push((factor.provider.clone(), false));
                    self.providers.len() - 1
                });
                self.providers[provider].1 |= rank == 0;
                let (provider, grams) = (provider.try_into()?, Rate::new(factor.value));
                new.intensities.push(Intensity { slot_of_day, provider, grams });
            }
        }
        new.headlines.shrink_to_fit();
        new.intensities.shrink_to_fit();
        self.days.insert(day, new);
        Ok(())
    }

    /// Puts those of a run's slots into `found`.
    pub fn fill(
        &mut self,
        db: &Connection,
        usage: &Usage,
        found: &mut Vec<Headline>,
    ) -> Result<()> {
        found.clear();
        for slots in usage.slots.chunk_by(|a, b| a.0.day() == b.0.day()) {
            let day = slots[0].0.day();
            self.load(db, day)?;
            let headlines = &self.days[&day].headlines;
            found.extend(slots.iter().map(|&(slot, _)| headlines[place_in_day(slot)]));
        }
        if self.providers.iter().filter(|(_, is_ever_first)| *is_ever_first).count() > 1 {
            for (headline, grams) in found.iter_mut().zip(self.by_one_provider(usage)) {
                headline.grams = Some(grams);
            }
        }
        Ok(())
    }

    /// Providers measure different things, so a run has the first that covers all its slots, as its
    /// unit does. Empty if none does.
    fn by_one_provider(&self, usage: &Usage) -> Vec<Rate> {
        let mut slots = usage.slots.iter().map(|&(slot, _)| self.intensities(slot)).peekable();
        let candidates = slots.peek().copied().unwrap_or_default();
        let all_by = |first: &Intensity| {
            let own = |of: &[Intensity]| {
                Some(of.iter().find(|one| one.provider == first.provider)?.grams)
            };
            slots.clone().map(own).collect::<Option<Vec<_>>>()
        };
        candidates.iter().find_map(all_by).unwrap_or_default()
    }

    fn intensities(&self, slot: Slot) -> &[Intensity] {
        let (all, place) = (&self.days[&slot.day()].intensities, place_in_day(slot));
        let before = |place| all.partition_point(|one| usize::from(one.slot_of_day) < place);
        &all[before(place)..before(place + 1)]
    }
}

fn place_in_day(slot: Slot) -> usize {
    slot.0.rem_euclid(Slot::PER_DAY) as usize
}
