//! Software events, on the kernel's own cgroups.

use std::fs;
use std::process::Command;

use joulebook_tests::exporter::Exporter;
use joulebook_tests::node::Layout;
use joulebook_tests::process::{Daemon, stdout_of};
use joulebook_tests::real_cgroups::{RealCgroups, V1_CONTROLLERS};
use joulebook_tests::slurm_lab::{SlurmLab, User};
use joulebook_tests::{assert_near, cannot_run, net, wait_for, wait_until};
use rustix::process::Signal;
use rustix::thread::CapabilitySet;
use tempfile::TempDir;

use super::{Auditor, of_job, status_of, through, works};

const FAULTS: &str = "ceems_perf_page_faults_total";
const SLEEP: &str = "exec sleep 600";

fn may_count() -> bool {
    let held = rustix::thread::capabilities(None).unwrap().permitted;
    let paranoia = fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap_or_default();
    let allowed = held.contains(CapabilitySet::PERFMON | CapabilitySet::SYS_PTRACE)
        && paranoia.trim().parse().is_ok_and(|level: i32| level <= 2);
    if !allowed {
        cannot_run("it needs CAP_PERFMON, CAP_SYS_PTRACE and kernel.perf_event_paranoid <= 2");
    }
    allowed
}

fn command(cgroups: &RealCgroups, folder: &TempDir) -> Command {
    let mut command = Exporter::command(folder.path());
    command.arg("--path.cgroupfs").arg(cgroups.root());
    command.args(["--collector.perf.software-events", "--no-collector.local"]);
    command
}

fn open_counters(exporter: &Exporter) -> usize {
    let files = fs::read_dir(format!("/proc/{}/fd", exporter.daemon.id())).unwrap().flatten();
    let targets = files.filter_map(|file| fs::read_link(file.path()).ok());
    targets.filter(|target| target.to_string_lossy().contains("perf_event")).count()
}

fn capabilities(exporter: &Exporter) -> CapabilitySet {
    let bits = u64::from_str_radix(&status_of(exporter.daemon.id(), "CapPrm"), 16).unwrap();
    CapabilitySet::from_bits_retain(bits)
}

/// The kernel's other count of the faults of a process and of the children that it has reaped.
fn faults_in_procfs(process: &Daemon) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{}/stat", process.id())).unwrap();
    stat.split(' ').skip(9).take(4).map(|count| count.parse::<f64>().unwrap()).sum()
}

#[test]
fn a_jobs_short_lived_processes_are_counted_once_under_both_versions() {
    if !may_count() {
        return;
    }
    for (cgroups, v1) in [(RealCgroups::v2(), false), (RealCgroups::v1(&V1_CONTROLLERS), true)] {
        let (Some(cgroups), folder) = (cgroups, TempDir::new().unwrap()) else { continue };
        let (exporter, mut auditor) =
            (Exporter::start(&mut command(&cgroups, &folder)), Auditor::default());
        let work = "kill -STOP $$; for i in $(seq 200); do /bin/true; done; kill -STOP $$";
        let is_stopped = |process: &Daemon| status_of(process.id(), "State").starts_with('T');
        let mut processes = [7, 8].map(|id| {
            cgroups.add_job(id);
            let process = cgroups.start(id, work);
            wait_until("it waits", || is_stopped(&process));
            if v1 {
                let task = cgroups.job("cpuacct", id).join("step_batch/task_0");
                fs::create_dir(&task).unwrap();
                fs::write(task.join("cgroup.procs"), process.id().to_string()).unwrap();
            }
            process
        });
        let [busy, idle] =
            ["7", "8"].map(|id| of_job(&auditor.wait_for(&exporter, FAULTS, id, 0.0), FAULTS, id));

        let before = faults_in_procfs(&processes[0]);
        processes[0].signal(Signal::CONT);
        wait_until("its work is done", || {
            auditor.scrape(&exporter);
            is_stopped(&processes[0]) && faults_in_procfs(&processes[0]) > before + 5000.0
        });
        let expected = faults_in_procfs(&processes[0]) - before;
        let scrape = auditor.wait_for(&exporter, FAULTS, "7", busy.unwrap() + 0.9 * expected);
        assert_near("faults", of_job(&scrape, FAULTS, "7").unwrap() - busy.unwrap(), expected, 0.1);
        assert!(of_job(&scrape, "ceems_perf_context_switches_total", "7") > Some(200.0));
        assert_eq!(of_job(&scrape, FAULTS, "8"), idle);
        assert_eq!(works(&scrape, "perf"), Some(true));
        // It also keeps the right to enter the test's private folders.
        let kept = capabilities(&exporter) - CapabilitySet::DAC_READ_SEARCH;
        assert_eq!(kept, CapabilitySet::PERFMON);

        drop(processes);
        [7, 8].into_iter().for_each(|id| cgroups.remove_job(id));
        wait_until("the counters are closed and their series gone", || {
            exporter.scrape().select(FAULTS, &[]).is_empty() && open_counters(&exporter) == 0
        });
    }
}

