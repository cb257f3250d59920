//! Runs as the API shows them.

mod charges;
mod enhanced;
mod footprint;
mod metrics;
mod per;
mod selection;
mod shown;
mod unit;

use std::collections::hash_map::Entry;
use std::fmt::Write;

use anyhow::{Result, ensure};
use jiff::tz::TimeZone;
use joulebook_common::hostlist::Hostlist;
use rusqlite::Connection;

pub use self::charges::{Charge, Reason};
pub use self::enhanced::Enhancement;
pub(super) use self::enhanced::Enhancements;
pub use self::metrics::{MetricMap, Metrics};
pub use self::per::Per;
pub use self::selection::{Column, Condition, Groups, Sums, selects};
pub use self::shown::Billed;
pub use self::unit::{Allocation, Unit};
use self::unit::{NodePattern, Tags};
use super::runs::{MeanHeld, RESOURCES, Reader, Run, Which};
use crate::accounting::{DAY, Millis, SECOND, kilowatt_hours, seconds, timestamp};
use crate::pricing::Kind;
use crate::rollups::Map;
use crate::sampling::Field;
use crate::store::{factors, tariffs};
use crate::tariffs::{self as charged, Schedule};

/// Gives the runs in these rows of the database, whoever's they are.
pub fn units_by_row(
    db: &Connection,
    rows: impl IntoIterator<Item = i64>,
    mut take: impl FnMut(Unit),
) -> Result<()> {
    each(db, &Vec::from_iter(rows), &TimeZone::UTC, |unit| {
        take(unit);
        Ok(())
    })
}

/// Gives each run that was alive in `period`, in order of start.
#[cfg(test)]
pub fn units(
    db: &Connection,
    viewer: &crate::access::Viewer,
    period: crate::accounting::Window,
    zone: &TimeZone,
    take: impl FnMut(Unit) -> Result<()>,
) -> Result<()> {
    let sql = format!(
        "SELECT id FROM enhanced_runs WHERE coalesce(ended, ?1) >= ?1 AND started <= ?2 AND {}
         ORDER BY started, (SELECT name FROM clusters WHERE id = cluster), length(job_id), job_id",
        viewer.runs(db)?
    );
    let ids = crate::store::Select::all(db, &sql, [period.start, period.end], |row| row.get(0))?;
    each(db, &ids, zone, take)
}

/// Fails if one of the runs `ids` is gone. `db` should be in a transaction.
pub(super) fn each(
    db: &Connection,
    ids: &[i64],
    zone: &TimeZone,
    mut take: impl FnMut(Unit) -> Result<()>,
) -> Result<()> {
    let (mut builder, mut found) = (Builder::new(db, zone)?, 0);
    Reader::with_details(db)?.each(Which::Listed(ids), |reader, run| {
        found += 1;
        take(builder.unit(reader, &run)?)
    })?;
    ensure!(found == ids.len(), "a run is gone");
    Ok(())
}

/// Keeps what many units share.
pub(super) struct Builder<'a> {
    zone: &'a TimeZone,
    enhancements: Enhancements,
    /// By cluster.
    tariffs: Map<i64, Schedule>,
    has_provisional: bool,
}

impl<'a> Builder<'a> {
    pub fn new(db: &Connection, zone: &'a TimeZone) -> Result<Self> {
        Ok(Self {
            zone,
            enhancements: Enhancements::new(db)?,
            tariffs: Map::default(),
            has_provisional: factors::any_provisional(db)?,
        })
    }

    pub fn unit(&mut self, reader: &mut Reader, run: &Run) -> Result<Unit> {
        let (db, cluster, slots) = (reader.db, run.record.books.id, &run.energy.slots);
        let mut unit = described(run, self.zone);
        unit.enhancement = self.enhancements.of_run(db, run.record.id)?;
        add_times(&mut unit, run);
        add_energy(&mut unit, reader, run)?;
        for (field, figures) in &run.samples {
            let values = figures.iter().map(|(name, figure)| (name.clone(), figure.value));
            unit.metrics.replace(field.name(), values);
        }
        unit.footprint.embodied_gms = reader.embodied_grams(run)?;
        if self.has_provisional
            && let Some((&first, &last)) = slots.keys().next().zip(slots.keys().next_back())
        {
            unit.footprint.provisional = factors::is_provisional(db, cluster, first..=last)?;
        }
        let schedule = match self.tariffs.entry(cluster) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(tariffs::schedule(db, cluster)?),
        };
        charges::add(&mut unit, run, schedule, &mut reader.factors)?;
        unit.per = Per::of_each_metric(&unit);
        Ok(unit)
    }
}

