//! A job's id, without its server.

use std::fmt;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize, Serializer};

/// `12` or `12[3]`. It is kept for each running job, so it holds no text.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct JobId {
    job: u64,
    index: Option<u32>,
}

impl JobId {
    /// Also reads Torque's `12-3.server`. `None` for an array as a whole, which only sums its jobs.
    pub fn parse(text: &str) -> Result<Option<Self>> {
        let id = text.split('.').next().unwrap_or_default();
        let bracketed = id.strip_suffix(']').and_then(|id| id.split_once('['));
        let read = || {
            Some(match bracketed.or_else(|| id.split_once('-')) {
                None => Some(Self { job: id.parse().ok()?, index: None }),
                Some((job, "")) => job.parse::<u64>().ok().map(|_| None)?,
                Some((job, index)) => {
                    Some(Self { job: job.parse().ok()?, index: Some(index.parse().ok()?) })
                }
            })
        };
        read().with_context(|| format!("{text:.40} is no job id"))
    }

    /// Under cgroup v2, the folder of an array's job 0 is named like a plain job's.
    pub fn alias(self) -> Option<String> {
        (self.index == Some(0)).then(|| self.job.to_string())
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.job.fmt(out)?;
        self.index.map_or(Ok(()), |index| write!(out, "[{index}]"))
    }
}

impl Serialize for JobId {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(self)
    }
}

impl TryFrom<String> for JobId {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        Self::parse(&text)?.context("an array is no job")
    }
}
