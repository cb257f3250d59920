//! Every built-in column, and how its cell is read from a unit.

use super::{MemoryUnit, Style};
use crate::accounting::{Millis, SECOND, timestamp};
use crate::queries::{Allocation, Basis, Unit, clock_text};
use crate::text::cell::Cell;
use crate::text::cell::Measure::{Bytes, Count, Grams, KilowattHours, Money, Number, Percent};
use crate::text::format;
use crate::text::paint::Tint;

pub(super) struct Field {
    /// The first is its own, and the others are `sacct`'s and `cacct`'s.
    pub names: &'static str,
    pub title: &'static str,
    /// With its unit.
    pub key: &'static str,
    pub about: &'static str,
    /// The fields of the API's unit.
    pub needs: &'static str,
    pub cell: for<'a> fn(&'a Unit, &Style) -> Cell<'a>,
}

const HOST_ENERGY: &str = "total_cpu_energy_usage_kwh";
const GPU_ENERGY: &str = "total_gpu_energy_usage_kwh";

#[rustfmt::skip]
pub(super) static FIELDS: [Field; 52] = [
    Field { names: "cluster", title: "CLUSTER", key: "cluster", about: "The cluster's id",
        needs: "cluster_id", cell: |unit, _| Cell::text(&unit.cluster_id) },
    Field { names: "jobid job", title: "JOB", key: "job", about: "The id that users know, such as 10_3",
        needs: "display_id", cell: |unit, _| Cell::text(unit.shown_id()) },
    Field { names: "jobidraw uuid", title: "RAW ID", key: "uuid", about: "The scheduler's own id",
        needs: "uuid", cell: |unit, _| Cell::text(&unit.uuid) },
    Field { names: "name jobname", title: "NAME", key: "name", about: "The job's name",
        needs: "name", cell: |unit, _| Cell::text(&unit.name) },
    Field { names: "user", title: "USER", key: "user", about: "Its user",
        needs: "username", cell: |unit, _| Cell::text(&unit.username) },
    Field { names: "group", title: "GROUP", key: "group", about: "Its user's group",
        needs: "groupname", cell: |unit, _| Cell::text(&unit.groupname) },
    Field { names: "uid", title: "UID", key: "uid", about: "Its user's number",
        needs: "tags", cell: |unit, _| Cell::text(unit.tags.uid.map(|it| it.to_string()).unwrap_or_default()) },
    Field { names: "gid", title: "GID", key: "gid", about: "That group's number",
        needs: "tags", cell: |unit, _| Cell::text(unit.tags.gid.map(|it| it.to_string()).unwrap_or_default()) },
    Field { names: "project account", title: "PROJECT", key: "project", about: "Its project, or account",
        needs: "project", cell: |unit, _| Cell::text(&unit.project) },
    Field { names: "partition", title: "PARTITION", key: "partition", about: "Its partition, or queue",
        needs: "tags", cell: |unit, _| Cell::text(&unit.tags.partition) },
    Field { names: "qos", title: "QOS", key: "qos", about: "Its quality of service",
        needs: "tags", cell: |unit, _| Cell::text(&unit.tags.qos) },
    Field { names: "state", title: "STATE", key: "state", about: "Its state; in a table, RUNAWAY if no node holds a running job",
        needs: "state runaway", cell: |unit, _| Cell::text(unit.brief_state()).tinted(Tint::of_state(unit.brief_state())) },
    Field { names: "exitcode", title: "EXIT", key: "exit_code", about: "Its exit code and signal",
        needs: "tags", cell: |unit, _| Cell::text(&unit.tags.exit_code) },
    Field { names: "submit createdat", title: "SUBMIT", key: "submit", about: "When it was submitted",
        needs: "created_at_ts", cell: |unit, style| time(unit.created_at_ts, style) },
    Field { names: "start startedat", title: "START", key: "start", about: "When it started",
        needs: "started_at_ts", cell: |unit, style| time(Some(unit.started_at_ts), style) },
    Field { names: "end endedat", title: "END", key: "end", about: "When it ended",
        needs: "ended_at_ts", cell: |unit, style| time(unit.ended_at_ts, style) },
    Field { names: "elapsed", title: "ELAPSED", key: "elapsed", about: "How long it ran, without suspensions",
        needs: "elapsed", cell: |unit, _| Cell::text(&unit.elapsed) },
    Field { names: "elapsedraw", title: "SECONDS", key: "elapsed_seconds", about: "The same in seconds",
        needs: "total_time_seconds", cell: |unit, _| Cell::figure(unit.metric("total_time_seconds", "walltime"), Count) },
    Field { names: "nodelist", title: "NODELIST", key: "nodelist", about: "Its nodes",
        needs: "tags", cell: |unit, _| Cell::text(&unit.tags.nodelist) },
    Field { names: "workdir", title: "WORKDIR", key: "workdir", about: "Its folder",
        needs: "tags", cell: |unit, _| Cell::text(&unit.tags.workdir) },
    Field { names: "nnodes allocnodes nodes", title: "NODES", key: "nodes", about: "Nodes held",
        needs: "allocation", cell: |unit, _| Cell::figure(f64::from(unit.allocation.nodes), Count) },
    Field { names: "ncpus alloccpus cpus", title: "CPUS", key: "cpus", about: "CPUs held",
        needs: "allocation", cell: |unit, _| Cell::figure(f64::from(unit.allocation.cpus), Count) },
    Field { names: "gpus", title: "GPUS", key: "gpus", about: "GPUs held",
        needs: "allocation", cell: |unit, _| Cell::figure(f64::from(unit.allocation.gpus), Count) },
    Field { names: "reqmem", title: "MEMORY", key: "memory_bytes", about: "Memory held, on all nodes",
        needs: "allocation", cell: |unit, style| memory(Some(unit.allocation.mem).filter(|&it| it > 0), style) },
    Field { names: "alloctres", title: "TRES", key: "tres", about: "All that it held, as Slurm writes it",
        needs: "allocation", cell: |unit, style| Cell::text(tres(&unit.allocation, style)) },
    Field { names: "maxrss peakmem", title: "PEAK", key: "peak_memory_bytes", about: "The most memory in use on one node",
        needs: "peak_memory_bytes", cell: |unit, style| memory(unit.peak_memory_bytes, style) },
    Field { names: "cpuhours", title: "CPU HOURS", key: "cpu_hours", about: "CPUs held, times hours",
        needs: "total_time_seconds", cell: |unit, _| hours(unit, "alloc_cputime") },
    Field { names: "cputime", title: "CPU TIME", key: "cpu_time", about: "The same as a time",
        needs: "total_time_seconds", cell: |unit, _| clock(cpu_seconds(unit)) },
    Field { names: "cputimeraw", title: "CPU SECONDS", key: "cpu_seconds", about: "The same in seconds",
        needs: "total_time_seconds", cell: |unit, _| Cell::figure(cpu_seconds(unit), Count) },
    Field { names: "totalcpu", title: "BUSY TIME", key: "busy_cpu_time", about: "The part of that in which they were busy",
        needs: "total_time_seconds avg_cpu_usage", cell: |unit, _| clock(busy_cpu_seconds(unit)) },
    Field { names: "gpuhours", title: "GPU HOURS", key: "gpu_hours", about: "GPUs held, times hours",
        needs: "total_time_seconds", cell: |unit, _| hours(unit, "alloc_gputime") },
    Field { names: "cpu cpuusage", title: "CPU", key: "cpu_percent", about: "Mean use of the CPUs held",
        needs: "avg_cpu_usage", cell: |unit, _| usage(unit, "avg_cpu_usage") },
    Field { names: "mem cpumemoryusage", title: "MEM", key: "memory_percent", about: "Mean use of the memory held",
        needs: "avg_cpu_mem_usage", cell: |unit, _| usage(unit, "avg_cpu_mem_usage") },
    Field { names: "gpu gpuusage", title: "GPU", key: "gpu_percent", about: "Mean use of the GPUs held",
        needs: "avg_gpu_usage", cell: |unit, _| usage(unit, "avg_gpu_usage") },
    Field { names: "gpumem gpumemoryusage", title: "GPU MEM", key: "gpu_memory_percent", about: "Mean use of their memory, if the site queries it",
        needs: "avg_gpu_mem_usage", cell: |unit, _| usage(unit, "avg_gpu_mem_usage") },
    Field { names: "energy consumedenergy", title: "ENERGY", key: "energy_kwh", about: "Of host and GPUs, with PUE",
        needs: "total_cpu_energy_usage_kwh total_gpu_energy_usage_kwh", cell: |unit, _| Cell::figure(unit.energy_kwh(), KilowattHours) },
    Field { names: "joules consumedenergyraw", title: "JOULES", key: "energy_joules", about: "The same in joules",
        needs: "total_cpu_energy_usage_kwh total_gpu_energy_usage_kwh", cell: |unit, _| Cell::figure(unit.energy_kwh().map(|it| (it * 3.6e6).round()), Count) },
    Field { names: "hostenergy", title: "HOST ENERGY", key: "host_energy_kwh", about: "The host's part",
        needs: HOST_ENERGY, cell: |unit, _| Cell::figure(unit.metric(HOST_ENERGY, "total"), KilowattHours) },
    Field { names: "gpuenergy", title: "GPU ENERGY", key: "gpu_energy_kwh", about: "The GPUs' part",
        needs: GPU_ENERGY, cell: |unit, _| Cell::figure(unit.metric(GPU_ENERGY, "total"), KilowattHours) },
    Field { names: "co2e emissions", title: "CO2e", key: "emissions_gms", about: "Emissions of that energy",
        needs: "emissions_gms", cell: |unit, _| Cell::figure(unit.emissions_gms, Grams) },
    Field { names: "hostemissions", title: "HOST CO2e", key: "host_emissions_gms", about: "The host's part",
        needs: "total_cpu_emissions_gms emissions_provider", cell: |unit, _| emissions(unit, "total_cpu_emissions_gms") },
    Field { names: "gpuemissions", title: "GPU CO2e", key: "gpu_emissions_gms", about: "The GPUs' part",
        needs: "total_gpu_emissions_gms emissions_provider", cell: |unit, _| emissions(unit, "total_gpu_emissions_gms") },
    Field { names: "embodied", title: "EMBODIED", key: "embodied_gms", about: "Its share of making the nodes",
        needs: "embodied_gms", cell: |unit, _| Cell::figure(unit.footprint.embodied_gms, Grams) },
    Field { names: "intensity", title: "g/kWh", key: "gms_per_kwh", about: "The grid's mean carbon intensity",
        needs: "mean_intensity_gms_per_kwh", cell: |unit, _| Cell::figure(unit.footprint.mean_intensity_gms_per_kwh, Number) },
    Field { names: "cost electricity", title: "COST", key: "electricity_cost", about: "What the energy cost",
        needs: "total_cost currency", cell: |unit, _| money(unit, "electricity") },
    Field { names: "charge tariff", title: "CHARGE", key: "tariff_cost", about: "What the tariff charges, without electricity",
        needs: "total_cost currency", cell: |unit, _| money(unit, "tariff") },
    Field { names: "currency", title: "CURRENCY", key: "currency", about: "Of both",
        needs: "currency", cell: |unit, _| Cell::text(unit.currency_code()) },
    Field { names: "coverage", title: "COVERAGE", key: "coverage_percent", about: "The share of its time on all nodes that has energy",
        needs: "coverage", cell: |unit, _| Cell::figure(format::coverage_percent(unit.coverage), Percent).tinted(doubt(unit.coverage < 1.0)) },
    Field { names: "source", title: "SOURCE", key: "source", about: "Where the energy is from; `so far` until it is settled",
        needs: "source basis settled", cell: |unit, _| Cell::text(source(unit)).tinted(doubt(unit.basis != Some(Basis::Measured))) },
    Field { names: "settled", title: "SETTLED", key: "settled", about: "Whether the figures are final",
        needs: "settled", cell: |unit, _| Cell::text(if unit.settled { "yes" } else { "no" }) },
    Field { names: "timelimit", title: "TIME LIMIT", key: "time_limit", about: "How long it was allowed to run",
        needs: "time_limit_seconds", cell: |unit, _| clock(unit.time_limit_seconds.map(|it| it as f64)) },
    Field { names: "timelimitraw", title: "LIMIT MINUTES", key: "time_limit_minutes", about: "The same in minutes",
        needs: "time_limit_seconds", cell: |unit, _| Cell::figure(unit.time_limit_seconds.map(|it| it as f64 / 60.0), Count) },
];

