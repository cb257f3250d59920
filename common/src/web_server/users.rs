//! `basic_auth_users`.

use std::collections::HashMap;
use std::hint::black_box;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bcrypt::HashParts;
use hyper::header::HeaderMap;
use parking_lot::Mutex;
use ring::digest::{SHA256, digest};
use tokio::sync::Semaphore;

use super::peer::credential;
use crate::secret::Secret;
use crate::yaml::{Node, Result};

/// A dearer hash takes seconds, and everyone who logs in waits behind it.
const COSTS: std::ops::RangeInclusive<u32> = 4..=18;

/// Guesses take at most one CPU.
static HASHER: Semaphore = Semaphore::const_new(1);

pub(super) struct Users {
    /// Each name's hash and its cost.
    hashes: HashMap<String, (Secret, u32)>,
    /// A digest of each name's latest right login, so that a scrape needs no bcrypt.
    accepted: Mutex<HashMap<Vec<u8>, String>>,
}

impl Users {
    /// `None` if there are no users, which lets everyone in.
    pub fn read(entries: &[(String, Node)]) -> Result<Option<Arc<Self>>> {
        let mut hashes = HashMap::new();
        for (name, node) in entries {
            if name.contains(':') {
                return Err(node.error("a user's name cannot hold a colon"));
            }
            let hash = node.text()?.trim();
            let parts: HashParts = hash.parse().map_err(|_| {
                node.error(
                    "expected a bcrypt hash, as `htpasswd -nBC 10 NAME` prints after the colon",
                )
            })?;
            if !COSTS.contains(&parts.get_cost()) {
                return Err(node.error("the hash's cost must be between 4 and 18"));
            }
            hashes.insert(name.clone(), (hash.into(), parts.get_cost()));
        }
        Ok((!hashes.is_empty()).then(|| Arc::new(Self { hashes, accepted: Mutex::default() })))
    }

    pub async fn admit(self: &Arc<Self>, headers: &HeaderMap) -> bool {
        let Some(login) = basic_login(headers) else { return false };
        let fingerprint = digest(&SHA256, &login);
        let is_known = || self.accepted.lock().contains_key(fingerprint.as_ref());
        if is_known() {
            return true;
        }
        let turn = HASHER.acquire().await;
        if is_known() {
            return true;
        }
        let users = self.clone();
        // The turn lasts as long as the hash, even if the client hangs up.
        let verdict = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            let name = users.verify(&login)?;
            let mut accepted = users.accepted.lock();
            accepted.retain(|_, other| other != name);
            accepted.insert(fingerprint.as_ref().to_vec(), name.to_owned());
            Some(())
        });
        matches!(verdict.await, Ok(Some(())))
    }

    /// Every refusal takes as long as the dearest hash, so that time does not tell who is a user.
    fn verify<'a>(&self, login: &'a [u8]) -> Option<&'a str> {
        let colon = login.iter().position(|&byte| byte == b':')?;
        let (name, password) = (str::from_utf8(&login[..colon]).ok()?, &login[colon + 1..]);
        let user = self.hashes.get(name);
        if user.is_some_and(|(hash, _)| bcrypt::verify(password, hash.expose()).unwrap_or(false)) {
            return Some(name);
        }
        let dearest = self.hashes.values().map(|&(_, cost)| cost).max()?;
        for cost in padding(user.map(|&(_, cost)| cost), dearest) {
            let _ = black_box(bcrypt::hash_with_salt(password, cost, [0; 16]));
        }
        None
    }
}

/// The costs of the hashes that make up the difference. Each step of cost doubles the work.
fn padding(spent: Option<u32>, dearest: u32) -> std::ops::Range<u32> {
    spent.map_or(dearest..dearest + 1, |spent| spent..dearest)
}

/// `name:password`.
fn basic_login(headers: &HeaderMap) -> Option<Vec<u8>> {
    STANDARD.decode(credential(headers, "basic")?).ok()
}

#[cfg(test)]
mod tests {
    use hyper::header::AUTHORIZATION;

    use super::*;

    #[test]
    fn every_refusal_is_the_same_work() {
        for spent in [None, Some(4), Some(9), Some(12)] {
            let work: u32 = padding(spent, 12).chain(spent).map(|cost| 1 << cost).sum();
            assert_eq!(work, 1 << 12);
        }
    }

    #[tokio::test]
    async fn a_known_login_does_not_wait_for_the_hasher() {
        let hash = bcrypt::hash_with_salt("b", 4, [1; 16]).unwrap();
        let file = crate::yaml::parse(&format!("a: {hash}"), "web.yml".as_ref()).unwrap();
        let users = Users::read(file.entries().unwrap()).unwrap().unwrap();
        let headers = HeaderMap::from_iter([(AUTHORIZATION, "basic YTpi".parse().unwrap())]);
        assert!(users.admit(&headers).await);
        let _busy = HASHER.acquire().await;
        let verdict = tokio::time::timeout(std::time::Duration::ZERO, users.admit(&headers));
        assert_eq!(verdict.await, Ok(true));
    }
}
