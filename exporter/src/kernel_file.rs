//! Small files of procfs, sysfs and cgroupfs that are read again and again.

use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::str::FromStr;
use std::thread;
use std::time::Duration;

use rustix::process::{Resource, getrlimit};

/// Far above `/proc/stat` on the largest machines.
const MAX_BYTES: usize = 16 << 20;

/// The `statfs` types of procfs, sysfs, cgroup v1 and cgroup v2.
const KERNEL_FILE_SYSTEMS: [u64; 4] = [0x9fa0, 0x6265_6572, 0x0027_e0eb, 0x6367_7270];

/// Left free for connections, commands and folders.
const RESERVED_DESCRIPTORS: u64 = 512;

/// How long an ordinary file that has been emptied is given to be written again.
const REWRITE: Duration = Duration::from_millis(20);

thread_local! {
    static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; 16 << 10]);
}

/// A file that stays open, so that a reading is one `pread` and survives dropping root.
#[derive(Debug)]
pub struct KernelFile {
    path: PathBuf,
    file: Option<File>,
    /// An ordinary file standing in for the kernel's can be replaced under its name.
    replaceable: bool,
}

impl KernelFile {
    pub fn open(path: impl Into<PathBuf>) -> io::Result<Self> {
        let path = path.into();
        let file = File::open(&path)?;
        let file_system = rustix::fs::fstatfs(&file)?.f_type as u64;
        Ok(Self {
            path,
            file: Some(file),
            replaceable: !KERNEL_FILE_SYSTEMS.contains(&file_system),
        })
    }

    /// For files that there are many of. Near the limit on open files, the file is not kept open
    /// and each reading opens it, which leaves descriptors for scrapes.
    pub fn open_if_affordable(path: impl Into<PathBuf>) -> io::Result<Self> {
        let mut opened = Self::open(path)?;
        opened.file.take_if(|file| !is_affordable(file));
        Ok(opened)
    }

    /// False for an ordinary file that stands in for the kernel's.
    pub fn is_the_kernels(&self) -> bool {
        !self.replaceable
    }

    pub fn path(&self) -> &std::path::Path {
        &self.path
    }

    /// Hands the file's present text to `parse`, which must not read another `KernelFile`.
    pub fn read<T>(&self, parse: impl FnOnce(&str) -> T) -> io::Result<T> {
        match &self.file {
            Some(file) if !self.replaceable => read_whole(file, parse),
            held => match (File::open(&self.path), held) {
                (Ok(file), _) => {
                    if self.replaceable {
                        wait_for_rewrite(&file);
                    }
                    read_whole(&file, parse)
                }
                (Err(error), Some(file)) if error.kind() == io::ErrorKind::PermissionDenied => {
                    read_whole(file, parse)
                }
                (Err(error), _) => Err(error),
            },
        }
    }

    /// Reads a file that holds one value.
    pub fn value<T: FromStr>(&self) -> io::Result<T> {
        self.read(|text| text.trim().parse().ok())?
            .ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, "not a number"))
    }
}

/// Whether keeping `file` open leaves enough descriptors. The kernel hands out the lowest free one.
pub fn is_affordable(file: &impl AsRawFd) -> bool {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    (file.as_raw_fd() as u64) < limit - RESERVED_DESCRIPTORS.min(limit / 4 * 3)
}

/// Whether an error says that the file's cgroup or device has been removed.
pub fn is_gone(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENODEV | libc::ESRCH))
}

/// The value after `key` in a file of `key value` lines.
pub fn keyed<T: FromStr>(text: &str, key: &str) -> Option<T> {
    let rest = text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix([' ', '\t']))?;
    rest.split_ascii_whitespace().next()?.parse().ok()
}

fn wait_for_rewrite(file: &File) {
    let emptied = || file.metadata().ok().filter(|file| file.len() == 0)?.modified().ok();
    for _ in 0..REWRITE.as_millis() {
        if !emptied().is_some_and(|at| at.elapsed().is_ok_and(|ago| ago < REWRITE)) {
            return;
        }
        thread::sleep(Duration::from_millis(1));
    }
}

/// The kernel makes a single-record file whole for each read at offset 0, so a read that leaves
/// room in the buffer has all of it. Files of many records (`/proc/net/dev`, `/proc/cpuinfo`) come
/// a page at a time: read those with `std::fs`.
fn read_whole<T>(file: &File, parse: impl FnOnce(&str) -> T) -> io::Result<T> {
    BUFFER.with_borrow_mut(|buffer| {
        loop {
            let length = file.read_at(buffer, 0)?;
            if length < buffer.len() {
                return str::from_utf8(&buffer[..length])
                    .map(parse)
                    .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error));
            }
            if length >= MAX_BYTES {
                return Err(io::ErrorKind::FileTooLarge.into());
            }
            buffer.resize(length * 2, 0);
        }
    })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn follows_an_ordinary_file_that_is_replaced_and_then_removed() {
        let folder = tempfile::tempdir().unwrap();
        let (path, next) = (folder.path().join("energy_uj"), folder.path().join("next"));
        fs::write(&path, "1\n").unwrap();
        let file = KernelFile::open(&path).unwrap();
        fs::write(&next, "2\n").unwrap();
        fs::rename(&next, &path).unwrap();
        assert_eq!(file.value::<u64>().unwrap(), 2);
        fs::remove_file(&path).unwrap();
        assert!(is_gone(&file.value::<u64>().unwrap_err()));
    }

    #[test]
    fn reads_a_file_larger_than_the_buffer() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(file.path(), "x".repeat(100_000)).unwrap();
        assert_eq!(KernelFile::open(file.path()).unwrap().read(str::len).unwrap(), 100_000);
    }

    #[test]
    fn a_key_matches_whole() {
        assert_eq!(keyed("anon_thp 1\nanon 2\n", "anon"), Some(2));
        assert_eq!(keyed("MemTotal:   5 kB\n", "MemTotal:"), Some(5));
    }
}
