//! `ear_eacct`: asks EAR's accounting command.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use joulebook_common::secret::Secret;
use joulebook_common::yaml::{self, Section};

use super::{BATCH_STEP, Step};
use crate::enhancers::definition::Recipe;
use crate::enhancers::process::{Answer, Process, failure, read_timeout};
use crate::enhancers::{Call, Enhancer, Fault, Job};

const NOTHING_FOUND: &str = "No jobs found";

#[derive(Clone)]
struct Eacct {
    program: PathBuf,
    batch_size: usize,
    environment: BTreeMap<String, Secret>,
    timeout: Duration,
}

pub fn read(entry: &mut Section) -> yaml::Result<Recipe> {
    let timeout = read_timeout(entry)?;
    entry.section("params", |params| {
        let program = match params.node("eacct_path") {
            Some(node) if node.text()?.contains('/') => node.path()?,
            node => node.map_or(Ok("eacct"), yaml::Node::text)?.into(),
        };
        let mut environment: BTreeMap<_, Secret> = params.get("env_vars")?.unwrap_or_default();
        for name in ["ear_etc", "ear_install_path"] {
            environment.extend(params.get(name)?.map(|value| (name.to_uppercase(), value)));
        }
        let batch_size = params.get("batch_size")?.map_or(100, NonZeroUsize::get);
        Ok(Recipe::built_in(Eacct { program, batch_size, environment, timeout }))
    })
}

impl Eacct {
    /// Without `-l`, eacct gives the mean over a job's nodes, and not how many they were.
    fn fetch(&self, selection: &[&str]) -> Result<Vec<Step>> {
        let mut command = Command::new(&self.program);
        command.arg("-l").args(selection).args(["-c", "no_file"]);
        command.envs(self.environment.iter().map(|(name, value)| (name, value.expose())));
        let mut answer = Answer::default();
        let status = Process::start(&mut command)?.finish(&[], self.timeout, &mut answer)?;
        if !status.success() {
            let is_empty = answer.log().iter().any(|line| line.starts_with(NOTHING_FOUND));
            let error = failure(&self.program.to_string_lossy(), status, &answer);
            return if is_empty { Ok(Vec::new()) } else { Err(error.context(Fault::Unavailable)) };
        }
        parse(&String::from_utf8_lossy(&answer.output))
    }
}

impl Enhancer for Eacct {
    fn enhance(&mut self, jobs: &mut [Job], call: &mut Call) -> Result<()> {
        super::enhance(jobs, call, self.batch_size, |ids| {
            let ids: Vec<_> = ids.iter().map(u64::to_string).collect();
            self.fetch(&["-n", "all", "-j", &ids.join(",")])
        })
    }

    fn reads_shared_ids(&self) -> bool {
        true
    }

    fn check(&mut self, _: &mut Call) -> Result<String> {
        Ok(if self.fetch(&["-n", "5"])?.is_empty() {
            "eacct runs, but shows no job: it shows others' only to users whom EAR authorises"
        } else {
            "eacct shows jobs"
        }
        .to_owned())
    }
}

/// Where the columns are, by the names that each version of EAR has for them.
struct Header {
    count: usize,
    job_name: Option<usize>,
    node: usize,
    job: usize,
    step: usize,
    /// Watts and seconds. The library's are blank where it was not loaded, so the daemon's lead.
    draws: Vec<[usize; 2]>,
    /// The least and most watts, the start and the end.
    optional: [Option<usize>; 4],
}

impl Header {
    fn new(names: &[&str]) -> Result<Self> {
        let find = |wanted: &[&str]| {
            wanted.iter().find_map(|wanted| names.iter().position(|name| name == wanted))
        };
        let need = |wanted: &[&str]| {
            find(wanted).with_context(|| format!("eacct's output has no column {}", wanted[0]))
        };
        let by_daemon = find(&["NODEMGR_DC_NODE_POWER_W"]).zip(find(&["NODEMGR_TIME_SEC"]));
        let by_library =
            [need(&["DC_NODE_POWER_W", "DC-NODE-POWER"])?, need(&["TIME_SEC", "TIME"])?];
        Ok(Self {
            count: names.len(),
            job_name: find(&["JOBNAME"]),
            node: need(&["NODENAME", "NODE_ID"])?,
            job: need(&["JOBID", "JOB_ID"])?,
            step: need(&["STEPID", "STEP_ID"])?,
            draws: by_daemon.map(Into::into).into_iter().chain([by_library]).collect(),
            optional: [
                find(&["NODEMGR_MIN_DC_POWER_W"]),
                find(&["NODEMGR_MAX_DC_POWER_W"]),
                find(&["JOB_START_TIME", "START_TIME"]),
                find(&["JOB_END_TIME", "END_TIME"]),
            ],
        })
    }