#[test]
fn other_managers_units_are_counted_and_listed_for_profiling() {
    if !may_count() {
        return;
    }
    for cgroups in [RealCgroups::v2(), RealCgroups::v1(&V1_CONTROLLERS)] {
        let (Some(mut cgroups), folder) = (cgroups, TempDir::new().unwrap()) else { continue };
        let exporter =
            Exporter::start(command(&cgroups, &folder).arg("--discoverer.alloy-targets"));
        let units =
            [(Layout::Pod { uid: "a-b".into() }, "a-b"), (Layout::Lsf { index: Some(1) }, "7[1]")];
        for (layout, uuid) in units {
            cgroups.lay_out(layout);
            cgroups.add_job(7);
            let _process = cgroups.start(7, "while :; do sleep 0.05; done");
            Auditor::default().wait_for(&exporter, FAULTS, uuid, 100.0);
            wait_until("it is a target", || {
                let targets = net::get(&format!("http://{}/alloy-targets", exporter.address));
                targets.is_ok_and(|targets| targets.contains(uuid))
            });
        }
    }
}

#[test]
fn two_cgroups_of_one_job_are_one_series() {
    let (true, Some(mut cgroups)) = (may_count(), RealCgroups::v2()) else { return };
    let folder = TempDir::new().unwrap();
    let exporter = Exporter::start(&mut command(&cgroups, &folder));
    let _processes = [("1", SLEEP), ("2", "while :; do sleep 0.05; done")].map(|(task, work)| {
        cgroups.lay_out(Layout::Path(format!("lsf/c/job.7.{task}.5")));
        cgroups.add_job(7);
        cgroups.start(7, work)
    });
    let scrape = Auditor::default().wait_for(&exporter, FAULTS, "7", 1000.0);
    assert_eq!(scrape.select(FAULTS, &[]).len(), 1);
}

#[test]
fn real_slurms_tasks_are_counted_once_under_cgroup_v1() {
    if !may_count() {
        return;
    }
    let (Some(lab), folder) = (SlurmLab::enter(), TempDir::new().unwrap()) else { return };
    let exporter =
        Exporter::start(Exporter::command(folder.path()).arg("--collector.perf.software-events"));
    let gate = lab.work().join("gate");
    stdout_of(Command::new("mkfifo").args(["-m", "666"]).arg(&gate));
    // The task says how many faults its children have had, before and after its work.
    let task = "faults() { cut -d\\  -f11 /proc/$$/stat > faults; }; faults; read _ < gate; \
                for i in $(seq 500); do /bin/true; done; faults; touch done; exec sleep 600";
    let id = lab.sbatch(User::Alice, "counted", &[], &format!("srun sh -c '{task}'"));
    let reported =
        || fs::read_to_string(lab.work().join("faults")).ok()?.trim().parse::<f64>().ok();
    let before = wait_for("the task starts", reported);
    let mut auditor = Auditor::default();
    // Counters are opened after a tick, and a scrape is one.
    let [.., counted] =
        [0; 3].map(|_| of_job(&auditor.wait_for(&exporter, FAULTS, &id, 0.0), FAULTS, &id));

    fs::write(gate, "\n").unwrap();
    wait_until("its work is done", || lab.work().join("done").exists());
    let (expected, counted) = (reported().unwrap() - before, counted.unwrap());
    let scrape = auditor.wait_for(&exporter, FAULTS, &id, counted + 0.9 * expected);
    assert_near("faults", of_job(&scrape, FAULTS, &id).unwrap() - counted, expected, 0.3);
}

#[test]
fn only_jobs_that_opt_in_and_only_the_events_named_are_counted() {
    if !may_count() {
        return;
    }
    let (Some(cgroups), folder) = (RealCgroups::v2(), TempDir::new().unwrap()) else { return };
    let flags = ["--collector.perf.env-var=COUNT", "--collector.perf.software-profilers=PageFault"];
    let exporter = Exporter::start(command(&cgroups, &folder).args(flags));
    let _processes = [(7, "COUNT_NOT=COUNT"), (8, "COUNT=")].map(|(id, variable)| {
        cgroups.add_job(id);
        cgroups.start(id, &format!("exec env {variable} setpriv --reuid 2001 sleep 600"))
    });
    let scrape = Auditor::default().wait_for(&exporter, FAULTS, "8", 0.0);
    assert_eq!(scrape.0.iter().filter(|it| it.name.starts_with("ceems_perf_")).count(), 1);
}

#[test]
fn jobs_beyond_the_open_files_have_no_series_and_the_scrape_says_so() {
    if !may_count() {
        return;
    }
    let (Some(cgroups), folder) = (RealCgroups::v2(), TempDir::new().unwrap()) else { return };
    let _processes: Vec<_> =
        (0..40).inspect(|&id| cgroups.add_job(id)).map(|id| cgroups.start(id, SLEEP)).collect();
    let limited = &mut through(&["prlimit", "--nofile=700"], &command(&cgroups, &folder));
    let exporter = Exporter::start(limited);
    wait_until("the cure is logged", || {
        exporter.scrape();
        exporter.daemon.log().contains("LimitNOFILE")
    });
    let scrape = exporter.scrape();
    assert_eq!(works(&scrape, "perf"), Some(false));
    assert_eq!(scrape.select("ceems_compute_unit_cpu_user_seconds_total", &[]).len(), 40);
    assert!(scrape.select(FAULTS, &[]).len() < 40 && open_counters(&exporter) < 700 - 512);
}

#[test]
fn with_no_collector_on_there_is_no_capability_counter_or_thread() {
    let folder = TempDir::new().unwrap();
    let exporter = Exporter::start(&mut Exporter::command(folder.path()));
    assert_eq!((capabilities(&exporter), open_counters(&exporter)), (CapabilitySet::empty(), 0));
    let threads = joulebook_tests::gpus::threads(exporter.daemon.id());
    for name in ["perf", "netdev", "infiniband", "rdma", "alloy_targets", "web-config"] {
        assert!(threads.iter().all(|(thread, _)| thread.trim() != name), "{name} runs");
    }
}
