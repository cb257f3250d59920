//! A cluster's backends: which are up, and whose turn it is.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use hyper::StatusCode;
use hyper::header::CONTENT_TYPE;
use joulebook_common::web_client::WebClient;
use reqwest::blocking::{RequestBuilder, Response};
use tracing::{info, warn};

use super::Kind;
use super::refusal::{self, Refusal};
use crate::config::{self, Strategy};

/// A little over Prometheus's own limit, so that its message comes first.
const TIMEOUT: Duration = Duration::from_secs(130);
const CHECK_EVERY: Duration = Duration::from_secs(10);

pub struct Backend {
    client: WebClient,
    pub filter_labels: Vec<String>,
    is_up: AtomicBool,
    /// Since its last check.
    is_known_strict: AtomicBool,
    in_flight: AtomicUsize,
}

impl Backend {
    pub fn new(config: &config::Backend) -> Result<Self> {
        Ok(Self {
            client: config.web.client(TIMEOUT)?,
            filter_labels: config.filter_labels.clone(),
            is_up: true.into(),
            is_known_strict: false.into(),
            in_flight: 0.into(),
        })
    }

    pub fn check(&self, kind: Kind) -> Result<String> {
        self.is_known_strict.store(false, Relaxed);
        let request = match kind {
            // Engines have their health routes in different places, but all answer a query.
            Kind::Tsdb => self.client.get("api/v1/query").query(&[("query", "1")]),
            Kind::Pyroscope => self.client.get("ready"),
        };
        let status = self.client.send(request.timeout(CHECK_EVERY))?.status();
        ensure!(status.is_success(), "{} answers {status}", self.client.url());
        Ok(format!("{} answers", self.client.url()))
    }

    /// MetricsQL reads samples beside a range too. It gives itself away by knowing `now`.
    pub fn has_strict_ranges(&self) -> Result<bool> {
        if self.is_known_strict.load(Relaxed) {
            return Ok(true);
        }
        let reply = self.send(&|client| client.post("api/v1/query").form(&[("query", "now()")]))?;
        let is_strict = reply.status() == StatusCode::BAD_REQUEST;
        self.is_known_strict.store(is_strict, Relaxed);
        Ok(is_strict)
    }

    pub fn send(&self, request: &dyn Fn(&WebClient) -> RequestBuilder) -> Result<Response> {
        // Compressing a reply costs the engine more than the query does.
        let reply =
            self.client.send(request(&self.client).header("Accept-Encoding", "identity"))?;
        // An error in JSON is the engine's verdict on the query, such as that it took too long.
        let format = reply.headers().get(CONTENT_TYPE).and_then(|format| format.to_str().ok());
        let is_verdict = format.is_some_and(|format| format.contains("json"));
        let status = reply.status();
        ensure!(is_verdict || !status.is_server_error(), "{} answers {status}", self.client.url());
        Ok(reply)
    }

    fn note<T>(&self, outcome: Result<T>) -> Option<T> {
        match (self.is_up.swap(outcome.is_ok(), Relaxed), &outcome) {
            (true, Err(cause)) => warn!("a backend of the gate is down: {cause:#}"),
            (false, Ok(_)) => info!("the gate's backend {} is up", self.client.url()),
            _ => {}
        }
        outcome.ok()
    }
}

/// A backend that is busy with one more request until this is dropped.
pub struct Turn(pub Arc<Backend>);

impl Drop for Turn {
    fn drop(&mut self) {
        self.0.in_flight.fetch_sub(1, Relaxed);
    }
}

pub struct Pool {
    strategy: Strategy,
    backends: Vec<Arc<Backend>>,
    turns: AtomicUsize,
}

impl Pool {
    pub fn new(strategy: Strategy) -> Self {
        Self { strategy, backends: Vec::new(), turns: 0.into() }
    }

