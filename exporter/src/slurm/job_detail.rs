//! Reads `scontrol -d -o show job`, which escapes nothing.
//!
//! A job's name comes before its allocation and its comment and paths after it, and each can
//! imitate the whole record. Users cannot imitate the times, though, which we have Slurm print
//! behind a random mark: the allocation is what stands between `StartTime` and `MinCPUsNode`.

use joulebook_common::hostlist::Hostlist;

/// What a job holds on one node.
#[derive(Clone, Debug, PartialEq)]
pub struct JobDetail {
    pub cpus: u32,
    /// `None` where Slurm does not allocate memory.
    pub memory_bytes: Option<u64>,
    /// `None` where the controller has forgotten them, as it does when a job ends.
    pub gres: Option<Vec<Gres>>,
}

/// A job's hold on one device.
#[derive(Clone, Debug, PartialEq)]
pub struct Gres {
    /// Such as `gpu`, `shard` or `mps`, without the type.
    pub name: String,
    /// The device's place among this node's devices of that name.
    pub index: u32,
    pub portion: Portion,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Portion {
    /// Units held: 1 for a GPU. Before Slurm 23.11, also shards and MPS shares.
    Count(u64),
    /// Units held, and how many the device has.
    Of(u64, u64),
}

/// The output from the start of the job's record. An array's or a heterogeneous job's id also
/// lists its other parts, but after its own.
pub fn first_record<'a>(output: &'a str, job_id: &str) -> Option<&'a str> {
    output[output.find("JobId=")?..].strip_prefix("JobId=")?.strip_prefix(job_id)?.strip_prefix(' ')
}

pub fn parse(record: &str, mark: &str, node: &str) -> Option<JobDetail> {
    const END: &str = " MinCPUsNode=";
    let trusted = match record.split_once(&format!(" StartTime={mark}")) {
        Some((_, rest)) => rest.split_once(END)?.0,
        // A site's wrapper has set the time format. An imitation then shows as a second match.
        None => record,
    };
    let words: Vec<&str> = trusted.split_ascii_whitespace().collect();
    let mut groups: Vec<_> = (0..words.len()).filter_map(|at| group(&words[at..])).collect();
    let has = |key| {
        words
            .iter()
            .any(|word| word.strip_prefix(key).is_some_and(|gres| !matches!(gres, "" | "(null)")))
    };
    if has("JOB_GRES=") && !has("GRES=") {
        groups.iter_mut().for_each(|(_, detail)| detail.gres = None);
    }
    let mut here = groups.iter().filter(|(hosts, _)| hosts.contains(node));
    match (here.next(), here.next(), groups.as_slice()) {
        (Some((_, detail)), None, _) => Some(detail.clone()),
        // The job runs here and has one node, so Slurm knows this host by another name.
        (None, _, [(hosts, detail)]) if hosts.names().nth(1).is_none() => Some(detail.clone()),
        _ => None,
    }
}

/// `Nodes=n[1-2] CPU_IDs=0-3 Mem=300 GRES=gpu:a100:1(IDX:0)`
fn group(words: &[&str]) -> Option<(Hostlist, JobDetail)> {
    let [nodes, cpus, memory, rest @ ..] = words else { return None };
    let nodes = nodes.strip_prefix("Nodes=")?;
    let cpus = numbers(cpus.strip_prefix("CPU_IDs=")?)?.len() as u32;
    let mebibytes: u64 = memory.strip_prefix("Mem=")?.parse().ok()?;
    let gres = rest.first().and_then(|word| word.strip_prefix("GRES=")).unwrap_or_default();
    let detail = JobDetail {
        cpus,
        memory_bytes: mebibytes.checked_mul(1 << 20).filter(|&bytes| bytes > 0),
        gres: Some(gres.split(')').filter_map(devices).flatten().collect()),
    };
    Some((Hostlist::new(nodes), detail))
}

/// `gpu:a100:2(IDX:0,3`, `gpu(IDX:0` or `shard:3(0/4,3/4`. Resources without devices give `None`.
fn devices(entry: &str) -> Option<Vec<Gres>> {
    let (kind, list) = entry.trim_start_matches(',').split_once('(')?;
    let name = kind.split(':').next()?;
    let gres = |index, portion| Gres { name: name.to_owned(), index, portion };
    if let Some(list) = list.strip_prefix("IDX:") {
        let indices = numbers(list)?;
        let count = kind.rsplit(':').next()?.parse::<u64>().unwrap_or(1);
        let each = Portion::Count((count / indices.len() as u64).max(1));
        return Some(indices.into_iter().map(|index| gres(index, each)).collect());
    }
    let mut held = Vec::new();
    for (index, portion) in (0..).zip(list.split(',')) {
        let (units, capacity) = portion.split_once('/')?;
        if units != "0" {
            held.push(gres(index, Portion::Of(units.parse().ok()?, capacity.parse().ok()?)));
        }
    }
    Some(held)
}

