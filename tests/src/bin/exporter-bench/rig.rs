//! Jobs in real cgroups, and the least that reading them can cost.

use std::cell::Cell;
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use joulebook_tests::exporter::Exporter;
use joulebook_tests::process::Daemon;
use joulebook_tests::real_cgroups::{RealCgroups, V1_CONTROLLERS};
use joulebook_tests::wait_until;
use rustix::time::{ClockId, clock_gettime};
use tempfile::TempDir;

const FLOOR_FILES: [(&str, &str); 6] = [
    ("cpuacct", "cpuacct.usage"),
    ("memory", "memory.usage_in_bytes"),
    ("memory", "memory.stat"),
    ("memory", "memory.limit_in_bytes"),
    ("memory", "memory.failcnt"),
    ("cpuset", "cpuset.cpus"),
];
/// The perf collector counts what is in a task's folder.
const SLEEP_AS_A_TASK: &str = r#"for step; do case $step in */cpuacct/*|*/freezer/*)
    mkdir "$step/task_0"; echo $$ > "$step/task_0/cgroup.procs";; esac; done; exec sleep 3600"#;
const FLOOR_LOOPS: u32 = 20;

pub struct Rig {
    sleepers: Vec<Daemon>,
    files: Vec<File>,
    cgroups: RealCgroups,
    folder: TempDir,
    exporters: Cell<u32>,
}

impl Rig {
    /// Sleeping jobs, which cost the exporter most: it must check that they are not suspended.
    pub fn new(jobs: u32) -> Self {
        let cgroups =
            RealCgroups::v1(&V1_CONTROLLERS).expect("this benchmark needs root and cgroup v1");
        let start = |id| {
            cgroups.add_job(id);
            fs::write(cgroups.job("memory", id).join("memory.limit_in_bytes"), "64M")
                .expect("it is ours");
            cgroups.start(id, SLEEP_AS_A_TASK)
        };
        let sleepers = (0..jobs).map(start).collect();
        let open = |id| {
            FLOOR_FILES.map(|(hierarchy, file)| File::open(cgroups.job(hierarchy, id).join(file)))
        };
        let files =
            (0..jobs).flat_map(open).collect::<Result<_, _>>().expect("the kernel has these files");
        let folder = TempDir::new().expect("a temporary folder can be made");
        Self { sleepers, files, cgroups, folder, exporters: Cell::new(0) }
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn exporter(&self, adjust: impl FnOnce(&mut Command)) -> Exporter {
        let own = self.folder().join(self.exporters.replace(self.exporters.get() + 1).to_string());
        let mut command = Exporter::command(&own);
        adjust(command.arg("--path.cgroupfs").arg(self.cgroups.root()));
        let exporter = Exporter::start(&mut command);
        let found = || exporter.scrape().sum("ceems_compute_units", &[]);
        wait_until("every job is found", || found() == Some(self.sleepers.len() as f64));
        exporter
    }

    /// The CPU time of one `pread` of six open files a job.
    pub fn floor(&self) -> Duration {
        let now = || {
            Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).expect("it is not negative")
        };
        let (mut buffer, began) = ([0; 8192], now());
        for file in (0..FLOOR_LOOPS).flat_map(|_| &self.files) {
            file.read_at(&mut buffer, 0).expect("the cgroup is there");
        }
        (now() - began) / FLOOR_LOOPS
    }

    pub fn come_and_go(&self, ids: Range<u32>) {
        ids.clone().for_each(|id| self.cgroups.add_job(id));
        ids.for_each(|id| self.cgroups.remove_job(id));
    }
}
