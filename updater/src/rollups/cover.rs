//! Chooses the stored sums that cover a period, and says what they leave to be read from the runs.

use anyhow::Result;
use rusqlite::Connection;

use super::Steps;
use crate::accounting::{Millis, Window};
use crate::store::rollups::{self, Day, Grain, Layer};
use crate::store::{running_sums, spans};

/// What a report must tell runs apart by.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    /// Cluster, project, user and group, which spans have.
    People,
    /// Partition and state too.
    Keys,
    /// Custom columns too, which only the sums of deleted runs have.
    Custom,
}

/// A stored rollup, and where it counts.
pub struct Piece<'a> {
    pub rollup: &'a [u8],
    /// The start of its step.
    pub step: Millis,
    /// Whether the runs that were under way as it began are in no earlier piece of that step.
    pub is_first: bool,
}

/// What the pieces leave out of a cluster's use.
#[derive(Default)]
pub struct Rest {
    /// Where the rolled-up runs must be read, in order.
    pub gaps: Vec<Window>,
    /// The open runs must be read, but for those in these rows of `running_sums`.
    pub running_sums: Vec<i64>,
}

/// Gives a cluster's pieces in the period of `steps`, as few as it can.
pub fn cover(
    db: &Connection,
    cluster: i64,
    steps: &mut Steps,
    detail: Detail,
    take: &mut dyn FnMut(Piece) -> Result<()>,
) -> Result<Rest> {
    let period = steps.period;
    let (spans_since, stale) = match detail {
        Detail::People => (spans::since(db)?, rollups::stale(db, cluster)?),
        Detail::Keys => (period.end, rollups::stale(db, cluster)?),
        Detail::Custom => (period.end, vec![Window::EVER]),
    };
    // Without steps, a few spans stand for all the recent days.
    let days_until = if steps.step.is_none() { spans_since } else { period.end };
    let by_day = Window { end: days_until, ..period }.within(period);
    let mut cover = Cover { db, cluster, steps, spans_since, stale, rest: Rest::default(), take };
    if by_day.length() > 0 {
        rollups::days(db, by_day)?.into_iter().try_for_each(|day| cover.add_day(day))?;
    }
    cover.add_slots(Window { start: days_until, ..period }.within(period))?;
    if detail != Detail::Custom {
        cover.add_running_sums()?;
    }
    Ok(cover.rest)
}

/// `period` in whole slots, or in whole days where deleted runs are kept only by the day.
pub fn widen(db: &Connection, period: Window) -> Result<Window> {
    let Window { start, end } = period.in_whole_slots();
    Ok(Window {
        start: rollups::uncuttable_day(db, start)?.map_or(start, |day| day.start),
        end: rollups::uncuttable_day(db, end)?.map_or(end, |day| day.end),
    })
}

struct Cover<'a, 'zone> {
    db: &'a Connection,
    cluster: i64,
    steps: &'a mut Steps<'zone>,
    /// From when on spans can be read in place of slots.
    spans_since: Millis,
    /// Where only the sums of deleted runs hold, in order.
    stale: Vec<Window>,
    rest: Rest,
    take: &'a mut dyn FnMut(Piece) -> Result<()>,
}

impl Cover<'_, '_> {
    fn add_day(&mut self, day: Day) -> Result<()> {
        let (whole, part) = (day.window, day.window.within(self.steps.period));
        if self.is_served_whole(day, part)? {
            return self.add_stored(false, Grain::Day, whole, 0);
        } else if day.has_slots {
            return self.add_slots(part);
        }
        self.leave(part);
        // A deleted day that steps cut counts where its middle is.
        self.add_stored(true, Grain::Day, whole, whole.length() / 2)
    }

    /// Whether a day's rollup holds, and is of nothing but this `part` of it, within one step.
    fn is_served_whole(&mut self, day: Day, part: Window) -> Result<bool> {
        if part.start > day.window.start
            || self.steps.around(part.start).end < part.end
            || !self.stale_in(day.window).is_empty()
        {
            return Ok(false);
        }
        // Today's has nothing after the present.
        let after = Window { start: part.end, ..day.window };
        Ok(after.length() == 0
            || (day.has_slots && !rollups::has_slots(self.db, self.cluster, after)?))
    }

    fn add_slots(&mut self, mut rest: Window) -> Result<()> {
        for gap in self.stale_in(rest) {
            self.add_fresh_slots(Window { end: gap.start, ..rest })?;
            self.add_stored(true, Grain::Slot, gap, 0)?;
            self.leave(gap);
            rest.start = gap.end;
        }
        self.add_fresh_slots(rest)
    }

    fn add_fresh_slots(&mut self, mut rest: Window) -> Result<()> {
        if rest.start < self.spans_since {
            return self.add_stored(false, Grain::Slot, rest, 0);
        }
        while rest.length() > 0 {
            let step = self.steps.around(rest.start);
            spans::each(self.db, self.cluster, step.within(rest), &mut |since, rollup| {
                self.give(step.start, since, rollup)
            })?;
            rest.start = step.end;
        }
        Ok(())
    }

    /// Adds those that lie within one step.
    fn add_running_sums(&mut self) -> Result<()> {
        running_sums::each(self.db, self.cluster, self.steps.period, |id, extent, rollup| {
            let step = self.steps.around(extent.start);
            if step.end < extent.end {
                return Ok(());
            }
            self.rest.running_sums.push(id);
            self.give(step.start, extent.start, rollup)
        })
    }

    /// Adds the rollups that start in `window`. Each counts in the step that holds the moment
    /// `counts_after` its start.
    fn add_stored(
        &mut self,
        is_expired: bool,
        grain: Grain,
        window: Window,
        counts_after: Millis,
    ) -> Result<()> {
        let layer = Layer { cluster: self.cluster, is_expired };
        rollups::each(self.db, layer, grain, window, |since, rollup| {
            let step = self.steps.around(since + counts_after);
            self.give(step.start, since, rollup)
        })
    }

    fn give(&mut self, step: Millis, since: Millis, rollup: &[u8]) -> Result<()> {
        let is_first = since <= step.max(self.steps.period.start);
        (self.take)(Piece { rollup, step, is_first })
    }

    fn leave(&mut self, gap: Window) {
        match self.rest.gaps.last_mut().filter(|last| last.end == gap.start) {
            Some(last) => last.end = gap.end,
            None => self.rest.gaps.push(gap),
        }
    }

    fn stale_in(&self, window: Window) -> Vec<Window> {
        let parts = self.stale.iter().map(|stale| stale.within(window));
        parts.filter(|part| part.length() > 0).collect()
    }
}
