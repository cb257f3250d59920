//! `joulebook jobs --ts`.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::json;

use super::listing::Listing;
use crate::accounting::{seconds, timestamp};
use crate::cli::flags::choice::named;
use crate::cli::output::files;
use crate::cli::output::{OutputFlags, write_json};
use crate::queries::receipt::NodeSample;
use crate::text::cell::{Cell, Heading, Measure};
use crate::text::format::{self, harmless, several};

const COLUMNS: [&str; 8] = [
    "time",
    "timestamp",
    "seconds",
    "host_watts",
    "gpu_watts",
    "busy_cpus",
    "memory_bytes",
    "busy_gpus",
];

/// Writes a file for each node of each run, and one that lists them.
pub fn write(listing: &Listing, folder: &Path) -> Result<()> {
    let (mut runs, mut described) = (Vec::new(), Vec::new());
    listing.each(["cluster_id", "display_id", "name", "started_at_ts"], |unit| {
        runs.push(unit);
        Ok(())
    })?;
    for unit in &runs {
        let parameters = [named("uuid", [&unit.uuid]), named("cluster_id", [&unit.cluster_id])];
        let mut samples: Vec<NodeSample> =
            listing.client.get("/units/series", &parameters.concat())?;
        samples.retain(|sample| sample.started_at_ts == unit.started_at_ts);
        let start = timestamp(unit.started_at_ts).strftime("%Y%m%dT%H%M%SZ").to_string();
        let id = unit.shown_id();
        for node in samples.chunk_by(|a, b| a.hostname == b.hostname) {
            let hostname = &node[0].hostname;
            let name = files::name(&[&unit.cluster_id, id, &start, hostname], "csv");
            files::write(folder, &name, |out| write_node(out, node, listing))?;
            described.push(json!({
                "file": name, "cluster_id": unit.cluster_id, "uuid": unit.uuid, "job": id,
                "name": unit.name, "started_at_ts": unit.started_at_ts, "hostname": hostname,
                "rows": node.len(),
            }));
        }
    }
    ensure!(!described.is_empty(), "no node has readings of such a job that you may see");
    files::write(folder, "metadata.json", |out| write_json(out, &described))?;
    let (count, folder) = (several(described.len() as u64, "file"), folder.display().to_string());
    _ = writeln!(
        io::stderr(),
        "Wrote {count} of time series and metadata.json to {}",
        harmless(&folder)
    );
    Ok(())
}

/// A row's time is the end of the stretch that its means are of.
fn write_node(out: &mut dyn Write, samples: &[NodeSample], listing: &Listing) -> Result<()> {
    let mut sheet = OutputFlags::csv().sheet(out, &COLUMNS.map(|key| Heading::name(key, key)))?;
    for sample in samples {
        let mut cells =
            vec![Cell::text(format::time(sample.end_ts, listing.client.zone(), "%FT%T%:z"))];
        let figures = [
            Some(seconds(sample.end_ts)),
            Some(seconds(sample.end_ts - sample.start_ts)),
            sample.host_watts,
            sample.gpu_watts,
            sample.busy_cpus,
            sample.memory_bytes,
            sample.busy_gpus,
        ];
        let rounded = |value: Option<f64>| value.map(|value| (value * 1e3).round() / 1e3);
        cells.extend(figures.map(|value| Cell::figure(rounded(value), Measure::Number)));
        sheet.row(&cells)?;
    }
    Ok(sheet.finish()?)
}
