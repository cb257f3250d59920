//! The process at the other end of a Unix socket.
//!
//! The kernel gives the id and the user that it had when it connected. By now the id may be another
//! process's, so it is believed only of a process of that user, which is then held by its folder in
//! `/proc`: whatever is read through that is this process's, or fails.

use std::fs;
use std::path::{Path, PathBuf};

use procfs::process::{Process, Stat};

use crate::units::cgroups::{Controller, Place};
use crate::units::processes;

pub struct Peer {
    procfs: PathBuf,
    process: Process,
    pub uid: u32,
}

impl Peer {
    /// `None` if it has gone, or `procfs` hides it.
    pub fn of(procfs: &Path, pid: i32, uid: u32) -> Option<Self> {
        let process = Process::new_with_root(procfs.join(pid.to_string())).ok()?;
        (process.uid().ok()? == uid).then(|| Self { procfs: procfs.into(), process, uid })
    }

    /// The process itself, its parent, and so on.
    pub fn lineage(&self) -> impl Iterator<Item = Stat> {
        processes::lineage(&self.procfs, self.process.stat().ok())
    }

    /// The first of `places` that it is in or below. Users can give a cgroup of their own any name,
    /// so a name only says where to look: the place's own list of processes decides.
    pub fn find_among<'a, T>(
        &self,
        cgroupfs: &Path,
        mut places: impl Iterator<Item = (T, &'a Place)>,
    ) -> Option<T> {
        let (cgroups, pid) = (self.process.cgroups().ok()?.0, self.process.pid.to_string());
        let paths: Vec<_> = cgroups.into_iter().map(|cgroup| cgroup.pathname + "/").collect();
        let lists_it = |place: &Place, below: &str| {
            [Controller::Cpuacct, Controller::Freezer, Controller::Memory, Controller::Cpuset]
                .into_iter()
                .any(|of| {
                    let list = place.folder(cgroupfs, of).join(format!("./{below}cgroup.procs"));
                    fs::read_to_string(list).is_ok_and(|list| list.lines().any(|line| line == pid))
                })
        };
        let (found, _) = places.find(|(_, place)| {
            let name = format!("/{}/", place.name());
            let mut rests = paths.iter().filter_map(|path| path.split_once(&name));
            rests.any(|(_, below)| lists_it(place, below))
        })?;
        // Only while it lives is the id in that list its own.
        self.process.stat().is_ok().then_some(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_that_is_another_users_or_has_ended_is_nobody() {
        let mut child = std::process::Command::new("sleep").arg("600").spawn().unwrap();
        let (pid, uid) = (child.id() as i32, rustix::process::geteuid().as_raw());
        let [own, other] = [uid, uid + 1].map(|uid| Peer::of(Path::new("/proc"), pid, uid));
        let lineage = || own.iter().flat_map(Peer::lineage).map(|it| it.pid).take(2).collect();
        let alive: Vec<_> = lineage();
        child.kill().unwrap();
        child.wait().unwrap();
        assert!(other.is_none());
        assert_eq!([alive, lineage()], [vec![pid, std::process::id() as i32], vec![]]);
    }
}
