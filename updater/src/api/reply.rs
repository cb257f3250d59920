//! A route's answer: rows, in CEEMS's envelope or as CSV, whole or in a stream.

use anyhow::Result;
use axum::body::Body;
use axum::http::header::{CONTENT_TYPE, HeaderName, HeaderValue};
use axum::response::Response;
use futures_util::stream::{self, StreamExt};
use rusqlite::Connection;
use serde::Serialize;
use serde_json::{Map, Value};
use tracing::error;

use super::call::Call;
use super::encode::{self, Encoding};
use crate::access::Readers;
use crate::text::csv::quoted;

/// How many parts of a stream are read at once, ahead of the client.
const AHEAD: usize = 2;

/// Reads and encodes some rows. Between two parts, a reply holds no connection to the database.
pub type Part = Box<dyn FnOnce(&Connection) -> Result<Vec<u8>> + Send>;

pub struct Reply {
    encoding: Encoding,
    /// What the envelope has beside `status` and `data`.
    notes: Map<String, Value>,
    count: usize,
    /// The rows that are at hand.
    first: Vec<u8>,
    rest: Option<Box<dyn Iterator<Item = Part> + Send>>,
}

impl Reply {
    pub fn rows<T: Serialize>(call: &Call, rows: &[T]) -> Result<Self> {
        let (encoding, warnings) = Encoding::of(call, || encode::columns_of(rows))?;
        let mut first = Vec::new();
        rows.iter().try_for_each(|row| encoding.write(row, &mut first))?;
        Ok(Self::begin(encoding, warnings, rows.len(), first))
    }

    /// `count` is of all rows, of which `first` has at least one unless there are none.
    pub fn begin(encoding: Encoding, warnings: Vec<String>, count: usize, first: Vec<u8>) -> Self {
        let reply = Self { encoding, notes: Map::new(), count, first, rest: None };
        if warnings.is_empty() { reply } else { reply.note("warnings", warnings) }
    }

    pub fn followed_by(self, rest: impl Iterator<Item = Part> + Send + 'static) -> Self {
        Self { rest: Some(Box::new(rest)), ..self }
    }

    /// Adds `name` to the envelope. CSV has none, so it is a header too: `X-Joulebook-Next-Cursor`.
    pub fn note(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.notes.insert(name.to_owned(), value.into());
        self
    }

    pub fn into_response(mut self, readers: &Readers) -> Response {
        let (content_type, mut start, end) = self.frame();
        let body = match self.rest {
            None => {
                start.extend_from_slice(end);
                Body::from(start)
            }
            Some(rest) => {
                let readers = readers.clone();
                // A task of its own gives its connection back even if the client stops reading.
                let read = move |part: Part| {
                    let readers = readers.clone();
                    tokio::spawn(async move { readers.read(part).await })
                };
                let middle = stream::iter(rest).map(read).buffered(AHEAD).map(|part| {
                    // The connection is then closed before the last chunk, which clients notice.
                    part?.inspect_err(|cause| error!("a reply broke off: {cause:#}"))
                });
                let whole = |bytes| stream::iter([anyhow::Ok(bytes)]);
                Body::from_stream(whole(start).chain(middle).chain(whole(end.to_vec())))
            }
        };
        let mut response = Response::new(body);
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        self.notes.insert("rows".to_owned(), self.count.into());
        // Warnings repeat what the client sent, at any length.
        self.notes.remove("warnings");
        response.headers_mut().extend(self.notes.iter().filter_map(|(name, value)| {
            let name = HeaderName::try_from(format!("x-joulebook-{}", name.replace('_', "-")));
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            name.ok().zip(HeaderValue::try_from(text).ok())
        }));
        response
    }

    /// The content type, the start with the rows at hand, and the end.
    fn frame(&mut self) -> (&'static str, Vec<u8>, &'static [u8]) {
        let mut start = std::mem::take(&mut self.first);
        if let Encoding::Csv { columns } = &self.encoding {
            let titles: Vec<_> = columns.iter().map(|column| quoted(column)).collect();
            start.splice(..0, (titles.join(",") + "\r\n").into_bytes());
            return ("text/csv; charset=utf-8", start, b"");
        }
        let notes: String =
            self.notes.iter().map(|(name, value)| format!("{name:?}:{value},")).collect();
        let head = format!("{{\"status\":\"success\",{notes}\"data\":");
        if start.is_empty() {
            return ("application/json", (head + "null").into_bytes(), b"}\n");
        }
        // In place of the first row's comma.
        start.splice(..1, (head + "[").into_bytes());
        ("application/json", start, b"]}\n")
    }
}
