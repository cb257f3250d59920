//! Runs, which CEEMS calls units.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use rusqlite::Connection;
use strum::VariantNames;

use crate::access::Forbidden;
use crate::accounting::{SECOND, Window};
use crate::api::call::{
    CLUSTER, Call, FIELD, FROM, PARTITION, PROJECT, SCOPE, STATE, TIMEZONE, TO, USER,
};
use crate::api::columns::{JobColumn, Style};
use crate::api::encode::Encoding;
use crate::api::reply::{Part, Reply};
use crate::api::route::{Kind, Parameter, Route};
use crate::queries::{
    self, BadRequest, Filter, Listing, Nodes, Paging, Portion, Position, RecordFields, SortKey,
    Unit, When,
};
use crate::text::cell::write_csv;

/// Runs in one part of a reply. A reply with more is streamed.
const PART: usize = 256;
/// Where only some of their fields are written.
const PART_OF_FIELDS: usize = 1024;
const DEFAULT_PAGE: usize = 100;

const UUID: Parameter = Parameter::new("uuid", Kind::List, "Only these ids, whenever they ran.");
const JOB: Parameter = Parameter::new(
    "job",
    Kind::List,
    "As `uuid`, but also ids such as `10_3`, and all tasks of an array. A period that is given holds.",
);
const NAME: Parameter = Parameter::new("name", Kind::Few, "Only names that contain one of these.");
const QOS: Parameter = Parameter::new("qos", Kind::List, "Only these qualities of service.");
const GROUP: Parameter = Parameter::new("group", Kind::List, "Only these groups.");
const NODES: Parameter = Parameter::new(
    "nodes",
    Kind::Text,
    "Only runs on one of these, such as `node[01-04]`. Grid Engine's parallel jobs all count.",
);
const RUNNING: Parameter =
    Parameter::new("running", Kind::Flag, "Adds all runs that have not ended.");
const ALIVE: Parameter =
    Parameter::new("alive", Kind::Flag, "Every run that was alive in the period, as in `sacct`.");
const SORT: Parameter = Parameter::new(
    "sort",
    Kind::Choice(SortKey::VARIANTS),
    "The default is `uuid`, and for pages `ended_at` with the latest first.",
);
const ORDER: Parameter =
    Parameter::new("order", Kind::Choice(&["asc", "desc"]), "With `sort`, the default is `asc`.");
const LIMIT: Parameter = Parameter::new(
    "limit",
    Kind::Integer(1, 1_000_000),
    "The size of a page. Without it, all runs come.",
);
const CURSOR: Parameter =
    Parameter::new("cursor", Kind::Text, "The `next_cursor` of the page before.");

const COLUMN: Parameter = Parameter::new(
    "column",
    Kind::Few,
    "With `format=csv` and in place of `field`: a column of `joulebook jobs`, such as `energy`.",
);

const LISTING: &[Parameter] = &[
    CLUSTER, PROJECT, USER, UUID, JOB, PARTITION, STATE, NAME, QOS, GROUP, NODES, FROM, TO,
    RUNNING, ALIVE, TIMEZONE, SORT, ORDER, LIMIT, CURSOR, COLUMN,
];

/// CSV's, unless `field` says otherwise.
const COLUMNS: &str = "cluster_id uuid name username project tags.partition state started_at \
    ended_at total_time_seconds.walltime allocation.nodes allocation.cpus allocation.mem \
    allocation.gpus avg_cpu_usage.global avg_cpu_mem_usage.global avg_gpu_usage.global \
    total_cpu_energy_usage_kwh.total total_gpu_energy_usage_kwh.total emissions_gms \
    total_cost.electricity total_cost.tariff currency source basis coverage settled";

pub fn routes() -> Vec<Route> {
    let scoped = [LISTING, &[SCOPE]].concat();
    let routes = [
        Route::new::<Unit>("/units", "The caller's runs that ended in the period.", &scoped, list),
        Route::new::<Unit>(
            "/units/admin",
            "Anyone's runs that ended in the period.",
            LISTING,
            list,
        ),
        Route::new::<Unit>(
            "/units/verify",
            "Succeeds, with no rows, if the caller may see every run of these ids.",
            &[CLUSTER, UUID],
            verify,
        )
        .with_full_rights(),
    ];
    routes.map(|route| route.keeping(&["uuid"])).into()
}

