//! A busy cluster whose samples are worked out, not simulated tick by tick, so that it can be large.

use std::ops::RangeInclusive;

use anyhow::{Result, ensure};
use joulebook::accounting::{HOUR, MINUTE, Millis, Slot, seconds};
use joulebook_common::series;
use joulebook_tests::cluster::{Job, SCRAPE_INTERVAL, node_name};
use joulebook_tests::fake_slurm::FakeSlurm;
use joulebook_tests::remote_write::{Batch, STALE};
use joulebook_tests::scrape::Labels;
use joulebook_tests::updater::Updater;
use rusqlite::Connection;

/// 2026-01-10 00:00 UTC.
pub const SLOT_ZERO: Slot = Slot(1_964_448);
const FIRST_ID: u32 = 50_000_000;
/// How long the exporter offers a finished run.
const ON_OFFER: Millis = 5 * MINUTE;

/// Each job holds a part of one node, and they start at an even pace.
#[derive(Clone, Copy)]
pub struct Fleet {
    pub nodes: u32,
    pub running: u32,
    pub length: Millis,
    /// Whether there are also the series that CEEMS's queries read.
    pub with_ceems_series: bool,
}

/// With a 20-byte name and a 60-byte folder.
pub fn job(id: u32, node: usize, start: Millis, length: Millis) -> Job {
    let job = Job::new(id, node, start..start + length);
    Job { name: format!("job{id:017}"), workdir: format!("/scratch/{id:051}"), ..job }
}

impl Fleet {
    /// Those that have started by the end of `last`. The first of them ends as the books begin.
    fn jobs(self, last: Slot) -> impl Iterator<Item = Job> {
        let jobs = (1..).map(move |index: u32| {
            let offset = self.length * Millis::from(index) / Millis::from(self.running);
            let start = SLOT_ZERO.start() - self.length + offset - 1;
            job(FIRST_ID + index, (index % self.nodes) as usize, start, self.length)
        });
        jobs.take_while(move |job| job.time.start < last.end())
    }

    pub fn jobs_in(self, slot: Slot) -> impl Iterator<Item = Job> {
        self.jobs(slot).filter(move |job| job.time.end > slot.start())
    }

    /// Lets `sacct` know all until the end of `last`. Returns the number of jobs.
    pub fn show_jobs(self, slurm: &FakeSlurm, last: Slot) -> usize {
        let mut count = 0;
        slurm.set_rows(self.jobs(last).map(|job| {
            count += 1;
            let mut row = job.sacct_row("alpha", last.end());
            row.insert("Submit".into(), ((job.time.start - HOUR) / 1000).to_string());
            row
        }));
        count
    }

    /// Fails unless every job that has ended in the books by the end of `slot` has its readings.
    pub fn check_books(self, updater: &Updater, slot: Slot) -> Result<()> {
        let sql = "SELECT count(*) FROM runs CROSS JOIN series USING (job_id)
                   WHERE runs.ended BETWEEN ? AND ? AND run = runs.id AND series.ended AND host_mj";
        let (from, until) = (slot.start() + MINUTE, slot.end() - MINUTE);
        let db = Connection::open(updater.database())?;
        let booked: u32 = db.query_row(sql, [from, until - 1], |row| row.get(0))?;
        let ended = self.jobs(slot).filter(|job| (from..until).contains(&job.time.end)).count();
        ensure!(booked as usize == ended, "{booked} of {ended} finished jobs are in the books");
        Ok(())
    }

    /// Writes the scrapes up to a minute after `slot` to the engine, which has the slots before.
    pub fn feed(self, slot: Slot, url: &str) {
        let mut by_node = vec![Vec::new(); self.nodes as usize];
        let jobs = self.jobs(Slot(slot.0 + 1));
        for job in jobs.filter(|job| job.time.end + ON_OFFER > slot.start()) {
            by_node[job.nodes.start].push(job);
        }
        let mut batch = Batch::default();
        for (node, jobs) in by_node.iter().enumerate() {
            let epoch = SLOT_ZERO.start() - self.length - HOUR - node as Millis;
            let phase = 1 + 7919 * node as Millis % 14_000;
            let start = slot.start() + if slot == SLOT_ZERO { 0 } else { MINUTE };
            let scrapes = start + phase..=slot.end() + MINUTE;
            let mut target =
                Target { batch: &mut batch, hostname: node_name(node), epoch, scrapes };
            target.add_node();
            for job in jobs {
                target.add_books(job);
                if self.with_ceems_series {
                    target.add_ceems_series(job);
                }
            }
            if node % 20 == 0 {
                batch.send(url);
            }
        }
        batch.send(url);
    }
}

