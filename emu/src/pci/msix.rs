//! The MSI-X table and its pending bits.

use super::Identity;
use super::registers::{ENTRY_MASKED, ENTRY_SIZE};
use crate::MsixMessage;

pub(crate) struct MsixTable {
    identity: &'static Identity,
    /// Address low, address high, data and control of each vector.
    entries: Vec<[u32; 4]>,
    pending: Vec<u16>,
}

impl MsixTable {
    pub fn new(identity: &'static Identity) -> Self {
        Self { identity, entries: vec![[0, 0, 0, ENTRY_MASKED]; identity.vectors.into()], pending: Vec::new() }
    }

    /// The table's word at an offset in BAR 0, if one is there.
    pub fn word(&mut self, offset: u64) -> Option<&mut u32> {
        let within = offset.checked_sub(self.identity.msix_table)?;
        let entry = self.entries.get_mut(usize::try_from(within / ENTRY_SIZE).ok()?)?;
        Some(&mut entry[(within % ENTRY_SIZE / 4) as usize])
    }

    /// Whether an offset in BAR 0 lies in the table.
    pub fn holds(&self, offset: u64) -> bool {
        offset.wrapping_sub(self.identity.msix_table) / ENTRY_SIZE < self.identity.vectors.into()
    }

    /// The word of the table or of the pending bits at an offset in BAR 0, if one is there.
    pub fn read(&mut self, offset: u64) -> Option<u32> {
        self.word(offset).copied().or_else(|| {
            let index = offset.checked_sub(self.identity.msix_pending)? / 4;
            let here = self.pending.iter().filter(|&&vector| u64::from(vector / 32) == index);
            let bits = here.fold(0, |bits, vector| bits | 1 << (vector % 32));
            (index < self.identity.vectors.div_ceil(32).into()).then_some(bits)
        })
    }

    pub fn raise(&mut self, vector: u16) {
        if vector < self.identity.vectors && !self.pending.contains(&vector) {
            self.pending.push(vector);
        }
    }

    /// Sends the pending vectors that are not masked.
    pub fn deliver(&mut self, ignore_masks: bool, mut send: impl FnMut(MsixMessage)) {
        self.pending.retain(|&vector| {
            let [low, high, data, control] = self.entries[usize::from(vector)];
            let masked = control & ENTRY_MASKED != 0 && !ignore_masks;
            if !masked {
                send(MsixMessage { vector, address: u64::from(high) << 32 | u64::from(low), data });
            }
            masked
        });
    }
}
