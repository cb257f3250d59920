//! Runs that share a job id. An operator's query sees ids only, so it must be told which is meant.

use crate::accounting::{MINUTE, Millis, Window};

/// How long after its end a run's last sample can be taken.
pub const LAST_SAMPLE: Millis = MINUTE;

/// When a run lived.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Life {
    pub start: Millis,
    pub end: Option<Millis>,
}

impl Life {
    /// The part of `window` in which the run can have samples.
    pub fn samples_in(self, window: Window) -> Option<Window> {
        let end = self.end.map_or(window.end, |end| window.end.min(end + LAST_SAMPLE));
        Some(Window { start: self.start.max(window.start), end }).filter(|part| part.length() > 0)
    }

    pub fn time_in(self, window: Window) -> Millis {
        self.end.unwrap_or(window.end).min(window.end) - self.start.max(window.start)
    }
}

/// Another run with the same job id.
#[derive(Clone, Copy, Debug)]
pub struct Namesake {
    pub life: Life,
    pub same_cluster: bool,
}

/// What tells a run from its namesakes within a window.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Confinement {
    /// It has none there.
    Id,
    Nodes,
    /// Its nodes and this part of the window, which can be empty.
    NodesAndTime(Window),
}

impl Confinement {
    pub fn of(life: Life, namesakes: &[Namesake], window: Window) -> Self {
        let present = || namesakes.iter().filter(|other| other.life.samples_in(window).is_some());
        let requeues =
            || present().filter(|other| other.same_cluster).map(|other| other.life.start);
        if requeues().next().is_none() {
            return if present().next().is_none() { Self::Id } else { Self::Nodes };
        }
        let own = life.samples_in(window).unwrap_or(Window { end: window.start, ..window });
        let end = requeues().filter(|&start| start > life.start).fold(own.end, Millis::min);
        Self::NodesAndTime(Window { start: own.start, end: end.max(own.start) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_is_confined_no_more_than_its_namesakes_need() {
        let window = Window { start: 15 * MINUTE, end: 30 * MINUTE };
        let life = |start, end| Life { start: start * MINUTE, end: Some(end * MINUTE) };
        let confine = |own, life, same_cluster| {
            Confinement::of(own, &[Namesake { life, same_cluster }], window)
        };
        let during = |start, end| {
            Confinement::NodesAndTime(Window { start: start * MINUTE, end: end * MINUTE })
        };
        assert_eq!(confine(life(16, 20), life(0, 14), true), Confinement::Id);
        assert_eq!(confine(life(16, 20), life(0, 99), false), Confinement::Nodes);
        assert_eq!(confine(life(10, 20), life(20, 99), true), during(15, 20));
        assert_eq!(confine(life(10, 20), life(25, 99), true), during(15, 21));
        assert_eq!(confine(life(20, 99), life(10, 20), true), during(20, 30));
    }
}
