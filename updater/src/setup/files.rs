//! The files of a new installation, and who may read each.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use joulebook_common::web_server::token_hash;
use nix::unistd::{Group, geteuid};
use ring::rand::{SystemRandom, generate};

use super::certificates::Authority;
use super::{Answers, Machine};
use crate::config::Config;

pub const USUAL_FOLDER: &str = "/etc/joulebook";
/// Every node has the same certificate, so Prometheus expects this name of each.
const EXPORTER_NAME: &str = "joulebook-exporter";
pub const EXPORTER_PORT: u16 = 9010;
/// The password is random, so it needs no slow hash.
const BCRYPT_COST: u32 = 5;

/// Who may read a file, besides its owner.
#[derive(Clone, Copy)]
enum Readers {
    Everyone,
    /// One of the packages' groups.
    Group(&'static str),
    Nobody,
}

const SERVER: Readers = Readers::Group("joulebook");
const PROMETHEUS: Readers = Readers::Group("joulebook-prometheus");
const EXPORTER: Readers = Readers::Group("joulebook-exporter");

pub struct Installation {
    folder: PathBuf,
    files: Vec<(&'static str, Readers, String)>,
}

impl Installation {
    /// `folder` is absolute.
    pub fn plan(folder: &Path, machine: &Machine, answers: &Answers) -> Result<Self> {
        let Machine { host, cluster, .. } = machine;
        let authority = Authority::new(host)?;
        let server = authority.issue("joulebook", &[host, "localhost", "127.0.0.1"])?;
        let prometheus = authority.issue("Prometheus", &[host, "localhost", "127.0.0.1"])?;
        let exporter = authority.issue(EXPORTER_NAME, &[EXPORTER_NAME])?;
        let [password, exporter_token, server_token, grafana_token] =
            [secret()?, secret()?, secret()?, secret()?];
        let password_hash = bcrypt::hash_with_salt(&password, BCRYPT_COST, random()?)
            .map_err(|cause| anyhow!("{cause}"))?;

        let config = configuration(folder, machine, answers)?;
        Config::parse(&config, &folder.join("config.yml"))?;
        let at = folder.display();
        let server_web = format!(
            include_str!("templates/web.yml"),
            prometheus = token_hash(&server_token),
            grafana = token_hash(&grafana_token),
        );
        let exporter_web =
            format!(include_str!("templates/exporter-web.yml"), token_hash(&exporter_token));
        let scrapes = format!(
            include_str!("templates/prometheus.yml"),
            rules = rule_files(machine),
            cluster = cluster,
            exporter_name = EXPORTER_NAME,
        );
        let grafana = format!(
            include_str!("templates/grafana.environment"),
            host = host,
            cluster = cluster,
            token = grafana_token,
            authority = authority.certificate().trim(),
        );
        // It holds no secret, and `joulebook run` takes the site's factors from it.
        let config_readers = if machine.has_scheduler() { SERVER } else { Readers::Everyone };
        let files = vec![
            ("config.yml", config_readers, config),
            ("ca.crt", Readers::Everyone, authority.certificate()),
            ("client.yml", Readers::Everyone, format!(include_str!("templates/client.yml"), host)),
            ("environment", SERVER, format!(include_str!("templates/environment"), at, host)),
            ("web.yml", SERVER, server_web),
            ("server.crt", Readers::Everyone, server.certificate),
            ("server.key", SERVER, server.key),
            ("prometheus.password", SERVER, password),
            ("grafana.environment", Readers::Nobody, grafana),
            (
                "exporter/environment",
                Readers::Everyone,
                format!(include_str!("templates/exporter.environment"), at),
            ),
            ("exporter/web.yml", Readers::Everyone, exporter_web),
            ("exporter/exporter.crt", Readers::Everyone, exporter.certificate),
            ("exporter/exporter.key", EXPORTER, exporter.key),
            ("prometheus/prometheus.yml", Readers::Everyone, scrapes),
            ("prometheus/nodes.yml", Readers::Everyone, targets(&machine.nodes)?),
            (
                "prometheus/web.yml",
                PROMETHEUS,
                format!(include_str!("templates/prometheus-web.yml"), password_hash),
            ),
            ("prometheus/prometheus.crt", Readers::Everyone, prometheus.certificate),
            ("prometheus/prometheus.key", PROMETHEUS, prometheus.key),
            ("prometheus/exporter.token", PROMETHEUS, exporter_token),
            ("prometheus/server.token", PROMETHEUS, server_token),
        ];
        Ok(Self { folder: folder.to_owned(), files })
    }