/// Programs get the scheduler's word, which spares the server every run's figures.
#[rustfmt::skip]
pub(super) static PLAIN_STATE: Field = Field { names: "state", title: "STATE", key: "state", about: "",
    needs: "state", cell: |unit, _| Cell::text(unit.state.split(' ').next().unwrap_or_default()) };

fn time(time: Option<Millis>, style: &Style) -> Cell<'static> {
    Cell::text(
        time.map(|time| format!("{:.0}", style.zone.to_datetime(timestamp(time))))
            .unwrap_or_default(),
    )
}

fn hours(unit: &Unit, name: &str) -> Cell<'static> {
    Cell::figure(unit.metric("total_time_seconds", name).map(|seconds| seconds / 3600.0), Number)
}

fn cpu_seconds(unit: &Unit) -> Option<f64> {
    unit.metric("total_time_seconds", "alloc_cputime")
}

fn busy_cpu_seconds(unit: &Unit) -> Option<f64> {
    Some(cpu_seconds(unit)? * unit.metric("avg_cpu_usage", "global")? / 100.0)
}

fn clock(seconds: Option<f64>) -> Cell<'static> {
    Cell::text(
        seconds
            .map(|it| clock_text((it.round() as Millis).saturating_mul(SECOND)))
            .unwrap_or_default(),
    )
}

