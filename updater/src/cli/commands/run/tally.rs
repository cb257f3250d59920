//! Takes what the command's processes send with `joulebook record`, with or without an exporter.
//!
//! The runner listens on an abstract socket that is named after its process, so a descendant finds
//! it with no variable, and each end has the kernel's word for who the other is.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use joulebook_common::amounts::Amounts;
use joulebook_exporter::local_socket::{receive, send};
use joulebook_exporter::peer::Peer;
use parking_lot::Mutex;
use rustix::net::sockopt::socket_peercred;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

/// Whether the runner's log will have the amounts, or why they were refused.
type Reply = Result<bool, String>;

/// A process's id and start, which no other process has together.
type Identity = (i32, u64);

pub(super) struct Tally {
    totals: Totals,
    is_logged: bool,
    /// Until it is served. Where there is none, amounts go to the exporter alone.
    listener: Option<(UnixListener, Identity)>,
}

/// `None` once the command has ended.
#[derive(Clone)]
struct Totals(Arc<Mutex<Option<Amounts>>>);

impl Tally {
    pub fn listen(is_logged: bool) -> Self {
        let listener = own_lineage().next().and_then(|own| {
            let address = SocketAddr::from_abstract_name(socket_name(own)).ok()?;
            Some((UnixListener::bind_addr(&address).ok()?, own))
        });
        Self { totals: Totals(Arc::new(Mutex::new(Some(Amounts::default())))), is_logged, listener }
    }

    /// Call it once the command runs: a first thread changes the signals that it would inherit.
    pub fn serve(&mut self) {
        let Some((listener, own)) = self.listener.take() else { return };
        let (totals, is_logged) = (self.totals.clone(), self.is_logged);
        _ = std::thread::Builder::new().spawn(move || {
            for stream in listener.incoming().flatten() {
                _ = totals.answer(&stream, own, is_logged);
            }
        });
    }

    pub fn finish(self) -> Amounts {
        self.totals.0.lock().take().unwrap_or_default()
    }
}

impl Totals {
    fn answer(&self, stream: &UnixStream, own: Identity, is_logged: bool) -> io::Result<()> {
        let peer = socket_peercred(stream)?;
        if !lineage(peer.pid.as_raw_pid(), peer.uid.as_raw()).any(|process| process == own) {
            return Ok(());
        }
        let added = self.add(&receive(stream)?);
        let reply: Reply = added.map(|()| is_logged).map_err(|error| error.to_string());
        send(stream, &reply)
    }

    fn add(&self, amounts: &Amounts) -> Result<()> {
        let mut totals = self.0.lock();
        let totals = totals.as_mut().context("the command of `joulebook run` has ended")?;
        *totals = totals.plus(amounts.iter())?;
        Ok(())
    }
}

/// Gives `amounts` to the nearest `joulebook run` above this process, if there is one. Returns
/// whether the books will have them from it: they do not if it runs inside another job.
pub fn tell_runner(amounts: &Amounts) -> Result<bool> {
    let Some(stream) = own_lineage().skip(1).find_map(|process| connect(process).ok()) else {
        return Ok(false);
    };
    let reply = send(&stream, amounts).and_then(|()| receive::<Reply>(&stream));
    reply.context("`joulebook run` does not answer")?.map_err(anyhow::Error::msg)
}

fn connect(process: Identity) -> io::Result<UnixStream> {
    // Anyone can take a name that is free, and keep a caller waiting there.
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    let address = SocketAddrUnix::new_abstract_name(socket_name(process).as_bytes())?;
    rustix::net::connect(&socket, &address)?;
    if socket_peercred(&socket)?.pid.as_raw_pid() != process.0 {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    let stream = UnixStream::from(socket);
    stream.set_nonblocking(false)?;
    Ok(stream)
}

fn socket_name((pid, start): Identity) -> String {
    format!("joulebook-run/{pid}/{start}")
}

fn own_lineage() -> impl Iterator<Item = Identity> {
    lineage(std::process::id() as i32, rustix::process::geteuid().as_raw())
}

fn lineage(pid: i32, uid: u32) -> impl Iterator<Item = Identity> {
    let peer = Peer::of(Path::new("/proc"), pid, uid);
    let lineage = peer.iter().flat_map(Peer::lineage).map(|it| (it.pid, it.starttime));
    lineage.collect::<Vec<_>>().into_iter()
}
