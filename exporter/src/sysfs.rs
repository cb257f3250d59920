//! The kernel's files that are read seldom, and so are not kept open as a `KernelFile` is.

use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;

/// The names and paths in a folder, sorted. A missing folder is empty.
pub fn entries(folder: &Path) -> Vec<(String, PathBuf)> {
    let listing = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut entries: Vec<_> = listing
        .filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.path())))
        .collect();
    entries.sort();
    entries
}

pub fn text(file: &Path) -> Option<String> {
    Some(fs::read_to_string(file).ok()?.trim().into())
}

pub fn value<T: FromStr>(file: &Path) -> Option<T> {
    text(file)?.parse().ok()
}
