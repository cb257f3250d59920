//! What joulebook's exporter and updater share.

pub mod amounts;
pub mod duration;
pub mod energy;
pub mod families;
pub mod heap;
pub mod hostlist;
pub mod logging;
pub mod manager;
pub mod page;
pub mod secret;
pub mod series;
pub mod source;
pub mod systemd;
pub mod testing;
pub mod tls;
pub mod unix_socket;
pub mod web_client;
pub mod web_server;
pub mod yaml;

/// Where this user's programs keep their state, by the XDG base directory specification.
pub fn state_home() -> Option<std::path::PathBuf> {
    let named = std::env::var_os("XDG_STATE_HOME").map(std::path::PathBuf::from);
    named
        .filter(|folder| folder.is_absolute())
        .or_else(|| Some(std::env::home_dir()?.join(".local/state")))
}
