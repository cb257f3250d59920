//! A slow device on a thread of its own, with one request in flight and back-off.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::gauge::Gauge;
use super::integrator::{Outcome, Sample};

const LONGEST_BACK_OFF: Duration = Duration::from_secs(60);
/// More than come between two ticks.
const KEPT_OUTCOMES: usize = 256;
/// How long the exporter's end waits for a device to close.
const CLOSING: Duration = Duration::from_secs(3);

/// A meter whose reading can block. It keeps a deadline of its own where it can.
pub trait Device: Send {
    fn read(&mut self) -> anyhow::Result<Reading>;
}

#[derive(Clone, Debug, Default)]
pub struct Reading {
    pub sample: Sample,
    pub gauges: Vec<Gauge>,
}

#[derive(Default)]
pub struct Latest {
    /// The last request's reading, or its error.
    pub result: Option<Result<Reading, String>>,
    pub succeeded_at: Option<Instant>,
    outcomes: VecDeque<(Instant, Option<Sample>)>,
    unstarted: Option<Box<dyn Device>>,
    running: bool,
    stopping: bool,
}

#[derive(Default)]
struct Shared {
    latest: Mutex<Latest>,
    changed: Condvar,
}

pub struct Poller {
    name: &'static str,
    interval: Duration,
    shared: Arc<Shared>,
}

impl Poller {
    pub fn new(name: &'static str, device: Box<dyn Device>, interval: Duration) -> Self {
        let poller = Self { name, interval, shared: Arc::default() };
        poller.latest().unstarted = Some(device);
        poller
    }

    /// Starts the thread, unless that is done.
    pub fn start(&self) {
        let mut latest = self.latest();
        let Some(device) = latest.unstarted.take() else { return };
        let (shared, name, interval) = (Arc::clone(&self.shared), self.name, self.interval);
        match thread::Builder::new()
            .name(name.into())
            .spawn(move || shared.poll(name, device, interval))
        {
            Ok(_) => latest.running = true,
            Err(error) => latest.result = Some(Err(format!("cannot start a thread: {error}"))),
        }
    }

    pub fn interval(&self) -> Duration {
        self.interval
    }

    /// The lock is never held during a request.
    pub fn latest(&self) -> MutexGuard<'_, Latest> {
        self.shared.latest.lock()
    }

    pub fn wait_for_first(&self, limit: Duration) -> MutexGuard<'_, Latest> {
        let mut latest = self.latest();
        self.shared.changed.wait_while_for(&mut latest, |latest| latest.result.is_none(), limit);
        latest
    }

    pub fn take_outcomes(&self) -> Vec<Outcome> {
        self.latest().outcomes.drain(..).map(|(at, sample)| (at.elapsed(), sample)).collect()
    }

    /// Ends the thread, which closes the device, and waits a little for that.
    pub fn stop(&self) {
        let mut latest = self.latest();
        if !std::mem::replace(&mut latest.stopping, true) {
            self.shared.changed.notify_all();
            self.shared.changed.wait_while_for(&mut latest, |latest| latest.running, CLOSING);
        }
    }
}

impl Drop for Poller {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Shared {
    fn poll(&self, name: &str, mut device: Box<dyn Device>, interval: Duration) {
        let mut failures = 0;
        loop {
            let asked = Instant::now();
            let result = device.read().map_err(|error| format!("{error:#}"));
            if let (Err(error), 0) = (&result, failures) {
                tracing::warn!(
                    meter = name,
                    error,
                    "A meter gives no reading; it will be asked again"
                );
            }
            failures = if result.is_ok() { 0 } else { failures + 1 };

            let (mut latest, now) = (self.latest.lock(), Instant::now());
            if latest.outcomes.len() == KEPT_OUTCOMES {
                latest.outcomes.pop_front();
            }
            latest.outcomes.push_back((now, result.as_ref().ok().map(|reading| reading.sample)));
            latest.succeeded_at = result.is_ok().then_some(now).or(latest.succeeded_at);
            latest.result = Some(result);
            self.changed.notify_all();
            let pause = pause(interval, now - asked, failures);
            self.changed.wait_while_for(&mut latest, |latest| !latest.stopping, pause);
            if latest.stopping {
                break;
            }
        }
        drop(device);
        self.latest.lock().running = false;
        self.changed.notify_all();
    }
}

/// The time until the next request. Even a slow device gets some rest.
fn pause(interval: Duration, taken: Duration, failures: u32) -> Duration {
    match failures {
        0 => interval.saturating_sub(taken).max(interval / 2),
        _ => (interval * (1 << (failures - 1).min(16))).min(LONGEST_BACK_OFF).max(interval),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{self, Receiver, Sender};

    use super::*;

    /// Says when it is asked, and answers when it is told to.
    struct Puppet(Sender<()>, Receiver<()>);

    impl Device for Puppet {
        fn read(&mut self) -> anyhow::Result<Reading> {
            self.0.send(())?;
            Ok(self.1.recv().map(|()| Reading::default())?)
        }
    }

    #[test]
    fn a_hung_device_has_one_request_and_blocks_nobody() {
        let ((ask, asked), (answer, answers)) = (mpsc::channel(), mpsc::channel());
        let poller =
            Poller::new("puppet", Box::new(Puppet(ask, answers)), Duration::from_millis(1));
        poller.start();
        asked.recv().unwrap();
        poller.start();
        assert!(poller.wait_for_first(Duration::from_millis(50)).result.is_none());
        assert!(poller.take_outcomes().is_empty() && asked.try_recv().is_err());
        answer.send(()).unwrap();
        asked.recv().unwrap();
        assert_eq!(poller.take_outcomes().len(), 1);
        drop(answer);
    }

    #[test]
    fn failures_back_off_up_to_a_minute() {
        let seconds =
            |failures| pause(Duration::from_secs(5), Duration::from_secs(1), failures).as_secs();
        assert_eq!([0, 1, 2, 3, 4, 5, 1_000_000].map(seconds), [4, 5, 10, 20, 40, 60, 60]);
    }
}
