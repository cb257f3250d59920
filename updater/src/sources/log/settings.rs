//! The `extra_config` of a cluster whose jobs are read from its scheduler's log.

use std::path::PathBuf;

use jiff::Timestamp;
use joulebook_common::yaml::{Result, Section};

use crate::sources::{Member, Role, lsf};

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// `None` is the scheduler's usual place.
    pub path: Option<PathBuf>,
    /// Runs that ended before this are left out.
    pub from: Option<Timestamp>,
    pub conventions: Conventions,
    /// Whether to run a job in a project is to be its member. Many schedulers let users name any.
    pub members_from_runs: bool,
    pub members: Vec<Member>,
}

impl Settings {
    pub fn read(extra: &mut Section) -> Result<Self> {
        let fields = extra.items("project_from").iter().map(|node| node.choice(&FIELDS));
        let fields = fields.collect::<Result<Vec<_>>>()?;
        let mut conventions = Conventions::default();
        if !fields.is_empty() {
            conventions.project_from = fields;
        }
        let mut members = Vec::new();
        for (key, role) in [("members", Role::Member), ("coordinators", Role::Coordinator)] {
            for (project, users) in extra.entries(key)? {
                for user in users.items() {
                    let user = user.text()?.trim().to_owned();
                    members.push(Member { project: project.clone(), user, role });
                }
            }
        }
        Ok(Self {
            path: extra.path("accounting_path")?,
            from: None,
            conventions,
            members_from_runs: extra.get("members_from_runs")?.unwrap_or(false),
            members,
        })
    }

    pub fn read_for_lsf(extra: &mut Section) -> Result<Self> {
        let mut settings = Self::read(extra)?;
        settings.conventions.lsf_memory = lsf::Measure::read(extra)?;
        Ok(settings)
    }
}

#[derive(Clone, Copy, Debug)]
enum Field {
    Project,
    Account,
    Department,
    Group,
    User,
}

const FIELDS: [(&str, Field); 5] = [
    ("project", Field::Project),
    ("account", Field::Account),
    ("department", Field::Department),
    ("group", Field::Group),
    ("user", Field::User),
];

/// What a site means by its records, where they do not say.
#[derive(Clone, Debug)]
pub struct Conventions {
    /// The fields that can name a run's project. The first that a record has counts.
    project_from: Vec<Field>,
    pub lsf_memory: lsf::Measure,
}

/// A record's names. One that it lacks, or that is only its scheduler's default, is empty.
#[derive(Default)]
pub struct Names<'a> {
    pub project: &'a str,
    pub account: &'a str,
    pub department: &'a str,
    pub group: &'a str,
    pub user: &'a str,
}

impl Default for Conventions {
    fn default() -> Self {
        let project_from = vec![Field::Project, Field::Account, Field::Group];
        Self { project_from, lsf_memory: lsf::Measure::default() }
    }
}

impl Conventions {
    /// Members of a project see its totals, so users whose runs name none share none.
    pub fn project(&self, names: &Names) -> String {
        let mut values = self.project_from.iter().map(|field| match field {
            Field::Project => names.project,
            Field::Account => names.account,
            Field::Department => names.department,
            Field::Group => names.group,
            Field::User => names.user,
        });
        values.find(|value| !value.is_empty()).unwrap_or(names.user).to_owned()
    }
}
