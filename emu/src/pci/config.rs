//! Configuration space, as bytes with a mask of the bits that software may change.

use super::registers::{
    self, BAR_PREFETCHABLE, BAR_WIDE, BUS_MASTER, CAPABILITIES, COMMAND, MEMORY_DECODING, MSIX_CONTROL, MSIX_ENABLED,
    MSIX_ID, MSIX_MASKED, MSIX_TABLE, PIN_DISABLED,
};
use crate::CardConfig;

const SIZE: u16 = 256;

const VENDOR: u16 = 0x00;
const DEVICE: u16 = 0x02;
const STATUS: u16 = 0x06;
const CLASS: u16 = 0x09;
const CACHE_LINE: u16 = 0x0c;
const SUBSYSTEM: u16 = 0x2c;
const INTERRUPT_LINE: u16 = 0x3c;
const INTERRUPT_PIN: u16 = 0x3d;
/// Within its capability.
const VPD_FLAG: u16 = 3;

const HAS_CAPABILITIES: u64 = 1 << 4;
const VPD_DONE: u8 = 0x80;
const VPD_END_TAG: u64 = 0x78;

/// A memory BAR.
pub(crate) struct Bar {
    pub index: u8,
    pub size: u64,
    pub prefetchable: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Capability {
    Power,
    Vpd,
    Msi,
    MsiX,
    PciX,
    /// The first version of PCI Express, at 2.5 GT/s.
    Express1,
    /// The second version, at 8 GT/s.
    Express2,
}

/// A register's offset, width, value and writable bits.
type Row = (u16, usize, u64, u64);

impl Capability {
    /// Its registers, but for the link to the next.
    fn rows(self, identity: &Identity) -> Vec<Row> {
        // An endpoint with payloads of 256 bytes; device control; eight lanes possible; link control and lanes in use.
        let express = |version: u64, speed: u64| {
            let link = 0x80 | speed;
            vec![
                (0, 8, 0x8001_0000_0010 | version << 16, 0),
                (0x08, 2, 0x2000, 0x7fff),
                (0x0c, 4, link, 0),
                (0x10, 4, link << 16, 0x00cb),
            ]
        };
        match self {
            // Version 1.2, always in D0.
            Self::Power => vec![(0, 4, 0x0003_0001, 0)],
            // Vital product data that holds nothing.
            Self::Vpd => vec![(0, 4, 0x03, 0xffff_0000), (4, 4, VPD_END_TAG, 0)],
            // It has 64-bit addresses, and the model does not let it be enabled.
            Self::Msi => vec![(0, 4, 0x0080_0005, 0)],
            Self::MsiX => vec![
                (0, 1, MSIX_ID.into(), 0),
                (MSIX_CONTROL, 2, u64::from(identity.vectors) - 1, (MSIX_ENABLED | MSIX_MASKED).into()),
                (MSIX_TABLE, 8, identity.msix_table | identity.msix_pending << 32, 0),
            ],
            // The command word, then the status: 64 bits at 133 MHz, with reads of up to 4 KiB.
            Self::PciX => vec![(0, 4, 0x07, 0x007f_0000), (4, 4, 0x0063_0000, 0)],
            Self::Express1 => express(1, 1),
            // The last row has the speeds possible.
            Self::Express2 => [express(2, 3), vec![(0x2c, 4, 0x0e, 0)]].concat(),
        }
    }
}

/// What tells one model of card from another on the bus.
pub(crate) struct Identity {
    pub vendor: u16,
    pub device: u16,
    pub class: u32,
    pub bars: &'static [Bar],
    /// Each with its offset, in the order of their list.
    pub capabilities: &'static [(Capability, u16)],
    pub vectors: u16,
    /// The offsets in BAR 0 of the MSI-X table and of its pending bits.
    pub msix_table: u64,
    pub msix_pending: u64,
    /// The addresses at which the card finds memory of its own, rather than its machine's.
    pub memory: std::ops::Range<u64>,
}

pub(crate) struct ConfigSpace {
    bytes: [u8; SIZE as usize],
    writable: [u8; SIZE as usize],
    bars: &'static [Bar],
    vpd: u16,
    msix: u16,
}

impl ConfigSpace {
    pub fn new(identity: &'static Identity, card: &CardConfig) -> Self {
        let find = |wanted| identity.capabilities.iter().find(|entry| entry.0 == wanted).map_or(SIZE, |entry| entry.1);
        let (vpd, msix) = (find(Capability::Vpd), find(Capability::MsiX));
        let mut space = Self { bytes: [0; _], writable: [0; _], bars: identity.bars, vpd, msix };
        let vendor = identity.vendor.into();
        let registers = [
            (VENDOR, 2, vendor, 0),
            (DEVICE, 2, card.device_id.unwrap_or(identity.device).into(), 0),
            (COMMAND, 2, 0, 0x0546),
            (STATUS, 2, HAS_CAPABILITIES, 0),
            (CLASS, 3, identity.class.into(), 0),
            (CACHE_LINE, 1, 0, 0xff),
            (SUBSYSTEM, 2, vendor, 0),
            (INTERRUPT_LINE, 1, 0, 0xff),
            (INTERRUPT_PIN, 1, 1, 0),
        ];
        let bars = identity.bars.iter().map(|bar| {
            let (width, wide) = if card.narrow_bars { (4, 0) } else { (8, BAR_WIDE) };
            let flags = wide | if bar.prefetchable { BAR_PREFETCHABLE } else { 0 };
            (registers::bar(bar.index), width, flags.into(), !(bar.size - 1))
        });
        let capabilities = identity.capabilities.iter().flat_map(|&(capability, at)| {
            capability.rows(identity).into_iter().map(move |row| (at + row.0, row.1, row.2, row.3))
        });
        let places = identity.capabilities.iter().map(|entry| entry.1);
        let pointers = [CAPABILITIES].into_iter().chain(places.clone().map(|at| at + 1));
        let links = pointers.zip(places).map(|(pointer, at)| (pointer, 1, at.into(), 0));
        for (offset, width, value, writable) in registers.into_iter().chain(bars).chain(capabilities).chain(links) {
            space.bytes[offset.into()..][..width].copy_from_slice(&u64::to_le_bytes(value)[..width]);
            space.writable[offset.into()..][..width].copy_from_slice(&u64::to_le_bytes(writable)[..width]);
        }
        space
    }

