//! What `serve` does when its configuration file changes.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use joulebook_common::yaml::Node;
use tokio::signal::unix::Signal;
use tracing::{info, warn};

use crate::config::ConfigFlags;
use crate::update::Service;

/// `EX_TEMPFAIL`, which `joulebook.service` knows.
pub const RESTART_STATUS: u8 = 75;
const WATCH_INTERVAL: Duration = Duration::from_secs(10);

pub struct Reloads {
    flags: ConfigFlags,
    /// Whether a supervisor starts the server again.
    may_restart: bool,
    started_with: Node,
    modified: Option<SystemTime>,
}

impl Reloads {
    /// Call it before the file is loaded, so that no change falls between the two.
    pub fn begin(flags: &ConfigFlags, may_restart: bool) -> Result<Self> {
        let modified = modified(flags);
        Ok(Self { flags: flags.clone(), may_restart, started_with: flags.read()?, modified })
    }

    /// Reloads the enhancers at each SIGHUP and each change of the file. Returns when a SIGHUP asks
    /// for more than that.
    pub async fn until_restart(mut self, mut hangup: Signal, service: Service) {
        loop {
            let is_asked = tokio::time::timeout(WATCH_INTERVAL, hangup.recv()).await.is_ok();
            let before = std::mem::replace(&mut self.modified, modified(&self.flags));
            if !is_asked && before == self.modified {
                continue;
            }
            let (flags, service) = (self.flags.clone(), service.clone());
            let valid_file = tokio::task::spawn_blocking(move || {
                let (file, config) = (flags.read(), flags.load());
                let valid_file = file.ok().filter(|_| config.is_ok());
                service.reload_enhancers(config);
                valid_file
            });
            let Ok(Some(file)) = valid_file.await else { continue };
            if file.agrees_with(&self.started_with, "enhancers") {
                continue;
            }
            match (self.may_restart, is_asked) {
                (true, true) => return info!("restarting with the new configuration"),
                (true, false) => {
                    warn!("the file's other changes take `systemctl reload joulebook`")
                }
                (false, _) => warn!("the file's other changes take a restart"),
            }
        }
    }
}

fn modified(flags: &ConfigFlags) -> Option<SystemTime> {
    flags.file.metadata().and_then(|file| file.modified()).ok()
}
