//! A blocking HTTP client for one configured server.
//!
//! Build a request with [`WebClient::get`] or [`WebClient::post`] and pass it to
//! [`WebClient::send`], which adds the credentials. They go to the configured origin only.

mod config;
mod oauth2;
#[cfg(test)]
mod tests;
mod tls;

use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
pub use config::{Credential, WebClientConfig, WebUrl};
use config::{Login, Transport, sensitive};
use oauth2::Tokens;
use percent_encoding::percent_decode_str;
use reqwest::blocking::{Client, Request, RequestBuilder, Response};
use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, LOCATION};
use reqwest::{Method, NoProxy, Proxy, StatusCode, Url};

pub use crate::secret::Secret;

const MAX_REDIRECTS: usize = 10;

impl WebClientConfig {
    /// A client for `url`. It reads the files that the configuration names, and connects to
    /// nothing yet. Do not call it, use it or drop it on an async thread.
    pub fn client(&self, timeout: Duration) -> anyhow::Result<WebClient> {
        self.client_for(self.url.as_ref().context("`url` is missing")?, timeout)
    }

    /// A client for a server whose address is not this configuration's `url`.
    pub fn client_for(&self, url: &WebUrl, timeout: Duration) -> anyhow::Result<WebClient> {
        let (base, login_in_url) = split_login(url);
        let config = Self { login: self.login.clone().or(login_in_url), ..self.clone() };
        let tokens = match &config.login {
            Some(Login::OAuth2(oauth2)) => Some(Box::new(Tokens::new(oauth2, timeout)?)),
            _ => None,
        };
        let http = http_client(&config.transport, config.enable_http2, timeout)?;
        let client = WebClient { base, config, timeout, http, tokens };
        header_map(&client.config.headers)?;
        if client.tokens.is_none() {
            drop(client.log_in(client.get(""))?);
        }
        Ok(client)
    }
}

#[derive(Debug)]
pub struct WebClient {
    base: WebUrl,
    config: WebClientConfig,
    timeout: Duration,
    http: Client,
    tokens: Option<Box<Tokens>>,
}

impl WebClient {
    /// The server's address, fit for messages.
    pub fn url(&self) -> &WebUrl {
        &self.base
    }

    pub fn get(&self, path: &str) -> RequestBuilder {
        self.request(Method::GET, path)
    }

    pub fn post(&self, path: &str) -> RequestBuilder {
        self.request(Method::POST, path)
    }

    /// `path` goes after the configured address's own, and holds no query.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let mut url = self.base.0.clone();
        if !path.is_empty() {
            let prefix = self.base.0.path().trim_end_matches('/');
            url.set_path(&format!("{prefix}/{}", path.trim_start_matches('/')));
        }
        self.http.request(method, url)
    }

    /// Sends a request and follows redirects. Any status is `Ok`: check it yourself, for
    /// `error_for_status` would print the address's query.
    pub fn send(&self, request: RequestBuilder) -> anyhow::Result<Response> {
        let mut request = request.build().map_err(reqwest::Error::without_url)?;
        // Once another server has had a say, the request never gets the credentials back.
        let mut trusted = true;
        for _ in 0..=MAX_REDIRECTS {
            let (copy, url) = (request.try_clone(), WebUrl(request.url().clone()));
            trusted &= url.0.origin() == self.base.0.origin();
            let response = if trusted { self.send_as_us(request) } else { self.send_bare(request) };
            let response = response.with_context(|| format!("cannot reach {url}"))?;
            match redirect_target(&response).filter(|_| self.config.follow_redirects).zip(copy) {
                Some((target, copy)) => request = redirected(copy, response.status(), target),
                None => return Ok(response),
            }
        }
        bail!("{} redirects more than {MAX_REDIRECTS} times", self.base)
    }

    fn send_as_us(&self, request: Request) -> anyhow::Result<Response> {
        let own_login = request.headers().contains_key(AUTHORIZATION);
        let request = RequestBuilder::from_parts(self.http.clone(), request);
        let request = if own_login { request } else { self.log_in(request)? };
        let response = request.headers(header_map(&self.config.headers)?).send().map_err(cause)?;
        if let (StatusCode::UNAUTHORIZED, Some(tokens)) = (response.status(), &self.tokens) {
            tokens.forget();
        }
        Ok(response)
    }

    fn send_bare(&self, mut request: Request) -> anyhow::Result<Response> {
        ensure!(
            request.body().is_none(),
            "{} redirects there, but what we post goes to the configured server only: \
             configure the new address",
            self.base
        );
        let accept = request.headers_mut().remove(ACCEPT);
        *request.headers_mut() = accept.into_iter().map(|value| (ACCEPT, value)).collect();
        let transport = &self.config.transport;
        let transport = Transport { tls: transport.tls.anonymous(), ..transport.clone() };
        let http = http_client(&transport, self.config.enable_http2, self.timeout)?;
        http.execute(request).map_err(cause)
    }

    fn log_in(&self, request: RequestBuilder) -> anyhow::Result<RequestBuilder> {
        Ok(match (&self.config.login, &self.tokens) {
            (_, Some(tokens)) => request.bearer_auth(tokens.get()?.expose()),
            (Some(Login::Basic { username, password }), _) => {
                let password = password.as_ref().map(Credential::get).transpose()?;
                request.basic_auth(username.get()?.expose(), password.as_ref().map(Secret::expose))
            }
            (Some(Login::Header { scheme, credentials }), _) => {
                let value = format!("{scheme} {}", credentials.get()?.expose());
                request.header(AUTHORIZATION, sensitive(&value)?)
            }
            _ => request,
        })
    }
}

