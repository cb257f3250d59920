//! Slurm's cgroups, as Debian's builds lay them out.

use std::fs;
use std::path::{Path, PathBuf};

use super::Job;
use super::files::write;

const V1_CONTROLLERS: [&str; 4] = ["freezer", "cpuset", "memory", "cpuacct"];
const V1_NO_LIMIT: u64 = 9_223_372_036_854_771_712;
const STEP: &str = "step_batch";

/// Where one version of cgroups is mounted.
#[derive(Clone)]
pub enum Tree {
    V1(PathBuf),
    V2(PathBuf),
}

impl Tree {
    /// Makes the folders that are there before any job.
    pub fn create(&self) {
        match self {
            Self::V1(_) => self.parents().iter().for_each(|parent| write(parent.join("tasks"), "")),
            Self::V2(root) => {
                write(root.join("cgroup.controllers"), "cpuset cpu memory");
                write(self.parents()[0].join("system/cgroup.procs"), "");
            }
        }
        self.show_total(0.0);
    }

    /// The CPU time of all jobs so far, which the parents keep.
    pub fn show_total(&self, cpu_seconds: f64) {
        let parent = self.cpu_parent();
        self.show_cpu(&parent, cpu_seconds);
        if let Self::V1(_) = self {
            self.show_cpu(parent.parent().expect("it is below the root"), cpu_seconds);
        }
    }

    pub fn show_job(&self, id: u32, cpu_seconds: f64) {
        self.show_cpu(&self.cpu_parent().join(format!("job_{id}")), cpu_seconds);
    }

    /// A cgroup appears with all its files, so it is made in `staging` and moved.
    pub fn add_job(&self, job: &Job, staging: &Path) {
        let cpus = format!("{}-{}", job.cpus.start, job.cpus.end - 1);
        let memory = job.memory.to_string();
        let files = match self {
            Self::V1(_) => vec![
                ("freezer.state", "THAWED".to_owned()),
                ("cpuset.cpus", cpus.clone()),
                ("cpuset.effective_cpus", cpus),
                ("memory.usage_in_bytes", memory.clone()),
                ("memory.max_usage_in_bytes", memory.clone()),
                ("memory.limit_in_bytes", job.memory_limit.unwrap_or(V1_NO_LIMIT).to_string()),
                ("memory.failcnt", "0".to_owned()),
                ("memory.stat", format!("cache 0\nrss 0\ntotal_cache 0\ntotal_rss {memory}")),
            ],
            Self::V2(_) => vec![
                ("cgroup.events", "populated 1\nfrozen 0".to_owned()),
                ("cpuset.cpus", cpus.clone()),
                ("cpuset.cpus.effective", cpus),
                ("memory.current", memory.clone()),
                ("memory.peak", memory.clone()),
                ("memory.max", job.memory_limit.map_or("max".to_owned(), |max| max.to_string())),
                ("memory.events", "max 0\noom 0\noom_kill 0".to_owned()),
                ("memory.stat", format!("anon {memory}\nfile 0")),
            ],
        };
        for (parent, controller) in self.parents().iter().zip(V1_CONTROLLERS) {
            let is_here = |name: &str| matches!(self, Self::V2(_)) || name.starts_with(controller);
            for (name, text) in files.iter().filter(|(name, _)| is_here(name)) {
                write(staging.join(name), text);
            }
            write(staging.join("cgroup.procs"), "");
            write(staging.join(STEP).join("cgroup.procs"), "");
            if *parent == self.cpu_parent() {
                self.show_cpu(staging, 0.0);
            }
            fs::rename(staging, parent.join(format!("job_{}", job.id))).expect("the id is free");
        }
    }

    pub fn remove_job(&self, id: u32) {
        for parent in self.parents().iter().rev() {
            let folder = parent.join(format!("job_{id}"));
            for folder in [folder.join(STEP), folder] {
                fs::remove_dir_all(folder).expect("the job has a cgroup");
            }
        }
    }

    /// The folders that hold jobs' folders, the one that counts CPU time last.
    fn parents(&self) -> Vec<PathBuf> {
        match self {
            Self::V1(root) => {
                V1_CONTROLLERS.map(|name| root.join(name).join("slurm_node1/uid_2001")).into()
            }
            Self::V2(root) => vec![root.join("system.slice/node1_slurmstepd.scope")],
        }
    }

    fn cpu_parent(&self) -> PathBuf {
        self.parents().pop().expect("there is at least one")
    }

    fn show_cpu(&self, folder: &Path, seconds: f64) {
        let [ticks, micros, nanos] = [1e2, 1e6, 1e9].map(|unit| (seconds * unit) as u64);
        match self {
            Self::V1(_) => {
                write(folder.join("cpuacct.usage"), nanos);
                write(folder.join("cpuacct.stat"), format!("user {ticks}\nsystem 0"));
            }
            Self::V2(_) => write(
                folder.join("cpu.stat"),
                format!("usage_usec {micros}\nuser_usec {micros}\nsystem_usec 0"),
            ),
        }
    }
}
