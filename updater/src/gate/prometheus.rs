//! Prometheus's HTTP API.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufReader};

use hyper::header::CONTENT_TYPE;
use hyper::{Method, StatusCode};
use promql_parser::parser::Expr;
use reqwest::blocking::Response;
use serde::Deserialize;
use serde_json::{Value, json};

use super::aliases::{ids_in, with_aliases};
use super::backends::{Backend, Pool, Turn};
use super::claim::Claims;
use super::confine::{Confiner, Moment, Over};
use super::filter::Filter;
use super::parameters::{Parameters, required};
use super::refusal::{Refusal, Result};
use super::reply::Reply;
use super::rewrite::rewrite;
use super::selector::{JOB_LABEL, Selector, cluster_in, parse, parse_bare, selectors_in};
use super::window::Times;
use super::{Asked, MAX_IDS, Plan};
use crate::accounting::{Millis, Window, seconds};

const MAX_MATCHES: usize = 20;
/// These only read, and cannot be confined to jobs.
const FOR_ADMINS: [&str; 8] = [
    "alerts",
    "format_query",
    "metadata",
    "query_exemplars",
    "rules",
    "status/buildinfo",
    "status/tsdb",
    "targets",
];

type Labels = BTreeMap<String, String>;
type Form = Vec<(&'static str, String)>;

#[derive(Clone, Debug, PartialEq)]
pub enum Route {
    Query,
    QueryRange,
    Series,
    Labels,
    Values(String),
    ForAdmins,
}

impl Route {
    /// Only the plain spelling is known, so the path can be sent on as it is.
    fn of(path: &str) -> Option<Self> {
        let is_name = |name: &&str| {
            !name.is_empty() && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_')
        };
        Some(match path.strip_prefix("/api/v1/")? {
            "query" => Self::Query,
            "query_range" => Self::QueryRange,
            "series" => Self::Series,
            "labels" => Self::Labels,
            rest if FOR_ADMINS.contains(&rest) => Self::ForAdmins,
            rest => {
                let name = rest.strip_prefix("label/")?.strip_suffix("/values").filter(is_name)?;
                Self::Values(name.to_owned())
            }
        })
    }
}

pub fn plan(asked: Asked) -> Result<Plan> {
    let route = Route::of(asked.uri.path())
        .filter(|route| asked.is_admin || *route != Route::ForAdmins)
        .filter(|_| [Method::GET, Method::POST].contains(&asked.method))
        .ok_or_else(|| Refusal::forbidden("the gate passes only queries and look-ups"))?;
    if !asked.body.is_empty() && asked.format != "application/x-www-form-urlencoded" {
        return Err(Refusal::bad("a request's body must be application/x-www-form-urlencoded"));
    }
    let parameters = Parameters::new(asked.uri.query().unwrap_or_default(), &asked.body);
    let cluster = cluster_in(parameters.all("query").chain(parameters.all("match[]")))?;
    let plan = match route {
        _ if asked.is_admin => unconfined(asked, route, parameters),
        Route::Query | Route::QueryRange => query(&asked, route, &parameters)?,
        _ => look_up(&asked, route, &parameters)?,
    };
    Ok(Plan { cluster, ..plan })
}

fn unconfined(asked: Asked, route: Route, Parameters(mut parameters): Parameters) -> Plan {
    let is_query = |name: &str| ["query", "match[]"].contains(&name);
    let queries = parameters.iter().filter(|(name, _)| is_query(name));
    let ids = Vec::from_iter(queries.flat_map(|(_, query)| ids_in(query)).take(MAX_IDS));
    Plan::new(ids, move |pool, claims| {
        for (_, query) in parameters.iter_mut().filter(|(name, _)| is_query(name)) {
            *query = with_aliases(query, claims);
        }
        let path = asked.uri.path();
        let sent = pool.send(|client| match route {
            Route::Values(_) | Route::ForAdmins => client.get(path).query(&parameters),
            _ => client.post(path).form(&parameters),
        })?;
        Ok(pass_on(sent, route, true))
    })
}

/// Parameters that are not named here are dropped: some engines' own ones widen what is read.
fn query(asked: &Asked, route: Route, parameters: &Parameters) -> Result<Plan> {
    let expr: Expr = parse(required("query", parameters.one("query")?)?)?;
    let (times, mut form) = if route == Route::Query {
        let time = parameters.time("time")?.unwrap_or(asked.now);
        (Times::at(time), Form::new())
    } else {
        let first = required("start", parameters.time("start")?)?;
        let last = required("end", parameters.time("end")?)?;
        let step = required("step", parameters.duration("step")?)?;
        let form = [("start", moment(first)), ("end", moment(last)), ("step", format!("{step}ms"))];
        (Times { first, last, step: Some(step) }, form.into())
    };
    form.extend(parameters.duration("timeout")?.map(|time| ("timeout", format!("{time}ms"))));
    form.extend(parameters.count("limit")?.map(|limit| ("limit", limit.to_string())));
    let selectors = selectors_in(&expr).into_iter().map(|it| Selector::new(it, JOB_LABEL));
    let ids = selectors.collect::<Result<Vec<_>>>()?.into_iter().flat_map(|it| it.ids);
    let (path, shared_metrics) = (asked.uri.path().to_owned(), asked.shared_metrics.clone());
    Ok(Plan::new(ids, move |pool, claims| {
        let rewritten = rewrite(&expr, times, Confiner::new(claims, &shared_metrics))?;
        if route == Route::Query {
            form.push(("time", moment(rewritten.only_at.unwrap_or(times.last))));
        } else if rewritten.only_at.is_some() {
            return Err(Refusal::bad("a range query cannot give a range vector"));
        }
        // With its cache, VictoriaMetrics moves the steps.
        form.extend([("query", rewritten.query), ("nocache", "1".to_owned())]);
        let (reply, turn) = pool.attempt(|backend| match &rewritten.strays {
            Some(strays) if would_read(backend, strays)? => Ok(None),
            _ => backend.send(&|client| client.post(&path).form(&form)).map(Some),
        })?;
        let reply = reply.ok_or_else(|| {
            Refusal::forbidden(
                "this engine's `rate`, `increase` and their like could read a sample of another \
                 job with this id: use them on the joulebook_unit_* counters",
            )
        })?;
        Ok(pass_on((reply, turn), route, false))
    }))
}

/// Whether the engine reads beyond a range, and does not deny having `strays` there.
fn would_read(backend: &Backend, strays: &str) -> anyhow::Result<bool> {
    if backend.has_strict_ranges()? {
        return Ok(false);
    }
    let form = [("query", strays), ("nocache", "1"), ("deny_partial_response", "1")];
    let reply = backend.send(&|client| client.post("api/v1/query").form(&form))?;
    Ok(!read_series(reply).is_ok_and(|found| found.data.result.is_empty()))
}

/// An engine's own look-ups heed time only by the block, so these are answered from queries.
fn look_up(asked: &Asked, route: Route, parameters: &Parameters) -> Result<Plan> {
    let texts: Vec<_> = parameters.all("match[]").collect();
    if texts.is_empty() {
        return Err(Refusal::forbidden(r#"list your jobs, as in match[]={uuid="1"}"#));
    } else if texts.len() > MAX_MATCHES {
        return Err(Refusal::bad(format!("a look-up can have {MAX_MATCHES} `match[]`")));
    }
    let selectors = texts.into_iter().map(|text| Selector::new(&parse_bare(text)?, JOB_LABEL));
    let selectors = selectors.collect::<Result<Vec<_>>>()?;
    let start = parameters.time("start")?.unwrap_or(0);
    let window = Window { start, end: parameters.time("end")?.unwrap_or(asked.now) };
    let limit = parameters.count("limit")?.filter(|&limit| limit > 0).unwrap_or(usize::MAX);
    let ids: Vec<_> = selectors.iter().flat_map(|selector| selector.ids.clone()).collect();
    let shared_metrics = asked.shared_metrics.clone();
    Ok(Plan::new(ids, move |pool: &Pool, claims: &Claims| {
        let mut confiner = Confiner::new(claims, &shared_metrics);
        let over = Over { function: "last_over_time", ..Over::default() };
        let (length, end) = (window.length().max(1), Moment::At(window.end));
        let queries = selectors.iter().map(|selector| confiner.over(&over, selector, length, end));
        let (mut series, mut warnings) = (BTreeSet::new(), BTreeSet::new());
        for query in queries.collect::<Result<Vec<_>>>()? {
            let form: Form = vec![("query", query), ("time", moment(window.end))];
            let (reply, turn) = pool.send(|client| client.post("api/v1/query").form(&form))?;
            if !reply.status().is_success() {
                return Ok(pass_on((reply, turn), route, false));
            }
            let found = read_series(reply)?;
            warnings.extend(found.warnings);
            for Series { mut metric } in found.data.result {
                metric.retain(|label, _| !turn.0.filter_labels.contains(label));
                series.insert(metric);
            }
        }
        let mut items = items(&route, series);
        if items.len() > limit {
            items.truncate(limit);
            warnings.insert("results truncated due to limit".to_owned());
        }
        let mut answer = json!({"status": "success", "data": items});
        if !warnings.is_empty() {
            answer["warnings"] = json!(warnings);
        }
        Ok(Reply::json(move |out| Ok(serde_json::to_writer(out, &answer)?)))
    }))
}

#[derive(Deserialize)]
struct Found {
    data: Vector,
    #[serde(default)]
    warnings: Vec<String>,
}

#[derive(Deserialize)]
struct Vector {
    result: Vec<Series>,
}

#[derive(Deserialize)]
struct Series {
    metric: Labels,
}

fn read_series(reply: Response) -> Result<Found> {
    serde_json::from_reader(BufReader::new(reply))
        .map_err(|_| Refusal::new(StatusCode::BAD_GATEWAY, "the backend's reply cannot be read"))
}

fn items(route: &Route, series: BTreeSet<Labels>) -> Vec<Value> {
    let texts: BTreeSet<_> = match route {
        Route::Labels => series.into_iter().flat_map(Labels::into_keys).collect(),
        Route::Values(label) => series.into_iter().filter_map(|mut it| it.remove(label)).collect(),
        _ => return series.into_iter().map(Value::from_iter).collect(),
    };
    texts.into_iter().map(Value::String).collect()
}

fn pass_on((reply, turn): (Response, Turn), route: Route, is_admin: bool) -> Reply {
    Reply::of(reply, move |mut reply, out| {
        // The whole turn is held until the reply has been passed on.
        let turn = &turn;
        let labels = turn.0.filter_labels.as_slice();
        let format = reply.headers().get(CONTENT_TYPE);
        let is_json = format.is_some_and(|it| it.as_bytes().starts_with(b"application/json"));
        if !is_json || route == Route::ForAdmins || (is_admin && labels.is_empty()) {
            return io::copy(&mut reply, out).map(drop);
        }
        Filter { route: &route, labels, keeps_infos: is_admin }.copy(reply, out)
    })
}

fn moment(time: Millis) -> String {
    format!("{:.3}", seconds(time))
}