fn http_client(transport: &Transport, http2: bool, timeout: Duration) -> anyhow::Result<Client> {
    let mut builder = Client::builder()
        .user_agent(concat!("joulebook/", env!("CARGO_PKG_VERSION")))
        .tls_backend_preconfigured(transport.tls.build(http2)?)
        .redirect(reqwest::redirect::Policy::none())
        .timeout(timeout);
    if let Some(path) = &transport.socket {
        builder = builder.unix_socket(path.clone());
    }
    if let Some(url) = &transport.proxy {
        let proxy = Proxy::all(url.expose()).map_err(cause)?;
        let exceptions = transport.no_proxy.as_deref().and_then(NoProxy::from_string);
        builder = builder
            .proxy(proxy.no_proxy(exceptions).headers(header_map(&transport.proxy_headers)?));
    } else if !transport.proxy_from_environment {
        builder = builder.no_proxy();
    }
    builder.build().map_err(cause)
}

fn header_map(headers: &[(HeaderName, Credential)]) -> anyhow::Result<HeaderMap> {
    let mut map = HeaderMap::new();
    for (name, value) in headers {
        map.try_append(name, sensitive(value.get()?.expose())?)?;
    }
    Ok(map)
}

/// Takes `user:password@` out of an address.
fn split_login(url: &WebUrl) -> (WebUrl, Option<Login>) {
    let mut bare = url.0.clone();
    let decoded =
        |text| Credential::Inline(percent_decode_str(text).decode_utf8_lossy().as_ref().into());
    let removed = bare.set_username("").and(bare.set_password(None)).is_ok() && bare != url.0;
    let login = removed.then(|| Login::Basic {
        username: decoded(url.0.username()),
        password: url.0.password().map(decoded),
    });
    (WebUrl(bare), login)
}

fn redirect_target(response: &Response) -> Option<Url> {
    let location = response.headers().get(LOCATION)?.to_str().ok()?;
    let redirects = matches!(response.status().as_u16(), 301..=303 | 307 | 308);
    response.url().join(location).ok().filter(|_| redirects)
}

fn redirected(mut request: Request, status: StatusCode, target: Url) -> Request {
    *request.url_mut() = target;
    if status == StatusCode::SEE_OTHER {
        *request.method_mut() = Method::GET;
        *request.body_mut() = None;
        request.headers_mut().remove(CONTENT_TYPE);
    }
    request
}

/// The innermost cause: reqwest's own message holds the address, and the layers between add nothing.
fn cause(error: reqwest::Error) -> anyhow::Error {
    if error.is_timeout() {
        return anyhow!("no answer in time");
    }
    anyhow!("{}", anyhow::Error::new(error.without_url()).root_cause())
}
