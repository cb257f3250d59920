//! What the checkpoint holds, when it is written, and how the node goes on from it.
//!
//! Syncing a disk at every scrape would cost more than the scrape. So a checkpoint is trusted after
//! a reboot only if it is *sealed*: synced, with nothing served since. One is sealed at shutdown,
//! and regularly while nobody scrapes, which is when it holds the only copy of the books.

use std::borrow::Cow;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use tracing::{info, warn};

use super::Node;
use crate::checkpoint::Checkpoint;
use crate::gpu::GpuState;
use crate::ledger::Ledger;
use crate::meters::MeterState;
use crate::metrics::books::NodeName;
use crate::recorded::Recorded;
use crate::system::{self, CpuTicks};
use crate::units::Continuity;
use crate::units::cgroups::{CgroupJobs, CgroupsState};
use crate::units::local::LocalState;

const SAVE_INTERVAL: Duration = Duration::from_secs(30);
/// Longer than usual scrape intervals, so that a node that is being scraped never syncs.
const SEAL_AFTER: Duration = Duration::from_secs(90);
const SCRAPE_PATIENCE: Duration = Duration::from_millis(500);
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Persistence {
    checkpoint: Checkpoint,
    boot_id: String,
    /// These two are times since boot.
    saved: Duration,
    served: Duration,
    /// The disk may hold a sealed checkpoint.
    sealed: bool,
}

#[derive(Serialize, Deserialize)]
struct Saved<'a> {
    name: Cow<'a, NodeName>,
    boot_id: Cow<'a, str>,
    since_boot: Duration,
    sealed: bool,
    ledger: Cow<'a, Ledger>,
    cpu: CpuTicks,
    cgroups: CgroupsState,
    local: LocalState,
    meters: MeterState,
    gpus: GpuState,
}

/// What version 2 keeps behind [`Saved`].
#[derive(Default, Serialize, Deserialize)]
struct Added<'a> {
    recorded: Cow<'a, Recorded>,
}

impl Node {
    /// Goes on from `checkpoint`, if it has this node's books, and keeps the books there.
    pub fn keep_in(&mut self, checkpoint: Checkpoint) {
        let boot_id = system::boot_id(&self.paths);
        let saved: Option<(Saved, Added)> = checkpoint.load();
        let sealed = saved.as_ref().is_some_and(|(saved, _)| saved.sealed);
        match saved {
            Some((saved, added)) => self.restore(saved, added, &boot_id),
            None => info!("there is no checkpoint, so a new epoch begins"),
        }
        let (saved, served) = (Duration::ZERO, self.scraped_by_scraper);
        self.persistence = Some(Persistence { checkpoint, boot_id, saved, served, sealed });
    }

    fn restore(&mut self, saved: Saved, added: Added, boot_id: &str) {
        let same_boot = saved.boot_id == boot_id && saved.since_boot <= self.ticked;
        let is_at_rest = !same_boot && saved.ledger.runs().is_empty();
        let is_ours = match (&saved.name.cluster, &self.name.cluster) {
            // A slurmd without a configuration of its own fetches it later than we start.
            (_, None) => true,
            // Series with another label are other series, so these books would be lost.
            (None, Some(found)) if !self.is_cluster_given && !is_at_rest => {
                info!("the cluster's name {found} is taken at the first boot with no run on offer");
                true
            }
            (before, now) => before == now,
        };
        if !is_ours || saved.name.hostname != self.name.hostname {
            return warn!("the checkpoint is of another host or cluster, so a new epoch begins");
        }
        self.name = saved.name.into_owned();
        self.recorded = added.recorded.into_owned();
        let now = system::unix_millis(SystemTime::now());
        if !same_boot && !saved.sealed {
            warn!("the node went down without a shutdown, so a new epoch begins");
            self.ledger = saved.ledger.into_owned().into_new_epoch(now);
            return;
        }

        self.ledger = saved.ledger.into_owned();
        self.meters.restore(saved.meters, same_boot);
        self.gpus.restore(saved.gpus, same_boot);
        if same_boot {
            (self.ticked, self.continuity) = (saved.since_boot, Continuity::Restarted);
            self.system.restore(saved.cpu);
            self.local.restore(saved.local);
            if let Some(cgroups) = &mut self.cgroups {
                cgroups.restore(saved.cgroups);
            }
        } else {
            self.ledger
                .skip(Duration::from_millis((now - self.ledger.now()).try_into().unwrap_or(0)));
        }
        let mut followed: Vec<_> =
            self.cgroups.iter().flat_map(CgroupJobs::places).map(|(key, _)| key).collect();
        followed.extend(self.local.units().map(|unit| unit.key));
        followed.sort_unstable();
        let live = self.ledger.runs().iter().filter(|run| run.ending.is_none()).map(|run| run.key);
        for key in live.filter(|key| followed.binary_search(key).is_err()).collect::<Vec<_>>() {
            self.ledger.end(key, self.ledger.now());
            self.gpus.job_ended(key);
        }
    }

