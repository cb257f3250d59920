//! A node meter says how much energy was used, and RAPL says when.
//!
//! A BMC shows a burst seconds late, when the job may be gone. So each span is booked as its RAPL
//! energy plus the usual power of the rest of the node, and the difference from the meter is
//! carried forward until the meter catches up. No more is carried than the parts' own changes can
//! explain: on a steady node the meter is booked as it reads.

use std::time::Duration;

use joulebook_common::energy::Microjoules;
use serde::{Deserialize, Serialize};

use super::mean::{Mean, fade};

/// Far above a BMC's lag, so that a passing difference hardly moves what is booked.
const SETTLING: Duration = Duration::from_secs(600);
/// How long a change in the parts excuses a difference.
const EXCUSE: Duration = Duration::from_secs(120);
/// The lag that is allowed for in full.
const LAG: Duration = Duration::from_secs(15);
/// The most that fans and the supplies' losses add to each watt of the parts.
const OVERHEAD: f64 = 0.5;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Placement {
    /// Microjoules metered and not yet booked; negative while the books are ahead of the meter.
    carried: i64,
    /// The power of what is neither CPU, DRAM nor GPU.
    rest: Mean,
    /// The same, as it was booked just now.
    recent_rest: Mean,
    /// The parts' power that goes with `rest`.
    parts: Mean,
    had_rapl: bool,
    unsynchronised: Mean,
    /// The joules by which the books may be ahead of the meter, since the parts' power has risen.
    ahead: f64,
    /// And behind it, since that has fallen.
    behind: f64,
}

impl Placement {
    /// The energy to book for a span. `metered` is in microjoules and without the GPUs, which can
    /// make it negative. `unsynchronised` is the energy of parts that the meter sees at another
    /// moment than their own counters do.
    pub fn place(
        &mut self,
        elapsed: Duration,
        metered: i64,
        rapl: Option<Microjoules>,
        unsynchronised: Microjoules,
    ) -> Microjoules {
        if self.had_rapl != rapl.is_some() {
            *self = Self { carried: self.carried, had_rapl: rapl.is_some(), ..Self::default() };
        }
        let (seconds, kept) = (elapsed.as_secs_f64(), fade(elapsed, SETTLING));
        let cpu = rapl.unwrap_or_default().joules();

        let usual = self.unsynchronised.watts();
        let change = usual.map_or(0.0, |watts| unsynchronised.joules() - watts * seconds);
        // Twice, for `usual` is already following the change while the meter still lags.
        self.ahead = self.ahead * fade(elapsed, EXCUSE) + 2.0 * change.max(0.0);
        self.behind = self.behind * fade(elapsed, EXCUSE) - 2.0 * change.min(0.0);
        self.unsynchronised.add(unsynchronised.joules(), elapsed, LAG);

        let owed = self.carried.saturating_add(metered);
        let expected = self.rest.watts().map_or(metered as f64 / 1e6, |rest| cpu + rest * seconds);
        // Lag hides a change, so a meter that shows more of one than the parts do is not late.
        let room = self
            .parts
            .watts()
            .map_or(0.0, |watts| OVERHEAD * (unsynchronised.joules() - watts * seconds));
        let overhead = (metered as f64 / 1e6 - expected).min(room.max(0.0)).max(room.min(0.0));
        self.parts.add(unsynchronised.joules(), elapsed, SETTLING);
        let wanted = expected + overhead + self.carried as f64 / 1e6 * (1.0 - kept);
        let to_carry = (owed as f64 / 1e6 - wanted).min(self.behind).max(-self.ahead);
        let booked = owed.saturating_sub((to_carry * 1e6) as i64).max(0);
        self.carried = owed - booked;
        // From what is booked, for what is metered has the meter's lag in it.
        self.rest.add(booked as f64 / 1e6 - cpu, elapsed, SETTLING);
        self.recent_rest.add(booked as f64 / 1e6 - cpu, elapsed, LAG);
        Microjoules(booked.unsigned_abs())
    }

    pub fn carried_joules(&self) -> f64 {
        self.carried as f64 / 1e6
    }

    /// What the meter has lately read above RAPL, in watts.
    pub fn above_rapl(&self) -> Option<f64> {
        self.recent_rest.watts().filter(|_| self.had_rapl).map(|watts| watts.max(0.0))
    }
}
