//! A job's `usage` file in its spool folder: `key=value` lines, which go into the accounting file.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustix::fs::{Mode, OFlags};

use crate::accounting::Millis;
use crate::sources::gridengine;

const NAME: &str = "usage";
const PREFIX: &str = "joulebook_";
/// The scheduler writes some hundred bytes.
const MAX_BYTES: u64 = 1 << 20;

pub struct UsageFile {
    folder: OwnedFd,
    /// As it was at first.
    text: String,
}

impl UsageFile {
    /// It changes nothing, and a file that is not there is taken as empty.
    pub fn open(spool: &Path) -> Result<Self> {
        let open = || {
            let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            // A slash at the end would have a link followed.
            let folder = rustix::fs::open(spool.components().as_path(), flags, Mode::empty())?;
            let text = match open_in(&folder, OFlags::RDONLY) {
                Err(error) if error.downcast_ref() == Some(&rustix::io::Errno::NOENT) => {
                    String::new()
                }
                file => read(&file?)?,
            };
            anyhow::Ok(Self { folder, text })
        };
        open().with_context(|| format!("cannot use {}", spool.join(NAME).display()))
    }

    pub fn start(&self) -> Option<Millis> {
        let text = self.text.lines().find_map(|line| line.strip_prefix("start_time="))?;
        Some(gridengine::time(text.trim().parse().ok()?).ok()??.as_millisecond())
    }

    /// Adds all the figures in one write, or none.
    pub fn append<'a>(&self, figures: impl Iterator<Item = (&'a str, f64)>) -> Result<()> {
        let mut file = open_in(&self.folder, OFlags::RDWR | OFlags::APPEND | OFlags::CREATE)?;
        let (text, length) = (read(&file)?, file.metadata()?.len());
        ensure!(!text.lines().any(|line| line.starts_with(PREFIX)), "it has the figures already");
        // Another's half-written line must not swallow our first.
        let mut lines = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" }.to_owned();
        for (name, figure) in figures.filter(|(_, figure)| figure.is_finite()) {
            let rounded: f64 = format!("{figure:.5e}").parse()?;
            lines += &format!("{PREFIX}{name}={rounded}\n");
        }
        if file.write(lines.as_bytes())? < lines.len() {
            file.set_len(length)?;
            anyhow::bail!("the disk is full");
        }
        Ok(())
    }
}

/// Root must not be led to another file, nor wait at a pipe.
fn open_in(folder: &OwnedFd, access: OFlags) -> Result<File> {
    let flags = access | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::openat(folder, NAME, flags, Mode::from_raw_mode(0o644))?);
    let metadata = file.metadata()?;
    ensure!(metadata.is_file() && metadata.nlink() == 1, "it is a link, or no plain file");
    ensure!(metadata.len() <= MAX_BYTES, "it is over {MAX_BYTES} bytes long");
    Ok(file)
}

fn read(file: &File) -> Result<String> {
    let mut bytes = Vec::new();
    file.take(MAX_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    fn append_in(spool: &Path) -> Result<()> {
        let figures = [("energy_wh", 1_234.567_89), ("unknown", f64::NAN), ("cost", 2.5e-7)];
        UsageFile::open(spool)?.append(figures.into_iter())
    }

    #[test]
    fn figures_come_once_on_lines_of_their_own_and_without_exponents() {
        let spool = tempfile::tempdir().unwrap();
        fs::write(spool.path().join(NAME), "cpu=1").unwrap();
        append_in(spool.path()).unwrap();
        assert!(append_in(spool.path()).is_err());
        let text = fs::read_to_string(spool.path().join(NAME)).unwrap();
        assert_eq!(text, "cpu=1\njoulebook_energy_wh=1234.57\njoulebook_cost=0.00000025\n");
    }

    #[test]
    fn no_link_is_followed() {
        let top = tempfile::tempdir().unwrap();
        let [other, soft, hard, dangling] = ["other", "soft", "hard", "dangling"].map(|name| {
            fs::create_dir(top.path().join(name)).unwrap();
            top.path().join(name)
        });
        fs::write(other.join(NAME), "").unwrap();
        symlink(&other, top.path().join("folder")).unwrap();
        assert!(append_in(&top.path().join("folder/")).is_err());
        symlink(other.join(NAME), soft.join(NAME)).unwrap();
        symlink(other.join("new"), dangling.join(NAME)).unwrap();
        assert!(append_in(&soft).is_err() && append_in(&dangling).is_err());
        fs::hard_link(other.join(NAME), hard.join(NAME)).unwrap();
        assert!(append_in(&hard).is_err());
        assert_eq!(
            (fs::read(other.join(NAME)).unwrap(), other.join("new").exists()),
            (vec![], false)
        );
    }

    #[test]
    fn each_dialects_start_is_the_same_moment() {
        let spool = tempfile::tempdir().unwrap();
        let start = |time: &str| {
            fs::write(spool.path().join(NAME), format!("signal=0\nstart_time={time}\n")).unwrap();
            UsageFile::open(spool.path()).unwrap().start()
        };
        let times = ["1798894334", "1798894334000", "1798894334000000"];
        assert_eq!((times.map(start), start("0")), ([Some(1_798_894_334_000); 3], None));
    }
}
