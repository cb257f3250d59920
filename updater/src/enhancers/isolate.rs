//! Narrows an enhancer's failure down to the jobs that cause it.

use std::ops::Range;

use anyhow::Result;

use super::{Fault, Job};

/// When the search is given up. One bad job in a thousand takes ten failures to find.
const FAILURES_IN_A_ROW: u32 = 40;
const TIMEOUTS: u32 = 4;

/// Gives `jobs` to `enhance`, and each half of what fails, and so on. Every job ends up enhanced or
/// refused, in any order. Returns whether the enhancer seems to fail whatever it is given.
pub fn enhance_apart(jobs: &mut [Job], mut enhance: impl FnMut(&mut [Job]) -> Result<()>) -> bool {
    let Err(error) = enhance(jobs) else { return false };
    // A user's bad jobs come in a row, and would use up the tries that the others need.
    fastrand::shuffle(jobs);
    let mut search = Search::default();
    search.note(0..jobs.len(), &error);
    while let Some((part, cause)) = search.failed.pop() {
        if part.len() == 1 || search.is_hopeless() {
            jobs[part].iter_mut().for_each(|job| job.refusal = Some(cause.clone()));
            continue;
        }
        let middle = part.start.midpoint(part.end);
        for half in [part.start..middle, middle..part.end] {
            match enhance(&mut jobs[half.clone()]) {
                Ok(()) => (search.in_a_row, search.has_worked) = (0, true),
                Err(error) => search.note(half, &error),
            }
        }
    }
    search.is_hopeless() && !search.has_worked
}

#[derive(Default)]
struct Search {
    failed: Vec<(Range<usize>, String)>,
    in_a_row: u32,
    timeouts: u32,
    is_unavailable: bool,
    has_worked: bool,
}

impl Search {
    fn note(&mut self, part: Range<usize>, error: &anyhow::Error) {
        let fault = error.downcast_ref::<Fault>();
        self.in_a_row += 1;
        self.timeouts += u32::from(fault == Some(&Fault::TimedOut));
        self.is_unavailable |= fault == Some(&Fault::Unavailable);
        self.failed.push((part, format!("{error:#}")));
    }

    fn is_hopeless(&self) -> bool {
        self.is_unavailable || self.in_a_row >= FAILURES_IN_A_ROW || self.timeouts >= TIMEOUTS
    }
}

#[cfg(test)]
mod tests {
    use anyhow::{anyhow, ensure};

    use super::*;

    fn jobs() -> Vec<Job> {
        fastrand::seed(5);
        (0..1000).map(|run| Job { run, ..Job::default() }).collect()
    }

    #[test]
    fn only_the_bad_jobs_are_refused_and_no_job_is_enhanced_twice() {
        for bad in [7..8, 0..300] {
            let (mut jobs, mut enhanced) = (jobs(), Vec::new());
            let is_broken = enhance_apart(&mut jobs, |part| {
                ensure!(!part.iter().any(|job| bad.contains(&job.run)), "no");
                enhanced.extend(part.iter().map(|job| job.run));
                Ok(())
            });
            assert!(!is_broken);
            assert!(jobs.iter().all(|job| job.refusal.is_some() == bad.contains(&job.run)));
            assert_eq!(enhanced.len(), 1000 - bad.count());
        }
    }

    #[test]
    fn an_enhancer_that_always_fails_is_soon_given_up() {
        for (fault, most) in [(Some(Fault::Unavailable), 1), (Some(Fault::TimedOut), 5), (None, 41)]
        {
            let (mut jobs, mut calls) = (jobs(), 0);
            let is_broken = enhance_apart(&mut jobs, |_| {
                calls += 1;
                Err(fault.map_or(anyhow!("no"), |fault| anyhow!("no").context(fault)))
            });
            assert!(is_broken && calls <= most, "{fault:?}: {calls}");
            assert!(jobs.iter().all(|job| job.refusal.is_some()));
        }
    }
}
