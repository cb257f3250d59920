//! One of CEEMS's units, as a run.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use joulebook_common::hostlist::Hostlist;
use serde_json::{Map, Value};

use super::database::{Figures, Record};
use crate::accounting::{DAY, Held, Millis, Resizes, Window};
use crate::sources::{Allocation, Run, amounts};

pub struct Unit {
    pub run: Run,
    pub life: Window,
    /// The time that its figures are of. It may have begun before CEEMS did.
    pub seen: Window,
    /// How much of that it was at work for.
    pub watched: Millis,
    pub is_machine: bool,
    pub figures: Figures,
}

impl Unit {
    /// `None` if it never started. `first_day` is the start of CEEMS's own history.
    pub fn read(record: Record, manager: &str, first_day: Option<Millis>) -> Result<Option<Self>> {
        let Some(start) = record.number("started_at_ts") else { return Ok(None) };
        let (allocated, tags) = (record.object("allocation")?, record.object("tags")?);
        let walltime = record
            .numbers("total_time_seconds")?
            .get("walltime")
            .map(|seconds| (seconds * 1e3) as Millis);
        let elapsed = amounts::duration(&record.text("elapsed")).map(|it| it.as_millis() as Millis);
        // Left open, one that ended before the books began would run for ever. If it is still
        // running, its scheduler's record takes this one's place.
        let last_seen = start.saturating_add(elapsed.or(walltime).unwrap_or(0));
        let mut life =
            Window { start, end: record.number("ended_at_ts").unwrap_or(last_seen).max(start) };
        ensure!(life.length() < 50 * 365 * DAY, "it lasts over 50 years");
        let time =
            |millis| Timestamp::from_millisecond(millis).context("a time is off the calendar");
        let tag = |name| tags.get(name).and_then(Value::as_str).unwrap_or_default().to_owned();
        let is_machine = manager == "openstack";
        let watched = walltime.unwrap_or(if is_machine { 0 } else { life.length() });
        let watched = watched.min(life.length());
        let suspended = if is_machine {
            // CEEMS counts no time while a machine is off, and nobody knows of that before CEEMS.
            life.start = first_day.unwrap_or(start).clamp(start, life.end - watched);
            life.length() - watched
        } else {
            elapsed.filter(|_| manager == "slurm").map_or(0, |it| (life.length() - it).max(0))
        };
        let seen = Window { start: life.start.max(life.end - watched - suspended), ..life };
        let allocation = held(&allocated, manager);
        let run = Run {
            id: record.text("uuid"),
            name: record.text("name"),
            user: record.text("username"),
            uid: whole(&tags, "uid"),
            group: record.text("groupname"),
            gid: whole(&tags, "gid"),
            project: record.text("project"),
            partition: tag(if is_machine { "az" } else { "partition" }),
            qos: tag("qos"),
            workdir: tag("workdir"),
            submit: record.number("created_at_ts").map(time).transpose()?,
            start: time(life.start)?,
            end: Some(time(life.end)?),
            suspended: Duration::from_millis(suspended.try_into().unwrap_or(0)),
            state: record.text("state"),
            exit_code: tag("exit_code"),
            nodes: Hostlist::new(tag("nodelist")),
            resizes: Resizes::throughout(Held {
                unheld_millicores: unheld_millicores(&allocated),
                ..Held::from(&allocation)
            }),
            allocation,
            ..Run::default()
        };
        Ok(Some(Self { run, life, seen, watched, is_machine, figures: record.figures()? }))
    }
}

fn held(allocation: &Map<String, Value>, manager: &str) -> Allocation {
    let memory_unit = if manager == "openstack" { 1 << 20 } else { 1 };
    let gpus = allocation.keys().filter(|name| name.ends_with("gpus") || name.ends_with("/gpu"));
    Allocation {
        nodes: whole(allocation, "nodes").unwrap_or(1),
        cpus: whole(allocation, "cpus").or(whole(allocation, "vcpus")).unwrap_or(0),
        memory_bytes: whole::<u64>(allocation, "mem")
            .filter(|&size| size > 0)
            .and_then(|size| size.checked_mul(memory_unit)),
        gpus: gpus.filter_map(|name| whole(allocation, name)).fold(0, u32::saturating_add),
        billing: whole(allocation, "billing"),
        ..Allocation::default()
    }
}

/// What a pod leaves of its last CPU.
fn unheld_millicores(allocation: &Map<String, Value>) -> u16 {
    let cpus = number(allocation, "vcpus").filter(|cpus| *cpus > 0.0);
    cpus.map_or(0, |cpus| (((cpus.ceil() - cpus) * 1e3).round() as u16).min(999))
}

fn number(object: &Map<String, Value>, name: &str) -> Option<f64> {
    let value = object.get(name)?;
    value.as_f64().or_else(|| value.as_str()?.parse().ok())
}

/// Rounded up.
fn whole<T: TryFrom<i64>>(object: &Map<String, Value>, name: &str) -> Option<T> {
    (number(object, name)?.ceil() as i64).try_into().ok()
}
