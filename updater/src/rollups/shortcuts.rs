//! Sums that only spare a report work: of many slots at once, and of the open runs.

use std::collections::BTreeMap;

use anyhow::Result;

use super::Map;
use super::sums::{self, Key, Sums};
use crate::accounting::{DAY, Window};
use crate::queries::profiles::{Chosen, Profiles};
use crate::store::{Writer, spans};

/// Spans in one transaction.
const SPANS: u32 = 64;

/// Sums some of the spans that lack it. Returns whether there may be more.
pub fn sum_spans(writer: &Writer) -> Result<bool> {
    let unsummed = spans::unsummed(writer.connection(), SPANS)?;
    for &(cluster, span) in &unsummed {
        let mut all = Map::<Key, Sums>::default();
        spans::each_part(writer.connection(), cluster, span, &mut |since, part| {
            sums::each_entry(part, |key, stored| {
                let sums = all.entry(Key { partition: 0, state: 0, ..key }).or_default();
                sums.add_stored(stored, since == span.start)
            })
        })?;
        writer.put_span(cluster, span, &sums::rollup_of(&all)?)?;
    }
    Ok(unsummed.len() == SPANS as usize)
}

/// Sums open runs as far as they have come.
pub fn sum_open_runs(writer: &Writer, runs: &[i64]) -> Result<()> {
    writer.tidy_running_sums()?;
    // By cluster and the day that they began on, which is `None` for those that are left unsummed.
    let mut groups = BTreeMap::<_, (Window, Vec<i64>, Map<Key, Sums>)>::new();
    let mut profiles = Profiles::new(writer.connection())?;
    profiles.each(
        Chosen::Listed(runs),
        Window::EVER,
        |_| true,
        |run, _| {
            let (own, day) = (run.extent(), run.life.start.div_euclid(DAY));
            let group = groups.entry((run.cluster, run.is_steady.then_some(day)));
            let (extent, runs, all) = group.or_insert_with(|| (own, Vec::new(), Map::default()));
            *extent = extent.spanning(own);
            runs.push(run.id);
            if run.is_steady {
                run.add_to(all.entry(run.key).or_default(), Window::EVER, true);
            }
            Ok(())
        },
    )?;
    for ((cluster, day), (extent, runs, all)) in groups {
        let sums = day.map(|_| sums::rollup_of(&all)).transpose()?;
        writer.add_running_sums(cluster, extent, &runs, sums.as_deref())?;
    }
    profiles.measures().store(writer)
}
