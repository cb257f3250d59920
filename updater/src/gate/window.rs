//! Fits the samples that a selector reads, at each of its evaluations, into a run's span.

use super::claim::{Span, overlap};
use super::refusal::{Refusal, Result};
use crate::accounting::{DAY, Millis, Window};

/// Engines count nanoseconds in 64 bits, which last until 2262.
pub const LATEST: Millis = 250 * 365 * DAY;

/// The moments at which an expression is evaluated.
#[derive(Clone, Copy, Debug)]
pub struct Times {
    pub first: Millis,
    pub last: Millis,
    /// `None` in a subquery that leaves its step to the engine.
    pub step: Option<Millis>,
}

impl Times {
    pub fn at(time: Millis) -> Self {
        Self { first: time, last: time, step: Some(1) }
    }

    pub fn earlier(self, by: Millis) -> Self {
        Self { first: self.first - by, last: self.last - by, ..self }
    }

    /// The times within a subquery whose ranges end at these. They are multiples of its step.
    pub fn subquery(self, range: Millis, step: Option<Millis>) -> Self {
        let first = self.first - range;
        Self { first: first + step.map_or(0, |step| (-first).rem_euclid(step)), step, ..self }
    }

    pub fn window(self) -> Window {
        Window { start: self.first, end: self.last }
    }

    /// For each time within `window`, the stretch from it until just before the next.
    fn steps_in(self, window: Window) -> Result<impl Iterator<Item = Window>> {
        let (part, step) = match (overlap(window, self.window()), self.step) {
            (None, _) => (Window { start: 1, end: 0 }, 1),
            (Some(part), Some(step)) => (part, step),
            (Some(_), None) => {
                return Err(Refusal::bad(
                    "a range within a subquery reaches beyond the job's time: \
                     give the subquery a step, as in [1h:1m]",
                ));
            }
        };
        let first = part.start + (self.first - part.start).rem_euclid(step);
        let times = (first..=part.end).step_by(step as usize);
        Ok(times.map(move |start| Window { start, end: start + step - 1 }))
    }
}

/// What a range selector reads while its range ends within `during`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reading {
    pub during: Window,
    /// `None` is the range as it was asked for.
    pub cut_to: Option<Window>,
}

/// The readings of a range of this `length` that ends at `ends`. PromQL has no range of varying
/// length, so each step at which it sticks out of the span has a reading of its own.
pub fn readings(span: Span, length: Millis, ends: Times) -> Result<impl Iterator<Item = Reading>> {
    let Span { allowed, running } = span;
    let between = |start, end| Window { start, end };
    let first_whole = allowed.start + length;
    let shared = [
        Reading { during: between(first_whole, allowed.end), cut_to: None },
        Reading { during: between(allowed.end + 1, first_whole), cut_to: Some(allowed) },
    ];
    let shared = shared.into_iter().filter(move |it| overlap(it.during, ends.window()).is_some());
    let head = ends.steps_in(between(running.start, allowed.end.min(first_whole - 1)))?;
    let tail = ends.steps_in(between(allowed.end.max(first_whole) + 1, running.end + length))?;
    let cut = move |during: Window| Reading {
        during,
        cut_to: Some(between(
            allowed.start.max(during.start - length),
            allowed.end.min(during.start),
        )),
    };
    let readings = shared.chain(head.chain(tail).map(cut));
    Ok(readings.filter(|reading| reading.cut_to.is_none_or(|part| part.length() > 0)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn each_step_reads_all_of_its_range_that_is_allowed_and_no_more(
            (start, run, margin) in (0..100i64, 0..100i64, 0..20i64),
            (length, first, step) in (1..200i64, -50..100i64, 1..40i64),
        ) {
            let running = Window { start, end: start + run };
            let allowed = Window { start: start - margin, end: running.end + margin };
            let ends = Times { first, last: first + 400, step: Some(step) };
            let all: Vec<_> = readings(Span { allowed, running }, length, ends).unwrap().collect();
            for end in (ends.first..=ends.last).step_by(step as usize) {
                let asked = Window { start: end - length, end };
                let reading = all.iter().find(|it| (it.during.start..=it.during.end).contains(&end));
                let read = reading.map(|reading| reading.cut_to.unwrap_or(asked));
                if read.is_some() || overlap(asked, running).is_some() {
                    prop_assert_eq!(read, overlap(asked, allowed).filter(|it| it.length() > 0));
                }
            }
        }
    }
}
