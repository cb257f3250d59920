//! The exporter's routes.

mod scrape;
mod watchdog;

use bytes::Bytes;
use clap::Args;
use http_body_util::Full;
use hyper::{Method, Request, Response, StatusCode};
use joulebook_common::web_server::{Limits, WebFlags, text};

use self::scrape::Scrapes;
pub use self::watchdog::Heartbeat;
use crate::node::SharedNode;

pub const DEFAULT_ADDRESS: &str = ":9010";
/// These two keep the daemon within its memory whatever its clients do.
const MAX_CONNECTIONS: usize = 64;
const MAX_REPLY_BYTES: u64 = 1 << 20;

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Web")]
#[command(mut_arg(WebFlags::CONFIG_FILE, |flag| flag.env("CEEMS_EXPORTER_WEB_CONFIG_FILE")))]
pub struct ServeFlags {
    #[command(flatten)]
    pub web: WebFlags,
    /// Where the metrics are served
    #[arg(long = "web.telemetry-path", value_name = "PATH", default_value = "/metrics")]
    metrics_path: String,
    /// The most requests in hand at once, or 0 for no limit
    #[arg(long = "web.max-requests", value_name = "COUNT", default_value_t = 40)]
    max_requests: usize,
}

impl ServeFlags {
    pub fn limits(&self) -> Limits {
        let requests = if self.max_requests == 0 { usize::MAX } else { self.max_requests };
        Limits { connections: MAX_CONNECTIONS, requests, reply_bytes: MAX_REPLY_BYTES }
    }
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
                text(StatusCode::METHOD_NOT_ALLOWED, "Only GET and HEAD are served.\n")
            }
            path if path == self.metrics_path => self.scrapes.answer(request.headers()),
            "/health" => text(StatusCode::OK, "OK\n"),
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
