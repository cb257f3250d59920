//! Bounds what clients hold. At a limit, room is made for the newcomer: a server that refused it
//! could be shut by anyone who opens connections and waits.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::oneshot;

use super::Origin;

/// So many replies may be under way whatever their size, for scrapers that come together.
const ALWAYS_SENT: usize = 4;
/// Connections take at most one in this many of the process's open files.
const SHARE_OF_FILES: u64 = 8;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub connections: usize,
    /// Requests that are being answered, or whose reply is under way.
    pub requests: usize,
    /// The size of the replies that are under way.
    pub reply_bytes: u64,
}

pub(super) struct Connections {
    limits: Limits,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    entries: BTreeMap<u64, Entry>,
    /// Counts events, which gives ids and an order of idleness.
    clock: u64,
}

struct Entry {
    peer: Origin,
    stage: Stage,
    /// Bytes of an unfinished request are not progress.
    progressed: u64,
    /// Dropping it closes the connection.
    _open: oneshot::Sender<()>,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Waiting,
    Answering,
    Sending { bytes: u64 },
}

impl Stage {
    fn reply_bytes(self) -> Option<u64> {
        match self {
            Self::Sending { bytes } => Some(bytes),
            _ => None,
        }
    }
}

impl Table {
    fn tick(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }

    fn stages(&self) -> impl Iterator<Item = Stage> {
        self.entries.values().map(|entry| entry.stage)
    }

    /// Among the `eligible` connections, closes the idlest of the largest crowd. An address has
    /// two: those that have got nowhere yet, and the rest. A flood of either spares the other.
    fn evict(&mut self, eligible: impl Fn(Stage) -> bool) -> bool {
        let candidates = || self.entries.iter().filter(|(_, entry)| eligible(entry.stage));
        let crowd = |id: u64, entry: &Entry| (entry.peer, entry.progressed == id);
        let mut sizes = HashMap::<_, usize>::new();
        candidates().for_each(|(&id, entry)| *sizes.entry(crowd(id, entry)).or_default() += 1);
        let victim = candidates().min_by_key(|&(&id, entry)| {
            (Reverse(sizes[&crowd(id, entry)]), entry.stage == Stage::Answering, entry.progressed)
        });
        victim.map(|(&id, _)| id).and_then(|id| self.entries.remove(&id)).is_some()
    }

    fn evict_reply(&mut self) -> bool {
        self.evict(|stage| stage.reply_bytes().is_some())
    }
}

impl Connections {
    pub fn new(mut limits: Limits) -> Arc<Self> {
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let affordable = usize::try_from(files / SHARE_OF_FILES).unwrap_or(usize::MAX);
        limits.connections = limits.connections.min(affordable.max(ALWAYS_SENT));
        Arc::new(Self { limits, table: Mutex::default() })
    }

    /// The receiver wakes when the connection must close.
    pub fn seat(self: &Arc<Self>, peer: Origin) -> (Seat, oneshot::Receiver<()>) {
        let mut table = self.table.lock();
        if table.entries.len() >= self.limits.connections {
            table.evict(|_| true);
        }
        let (id, (open, evicted)) = (table.tick(), oneshot::channel());
        let entry = Entry { peer, stage: Stage::Waiting, progressed: id, _open: open };
        table.entries.insert(id, entry);
        (Seat { connections: self.clone(), id }, evicted)
    }

    /// For when the process has run out of files. `accept` says so even with nobody waiting, so
    /// the last connection stays.
    pub fn evict_one(&self) {
        let mut table = self.table.lock();
        if table.entries.len() > 1 {
            table.evict(|_| true);
        }
    }
}

/// One connection's place in the table.
pub(super) struct Seat {
    connections: Arc<Connections>,
    id: u64,
}

impl Seat {
    pub fn note_progress(&self) {
        self.advance(&mut self.connections.table.lock(), None);
    }

    /// False if the limit on requests is reached and none of them merely waits for its client.
    pub fn begin_request(&self) -> bool {
        let mut table = self.connections.table.lock();
        self.advance(&mut table, Some(Stage::Waiting));
        let in_hand = table.stages().filter(|&stage| stage != Stage::Waiting).count();
        let admitted = in_hand < self.connections.limits.requests || table.evict_reply();
        self.advance(&mut table, admitted.then_some(Stage::Answering));
        admitted
    }

