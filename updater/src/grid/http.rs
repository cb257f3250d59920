//! Requests to a provider: paced, bounded in size, and with its secrets kept out of errors.

use std::io::Read;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::Timestamp;
use joulebook_common::duration::PromDuration;
use joulebook_common::web_client::{Credential, Secret, WebClient, WebClientConfig};
use joulebook_common::yaml::{self, Section};
use reqwest::blocking::RequestBuilder;
use reqwest::header::{HeaderValue, RETRY_AFTER};
use reqwest::{StatusCode, Url};
use serde::de::DeserializeOwned;

use crate::accounting::{DAY, MINUTE, Millis, SECOND, timestamp};

pub(super) const MAX_REPLY_BYTES: u64 = 64 << 20;
const TIMEOUT: Duration = Duration::from_secs(60);
/// A longer wait than this, or than the pause between requests, is left to a later turn.
const PATIENCE: Millis = 35 * SECOND;
/// For a service that says "too many requests" and not for how long. ENTSO-E's ban lasts this long.
const BAN: Millis = 10 * MINUTE;
const ATTEMPTS: u32 = 3;
/// Of a service's own words in an error.
const QUOTED_LETTERS: usize = 400;

#[derive(Debug)]
pub struct Endpoint {
    web: WebClientConfig,
    /// Between one answer and the next request.
    pause: Millis,
    /// What the address's query holds.
    secrets: Vec<Secret>,
}

impl Endpoint {
    /// Reads `web` and `request_interval`. An address without a path gets that of `default`.
    pub(super) fn read(section: &mut Section, default: &str, pause: Millis) -> yaml::Result<Self> {
        let (mut web, given) = section
            .section("web", |web| Ok((WebClientConfig::read(web)?, web.get::<String>("url")?)))?;
        let parse = |text: &str| Url::parse(text.trim()).map_err(|error| section.error(error));
        let default = parse(default)?;
        let mut url = given.as_deref().map(parse).transpose()?.unwrap_or_else(|| default.clone());
        if url.path() == "/" {
            url.set_path(default.path());
        }
        web.url = Some(url.as_str().parse().map_err(|error| section.error(error))?);
        let query = url.query_pairs().filter(|_| given.is_some());
        let raw =
            url.query().into_iter().flat_map(|query| query.split(['&', '=']).skip(1).step_by(2));
        let secrets = query.map(|(_, value)| Secret::from(&*value));
        let secrets = secrets.chain(raw.filter(|_| given.is_some()).map(Secret::from));
        let interval: Option<PromDuration> = section.get("request_interval")?;
        Ok(Self {
            web,
            pause: interval.map_or(pause, |interval| interval.0.as_millis() as Millis),
            // A short value is a switch such as `v=1`, and hiding it would garble every message.
            secrets: secrets.filter(|value| value.expose().len() > 4).collect(),
        })
    }
}

pub struct Http<'a> {
    endpoint: Option<&'a Endpoint>,
    client: Option<WebClient>,
    secrets: Vec<Secret>,
    /// By the wall clock. Keep it from one `Http` of a service to the next.
    pub next_request: Millis,
}

pub(super) struct Reply {
    pub status: StatusCode,
    pub body: Vec<u8>,
}

impl<'a> Http<'a> {
    pub fn new(endpoint: Option<&'a Endpoint>, next_request: Millis) -> Self {
        let secrets = endpoint.map(|endpoint| endpoint.secrets.clone()).unwrap_or_default();
        // No wait is this long, unless the clock was ahead when it was set.
        let longest = DAY + endpoint.map_or(0, |endpoint| endpoint.pause);
        let next_request = if next_request > wall_clock() + longest { 0 } else { next_request };
        Self { endpoint, client: None, secrets, next_request }
    }

    /// Reads a credential, and hides it from now on.
    pub(super) fn secret(&mut self, credential: &Credential) -> Result<Secret> {
        let secret = credential.get()?;
        ensure!(!secret.expose().is_empty(), "its token or password is empty");
        if !self.secrets.contains(&secret) {
            self.secrets.push(secret.clone());
        }
        Ok(secret)
    }

    pub(super) fn secret_header(&mut self, credential: &Credential) -> Result<HeaderValue> {
        let value = HeaderValue::from_str(self.secret(credential)?.expose().trim());
        let mut value = value.context("its token holds a line break or a control character")?;
        value.set_sensitive(true);
        Ok(value)
    }

    /// Services repeat what they were sent. Cutting comes last, so that no half of a secret stays.
    pub(super) fn without_secrets(&self, error: &anyhow::Error) -> anyhow::Error {
        let hide = |text: String, secret: &Secret| text.replace(secret.expose().trim(), "<secret>");
        let text = self.secrets.iter().fold(format!("{error:#}"), hide);
        let words: Vec<&str> =
            text.split(char::is_control).flat_map(str::split_whitespace).collect();
        anyhow!("{}", words.join(" ").chars().take(QUOTED_LETTERS).collect::<String>())
    }

    /// Any status is `Ok`, unless the service asks us to stay away.
    pub(super) fn get(
        &mut self,
        path: &str,
        complete: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Reply> {
        let endpoint = self.endpoint.context("it has no address")?;
        let client = match self.client.take() {
            Some(client) => client,
            None => endpoint.web.client(TIMEOUT)?,
        };
        let client = self.client.insert(client);
        for _ in 0..ATTEMPTS {
            let wait = self.next_request - wall_clock();
            if wait > PATIENCE.max(endpoint.pause) {
                break;
            }
            std::thread::sleep(Duration::from_millis(wait.max(0).unsigned_abs()));
            let response = client.send(complete(client.get(path)));
            self.next_request = wall_clock() + endpoint.pause;
            let response = response?;
            let status = response.status();
            let asked = response.headers().get(RETRY_AFTER).and_then(delay);
            let delay = match status {
                StatusCode::TOO_MANY_REQUESTS => asked.or(Some(BAN)),
                StatusCode::SERVICE_UNAVAILABLE => asked,
                _ => None,
            };
            if let Some(delay) = delay {
                self.next_request = self.next_request.max(wall_clock() + delay.min(DAY));
                continue;
            }
            let mut body = Vec::new();
            // The reader's own message holds the address with its query.
            let read = response.take(MAX_REPLY_BYTES + 1).read_to_end(&mut body);
            ensure!(read.is_ok(), "the answer of {} broke off", client.url());
            ensure!(body.len() as u64 <= MAX_REPLY_BYTES, "its answer is over 64 MiB");
            return Ok(Reply { status, body });
        }
        bail!(
            "{} asks for no more requests until {:.0}",
            client.url(),
            timestamp(self.next_request)
        )
    }
}

impl Reply {
    pub fn text(&self) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(&self.body)
    }

    pub fn success(&self) -> Result<&[u8]> {
        ensure!(self.status.is_success(), "it answers {}: {}", self.status, self.text());
        Ok(&self.body)
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(self.success()?).context("its answer is not the JSON that we expect")
    }
}

/// `Retry-After` is in seconds, or a date.
fn delay(header: &HeaderValue) -> Option<Millis> {
    let text = header.to_str().ok()?.trim();
    let date = || jiff::fmt::rfc2822::parse(text).ok();
    match text.parse::<u32>() {
        Ok(seconds) => Some(Millis::from(seconds) * SECOND),
        Err(_) => Some(date()?.timestamp().as_millisecond() - wall_clock()),
    }
}

fn wall_clock() -> Millis {
    Timestamp::now().as_millisecond()
}
