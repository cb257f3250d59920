//! What `rdma resource show` asks the kernel. The numbers are from `<rdma/rdma_netlink.h>`.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use rustix::net::sockopt::{self, Timeout};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

const NLDEV: u16 = 5 << 10;
const GET_DEVICES: u16 = 1;
const DEVICE_INDEX: u16 = 1;
const DEVICE_NAME: u16 = 2;
const PORT: u16 = 3;
const PID: u16 = 28;

const HEADER_BYTES: usize = 16;
/// The kernel puts no more than this in one datagram of a dump.
const DATAGRAM_BYTES: usize = 32 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    QueuePair,
    CompletionQueue,
    MemoryRegion,
}

impl Kind {
    /// The command, the attribute of its table, and that of an entry's size.
    fn numbers(self) -> (u16, u16, Option<u16>) {
        match self {
            Self::QueuePair => (10, 19, None),
            Self::CompletionQueue => (12, 35, Some(37)),
            Self::MemoryRegion => (13, 40, Some(45)),
        }
    }
}

#[derive(Debug, PartialEq)]
pub(super) struct Resource {
    pub kind: Kind,
    pub pid: i32,
    /// Only a queue pair has one, once it is set up.
    pub port: Option<u64>,
    pub size: u64,
}

/// Hands over each resource that a process holds, with its device's name.
pub(super) fn each_resource(mut take: impl FnMut(&Rc<str>, Resource)) -> io::Result<()> {
    let (family, protocol) = (AddressFamily::NETLINK, Some(netlink::RDMA));
    let socket = net::socket_with(family, SocketType::RAW, SocketFlags::CLOEXEC, protocol)?;
    sockopt::set_socket_timeout(&socket, Timeout::Recv, Some(Duration::from_secs(5)))?;
    let mut devices = Vec::new();
    dump(&socket, GET_DEVICES, None, |message| devices.extend(device(message)))?;
    for (index, name) in devices {
        for kind in [Kind::QueuePair, Kind::CompletionQueue, Kind::MemoryRegion] {
            dump(&socket, kind.numbers().0, Some(index), |message| {
                resources(kind, message).for_each(|resource| take(&name, resource));
            })?;
        }
    }
    Ok(())
}

fn dump(
    socket: &OwnedFd,
    command: u16,
    device: Option<u32>,
    mut take: impl FnMut(&[u8]),
) -> io::Result<()> {
    let mut request = vec![0; HEADER_BYTES];
    if let Some(index) = device {
        request.extend([8, DEVICE_INDEX].map(u16::to_ne_bytes).as_flattened());
        request.extend(index.to_ne_bytes());
    }
    let (length, flags) = (request.len() as u32, (libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16);
    request[..4].copy_from_slice(&length.to_ne_bytes());
    request[4..8].copy_from_slice([NLDEV | command, flags].map(u16::to_ne_bytes).as_flattened());
    net::send(socket, &request, SendFlags::empty())?;

    let mut buffer = vec![0; DATAGRAM_BYTES];
    loop {
        let (length, _) = net::recv(socket, &mut buffer[..], RecvFlags::empty())?;
        let mut rest = &buffer[..length];
        while !rest.is_empty() {
            let (kind, body) = message(&mut rest).ok_or(ErrorKind::InvalidData)?;
            if [libc::NLMSG_DONE, libc::NLMSG_ERROR].contains(&kind.into()) {
                return match body.first_chunk().map_or(0, |&code| i32::from_ne_bytes(code)) {
                    0.. => Ok(()),
                    code => Err(io::Error::from_raw_os_error(code.saturating_neg())),
                };
            }
            take(body);
        }
    }
}

/// Takes the first message off `rest`, and gives its type and body.
fn message<'a>(rest: &mut &'a [u8]) -> Option<(u16, &'a [u8])> {
    let length = u32::from_ne_bytes(*rest.first_chunk()?) as usize;
    let (body, kind) = (rest.get(HEADER_BYTES..length)?, u16::from_ne_bytes([rest[4], rest[5]]));
    *rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
    Some((kind, body))
}

fn attributes(mut rest: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    std::iter::from_fn(move || {
        let &[l0, l1, k0, k1] = rest.first_chunk()?;
        let length = usize::from(u16::from_ne_bytes([l0, l1]));
        let value = rest.get(4..length)?;
        rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some((u16::from_ne_bytes([k0, k1]) & libc::NLA_TYPE_MASK as u16, value))
    })
}

fn find(bytes: &[u8], wanted: u16) -> Option<&[u8]> {
    attributes(bytes).find_map(|(kind, value)| (kind == wanted).then_some(value))
}

fn number(bytes: &[u8], wanted: u16) -> Option<u64> {
    let value = find(bytes, wanted)?;
    let narrow = || value.try_into().ok().map(|value| u32::from_ne_bytes(value).into());
    value.try_into().ok().map(u64::from_ne_bytes).or_else(narrow)
}

fn device(message: &[u8]) -> Option<(u32, Rc<str>)> {
    let name = std::ffi::CStr::from_bytes_until_nul(find(message, DEVICE_NAME)?).ok()?;
    Some((number(message, DEVICE_INDEX)?.try_into().ok()?, name.to_string_lossy().into()))
}

/// The kernel's own resources have no process, and are left out.
fn resources(kind: Kind, message: &[u8]) -> impl Iterator<Item = Resource> {
    let (_, table, size) = kind.numbers();
    attributes(find(message, table).unwrap_or_default()).filter_map(move |(_, entry)| {
        Some(Resource {
            kind,
            pid: number(entry, PID)?.try_into().ok()?,
            port: number(entry, PORT),
            size: size.map_or(Some(0), |size| number(entry, size))?,
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
        let header = [value.len() as u16 + 4, kind].map(u16::to_ne_bytes);
        let mut bytes = [header.as_flattened(), value].concat();
        bytes.resize(bytes.len().next_multiple_of(4), 0);
        bytes
    }

    #[test]
    fn reads_the_regions_of_processes_and_survives_any_cut() {
        let region = |owner: Vec<u8>| {
            attribute(41, &[attribute(45, &(5u64 << 32).to_ne_bytes()), owner].concat())
        };
        let table =
            [region(attribute(29, b"ib_core\0")), region(attribute(PID, &7u32.to_ne_bytes()))];
        let body = [
            attribute(DEVICE_INDEX, &3u32.to_ne_bytes()),
            attribute(DEVICE_NAME, b"mlx5_0\0"),
            attribute(40 | libc::NLA_F_NESTED as u16, &table.concat()),
        ]
        .concat();
        assert_eq!(device(&body), Some((3, "mlx5_0".into())));
        let expected = Resource { kind: Kind::MemoryRegion, pid: 7, port: None, size: 5 << 32 };
        assert!(resources(Kind::MemoryRegion, &body).eq([expected]));
        for cut in 0..body.len() {
            assert_eq!(resources(Kind::MemoryRegion, &body[..cut]).count(), 0);
            assert_eq!(message(&mut &body[..cut]), None);
        }
    }
}
