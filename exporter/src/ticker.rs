//! The thread that keeps the ledger going, whether or not anyone scrapes.

use std::io;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use joulebook_common::{heap, systemd};
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::time::{ClockId, clock_gettime};

use crate::node::{SharedNode, TICK_INTERVAL};

/// After its work the thread rests this many times as long, so that no storm of cgroup events
/// takes more than a twentieth of a CPU.
const REST_FACTOR: u32 = 19;
/// This much rest can be put off: a job goes in several events, and pays until the last is seen.
const BURST: Duration = Duration::from_secs(1);
const TRIM_INTERVAL: Duration = Duration::from_secs(1);
const HUNG_AFTER: Duration = TICK_INTERVAL.saturating_mul(2);

/// Also feeds systemd's watchdog from the current runtime, so that a hang of either shows.
pub fn start(node: SharedNode) -> io::Result<()> {
    let came_round = Arc::new(Mutex::new(Instant::now()));
    let watched = came_round.clone();
    systemd::feed_watchdog(move || watched.lock().elapsed() < HUNG_AFTER);
    thread::Builder::new().name("ticker".into()).spawn(move || run(&node, &came_round)).map(drop)
}

fn run(node: &SharedNode, came_round: &Mutex<Instant>) {
    let doorbell = node.lock().doorbell();
    let (mut rested, mut trimmed) = (Instant::now(), Instant::now());
    loop {
        let before = own_cpu_time();
        let wait = node.lock().attend();
        let now = Instant::now();
        *came_round.lock() = now;
        rested = rested.max(now)
            + (own_cpu_time().saturating_sub(before) * REST_FACTOR).min(TICK_INTERVAL);
        let rest = (rested - now).saturating_sub(BURST);
        thread::sleep(rest);

        let mut bells: Vec<_> =
            doorbell.iter().map(|bell| PollFd::new(bell, PollFlags::IN)).collect();
        let rung = poll(&mut bells, Timespec::try_from(wait.saturating_sub(rest)).ok().as_ref());
        if rung.is_ok_and(|bells| bells > 0) && trimmed.elapsed() >= TRIM_INTERVAL {
            heap::return_free_pages();
            trimmed = Instant::now();
        }
    }
}

fn own_cpu_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
}
