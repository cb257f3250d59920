//! Learns whether a node meter's figure includes the GPUs, from how it answers to their power.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::checks::Window;
use super::mean::Mean;

const SMOOTHING: Duration = Duration::from_secs(20);
/// A meter that has shown nothing for this long is not merely late.
const LONGEST_LAG: Duration = Duration::from_secs(90);
/// How long the GPUs must be steady for a point to compare with: the first, and a later one.
const FIRST_ANCHOR: Duration = Duration::from_secs(10);
const NEXT_ANCHOR: Duration = Duration::from_secs(180);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inclusion {
    verdict: Option<bool>,
    /// The meter's, the CPUs' and the GPUs' power.
    smoothed: [Mean; 3],
    anchor: Option<[f64; 3]>,
    steady_for: Duration,
    unseen_for: Duration,
}

impl Inclusion {
    pub fn verdict(&self) -> Option<bool> {
        self.verdict
    }

    pub fn learn(&mut self, window: Window, meter_varies: bool) {
        if window.gpu == 0.0 {
            return;
        }
        for (mean, joules) in self.smoothed.iter_mut().zip([window.meter, window.cpu, window.gpu]) {
            mean.add(joules, window.length, SMOOTHING);
        }
        let now @ [meter, cpu, gpu] = self.smoothed.map(|mean| mean.watts().unwrap_or(0.0));

        let response = self.response(now);
        let has_no_room = !window.incomplete && meter < 0.9 * (cpu + gpu);
        let unseen = has_no_room || response.is_some_and(|response| response < 0.3);
        // A stuck meter does not answer either, and must not overturn what is known.
        if unseen && (meter_varies || self.verdict.is_none()) {
            self.unseen_for += window.length;
        } else {
            self.unseen_for = Duration::ZERO;
        }
        if self.unseen_for >= LONGEST_LAG {
            self.verdict = Some(false);
        } else if !unseen && response.is_some_and(|response| (0.6..2.0).contains(&response)) {
            self.verdict = Some(true);
        }

        let is_steady = (window.watts()[2] - gpu).abs() < 5.0 + 0.05 * gpu;
        self.steady_for = if is_steady { self.steady_for + window.length } else { Duration::ZERO };
        if self.steady_for >= self.anchor.map_or(FIRST_ANCHOR, |_| NEXT_ANCHOR) {
            self.anchor = Some(now);
        }
    }

    /// The meter's change for each watt of the GPUs' change, where that stands clear of the CPUs'.
    fn response(&self, now: [f64; 3]) -> Option<f64> {
        let anchor = self.anchor?;
        let [meter, cpu, gpu] = [0, 1, 2].map(|part| now[part] - anchor[part]);
        (gpu.abs() >= 50.0 + 0.5 * cpu.abs()).then(|| (meter - cpu) / gpu)
    }
}
