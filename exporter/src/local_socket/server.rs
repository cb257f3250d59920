//! The exporter's end of the socket.

use std::io;
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::{sleep, timeout};

use super::queues::Queues;
use super::{MAX_LINE, REPLY_DEADLINE, Request, is_trusted, line};
use crate::node::SharedNode;

const MAX_CONNECTIONS: u64 = 2048;
/// Connections take at most one in this many of the process's open files.
const SHARE_OF_FILES: u64 = 8;
const REQUEST_DEADLINE: Duration = Duration::from_secs(1);
/// However soon it is answered, which bounds the CPU time that one user's requests take.
const SHORTEST_TURN: Duration = Duration::from_millis(25);

/// What the socket is used for.
#[derive(Clone, Copy, Debug)]
pub struct Offered {
    pub local_jobs: bool,
    pub custom_metrics: bool,
}

impl Offered {
    pub fn is_any(self) -> bool {
        self.local_jobs || self.custom_metrics
    }
}

/// Serves on the current runtime, until that ends.
pub fn spawn(
    listener: std::os::unix::net::UnixListener,
    node: SharedNode,
    offered: Offered,
) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    tokio::spawn(accept(UnixListener::from_std(listener)?, node, offered));
    Ok(())
}

async fn accept(listener: UnixListener, node: SharedNode, offered: Offered) {
    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let mut queues = Queues::new(MAX_CONNECTIONS.min(files / SHARE_OF_FILES) as usize);
    loop {
        // A flood of connections must not starve scrapes.
        tokio::task::yield_now().await;
        let Ok((stream, _)) = listener.accept().await else {
            sleep(SHORTEST_TURN).await;
            continue;
        };
        let Some(turns) = stream.peer_cred().ok().and_then(|peer| queues.join(peer.uid())) else {
            continue;
        };
        let node = node.clone();
        tokio::spawn(async move {
            // After that long the caller has given up.
            if let Ok(Ok(_turn)) = timeout(REPLY_DEADLINE, turns.acquire()).await {
                // Boxed, so that a connection that only waits has no room set aside for its answer.
                let answer = Box::pin(answer(stream, &node, offered));
                let _ = tokio::join!(answer, sleep(SHORTEST_TURN));
            }
        });
    }
}

async fn answer(mut stream: UnixStream, node: &SharedNode, offered: Offered) -> io::Result<()> {
    let peer = stream.peer_cred()?;
    let (pid, uid) = (peer.pid().unwrap_or(0), peer.uid());
    let reply = match timeout(REQUEST_DEADLINE, request(&mut stream)).await?? {
        // Without an answer, `joulebook run` measures its command itself.
        Request::Begin if !offered.local_jobs => return Ok(()),
        Request::Begin => line(&node.lock().begin_local(pid, uid)),
        Request::End { memory_peak } => line(&node.end_local(pid, uid, memory_peak).await),
        Request::Snapshot { ids } => {
            line(&is_trusted(uid).then(|| node.lock().snapshot(&ids)).flatten())
        }
        Request::Record(_) if !offered.custom_metrics => {
            line(&Err::<(), _>("this node's exporter runs without --collector.custom"))
        }
        Request::Record(entry) => {
            line(&node.record(pid, uid, &entry).await.map_err(|error| error.to_string()))
        }
    };
    stream.write_all(&reply?).await
}

async fn request(stream: &mut UnixStream) -> io::Result<Request> {
    let mut line = String::new();
    BufReader::new(stream.take(MAX_LINE)).read_line(&mut line).await?;
    Ok(serde_json::from_str(&line)?)
}
