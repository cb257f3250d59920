//! Enhances the runs that are queued.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use parking_lot::Mutex;
use tracing::info;

use super::{Chore, Pace};
use crate::accounting::{Millis, SECOND};
use crate::config::Cluster;
use crate::enhancers::{CHUNK, Chain, Version};
use crate::queries::jobs_to_enhance;
use crate::store::{enhancer_queue, open_for_reading};
use crate::text::format::harmless;
use crate::update::Books;

/// Of the failures in one turn.
const NAMED_FAILURES: usize = 5;

/// Each cluster that has a chore, with the enhancers that it was last given.
pub type Enhanced = Mutex<BTreeMap<String, Cluster>>;

/// Puts a cluster's enhancers in force. Returns the chore that runs them, the first time that it
/// needs one.
pub fn assign(books: &Books, cluster: &Cluster) -> Result<Option<Chore>> {
    let needs_chore = prepare(books, cluster)?;
    let (id, mut clusters) = (cluster.id.clone(), books.enhanced.lock());
    let has_chore = clusters.contains_key(&id);
    if has_chore || needs_chore {
        clusters.insert(id.clone(), cluster.clone());
    }
    let mut worker = Worker::default();
    let work = Box::new(move |books: &Books, now| {
        let cluster = books.enhanced.lock()[&id].clone();
        worker.catch_up(books, &cluster, now)
    });
    let chore =
        Chore { kind: "enhancers", id: cluster.id.clone(), pace: Pace::Pause(10 * SECOND), work };
    Ok((needs_chore && !has_chore).then_some(chore))
}

/// Has a cluster's runs queued as they change. Returns whether there is, or will be, work to do.
fn prepare(books: &Books, cluster: &Cluster) -> Result<bool> {
    let (id, has_enhancers) = (books.cluster_id(cluster), !cluster.enhancers.is_empty());
    let figures = Chain::open_regardless(cluster).reads_figures();
    books.store.write(|writer| {
        writer.queue_changes(id, has_enhancers, figures)?;
        // The new settings may be the cure for what failed.
        writer.hasten_enhancing(id)?;
        let backlogs = enhancer_queue::backlogs(writer.connection())?;
        Ok(has_enhancers || backlogs.iter().any(|backlog| backlog.cluster == cluster.id))
    })
}

#[derive(Default)]
struct Worker {
    /// Of the last turn.
    versions: Option<Vec<Version>>,
}

impl Worker {
    /// Each turn reads the enhancers' files anew, and ends their processes.
    fn catch_up(&mut self, books: &Books, cluster: &Cluster, now: Millis) -> Result<()> {
        let id = books.cluster_id(cluster);
        let mut chain = Chain::open_regardless(cluster);
        let versions = Some(chain.versions());
        if self.versions != versions {
            // New code may be the cure for what failed.
            books.store.write(|writer| writer.hasten_enhancing(id))?;
            self.versions = versions;
        }
        let db = open_for_reading(&books.config.data.path)?;
        let (mut failures, mut is_broken) = (Vec::new(), false);
        // New runs never wait for those that have failed.
        for have_failed in [false, true] {
            let mut after = 0;
            while !is_broken {
                let runs = enhancer_queue::due(&db, (id, have_failed), now, after, CHUNK)?;
                let Some(&last) = runs.last() else { break };
                let enhance = |chain: &mut Chain| {
                    let jobs = jobs_to_enhance(&db, chain, &runs)?;
                    anyhow::Ok(match have_failed {
                        true => chain.enhance(jobs, now),
                        false => chain.enhance_changed(jobs, now),
                    })
                };
                let mut batch = enhance(&mut chain)?;
                // A program reads its own files, so it may have run what was saved meanwhile.
                let present = Chain::open_regardless(cluster);
                let digests = |chain: &Chain| chain.versions().into_iter().map(|it| it.digest);
                if !digests(&present).eq(digests(&chain)) {
                    chain = present;
                    batch = enhance(&mut chain)?;
                }
                for (enhancer, line) in &batch.log {
                    info!("enhancer {enhancer}: {}", harmless(line));
                }
                books.store.write(|writer| writer.put_batch(&batch))?;
                failures.extend(batch.failures());
                failures.truncate(NAMED_FAILURES);
                (after, is_broken) = (last, batch.is_broken);
            }
        }
        if !failures.is_empty() {
            bail!("{}", harmless(&failures.join("; ")));
        }
        Ok(())
    }
}