    pub fn begin_reply(&self, bytes: u64) {
        let mut table = self.connections.table.lock();
        loop {
            let others = || table.stages().filter_map(Stage::reply_bytes);
            let fits = others().sum::<u64>() + bytes <= self.connections.limits.reply_bytes;
            if fits || others().count() < ALWAYS_SENT {
                break;
            }
            table.evict_reply();
        }
        self.advance(&mut table, Some(Stage::Sending { bytes }));
    }

    fn end_reply(&self) {
        if let Some(entry) = self.connections.table.lock().entries.get_mut(&self.id)
            && entry.stage.reply_bytes().is_some()
        {
            entry.stage = Stage::Waiting;
        }
    }

    fn advance(&self, table: &mut Table, stage: Option<Stage>) {
        let now = table.tick();
        if let Some(entry) = table.entries.get_mut(&self.id) {
            (entry.progressed, entry.stage) = (now, stage.unwrap_or(entry.stage));
        }
    }

    pub fn watch<S>(&self, stream: S) -> Watched<'_, S> {
        Watched { stream, seat: self }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.connections.table.lock().entries.remove(&self.id);
    }
}

/// A stream that tells its seat how the handshake or reply is getting on.
pub(super) struct Watched<'a, S> {
    stream: S,
    seat: &'a Seat,
}

impl<S: AsyncRead + Unpin> AsyncRead for Watched<'_, S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        task: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(task, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Watched<'_, S> {
    fn poll_write(
        self: Pin<&mut Self>,
        task: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(task, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        task: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.stream).poll_write_vectored(task, slices));
        self.seat.note_progress();
        Poll::Ready(written)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    /// hyper flushes once it has written all that it holds.
    fn poll_flush(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = ready!(Pin::new(&mut self.stream).poll_flush(task));
        self.seat.end_reply();
        Poll::Ready(flushed)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(task)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(number: u8) -> Origin {
        Origin::Address([127, 0, 0, number].into())
    }

    fn seats(limits: Limits, hosts: &[u8]) -> (Arc<Connections>, Vec<Seat>) {
        let connections = Connections::new(limits);
        let seats = hosts.iter().map(|&number| connections.seat(host(number)).0);
        let seats = seats.collect();
        (connections, seats)
    }

    fn open(seats: &[Seat]) -> Vec<usize> {
        let is_open = |seat: &Seat| seat.connections.table.lock().entries.contains_key(&seat.id);
        (0..seats.len()).filter(|&index| is_open(&seats[index])).collect()
    }

    #[test]
    fn the_address_with_most_connections_loses_its_idlest() {
        let limits = Limits { connections: 4, requests: 9, reply_bytes: 9 };
        let (connections, seats) = seats(limits, &[1, 2, 2, 2]);
        assert!(seats[1].begin_request());
        seats[3].note_progress();
        seats[2].note_progress();
        let _newcomer = connections.seat(host(3));
        assert_eq!(open(&seats), [0, 1, 2]);
    }

    #[test]
    fn a_flood_of_silent_connections_spares_a_handshake_from_the_same_address() {
        let limits = Limits { connections: 4, requests: 9, reply_bytes: 9 };
        let (connections, seats) = seats(limits, &[1]);
        seats[0].note_progress();
        let _flood = [0; 20].map(|_| connections.seat(host(1)));
        assert_eq!(open(&seats), [0]);
    }

    #[test]
    fn only_work_in_hand_refuses_a_request() {
        let (_, seats) = seats(Limits { connections: 9, requests: 2, reply_bytes: 9 }, &[1; 3]);
        assert!(seats[0].begin_request() && seats[1].begin_request());
        assert!(!seats[2].begin_request());
        seats[1].begin_reply(1);
        assert!(seats[2].begin_request());
        assert_eq!(open(&seats), [0, 2]);
    }

    #[test]
    fn unread_replies_are_bounded_and_read_ones_are_free() {
        let (_, seats) = seats(Limits { connections: 9, requests: 9, reply_bytes: 10 }, &[1; 7]);
        seats[0].begin_reply(100);
        seats[0].end_reply();
        seats[1..].iter().for_each(|seat| seat.begin_reply(100));
        assert_eq!(open(&seats), [0, 3, 4, 5, 6]);
    }
}
