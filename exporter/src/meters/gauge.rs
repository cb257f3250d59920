//! The `ceems_*` gauges that a device's reading brings.

use std::fmt;

use joulebook_common::page::Page;

#[derive(Clone, Debug, PartialEq)]
pub struct Gauge {
    pub name: String,
    pub help: &'static str,
    /// Without `hostname`.
    pub labels: Vec<(&'static str, String)>,
    pub value: f64,
}

/// `<prefix>_{current,min,max,avg}_watts`, of those that are known.
pub fn power_statistics(
    prefix: &str,
    labels: &[(&'static str, String)],
    watts: [Option<f64>; 4],
) -> impl Iterator<Item = Gauge> {
    const STATISTICS: [(&str, &str); 4] = [
        ("current", "Power now"),
        ("min", "The least power in the meter's own period"),
        ("max", "The most power in the meter's own period"),
        ("avg", "The mean power in the meter's own period"),
    ];
    STATISTICS.into_iter().zip(watts).filter_map(move |((statistic, help), watts)| {
        let name = format!("{prefix}_{statistic}_watts");
        Some(Gauge { name, help, labels: labels.to_vec(), value: watts? })
    })
}

pub fn encode(page: &mut Page, hostname: &str, gauges: &[Gauge]) -> fmt::Result {
    let mut sorted: Vec<&Gauge> = gauges.iter().collect();
    sorted.sort_by_key(|gauge| &gauge.name);
    sorted.chunk_by(|a, b| a.name == b.name).try_for_each(|family| {
        let series =
            family.iter().map(|gauge| (([("hostname", hostname)], &gauge.labels[..]), gauge.value));
        page.gauges(&family[0].name, family[0].help, series)
    })
}
