//! `joulebook-exporter doctor`: what was found on this node, and the cure for what was not.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::Context;
use joulebook_common::manager::Manager;
use rustix::fs::{Access, access};
use rustix::process::{Resource, geteuid, getrlimit};

use crate::finding::{Finding, Status};
use crate::flags::Flags;
use crate::node::Node;
use crate::units::cgroups::{CgroupJobs, Controller, Place};
use crate::units::managers::Rules;

/// Enough for 128 jobs to keep their files open.
const ENOUGH_OPEN_FILES: u64 = 2048;

/// These two are `joulebook-exporter.service`'s.
const SERVICE_ENVIRONMENT: &str = "/etc/joulebook/exporter/environment";
const SERVICE_STATE: &str = "--path.state=/var/lib/joulebook-exporter";

/// Starts `doctor` afresh with the service's flags and variables. Returns if it has none.
pub fn run_as_the_service() -> anyhow::Result<()> {
    let text = match fs::read_to_string(SERVICE_ENVIRONMENT) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        Err(error) => {
            eprintln!("Without the service's flags: cannot read {SERVICE_ENVIRONMENT}: {error}");
            return Ok(());
        }
        Ok(text) => text,
    };
    eprintln!("With the service's flags, from {SERVICE_ENVIRONMENT}:");
    let mut doctor = Command::new(env::current_exe()?);
    add_environment(doctor.args(["doctor", SERVICE_STATE]), &text)
        .with_context(|| format!("{SERVICE_ENVIRONMENT} has a quote that is not closed"))?;
    Err(doctor.exec().into())
}

/// Takes systemd's `NAME=value` lines, and gives `$ARGS` as arguments.
fn add_environment(command: &mut Command, text: &str) -> Option<()> {
    let mut lines = text.lines().filter(|line| !line.trim_start().starts_with(['#', ';']));
    let mut arguments = String::new();
    while let Some(line) = lines.next() {
        let Some((name, value)) = line.split_once('=') else { continue };
        let mut value = value.to_owned();
        // A quote or a backslash carries a value on to the next line.
        let value = loop {
            match shlex::split(&value) {
                Some(words) => break words.join(" "),
                None => value = value + "\n" + lines.next()?,
            }
        };
        command.env(name.trim(), &value);
        if name.trim() == "ARGS" {
            arguments = value;
        }
    }
    command.args(shlex::split(&arguments)?);
    Some(())
}

/// Prints the findings, and returns whether nothing is broken.
pub fn run(flags: &Flags) -> anyhow::Result<bool> {
    let mut node = Node::open(flags)?;
    node.start();
    let mut findings = vec![user(), open_files(), state_folder(&flags.state_folder())];
    if let Some(cgroups) = node.cgroups() {
        findings.extend(managers(cgroups, &flags.paths.cgroupfs, node.name().cluster.as_deref()));
    }
    if flags.collectors.offered().local_jobs {
        findings.push(Finding::found(
            "local jobs",
            format!("`joulebook run` reaches the exporter at {}", flags.local_socket.socket),
        ));
    }
    findings.extend(node.hardware_findings());
    findings.extend(node.optional().findings());
    findings.push(flags.serve.finding());
    match print(&findings) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(!findings.iter().any(|finding| matches!(finding.status, Status::Broken { .. }))),
    }
}

fn print(findings: &[Finding]) -> io::Result<()> {
    let width = findings.iter().map(|finding| finding.subject.len()).max().unwrap_or(0);
    let mut out = io::stdout().lock();
    for Finding { subject, status, detail } in findings {
        let (word, cure) = match status {
            Status::Found => ("found", None),
            Status::Absent { cure } => ("absent", Some(cure)),
            Status::Broken { cure } => ("BROKEN", Some(cure)),
        };
        writeln!(out, "{word:6}  {subject:width$}  {detail}")?;
        if let Some(cure) = cure {
            writeln!(out, "{:6}  {:width$}  cure: {cure}", "", "")?;
        }
    }
    Ok(())
}

fn user() -> Finding {
    if geteuid().is_root() {
        Finding::found("root", "meters are opened as root, which is then given up")
    } else {
        Finding::absent(
            "root",
            "RAPL and /dev/ipmi0 usually open for root only",
            "start the exporter as root; it gives root up by itself",
        )
    }
}

fn open_files() -> Finding {
    match getrlimit(Resource::Nofile).current {
        Some(limit) if limit < ENOUGH_OPEN_FILES => Finding::absent(
            "open files",
            format!("the limit is {limit}, so with many jobs each reading must open its file"),
            "raise the hard limit: LimitNOFILE=65536 in the unit",
        ),
        limit => {
            Finding::found("open files", format!("the limit is {}", limit.unwrap_or(u64::MAX)))
        }
    }
}

