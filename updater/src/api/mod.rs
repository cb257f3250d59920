//! The REST API. `docs/api.md` describes it, and `routes/mod.rs` says how to add to it.

mod call;
mod chosen;
pub mod columns;
mod encode;
mod failure;
mod gzip;
mod openapi;
mod rate_limit;
mod reply;
mod route;
mod routes;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use axum::body::Body;
use axum::http::header::{self, HeaderValue};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::response::{Html, IntoResponse, Json, Redirect, Response};
use joulebook_common::web_server::{Origin, Peer, Proof};

use self::call::Call;
pub use self::call::LAST_SECOND;
use self::failure::failure;
pub use self::failure::of_error;
use self::rate_limit::RateLimit;
use self::route::{Audience, Route, Work};
use crate::access::{Access, Readers, Viewer};
use crate::config::Config;
use crate::queries::receipt::Receipts;
use crate::statements::Statements;

/// What every route's path follows, after the route prefix.
pub const BASE: &str = "/api/v1";

pub struct Api {
    config: Config,
    access: Access,
    readers: Readers,
    routes: Vec<Arc<Route>>,
    rate_limit: Option<RateLimit>,
    pub receipts: Receipts,
    pub statements: Statements,
}

impl Api {
    pub fn new(config: &Config, access: Access, readers: Readers) -> Arc<Self> {
        let routes = routes::all().into_iter().map(Arc::new).collect();
        let rate_limit = config.api.requests_limit.map(RateLimit::new);
        let receipts = Receipts::new(config, readers.clone());
        let statements = Statements::new(config, readers.clone());
        Arc::new(Self {
            config: config.clone(),
            access,
            readers,
            routes,
            rate_limit,
            receipts,
            statements,
        })
    }

    /// No route takes a body.
    pub async fn answer(self: Arc<Self>, request: Parts) -> Response {
        let mut response = self.respond(&request).await;
        let headers = response.headers_mut();
        // What one user was told must not reach another from a cache.
        headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
        headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        self.allow_origin(&request, &mut response);
        self.compress(&request, response)
    }

    /// If that is configured, and the client takes it.
    pub fn compress(&self, request: &Parts, response: Response) -> Response {
        match self.config.api.compression {
            Some(level) if gzip::is_accepted(&request.headers) => gzip::compress(response, level),
            _ => response,
        }
    }

    /// Counts a request against `requests_limit`. The error is the seconds to wait.
    pub fn admit(&self, request: &Parts) -> Result<(), u64> {
        let limited = self.rate_limit.as_ref().zip(request.extensions.get::<Peer>());
        limited.map_or(Ok(()), |(limit, peer)| limit.admit(peer.origin, Instant::now()))
    }

    /// Answers a route for someone who is known already.
    pub async fn answer_for(
        self: &Arc<Self>,
        viewer: Viewer,
        path: &str,
        query: &str,
    ) -> Result<Response> {
        let route = self.routes.iter().find(|route| route.path == path).context("no such route")?;
        self.run(route, viewer, query).await
    }

    async fn respond(self: &Arc<Self>, request: &Parts) -> Response {
        let origin = request.extensions.get::<Peer>().map(|peer| peer.origin);
        if let Err(seconds) = self.admit(request) {
            let refusal = failure(StatusCode::TOO_MANY_REQUESTS, "too many requests in one minute");
            return ([(header::RETRY_AFTER, seconds)], refusal).into_response();
        }
        let allowed = [(header::ALLOW, "GET, HEAD, OPTIONS")];
        match request.method {
            Method::GET | Method::HEAD => {}
            Method::OPTIONS => return (StatusCode::NO_CONTENT, allowed).into_response(),
            _ => {
                let refusal =
                    failure(StatusCode::METHOD_NOT_ALLOWED, "the API only reads: use GET");
                return (allowed, refusal).into_response();
            }
        }
        let (prefix, whole) = (&self.config.api.route_prefix, request.uri.path());
        // A command that finds the socket has no way to know the prefix.
        let is_bare = matches!(origin, Some(Origin::Socket(_))) && whole.starts_with(BASE);
        match if is_bare { whole } else { whole.strip_prefix(prefix).unwrap_or("elsewhere") } {
            "/swagger/" | "/swagger/index.html" => {
                Html(openapi::page(&self.routes, &self.root_url())).into_response()
            }
            "/swagger" => {
                Redirect::temporary(&format!("{}/swagger/", self.root_url())).into_response()
            }
            "/swagger/doc.json" | "/api/v1/openapi.json" => {
                Json(openapi::document(self)).into_response()
            }
            path => {
                let path = path.strip_prefix(BASE).map(|path| path.trim_end_matches('/'));
                match self.routes.iter().find(|route| Some(route.path) == path) {
                    Some(route) => {
                        self.call(route, request).await.unwrap_or_else(failure::of_error)
                    }
                    None => {
                        let words = format!("there is no such route: {prefix}/swagger/ lists them");
                        failure(StatusCode::NOT_FOUND, &words)
                    }
                }
            }
        }
    }

    async fn call(self: &Arc<Self>, route: &Arc<Route>, request: &Parts) -> Result<Response<Body>> {
        let viewer = match route.audience {
            Audience::Anyone => Viewer::user(""),
            _ => self.access.viewer(&request.headers, &request.extensions).await?,
        };
        let proof = request.extensions.get::<Peer>().map(|peer| peer.proof);
        let viewer = match (route.audience, proof) {
            (Audience::AdminsAndNodes, Some(Proof::RemoteUser(0))) => Viewer::admin(viewer.name()),
            _ => viewer,
        };
        self.run(route, viewer, request.uri.query().unwrap_or_default()).await
    }

    async fn run(
        self: &Arc<Self>,
        route: &Arc<Route>,
        viewer: Viewer,
        query: &str,
    ) -> Result<Response> {
        if matches!(route.audience, Audience::Admins | Audience::AdminsAndNodes) {
            viewer.require_admin()?;
        }
        let call = Call::new(self.clone(), route.clone(), viewer, query)?;
        let begun = match route.work {
            Work::Read(handler) => self.readers.read(move |db| handler(&call, db)).await?,
            Work::Wait(handler) => handler(call).await?,
        };
        Ok(begun.into_response(&self.readers))
    }

    /// What clients put before `/api/v1`.
    fn root_url(&self) -> String {
        let settings = &self.config.api;
        settings.external_url.clone().unwrap_or_else(|| settings.route_prefix.clone())
    }

    /// Browsers are never told that they may send their stored logins along.
    fn allow_origin(&self, request: &Parts, response: &mut Response) {
        let Some(allowed) = &self.config.api.cors_origin else { return };
        let is_allowed =
            |origin: &&HeaderValue| origin.to_str().is_ok_and(|it| allowed.is_match(it));
        let Some(origin) = request.headers.get(header::ORIGIN).filter(is_allowed) else { return };
        let headers = response.headers_mut();
        headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin.clone());
        headers.append(header::VARY, header::ORIGIN.into());
        for name in self.access.user_headers().iter().cloned().chain([header::AUTHORIZATION]) {
            headers.append(header::ACCESS_CONTROL_ALLOW_HEADERS, name.into());
        }
    }
}