fn list(call: &Call, db: &Connection) -> Result<Reply> {
    let (mut encoding, warnings) =
        Encoding::of(call, || Ok(COLUMNS.split(' ').map(Into::into).collect()))?;
    let columns = job_columns(call, &mut encoding)?;
    let (paging, zone) = (paging(call)?, call.zone()?);
    let filter = filter(call)?;
    let mut listing = Listing::new(db, &call.viewer, &filter, &paging)?;
    let (count, next) = (listing.left, listing.next.take());

    let (viewer, writer) = (call.viewer.clone(), encoding.clone());
    let recorded = RecordFields::of(encoding.names()).filter(|_| columns.is_empty());
    let style = Style { zone: zone.clone(), memory_unit: None };
    let part = if encoding.names().is_empty() { PART } else { PART_OF_FIELDS };
    let write = Arc::new(move |db: &Connection, runs: Portion| {
        let (mut out, with_figures) = (Vec::new(), !writer.is_within(Unit::RECORDED));
        match &recorded {
            Some(fields) => runs.read_fields(db, &viewer, &zone, fields, |place, cell| {
                writer.write_cell(place, cell, &mut out)
            })?,
            None if !columns.is_empty() => {
                let with_figures = columns.iter().any(JobColumn::needs_figures);
                runs.read(db, &viewer, &zone, with_figures, |unit| {
                    write_csv(columns.iter().map(|column| column.cell(&unit, &style)), &mut out);
                    Ok(())
                })?;
            }
            None => runs.read(db, &viewer, &zone, with_figures, |unit| {
                writer.write_unit(&unit, &mut out)
            })?,
        }
        anyhow::Ok(out)
    });
    let mut reply = Reply::begin(encoding, warnings, count, write(db, listing.take(part)?)?);
    if filter.lacks_expired_runs(db)? {
        reply = reply.note("lacks_expired_runs", true);
    }
    if let Some(next) = next {
        let cursor = serde_json::to_vec(&(order_name(&paging), next))?;
        reply = reply.note("next_cursor", URL_SAFE_NO_PAD.encode(cursor));
    }
    if listing.left == 0 {
        return Ok(reply);
    }
    Ok(reply.followed_by((0..listing.left.div_ceil(part)).map(move |_| -> Part {
        let (runs, write) = (listing.take(part), write.clone());
        Box::new(move |db| write(db, runs?))
    })))
}

/// Those that [`COLUMN`] names, which then head the reply.
fn job_columns(call: &Call, encoding: &mut Encoding) -> Result<Vec<JobColumn>> {
    let read =
        |name: &String| JobColumn::named(name, true).map_err(|why| BadRequest(why.to_string()));
    let all = call.list(COLUMN).iter().map(read).collect::<Result<Vec<_>, _>>()?;
    if !all.is_empty() {
        ensure!(
            matches!(encoding, Encoding::Csv { .. }) && !call.has(FIELD),
            BadRequest("`column` takes `format=csv`, and no `field`".into())
        );
        ensure!(JobColumn::are_distinct(&all), BadRequest("`column` names one twice".into()));
        *encoding = Encoding::Csv { columns: all.iter().map(|it| it.key().to_owned()).collect() };
    }
    Ok(all)
}

fn filter(call: &Call) -> Result<Filter> {
    let when = if call.has(UUID) || (call.has(JOB) && !call.has(FROM) && !call.has(TO)) {
        When::Ever
    } else {
        // The whole of the second `to` counts.
        let period = call.period().map(|it| Window { end: it.end + SECOND - 1, ..it })?;
        match (call.has(ALIVE), call.has(RUNNING)) {
            (true, _) => When::Alive(period),
            (false, true) => When::EndedOrRunning(period),
            (false, false) => When::Ended(period),
        }
    };
    let [clusters, projects, users, partitions, states, names, ids] =
        [CLUSTER, PROJECT, USER, PARTITION, STATE, NAME, UUID].map(|it| call.list(it).to_vec());
    let is_own_only = !call.is_for_all();
    let (ids, with_tasks) = ([&ids, call.list(JOB)].concat(), call.has(JOB));
    Ok(Filter {
        clusters,
        projects,
        users,
        partitions,
        qos: call.list(QOS).to_vec(),
        groups: call.list(GROUP).to_vec(),
        nodes: call.text(NODES).map(Nodes::of).transpose()?,
        states,
        names,
        ids,
        with_tasks,
        is_own_only,
        when,
    })
}

fn paging(call: &Call) -> Result<Paging> {
    let limit = call.integer(LIMIT).map(usize::try_from).transpose()?;
    let limit = limit.or(call.has(CURSOR).then_some(DEFAULT_PAGE));
    let (key, is_descending) = match call.text(SORT) {
        Some(name) => (name.parse()?, false),
        None if limit.is_some() => (SortKey::EndedAt, true),
        None => (SortKey::Uuid, false),
    };
    let is_descending = call.text(ORDER).map_or(is_descending, |order| order == "desc");
    let paging = Paging { key, is_descending, after: None, limit };
    let position = |cursor: &str| {
        let json = URL_SAFE_NO_PAD.decode(cursor).ok();
        let read = json.and_then(|json| serde_json::from_slice::<(String, Position)>(&json).ok());
        let position = read.filter(|(order, _)| *order == order_name(&paging)).map(|it| it.1);
        position.context(BadRequest("`cursor` is not from a page in this order".into()))
    };
    Ok(Paging { after: call.text(CURSOR).map(position).transpose()?, ..paging })
}

fn order_name(paging: &Paging) -> String {
    format!("{}{:?}", if paging.is_descending { "-" } else { "" }, paging.key)
}

/// An id that was reused passes only if all its runs do, since who asks cannot tell them apart.
fn verify(call: &Call, db: &Connection) -> Result<Reply> {
    ensure!(call.has(UUID), BadRequest("`uuid` is needed".into()));
    let is_visible =
        queries::sees_every_run(db, &call.viewer, call.list(CLUSTER), call.list(UUID))?;
    ensure!(is_visible, Forbidden("the caller may not see all of these runs"));
    Reply::rows::<Unit>(call, &[])
}
