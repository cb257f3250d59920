//! `requests_limit`: so many requests a minute from each address, or each user of the socket.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use joulebook_common::web_server::Origin;
use parking_lot::Mutex;

const PERIOD: Duration = Duration::from_mins(1);

pub struct RateLimit {
    limit: u32,
    /// When this minute began, and its requests.
    minute: Mutex<(Instant, HashMap<Origin, u32>)>,
}

impl RateLimit {
    pub fn new(limit: u32) -> Self {
        Self { limit, minute: Mutex::new((Instant::now(), HashMap::new())) }
    }

    /// The error is the seconds to wait.
    pub fn admit(&self, origin: Origin, now: Instant) -> Result<(), u64> {
        let (began, counts) = &mut *self.minute.lock();
        if now >= *began + PERIOD {
            (*began, *counts) = (now, HashMap::new());
        }
        let count = counts.entry(origin).or_default();
        *count = count.saturating_add(1);
        if *count <= self.limit { Ok(()) } else { Err((*began + PERIOD - now).as_secs() + 1) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_origin_has_its_own_count_and_each_minute_a_new_one() {
        let (limit, now) = (RateLimit::new(2), Instant::now());
        let admits = |uid, after| limit.admit(Origin::Socket(uid), now + after).is_ok();
        assert_eq!([1, 1, 1, 2].map(|uid| admits(uid, Duration::ZERO)), [true, true, false, true]);
        assert!(admits(1, PERIOD));
    }
}
