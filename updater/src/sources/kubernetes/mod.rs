//! Pods from the API server. `docs/kubernetes.md` has the rules.
//!
//! One list, and from then on watches that each go on from the resource version in the cursor. That
//! is stored together with the events before it, so a kill loses none.

mod api;
mod login;
mod namespaces;
mod pod;
mod quantity;
mod roster;
mod settings;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
pub use roster::read_users;
pub use settings::Settings;
use tracing::warn;

use self::api::{Api, PAGE, PODS, WatchEnd};
use self::namespaces::Namespaces;
use self::pod::{Pod, Stub};
use self::roster::{BLIND, Claim, Roster};
use super::holders::Holders;
use super::known::Cursor;
use super::rejects::Rejects;
use super::{Books, JobSource, Known, Member, Progress, Resume, Run, Sink, count_members};

/// The API server keeps at least 75 seconds of changes.
const WATCH_EVERY: Duration = Duration::from_secs(15);
/// The pods that one read of a watch keeps in memory.
const PODS_IN_A_SLICE: usize = 4000;
/// Short, so that a new member's first pod is theirs. It is read only when a pod names an owner.
const ROSTER_STANDS_FOR: Duration = Duration::from_secs(10);

pub struct Kubernetes {
    settings: Settings,
    books: Books,
    roster: Option<(Instant, Roster)>,
    rejects: Rejects,
}

/// One read.
struct Round<'a> {
    api: &'a Api,
    known: &'a dyn Known,
    holders: Holders<'a>,
    namespaces: Namespaces,
    since: Timestamp,
    now: Timestamp,
}

impl Kubernetes {
    pub fn new(settings: &Settings, books: Books) -> Self {
        Self { settings: settings.clone(), books, roster: None, rejects: Rejects::default() }
    }

    /// Books every pod, ends the runs of those that are gone, and returns the list's version.
    fn list(
        &mut self,
        round: &mut Round,
        cursor: &mut Cursor<String>,
        sink: Sink,
    ) -> Result<String> {
        let (mut missing, mut next) = (round.known.running()?, String::new());
        loop {
            let mut pods = Vec::new();
            let page = round.api.page(PODS, PAGE, &next, |text| {
                let (stub, pod) = self.parse(text);
                missing.remove(stub.uid.as_str());
                pods.extend(pod);
            })?;
            for pod in pods {
                let known = round.known.latest(&pod.metadata.uid)?;
                if let Some(run) = self.news(&pod, known, false, round)? {
                    sink(round.holders.attach_to(run))?;
                }
            }
            if page.next.is_empty() {
                for id in missing {
                    let Some(run) = round.known.latest(&id)? else { continue };
                    sink(cursor.vanish(run, cursor.until, round.now))?;
                }
                return Ok(page.resource_version);
            }
            next = page.next;
        }
    }

    /// Moves `version` on. Returns whether that has reached the present, or `None` if it cannot.
    fn watch(
        &mut self,
        round: &mut Round,
        version: &mut String,
        sink: Sink,
    ) -> Result<Option<bool>> {
        let present = round.api.page(PODS, 1, "", |_| ())?.resource_version;
        if present == *version {
            return Ok(Some(true));
        }
        // After etcd was restored from a backup, a watch would be silent.
        if is_before(&present, version) {
            return Ok(None);
        }
        let (from, mut runs) = (version.clone(), HashMap::<String, Run>::new());
        let api = round.api;
        let end = api.watch(&from, |event| {
            let (stub, pod) = match event.kind {
                "BOOKMARK" => (Stub::parse(event.object.get()), None),
                _ => self.parse(event.object.get()),
            };
            let is_gone = event.kind == "DELETED";
            let known = match runs.get(&stub.uid) {
                Some(run) => Some(run.clone()),
                None => round.known.latest(&stub.uid)?,
            };
            let run = match pod {
                Some(pod) => self.news(&pod, known, is_gone, round)?,
                None => known.filter(|run| is_gone && run.end.is_none()).map(|run| Run {
                    end: Some(round.now),
                    state: pod::DELETED.to_owned(),
                    ..run
                }),
            };
            runs.extend(run.map(|run| (stub.uid, run)));
            if !stub.resource_version.is_empty() {
                *version = stub.resource_version;
            }
            Ok(runs.len() < PODS_IN_A_SLICE && *version != present)
        })?;
        if end == WatchEnd::Expired && *version == from {
            return Ok(None);
        }
        runs.into_values().try_for_each(|run| sink(round.holders.attach_to(run)))?;
        // Other objects move the present version too, so it may be that no event reaches it.
        let is_quiet = end == WatchEnd::TimedOut && *version == from;
        Ok(Some(is_quiet || !is_before(version, &present)))
    }

    fn parse(&mut self, text: &str) -> (Stub, Option<Pod>) {
        match serde_json::from_str::<Pod>(text) {
            Ok(pod) => {
                let (uid, version) = (&pod.metadata.uid, &pod.metadata.resource_version);
                (Stub { uid: uid.clone(), resource_version: version.clone() }, Some(pod))
            }
            Err(cause) => {
                let stub = Stub::parse(text);
                self.rejects.add(&format!("pod {}", stub.uid), &cause.into());
                (stub, None)
            }
        }
    }

