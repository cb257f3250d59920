//! Files that only the data folder's owner can read, even if root made them.

use std::fs::{DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, fchown};
use std::path::Path;

use anyhow::{Context, Result};
use rustix::fs::OFlags;

/// Fails if the name is taken, so no link can have root give away another file.
pub fn create(path: &Path, data: &Path) -> io::Result<File> {
    let file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    hand_over(&file, data).map(|()| file)
}

pub fn open_or_create(path: &Path, data: &Path) -> Result<File> {
    let file = match create(path, data) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            File::options().append(true).open(path)
        }
        created => created,
    };
    file.with_context(|| format!("cannot open {}", path.display()))
}

/// One that is there stays as it is.
pub fn folder(path: &Path, data: Option<&Path>) -> io::Result<()> {
    let is_new = !path.try_exists()?;
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    let Some(data) = data.filter(|_| is_new) else { return Ok(()) };
    let flags = (OFlags::NOFOLLOW | OFlags::DIRECTORY).bits().cast_signed();
    hand_over(&File::options().read(true).custom_flags(flags).open(path)?, data)
}

fn hand_over(file: &File, data: &Path) -> io::Result<()> {
    if !rustix::process::geteuid().is_root() {
        return Ok(());
    }
    let owner = data.metadata()?;
    fchown(file, Some(owner.uid()), Some(owner.gid()))
}
