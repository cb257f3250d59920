//! What the exporter costs, beside a floor measured in the same run. `docs/performance.md` has the
//! method. The arguments choose among the parts; with none, all run.

mod measure;
mod rig;

use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use joulebook_tests::gpus::Gpus;
use joulebook_tests::process::Daemon;
use joulebook_tests::process::Memory;
use joulebook_tests::{net, wait_until};

use self::measure::{Scraper, cpu_time, median};
use self::rig::Rig;

const PARTS: [(&str, fn()); 6] = [
    ("scrape", scrape),
    ("minute", minute),
    ("one-job", one_job),
    ("memory", memory),
    ("hung", hung),
    ("optional", optional),
];
/// Each round times the baseline and then the exporter, so that both meet the same machine.
const ROUNDS: usize = 15;
const SCRAPES_A_ROUND: u32 = 20;
const OPTIONAL_COLLECTORS: [&str; 7] = [
    "--collector.netdev",
    "--collector.perf.software-events",
    "--discoverer.alloy-targets",
    "--collector.meminfo.all-stats",
    "--collector.slurm.swap-memory-metrics",
    "--collector.slurm.psi-metrics",
    "--collector.slurm.blkio-metrics",
];

fn main() {
    joulebook_exporter::privileges::raise_open_file_limit();
    let wanted: Vec<_> = std::env::args().skip(1).collect();
    for (_, part) in
        PARTS.iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|part| part == name))
    {
        part();
    }
}

fn report(what: &str, figure: f64, unit: &str, target: f64, detail: String) {
    let verdict = if figure <= target { "met" } else { "MISSED" };
    println!("{what:42} {figure:6.2} {unit:16} target {target}: {verdict:6}  ({detail})");
}

/// The medians of two costs, and of their ratio.
fn compare(
    mut baseline: impl FnMut() -> Duration,
    mut ours: impl FnMut() -> Duration,
) -> (Duration, Duration, f64) {
    let rounds: Vec<_> = (0..ROUNDS).map(|_| (baseline(), ours())).collect();
    let ratio = median(rounds.iter().map(|(baseline, ours)| ours.div_duration_f64(*baseline)));
    (median(rounds.iter().map(|round| round.0)), median(rounds.iter().map(|round| round.1)), ratio)
}

fn scrape() {
    for jobs in [128, 1024] {
        let rig = Rig::new(jobs);
        let exporter = rig.exporter(|_| {});
        let scraper = Scraper::of(&exporter);
        let (floor, ours, ratio) =
            compare(|| rig.floor(), || scraper.cpu_a_scrape(SCRAPES_A_ROUND));
        report(
            &format!("CPU for a scrape, {jobs} jobs"),
            ratio,
            "x the floor",
            3.0,
            format!("{ours:.2?} against {floor:.2?}"),
        );
    }
}

fn minute() {
    let rig = Rig::new(128);
    let exporter = rig.exporter(|_| {});
    let scraper = Scraper::of(&exporter);
    // Young jobs are looked at more often.
    let _ = cpu_of_a_minute(&scraper, &rig);
    let (ours, floor) = cpu_of_a_minute(&scraper, &rig);
    report(
        "CPU for a minute, 128 jobs, four scrapes",
        ours.div_duration_f64(floor),
        "x the floor",
        24.0,
        format!("{ours:.2?} against {floor:.2?}"),
    );
}

/// The exporter's CPU time, and the floor during that minute.
fn cpu_of_a_minute(scraper: &Scraper, rig: &Rig) -> (Duration, Duration) {
    let (before, began) = (cpu_time(scraper.pid), Instant::now());
    let floors = [1, 2, 3, 4].map(|quarter| {
        scraper.scrape();
        sleep(Duration::from_secs(2));
        let floor = rig.floor();
        sleep((Duration::from_secs(15) * quarter).saturating_sub(began.elapsed()));
        floor
    });
    (cpu_time(scraper.pid) - before, median(floors))
}

fn one_job() {
    let rig = Rig::new(1);
    let exporter = rig.exporter(|_| {});
    let address = net::free_address();
    let mut peer = Daemon::start(
        Command::new("prometheus-node-exporter").arg(format!("--web.listen-address={address}")),
    );
    peer.wait_until("node_exporter answers", || net::get(&format!("http://{address}/")).is_ok());
    let (theirs, ours) = (Scraper::new(address, peer.id()), Scraper::of(&exporter));
    let (theirs, ours, ratio) =
        compare(|| theirs.cpu_a_scrape(SCRAPES_A_ROUND), || ours.cpu_a_scrape(SCRAPES_A_ROUND));
    report(
        "CPU for a scrape, one job",
        ratio * 100.0,
        "% of node_exporter",
        5.0,
        format!("{ours:.2?} against {theirs:.2?}"),
    );
}

fn memory() {
    let rig = Rig::new(128);
    let exporter = rig.exporter(|_| {});
    let scraper = Scraper::of(&exporter);
    scraper.cpu_a_scrape(SCRAPES_A_ROUND);
    report(
        "Resident memory, 128 jobs",
        Memory::Resident.mib(scraper.pid),
        "MiB",
        10.0,
        "no NVML".into(),
    );

    let sizes = [0, 1, 2, 3, 4].map(|fifth| {
        for batch in 0..200 {
            let first = 1000 + fifth * 20_000 + batch * 100;
            rig.come_and_go(first..first + 100);
            if batch % 5 == 4 {
                scraper.scrape();
            }
        }
        Memory::Resident.mib(scraper.pid)
    });
    report(
        "Resident memory after 100,000 more jobs",
        sizes[4],
        "MiB",
        10.0,
        format!("after each 20,000: {sizes:.2?}"),
    );
}

fn hung() {
    let rig = Rig::new(128);
    let gpus = Gpus::new(rig.folder(), &[0, 1]);
    let healthy = rig.exporter(|_| {});
    let hung = rig.exporter(|command| {
        _ = gpus.attach(command).args(["--collector.ipmi.dcmi.cmd", "sleep 1000"])
    });
    wait_until("the GPUs are read", || {
        hung.scrape().sum("ceems_scrape_collector_success", &[("collector", "gpu")]) == Some(1.0)
    });
    (0..2).for_each(|gpu| gpus.set(gpu, "millijoules", "hang"));
    sleep(Duration::from_secs(15));
    let (healthy, hung) = (Scraper::of(&healthy), Scraper::of(&hung));
    let (healthy, hung, ratio) =
        compare(|| healthy.time_a_scrape(SCRAPES_A_ROUND), || hung.time_a_scrape(SCRAPES_A_ROUND));
    report(
        "Scrape time with a hung BMC and GPUs",
        ratio,
        "x without them",
        1.1,
        format!("{hung:.2?} against {healthy:.2?}"),
    );
}

fn optional() {
    let rig = Rig::new(128);
    let plain = rig.exporter(|_| {});
    for flag in OPTIONAL_COLLECTORS {
        let exporter = rig.exporter(|command| _ = command.arg(flag));
        let (plain, with) = (Scraper::of(&plain), Scraper::of(&exporter));
        let (plain, _, ratio) =
            compare(|| plain.cpu_a_scrape(SCRAPES_A_ROUND), || with.cpu_a_scrape(SCRAPES_A_ROUND));
        println!(
            "{flag:42} {:+6.0} µs a scrape of 128 jobs ({plain:.2?} without it)",
            (ratio - 1.0) * plain.as_secs_f64() * 1e6
        );
    }
}