    /// Checks the backend's health for as long as the pool lives.
    pub fn add(&mut self, backend: Backend, kind: Kind) -> Result<()> {
        let backend = Arc::new(backend);
        let watched = Arc::downgrade(&backend);
        thread::Builder::new().spawn(move || {
            while watched.upgrade().map(|backend| backend.note(backend.check(kind))).is_some() {
                thread::sleep(CHECK_EVERY);
            }
        })?;
        self.backends.push(backend);
        Ok(())
    }

    pub fn is_up(&self) -> bool {
        self.backends.iter().any(|backend| backend.is_up.load(Relaxed))
    }

    pub fn send(
        &self,
        request: impl Fn(&WebClient) -> RequestBuilder,
    ) -> refusal::Result<(Response, Turn)> {
        self.attempt(|backend| backend.send(&request))
    }

    /// Tries twice. An error means that the backend is down.
    pub fn attempt<T>(&self, work: impl Fn(&Backend) -> Result<T>) -> refusal::Result<(T, Turn)> {
        let mut failed = None;
        for _ in 0..2 {
            let Some(turn) = self.pick(failed.as_ref()) else { break };
            match turn.0.note(work(&turn.0)) {
                Some(reply) => return Ok((reply, turn)),
                None => failed = Some(turn.0.clone()),
            }
        }
        Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "no backend of this cluster answers"))
    }

    /// One that is down is the last resort: it may have come back since it was checked.
    fn pick(&self, failed: Option<&Arc<Backend>>) -> Option<Turn> {
        let rank = |backend: &Arc<Backend>| {
            let load = (self.strategy == Strategy::LeastConnection)
                .then(|| backend.in_flight.load(Relaxed));
            (failed.is_some_and(|it| Arc::ptr_eq(it, backend)), !backend.is_up.load(Relaxed), load)
        };
        let ranked: Vec<_> = self.backends.iter().map(|backend| (rank(backend), backend)).collect();
        let best = ranked.iter().map(|(rank, _)| rank).min()?;
        let equals: Vec<_> = ranked.iter().filter(|(rank, _)| rank == best).collect();
        let (_, backend) = equals[self.turns.fetch_add(1, Relaxed) % equals.len()];
        backend.in_flight.fetch_add(1, Relaxed);
        Some(Turn(Arc::clone(backend)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    /// Three backends that are never asked anything.
    fn pool(strategy: &str) -> Pool {
        let text = format!(
            "clusters: {{id: a, manager: slurm}}\n\
             ceems_lb: {{strategy: {strategy}, backends: {{id: a, tsdb: {{web: {{url: 'http://127.0.0.1'}}}}}}}}"
        );
        let gate = Config::parse(&text, "config.yml".as_ref()).unwrap().gate;
        let backends = [0; 3].map(|_| Arc::new(Backend::new(&gate.tsdb.backends[0]).unwrap()));
        Pool { backends: backends.into(), ..Pool::new(gate.strategy) }
    }

    fn picks(pool: &Pool, count: usize) -> Vec<usize> {
        let index = |turn: Turn| pool.backends.iter().position(|it| Arc::ptr_eq(it, &turn.0));
        (0..count).filter_map(|_| index(pool.pick(None)?)).collect()
    }

    #[test]
    fn round_robin_shares_evenly_among_those_that_are_up() {
        let pool = pool("round-robin");
        let _busy = pool.pick(None);
        assert_eq!(picks(&pool, 5), [1, 2, 0, 1, 2]);
        pool.backends[1].is_up.store(false, Relaxed);
        assert_eq!(picks(&pool, 4), [0, 2, 0, 2]);
    }

    #[test]
    fn least_connection_passes_over_the_busy() {
        let pool = pool("least-connection");
        let busy = [pool.pick(None), pool.pick(None)];
        assert_eq!(picks(&pool, 4), [1, 1, 1, 1]);
        drop(busy);
        assert_eq!(picks(&pool, 3), [0, 1, 2]);
    }
}
