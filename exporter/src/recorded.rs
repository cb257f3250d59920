//! What the node's runs have recorded about themselves, within the limits of a user and a node.

use std::collections::{BTreeMap, VecDeque};

use anyhow::{Result, ensure};
use joulebook_common::amounts::Amounts;
use serde::{Deserialize, Serialize};

use crate::ledger::RunKey;

/// Each name of each run on offer is a series in Prometheus.
const MAX_SERIES_A_USER: usize = 2048;
const MAX_SERIES: usize = 16_384;
/// Far more than can be waiting for their answers at once.
const REMEMBERED_REQUESTS: usize = 1024;

/// One call of `joulebook record`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    /// Random. A caller that gets no answer sends the entry again, and it counts once.
    pub id: u64,
    pub amounts: Amounts,
}

/// The totals of the runs that a ledger has. The checkpoint stores this field by field.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Recorded {
    /// Each with the user who recorded first, on whose limit it counts.
    runs: BTreeMap<RunKey, (u32, Amounts)>,
    latest: VecDeque<(RunKey, u64)>,
}

impl Recorded {
    /// Adds all of `entry`, or none of it.
    pub fn add(&mut self, run: RunKey, uid: u32, entry: &Entry) -> Result<()> {
        if entry.amounts.is_empty() || self.latest.contains(&(run, entry.id)) {
            return Ok(());
        }
        let (uid, before) = self.runs.get(&run).cloned().unwrap_or((uid, Amounts::default()));
        let after = before.plus(entry.amounts.iter())?;
        let new = after.len() - before.len();
        if new > 0 {
            let series = |is_counted: &dyn Fn(u32) -> bool| {
                let runs = self.runs.values().filter(|(user, _)| is_counted(*user));
                new + runs.map(|(_, amounts)| amounts.len()).sum::<usize>()
            };
            let full = |whose, most| {
                format!(
                    "{whose} running and just finished jobs here have {most} names between them, which is the limit"
                )
            };
            ensure!(
                series(&|user| user == uid) <= MAX_SERIES_A_USER,
                full("your", MAX_SERIES_A_USER)
            );
            ensure!(series(&|_| true) <= MAX_SERIES, full("all", MAX_SERIES));
        }
        self.runs.insert(run, (uid, after));
        if self.latest.len() == REMEMBERED_REQUESTS {
            self.latest.pop_front();
        }
        self.latest.push_back((run, entry.id));
        Ok(())
    }

    pub fn iter(&self) -> impl Iterator<Item = (RunKey, &Amounts)> {
        self.runs.iter().map(|(&run, (_, amounts))| (run, amounts))
    }

    pub fn retain(&mut self, is_kept: impl Fn(RunKey) -> bool) {
        self.runs.retain(|&run, _| is_kept(run));
        self.latest.retain(|&(run, _)| is_kept(run));
    }
}

#[cfg(test)]
mod tests {
    use joulebook_common::amounts::MAX_NAMES;
    use proptest::prelude::*;

    use super::*;

    fn entry(id: u64, amounts: &[(&str, f64)]) -> Entry {
        // As it comes off the socket: unchecked.
        let unchecked = postcard::to_stdvec(amounts).unwrap();
        Entry { id, amounts: postcard::from_bytes(&unchecked).unwrap() }
    }

    fn refusal(recorded: &mut Recorded, run: RunKey, uid: u32, amounts: &[(&str, f64)]) -> String {
        let before = format!("{recorded:?}");
        let error = recorded.add(run, uid, &entry(u64::MAX, amounts)).unwrap_err();
        assert_eq!(format!("{recorded:?}"), before);
        error.to_string()
    }

    #[test]
    fn an_entry_with_anything_wrong_adds_nothing() {
        let mut recorded = Recorded::default();
        recorded.add(1, 7, &entry(0, &[("huge", 1e30)])).unwrap();
        let long = "x".repeat(49);
        for (name, amount, cause) in [
            ("", 1.0, "no name"),
            ("x\"} 1\n", 1.0, "no name"),
            (&long, 1.0, "no name"),
            ("Cust_app", 1.0, "reserved"),
            ("x", -1.0, "never falls"),
            ("x", f64::NAN, "must be from 0"),
            ("huge", 1e30, "would pass"),
        ] {
            let error = refusal(&mut recorded, 1, 7, &[("good", 1.0), (name, amount)]);
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn a_user_at_the_limit_goes_on_adding_and_holds_up_nobody_else() {
        let names: Vec<_> = (0..MAX_NAMES).map(|number| format!("n{number}")).collect();
        let full: Vec<_> = names.iter().map(|name| (name.as_str(), 1.0)).collect();
        let mut recorded = Recorded::default();
        let runs = (MAX_SERIES_A_USER / MAX_NAMES) as RunKey;
        (0..runs).for_each(|run| recorded.add(run, 7, &entry(0, &full)).unwrap());
        assert!(refusal(&mut recorded, 0, 7, &[("more", 1.0)]).contains("16 names"));
        assert!(refusal(&mut recorded, runs, 7, &[("n0", 1.0)]).contains("your running"));
        recorded.add(0, 7, &entry(1, &full)).unwrap();
        recorded.add(runs + 1, 8, &entry(0, &full)).unwrap();
        recorded.retain(|run| run != 0);
        recorded.add(runs, 7, &entry(0, &full)).unwrap();
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn each_entry_counts_once_however_often_it_is_sent_and_the_exporter_restarts(
            calls in prop::collection::vec((0..3_u64, 0..20_u64, any::<bool>()), 0..60)
        ) {
            let mut recorded = Recorded::default();
            for &(run, id, restarts) in &calls {
                recorded.add(run, 7, &entry(id, &[("images", id as f64)])).unwrap();
                if restarts {
                    recorded = postcard::from_bytes(&postcard::to_stdvec(&recorded).unwrap()).unwrap();
                }
            }
            for run in 0..3 {
                let ids = calls.iter().filter(|call| call.0 == run).map(|call| call.1);
                let sum = std::collections::BTreeSet::from_iter(ids).into_iter().reduce(|a, b| a + b);
                let total = recorded.runs.get(&run).map(|(_, amounts)| amounts.iter().map(|it| it.1).sum::<f64>());
                prop_assert_eq!(total, sum.map(|sum| sum as f64));
            }
        }
    }
}
