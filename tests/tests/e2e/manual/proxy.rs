//! The example of a reverse proxy, in the real nginx.

use std::fs;
use std::net::TcpStream;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use joulebook_tests::api::TOKEN;
use joulebook_tests::process::{Daemon, is_installed};
use joulebook_tests::{cannot_run, net};
use regex_lite::Regex;

use super::site::Site;

/// A job's page, and the job's user.
const PAGE: &str = "/joulebook/job?id=1042";
const OWNER: &str = "user6";

pub fn check(location: &str, site: &Site) -> Result<()> {
    if !is_installed("nginx") {
        cannot_run("nginx is not installed");
        return Ok(());
    }
    let (folder, address) = (tempfile::tempdir()?, net::free_address());
    let location = location
        .replace("127.0.0.1:9020", &site.server.address.to_string())
        .replace("TOKEN", TOKEN)
        .replace("/etc/nginx/", "");
    let buffers = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path {kind};"))
        .concat();
    let config = format!(
        "daemon off; master_process off; pid pid; error_log stderr; events {{}}
         http {{ access_log off; {buffers} server {{ listen {address}; {location} }} }}"
    );
    fs::write(folder.path().join("nginx.conf"), config)?;
    fs::write(folder.path().join("users"), format!("{OWNER}:{{PLAIN}}word\neve:{{PLAIN}}word\n"))?;
    let mut nginx = Command::new("nginx");
    let mut nginx = Daemon::start(nginx.arg("-p").arg(folder.path()).args(["-c", "nginx.conf"]));
    nginx.wait_until("nginx listens", || TcpStream::connect(address).is_ok());

    let get = |path: &str| net::client().get(format!("http://{address}{path}"));
    let get_as = |user: &str, path: &str| get(path).basic_auth(user, Some("word"));
    let page = get_as(OWNER, PAGE).send()?.error_for_status()?.text()?;
    ensure!(page.contains("job-1042"), "the job's user is shown {page}");
    let style = Regex::new(r#"href="([^"]*\.css[^"]*)""#)?.captures(&page);
    get_as(OWNER, &style.context("the page has no style sheet")?[1]).send()?.error_for_status()?;

    ensure!(get(PAGE).send()?.status() == 401, "it asks for no login");
    let status = get_as("eve", PAGE).header("X-Grafana-User", OWNER).send()?.status();
    ensure!(status == 404, "a user who names the job's owner gets {status}");
    Ok(())
}
