//! Under slurmdbd's `PrivateData=jobs`, `sacct` succeeds and leaves out other users' jobs.

use anyhow::{Result, bail};

use super::Commands;

/// Passes where `sacctmgr` cannot tell: sites often install `sacct` alone, behind a wrapper.
pub fn ensure_all_jobs_are_visible(commands: &Commands) -> Result<()> {
    let uid = rustix::process::geteuid();
    if uid.is_root() {
        return Ok(());
    }
    let ask = |arguments: &[&str]| {
        let answer = commands.text("sacctmgr", arguments);
        answer.inspect_err(|error| tracing::debug!("PrivateData is unknown: {error:#}")).ok()
    };
    if !ask(&["show", "config"]).is_some_and(|config| hides_jobs_from(uid.as_raw(), &config)) {
        return Ok(());
    }
    let user = crate::sources::user_name(uid.as_raw());
    let selection = format!("name={user}");
    let level =
        ask(&["--noheader", "--parsable2", "show", "user", &selection, "format=AdminLevel"]);
    if level.is_some_and(|level| !matches!(level.trim(), "Operator" | "Administrator")) {
        bail!(
            "slurmdbd's PrivateData hides other users' jobs from {user}; to let it see them, run \
             `sacctmgr add user {user} account=root` and \
             `sacctmgr modify user {user} set adminlevel=operator`"
        );
    }
    Ok(())
}

/// `config` lists slurm.conf's settings, which do not bind `sacct`, and then slurmdbd's.
fn hides_jobs_from(uid: u32, config: &str) -> bool {
    let slurmdbd = config.split_once("SlurmDBD configuration").map_or("", |(_, section)| section);
    let setting = |wanted: &str| {
        let mut settings = slurmdbd.lines().filter_map(|line| line.split_once('='));
        settings.find(|(name, _)| name.starts_with(wanted)).map_or("", |(_, value)| value.trim())
    };
    let is_slurm_user = setting("SlurmUser").ends_with(&format!("({uid})"));
    setting("PrivateData").split(',').any(|item| item.starts_with("job")) && !is_slurm_user
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slurmdbds_own_setting_decides_and_spares_its_own_user() {
        let config = |controller: &str, database: &str| {
            format!(
                "PrivateData = {controller}\n\nSlurmDBD configuration:\n\
                 PrivateData    = {database}\nSlurmUser      = slurm(64030)\n"
            )
        };
        assert!(hides_jobs_from(4030, &config("none", "accounts,jobs")));
        assert!(!hides_jobs_from(64030, &config("none", "accounts,jobs")));
        assert!(!hides_jobs_from(4030, &config("jobs", "usage")));
    }
}
