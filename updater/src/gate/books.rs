//! Turns what the books say of job ids into claims.

use std::collections::BTreeSet;

use anyhow::Result;
use rusqlite::Connection;

use super::claim::{Claim, Claims, Run};
use super::window::LATEST;
use crate::access::Viewer;
use crate::accounting::join::series_manager;
use crate::accounting::{Millis, SECOND, Window};
use crate::queries::{Placement, lifetimes, placements};

/// An id that has no run which the viewer may see is absent. A run with no end is taken to go on
/// for no longer than `grace` after its scheduler was last read.
pub fn claims(
    db: &Connection,
    viewer: &Viewer,
    cluster: &str,
    ids: &[String],
    grace: Millis,
) -> Result<Claims> {
    let mut claims = Claims::new();
    for (id, visible) in lifetimes(db, viewer, cluster, ids)? {
        let is_own = |run: &Placement| {
            run.cluster == cluster && visible.iter().any(|life| life.start == run.start)
        };
        let mut ids = BTreeSet::from([id.clone()]);
        let mut runs = placements(db, &ids)?;
        ids.extend(runs.iter().filter(|run| is_own(run)).filter_map(|run| run.alias.clone()));
        if ids.len() > 1 {
            // An alias can be another run's id.
            runs = placements(db, &ids)?;
        }
        claims.insert(id, Claim { ids, ..claim(&runs, is_own, grace) });
    }
    Ok(claims)
}

fn claim(all: &[Placement], is_own: impl Fn(&Placement) -> bool, grace: Millis) -> Claim {
    let mut claim = Claim::default();
    for run in all {
        let is_own = is_own(run);
        // A run is over when its id's next one starts, whatever a stale record says.
        let next = all.iter().find(|next| next.cluster == run.cluster && next.start > run.start);
        let open_until = if is_own { run.known_until + grace } else { LATEST };
        let open_until = next.map_or(open_until, |next| next.start.min(open_until));
        // Schedulers round down to the second.
        let end = run.end.map_or(open_until, |end| end + SECOND);
        let placed = Run {
            life: Window { start: run.start, end: end.max(run.start) },
            nodes: run.nodes.clone(),
            manager_cluster: run.manager_cluster.clone(),
        };
        if is_own {
            series_manager(&run.manager).clone_into(&mut claim.manager);
            claim.own.push(placed);
        } else {
            claim.rivals.push(placed);
        }
    }
    claim
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_with_no_end_is_believed_only_so_far() {
        let open = |cluster: &str, start| Placement {
            cluster: cluster.into(),
            manager: "slurm".into(),
            manager_cluster: String::new(),
            known_until: 500,
            start,
            end: None,
            nodes: Default::default(),
            alias: None,
        };
        let all = [open("a", 100), open("b", 150), open("a", 200)];
        let ends = |runs: &[Run]| Vec::from_iter(runs.iter().map(|run| run.life.end));
        let first = claim(&all, |run| run.start == 100, 50);
        assert_eq!((ends(&first.own), ends(&first.rivals)), (vec![200], vec![LATEST, LATEST]));
        let last = claim(&all, |run| run.start == 200, 50);
        assert_eq!((ends(&last.own), ends(&last.rivals)), (vec![550], vec![200, LATEST]));
    }
}
