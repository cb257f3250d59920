//! What one row of `sacct` means. slurmrestd's jobs are put in this form first.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use joulebook_common::energy::Microjoules;
use joulebook_common::hostlist::Hostlist;

use crate::sources::{Allocation, Run, amounts};

/// From Slurm 26.05 this names a run's cgroups.
pub const SLUID: &str = "OriginalSLUID";

/// Every Slurm since 20.11 has all but the last. One that it lacks would fail the whole call.
pub const FIELDS: [&str; 27] = [
    "JobIDRaw",
    "JobID",
    "Cluster",
    "Submit",
    "Start",
    "End",
    "Suspended",
    "TimelimitRaw",
    "State",
    "ExitCode",
    "NodeList",
    "AllocCPUS",
    "AllocTRES",
    "ConsumedEnergyRaw",
    "UID",
    "GID",
    "User",
    "Group",
    "Account",
    "Partition",
    "QOS",
    "Reservation",
    "WCKey",
    "WorkDir",
    "JobName",
    "Comment",
    SLUID,
];

/// Slurm prints its 64-bit markers for "no value" and "infinite" as numbers above this.
const MAX_JOULES: u64 = u64::MAX / 1_000_000;

#[derive(Debug)]
pub struct Record {
    pub id: u32,
    pub run: Run,
    /// What the run's nodes used while it ran, whoever else was on them.
    pub nodes_energy: Option<Microjoules>,
    /// Whether this was made from the pieces of a resized run.
    pub is_joined: bool,
}

impl Record {
    /// `None` for a job that never started.
    pub fn parse(fields: [&str; FIELDS.len()]) -> Result<Option<Self>> {
        let [raw_id, display_id, cluster, submit, start, end, suspended, limit, rest @ ..] = fields;
        let [state, exit_code, nodes, cpus, tres, joules, uid, gid, user, group, rest @ ..] = rest;
        let [account, partition, qos, reservation, wckey, workdir, name, comment, sluid] = rest;

        let id = raw_id.parse().with_context(|| format!("{raw_id:.40} is no job id"))?;
        let time = |text| parse_time(text).with_context(|| format!("job {id}"));
        // A job that was cancelled while it waited can have a start, and CPUs.
        let has_nodes = !matches!(nodes, "" | "None assigned" | "(null)");
        let Some(start) = time(start)?.filter(|_| has_nodes && state != "PENDING") else {
            return Ok(None);
        };
        let nodes = Hostlist::new(nodes);
        let run = Run {
            id: raw_id.to_owned(),
            alias: is_sluid(sluid).then(|| sluid.to_owned()),
            display_id: (display_id != raw_id).then(|| display_id.to_owned()),
            name: name.to_owned(),
            user: user.to_owned(),
            uid: uid.parse().ok(),
            group: group.to_owned(),
            gid: gid.parse().ok(),
            project: account.to_owned(),
            partition: partition.to_owned(),
            qos: qos.to_owned(),
            reservation: reservation.to_owned(),
            // A star marks a key that was not asked for but is the user's default.
            wckey: wckey.strip_prefix('*').unwrap_or(wckey).to_owned(),
            comment: comment.to_owned(),
            workdir: workdir.to_owned(),
            submit: time(submit)?,
            start,
            end: time(end)?.map(|end| end.max(start)),
            suspended: amounts::duration(suspended).unwrap_or_default(),
            time_limit: limit
                .parse::<u32>()
                .ok()
                .map(|minutes| Duration::from_mins(minutes.into())),
            state: state.to_owned(),
            exit_code: exit_code.to_owned(),
            allocation: parse_allocation(tres, cpus, &nodes),
            nodes,
            cluster_name: (!cluster.is_empty()).then(|| cluster.to_owned()),
            ..Run::default()
        };
        let joules = joules.parse().ok().filter(|joules| (1..MAX_JOULES).contains(joules));
        let nodes_energy = joules.map(|joules| Microjoules(joules * 1_000_000));
        Ok(Some(Self { id, run, nodes_energy, is_joined: false }))
    }

    pub fn is_resizing(&self) -> bool {
        self.run.state == "RESIZING"
    }
}

pub fn is_sluid(text: &str) -> bool {
    let is_digit = |digit: u8| digit.is_ascii_digit() || digit.is_ascii_uppercase();
    text.strip_prefix('s').is_some_and(|digits| digits.len() == 13 && digits.bytes().all(is_digit))
}

fn parse_time(text: &str) -> Result<Option<Timestamp>> {
    match (text, text.parse::<u32>()) {
        ("" | "0" | "None" | "Unknown", _) => Ok(None),
        (_, Ok(seconds)) => Ok(Some(Timestamp::from_second(seconds.into())?)),
        _ => bail!("{text:.40} is no Unix time; does a wrapper change SLURM_TIME_FORMAT?"),
    }
}

