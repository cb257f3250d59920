//! A simulated site with its server, and what it costs to ask it something.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use joulebook::accounting::{DAY, HOUR, Millis, Window, timestamp};
use joulebook::config::Config;
use joulebook::sources::{Allocation, Run};
use joulebook::store::{Store, cursors, open_for_reading};
use joulebook_common::energy::Microjoules;
use joulebook_common::web_server::token_hash;
use joulebook_common::yaml::Variables;
use joulebook_tests::api::TOKEN;
use joulebook_tests::demo::people::{PROJECTS, USER};
use joulebook_tests::demo::{CLUSTER, Demo};
use joulebook_tests::process::{Daemon, stdout_of};
use joulebook_tests::{binaries, net};

use crate::measure::{cpu_of, cpu_of_children};

const PAST: Millis = 9 * 32 * DAY;

#[derive(Clone, Copy)]
pub enum Way {
    /// As this user.
    Http(&'static str),
    /// A command that asks the server.
    Socket,
    /// A command that opens the database.
    File,
}

pub struct Site {
    address: SocketAddr,
    folder: PathBuf,
    /// What stands for `JOB` and `MONTH` in a question.
    words: [(&'static str, String); 2],
    pub server: Daemon,
}

impl Site {
    /// `period` is the parameters that stand for `MONTH`.
    pub fn start(demo: &Demo, folder: &Path, period: &str) -> Result<Self> {
        let (address, web) = (net::free_address(), folder.join("web.yml"));
        std::fs::write(&web, format!("bearer_tokens: {{bench: 'sha256:{}'}}", token_hash(TOKEN)))?;
        let sql = "SELECT job_id FROM runs WHERE user = (SELECT id FROM names WHERE text = ?)
                   AND scheduler_mj IS NULL ORDER BY ended - started DESC LIMIT 1";
        let job = open_for_reading(folder)?.query_row(sql, [USER], |row| row.get(0))?;
        let flags = ["--web.config.file", web.to_str().context("the path is no UTF-8")?];
        let (server, words) =
            (demo.serve(address, &flags), [("JOB", job), ("MONTH", period.into())]);
        Ok(Self { address, folder: folder.to_owned(), words, server })
    }

    /// The server's CPU time, and a command's own.
    pub fn cost(&self, way: Way, question: &str) -> Result<Duration> {
        let fill_in = |text: String, (word, value): &(_, String)| text.replace(word, value);
        let question = self.words.iter().fold(question.to_owned(), fill_in);
        let cpu = || anyhow::Ok(cpu_of_children()? + cpu_of(self.server.id())?);
        let before = cpu()?;
        let run = |flag, file| {
            let mut command = binaries::joulebook();
            stdout_of(command.args(question.split(' ')).arg(flag).arg(self.folder.join(file)))
        };
        let text = match way {
            Way::Http(user) => {
                let request = net::client().get(format!("http://{}{question}", self.address));
                let request = request.bearer_auth(TOKEN).header("X-Grafana-User", user);
                request.timeout(Duration::from_mins(10)).send()?.error_for_status()?.text()?
            }
            Way::Socket => run("--server", "joulebook.sock"),
            Way::File => run("--config.file", "config.yml"),
        };
        let is_empty = ["class=\"empty\"", "\"data\":null"].iter().any(|it| text.contains(it));
        ensure!(!text.is_empty() && !is_empty, "{question} gives nothing");
        Ok(cpu()? - before)
    }
}

/// Runs from before the books began, with their scheduler's energy.
pub fn add_past(folder: &Path, count: usize, now: Millis) -> Result<()> {
    let config = Config::load(&folder.join("config.yml"), Variables::expand_if(false))?;
    let store = Store::open(folder)?;
    let cluster = store.read(|db| cursors::cluster(db, CLUSTER))?;
    let past = Window { start: cluster.since - PAST - HOUR, end: now };
    let run = |index: usize| {
        let (project, start) = (
            &PROJECTS[index % PROJECTS.len()],
            past.start + PAST * index as Millis / count as Millis,
        );
        Run {
            id: index.to_string(),
            user: project.users[index / PROJECTS.len() % project.users.len()].into(),
            project: project.name.into(),
            partition: "cpu".into(),
            state: "COMPLETED".into(),
            start: timestamp(start),
            end: Some(timestamp(start + HOUR)),
            allocation: Allocation { nodes: 1, cpus: 128, ..Allocation::default() },
            energy: Some(Microjoules::from_joules(2e6)),
            ..Run::default()
        }
    };
    store.write(|writer| {
        writer.cover_with_factors(cluster.id, &config.sites[0], past)?;
        (0..count).step_by(4096).try_for_each(|first| {
            writer.put_runs(cluster.id, &Vec::from_iter((first..count.min(first + 4096)).map(run)))
        })
    })?;
    joulebook::rollups::refresh(&store, &config.data.time_zone, now)
}
