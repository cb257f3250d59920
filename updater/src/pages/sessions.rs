//! Signed links, and the sessions that they are exchanged for.
//!
//! The key and the sessions are in this process's memory alone, so a restart ends them all.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use parking_lot::Mutex;
use ring::digest::SHA256_OUTPUT_LEN;
use ring::hmac;
use ring::rand::{SystemRandom, generate};
use serde::{Deserialize, Serialize};

pub const LINK_LIFE: Duration = Duration::from_mins(5);
pub const SESSION_LIFE: Duration = Duration::from_hours(12);
/// One more ends that user's oldest.
const SESSIONS_OF_A_USER: usize = 20;

/// It holds no rights but the owner's, so that each page goes by those of the moment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub name: String,
    pub owns_the_books: bool,
    /// Whether the name is that of the asker's Unix account, and not one that the books' owner gave.
    pub is_unix_user: bool,
}

#[derive(Serialize, Deserialize)]
struct Ticket {
    who: Identity,
    target: String,
    nonce: [u8; 8],
    /// In seconds since the key was made.
    expires: u64,
}

pub struct Sessions {
    key: hmac::Key,
    born: Instant,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The links that have been used and have not expired, by their nonces.
    spent: HashMap<[u8; 8], u64>,
    /// By their cookies, each with when it began.
    open: HashMap<String, (Identity, Instant)>,
}

impl Sessions {
    pub fn new() -> Result<Self> {
        let key = hmac::Key::new(hmac::HMAC_SHA256, &random::<32>()?);
        Ok(Self { key, born: Instant::now(), state: Mutex::default() })
    }

    /// What a link carries. `target` is the page that it leads to.
    pub fn issue(&self, who: Identity, target: String, now: Instant) -> Result<String> {
        let expires = (now + LINK_LIFE).duration_since(self.born).as_secs();
        let ticket = postcard::to_stdvec(&Ticket { who, target, nonce: random()?, expires })?;
        Ok(URL_SAFE_NO_PAD.encode([hmac::sign(&self.key, &ticket).as_ref(), &ticket].concat()))
    }

    /// A new session's cookie and the link's target; `None` if the link is forged, used or old.
    pub fn redeem(&self, token: &str, now: Instant) -> Result<Option<(String, String)>> {
        let (mut state, age) = (self.state.lock(), now.duration_since(self.born).as_secs());
        let Some(ticket) = self.verify(token).filter(|ticket| age < ticket.expires) else {
            return Ok(None);
        };
        state.spent.retain(|_, expires| age < *expires + LINK_LIFE.as_secs());
        if state.spent.insert(ticket.nonce, ticket.expires).is_some() {
            return Ok(None);
        }
        state.open.retain(|_, (_, began)| now < *began + SESSION_LIFE);
        let own = || state.open.iter().filter(|(_, (who, _))| who.name == ticket.who.name);
        let oldest = own().min_by_key(|(_, (_, began))| *began).map(|(cookie, _)| cookie.clone());
        if let Some(oldest) = oldest.filter(|_| own().count() >= SESSIONS_OF_A_USER) {
            state.open.remove(&oldest);
        }
        let cookie = URL_SAFE_NO_PAD.encode(random::<32>()?);
        state.open.insert(cookie.clone(), (ticket.who, now));
        Ok(Some((cookie, ticket.target)))
    }

    pub fn find(&self, cookie: &str, now: Instant) -> Option<Identity> {
        let (who, began) = self.state.lock().open.get(cookie)?.clone();
        (now < began + SESSION_LIFE).then_some(who)
    }

    pub fn end(&self, cookie: &str) {
        self.state.lock().open.remove(cookie);
    }

    /// A label of a host name, which is the same for all of a user's links and cannot be guessed.
    pub fn private_label(&self, user: &str) -> String {
        // No ticket begins like this, since it would be a name's length without an end.
        let tag = hmac::sign(&self.key, &[&[0xff; 16], user.as_bytes()].concat());
        tag.as_ref()[..8].iter().map(|byte| format!("{byte:02x}")).collect()
    }

    fn verify(&self, token: &str) -> Option<Ticket> {
        let bytes = URL_SAFE_NO_PAD.decode(token).ok()?;
        let (tag, ticket) = bytes.split_at_checked(SHA256_OUTPUT_LEN)?;
        hmac::verify(&self.key, ticket, tag).ok()?;
        postcard::from_bytes(ticket).ok()
    }
}

fn random<const N: usize>() -> Result<[u8; N]> {
    let bytes = generate(&SystemRandom::new()).map_err(|_| anyhow!("there is no randomness"))?;
    Ok(bytes.expose())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn user(name: &str) -> Identity {
        Identity { name: name.into(), owns_the_books: false, is_unix_user: true }
    }

    #[test]
    fn a_link_works_once_for_a_while_on_its_own_server_and_unchanged() {
        let (sessions, now) = (Sessions::new().unwrap(), Instant::now());
        let token = sessions.issue(user("ann"), "/job".into(), now).unwrap();
        let redeem = |token: &str, now| sessions.redeem(token, now).unwrap();
        let bytes = URL_SAFE_NO_PAD.decode(&token).unwrap();
        for index in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[index] ^= 1;
            assert_eq!(redeem(&URL_SAFE_NO_PAD.encode(changed), now), None);
            assert_eq!(redeem(&URL_SAFE_NO_PAD.encode(&bytes[..index]), now), None);
        }
        assert_eq!(redeem(&token, now + LINK_LIFE), None);
        assert_eq!(Sessions::new().unwrap().redeem(&token, now).unwrap(), None);

        let (cookie, target) = redeem(&token, now).unwrap();
        assert_eq!((sessions.find(&cookie, now), &*target), (Some(user("ann")), "/job"));
        assert_eq!(redeem(&token, now), None);
        assert_eq!(sessions.find(&cookie, now + SESSION_LIFE), None);
    }

    #[test]
    fn a_user_with_too_many_sessions_loses_only_their_own_oldest() {
        let (sessions, now) = (Sessions::new().unwrap(), Instant::now());
        let enter = |name, order: usize| {
            let token = sessions.issue(user(name), String::new(), now).unwrap();
            sessions.redeem(&token, now + Duration::from_secs(order as u64)).unwrap().unwrap().0
        };
        let other = enter("bo", 0);
        let own: Vec<_> = (0..=SESSIONS_OF_A_USER).map(|order| enter("ann", order)).collect();
        let is_open = [&other, &own[0], &own[1]].map(|cookie| sessions.find(cookie, now).is_some());
        assert_eq!(is_open, [true, false, true]);
    }
}
