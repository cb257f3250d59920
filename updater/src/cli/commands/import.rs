//! `joulebook import`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use jiff::Timestamp;

use crate::cli::output::with_progress;
use crate::config::ConfigFlags;
use crate::import::rules::Findings;
use crate::import::{self, Comparison, Outcome, Totals};
use crate::text::format;
use crate::text::table::{Align, Table};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Bring over the history in CEEMS's database, and compare the totals
    Ceems(Flags),
    /// Print the `sites` section that has the PUE and country of CEEMS's recording rules
    CeemsRules {
        /// The rule files, or their folder
        #[arg(required = true)]
        paths: Vec<PathBuf>,
    },
}

#[derive(clap::Args)]
pub struct Flags {
    /// ceems.db, or a backup of it. It is only read
    database: PathBuf,
    #[command(flatten)]
    config: ConfigFlags,
    /// Only this cluster of CEEMS's, into ours of the same id or into NEW. May be repeated
    #[arg(long, value_name = "OLD[=NEW]")]
    cluster: Vec<String>,
    /// Print the comparison as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(command: &Command) -> Result<()> {
    match command {
        Command::Ceems(flags) => database(flags),
        Command::CeemsRules { paths } => {
            Ok(write!(io::stdout(), "\n{}", Findings::read(paths)?.sites())?)
        }
    }
}

fn database(flags: &Flags) -> Result<()> {
    let config = flags.config.load()?;
    let pair = |text: &String| {
        let (old, new) = text.split_once('=').unwrap_or((text, text));
        (old.to_owned(), new.to_owned())
    };
    let chosen: Vec<_> = flags.cluster.iter().map(pair).collect();
    let now = Timestamp::now().as_millisecond();
    let outcomes =
        with_progress(|watcher| import::import(&config, &flags.database, &chosen, now, watcher))?;
    let mut out = io::stdout().lock();
    if flags.json {
        writeln!(out, "{}", serde_json::to_string_pretty(&outcomes)?)?;
    } else {
        outcomes.iter().try_for_each(|outcome| print(outcome, &mut out))?;
    }
    for Outcome { cluster_id, imported, unreadable, .. } in &outcomes {
        ensure!(
            *unreadable == 0,
            "{unreadable} units of {cluster_id} could not be read; the others are in"
        );
        ensure!(imported.agrees(), "the totals of {cluster_id} differ from CEEMS's");
    }
    Ok(())
}

fn print(outcome: &Outcome, out: &mut impl Write) -> io::Result<()> {
    let title = format!("CLUSTER {}", outcome.cluster_id);
    let columns = [
        (&*title, Align::Left),
        ("", Align::Left),
        ("CEEMS", Align::Right),
        ("JOULEBOOK", Align::Right),
    ];
    let mut table = Table::new(&mut *out, &columns);
    let left_out = |totals: &Totals| Comparison { ceems: totals.clone(), ..Comparison::default() };
    for (mut part, Comparison { ceems, joulebook }) in [
        ("imported", outcome.imported.clone()),
        ("also measured by joulebook", outcome.overlapping.clone()),
        ("deleted by CEEMS: daily sums", outcome.deleted.clone()),
        ("the same, on days that the books have", left_out(&outcome.deleted_and_left_out)),
        ("older than the books keep", left_out(&outcome.expired)),
    ] {
        if ceems == Totals::default() && part != "imported" {
            continue;
        }
        let mut row = |what: &str, show: &dyn Fn(&Totals) -> String| {
            table.row([std::mem::take(&mut part), what, &show(&ceems), &show(&joulebook)])
        };
        row("runs", &|totals| format::count(totals.runs))?;
        row("energy, kWh", &|totals| format!("{:.3}", totals.energy_kwh))?;
        for name in ceems.emissions_gms.keys() {
            let kilograms = |totals: &Totals| {
                format::or_unknown(totals.emissions_gms.get(name), |grams| {
                    format!("{:.3}", grams / 1e3)
                })
            };
            row(&format!("{name}, kg"), &kilograms)?;
        }
    }
    table.finish()?;
    if outcome.never_started > 0 {
        writeln!(out, "{} units never started, and are no runs.", outcome.never_started)?;
    }
    let verdict = if outcome.imported.agrees() { "agree" } else { "DIFFER" };
    writeln!(out, "The imported runs' totals {verdict}.\n")
}
