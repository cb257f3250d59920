//! The installation that the manual's examples run on: a real server and Prometheus on the night of
//! 1 February 2026, with the jobs, projects and files that the examples name.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use joulebook_tests::api::ApiServer;
use joulebook_tests::binaries::{self, workspace};
use joulebook_tests::cluster::{Cluster, Job, MINUTE, Millis};
use joulebook_tests::faketime;
use joulebook_tests::prometheus::Prometheus;
use joulebook_tests::updater::Updater;
use serde_json::{Value, json};

use super::pages::Block;
use super::shell;

const MIDNIGHT: Millis = 1_769_904_000_000;
const NOW: Millis = MIDNIGHT + 20 * MINUTE;
/// What an example that runs may start. Anything else could touch the machine.
const PROGRAMS: [&str; 5] = ["joulebook", "curl", "jq", "sqlite3", "source"];
const FOLDERS: [(&str, &str); 6] = [
    ("/run/joulebook/", "./"),
    ("/etc/joulebook/", "./"),
    ("/var/lib/joulebook/", "data/"),
    ("target/demo/", "./"),
    ("target/debug/", ""),
    ("target/release/", ""),
];

pub struct Site {
    pub server: ApiServer,
    pub config: Value,
    pub updater: Updater,
    _rest: (Cluster, Prometheus, Updater),
}

impl Site {
    /// `files` are the examples that others name.
    pub fn start<'a>(files: impl Iterator<Item = &'a Block>) -> Option<Self> {
        let (prometheus, _) = (Prometheus::receiving()?, faketime::library()?);
        let begin = MIDNIGHT - 30 * MINUTE;
        let job = |id, node, project: &str| Job {
            project: project.into(),
            ..Job::new(id, node, begin + MINUTE..MIDNIGHT - 5 * MINUTE)
        };
        let jobs = vec![job(1042, 0, "fusion"), job(4700, 1, "physics"), job(4711, 2, "fusion")];
        let mut cluster = Cluster::new("alpha", 3, begin, jobs);
        cluster.run_until(NOW, &prometheus.url());
        let rows = cluster.jobs().iter().map(|job| {
            let mut row = job.sacct_row("alpha", NOW);
            row.insert("Comment".into(), "app=namd,n=8".into());
            row
        });
        cluster.slurm.set_rows(rows);

        let mut config =
            Updater::config(begin, &prometheus.url(), &[("hpc", cluster.slurm.path())]);
        config["server"]["web"] = json!({"socket": "joulebook.sock", "munge": false});
        config["tariffs"] = json!([{"rules": [{"core_hour": 0.02, "electricity": true}]}]);
        config["enhancers"] = json!([
            {"id": "tags", "enhancer": "key_value"},
            {"id": "charge", "enhancer": "python", "path": "enhancers/charge.py"},
        ]);
        config["clusters"][0]["enhancers"] = json!(["tags"]);
        let updater = Updater::with_config(&config);
        let folder = updater.folder();
        write_files(folder, files);
        updater.update(NOW).unwrap();

        // Without its cluster the server leaves the books at `NOW`.
        let mut still = config.clone();
        still["clusters"] = json!([]);
        let served = Updater::with_config(&still);
        still["server"]["data"]["path"] = json!(folder.join("data"));
        still["server"]["web"]["socket"] = json!(folder.join("joulebook.sock"));
        served.configure(&still);
        let server =
            ApiServer::start(&served, &["--web.external-url=https://example.org/joulebook"]);
        Some(Self { server, config, updater, _rest: (cluster, prometheus, served) })
    }

    pub fn folder(&self) -> &Path {
        self.updater.folder()
    }

    /// Runs `script` in bash, with this site's files in place of the machine's.
    pub fn run(&self, script: &str) -> Result<String> {
        let script = FOLDERS.iter().fold(script.to_owned(), |it, (from, to)| it.replace(from, to));
        for words in shell::commands(&script)? {
            let is_remote = words[0] == "curl" && !words.iter().any(|word| word == "--unix-socket");
            ensure!(PROGRAMS.contains(&&*words[0]) && !is_remote, "{words:?} needs a `lab=` mark");
        }
        let folder = self.folder();
        let mut bash = Command::new("bash");
        bash.env_clear().env("PATH", path()).env("HOME", folder).current_dir(folder);
        bash.env("CEEMS_API_SERVER_CONFIG_FILE", self.updater.config_file());
        bash.env("JOULEBOOK_SERVER", folder.join("joulebook.sock"));
        bash.env("JOULEBOOK_LOCAL_SOCKET", folder.join("no-exporter.sock"));
        let script = format!("curl() {{ command curl --fail -sS \"$@\"; }}\n{script}");
        let output =
            faketime::stop_at(&mut bash, NOW).args(["-eo", "pipefail", "-c", &script]).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }
}

fn path() -> String {
    let programs = binaries::path("joulebook").with_file_name("");
    let python = workspace().join("target/python/bin");
    format!("{}:{}:/usr/bin:/bin", programs.display(), python.display())
}

fn write_files<'a>(folder: &Path, examples: impl Iterator<Item = &'a Block>) {
    let pair = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let (certificate, key) = (pair.cert.pem(), pair.signing_key.serialize_pem());
    let mut files = vec![
        ("node.crt", certificate.as_str()),
        ("ca.crt", &certificate),
        ("node.key", &key),
        ("bmc-password", "secret"),
        ("nodes.yml", "[]"),
        ("Makefile", "all:\n"),
    ];
    files.extend(examples.map(|block| (block.mark().1, block.text.as_str())));
    for (name, text) in files {
        let file = folder.join(name);
        fs::create_dir_all(file.with_file_name("")).unwrap();
        fs::write(file, text).unwrap();
    }
}
