//! Chooses the queries that give each series' last value in a window.
//!
//! A range of a minute costs Prometheus a quarter less than that of a slot. It gives the same value
//! for a series that is still on the node's page, and a series leaves the page of a node that is
//! scraped without a gap only after its run's end has been seen. So a peak, which only rises and
//! is not spread over time, can wait for the slot in which its series is last seen.

use std::collections::BTreeSet;

use anyhow::Result;
use joulebook_common::series;

use super::{Client, Labels};
use crate::accounting::{HOUR, MINUTE, Millis, SECOND, Slot, Window};

/// With more, the short range saves nothing, and a query's text nears VictoriaMetrics's 16 kB.
const MAX_FINISHED: usize = 800;

impl Client {
    /// Calls `each` with the last value in `window` of the series `names`, in the ledgers of the
    /// epochs `among` or in all. A node's counters and those of its live runs are of one scrape.
    /// The peak of a run is left out of some slots if it is sure to be in the next. A series
    /// can come twice.
    pub(super) fn last_counters(
        &self,
        names: &[&str],
        window: Window,
        among: Option<&[Millis]>,
        mut each: impl FnMut(&Labels, f64) -> Result<()>,
    ) -> Result<()> {
        let queries = match self.shortcut(window, among, &mut each)? {
            Some(shortcut) => shortcut.queries(names, among, window.end % HOUR == 0),
            None => vec![last_values(names, among, window)],
        };
        queries.iter().try_for_each(|query| self.query(query, window.end, &mut each))
    }

    /// `take_end` gets the ends of the runs that it finds finished.
    fn shortcut(
        &self,
        window: Window,
        among: Option<&[Millis]>,
        mut take_end: impl FnMut(&Labels, f64) -> Result<()>,
    ) -> Result<Option<Shortcut>> {
        // A subquery's steps fall on whole minutes.
        if window != Slot::containing(window.start).window() {
            return Ok(None);
        }
        let (time, epochs) = (series::NODE_TIME, of_epochs(among));
        let watched = Window { end: window.end + MINUTE, ..window };
        // Engines differ on a step that lies on the range's start.
        let range = watched.length() - 30 * SECOND;
        let scraped = format!(r#"count_over_time({{__name__="{time}"{epochs}}}[1m]) > 0"#);
        let (mut steady, mut broken) = (BTreeSet::new(), BTreeSet::new());
        let query = format!("count_over_time(({scraped})[{range}ms:1m])");
        self.query(&query, watched.end, |labels, minutes| {
            let is_steady = minutes == (watched.length() / MINUTE) as f64;
            if is_steady { &mut steady } else { &mut broken }.insert(number(labels, "epoch"));
            Ok(())
        })?;
        let steady: Vec<Millis> = steady.difference(&broken).flatten().copied().collect();
        if steady.is_empty() {
            return Ok(None);
        }
        let mut finished = BTreeSet::new();
        let query = last_values(&[series::UNIT_END], Some(&steady), window);
        self.query(&query, window.end, |labels, end| {
            finished.insert(number(labels, "started"));
            take_end(labels, end)
        })?;
        let finished: Option<Vec<Millis>> = finished.into_iter().collect();
        let finished = finished.filter(|finished| finished.len() <= MAX_FINISHED);
        Ok(finished.map(|finished| Shortcut { steady, finished }))
    }
}

/// Values of labels, by which a slot's series are split among the queries.
struct Shortcut {
    /// The epochs whose nodes were scraped in every minute of the slot, and in the one after it.
    steady: Vec<Millis>,
    /// When their finished runs started.
    finished: Vec<Millis>,
}

impl Shortcut {
    fn queries(&self, names: &[&str], among: Option<&[Millis]>, with_peaks: bool) -> Vec<String> {
        let mut queries = Vec::new();
        let mut over_slot =
            |names: &[&str], matchers: &str| queries.push(last_over(names, matchers, Slot::LENGTH));
        match among {
            None => over_slot(names, &matcher("epoch!~", &self.steady)),
            Some(among) => {
                let mut others = among.to_vec();
                others.retain(|epoch| !self.steady.contains(epoch));
                if !others.is_empty() {
                    over_slot(names, &of_epochs(Some(&others)));
                }
            }
        }
        let steady = of_epochs(Some(&self.steady));
        let mut names = names.to_vec();
        names.retain(|&name| name != series::UNIT_END);
        if !self.finished.is_empty() {
            over_slot(&names, &(steady.clone() + &matcher("started=~", &self.finished)));
        }
        names.retain(|&name| with_peaks || name != series::UNIT_MEMORY_PEAK);
        // This repeats the runs that have just finished. To leave them out, Prometheus 2 would try a
        // pattern on every start that it holds, for each batch.
        queries.push(last_over(&names, &steady, MINUTE));
        queries
    }
}

/// One query for the last value in `window` of the series `names`.
pub(super) fn last_values(names: &[&str], epochs: Option<&[Millis]>, window: Window) -> String {
    last_over(names, &of_epochs(epochs), window.length().max(1))
}

fn last_over(names: &[&str], matchers: &str, range: Millis) -> String {
    format!(r#"last_over_time({{__name__=~"{}"{matchers}}}[{range}ms])"#, names.join("|"))
}

fn of_epochs(epochs: Option<&[Millis]>) -> String {
    epochs.map_or(String::new(), |epochs| matcher("epoch=~", epochs))
}

fn matcher(label_and_operator: &str, values: &[Millis]) -> String {
    let values: Vec<String> = values.iter().map(Millis::to_string).collect();
    format!(r#",{label_and_operator}"{}""#, values.join("|"))
}

/// `None` unless a matcher made from the number would select this series.
fn number(labels: &Labels, name: &str) -> Option<Millis> {
    let text = labels.get(name)?;
    text.parse().ok().filter(|number: &Millis| number.to_string() == text)
}
