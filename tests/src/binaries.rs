//! The workspace's own programs, freshly built.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use serde::Deserialize;

use crate::process::stdout_of;

pub fn exporter() -> Command {
    Command::new(path("joulebook-exporter"))
}

pub fn joulebook() -> Command {
    Command::new(path("joulebook"))
}

/// Where the binary target `name` is, built in the same profile as the caller.
pub fn path(name: &str) -> &'static Path {
    static BUILT: LazyLock<HashMap<String, PathBuf>> = LazyLock::new(build);
    BUILT.get(name).unwrap_or_else(|| panic!("the workspace has no binary called {name}"))
}

pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("this crate is in the workspace")
}

/// Only cargo knows where its outputs are, and it builds no other package's binaries for a test.
fn build() -> HashMap<String, PathBuf> {
    #[derive(Deserialize)]
    struct Artifact {
        target: Target,
        executable: PathBuf,
    }
    #[derive(Deserialize)]
    struct Target {
        name: String,
    }

    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(workspace()).stderr(Stdio::inherit());
    cargo.args(["build", "--quiet", "--workspace", "--bins"]);
    cargo.arg("--message-format=json-render-diagnostics");
    if !cfg!(debug_assertions) {
        cargo.arg("--release");
    }
    // Build scripts watch the variables that cargo set for this process, and would all run again.
    for (name, _) in std::env::vars_os() {
        let prefixes = ["CARGO_PKG_", "CARGO_MANIFEST_"];
        if prefixes.iter().any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes())) {
            cargo.env_remove(name);
        }
    }
    stdout_of(&mut cargo)
        .lines()
        .filter_map(|line| serde_json::from_str::<Artifact>(line).ok())
        .map(|artifact| (artifact.target.name, artifact.executable))
        .collect()
}
