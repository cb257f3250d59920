//! Who belongs to which project, as the schedulers last said.

use anyhow::Result;
use rusqlite::params;

use super::Writer;
use crate::accounting::Millis;
use crate::sources::Member;

impl Writer<'_> {
    /// Replaces all of a cluster's.
    pub fn put_members(&mut self, cluster: i64, members: &[Member], now: Millis) -> Result<()> {
        self.execute("DELETE FROM members WHERE cluster = ?", [cluster])?;
        for member in members {
            let (user, project) = (self.name(&member.user)?, self.name(&member.project)?);
            let values = params![user, cluster, project, <&str>::from(member.role), now];
            self.execute("INSERT OR IGNORE INTO members VALUES (?, ?, ?, ?, ?)", values)?;
        }
        Ok(())
    }

    /// Forgets those that the scheduler has not confirmed since `time`.
    pub fn forget_members(&mut self, cluster: i64, time: Millis) -> Result<()> {
        self.execute("DELETE FROM members WHERE cluster = ? AND confirmed < ?", [cluster, time])
    }
}
