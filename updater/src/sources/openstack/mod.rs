//! Virtual machines from Nova, and their owners from Keystone. `docs/openstack.md` has the rules.

mod directory;
mod history;
mod server;
mod session;
mod settings;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use serde::de::DeserializeOwned;
use serde_json::Value;
pub use settings::Settings;

use self::directory::Directory;
use self::history::History;
use self::server::{Action, Flavor, Migration, Server, Stub};
use self::session::Service::Nova;
use self::session::{Pages, Session};
use super::holders::Holders;
use super::known::Cursor;
use super::rejects::Rejects;
use super::{Books, JobSource, Kind, Known, Member, Progress, Resume, Run, Sink, count_members};
use crate::accounting::Held;

/// How far Nova's clock may be behind ours before a change has to wait for the next full list.
const OVERLAP: SignedDuration = SignedDuration::from_mins(5);
const LIST_ALL_EVERY: SignedDuration = SignedDuration::from_hours(1);
const NAMES_STAND_FOR: Duration = Duration::from_mins(5);

const SERVERS: (&str, &str) = ("servers/detail", "servers");
/// Without it, an admin gets its own project's servers and no error.
const ALL_PROJECTS: (&str, &str) = ("all_tenants", "1");
const NO_NOVA: &str = "Nova has no list of servers there: `api_service_endpoints.compute` must \
                       end with the version, as in https://nova.example.org/v2.1";

pub struct Openstack {
    settings: Settings,
    session: Session,
    books: Books,
    directory: Option<Directory>,
    /// Only for microversions before 2.47.
    flavors: HashMap<String, Flavor>,
    rejects: Rejects,
}

/// One read.
struct Round<'a> {
    known: &'a dyn Known,
    holders: Holders<'a>,
    since: Timestamp,
    /// A server that has not changed since then has no new actions.
    changed_since: Timestamp,
    /// The servers that have been listed.
    seen: HashSet<Box<str>>,
    sink: Sink<'a>,
}

impl Openstack {
    pub fn new(settings: &Settings, books: Books) -> Result<Self> {
        Ok(Self {
            settings: settings.clone(),
            session: Session::new(settings)?,
            books,
            directory: None,
            flavors: HashMap::new(),
            rejects: Rejects::default(),
        })
    }

    fn list(&mut self, filter: Option<(&str, &str)>, round: &mut Round) -> Result<()> {
        let query = Vec::from_iter([ALL_PROJECTS].into_iter().chain(filter));
        let mut pages = Pages::default();
        while !pages.is_done {
            let mut servers = Vec::new();
            let is_there = self.session.page(Nova, SERVERS, &query, &mut pages, |text| {
                let id = Stub::parse(text).id;
                if round.seen.insert(id.as_str().into()) {
                    match Server::parse(text) {
                        Ok(server) => servers.extend(server),
                        Err(cause) => self.rejects.add(&format!("server {id}"), &cause),
                    }
                }
            })?;
            ensure!(is_there, NO_NOVA);
            for server in &servers {
                self.book(server, round).with_context(|| format!("server {}", server.id))?;
            }
        }
        Ok(())
    }

    fn book(&mut self, server: &Server, round: &mut Round) -> Result<()> {
        let known = round.known.latest(&server.id)?;
        let held = self.held(&server.flavor)?;
        let running = known.as_ref().filter(|run| run.end.is_none());
        let has_changed = server.updated.0 >= round.changed_since
            || server.is_on().map_or(known.is_none(), |is_on| is_on != running.is_some())
            || running.zip(held.as_ref()).is_some_and(|(run, (held, _))| run.held() != *held);
        if !has_changed && running.is_none() {
            return Ok(());
        }
        let actions = if has_changed { self.actions(&server.id)? } else { Vec::new() };
        let migrations = match actions.iter().any(Action::is_migration) {
            true => self.all(("os-migrations", "migrations"), &[("instance_uuid", &server.id)])?,
            false => Vec::<Migration>::new(),
        };
        let (directory, session) = self.directory()?;
        let mut name = |kind, id: &str| {
            let present = directory.name(session, kind, id)?;
            // One that was deleted before it had a run is booked under its id.
            let booked = round.holders.name(kind, present.as_deref().unwrap_or(id), id)?;
            anyhow::Ok(present.map(|_| booked))
        };
        let (user, project) =
            (name(Kind::User, &server.user_id)?, name(Kind::Project, &server.tenant_id)?);
        let history =
            History { server, actions: &actions, migrations: &migrations, held, user, project };
        for run in history.runs(known.clone()) {
            let is_news = Some(&run) != known.as_ref() || round.holders.has_unstored();
            if is_news && run.end.is_none_or(|end| end >= round.since) {
                (round.sink)(round.holders.attach_to(run))?;
            }
        }
        Ok(())
    }

    /// The runs whose servers no list had, and that Nova does not know. A list also lacks the servers
    /// of a cell that is down.
    fn missing(&mut self, round: &Round) -> Result<Vec<Run>> {
        let mut runs = Vec::new();
        for id in round.known.running()?.difference(&round.seen) {
            match self.session.object::<Value>(Nova, &format!("servers/{id}"), "server") {
                Ok(None) => runs.extend(round.known.latest(id)?),
                Ok(Some(_)) => {}
                Err(cause) => tracing::warn!("server {id} is in no list: {cause:#}"),
            }
        }
        Ok(runs)
    }

