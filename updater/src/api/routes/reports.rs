//! Usage over time and by group, the top consumers, and a cluster's energy and factors.

use anyhow::{Context, Result, ensure};
use jiff::tz::TimeZone;
use rusqlite::Connection;
use serde::Serialize;
use strum::VariantNames;

use crate::accounting::{SECOND, Window};
use crate::api::call::{
    CLUSTER, Call, FORMAT, FROM, PARTITION, PROJECT, SCOPE, STATE, TIMEZONE, TO, USER,
};
use crate::api::encode::Encoding;
use crate::api::reply::Reply;
use crate::api::route::{Handler, Kind, Parameter, Route};
use crate::queries::BadRequest;
use crate::queries::usage::{
    self, By, EnergyRow, FactorRow, Question, Rank, Report, Row, Step, Timeline,
};
use crate::statements::Calendar;

const DEFAULT_LIMIT: i64 = 10;
/// Each row holds a text for each.
const MAX_COLUMNS: usize = 12;

const WHERE: Parameter =
    Parameter::new("where", Kind::Few, "`COLUMN=VALUE`, such as `Cust_app=vasp`.");
const MONTH: Parameter = Parameter::new(
    "month",
    Kind::Text,
    "Such as `2026-01`, in place of `from` and `to`: the month that statements are of.",
);
const OWN: Parameter = Parameter::new("own", Kind::Flag, "Only the caller's own runs.");
const STEP: Parameter = Parameter::new(
    "step",
    Kind::Choice(&["hour", "day", "month", "auto"]),
    "A row for each. `auto` is hours up to 14 days, days up to two years, and else months.",
);
const GROUP_BY: Parameter = Parameter::new(
    "groupby",
    Kind::List,
    "Any of `cluster`, `project`, `user`, `group`, `partition`, `state`, `job`, `Cust_NAME` and `custom.NAME`.",
);
const PER: Parameter = Parameter::new(
    "per",
    Kind::Text,
    "A custom metric, such as `images`: only the runs that have it, with the figures for one of it.",
);
const OF: Parameter = Parameter::new(
    "of",
    Kind::Choice(&["users", "projects", "jobs"]),
    "What is ranked. The default is `users`, and for waste `jobs`.",
);
const RANK: Parameter = Parameter::new(
    "by",
    Kind::Choice(Rank::VARIANTS),
    "The default is `energy`. `cost` is of electricity, and `charge` by the tariff.",
);
const LIMIT: Parameter = Parameter::new("limit", Kind::Integer(1, 10_000), "The default is 10.");

const FILTERS: &[Parameter] =
    &[CLUSTER, PROJECT, USER, PARTITION, STATE, WHERE, OWN, FROM, TO, MONTH];
const TIMELINE: &[Parameter] = &[CLUSTER, FROM, TO, TIMEZONE, STEP];

pub fn routes() -> Vec<Route> {
    let pair = |[own, all]: [&'static str; 2], summary, more: &[Parameter], handler: Handler| {
        [
            Route::new::<Row>(own, summary, &[FILTERS, more, &[SCOPE]].concat(), handler),
            Route::new::<Row>(all, summary, &[FILTERS, more].concat(), handler),
        ]
    };
    let pairs = [
        pair(
            ["/usage", "/usage/admin"],
            "What was used in the period, over time and by group.",
            &[TIMEZONE, STEP, GROUP_BY, PER],
            over_time,
        ),
        pair(
            ["/top", "/top/admin"],
            "The users, projects or jobs that used the most in the period.",
            &[OF, RANK, LIMIT],
            |call, db| {
                ranking(call, db, "users", call.text(RANK).map_or(Ok(Rank::Energy), str::parse)?)
            },
        ),
        pair(
            ["/waste", "/waste/admin"],
            "The jobs, users or projects whose idle cores and GPUs held the most energy.",
            &[OF, LIMIT],
            |call, db| ranking(call, db, "jobs", Rank::Waste),
        ),
    ];
    let timelines = [
        Route::new::<EnergyRow>(
            "/energy/admin",
            "A cluster's energy for jobs, idle and system, with its emissions and cost.",
            TIMELINE,
            |call, db| bounded(call, usage::energy(db, &call.viewer, &timeline(call, None)?)?),
        ),
        Route::new::<FactorRow>(
            "/factors",
            "The grid's intensity and price, and the PUE, by hour unless `step` says otherwise.",
            TIMELINE,
            |call, db| bounded(call, usage::factors(db, &timeline(call, Some(Step::Hour))?)?),
        ),
    ];
    pairs.into_iter().flatten().chain(timelines).collect()
}

/// The rows, with the bounds that were used.
pub fn bounded<T: Serialize>(call: &Call, (period, rows): (Window, Vec<T>)) -> Result<Reply> {
    Ok(with_bounds(Reply::rows(call, &rows)?, period))
}

fn with_bounds(reply: Reply, period: Window) -> Reply {
    reply.note("from", period.start / SECOND).note("to", period.end / SECOND)
}

