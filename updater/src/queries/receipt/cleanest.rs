//! What a run would have emitted at the best time of its day.

use anyhow::Result;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::accounting::{DAY, Millis, Slot, timestamp};
use crate::queries::Explanation;
use crate::queries::runs::Factors;
use crate::store::factors::{Kind, Status};

/// The same run, moved by whole slots to where it emits least within the day that it started on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Cleanest {
    pub start_ts: i64,
    pub end_ts: i64,
    pub emissions_gms: f64,
    /// 0 if it ran at the best time.
    pub saving_gms: f64,
}

/// `None` unless the run fits into its day, and that day's final intensities differ.
pub(super) fn of(
    factors: &mut Factors,
    cluster: i64,
    run: &Explanation,
    zone: &TimeZone,
    now: Millis,
) -> Result<Option<Cleanest>> {
    let unit = &run.unit;
    let (Some(provider), Some(emitted), Some(first)) =
        (&unit.footprint.emissions_provider, unit.emissions_gms, run.slots.first())
    else {
        return Ok(None);
    };
    let first = Slot::containing(first.start_ts);
    let midnight = timestamp(unit.started_at_ts).to_zoned_datetime(zone.clone()).start_of_day()?;
    let [start, end] = [&midnight, &midnight.tomorrow()?].map(|it| it.timestamp().as_millisecond());
    if unit.counted_until - unit.started_at_ts > DAY {
        return Ok(None);
    }
    let day = Slot::containing(start).0..Slot::containing(end.min(now + Slot::LENGTH)).0;
    let mut intensities = Vec::new();
    for slot in day.clone() {
        let mut factors = factors.of_slot(cluster, Slot(slot))?.iter();
        let own = factors.find(|of| of.kind == Kind::Carbon && of.provider == *provider);
        intensities.push(own.filter(|of| of.status == Status::Final).map(|of| of.value));
    }
    let place = |start: Millis| usize::try_from(Slot::containing(start).0 - first.0).unwrap_or(0);
    let shape: Vec<_> = run.slots.iter().map(|it| (place(it.start_ts), it.energy_kwh)).collect();
    let Some((best, grams)) = best_start(&shape, &intensities) else { return Ok(None) };
    let is_better = grams < emitted * (1.0 - 1e-9);
    let shift = if is_better { (day.start + best as i64 - first.0) * Slot::LENGTH } else { 0 };
    let emissions_gms = if is_better { grams } else { emitted };
    Ok(Some(Cleanest {
        start_ts: unit.started_at_ts + shift,
        end_ts: unit.counted_until + shift,
        emissions_gms,
        saving_gms: emitted - emissions_gms,
    }))
}

/// The earliest place in `intensities` from which `shape`, kilowatt-hours by slot, emits least.
pub(super) fn best_start(
    shape: &[(usize, f64)],
    intensities: &[Option<f64>],
) -> Option<(usize, f64)> {
    let mut known = intensities.iter().flatten();
    let first = known.next()?;
    known.find(|other| *other != first)?;
    let grams = |start: usize| -> Option<f64> {
        shape.iter().map(|(place, kwh)| Some(kwh * (*intensities.get(start + place)?)?)).sum()
    };
    let starts = (0..intensities.len()).filter_map(|start| Some((start, grams(start)?)));
    starts.min_by(|a, b| a.1.total_cmp(&b.1))
}
