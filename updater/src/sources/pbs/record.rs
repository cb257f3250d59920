//! A line of the accounting log: `01/31/2026 08:00:00;E;12.server;user=ada group=lab ...`.

use anyhow::{Context, Result};
use jiff::civil::DateTime;

pub struct Line<'a> {
    /// By the server's clock, in its zone.
    logged: &'a str,
    pub kind: u8,
    pub subject: &'a str,
    pub text: &'a str,
}

impl<'a> Line<'a> {
    pub fn parse(line: &'a str) -> Result<Self> {
        let mut parts = line.splitn(4, ';');
        match [(); 4].map(|()| parts.next()) {
            [Some(logged), Some(kind), Some(subject), text] if kind.len() == 1 => Ok(Self {
                logged,
                kind: kind.as_bytes()[0],
                subject,
                text: text.unwrap_or_default(),
            }),
            _ => anyhow::bail!("it does not begin with a time, a type and an id"),
        }
    }

    /// When it was logged, in seconds, as if the server's zone were UTC.
    pub fn clock(&self) -> Result<i64> {
        let whole_seconds = self.logged.split('.').next().unwrap_or_default();
        let time = DateTime::strptime("%m/%d/%Y %H:%M:%S", whole_seconds);
        let time = time.ok().with_context(|| format!("{:.40} is no time", self.logged))?;
        Ok(time.duration_since(jiff::civil::date(1970, 1, 1).at(0, 0, 0, 0)).as_secs())
    }
}

/// The values that a run is made of. One that is missing is empty.
#[derive(Default)]
pub struct Values<'a> {
    pub user: &'a str,
    pub group: &'a str,
    pub account: &'a str,
    pub project: &'a str,
    pub name: &'a str,
    pub queue: &'a str,
    pub reservation: &'a str,
    pub created: &'a str,
    pub start: &'a str,
    pub end: &'a str,
    pub exit_status: &'a str,
    pub hosts: &'a str,
    pub vnodes: &'a str,
    pub gpu_slots: &'a str,
    pub asked_nodes: &'a str,
    pub asked_cpus: &'a str,
    pub asked_gpus: &'a str,
    pub asked_memory: &'a str,
    pub asked_memory_a_cpu: &'a str,
    pub time_limit: &'a str,
    pub walltime: &'a str,
    pub kwh: &'a str,
    /// Torque's, from Cray's reports of resource use.
    pub joules: &'a str,
}

impl<'a> Values<'a> {
    /// Torque quotes nothing, so a user's text can look like more values. The server writes the
    /// owner before any such text, and the times and the usage after it: so the first owner counts,
    /// and the last of the rest.
    pub fn parse(text: &'a str) -> Self {
        Self::parse_until(text, |_, _| false)
    }

    /// The user and the start, for which most of a record need not be read.
    pub fn user_and_start(text: &'a str) -> (&'a str, &'a str) {
        let has_both = |values: &Self, rest: &str| {
            !values.start.is_empty() && !values.user.is_empty() && !rest.contains("start=")
        };
        let Self { user, start, .. } = Self::parse_until(text, has_both);
        (user, start)
    }

    /// `is_enough` is given what has been read, and the rest.
    fn parse_until(mut text: &'a str, is_enough: impl Fn(&Self, &str) -> bool) -> Self {
        let mut values = Self::default();
        while let Some((key, value)) = next_pair(&mut text) {
            let lacks_only_account =
                values.account.is_empty() && !values.end.is_empty() && !values.walltime.is_empty();
            match values.slot(key) {
                Some(slot) if slot.is_empty() || !matches!(key, "user" | "group") => *slot = value,
                _ => {}
            }
            match key {
                "end" => (values.walltime, values.kwh, values.joules) = ("", "", ""),
                // Some versions write it last of all.
                "account" if lacks_only_account => break,
                "start" if is_enough(&values, text) => break,
                _ => {}
            }
        }
        values
    }

    fn slot(&mut self, key: &str) -> Option<&mut &'a str> {
        Some(match key {
            "user" => &mut self.user,
            "group" => &mut self.group,
            "account" => &mut self.account,
            "project" => &mut self.project,
            "jobname" => &mut self.name,
            "queue" => &mut self.queue,
            "resvID" => &mut self.reservation,
            "ctime" => &mut self.created,
            "start" => &mut self.start,
            "end" => &mut self.end,
            "Exit_status" => &mut self.exit_status,
            "exec_host" => &mut self.hosts,
            "exec_vnode" => &mut self.vnodes,
            "exec_gpus" => &mut self.gpu_slots,
            "Resource_List.nodes" => &mut self.asked_nodes,
            "Resource_List.ncpus" => &mut self.asked_cpus,
            "Resource_List.ngpus" | "Resource_List.gpus" | "Resource_List.gpu" => {
                &mut self.asked_gpus
            }
            "Resource_List.mem" => &mut self.asked_memory,
            "Resource_List.pmem" => &mut self.asked_memory_a_cpu,
            "Resource_List.walltime" => &mut self.time_limit,
            "resources_used.walltime" => &mut self.walltime,
            "resources_used.energy" => &mut self.kwh,
            "resources_used.energy_used" => &mut self.joules,
            _ => return None,
        })
    }
}

/// Takes the next `key=value` off `text`, as its key and its value without quotes.
fn next_pair<'a>(text: &mut &'a str) -> Option<(&'a str, &'a str)> {
    loop {
        let sign = memchr::memchr2(b'=', b' ', text.as_bytes())?;
        let (key, rest) = (&text[..sign], &text[sign + 1..]);
        if text.as_bytes()[sign] == b' ' {
            *text = rest;
            continue;
        }
        let word = memchr::memchr(b' ', rest.as_bytes()).unwrap_or(rest.len());
        let (value, length) = quoted(rest).map_or((&rest[..word], word), |it| (it, it.len() + 2));
        *text = rest[length..].trim_ascii_start();
        return Some((key, value));
    }
}

/// What lies between the quote that `text` begins with and the next, if that ends a word.
fn quoted(text: &str) -> Option<&str> {
    let quote = *text.as_bytes().first().filter(|quote| matches!(quote, b'"' | b'\''))?;
    let (value, after) = text[1..].split_once(char::from(quote))?;
    (after.is_empty() || after.starts_with(' ')).then_some(value)
}