struct Target<'a> {
    batch: &'a mut Batch,
    hostname: String,
    epoch: Millis,
    scrapes: RangeInclusive<Millis>,
}

const RAPL: [(&str, &str); 2] = [("source", "rapl"), ("component", "host")];

impl Target<'_> {
    fn add_node(&mut self) {
        let (epoch, life) = (self.epoch.to_string(), self.epoch..Millis::MAX / 2);
        let since = |time| time - life.start;
        let mut add = |name, own: &[(&str, &str)], value: &dyn Fn(Millis) -> f64| {
            let labels = [&[("manager_cluster", "alpha"), ("epoch", &epoch)], own].concat();
            self.add(name, &labels, life.clone(), value);
        };
        add(series::NODE_TIME, &[], &seconds);
        add(series::NODE_UNRESOLVED, &[], &|_| 0.0);
        add(series::NODE_ACCOUNTED, &RAPL[..1], &|time| seconds(since(time)));
        add(series::METER_ENERGY, &[RAPL[0], ("role", "booked")], &|time| used(600.0, since(time)));
        for account in ["jobs", "idle", "system"] {
            let labels = [RAPL[0], RAPL[1], ("account", account)];
            add(series::NODE_ENERGY, &labels, &|time| used(200.0, since(time)));
        }
    }

    fn add_books(&mut self, job: &Job) {
        let (start, end) = (job.time.start, job.time.end);
        let [epoch, id, started] = [self.epoch, job.id.into(), start].map(|n| n.to_string());
        let node = [("manager_cluster", "alpha"), ("epoch", &epoch)];
        let run = [("manager", "slurm"), ("uuid", &id), ("started", &started)];
        let age = |time: Millis| time.min(end) - start;
        let mut add = |name, own: &[(&str, &str)], from, value: &dyn Fn(Millis) -> f64| {
            self.add(name, &[&node, &run[..], own].concat(), from..end + ON_OFFER, value);
        };
        add(series::UNIT_ENERGY, &RAPL, start, &|time| used(9.876_543, age(time)));
        add(series::UNIT_ACCOUNTED, &RAPL[..1], start, &|time| seconds(age(time)));
        add(series::UNIT_CPU, &[], start, &|time| used(2.987_123, age(time)));
        add(series::UNIT_MEMORY, &[], start, &|time| used(1.234_567e9, age(time)).round());
        add(series::UNIT_MEMORY_PEAK, &[], start, &|_| 2e9);
        add(series::UNIT_END, &[], end, &|_| seconds(end));
    }

    fn add_ceems_series(&mut self, job: &Job) {
        let id = job.id.to_string();
        let age = |time| time - job.time.start;
        let mut add = |name, value: &dyn Fn(Millis) -> f64| {
            self.add(name, &[("manager", "slurm"), ("uuid", &id)], job.time.clone(), value);
        };
        add("ceems_compute_unit_cpu_user_seconds_total", &|time| used(2.9, age(time)));
        add("ceems_compute_unit_cpu_system_seconds_total", &|time| used(0.087_123, age(time)));
        add("ceems_compute_unit_cpus", &|_| 4.0);
        add("ceems_compute_unit_memory_used_bytes", &|time| 1e9 + 4096.0 * noise(time) as f64);
        add("ceems_compute_unit_memory_total_bytes", &|_| 8e9);
        add("unit:ceems_compute_unit_cpu_energy_usage:sum", &|time| 9.0 + seconds(noise(time)));
    }

    /// A series that is on the page during `life`, and is then marked stale.
    fn add(
        &mut self,
        name: &str,
        own: &[(&str, &str)],
        life: std::ops::Range<Millis>,
        value: &dyn Fn(Millis) -> f64,
    ) {
        let times = self.scrapes.clone().step_by(SCRAPE_INTERVAL as usize);
        let samples: Vec<_> = times
            .filter(|time| (life.start..life.end + SCRAPE_INTERVAL).contains(time))
            .map(|time| (time, if time < life.end { value(time) } else { STALE }))
            .collect();
        if !samples.is_empty() {
            let instance = format!("{}:9010", self.hostname);
            let target =
                [("hostname", &*self.hostname), ("job", "joulebook"), ("instance", &instance)];
            let labels = target.iter().chain(own).map(|&(name, value)| (name.into(), value.into()));
            self.batch.add_series(name, labels.collect::<Labels>(), samples);
        }
    }
}

/// A counter that rises unevenly, to six decimals: steady ones would compress too well.
fn used(per_second: f64, age: Millis) -> f64 {
    (per_second * seconds(age + noise(age)) * 1e6).round() / 1e6
}

fn noise(seed: Millis) -> Millis {
    fastrand::Rng::with_seed(seed.cast_unsigned()).i64(0..1000)
}
