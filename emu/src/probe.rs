//! Learning a card's BARs and MSI-X table from its configuration space, as a system does.

use crate::pci::registers::{self, BAR_WIDE, CAPABILITIES, MSIX_CONTROL, MSIX_ID, MSIX_TABLE};
use crate::{CardId, Fabric};

const BAR_COUNT: u8 = 6;
const BAR_FLAGS: u32 = 0xf;
const MSIX_LAST_VECTOR: u32 = 0x7ff;
const MSIX_TABLE_BAR: u32 = 0x7;

/// A memory BAR that the card implements.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bar {
    pub index: u8,
    pub size: u64,
    /// Whether the next register holds the upper half of its address.
    pub wide: bool,
}

impl Bar {
    /// Sizes every BAR, and leaves them as they were.
    pub fn all(fabric: &mut Fabric, card: CardId) -> Vec<Self> {
        let mut bars: Vec<Self> = Vec::new();
        for index in 0..BAR_COUNT {
            if bars.last().is_some_and(|last| last.wide && last.index + 1 == index) {
                continue;
            }
            let register = registers::bar(index);
            let saved = fabric.read_config(card, register, 4);
            fabric.write_config(card, register, 4, u32::MAX);
            let mask = fabric.read_config(card, register, 4);
            fabric.write_config(card, register, 4, saved);
            if mask != 0 {
                let size = 1 << (mask & !BAR_FLAGS).trailing_zeros();
                bars.push(Self { index, size, wide: mask & BAR_WIDE != 0 });
            }
        }
        bars
    }
}

/// The MSI-X capability.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Msix {
    /// Where its control word is in configuration space.
    pub control: u16,
    pub vectors: u16,
    pub table_bar: u8,
    pub table_offset: u64,
}

impl Msix {
    pub fn find(fabric: &mut Fabric, card: CardId) -> Option<Self> {
        let mut at = fabric.read_config(card, CAPABILITIES, 1) as u16;
        while at != 0 && fabric.read_config(card, at, 1) != MSIX_ID {
            at = fabric.read_config(card, at + 1, 1) as u16;
        }
        (at != 0).then(|| {
            let table = fabric.read_config(card, at + MSIX_TABLE, 4);
            Self {
                control: at + MSIX_CONTROL,
                vectors: (fabric.read_config(card, at + MSIX_CONTROL, 2) & MSIX_LAST_VECTOR) as u16 + 1,
                table_bar: (table & MSIX_TABLE_BAR) as u8,
                table_offset: u64::from(table & !MSIX_TABLE_BAR),
            }
        })
    }
}
