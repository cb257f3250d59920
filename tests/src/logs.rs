//! What the schedulers that keep a log would write of a simulated job.

use std::fmt::Write as _;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use joulebook::accounting::timestamp;
use joulebook_common::manager::Manager;
use serde_json::{Value, json};

use crate::cluster::{Job, Millis, node_name};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Log {
    /// Open Cluster Scheduler's. A parallel job has one record, which names its first node.
    Jsonl,
    /// Grid Engine's, likewise.
    Colons,
    /// With only the `S` record of each job.
    PbsStarts,
    /// With only the `E` record of each job.
    PbsEnds,
    /// With its `Q` and `S` records too.
    Pbs,
    Lsf,
}

impl Log {
    pub fn manager(self) -> Manager {
        match self {
            Self::Jsonl | Self::Colons => Manager::Gridengine,
            Self::PbsStarts | Self::PbsEnds | Self::Pbs => Manager::Pbs,
            Self::Lsf => Manager::Lsf,
        }
    }

    /// An entry of `clusters` that reads the log in `folder`.
    pub fn cluster(self, id: &str, folder: &Path, updaters: &[&str]) -> Value {
        let extra = json!({"accounting_path": folder});
        json!({"id": id, "manager": self.manager().name(), "updaters": updaters, "extra_config": extra})
    }

    /// Adds the records of `jobs`, which have ended, to the log in `folder`.
    pub fn append(self, folder: &Path, jobs: impl IntoIterator<Item = Job>) {
        let name = match self {
            Self::Jsonl => "accounting.jsonl",
            Self::Colons => "accounting",
            Self::PbsStarts | Self::PbsEnds | Self::Pbs => "20260131",
            Self::Lsf => "lsb.acct",
        };
        let file = File::options().create(true).append(true).open(folder.join(name));
        let mut file = BufWriter::new(file.expect("the folder is writable"));
        for job in jobs {
            writeln!(file, "{}", self.records(&job)).expect("the disk has room");
        }
        file.flush().expect("the disk has room");
    }

    fn records(self, job: &Job) -> String {
        let Job { name, user, project, workdir, cpus: each, .. } = job;
        let (id, task) = job.array.unwrap_or((job.id, 0));
        let (start, end) = (job.time.start / 1000, job.time.end / 1000);
        let hosts = Vec::from_iter(job.nodes.clone().map(node_name));
        let (host, nodes, cpus) = (&hosts[0], hosts.len(), *each as usize * hosts.len());
        let (length, cpu) = (end - start, job.cpu_seconds(job.time.end));
        let joined = |entry: &dyn Fn(&String) -> String, between| {
            Vec::from_iter(hosts.iter().map(entry)).join(between)
        };
        match self {
            Self::Jsonl => {
                let [start, end] = [job.time.start, job.time.end].map(|time| time * 1000);
                format!(
                    r#"{{"job_number":{id},"task_number":{task},"start_time":{start},"end_time":{end},"owner":"{user}","group":"users","account":"sge","qname":"all.q","hostname":"{host}","project":"{project}","department":"defaultdepartment","slots":{cpus},"job_name":"{name}","priority":0,"submission_time":{start},"submit_cmd_line":"qsub -P {project} {name}.sh","category":"-l h_rt=8640000,h_vmem=2G","failed":0,"exit_status":0,"usage":{{"rusage":{{"ru_wallclock":{length},"ru_utime":{cpu:.6},"ru_stime":0.161309,"ru_maxrss":10284,"ru_ixrss":0,"ru_ismrss":0,"ru_idrss":0,"ru_isrss":0,"ru_minflt":504,"ru_majflt":0,"ru_nswap":0,"ru_inblock":0,"ru_oublock":11,"ru_msgsnd":0,"ru_msgrcv":0,"ru_nsignals":0,"ru_nvcsw":248,"ru_nivcsw":14}},"eusage":{{"wallclock":{length}.022342,"cpu":{cpu:.5},"mem":0.0043125152587890625,"io":0.000008341856300830841,"iow":0.0,"maxvmem":21049344.0,"maxrss":10530816.0}}}}}}"#
                )
            }
            Self::Colons => format!(
                "all.q:{host}:users:{user}:{name}:{id}:sge:0:{start}:{start}:{end}:0:0:{length}:{cpu:.6}:\
                 0.004674:4712.000000:0:0:0:0:950:2:0:80.000000:72:0:0:0:24:460:{project}:\
                 defaultdepartment:NONE:{cpus}:{task}:{cpu:.6}:0.002159:0.000057:\
                 -l h_rt=8640000,h_vmem=2G:0.000000:NONE:6090752.000000:0:0"
            ),
            Self::PbsStarts | Self::PbsEnds | Self::Pbs => {
                let uuid = job.uuid_under(Manager::Pbs);
                let head = |time, kind| {
                    format!(
                        "{};{kind};{uuid}.server;user={user} group=users project={project} \
                         jobname={name} queue=workq ctime={start} qtime={start} etime={start}",
                        clock(time)
                    )
                };
                let asked = format!(
                    "Resource_List.ncpus={cpus} Resource_List.nodect={nodes} Resource_List.place=scatter \
                     Resource_List.select={nodes}:ncpus={each} Resource_List.walltime=2400:00:00"
                );
                let placed = format!(
                    "start={start} exec_host={} exec_vnode={} {asked}",
                    joined(&|host| format!("{host}/0*{each}"), "+"),
                    joined(&|host| format!("({host}:ncpus={each}:mem=31457280kb)"), "+"),
                );
                if self == Self::PbsStarts {
                    return format!("{} {placed}", head(job.time.start, 'S'));
                }
                let mut text = String::new();
                if self == Self::Pbs {
                    _ = writeln!(text, "{} {asked}", head(job.time.start, 'Q'));
                    _ = writeln!(text, "{} {placed}", head(job.time.start, 'S'));
                }
                text + &format!(
                    "{} {placed} session=95643 end={end} Exit_status=0 resources_used.cpupercent=156 \
                     resources_used.cput=00:00:30 resources_used.mem=3163632kb \
                     resources_used.ncpus={cpus} resources_used.vmem=23445720kb \
                     resources_used.walltime=00:00:19 run_count=1",
                    head(job.time.end, 'E')
                )
            }
            Self::Lsf => format!(
                r#""JOB_FINISH" "10.1" {end} {id} 1001 33554434 {cpus} {start} 0 0 {start} "{user}" "normal" "" "" "" "login1" "{workdir}" "" "%J.out" "%J.err" "{start}.{id}" 0 {nodes} {} 64 100.0 "{name}" "./{name}.sh" {cpu:.6} 0.006155 3748 0 -1 0 0 436 4 0 928 0 -1 0 0 0 19 2 -1 "" "{project}" 0 {cpus} "" "" {task} 2048 0 "" "" "" "" 0 "" 0 "" -1 "/{user}" "" "" "" -1 "" "" 5136 "" {start} "" "" 2 1032 "0" 1033 "0" 0 -1 4194304 1024 "select[type == local] order[r15s:pg] rusage[mem=2048.00] " "" -1 "" -1 0 "" 0 0 "" {length} "{workdir}" 0 "" 0.000000 0.00 0.00 0.00 0.00 1 "{host}" -1 0 0 0 0"#,
                joined(&|host| format!(r#""{each}*{host}""#), " ")
            ),
        }
    }
}

fn clock(time: Millis) -> String {
    timestamp(time).strftime("%m/%d/%Y %H:%M:%S").to_string()
}
