//! The admins: those that are listed, and the members of Grafana's teams.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use joulebook_common::web_client::WebClient;
use parking_lot::Mutex;
use reqwest::StatusCode;
use serde::Deserialize;
use tracing::warn;

use crate::config::{Admin, Grafana};

const ASK_EVERY: Duration = Duration::from_mins(1);
const TIMEOUT: Duration = Duration::from_secs(20);
/// How long a team's members stay admins while Grafana does not answer.
const BELIEVED_FOR: Duration = Duration::from_mins(15);

/// What makes someone an admin, in the words of CEEMS's `tags`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
pub enum Grant {
    #[strum(serialize = "ceems")]
    List,
    #[strum(serialize = "grafana")]
    Team,
}

#[derive(Clone)]
pub struct Admins(Arc<Known>);

struct Known {
    listed: BTreeSet<String>,
    /// Each team's logins, and when they were asked for.
    teams: Mutex<BTreeMap<String, (BTreeSet<String>, Instant)>>,
}

impl Admins {
    pub(super) fn start(config: &Admin) -> Result<Self> {
        let known = Arc::new(Known::new(&config.users));
        if let Some(grafana) = config.grafana.clone() {
            let known = Arc::downgrade(&known);
            thread::Builder::new().spawn(move || {
                while known.upgrade().map(|known| known.refresh(&grafana)).is_some() {
                    thread::sleep(ASK_EVERY);
                }
            })?;
        }
        Ok(Self(known))
    }

    pub fn contains(&self, name: &str) -> bool {
        self.0.listed.contains(name) || self.0.in_teams(Instant::now()).contains(name)
    }

    pub fn all(&self) -> BTreeMap<String, Vec<Grant>> {
        let listed = self.0.listed.iter().map(|name| (name.clone(), Grant::List));
        let in_teams = self.0.in_teams(Instant::now()).into_iter().map(|name| (name, Grant::Team));
        let mut all = BTreeMap::<_, Vec<_>>::new();
        listed.chain(in_teams).for_each(|(name, grant)| all.entry(name).or_default().push(grant));
        all
    }

    /// Asks Grafana for one team, and says in a line what was found.
    pub fn check(grafana: &Grafana, team: &str) -> Result<String> {
        let logins = members(&grafana.web.client(TIMEOUT)?, team)?;
        anyhow::ensure!(
            !logins.is_empty(),
            "it is empty or does not exist, so it makes nobody an admin"
        );
        Ok(format!("its members are admins: {}", Vec::from_iter(logins).join(", ")))
    }
}

impl Known {
    fn new(listed: &[String]) -> Self {
        let listed = listed.iter().map(|name| name.trim().to_owned()).collect();
        Self { listed, teams: Mutex::default() }
    }

    fn in_teams(&self, now: Instant) -> BTreeSet<String> {
        let teams = self.teams.lock();
        let fresh = teams.values().filter(|(_, asked)| now.duration_since(*asked) < BELIEVED_FOR);
        fresh.flat_map(|(logins, _)| logins).cloned().collect()
    }

    fn refresh(&self, grafana: &Grafana) {
        for team in &grafana.teams_ids {
            let asked = Instant::now();
            match grafana.web.client(TIMEOUT).and_then(|client| members(&client, team)) {
                Ok(logins) => _ = self.teams.lock().insert(team.clone(), (logins, asked)),
                Err(cause) => warn!("cannot read the admins of Grafana's team {team}: {cause:#}"),
            }
        }
    }
}

fn members(client: &WebClient, team: &str) -> Result<BTreeSet<String>> {
    #[derive(Deserialize)]
    struct Member {
        login: String,
    }
    let response = client.send(client.get(&format!("/api/teams/{team}/members")))?;
    if response.status() == StatusCode::NOT_FOUND {
        warn!("Grafana has no team {team}");
        return Ok(BTreeSet::new());
    }
    anyhow::ensure!(response.status().is_success(), "it answers {}", response.status());
    let members: Vec<Member> = response.json().ok().context("its answer is no list of members")?;
    Ok(members.into_iter().map(|member| member.login).collect())
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use super::*;
    use crate::config::Config;

    #[test]
    fn who_leaves_a_team_loses_the_right_and_an_outage_keeps_it_only_so_long() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let text =
            format!("server: {{admin: {{grafana: {{url: 'http://{address}', teams_ids: [7]}}}}}}");
        let grafana = Config::parse(&text, "config.yml".as_ref()).unwrap().admin.grafana.unwrap();
        let known = Known::new(&[]);
        let after = |status: u16, body: &str| {
            thread::scope(|scope| {
                scope.spawn(|| known.refresh(&grafana));
                let (mut stream, _) = listener.accept().unwrap();
                let lines = BufReader::new(&stream).lines().map(Result::unwrap);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                assert_eq!(head[0], "GET /api/teams/7/members HTTP/1.1");
                let reply = format!("HTTP/1.1 {status} X\r\nConnection: close\r\n\r\n{body}");
                stream.write_all(reply.as_bytes()).unwrap();
            });
            Vec::from_iter(known.in_teams(Instant::now()))
        };
        assert_eq!(
            after(200, r#"[{"login": "ann", "userId": 3}, {"login": "bo"}]"#),
            ["ann", "bo"]
        );
        assert_eq!(after(200, r#"[{"login": "bo"}]"#), ["bo"]);
        let outage_began = Instant::now();
        assert_eq!(after(500, "[]"), ["bo"]);
        assert_eq!(after(200, "<html>"), ["bo"]);
        assert!(known.in_teams(outage_began + BELIEVED_FOR).is_empty());
        assert!(after(404, "{}").is_empty());
    }
}