    /// The pod's run, unless the books have it as it is.
    fn news(
        &mut self,
        pod: &Pod,
        known: Option<Run>,
        is_gone: bool,
        round: &mut Round,
    ) -> Result<Option<Run>> {
        let run = pod.run(known.clone(), is_gone, &self.settings.resources, round.now);
        let run = run.filter(|run| run.end.is_none_or(|end| end >= round.since) || known.is_some());
        let Some(mut run) = run else { return Ok(None) };
        // An annotation that is changed later does not move the pod's past to another owner.
        if known.is_none() {
            (run.user, run.project) = self.owner(pod, round)?;
        }
        Ok(Some(run).filter(|run| Some(run) != known.as_ref()))
    }

    /// Its user and project.
    fn owner(&mut self, Pod { metadata, .. }: &Pod, round: &mut Round) -> Result<(String, String)> {
        let mut claim = Claim::of(metadata, &self.settings);
        if !self.settings.trust_annotations && claim.user.or(claim.project).is_some() {
            claim = self.roster(round.api)?.allowed(&metadata.namespace, claim);
        }
        let project = match claim.project {
            Some(project) => {
                round.namespaces.reserve(project, round.api, &mut round.holders)?;
                project.to_owned()
            }
            None => round.namespaces.project(metadata, round.api, &mut round.holders)?,
        };
        Ok((claim.user.map_or_else(|| format!("{project}:svc"), str::to_owned), project))
    }

    fn roster(&mut self, api: &Api) -> Result<&Roster> {
        let roster = match self.roster.take() {
            Some(roster) => roster,
            None => (Instant::now(), Roster::load(api, &self.settings)?),
        };
        Ok(&self.roster.insert(roster).1)
    }
}

impl JobSource for Kubernetes {
    /// The cursor's mark is a resource version.
    fn read(&mut self, resume: Resume, now: Timestamp, sink: Sink) -> Result<Progress> {
        let mut cursor = Cursor::<String>::new(resume)?;
        let (api, known) = (Api::connect(&self.settings)?, (self.books)()?);
        cursor.correct_ends(&*known, now, sink)?;
        self.roster.take_if(|(loaded, _)| loaded.elapsed() > ROSTER_STANDS_FOR);
        let inherited = self.settings.inherited_names.clone();
        let mut round = Round {
            api: &api,
            known: &*known,
            holders: Holders::new(&*known, &inherited),
            namespaces: Namespaces::default(),
            since: cursor.since,
            now,
        };
        if let Some(version) = &mut cursor.mark {
            match self.watch(&mut round, version, sink)? {
                Some(true) => return cursor.progress(now),
                Some(false) => {
                    let until = cursor.until.min(now - SignedDuration::from_millis(1));
                    return cursor.progress(until);
                }
                None => warn!(
                    "{} has forgotten the changes since {}: pods that came and went since are lost",
                    round.api.url(),
                    cursor.until
                ),
            }
        }
        cursor.mark = Some(self.list(&mut round, &mut cursor, sink)?);
        cursor.progress(now)
    }

    fn members(&mut self, _cluster_name: &str) -> Result<Option<Vec<Member>>> {
        self.roster.take_if(|(loaded, _)| loaded.elapsed() > ROSTER_STANDS_FOR);
        let (known, inherited) = ((self.books)()?, self.settings.inherited_names.clone());
        let roster = self.roster(&Api::connect(&self.settings)?)?;
        roster.members(&mut Holders::new(&*known, &inherited)).map(Some)
    }

    fn check(&mut self) -> Result<String> {
        let (api, mut pods) = (Api::connect(&self.settings)?, 0);
        let page = api.page(PODS, 1, "", |_| pods += 1)?;
        api.watch(&page.resource_version, |_| Ok(false))?;
        let (projects, users) = count_members(&self.members("")?.unwrap_or_default());
        let (url, pods) = (api.url(), pods + page.remaining_item_count);
        let caveat = if self.roster(&api)?.is_blind { format!("; {BLIND}") } else { String::new() };
        Ok(format!(
            "{url} can be watched; pods: {pods}, projects with members: {projects}, users: {users}\
             {caveat}"
        ))
    }

    fn rejected(&self) -> u64 {
        self.rejects.count()
    }

    fn due_within(&self) -> Option<Duration> {
        Some(WATCH_EVERY)
    }
}

/// Versions are etcd's revisions.
fn is_before(one: &str, other: &str) -> bool {
    one.parse::<u128>().ok().zip(other.parse().ok()).is_some_and(|(one, other)| one < other)
}

/// The runs in a watch's lines, for fuzzing: no text may make it panic.
pub fn parse_watch(stream: &[u8]) -> Vec<Run> {
    let (mut runs, rules) = (Vec::<Run>::new(), settings::Resources::default());
    _ = api::read_events(stream, |event| {
        if let Ok(pod) = serde_json::from_str::<Pod>(event.object.get()) {
            let known = runs.pop_if(|run| run.id == pod.metadata.uid);
            runs.extend(pod.run(known, event.kind == "DELETED", &rules, Timestamp::MAX));
        }
        Ok(true)
    });
    runs
}
