//! The listening sockets.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use anyhow::{Context, ensure};
use listenfd::ListenFd;

/// With the standard library's 128, a burst of connections makes a scraper's wait for seconds.
const BACKLOG: i32 = 4096;

pub(super) fn bind(address: &str) -> anyhow::Result<TcpListener> {
    let listener = match address.strip_prefix(':') {
        Some(port) => TcpListener::bind(format!("[::]:{port}"))
            .or_else(|_| TcpListener::bind(format!("0.0.0.0:{port}"))),
        None => TcpListener::bind(address),
    };
    let listener = listener.with_context(|| format!("cannot listen on {address}"))?;
    rustix::net::listen(&listener, BACKLOG)?;
    Ok(listener)
}

/// Takes the place of a socket that nobody serves any more, and of nothing else.
pub(super) fn bind_socket(path: &Path) -> anyhow::Result<UnixListener> {
    let open = || {
        if let Some(folder) = path.parent().filter(|folder| fs::create_dir(folder).is_ok()) {
            fs::set_permissions(folder, fs::Permissions::from_mode(0o755))?;
        }
        if path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket()) {
            ensure!(UnixStream::connect(path).is_err(), "another server is listening there");
            fs::remove_file(path)?;
        }
        let listener = UnixListener::bind(path)?;
        fs::set_permissions(path, fs::Permissions::from_mode(0o666))?;
        Ok(listener)
    };
    open().with_context(|| format!("cannot listen on {}", path.display()))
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
