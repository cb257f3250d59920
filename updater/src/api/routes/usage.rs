//! Usage and stats.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use rusqlite::Connection;

use crate::accounting::{DAY, Millis, SECOND, Slot, Window};
use crate::api::call::{CLUSTER, Call, FROM, PROJECT, TO, USER};
use crate::api::reply::Reply;
use crate::api::route::{Handler, Kind, Parameter, Route};
use crate::queries::BadRequest;
use crate::queries::run_sums::{self, Stats, Usage, UsageQuestion};

const SINCE: Parameter =
    Parameter { description: "In Unix seconds. The default is a day ago.", ..FROM };
const UNTIL: Parameter = Parameter { description: "In Unix seconds. The default is now.", ..TO };
const OF_USER: Parameter = Parameter { description: "Only these users' projects.", ..USER };
const GROUP_BY: Parameter =
    Parameter::new("groupby", Kind::List, "`groupname` splits the rows further.");

/// The fields that every row has, and the only ones that it can be grouped by.
const KEPT: &[&str] =
    &["cluster_id", "resource_manager", "num_units", "project", "groupname", "username"];
const EVER: Window = Window { start: 0, end: Millis::MAX / 2 };

pub fn routes() -> Vec<Route> {
    let usage = |path, summary, more: &[Parameter], handler: Handler| {
        Route::new::<Usage>(path, summary, &[&[CLUSTER, PROJECT], more].concat(), handler)
            .keeping(KEPT)
    };
    vec![
        usage(
            "/usage/current",
            "What the caller's projects used in the period.",
            &[SINCE, UNTIL, GROUP_BY],
            current,
        ),
        usage(
            "/usage/current/admin",
            "What was used in the period.",
            &[OF_USER, SINCE, UNTIL, GROUP_BY],
            current,
        ),
        usage("/usage/global", "What the caller's projects ever used.", &[], global),
        usage("/usage/global/admin", "What was ever used.", &[OF_USER], global),
        Route::new::<Stats>(
            "/stats/current/admin",
            "Counts of the runs that ended in the period or still run.",
            &[CLUSTER, FROM, TO],
            |call, db| {
                stats(call, db, call.period().map(|it| Window { end: it.end + SECOND - 1, ..it })?)
            },
        ),
        Route::new::<Stats>(
            "/stats/global/admin",
            "Counts of all runs.",
            &[CLUSTER],
            |call, db| stats(call, db, EVER),
        ),
    ]
}

fn current(call: &Call, db: &Connection) -> Result<Reply> {
    let now = Timestamp::now().as_millisecond();
    let [start, end] = [(SINCE, now - DAY), (UNTIL, now)]
        .map(|(bound, default)| call.integer(bound).map_or(default, |time| time * SECOND));
    call.allow(Window { start, end })?;
    let period =
        Window { start: Slot::containing(start).start(), end: Slot::containing(end - 1).end() };
    Ok(usage(call, db, period)?.note("from", period.start / SECOND).note("to", period.end / SECOND))
}

fn global(call: &Call, db: &Connection) -> Result<Reply> {
    usage(call, db, EVER)
}

fn usage(call: &Call, db: &Connection, period: Window) -> Result<Reply> {
    let groups = call.list(GROUP_BY);
    ensure!(
        groups.iter().all(|name| KEPT.contains(&name.as_str())),
        BadRequest("`groupby` can add `groupname` to cluster, user and project".into())
    );
    let [clusters, projects, users] = [CLUSTER, PROJECT, OF_USER].map(|it| call.list(it));
    let is_by_group = groups.iter().any(|name| name == "groupname");
    let question = UsageQuestion { period, clusters, projects, users, is_by_group };
    with_warning(db, period, Reply::rows(call, &run_sums::usage(db, &call.viewer, &question)?)?)
}

fn stats(call: &Call, db: &Connection, period: Window) -> Result<Reply> {
    let mut rows = run_sums::stats(db, &call.viewer, period)?;
    rows.retain(|row| !call.has(CLUSTER) || call.list(CLUSTER).contains(&row.cluster_id));
    with_warning(db, period, Reply::rows(call, &rows)?)
}

fn with_warning(db: &Connection, period: Window, reply: Reply) -> Result<Reply> {
    let is_short = run_sums::has_expired(db, period.start)?;
    Ok(if is_short { reply.note("lacks_expired_runs", true) } else { reply })
}
