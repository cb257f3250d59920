//! The log that `joulebook run` writes: one JSON object a line.

use std::fs::{DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use joulebook_common::amounts::Amounts;
use joulebook_common::source::Source;
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use crate::config::{Cluster, Scheduler};

/// A name and a path of the longest that Linux allows fit, even with every byte escaped.
const MAX_LINE_BYTES: usize = 1 << 20;

/// A run is logged when it starts, and again, whole, when it ends. It names no user: that is the
/// file's owner.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// The `uuid` label of the run's series.
    pub id: String,
    pub name: String,
    pub workdir: String,
    /// The `hostname` label of the run's series.
    pub host: String,
    pub start: Timestamp,
    /// How many CPUs the run may use.
    pub cpus: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub end: Option<End>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct End {
    pub time: Timestamp,
    pub exit: Exit,
    /// What the run worked out by itself, for when no exporter saw it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub energy: Option<Energy>,
    /// What its processes sent with `joulebook record`.
    #[serde(default, skip_serializing_if = "Amounts::is_empty")]
    pub custom: Amounts,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Exit {
    Code(i32),
    Signal(i32),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Energy {
    pub joules: f64,
    pub source: Source,
}

/// The log of a `local` cluster. Without one, or its `accounting_path`, the calling user's own.
pub fn path_of(cluster: Option<&Cluster>) -> Result<PathBuf> {
    if let Some(Scheduler::Local(Some(path))) = cluster.map(|cluster| &cluster.scheduler) {
        return Ok(path.clone());
    }
    let state = joulebook_common::state_home();
    Ok(state.context("neither XDG_STATE_HOME nor HOME is set")?.join("joulebook/local.jsonl"))
}

/// Adds `record` to the log at `path`, or to the caller's own file there if `path` is a folder.
pub fn append(path: &Path, record: &Record) -> Result<()> {
    let uid = rustix::process::geteuid().as_raw();
    let (path, flags) = match path.is_dir() {
        // Other users can write there too.
        true => (path.join(format!("{uid}.jsonl")), OFlags::NOFOLLOW | OFlags::NONBLOCK),
        false => (path.to_owned(), OFlags::empty()),
    };
    let write = || {
        let mut line = serde_json::to_vec(record)?;
        line.push(b'\n');
        ensure!(line.len() <= MAX_LINE_BYTES, "the record is over {MAX_LINE_BYTES} bytes long");
        if let Some(folder) = path.parent() {
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        }
        let mut options = File::options();
        options.read(true).append(true).create(true).mode(0o600).custom_flags(flags.bits() as i32);
        let mut file = options.open(&path)?;
        let metadata = file.metadata()?;
        let owner = metadata.uid();
        ensure!(owner == uid, "it belongs to user {owner}, who would be charged for this run");
        // A full disk can leave half a line, which must not spoil this one.
        let mut last = *b"\n";
        file.read_at(&mut last, metadata.len().saturating_sub(1))?;
        if last != *b"\n" {
            line.insert(0, b'\n');
        }
        Ok(file.write_all(&line)?)
    };
    write().with_context(|| format!("cannot log the run in {}", path.display()))
}
