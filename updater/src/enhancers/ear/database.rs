//! `ear_database`: reads EAR's MariaDB or MySQL database.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use joulebook_common::secret::Secret;
use joulebook_common::web_client::Credential;
use joulebook_common::yaml::{self, Section};
use mysql::prelude::Queryable;
use mysql::{Conn, OptsBuilder};

use super::Step;
use crate::enhancers::definition::Recipe;
use crate::enhancers::process::read_timeout;
use crate::enhancers::{CHUNK, Call, Enhancer, Fault, Job};

#[derive(Clone)]
struct Settings {
    host: String,
    port: u16,
    socket: Option<PathBuf>,
    user: String,
    password: Option<Credential>,
    database: String,
    timeout: Duration,
}

struct Database {
    settings: Settings,
    /// With the query that fits its tables.
    connection: Option<(Conn, String)>,
}

pub fn read(entry: &mut Section) -> yaml::Result<Recipe> {
    let timeout = read_timeout(entry)?;
    entry.section("params", |params| {
        let settings = Settings {
            host: params.get("host")?.unwrap_or_else(|| "localhost".into()),
            port: params.get("port")?.unwrap_or(3306),
            socket: params.path("socket")?,
            user: params.required("user")?.to()?,
            password: Credential::read(params, "password")?,
            database: params.get("database")?.unwrap_or_else(|| "EAR".into()),
            timeout,
        };
        Ok(Recipe::new(move || Ok(Database { settings: settings.clone(), connection: None })))
    })
}

impl Settings {
    fn connect(&self) -> Result<(Conn, String)> {
        let password = self.password.as_ref().map(Credential::get).transpose()?;
        let options = OptsBuilder::new()
            .ip_or_hostname(Some(&self.host))
            .tcp_port(self.port)
            .socket(self.socket.as_ref().map(|path| path.to_string_lossy()))
            .prefer_socket(false)
            .user(Some(&self.user))
            .pass(password.as_ref().map(Secret::expose))
            .db_name(Some(&self.database))
            .tcp_connect_timeout(Some(self.timeout))
            .read_timeout(Some(self.timeout))
            .write_timeout(Some(self.timeout));
        let mut connection = Conn::new(options).map_err(plainly)?;
        let sql = "SELECT concat(table_name, '.', column_name) FROM information_schema.columns
                   WHERE table_schema = database() AND table_name IN ('Jobs', 'Applications')";
        let columns = connection.query_opt(sql).map_err(plainly)?;
        Ok((connection, query(&columns.into_iter().collect::<Result<Vec<_>, _>>()?)))
    }

    fn place(&self) -> String {
        let server = match &self.socket {
            Some(path) => path.display().to_string(),
            None => format!("{}:{}", self.host, self.port),
        };
        format!("the database {} at {server}", self.database)
    }
}

/// The client's errors repeat themselves as their own causes.
fn plainly(error: mysql::Error) -> anyhow::Error {
    match error {
        mysql::Error::MySqlError(error) => anyhow!("{error}"),
        error => anyhow!("{error}"),
    }
}

/// For the `columns` that this version of EAR has, and that our user may see. `Jobs` has the times.
fn query(columns: &[String]) -> String {
    let has = |name: &str| columns.iter().any(|column| column == name);
    let key = ["job_id", "id"].into_iter().find(|key| has(&format!("Jobs.{key}")));
    let (times, jobs) = key.map_or(("NULL, NULL", String::new()), |key| {
        let is_by_process = has("Jobs.local_id") && has("Applications.local_id");
        let process = if is_by_process { "AND j.local_id = a.local_id" } else { "" };
        (
            "nullif(j.start_time, 0), nullif(j.end_time, 0)",
            format!("LEFT JOIN Jobs j ON j.{key} = a.job_id AND j.step_id = a.step_id {process}"),
        )
    });
    // As a FLOAT, a number would be sent with six digits.
    format!(
        "SELECT a.job_id, a.step_id, a.node_id, coalesce(p.DC_power, 0) + 0e0,
            coalesce(p.time, 0) + 0e0, p.min_DC_power + 0e0, p.max_DC_power + 0e0, {times}
         FROM Applications a JOIN Power_signatures p ON p.id = a.power_signature_id {jobs}"
    )
}

impl Database {
    fn fetch(&mut self, selection: &str) -> Result<Vec<Step>> {
        let mut fetch = || {
            let (mut connection, query) =
                self.connection.take().map_or_else(|| self.settings.connect(), Ok)?;
            let rows = connection.query_opt(format!("{query} {selection}")).map_err(plainly)?;
            self.connection = Some((connection, query));
            let step = |(job, step, node, watts, seconds, least_watts, most_watts, start, end)| {
                let number = u64::from(i64::cast_unsigned(step) as u32);
                Step { job, number, node, watts, seconds, least_watts, most_watts, start, end }
            };
            rows.into_iter().map(|row| Ok(step(row?))).collect::<Result<Vec<_>>>()
        };
        fetch().with_context(|| self.settings.place()).context(Fault::Unavailable)
    }
}

impl Enhancer for Database {
    fn enhance(&mut self, jobs: &mut [Job], call: &mut Call) -> Result<()> {
        super::enhance(jobs, call, CHUNK, |ids| {
            let ids: Vec<_> = ids.iter().map(u64::to_string).collect();
            self.fetch(&format!("WHERE a.job_id IN ({})", ids.join(",")))
        })
    }

    fn reads_shared_ids(&self) -> bool {
        true
    }

    fn check(&mut self, _: &mut Call) -> Result<String> {
        let found = match self.fetch("LIMIT 1")?.first() {
            None => "no job yet",
            Some(Step { start: None, .. }) => "jobs, but no times: grant SELECT on its table Jobs",
            Some(_) => "jobs",
        };
        Ok(format!("{} has {found}", self.settings.place()))
    }
}