    /// Extended configuration space reads as zero.
    pub fn read(&self, offset: u16, width: usize) -> u64 {
        self.bytes.iter().skip(offset.into()).take(width).rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
    }

    pub fn write(&mut self, offset: u16, width: usize, value: u32) {
        for (at, byte) in (offset..SIZE).zip(value.to_le_bytes()).take(width) {
            let (held, writable) = (&mut self.bytes[usize::from(at)], self.writable[usize::from(at)]);
            *held = *held & !writable | byte & writable;
            if at == self.vpd + VPD_FLAG {
                *held ^= VPD_DONE;
            }
        }
    }

    /// The BAR and offset that answer at a bus address.
    pub fn decode(&self, address: u64) -> Option<(u8, u64)> {
        self.bars.iter().find_map(|bar| {
            let offset = address.wrapping_sub(self.read(registers::bar(bar.index), 8) & !(bar.size - 1));
            (offset < bar.size).then_some((bar.index, offset))
        })
    }

    fn has(&self, register: u16, bit: u32) -> bool {
        self.read(register, 2) & u64::from(bit) != 0
    }

    pub fn decodes_memory(&self) -> bool {
        self.has(COMMAND, MEMORY_DECODING)
    }

    pub fn is_bus_master(&self) -> bool {
        u32::from(self.bytes[usize::from(COMMAND)]) & BUS_MASTER != 0
    }

    /// Whether the function may assert its interrupt pin.
    pub fn uses_pin(&self) -> bool {
        !self.has(COMMAND, PIN_DISABLED) && !self.msix_enabled()
    }

    pub fn msix_enabled(&self) -> bool {
        self.has(self.msix + MSIX_CONTROL, MSIX_ENABLED)
    }

    pub fn msix_masked(&self) -> bool {
        self.has(self.msix + MSIX_CONTROL, MSIX_MASKED)
    }
}
