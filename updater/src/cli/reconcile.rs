//! `joulebook reconcile`.

use std::io::{self, BufWriter, Write};

use anyhow::Result;
use jiff::Timestamp;

use super::format;
use super::period::PeriodFlags;
use super::table::Align::{Left, Right};
use super::table::Table;
use crate::access::Viewer;
use crate::accounting::{HOUR, Millis, SECOND, kilowatt_hours, timestamp};
use crate::config::ConfigFlags;
use crate::queries::{Balance, GroupBy, reconcile};
use crate::store::open_for_reading;

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    config: ConfigFlags,
    #[command(flatten)]
    period: PeriodFlags,
    /// What each row is
    #[arg(long, default_value = "cluster")]
    by: GroupBy,
    /// Print an array with an object for each row
    #[arg(long)]
    json: bool,
}

pub fn run(flags: &Flags) -> Result<()> {
    let config = flags.config.load()?;
    let zone = &config.data.time_zone;
    let period = flags.period.resolve(Timestamp::now(), zone)?;
    let db = open_for_reading(&config.data.path)?;
    let balances = reconcile(&db, &Viewer::FILE_READER, period, flags.by)?;
    let mut out = BufWriter::new(io::stdout().lock());
    if flags.json {
        serde_json::to_writer_pretty(&mut out, &balances).map_err(io::Error::from)?;
        writeln!(out)?;
    } else if let Some(first) = balances.first() {
        write_table(&mut out, &balances, flags.by)?;
        let [from, to] = [first.from_ts, first.to_ts]
            .map(|time| timestamp(time).to_zoned_datetime(zone.clone()).strftime("%F %R"));
        writeln!(out, "\nIT energy, without PUE, and node time, from {from} to {to}")?;
        for row in balances.iter().filter(|row| row.ambiguous != 0) {
            let place = format::harmless(row.hostname.as_ref().unwrap_or(&row.cluster_id));
            let energy = format::energy(kilowatt_hours(row.ambiguous));
            writeln!(out, "{place}: {energy} of the unreported energy fits more than one run")?;
        }
    } else {
        writeln!(out, "No node was read in this period.")?;
    }
    Ok(out.flush()?)
}

fn write_table(out: impl Write, balances: &[Balance], by: GroupBy) -> io::Result<()> {
    let mut columns = vec![("CLUSTER", Left)];
    columns.extend((by == GroupBy::Node).then_some(("NODE", Left)));
    let energies = ["METERED", "JOBS", "UNREPORTED", "IDLE", "SYSTEM", "CARRIED", "DIFFERENCE"];
    let times = ["MEASURED", "MODELLED", "UNMEASURED"];
    columns.extend(energies.into_iter().chain(times).map(|title| (title, Right)));
    let mut table = Table::new(out, &columns);
    for row in balances {
        // Each counter is rounded to a millijoule, so less than a joule is no difference.
        let difference = row.difference / 1000 * 1000;
        let energies =
            [row.metered, row.jobs, row.unreported, row.idle, row.system, row.carried, difference];
        let mut cells = vec![row.cluster_id.clone()];
        cells.extend(row.hostname.clone());
        cells.extend(energies.map(|energy| format::energy(kilowatt_hours(energy))));
        cells.extend([row.measured, row.modelled, row.unmeasured].map(node_time));
        table.row(cells)?;
    }
    table.finish()
}

fn node_time(time: Millis) -> String {
    if time < HOUR {
        format!("{} s", time / SECOND)
    } else {
        format!("{:.1} h", time as f64 / HOUR as f64)
    }
}
