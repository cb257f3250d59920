//! Makes one run of the records that Slurm keeps for a resized job.
//!
//! A resize ends a record in the state `RESIZING` and opens another, submitted at that moment.
//! The new one repeats the first start on Slurm 22.05, and starts at the resize on 24.11.

use std::collections::HashSet;

use joulebook_common::hostlist::Hostlist;

use super::record::Record;
use crate::sources::Run;

/// `records` holds each job's whole history. A resize that nothing follows ends its run, as when
/// a job hands all its nodes to another.
pub fn join(mut records: Vec<Record>) -> Vec<Record> {
    records.sort_by_key(|record| (record.id, record.run.submit, !record.is_resizing()));
    let mut runs: Vec<Record> = Vec::new();
    for record in records {
        let joined = match runs.pop_if(|earlier| is_continued_by(earlier, &record)) {
            Some(earlier) => Record {
                run: one_run(earlier.run, record.run),
                // Slurm does not say how its figure is split between the pieces.
                nodes_energy: None,
                is_joined: true,
                ..record
            },
            None => Record { is_joined: record.is_resizing(), ..record },
        };
        runs.push(joined);
    }
    runs
}

fn is_continued_by(earlier: &Record, later: &Record) -> bool {
    // The two times are read from the clock one after the other.
    let times = earlier.run.end.zip(later.run.submit);
    let follows_at_once =
        times.is_some_and(|(end, submit)| submit.duration_since(end).as_secs() < 3);
    earlier.id == later.id && earlier.is_resizing() && follows_at_once
}

fn one_run(earlier: Run, later: Run) -> Run {
    let known: HashSet<_> = earlier.nodes.names().collect();
    let mut nodes = vec![earlier.nodes.as_str().to_owned()];
    nodes.extend(later.nodes.names().filter(|name| !known.contains(name)));
    let has_grown = later.allocation.cpus > earlier.allocation.cpus;
    let mut resizes = earlier.resizes;
    let time = earlier.end.unwrap_or(later.start).as_millisecond();
    resizes.add((&earlier.allocation).into(), time, (&later.allocation).into());
    Run {
        resizes,
        submit: earlier.submit,
        start: earlier.start,
        end: later.end.map(|end| end.max(earlier.start)),
        suspended: earlier.suspended.saturating_add(later.suspended),
        nodes: Hostlist::new(nodes.join(",")),
        allocation: if has_grown { later.allocation } else { earlier.allocation },
        ..later
    }
}
