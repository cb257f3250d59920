//! Talks to an enhancer's program, within limits of time and size.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{fs::File, thread};

use anyhow::{Context, Result, anyhow, bail, ensure};
use joulebook_common::duration::PromDuration;
use joulebook_common::yaml::{self, Section};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions};

use super::Fault;

const END_OF_REPLY: &[u8] = b"\n\n";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
/// Beyond twice the input, which a program may echo.
const MAX_OUTPUT_BYTES: usize = 32 << 20;
/// The end of the standard error is kept.
const MAX_LOG_BYTES: usize = 64 << 10;

/// How long one call may take.
pub fn read_timeout(entry: &mut Section) -> yaml::Result<Duration> {
    let timeout = entry.get::<PromDuration>("timeout")?.map(|timeout| timeout.0);
    Ok(timeout.filter(|timeout| !timeout.is_zero()).unwrap_or(DEFAULT_TIMEOUT))
}

/// It ends, with all that it has started, when this is dropped.
pub struct Process {
    child: Child,
    program: String,
    /// Standard input, output and error, while they are open.
    pipes: [Option<File>; 3],
    is_stopped: bool,
}

/// What a program has written.
#[derive(Default)]
pub struct Answer {
    pub output: Vec<u8>,
    errors: Vec<u8>,
}

impl Answer {
    pub fn log(&self) -> Vec<String> {
        let text = String::from_utf8_lossy(&self.errors);
        text.lines().filter(|line| !line.trim().is_empty()).map(str::to_owned).collect()
    }
}

impl Process {
    pub fn start(command: &mut Command) -> Result<Self> {
        let program = command.get_program().to_string_lossy().into_owned();
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let child = command.process_group(0).spawn();
        let mut child = child.context(program.clone()).context(Fault::Unavailable)?;
        let pipes = [
            child.stdin.take().map(OwnedFd::from),
            child.stdout.take().map(OwnedFd::from),
            child.stderr.take().map(OwnedFd::from),
        ];
        let pipes = pipes.map(|pipe| pipe.map(File::from));
        let process = Self { child, program, pipes, is_stopped: false };
        for pipe in process.pipes.iter().flatten() {
            rustix::io::ioctl_fionbio(pipe, true)?;
        }
        Ok(process)
    }

    /// Gives it all its input, and waits for its end.
    pub fn finish(
        mut self,
        input: &[u8],
        timeout: Duration,
        answer: &mut Answer,
    ) -> Result<ExitStatus> {
        let deadline = Deadline::after(timeout);
        self.pump(input, false, deadline, answer)?;
        self.wait(deadline, answer)
    }

    /// Gives it a request, and reads a reply that ends in an empty line.
    pub fn ask(&mut self, request: &[u8], timeout: Duration, answer: &mut Answer) -> Result<()> {
        let deadline = Deadline::after(timeout);
        self.pump(request, true, deadline, answer)?;
        if !answer.output.ends_with(END_OF_REPLY) {
            let status = self.wait(deadline, answer)?;
            return Err(failure(&self.program, status, answer));
        }
        Ok(())
    }

    fn pump(
        &mut self,
        mut input: &[u8],
        is_conversation: bool,
        deadline: Deadline,
        answer: &mut Answer,
    ) -> Result<()> {
        let limit = MAX_OUTPUT_BYTES + 2 * input.len();
        loop {
            if let Some(pipe) = &mut self.pipes[0] {
                match pipe.write(input) {
                    Ok(count) => input = &input[count..],
                    Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                    // Its exit status or its output will say why it stopped reading.
                    Err(_) => input = &[],
                }
            }
            if input.is_empty() && !is_conversation {
                self.pipes[0] = None;
            }
            read_some(&mut self.pipes[1], &mut answer.output)?;
            self.read_errors(answer)?;
            ensure!(answer.output.len() <= limit, "it wrote more than {} MiB", limit >> 20);
            if self.pipes[1].is_none() || is_conversation && answer.output.ends_with(END_OF_REPLY) {
                return Ok(());
            }
            let wanted = [PollFlags::OUT, PollFlags::IN, PollFlags::IN];
            let pipes = self.pipes.iter().zip(wanted).skip(usize::from(input.is_empty()));
            let mut pipes: Vec<_> = pipes
                .filter_map(|(pipe, flags)| Some((pipe.as_ref()?.as_fd(), flags)))
                .map(|(pipe, flags)| PollFd::from_borrowed_fd(pipe, flags))
                .collect();
            let left = Timespec::try_from(deadline.left()?)?;
            rustix::io::retry_on_intr(|| rustix::event::poll(&mut pipes, Some(&left)))?;
        }
    }

    fn wait(&mut self, deadline: Deadline, answer: &mut Answer) -> Result<ExitStatus> {
        // It is not reaped yet, so that its group's id can be nobody else's.
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        while rustix::process::waitid(WaitId::Pid(Pid::from_child(&self.child)), options)?.is_none()
        {
            self.read_errors(answer)?;
            thread::sleep(deadline.left()?.min(Duration::from_millis(2)));
        }
        self.read_errors(answer)?;
        self.stop();
        Ok(self.child.wait()?)
    }

    fn read_errors(&mut self, Answer { errors, .. }: &mut Answer) -> io::Result<()> {
        read_some(&mut self.pipes[2], errors)?;
        if let Some(excess) = errors.len().checked_sub(MAX_LOG_BYTES) {
            // Whole lines go, for half a secret would not be known as one.
            let rest = errors[excess..].iter().position(|&byte| byte == b'\n');
            errors.drain(..rest.map_or(errors.len(), |rest| excess + rest));
        }
        Ok(())
    }

    /// Returns whether it could be told to.
    fn stop(&mut self) -> bool {
        self.is_stopped = true;
        rustix::process::kill_process_group(Pid::from_child(&self.child), Signal::KILL).is_ok()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if !self.is_stopped && self.stop() {
            _ = self.child.wait();
        }
    }
}

/// With the program's last words.
pub fn failure(program: &str, status: ExitStatus, answer: &Answer) -> anyhow::Error {
    let words = answer.log().pop().map(|line| format!(": {line}")).unwrap_or_default();
    anyhow!("{program} ended ({status}){words}")
}

/// Reads what there is, up to a bound that lets the caller keep its limits. Closes at the end.
fn read_some(pipe: &mut Option<File>, bytes: &mut Vec<u8>) -> io::Result<()> {
    const AT_ONCE: usize = 1 << 20;
    let Some(file) = pipe else { return Ok(()) };
    match file.take(AT_ONCE as u64).read_to_end(bytes) {
        Ok(count) if count < AT_ONCE => *pipe = None,
        Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
        _ => {}
    }
    Ok(())
}

#[derive(Clone, Copy)]
struct Deadline {
    began: Instant,
    timeout: Duration,
}

impl Deadline {
    fn after(timeout: Duration) -> Self {
        Self { began: Instant::now(), timeout }
    }

    fn left(self) -> Result<Duration> {
        let Some(left) = self.timeout.checked_sub(self.began.elapsed()) else {
            bail!(
                anyhow!("no answer within {}", PromDuration(self.timeout)).context(Fault::TimedOut)
            );
        };
        Ok(left)
    }
}
