//! Single fields of very many runs, without the JSON of a whole unit.

use anyhow::Result;
use jiff::tz::TimeZone;
use rusqlite::Connection;
use rusqlite::types::ValueRef;
use serde::Serialize;

use crate::access::Viewer;
use crate::queries::units::local_time;
use crate::queries::{Basis, Unit};
use crate::store::Select;

/// A field's value, as a unit's JSON has it.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(untagged)]
pub enum Cell<'a> {
    Text(&'a str),
    Integer(i64),
    Number(f64),
    Flag(bool),
    Basis(Basis),
}

#[derive(Clone, Copy, Debug)]
enum Form {
    Plain,
    /// An id in `names`.
    Name,
    /// The same, and absent if empty.
    NameIfAny,
    Time,
    /// `Unknown` while there is none.
    End,
}

/// A run's nodes are not among them: its readings can tell of more than its record lists.
const RECORDED: [(&str, &str, Form); 25] = [
    ("uuid", "job_id", Form::Plain),
    ("display_id", "display_id", Form::Plain),
    ("cluster_id", "(SELECT name FROM clusters WHERE id = cluster)", Form::Plain),
    ("resource_manager", "(SELECT manager FROM clusters WHERE id = cluster)", Form::Plain),
    ("name", "nullif(name, '')", Form::Plain),
    ("project", "project", Form::NameIfAny),
    ("groupname", "user_group", Form::NameIfAny),
    ("username", "user", Form::NameIfAny),
    ("state", "state", Form::Name),
    ("created_at", "started - queued_ms", Form::Time),
    ("started_at", "started", Form::Time),
    ("ended_at", "ended", Form::End),
    ("created_at_ts", "started - queued_ms", Form::Plain),
    ("started_at_ts", "started", Form::Plain),
    ("ended_at_ts", "ended", Form::Plain),
    ("allocation.cpus", "cpus", Form::Plain),
    ("allocation.mem", "coalesce(memory_bytes, 0)", Form::Plain),
    ("allocation.gpus", "gpus", Form::Plain),
    ("allocation.billing", "coalesce(billing, 0)", Form::Plain),
    ("tags.uid", "uid", Form::Plain),
    ("tags.gid", "gid", Form::Plain),
    ("tags.partition", "partition", Form::Name),
    ("tags.qos", "qos", Form::Name),
    ("tags.exit_code", "exit_code", Form::Name),
    ("tags.workdir", "workdir", Form::Plain),
];

/// Fields that are columns of the scheduler's record.
#[derive(Clone, Debug)]
pub struct RecordFields {
    columns: String,
    forms: Vec<Form>,
}

impl RecordFields {
    /// `None` unless there are some, and all are such.
    pub fn of(names: &[String]) -> Option<Self> {
        let column = |name: &String| {
            let &(_, sql, form) = RECORDED.iter().find(|(known, ..)| known == name)?;
            let sql = match form {
                Form::Name => format!("(SELECT text FROM names WHERE id = {sql})"),
                Form::NameIfAny => format!("(SELECT text FROM names WHERE id = {sql} AND id)"),
                _ => sql.to_owned(),
            };
            Some((sql, form))
        };
        let (columns, forms): (Vec<_>, Vec<_>) = names.iter().map(column).collect::<Option<_>>()?;
        (!forms.is_empty()).then(|| Self { columns: columns.join(", "), forms })
    }

    /// Gives each field, with its place, of those of the runs `ids` that the viewer may see.
    /// Returns how many those are.
    pub(super) fn read(
        &self,
        db: &Connection,
        viewer: &Viewer,
        ids: &[i64],
        zone: &TimeZone,
        mut take: impl FnMut(usize, Option<Cell>) -> Result<()>,
    ) -> Result<usize> {
        let sql = format!(
            "SELECT {} FROM (SELECT value AS wanted FROM json_each(?))
             CROSS JOIN enhanced_runs ON id = wanted WHERE {}",
            self.columns,
            viewer.runs(db)?
        );
        let mut found = 0;
        db.each(&sql, [serde_json::to_string(ids)?], |row| {
            found += 1;
            self.forms.iter().enumerate().try_for_each(|(place, form)| {
                match (row.get_ref(place)?, form) {
                    (ValueRef::Null, Form::End) => take(place, Some(Cell::Text("Unknown"))),
                    (ValueRef::Null, _) => take(place, None),
                    (ValueRef::Integer(time), Form::Time | Form::End) => {
                        take(place, Some(Cell::Text(&local_time(time, zone))))
                    }
                    (ValueRef::Integer(number), _) => take(place, Some(Cell::Integer(number))),
                    (text, _) => take(place, Some(Cell::Text(text.as_str()?))),
                }
            })
        })?;
        Ok(found)
    }
}

impl Unit {
    /// The value in one of CSV's usual columns or in a map of figures, if it has any. The outer
    /// `None` is for every other column.
    pub fn cell(&self, column: &str) -> Option<Option<Cell<'_>>> {
        let text = |text| Some(Cell::Text(text));
        let if_any = |own| text(own).filter(|_| !str::is_empty(own));
        let integer = |number: u32| Some(Cell::Integer(number.into()));
        Some(match column {
            "cluster_id" => text(&self.cluster_id),
            "uuid" => text(&self.uuid),
            "name" => if_any(&self.name),
            "username" => if_any(&self.username),
            "project" => if_any(&self.project),
            "tags.partition" => text(&self.tags.partition),
            "state" => text(&self.state),
            "started_at" => text(&self.started_at),
            "ended_at" => text(&self.ended_at),
            "allocation.nodes" => integer(self.allocation.nodes),
            "allocation.cpus" => integer(self.allocation.cpus),
            "allocation.gpus" => integer(self.allocation.gpus),
            "allocation.mem" => Some(Cell::Integer(self.allocation.mem)),
            "emissions_gms" => self.emissions_gms.map(Cell::Number),
            "currency" => self.currency.as_deref().and_then(text),
            "source" => self.source.as_deref().and_then(text),
            "basis" => self.basis.map(Cell::Basis),
            "coverage" => Some(Cell::Number(self.coverage)),
            "settled" => Some(Cell::Flag(self.settled)),
            _ => {
                let is_map = |(field, _): &(&str, _)| {
                    field.starts_with("total_") || field.starts_with("avg_")
                };
                let (field, name) = column.split_once('.').filter(is_map)?;
                self.metric(field, name).map(Cell::Number)
            }
        })
    }
}
