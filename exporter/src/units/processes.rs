//! The process table: who descends from whom, and the CPU time and memory of jobs that have no
//! cgroup counter.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use procfs::FromRead;
use procfs::process::Stat;

use crate::system::clock_ticks;

const MAX_ANCESTORS: usize = 1024;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Used {
    pub user: Duration,
    pub system: Duration,
    pub resident: u64,
}

impl Used {
    pub fn cpu(&self) -> Duration {
        self.user.saturating_add(self.system)
    }

    /// Adds the time of the children that a process has reaped.
    fn add_reaped(&mut self, process: &Stat) {
        self.user = self.user.saturating_add(clock_ticks(process.cutime.try_into().unwrap_or(0)));
        self.system =
            self.system.saturating_add(clock_ticks(process.cstime.try_into().unwrap_or(0)));
    }

    fn add(&mut self, process: &Stat) {
        self.add_reaped(process);
        self.user = self.user.saturating_add(clock_ticks(process.utime));
        self.system = self.system.saturating_add(clock_ticks(process.stime));
        self.resident =
            self.resident.saturating_add(process.rss.saturating_mul(procfs::page_size()));
    }
}

pub(crate) fn stat(procfs: &Path, pid: i32) -> Option<Stat> {
    Stat::from_file(procfs.join(format!("{pid}/stat"))).ok()
}

/// A process, its parent, and so on.
pub(crate) fn lineage(procfs: &Path, process: Option<Stat>) -> impl Iterator<Item = Stat> {
    // One that is younger than its child has only the id of a parent that has ended.
    let parent =
        move |child: &Stat| stat(procfs, child.ppid).filter(|it| it.starttime <= child.starttime);
    std::iter::successors(process, parent).take(MAX_ANCESTORS)
}

/// Lower ids are read first, so a parent mostly is before its child, whose time it may take over.
pub(super) fn sum(procfs: &Path, mut pids: Vec<i32>) -> Used {
    pids.sort_unstable();
    let mut used = Used::default();
    pids.into_iter().filter_map(|pid| stat(procfs, pid)).for_each(|process| used.add(&process));
    used
}

/// Who is whose child.
pub(super) struct Family<'a> {
    procfs: &'a Path,
    children: HashMap<i32, Vec<i32>>,
}

impl<'a> Family<'a> {
    pub fn read(procfs: &'a Path) -> Self {
        let mut children: HashMap<_, Vec<_>> = HashMap::new();
        let entries = std::fs::read_dir(procfs).into_iter().flatten().flatten();
        for process in
            entries.filter_map(|entry| stat(procfs, entry.file_name().to_str()?.parse().ok()?))
        {
            children.entry(process.ppid).or_default().push(process.pid);
        }
        Self { procfs, children }
    }

    /// What the descendants of `ancestor`, living and reaped, have used. Each process is read after
    /// its parent, so one that is reaped meanwhile is missed this once and never counted twice.
    pub fn descendants(&mut self, ancestor: &Stat) -> Used {
        let mut used = Used::default();
        used.add_reaped(ancestor);
        let mut waiting = self.children.remove(&ancestor.pid).unwrap_or_default();
        while let Some(pid) = waiting.pop() {
            stat(self.procfs, pid).inspect(|process| used.add(process));
            waiting.extend(self.children.remove(&pid).unwrap_or_default());
        }
        used
    }
}
