//! `joulebook run`: a command as a job of the `local` manager.

mod child;
mod meter;
mod rates;
mod receipt;
mod tally;

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use clap::Args;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use joulebook_common::manager::Manager;
use joulebook_common::source::Component;
use joulebook_exporter::local_socket::SocketFlag;
use joulebook_exporter::node::Receipt;
use joulebook_exporter::paths::Paths;
use joulebook_exporter::system;

use self::child::Supervisor;
use self::meter::Meter;
use self::tally::Tally;
pub(super) use self::tally::tell_runner;
use crate::accounting::Window;
use crate::cli::output::say;
use crate::config::{Cluster, Config, ConfigFlags, DEFAULT_FILE, Site};
use crate::pricing::{Country, Fixed, Provider};
use crate::sources::local::{self, End, Energy, Record};

/// The exit statuses of `env`, `nice` and `timeout` for failures of their own.
const OWN_FAILURE: u8 = 125;
const CANNOT_EXECUTE: u8 = 126;
const NOT_FOUND: u8 = 127;

#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    config: ConfigFlags,
    /// The country whose carbon intensity the receipt uses, in place of the configured one
    #[arg(long, env = "JOULEBOOK_COUNTRY")]
    country: Option<Country>,
    /// The price of a kWh that the receipt uses, in place of the configured one
    #[arg(long, env = "JOULEBOOK_PRICE", value_parser = price, allow_negative_numbers = true)]
    price: Option<f64>,
    #[command(flatten)]
    socket: SocketFlag,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(flags: &Flags) -> ExitCode {
    supervise(flags).unwrap_or_else(|error| {
        say(format_args!("{error:#}"));
        ExitCode::from(OWN_FAILURE)
    })
}

fn supervise(flags: &Flags) -> Result<ExitCode> {
    let config = load(&flags.config)?;
    let cluster = config
        .iter()
        .flat_map(|config| &config.clusters)
        .find(|cluster| cluster.manager_name == Manager::Local.name());
    let supervisor = Supervisor::new()?;
    let mut meter = Meter::begin(&flags.socket);

    let (program, began) = (Path::new(&flags.command[0]), Instant::now());
    let mut record = Record {
        id: meter.job_id(),
        // Arguments can hold secrets, so only the program is named.
        name: program.file_name().unwrap_or_default().to_string_lossy().into(),
        workdir: std::env::current_dir().unwrap_or_default().to_string_lossy().into(),
        host: system::hostname(&Paths::default()),
        start: Timestamp::now(),
        cpus: std::thread::available_parallelism().map_or(1, |cpus| cpus.get() as u32),
        end: None,
    };
    let mut log = Log::new(cluster, meter.is_a_job_of_its_own());
    log.append(&record);
    let mut tally = Tally::listen(meter.is_a_job_of_its_own());
    let ending = supervisor.run(&flags.command, || {
        tally.serve();
        meter.attend()
    });
    let (time, elapsed) = (Timestamp::now(), began.elapsed());
    let custom = tally.finish();
    let receipt = meter.end(child::peak_memory());

    let exit = match &ending {
        Ok(exit) => *exit,
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            local::Exit::Code(NOT_FOUND.into())
        }
        Err(_) => local::Exit::Code(CANNOT_EXECUTE.into()),
    };
    let energy = receipt.as_ref().ok().and_then(own_figure);
    record.end = Some(End { time, exit, energy, custom });
    log.append(&record);
    match (ending, receipt) {
        (Err(error), _) => say(format_args!("cannot run {}: {error}", program.display())),
        (_, Err(error)) => say(format_args!("{error:#}")),
        (_, Ok(receipt)) => {
            let site = site(flags, config.as_ref(), cluster);
            let life = Window { start: record.start.as_millisecond(), end: time.as_millisecond() };
            let rates = rates::of_run(&site, config.as_ref(), life);
            say(receipt::text(&record, exit, elapsed, &receipt, &rates));
        }
    }
    Ok(child::pass_on(exit))
}

/// A file that was asked for must load. The default one need not exist, nor be for this user.
fn load(flags: &ConfigFlags) -> Result<Option<Config>> {
    if flags.file != Path::new(DEFAULT_FILE) {
        return flags.load().map(Some);
    }
    let readable = std::fs::File::open(&flags.file).is_ok();
    Ok(readable
        .then(|| flags.load().inspect_err(|error| say(format_args!("{error:#}"))).ok())
        .flatten())
}

fn site(flags: &Flags, config: Option<&Config>, cluster: Option<&Cluster>) -> Site {
    let configured = cluster.map(|cluster| &cluster.site).or_else(|| match &config?.sites[..] {
        [only] => Some(only),
        _ => None,
    });
    let mut site =
        configured.map_or_else(|| Site::unconfigured(TimeZone::UTC), |site| Site::clone(site));
    if let Some(country) = flags.country {
        site.country = country;
        site.carbon = Fixed::owid(country).into_iter().map(|owid| Arc::new(owid) as _).collect();
    }
    if let Some(price) = flags.price {
        site.price = vec![(Arc::new(Fixed::new(price.into())) as Arc<dyn Provider>).into()];
    }
    site
}

/// The figure that stands in for readings that never reach the updater. It has one source, so any
/// estimate among them labels the whole.
fn own_figure(receipt: &Receipt) -> Option<Energy> {
    let host = receipt.spent.iter().filter(|spent| spent.source.component() == Component::Host);
    let source = host.max_by_key(|spent| (spent.source.is_estimate(), spent.energy))?.source;
    Some(Energy { joules: receipt.spent.iter().map(|spent| spent.energy.joules()).sum(), source })
}

/// The `local` manager's log. Failing to write it never stops the command.
struct Log {
    path: Option<PathBuf>,
    /// Without a cluster nobody may be reading it, so a failure is not worth a message.
    expected: bool,
}

impl Log {
    fn new(cluster: Option<&Cluster>, wanted: bool) -> Self {
        Self { path: local::path_of(cluster).ok().filter(|_| wanted), expected: cluster.is_some() }
    }

    fn append(&mut self, record: &Record) {
        if let Some(Err(error)) = self.path.as_ref().map(|path| local::append(path, record))
            && std::mem::take(&mut self.expected)
        {
            say(format_args!("{error:#}"));
        }
    }
}

fn price(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|price: &f64| price.is_finite())
        .ok_or("expected a number, such as 0.25")
}
