//! What `joulebook jobs` asks the server, and what it then picks from the answer.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::value::RawValue;

use super::Flags;
use crate::accounting::Window;
use crate::cli::flags::choice::{self, Parameters, named, only};
use crate::cli::flags::job::refuse_steps;
use crate::client::{Client, CsvRows, Notes};
use crate::queries::{Column, Condition, Nodes, Unit, selects};

const PATH: &str = "/units";
/// The most values that the API takes for `name`.
const MOST_NAMES: usize = 200;

pub struct Listing {
    pub client: Client,
    pub is_own_only: bool,
    /// `None` for jobs that are asked for by id, whenever they ran.
    pub period: Option<Window>,
    parameters: Parameters,
    conditions: Vec<Condition>,
    nodes: Option<Nodes>,
}

impl Listing {
    pub fn new(flags: &Flags) -> Result<Self> {
        let client = flags.client.connect()?;
        let is_own_only =
            !(flags.allusers || client.is_in_process() || rustix::process::geteuid().is_root())
                && flags.choice.user.is_empty()
                && flags.job.is_empty();
        let clusters = flags.choice.clusters.parameters(&client)?;
        refuse_steps(&client, &flags.job, &clusters)?;
        let has_period = flags.job.is_empty() || flags.period.is_given();
        let period = has_period.then(|| flags.period.for_server(&client, &clusters)).transpose()?;
        let order =
            flags.limit.map_or(("sort", "started_at".into()), |rows| ("limit", rows.to_string()));
        let parameters = [
            flags.choice.parameters(&client)?,
            only("job", &flags.job)?,
            // These spare the server most runs' figures. `takes` has the last word on them.
            only("qos", &flags.qos)?,
            only("group", &flags.group)?,
            only("nodes", &flags.nodelist)?,
            only("name", flags.name.iter().filter(|_| flags.name.len() <= MOST_NAMES))?,
            named("scope", [if is_own_only { "own" } else { "all" }]),
            named("alive", [""]),
            vec![order],
            choice::zone(&client),
            period.map(choice::period).unwrap_or_default(),
        ]
        .concat();
        let mut conditions = flags.conditions.clone();
        for (column, values) in
            [("name", &flags.name), ("qos", &flags.qos), ("group", &flags.group)]
        {
            let column: Column = column.parse()?;
            let condition =
                |value: &String| Condition { column: column.clone(), value: value.clone() };
            conditions.extend(values.iter().map(condition));
        }
        let nodes = flags.nodelist.as_deref().map(Nodes::of).transpose()?;
        Ok(Self { client, is_own_only, period, parameters, conditions, nodes })
    }

    /// In order of start. A unit has at least the fields that `needs` names.
    pub fn each<'a>(
        &self,
        needs: impl IntoIterator<Item = &'a str>,
        mut take: impl FnMut(Unit) -> Result<()>,
    ) -> Result<Notes> {
        let mut fields = BTreeSet::from_iter(needs);
        fields.extend(self.conditions.iter().map(|condition| field_of(&condition.column)));
        fields.extend(self.nodes.as_ref().map(|_| "tags"));
        let parameters = [self.parameters.clone(), named("field", fields)].concat();
        let take = |unit| if self.takes(&unit) { take(unit) } else { Ok(()) };
        self.client.each(PATH, &parameters, take)
    }

    /// Whole units, as the API wrote them.
    pub fn each_as_json(&self, mut take: impl FnMut(&str) -> Result<()>) -> Result<Notes> {
        self.client.each(PATH, &self.parameters, |row: Box<RawValue>| {
            let is_taken = self.takes_all() || self.takes(&serde_json::from_str(row.get())?);
            if is_taken { take(row.get()) } else { Ok(()) }
        })
    }

    /// Whether rows that the server writes are the ones to print. It knows zones by name only.
    pub fn can_be_copied(&self) -> bool {
        self.takes_all() && self.client.zone().iana_name().is_some()
    }

    pub fn as_csv(&self, columns: &[&str]) -> Result<CsvRows<'_>> {
        let asked = [self.parameters.clone(), named("column", columns), named("format", ["csv"])];
        self.client.csv(PATH, &asked.concat(), columns)
    }

    fn takes_all(&self) -> bool {
        self.conditions.is_empty() && self.nodes.is_none()
    }

    fn takes(&self, unit: &Unit) -> bool {
        let held = |nodes: &Nodes| nodes.has_one_of(&unit.tags.nodelist);
        selects(&self.conditions, unit) && self.nodes.as_ref().is_none_or(held)
    }
}

/// The field of the API's unit that a column of `--where` or `--group-by` is read from.
pub fn field_of(column: &Column) -> &'static str {
    match column.name.as_str() {
        "cluster" => "cluster_id",
        "job" => "uuid",
        "name" => "name",
        "user" => "username",
        "group" => "groupname",
        "project" => "project",
        "partition" | "qos" => "tags",
        "state" => "state",
        _ => "custom",
    }
}
