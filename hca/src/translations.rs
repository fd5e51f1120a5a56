//! The table through which the card finds the pages of regions and rings.

use bareib_hca_layout::{Mtt, Opcode, WriteMtt};
use bareib_verbs::platform::{PAGE_SIZE, Platform, Registers};
use bareib_verbs::raw::MemoryView;
use bareib_verbs::{DmaAddr, Error, Wait};

use crate::{Card, Command, Family, Object};

/// On mthca, an object's translations start at a multiple of this many.
pub const SEGMENT: u32 = 8;
/// How many one command writes: an even number, gathered on the stack.
const AT_ONCE: usize = 126;

/// How the driver reaches the table.
pub enum Translations<R> {
    /// It is host memory.
    InHost(MemoryView<'static>),
    /// It is the card's memory, from this offset of a BAR.
    OnCard(R, usize),
    /// Only the firmware can write it.
    Hidden,
}

impl<P: Platform> Card<P> {
    /// Says that the table, which is not in host memory, shows from `offset` of `bar`.
    pub fn translate_through(&mut self, bar: P::Registers, offset: usize) {
        self.translations = Translations::OnCard(bar, offset);
    }

    /// Where an object's first translation is, as contexts and keys want it.
    pub fn mtt_address(&self, object: Object) -> u64 {
        self.numbering.mtt_base + u64::from(self.held.slot(object).mtts.start) * Mtt::SIZE as u64
    }

    /// Gives an object the translations of `pages` pages from `first`.
    pub(crate) async fn translate(
        &mut self,
        wait: Wait,
        object: Object,
        first: DmaAddr,
        pages: usize,
    ) -> Result<(), Error> {
        let unit = if self.family == Family::ConnectX { 1 } else { SEGMENT as usize };
        self.held.reserve(object, pages.next_multiple_of(unit))?;
        let entry = |page: usize| Mtt::page(first.plus(page * PAGE_SIZE)).0;
        let start = self.held.slot(object).mtts.start as usize;
        let entries = (0..pages).map(|page| ((start + page) * Mtt::SIZE, entry(page)));
        match self.translations {
            Translations::InHost(table) => entries.for_each(|(offset, entry)| table.write64(offset, entry)),
            Translations::OnCard(bar, table) => entries.for_each(|(offset, entry)| bar.write64(table + offset, entry)),
            Translations::Hidden => {
                for from in (0..pages).step_by(AT_ONCE) {
                    let mut mailbox = [0; WriteMtt::SIZE + AT_ONCE * Mtt::SIZE];
                    let (head, list) = mailbox.split_at_mut(WriteMtt::SIZE);
                    head.copy_from_slice(
                        &WriteMtt::new().with_first(self.mtt_address(object) + (from * Mtt::SIZE) as u64).0,
                    );
                    list.as_chunks_mut().0.iter_mut().zip(from..pages).for_each(|(place, page)| *place = entry(page));
                    // The firmware takes pairs. An odd one out gets an absent page, within the same segment.
                    let count = (pages - from).min(AT_ONCE).next_multiple_of(2);
                    self.run(wait, Command::new(Opcode::WRITE_MTT, count as u32), &mailbox).await?;
                }
            }
        }
        Ok(())
    }

    /// Gives a queue zeroed memory that the card can reach. It lasts until the queue is destroyed.
    pub async fn ring(&mut self, wait: Wait, object: Object, size: usize) -> Result<MemoryView<'static>, Error> {
        let memory = self.held.ring(wait, object, size)?;
        self.translate(wait, object, memory.address(), memory.size() / PAGE_SIZE).await?;
        Ok(memory)
    }
}
