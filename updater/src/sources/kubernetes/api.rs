//! Lists and watches.

use std::io::{BufRead, BufReader, Read};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use joulebook_common::web_client::WebClient;
use reqwest::StatusCode;
use reqwest::blocking::Response;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;

use super::{Settings, login};
use crate::sources::remote;

pub const PODS: &str = "api/v1/pods";
pub const NAMESPACES: &str = "api/v1/namespaces";
pub const ROLE_BINDINGS: &str = "apis/rbac.authorization.k8s.io/v1/rolebindings";

const TIMEOUT: Duration = Duration::from_mins(2);
/// A page of objects as large as etcd allows is still within the limit on replies.
pub const PAGE: u32 = 128;
/// The server sends what a watch has missed at once, and then waits this long for more.
const WATCH_SECONDS: &str = "1";
const EVENT_LIMIT: u64 = 16 << 20;

pub struct Api(WebClient);

/// The cause of an error with the status 403.
#[derive(Debug)]
pub struct Forbidden(String);

impl std::fmt::Display for Forbidden {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}; kubernetes/updater-rbac.yaml has the rights that it needs", self.0)
    }
}

impl std::error::Error for Forbidden {}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Page {
    pub resource_version: String,
    /// Empty on the last page.
    #[serde(default, rename = "continue")]
    pub next: String,
    #[serde(default)]
    pub remaining_item_count: u64,
}

/// A line of a watch.
#[derive(Deserialize)]
pub struct Event<'a> {
    #[serde(rename = "type")]
    pub kind: &'a str,
    #[serde(borrow)]
    pub object: &'a RawValue,
}

/// Why a watch is over.
#[derive(Debug, PartialEq)]
pub enum WatchEnd {
    TimedOut,
    Stopped,
    /// The server no longer has the changes since that version.
    Expired,
}

impl Api {
    pub fn connect(settings: &Settings) -> Result<Self> {
        Ok(Self(login::web_client(settings)?.client(TIMEOUT)?))
    }

    pub fn url(&self) -> String {
        self.0.url().to_string()
    }

    /// `next` is that of the page before, or empty.
    pub fn page(&self, path: &str, size: u32, next: &str, each: impl FnMut(&str)) -> Result<Page> {
        let size = size.to_string();
        let query = [("limit", size.as_str()), ("continue", next)];
        let reply = self.accepted(self.get(path, &query[..1 + usize::from(!next.is_empty())])?)?;
        let read = || {
            let others = Value::Object(remote::read_list(reply, "items", each)?);
            let page = Page::deserialize(&others["metadata"])?;
            ensure!(next.is_empty() || page.next != next, "its pages go round in a circle");
            Ok(page)
        };
        read().with_context(|| format!("cannot read {}/{path}", self.url()))
    }

    /// The object of that name, if there is one. It takes only the right to list.
    pub fn named<T: DeserializeOwned>(&self, path: &str, name: &str) -> Result<Option<T>> {
        #[derive(Deserialize)]
        struct List<T> {
            items: Vec<T>,
        }
        let selector = format!("metadata.name={name}");
        let reply = self.accepted(self.get(path, &[("fieldSelector", &selector)])?)?;
        let list = remote::read_object(reply).map(|mut list: List<T>| list.items.pop());
        list.with_context(|| format!("cannot read {}/{path}", self.url()))
    }

    pub fn list(&self, path: &str, mut each: impl FnMut(&str)) -> Result<()> {
        let mut next = String::new();
        loop {
            next = self.page(path, PAGE, &next, &mut each)?.next;
            if next.is_empty() {
                return Ok(());
            }
        }
    }

    /// Gives the pods' events after `version`, for as long as `each` wants more.
    pub fn watch(
        &self,
        version: &str,
        each: impl FnMut(Event) -> Result<bool>,
    ) -> Result<WatchEnd> {
        let query = [
            ("watch", "1"),
            ("resourceVersion", version),
            ("allowWatchBookmarks", "true"),
            ("timeoutSeconds", WATCH_SECONDS),
        ];
        let reply = self.get(PODS, &query)?;
        if reply.status() == StatusCode::GONE {
            return Ok(WatchEnd::Expired);
        }
        let events = read_events(BufReader::new(self.accepted(reply)?), each);
        events.with_context(|| format!("cannot watch {}/{PODS}", self.url()))
    }

    fn get(&self, path: &str, query: &[(&str, &str)]) -> Result<Response> {
        self.0.send(self.0.get(path).query(query))
    }

    fn accepted(&self, reply: Response) -> Result<Response> {
        let status = reply.status();
        if status == StatusCode::OK {
            return Ok(reply);
        }
        let answer = format!("{} answers {status} ({})", self.url(), remote::excerpt(reply));
        match status {
            StatusCode::FORBIDDEN => Err(Forbidden(answer).into()),
            StatusCode::UNAUTHORIZED => {
                bail!("{answer}; the token or client certificate is wrong or has expired")
            }
            _ => bail!("{answer}"),
        }
    }
}

pub fn read_events(
    mut stream: impl BufRead,
    mut each: impl FnMut(Event) -> Result<bool>,
) -> Result<WatchEnd> {
    let mut line = Vec::new();
    loop {
        line.clear();
        let length = stream.by_ref().take(EVENT_LIMIT).read_until(b'\n', &mut line)?;
        ensure!((length as u64) < EVENT_LIMIT, "an event is over {} MiB", EVENT_LIMIT >> 20);
        // An event that was cut off comes again with the next watch.
        if line.last() != Some(&b'\n') {
            return Ok(WatchEnd::TimedOut);
        }
        let event: Event = serde_json::from_slice(&line)?;
        // It comes with the HTTP status 200.
        if event.kind == "ERROR" {
            let status: Value = serde_json::from_str(event.object.get())?;
            ensure!(status["code"] == 410, "{}", remote::excerpt(event.object.get().as_bytes()));
            return Ok(WatchEnd::Expired);
        }
        if !each(event)? {
            return Ok(WatchEnd::Stopped);
        }
    }
}
