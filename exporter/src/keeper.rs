//! Opens the few files and sockets of a manager that only root may open, once root is given up.
//!
//! A child process keeps that right. Its doors are fixed when it starts, and all it does is open
//! one, a file only for reading, and hand over the descriptor.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;

use parking_lot::Mutex;
use rustix::fs::{self, Dir, Mode, OFlags};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::thread::{self, CapabilitySet};
use tracing::warn;

use crate::forked::{self, Forked};

/// Far above a domain's XML and the kubelet's checkpoint.
const MAX_BYTES: u64 = 4 << 20;
/// A request is a tag, the door's number and a file's name.
const MAX_REQUEST: usize = 2 + 255;

pub enum Door {
    File(PathBuf),
    /// Its list of names, and those of its files that have this ending.
    Folder {
        path: PathBuf,
        ending: &'static str,
    },
    Socket(PathBuf),
}

pub struct Keeper {
    doors: Vec<Door>,
    /// With the tag of the last request.
    child: Option<Mutex<(Forked, u8)>>,
}

impl Door {
    fn open(&self, name: &[u8]) -> Result<OwnedFd, Errno> {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        match self {
            Self::File(path) => fs::open(path, flags | OFlags::NOFOLLOW, Mode::empty()),
            Self::Folder { path, ending } => {
                let folder = fs::open(path, flags | OFlags::DIRECTORY, Mode::empty())?;
                match name {
                    [] => Ok(folder),
                    _ if name.contains(&b'/') || !name.ends_with(ending.as_bytes()) => {
                        Err(Errno::INVAL)
                    }
                    _ => fs::openat(folder, name, flags | OFlags::NOFOLLOW, Mode::empty()),
                }
            }
            Self::Socket(path) => {
                let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
                let socket =
                    net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
                net::connect(&socket, &SocketAddrUnix::new(path)?)?;
                Ok(socket)
            }
        }
    }
}

impl Keeper {
    /// Call it before root is dropped and before any thread starts. If there is a right to keep,
    /// there is a child even while no door exists: the manager may be installed later.
    pub fn start(doors: Vec<Door>) -> Self {
        let mut useful = CapabilitySet::DAC_READ_SEARCH;
        useful
            .set(CapabilitySet::DAC_OVERRIDE, doors.iter().any(|it| matches!(it, Door::Socket(_))));
        let kept =
            thread::capabilities(None).map_or(CapabilitySet::empty(), |it| it.permitted & useful);
        let child = (rustix::process::geteuid().is_root() || !kept.is_empty()).then(|| {
            Forked::start(|socket| {
                // In a container that withholds those capabilities, only the files' owner gets in.
                if kept == useful {
                    let _ = forked::leave_root();
                }
                forked::confine(c"joulebook-files", kept).and_then(|()| serve(socket, &doors))
            })
            .inspect_err(|error| warn!(%error, "cannot start the process that opens root's files"))
        });
        Self { doors, child: child.and_then(Result::ok).map(|child| Mutex::new((child, 0))) }
    }

    /// A test has threads, and so cannot fork.
    #[cfg(test)]
    pub fn without_child(door: Door) -> Self {
        Self { doors: vec![door], child: None }
    }

    /// `door` counts from 0. `name` is of a file in a folder, and otherwise empty.
    pub fn open(&self, door: usize, name: &str) -> io::Result<OwnedFd> {
        let own = self.doors.get(door).ok_or(ErrorKind::NotFound)?.open(name.as_bytes());
        let (Err(Errno::ACCESS), Some(child)) = (&own, &self.child) else { return Ok(own?) };
        let (child, tag) = &mut *child.lock();
        *tag = tag.wrapping_add(1);
        forked::send(&child.socket, &[&[*tag, door as u8], name.as_bytes()].concat(), None)?;
        loop {
            match forked::receive(&child.socket, &mut [0; 2])? {
                (&[late, _], _) if late != *tag => {}
                (_, Some(file)) => return Ok(file),
                (&[_, error], None) => return Err(io::Error::from_raw_os_error(error.into())),
                _ => return Err(ErrorKind::BrokenPipe.into()),
            }
        }
    }

    pub fn read(&self, door: usize, name: &str) -> io::Result<String> {
        io::read_to_string(File::from(self.open(door, name)?).take(MAX_BYTES))
    }

    pub fn list(&self, door: usize) -> io::Result<Vec<String>> {
        let entries = Dir::new(self.open(door, "")?)?.map_while(Result::ok);
        Ok(entries.filter_map(|entry| Some(entry.file_name().to_str().ok()?.to_owned())).collect())
    }
}

/// A reply is the request's tag and an error number, or else has a descriptor.
fn serve(socket: BorrowedFd, doors: &[Door]) -> io::Result<()> {
    let mut request = [0; MAX_REQUEST];
    while let (&[tag, door, ref name @ ..], _) = forked::receive(socket, &mut request)? {
        let file =
            doors.get(usize::from(door)).ok_or(Errno::INVAL).and_then(|door| door.open(name));
        let error = file.as_ref().err().map_or(0, |error| error.raw_os_error() as u8);
        forked::send(socket, &[tag, error], file.as_ref().ok().map(AsFd::as_fd))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_gives_only_its_own_files_with_the_ending() {
        let top = tempfile::tempdir().unwrap();
        let path = top.path().join("qemu");
        std::fs::create_dir(&path).unwrap();
        for file in ["qemu/a.xml", "qemu/a.key", "b.xml"] {
            std::fs::write(top.path().join(file), "text").unwrap();
        }
        std::os::unix::fs::symlink("../b.xml", path.join("link.xml")).unwrap();
        let keeper = Keeper::without_child(Door::Folder { path, ending: ".xml" });
        let opens = ["a.xml", "a.key", "../b.xml", "link.xml"].map(|it| keeper.read(0, it).is_ok());
        assert_eq!(opens, [true, false, false, false]);
    }
}
