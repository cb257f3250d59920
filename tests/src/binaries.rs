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

/// Where the program or shared library with this file name is, built in the same profile as the
/// caller. On a machine without cargo, `JOULEBOOK_BINARIES` names a folder of ones built elsewhere.
pub fn path(name: &str) -> &'static Path {
    static BUILT: LazyLock<HashMap<String, PathBuf>> = LazyLock::new(|| {
        let files = match std::env::var_os("JOULEBOOK_BINARIES") {
            Some(folder) => {
                let entries = std::fs::read_dir(folder).expect("JOULEBOOK_BINARIES is a folder");
                entries.flatten().map(|entry| entry.path()).collect()
            }
            None => build(),
        };
        let named = |file: PathBuf| Some((file.file_name()?.to_str()?.to_owned(), file));
        files.into_iter().filter_map(named).collect()
    });
    BUILT.get(name).unwrap_or_else(|| panic!("the workspace has no binary called {name}"))
}

pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("this crate is in the workspace")
}

/// Only cargo knows where its outputs are, and it builds no other package's binaries for a test.
fn build() -> Vec<PathBuf> {
    #[derive(Deserialize)]
    struct Artifact {
        filenames: Vec<PathBuf>,
    }

    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(workspace()).stderr(Stdio::inherit());
    cargo.args(["build", "--quiet", "--workspace"]);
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
        .flat_map(|artifact| artifact.filenames)
        .collect()
}