fn memory(bytes: Option<i64>, style: &Style) -> Cell<'static> {
    match style.memory_unit {
        Some(unit) => Cell::text(bytes.map(|bytes| in_unit(bytes, unit)).unwrap_or_default()),
        None => Cell::figure(bytes.map(|bytes| bytes as f64), Bytes),
    }
}

/// As Slurm writes it: `4G`, or `0.50G`.
fn in_unit(bytes: i64, unit: MemoryUnit) -> String {
    let size = bytes as f64 / 1024_f64.powi(unit as i32);
    let decimals = if size.fract() == 0.0 { 0 } else { 2 };
    format!("{size:.decimals$}{unit:?}")
}

fn tres(held: &Allocation, style: &Style) -> String {
    let count = |name, count: i64| (count > 0).then(|| format!("{name}={count}"));
    let memory = in_unit(held.mem >> 20 << 20, style.memory_unit.unwrap_or(MemoryUnit::M));
    let parts = [
        count("billing", held.billing),
        count("cpu", held.cpus.into()),
        count("gres/gpu", held.gpus.into()),
        (held.mem >> 20 > 0).then(|| format!("mem={memory}")),
        count("node", held.nodes.into()),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join(",")
}

fn usage(unit: &Unit, name: &str) -> Cell<'static> {
    Cell::figure(unit.metric(name, "global"), Percent)
}

fn emissions(unit: &Unit, name: &str) -> Cell<'static> {
    let provider = unit.footprint.emissions_provider.as_ref();
    Cell::figure(provider.and_then(|by| unit.metric(name, &format!("{by}_total"))), Grams)
}

fn money<'a>(unit: &'a Unit, name: &str) -> Cell<'a> {
    Cell::figure(unit.metric("total_cost", name), Money(unit.currency_code()))
}

fn doubt(is_doubtful: bool) -> Tint {
    if is_doubtful { Tint::Doubtful } else { Tint::Plain }
}

fn source(unit: &Unit) -> String {
    let text = match (unit.basis, unit.source.as_deref().unwrap_or_default()) {
        (None, _) => "no readings".to_owned(),
        (Some(Basis::Modelled), "model") => "modelled".to_owned(),
        (Some(Basis::Measured | Basis::Sampled | Basis::Imported), source)
        | (_, source @ "scheduler") => source.to_owned(),
        (Some(basis), source) => format!("{source} ({basis})"),
    };
    if unit.settled { text } else { text + ", so far" }
}
