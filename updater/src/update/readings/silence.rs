//! Finds the ends of a time in which the engine has no samples, with few queries.

use anyhow::Result;

use super::{AWAIT_LATE_SAMPLES, Reader};
use crate::accounting::{DAY, Millis, Slot, Window};

impl Reader<'_> {
    /// The start of the slot that holds the engine's newest sample, between `cursor` and the start of
    /// `present`: the rest of that slot may be on its way, or our clock ahead.
    /// Where there is none, nothing is waited for.
    pub(super) fn complete_until(&self, cursor: Millis, present: Window) -> Result<Millis> {
        let earliest = cursor.max(present.start - AWAIT_LATE_SAMPLES);
        if present.start <= earliest || self.has_samples(present)? {
            return Ok(present.start);
        }
        let (mut end, mut stride) = (present.start, Slot::LENGTH);
        while end > earliest {
            let window = Window { start: earliest.max(end - stride), end };
            if !self.has_samples(window)? {
                (end, stride) = (window.start, DAY.min(2 * stride));
            } else if window.length() > Slot::LENGTH {
                stride = Slot::LENGTH;
            } else {
                return Ok(window.start);
            }
        }
        Ok(present.start)
    }

    fn has_samples(&self, window: Window) -> Result<bool> {
        Ok(!self.client.ledgers(window, None)?.is_empty()
            || !self.client.node_targets(window)?.is_empty())
    }

    /// Takes longer and longer strides from `start`, until one holds a sample.
    pub(super) fn skip_silence(&self, mut start: Millis, goal: Millis) -> Result<Millis> {
        let mut stride = Slot::LENGTH;
        while start < goal {
            let window = Window { start, end: goal.min(start + stride) };
            if self.has_samples(window)? {
                break;
            }
            (start, stride) = (window.end, DAY.min(2 * stride));
        }
        Ok(start)
    }
}
