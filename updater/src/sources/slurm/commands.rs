//! Runs Slurm's commands.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::process::{ChildStdout, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::MemfdFlags;

use crate::config::Cli;

/// sacct prints nothing until slurmdbd has the whole answer, which on a busy site takes minutes.
const LONGEST_SILENCE: Duration = Duration::from_secs(600);
const MAX_ERROR_BYTES: u64 = 2000;
/// Such variables hold a user's own defaults for filters and formats.
const PREFERENCE_PREFIXES: [&str; 3] = ["SACCT_", "SACCTMGR_", "SINFO_"];

#[derive(Clone, Default)]
pub struct Commands(pub Cli);

impl Commands {
    pub fn command(&self, name: &str) -> Command {
        let mut command = Command::new(self.0.path.clone().unwrap_or_default().join(name));
        for (variable, _) in std::env::vars_os() {
            let text = variable.to_string_lossy();
            if PREFERENCE_PREFIXES.iter().any(|prefix| text.starts_with(prefix)) {
                command.env_remove(&variable);
            }
        }
        command
            .envs(self.0.environment_variables.iter().map(|(name, value)| (name, value.expose())));
        // Any other format is in local time, which can occur twice.
        command.env("SLURM_TIME_FORMAT", "%s");
        command
    }

    /// The whole output of a command that says little.
    pub fn text(&self, name: &str, arguments: &[&str]) -> Result<String> {
        let mut command = self.command(name);
        command.args(arguments);
        stream(command, |output| Ok(io::read_to_string(output)?))
    }
}

/// Gives `read` the command's output as it comes, and fails if the command does.
pub fn stream<T>(command: Command, read: impl FnOnce(&mut dyn BufRead) -> Result<T>) -> Result<T> {
    stream_within(LONGEST_SILENCE, command, read)
}

fn stream_within<T>(
    longest_silence: Duration,
    mut command: Command,
    read: impl FnOnce(&mut dyn BufRead) -> Result<T>,
) -> Result<T> {
    let program = command.get_program().to_string_lossy().into_owned();
    let mut errors = File::from(rustix::fs::memfd_create("stderr", MemfdFlags::CLOEXEC)?);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(errors.try_clone()?);
    let mut child = command.spawn().with_context(|| {
        format!("cannot run {program} (cli.path names the folder of Slurm's commands)")
    })?;
    let pipe = child.stdout.take().context("the child has no output")?;
    let output = Output { pipe, program: &program, longest_silence, has_ended: false };
    let mut output = BufReader::with_capacity(64 << 10, output);
    let result = read(&mut output);
    let has_ended = output.into_inner().has_ended;
    if !has_ended {
        // A wrapper that changed its user cannot be killed, and ends at the closed pipe instead.
        if child.kill().is_ok() {
            child.wait()?;
        }
        return result;
    }
    let status = child.wait()?;
    let mut message = Vec::new();
    errors.rewind()?;
    errors.take(MAX_ERROR_BYTES).read_to_end(&mut message)?;
    let message = String::from_utf8_lossy(&message).trim().replace('\n', "; ");
    ensure!(status.success(), "{program} failed ({status}): {message}");
    result
}

struct Output<'a> {
    pipe: ChildStdout,
    program: &'a str,
    longest_silence: Duration,
    has_ended: bool,
}

impl Read for Output<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let limit = Timespec::try_from(self.longest_silence).map_err(io::Error::other)?;
        if rustix::event::poll(&mut [PollFd::new(&self.pipe, PollFlags::IN)], Some(&limit))? == 0 {
            let message = format!("{} said nothing for {:?}", self.program, self.longest_silence);
            return Err(io::Error::new(io::ErrorKind::TimedOut, message));
        }
        let count = self.pipe.read(buffer)?;
        self.has_ended = count == 0;
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error_of(script: &str, longest_silence: Duration) -> String {
        let mut shell = Command::new("sh");
        shell.args(["-c", script]);
        let result = stream_within(longest_silence, shell, |out| Ok(io::read_to_string(out)?));
        format!("{:#}", result.unwrap_err())
    }

    #[test]
    fn a_failure_brings_the_commands_own_words() {
        assert_eq!(
            error_of("echo row; echo no >&2; echo database >&2; exit 1", LONGEST_SILENCE),
            "sh failed (exit status: 1): no; database"
        );
    }

    #[test]
    fn a_command_that_hangs_is_ended() {
        let error = error_of("exec sleep 1000", Duration::from_millis(20));
        assert_eq!(error, "sh said nothing for 20ms");
    }

    #[test]
    fn configured_variables_are_set_but_for_the_time_format() {
        let names = ["SLURM_CONF", "SLURM_TIME_FORMAT"];
        let environment_variables = names.map(|name| (name.to_owned(), "mine".into())).into();
        let commands = Commands(Cli { path: None, environment_variables });
        assert_eq!(commands.text("printenv", &names).unwrap(), "mine\n%s\n");
    }
}
