//! Files that are named after users' text, and hold what only their reader may see.

use std::fs;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result};
use ring::digest::{SHA256, digest};
use tempfile::NamedTempFile;

/// Of one part, so that a whole name stays below the 255 bytes of most file systems.
const MAX_BYTES: usize = 64;

/// Joins `parts` with dots. No two lists give one name, and none leaves its folder or looks like a flag.
pub fn name(parts: &[&str], extension: &str) -> String {
    let mut name = String::new();
    for part in parts {
        let mut safe = String::new();
        for byte in part.bytes() {
            if byte.is_ascii_alphanumeric() || byte == b'_' || (byte == b'-' && !safe.is_empty()) {
                safe.push(byte.into());
            } else {
                safe += &format!("%{byte:02X}");
            }
        }
        if safe.len() > MAX_BYTES {
            let hash = digest(&SHA256, part.as_bytes());
            safe.replace_range(MAX_BYTES - 17.., "+");
            safe.extend(hash.as_ref()[..8].iter().map(|byte| format!("{byte:02x}")));
        }
        name.extend([if safe.is_empty() { "%" } else { &safe }, "."]);
    }
    name + extension
}

/// Replaces the file whole, readable by its owner only. A link of that name is not followed.
pub fn write(
    folder: &Path,
    name: &str,
    fill: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<()> {
    let attempt = || {
        fs::create_dir_all(folder)?;
        let mut file = BufWriter::new(NamedTempFile::new_in(folder)?);
        fill(&mut file)?;
        file.into_inner().map_err(|error| error.into_error())?.persist(folder.join(name))?;
        anyhow::Ok(())
    };
    attempt().with_context(|| format!("cannot write {}", folder.join(name).display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_leaves_the_folder_or_takes_anothers_name() {
        let names = ["a-b_c", "../x", "", "%", "-rf", "é\n"].map(|part| name(&[part, "1"], "csv"));
        assert_eq!(
            names,
            [
                "a-b_c.1.csv",
                "%2E%2E%2Fx.1.csv",
                "%.1.csv",
                "%25.1.csv",
                "%2Drf.1.csv",
                "%C3%A9%0A.1.csv"
            ]
        );
        let [one, other] = ["1", "2"].map(|end| name(&[&("ü".repeat(300) + end)], "txt"));
        assert!(one != other && one.len() == MAX_BYTES + 4, "{one} {other}");
    }
}
