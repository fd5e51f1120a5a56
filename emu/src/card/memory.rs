//! Memory regions and address translation. MPTs and MTTs are read from ICM on every access.

use std::ops::Range;

use bareib_hca_layout::{LOG_PAGE_SIZE, MAILBOX_SIZE, Mpt, MptState, Mtt, Opcode, WriteMtt};
use bareib_verbs::DmaAddr;

use super::{Command, Core, Family, Outcome, Table};
use crate::Rule;
use crate::transport::{Access, Segment};

pub(crate) const PAGE_SHIFTS: std::ops::RangeInclusive<u32> = 9..=63;

/// How a run of bytes is found in host memory.
#[derive(Clone, Copy)]
pub(crate) enum Buffer {
    /// Offsets are DMA addresses.
    Physical,
    Paged {
        first_mtt: u64,
        page_shift: u32,
    },
    /// Offsets count from `start` in a region, which must allow the access each time.
    Region {
        key: u32,
        pd: u32,
        start: u64,
        access: Access,
    },
}

impl Buffer {
    fn paged(mtt_offset: u64, page_shift: u32) -> Self {
        Self::Paged { first_mtt: mtt_offset / Mtt::SIZE as u64, page_shift }
    }
}

impl<F: Family> Core<F> {
    /// Finds `length` bytes of a buffer, and calls `access` with each contiguous part.
    pub fn walk(
        &mut self,
        buffer: Buffer,
        offset: u64,
        length: usize,
        mut access: impl FnMut(&mut Self, DmaAddr, Range<usize>) -> Outcome,
    ) -> Outcome {
        let (first_mtt, page_shift) = match buffer {
            Buffer::Physical => return access(self, DmaAddr(offset), 0..length),
            Buffer::Paged { first_mtt, page_shift } => (first_mtt, page_shift),
            Buffer::Region { key, pd, start, access: purpose } => {
                let segment = Segment { key, address: start.wrapping_add(offset), length: length as u32 };
                let found = self.translate(segment, purpose, pd);
                let (pages, offset) = found.ok_or_else(|| {
                    broken!(Object, "no region of domain {pd} holds the queue's {segment:x?} for {purpose:?}")
                })?;
                return self.walk(pages, offset, length, access);
            }
        };
        let mut done = 0;
        while done < length {
            let position = offset.wrapping_add(done as u64);
            let (index, within) = (first_mtt + (position >> page_shift), position % (1 << page_shift));
            let entry: Mtt = self.bus.load(self.entry(Table::Mtt, index)?)?;
            require!(entry.present(), UnmappedIcm, "MTT entry {index:#x} is not present");
            let count = ((1 << page_shift) - within).min((length - done) as u64) as usize;
            access(self, entry.address().plus(within as usize), done..done + count)?;
            done += count;
        }
        Ok(())
    }

    pub fn read_buffer(&mut self, buffer: Buffer, offset: u64, bytes: &mut [u8]) -> Outcome {
        self.walk(buffer, offset, bytes.len(), |core, address, part| Ok(core.bus.read(address, &mut bytes[part])?))
    }

    pub fn write_buffer(&mut self, buffer: Buffer, offset: u64, bytes: &[u8]) -> Outcome {
        self.walk(buffer, offset, bytes.len(), |core, address, part| Ok(core.bus.write(address, &bytes[part])?))
    }

    pub fn checked_buffer(&self, mtt_offset: u64, page_shift: u32) -> Outcome<Buffer> {
        require!(
            mtt_offset.is_multiple_of(Mtt::SIZE as u64),
            Alignment,
            "no MTT entry starts at offset {mtt_offset:#x}"
        );
        require!(PAGE_SHIFTS.contains(&page_shift), Parameter, "pages of 2^{page_shift} bytes");
        self.check_unreserved(Table::Mtt, mtt_offset / Mtt::SIZE as u64)?;
        Ok(Buffer::paged(mtt_offset, page_shift))
    }

    pub(super) fn check_pd(&self, pd: u32) -> Outcome {
        require!(
            pd >= self.profile.device.reserved_pds().into(),
            ReservedIndex,
            "the firmware keeps protection domain {pd}"
        );
        Ok(())
    }

    pub fn write_entries(&mut self, first: u64, entries: &[[u8; Mtt::SIZE]]) -> Outcome {
        self.check_unreserved(Table::Mtt, first)?;
        (first..=u64::MAX)
            .zip(entries)
            .try_for_each(|(index, entry)| Ok(self.bus.write(self.entry(Table::Mtt, index)?, entry)?))
    }

