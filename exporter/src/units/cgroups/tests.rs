use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use tempfile::TempDir;

use super::*;
use crate::ledger::{Hold, Ledger, NodeUsage, RunUsage};
use crate::slurm;
use crate::units::{Continuity, managers};

const SECOND: Duration = Duration::from_secs(1);
const SCOPE: &str = "slurmstepd.scope";

/// A node of 8 CPUs, of which 4 are busy, that is read once a second.
struct Rig {
    jobs: CgroupJobs,
    ledger: Ledger,
    ticks: u32,
    folder: TempDir,
}

impl Rig {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let paths = Paths {
            cgroupfs: folder.path().into(),
            procfs: folder.path().join("proc"),
            ..Paths::default()
        };
        let setting = Setting { paths, extras: Extras::default(), domains: None };
        let jobs = CgroupJobs::new(managers::ALL.into(), None, setting);
        Self { jobs, ledger: Ledger::new(0), ticks: 0, folder }
    }

    fn write(&self, file: &str, text: &str) -> PathBuf {
        let file = self.folder.path().join(file);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(&file, text).unwrap();
        file
    }

    fn count(&self, cgroup: &str, seconds: u64) -> PathBuf {
        self.write(&format!("{cgroup}/cpu.stat"), &format!("usage_usec {seconds}000000"))
    }

    fn remove(&self, cgroup: &str) {
        fs::remove_dir_all(self.folder.path().join(cgroup)).unwrap();
    }

    fn tick(&mut self) -> Vec<RunUsage> {
        self.tick_late(Duration::ZERO)
    }

    fn tick_late(&mut self, delay: Duration) -> Vec<RunUsage> {
        self.ticks += 1;
        let moment = Moment {
            now: 0,
            since_boot: SECOND * self.ticks,
            taken: Instant::now() - delay,
            elapsed: SECOND,
            continuity: Continuity::Watched,
            node: NodeUsage { cpus: 8, busy: 4 * SECOND, ..NodeUsage::default() },
            thorough: false,
        };
        let mut controller = slurm::Controller::new();
        let mut report = Report::new(&mut self.ledger, &mut controller, "node");
        self.jobs.read(&moment, &mut report);
        report.usage
    }

    fn cpus_held(&mut self) -> Vec<Option<u32>> {
        let cpus = |usage: &RunUsage| match usage.hold {
            Hold::Allocated { cpus, .. } => Some(cpus),
            _ => None,
        };
        self.tick().iter().map(cpus).collect()
    }
}

#[test]
fn a_failed_reading_neither_delays_nor_doubles_cpu_time() {
    let mut rig = Rig::new();
    rig.write("slurmstepd.scope/job_7/cpuset.cpus", "0-7");
    for text in ["usage_usec 4000000", "", "usage_usec 12000000"] {
        rig.write("slurmstepd.scope/job_7/cpu.stat", text);
        assert_eq!(rig.tick()[0].cpu, 4 * SECOND, "{text}");
    }
}

#[test]
fn a_job_that_goes_while_a_tick_is_held_up_gets_all_its_cpu_time() {
    let mut rig = Rig::new();
    rig.write("slurmstepd.scope/job_7/cpuset.cpus", "0");
    rig.count("slurmstepd.scope/job_7", 1);
    rig.count(SCOPE, 1);
    rig.tick();
    rig.count(SCOPE, 11);
    rig.remove("slurmstepd.scope/job_7");
    assert_eq!(rig.tick_late(10 * SECOND)[0].cpu, 10 * SECOND);
}

#[test]
fn a_job_that_goes_after_the_nodes_counter_was_read_claims_in_the_next_reading_too() {
    let mut rig = Rig::new();
    rig.count("slurmstepd.scope/job_7", 4);
    rig.tick();
    rig.remove("slurmstepd.scope/job_7");
    let mut cpu = |delay| rig.tick_late(delay).first().map(|usage| usage.cpu);
    assert_eq!([SECOND; 3].map(&mut cpu), [Some(4 * SECOND), Some(4 * SECOND), None]);
    assert!(rig.ledger.runs()[0].ending.is_some());
}

#[test]
fn a_job_that_is_half_removed_after_its_parent_was_read_claims_in_the_next_reading_too() {
    let mut rig = Rig::new();
    let count = |rig: &Rig, cgroup: &str, seconds: u64| {
        rig.write(&format!("cpuacct/{cgroup}/cpuacct.usage"), &format!("{seconds}000000000"))
    };
    let job = "slurm/uid_0/job_7";
    let processes = rig.write(&format!("freezer/{job}/cgroup.procs"), "1");
    count(&rig, job, 1);
    count(&rig, "slurm", 1);
    rig.tick();
    rig.remove(&format!("cpuacct/{job}"));
    fs::write(processes, "").unwrap();
    count(&rig, "slurm", 2);
    assert_eq!(rig.tick_late(SECOND)[0].cpu, SECOND);
    count(&rig, "slurm", 5);
    assert_eq!(rig.tick()[0].cpu, 3 * SECOND);
    assert!(rig.ledger.runs()[0].ending.is_some());

    // A later step's counter starts from zero, whatever was charged unread.
    count(&rig, job, 2);
    assert_eq!(rig.tick()[0].cpu, 2 * SECOND);
}

