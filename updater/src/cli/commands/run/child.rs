//! Runs the command as if nothing stood between it and its caller.

use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::time::Duration;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{self, SigHandler, SigSet, SigmaskHow, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd, siginfo};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{self, DumpableBehavior, Pid, WaitOptions};

use crate::sources::local::Exit;

/// Stopping and going on are left to act on the whole process group, as they do by default.
const PASSED_ON: [Signal; 8] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGALRM,
    Signal::SIGWINCH,
];

pub(super) struct Supervisor {
    signals: SignalFd,
    /// The caller's, which the command gets back.
    mask: SigSet,
}

impl Supervisor {
    /// Takes over the signals. It must come before any thread, which would otherwise receive them.
    #[allow(unsafe_code)]
    pub fn new() -> io::Result<Self> {
        let taken: SigSet = PASSED_ON.into_iter().chain([Signal::SIGCHLD]).collect();
        let mask = taken.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        // SAFETY: no handler is installed. Were SIGCHLD ignored, the exit status would be lost.
        unsafe { signal::signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        // Where this is refused, only processes that outlive their parents go uncounted.
        _ = process::set_child_subreaper(Some(process::getpid()));
        Ok(Self {
            signals: SignalFd::with_flags(&taken, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?,
            mask,
        })
    }

    /// Runs `command` to its end. `attend` is called meanwhile, and says when to call it again.
    #[allow(unsafe_code)]
    pub fn run(
        &self,
        command: &[OsString],
        mut attend: impl FnMut() -> Option<Duration>,
    ) -> io::Result<Exit> {
        let (mut program, mask) = (Command::new(&command[0]), self.mask);
        // SAFETY: setting the signal mask is async-signal-safe.
        unsafe { program.args(&command[1..]).pre_exec(move || Ok(mask.thread_set_mask()?)) };
        let child = Pid::from_child(&program.spawn()?);
        loop {
            let timeout = attend().and_then(|wait| Timespec::try_from(wait).ok());
            _ = poll(&mut [PollFd::new(&self.signals.as_fd(), PollFlags::IN)], timeout.as_ref());
            while let Ok(Some(received)) = self.signals.read_signal() {
                if let Some(signal) = to_pass_on(&received) {
                    _ = process::kill_process(child, signal);
                }
            }
            if let Some(exit) = reap(child) {
                return Ok(exit);
            }
        }
    }
}

/// What a terminal sends has reached the command already, but for a session leader's hang-up.
fn to_pass_on(received: &siginfo) -> Option<process::Signal> {
    let signal = process::Signal::from_named_raw(received.ssi_signo as i32)?;
    let leads_session = || process::getsid(None) == Ok(process::getpid());
    let ours_alone = received.ssi_code != nix::libc::SI_KERNEL
        || (signal == process::Signal::HUP && leads_session());
    (signal != process::Signal::CHILD && ours_alone).then_some(signal)
}

/// Reaps adopted orphans too, which is what adds their CPU time to ours.
fn reap(child: Pid) -> Option<Exit> {
    let mut exit = None;
    while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG) {
        if pid == child {
            exit = status
                .exit_status()
                .map(Exit::Code)
                .or(status.terminating_signal().map(Exit::Signal));
        }
    }
    exit
}

/// The most memory that any one of the command's processes had, in bytes.
pub(super) fn peak_memory() -> u64 {
    getrusage(UsageWho::RUSAGE_CHILDREN).map_or(0, |usage| usage.max_rss() as u64 * 1024)
}

/// Ends this process the way the command ended, so that a shell breaks out of its loop on Ctrl-C.
#[allow(unsafe_code)]
pub(super) fn pass_on(exit: Exit) -> ExitCode {
    let number = match exit {
        Exit::Code(code) => return ExitCode::from(code as u8),
        Exit::Signal(number) => number,
    };
    if let Ok(signal) = Signal::try_from(number) {
        // A core of ours would replace the command's.
        _ = process::set_dumpable_behavior(DumpableBehavior::NotDumpable);
        // SAFETY: no handler is installed.
        _ = unsafe { signal::signal(signal, SigHandler::SigDfl) };
        _ = SigSet::from(signal).thread_unblock().and_then(|()| signal::raise(signal));
    }
    // A container's first process cannot be killed from inside.
    ExitCode::from(128u8.wrapping_add(number as u8))
}