    pub(super) fn save_after_tick(&mut self, runs_changed: bool) {
        let Some(persistence) = &self.persistence else { return };
        let overdue = self.ticked >= persistence.saved + SAVE_INTERVAL;
        if overdue || runs_changed {
            let unscraped = self.ticked >= persistence.served + SEAL_AFTER;
            self.save(unscraped, unscraped.then_some(Duration::ZERO));
        }
    }

    pub(super) fn save_for_scrape(&mut self) {
        let Some(persistence) = &mut self.persistence else { return };
        persistence.served = self.ticked;
        let breaks_seal = std::mem::take(&mut persistence.sealed);
        self.save(false, breaks_seal.then_some(SCRAPE_PATIENCE));
    }

    /// Books the last moments and seals the checkpoint. Nothing may be served afterwards.
    pub fn shut_down(&mut self) {
        self.book(false);
        self.save(true, Some(SHUTDOWN_PATIENCE));
        self.meters.stop();
    }

    /// `None` if there is no checkpoint.
    pub(super) fn checkpoint_health(&self) -> Option<bool> {
        self.persistence.as_ref().map(|persistence| persistence.checkpoint.is_healthy())
    }

    /// With `sync`, waits up to that long for the disk.
    fn save(&mut self, sealed: bool, sync: Option<Duration>) {
        let Some(persistence) = &mut self.persistence else { return };
        let saved = Saved {
            name: Cow::Borrowed(&self.name),
            boot_id: Cow::Borrowed(&persistence.boot_id),
            since_boot: self.ticked,
            sealed,
            ledger: Cow::Borrowed(&self.ledger),
            cpu: self.system.state(),
            cgroups: self.cgroups.as_ref().map(CgroupJobs::state).unwrap_or_default(),
            local: self.local.state(),
            meters: self.meters.state(),
            gpus: self.gpus.state(),
        };
        persistence.checkpoint.save(&(saved, Added { recorded: Cow::Borrowed(&self.recorded) }));
        if let Some(patience) = sync {
            persistence.checkpoint.sync(patience);
        }
        persistence.saved = self.ticked;
        persistence.sealed |= sealed;
    }
}

#[cfg(test)]
mod tests {
    use joulebook_common::manager::Manager;

    use super::*;
    use crate::ledger::RunName;

    /// Whether a nameless node's epoch goes on once it has a cluster, its runs, and its cluster.
    fn restart(is_boot: bool, runs: usize, is_given: bool) -> (bool, usize, Option<String>) {
        let folder = tempfile::tempdir().unwrap();
        let [mut before, mut after] = [(); 2].map(|()| Node::standalone().unwrap());
        before.keep_in(Checkpoint::open(folder.path()).unwrap());
        before.ledger = Ledger::new(7);
        for _ in 0..runs {
            let name = RunName { manager: Manager::Slurm, uuid: Some("1".into()), node: "".into() };
            let key = before.ledger.begin(name, 8);
            before.ledger.end(key, 9);
        }
        if is_boot {
            before.persistence.as_mut().unwrap().boot_id = "another".into();
        }
        before.save(true, None);
        (after.name.cluster, after.is_cluster_given) = (Some("lab".into()), is_given);
        after.keep_in(before.persistence.unwrap().checkpoint);
        (after.ledger.epoch() == 7, after.ledger.runs().len(), after.name.cluster)
    }

    #[test]
    fn a_cluster_name_that_is_found_late_costs_no_run() {
        assert_eq!(restart(false, 1, false), (true, 1, None));
        assert_eq!(restart(false, 0, false), (true, 0, None));
        assert_eq!(restart(true, 1, false), (true, 1, None));
        assert_eq!(restart(true, 0, false), (false, 0, Some("lab".into())));
        assert_eq!(restart(false, 0, true), (false, 0, Some("lab".into())));
    }
}
