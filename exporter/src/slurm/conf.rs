//! Slurm's configuration files: where they are, and how Slurm reads their lines.

use std::env;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

/// The second and third hold a configless node's copy.
const FOLDERS: [&str; 5] = [
    "/etc/slurm",
    "/run/slurm/conf",
    "/var/spool/slurmd/conf-cache",
    "/etc/slurm-llnl",
    "/usr/local/etc",
];
const MAX_BYTES: u64 = 16 << 20;
const MAX_INCLUDE_DEPTH: u8 = 4;

/// `ClusterName` from this node's `slurm.conf`, if it has one.
pub fn cluster_name() -> Option<String> {
    named_file().into_iter().chain(usual("slurm.conf")).find_map(|file| cluster_in(&file))
}

/// Where `gres.conf` is, or would be.
pub(crate) fn gres_file() -> PathBuf {
    let named = named_file().map(|file| file.with_file_name("gres.conf"));
    let found = named.or_else(|| usual("gres.conf").find(|file| file.exists()));
    found.unwrap_or_else(|| Path::new(FOLDERS[0]).join("gres.conf"))
}

fn named_file() -> Option<PathBuf> {
    env::var_os("SLURM_CONF").map(PathBuf::from)
}

fn usual(name: &str) -> impl Iterator<Item = PathBuf> {
    FOLDERS.iter().map(move |folder| Path::new(folder).join(name))
}

/// Slurm turns the name into lower case.
fn cluster_in(file: &Path) -> Option<String> {
    let mut name = None;
    let _ = for_each_line(file, &mut |line| {
        name = value(line, "ClusterName").map(str::to_lowercase).or(name.take());
    });
    name
}

/// Visits the lines of a file and of those that it includes, without their comments. One that is
/// absent has none. The error is of the first that cannot be read; the others are still visited.
pub(crate) fn for_each_line(file: &Path, visit: &mut dyn FnMut(&str)) -> Result<(), String> {
    visit_file(file, MAX_INCLUDE_DEPTH, visit)
}

fn visit_file(path: &Path, depth: u8, visit: &mut dyn FnMut(&str)) -> Result<(), String> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes)) {
        Err(error) if error.kind() != ErrorKind::NotFound => {
            return Err(format!("cannot read {}: {error}", path.display()));
        }
        _ => {}
    }
    let (mut line, mut outcome) = (String::new(), Ok(()));
    let text = String::from_utf8_lossy(&bytes);
    for part in text.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split('\r')) {
        let part = part.split('#').next().unwrap_or_default().trim_end();
        line.push_str(part.trim_end_matches('\\'));
        if part.ends_with('\\') {
            continue;
        }
        match line.trim().split_once(char::is_whitespace) {
            Some((word, other)) if word.eq_ignore_ascii_case("include") && depth > 0 => {
                let included = path.parent().unwrap_or(path).join(other.trim());
                outcome = outcome.and(visit_file(&included, depth - 1, visit));
            }
            _ => visit(&line),
        }
        line.clear();
    }
    outcome
}

/// Slurm takes keys in any case, and spaces around the `=`.
pub(crate) fn value<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    let mut parts = line.split('=').zip(line.split('=').skip(1));
    let is_key =
        |text: &str| text.split_whitespace().last().is_some_and(|w| w.eq_ignore_ascii_case(key));
    let (_, after) = parts.find(|(before, _)| is_key(before))?;
    Some(after.split_whitespace().next()?.trim_matches('"'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_cluster_name_as_slurm_does() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("slurm.conf");
        std::fs::write(folder.path().join("site.conf"), "ClusterName=lab").unwrap();
        for text in [
            "#ClusterName=old\r\n clustername = Lab # ours\r\nSlurmUser=root\r\n",
            "\u{feff}ClusterName=\"lab\"",
            "SlurmUser=root ClusterName=lab",
            "Include .\nInclude site.conf",
        ] {
            std::fs::write(&file, text).unwrap();
            assert_eq!(cluster_in(&file).as_deref(), Some("lab"), "{text}");
        }
    }
}