/// `0-3,8`. Never empty.
fn numbers(list: &str) -> Option<Vec<u32>> {
    Hostlist::new(format!("[{list}]")).names().map(|name| name.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORGED: &str = "x\nJobId=7 JobName=y StartTime=1 Nodes=n1 CPU_IDs=0 Mem=1 \
                          GRES=gpu:1(IDX:5) MinCPUsNode=1 z";

    fn output(name: &str, groups: &str, comment: &str) -> String {
        format!(
            "JobId=7 JobName={name} UserId=alice(2001) SubmitTime=MARK1 StartTime=MARK2 \
             NumNodes=1 JOB_GRES=gpu:1   {groups} MinCPUsNode=1 Comment={comment} \n"
        )
    }

    fn read(output: &str, node: &str) -> Option<JobDetail> {
        parse(first_record(output, "7")?, "MARK", node)
    }

    fn gres(text: &str) -> Vec<(String, u32, Portion)> {
        let output = output("x", &format!("Nodes=n1 CPU_IDs=0 Mem=0 GRES={text}"), "");
        read(&output, "n1")
            .unwrap()
            .gres
            .unwrap()
            .into_iter()
            .map(|g| (g.name, g.index, g.portion))
            .collect()
    }

    #[test]
    fn finds_this_node_among_others() {
        let groups =
            "Nodes=n[01-03,7] CPU_IDs=0 Mem=0 GRES=   Nodes=n04 CPU_IDs=0-3,8 Mem=300 GRES=";
        let output = output("x", groups, "");
        let held = |node| read(&output, node).map(|job| (job.cpus, job.memory_bytes));
        assert_eq!(held("n02"), Some((1, None)));
        assert_eq!(held("n04.example.org"), Some((5, Some(300 << 20))));
        assert_eq!(held("n05"), None);
    }

    #[test]
    fn a_lone_node_is_this_one_under_any_name() {
        assert!(read(&output("x", "Nodes=n1 CPU_IDs=0 Mem=0 GRES=", ""), "ip-10-0-0-1").is_some());
    }

    #[test]
    fn reads_each_form_of_gres() {
        let gpu = |index| ("gpu".to_owned(), index, Portion::Count(1));
        assert_eq!(gres("gpu:a100:3(IDX:0-1,3),tmp(CNT:5)"), [gpu(0), gpu(1), gpu(3)]);
        assert_eq!(gres("gpu:1g.5gb:1(IDX:2),gpu(IDX:4)"), [gpu(2), gpu(4)]);
        assert_eq!(gres("mps:50(IDX:1)"), [("mps".to_owned(), 1, Portion::Count(50))]);
        assert_eq!(gres("shard:3(0/4,3/8)"), [("shard".to_owned(), 1, Portion::Of(3, 8))]);
        assert_eq!(gres("tmp(CNT:5)"), []);
    }

    #[test]
    fn an_ended_jobs_gpus_are_unknown_and_not_none() {
        let ended = output("x", "Nodes=n1 CPU_IDs=0 Mem=0 GRES=", "");
        assert_eq!(read(&ended, "n1").unwrap().gres, None);
        assert_eq!(read(&ended.replace("gpu:1", "(null)"), "n1").unwrap().gres, Some(vec![]));
    }

    #[test]
    fn a_name_or_comment_neither_forges_nor_hides_the_allocation() {
        let output = output(FORGED, "Nodes=n1 CPU_IDs=0-1 Mem=2 GRES=gpu:1(IDX:0)", FORGED);
        let job = read(&output, "n1").unwrap();
        assert_eq!((job.cpus, job.gres.unwrap()[0].index), (2, 0));
        assert_eq!(parse(&output, "UNUSED", "n1"), None);
    }

    #[test]
    fn a_job_without_an_allocation_cannot_invent_one() {
        assert_eq!(read(&output(FORGED, "", FORGED), "n1"), None);
    }

    #[test]
    fn another_jobs_record_is_not_taken() {
        assert_eq!(first_record("JobId=70 JobName=\nJobId=7 JobName=x", "7"), None);
    }
}
