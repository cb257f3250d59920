//! What the fields of all the logs have in common.

use std::collections::HashSet;
use std::str::FromStr;

use anyhow::{Context, Result};
use jiff::Timestamp;
use joulebook_common::hostlist::Hostlist;

use crate::sources::Run;

pub fn number<T: FromStr>(name: &str, text: &str) -> Result<T> {
    text.parse().ok().with_context(|| format!("{name} is {text:.40}, which is no number that fits"))
}

/// `None` for 0, which is how logs say "never".
pub fn unix_time(seconds: u32) -> Option<Timestamp> {
    Timestamp::from_second(seconds.into()).ok().filter(|_| seconds != 0)
}

/// Each of `names` once, in their order, and how many those are.
pub fn distinct_hosts<'a>(names: impl IntoIterator<Item = &'a str>) -> (Hostlist, u32) {
    let (mut list, mut count, mut previous) = (String::new(), 0, "");
    // Most jobs have one host, for which this stays empty.
    let mut earlier = HashSet::new();
    for name in names {
        if name.is_empty() || name == previous || earlier.contains(name) {
            continue;
        }
        if count > 0 {
            earlier.insert(previous);
            list.push(',');
        }
        list.push_str(name);
        (count, previous) = (count + 1, name);
    }
    (Hostlist::new(list), count)
}

/// How a run ended. Tariffs and reports go by Slurm's words on every scheduler.
#[derive(
    Clone, Copy, Debug, PartialEq, strum::IntoStaticStr, serde::Serialize, serde::Deserialize,
)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum State {
    Running,
    Completed,
    Failed,
    Cancelled,
    Timeout,
    OutOfMemory,
    Requeued,
    Preempted,
    NodeFail,
    /// The log never told of its end.
    Lost,
}

impl State {
    pub fn word(self) -> String {
        <&str>::from(self).to_owned()
    }

    /// Some logs do not say why they ended a run.
    pub fn or_timeout(self, run: &Run) -> Self {
        let length = run.end.map_or(0, |end| end.as_second() - run.start.as_second());
        let ran_for = length.unsigned_abs().saturating_sub(run.suspended.as_secs());
        let is_over = run.time_limit.is_some_and(|limit| ran_for >= limit.as_secs().max(1));
        if is_over { Self::Timeout } else { self }
    }
}

/// As Slurm writes it.
pub fn exit_code(code: i64, signal: i64) -> String {
    if (code, signal) == (0, 0) { "0:0".to_owned() } else { format!("{code}:{signal}") }
}
