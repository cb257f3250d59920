//! Answers a scrape, in the format and encoding that the scraper asks for.

use std::fmt;
use std::io::Write;

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use http_body_util::Full;
use hyper::header::{
    ACCEPT, ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue,
};
use hyper::{Response, StatusCode};
use joulebook_common::page;
use prometheus_client::encoding::{prometheus_text, text as open_metrics};
use prometheus_client::registry::Registry;

use crate::node::SharedNode;

/// Prometheus, vmagent, Alloy and OpenTelemetry's collector send this; `curl` does not.
const SCRAPER_HEADER: &str = "x-prometheus-scrape-timeout-seconds";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(super) fn answer(node: &SharedNode, request: &HeaderMap) -> Response<Full<Bytes>> {
    let (node, by_scraper) = (node.clone(), request.contains_key(SCRAPER_HEADER));
    // One lock spans both steps, so that exactly what was checkpointed is served.
    let registry = page::registry(move |page| {
        let mut node = node.lock();
        node.prepare_scrape(by_scraper);
        node.encode(page)
    });
    let open_metrics = accepts(request, ACCEPT, "application/openmetrics-text");
    let gzip = accepts(request, ACCEPT_ENCODING, "gzip");
    let Ok(body) = render(&registry, open_metrics, gzip) else {
        return super::text(
            StatusCode::INTERNAL_SERVER_ERROR,
            "The metrics could not be written.\n",
        );
    };
    let mut response = Response::new(body.into());
    let format = if open_metrics { OPEN_METRICS } else { prometheus_text::CONTENT_TYPE };
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(format));
    if gzip {
        response.headers_mut().insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    }
    response
}

/// The text goes into the compressor as it is written, so it is never held whole.
fn render(registry: &Registry, open_metrics: bool, gzip: bool) -> anyhow::Result<Vec<u8>> {
    let encode = |sink: &mut dyn Write| match open_metrics {
        true => open_metrics::encode(&mut Sink(sink), registry),
        false => prometheus_text::encode(&mut Sink(sink), registry),
    };
    let mut body = Vec::new();
    if gzip {
        let mut compressor = GzEncoder::new(&mut body, Compression::fast());
        encode(&mut compressor)?;
        compressor.finish()?;
    } else {
        encode(&mut body)?;
    }
    Ok(body)
}

struct Sink<'a>(&'a mut dyn Write);

impl fmt::Write for Sink<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.write_all(text.as_bytes()).map_err(|_| fmt::Error)
    }
}

/// Whether a header lists `wanted` with a quality above 0.
fn accepts(request: &HeaderMap, header: HeaderName, wanted: &str) -> bool {
    let mut offers = request
        .get_all(header)
        .iter()
        .filter_map(|value| value.to_str().ok())
        .flat_map(|list| list.split(','));
    offers.any(|offer| {
        let mut parts = offer.split(';').map(str::trim);
        parts.next().is_some_and(|name| name.eq_ignore_ascii_case(wanted))
            && !parts.any(|part| {
                part.strip_prefix("q=").is_some_and(|quality| quality.parse() == Ok(0.0))
            })
    })
}
