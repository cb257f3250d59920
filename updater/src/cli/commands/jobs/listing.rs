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
/// Of one filter's parameters. Escaped, all four still fit into a URL that a proxy passes on.
const MOST_BYTES: usize = 512;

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
        let mut conditions = flags.conditions.clone();
        for (column, values) in
            [("name", &flags.name), ("qos", &flags.qos), ("group", &flags.group)]
        {
            only(column, values)?;
            let column: Column = column.parse()?;
            let condition =
                |value: &String| Condition { column: column.clone(), value: value.clone() };
            conditions.extend(values.iter().map(condition));
        }
        only("node", &flags.nodelist)?;
        let parameters = [
            flags.choice.parameters(&client)?,
            only("job", &flags.job)?,
            narrowing(&conditions, flags.nodelist.as_deref()),
            named("scope", [if is_own_only { "own" } else { "all" }]),
            named("alive", [""]),
            vec![order],
            choice::zone(&client),
            period.map(choice::period).unwrap_or_default(),
        ]
        .concat();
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

    /// `None` where the server's rows would not be the ones to print. It knows zones by name only.
    pub fn as_csv(&self, columns: &[&str]) -> Result<Option<CsvRows<'_>>> {
        if !self.takes_all() || self.client.zone().iana_name().is_none() {
            return Ok(None);
        }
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

/// Filters that spare the server most runs' figures, and leave out none that [`Listing::takes`].
fn narrowing(conditions: &[Condition], nodes: Option<&str>) -> Parameters {
    let of = |column: &'static str| {
        let own = conditions.iter().filter(|condition| condition.column.name == column);
        (column, Vec::from_iter(own.map(|condition| condition.value.as_str())))
    };
    let mut all = Parameters::new();
    for (name, values) in [of("name"), of("qos"), of("group"), ("nodes", Vec::from_iter(nodes))] {
        let bytes: usize = values.iter().map(|value| name.len() + value.len()).sum();
        // The server passes over an empty value, which here stands for none.
        if bytes <= MOST_BYTES && !values.contains(&"") {
            all.extend(values.into_iter().map(|value| (name, value.to_owned())));
        }
    }
    all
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

#[cfg(test)]
mod tests {
    use super::*;

    fn sent(conditions: &str, nodes: Option<&str>) -> String {
        let conditions = Vec::from_iter(conditions.split(' ').map(|it| it.parse().unwrap()));
        let all = narrowing(&conditions, nodes).into_iter();
        Vec::from_iter(all.map(|(name, value)| format!("{name}={value}"))).join(" ")
    }

    #[test]
    fn the_server_gets_all_of_a_columns_values_or_none() {
        assert_eq!(sent("qos=a user=b qos=c", Some("n[1-4]")), "qos=a qos=c nodes=n[1-4]");
        assert_eq!(sent("qos=a qos= name=b", None), "name=b");
        let many = ["name=a"; 201].join(" ");
        assert_eq!(sent(&format!("{many} group=b"), Some(&"n1,".repeat(5000))), "group=b");
    }
}
