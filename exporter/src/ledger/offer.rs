//! How long a finished run stays on offer.

use std::time::Duration;

use joulebook_common::manager::Manager;

use super::{Ending, Ledger, Run, RunKey};

/// A run is let go once a real scraper has carried its final values this long and this often. One
/// scrape is not enough: it may have timed out, or been made by a Prometheus that then crashed.
const CARRY_FOR: Duration = Duration::from_secs(5 * 60);
const CARRY_SCRAPES: u8 = 3;
/// A longer pause between two scrapes is an outage, and only this much of it counts as carrying.
const LONGEST_SCRAPE_INTERVAL: Duration = Duration::from_secs(2 * 60);
const LONGEST_OFFER: Duration = Duration::from_secs(7 * 24 * 3600);
/// With more finished runs than this, two scrapes will do, which keeps a node that churns through
/// jobs small, here and in Prometheus.
const CROWD: usize = 500;
pub const DEFAULT_MAX_FINISHED: usize = 10_000;
/// Any user can start local jobs, and each is several series in Prometheus.
const MAX_LOCAL: usize = 5000;

impl Ledger {
    /// Notes that a real scraper is being served, `since_last` after the one before.
    pub fn note_scrape(&mut self, since_last: Duration) {
        let step = millis(since_last.min(LONGEST_SCRAPE_INTERVAL));
        for ending in self.closed_endings() {
            if ending.scrapes > 0 {
                ending.carried_millis = ending.carried_millis.saturating_add(step);
            }
            ending.scrapes = ending.scrapes.saturating_add(1);
        }
    }

    /// Lets go of finished runs that have been carried or are past a limit, `elapsed` after the
    /// call before.
    pub fn expire(&mut self, elapsed: Duration, max_finished: usize) {
        for ending in self.closed_endings() {
            ending.offered_millis = ending.offered_millis.saturating_add(millis(elapsed));
        }
        self.let_go(usize::MAX, |_, ending| {
            (ending.scrapes > CARRY_SCRAPES && ending.carried_millis >= millis(CARRY_FOR))
                || ending.offered_millis >= millis(LONGEST_OFFER)
        });

        // Anyone can start local jobs, so they make a crowd only for their own kind.
        let mut finished = self.runs.iter().filter(|run| run.is_final()).count();
        if finished > CROWD {
            finished -= self.let_go(finished - CROWD, |run, it| is_local(run) && it.scrapes > 1);
            let others = self.runs.iter().filter(|run| run.is_final() && !is_local(run)).count();
            finished -= self.let_go(others.saturating_sub(CROWD), |_, it| it.scrapes > 1);
        }

        // What was scraped goes first, and of the rest the local jobs.
        let mut excess = finished.saturating_sub(max_finished);
        excess -= self.let_go(excess, |_, ending| ending.scrapes > 0);
        excess -= self.let_go(excess, |run, _| is_local(run));
        self.let_go(excess, |_, _| true);
        self.runs.shrink_to(self.runs.len() * 4);
    }

    /// Whether the user whose runs are `own` may start a local job. Those count twice, so a user
    /// takes at most half of the room that others leave, and pushes out no run that is unscraped.
    pub fn has_room_for_local(&self, own: &[RunKey], max_finished: usize) -> bool {
        let taken = |counts: fn(&Run) -> bool| {
            let own = own.iter().filter_map(|&key| self.run(key));
            self.runs.iter().chain(own).filter(|run| counts(run)).count()
        };
        let is_unscraped = |run: &Run| run.ending.map_or(is_local(run), |it| it.scrapes == 0);
        taken(is_local) < MAX_LOCAL && taken(is_unscraped) < max_finished
    }

    /// Removes up to `most` finished runs that `chosen` accepts, oldest first, and counts them.
    fn let_go(&mut self, most: usize, chosen: impl Fn(&Run, &Ending) -> bool) -> usize {
        let mut removed = 0;
        if most > 0 {
            self.runs.retain(|run| {
                let Some(ending) = run.ending.filter(|ending| ending.closed) else { return true };
                let goes = removed < most && chosen(run, &ending);
                removed += usize::from(goes);
                self.dropped_runs += u64::from(goes && ending.scrapes == 0);
                !goes
            });
        }
        removed
    }

    fn closed_endings(&mut self) -> impl Iterator<Item = &mut Ending> {
        self.runs.iter_mut().filter_map(|run| run.ending.as_mut()).filter(|ending| ending.closed)
    }
}

fn is_local(run: &Run) -> bool {
    run.name.manager == Manager::Local
}

fn millis(time: Duration) -> u32 {
    time.as_millis().try_into().unwrap_or(u32::MAX)
}
