//! A cluster's enhancers, in running order.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};

use super::batch::{Batch, Failure, Outcome};
use super::isolate::enhance_apart;
use super::{Call, Definition, Enhancer, Fault, Job, Version};
use crate::accounting::Millis;
use crate::config::{Cluster, Site};

/// Of each enhancer, for each batch.
const MAX_LOG_LINES: usize = 200;
const MAX_CAUSE_BYTES: usize = 600;

/// Keep it for as long as there are batches: it holds its enhancers' processes and connections.
pub struct Chain {
    site: Arc<Site>,
    links: Vec<(Arc<Definition>, Box<dyn Enhancer>)>,
}

impl Chain {
    /// Reads the enhancers' files as they are now. With none, it takes back what others did.
    pub fn open(cluster: &Cluster) -> Result<Self> {
        let open = |definition: &Arc<Definition>| {
            let enhancer = definition.open().with_context(|| format!("enhancer {}", definition.id));
            Ok((definition.clone(), enhancer?))
        };
        let links = cluster.enhancers.iter().map(open).collect::<Result<_>>()?;
        Ok(Self { site: cluster.site.clone(), links })
    }

    /// An enhancer whose files cannot be read fails on its jobs, like one that cannot start.
    pub fn open_regardless(cluster: &Cluster) -> Self {
        let open = |definition: &Arc<Definition>| {
            let unread = |error| Box::new(Unread(format!("{error:#}"))) as Box<dyn Enhancer>;
            (definition.clone(), definition.open().unwrap_or_else(unread))
        };
        Self { site: cluster.site.clone(), links: cluster.enhancers.iter().map(open).collect() }
    }

    pub fn versions(&self) -> Vec<Version> {
        self.links.iter().map(|(definition, enhancer)| definition.version(&**enhancer)).collect()
    }

    pub fn reads_figures(&self) -> bool {
        self.links.iter().any(|(_, enhancer)| enhancer.reads_figures())
    }

    pub fn reads_shared_ids(&self) -> bool {
        self.links.iter().any(|(_, enhancer)| enhancer.reads_shared_ids())
    }

    /// Leaves alone the jobs whose stored result was made from all that they have now.
    pub fn enhance_changed(&mut self, mut jobs: Vec<Job>, now: Millis) -> Batch {
        let current = jobs.extract_if(.., |job| job.standing.input == Some(job.input_hash()));
        let current = current.map(|job| (job.run, job.standing)).collect();
        Batch { current, ..self.enhance(jobs, now) }
    }

    /// Enhances about [`super::CHUNK`] jobs of the chain's cluster. A failure is in the batch.
    ///
    /// Enhancers can take minutes: hold no transaction meanwhile.
    pub fn enhance(&mut self, mut jobs: Vec<Job>, now: Millis) -> Batch {
        let (mut outcomes, mut log, mut is_broken) =
            (Vec::with_capacity(jobs.len()), Vec::new(), false);
        for (definition, enhancer) in &mut self.links {
            if jobs.is_empty() {
                break;
            }
            let mut call = Call { now, log: Vec::new() };
            jobs.iter_mut().for_each(|job| job.columns_added = 0);
            is_broken |= enhance_apart(&mut jobs, |part| {
                let outcome = enhancer.enhance(part, &mut call);
                call.log.truncate(MAX_LOG_LINES);
                outcome
            });
            for mut job in jobs.extract_if(.., |job| job.refusal.is_some()) {
                let mut cause = definition.hide_secrets(&job.refusal.take().unwrap_or_default());
                cause.truncate(cause.floor_char_boundary(MAX_CAUSE_BYTES));
                let failure = Some(Failure { enhancer: definition.id.clone(), cause });
                outcomes.push(Outcome { job, failure });
            }
            let lines = call.log.iter().map(|line| definition.hide_secrets(line));
            log.extend(lines.map(|line| (definition.id.clone(), line)));
        }
        outcomes.extend(jobs.into_iter().map(|job| Outcome { job, failure: None }));
        outcomes.sort_unstable_by_key(|outcome| outcome.job.run);
        let (site, versions) = (self.site.clone(), self.versions());
        Batch { outcomes, log, is_broken, current: Vec::new(), versions, site, now }
    }
}

/// Stands for an enhancer whose code cannot be read, with the cause.
struct Unread(String);

impl Enhancer for Unread {
    fn enhance(&mut self, _: &mut [Job], call: &mut Call) -> Result<()> {
        self.check(call).map(drop)
    }

    fn check(&mut self, _: &mut Call) -> Result<String> {
        Err(anyhow!("{}", self.0).context(Fault::Unavailable))
    }

    fn reads_figures(&self) -> bool {
        true
    }
}
