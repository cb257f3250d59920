//! `rate_limit`: one bucket of tokens for all clients.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::duration::PromDuration;
use crate::yaml::{Result, Section};

pub(super) struct RateLimit {
    interval: Duration,
    burst: u32,
    began: Instant,
    /// When the bucket will be full again, counted from `began`.
    full_at: Mutex<Duration>,
}

impl RateLimit {
    pub fn read(section: &mut Section) -> Result<Option<Self>> {
        let interval = section.get("interval")?.map(|PromDuration(interval)| interval);
        match (interval.filter(|interval| !interval.is_zero()), section.get("burst")?) {
            (None, _) => Ok(None),
            (Some(_), None | Some(0)) => {
                Err(section.error("no request would be answered: set `burst` to 1 or more"))
            }
            (Some(interval), Some(burst)) => {
                Ok(Some(Self { interval, burst, began: Instant::now(), full_at: Mutex::default() }))
            }
        }
    }

    pub fn admits(&self, now: Instant) -> bool {
        let now = now.duration_since(self.began);
        let mut full_at = self.full_at.lock();
        let after_this = now.max(*full_at).saturating_add(self.interval);
        let admitted = after_this - now <= self.interval.saturating_mul(self.burst);
        if admitted {
            *full_at = after_this;
        }
        admitted
    }
}
