//! The exporter's routes.

mod scrape;

use bytes::Bytes;
use clap::Args;
use http_body_util::Full;
use hyper::header::CONTENT_TYPE;
use hyper::{Method, Request, Response, StatusCode};
use joulebook_common::web_server::WebFlags;

use self::scrape::Scrapes;
use crate::node::SharedNode;

pub const DEFAULT_ADDRESS: &str = ":9010";

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Web")]
pub struct ServeFlags {
    #[command(flatten)]
    pub web: WebFlags,
    /// Where the metrics are served
    #[arg(long = "web.telemetry-path", value_name = "PATH", default_value = "/metrics")]
    metrics_path: String,
}

pub struct Routes {
    metrics_path: String,
    scrapes: Scrapes,
}

impl Routes {
    pub fn new(flags: &ServeFlags, node: SharedNode) -> Self {
        Self { metrics_path: flags.metrics_path.clone(), scrapes: Scrapes::new(node) }
    }

    pub fn answer<B>(&self, request: &Request<B>) -> Response<Full<Bytes>> {
        match request.uri().path() {
            _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
                text(StatusCode::METHOD_NOT_ALLOWED, "Only GET and HEAD are served.\n".into())
            }
            path if path == self.metrics_path => self.scrapes.answer(request.headers()),
            "/health" => text(StatusCode::OK, "OK\n".into()),
            "/" => {
                let version = env!("CARGO_PKG_VERSION");
                text(
                    StatusCode::OK,
                    format!("joulebook-exporter {version}\nMetrics are at {}\n", self.metrics_path),
                )
            }
            _ => text(
                StatusCode::NOT_FOUND,
                format!("Not found. Metrics are at {}\n", self.metrics_path),
            ),
        }
    }
}

fn text(status: StatusCode, text: String) -> Response<Full<Bytes>> {
    let mut response = Response::new(text.into());
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, hyper::header::HeaderValue::from_static("text/plain; charset=utf-8"));
    response
}
