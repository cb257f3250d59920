//! How commands ask the API: through the server's socket, by its URL, or within this process.

mod csv;
mod in_process;
mod rows;
mod settings;
#[cfg(test)]
mod tests;

use std::io::Read;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use jiff::tz::TimeZone;
use joulebook_common::web_client::{WebClient, WebClientConfig};
use reqwest::Method;
use reqwest::header::{AUTHORIZATION, HeaderMap};
use serde::de::DeserializeOwned;

pub use self::csv::CsvRows;
use self::in_process::InProcess;
pub use self::rows::Notes;
pub use self::settings::{ClientFlags, Settings};
use crate::access::munge;
use crate::api::BASE;
use crate::config::Config;

/// The longest silence. A large site's drafts take a while.
const TIMEOUT: Duration = Duration::from_mins(10);
const MAX_REFUSAL_BYTES: u64 = 4096;

pub type Query<'a> = &'a [(&'a str, String)];

/// It blocks, so keep it off async threads.
pub struct Client {
    way: Way,
    zone: TimeZone,
    cluster: Option<String>,
}

enum Way {
    Socket(WebClient),
    Url { web: WebClient, munge_socket: Option<PathBuf> },
    InProcess(InProcess),
}

impl Client {
    /// For whoever can read the database, and so all of it.
    pub fn in_process(config: &Config) -> Result<Self> {
        let way = Way::InProcess(InProcess::new(config)?);
        Ok(Self { way, zone: config.data.time_zone.clone(), cluster: None })
    }

    fn by_socket(path: &Path) -> Result<Self> {
        UnixStream::connect(path)
            .with_context(|| format!("no server answers at {}", path.display()))?;
        Ok(Self::by(Way::Socket(WebClientConfig::from_socket(path)?.client(TIMEOUT)?)))
    }

    fn by_url(web: &WebClientConfig, munge_socket: Option<PathBuf>) -> Result<Self> {
        Ok(Self::by(Way::Url { web: web.client(TIMEOUT)?, munge_socket }))
    }

    fn by(way: Way) -> Self {
        Self { way, zone: TimeZone::system(), cluster: None }
    }

    /// The one in which times are typed and shown.
    pub fn zone(&self) -> &TimeZone {
        &self.zone
    }

    /// The cluster that this host belongs to, if its client configuration says.
    pub fn cluster(&self) -> Option<&str> {
        self.cluster.as_deref()
    }

    pub fn url(&self) -> Option<String> {
        match &self.way {
            Way::Url { web, .. } => Some(web.url().to_string()),
            _ => None,
        }
    }

    pub fn is_in_process(&self) -> bool {
        matches!(self.way, Way::InProcess(_))
    }

    /// The rows of the route `path`, which follows `/api/v1`.
    pub fn get<T: DeserializeOwned>(&self, path: &str, query: Query) -> Result<Vec<T>> {
        rows::all(self.ask(path, query)?)
    }

    /// Gives the rows as they come.
    pub fn each<T: DeserializeOwned>(
        &self,
        path: &str,
        query: Query,
        take: impl FnMut(T) -> Result<()>,
    ) -> Result<Notes> {
        rows::each(self.ask(path, query)?, take)
    }

    /// The rows of a reply in CSV, unless it has other `columns`.
    pub fn csv(&self, path: &str, query: Query, columns: &[&str]) -> Result<Option<CsvRows<'_>>> {
        CsvRows::of(self.ask(path, query)?, columns)
    }

    /// To a running server.
    pub fn post<T: DeserializeOwned>(&self, path: &str, query: Query) -> Result<Vec<T>> {
        rows::all(self.send(Method::POST, path, query)?)
    }

    fn ask(&self, path: &str, query: Query) -> Result<Answer<'_>> {
        match &self.way {
            Way::InProcess(api) => api.ask(path, query),
            _ => self.send(Method::GET, path, query),
        }
    }

    fn send(&self, method: Method, path: &str, query: Query) -> Result<Answer<'_>> {
        let (Way::Socket(web) | Way::Url { web, .. }) = &self.way else {
            bail!("this needs a running `joulebook serve`");
        };
        let mut request = web.request(method, &format!("{BASE}{path}")).query(query);
        if let Way::Url { munge_socket, .. } = &self.way {
            let credential = munge::authorization(munge_socket.as_deref()).context(
                "MUNGE tells a server on another host who you are, so munged must run on this one",
            )?;
            request = request.header(AUTHORIZATION, credential.expose());
        }
        let response = web.send(request).map_err(with_cure)?;
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Ok(Answer { status, headers, body: Box::new(response) })
    }
}

struct Answer<'a> {
    status: u16,
    headers: HeaderMap,
    body: Box<dyn Read + 'a>,
}

impl Answer<'_> {
    /// Fails with the server's own words for why it does not answer.
    fn accepted(self) -> Result<Self> {
        let status = self.status;
        if (200..300).contains(&status) {
            return Ok(self);
        }
        let text = std::io::read_to_string(self.body.take(MAX_REFUSAL_BYTES)).unwrap_or_default();
        let json: serde_json::Value = serde_json::from_str(&text).unwrap_or_default();
        let words = json["error"].as_str().unwrap_or(text.trim());
        match status {
            400 => bail!("{words}"),
            403 => bail!("{words}: `server.admin.users` lists the admins"),
            _ => bail!("the server answers {status}: {words}"),
        }
    }
}

/// The two failures that a URL typed by hand leads to, in words that say nothing to its user.
fn with_cure(cause: anyhow::Error) -> anyhow::Error {
    let words = format!("{cause:#}");
    let cures = [
        ("invalid HTTP version", "If the server uses TLS, its URL begins with https://"),
        ("UnknownIssuer", "Name the server's ca.crt as `tls_config: {ca_file: ...}` in client.yml"),
    ];
    let cure = cures.into_iter().find(|(sign, _)| words.contains(sign));
    cure.map_or(cause, |(_, cure)| anyhow::anyhow!("{words}. {cure}"))
}

fn broken(cause: impl std::fmt::Display) -> anyhow::Error {
    anyhow::anyhow!("the reply broke off, or is not joulebook's: {cause}")
}
