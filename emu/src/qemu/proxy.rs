//! The far end of QEMU's `x-pci-proxy-dev`. Its messages are C structures in the host's byte order.

use std::fs::File;
use std::io::{self, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::unix::net::UnixStream;

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use serde_json::{Value, json};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::memory::{Guest, GuestRam};
use super::qtest::Interrupts;
use super::{Launch, LiveFabric};
use crate::{CardConfig, CardId};

const MEMORY_MAP: u32 = 0;
const REPLY: u32 = 1;
const CONFIG_WRITE: u32 = 2;
const CONFIG_READ: u32 = 3;
const BAR_WRITE: u32 = 4;
const BAR_READ: u32 = 5;
const INTERRUPT_DESCRIPTORS: u32 = 6;
const RESET: u32 = 7;

const MAX_REGIONS: usize = 8;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    command: u32,
    padding: u32,
    size: u64,
}

#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Reply {
    header: Header,
    value: u64,
}

#[derive(FromBytes)]
#[repr(C)]
struct MemoryMap {
    addresses: [u64; MAX_REGIONS],
    sizes: [u64; MAX_REGIONS],
    offsets: [u64; MAX_REGIONS],
}

#[derive(FromBytes)]
#[repr(C)]
struct ConfigAccess {
    offset: u32,
    value: u32,
    width: u32,
}

#[derive(FromBytes)]
#[repr(C)]
struct BarAccess {
    address: u64,
    value: u64,
    width: u32,
}

/// Adds the card, and describes the device that QEMU needs for it.
pub(super) fn attach(launch: &mut Launch, fabric: &LiveFabric, mut config: CardConfig) -> io::Result<(CardId, Value)> {
    config.narrow_bars = true;
    let (socket, theirs) = UnixStream::pair()?;
    let (ram, interrupts) = (GuestRam::default(), Interrupts::of(launch)?);
    let guest = Guest { pin: None, ram: ram.clone(), interrupt: move |message| interrupts.send(message) };
    let card = fabric.with(|fabric| fabric.add_card(config, Box::new(guest)));
    let proxy = Proxy { socket, fabric: fabric.clone(), card, ram };
    fabric.serve(card, move || proxy.run());
    Ok((card, json!({ "driver": "x-pci-proxy-dev", "fd": launch.inherit(theirs).to_string() })))
}

struct Proxy {
    socket: UnixStream,
    fabric: LiveFabric,
    card: CardId,
    ram: GuestRam,
}

impl Proxy {
    fn run(mut self) -> io::Result<()> {
        let mut buffer = [0; size_of::<MemoryMap>()];
        loop {
            let (header, files) = self.receive_header()?;
            let payload = buffer.get_mut(..header.size as usize).ok_or_else(|| malformed("is too long"))?;
            self.socket.read_exact(payload)?;
            match header.command {
                MEMORY_MAP => self.map_memory(&parse(payload)?, files)?,
                // These serve only under KVM.
                INTERRUPT_DESCRIPTORS => {}
                command => {
                    let header = Header { command: REPLY, padding: 0, size: size_of::<u64>() as u64 };
                    let reply = Reply { header, value: self.access(command, payload)? };
                    self.socket.write_all(reply.as_bytes())?;
                }
            }
        }
    }

    fn receive_header(&mut self) -> io::Result<(Header, Vec<File>)> {
        let mut header = Header::new_zeroed();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_REGIONS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let received = rustix::io::retry_on_intr(|| {
            recvmsg(&self.socket, &mut [IoSliceMut::new(header.as_mut_bytes())], &mut control, RecvFlags::CMSG_CLOEXEC)
        })?;
        self.socket.read_exact(&mut header.as_mut_bytes()[received.bytes..])?;
        let mut files = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(descriptors) = message {
                files.extend(descriptors.map(File::from));
            }
        }
        Ok((header, files))
    }

    fn map_memory(&self, map: &MemoryMap, files: Vec<File>) -> io::Result<()> {
        let region = |(n, file): (usize, File)| GuestRam::region(map.addresses[n], map.sizes[n], file, map.offsets[n]);
        self.ram.replace(files.into_iter().take(MAX_REGIONS).enumerate().map(region).collect::<io::Result<_>>()?)
    }

    /// Carries out a command that QEMU waits for, and gives the value to answer with.
    fn access(&self, command: u32, payload: &[u8]) -> io::Result<u64> {
        let card = self.card;
        self.fabric.with(|fabric| {
            match command {
                CONFIG_READ | CONFIG_WRITE => {
                    let ConfigAccess { offset, value, width } = parse(payload)?;
                    if command == CONFIG_READ {
                        return Ok(fabric.read_config(card, offset as u16, width as usize).into());
                    }
                    fabric.write_config(card, offset as u16, width as usize, value);
                }
                BAR_READ | BAR_WRITE => {
                    let BarAccess { address, value, width } = parse(payload)?;
                    // A card that was reset has forgotten the addresses that QEMU still routes to it.
                    let Some((bar, offset)) = fabric.decode_address(card, address) else { return Ok(u64::MAX) };
                    if command == BAR_READ {
                        return Ok(fabric.read_bar(card, bar, offset, width as usize));
                    }
                    fabric.write_bar(card, bar, offset, width as usize, value);
                }
                RESET => fabric.reset_card(card),
                _ => return Err(malformed("has an unknown command")),
            }
            Ok(0)
        })
    }
}

fn parse<T: FromBytes>(payload: &[u8]) -> io::Result<T> {
    T::read_from_prefix(payload).map(|(value, _)| value).map_err(|_| malformed("is too short"))
}

fn malformed(fault: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("a proxy message {fault}"))
}
