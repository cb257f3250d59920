//! A process that keeps the right to read BPF programs, which the daemon gives up.
//!
//! It is handed an open cgroup and answers with its device filter. It takes no path or
//! other input, has no descriptor but its socket, and ends when the daemon does. A daemon that has
//! that right at its start forks it. For one that has not, systemd starts it behind a socket.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use rustix::net::{self, AddressFamily, SocketFlags, SocketType};
use rustix::thread::{self, CapabilitySet};

use crate::forked::{self, Forked};

/// Slurm takes 40 bytes a device.
const MAX_PROGRAM: usize = 64 << 10;
/// A reply is the request's tag, an error number or 0, and the program if there is one.
const HEADER: usize = 2;
/// That of `joulebook-exporter-bpf.socket`.
const UNIT_SOCKET: &str = "/run/joulebook-exporter-bpf.sock";
/// Before Linux 6.9, asking which programs a cgroup has takes CAP_NET_ADMIN.
const RIGHTS: CapabilitySet = CapabilitySet::SYS_ADMIN.union(CapabilitySet::NET_ADMIN);

pub struct Helper {
    process: Forked,
    tag: u8,
}

impl Helper {
    pub fn start() -> io::Result<Self> {
        let held = thread::capabilities(None)?.effective;
        let process = if held.contains(CapabilitySet::SYS_ADMIN) {
            Forked::start(|socket| confine(held & RIGHTS).and_then(|()| serve(socket)))?
        } else {
            Self::connect().map_err(|cause| {
                io::Error::other(format!(
                    "the exporter was started without CAP_SYS_ADMIN, and {UNIT_SOCKET}: {cause}"
                ))
            })?
        };
        Ok(Self { process, tag: 0 })
    }

    fn connect() -> io::Result<Forked> {
        let socket = net::socket_with(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )?;
        net::connect(&socket, &net::SocketAddrUnix::new(UNIT_SOCKET)?)?;
        Forked::reached_at(socket)
    }

    /// The instructions of the program on this very cgroup, Slurm's if there are several. Empty if
    /// it has none.
    pub fn program(&mut self, cgroup: BorrowedFd) -> io::Result<Vec<u8>> {
        self.tag = self.tag.wrapping_add(1);
        forked::send(&self.process.socket, &[self.tag], Some(cgroup))?;
        let mut reply = vec![0; HEADER + MAX_PROGRAM];
        loop {
            match *forked::receive(&self.process.socket, &mut reply)?.0 {
                [tag, ..] if tag != self.tag => {}
                [_, 0, ref program @ ..] => return Ok(program.to_vec()),
                [_, error] => return Err(io::Error::from_raw_os_error(error.into())),
                _ => return Err(io::ErrorKind::BrokenPipe.into()),
            }
        }
    }
}

/// Is the helper for the daemon at the other end of standard input.
pub fn serve_device_filters() -> io::Result<()> {
    confine(thread::capabilities(None)?.effective & RIGHTS)?;
    serve(io::stdin().as_fd())
}

fn confine(needed: CapabilitySet) -> io::Result<()> {
    forked::leave_root()?;
    forked::confine(c"joulebook-bpf", needed)
}

fn serve(socket: BorrowedFd) -> io::Result<()> {
    let mut reply = [0; HEADER + MAX_PROGRAM];
    while let ([_tag], cgroup) = forked::receive(socket, &mut reply[..1])? {
        let cgroup = cgroup.ok_or(io::Error::from(rustix::io::Errno::BADF));
        let length = cgroup.and_then(|cgroup| read_program(cgroup.as_fd(), &mut reply[HEADER..]));
        reply[1] = length.as_ref().err().map_or(0, |e| e.raw_os_error().unwrap_or(libc::EIO) as u8);
        forked::send(socket, &reply[..HEADER + length.unwrap_or(0)], None)?;
    }
    Ok(())
}

// What follows mirrors `union bpf_attr` and `struct bpf_prog_info` of <linux/bpf.h>.

const BPF_PROG_GET_FD_BY_ID: i32 = 13;
const BPF_OBJ_GET_INFO_BY_FD: i32 = 15;
const BPF_PROG_QUERY: i32 = 16;
const BPF_CGROUP_DEVICE: u32 = 6;

#[derive(Default)]
#[repr(C)]
struct Query {
    target: u32,
    attach_type: u32,
    flags: [u32; 2],
    ids: u64,
    count: u32,
    padding: u32,
    /// Newer kernels write a revision here, whatever size they are told.
    later_fields: [u64; 4],
}

#[repr(C)]
struct InfoRequest {
    program: u32,
    length: u32,
    info: u64,
}

#[derive(Default)]
#[repr(C)]
struct Info {
    unused: [u32; 5],
    length: u32,
    compiled: u64,
    instructions: u64,
    unused_too: [u64; 3],
    name: [u8; 16],
}

/// # Safety
/// `request` has the layout for `command`, and its addresses have the room that it states.
unsafe fn bpf<T>(command: i32, request: &mut T) -> io::Result<i32> {
    // SAFETY: the caller vouches for the request.
    match unsafe { libc::syscall(libc::SYS_bpf, command, &raw mut *request, size_of::<T>()) } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}

fn read_program(cgroup: BorrowedFd, buffer: &mut [u8]) -> io::Result<usize> {
    let mut ids = [0u32; 64];
    let mut query = Query {
        target: cgroup.as_raw_fd() as u32,
        attach_type: BPF_CGROUP_DEVICE,
        ids: ids.as_mut_ptr() as u64,
        count: ids.len() as u32,
        ..Query::default()
    };
    // SAFETY: `ids` has room for `count` ids.
    unsafe { bpf(BPF_PROG_QUERY, &mut query) }?;
    let count = query.count as usize;
    for (place, &id) in ids.iter().take(count).enumerate() {
        // SAFETY: the request is an id and two empty fields, and the result is a new descriptor.
        let program = unsafe { OwnedFd::from_raw_fd(bpf(BPF_PROG_GET_FD_BY_ID, &mut [id, 0, 0])?) };
        let (length, instructions) = (buffer.len() as u32, buffer.as_mut_ptr() as u64);
        let mut info = Info { length, instructions, ..Info::default() };
        let mut request = InfoRequest {
            program: program.as_raw_fd() as u32,
            length: size_of::<Info>() as u32,
            info: &raw mut info as u64,
        };
        // SAFETY: `info` and `buffer` have the lengths stated.
        unsafe { bpf(BPF_OBJ_GET_INFO_BY_FD, &mut request) }?;
        if !info.name.starts_with(b"Slurm") && place + 1 < count {
            continue;
        }
        // A kernel that hardens BPF programs withholds their instructions.
        return match info.length as usize {
            length if length == 0 || info.instructions == 0 => Err(rustix::io::Errno::PERM.into()),
            length if length > buffer.len() => Err(rustix::io::Errno::TOOBIG.into()),
            length => Ok(length),
        };
    }
    Ok(0)
}
