//! The columns of `joulebook jobs`.

use std::io::Write;

use anyhow::{Context, Result};
use jiff::tz::TimeZone;
use joulebook_common::yaml::nearest;

use super::Flags;
use crate::accounting::{Millis, SECOND, timestamp};
use crate::cli::output::Measure::{Bytes, Count, Grams, KilowattHours, Money, Number, Percent};
use crate::cli::output::per::PerColumn;
use crate::cli::output::{Cell, Heading};
use crate::queries::{Allocation, Basis, Column, Per, Unit, clock_text};
use crate::text::paint::Tint;
use crate::text::table::{Align, Table};

const FOR_PEOPLE: &str =
    "cluster jobid name%24 user project state elapsed cpu mem gpu energy co2e cost coverage source";
const FOR_PROGRAMS: &str = "cluster jobid name user project partition state start end elapsedraw \
    nnodes ncpus gpus cpu mem gpu energy co2e cost charge currency coverage source";
const BRIEF: &str = "jobid state exitcode energy";

struct Field {
    /// The first is its own, and the others are `sacct`'s and `cacct`'s.
    names: &'static str,
    title: &'static str,
    /// With its unit.
    key: &'static str,
    about: &'static str,
    /// The fields of the API's unit.
    needs: &'static str,
    cell: for<'a> fn(&'a Unit, &TimeZone) -> Cell<'a>,
}

const PER_NEEDS: &str = "custom total_cpu_energy_usage_kwh total_gpu_energy_usage_kwh emissions_gms total_cost currency";
const HOST_ENERGY: &str = "total_cpu_energy_usage_kwh";
const GPU_ENERGY: &str = "total_gpu_energy_usage_kwh";

#[rustfmt::skip]
static FIELDS: [Field; 50] = [
    Field { names: "cluster", title: "CLUSTER", key: "cluster", about: "The cluster's id",
        needs: "cluster_id", cell: |unit, _| Cell::text(&unit.cluster_id) },
    Field { names: "jobid job", title: "JOB", key: "job", about: "The id that users know, such as 10_3",
        needs: "display_id", cell: |unit, _| Cell::text(unit.display_id.as_ref().unwrap_or(&unit.uuid)) },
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
        needs: "created_at_ts", cell: |unit, zone| time(unit.created_at_ts, zone) },
    Field { names: "start startedat", title: "START", key: "start", about: "When it started",
        needs: "started_at_ts", cell: |unit, zone| time(Some(unit.started_at_ts), zone) },
    Field { names: "end endedat", title: "END", key: "end", about: "When it ended",
        needs: "ended_at_ts", cell: |unit, zone| time(unit.ended_at_ts, zone) },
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
        needs: "allocation", cell: |unit, _| Cell::figure(Some(unit.allocation.mem as f64).filter(|&it| it > 0.0), Bytes) },
    Field { names: "alloctres", title: "TRES", key: "tres", about: "All that it held, as Slurm writes it",
        needs: "allocation", cell: |unit, _| Cell::text(tres(&unit.allocation)) },
    Field { names: "maxrss peakmem", title: "PEAK", key: "peak_memory_bytes", about: "The most memory in use on one node",
        needs: "peak_memory_bytes", cell: |unit, _| Cell::figure(unit.peak_memory_bytes.map(|it| it as f64), Bytes) },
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
        needs: "currency", cell: |unit, _| Cell::text(unit.currency.as_deref().unwrap_or_default()) },
    // Anything short of the whole must not print as 100%.
    Field { names: "coverage", title: "COVERAGE", key: "coverage_percent", about: "The share of its time on all nodes that has energy",
        needs: "coverage", cell: |unit, _| Cell::figure((100.0 * unit.coverage).floor(), Percent).tinted(doubt(unit.coverage < 1.0)) },
    Field { names: "source", title: "SOURCE", key: "source", about: "Where the energy is from; `so far` until it is settled",
        needs: "source basis settled", cell: |unit, _| Cell::text(source(unit)).tinted(doubt(unit.basis != Some(Basis::Measured))) },
    Field { names: "settled", title: "SETTLED", key: "settled", about: "Whether the figures are final",
        needs: "settled", cell: |unit, _| Cell::text(if unit.settled { "yes" } else { "no" }) },
];

/// Programs get the scheduler's word, which spares the server every run's figures.
#[rustfmt::skip]
static PLAIN_STATE: Field = Field { names: "state", title: "STATE", key: "state", about: "",
    needs: "state", cell: |unit, _| Cell::text(unit.state.split(' ').next().unwrap_or_default()) };

/// A column of the output.
pub struct Chosen {
    kind: Kind,
    /// Where its text is cut.
    letters: Option<usize>,
    /// Whether nobody asked for it by name.
    is_usual: bool,
}

enum Kind {
    Field(&'static Field),
    Custom(Column),
    /// With the metric's name.
    Per(PerColumn, String),
}

impl Chosen {
    pub fn all(flags: &Flags) -> Result<Vec<Self>> {
        let named = flags.columns.iter().flat_map(|names| names.split_whitespace());
        let is_all = |name: &&str| name.eq_ignore_ascii_case("all");
        let is_long = flags.long || named.clone().any(|name| is_all(&name));
        let named = named.filter(|name| !is_all(name));
        let usual: Vec<&str> = match named.clone().next() {
            _ if is_long => FIELDS.iter().filter_map(|it| it.names.split(' ').next()).collect(),
            Some(first) if !first.starts_with('+') => Vec::new(),
            _ if flags.brief => BRIEF.split(' ').collect(),
            _ if flags.output.is_for_programs() => FOR_PROGRAMS.split(' ').collect(),
            _ => FOR_PEOPLE.split(' ').collect(),
        };
        let usual = usual.into_iter().map(|name| Self::read(name, !is_long, flags));
        let named = named.map(|name| Self::read(name.trim_start_matches('+'), false, flags));
        let per = PerColumn::all(flags.output.is_for_programs()).into_iter().filter_map(|column| {
            Some(Ok(Self {
                kind: Kind::Per(column, flags.per.clone()?),
                letters: None,
                is_usual: false,
            }))
        });
        usual.chain(named).chain(per).collect()
    }

