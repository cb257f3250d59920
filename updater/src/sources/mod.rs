//! Schedulers' records of who ran what, where and when.

pub(crate) mod amounts;
pub mod gridengine;
pub mod holders;
mod known;
pub mod kubernetes;
pub mod local;
pub mod log;
pub mod lsf;
pub mod openstack;
pub mod pbs;
mod rejects;
mod remote;
pub mod slurm;
#[cfg(test)]
mod test_books;

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use joulebook_common::energy::Microjoules;
use joulebook_common::hostlist::Hostlist;
use joulebook_common::source::Source;
use nix::unistd::User;

pub use self::holders::{Holder, Kind};
pub use self::known::{Books, Known};
use self::log::Log;
use crate::accounting::{Held, Resizes};
use crate::config::{Cluster, Scheduler};

/// One run of a job, as its scheduler tells it. Text that the scheduler does not give is empty.
///
/// A run is (cluster, `id`, `start`): a later record with the same key replaces the earlier one.
/// So a requeued job is several runs, and a resized one stays one, with its first start and all the
/// nodes that it ever held. A job that never started is no run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Run {
    /// The `uuid` label of the run's series.
    pub id: String,
    /// What that label is instead, on a node that could not learn `id`.
    pub alias: Option<String>,
    /// The id that users know, where it differs: `10_3` for an array's task.
    pub display_id: Option<String>,
    pub name: String,
    pub user: String,
    pub uid: Option<u32>,
    pub group: String,
    pub gid: Option<u32>,
    pub project: String,
    pub partition: String,
    pub qos: String,
    pub reservation: String,
    pub wckey: String,
    pub comment: String,
    pub workdir: String,
    pub submit: Option<Timestamp>,
    /// Kept to the millisecond, as are the other times.
    pub start: Timestamp,
    /// `None` while it runs.
    pub end: Option<Timestamp>,
    /// The part of the time between start and end that does not count as elapsed.
    pub suspended: Duration,
    pub time_limit: Option<Duration>,
    /// The scheduler's own words, such as `CANCELLED by 1002`.
    pub state: String,
    pub exit_code: String,
    pub nodes: Hostlist,
    /// The largest, if it was resized.
    pub allocation: Allocation,
    pub resizes: Resizes,
    /// The scheduler's name for its cluster: the `manager_cluster` label of the run's series.
    pub cluster_name: Option<String>,
    /// The scheduler's own figure. Give it only where it is this run's alone: whole, unshared nodes.
    pub energy: Option<Microjoules>,
    /// The meter or model behind `energy`, where the scheduler names it.
    pub energy_source: Option<Source>,
    pub custom: Custom,
    pub told: Told,
    /// Those whose names are in no stored run yet.
    pub holders: Vec<Holder>,
}

/// How much of a run its source tells. Only all of it replaces a stored run that has ended.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Told {
    #[default]
    All,
    /// What the record of its start has.
    Start,
    /// Only the end, state, suspensions and resizes of a run whose start has been told.
    Change,
}

/// A scheduler's custom metrics, by name: numbers or text. The store holds them to its limits.
pub type Custom = std::collections::BTreeMap<String, serde_json::Value>;

/// What a run holds, over all its nodes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Allocation {
    pub nodes: u32,
    pub cpus: u32,
    pub memory_bytes: Option<u64>,
    pub gpus: u32,
    pub gpu_type: String,
    pub billing: Option<u64>,
}

impl From<&Allocation> for Held {
    fn from(&Allocation { nodes, cpus, gpus, memory_bytes, .. }: &Allocation) -> Self {
        let memory_bytes = memory_bytes.and_then(|bytes| bytes.try_into().ok());
        Self { nodes, cpus, gpus, memory_bytes, ..Self::default() }
    }
}

/// A user's place in a project.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Member {
    pub project: String,
    pub user: String,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Role {
    Member,
    /// A member whose name is another's in the books, and who must not see that one's runs.
    Namesake,
    /// May see all of the project's runs.
    Coordinator,
}

