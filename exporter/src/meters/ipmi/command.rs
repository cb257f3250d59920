//! DCMI's power reading as ipmitool, FreeIPMI or ipmiutil prints it.
//!
//! The tools need root, which the daemon gives up. So a shell is started while we still have it.
//! All that the daemon can do with that shell is make it run the operator's one command again, and
//! it ends when the daemon does.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, ensure};

use super::{INACTIVE, reading};
use crate::meters::poller::{Device, Reading};

const DEADLINE_SECONDS: &str = "10";
/// For each line that comes in: at most 64 KiB of the command's output, its status, and a NUL.
const LOOP: &str = r#"PATH=${PATH:+$PATH:}/usr/bin:/bin
while read -r _; do
  { timeout -k 1 "$0" "$@" </dev/null 2>&1; printf '\nstatus %s' $?; } | head -c 65536 | tr -d '\000'
  printf '\000'
done"#;

pub struct Runner {
    /// The arguments may hold a password, so messages name only this.
    program: String,
    shell: Child,
    output: BufReader<ChildStdout>,
}

impl Runner {
    pub fn start(command: &[&str]) -> anyhow::Result<Self> {
        Self::with_deadline(command, DEADLINE_SECONDS)
    }

    fn with_deadline(command: &[&str], seconds: &str) -> anyhow::Result<Self> {
        let mut shell = Command::new("/bin/sh")
            .args(["-c", LOOP, seconds])
            .args(command)
            .env("LC_ALL", "C")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .context("cannot start /bin/sh for the IPMI command")?;
        let output = BufReader::new(shell.stdout.take().context("the shell has no output")?);
        Ok(Self { program: command.first().copied().unwrap_or_default().into(), shell, output })
    }

    fn run(&mut self) -> anyhow::Result<Reading> {
        const ENDED: &str = "the shell that runs it has ended; restart the exporter";
        self.shell.stdin.as_ref().context(ENDED)?.write_all(b"\n").context(ENDED)?;
        let mut bytes = Vec::new();
        self.output.read_until(0, &mut bytes)?;
        ensure!(bytes.pop() == Some(0), ENDED);
        let text = String::from_utf8_lossy(&bytes);
        let (text, status) =
            text.rsplit_once("\nstatus ").context("it printed more than 64 KiB")?;
        ensure!(!matches!(status, "124" | "137"), "no answer in time");
        let last_words = text.trim().lines().last().unwrap_or_default().trim();
        ensure!(status == "0", "status {status}: {last_words:.200}");
        parse(text)
    }
}

impl Device for Runner {
    fn read(&mut self) -> anyhow::Result<Reading> {
        self.run().with_context(|| self.program.clone())
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        // Waiting closes the shell's input, which ends its loop.
        let _ = self.shell.wait();
    }
}

fn parse(text: &str) -> anyhow::Result<Reading> {
    let mut watts = [None; 4];
    for line in text.to_ascii_lowercase().lines() {
        let Some((key, value)) = line.split_once(':') else { continue };
        let (key, value): (Vec<_>, Vec<_>) =
            (key.split_whitespace().collect(), value.split_whitespace().collect());
        let statistic = match key[..] {
            ["power", "reading", "state", "is"] | ["power", "measurement"] => {
                ensure!(matches!(value[..], ["active" | "activated"]), INACTIVE);
                continue;
            }
            ["instantaneous" | "current", "power", ..] => 0,
            ["minimum" | "min", ..] => 1,
            ["maximum" | "max", ..] => 2,
            ["average" | "avg", ..] => 3,
            _ => continue,
        };
        if let [number, "watts"] = value[..] {
            watts[statistic] = number.parse().ok();
        }
    }
    ensure!(watts[0].is_some(), "its output has no current power in watts");
    Ok(reading(watts))
}

#[cfg(test)]
mod tests {
    use super::*;

    const IPMITOOL: &str = "
    Instantaneous power reading:                   410 Watts
    Minimum during sampling period:                 90 Watts
    Maximum during sampling period:                777 Watts
    Average power reading over sample period:      350 Watts
    IPMI timestamp:                           01/02/27 07:10:46 UTC    Sampling period:  00000001 Seconds.
    Power reading state is:                   activated
";
    const FREEIPMI: &str = "\
Current Power                        : 410 Watts\r
Minimum Power over sampling duration : 90 watts\r
Maximum Power over sampling duration : 777 watts\r
Average Power over sampling duration : 350 watts\r
Statistics reporting time period     : 1000 milliseconds\r
Power Measurement                    : Active\r
";
    const IPMIUTIL: &str = "\
DCMI Power Management:          Supported
  Current Power:                   410 Watts
  Min Power over sample duration:  90 Watts
  Max Power over sample duration:  777 Watts
  Avg Power over sample duration:  350 Watts
  Power reading state is:          active
  Power Limit:       900 Watts (inactive)
";

    fn error_of(command: &[&str], deadline: &str) -> String {
        format!("{:#}", Runner::with_deadline(command, deadline).unwrap().read().unwrap_err())
    }

    #[test]
    fn all_three_tools_are_understood() {
        for text in [IPMITOOL, FREEIPMI, IPMIUTIL] {
            let watts: Vec<_> =
                parse(text).unwrap().gauges.iter().map(|gauge| gauge.value).collect();
            assert_eq!(watts, [410.0, 90.0, 777.0, 350.0], "{text}");
        }
    }

    #[test]
    fn an_inactive_measurement_is_no_sample() {
        for text in [
            IPMITOOL.replace("activated", "deactivated"),
            FREEIPMI.replace("Active", "Not Available"),
            IPMIUTIL.replace(" active", " not active"),
        ] {
            assert_eq!(parse(&text).unwrap_err().to_string(), INACTIVE);
        }
    }

    #[test]
    fn the_command_runs_again_and_again_with_its_arguments_as_text() {
        let mut runner =
            Runner::start(&["printf", "$(exit 1);\\0\\nCurrent Power: %s Watts", "12"]).unwrap();
        for _ in 0..3 {
            assert_eq!(runner.read().unwrap().gauges[0].value, 12.0);
        }
    }

    #[test]
    fn a_failure_names_its_cause_and_no_argument() {
        let refused = ["sh", "-c", "echo command invalid or unsupported >&2; exit 1", "secret"];
        assert_eq!(error_of(&refused, "60"), "sh: status 1: command invalid or unsupported");
        assert_eq!(error_of(&["sleep", "600"], "0.1"), "sleep: no answer in time");
        assert_eq!(error_of(&["yes"], "60"), "yes: it printed more than 64 KiB");
        assert!(error_of(&["/no/such/tool"], "60").contains("No such file"));
    }
}
