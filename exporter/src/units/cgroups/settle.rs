//! Charges jobs for their last moments, which their own counters no longer tell.

use std::time::Duration;

use super::job::Job;
use super::leftover::{self, Claim};
use super::{CgroupJobs, Place};
use crate::ledger::RunUsage;
use crate::units::{Continuity, Moment, Report};

/// Over a longer absence, other jobs will have come and gone unseen, and the parent's counter no
/// longer tells what a vanished job used.
const LONGEST_BRIDGED_RESTART: Duration = Duration::from_secs(300);

/// A job whose CPU counter went before it could be read.
pub(super) struct Claimant {
    place: Place,
    parent: Option<Place>,
    claim: Claim,
    /// Its place in the report's usage.
    usage: usize,
    /// The job itself, if its cgroup is gone.
    vanished: Option<(Job, Fate)>,
}

#[derive(Clone, Copy)]
enum Fate {
    Ends,
    /// Until the next reading.
    Lingers,
}

impl Claimant {
    pub fn new(job: &Job, run: &RunUsage, usage: usize, moment: &Moment) -> Self {
        let (load, limit) = job.followed.load_and_limit(moment);
        let claim = Claim { present: run.present, load, limit };
        Self {
            place: job.cgroup.place.clone(),
            parent: job.followed.parent.clone(),
            claim,
            usage,
            vanished: None,
        }
    }
}

impl CgroupJobs {
    /// Gives jobs the CPU time of their last moments, and ends those that have `vanished`.
    pub(super) fn settle(
        &mut self,
        mut unread: Vec<Claimant>,
        vanished: Vec<Job>,
        moment: &Moment,
        report: &mut Report,
    ) {
        // They may have worked on after the node's counter was read, so they claim once more.
        let fate = if moment.is_held_up() { Fate::Lingers } else { Fate::Ends };
        let lingered = std::mem::take(&mut self.lingering).into_iter().map(|job| (job, Fate::Ends));
        for (job, fate) in lingered.chain(vanished.into_iter().map(|job| (job, fate))) {
            let Some(usage) = job.usage(Duration::ZERO, moment) else { continue };
            let claimant = Claimant::new(&job, &usage, report.usage.len(), moment);
            unread.push(Claimant { vanished: Some((job, fate)), ..claimant });
            report.usage.push(usage);
        }

        let restarted = moment.continuity == Continuity::Restarted;
        unread.sort_by(|a, b| a.parent.cmp(&b.parent));
        for siblings in unread.chunk_by_mut(|a, b| a.parent == b.parent) {
            let mut claims: Vec<_> = siblings.iter().map(|job| job.claim).collect();
            let parent = siblings[0].parent.as_ref().and_then(|parent| self.parents.get(parent));
            let leftover = match parent.and_then(|parent| parent.unclaimed) {
                _ if restarted && moment.elapsed > LONGEST_BRIDGED_RESTART => Duration::ZERO,
                Some(unclaimed) => unclaimed,
                // The node's counter has that time too, beside that of the work outside jobs.
                None => {
                    let load = self.outside.busy_cpus();
                    claims.push(Claim { present: moment.elapsed, load, limit: 0.0 });
                    report.unclaimed_cpu(moment)
                }
            };
            let shares = leftover::share(leftover, &claims, moment.taken.elapsed());
            for (job, cpu) in siblings.iter_mut().zip(shares) {
                let usage = &mut report.usage[job.usage];
                usage.cpu = cpu;
                if restarted {
                    // Nobody saw it end, so it is charged for as long as its work must have taken.
                    let load = job.claim.load.filter(|&load| load > 0.5).unwrap_or(job.claim.limit);
                    usage.present = usage.present.min(cpu.div_f64(load));
                }
                let unused = job.claim.present - usage.present;
                match job.vanished.take() {
                    Some((mut gone, Fate::Ends)) => gone.end(unused, moment, report),
                    Some((gone, Fate::Lingers)) => self.lingering.push(gone),
                    None => {
                        if let Some(live) = self.jobs.get_mut(&job.place) {
                            live.note_charged(cpu);
                        }
                    }
                }
            }
        }
        let jobs: f32 = report.usage.iter().map(|usage| usage.cpu.as_secs_f32()).sum();
        self.outside.add(moment.node.busy.as_secs_f32() - jobs, moment.elapsed);
    }
}
