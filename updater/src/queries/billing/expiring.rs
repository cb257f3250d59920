//! The oldest runs, and their figures by day.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use rusqlite::Connection;

use crate::accounting::{Millis, SlotEnergy, Window, millijoules, timestamp};
use crate::pricing::Kind;
use crate::queries::Unit;
use crate::queries::runs::{Factors, Reader, Run, Slots, Which};
use crate::queries::units::Builder;
use crate::store::Select;
use crate::store::expired::DayUsage;
use crate::store::factors::PRICED_AT_MOST;
use crate::tariffs::Usage;

pub struct OldRun {
    pub id: i64,
    pub job_id: String,
    pub end: Millis,
    pub days: Vec<(Date, DayUsage)>,
    pub usage: Usage,
}

/// Up to `limit` of a cluster's runs that ended before `before`: those that ended first.
pub fn oldest_runs(
    db: &Connection,
    cluster: i64,
    before: Millis,
    limit: u32,
    zone: &TimeZone,
) -> Result<Vec<OldRun>> {
    let sql = "SELECT id FROM runs WHERE ended < ? AND +cluster = ? ORDER BY ended LIMIT ?";
    let ids = db.all(sql, [before, cluster, limit.into()], |row| row.get(0))?;
    let (mut builder, mut runs) = (Builder::new(db, zone)?, Vec::new());
    Reader::with_details(db)?.each(Which::Listed(&ids), |reader, run| {
        let unit = builder.unit(reader, &run)?;
        let days = by_day(&mut reader.factors, &run, &unit, zone)?;
        let (id, end, usage) = (run.record.id, run.life.end, run.usage());
        runs.push(OldRun { id, job_id: unit.uuid, end, days, usage });
        Ok(())
    })?;
    Ok(runs)
}

fn by_day(
    factors: &mut Factors,
    run: &Run,
    unit: &Unit,
    zone: &TimeZone,
) -> Result<Vec<(Date, DayUsage)>> {
    let (cluster, slots, end) = (run.record.books.id, &run.energy.slots, run.life.end);
    let date = |time| zone.to_datetime(timestamp(time)).date();
    let mut days: BTreeMap<Date, Slots> = BTreeMap::from([(date(end), Slots::new())]);
    for (&slot, &energy) in slots {
        days.entry(date(slot.start())).or_default().insert(slot, energy);
    }
    let millionths = |amount: f64| (amount * 1e6).round() as i64;
    let mut embodied = BTreeMap::new();
    if let Some(micrograms) = unit.footprint.embodied_gms.map(millionths) {
        let life = Window { start: unit.started_at_ts.max(end - PRICED_AT_MOST), end };
        for (slot, part) in life.spread(micrograms, life.start - 1) {
            *embodied.entry(date(slot.start())).or_default() += part;
            days.entry(date(slot.start())).or_default();
        }
    }
    let whole = factors.price(cluster, slots)?;
    let [has_host, has_gpu] = run.energy.components;
    let mut usage = Vec::new();
    for (day, own) in days {
        let totals = factors.price(cluster, &own)?;
        let mut energy = SlotEnergy::default();
        own.values().for_each(|&part| energy += part);
        // A query's emissions are not by slot, so the run's are shared as its slots' are.
        let share = match whole.headline_emissions().filter(|&all| all > 0.0) {
            Some(all) => totals.headline_emissions().map(|part| part / all),
            None => (day == date(end)).then_some(1.0),
        };
        let cost = totals.cost();
        let allocated = |name| {
            let time = unit.metric("total_time_seconds", name).filter(|_| day == date(end));
            time.map_or(0, |seconds| (seconds * 1e3).round() as Millis)
        };
        usage.push((
            day,
            DayUsage {
                currency: cost
                    .map(|(_, currency)| currency.to_owned())
                    .or(unit.currency.clone())
                    .unwrap_or_default(),
                ended: day == date(end),
                host: has_host.then_some(energy.host),
                gpu: has_gpu.then_some(energy.gpu),
                overhead: (has_host || has_gpu).then(|| millijoules(totals.kwh()) - energy.total()),
                emissions_micrograms: unit
                    .emissions_gms
                    .zip(share)
                    .map(|(grams, share)| millionths(grams * share)),
                cost_millionths: cost.map(|(cost, _)| millionths(cost)),
                market_based_micrograms: totals.grams(Kind::MarketCarbon).map(millionths),
                embodied_micrograms: embodied.get(&day).copied(),
                allocated_cpu: allocated("alloc_cputime"),
                allocated_gpu: allocated("alloc_gputime"),
            },
        ));
    }
    Ok(usage)
}
