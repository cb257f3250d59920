//! The working behind a run's figures.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::tz::TimeZone;
use rusqlite::Connection;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::node_series::{self, NodeSeries};
use crate::access::Viewer;
use crate::accounting::{Counter, Held, kilowatt_hours, seconds};
use crate::pricing::{Factor, Kind};
use crate::queries::Unit;
use crate::queries::job_ids::runs_of;
use crate::queries::runs::{Reader, Run, Slots};
use crate::queries::units::Builder;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Explanation {
    #[serde(flatten)]
    pub unit: Unit,
    pub suspended_seconds: f64,
    /// Empty unless it was resized.
    pub allocations: Vec<HeldWorking>,
    pub nodes: Vec<NodeWorking>,
    pub slots: Vec<SlotWorking>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct HeldWorking {
    pub seconds: f64,
    #[serde(flatten)]
    pub held: Held,
}

/// One series.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct NodeWorking {
    pub hostname: String,
    /// By meter.
    pub it_energy_kwh: BTreeMap<String, f64>,
    pub accounted_seconds: f64,
    pub scrape_gap_seconds: f64,
    pub is_final: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SlotWorking {
    pub start_ts: i64,
    pub host_it_kwh: f64,
    pub gpu_it_kwh: f64,
    /// With PUE.
    pub energy_kwh: f64,
    pub emissions_gms: Option<f64>,
    pub electricity_cost: Option<f64>,
    pub factors: Vec<Factor>,
}

/// Each run of a job, in order of start. `job` is its `uuid` or its `display_id`.
pub fn explain(
    db: &Connection,
    viewer: &Viewer,
    job: &str,
    cluster: Option<&str>,
    zone: &TimeZone,
) -> Result<Vec<Explanation>> {
    let _snapshot = db.unchecked_transaction()?;
    let (mut reader, mut builder) = (Reader::with_details(db)?, Builder::new(db, zone)?);
    let explain_run = |id| {
        let run = reader.one(id)?;
        let nodes = node_series::of_run(db, &run.record.details.job_id, id)?;
        working(&mut reader, &mut builder, &run, &nodes)
    };
    runs_of(db, viewer, job, cluster)?.into_iter().map(explain_run).collect()
}

pub(super) fn working(
    reader: &mut Reader,
    builder: &mut Builder,
    run: &Run,
    series: &[NodeSeries],
) -> Result<Explanation> {
    let (unit, mut slots) = (builder.unit(reader, run)?, Vec::new());
    let (record, own_intensity) =
        (&run.record, run.own_emissions.and_then(|own| own.grams_per_kwh));
    for (&slot, &energy) in &run.energy.slots {
        let totals = reader.factors.price(record.books.id, &Slots::from([(slot, energy)]))?;
        let energy_kwh = totals.kwh();
        let mut factors = reader.factors.of_slot(record.books.id, slot)?.to_vec();
        factors.retain(|factor| factor.kind != Kind::Carbon || own_intensity.is_none());
        slots.push(SlotWorking {
            start_ts: slot.start(),
            host_it_kwh: kilowatt_hours(energy.host),
            gpu_it_kwh: kilowatt_hours(energy.gpu),
            energy_kwh,
            emissions_gms: own_intensity
                .map(|grams| grams * energy_kwh)
                .or(totals.headline_emissions()),
            electricity_cost: totals.cost().map(|(cost, _)| cost),
            factors,
        });
    }
    let mut nodes = Vec::new();
    for NodeSeries { series, ledger, .. } in series {
        let energy = |(counter, energy)| match counter {
            Counter::Energy(source) => Some((source.name().to_owned(), kilowatt_hours(energy))),
            _ => None,
        };
        let accounted = series.counters.sum(|counter| matches!(counter, Counter::Accounted(_)));
        nodes.push(NodeWorking {
            hostname: ledger.hostname.clone(),
            it_energy_kwh: series.counters.iter().filter_map(energy).collect(),
            accounted_seconds: seconds(accounted.unwrap_or(0)),
            scrape_gap_seconds: seconds(series.gap),
            is_final: series.ended,
        });
    }
    nodes.sort_by(|a, b| a.hostname.cmp(&b.hostname));
    let parts =
        record.resizes.during(run.life, Held::default()).filter(|_| !record.resizes.is_empty());
    let allocations =
        parts.map(|(part, held)| HeldWorking { seconds: seconds(part.length()), held }).collect();
    let suspended_seconds = seconds(record.suspended);
    Ok(Explanation { unit, suspended_seconds, allocations, nodes, slots })
}