/// Where a source goes on reading.
#[derive(Clone, Copy, Debug)]
pub enum Resume<'a> {
    /// The first read: every run that was alive at or after this time.
    From(Timestamp),
    /// What the last successful read returned.
    Cursor(&'a str),
}

/// How far one read came.
#[derive(Clone, Debug, PartialEq)]
pub struct Progress {
    /// Stored once the slice's runs are, and opaque to all but the source.
    pub cursor: String,
    /// The time that the slice reaches. The source has caught up when this is the `now` it was given.
    pub until: Timestamp,
}

/// Takes each run as it is read. Its error ends the read.
pub type Sink<'a> = &'a mut dyn FnMut(Run) -> Result<()>;

/// A scheduler. Runs are streamed, so memory does not grow with their number, and to give one twice
/// is harmless.
pub trait JobSource: Send {
    /// Gives the runs that started, changed or ended in the next slice of time, which ends no later
    /// than `now`. It is called again until [`Progress::until`] reaches `now`.
    fn read(&mut self, resume: Resume, now: Timestamp, sink: Sink) -> Result<Progress>;

    /// Gives the runs of jobs that a node has seen since `since` and that `read` has not given.
    /// The ids come from labels, so they can be any text. A source that cannot be asked gives none.
    fn find(&mut self, _ids: &[String], _since: Timestamp, _sink: Sink) -> Result<()> {
        Ok(())
    }

    /// Who belongs to which project; `None` if the scheduler cannot be asked. `cluster_name` is that
    /// of its runs, and empty until there is one.
    fn members(&mut self, _cluster_name: &str) -> Result<Option<Vec<Member>>> {
        Ok(None)
    }

    /// What an operator can do when there are no members.
    fn advice_on_members(&self) -> &'static str {
        "add them to the scheduler's projects"
    }

    /// Tries the scheduler and says in one line what was found. Fails where it would mislead.
    fn check(&mut self) -> Result<String>;

    /// How many records it has skipped as unreadable, and named in the log.
    fn rejected(&self) -> u64 {
        0
    }

    /// How soon it must be read again, whatever the update interval, if its manager forgets.
    fn due_within(&self) -> Option<Duration> {
        None
    }
}

/// The source of a cluster's jobs, for questions whose answers are not stored.
pub fn open(cluster: &Cluster) -> Result<Box<dyn JobSource>> {
    open_with(cluster, Box::new(|| Ok(Box::new(known::Blank))))
}

/// Nothing is read until it is asked.
pub fn open_with(cluster: &Cluster, books: Books) -> Result<Box<dyn JobSource>> {
    Ok(match &cluster.scheduler {
        Scheduler::Slurm(Some(rest)) => {
            Box::new(slurm::Slurm::over_rest(rest, cluster.max_update_interval)?)
        }
        Scheduler::Slurm(None) => {
            Box::new(slurm::Slurm::new(cluster.cli.clone(), cluster.max_update_interval))
        }
        Scheduler::Local(_) => Box::new(local::Local::new(local::path_of(Some(cluster))?)),
        Scheduler::Openstack(settings) => Box::new(openstack::Openstack::new(settings, books)?),
        Scheduler::Kubernetes(settings) => Box::new(kubernetes::Kubernetes::new(settings, books)),
        Scheduler::Gridengine(log) => {
            Box::new(Log::<gridengine::Gridengine>::open(log, &cluster.cli)?)
        }
        Scheduler::Pbs(log) => Box::new(Log::<pbs::Pbs>::open(log, &cluster.cli)?),
        Scheduler::Lsf(log) => Box::new(Log::<lsf::Lsf>::open(log, &cluster.cli)?),
    })
}

/// How many projects and how many users there are among `members`.
pub fn count_members(members: &[Member]) -> (usize, usize) {
    let count = |name: fn(&Member) -> &str| BTreeSet::from_iter(members.iter().map(name)).len();
    (count(|member| &member.project), count(|member| &member.user))
}

/// The number itself where the system knows no such user.
pub(crate) fn user_name(uid: u32) -> String {
    let user = User::from_uid(uid.into()).ok().flatten();
    user.map_or_else(|| uid.to_string(), |user| user.name)
}
