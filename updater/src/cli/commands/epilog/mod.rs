//! `joulebook epilog`: gives Gridware's scheduler a job's figures, for `qacct`.
//!
//! An epilog that fails puts its job or its queue into an error state, so this one never does.

mod usage_file;

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Args, Parser};
use joulebook_exporter::local_socket::SocketFlag;
use joulebook_exporter::paths::Paths;
use joulebook_exporter::system;

use self::usage_file::UsageFile;
use crate::cli::output::say;
use crate::cli::{Arguments, Command};
use crate::client::ClientFlags;
use crate::queries::Unit;
use crate::queries::receipt::series_ids;

const DEADLINE: Duration = Duration::from_secs(2);
/// The last part of the deadline, in which no write is begun.
const TIME_TO_WRITE: Duration = Duration::from_millis(50);
const EXPORTERS_DEADLINE: Duration = Duration::from_millis(500);

/// The scheduler sets these, whatever a job asks for.
const SCHEDULERS_VARIABLES: [&str; 4] = ["SGE_JOB_SPOOL_DIR", "JOB_ID", "SGE_TASK_ID", "NHOSTS"];
/// For `munge`.
const PATH: &str = "/usr/local/bin:/usr/bin:/bin";

#[derive(Args)]
pub struct Flags {
    /// The job's cluster, where the server has several of Grid Engine's [default: client.yml's]
    #[arg(long, value_name = "ID")]
    cluster: Option<String>,
    /// Say why nothing was written, also where standard error is the job's
    #[arg(long)]
    verbose: bool,
    #[command(flatten)]
    socket: SocketFlag,
    #[command(flatten)]
    client: ClientFlags,
}

/// Whether the command line is an epilog's, even if it cannot be parsed.
pub fn is_called() -> bool {
    let commands = crate::cli::definition();
    let first = env::args_os().skip(1).find(|word| commands.find_subcommand(word).is_some());
    first.is_some_and(|word| word == "epilog")
}

/// Call it before any thread is started.
pub fn main() {
    let began = Instant::now();
    let is_verbose = io::stderr().is_terminal() || env::args_os().any(|word| word == "--verbose");
    if !is_verbose {
        std::panic::set_hook(Box::new(|_| ()));
    }
    let outcome = std::panic::catch_unwind(|| {
        forget_the_jobs_variables();
        within(DEADLINE, move || match Arguments::try_parse() {
            Ok(Arguments { command: Command::Epilog(flags), .. }) => run(flags, began),
            Err(help) if !help.use_stderr() => Ok(help.print()?),
            Err(error) => Err(error.into()),
            Ok(_) => Ok(()),
        })
    });
    if is_verbose && let Ok(Err(error)) = outcome {
        say(format_args!("nothing is written: {error:#}"));
    }
}

/// An epilog gets the job's variables. With those, a user could choose the server that is shown
/// root's credential, the authorities that are trusted, and the `munge` that is run.
#[allow(unsafe_code)]
fn forget_the_jobs_variables() {
    let kept = SCHEDULERS_VARIABLES.map(|name| Some((name, env::var_os(name)?)));
    // SAFETY: this is the only thread, and nothing holds a pointer into the environment.
    unsafe {
        nix::libc::clearenv();
        env::set_var("PATH", PATH);
        kept.into_iter().flatten().for_each(|(name, value)| env::set_var(name, value));
    }
}

fn run(flags: Flags, began: Instant) -> Result<()> {
    let unset = |name| format!("{name} is not set: this is an epilog of Gridware's scheduler");
    let spool =
        PathBuf::from(env::var_os("SGE_JOB_SPOOL_DIR").context(unset("SGE_JOB_SPOOL_DIR"))?);
    let number: u64 = numeric("JOB_ID").context(unset("JOB_ID"))?;
    // A parallel job's task has a folder inside the job's.
    let above = spool.parent().and_then(|above| above.file_name()?.to_str());
    ensure!(
        !above.is_some_and(|above| above.starts_with(&format!("{number}."))),
        "a parallel task is counted with its job"
    );
    let job = match numeric("SGE_TASK_ID") {
        Some(task) => format!("{number}.{task}"),
        None => number.to_string(),
    };
    let file = UsageFile::open(&spool)?;
    let unit = ask(flags, job, file.start())?;
    ensure!(began.elapsed() < DEADLINE - TIME_TO_WRITE, "the answer came too late");
    let figures = [
        ("energy_wh", unit.energy_kwh().map(|kwh| kwh * 1e3)),
        ("emissions_gms", unit.emissions_gms),
        ("electricity_cost", unit.metric("total_cost", "electricity")),
        ("coverage", Some(unit.coverage)),
        ("measured_coverage", Some(unit.measured_coverage)),
    ];
    file.append(figures.into_iter().filter_map(|(name, figure)| Some((name, figure?))))
}

/// `None` for `undefined` too, which is the task of a job that is no array.
fn numeric(variable: &str) -> Option<u64> {
    env::var(variable).ok()?.trim().parse().ok().filter(|&number| number > 0)
}

fn ask(flags: Flags, job: String, start: Option<i64>) -> Result<Unit> {
    let (socket, ids) = (flags.socket, series_ids(&job));
    let snapshot = within(EXPORTERS_DEADLINE, move || Ok(socket.snapshot(ids)?));
    // The exporter may have only an earlier try at the job.
    let snapshot = snapshot.ok().flatten().filter(|snapshot| Some(snapshot.until) >= start);
    let host = match &snapshot {
        Some(snapshot) => snapshot.node.hostname.clone(),
        None => system::hostname(&Paths::default()),
    };
    let client = flags.client.connect_to_server()?;
    let query = [
        ("uuid", Some(job)),
        ("host", Some(host)),
        ("cluster_id", flags.cluster.or(client.cluster().map(str::to_owned))),
        ("hosts", numeric("NHOSTS").map(|hosts| hosts.to_string())),
        ("started_at_ts", start.map(|start| start.to_string())),
        ("snapshot", snapshot.as_ref().map(serde_json::to_string).transpose()?),
    ];
    let query: Vec<_> =
        query.into_iter().filter_map(|(name, value)| Some((name, value?))).collect();
    client.get("/units/unlogged/admin", &query)?.pop().context("no node has counted for this job")
}

/// Gives up on `work` after `limit`, whatever it is waiting for. Its thread is left behind.
fn within<T: Send + 'static>(
    limit: Duration,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (sender, outcome) = mpsc::channel();
    thread::Builder::new().spawn(move || _ = sender.send(work()))?;
    outcome.recv_timeout(limit).map_err(|_| anyhow!("no answer within {limit:?}"))?
}
