//! Which series and samples under a job id belong to the runs that a caller may see.
//! Nothing here does I/O.

use std::collections::{BTreeMap, BTreeSet};

use crate::accounting::join::TOLERANCE;
use crate::accounting::{MINUTE, Millis, SECOND, Window};
use crate::promql::{any_of, hosts_pattern};
use crate::sampling::LAST_SAMPLE;

/// Clocks differ, schedulers round down, and a sample bears the time at which its scrape began.
const SKEW: Millis = 5 * SECOND;
/// A finished run's counters stay on offer for five minutes, and rules look back over them.
const AFTERMATH: Millis = 15 * MINUTE;

/// By job id.
pub type Claims = BTreeMap<String, Claim>;

#[derive(Clone, Debug)]
pub struct Run {
    pub life: Window,
    /// Short names in lower case; empty where unknown.
    pub nodes: BTreeSet<String>,
    /// Empty where unknown.
    pub manager_cluster: String,
}

/// What a kind of series says of its run, and how long it outlives it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    /// Its labels tell its run from every other.
    Counter,
    /// It ends with the job.
    Live,
    /// Anything else, such as what a rule makes of the counters.
    Derived,
    /// It names neither node nor cluster.
    Profile,
}

/// A time in which no run but the caller's can have left a sample.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    /// With the margins, and both ends included.
    pub allowed: Window,
    /// The part in which the job ran.
    pub running: Window,
}

#[derive(Clone, Debug, Default)]
pub struct Claim {
    /// The job's id, and any other that its series carry, such as a SLUID.
    pub ids: BTreeSet<String>,
    pub manager: String,
    /// The runs that the caller may see, in the cluster that is asked.
    pub own: Vec<Run>,
    /// All other runs with these ids, in any cluster.
    pub rivals: Vec<Run>,
}

impl Claim {
    /// The newest first.
    pub fn spans(&self, family: Family) -> Vec<Span> {
        let mut rivals: Vec<_> =
            self.rivals_in_time(family).map(|run| shadow(run, family)).collect();
        rivals.sort_by_key(|shadow| shadow.start);
        let (mut spans, mut start) = (Vec::new(), Millis::MIN);
        for shadow in rivals {
            spans.extend(self.span_within(Window { start, end: shadow.start - 1 }));
            start = start.max(shadow.end + 1);
        }
        spans.extend(self.span_within(Window { start, end: Millis::MAX }));
        spans.reverse();
        spans
    }

    fn span_within(&self, free: Window) -> Option<Span> {
        let lives = self.own.iter().filter_map(|run| overlap(run.life, free));
        let running = lives.reduce(Window::spanning)?;
        let margins = Window { start: running.start - TOLERANCE, end: running.end + TOLERANCE };
        Some(Span { allowed: overlap(margins, free)?, running })
    }

    /// Labels and the patterns that they must match. A series that lacks one passes, unless that
    /// label is all that tells it from a rival's.
    pub fn patterns(&self, family: Family) -> Vec<(&'static str, String)> {
        let spans = self.spans(family);
        let is_near = |run: &&Run| {
            spans.iter().any(|span| overlap(span.allowed, shadow(run, family)).is_some())
        };
        let near = || self.rivals.iter().filter(is_near);
        let pattern = |text: String, is_needed: bool| if is_needed { text } else { text + "|" };
        let nodes: BTreeSet<_> = self.own.iter().flat_map(|run| &run.nodes).collect();
        let nodes = format!("(?i:{})", hosts_pattern(&Vec::from_iter(nodes)));
        let starts = self.spans(Family::Counter).into_iter().flat_map(|span| numbers(span.allowed));
        // No `started` is a word, so a claim with no time matches no counter.
        let starts = starts.reduce(|all, next| all + "|" + &next).unwrap_or("never".into());
        let mut patterns = vec![
            ("hostname", pattern(nodes, near().any(|run| !self.shares_nodes(run)))),
            ("manager", pattern(any_of(&[&self.manager]), false)),
            ("started", pattern(starts, family == Family::Counter)),
        ];
        if self.own.iter().all(|run| !run.manager_cluster.is_empty()) {
            let names: BTreeSet<_> = self.own.iter().map(|run| &run.manager_cluster).collect();
            let names = format!("(?i:{})", any_of(&Vec::from_iter(names)));
            patterns.push((
                "manager_cluster",
                pattern(names, near().any(|run| self.shares_nodes(run))),
            ));
        }
        patterns
    }

    /// The rivals that no label keeps out.
    fn rivals_in_time(&self, family: Family) -> impl Iterator<Item = &Run> {
        self.rivals.iter().filter(move |rival| match family {
            Family::Counter => self.shares_nodes(rival) && self.may_share_cluster(rival),
            Family::Live | Family::Derived => self.shares_nodes(rival),
            Family::Profile => true,
        })
    }

    fn shares_nodes(&self, rival: &Run) -> bool {
        rival.nodes.is_empty() || self.own.iter().any(|run| !run.nodes.is_disjoint(&rival.nodes))
    }

    fn may_share_cluster(&self, rival: &Run) -> bool {
        let theirs = &rival.manager_cluster;
        let mut ours = self.own.iter().map(|run| &run.manager_cluster);
        theirs.is_empty() || ours.any(|name| name.is_empty() || name.eq_ignore_ascii_case(theirs))
    }
}

/// When a run can leave samples or, for counters, begin to be counted.
fn shadow(run: &Run, family: Family) -> Window {
    let after = match family {
        Family::Counter => SKEW,
        Family::Live | Family::Profile => LAST_SAMPLE + SKEW,
        Family::Derived => AFTERMATH,
    };
    Window { start: run.life.start - SKEW, end: run.life.end + after }
}

