//! One installation of the real program, and what befalls its updates.

use std::fmt::Write;
use std::process::Command;
use std::time::Duration;

use fastrand::Rng;
use joulebook_tests::cluster::{Cluster, HOUR, Job, MINUTE, Millis, show_jobs};
use joulebook_tests::fake_slurm::FakeSlurm;
use joulebook_tests::faketime;
use joulebook_tests::gateway::{Gateway, Spoil};
use joulebook_tests::process::{Daemon, Signal, error_of};
use joulebook_tests::updater::Updater;
use serde_json::{Value, json};

use super::{minutes, plan};
use crate::updater_books::BEGIN;

/// Each with what the update's error must say.
const SPOILS: [(Spoil, &str); 7] = [
    (Spoil::Status(422), "422"),
    (Spoil::Status(429), "429"),
    (Spoil::Status(503), "503"),
    (Spoil::CutShort, "cut short"),
    (Spoil::Warned, "a store is down"),
    (Spoil::Partial, "only a part"),
    (Spoil::Stalled, "tsdb"),
];

/// The kinds of fault that a schedule can note.
pub const KINDS: usize = SPOILS.len() + 9;

/// The world outside, at one time.
pub struct Moment {
    now: Millis,
    is_engine_down: bool,
    are_samples_late: bool,
    /// Each cluster's name and jobs.
    jobs: [(&'static str, Vec<Job>); 2],
}

impl Moment {
    pub fn new(clusters: &[Cluster; 2], now: Millis, is_down: bool, is_late: bool) -> Self {
        let jobs = [0, 1].map(|index| (plan::NAMES[index], clusters[index].jobs().to_vec()));
        Self { now, is_engine_down: is_down, are_samples_late: is_late, jobs }
    }
}

pub struct Schedule {
    pub has_queries: bool,
    /// The kind of each fault that struck.
    pub struck: Vec<String>,
    /// What happened when, to show with a failure.
    story: String,
    random: Rng,
    slurms: [FakeSlurm; 2],
    /// How far each slurmdbd has heard, and for how many more steps it hears nothing.
    heard: [(Millis, u8); 2],
    gateway: Gateway,
    config: Value,
    updater: Updater,
}

impl Schedule {
    pub fn new(seed: u64, engine_url: &str) -> Self {
        let (slurms, gateway) = (<[FakeSlurm; 2]>::default(), Gateway::new(engine_url));
        let has_queries = seed % 3 == 1;
        let mut config = plan::config(engine_url, slurms.each_ref(), has_queries);
        config["updaters"][0]["web"] = gateway.web();
        Self {
            has_queries,
            struck: Vec::new(),
            story: format!("FAULT_SEED={seed}"),
            random: Rng::with_seed(seed),
            slurms,
            heard: [(BEGIN, 0); 2],
            gateway,
            updater: Updater::with_config(&config),
            config,
        }
    }

    /// Perhaps runs an update, and perhaps with several faults at once.
    pub fn act(&mut self, moment: &Moment) {
        for (heard, deaf_for) in &mut self.heard {
            match deaf_for {
                0 if self.random.u8(..6) == 0 => *deaf_for = self.random.u8(..4),
                0 => *heard = moment.now,
                _ => *deaf_for -= 1,
            }
        }
        if self.random.u8(..3) == 0 {
            return;
        }
        _ = write!(self.story, "\nminute {:.2}:", minutes(moment.now));
        // What the error must say, unless the update is cut off.
        let mut causes = Vec::new();
        if moment.is_engine_down {
            self.note("engine down");
            causes.push("updater tsdb".to_owned());
        } else if moment.are_samples_late {
            self.note("samples late");
        }
        self.show_jobs(moment);
        for index in 0..2 {
            if self.random.u8(..10) == 0 {
                self.note("slurmdbd down");
                self.slurms[index].set_down(true);
                causes.push(format!("cluster {}: ", plan::NAMES[index]));
            } else if self.heard[index].0 < moment.now {
                self.note("slurmdbd late");
            }
        }
        let clock = self.clock(moment.now);
        // An update makes a few requests, or dozens when it has a backlog.
        let passed = [self.random.usize(..6), self.random.usize(..30)][self.random.usize(..2)];
        match self.random.u8(..10) {
            0..3 => self.kill(clock, passed),
            // Before the books begin, no source is read.
            _ if clock < BEGIN => _ = self.start(clock).wait(),
            3 => self.fill_the_disk(clock),
            4 => self.start_twice(clock, passed, &causes),
            5..8 if !moment.is_engine_down => self.spoil(clock, passed, causes),
            _ => self.expect(&mut self.start(clock), &causes),
        }
        self.gateway.mend();
        self.slurms.iter().for_each(|slurm| slurm.set_down(false));
    }

    /// One update in which nothing fails must bring the books to `calm`.
    pub fn finish(&mut self, end: &Moment, calm: &[String]) {
        self.heard = [(end.now, 0); 2];
        self.show_jobs(end);
        self.expect(&mut self.start(end.now), &[]);
        let tried = self.updater.contents();
        let only_in = |one: &[String], other: &[String]| {
            let lines = one.iter().filter(|line| !other.contains(line));
            lines.take(2).cloned().collect::<Vec<_>>().join("\n")
        };
        assert!(
            tried == calm,
            "{}\nThe books have\n{}\nin place of\n{}",
            self.story,
            only_in(&tried, calm),
            only_in(calm, &tried)
        );
    }

    fn show_jobs(&self, moment: &Moment) {
        for ((slurm, (name, jobs)), heard) in self.slurms.iter().zip(&moment.jobs).zip(self.heard) {
            show_jobs(slurm, name, jobs, heard.0);
        }
    }

    /// What the updater's clock says.
    fn clock(&mut self, now: Millis) -> Millis {
        let size = [3 * MINUTE, HOUR, 30 * HOUR][self.random.usize(..3)];
        let (kind, error) = match self.random.u8(..12) {
            0 => ("clock ahead", self.random.i64(size / 3..size)),
            1 => ("clock behind", -self.random.i64(size / 3..size)),
            _ => return now,
        };
        self.note(kind);
        _ = write!(self.story, " by {} s,", error / 1000);
        now + error
    }

    fn kill(&mut self, clock: Millis, passed: usize) {
        let pause = Duration::from_micros(self.random.u64(..30_000));
        let mut update = self.start(clock);
        // With no request to wait for, it is killed while it starts or opens the database.
        if let Some(passed) = passed.checked_sub(1) {
            self.await_request(&mut update, passed);
        }
        std::thread::sleep(pause);
        if update.stop(Signal::KILL).code().is_none() {
            self.note("killed");
        }
    }

    /// No file may grow past a limit. The log starts empty, so the limit cuts any transaction short.
    fn fill_the_disk(&mut self, clock: Millis) {
        let limit = format!(r#"trap '' XFSZ; ulimit -f {}; exec "$@""#, self.random.u32(8..700));
        let update = self.updater.command("update");
        let mut shell = Command::new("sh");
        shell.args(["-c", &limit, "sh"]).arg(update.get_program()).args(update.get_args());
        let mut update = Daemon::start(faketime::stop_at(&mut shell, clock));
        assert!(matches!(update.wait().code(), Some(0 | 1)), "{}\n{}", self.story, update.log());
        if update.log().contains("joulebook.db") {
            self.note("disk full");
        }
    }

    fn start_twice(&mut self, clock: Millis, passed: usize, causes: &[String]) {
        self.gateway.spoil(passed, Spoil::Stalled);
        let mut first = self.start(clock);
        if self.await_request(&mut first, passed) {
            let refusal = error_of(faketime::stop_at(&mut self.updater.command("update"), clock));
            assert!(refusal.contains("another joulebook is updating"), "{refusal}");
            self.note("second updater");
        }
        self.gateway.mend();
        self.expect(&mut first, causes);
    }

    fn spoil(&mut self, clock: Millis, passed: usize, mut causes: Vec<String>) {
        let (spoil, cause) = SPOILS[self.random.usize(..SPOILS.len())];
        if spoil == Spoil::Stalled {
            let mut impatient = self.config.clone();
            impatient["updaters"][0]["extra_config"]["query_timeout"] = json!("1s");
            self.updater.configure(&impatient);
        }
        self.gateway.spoil(passed, spoil);
        let mut update = self.start(clock);
        if self.await_request(&mut update, passed) {
            self.note(&format!("{spoil:?}"));
            causes.push(cause.to_owned());
        }
        // On a loaded machine an earlier request can time out too.
        if spoil != Spoil::Stalled || !causes.is_empty() {
            self.expect(&mut update, &causes);
        }
        self.updater.configure(&self.config);
    }

    fn start(&self, clock: Millis) -> Daemon {
        Daemon::start(faketime::stop_at(&mut self.updater.command("update"), clock))
    }

    /// Whether the update made more than `passed` requests before it ended.
    fn await_request(&self, update: &mut Daemon, passed: usize) -> bool {
        loop {
            let has_ended = update.exit_status().is_some();
            let has_passed = self.gateway.has_passed(passed, Duration::from_millis(10));
            if has_passed || has_ended {
                return has_passed;
            }
        }
    }

    /// The update must fail and name all of `causes`, or succeed if there are none.
    fn expect(&self, update: &mut Daemon, causes: &[String]) {
        let (status, log) = (update.wait(), update.log());
        assert!(
            status.code() == Some((!causes.is_empty()).into())
                && causes.iter().all(|cause| log.contains(cause)),
            "{}\nThe update should have failed with {causes:?}, but gave {status}:\n{log}",
            self.story
        );
    }

    fn note(&mut self, kind: &str) {
        _ = write!(self.story, " {kind},");
        self.struck.push(kind.to_owned());
    }
}