/// With all that needs no factor and no further query.
pub(super) fn described(run: &Run, zone: &TimeZone) -> Unit {
    let Run { record, held, energy, counted, .. } = run;
    let (details, field) = (&record.details, |field| record.subject.get(field).to_owned());
    let is_virtual = matches!(record.books.manager.as_str(), "openstack" | "k8s");
    let in_kwh = |&(source, amount): &(&str, _)| (source.to_owned(), kilowatt_hours(amount));
    Unit {
        uuid: details.job_id.clone(),
        display_id: details.display_id.clone(),
        cluster_id: record.books.name.clone(),
        resource_manager: record.books.manager.clone(),
        name: details.name.clone(),
        project: field(charged::Field::Account),
        groupname: details.group.clone(),
        username: details.user.clone(),
        state: field(charged::Field::State),
        created_at: details.submitted.map(|time| local_time(time, zone)),
        started_at: local_time(record.start, zone),
        ended_at: record.end.map_or_else(|| "Unknown".to_owned(), |time| local_time(time, zone)),
        created_at_ts: details.submitted,
        started_at_ts: record.start,
        ended_at_ts: record.end,
        counted_until: run.life.end,
        elapsed: clock_text(run.elapsed()),
        time_limit_seconds: details.time_limit_seconds,
        allocation: Allocation {
            nodes: held.nodes,
            cpus: held.cpus,
            vcpus: is_virtual.then(|| record.resizes.most_cores().unwrap_or(held.cpus.into())),
            mem: held.memory_bytes.unwrap_or(0),
            gpus: held.gpus,
            billing: details.billing.unwrap_or(0),
        },
        tags: Tags {
            uid: details.uid,
            gid: details.gid,
            partition: field(charged::Field::Partition),
            qos: field(charged::Field::Qos),
            exit_code: details.exit_code.clone(),
            nodelist: run.nodes().to_owned(),
            nodelistexp: NodePattern::Of(Hostlist::new(run.nodes())),
            workdir: details.workdir.clone(),
        },
        metrics: Metrics::with_room(),
        it_energy_kwh: energy.sources.iter().map(in_kwh).collect(),
        source: energy.source(),
        basis: energy.basis,
        imported: record.imported.is_some(),
        coverage: energy.coverage.any,
        measured_coverage: energy.coverage.measured,
        scrape_gap_seconds: (counted.gap > 0).then(|| seconds(counted.gap)),
        peak_memory_bytes: counted.peak_memory_bytes,
        settled: run.is_settled,
        runaway: run.is_runaway,
        ..Unit::default()
    }
}

/// What it held for how long, and how much of that it used.
fn add_times(unit: &mut Unit, run: &Run) {
    let MeanHeld { cpus, gpus, memory_bytes, .. } = run.mean_held;
    let mebibytes = if memory_bytes > 0.0 { memory_bytes / f64::from(1 << 20) } else { 1.0 };
    for (name, weight) in [
        ("walltime", 1.0),
        ("alloc_cputime", cpus),
        ("alloc_cpumemtime", mebibytes),
        ("alloc_gputime", gpus),
        ("alloc_gpumemtime", gpus.min(1.0)),
    ] {
        unit.metrics.add("total_time_seconds", name, weight * seconds(run.elapsed()));
    }
    for ((_, field), percent) in RESOURCES.into_iter().zip(run.used) {
        percent.inspect(|&percent| unit.metrics.add(field.name(), "global", percent));
    }
}

/// With its emissions and the cost of its electricity.
fn add_energy(unit: &mut Unit, reader: &mut Reader, run: &Run) -> Result<()> {
    if run.energy.is_known() {
        let totals = reader.factors.price(run.record.books.id, &run.energy.slots)?;
        for component in run.energy.known_components() {
            let [energy, emissions] =
                [Field::ENERGY, Field::EMISSIONS].map(|of| of[component as usize].name());
            unit.metrics.add(energy, "total", totals.energy(component));
            unit.metrics.replace(emissions, totals.emissions(component));
        }
        if let Some((cost, currency)) = totals.cost() {
            unit.metrics.add("total_cost", "electricity", cost);
            unit.currency = (!currency.is_empty()).then(|| currency.to_owned());
        }
        unit.emissions_gms = totals.headline_emissions();
        unit.footprint = (&totals).into();
        unit.factors = totals.into_factors();
    }
    if let Some(own) = run.own_emissions {
        // Whoever gave them chose the factors.
        unit.emissions_gms = Some(own.grams);
        (unit.footprint.emissions_provider, unit.footprint.mean_intensity_gms_per_kwh) =
            (None, None);
        unit.factors.retain(|factor| factor.kind != Kind::Carbon);
    }
    Ok(())
}

/// As CEEMS writes it.
pub(super) fn local_time(time: Millis, zone: &TimeZone) -> String {
    let mut text = String::with_capacity("2026-01-31T12:00:00+0100".len());
    _ = write!(text, "{}", timestamp(time).to_zoned_datetime(zone.clone()).strftime("%FT%T%z"));
    text
}

/// `[DAYS-]HH:MM:SS`, as `sacct` writes it.
pub fn clock_text(length: Millis) -> String {
    let whole = length / SECOND;
    let days = if length < DAY { String::new() } else { format!("{}-", length / DAY) };
    format!("{days}{:02}:{:02}:{:02}", whole / 3600 % 24, whole / 60 % 60, whole % 60)
}