    /// `index` turns what the mailbox says of the first entry into its index.
    pub fn write_mtt(&mut self, command: Command, index: impl FnOnce(u64) -> Outcome<u64>) -> Outcome {
        let size = WriteMtt::SIZE + command.number as usize * Mtt::SIZE;
        require!(size <= MAILBOX_SIZE, Parameter, "a mailbox cannot hold {} entries", command.number);
        let first = index(self.input::<WriteMtt>(command)?.first())?;
        let mut mailbox = vec![0; size];
        self.input_bytes(command, &mut mailbox)?;
        let entries = mailbox[WriteMtt::SIZE..].as_chunks().0;
        self.bus.trace(|trace| entries.iter().for_each(|&entry| trace.input(&Mtt(entry))));
        self.write_entries(first, entries)
    }

    fn mpt_index(&self, mpt_key: u32) -> u32 {
        mpt_key & ((1 << self.tables.log_mpts()) - 1)
    }

    pub fn save_region(&mut self, mpt: &Mpt) -> Outcome {
        Ok(self.bus.write(self.entry(Table::Mpt, self.mpt_index(mpt.key()).into())?, &mpt.0)?)
    }

    /// `check` has the rules that only the family has.
    pub fn create_region(&mut self, command: Command, check: impl FnOnce(&Self, &Mpt) -> Outcome) -> Outcome {
        let (index, mpt) = (command.number, self.input::<Mpt>(command)?);
        check(self, &mpt)?;
        require!(
            self.mpt_index(mpt.key()) == index,
            Parameter,
            "key {:#x} does not belong to MPT {index:#x}",
            mpt.key()
        );
        require!(mpt.region(), Parameter, "memory windows are not offered");
        require!(!self.mpts.contains(&index), Object, "the card holds MPT {index:#x} already");
        self.check_pd(mpt.pd())?;
        let free = mpt.state() == MptState::FREE;
        if !mpt.physical() {
            let (mtt_offset, page_shift) = F::pages(&self.tables, &mpt);
            self.checked_buffer(mtt_offset, if free { LOG_PAGE_SIZE.into() } else { page_shift })?;
        }
        // A real card lets the driver overwrite the firmware's own entry.
        if let Err(refusal) = self.check_unreserved(Table::Mpt, index.into()) {
            refusal.record(&mut self.bus, command.opcode);
        }
        self.save_region(&if free { mpt } else { mpt.with_state(MptState::VALID) })?;
        self.mpts.insert(index);
        Ok(())
    }

    pub(super) fn query_or_destroy_region(&mut self, command: Command) -> Outcome {
        let index = command.number;
        let mpt: Mpt = self.bus.load(self.entry(Table::Mpt, index.into())?)?;
        // Software may also hand an MPT back by writing its state in ICM, so that is what counts.
        let held = mpt.region() && mpt.state() != MptState::SOFTWARE && self.mpt_index(mpt.key()) == index;
        if !held && self.mpts.remove(&index) {
            self.bus.violation(Rule::CardMemory, format!("MPT {index:#x} was overwritten"));
        }
        require!(held, Object, "the card does not hold MPT {index:#x}");
        if command.opcode == Opcode::HW2SW_MPT {
            self.save_region(&mpt.with_state(MptState::SOFTWARE))?;
            self.mpts.remove(&index);
        }
        self.answer(command, &mpt)
    }

    /// The MPT in a key's slot, if it is a region of that domain. Any key may come from the wire, so a miss is no violation.
    pub fn region(&mut self, key: u32, pd: u32) -> Option<Mpt> {
        let index = self.mpt_index(self.own.mpt_key(key));
        let address = self.entry(Table::Mpt, index.into()).ok()?;
        let mpt: Mpt = self.bus.load(address).ok()?;
        (mpt.region() && mpt.pd() == pd && self.mpt_index(mpt.key()) == index).then_some(mpt)
    }

    /// The buffer and offset of a segment, if its key allows the access.
    pub fn translate(&mut self, segment: Segment, access: Access, pd: u32) -> Option<(Buffer, u64)> {
        let mpt = self.region(segment.key, pd)?;
        let allowed = match access {
            Access::Gather => true,
            Access::Scatter | Access::Receive => mpt.local_write(),
            Access::RemoteRead => mpt.remote_read(),
            Access::RemoteWrite => mpt.remote_write(),
            Access::Atomic => mpt.atomic(),
        };
        let offset = segment.address.checked_sub(mpt.start())?;
        let inside = offset.checked_add(segment.length.into())? <= mpt.length();
        if !allowed || !inside || mpt.state() != MptState::VALID || mpt.key() != self.own.mpt_key(segment.key) {
            return None;
        }
        if mpt.physical() {
            return Some((Buffer::Physical, segment.address));
        }
        let (mtt_offset, shift) = F::pages(&self.tables, &mpt);
        PAGE_SHIFTS.contains(&shift).then(|| (Buffer::paged(mtt_offset, shift), mpt.start() % (1 << shift) + offset))
    }
}
