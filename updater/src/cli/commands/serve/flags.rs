//! The flags of `joulebook serve` that shape the API. Each wins over its key in `server.web`.

use std::path::PathBuf;

use axum::http::HeaderName;
use joulebook_common::duration::PromDuration;
use regex::Regex;
use tracing::warn;

use crate::config::{Api, Socket};

#[derive(clap::Args)]
pub struct ApiFlags {
    /// The Unix socket for this machine's users, or `none`
    #[arg(long = "web.socket", value_name = "FILE")]
    socket: Option<PathBuf>,
    /// What comes before /api/v1
    #[arg(long = "web.route-prefix", value_name = "PATH")]
    route_prefix: Option<String>,
    /// Requests a minute from one address; 0 is no limit
    #[arg(long = "web.max-requests", value_name = "NUMBER")]
    requests_limit: Option<u32>,
    /// The longest period of one request; 0s is no limit
    #[arg(long = "query.max-period", value_name = "DURATION")]
    max_query: Option<PromDuration>,
    /// A header in which a caller that has logged in names its user. May be repeated
    #[arg(long = "web.user-header-name", value_name = "NAME", default_value = "X-Grafana-User")]
    user_headers: Vec<HeaderName>,
    /// The origins whose pages may call the API, as a regular expression
    #[arg(long = "web.cors.origin", value_name = "REGEX", value_parser = anchored)]
    cors_origin: Option<Regex>,
    /// Compress replies with gzip
    #[arg(long = "web.compression", overrides_with = "no_compression")]
    compression: bool,
    #[arg(long = "no-web.compression", hide = true)]
    no_compression: bool,
    /// From 1, the fastest, to 9
    #[arg(long = "web.compression.level", value_name = "LEVEL", default_value = "5")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=9))]
    compression_level: u32,
    /// Where a reverse proxy offers what is here under the route prefix
    #[arg(long = "web.external-url", value_name = "URL")]
    external_url: Option<url::Url>,
    // CEEMS's, so that its unit files start.
    #[arg(long = "web.debug-server", hide = true, alias = "no-web.debug-server")]
    _debug_server: bool,
    #[arg(long = "runtime.gomaxprocs", hide = true)]
    _threads: Option<u32>,
    #[arg(long = "no-security.drop-privileges", hide = true)]
    _keep_privileges: bool,
    #[arg(long = "security.disable-cap-awareness", hide = true)]
    _no_capabilities: bool,
    #[arg(long = "security.drop-privileges", hide = true)]
    drop_privileges: bool,
    #[arg(long = "security.run-as-user", hide = true)]
    run_as_user: Option<String>,
}

impl ApiFlags {
    pub fn apply(&self, api: &mut Api) {
        if self.drop_privileges || self.run_as_user.is_some() {
            warn!("--security.* has no effect: start `serve` as its user, with systemd's User=");
        }
        if let Some(socket) = &self.socket {
            api.socket = if socket.as_os_str() == "none" {
                Socket::None
            } else {
                Socket::At(socket.clone())
            };
        }
        if let Some(prefix) = &self.route_prefix {
            api.route_prefix = Api::tidy_prefix(prefix);
        }
        if let Some(limit) = self.requests_limit {
            api.requests_limit = (limit > 0).then_some(limit);
        }
        if let Some(PromDuration(longest)) = self.max_query {
            api.max_query = (!longest.is_zero()).then_some(longest);
        }
        api.user_headers.clone_from(&self.user_headers);
        api.cors_origin.clone_from(&self.cors_origin);
        api.compression = self.compression.then_some(self.compression_level);
        api.external_url =
            self.external_url.as_ref().map(|url| url.as_str().trim_end_matches('/').into());
    }
}

fn anchored(pattern: &str) -> Result<Regex, regex::Error> {
    Regex::new(&format!("^(?:{pattern})$"))
}
