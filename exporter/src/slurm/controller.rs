//! Asks Slurm's controller what a job holds on this node: once a run, and never on a scrape's time.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tracing::{debug, warn};

use super::job_detail::{self, JobDetail};

/// Runs remembered at once. Any more are `Unknown`.
const MAX_RUNS: usize = 8192;
/// Holds the record of a job on 20,000 nodes. An array's other tasks follow it and are cut off.
const MAX_OUTPUT: usize = 2 << 20;
/// Calls that may follow each other at once, before `Pace::interval` applies.
const BURST: u32 = 16;
const MAX_CALLS_A_RUN: u32 = 6;

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Pending,
    /// No answer is worth waiting for. One may still come, if the controller was away.
    Unknown,
    Known(JobDetail),
}

#[derive(Clone, Copy, Debug)]
struct Pace {
    interval: Duration,
    deadline: Duration,
    /// Each further retry waits four times as long.
    first_retry: Duration,
    patience: Duration,
}

const PACE: Pace = Pace {
    interval: Duration::from_millis(250),
    deadline: Duration::from_secs(20),
    first_retry: Duration::from_secs(2),
    patience: Duration::from_secs(60),
};

pub struct Controller {
    shared: Arc<Shared>,
    started: bool,
}

struct Shared {
    program: PathBuf,
    pace: Pace,
    runs: Mutex<Runs>,
    changed: Condvar,
}

#[derive(Default)]
struct Runs {
    questions: HashMap<u64, Question>,
    answers: HashMap<u64, Option<JobDetail>>,
    closed: bool,
}

#[derive(Clone)]
struct Question {
    job_id: String,
    node: String,
    asked: Instant,
    due: Instant,
    calls: u32,
}

impl Default for Controller {
    fn default() -> Self {
        Self::new()
    }
}

impl Controller {
    pub fn new() -> Self {
        Self::with("scontrol".into(), PACE)
    }

    fn with(program: PathBuf, pace: Pace) -> Self {
        let shared = Shared { program, pace, runs: Mutex::default(), changed: Condvar::new() };
        Self { shared: Arc::new(shared), started: false }
    }

    /// `node` is Slurm's name for this node, or else the host name. The first call starts a
    /// thread, so make it after root is dropped.
    pub fn ask(&mut self, run: u64, job_id: &str, node: &str) -> Answer {
        let mut runs = self.shared.runs.lock();
        if let Some(answer) = runs.answers.get(&run) {
            return answer.clone().map_or(Answer::Unknown, Answer::Known);
        }
        if let Some(question) = runs.questions.get(&run) {
            let waiting = question.asked.elapsed() < self.shared.pace.patience;
            return if waiting { Answer::Pending } else { Answer::Unknown };
        }
        if job_id.parse::<u32>().is_err() || runs.questions.len() + runs.answers.len() >= MAX_RUNS {
            return Answer::Unknown;
        }
        if !self.started {
            let shared = Arc::clone(&self.shared);
            let thread = thread::Builder::new().name("scontrol".into());
            if thread.spawn(move || shared.answer_questions()).is_err() {
                return Answer::Unknown;
            }
            self.started = true;
        }
        let now = Instant::now();
        let (job_id, node) = (job_id.to_owned(), node.to_owned());
        runs.questions.insert(run, Question { job_id, node, asked: now, due: now, calls: 0 });
        self.shared.changed.notify_one();
        Answer::Pending
    }

    pub fn forget(&mut self, run: u64) {
        let mut runs = self.shared.runs.lock();
        runs.questions.remove(&run);
        runs.answers.remove(&run);
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        self.shared.runs.lock().closed = true;
        self.shared.changed.notify_one();
    }
}

impl Shared {
    fn answer_questions(&self) {
        let mut paid_until = Instant::now();
        let mut warned = false;
        while let Some((run, question)) = self.next_question() {
            let outcome = show_job(&self.program, &question, self.pace.deadline);
            let absent = outcome.as_ref().is_err_and(|e| e.kind() == io::ErrorKind::NotFound);
            match &outcome {
                Err(error) if !absent && !std::mem::replace(&mut warned, true) => {
                    warn!(job = question.job_id, %error, "scontrol did not describe a job");
                }
                Err(error) => debug!(job = question.job_id, %error, "scontrol failed"),
                Ok(_) => {}
            }
            self.record(run, outcome);
            if !absent {
                let now = Instant::now();
                paid_until = paid_until.max(now) + self.pace.interval;
                thread::sleep((paid_until - now).saturating_sub(self.pace.interval * BURST));
            }
        }
    }

    fn next_question(&self) -> Option<(u64, Question)> {
        let mut runs = self.runs.lock();
        while !runs.closed {
            let next = runs.questions.iter().min_by_key(|(_, question)| question.due);
            match next {
                Some((&run, next)) if next.due <= Instant::now() => {
                    return Some((run, next.clone()));
                }
                Some((_, &Question { due, .. })) => _ = self.changed.wait_until(&mut runs, due),
                None => self.changed.wait(&mut runs),
            }
        }
        None
    }

    fn record(&self, run: u64, outcome: io::Result<JobDetail>) {
        use io::ErrorKind::{InvalidData, NotFound};
        let mut runs = self.runs.lock();
        let Some(mut question) = runs.questions.remove(&run) else { return };
        question.due = Instant::now() + self.pace.first_retry * 4u32.pow(question.calls);
        question.calls += 1;
        let may_pass = outcome.as_ref().is_err_and(|e| !matches!(e.kind(), NotFound | InvalidData));
        if may_pass && question.calls < MAX_CALLS_A_RUN {
            runs.questions.insert(run, question);
        } else {
            runs.answers.insert(run, outcome.ok());
        }
    }
}

