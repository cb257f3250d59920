//! A number that can change on a date.

use crate::accounting::Millis;

#[derive(Clone, Debug, PartialEq)]
pub struct Dated {
    pub first: f64,
    /// Each later value, and when it begins, in order of time.
    pub changes: Vec<(Millis, f64)>,
}

impl Dated {
    pub fn at(&self, time: Millis) -> f64 {
        self.changes.iter().rfind(|(from, _)| *from <= time).map_or(self.first, |change| change.1)
    }
}

impl From<f64> for Dated {
    fn from(first: f64) -> Self {
        Self { first, changes: Vec::new() }
    }
}
