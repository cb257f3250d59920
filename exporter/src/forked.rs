//! A child process that keeps a right which the daemon gives up, and the messages between the two.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};
use rustix::process::{DumpableBehavior, Gid, Pid, Uid, WaitOptions};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use crate::privileges::OVERFLOW_ID;

const DEADLINE: Duration = Duration::from_secs(2);

/// The child has no descriptor but its end of `socket`, and ends when this is dropped.
pub struct Forked {
    pub socket: OwnedFd,
    process: Option<Pid>,
}

impl Forked {
    /// Call it before any thread starts.
    pub fn start(serve: impl FnOnce(BorrowedFd) -> io::Result<()>) -> io::Result<Self> {
        let (socket, theirs) = net::socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )?;
        let mut forked = Self::reached_at(socket)?;
        let entries = std::fs::read_dir("/proc/self/fd")?.flatten();
        let open_files: Vec<i32> =
            entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        // SAFETY: there is no other thread, so the child finds no lock taken.
        match unsafe { libc::fork() } {
            -1 => return Err(io::Error::last_os_error()),
            0 => {
                for &file in open_files.iter().filter(|&&file| file != theirs.as_raw_fd()) {
                    // SAFETY: the child never returns to the owners of these descriptors.
                    unsafe { libc::close(file) };
                }
                let served = serve(theirs.as_fd());
                // SAFETY: ends the child without running the daemon's exit handlers.
                unsafe { libc::_exit(served.is_err().into()) }
            }
            child => forked.process = Pid::from_raw(child),
        }
        Ok(forked)
    }

    /// A process at the other end of `socket`, whoever started it.
    pub fn reached_at(socket: OwnedFd) -> io::Result<Self> {
        set_socket_timeout(&socket, Timeout::Recv, Some(DEADLINE))?;
        set_socket_timeout(&socket, Timeout::Send, Some(DEADLINE))?;
        Ok(Self { socket, process: None })
    }
}

impl Drop for Forked {
    fn drop(&mut self) {
        if let (Ok(()), Some(process)) =
            (net::shutdown(&self.socket, net::Shutdown::Both), self.process)
        {
            let _ = rustix::process::waitpid(Some(process), WaitOptions::empty());
        }
    }
}

/// If this process is root, makes it `nobody` with the same capabilities.
pub fn leave_root() -> io::Result<()> {
    if rustix::process::geteuid().is_root() {
        let (user, group) = (Uid::from_raw(OVERFLOW_ID), Gid::from_raw(OVERFLOW_ID));
        thread::set_keep_capabilities(true)?;
        thread::set_thread_groups(&[])?;
        thread::set_thread_res_gid(group, group, group)?;
        thread::set_thread_res_uid(user, user, user)?;
    }
    Ok(())
}

/// Names this process, and leaves it no capability but those `needed`.
pub fn confine(name: &CStr, needed: CapabilitySet) -> io::Result<()> {
    thread::set_name(name)?;
    thread::set_no_new_privs(true)?;
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let inheritable = CapabilitySet::empty();
    let sets = CapabilitySets { effective: needed, permitted: needed, inheritable };
    Ok(thread::set_capabilities(None, sets)?)
}

pub fn send(socket: impl AsFd, message: &[u8], file: Option<BorrowedFd>) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut rights = SendAncillaryBuffer::new(&mut space);
    if file.is_some() {
        rights.push(SendAncillaryMessage::ScmRights(file.as_slice()));
    }
    net::sendmsg(socket, &[IoSlice::new(message)], &mut rights, SendFlags::NOSIGNAL)?;
    Ok(())
}

/// The message is empty once the other side has gone.
pub fn receive(socket: impl AsFd, buffer: &mut [u8]) -> io::Result<(&[u8], Option<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut rights = RecvAncillaryBuffer::new(&mut space);
    let parts = &mut [IoSliceMut::new(buffer)];
    let length = net::recvmsg(socket, parts, &mut rights, RecvFlags::CMSG_CLOEXEC)?.bytes;
    let file = rights.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    Ok((&buffer[..length], file))
}
