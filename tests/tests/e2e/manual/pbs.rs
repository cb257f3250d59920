//! The example that opens PBS's logs to the server's user, on a folder with PBS's modes.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use anyhow::{Result, ensure};
use joulebook_tests::cluster::{Job, MINUTE};
use joulebook_tests::logs::Log;
use joulebook_tests::process::{is_installed, stdout_of};
use joulebook_tests::{binaries, cannot_run};
use serde_json::json;

/// Stands for the user `joulebook`.
const UID: &str = "65534";

pub fn check(commands: &str) -> Result<()> {
    if !rustix::process::geteuid().is_root() || !is_installed("setfacl") {
        cannot_run("the example for PBS needs root and setfacl");
        return Ok(());
    }
    let folder = tempfile::tempdir()?;
    let home = folder.path();
    let logs = home.join("server_priv/accounting");
    fs::create_dir_all(&logs)?;
    fs::set_permissions(home, Permissions::from_mode(0o755))?;
    fs::set_permissions(home.join("server_priv"), Permissions::from_mode(0o750))?;
    Log::Pbs.append(&logs, [Job::new(1, 0, MINUTE..2 * MINUTE)]);
    let server = json!({"data": {"path": home.join("data")}});
    let config = json!({"server": server, "clusters": [Log::Pbs.cluster("hpc", &logs, &[])]});
    fs::write(home.join("config.yml"), config.to_string())?;
    fs::create_dir(home.join("data"))?;
    std::os::unix::fs::chown(home.join("data"), Some(UID.parse()?), None)?;

    // By a relative path, since the folders above the program may be closed to that user.
    let mut check = Command::new("setpriv");
    check.current_dir(binaries::path("joulebook").with_file_name(""));
    check.args(["--reuid", UID, "--regid", UID, "--clear-groups", "./joulebook", "check"]);
    check.arg("--config.file").arg(home.join("config.yml"));
    let before = String::from_utf8(check.output()?.stdout)?;
    ensure!(before.contains("Permission denied"), "without the example, check says {before}");

    let commands =
        commands.replace("/var/spool/pbs/", "").replace(":joulebook:", &format!(":{UID}:"));
    stdout_of(Command::new("sh").current_dir(home).args(["-ec", &commands]));
    stdout_of(&mut check);
    Ok(())
}
