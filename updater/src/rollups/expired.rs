//! The sums of the runs that retention deletes. Rollups that are made again start from them.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde_json::Value;

use super::addition::Addition;
use super::measures::{MONEY, Measure, Measures};
use super::profile::Profile;
use super::sums::{Energy, Key, Total};
use crate::accounting::{Millis, Slot, Window};
use crate::enhancers::CUSTOM_PREFIX;
use crate::queries::profiles::{Chosen, Profiles};
use crate::store::factors::PRICED_AT_MOST;
use crate::store::rollups::{self, Layer};
use crate::store::{Select, Writer};

/// Call it in the transaction that deletes `runs`, before it does.
pub fn keep_expired(writer: &Writer, zone: &TimeZone, now: Millis, runs: &[i64]) -> Result<()> {
    let db = writer.connection();
    let open = rollups::open_among(db, runs)?;
    let mut profiles = Profiles::new(db)?.with_custom_columns();
    let mut addition = Addition::new(writer, zone, now);
    let keep = |run: &Profile, _: &_| {
        let layer = |is_expired| Layer { cluster: run.cluster, is_expired };
        let period =
            Window { start: run.life.end - PRICED_AT_MOST, ..Window::EVER }.in_whole_slots();
        if open.binary_search(&run.id).is_ok() {
            addition.add_run(run, layer(false), run.key, period)?;
        }
        let key = Key { custom: kept_columns(writer, &run.custom)?, ..run.key };
        addition.add_run(run, layer(true), key, period)
    };
    profiles.each(Chosen::Listed(runs), Window::EVER, |_| true, keep)?;
    addition.store()?;
    profiles.measures().store(writer)
}

/// Sums by a measured number, or by a text that each run has its own of, would be a row a run.
fn kept_columns(writer: &Writer, custom: &BTreeMap<String, Value>) -> Result<u32> {
    if custom.is_empty() {
        return Ok(0);
    }
    let mut kept = BTreeMap::new();
    for (name, value) in custom {
        let is_label = !value.is_number() || (value.is_i64() && name.starts_with(CUSTOM_PREFIX));
        let is_kept = is_label && writer.keeps_value(name, &value.to_string())?;
        kept.insert(name, is_kept.then_some(value));
    }
    Ok(writer.stored_name(&serde_json::to_string(&kept)?)?.try_into()?)
}

/// Takes in what retention deleted before there were rollups. Each day's sums count at its noon.
pub fn adopt_expired_usage(writer: &Writer, zone: &TimeZone, now: Millis) -> Result<()> {
    if !writer.claim_expired_usage()? {
        return Ok(());
    }
    let mut measures = Measures::load(writer.connection())?;
    let mut addition = Addition::new(writer, zone, now);
    let sql = "SELECT cluster, day, project, user, partition, currency, cost_millionths,
            runs, elapsed_ms, allocated_cpu_ms, allocated_cpu_ms, allocated_gpu_ms, allocated_gpu_ms,
            host_mj + overhead_mj * coalesce(1.0 * host_mj / (host_mj + coalesce(gpu_mj, 0)), 0),
            gpu_mj + overhead_mj * coalesce(1.0 * gpu_mj / (gpu_mj + coalesce(host_mj, 0)), 0),
            overhead_mj, emissions_micrograms, market_based_micrograms, embodied_micrograms
        FROM expired_usage";
    writer.connection().each(sql, [], |row| {
        use Total::*;
        let noon = row.get::<_, String>(1)?.parse::<Date>()?.at(12, 0, 0, 0);
        let noon = Slot::containing(zone.to_timestamp(noon)?.as_millisecond()).start();
        let (project, user, partition) = (row.get(2)?, row.get(3)?, row.get(4)?);
        let has_energy = row.get::<_, Option<i64>>(15)?.is_some();
        let energy = if has_energy { Energy::Known } else { Energy::Unknown };
        let key = Key { owner: user, user, project, partition, energy, ..Key::default() };
        for is_expired in [false, true] {
            let (sums, _) = addition.at(Layer { cluster: row.get(0)?, is_expired }, noon, key)?;
            let times = [Began, Time, CpuTime, CpuUnwatched, GpuTime, GpuUnwatched];
            let figures = [Host, Gpu, Overhead, Micrograms, MarketMicrograms, EmbodiedMicrograms];
            for (column, total) in (7..).zip(times.into_iter().chain(figures)) {
                row.get::<usize, Option<f64>>(column)?.inspect(|&amount| sums.add(total, amount));
            }
            if let Some(millionths) = row.get::<_, Option<f64>>(6)? {
                let currency = measures.id(Measure::Electricity(row.get(5)?));
                sums.measure(currency, millionths * (MONEY / 1e6));
            }
        }
        Ok(())
    })?;
    addition.store()?;
    measures.store(writer)
}
