//! `joulebook init`.

use std::io::{self, IsTerminal, Write};
use std::path::{self, Path, PathBuf};

use anyhow::{Result, ensure};
use joulebook_common::hostlist::Hostlist;
use nix::unistd::geteuid;

use crate::setup::{Given, Installation, Machine, Prompt, USUAL_FOLDER};

const UNIT_FOLDERS: [&str; 3] =
    ["/etc/systemd/system", "/usr/local/lib/systemd/system", "/usr/lib/systemd/system"];

#[derive(clap::Args)]
pub struct Flags {
    /// The folder to write to
    #[arg(long, default_value = USUAL_FOLDER)]
    dir: PathBuf,
    /// The name by which nodes and users reach this machine [default: its host name]
    #[arg(long)]
    host: Option<String>,
    /// The compute nodes, such as node[01-64] [default: Slurm's, else this machine]
    #[arg(long, value_name = "LIST")]
    nodes: Option<String>,
    #[command(flatten)]
    given: Given,
}

pub fn run(flags: &Flags) -> Result<()> {
    let folder = path::absolute(&flags.dir)?;
    let config = folder.join("config.yml");
    ensure!(
        !config.exists(),
        "{} is there already, and init replaces nothing: give --dir another folder",
        config.display()
    );
    let mut machine = Machine::look();
    if let Some(host) = &flags.host {
        url::Host::parse(host).map_err(|cause| anyhow::anyhow!("--host: {cause}"))?;
        machine.host.clone_from(host);
    }
    if let Some(nodes) = &flags.nodes {
        machine.nodes = Hostlist::new(nodes.clone()).names().collect();
        ensure!(!machine.nodes.is_empty(), "--nodes names no node");
    }
    let mut out = io::stdout();
    let Machine { manager, cluster, nodes, time_zone, .. } = &machine;
    let nodes = if nodes.len() == 1 { nodes[0].clone() } else { nodes.len().to_string() };
    writeln!(
        out,
        "Found: manager {manager}, cluster {cluster}, nodes {nodes}, time {time_zone}\n"
    )?;

    let input = io::stdin();
    let mut prompt = Prompt { asks_again: input.is_terminal(), input: input.lock(), output: &out };
    let answers = prompt.answers(&flags.given, machine.country)?;
    Installation::plan(&folder, &machine, &answers)?.write()?;
    writeln!(out, "\nWrote {}, with certificates and credentials beside it.\n", config.display())?;
    Ok(out.write_all(next_steps(&folder, &machine).as_bytes())?)
}

fn next_steps(folder: &Path, machine: &Machine) -> String {
    let is_usual = folder == Path::new(USUAL_FOLDER);
    let has_units =
        UNIT_FOLDERS.iter().any(|units| Path::new(units).join("joulebook.service").exists());
    let (at, host) = (shell_word(folder), &machine.host);
    let config = if is_usual { String::new() } else { format!(" --config.file={at}/config.yml") };
    // Only root may make the socket at which the commands look for the server.
    let [socket, server] = ["web.socket", "server"].map(|flag| match geteuid().is_root() {
        true => String::new(),
        false => format!(" --{flag}={at}/joulebook.sock"),
    });
    let start = if has_units && is_usual {
        format!(
            "Next, on this machine, with Prometheus installed:
    systemctl enable --now joulebook-prometheus joulebook
On each compute node, with a copy of {at}/exporter:
    systemctl enable joulebook-exporter && systemctl restart joulebook-exporter
On each login node, users need a copy of {at}/client.yml and ca.crt."
        )
    } else {
        format!(
            "Next, start these. The exporter runs as root on each node, with a copy of its folder:
    joulebook-exporter --web.config.file={at}/exporter/web.yml
    prometheus --config.file={at}/prometheus/prometheus.yml --web.config.file={at}/prometheus/web.yml \\
        --web.listen-address=127.0.0.1:9011 --storage.tsdb.path={at}/prometheus/data
    joulebook serve{config} --web.config.file={at}/web.yml \\
        --web.listen-address=:9020 --web.external-url=https://{host}:9020{socket}"
        )
    };
    let receipt = match machine.has_scheduler() {
        true => format!("joulebook job{server} ID"),
        false => format!("joulebook run{config} -- COMMAND"),
    };
    format!(
        "{start}
Then:
    joulebook check{config}
For a job's receipt, and a link to the pages:
    {receipt}
    joulebook open{server}
"
    )
}

fn shell_word(path: &Path) -> String {
    let text = path.to_string_lossy();
    let is_plain = text.chars().all(|letter| letter.is_alphanumeric() || "/._-".contains(letter));
    if is_plain { text.into_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
