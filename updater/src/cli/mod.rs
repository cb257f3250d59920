//! The command line. `docs/cli.md` describes it.
//!
//! `commands` has a module for each command, and `flags` and `output` what several of them share.

mod commands;
mod flags;
mod output;

use std::io;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use joulebook_common::logging::LogFlags;

use self::commands::*;

/// Tells each job on a cluster what it used, emitted and cost
#[derive(Parser)]
#[command(name = "joulebook", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    log: LogFlags,
}

#[derive(Subcommand)]
enum Command {
    /// List jobs with their energy, emissions and cost
    Jobs(Box<jobs::Flags>),
    /// Print one job's receipt, with its efficiency and advice
    Job(job::Flags),
    /// Sum what was used in a period, by project, user or day
    Usage(Box<usage::UsageFlags>),
    /// Rank users, projects or jobs by what they used or wasted
    Top(Box<usage::TopFlags>),
    /// Write each project's statement for a month
    Report(report::Flags),
    /// Write a new installation's configuration, certificates and credentials
    Init(init::Flags),
    /// Bring a site over from CEEMS
    #[command(subcommand)]
    Import(import::Command),
    /// Keep the job database up to date, and serve the API and metrics
    Serve(Box<serve::Flags>),
    /// Bring the job database up to date once
    Update(update::Flags),
    /// Validate the configuration and try each source
    Check(check::Flags),
    /// Print a link that signs you in to the server's pages
    Open(open::Flags),
    /// Set the meters' totals against jobs, idle and system
    Reconcile(reconcile::Flags),
    /// List, try and trace a site's own rules for its jobs
    #[command(subcommand)]
    Enhancer(enhancer::Command),
    /// Show the working behind a job's figures
    Explain(explain::Flags),
    /// Price and enhance stored jobs again, by the present configuration
    Recompute(recompute::Flags),
    /// Freeze a month's statement for each project
    Close(close::Flags),
    /// List closed statements, or print them again
    Statement(statement::Flags),
    /// Run a command as a job, and print its energy, emissions and cost
    Run(run::Flags),
    /// Add to a custom metric of the job that this runs in, such as images=1200
    Record(record::Flags),
    /// As Gridware's epilog, add a job's energy, emissions and cost to its accounting record
    Epilog(epilog::Flags),
    /// Print a shell's completions
    Completions(manual::CompletionFlags),
    /// Write both programs' man pages, completions and reference into a folder
    #[command(hide = true)]
    Manual(manual::ManualFlags),
}

pub fn definition() -> clap::Command {
    <Arguments as clap::CommandFactory>::command()
}

pub fn main() -> ExitCode {
    if epilog::is_called() {
        epilog::main();
        return ExitCode::SUCCESS;
    }
    let arguments = Arguments::parse();
    // The streams of `run` are its command's.
    if !matches!(arguments.command, Command::Run(_)) {
        arguments.log.start();
    }
    match run(arguments.command) {
        Ok(code) => code,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            output::say(format_args!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Import(command) => import::run(&command)?,
        Command::Init(flags) => init::run(&flags)?,
        Command::Serve(flags) => return serve::run(&flags),
        Command::Update(flags) => update::run(&flags)?,
        Command::Check(flags) => check::run(&flags)?,
        Command::Jobs(flags) => jobs::run(&flags)?,
        Command::Open(flags) => open::run(&flags)?,
        Command::Job(flags) => job::run(&flags)?,
        Command::Usage(flags) => usage::usage(&flags)?,
        Command::Top(flags) => usage::top(&flags)?,
        Command::Report(flags) => report::run(&flags)?,
        Command::Completions(flags) => manual::completions(&flags)?,
        Command::Manual(flags) => manual::write(&flags)?,
        Command::Reconcile(flags) => reconcile::run(&flags)?,
        Command::Enhancer(command) => enhancer::run(&command)?,
        Command::Explain(flags) => explain::run(&flags)?,
        Command::Recompute(flags) => recompute::run(&flags)?,
        Command::Close(flags) => close::run(&flags)?,
        Command::Statement(flags) => statement::run(&flags)?,
        Command::Epilog(_) => epilog::main(),
        Command::Record(flags) => record::run(&flags)?,
        Command::Run(flags) => return Ok(run::run(&flags)),
    }
    Ok(ExitCode::SUCCESS)
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe)
}