    /// `NAME` or `NAME%WIDTH`.
    fn read(text: &str, is_usual: bool, flags: &Flags) -> Result<Self> {
        let (name, width) =
            text.split_once('%').map_or((text, None), |(name, it)| (name, Some(it)));
        let letters = width.map(|width| width.trim_start_matches('-').parse()).transpose();
        let letters =
            letters.with_context(|| format!("--format has {text:?}: expected NAME%WIDTH"))?;
        let (plain, names) = (name.to_ascii_lowercase(), |it: &'static Field| it.names.split(' '));
        let known = FIELDS.iter().find(|it| it.key == plain || names(it).any(|name| name == plain));
        let is_plain = |field: &Field| field.key == "state" && flags.output.is_for_programs();
        let known = known.map(|field| if is_plain(field) { &PLAIN_STATE } else { field });
        let kind = known.map(Kind::Field).or_else(|| name.parse().ok().map(Kind::Custom));
        let kind = kind.with_context(|| {
            let nearest = nearest(&plain, FIELDS.iter().flat_map(names)).unwrap_or_default();
            format!(
                "there is no column {name:?}; the nearest is {nearest}, and --helpformat lists all"
            )
        })?;
        Ok(Self { kind, letters: letters.filter(|&letters| letters > 0), is_usual })
    }

    pub fn needs(&self) -> impl Iterator<Item = &'static str> {
        match self.kind {
            Kind::Field(field) => field.needs.split(' '),
            Kind::Custom(_) => "custom".split(' '),
            Kind::Per(..) => PER_NEEDS.split(' '),
        }
    }

    pub fn heading(&self, is_own_only: bool) -> Heading {
        let field = match &self.kind {
            Kind::Field(field) => field,
            Kind::Custom(column) => return Heading::name(&column.name, &column.name),
            Kind::Per(column, metric) => return column.heading(metric),
        };
        let is_figure = (field.cell)(&Unit::default(), &TimeZone::UTC).is_figure();
        let is_telling = field.key != "cluster" && !(field.key == "user" && is_own_only);
        Heading {
            align: if is_figure || field.key == "elapsed" { Align::Right } else { Align::Left },
            is_optional: self.is_usual && !is_telling,
            ..Heading::name(field.title, field.key)
        }
    }

    pub fn cell<'a>(&self, unit: &'a Unit, zone: &TimeZone) -> Cell<'a> {
        let cell = match &self.kind {
            Kind::Field(field) => (field.cell)(unit, zone),
            Kind::Per(column, metric) => {
                let amount = Per::amount(&unit.enhancement.custom, metric);
                column.cell(amount, Per::of(unit, metric), unit.currency.as_deref())
            }
            Kind::Custom(column) => {
                let text = column.of(unit);
                // As a text, a negative number would get an apostrophe.
                match text.parse::<f64>() {
                    Ok(number) if number < 0.0 && number.is_finite() => {
                        Cell::figure(number, Number)
                    }
                    _ => Cell::text(text),
                }
            }
        };
        match self.letters {
            Some(letters) => cell.cut(letters),
            None => cell,
        }
    }
}

pub fn describe(mut out: impl Write) -> Result<()> {
    let titles = ["FIELD", "ALSO", "MEANING"].map(|title| (title, Align::Left));
    let mut table = Table::new(&mut out, &titles);
    for field in &FIELDS {
        let (name, others) = field.names.split_once(' ').unwrap_or((field.names, ""));
        table.row([name, others, field.about])?;
    }
    table.row(["Cust_NAME", "", "A column that one of the site's enhancers adds"])?;
    table.row(["custom.NAME", "", "A custom metric; --per NAME adds the figures for one of it"])?;
    table.finish()?;
    writeln!(out, "\nLetter case does not matter, and name%40 cuts a text at 40 letters.")?;
    Ok(out.flush()?)
}

fn time(time: Option<Millis>, zone: &TimeZone) -> Cell<'static> {
    Cell::text(
        time.map(|time| format!("{:.0}", zone.to_datetime(timestamp(time)))).unwrap_or_default(),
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
    Cell::text(seconds.map(|it| clock_text(it.round() as Millis * SECOND)).unwrap_or_default())
}

fn tres(held: &Allocation) -> String {
    let parts = [
        ("billing", held.billing, ""),
        ("cpu", held.cpus.into(), ""),
        ("gres/gpu", held.gpus.into(), ""),
        ("mem", held.mem >> 20, "M"),
        ("node", held.nodes.into(), ""),
    ];
    let parts = parts.into_iter().filter(|(_, count, _)| *count > 0);
    Vec::from_iter(parts.map(|(name, count, unit)| format!("{name}={count}{unit}"))).join(",")
}

fn usage(unit: &Unit, name: &str) -> Cell<'static> {
    Cell::figure(unit.metric(name, "global"), Percent)
}

fn emissions(unit: &Unit, name: &str) -> Cell<'static> {
    let provider = unit.footprint.emissions_provider.as_ref();
    Cell::figure(provider.and_then(|by| unit.metric(name, &format!("{by}_total"))), Grams)
}

fn money<'a>(unit: &'a Unit, name: &str) -> Cell<'a> {
    Cell::figure(
        unit.metric("total_cost", name),
        Money(unit.currency.as_deref().unwrap_or_default()),
    )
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