/// Only looks: the daemon may be running, and has the checkpoint locked.
fn state_folder(folder: &Path) -> Finding {
    let nearest = folder.ancestors().find(|folder| folder.exists()).unwrap_or(Path::new("."));
    match access(nearest, Access::WRITE_OK) {
        Ok(()) if nearest.is_dir() => {
            Finding::found("checkpoint", format!("kept in {}", folder.display()))
        }
        _ => Finding::broken(
            "checkpoint",
            format!("{} cannot be written, so each start begins a new epoch", folder.display()),
            "set --path.state to a local folder that this user may write",
        ),
    }
}

/// A line for each manager that has cgroups here, or else for each that was looked for.
fn managers(cgroups: &CgroupJobs, cgroupfs: &Path, cluster: Option<&str>) -> Vec<Finding> {
    let is_here = |manager| cgroups.parents(manager).next().is_some();
    let (here, absent): (Vec<&Rules>, Vec<&Rules>) =
        cgroups.managers().iter().partition(|rules| is_here(rules.manager));
    let mut findings = Vec::new();
    for rules in &here {
        let folder =
            |place: &Place| place.folder(cgroupfs, Controller::Cpuacct).display().to_string();
        let parents: Vec<_> = cgroups.parents(rules.manager).map(folder).collect();
        let running = cgroups.units().filter(|unit| unit.manager == rules.manager).count();
        let detail = format!("{running} running {} under {}", rules.units, parents.join(", "));
        findings.push(Finding::found(rules.title, detail));
    }
    let none = format!("no cgroup under {}", cgroupfs.display());
    if here.is_empty() {
        findings.extend(absent.iter().map(|rules| Finding::absent(rules.title, &none, rules.cure)));
    } else if !absent.is_empty() {
        let titles: Vec<_> = absent.iter().map(|rules| rules.title).collect();
        findings.push(Finding::absent(
            "other managers",
            format!("{}: {none}", titles.join(", ")),
            "if one runs here, have it make cgroups (docs/managers.md)",
        ));
    }
    let undescribed = cgroups.machines().filter(|(_, it)| it.is_none_or(|it| it.cpus.is_none()));
    if let count @ 1.. = undescribed.count() {
        findings.push(Finding::broken(
            "libvirt's XML",
            format!("{count} machine(s) have none that can be read, so their allocation, GPUs and maybe UUID are unknown"),
            "start the exporter as root, or set --collector.libvirt.xml-dir",
        ));
    }
    match cluster {
        Some(cluster) => findings.push(Finding::found("cluster name", cluster)),
        None if is_here(Manager::Slurm) => findings.push(Finding::absent(
            "cluster name",
            "no slurm.conf, so runs are matched by node name alone",
            "set SLURM_CONF or --ledger.cluster-name",
        )),
        None => {}
    }
    if cgroups.unknown_folders() > 0 {
        findings.push(Finding::broken(
            "unknown cgroups",
            format!("{} folders among the jobs are not understood; their work is booked to `system`", cgroups.unknown_folders()),
            "remove them if they are leftovers; if they are Slurm's jobs, set CgroupJobIdPaths=yes in cgroup.conf",
        ));
    }
    if !cgroups.is_watching() {
        findings.push(Finding::broken(
            "inotify",
            format!("{} cannot be watched, so jobs shorter than a tick may be missed", cgroupfs.display()),
            "check --path.cgroupfs, and raise fs.inotify.max_user_instances and fs.inotify.max_user_watches",
        ));
    }
    findings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_services_flags_are_read_as_systemd_does() {
        let unit = include_str!("../../systemd/joulebook-exporter.service");
        assert!(unit.contains(SERVICE_ENVIRONMENT) && unit.contains(SERVICE_STATE));
        for text in [
            "; the node's\r\nARGS=--old\r\nUSER=a\r\nARGS=\"--a=1 --b\"\r\n",
            "USER = 'a'\nARGS=--a=1 \\\n  --b",
            "ARGS=\"--a=1\n  --b\"\n#ARGS=\nUSER=a",
        ] {
            let mut command = Command::new("doctor");
            add_environment(&mut command, text).unwrap();
            assert_eq!(Vec::from_iter(command.get_args()), ["--a=1", "--b"], "{text}");
            assert!(command.get_envs().any(|it| it == ("USER".as_ref(), Some("a".as_ref()))));
        }
        assert_eq!(add_environment(&mut Command::new("doctor"), "ARGS=\"--a"), None);
    }
}
