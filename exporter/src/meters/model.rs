//! The estimate for a node with no meter: linear in load, from an idle fraction of TDP to TDP.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::thread;

use joulebook_common::energy::{Microjoules, Watts};

use super::Span;
use crate::finding::Finding;

/// Lines of a CPU's name, a tab and its TDP in watts.
const TDP_TABLE: &str = include_str!("../../data/cpu_tdp.tsv");
const IDLE_FRACTION: f64 = 0.25;
/// Server CPUs have 2 to 5 W of TDP for each hardware thread.
const WATTS_PER_THREAD: f64 = 3.5;

pub struct Model {
    tdp: Watts,
    /// Where `tdp` came from.
    basis: String,
}

impl Model {
    pub fn open(procfs: &Path, tdp: Option<Watts>) -> Self {
        if let Some(tdp) = tdp {
            return Self { tdp, basis: "set by --energy.tdp-watts".into() };
        }
        let lines = File::open(procfs.join("cpuinfo")).map(|file| BufReader::new(file).lines());
        Self::of(&Cpus::parse(lines.into_iter().flatten().map_while(Result::ok)))
    }

    fn of(cpus: &Cpus) -> Self {
        let Cpus { name, threads, sockets, .. } = cpus;
        let by_threads = WATTS_PER_THREAD * *threads as f64;
        let (tdp, basis) = match tdp_of(name) {
            None => (by_threads, format!("{threads} threads of an unlisted CPU")),
            Some(tdp) if cpus.virtualised => {
                // A guest's sockets are made up, so only its threads say how much it has.
                let share = match cores_in(name) {
                    Some(cores) => tdp * *threads as f64 / (2.0 * cores),
                    None => by_threads.min(tdp * *sockets as f64),
                };
                (share, format!("a guest's {threads} threads of {name}"))
            }
            Some(tdp) => (tdp * *sockets as f64, format!("{sockets} x {name}")),
        };
        Self { tdp: Watts(tdp), basis }
    }

    pub fn idle(&self) -> Watts {
        Watts(IDLE_FRACTION * self.tdp.0)
    }

    pub fn energy(&self, span: &Span) -> Microjoules {
        // CPU time moves in clock ticks. Capping the load of a short span would lose some of it.
        let at_full_load = span.busy_cpu / span.cpus.max(1);
        self.idle().over(span.elapsed) + Watts(self.tdp.0 - self.idle().0).over(at_full_load)
    }

    pub fn finding(&self) -> Finding {
        let detail = format!("{:.1} W idle to {:.1} W: {}", self.idle().0, self.tdp.0, self.basis);
        Finding::found("Model, where no meter works", detail)
    }
}

/// What `/proc/cpuinfo` says.
#[derive(Default)]
struct Cpus {
    name: String,
    threads: usize,
    sockets: usize,
    virtualised: bool,
}

impl Cpus {
    fn parse(lines: impl Iterator<Item = String>) -> Self {
        let (mut cpus, mut sockets) = (Self::default(), BTreeSet::new());
        for line in lines {
            let Some((key, value)) = line.split_once(':') else { continue };
            match key.trim() {
                "processor" => cpus.threads += 1,
                "model name" => value.trim().clone_into(&mut cpus.name),
                "physical id" => sockets.extend([value.to_owned()]),
                "flags" => cpus.virtualised = value.contains(" hypervisor"),
                _ => {}
            }
        }
        if cpus.threads == 0 {
            cpus.threads = thread::available_parallelism().map_or(1, usize::from);
        }
        Self { sockets: sockets.len().max(1), ..cpus }
    }
}

