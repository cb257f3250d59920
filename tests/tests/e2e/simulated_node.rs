//! The real exporter's shares, against what a simulated node is known to have spent.

use std::thread::sleep;
use std::time::Duration;

use joulebook_common::series;
use joulebook_tests::node::{CPUS, Cgroups, IDLE_WATTS, Job, MEMORY, Node, WATTS_PER_BUSY_CPU};
use joulebook_tests::{assert_near, wait_until};

const LAYOUTS: [Cgroups; 3] = [Cgroups::V1, Cgroups::V2, Cgroups::Both];
/// A job's edges are noticed some milliseconds late, which must be small beside this.
const JOB_TIME: Duration = Duration::from_secs(8);

fn on_each_layout(test: fn(Cgroups)) {
    std::thread::scope(|scope| {
        for cgroups in LAYOUTS {
            let thread = std::thread::Builder::new().name(format!("{cgroups:?}"));
            thread.spawn_scoped(scope, move || test(cgroups)).unwrap();
        }
    });
}

#[test]
fn a_job_that_holds_and_loads_every_cpu_pays_for_all_that_was_fed_in() {
    on_each_layout(|cgroups| {
        let node = Node::new(cgroups);
        let exporter = node.exporter();
        sleep(Duration::from_millis(700));
        let start = node.start_job(Job::new(1, 0..CPUS, CPUS.into()));
        sleep(JOB_TIME);
        let end = node.end_job(1);
        // Idle time on either side is not the job's, though no scrape marks its edges.
        sleep(Duration::from_millis(700));
        assert_near("the job's energy", exporter.final_energy(1), end.joules - start.joules, 0.01);
    });
}

#[test]
fn jobs_that_share_a_node_pay_for_what_they_hold_and_what_they_burn() {
    on_each_layout(|cgroups| {
        let node = Node::new(cgroups);
        let exporter = node.exporter();
        node.set_system_load(0.5);
        // Each with its share of the floor: by CPUs, or by memory where it holds more of that.
        let jobs = [
            (Job::new(1, 0..3, 3.0), 3.0 / 8.0),
            (Job::new(2, 3..5, 0.0), 2.0 / 8.0),
            (Job { memory_limit: Some(MEMORY / 4), ..Job::new(3, 5..6, 0.0) }, 1.0 / 4.0),
        ];
        let starts = jobs.clone().map(|(job, _)| node.start_job(job));
        sleep(JOB_TIME);
        let ends = jobs.clone().map(|(job, _)| node.end_job(job.id));

        let mut of_jobs = 0.0;
        for (((job, share), start), end) in jobs.into_iter().zip(starts).zip(ends) {
            let watts = IDLE_WATTS * share + WATTS_PER_BUSY_CPU * job.load;
            let joules = exporter.final_energy(job.id);
            let expected = watts * (end.seconds - start.seconds);
            assert_near(&format!("job {}'s energy", job.id), joules, expected, 0.02);
            of_jobs += joules;
        }
        let scrape = exporter.scrape();
        let account = |labels| scrape.sum(series::NODE_ENERGY, labels).unwrap();
        assert_near("the jobs' account", account(&[("account", "jobs")]), of_jobs, 1e-9);
        let metered = scrape.sum(series::METER_ENERGY, &[("role", "booked")]).unwrap();
        assert_near("all accounts", account(&[]), metered, 1e-9);
    });
}

#[test]
fn a_job_id_that_comes_again_is_a_new_run() {
    on_each_layout(|cgroups| {
        let node = Node::new(cgroups);
        let exporter = node.exporter();
        let runs = |family| exporter.scrape().select(family, &[("uuid", "7")]).len();
        for count in 1..=2 {
            node.start_job(Job::new(7, 0..2, 1.0));
            wait_until("the run is counted", || runs(series::UNIT_ENERGY) == count);
            node.end_job(7);
        }
        wait_until("both runs are final", || runs(series::UNIT_END) == 2);
    });
}
