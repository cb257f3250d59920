//! The exporter's routes.

mod scrape;

use bytes::Bytes;
use clap::Args;
use http_body_util::Full;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{Method, Request, Response, StatusCode};
use joulebook_common::web_server::{Limits, WebFlags, text};

use crate::collectors::Targets;
use crate::finding::Finding;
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
    #[arg(value_parser = route)]
    metrics_path: String,
    /// Where --discoverer.alloy-targets lists the jobs' processes
    #[arg(long = "web.targets-path", value_name = "PATH", default_value = "/alloy-targets")]
    #[arg(value_parser = route)]
    targets_path: String,
    /// The most requests in hand at once, or 0 for no limit
    #[arg(long = "web.max-requests", value_name = "COUNT", default_value_t = 40)]
    max_requests: usize,
}

impl ServeFlags {
    pub fn limits(&self) -> Limits {
        let requests = if self.max_requests == 0 { usize::MAX } else { self.max_requests };
        Limits { connections: MAX_CONNECTIONS, requests, reply_bytes: MAX_REPLY_BYTES }
    }

    pub fn finding(&self) -> Finding {
        match self.web.check() {
            Ok(protection) => Finding::found("web server", protection),
            Err(error) => {
                Finding::broken("web server", format!("{error:#}"), "correct --web.config.file")
            }
        }
    }
}

fn route(path: &str) -> Result<String, &'static str> {
    let path = format!("/{}", path.strip_prefix('/').unwrap_or(path));
    let is_plain = path.parse::<hyper::Uri>().is_ok_and(|uri| uri.path() == path);
    is_plain.then_some(path).ok_or("expected the path of a URL, such as /metrics")
}

pub struct Routes {
    metrics_path: String,
    node: SharedNode,
    targets_path: String,
    targets: Option<Targets>,
}

impl Routes {
    pub fn new(flags: &ServeFlags, node: SharedNode) -> Self {
        let targets = node.lock().optional().targets();
        Self {
            metrics_path: flags.metrics_path.clone(),
            targets_path: flags.targets_path.clone(),
            targets,
            node,
        }
    }

    pub fn answer<B>(&self, request: &Request<B>) -> Response<Full<Bytes>> {
        match request.uri().path() {
            _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
                text(StatusCode::METHOD_NOT_ALLOWED, "Only GET and HEAD are served.\n")
            }
            path if path == self.metrics_path => scrape::answer(&self.node, request.headers()),
            path if path == self.targets_path => self.list_targets(),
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

    fn list_targets(&self) -> Response<Full<Bytes>> {
        match self.targets.as_ref().map(Targets::json) {
            None => text(StatusCode::NOT_FOUND, "This needs --discoverer.alloy-targets.\n"),
            // Alloy keeps the targets that it has, where an empty list would end their profiles.
            Some(None) => text(StatusCode::SERVICE_UNAVAILABLE, "The list is not ready.\n"),
            Some(Some(list)) => {
                let mut response = Response::new(list.into());
                let json = HeaderValue::from_static("application/json");
                response.headers_mut().insert(CONTENT_TYPE, json);
                response
            }
        }
    }
}
