//! The CPU time that jobs used between their last reading and the removal of their cgroups.

use std::time::Duration;

use super::files::Cgroup;
use crate::units::Stats;

/// The cgroup above a manager's jobs. Its counter keeps the time of children that are gone.
pub(super) struct Parent {
    pub cgroup: Cgroup,
    pub bystander: Option<Cgroup>,
    /// Its counter, less the bystander's, when it was last read.
    pub cpu: Duration,
    /// What it has counted in this tick that no job has claimed; `None` if it could not be read.
    pub unclaimed: Option<Duration>,
}

impl Parent {
    pub fn read(&mut self) {
        let read = |cgroup: &mut Cgroup| {
            cgroup.forget_absent_files();
            cgroup.cpu(&mut Stats::default()).ok()
        };
        let total = read(&mut self.cgroup);
        let jobs = total.map(|total| {
            total.saturating_sub(self.bystander.as_mut().and_then(read).unwrap_or_default())
        });
        self.unclaimed =
            jobs.map(|jobs| jobs.saturating_sub(std::mem::replace(&mut self.cpu, jobs)));
    }
}

/// A job whose counter went unread.
#[derive(Clone, Copy, Debug)]
pub(super) struct Claim {
    pub present: Duration,
    /// CPUs that it kept busy before, if it was ever read.
    pub load: Option<f64>,
    /// The most CPUs that it can have kept busy.
    pub limit: f64,
}

impl Claim {
    /// What it used if it went on as before.
    pub fn expected(&self) -> Duration {
        self.busy_for(self.load.unwrap_or(self.limit))
    }

    fn busy_for(&self, cpus: f64) -> Duration {
        Duration::try_from_secs_f64(self.present.as_secs_f64() * cpus).unwrap_or(Duration::MAX)
    }

    /// A job that was asleep may have woken, so it still has a little weight.
    fn weight(&self) -> f64 {
        self.expected().as_secs_f64() + self.busy_for(self.limit / 1000.0).as_secs_f64()
    }
}

/// Shares `leftover` by what each job was doing before, and gives none more than it can have used.
pub(super) fn share(leftover: Duration, claims: &[Claim]) -> impl Iterator<Item = Duration> {
    let weights: f64 = claims.iter().map(Claim::weight).sum();
    claims.iter().map(move |claim| {
        let part = Duration::try_from_secs_f64(leftover.as_secs_f64() * claim.weight() / weights);
        part.unwrap_or_default().min(claim.busy_for(claim.limit))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares(leftover: u64, loads: &[Option<f64>]) -> Vec<f64> {
        let claims: Vec<_> = loads
            .iter()
            .map(|&load| Claim { present: Duration::from_secs(5), load, limit: 2.0 })
            .collect();
        share(Duration::from_secs(leftover), &claims)
            .map(|cpu| (cpu.as_secs_f64() * 10.0).round() / 10.0)
            .collect()
    }

    #[test]
    fn goes_to_the_job_that_was_busy() {
        assert_eq!(shares(8, &[Some(2.0), Some(0.0)]), [8.0, 0.0]);
        assert_eq!(shares(8, &[Some(0.0)]), [8.0]);
    }

    #[test]
    fn is_never_more_than_a_job_can_have_used() {
        assert_eq!(shares(100, &[None, Some(1.0)]), [10.0, 10.0]);
    }
}
