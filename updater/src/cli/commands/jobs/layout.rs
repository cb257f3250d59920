//! Which columns `joulebook jobs` prints, and a run's cells in them.

use std::io::Write;

use anyhow::{Context, Result};

use super::Flags;
use crate::api::columns::{JobColumn, Style};
use crate::cli::output::per::PerColumn;
use crate::queries::{Per, Unit};
use crate::text::cell::{Cell, Heading};
use crate::text::table::{Align, Table};

const FOR_PEOPLE: &str =
    "cluster jobid name%24 user project state elapsed cpu mem gpu energy co2e cost coverage source";
const FOR_PROGRAMS: &str = "cluster jobid name user project partition state start end elapsedraw \
    nnodes ncpus gpus cpu mem gpu energy co2e cost charge currency coverage source";
const BRIEF: &str = "jobid state exitcode energy";
const PER_NEEDS: &str = "custom total_cpu_energy_usage_kwh total_gpu_energy_usage_kwh emissions_gms total_cost currency";

pub struct Layout<'a> {
    columns: Vec<Chosen>,
    /// What `--per` adds, with the metric's name.
    per: Vec<(PerColumn, &'a str)>,
}

struct Chosen {
    column: JobColumn,
    /// Where its text is cut.
    letters: Option<usize>,
    /// Whether nobody asked for it by name.
    is_usual: bool,
}

impl<'a> Layout<'a> {
    pub fn of(flags: &'a Flags) -> Result<Self> {
        let is_for_programs = flags.output.is_for_programs();
        let named = flags.columns.iter().flat_map(|names| names.split_whitespace());
        let is_all = |name: &&str| name.eq_ignore_ascii_case("all");
        let is_long = flags.long || named.clone().any(|name| is_all(&name));
        let named = named.filter(|name| !is_all(name));
        let usual: Vec<&str> = match named.clone().next() {
            _ if is_long => JobColumn::all().map(|[name, ..]| name).collect(),
            Some(first) if !first.starts_with('+') => Vec::new(),
            _ if flags.brief => BRIEF.split(' ').collect(),
            _ if is_for_programs => FOR_PROGRAMS.split(' ').collect(),
            _ => FOR_PEOPLE.split(' ').collect(),
        };
        let usual = usual.into_iter().map(|name| Chosen::read(name, !is_long, is_for_programs));
        let named =
            named.map(|name| Chosen::read(name.trim_start_matches('+'), false, is_for_programs));
        let per = PerColumn::all(is_for_programs).into_iter();
        Ok(Self {
            columns: usual.chain(named).collect::<Result<_>>()?,
            per: per.filter_map(|column| Some((column, flags.per.as_deref()?))).collect(),
        })
    }

    /// The columns' keys, if the server is to write their CSV. It does not know those of `--per`,
    /// and is quicker to give the scheduler's record as it is.
    pub fn for_server(&self) -> Option<Vec<&str>> {
        let columns = self.columns.iter().map(|it| &it.column);
        let is_quicker = columns.clone().any(JobColumn::needs_figures);
        let is_possible = self.per.is_empty() && JobColumn::are_distinct(columns.clone());
        (is_quicker && is_possible).then(|| columns.map(JobColumn::key).collect())
    }

    /// The fields of the API's unit that it reads.
    pub fn needs(&self) -> impl Iterator<Item = &'static str> {
        let per = PER_NEEDS.split(' ').filter(|_| !self.per.is_empty());
        self.columns.iter().flat_map(|it| it.column.needs()).chain(per)
    }

    pub fn headings(&self, style: &Style, is_own_only: bool) -> Vec<Heading> {
        let heading = |Chosen { column, is_usual, .. }: &Chosen| {
            let says_little = column.key() == "cluster" || (column.key() == "user" && is_own_only);
            Heading { is_optional: *is_usual && says_little, ..column.heading(style) }
        };
        let per = self.per.iter().map(|(column, metric)| column.heading(metric));
        self.columns.iter().map(heading).chain(per).collect()
    }

    pub fn cells<'u>(&self, unit: &'u Unit, style: &Style) -> Vec<Cell<'u>> {
        let cell = |Chosen { column, letters, .. }: &Chosen| match *letters {
            Some(letters) => column.cell(unit, style).cut(letters),
            None => column.cell(unit, style),
        };
        let per = self.per.iter().map(|(column, metric)| {
            let amount = Per::amount(&unit.enhancement.custom, metric);
            column.cell(amount, Per::of(unit, metric), unit.currency.as_deref())
        });
        self.columns.iter().map(cell).chain(per).collect()
    }
}

impl Chosen {
    /// `NAME` or `NAME%WIDTH`. As in `sacct`, programs get texts whole.
    fn read(text: &str, is_usual: bool, is_for_programs: bool) -> Result<Self> {
        let (name, width) = text.split_once('%').unwrap_or((text, "0"));
        let letters = width.trim_start_matches('-').parse();
        let letters =
            letters.with_context(|| format!("--format has {text:?}: expected NAME%WIDTH"))?;
        let letters = (letters > 0 && !is_for_programs).then_some(letters);
        Ok(Self { column: JobColumn::named(name, is_for_programs)?, letters, is_usual })
    }
}

pub fn describe(mut out: impl Write) -> Result<()> {
    let titles = ["FIELD", "ALSO", "MEANING"].map(|title| (title, Align::Left));
    let mut table = Table::new(&mut out, &titles);
    JobColumn::all().try_for_each(|row| table.row(row))?;
    table.row(["Cust_NAME", "", "A column that one of the site's enhancers adds"])?;
    table.row(["custom.NAME", "", "A custom metric; --per NAME adds the figures for one of it"])?;
    table.finish()?;
    writeln!(out, "\nLetter case does not matter, and name%40 cuts a text at 40 letters.")?;
    Ok(out.flush()?)
}
