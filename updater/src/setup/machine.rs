//! What this machine shows of the cluster that it belongs to.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use jiff::tz::TimeZone;
use joulebook_exporter::slurm;

use crate::pricing::Country;

const ZONE_TABLE: &str = "/usr/share/zoneinfo/zone.tab";
const RULES: [&str; 2] = ["/usr/share/joulebook/rules", "/usr/local/share/joulebook/rules"];
/// A command that each manager has and no other.
const COMMANDS: [(&str, &str); 4] =
    [("sacct", "slurm"), ("qacct", "gridengine"), ("pbsnodes", "pbs"), ("bacct", "lsf")];

pub struct Machine {
    pub host: String,
    pub time_zone: String,
    /// That of the time zone.
    pub country: Option<Country>,
    pub manager: &'static str,
    /// The folder of the manager's commands.
    pub commands: Option<PathBuf>,
    pub cluster: String,
    pub nodes: Vec<String>,
    /// The folder of the installed Prometheus rules.
    pub rules: Option<&'static Path>,
}

impl Machine {
    pub fn look() -> Self {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let time_zone = TimeZone::system().iana_name().unwrap_or("UTC").to_owned();
        let found =
            COMMANDS.iter().find_map(|(command, manager)| Some((*manager, folder_of(command)?)));
        let (manager, commands) = found.map_or(("local", None), |(name, at)| (name, Some(at)));
        let is_slurm = manager == "slurm";
        let cluster = is_slurm.then(slurm::conf::cluster_name).flatten();
        let nodes = is_slurm.then(slurm_nodes).flatten().filter(|nodes| !nodes.is_empty());
        Self {
            country: std::fs::read_to_string(ZONE_TABLE)
                .ok()
                .and_then(|table| country_of(&time_zone, &table)),
            cluster: cluster.map_or(manager.to_owned(), |name| as_id(&name)),
            nodes: nodes.unwrap_or_else(|| vec![host.clone()]),
            rules: RULES.map(Path::new).into_iter().find(|folder| folder.is_dir()),
            host,
            time_zone,
            manager,
            commands,
        }
    }

    pub fn has_scheduler(&self) -> bool {
        self.commands.is_some()
    }
}

fn folder_of(command: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?)
        .find(|folder| folder.is_absolute() && folder.join(command).is_file())
}

fn slurm_nodes() -> Option<Vec<String>> {
    let mut sinfo = Command::new("sinfo");
    sinfo.args(["--all", "--noheader", "--Node", "--format=%o"]).stderr(Stdio::null());
    let output = sinfo.output().ok().filter(|output| output.status.success())?;
    let mut nodes: Vec<_> =
        String::from_utf8_lossy(&output.stdout).split_whitespace().map(String::from).collect();
    nodes.sort();
    nodes.dedup();
    Some(nodes)
}

fn as_id(name: &str) -> String {
    name.replace(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_', "-")
}

fn country_of(time_zone: &str, table: &str) -> Option<Country> {
    let row = table.lines().find(|row| row.split('\t').nth(2) == Some(time_zone))?;
    row.split('\t').next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_zone_suggests_the_country() {
        let table = "#code\tcoordinates\tTZ\nFI\t+6010+02458\tEurope/Helsinki\n";
        assert_eq!(country_of("Europe/Helsinki", table).unwrap().name(), "Finland");
        assert_eq!(country_of("UTC", table), None);
    }
}
