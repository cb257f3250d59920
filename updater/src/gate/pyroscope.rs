//! Pyroscope's query API: unary Connect calls, in protobuf or JSON.
//!
//! A user's request is decoded, confined and encoded again. One with a field that is not known
//! here is refused, since that field might select profiles too.

use std::io;

use hyper::Method;
use hyper::header::CONTENT_TYPE;
use prost::Message;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::backends::Pool;
use super::claim::{Claim, Claims, Family, overlap};
use super::confine::unseen;
use super::refusal::{Refusal, Result};
use super::reply::Reply;
use super::selector::{Selector, equal, one_of, parse_bare};
use super::{Asked, Plan};
use crate::accounting::{Millis, Window};

const JOB_LABEL: &str = "service_name";
/// These only read.
const FOR_ADMINS: [&str; 8] = [
    "AnalyzeQuery",
    "Diff",
    "GetProfileStats",
    "ProfileTypes",
    "SelectHeatmap",
    "SelectMergeProfile",
    "SelectMergeSpanProfile",
    "Series",
];

#[derive(Clone, Copy)]
enum Encoding {
    Protobuf,
    Json,
}

impl Encoding {
    fn decode<T: Message + Default + DeserializeOwned>(self, bytes: &[u8]) -> Option<T> {
        match self {
            Self::Protobuf => T::decode(bytes).ok().filter(|it| it.encoded_len() == bytes.len()),
            Self::Json => serde_json::from_slice(bytes).ok(),
        }
    }

    fn encode<T: Message + Serialize>(self, message: &T) -> Vec<u8> {
        match self {
            Self::Protobuf => message.encode_to_vec(),
            Self::Json => serde_json::json!(message).to_string().into_bytes(),
        }
    }
}

/// The parts of a request that say which profiles it reads.
struct Scope<'a> {
    selectors: &'a mut [String],
    start: &'a mut Millis,
    end: &'a mut Millis,
    /// How long before `start` it reads. `None` for a look-up, which heeds time only by the block.
    lead: Option<Millis>,
}

trait Request: Message + Default + Serialize + DeserializeOwned + 'static {
    fn scope(&mut self) -> Scope<'_>;
}

#[derive(Message, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Stacktraces {
    #[prost(string, tag = "1")]
    #[serde(rename = "profileTypeID", alias = "profile_typeID")]
    profile_type: String,
    #[prost(string, tag = "2")]
    #[serde(alias = "label_selector")]
    label_selector: String,
    #[prost(int64, tag = "3")]
    #[serde(deserialize_with = "number")]
    start: i64,
    #[prost(int64, tag = "4")]
    #[serde(deserialize_with = "number")]
    end: i64,
    #[prost(int64, optional, tag = "5")]
    #[serde(alias = "max_nodes", deserialize_with = "number")]
    max_nodes: Option<i64>,
    #[prost(int32, tag = "6")]
    format: i32,
}

impl Request for Stacktraces {
    fn scope(&mut self) -> Scope<'_> {
        let selectors = std::slice::from_mut(&mut self.label_selector);
        Scope { selectors, start: &mut self.start, end: &mut self.end, lead: Some(0) }
    }
}

#[derive(Message, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct TimeSeries {
    #[prost(string, tag = "1")]
    #[serde(rename = "profileTypeID", alias = "profile_typeID")]
    profile_type: String,
    #[prost(string, tag = "2")]
    #[serde(alias = "label_selector")]
    label_selector: String,
    #[prost(int64, tag = "3")]
    #[serde(deserialize_with = "number")]
    start: i64,
    #[prost(int64, tag = "4")]
    #[serde(deserialize_with = "number")]
    end: i64,
    #[prost(string, repeated, tag = "5")]
    #[serde(alias = "group_by")]
    group_by: Vec<String>,
    /// In seconds.
    #[prost(double, tag = "6")]
    step: f64,
    #[prost(int32, optional, tag = "7")]
    aggregation: Option<i32>,
    #[prost(int64, optional, tag = "9")]
    #[serde(deserialize_with = "number")]
    limit: Option<i64>,
}

impl Request for TimeSeries {
    /// A point sums the step before it.
    fn scope(&mut self) -> Scope<'_> {
        let selectors = std::slice::from_mut(&mut self.label_selector);
        let lead = Some((self.step.abs() * 1e3).ceil() as Millis);
        Scope { selectors, start: &mut self.start, end: &mut self.end, lead }
    }
}

#[derive(Message, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct LabelNames {
    #[prost(string, repeated, tag = "1")]
    matchers: Vec<String>,
    #[prost(int64, tag = "2")]
    #[serde(deserialize_with = "number")]
    start: i64,
    #[prost(int64, tag = "3")]
    #[serde(deserialize_with = "number")]
    end: i64,
}

impl Request for LabelNames {
    fn scope(&mut self) -> Scope<'_> {
        let Self { matchers: selectors, start, end, .. } = self;
        Scope { selectors, start, end, lead: None }
    }
}

#[derive(Message, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct LabelValues {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, repeated, tag = "2")]
    matchers: Vec<String>,
    #[prost(int64, tag = "3")]
    #[serde(deserialize_with = "number")]
    start: i64,
    #[prost(int64, tag = "4")]
    #[serde(deserialize_with = "number")]
    end: i64,
}