    /// Writes every file or none, and replaces none.
    pub fn write(&self) -> Result<()> {
        let mut written = Vec::new();
        for (name, readers, text) in &self.files {
            let path = self.folder.join(name);
            let outcome = create(&path).and_then(|file| {
                written.push(path.clone());
                fill(file, *readers, text)
            });
            if let Err(cause) = outcome {
                written.iter().for_each(|path| _ = fs::remove_file(path));
                bail!("cannot write {}: {cause:#}", path.display());
            }
        }
        Ok(())
    }
}

fn create(path: &Path) -> Result<File> {
    let missing = path.ancestors().skip(1).take_while(|folder| !folder.exists());
    for folder in missing.collect::<Vec<_>>().into_iter().rev() {
        fs::create_dir(folder)?;
        // Whatever the umask: the services and the users read what is theirs inside.
        fs::set_permissions(folder, Permissions::from_mode(0o755))?;
    }
    Ok(File::options().write(true).create_new(true).mode(0o600).open(path)?)
}

fn fill(mut file: File, readers: Readers, text: &str) -> Result<()> {
    file.write_all(text.as_bytes())?;
    let mode = match readers {
        Readers::Everyone => 0o644,
        Readers::Group(name) if geteuid().is_root() => match Group::from_name(name)? {
            Some(group) => fchown(&file, None, Some(group.gid.as_raw())).map(|()| 0o640)?,
            None => 0o600,
        },
        _ => 0o600,
    };
    Ok(file.set_permissions(Permissions::from_mode(mode))?)
}

fn configuration(folder: &Path, machine: &Machine, answers: &Answers) -> Result<String> {
    let is_usual = folder == Path::new(USUAL_FOLDER);
    let price = match &answers.price {
        Some((per_kwh, currency)) => {
            format!("currency: {currency}\n    price: [{{provider: fixed, per_kwh: {per_kwh}}}]")
        }
        None => "# currency: EUR\n    # price: [{provider: fixed, per_kwh: 0.18}]".to_owned(),
    };
    let commands = match &machine.commands {
        Some(path) if machine.manager == "slurm" => format!("cli: {{path: {}}}", quoted(path)?),
        _ => "# extra_config: {accounting_path: /where/the/log/is}".to_owned(),
    };
    Ok(format!(
        include_str!("templates/config.yml"),
        data = if is_usual { "/var/lib/joulebook" } else { "data" },
        time_zone = machine.time_zone,
        country = quoted(answers.country.name())?,
        pue = answers.pue,
        price = price,
        cluster = machine.cluster,
        manager = machine.manager,
        commands = commands,
    ))
}

fn rule_files(machine: &Machine) -> String {
    match machine.rules {
        Some(folder) => format!("[{}/*.rules.yml]", folder.display()),
        None => "[] # such as /usr/share/joulebook/rules/*.rules.yml".to_owned(),
    }
}

fn targets(nodes: &[String]) -> Result<String> {
    let mut text = "# Prometheus sees a change to this list by itself.\n- targets:\n".to_owned();
    for node in nodes {
        text += &format!("    - {}\n", quoted(format!("{node}:{EXPORTER_PORT}"))?);
    }
    Ok(text)
}

/// JSON is YAML too.
fn quoted(text: impl serde::Serialize) -> Result<String> {
    serde_json::to_string(&text).context("a name is not UTF-8")
}

fn random() -> Result<[u8; 16]> {
    let bytes = generate(&SystemRandom::new()).map_err(|_| anyhow!("there is no randomness"))?;
    Ok(bytes.expose())
}

fn secret() -> Result<String> {
    Ok(format!("{:032x}", u128::from_be_bytes(random()?)))
}
