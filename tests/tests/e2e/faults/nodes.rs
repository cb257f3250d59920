//! What befalls the nodes in one history, and what that may cost the books.

use std::collections::VecDeque;
use std::ops::Range;

use fastrand::Rng;
use joulebook_tests::cluster::{Cluster, Condition, DAY, Job, MINUTE, Millis, SCRAPE_INTERVAL};
use joulebook_tests::updater::{Updater, joules};
use serde_json::Value;

use super::plan::{self, END, NAMES, NODES, unit_of};
use crate::updater_books::{at, number};

/// What a reboot can cost beyond its own time: a scrape, and the rounding of a record.
const SLACK: Millis = SCRAPE_INTERVAL + 6000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Unscraped,
    /// It comes back without a checkpoint.
    Down,
    /// It is unscraped until this time, then crashes and comes back with its checkpoint.
    Crashed(Millis),
    /// Its clock is off by this much.
    Clock(Millis),
}

#[derive(Debug)]
struct Trouble {
    cluster: usize,
    node: usize,
    time: Range<Millis>,
    kind: Kind,
}

/// One for each node.
pub struct Troubles {
    all: Vec<Trouble>,
    /// In order of time, each with the index of its trouble.
    coming: VecDeque<(Millis, usize)>,
}

impl Troubles {
    pub fn new(history: u64) -> Self {
        let mut random = Rng::with_seed(history);
        let mut all = Vec::new();
        for (cluster, node) in (0..2).flat_map(|c| (0..NODES[c]).map(move |node| (c, node))) {
            let start = at(3) + random.i64(0..30 * MINUTE);
            let mut end = start + random.i64(2 * MINUTE..60 * MINUTE);
            // No join could tell alpha's requeued runs apart under a wrong clock.
            let kind = match (cluster, (history as usize + node + 2) % NODES[cluster]) {
                (0, 0) => Kind::Down,
                (0, 2) => Kind::Crashed(random.i64(start..end)),
                (1, 0) => Kind::Clock([-DAY, DAY, -40 * MINUTE, MINUTE][history as usize / 2 % 4]),
                _ => Kind::Unscraped,
            };
            if kind == Kind::Unscraped {
                end = start + 60 * MINUTE;
            }
            all.push(Trouble { cluster, node, time: start..end, kind });
        }
        let mut coming = Vec::new();
        for (index, Trouble { time, kind, .. }) in all.iter().enumerate() {
            coming.extend([(time.start, index), (time.end, index)]);
            if let &Kind::Crashed(crash) = kind {
                coming.push((crash, index));
            }
        }
        coming.sort_unstable();
        Self { all, coming: coming.into() }
    }

    pub fn run_until(&mut self, clusters: &mut [Cluster; 2], end: Millis, url: &str) {
        while let Some((now, index)) = self.coming.pop_front_if(|(time, _)| *time <= end) {
            plan::run_until(clusters, now, url);
            let Trouble { cluster, node, ref time, kind } = self.all[index];
            let (cluster, is_over) = (&mut clusters[cluster], now == time.end);
            match kind {
                Kind::Clock(error) => cluster.set_clock(node, if is_over { 0 } else { error }),
                _ if is_over => cluster.set_condition(node, Condition::Scraped),
                Kind::Down => cluster.set_condition(node, Condition::Down),
                Kind::Crashed(_) if now > time.start => {
                    cluster.set_condition(node, Condition::Crashed);
                }
                _ => cluster.set_condition(node, Condition::Unscraped),
            }
        }
        plan::run_until(clusters, end, url);
    }

    pub fn assert_only_the_unrecorded_is_missing(
        &self,
        clusters: &[Cluster; 2],
        troubled: &Updater,
        calm: &Updater,
    ) {
        let units = [troubled, calm].map(Updater::jobs);
        for (cluster, jobs) in clusters.iter().map(Cluster::jobs).enumerate() {
            for job in jobs {
                let is_its = |it: &&Trouble| it.cluster == cluster && job.nodes.contains(&it.node);
                let troubles: Vec<_> = self.all.iter().filter(is_its).collect();
                let [troubled, calm] = units.each_ref().map(|units| unit_of(units, cluster, job));
                assert!(
                    is_accounted_for(job, &troubles, troubled, calm),
                    "after {troubles:?}\n{troubled}\nin place of\n{calm}"
                );
            }
        }
        let nodes = troubled.reconcile("node").into_iter().zip(calm.reconcile("node"));
        for (trouble, (troubled, calm)) in self.all.iter().zip(nodes) {
            assert_eq!(troubled["cluster_id"], NAMES[trouble.cluster]);
            let unmeasured = number(&troubled["unmeasured_node_hours"]) * 60.0 * MINUTE as f64;
            let energy = |row: &Value| {
                let jobs = number(&row["jobs_kwh"]) + number(&row["unreported_kwh"]);
                [jobs, number(&row["idle_kwh"]), number(&row["metered_kwh"])].map(|kwh| kwh * 3.6e9)
            };
            let is_same = |(a, b): (f64, f64)| (a - b).abs() < 0.5;
            let is_right = match trouble.kind {
                Kind::Unscraped | Kind::Clock(_) => {
                    unmeasured == 0.0
                        && energy(&troubled).into_iter().zip(energy(&calm)).all(is_same)
                }
                _ => (unmeasured as Millis - length(&trouble.time)).abs() <= SLACK,
            };
            assert!(is_right, "after {trouble:?}\n{troubled}\nin place of\n{calm}");
        }
    }
}

/// Whether a run has all that was recorded of it, and its coverage shows the rest.
fn is_accounted_for(job: &Job, troubles: &[&Trouble], troubled: &Value, calm: &Value) -> bool {
    let life = job.time.start..job.time.end.min(END);
    let (mut lost, mut is_near_a_reboot) = (0, false);
    for Trouble { time, kind, .. } in troubles {
        match *kind {
            Kind::Unscraped => {}
            // Its series fits no run, and waits in the balance.
            Kind::Clock(error) if error.abs() > 5 * MINUTE && time.contains(&life.start) => {
                return joules(troubled).is_none() && troubled["coverage"] == 0.0
                    || joules(troubled) == joules(calm);
            }
            Kind::Clock(_) => {}
            Kind::Crashed(crash) if life.end < crash - SLACK => {}
            Kind::Down | Kind::Crashed(_) => {
                lost += length(&(life.start.max(time.start)..life.end.min(time.end)));
                is_near_a_reboot |= life.end > time.start - SLACK;
            }
        }
    }
    let coverage = number(&troubled["coverage"]);
    if !is_near_a_reboot {
        return joules(troubled) == joules(calm) && coverage == 1.0;
    }
    let node_time = (length(&life) * job.nodes.len() as Millis) as f64;
    let is_covered = |lost: Millis| {
        ((1.0 - coverage) * node_time - lost as f64).abs() <= (SLACK * troubles.len() as i64) as f64
    };
    let crashes_just_after = |trouble: &&Trouble| {
        matches!(trouble.kind, Kind::Crashed(crash) if life.end < crash + SLACK) && is_covered(0)
    };
    let share = joules(troubled).map(|energy| energy / joules(calm).unwrap());
    let has_its_share = match share {
        None => coverage == 0.0,
        // Bursts make the share of energy differ from that of time.
        Some(share) => {
            share < 1.01 && share > coverage / 5.0 && (lost > 0 || coverage < 1.0 || share > 0.5)
        }
    };
    has_its_share && (is_covered(lost) || troubles.iter().any(crashes_just_after))
}

fn length(time: &Range<Millis>) -> Millis {
    (time.end - time.start).max(0)
}
