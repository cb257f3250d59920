//! Scrapes as Prometheus does, and reads what that cost.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use joulebook_tests::exporter::Exporter;
use joulebook_tests::net;
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;

pub struct Scraper {
    url: String,
    pub pid: u32,
}

impl Scraper {
    pub fn new(address: SocketAddr, pid: u32) -> Self {
        Self { url: format!("http://{address}/metrics"), pid }
    }

    pub fn of(exporter: &Exporter) -> Self {
        Self::new(exporter.address, exporter.daemon.id())
    }

    pub fn scrape(&self) {
        let request = net::client().get(&self.url).header("Accept-Encoding", "gzip");
        let request =
            request.header("Accept", "application/openmetrics-text;version=1.0.0,text/plain;q=0.5");
        let reply = request.header("X-Prometheus-Scrape-Timeout-Seconds", "10").send();
        reply.and_then(|reply| reply.error_for_status()?.bytes()).expect("the scrape works");
    }

    pub fn cpu_a_scrape(&self, scrapes: u32) -> Duration {
        let before = cpu_time(self.pid);
        (0..scrapes).for_each(|_| self.scrape());
        (cpu_time(self.pid) - before) / scrapes
    }

    pub fn time_a_scrape(&self, scrapes: u32) -> Duration {
        median((0..scrapes).map(|_| {
            let began = Instant::now();
            self.scrape();
            began.elapsed()
        }))
    }
}

/// Of all a process's threads, in user mode and in the kernel.
pub fn cpu_time(pid: u32) -> Duration {
    clock_getcpuclockid(Pid::from_raw(pid as i32))
        .and_then(|clock| clock.now())
        .expect("the process runs")
        .into()
}

pub fn median<T: PartialOrd + Copy>(values: impl IntoIterator<Item = T>) -> T {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(|a, b| a.partial_cmp(b).expect("no value is NaN"));
    values[values.len() / 2]
}
