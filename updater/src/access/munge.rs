//! MUNGE, by which a user of another host of the cluster proves their uid.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use joulebook_common::secret::Secret;
use joulebook_common::web_server::Scheme;

const SCHEME: &str = "MUNGE";
/// The payload, so that a credential that was made for another service proves nothing here.
const PURPOSE: &str = "joulebook";
/// Ours have about 150. It also keeps the write to `unmunge` within a pipe's buffer.
const MAX_BYTES: usize = 1024;

/// The `Authorization` header for one request. `socket` is munged's, if not the usual one.
pub fn authorization(socket: Option<&Path>) -> Result<Secret> {
    Ok(format!("{SCHEME} {}", run("munge", socket, PURPOSE)?.trim()).into())
}

/// The server's side.
pub fn scheme(socket: Option<PathBuf>) -> Scheme {
    let verify = Arc::new(move |credential: &str| verify(socket.as_deref(), credential));
    Scheme { name: SCHEME, verify }
}

fn verify(socket: Option<&Path>, credential: &str) -> Result<u32> {
    ensure!(credential.len() <= MAX_BYTES, "it is too long");
    let answer = run("unmunge", socket, credential)?;
    let (metadata, payload) = answer.split_once("\n\n").unwrap_or_default();
    ensure!(payload == PURPOSE, "it was not made by `munge -s {PURPOSE}`");
    // The line is `UID:  name (1000)`.
    let user = metadata.lines().find_map(|line| line.strip_prefix("UID:"));
    let uid = user.and_then(|user| user.rsplit_once('(')?.1.strip_suffix(')')?.parse().ok());
    uid.context("unmunge gave no uid")
}

fn run(program: &str, socket: Option<&Path>, input: &str) -> Result<String> {
    let mut command = Command::new(program);
    if let Some(socket) = socket {
        command.arg("--socket").arg(socket);
    }
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().with_context(|| format!("cannot run {program}"))?;
    // One that has ended early says why below.
    _ = child.stdin.take().map(|mut stdin| stdin.write_all(input.as_bytes()));
    let output = child.wait_with_output()?;
    let (answer, errors) = (String::from_utf8_lossy(&output.stdout), output.stderr);
    if !output.status.success() {
        // An expired or replayed credential is reported among the metadata.
        let status = answer.lines().next().and_then(|line| line.strip_prefix("STATUS:"));
        anyhow::bail!("{}", status.unwrap_or(&String::from_utf8_lossy(&errors)).trim());
    }
    Ok(answer.into_owned())
}
