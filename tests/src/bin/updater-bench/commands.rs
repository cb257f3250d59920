//! The command line, through a server's socket and without a server, while an update writes.
//! `JOBS` sets the size of the smaller month.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use joulebook_tests::api::ApiServer;
use joulebook_tests::binaries;
use joulebook_tests::process::Memory;
use joulebook_tests::updater::Updater;

use crate::{api, measure, month};

const TRIES: usize = 11;
const RECORDED: &str = "jobid,name,user,project,state,start";

struct Outcome {
    time: Duration,
    /// The command's and the server's.
    cpu: Duration,
    lines: u32,
    peak_mib: f64,
}

pub fn run() -> Result<()> {
    let jobs: u32 = std::env::var("JOBS").map_or(Ok(100_000), |jobs| jobs.parse())?;
    for (jobs, with_exports) in [(jobs, false), (10 * jobs, true)] {
        let updater = Updater::with_config(&month::server_config());
        month::fill(&updater, jobs, 30)?;
        month::while_updating(&updater.database(), || time(&updater, jobs, with_exports))?;
    }
    Ok(())
}

fn time(updater: &Updater, jobs: u32, with_exports: bool) -> Result<()> {
    let socket = updater.config_file().with_file_name("bench.sock");
    let server = ApiServer::start(updater, &[&format!("--web.socket={}", socket.display())]);
    let finish = |command: &mut Command| finish(command, server.daemon.id());
    let command = |line: &str, is_served: bool| {
        let mut command = binaries::joulebook();
        command.args(line.split(' ')).args(["-S", "31d"]);
        match is_served {
            true => command.arg("--server").arg(&socket),
            false => command.arg("--config.file").arg(updater.config_file()),
        };
        command
    };
    println!("Commands, from start to exit, with {jobs} runs stored:");
    for (line, fewest_lines) in [("jobs -u user0 --limit 100", 100), ("usage --by project,user", 5)]
    {
        let tries = (0..TRIES).map(|_| finish(&mut command(line, true)));
        let mut tries = tries.collect::<Result<Vec<_>>>()?;
        ensure!(tries.iter().all(|it| it.lines >= fewest_lines), "`{line}` prints too little");
        tries.sort_by_key(|outcome| outcome.time);
        let cpu = tries.iter().map(|outcome| outcome.cpu).sum::<Duration>() / TRIES as u32;
        println!("  {line}: {:.2?}, {cpu:.1?} of CPU", tries[TRIES / 2].time);
    }
    if !with_exports {
        return Ok(());
    }
    let recorded = format!("jobs -a -n --csv -o {RECORDED}");
    for (line, sql) in [(&*recorded, api::RECORDS), ("jobs -a -n --csv", api::WITH_COUNTERS)] {
        let mut shell = Command::new("sqlite3");
        let dump = finish(shell.args(["-csv", "-readonly"]).arg(updater.database()).arg(sql))?;
        println!("  sqlite3: {:.2?}, {:.2?} of CPU", dump.time, dump.cpu);
        for (is_served, way) in [(true, "by the socket"), (false, "without a server")] {
            let Outcome { time, cpu, lines, peak_mib } = finish(&mut command(line, is_served))?;
            ensure!(lines >= jobs, "`{line}` prints {lines} rows");
            let ratio = cpu.div_duration_f64(dump.cpu);
            println!(
                "  {line}, {way}: {time:.2?}, {cpu:.2?} of CPU ({ratio:.1}x) and {peak_mib:.0} MiB at most"
            );
        }
    }
    Ok(())
}

fn finish(command: &mut Command, server: u32) -> Result<Outcome> {
    let cpu = || anyhow::Ok(measure::cpu_of_children()? + measure::cpu_of(server)?);
    let (began, before) = (Instant::now(), cpu()?);
    let mut child = command.stdout(Stdio::piped()).spawn()?;
    let mut out =
        BufReader::with_capacity(1 << 16, child.stdout.take().context("it has no output")?);
    let (mut lines, mut peak_mib) = (0, 0.0);
    while out.skip_until(b'\n')? > 0 {
        lines += 1;
        if lines % 10_000 == 0 {
            peak_mib = Memory::Peak.mib(child.id()).max(peak_mib);
        }
    }
    ensure!(child.wait()?.success(), "{command:?} failed");
    Ok(Outcome { time: began.elapsed(), cpu: cpu()? - before, lines, peak_mib })
}
