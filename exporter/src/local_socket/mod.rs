//! How `joulebook run`, `record` and `epilog` reach the exporter: one line of JSON each way, on a
//! Unix socket. This is the messages and the commands' end, and `server` is the exporter's.
//!
//! The kernel says which process is asking, so nobody can speak for another's job, and the exporter
//! measures the job itself.

mod queues;
mod server;

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

use anyhow::Context;
use clap::Args;
use joulebook_common::unix_socket;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub(crate) use self::server::{Offered, spawn};
use crate::node::{Receipt, Snapshot};
use crate::recorded::Entry;
use crate::units::local::Refusal;

const MAX_LINE: u64 = 4096;
const REPLY_DEADLINE: Duration = Duration::from_secs(5);
/// Ids below this are the system's, by the default of `login.defs`.
const FIRST_ORDINARY_UID: u32 = 1000;

#[derive(Args, Clone, Debug)]
pub struct SocketFlag {
    /// Where commands on the node reach the exporter: a path, or @NAME for an abstract socket
    #[arg(
        long = "local.socket",
        env = "JOULEBOOK_LOCAL_SOCKET",
        default_value = "@joulebook-exporter"
    )]
    pub socket: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Request {
    Begin,
    End { memory_peak: u64 },
    Record(Entry),
    Snapshot { ids: Vec<String> },
}

impl SocketFlag {
    fn address(&self) -> io::Result<SocketAddr> {
        match self.socket.strip_prefix('@') {
            Some(name) => SocketAddr::from_abstract_name(name),
            None => SocketAddr::from_pathname(&self.socket),
        }
    }

    /// Opens the socket to every user.
    pub(crate) fn listen(&self) -> anyhow::Result<UnixListener> {
        match self.socket.starts_with('@') {
            true => (self.address().and_then(|address| UnixListener::bind_addr(&address)))
                .with_context(|| format!("cannot listen on {}", self.socket)),
            false => unix_socket::open_to_all(self.socket.as_ref()),
        }
    }

    /// Asks the exporter to follow this process's descendants. The answer is the job's id.
    pub fn begin(&self) -> io::Result<Result<String, Refusal>> {
        self.ask(&Request::Begin)
    }

    /// Tells the exporter that the job is over. `None` if it no longer knows the job.
    pub fn end(&self, memory_peak: u64) -> io::Result<Option<Receipt>> {
        self.ask(&Request::End { memory_peak })
    }

    /// Adds `entry` to the job that this process is in, or gives the exporter's reason not to.
    pub fn record(&self, entry: &Entry) -> io::Result<Result<(), String>> {
        self.ask(&Request::Record(entry.clone()))
    }

    /// The counters of a Grid Engine job with one of these ids. An ordinary user gets none.
    pub fn snapshot(&self, ids: Vec<String>) -> io::Result<Option<Snapshot>> {
        self.ask(&Request::Snapshot { ids })
    }

    fn ask<T: DeserializeOwned>(&self, request: &Request) -> io::Result<T> {
        let stream = UnixStream::connect_addr(&self.address()?)?;
        // Anyone can take an abstract name that is free.
        let owner = rustix::net::sockopt::socket_peercred(&stream)?.uid;
        if !is_trusted(owner.as_raw()) {
            return Err(io::Error::new(
                io::ErrorKind::PermissionDenied,
                "the socket belongs to another ordinary user",
            ));
        }
        send(&stream, request)?;
        receive(&stream)
    }
}

/// Whether a user is the system's, or our own.
fn is_trusted(uid: u32) -> bool {
    uid < FIRST_ORDINARY_UID || uid == rustix::process::geteuid().as_raw()
}

pub fn send(mut stream: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    stream.write_all(&line(message)?)
}

pub fn receive<T: DeserializeOwned>(stream: &UnixStream) -> io::Result<T> {
    stream.set_read_timeout(Some(REPLY_DEADLINE))?;
    let mut message = String::new();
    BufReader::new(stream.take(MAX_LINE)).read_line(&mut message)?;
    Ok(serde_json::from_str(&message)?)
}

fn line(message: &impl Serialize) -> io::Result<Vec<u8>> {
    Ok((serde_json::to_string(message)? + "\n").into_bytes())
}
