//! `joulebook serve`, asked as Grafana would ask it.

use std::net::SocketAddr;

use reqwest::blocking::{RequestBuilder, Response};

use crate::net::{self, free_address};
use crate::process::Daemon;
use crate::updater::Updater;

pub const TOKEN: &str = "a-token-that-grafana-holds";
const WEB_CONFIG: &str = "bearer_tokens: {grafana: 'sha256:6537b2170b4031a474408a7a119efb495ffeb5881d09c7efd9543cf5b9fcc296'}";

pub struct ApiServer {
    pub daemon: Daemon,
    pub address: SocketAddr,
}

impl ApiServer {
    /// It accepts [`TOKEN`].
    pub fn start(updater: &Updater, flags: &[&str]) -> Self {
        Self::start_at(free_address(), updater, flags)
    }

    pub fn start_at(address: SocketAddr, updater: &Updater, flags: &[&str]) -> Self {
        let file = updater.folder().join("web.yml");
        std::fs::write(&file, WEB_CONFIG).expect("the folder is writable");
        let mut serve = updater.command("serve");
        serve.arg(format!("--web.listen-address={address}")).arg("--web.config.file").arg(file);
        let mut daemon = Daemon::start(serve.args(flags));
        let health = || net::client().get(format!("http://{address}/health")).bearer_auth(TOKEN);
        daemon
            .wait_until("the API to answer", || health().send().is_ok_and(|it| it.status() == 200));
        Self { daemon, address }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    pub fn request(&self, user: &str, path: &str) -> RequestBuilder {
        net::client().get(self.url(path)).bearer_auth(TOKEN).header("X-Grafana-User", user)
    }

    pub fn get(&self, user: &str, path: &str) -> Response {
        self.request(user, path).send().expect("the server answers")
    }
}