#[test]
fn a_job_that_empties_while_a_tick_is_held_up_gets_all_its_cpu_time() {
    let mut rig = Rig::new();
    let counter = rig.count("slurmstepd.scope/job_7", 0);
    rig.write("slurmstepd.scope/job_7/cpuset.cpus", "0");
    let list = rig.write("slurmstepd.scope/job_7/cgroup.procs", "1");
    rig.tick();
    // Opening a pipe holds the tick up, between the job's counter and its processes.
    fs::remove_file(&list).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, &list, rustix::fs::Mode::RWXU).unwrap();
    rig.write("slurmstepd.scope/job_7/step_0/cgroup.procs", "");
    let job = std::thread::spawn(move || {
        std::thread::sleep(SECOND / 4);
        fs::write(counter, "usage_usec 3000000").unwrap();
        fs::File::options().read(true).write(true).open(list).unwrap()
    });
    assert_eq!(rig.tick()[0].cpu, 3 * SECOND);
    assert!(rig.ledger.runs()[0].ending.is_some());
    job.join().unwrap();
}

#[test]
fn a_machine_is_not_charged_for_the_containers_beside_it() {
    let (mut rig, machine) = (Rig::new(), r"machine.slice/machine-qemu\x2d1\x2dvm.scope");
    for (seconds, total) in [(1, 3), (3, 8)] {
        rig.count("machine.slice/libpod-a.scope", seconds);
        rig.count("machine.slice/libpod-b.scope", seconds);
        rig.count("machine.slice", total);
        if seconds == 1 {
            rig.count(machine, 1);
        } else {
            rig.remove(machine);
        }
        assert_eq!(rig.tick()[0].cpu, SECOND);
    }
}

#[test]
fn on_a_hybrid_node_a_pod_is_one_run_that_is_read_under_v1() {
    let mut rig = Rig::new();
    rig.count("unified/kubepods/poda", 1);
    rig.tick();
    rig.write("cpuacct/kubepods/poda/cpuacct.usage", "3000000000");
    rig.write("memory/kubepods/poda/memory.usage_in_bytes", "4096");
    let usage = rig.tick();
    assert_eq!((usage.len(), usage[0].cpu, usage[0].memory), (1, 2 * SECOND, Some(4096)));

    // This one comes and goes unseen.
    for top in ["unified", "cpuacct"] {
        rig.write(&format!("{top}/kubepods/podb/tasks"), "");
        rig.remove(&format!("{top}/kubepods/podb"));
    }
    rig.tick();
    assert_eq!(rig.ledger.runs().len(), 2);
}

#[test]
fn a_parallel_job_holds_its_tasks_cpus_and_an_unbound_job_what_it_uses() {
    let (mut rig, slice) = (Rig::new(), "a.slice/a-jobs.slice/a-jobs-1.slice");
    rig.write(&format!("{slice}/a.1.master.scope/cpuset.cpus"), "0-1");
    let freezer = rig.write(&format!("{slice}/a.1-1.node.scope/cgroup.freeze"), "0");
    rig.write(&format!("{slice}/a.1-1.node.scope/cpuset.cpus"), "1-2,5");
    rig.write("lsf/c/job.2.1.1/cpuset.cpus", "0-7");
    rig.write("pbs_jobs.service/jobs/3.1/cpuset.cpus", "0-7");
    assert_eq!(rig.cpus_held(), [Some(4), None, Some(8)]);
    fs::write(freezer, "1").unwrap();
    assert_eq!(rig.cpus_held(), [Some(0), None, Some(8)]);
}

#[test]
fn a_stopped_job_holds_its_cpus_until_another_is_given_them() {
    let mut rig = Rig::new();
    rig.write("proc/9/stat", &format!("9 (a.out) T{}", " 0".repeat(49)));
    rig.write("cpuset/torque/1.head/cgroup.procs", "9");
    rig.write("cpuset/torque/1.head/cpuset.cpus", "0-3");
    rig.tick();
    assert_eq!(rig.cpus_held(), [Some(4)]);
    rig.write("cpuset/torque/2.head/cpuset.cpus", "2-3");
    rig.tick();
    assert_eq!(rig.cpus_held(), [Some(0), Some(2)]);
}

#[test]
fn two_cgroups_of_one_job_make_no_duplicate_series() {
    let mut rig = Rig::new();
    rig.count("lsf/c/job.300[1].10.5", 1);
    rig.count("lsf/c/job.300[1].11.5", 1);
    assert_eq!(rig.tick().len(), 2);
    assert_ne!(rig.ledger.runs()[0].started, rig.ledger.runs()[1].started);
    assert_eq!(rig.jobs.units().count(), 1);
}
