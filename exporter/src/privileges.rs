//! Gives up root once everything that needs it is open.

use std::fs;
use std::io::ErrorKind;

use anyhow::Context;
use clap::Args;
use nix::unistd::{self, Gid, Uid, User};
use rustix::process::{self, Resource};
use rustix::thread::{self, CapabilitySet, CapabilitySets};
use tracing::warn;

use crate::paths::Paths;

/// What the kernel shows for an owner that has no name, and what most systems call `nobody`.
pub(crate) const OVERFLOW_ID: u32 = 65534;

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Security")]
pub struct SecurityFlags {
    /// The user to become when started as root [default: nobody]
    #[arg(long = "security.run-as-user", value_name = "USER")]
    user: Option<String>,
    /// Give up root after opening what needs it [default: on]
    #[arg(long = "security.drop-privileges", overrides_with = "keep_root")]
    drop_root: bool,
    #[arg(long = "no-security.drop-privileges", hide = true)]
    keep_root: bool,
    /// CEEMS raises capabilities around each use unless this is set. We hold none to raise.
    #[arg(long = "security.disable-cap-awareness", hide = true)]
    no_cap_awareness: bool,
}

/// Each job's files stay open, and the usual soft limit is 1024.
pub fn raise_open_file_limit() {
    let mut limit = process::getrlimit(Resource::Nofile);
    limit.current = limit.maximum.or(limit.current);
    let _ = process::setrlimit(Resource::Nofile, limit);
}

impl SecurityFlags {
    /// Becomes an ordinary user that has at most the capabilities `needed`. Capabilities belong to
    /// a thread, so this must come before any other is started.
    pub fn drop_privileges(&self, paths: &Paths, mut needed: CapabilitySet) -> anyhow::Result<()> {
        if self.keep_root {
            return Ok(());
        }
        let permitted = thread::capabilities(None)?.permitted;
        if unistd::geteuid().is_root() {
            match (self.become_user(), &self.user) {
                (Err(error), None) => warn!("staying root, without its capabilities: {error:#}"),
                (result, _) => result?,
            }
        }
        // The kernel's own trees are open to all. Relocated ones may lie in a private folder.
        hold(CapabilitySet::empty(), permitted)?;
        let closed = |tree| {
            fs::read_dir(tree).is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
        };
        if [&paths.procfs, &paths.sysfs, &paths.cgroupfs].into_iter().any(closed) {
            needed |= CapabilitySet::DAC_READ_SEARCH;
        }
        hold(needed & permitted, needed & permitted)
    }

    fn become_user(&self) -> anyhow::Result<()> {
        let name = self.user.as_deref().unwrap_or("nobody");
        let found = match name.parse() {
            Ok(id) => User::from_uid(Uid::from_raw(id)),
            Err(_) => User::from_name(name),
        };
        let (uid, gid) = match (found.ok().flatten(), &self.user) {
            (Some(user), _) => (user.uid, user.gid),
            (None, None) => (Uid::from_raw(OVERFLOW_ID), Gid::from_raw(OVERFLOW_ID)),
            (None, Some(_)) => anyhow::bail!("--security.run-as-user: there is no user {name:?}"),
        };
        // A change of user clears the signal that a supervisor may have set for its own death.
        let death_signal = process::parent_process_death_signal()?;
        thread::set_keep_capabilities(true)?;
        unistd::setgroups(&[gid])
            .and_then(|()| unistd::setgid(gid))
            .and_then(|()| unistd::setuid(uid))
            .with_context(|| format!("cannot become the user {name}"))?;
        Ok(process::set_parent_process_death_signal(death_signal)?)
    }
}

fn hold(effective: CapabilitySet, permitted: CapabilitySet) -> anyhow::Result<()> {
    let sets = CapabilitySets { effective, permitted, inheritable: CapabilitySet::empty() };
    thread::set_capabilities(None, sets).context("cannot give up capabilities")
}
