//! Where a scheduler keeps its log, if the configuration does not say.

use std::path::{Path, PathBuf};

use crate::config::Cli;

/// The variables by which a scheduler's own commands find its files.
pub struct Environment<'a>(pub &'a Cli);

impl Environment<'_> {
    pub fn get(&self, name: &str) -> Option<PathBuf> {
        let configured = self.0.environment_variables.get(name).map(|value| value.expose().into());
        configured.or_else(|| std::env::var_os(name)).filter(|it| !it.is_empty()).map(PathBuf::from)
    }

    /// The variable, else its value in a file of `NAME=VALUE` lines such as `pbs.conf`.
    pub fn get_or_read(&self, name: &str, file: &Path) -> Option<PathBuf> {
        self.get(name).or_else(|| {
            let text = std::fs::read(file).ok()?;
            let text = String::from_utf8_lossy(&text);
            let mut pairs = text.lines().filter_map(|line| line.split_once('='));
            let (_, value) = pairs.rfind(|(key, _)| key.trim() == name)?;
            Some(value.trim().trim_matches(['"', '\'']).into())
        })
    }
}

/// The first of `paths` that is a folder.
pub fn first_folder(paths: &[&str]) -> Option<PathBuf> {
    paths.iter().map(PathBuf::from).find(|path| path.is_dir())
}
