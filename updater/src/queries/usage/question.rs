//! What a report is asked for.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result};
use jiff::tz::TimeZone;
use serde_json::Value;

use super::Step;
use crate::accounting::Window;
use crate::enhancers::CUSTOM_PREFIX;
use crate::rollups::cover::Detail;

/// What comes before a custom metric's name.
pub const METRIC_PREFIX: &str = "custom.";

pub(super) const COLUMNS: [(&str, By); 6] = [
    ("cluster", By::Cluster),
    ("project", By::Project),
    ("user", By::User),
    ("group", By::Group),
    ("partition", By::Partition),
    ("state", By::State),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum By {
    Cluster,
    Project,
    User,
    Group,
    Partition,
    State,
    /// A key of a unit's `custom`.
    Custom(String),
}

impl By {
    /// Its first word: Slurm adds who cancelled a job.
    pub(super) fn state_of(whole: &str) -> &str {
        whole.split(' ').next().unwrap_or_default()
    }
}

impl FromStr for By {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let after = |prefix: &str| {
            let (start, rest) = text.split_at_checked(prefix.len())?;
            start.eq_ignore_ascii_case(prefix).then_some(rest)
        };
        if let Some(name) = after(CUSTOM_PREFIX) {
            return Ok(Self::Custom(format!("{CUSTOM_PREFIX}{name}")));
        }
        let known = || {
            // The rows' own names for these.
            let fields = [
                ("cluster_id", Self::Cluster),
                ("username", Self::User),
                ("groupname", Self::Group),
            ];
            let mut all = COLUMNS.into_iter().chain(fields);
            all.find(|(name, _)| name.eq_ignore_ascii_case(text)).map(|(_, by)| by)
        };
        after(METRIC_PREFIX).map(|name| Self::Custom(name.to_owned())).or_else(known).with_context(
            || {
                let names = COLUMNS.map(|(name, _)| name).join(", ");
                format!("expected one of {names}, {CUSTOM_PREFIX}NAME or {METRIC_PREFIX}NAME")
            },
        )
    }
}

impl fmt::Display for By {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Custom(name) if name.starts_with(CUSTOM_PREFIX) => out.write_str(name),
            Self::Custom(name) => write!(out, "{METRIC_PREFIX}{name}"),
            _ => out.write_str(COLUMNS.iter().find(|(_, by)| by == self).map_or("", |of| of.0)),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Question {
    pub period: Window,
    /// Of the steps.
    pub zone: TimeZone,
    pub step: Option<Step>,
    pub by: Vec<By>,
    /// Whether each run is a group of its own.
    pub is_by_run: bool,
    /// A run must have, in each column that is named, one of that column's values.
    pub only: Vec<(By, String)>,
    pub is_own_only: bool,
    /// Only what these users could see, if any are named.
    pub projects_of: Vec<String>,
    /// Only the runs that have this custom metric, with the figures for one of it. Not for rankings.
    pub per: Option<String>,
}

impl Question {
    pub fn new(period: Window, zone: TimeZone) -> Self {
        let (step, by, is_by_run, only, is_own_only, projects_of, per) = Default::default();
        Self { period, zone, step, by, is_by_run, only, is_own_only, projects_of, per }
    }

    fn columns(&self) -> impl Iterator<Item = &By> {
        self.by.iter().chain(self.only.iter().map(|(by, _)| by))
    }

    pub(super) fn has_custom_columns(&self) -> bool {
        self.per.is_some() || self.columns().any(|by| matches!(by, By::Custom(_)))
    }

    /// `None` if no stored sum is of any use: none has single runs, or amounts of a metric.
    pub(super) fn detail(&self) -> Option<Detail> {
        if self.is_by_run || self.per.is_some() {
            None
        } else if self.has_custom_columns() {
            Some(Detail::Custom)
        } else if self.columns().any(|by| matches!(by, By::Partition | By::State)) {
            Some(Detail::Keys)
        } else {
            Some(Detail::People)
        }
    }

    /// How a colleague's job ended, or what an enhancer made of its name, is no part of a total.
    pub(super) fn tells_runs_apart(&self) -> bool {
        self.is_by_run || self.has_custom_columns() || self.columns().any(|by| *by == By::State)
    }

    /// `None` if that depends on a value that retention did not keep.
    pub(super) fn admits_custom(&self, custom: &BTreeMap<String, Value>) -> Option<bool> {
        let mut is_known = true;
        for (by, _) in &self.only {
            let By::Custom(name) = by else { continue };
            match custom_text(custom, name) {
                Some(own) if self.only.iter().any(|of| (&of.0, &of.1) == (by, &own)) => {}
                Some(_) => return Some(false),
                None => is_known = false,
            }
        }
        is_known.then_some(true)
    }
}

/// Empty where a run has none, and `None` where retention did not keep it.
pub(super) fn custom_text(custom: &BTreeMap<String, Value>, name: &str) -> Option<String> {
    match custom.get(name) {
        None => Some(String::new()),
        Some(Value::Null) => None,
        Some(Value::String(text)) => Some(text.clone()),
        Some(value) => Some(value.to_string()),
    }
}
