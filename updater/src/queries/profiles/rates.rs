//! Factors and tariffs, read as sums of many runs ask for them.

use std::collections::hash_map::Entry;
use std::rc::Rc;

use anyhow::Result;
use rusqlite::Connection;

use crate::accounting::Slot;
use crate::pricing::Kind;
use crate::queries::runs::Names;
use crate::rollups::Map;
use crate::rollups::measures::{Measure, Measures};
use crate::rollups::profile::{Intensity, Price, Rates, Tariffs};
use crate::sampling::Field;
use crate::store::{Select, tariffs};

/// Days whose factors are kept at hand.
const CACHED_DAYS: usize = 400;

pub struct RateBook<'a> {
    db: &'a Connection,
    names: Names<'a>,
    pub measures: Measures,
    /// By cluster and UTC day.
    days: Map<(i64, i64), Vec<Rc<Rates>>>,
    /// A provider's or a currency's, by its id in `names`.
    intensities: Map<u32, Intensity>,
    prices: Map<u32, Price>,
    tariffs: Map<i64, Rc<Tariffs>>,
}

impl<'a> RateBook<'a> {
    pub fn new(db: &'a Connection) -> Result<Self> {
        Ok(Self {
            db,
            names: Names::new(db),
            measures: Measures::load(db)?,
            days: Map::default(),
            intensities: Map::default(),
            prices: Map::default(),
            tariffs: Map::default(),
        })
    }

    pub fn of_slot(&mut self, cluster: i64, slot: Slot) -> Result<Rc<Rates>> {
        let (key, index) = ((cluster, slot.day()), slot.0.rem_euclid(Slot::PER_DAY) as usize);
        if let Some(day) = self.days.get(&key) {
            return Ok(day[index].clone());
        }
        if self.days.len() >= CACHED_DAYS {
            self.days.clear();
        }
        let day = self.read_day(cluster, slot.day())?;
        Ok(self.days.entry(key).or_insert(day)[index].clone())
    }

    pub fn tariffs(&mut self, cluster: i64) -> Result<&Rc<Tariffs>> {
        Ok(match self.tariffs.entry(cluster) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let schedule = tariffs::schedule(self.db, cluster)?;
                let currencies = schedule
                    .versions()
                    .map(|version| version.tariff.currency)
                    .map(|currency| (currency, self.measures.id(Measure::Tariff(currency.into()))))
                    .collect();
                new.insert(Rc::new(Tariffs { schedule, currencies }))
            }
        })
    }

    fn read_day(&mut self, cluster: i64, day: i64) -> Result<Vec<Rc<Rates>>> {
        let (db, mut slots) = (self.db, vec![Rates::default(); Slot::PER_DAY as usize]);
        let sql = "SELECT slot - ?2, kind, provisional AND rank = 0, value, provider, currency
                   FROM factors WHERE cluster = ?1 AND slot >= ?2 AND slot < ?2 + ?3
                   ORDER BY slot, kind, rank";
        db.each(sql, [cluster, day * Slot::PER_DAY, Slot::PER_DAY], |row| {
            let rates = &mut slots[row.get::<_, u32>(0)? as usize];
            let kind: Kind = row.get_ref(1)?.as_str()?.parse()?;
            rates.is_provisional |= kind != Kind::MarginalCarbon && row.get(2)?;
            let Some(value) = row.get::<_, Option<f64>>(3)? else { return Ok(()) };
            match kind {
                Kind::Pue => rates.pue = rates.pue.or(Some(value)),
                Kind::MarketCarbon => rates.market_carbon = rates.market_carbon.or(Some(value)),
                Kind::Price if rates.price.is_none() => {
                    rates.price = Some(Price { per_kwh: value, ..self.price(row.get(5)?)? })
                }
                Kind::Carbon => {
                    let new = Intensity { grams: value, ..self.intensity(row.get(4)?)? };
                    if rates.carbon.iter().all(|known| known.provider != new.provider) {
                        rates.carbon.push(new);
                    }
                }
                Kind::Price | Kind::MarginalCarbon => {}
            }
            Ok(())
        })?;
        Ok(slots.into_iter().map(Rc::new).collect())
    }

    fn price(&mut self, currency: u32) -> Result<Price> {
        Ok(match self.prices.entry(currency) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => {
                let currency = self.names.get(currency)?;
                let measure = self.measures.id(Measure::Electricity(currency.to_string()));
                new.insert(Price { currency, per_kwh: 0.0, measure }).clone()
            }
        })
    }

    fn intensity(&mut self, provider: u32) -> Result<Intensity> {
        Ok(match self.intensities.entry(provider) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => {
                let provider = self.names.get(provider)?;
                let measures =
                    [Field::TotalCpuEmissionsGms, Field::TotalGpuEmissionsGms].map(|of| {
                        self.measures
                            .id(Measure::Micrograms(of.name().into(), format!("{provider}_total")))
                    });
                new.insert(Intensity { provider, grams: 0.0, measures }).clone()
            }
        })
    }
}
