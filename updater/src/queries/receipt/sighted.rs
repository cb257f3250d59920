//! A job's runs as the books have them, brought up to what their scheduler says now.

use std::sync::Arc;

use anyhow::Result;
use joulebook_common::hostlist::Hostlist;

use crate::accounting::join::{
    Candidate, Join, Sighting, cluster_manager, join, may_have_more_nodes, node_of,
};
use crate::accounting::{Held, Millis, Window};
use crate::config::{Cluster, Site};
use crate::queries::runs::{Books, Details, Reader, Record};
use crate::sources::Run;
use crate::store::Select;
use crate::store::cursors::ClusterCursor;
use crate::tariffs::Subject;
use crate::tsdb::Trace;

pub(super) struct Sighted {
    pub record: Record,
    pub alias: Option<String>,
    pub manager_cluster: String,
    /// In the books.
    pub is_settled: bool,
    /// Whether the scheduler has told more than the books have.
    pub is_fresh: bool,
    /// `None` once its cluster has left the configuration.
    pub site: Option<Arc<Site>>,
    pub traces: Vec<Trace>,
    pub remarks: Vec<String>,
}

impl Sighted {
    pub fn stored(reader: &mut Reader, id: i64) -> Result<Self> {
        let run = reader.one(id)?;
        let sql = "SELECT alias, (SELECT text FROM names WHERE id = manager_cluster)
                   FROM runs WHERE id = ?";
        let (alias, manager_cluster) =
            reader.db.first(sql, [id], |row| row.try_into())?.unwrap_or_default();
        Ok(Self {
            record: run.record,
            alias,
            manager_cluster,
            is_settled: run.is_settled,
            is_fresh: false,
            site: None,
            traces: Vec::new(),
            remarks: Vec::new(),
        })
    }

    /// A run that the books do not have.
    pub fn reported(run: &Run, cluster: &Cluster, books: &ClusterCursor, now: Millis) -> Self {
        let Run { allocation: held, project, partition, qos, reservation, state, .. } = run;
        let integer = |number: Option<u64>| i64::try_from(number?).ok();
        let fields = [&cluster.id, project, partition, qos, &held.gpu_type, reservation, state];
        let (name, manager) = (cluster.id.clone(), cluster.manager_name.to_owned());
        let record = Record {
            id: 0,
            books: Arc::new(Books { id: books.id, name, manager, since: books.since }),
            known_until: None,
            start: run.start.as_millisecond(),
            end: None,
            suspended: 0,
            held: Held {
                nodes: held.nodes,
                cpus: held.cpus,
                gpus: held.gpus,
                memory_bytes: integer(held.memory_bytes).filter(|&bytes| bytes > 0),
                ..Held::default()
            },
            resizes: run.resizes.clone(),
            nodes: run.nodes.as_str().to_owned(),
            subject: Arc::new(Subject::new(fields.map(String::clone))),
            reported_energy: None,
            imported: None,
            enhanced: <_>::default(),
            details: Details {
                job_id: run.id.clone(),
                display_id: run.display_id.clone(),
                name: run.name.clone(),
                user: run.user.clone(),
                group: run.group.clone(),
                uid: run.uid,
                gid: run.gid,
                submitted: run.submit.map(|submit| submit.as_millisecond()),
                billing: integer(held.billing),
                workdir: run.workdir.clone(),
                ..Details::default()
            },
        };
        let mut sighted = Self {
            record,
            alias: run.alias.clone(),
            manager_cluster: run.cluster_name.clone().unwrap_or_default(),
            is_settled: false,
            is_fresh: true,
            site: Some(cluster.site.clone()),
            traces: Vec::new(),
            remarks: Vec::new(),
        };
        sighted.follow(run, now);
        sighted
    }

    pub fn job_id(&self) -> &str {
        &self.record.details.job_id
    }

    pub fn is(&self, run: &Run) -> bool {
        self.job_id() == run.id && self.record.start == run.start.as_millisecond()
    }

    /// Takes on what changes while a run lasts, unless the books have its end.
    pub fn follow(&mut self, run: &Run, now: Millis) {
        let record = &mut self.record;
        if record.end.is_some() {
            return;
        }
        record.end = run.end.map(|end| end.as_millisecond().max(record.start));
        record.subject = Arc::new(record.subject.in_state(&run.state));
        record.suspended = run.suspended.as_millis().try_into().unwrap_or(0);
        record.known_until = Some(now);
        record.details.exit_code.clone_from(&run.exit_code);
        record.details.time_limit_seconds =
            run.time_limit.and_then(|limit| limit.as_secs().try_into().ok());
        self.is_fresh = true;
    }

    pub fn life(&self, now: Millis) -> Window {
        let start = self.record.start;
        Window { start, end: self.record.end.unwrap_or(now).max(start) }
    }

    pub fn candidate(&self) -> Candidate {
        Candidate {
            run: self.record.start,
            cluster: self.record.books.id,
            manager_cluster: self.manager_cluster.clone(),
            nodes: Hostlist::new(&self.record.nodes),
            may_have_more_nodes: may_have_more_nodes(
                &self.record.books.manager,
                self.record.held.cpus,
            ),
            start: self.record.start,
            end: self.record.end,
        }
    }

    /// Keeps those of `traces` that the books would join to this one of a job's `runs`.
    pub fn claim(&mut self, mut traces: Vec<Trace>, runs: &[Candidate]) {
        traces.retain(|trace| {
            let Trace { ledger, key, .. } = trace;
            let series = Sighting {
                node: node_of(key.manager.name(), &key.job_id, &ledger.hostname, &key.cgroup_host),
                manager_cluster: &ledger.manager_cluster,
                time: Window { start: key.started, end: trace.last().0 },
            };
            cluster_manager(key.manager.name()) == self.record.books.manager
                && join(series, runs) == Join::Run(self.record.start)
                && !self.traces.iter().any(|own| (&own.ledger, &own.key) == (ledger, key))
        });
        self.traces.extend(traces);
    }
}
