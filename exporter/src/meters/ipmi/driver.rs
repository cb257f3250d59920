//! Requests to the BMC through the kernel's `ipmi_devintf`, as `linux/ipmi.h` lays them out.

use std::ffi::{c_int, c_long, c_short, c_uint};
use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::ioctl::{Opcode, Updater, ioctl, opcode};

/// The driver gives up on a request by itself after about five seconds.
const DEADLINE: Duration = Duration::from_secs(8);
const SEND_COMMAND: Opcode = opcode::read::<Request>(b'i', 13);
const RECEIVE_TRUNCATED: Opcode = opcode::read_write::<Received>(b'i', 11);
const RESPONSE: c_int = 1;

#[repr(C)]
struct Address {
    kind: c_int,
    channel: c_short,
    lun: u8,
}

#[repr(C)]
struct Message {
    function: u8,
    command: u8,
    length: u16,
    data: *mut u8,
}

#[repr(C)]
struct Request {
    address: *const Address,
    address_length: c_uint,
    id: c_long,
    message: Message,
}

#[repr(C)]
struct Received {
    kind: c_int,
    address: *mut u8,
    address_length: c_uint,
    id: c_long,
    message: Message,
}

/// The open device, which goes on working after root is dropped.
pub struct Driver {
    device: File,
    last_id: c_long,
}

impl Driver {
    pub fn open(number: u32) -> anyhow::Result<Self> {
        let open =
            |prefix| File::options().read(true).write(true).open(format!("{prefix}{number}"));
        let device = open("/dev/ipmi")
            .or_else(|error| {
                open("/dev/ipmi/").or_else(|_| open("/dev/ipmidev/")).map_err(|_| error)
            })
            .with_context(|| format!("cannot open /dev/ipmi{number}"))?;
        Ok(Self { device, last_id: 0 })
    }

    /// The reply's data, after a completion code of success.
    pub(super) fn request(
        &mut self,
        function: u8,
        command: u8,
        data: &[u8; 4],
    ) -> anyhow::Result<Vec<u8>> {
        self.last_id = self.last_id.wrapping_add(1);
        self.send(function, command, *data).context("cannot send to the BMC")?;
        let asked = Instant::now();
        loop {
            let left = DEADLINE.checked_sub(asked.elapsed()).context("the BMC does not answer")?;
            let mut readable = [PollFd::new(&self.device, PollFlags::IN)];
            let received =
                poll(&mut readable, Some(&Timespec::try_from(left)?)).and_then(|_| self.receive());
            match received.as_ref().map(Option::as_deref) {
                Ok(None) | Err(&Errno::AGAIN | &Errno::INTR) => {}
                Ok(Some([0, data @ ..])) => return Ok(data.into()),
                Ok(Some([0xc1, ..])) => bail!("the BMC does not support the command"),
                Ok(Some([0xc3, ..])) => bail!("the BMC does not answer"),
                Ok(Some(reply)) => bail!("the BMC refuses with {reply:02x?}"),
                Err(&error) => {
                    return Err(io::Error::from(error)).context("cannot receive from the BMC");
                }
            }
        }
    }

    #[expect(unsafe_code, reason = "the driver is reached by ioctl alone")]
    fn send(&self, function: u8, command: u8, mut data: [u8; 4]) -> rustix::io::Result<()> {
        let system_interface = Address { kind: 0x0c, channel: 0x0f, lun: 0 };
        let mut request = Request {
            address: &system_interface,
            address_length: size_of::<Address>() as c_uint,
            id: self.last_id,
            message: Message {
                function,
                command,
                length: data.len() as u16,
                data: data.as_mut_ptr(),
            },
        };
        // SAFETY: `Request` is `struct ipmi_req`, and its pointers are to locals of the stated
        // lengths, which the kernel copies before it returns.
        unsafe { ioctl(&self.device, Updater::<SEND_COMMAND, _>::new(&mut request)) }
    }

    /// `None` for an event, or the late answer to an earlier request.
    #[expect(unsafe_code, reason = "the driver is reached by ioctl alone")]
    fn receive(&self) -> rustix::io::Result<Option<Vec<u8>>> {
        let (mut address, mut data) = ([0u8; 64], [0u8; 272]);
        let mut received = Received {
            kind: 0,
            address: address.as_mut_ptr(),
            address_length: address.len() as c_uint,
            id: 0,
            message: Message {
                function: 0,
                command: 0,
                length: data.len() as u16,
                data: data.as_mut_ptr(),
            },
        };
        // SAFETY: `Received` is `struct ipmi_recv`, and the kernel writes no more than the stated
        // lengths through its pointers, which are to locals.
        unsafe { ioctl(&self.device, Updater::<RECEIVE_TRUNCATED, _>::new(&mut received)) }?;
        let is_ours = received.kind == RESPONSE && received.id == self.last_id;
        Ok(data.get(..received.message.length.into()).filter(|_| is_ours).map(Vec::from))
    }
}
