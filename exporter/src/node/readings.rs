//! Reads the node's and the jobs' counters for a tick.

use std::time::{Duration, Instant, SystemTime};

use super::Node;
use crate::ledger::{RunKey, RunUsage};
use crate::system;
use crate::units::cgroups::Place;
use crate::units::{Continuity, Moment, Report};

/// Readings that were held up are taken again: the meters come after them, and would count energy
/// for work that they have missed.
const MAX_REPEATS: usize = 2;

pub(super) struct Readings {
    pub moment: Moment,
    pub usage: Vec<RunUsage>,
    pub started: Vec<(RunKey, Option<Place>)>,
    pub ended: Vec<RunKey>,
}

impl Node {
    pub(super) fn read_units(&mut self, thorough: bool) -> Readings {
        let mut all = self.read_since(self.ticked, thorough);
        for _ in 0..MAX_REPEATS {
            let earlier = all.moment;
            if !earlier.is_held_up() {
                break;
            }
            let more = self.read_since(earlier.since_boot, false);
            all.moment = Moment { elapsed: earlier.elapsed + more.moment.elapsed, ..more.moment };
            all.moment.node.busy = earlier.node.busy.saturating_add(more.moment.node.busy);
            all.usage.extend(more.usage);
            RunUsage::merge(&mut all.usage);
            all.started.extend(more.started);
            all.ended.extend(more.ended);
        }
        all
    }

    fn read_since(&mut self, before: Duration, thorough: bool) -> Readings {
        let (taken, since_boot) = (Instant::now(), system::since_boot());
        let first = self.continuity == Continuity::First;
        let moment = Moment {
            now: system::unix_millis(SystemTime::now()),
            since_boot,
            taken,
            elapsed: if first { Duration::ZERO } else { since_boot.saturating_sub(before) },
            continuity: std::mem::replace(&mut self.continuity, Continuity::Watched),
            node: self.system.read(),
            thorough,
        };
        self.costs.system = taken.elapsed();

        let mut report = Report::new(&mut self.ledger, &mut self.controller, &self.name.hostname);
        if let Some(cgroups) = &mut self.cgroups {
            cgroups.read(&moment, &mut report);
        }
        self.local.read(&moment, &mut report);
        self.costs.units = taken.elapsed().saturating_sub(self.costs.system);
        Readings { moment, usage: report.usage, started: report.started, ended: report.ended }
    }
}
