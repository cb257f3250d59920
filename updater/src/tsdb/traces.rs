//! One job's counters over time, for its receipt.

use std::collections::BTreeMap;
use std::io::Read;

use anyhow::Result;
use joulebook_common::series;

use super::Client;
use super::readings::Sample;
use super::reply::Each;
use crate::accounting::{
    LedgerKey, Millis, Reading, SECOND, SeriesKey, SeriesReading, Window, seconds,
};
use crate::promql::any_of;

const MAX_REPLY_BYTES: u64 = 64 << 20;

const OF_A_RUN: [&str; 8] = [
    series::UNIT_ENERGY,
    series::UNIT_ACCOUNTED,
    series::UNIT_CPU,
    series::UNIT_MEMORY,
    series::UNIT_MEMORY_PEAK,
    series::UNIT_GPU_BUSY,
    series::UNIT_CUSTOM,
    series::UNIT_END,
];

/// One series' counters at some moments.
#[derive(Clone, Debug)]
pub struct Trace {
    pub ledger: LedgerKey,
    pub key: SeriesKey,
    /// Never empty. Each has the moment that it stands at, by the node's clock, which only rises.
    pub readings: Vec<(Millis, SeriesReading)>,
    /// The last totals of its custom metrics.
    pub recorded: BTreeMap<String, f64>,
}

impl Trace {
    pub fn last(&self) -> &(Millis, SeriesReading) {
        &self.readings[self.readings.len() - 1]
    }
}

impl Client {
    /// The series with one of the job ids `ids`, as last scraped in each `step` of `window`.
    pub fn traces(&self, ids: &[&str], window: Window, step: Millis) -> Result<Vec<Trace>> {
        let step = (step / SECOND).max(1) * SECOND;
        let (names, ids) = (OF_A_RUN.join("|"), any_of(ids));
        let first = window.end - (window.length() - 1).max(0) / step * step;
        let form = [
            (
                "query",
                format!(r#"last_over_time({{__name__=~"{names}",uuid=~`{ids}`}}[{step}ms])"#),
            ),
            ("start", seconds(first).to_string()),
            ("end", seconds(window.end).to_string()),
            ("step", (step / SECOND).to_string()),
            // Or VictoriaMetrics moves the steps to where it has cached some.
            ("nocache", "1".to_owned()),
        ];
        let body = self.ask("api/v1/query_range", &form)?.take(MAX_REPLY_BYTES);
        let mut steps = Steps::new();
        self.parse(
            body,
            Each::Samples(&mut |labels, values| {
                let (sample, mut ledger) = (Sample::new(labels), LedgerKey::default());
                if sample.read_ledger(&mut ledger).is_none() {
                    return Ok(());
                }
                let steps = steps.entry(ledger).or_default();
                values.iter().try_for_each(|&(time, value)| {
                    let empty = || Reading::new(Window { start: time, end: time });
                    sample.add_to(steps.entry(time).or_insert_with(empty), value).map(drop)
                })
            }),
        )?;
        Ok(by_series(steps))
    }
}

/// Each ledger's reading at each step.
type Steps = BTreeMap<LedgerKey, BTreeMap<Millis, Reading>>;

fn by_series(steps: Steps) -> Vec<Trace> {
    let mut traces = Vec::new();
    for (ledger, steps) in steps {
        let mut by_series = BTreeMap::<SeriesKey, Vec<(Millis, SeriesReading)>>::new();
        let mut recorded = BTreeMap::<SeriesKey, BTreeMap<String, f64>>::new();
        for mut step in steps.into_values() {
            for ((key, name), total) in std::mem::take(&mut step.recorded) {
                recorded.entry(key).or_default().insert(name, total);
            }
            step.discard_absurdities();
            for (key, reading) in step.series {
                let counted = reading.counters.time().unwrap_or(0);
                let moment = reading.ended.unwrap_or(key.started + counted).max(key.started);
                let readings = by_series.entry(key).or_default();
                match readings.last_mut() {
                    Some((_, last)) if !reading.counters.have_reached(&last.counters) => {}
                    Some((until, last)) if moment <= *until => *last = reading,
                    _ => readings.push((moment, reading)),
                }
            }
        }
        let trace = |(key, readings)| {
            let recorded = recorded.remove(&key).unwrap_or_default();
            Trace { ledger: ledger.clone(), key, readings, recorded }
        };
        traces.extend(by_series.into_iter().map(trace));
    }
    traces
}