pub fn overlap(a: Window, b: Window) -> Option<Window> {
    let shared = Window { start: a.start.max(b.start), end: a.end.min(b.end) };
    (shared.start <= shared.end).then_some(shared)
}

/// Patterns that together match exactly the numbers from `start` to `end`.
fn numbers(Window { start, end }: Window) -> Vec<String> {
    let (mut patterns, mut next) = (Vec::new(), start.max(1));
    while next <= end {
        let fits = |digits: &u32| {
            let size = 10i64.pow(*digits);
            next % size == 0 && end - next >= size - 1
        };
        let free_digits = (0..18).take_while(fits).last().unwrap_or(0);
        let size = 10i64.pow(free_digits);
        let (prefix, first) = (next / size / 10, next / size % 10);
        let last = (first + (end - next + 1) / size - 1).min(9);
        let prefix = if prefix == 0 { String::new() } else { prefix.to_string() };
        patterns.push(format!("{prefix}[{first}-{last}][0-9]{{{free_digits}}}"));
        next += (last - first + 1) * size;
    }
    patterns
}

#[cfg(test)]
pub mod tests {
    use promql_parser::label::Matcher;
    use promql_parser::parser::token::T_EQL_REGEX;
    use proptest::prelude::*;

    use super::*;

    pub fn run(start: Millis, end: Millis, node: &str, cluster: &str) -> Run {
        let life = Window { start: start * MINUTE, end: end * MINUTE };
        Run { life, nodes: [node.to_owned()].into(), manager_cluster: cluster.to_owned() }
    }

    pub fn claim(own: &[Run], rivals: &[Run]) -> Claim {
        let ids = ["1".to_owned()].into();
        Claim { ids, manager: "slurm".into(), own: own.to_vec(), rivals: rivals.to_vec() }
    }

    fn matcher(pattern: String) -> Matcher {
        Matcher::new_matcher(T_EQL_REGEX, "label".into(), pattern).unwrap()
    }

    fn admits(claim: &Claim, family: Family, label: &str, value: &str) -> bool {
        let (_, pattern) = claim.patterns(family).into_iter().find(|it| it.0 == label).unwrap();
        matcher(pattern).is_match(value)
    }

    fn seconds(claim: &Claim, family: Family) -> Vec<(Millis, Millis)> {
        let ends = |span: &Span| (span.allowed.start / SECOND, span.allowed.end / SECOND);
        claim.spans(family).iter().map(ends).collect()
    }

    #[test]
    fn a_rival_on_the_same_node_takes_its_time_away() {
        let own = [run(100, 130, "n1", "a")];
        assert_eq!(seconds(&claim(&own, &[]), Family::Live), [(5700, 8100)]);
        let reused = claim(&own, &[run(50, 98, "n1", "a"), run(132, 140, "n1", "a")]);
        assert_eq!(seconds(&reused, Family::Counter), [(5885, 7914)]);
        assert_eq!(seconds(&reused, Family::Live), [(5945, 7914)]);
        assert_eq!(seconds(&reused, Family::Derived), [(6780, 7914)]);
    }

    #[test]
    fn requeues_are_one_span_unless_a_rival_ran_between() {
        let own = [run(100, 110, "n1", "a"), run(200, 210, "n2", "a")];
        assert_eq!(seconds(&claim(&own, &[]), Family::Live), [(5700, 12900)]);
        let parted = claim(&own, &[run(150, 160, "n2", "a")]);
        assert_eq!(seconds(&parted, Family::Live), [(11700, 12900), (5700, 6900)]);
    }

    #[test]
    fn a_label_is_needed_only_where_it_keeps_a_rival_out() {
        let own = [run(100, 130, "n1", "a")];
        let alone = claim(&own, &[run(0, 10, "n2", "b")]);
        assert!(admits(&alone, Family::Live, "hostname", ""));
        assert!(admits(&alone, Family::Live, "hostname", "N1.example.org"));
        assert!(!admits(&alone, Family::Live, "hostname", "n11"));

        let elsewhere = claim(&own, &[run(90, 140, "n2", "b")]);
        assert!(!admits(&elsewhere, Family::Live, "hostname", ""));
        assert_eq!(seconds(&elsewhere, Family::Live), [(5700, 8100)]);
        assert_eq!(seconds(&elsewhere, Family::Profile), []);

        let twin = claim(&own, &[run(90, 140, "n1", "b")]);
        assert!(!admits(&twin, Family::Counter, "manager_cluster", ""));
        assert!(admits(&twin, Family::Counter, "started", "6000000"));
        assert_eq!(seconds(&twin, Family::Live), []);
        let nameless_twin = claim(&own, &[run(90, 140, "n1", "")]);
        assert!(!admits(&nameless_twin, Family::Counter, "started", "6000000"));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            cases: 64,
            ..ProptestConfig::default()
        })]

        #[test]
        fn the_pattern_of_a_range_matches_its_numbers_alone(
            start in prop_oneof![1..2000i64, 1_799_999_000_000..1_800_001_000_000i64],
            length in prop_oneof![0..200i64, 0..1_000_000_000i64],
            inside in 0..1_000_000_000i64,
        ) {
            let end = start + length;
            let pattern = matcher(numbers(Window { start, end }).join("|"));
            for number in [start - 1, start, start + inside % (length + 1), end, end + 1, end * 10] {
                prop_assert_eq!(pattern.is_match(&number.to_string()), (start..=end).contains(&number));
            }
        }
    }
}
