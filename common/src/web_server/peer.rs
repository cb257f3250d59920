//! What the server knows of who sent a request.

use std::net::IpAddr;
use std::sync::Arc;

use hyper::header::{AUTHORIZATION, HeaderMap};
use tokio::sync::Semaphore;

/// Forged credentials take at most this many threads.
static CHECKERS: Semaphore = Semaphore::const_new(2);

/// It is among the extensions of every request that is let in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer {
    pub origin: Origin,
    pub proof: Proof,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Origin {
    Address(IpAddr),
    /// The Unix socket, and the uid that the kernel gives for its other end.
    Socket(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Proof {
    None,
    /// A password, token or client certificate that the web configuration file accepts.
    Login,
    /// The user of this machine at the other end of the Unix socket.
    LocalUser(u32),
    /// The user whom a [`Scheme`] vouches for.
    RemoteUser(u32),
}

type Verify = dyn Fn(&str) -> anyhow::Result<u32> + Send + Sync;

/// A scheme of the `Authorization` header that proves a uid, and stands in for a password.
#[derive(Clone)]
pub struct Scheme {
    pub name: &'static str,
    /// It may block. The client is shown its error.
    pub verify: Arc<Verify>,
}

impl Scheme {
    /// `None` if the request does not use this scheme.
    pub(super) async fn user(&self, headers: &HeaderMap) -> Option<anyhow::Result<u32>> {
        let (credential, verify) =
            (credential(headers, self.name)?.to_owned(), self.verify.clone());
        let turn = CHECKERS.acquire().await;
        let verdict = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            verify(&credential)
        });
        Some(verdict.await.unwrap_or_else(|panic| Err(panic.into())))
    }
}

/// What follows `scheme` in the `Authorization` header.
pub(super) fn credential<'a>(headers: &'a HeaderMap, scheme: &str) -> Option<&'a str> {
    let (name, credential) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    name.eq_ignore_ascii_case(scheme).then(|| credential.trim())
}
