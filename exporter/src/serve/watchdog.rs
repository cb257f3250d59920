//! Tells systemd that the daemon lives, for as long as both the ticker and the web server do.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use sd_notify::NotifyState;

use crate::node::TICK_INTERVAL;

const TICKER_PATIENCE: Duration = TICK_INTERVAL.saturating_mul(2);

/// When the ticker last came round.
#[derive(Clone)]
pub struct Heartbeat(Arc<Mutex<Instant>>);

impl Heartbeat {
    /// Pings from the current runtime, if the unit has `WatchdogSec=`.
    pub fn start() -> Self {
        let heartbeat = Self(Arc::new(Mutex::new(Instant::now())));
        if let Some(deadline) = sd_notify::watchdog_enabled() {
            tokio::spawn(heartbeat.clone().ping_every(deadline / 3));
        }
        heartbeat
    }

    pub fn beat(&self) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
    }

    async fn ping_every(self, interval: Duration) {
        loop {
            tokio::time::sleep(interval).await;
            if self.0.lock().is_ok_and(|beat| beat.elapsed() < TICKER_PATIENCE) {
                let _ = sd_notify::notify(&[NotifyState::Watchdog]);
            }
        }
    }
}