fn over_time(call: &Call, db: &Connection) -> Result<Reply> {
    let mut question = question(call)?;
    question.step = step(call, question.period)?;
    question.per = call.text(PER).map(str::to_owned);
    for name in call.list(GROUP_BY).iter().flat_map(|names| names.split(',')) {
        if name.trim().eq_ignore_ascii_case("job") {
            question.is_by_run = true;
            continue;
        }
        let by = column(GROUP_BY, name)?;
        question.by.extend((!question.by.contains(&by)).then_some(by));
        ensure!(
            question.by.len() <= MAX_COLUMNS,
            BadRequest(format!("`groupby` can name {MAX_COLUMNS} columns"))
        );
    }
    if call.text(FORMAT) == Some("csv") {
        // Its columns are those that any row has.
        return reply(call, &usage::usage(db, &call.viewer, &question)?);
    }
    let (encoding, warnings) = Encoding::of(call, || Ok(Vec::new()))?;
    let (mut count, mut written) = (0, Vec::new());
    let report = usage::each_row(db, &call.viewer, &question, |row| {
        count += 1;
        encoding.write(&row, &mut written)
    })?;
    Ok(with_notes(Reply::begin(encoding, warnings, count, written), &report))
}

fn ranking(call: &Call, db: &Connection, usual: &str, rank: Rank) -> Result<Reply> {
    let (question, limit) =
        (question(call)?, call.integer(LIMIT).unwrap_or(DEFAULT_LIMIT).try_into()?);
    let of = |by| {
        usage::top(db, &call.viewer, &Question { by: vec![by], ..question.clone() }, rank, limit)
    };
    let report = match call.text(OF).unwrap_or(usual) {
        "users" => of(By::User)?,
        "projects" => of(By::Project)?,
        _ => usage::top_jobs(db, &call.viewer, &question, rank, limit)?,
    };
    Ok(reply(call, &report)?.note("left_out", report.left_out))
}

fn reply(call: &Call, report: &Report) -> Result<Reply> {
    Ok(with_notes(Reply::rows(call, &report.rows)?, report))
}

fn with_notes(reply: Reply, report: &Report) -> Reply {
    let flags = [
        ("of_visible_runs", report.is_of_visible_runs),
        ("lacks_expired_runs", report.lacks_expired_runs),
    ];
    let reply = with_bounds(reply, report.period);
    flags.into_iter().filter(|flag| flag.1).fold(reply, |reply, (name, _)| reply.note(name, true))
}

fn question(call: &Call) -> Result<Question> {
    let mut question = match call.month(MONTH)? {
        None => Question::new(call.period()?, call.zone()?),
        Some(month) => {
            ensure!(
                !call.has(FROM) && !call.has(TO),
                BadRequest("give `month`, or `from` and `to`".into())
            );
            let calendar = Calendar { zone: billing_zone(call)?, closed: Vec::new() };
            Question::new(call.allow(calendar.period(month))?, calendar.zone)
        }
    };
    question.is_own_only = call.has(OWN);
    for (parameter, by) in [
        (CLUSTER, By::Cluster),
        (PROJECT, By::Project),
        (USER, By::User),
        (PARTITION, By::Partition),
        (STATE, By::State),
    ] {
        question.only.extend(call.list(parameter).iter().map(|value| (by.clone(), value.clone())));
    }
    for condition in call.list(WHERE) {
        let (name, value) =
            condition.split_once('=').context(BadRequest("`where` is COLUMN=VALUE".into()))?;
        question.only.push((column(WHERE, name)?, value.to_owned()));
    }
    Ok(question)
}

/// `timezone`, or else the one that the chosen clusters' sites share, or else the server's.
fn billing_zone(call: &Call) -> Result<TimeZone> {
    let clusters = call.api.config.clusters.iter();
    let chosen = clusters.filter(|it| !call.has(CLUSTER) || call.list(CLUSTER).contains(&it.id));
    let mut zones = Vec::from_iter(chosen.map(|cluster| &cluster.site.time_zone));
    zones.dedup();
    match zones[..] {
        [zone] if !call.has(TIMEZONE) => Ok(zone.clone()),
        _ => call.zone(),
    }
}

fn timeline(call: &Call, usual: Option<Step>) -> Result<Timeline> {
    let (period, clusters) = (call.period()?, call.list(CLUSTER).to_vec());
    Ok(Timeline { period, zone: call.zone()?, step: step(call, period)?.or(usual), clusters })
}

fn step(call: &Call, period: Window) -> Result<Option<Step>> {
    let parse = |name: &str| if name == "auto" { Ok(Step::fitting(period)) } else { name.parse() };
    Ok(call.text(STEP).map(parse).transpose()?)
}

fn column(parameter: Parameter, name: &str) -> Result<By, BadRequest> {
    name.parse().map_err(|cause| BadRequest(format!("`{}`: {cause}", parameter.name)))
}