/// `InvalidData` means that the controller answered and that asking again would change nothing.
fn show_job(program: &Path, question: &Question, deadline: Duration) -> io::Result<JobDetail> {
    let mark = format!("{:016x}", RandomState::new().hash_one(0));
    let mut command = Command::new(program);
    command.args(["-d", "-o", "show", "job", &question.job_id]);
    command.env("SLURM_TIME_FORMAT", format!("{mark}%s"));
    command.env_remove("SLURM_JSON").env_remove("SLURM_YAML").env_remove("SLURM_CLUSTERS");
    let output = output_within(command, deadline)?;
    let output = String::from_utf8_lossy(&output);
    let refusal = |cause: &str| io::Error::new(io::ErrorKind::InvalidData, cause);
    if let Some(record) = job_detail::first_record(&output, &question.job_id) {
        job_detail::parse(record, &mark, &question.node)
            .ok_or_else(|| refusal("its record has no allocation on this node"))
    } else if output.contains("Invalid job id") {
        Err(refusal("the controller has forgotten it, or hides it (PrivateData=jobs)"))
    } else {
        let last_line = output.lines().last().unwrap_or_default();
        Err(io::Error::other(format!("it said {:.200}", format!("{last_line:?}"))))
    }
}

/// What the command writes to standard output and standard error.
fn output_within(mut command: Command, deadline: Duration) -> io::Result<Vec<u8>> {
    let (mut pipe, writer) = io::pipe()?;
    let mut child =
        command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).spawn()?;
    drop(command);
    let end = Instant::now() + deadline;
    let mut read = || {
        let (mut output, mut chunk) = (Vec::new(), [0; 4096]);
        while output.len() < MAX_OUTPUT {
            let left = Timespec::try_from(end.saturating_duration_since(Instant::now())).ok();
            if poll(&mut [PollFd::new(&pipe, PollFlags::IN)], left.as_ref())? == 0 {
                return Err(io::ErrorKind::TimedOut.into());
            }
            match pipe.read(&mut chunk)? {
                0 => break,
                length => output.extend_from_slice(&chunk[..length]),
            }
        }
        Ok(output)
    };
    let output = read();
    child.kill()?;
    child.wait()?;
    output
}

#[cfg(test)]
mod tests {
    use std::fs;

    use tempfile::TempDir;

    use super::*;

    const QUICK: Pace = Pace {
        interval: Duration::from_millis(1),
        first_retry: Duration::from_micros(100),
        ..PACE
    };
    const RECORD: &str = r#"echo "JobId=$5 JobName=x StartTime=$SLURM_TIME_FORMAT Nodes=n1 CPU_IDs=0-3 Mem=1 GRES= MinCPUsNode=1""#;

    fn controller(script: &str, pace: Pace) -> (Controller, TempDir) {
        let folder = tempfile::tempdir().unwrap();
        let (source, program) = (folder.path().join("source"), folder.path().join("scontrol"));
        fs::write(&source, format!("#!/bin/sh\necho >>$0.calls\n{script}\n")).unwrap();
        // A file that this process had open for writing while another test forked cannot be run.
        assert!(Command::new("install").args([&source, &program]).status().unwrap().success());
        (Controller::with(program, pace), folder)
    }

    fn calls(folder: &TempDir) -> usize {
        fs::read(folder.path().join("scontrol.calls")).map_or(0, |calls| calls.len())
    }

    fn settled(controller: &mut Controller, run: u64) -> Answer {
        loop {
            match controller.ask(run, "7", "n1") {
                Answer::Pending => thread::sleep(Duration::from_millis(5)),
                answer => return answer,
            }
        }
    }

    #[test]
    fn calls_once_a_run() {
        let (mut controller, folder) = controller(RECORD, QUICK);
        for run in [1, 1, 2, 1] {
            assert!(matches!(settled(&mut controller, run), Answer::Known(job) if job.cpus == 4));
        }
        assert_eq!(calls(&folder), 2);
    }

    #[test]
    fn retries_a_bounded_number_of_times() {
        let (mut controller, folder) = controller("echo Unable to contact >&2; exit 1", QUICK);
        assert_eq!(settled(&mut controller, 1), Answer::Unknown);
        assert_eq!(calls(&folder), MAX_CALLS_A_RUN as usize);
    }

    #[test]
    fn does_not_retry_a_hidden_job() {
        let (mut controller, folder) = controller("echo error: Invalid job id >&2; exit 1", QUICK);
        assert_eq!(settled(&mut controller, 1), Answer::Unknown);
        assert_eq!(calls(&folder), 1);
    }

    #[test]
    fn ends_a_hung_call_and_tries_again() {
        let script = format!("mkdir $0.hung 2>/dev/null && exec sleep 600\n{RECORD}");
        let pace = Pace { deadline: Duration::from_secs(1), ..QUICK };
        let (mut controller, _folder) = controller(&script, pace);
        assert!(matches!(settled(&mut controller, 1), Answer::Known(_)));
    }

    #[test]
    fn paces_calls_after_a_burst() {
        let pace = Pace { interval: Duration::from_secs(3600), ..QUICK };
        let (mut controller, folder) = controller(RECORD, pace);
        for run in 0..=BURST {
            settled(&mut controller, run.into());
        }
        controller.ask(100, "7", "n1");
        thread::sleep(Duration::from_millis(200));
        assert_eq!(calls(&folder), BURST as usize + 1);
    }

    #[test]
    fn knows_nothing_without_scontrol_or_a_numeric_id() {
        let mut controller = Controller::with("/nonexistent/scontrol".into(), QUICK);
        assert_eq!(settled(&mut controller, 1), Answer::Unknown);
        assert_eq!(controller.ask(2, "--help", "n1"), Answer::Unknown);
    }
}