/// The words that tell a CPU from others, as the kernel and the table both have them.
fn key_words(name: &str) -> Vec<String> {
    const NOISE: [&str; 8] = ["", "0", "amd", "cpu", "intel", "processor", "r", "tm"];
    let name = name.to_ascii_lowercase();
    let name = name.split_once(" gen ").map_or(&*name, |(_, rest)| rest);
    let name = ["@", " with ", " w/ "]
        .iter()
        .fold(name, |name, end| name.split(end).next().unwrap_or(name));
    let words = name.split([' ', '(', ')']);
    let words = words.filter(|word| !NOISE.contains(word) && !word.contains("-core"));
    words.map(String::from).collect()
}

fn tdp_of(name: &str) -> Option<f64> {
    let wanted = key_words(name);
    let number = wanted.iter().find(|word| word.contains(|c: char| c.is_ascii_digit()))?;
    let digits = number.split(|c: char| !c.is_ascii_digit()).max_by_key(|run| run.len())?;
    let mut rows = TDP_TABLE.lines().filter_map(|line| line.split_once('\t'));
    rows.find(|(listed, _)| listed.contains(digits) && key_words(listed) == wanted)?.1.parse().ok()
}

/// AMD's names end in the like of `64-Core Processor`.
fn cores_in(name: &str) -> Option<f64> {
    let cores: u32 = name.split(' ').find_map(|word| word.split_once("-Core")?.0.parse().ok())?;
    (cores > 0).then_some(cores.into())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn tdp(name: &str, threads: usize, sockets: usize, flags: &str) -> f64 {
        let block = |n| {
            let socket = n % sockets;
            format!(
                "processor\t: {n}\nmodel name\t: {name}\nphysical id\t: {socket}\nflags\t: fpu {flags}\n\n"
            )
        };
        let cpuinfo: String = (0..threads).map(block).collect();
        Model::of(&Cpus::parse(cpuinfo.lines().map(String::from))).tdp.0
    }

    #[test]
    fn finds_cpus_by_the_names_that_the_kernel_gives() {
        for (name, watts) in [
            ("Intel(R) Xeon(R) Gold 6148 CPU @ 2.40GHz", Some(150.0)),
            ("Intel(R) Xeon(R) Gold 6148F CPU @ 2.40GHz", Some(160.0)),
            ("Intel(R) Xeon(R) CPU E5-2680 0 @ 2.70GHz", Some(130.0)),
            ("Intel(R) Xeon(R) CPU E5-2680 v4 @ 2.40GHz", Some(120.0)),
            ("INTEL(R) XEON(R) PLATINUM 8558", Some(330.0)),
            ("11th Gen Intel(R) Core(TM) i7-1185G7 @ 3.00GHz", Some(28.0)),
            ("AMD EPYC 7763 64-Core Processor", Some(280.0)),
            ("AMD Ryzen 9 5950X 16-Core Processor", Some(105.0)),
            ("Intel(R) Xeon(R) CPU @ 2.20GHz", None),
            ("AMD EPYC", None),
        ] {
            assert_eq!(tdp_of(name), watts, "{name}");
        }
    }

    #[test]
    fn a_host_has_its_sockets_and_a_guest_its_share() {
        let epyc = "AMD EPYC 7763 64-Core Processor";
        assert_eq!(tdp(epyc, 256, 2, ""), 560.0);
        assert_eq!(tdp(epyc, 32, 32, "hypervisor"), 70.0);
        assert_eq!(tdp("Intel(R) Xeon(R) Gold 6148 CPU", 4, 4, "hypervisor"), 14.0);
        assert_eq!(tdp("Neoverse-N1", 80, 1, ""), 280.0);
    }

    #[test]
    fn power_is_linear_in_load() {
        let model = Model::open(Path::new("/nowhere"), Some(Watts(200.0)));
        let joules = |busy| {
            let (elapsed, busy_cpu) = (Duration::from_secs(10), Duration::from_secs(busy));
            model
                .energy(&Span { elapsed, busy_cpu, cpus: 4, gpu_energy: Microjoules::ZERO })
                .joules()
        };
        assert_eq!([joules(0), joules(20), joules(40)], [500.0, 1250.0, 2000.0]);
    }
}
