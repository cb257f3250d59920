//! `python`: an enhancer in either of OKA's formats. `host.py` runs it.

use std::collections::HashSet;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use joulebook_common::yaml::{self, Section};
use serde::Deserialize;
use serde_json::{Value, json};

use super::definition::{Recipe, read_params};
use super::process::{Answer, Process, read_timeout};
use super::{Call, Enhancer, Fault, Job, rows};

const HOST: &str = include_str!("host.py");

/// Importing pandas from a cold network file system takes a while.
const START_TIMEOUT: Duration = Duration::from_secs(120);
/// Users choose the names, and a table's size is its rows times all their columns.
const MAX_CUSTOM_COLUMNS: usize = 512;

#[derive(Clone)]
struct Settings {
    interpreter: PathBuf,
    path: PathBuf,
    class: Option<String>,
    params: Value,
    timeout: Duration,
}

struct Python {
    settings: Settings,
    code: String,
    /// Kept between batches, for starting one takes longer than most batches do.
    host: Option<Process>,
    loaded: Status,
}

/// The first line of each reply.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    error: Option<String>,
    class: String,
    version: Option<String>,
}

pub fn read(entry: &mut Section) -> yaml::Result<Recipe> {
    let absolute = |node: &yaml::Node| std::path::absolute(node.path()?).map_err(|e| node.error(e));
    let interpreter = match entry.node("interpreter") {
        Some(node) if node.text()?.contains('/') => absolute(node)?,
        Some(node) => node.text()?.into(),
        None => "python3".into(),
    };
    let settings = Settings {
        interpreter,
        path: absolute(entry.required("path")?)?,
        class: entry.get("class")?,
        params: read_params(entry)?,
        timeout: read_timeout(entry)?,
    };
    Ok(Recipe::new(move || {
        let code = yaml::read_text(&settings.path)?.replace("\r\n", "\n");
        Ok(Python { settings: settings.clone(), code, host: None, loaded: Status::default() })
    }))
}

impl Python {
    fn start(&mut self, call: &mut Call) -> Result<Process> {
        let Settings { interpreter, path, class, params, .. } = &self.settings;
        let mut command = Command::new(interpreter);
        command.args(["-B", "-c", HOST]).current_dir(path.with_file_name(""));
        let mut host = Process::start(&mut command)?;
        // The code that runs is the code that is kept, whatever becomes of the file.
        let request = json!({
            "code": self.code, "path": path.to_string_lossy(), "class": class, "params": params,
            "spellings": rows::spellings(),
        });
        let reply = ask(&mut host, format!("{request}\n").into_bytes(), START_TIMEOUT, call);
        let loaded = reply.and_then(|(status, _)| status.accepted());
        self.loaded = loaded.context(Fault::Unavailable)?;
        Ok(host)
    }
}

impl Status {
    fn accepted(self) -> Result<Self> {
        match self.error {
            Some(error) => bail!(error),
            None => Ok(self),
        }
    }
}

/// Returns the reply's status and its other lines. After an error the host is of no more use.
fn ask(
    host: &mut Process,
    mut request: Vec<u8>,
    timeout: Duration,
    call: &mut Call,
) -> Result<(Status, Vec<u8>)> {
    request.push(b'\n');
    let mut answer = Answer::default();
    let outcome = host.ask(&request, timeout, &mut answer);
    call.log.extend(answer.log());
    outcome?;
    let length = answer.output.iter().position(|&byte| byte == b'\n').unwrap_or_default();
    let rest = answer.output.split_off(length);
    let status = serde_json::from_slice(&answer.output);
    Ok((status.context("the interpreter wrote something of its own")?, rest))
}

impl Enhancer for Python {
    fn enhance(&mut self, jobs: &mut [Job], call: &mut Call) -> Result<()> {
        let names: HashSet<_> = jobs.iter().flat_map(|job| job.enhanced.custom.keys()).collect();
        ensure!(
            names.len() <= MAX_CUSTOM_COLUMNS || jobs.len() == 1,
            "the jobs have over {MAX_CUSTOM_COLUMNS} custom columns between them"
        );
        let mut host = self.host.take().map_or_else(|| self.start(call), Ok)?;
        let (status, lines) = ask(&mut host, rows::write(jobs)?, self.settings.timeout, call)?;
        self.host = Some(host);
        status.accepted()?;
        rows::read(jobs, &lines)
    }

    fn check(&mut self, call: &mut Call) -> Result<String> {
        self.start(call)?;
        let version = self.declared_version().map(|version| format!(", VERSION {version}"));
        Ok(format!("loaded {}{}", self.loaded.class, version.unwrap_or_default()))
    }

    fn reads_figures(&self) -> bool {
        true
    }

    fn code(&self) -> &str {
        &self.code
    }

    fn declared_version(&self) -> Option<&str> {
        self.loaded.version.as_deref()
    }
}
