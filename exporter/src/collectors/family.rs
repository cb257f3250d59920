//! Readings, as they pass from a collector's thread to the page.

use std::fmt;
use std::sync::Arc;

use joulebook_common::page::Page;

use super::Job;

pub(super) type Labels = Arc<[(&'static str, String)]>;

pub(super) fn labels<'a>(pairs: impl IntoIterator<Item = (&'static str, &'a str)>) -> Labels {
    pairs.into_iter().map(|(name, value)| (name, value.to_owned())).collect()
}

pub(super) fn job_labels<'a>(hostname: &'a str, job: &'a Job) -> [(&'static str, &'a str); 3] {
    [("hostname", hostname), ("manager", job.manager.name()), ("uuid", &job.uuid)]
}

/// A counter if its name ends in `_total`, and otherwise a gauge.
pub(super) struct Family {
    name: String,
    help: String,
    series: Vec<(Labels, f64)>,
}

impl Family {
    /// `name` follows `ceems_`.
    pub fn new(
        name: impl fmt::Display,
        help: impl Into<String>,
        series: impl IntoIterator<Item = (Labels, f64)>,
    ) -> Self {
        let series = series.into_iter().collect();
        Self { name: format!("ceems_{name}"), help: help.into(), series }
    }

    pub fn encode(&self, page: &mut Page) -> fmt::Result {
        let series = self.series.iter().map(|(labels, value)| (&**labels, *value));
        match self.name.ends_with("_total") {
            true => page.counters(&self.name, &self.help, series),
            false => page.gauges(&self.name, &self.help, series),
        }
    }
}
