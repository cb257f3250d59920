//! What the tests of every crate share.

use std::io::Write;
use std::time::{Duration, Instant};

/// Long enough for any one step on a heavily loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Says that the calling test cannot run on this machine, and fails it where `CI` is set.
#[track_caller]
pub fn cannot_run(reason: &str) {
    assert!(std::env::var_os("CI").is_none(), "this test must run in CI, but {reason}");
    let thread = std::thread::current();
    // Unlike eprintln!, this is not swallowed when the test passes.
    let _ = writeln!(std::io::stderr(), "SKIPPED {}: {reason}", thread.name().unwrap_or("test"));
}

/// Polls until `probe` has a value. Panics, naming `what`, after [`PATIENCE`].
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(
            (began.elapsed() / 4).clamp(Duration::from_millis(5), Duration::from_millis(250)),
        );
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}