    fn step(&self, mut cells: Vec<&str>) -> Result<Step> {
        // eacct quotes nothing, and a job's name can hold a `;`.
        if let Some((name, surplus)) = self.job_name.zip(cells.len().checked_sub(self.count)) {
            cells.drain(name..name + surplus);
        }
        ensure!(cells.len() == self.count, "it has {} of {} columns", cells.len(), self.count);
        let positive = |index: usize| {
            cells[index].parse::<f64>().ok().filter(|number| number.is_finite() && *number > 0.0)
        };
        let draw = self.draws.iter().find_map(|&[watts, time]| positive(watts).zip(positive(time)));
        let (watts, seconds) = draw.unwrap_or_default();
        let [least_watts, most_watts, start, end] = self.optional.map(|index| positive(index?));
        let number = match cells[self.step] {
            "sb" => BATCH_STEP,
            // Printed as a signed number, the batch step is -5.
            text => u64::from(text.parse::<i64>().context("its step is no number")? as u32),
        };
        let job = cells[self.job].parse().context("its job id is no number")?;
        let node = cells[self.node].to_owned();
        Ok(Step { job, number, node, watts, seconds, least_watts, most_watts, start, end })
    }
}

fn parse(output: &str) -> Result<Vec<Step>> {
    fn cells(line: &str) -> Vec<&str> {
        line.split(';').map(str::trim).collect()
    }
    let mut lines = output.lines().filter(|line| !line.trim().is_empty());
    let Some(names) = lines.next().filter(|line| !line.starts_with(NOTHING_FOUND)) else {
        return Ok(Vec::new());
    };
    // Some versions leave out one separator of the header, and none of the rows'.
    let mended = names.replace("FREQEARL_ENABLED", "FREQ;EARL_ENABLED");
    let header = Header::new(&cells(&mended)).context(Fault::Unavailable)?;
    let step = |line| header.step(cells(line)).context("a line of eacct's output cannot be read");
    lines.filter(|&line| line != names).map(step).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_version_of_the_header_gives_the_same_step() {
        let plain = Step {
            job: 7,
            number: BATCH_STEP,
            node: "n1".into(),
            watts: 250.5,
            seconds: 60.0,
            ..Step::default()
        };
        let timed = Step { start: Some(1000.0), end: Some(1060.0), ..plain.clone() };
        let full = Step { least_watts: Some(90.0), most_watts: Some(400.0), ..timed.clone() };
        for (output, expected) in [
            ("NODE_ID;JOB_ID;STEP_ID;USER_ID;TIME;DC-NODE-POWER\nn1;7;-5;u;60;250.5\n", &plain),
            (
                "NODENAME;JOBID;STEPID;JOBNAME;TIME_SEC;DC_NODE_POWER_W\r\n\
                 n1;7;sb;a;1;1;60.000000;250.500000\r\n\r\n",
                &plain,
            ),
            (
                "NODENAME;JOBID;STEPID;APPID;START_TIME;END_TIME;TIME_SEC;DC_NODE_POWER_W\n\
                 n1;7;4294967291;0;1000;1060;60;250.5",
                &timed,
            ),
            (
                "JOBID;STEPID;APPID;JOB_START_TIME;JOB_END_TIME;EARL_ENABLED;NODENAME;TIME_SEC;\
                 DC_NODE_POWER_W;NODEMGR_DC_NODE_POWER_W;NODEMGR_MAX_DC_POWER_W;\
                 NODEMGR_MIN_DC_POWER_W;NODEMGR_TIME_SEC\n\
                 7;4294967291;0;1000;1060;0;n1;0;;250.5;400;90;60",
                &full,
            ),
            (
                "JOBID;STEPID;JOBNAME;JOB_START_TIME;JOB_END_TIME;JOB_DEF_FREQEARL_ENABLED;NODENAME;\
                 TIME_SEC;DC_NODE_POWER_W\n7;4294967291;a;1000;1060;2400000;1;n1;60;250.5",
                &timed,
            ),
        ] {
            assert_eq!(parse(output).unwrap(), std::slice::from_ref(expected), "{output}");
        }
    }

    #[test]
    fn a_summary_or_a_broken_line_is_refused() {
        for (output, cause) in [
            ("JOB-STEP;NODES;TIME(s);POWER(W)\n7-sb;2;60;250", "no column DC_NODE_POWER_W"),
            (
                "NODENAME;JOBID;STEPID;JOBNAME;TIME_SEC;DC_NODE_POWER_W\nn1;7;0;a\nb;60;250",
                "4 of 6",
            ),
        ] {
            let error = format!("{:#}", parse(output).unwrap_err());
            assert!(error.contains(cause), "{error}");
        }
    }
}
