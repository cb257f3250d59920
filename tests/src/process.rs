//! Child processes that end with the test.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use rustix::process::Pid;
pub use rustix::process::Signal;
use tempfile::NamedTempFile;

use crate::{wait_for, wait_until};

/// A niceness.
const FAVOURED: i32 = -15;

/// A running program. It is killed when this is dropped, or when the thread that started it ends,
/// however that happens. If the test fails, the end of its output is shown.
pub struct Daemon {
    name: String,
    child: Child,
    log: NamedTempFile,
}

impl Daemon {
    pub fn start(command: &mut Command) -> Self {
        let program = Path::new(command.get_program()).file_name().unwrap_or_default();
        let name = program.to_string_lossy().into_owned();
        let log = NamedTempFile::new().expect("a temporary file can be made");
        let output = || File::options().append(true).open(log.path()).expect("the log opens");
        // In a group of its own, so that Ctrl-C reaches only its owner, who ends it in order.
        command.stdin(Stdio::null()).stdout(output()).stderr(output()).process_group(0);
        let child = signal_when_orphaned(command, Signal::KILL)
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {name}: {error}"));
        Self { name, child, log }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Its standard output and error so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.log.path()).unwrap_or_default()).into_owned()
    }

    /// Like [`wait_until`], but fails at once if the program exits.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut condition: impl FnMut() -> bool) {
        wait_until(what, || {
            let status = self.exit_status();
            assert!(status.is_none(), "{} ended before {what}: {status:?}", self.name);
            condition()
        });
    }

    pub fn signal(&mut self, signal: Signal) {
        if self.exit_status().is_none() {
            rustix::process::kill_process(Pid::from_child(&self.child), signal)
                .expect("our own child takes signals");
        }
    }

    /// Stops it, until SIGCONT. Its threads go on for a moment after the signal is sent.
    pub fn pause(&mut self) {
        self.signal(Signal::STOP);
        wait_until("every thread has stopped", || {
            let mut threads = std::fs::read_dir(format!("/proc/{}/task", self.id()))
                .into_iter()
                .flatten()
                .flatten();
            threads.all(|thread| {
                std::fs::read_to_string(thread.path().join("status"))
                    .is_ok_and(|status| status.contains("State:\tT"))
            })
        });
    }

    /// Sends `signal` and waits for the program to end.
    #[track_caller]
    pub fn stop(&mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        self.wait()
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_for(&format!("{} to end", self.name), || self.exit_status())
    }

    /// `None` while it runs.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("our own child can be waited for")
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let last = lines[lines.len().saturating_sub(30)..].join("\n");
            eprintln!("---- last output of {} ----\n{last}", self.name);
        }
    }
}

/// Has the kernel send the child `signal` when the thread that starts it ends.
#[allow(unsafe_code)]
pub fn signal_when_orphaned(command: &mut Command, signal: Signal) -> &mut Command {
    // SAFETY: the closure makes one system call, and neither allocates nor takes a lock.
    unsafe {
        command
            .pre_exec(move || Ok(rustix::process::set_parent_process_death_signal(Some(signal))?))
    }
}

/// Runs a command that must succeed.
#[track_caller]
pub fn stdout_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} failed, {}:\n{stdout}{stderr}", output.status);
    stdout
}

/// Runs a command that must fail.
#[track_caller]
pub fn error_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(!output.status.success(), "{command:?} should have failed:\n{stderr}");
    stderr
}

/// Whether `program` is a file, or the name of one on PATH.
pub fn is_installed(program: impl AsRef<Path>) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|folder| folder.join(&program).is_file())
}

/// Puts the threads of a process ahead of a loaded machine's other work, where that is allowed.
/// For what must notice events on time.
pub fn favour(process_id: u32) {
    for thread in std::fs::read_dir(format!("/proc/{process_id}/task")).into_iter().flatten() {
        let id = thread.ok().and_then(|thread| thread.file_name().to_str()?.parse().ok());
        if let Some(id) = id.and_then(Pid::from_raw) {
            let _ = rustix::process::setpriority_process(Some(id), FAVOURED);
        }
    }
}

#[derive(Clone, Copy)]
pub enum Memory {
    Resident,
    Peak,
    /// Resident, without the code, which the kernel drops and reads back as it likes.
    Anonymous,
}

impl Memory {
    /// A process that has ended has none.
    pub fn mib(self, pid: u32) -> f64 {
        let key = ["VmRSS:", "VmHWM:", "RssAnon:"][self as usize];
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).expect("it is there");
        joulebook_exporter::kernel_file::keyed(&status, key).unwrap_or(0.0) / 1024.0
    }
}

/// A thread that stands in for hardware. It ends when this is dropped.
pub struct Ticker(Option<(Sender<()>, JoinHandle<()>)>);

impl Ticker {
    pub fn every(interval: Duration, mut tick: impl FnMut() + Send + 'static) -> Self {
        let (stop, stopped) = mpsc::channel();
        let thread = std::thread::spawn(move || {
            let _ = rustix::process::setpriority_process(None, FAVOURED);
            while stopped.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                tick();
            }
        });
        Self(Some((stop, thread)))
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            assert!(thread.join().is_ok() || std::thread::panicking(), "a ticker failed");
        }
    }
}
