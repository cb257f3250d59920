//! The thread that keeps the ledger going, whether or not anyone scrapes.

use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::time::{ClockId, clock_gettime};

use crate::heap;
use crate::node::{SharedNode, TICK_INTERVAL};
use crate::serve::Heartbeat;

/// After its work the thread rests this many times as long, so that no storm of cgroup events
/// takes more than a twentieth of a CPU.
const REST_FACTOR: u32 = 19;
/// This much rest can be put off: a job goes in several events, and pays until the last is seen.
const BURST: Duration = Duration::from_secs(1);
const TRIM_INTERVAL: Duration = Duration::from_secs(1);

pub fn run(node: &SharedNode, heartbeat: &Heartbeat) -> ! {
    let doorbell = node.lock().doorbell();
    let (mut rested, mut trimmed) = (Instant::now(), Instant::now());
    loop {
        let before = own_cpu_time();
        let wait = node.lock().attend();
        heartbeat.beat();
        let now = Instant::now();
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