impl Request for LabelValues {
    fn scope(&mut self) -> Scope<'_> {
        let Self { matchers: selectors, start, end, .. } = self;
        Scope { selectors, start, end, lead: None }
    }
}

/// The reply to either look-up.
#[derive(Message, Serialize, Deserialize)]
#[serde(default)]
struct Names {
    #[prost(string, repeated, tag = "1")]
    names: Vec<String>,
}

/// Protobuf's JSON writes 64-bit numbers as strings.
fn number<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    json: D,
) -> std::result::Result<T, D::Error> {
    match Value::deserialize(json)? {
        Value::String(text) => serde_json::from_str(&text),
        other => T::deserialize(other),
    }
    .map_err(Error::custom)
}

/// A request as it is sent on, but for its body.
struct Call {
    path: String,
    format: String,
    encoding: Encoding,
    /// For a look-up, the label whose values it wants. It is empty if it wants the names.
    label: Option<String>,
}

pub fn plan(asked: Asked) -> Result<Plan> {
    let shut = || Refusal::forbidden("the gate passes only queries and look-ups");
    let method = asked.uri.path().strip_prefix("/querier.v1.QuerierService/");
    let method = method.filter(|_| asked.method == Method::POST).ok_or_else(shut)?;
    let encoding = match asked.format.as_str() {
        "application/proto" => Encoding::Protobuf,
        "application/json" => Encoding::Json,
        _ => return Err(Refusal::bad("the body must be application/proto or application/json")),
    };
    let label = match method {
        "LabelNames" => Some(String::new()),
        "LabelValues" => Some(decode::<LabelValues>(encoding, &asked.body)?.name),
        _ => None,
    };
    let call = Call { path: asked.uri.path().to_owned(), format: asked.format, encoding, label };
    let confined: Option<fn(Call, &[u8]) -> _> = match method {
        "SelectMergeStacktraces" => Some(confined::<Stacktraces>),
        "SelectSeries" => Some(confined::<TimeSeries>),
        "LabelNames" => Some(confined::<LabelNames>),
        "LabelValues" => Some(confined::<LabelValues>),
        _ if FOR_ADMINS.contains(&method) => None,
        _ => return Err(shut()),
    };
    if asked.is_admin {
        return Ok(Plan::new([], move |pool, _| call.send(pool, asked.body.into())));
    }
    confined.ok_or_else(shut)?(call, &asked.body)
}

fn decode<T: Request>(encoding: Encoding, body: &[u8]) -> Result<T> {
    let unreadable = "the request is malformed, or has a field that the gate does not know";
    encoding.decode(body).ok_or_else(|| Refusal::bad(unreadable))
}

fn confined<T: Request>(call: Call, body: &[u8]) -> Result<Plan> {
    let mut request: T = decode(call.encoding, body)?;
    let unlisted = || Refusal::forbidden(r#"name one job, as in {service_name="1"}"#);
    let [text] = request.scope().selectors else { return Err(unlisted()) };
    let selector = Selector::new(&parse_bare(text).map_err(|_| unlisted())?, JOB_LABEL)?;
    let [id] = Vec::from_iter(selector.ids.clone()).try_into().map_err(|_| unlisted())?;
    Ok(Plan::new([id.clone()], move |pool: &Pool, claims: &Claims| {
        let mut scope = request.scope();
        let claim = claims.get(&id).ok_or_else(|| unseen(&id))?;
        let has_time = confine_time(&mut scope, claim)?;
        let nothing = (!has_time).then(|| equal(JOB_LABEL, ""));
        scope.selectors[0] =
            selector.text([one_of(JOB_LABEL, &claim.ids)].into_iter().chain(nothing));
        call.send(pool, call.encoding.encode(&request))
    }))
}

/// Cuts the time to the newest span in it. False if there is none.
fn confine_time(scope: &mut Scope, claim: &Claim) -> Result<bool> {
    if scope.lead.is_none() && !claim.rivals.is_empty() {
        return Err(Refusal::forbidden(
            "the labels of a job id that was used again are for admins",
        ));
    }
    let asked =
        Window { start: *scope.start, end: if *scope.end == 0 { Millis::MAX } else { *scope.end } };
    let part = claim.spans(Family::Profile).into_iter().find_map(|span| {
        let start = span.allowed.start.saturating_add(scope.lead.unwrap_or(0));
        overlap(Window { start, ..span.allowed }, asked)
    });
    if let Some(part) = part {
        (*scope.start, *scope.end) = (part.start, part.end);
    }
    Ok(part.is_some())
}

impl Call {
    fn send(&self, pool: &Pool, body: Vec<u8>) -> Result<Reply> {
        let (reply, turn) = pool.send(|client| {
            client.post(&self.path).header(CONTENT_TYPE, &self.format).body(body.clone())
        })?;
        let (encoding, label) = (self.encoding, self.label.clone());
        Ok(Reply::of(reply, move |mut reply, out| {
            let turn = &turn;
            let hidden = &turn.0.filter_labels;
            let Some(label) = label.filter(|_| !hidden.is_empty() && reply.status().is_success())
            else {
                return io::copy(&mut reply, out).map(drop);
            };
            let bytes = reply.bytes().map_err(io::Error::other)?;
            let mut found: Names = encoding.decode(&bytes).ok_or(io::ErrorKind::InvalidData)?;
            found
                .names
                .retain(|name| !hidden.contains(if label.is_empty() { name } else { &label }));
            out.write_all(&encoding.encode(&found))
        }))
    }
}
