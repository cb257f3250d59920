//! Requests to a BMC. One session serves them all, and is closed at the end: a BMC has few.

use std::io::Read;

use anyhow::{Context, ensure};
use joulebook_common::secret::Secret;
use joulebook_common::web_client::{WebClient, WebUrl};
use reqwest::blocking::{RequestBuilder, Response};
use reqwest::header::{ACCEPT, HeaderValue, LOCATION};
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use super::config::Config;

pub const ROOT: &str = "/redfish/v1/";
const SESSIONS: &str = "/redfish/v1/SessionService/Sessions";
const MAX_ANSWER_BYTES: u64 = 1 << 20;

pub struct Session {
    client: WebClient,
    /// The BMC's address, for a proxy.
    behind_proxy: Option<String>,
    login: Option<(Secret, Secret)>,
    use_session: bool,
    token: Option<HeaderValue>,
    /// Where the session is, for closing it.
    path: Option<String>,
}

impl Session {
    /// Connects to nothing yet.
    pub fn new(config: &Config, bmc: &WebUrl) -> anyhow::Result<Self> {
        Ok(Self {
            client: config
                .web
                .client_for(config.external_url.as_ref().unwrap_or(bmc), config.timeout)?,
            behind_proxy: config.external_url.as_ref().map(|_| bmc.to_string()),
            login: config.login.clone(),
            use_session: config.use_session,
            token: None,
            path: None,
        })
    }

    /// A resource, or `Null` if the BMC has none at `path`.
    pub fn get(&mut self, path: &str) -> anyhow::Result<Value> {
        let had_token = self.token.is_some();
        self.log_in()?;
        let mut response = self.send(Method::GET, path)?;
        if had_token && response.status() == StatusCode::UNAUTHORIZED {
            (self.token, self.path) = (None, None);
            self.log_in()?;
            response = self.send(Method::GET, path)?;
        }
        if is_absent(&response) {
            return Ok(Value::Null);
        }
        ensure!(response.status().is_success(), "{path:?} answers {}", response.status());
        json_of(response).with_context(|| format!("cannot read {path:?}"))
    }

    fn log_in(&mut self) -> anyhow::Result<()> {
        let Some((username, password)) =
            self.login.as_ref().filter(|_| self.use_session && self.token.is_none())
        else {
            return Ok(());
        };
        let root = json_of(self.client.send(self.request(Method::GET, ROOT))?).unwrap_or_default();
        let sessions = link(&root["Links"]["Sessions"]).unwrap_or(SESSIONS);
        let body = json!({"UserName": username.expose(), "Password": password.expose()});
        let response = self.client.send(self.request(Method::POST, sessions).json(&body))?;
        if is_absent(&response) {
            // Every Redfish service must take a basic login.
            self.use_session = false;
            return Ok(());
        }
        ensure!(response.status().is_success(), "the login is answered with {}", response.status());
        let location = response.headers().get(LOCATION).and_then(|location| location.to_str().ok());
        let path =
            location.and_then(|location| Some(location[location.find("/redfish/")?..].to_owned()));
        self.token = response.headers().get("X-Auth-Token").cloned();
        self.token.iter_mut().for_each(|token| token.set_sensitive(true));
        self.use_session = self.token.is_some();
        self.path = path.or_else(|| link(&json_of(response).ok()?).map(String::from));
        Ok(())
    }

    fn send(&self, method: Method, path: &str) -> anyhow::Result<Response> {
        let request = self.request(method, path);
        self.client.send(match (&self.token, &self.login) {
            (Some(token), _) => request.header("X-Auth-Token", token),
            (None, Some((username, password))) => {
                request.basic_auth(username.expose(), Some(password.expose()))
            }
            (None, None) => request,
        })
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.client.request(method, path).header(ACCEPT, "application/json");
        match &self.behind_proxy {
            Some(bmc) => request.header("X-Redfish-Url", bmc),
            None => request,
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.path.as_ref().map(|path| self.send(Method::DELETE, path)) {
            tracing::warn!("Cannot close the Redfish session: {error:#}");
        }
    }
}

/// The path that a reference points to.
pub fn link(reference: &Value) -> Option<&str> {
    reference["@odata.id"].as_str()
}

fn is_absent(response: &Response) -> bool {
    matches!(response.status().as_u16(), 404 | 405 | 410 | 501)
}

fn json_of(response: Response) -> anyhow::Result<Value> {
    let mut body = Vec::new();
    response.take(MAX_ANSWER_BYTES).read_to_end(&mut body)?;
    serde_json::from_slice(&body).context("not JSON of at most 1 MiB")
}
