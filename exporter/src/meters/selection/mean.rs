//! A mean power that forgets.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// How much of something is left after `elapsed`, if it fades with the time constant `memory`.
pub fn fade(elapsed: Duration, memory: Duration) -> f64 {
    (-elapsed.div_duration_f64(memory)).exp()
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Mean {
    joules: f64,
    seconds: f64,
}

impl Mean {
    pub fn add(&mut self, joules: f64, elapsed: Duration, memory: Duration) {
        let kept = fade(elapsed, memory);
        self.joules = self.joules * kept + joules;
        self.seconds = self.seconds * kept + elapsed.as_secs_f64();
    }

    pub fn watts(&self) -> Option<f64> {
        (self.seconds > 0.0).then(|| self.joules / self.seconds)
    }
}
