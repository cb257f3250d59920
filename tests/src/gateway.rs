//! A gateway in front of an engine. It insists on a tenant's prefix and header, and spoils answers.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::net;

const PREFIX: &str = "/select/hpc";
const TENANT_HEADER: &str = "x-scope-orgid: hpc";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Spoil {
    Status(u16),
    CutShort,
    /// A series is missing, and the answer says so as Thanos's does.
    Warned,
    /// The same, as that of VictoriaMetrics's cluster does.
    Partial,
    /// The answer waits for [`Gateway::mend`].
    Stalled,
}

pub struct Gateway {
    address: SocketAddr,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// Since the last mending.
    requests: usize,
    /// With the number of requests to let through first.
    spoil: Option<(usize, Spoil)>,
    mendings: usize,
    is_closed: bool,
}

impl Gateway {
    pub fn new(engine_url: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a loopback port is free");
        let address = listener.local_addr().expect("it is bound");
        let gateway = Self { address, shared: Arc::default() };
        let (shared, engine) = (gateway.shared.clone(), engine_url.to_owned());
        std::thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !shared.state().is_closed) {
                let (shared, engine) = (shared.clone(), engine.clone());
                // The client may have been killed, and the engine stopped.
                std::thread::spawn(move || _ = shared.relay(client, &engine));
            }
        });
        gateway
    }

    /// The `web` section of an updater that reads through it.
    pub fn web(&self) -> Value {
        json!({
            "url": format!("http://{}{PREFIX}", self.address),
            "http_headers": {"X-Scope-OrgID": {"values": ["hpc"]}},
        })
    }

    /// Spoils one answer, after `passed` requests.
    pub fn spoil(&self, passed: usize, spoil: Spoil) {
        self.shared.state().spoil = Some((passed, spoil));
    }

    pub fn mend(&self) {
        let mut state = self.shared.state();
        *state = State { mendings: state.mendings + 1, ..State::default() };
        self.shared.changed.notify_all();
    }

    /// Whether more than `passed` requests have come, or do within `wait`.
    pub fn has_passed(&self, passed: usize, wait: Duration) -> bool {
        let too_few = |state: &mut State| state.requests <= passed;
        let waited = self.shared.changed.wait_timeout_while(self.shared.state(), wait, too_few);
        waited.expect("no thread panics with the lock").0.requests > passed
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.mend();
        self.shared.state().is_closed = true;
        _ = TcpStream::connect(self.address);
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no thread panics with the lock")
    }

    /// Counts a request, and says what becomes of its answer.
    fn admit(&self) -> Option<Spoil> {
        let mut state = self.state();
        let spoil = state.spoil.filter(|&(passed, _)| passed == state.requests).map(|plan| plan.1);
        state.requests += 1;
        self.changed.notify_all();
        let mendings = state.mendings;
        let stalls =
            |state: &mut State| spoil == Some(Spoil::Stalled) && state.mendings == mendings;
        drop(self.changed.wait_while(state, stalls));
        spoil
    }

    fn relay(&self, mut client: TcpStream, engine: &str) -> Result<()> {
        let mut request = BufReader::new(&client);
        let lines = request.by_ref().lines().map_while(Result::ok);
        let head: Vec<_> =
            lines.take_while(|line| !line.is_empty()).map(|line| line.to_lowercase()).collect();
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: "));
        let mut form = vec![0; length.unwrap_or("0").parse()?];
        request.read_exact(&mut form)?;
        let (method, target) =
            head.first().and_then(|line| line.split_once(' ')).context("no request came")?;
        let path = target.split(' ').next().and_then(|path| path.strip_prefix(PREFIX));
        let (status, body) = match path.filter(|_| head.iter().any(|line| line == TENANT_HEADER)) {
            None => (401, "no such tenant".to_owned()),
            Some(path) => {
                let spoil = self.admit();
                let answer = net::client()
                    .request(method.to_uppercase().parse()?, format!("{engine}{path}"))
                    .header("Content-Type", "application/x-www-form-urlencoded")
                    .body(form)
                    .send()?;
                spoiled(answer.status().as_u16(), answer.text()?, spoil)?
            }
        };
        Ok(client.write_all(
            format!("HTTP/1.1 {status} X\r\nConnection: close\r\n\r\n{body}").as_bytes(),
        )?)
    }
}

fn spoiled(status: u16, whole: String, spoil: Option<Spoil>) -> Result<(u16, String)> {
    let partial = |key: &str, mark: Value| {
        let mut answer: Value = serde_json::from_str(&whole)?;
        answer["data"]["result"].as_array_mut().context("it has no result")?.pop();
        answer[key] = mark;
        Ok((status, answer.to_string()))
    };
    match spoil {
        Some(Spoil::Status(status)) => Ok((status, "not now".to_owned())),
        Some(Spoil::CutShort) => Ok((status, whole[..whole.len() * 3 / 4].to_owned())),
        Some(Spoil::Warned) => partial("warnings", json!(["a store is down"])),
        Some(Spoil::Partial) => partial("isPartial", json!(true)),
        Some(Spoil::Stalled) | None => Ok((status, whole)),
    }
}
