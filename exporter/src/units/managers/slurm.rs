//! What Slurm calls its cgroups.

use std::fs;
use std::path::{Path, PathBuf};

use joulebook_common::manager::Manager;

use super::{
    Allocation, Folder, MAX_SLICES, Rules, Suspension, Version, is_number, is_system_slice,
};
use crate::ledger::RunName;

pub static RULES: Rules = Rules {
    manager: Manager::Slurm,
    collector: "slurm",
    title: "Slurm",
    units: "job(s)",
    cure: "under cgroup v1 it comes with the first job; in slurm.conf, set \
           ProctrackType=proctrack/cgroup and JobAcctGatherType=jobacct_gather/cgroup",
    classify,
    allocation: Allocation::Controller,
    suspension: Suspension::Freezer(freezer_file),
};

const SLUID_DIGITS: &str = "0123456789ABCDEFGHJKMNPQRSTVWXYZ";

fn classify(version: Version, path: &[&str]) -> Option<Folder> {
    let mut parts = path.iter().copied().peekable();
    if version == Version::V1 {
        let top = parts.next()?;
        let node = if top == "slurm" { "" } else { top.strip_prefix("slurm_")? };
        return Some(match (parts.next(), parts.next()) {
            (None, _) => Folder::Parent,
            (Some("system"), _) => Folder::Bystander,
            (Some(user), None) if numbered(user, "uid_").is_some() => Folder::Passage,
            (Some(_), None) => Folder::Unknown,
            (Some(_), Some(folder)) => job(node, folder),
        });
    }
    for _ in 0..MAX_SLICES {
        parts.next_if(|part| is_system_slice(part));
    }
    let Some(scope) = parts.next() else { return Some(Folder::Passage) };
    let node =
        if scope == "slurmstepd.scope" { "" } else { scope.strip_suffix("_slurmstepd.scope")? };
    Some(match parts.next() {
        None => Folder::Parent,
        Some("system") => Folder::Bystander,
        Some(folder) => job(node, folder),
    })
}

fn job(node: &str, folder: &str) -> Folder {
    let uuid = numbered(folder, "job_");
    if uuid.is_none() && !is_sluid(folder) {
        return Folder::Unknown;
    }
    Folder::Job(RunName { manager: Manager::Slurm, uuid: uuid.map(Box::from), node: node.into() })
}

fn numbered<'a>(name: &'a str, prefix: &str) -> Option<&'a str> {
    name.strip_prefix(prefix).filter(|digits| is_number(digits))
}

/// From 26.05 a job's folder is named by an id that does not contain the job id.
fn is_sluid(name: &str) -> bool {
    name.strip_prefix('s')
        .is_some_and(|id| id.len() == 13 && id.chars().all(|digit| SLUID_DIGITS.contains(digit)))
}

/// The job id in a step daemon's title, such as `slurmstepd: [123.batch]`. Only root can put a
/// process into a step's `slurm` folder, so a job cannot choose its id.
pub fn job_id_from_step_daemon(job: &Path, procfs: &Path) -> Option<Box<str>> {
    steps(job).find_map(|step| {
        let pids = fs::read_to_string(step.join("slurm/cgroup.procs")).ok()?;
        pids.lines().find_map(|pid| {
            let title = fs::read(procfs.join(pid).join("cmdline")).ok()?;
            let title = String::from_utf8_lossy(&title);
            let (id, _) = title.strip_prefix("slurmstepd: [")?.split_once('.')?;
            numbered(id, "").map(Box::from)
        })
    })
}

/// A file that tells whether the job is suspended. Slurm freezes the steps, not the job.
fn freezer_file(version: Version, job: &Path) -> Option<PathBuf> {
    let file = if version == Version::V1 { "freezer.state" } else { "user/cgroup.freeze" };
    steps(job).find(|step| !step.ends_with("step_extern")).map(|step| step.join(file))
}

fn steps(job: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(job).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"step_"))
        .map(|entry| entry.path())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn classify(version: Version, path: &str) -> Option<Folder> {
        super::classify(version, &path.split('/').collect::<Vec<_>>())
    }

    fn job_at(version: Version, path: &str) -> Option<(Option<String>, String)> {
        match classify(version, path)? {
            Folder::Job(name) => Some((name.uuid.map(String::from), name.node.into())),
            _ => None,
        }
    }

    #[test]
    fn knows_a_job_in_every_layout() {
        for (version, path, node) in [
            (Version::V1, "slurm/uid_2001/job_5", ""),
            (Version::V1, "slurm_gpu_01/uid_0/job_5", "gpu_01"),
            (Version::V2, "system.slice/slurmstepd.scope/job_5", ""),
            (Version::V2, "system.slice/gpu_01_slurmstepd.scope/job_5", "gpu_01"),
            (Version::V2, "hpc.slice/hpc-slurm.slice/slurmstepd.scope/job_5", ""),
        ] {
            assert_eq!(job_at(version, path), Some((Some("5".into()), node.into())), "{path}");
        }
        let sluid = job_at(Version::V2, "system.slice/slurmstepd.scope/s5K1KKYAYG5D00");
        assert_eq!(sluid, Some((None, String::new())));
    }

    #[test]
    fn a_user_cannot_make_a_folder_that_passes_for_a_job() {
        assert_eq!(classify(Version::V2, "user.slice"), None);
        assert_eq!(classify(Version::V2, "system.slice/cron.service"), None);
    }

    #[test]
    fn other_folders_among_the_jobs_are_unknown() {
        for name in ["job_", "job_5x", "s5K1KKYAYG5D0", "leftover"] {
            let path = format!("system.slice/slurmstepd.scope/{name}");
            assert_eq!(classify(Version::V2, &path), Some(Folder::Unknown));
        }
    }
}
