//! One request for a page: who asks, what the URL says, and links from there.

use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use axum::http::request::Parts;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use maud::{Markup, html};
use url::form_urlencoded;

use super::Pages;
use crate::access::Viewer;
use crate::accounting::Millis;
use crate::queries::BadRequest;
use crate::text::format;

/// The parameters that go along from page to page.
const LASTING: [&str; 4] = ["days", "from", "to", "cluster"];

pub struct Visit {
    pub pages: Arc<Pages>,
    /// Nobody, until they have signed in.
    pub viewer: Viewer,
    /// Whether it is known by a cookie, and not by a proxy.
    pub can_sign_out: bool,
    /// What follows the route prefix.
    pub path: String,
    pub now: Timestamp,
    /// A table that the URL asks for leaves its name and CSV here, to be sent instead of the page.
    pub export: OnceLock<(&'static str, Vec<u8>)>,
    query: Vec<(String, String)>,
}

impl Visit {
    pub fn new(pages: Arc<Pages>, request: &Parts) -> Self {
        let path = request.uri.path().strip_prefix(&pages.config.api.route_prefix);
        let query = form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes());
        Self {
            viewer: Viewer::user(""),
            can_sign_out: false,
            path: path.unwrap_or_default().to_owned(),
            now: Timestamp::now(),
            export: OnceLock::new(),
            query: query.into_owned().filter(|(_, value)| !value.is_empty()).collect(),
            pages,
        }
    }

    pub fn is_known(&self) -> bool {
        !self.viewer.name().is_empty()
    }

    pub fn zone(&self) -> &TimeZone {
        &self.pages.config.data.time_zone
    }

    /// `time` by the server's clocks, in the `strftime` format `pattern`.
    pub fn time(&self, time: Millis, pattern: &str) -> String {
        format::time(time, self.zone(), pattern)
    }

    /// An empty parameter is none.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.query.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    /// None or one.
    pub fn list(&self, name: &str) -> Vec<String> {
        self.get(name).into_iter().map(Into::into).collect()
    }

    /// `expected` puts a `T` into words.
    pub fn parse<T: std::str::FromStr>(&self, name: &str, expected: &str) -> Result<Option<T>> {
        let parse = |text: &str| {
            let words = format!("In the address, “{name}” must be {expected}.");
            text.trim().parse().ok().context(BadRequest(words))
        };
        self.get(name).map(parse).transpose()
    }

    pub fn has_any(&self, prefix: &str) -> bool {
        self.query.iter().any(|(name, _)| name.starts_with(prefix))
    }

    /// To a page, with only these parameters.
    pub fn link(&self, path: &str, parameters: &[(&str, &str)]) -> String {
        let mut query = form_urlencoded::Serializer::new(String::new());
        let query = query.extend_pairs(parameters.iter().filter(|it| !it.1.is_empty())).finish();
        format!("{}{path}{}{query}", self.pages.root, if query.is_empty() { "" } else { "?" })
    }

    /// To another page, for the same period and cluster.
    pub fn onward(&self, path: &str, parameters: &[(&str, &str)]) -> String {
        self.link(path, &self.merged(|name| LASTING.contains(&name), parameters))
    }

    /// To this page, with some parameters changed. An empty value removes one. Tables go back to
    /// their first pages, unless those are given.
    pub fn changed(&self, changes: &[(&str, &str)]) -> String {
        self.link(&self.path, &self.merged(|name| !name.ends_with("page"), changes))
    }

    /// What keeps the other parameters when a form with these `fields` is sent.
    pub fn hidden_fields(&self, fields: &[&str]) -> Markup {
        let kept = self.merged(|name| !name.ends_with("page") && !fields.contains(&name), &[]);
        html! { @for (name, value) in kept { input type="hidden" name=(name) value=(value); } }
    }

    fn merged<'a>(
        &'a self,
        keeps: impl Fn(&str) -> bool,
        changes: &[(&'a str, &'a str)],
    ) -> Vec<(&'a str, &'a str)> {
        let stays = |name: &str| keeps(name) && changes.iter().all(|change| change.0 != name);
        let own = self.query.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        own.filter(|(name, _)| stays(name)).chain(changes.iter().copied()).collect()
    }
}