/// Reads `billing=2,cpu=2,gres/gpu:a100=1,gres/gpu=1,mem=400M,node=1`.
fn parse_allocation(tres: &str, cpus: &str, nodes: &Hostlist) -> Allocation {
    let mut allocation = Allocation { cpus: cpus.parse().unwrap_or(0), ..Allocation::default() };
    let mut typed_gpus = 0_u32;
    for (name, value) in tres.split(',').filter_map(|pair| pair.split_once('=')) {
        let count = value.parse().unwrap_or(0);
        match name {
            "billing" => allocation.billing = value.parse().ok(),
            "mem" => allocation.memory_bytes = parse_memory(value),
            "node" => allocation.nodes = count,
            "gres/gpu" => allocation.gpus = count,
            _ => {
                if let Some(kind) = name.strip_prefix("gres/gpu:") {
                    typed_gpus = typed_gpus.saturating_add(count);
                    if !allocation.gpu_type.is_empty() {
                        allocation.gpu_type.push(',');
                    }
                    allocation.gpu_type.push_str(kind);
                }
            }
        }
    }
    // A site tracks the plain count, the counts by type, or both, which name the same GPUs.
    allocation.gpus = allocation.gpus.max(typed_gpus);
    if allocation.nodes == 0 {
        allocation.nodes = nodes.names().count() as u32;
    }
    allocation
}

/// Slurm's units are binary, and its plain numbers mebibytes.
fn parse_memory(text: &str) -> Option<u64> {
    let (number, unit) = amounts::number_and_unit(text)?;
    amounts::bytes(number, 1024.0, if unit.is_empty() { "M" } else { unit })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(changes: &[(&str, &str)]) -> Result<Option<Record>> {
        let plain = [("JobIDRaw", "7"), ("JobID", "7"), ("Start", "1000"), ("NodeList", "n[1-3]")];
        Record::parse(FIELDS.map(|field| {
            changes.iter().chain(&plain).find(|(name, _)| *name == field).map_or("", |pair| pair.1)
        }))
    }

    fn run(changes: &[(&str, &str)]) -> Run {
        parse(changes).unwrap().unwrap().run
    }

    #[test]
    fn a_job_is_kept_whatever_else_is_unknown() {
        let run = run(&[("TimelimitRaw", "Partition_Limit"), ("Suspended", "INVALID")]);
        assert_eq!((run.id.as_str(), run.display_id, run.end), ("7", None, None));
        assert_eq!((run.time_limit, run.suspended), (None, Duration::ZERO));
        assert_eq!(run.allocation, Allocation { nodes: 3, ..Allocation::default() });
    }

    #[test]
    fn a_job_that_never_started_is_no_run() {
        for change in [("NodeList", "None assigned"), ("Start", "None"), ("State", "PENDING")] {
            assert!(parse(&[change]).unwrap().is_none());
        }
    }

    #[test]
    fn a_local_time_is_refused() {
        let error = parse(&[("End", "2023-10-29T02:30:00")]).unwrap_err();
        assert!(format!("{error:#}").starts_with("job 7: 2023-10-29T02:30:00 is no Unix time"));
    }

    #[test]
    fn each_gpu_counts_once() {
        for (tres, gpus, kind) in [
            ("gres/gpu:a100=2,gres/gpu=2,gres/gpumem=80G", 2, "a100"),
            ("gres/gpu:a100=1,gres/gpu:h100=2", 3, "a100,h100"),
            ("gres/gpu=4,gres/gpuutil=100", 4, ""),
        ] {
            let allocation = run(&[("AllocTRES", tres)]).allocation;
            assert_eq!((allocation.gpus, allocation.gpu_type.as_str()), (gpus, kind));
        }
    }

    #[test]
    fn reads_slurms_units() {
        assert_eq!(parse_memory("400M"), Some(400 << 20));
        assert_eq!(parse_memory("1.50G"), Some(1536 << 20));
        assert_eq!(parse_memory("64"), Some(64 << 20));
        assert_eq!(parse_memory("0n"), None);
        assert_eq!(amounts::duration("1-02:03:04"), Some(Duration::from_secs(93_784)));
        assert_eq!(amounts::duration("00:04.500"), Some(Duration::from_millis(4500)));
    }

    #[test]
    fn zero_and_slurms_markers_are_no_energy() {
        let energy = |text| parse(&[("ConsumedEnergyRaw", text)]).unwrap().unwrap().nodes_energy;
        assert_eq!(energy("101630"), Some(Microjoules(101_630_000_000)));
        assert_eq!([energy(""), energy("0"), energy("18446744073709551614")], [None; 3]);
    }
}
