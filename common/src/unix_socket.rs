//! A socket in the file system for every user of the machine. The kernel says who each caller is.

use std::fs;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use anyhow::{Context, ensure};

/// Takes the place of a socket that nobody serves any more, and of nothing else.
pub fn open_to_all(path: &Path) -> anyhow::Result<UnixListener> {
    let open = || {
        if let Some(folder) = path.parent().filter(|folder| fs::create_dir(folder).is_ok()) {
            fs::set_permissions(folder, fs::Permissions::from_mode(0o755))?;
        }
        if path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket()) {
            ensure!(UnixStream::connect(path).is_err(), "another server is listening there");
            fs::remove_file(path)?;
        }
        let listener = UnixListener::bind(path)?;
        fs::set_permissions(path, fs::Permissions::from_mode(0o666))?;
        Ok(listener)
    };
    open().with_context(|| format!("cannot listen on {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::wait_until;

    #[test]
    fn a_socket_replaces_only_one_that_nobody_serves() {
        let folder = tempfile::tempdir().unwrap();
        let [socket, file] = ["run/a.sock", "file"].map(|name| folder.path().join(name));
        let refusal = |path| open_to_all(path).err().map(|error| format!("{error:#}"));
        let first = open_to_all(&socket).unwrap();
        assert!(refusal(&socket).unwrap().contains("another server"));
        drop(first);
        wait_until("the socket to be free", || refusal(&socket).is_none());
        fs::write(&file, "").unwrap();
        assert!(refusal(&file).is_some() && file.is_file());
    }
}
