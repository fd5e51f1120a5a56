//! The ring of entries that the card writes, which EQs and CQs have in common.

use super::{Buffer, Card, Core, Family, Outcome};

/// Doorbells and records hold at least the low 24 bits of an index.
const INDEX_MASK: u32 = 0xff_ffff;
const ENTRY_SIZE: usize = 32;
/// In the last byte of an entry.
const OWNER: u8 = 0x80;
/// What the firmware may fill a new ring with. It has the owner bit set.
const FILL: u8 = 0xcc;

/// An EQE or CQE, without its owner bit.
pub(crate) type Entry = [u8; ENTRY_SIZE];

#[derive(Clone, Copy)]
pub(crate) struct Ring {
    buffer: Buffer,
    pub entries: u32,
    /// How many of them may be in use.
    capacity: u32,
    stride: usize,
    pub producer: u32,
    pub consumer: u32,
}

impl Ring {
    /// `buffer` is given the size in bytes.
    pub fn new<F: Family>(
        core: &mut Core<F>,
        log_entries: u8,
        wide: bool,
        buffer: impl FnOnce(&mut Core<F>, usize) -> Outcome<Buffer>,
    ) -> Outcome<Self> {
        require!(log_entries <= core.profile.device.log_cq_entries(), Parameter, "a queue of 2^{log_entries} entries");
        let (stride, entries) = (ENTRY_SIZE << u8::from(wide), 1 << log_entries);
        let (buffer, capacity) = (buffer(core, stride << log_entries)?, entries - u32::from(F::RETURNS_ENTRIES));
        Ok(Self { buffer, entries, capacity, stride, producer: 0, consumer: 0 })
    }

    /// Makes every entry of a new ring the card's, or checks that software has.
    pub fn prepare<F: Family>(&self, core: &mut Core<F>) -> Outcome {
        let mut bytes = vec![FILL; self.stride * self.entries as usize];
        if !F::RETURNS_ENTRIES {
            return if core.bus.card.without_fill { Ok(()) } else { core.write_buffer(self.buffer, 0, &bytes) };
        }
        core.read_buffer(self.buffer, 0, &mut bytes)?;
        let kept = bytes.as_chunks().0.iter().position(|[.., last]: &Entry| last & OWNER == 0);
        kept.map_or(Ok(()), |index| Err(broken!(CardMemory, "entry {index} of the new queue lacks its owner bit")))
    }

    /// How many entries were written from `index` on.
    pub fn since(&self, index: u32) -> u32 {
        self.producer.wrapping_sub(index) & INDEX_MASK
    }

    pub fn has_room(&self) -> bool {
        self.since(self.consumer) < self.capacity
    }

    /// Whether software can have got as far as `index`, and the card at most a lap beyond it.
    pub fn reaches(&self, index: u32) -> bool {
        self.since(index) <= self.entries
    }

    /// Takes the next slot.
    pub fn advance(&mut self) -> Slot {
        let (index, odd_pass) = ((self.producer % self.entries) as usize, self.producer & self.entries != 0);
        self.producer = self.producer.wrapping_add(1);
        Slot { buffer: self.buffer, offset: ((index + 1) * self.stride - ENTRY_SIZE) as u64, odd_pass }
    }
}

pub(crate) struct Slot {
    buffer: Buffer,
    offset: u64,
    odd_pass: bool,
}

impl Slot {
    /// Writes an entry so that its last byte, which has the owner bit, is seen last.
    pub fn publish<F: Family>(self, core: &mut Core<F>, entry: Entry) -> Outcome {
        let [body @ .., mut last] = entry;
        let end = self.offset + body.len() as u64;
        if F::RETURNS_ENTRIES {
            let mut owner = [0];
            core.read_buffer(self.buffer, end, &mut owner)?;
            require!(
                owner[0] & OWNER != 0,
                CardMemory,
                "the entry at {:#x} was freed without its owner bit",
                self.offset
            );
        } else if self.odd_pass {
            last |= OWNER;
        }
        [(self.offset, &body[..]), (end, &[last])].into_iter().try_for_each(|(offset, bytes)| {
            core.walk(self.buffer, offset, bytes.len(), |core, address, part| {
                Ok(core.bus.post_write(core.now, address, &bytes[part])?)
            })
        })
    }
}

impl<F: Family> Card<F> {
    /// Has a failed card write any entry: to the CQ at that place among those that it holds, or else to its first EQ.
    pub fn forge(&mut self, cq: Option<usize>, mut entry: Entry) {
        assert!(self.firmware.dead, "a card that works writes only true entries");
        fn ring<F: Family>(core: &mut Core<F>, cq: Option<usize>) -> Option<&mut Ring> {
            match cq {
                Some(place) => core.cqs.values_mut().nth(place).map(|cq| &mut cq.ring),
                None => core.eqs.values_mut().next().map(|eq| &mut eq.ring),
            }
        }
        entry[ENTRY_SIZE - 1] &= !OWNER;
        let Some(slot) = ring(&mut self.core, cq).map(|ring| { *ring }.advance()) else { return };
        // It takes no doorbell, so it knows of a full ring only by the owner bits, and never waits to be armed.
        if slot.publish(&mut self.core, entry).is_ok() {
            ring(&mut self.core, cq).map(Ring::advance);
        }
        if let (None, Some(&first)) = (cq, self.core.eqs.keys().next()) {
            let outcome = self.core.ring_eq(first, None, true);
            self.note(outcome, format_args!("a forged event"));
        }
    }
}
