//! OAuth 2's client credentials grant (RFC 6749, section 4.4).

use std::collections::BTreeMap;
use std::io::Read;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use serde::Deserialize;
use url::form_urlencoded::byte_serialize;

use super::config::{Credential, Transport};
use super::{WebClient, WebClientConfig, WebUrl};
use crate::secret::Secret;
use crate::yaml::{self, Section};

const MAX_ANSWER_BYTES: u64 = 1 << 20;
/// A token is renewed this long before it expires.
const MARGIN: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub(super) struct OAuth2Config {
    client_id: String,
    client_secret: Option<Credential>,
    token_url: WebUrl,
    scopes: Vec<String>,
    endpoint_params: BTreeMap<String, Secret>,
    transport: Transport,
}

impl OAuth2Config {
    pub fn read(section: &mut Section) -> yaml::Result<Self> {
        Ok(Self {
            client_id: section.required("client_id")?.to()?,
            client_secret: Credential::read(section, "client_secret")?,
            token_url: section.required("token_url")?.parse()?,
            scopes: section.get("scopes")?.unwrap_or_default(),
            endpoint_params: section.get("endpoint_params")?.unwrap_or_default(),
            transport: Transport::read(section)?,
        })
    }
}

#[derive(Debug)]
pub(super) struct Tokens {
    config: OAuth2Config,
    server: WebClient,
    current: Mutex<Option<Token>>,
}

#[derive(Debug)]
struct Token {
    text: Secret,
    renew_at: Option<Instant>,
}

#[derive(Deserialize)]
struct Answer {
    access_token: Secret,
    /// Some servers send the number as a string.
    #[serde(default)]
    expires_in: serde_json::Value,
}

impl Tokens {
    pub fn new(config: &OAuth2Config, timeout: Duration) -> anyhow::Result<Self> {
        config.client_secret.as_ref().map(Credential::get).transpose()?;
        let web = WebClientConfig { transport: config.transport.clone(), ..Default::default() };
        let server = web.client_for(&config.token_url, timeout)?;
        Ok(Self { config: config.clone(), server, current: Mutex::new(None) })
    }

    pub fn get(&self) -> anyhow::Result<Secret> {
        let mut current = self.current.lock();
        let fresh =
            current.take().filter(|token| token.renew_at.is_none_or(|at| Instant::now() < at));
        let token = match fresh {
            Some(token) => token,
            None => self.fetch().with_context(|| {
                format!("cannot get an OAuth 2 token from {}", self.config.token_url)
            })?,
        };
        Ok(current.insert(token).text.clone())
    }

    /// Call this when a server refuses the token.
    pub fn forget(&self) {
        *self.current.lock() = None;
    }

    fn fetch(&self) -> anyhow::Result<Token> {
        let OAuth2Config { client_id, client_secret, scopes, endpoint_params, .. } = &self.config;
        let secret = client_secret.as_ref().map(Credential::get).transpose()?;
        let secret = secret.as_ref().map_or("", Secret::expose);
        let scope = scopes.join(" ");
        let mut form = BTreeMap::from([("grant_type", "client_credentials")]);
        form.extend((!scope.is_empty()).then_some(("scope", scope.as_str())));
        form.extend(endpoint_params.iter().map(|(name, value)| (name.as_str(), value.expose())));

        // Servers take the client's secret either as a basic login or in the form.
        let encoded = |text: &str| byte_serialize(text.as_bytes()).collect::<String>();
        let request = self.server.post("").basic_auth(encoded(client_id), Some(encoded(secret)));
        let mut response = self.server.send(request.form(&form))?;
        if response.status().is_client_error() {
            form.extend([("client_id", client_id.as_str()), ("client_secret", secret)]);
            response = self.server.send(self.server.post("").form(&form))?;
        }
        ensure!(response.status().is_success(), "it answered {}", response.status());

        let answer: Option<Answer> = serde_json::from_reader(response.take(MAX_ANSWER_BYTES)).ok();
        let Answer { access_token, expires_in } =
            answer.context("its answer has no access_token")?;
        let seconds = expires_in.as_u64().or_else(|| expires_in.as_str()?.parse().ok());
        let lasts = seconds.map(|seconds| Duration::from_secs(seconds).saturating_sub(MARGIN));
        let renew_at = lasts.and_then(|lasts| Instant::now().checked_add(lasts));
        Ok(Token { text: access_token, renew_at })
    }
}