    /// Oldest first.
    fn actions(&mut self, id: &str) -> Result<Vec<Action>> {
        let path = format!("servers/{id}/os-instance-actions");
        let mut actions = self.all((&path, "instanceActions"), &[])?;
        actions.reverse();
        Ok(actions)
    }

    fn all<T: DeserializeOwned>(
        &mut self,
        list: (&str, &str),
        query: &[(&str, &str)],
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        self.session.list(Nova, list, query, |text| match serde_json::from_str(text) {
            Ok(item) => items.push(item),
            Err(cause) => self.rejects.add(list.0, &cause.into()),
        })?;
        Ok(items)
    }

    fn held(&mut self, own: &Flavor) -> Result<Option<(Held, String)>> {
        let gpu_aliases = self.settings.gpu_aliases.as_deref();
        let (Some(id), None) = (&own.id, own.vcpus) else { return Ok(own.held(gpu_aliases)) };
        if !self.flavors.contains_key(id) {
            let path = format!("flavors/{id}");
            let flavor = self.session.object(Nova, &path, "flavor")?;
            let specs = self.session.object(Nova, &(path + "/os-extra_specs"), "extra_specs")?;
            let mut flavor: Flavor = flavor.unwrap_or_default();
            flavor.extra_specs = specs.unwrap_or_default();
            self.flavors.insert(id.clone(), flavor);
        }
        Ok(self.flavors[id].held(gpu_aliases))
    }

    fn directory(&mut self) -> Result<(&mut Directory, &mut Session)> {
        let directory = match self.directory.take() {
            Some(directory) if directory.loaded.elapsed() < NAMES_STAND_FOR => directory,
            _ => Directory::load(&mut self.session, &self.settings.default_domain)?,
        };
        Ok((self.directory.insert(directory), &mut self.session))
    }
}

impl JobSource for Openstack {
    /// The cursor's mark is the time of the last full list.
    fn read(&mut self, resume: Resume, now: Timestamp, sink: Sink) -> Result<Progress> {
        let mut cursor = Cursor::<Timestamp>::new(resume)?;
        let (known, inherited) = ((self.books)()?, self.settings.inherited_names.clone());
        let (known, holders) = (&*known, Holders::new(&*known, &inherited));
        cursor.correct_ends(known, now, sink)?;
        self.flavors.clear();
        let changed_since = cursor.until.min(now).saturating_sub(OVERLAP)?;
        let mut round = Round {
            known,
            holders,
            since: cursor.since,
            changed_since,
            seen: HashSet::new(),
            sink,
        };
        // Only this list has the deleted servers, and only the full one has those that never change.
        let time = changed_since.strftime("%FT%TZ").to_string();
        self.list(Some(("changes-since", &time)), &mut round)?;
        let listed = cursor.mark;
        if listed.is_none_or(|listed| now.duration_since(listed).abs() >= LIST_ALL_EVERY) {
            self.list(None, &mut round)?;
            for run in self.missing(&round)? {
                let actions = self.actions(&run.id)?;
                let run = match actions.iter().rfind(|action| action.action == "delete") {
                    Some(last) => Run { end: Some(last.time()), state: "DELETED".into(), ..run },
                    None => cursor.vanish(run, listed.unwrap_or(now), now),
                };
                (round.sink)(run)?;
            }
            cursor.mark = Some(now);
        }
        cursor.progress(now)
    }

    fn members(&mut self, _cluster_name: &str) -> Result<Option<Vec<Member>>> {
        let (known, inherited) = ((self.books)()?, self.settings.inherited_names.clone());
        let (directory, session) = self.directory()?;
        directory.members(session, &mut Holders::new(&*known, &inherited)).map(Some)
    }

    fn check(&mut self) -> Result<String> {
        let (mut servers, mut pages) = (Vec::new(), Pages::default());
        let each = |text: &str| servers.push(Server::parse(text));
        ensure!(self.session.page(Nova, SERVERS, &[ALL_PROJECTS], &mut pages, each)?, NO_NOVA);
        let count = servers.len();
        if let Some(server) = servers.into_iter().find_map(|server| server.ok().flatten()) {
            self.actions(&server.id)?;
            self.all::<Value>(("os-migrations", "migrations"), &[("instance_uuid", &server.id)])?;
        }
        let (projects, users) = count_members(&self.members("")?.unwrap_or_default());
        let (login, more) = (self.session.describe(), if pages.is_done { "" } else { " or more" });
        Ok(format!(
            "logged in as {login}; servers: {count}{more}, projects: {projects}, users: {users}"
        ))
    }

    fn rejected(&self) -> u64 {
        self.rejects.count()
    }
}

/// The runs in a page of servers with their actions, for fuzzing: no text may make it panic.
pub fn parse_reply(reply: &[u8]) -> Vec<Run> {
    let (mut servers, mut actions, mut migrations) = (Vec::new(), Vec::new(), Vec::new());
    _ = super::remote::read_list(reply, "servers", |text| {
        servers.extend(Server::parse(text).ok().flatten());
        actions.extend(serde_json::from_str(text));
        migrations.extend(serde_json::from_str(text));
    });
    let mut runs = Vec::new();
    for server in &servers {
        let (actions, migrations, held) = (&actions, &migrations, server.flavor.held(None));
        let history = History { server, actions, migrations, held, user: None, project: None };
        let known = runs.pop();
        runs.extend(history.runs(known));
    }
    runs
}
