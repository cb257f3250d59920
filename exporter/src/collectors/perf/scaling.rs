//! A CPU has few counters, so the kernel takes turns among events. Each stretch between two
//! readings is scaled by its own share of the time; scaling the whole count would let it fall.

/// What the kernel says of a counter. The times are in nanoseconds.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Raw {
    pub count: u64,
    pub enabled: u64,
    pub running: u64,
}

impl Raw {
    /// The estimate for the time from `self` to `now`, which `self` then moves to. `None` if the
    /// event has had no turn: that time goes with the next stretch.
    pub fn advance(&mut self, now: Self) -> Option<u64> {
        let count = now.count.saturating_sub(self.count);
        let enabled = now.enabled.saturating_sub(self.enabled);
        let running = now.running.saturating_sub(self.running);
        if running == 0 && enabled > 0 {
            return None;
        }
        *self = now;
        let scaled = (u128::from(count) * u128::from(enabled)).checked_div(running.into());
        Some(scaled.map_or(count, |scaled| scaled.try_into().unwrap_or(u64::MAX).max(count)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_stretch_is_scaled_by_its_own_share() {
        let mut last = Raw::default();
        let steps = [(0, 0, 0), (100, 10, 1), (100, 20, 1), (110, 30, 11), (115, 40, 21)]
            .map(|(count, enabled, running)| last.advance(Raw { count, enabled, running }));
        // Scaled as a whole, the count would go from 1000 down to 219.
        assert_eq!(steps, [Some(0), Some(1000), None, Some(20), Some(5)]);
    }
}
