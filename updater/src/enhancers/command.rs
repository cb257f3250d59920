//! `command`: any program that reads and writes JSON Lines.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use joulebook_common::secret::Secret;
use joulebook_common::yaml::{self, Section};

use super::definition::{Recipe, read_params};
use super::process::{Answer, Process, failure, read_timeout};
use super::{Call, Enhancer, Job, rows};
use crate::digest::sha256;

const PARAMS_VARIABLE: &str = "JOULEBOOK_PARAMS";
/// A larger file, or one that is not text, is kept as its digest.
const MAX_KEPT_BYTES: u64 = 1 << 20;

#[derive(Clone)]
struct Command {
    program: PathBuf,
    args: Vec<String>,
    folder: PathBuf,
    /// As JSON.
    params: Secret,
    timeout: Duration,
    code: String,
}

pub fn read(entry: &mut Section) -> yaml::Result<Recipe> {
    let folder =
        std::path::absolute(entry.folder().join(".")).map_err(|error| entry.error(error))?;
    let command = Command {
        program: folder.join(entry.required("path")?.text()?),
        args: entry.get("args")?.unwrap_or_default(),
        params: read_params(entry)?.to_string().into(),
        timeout: read_timeout(entry)?,
        code: String::new(),
        folder,
    };
    Ok(Recipe::new(move || Ok(Command { code: command.read_code()?, ..command.clone() })))
}

impl Command {
    /// The program, and each file that an argument names: its script or its table of rates.
    fn read_code(&self) -> Result<String> {
        let mut code = contents(&self.program)?;
        for name in self.args.iter().filter(|name| self.folder.join(name).is_file()) {
            code += &format!("\n==> {name} <==\n{}", contents(&self.folder.join(name))?);
        }
        Ok(code)
    }
}

fn contents(path: &Path) -> Result<String> {
    let read = || {
        let mut file = std::fs::File::open(path)?;
        let mut start = Vec::new();
        (&mut file).take(MAX_KEPT_BYTES + 1).read_to_end(&mut start)?;
        Ok::<_, std::io::Error>(match str::from_utf8(&start) {
            Ok(text) if text.len() as u64 <= MAX_KEPT_BYTES => text.to_owned(),
            _ => format!("SHA-256 {}\n", sha256(start.as_slice().chain(file))?),
        })
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

impl Enhancer for Command {
    fn enhance(&mut self, jobs: &mut [Job], call: &mut Call) -> Result<()> {
        let mut command = process::Command::new(&self.program);
        command.args(&self.args).current_dir(&self.folder);
        let process = Process::start(command.env(PARAMS_VARIABLE, self.params.expose()))?;
        let mut answer = Answer::default();
        let status = process.finish(&rows::write(jobs)?, self.timeout, &mut answer);
        call.log.extend(answer.log());
        let status = status?;
        ensure!(status.success(), failure(&self.program.to_string_lossy(), status, &answer));
        rows::read(jobs, &answer.output)
    }

    fn check(&mut self, call: &mut Call) -> Result<String> {
        self.enhance(&mut [], call)?;
        Ok(format!("{} runs", self.program.display()))
    }

    fn reads_figures(&self) -> bool {
        true
    }

    fn code(&self) -> &str {
        &self.code
    }
}
