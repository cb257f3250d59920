//! The TCP sockets to listen on.

use std::io::ErrorKind;
use std::net::TcpListener;

use anyhow::{Context, anyhow, ensure};
use listenfd::ListenFd;

/// With the standard library's 128, a burst of connections makes a scraper's wait for seconds.
const BACKLOG: i32 = 4096;

pub(super) fn bind(address: &str) -> anyhow::Result<TcpListener> {
    let listener = match address.strip_prefix(':') {
        Some(port) => TcpListener::bind(format!("[::]:{port}"))
            .or_else(|_| TcpListener::bind(format!("0.0.0.0:{port}"))),
        None => TcpListener::bind(address),
    };
    let listener = listener.map_err(|error| {
        let cure = match error.kind() {
            ErrorKind::AddrInUse => {
                "; stop what is there (the service, or its counterpart of CEEMS), or choose another address"
            }
            _ => "",
        };
        anyhow!("cannot listen on {address}: {error}{cure}")
    })?;
    rustix::net::listen(&listener, BACKLOG)?;
    Ok(listener)
}

pub(super) fn from_systemd() -> anyhow::Result<Vec<TcpListener>> {
    let mut passed = ListenFd::from_env();
    let count = passed.len();
    ensure!(
        count > 0,
        "--web.systemd-socket: no socket was passed; start the .socket unit, or remove this flag"
    );
    let take = |index| {
        let listener = passed.take_tcp_listener(index).ok().flatten();
        listener.filter(|it| rustix::net::sockopt::socket_acceptconn(it) == Ok(true)).context(
            "--web.systemd-socket: the .socket unit needs ListenStream= with a port, and Accept=no",
        )
    };
    (0..count).map(take).collect()
}
