//! The registers of BAR 0 that only InfiniHost has, and the way to the card's memory.

use bareib_mthca_layout::registers::{
    CLEAR_EVENT_CAUSE, CLEAR_INTERRUPT, DOORBELL_BAR, EQ_CONSUMER_STRIDE, EVENT_CAUSE, MEMORY_BAR, RESET, RESET_TIME,
    set_bit,
};
use bareib_verbs::DmaAddr;

use super::{Card, Mode};
use crate::card::{Outcome, SET_SIZE, Stage, Word};

/// The numbers whose bits are in a word at an offset within a register that has a bit for each.
fn members(within: u64, word: Word) -> impl Iterator<Item = u32> {
    (0..u64::BITS).filter(move |&number| {
        let (offset, bit) = set_bit(number as u8);
        offset as u64 == within && u32::from_be_bytes(bit) & u32::from_be_bytes(word) != 0
    })
}

impl Card {
    pub(super) fn check_awake(&self) -> Outcome {
        require!(self.core.now >= self.core.own.awake, Register, "the card is still coming out of reset");
        Ok(())
    }

    /// The address by which the card knows a byte of the BAR of its memory.
    pub(super) fn card_memory(&self, bar: u8, offset: u64) -> Outcome<DmaAddr> {
        let pci = self.core.profile.pci;
        require!(
            bar == MEMORY_BAR && pci.bars.iter().any(|own| own.index == bar),
            Register,
            "nothing there can be accessed in this way"
        );
        let running = matches!(self.firmware.stage, Stage::Running | Stage::Open);
        require!(running, CommandOrder, "the card's memory works only after SYS_EN");
        let address = pci.memory.start.saturating_add(offset);
        require!(address < self.core.profile.firmware.start(), CardMemory, "that memory is the firmware's");
        Ok(DmaAddr(address))
    }

    pub(super) fn write_other_bar(&mut self, bar: u8, offset: u64, bytes: &[u8]) -> Outcome {
        if bar == DOORBELL_BAR {
            return self.doorbell(offset, bytes);
        }
        let address = self.card_memory(bar, offset)?;
        Ok(self.core.bus.write(address, bytes)?)
    }

    pub(super) fn read_word(&mut self, offset: u64) -> Outcome<Word> {
        let within = self.past(EVENT_CAUSE as u64, offset);
        if self.core.own.mode != Mode::Tavor || within >= SET_SIZE {
            return self.read_common(offset);
        }
        let causes =
            members(within, [u8::MAX; 4]).filter(|number| self.core.eqs.get(number).is_some_and(|eq| eq.cause));
        Ok(causes.fold(0, |word, number| word | u32::from_be_bytes(set_bit(number as u8).1)).to_be_bytes())
    }

    pub(super) fn write_word(&mut self, offset: u64, word: Word) -> Outcome {
        let firmware = &self.core.profile.firmware;
        let (clear_cause, arm) =
            (self.past(CLEAR_EVENT_CAUSE as u64, offset), self.past(firmware.eq_arm_offset(), offset));
        let consumers = self.past(firmware.eq_consumer_offset(), offset);
        let eq = Some(consumers / EQ_CONSUMER_STRIDE as u64).filter(|&eq| {
            eq >> self.core.profile.device.log_eqs() == 0 && consumers.is_multiple_of(EQ_CONSUMER_STRIDE as u64)
        });
        match (self.core.own.mode, eq) {
            _ if offset == RESET as u64 => self.reset(word),
            _ if self.past(CLEAR_INTERRUPT as u64, offset) < SET_SIZE => {
                self.core.clear_interrupt(self.past(CLEAR_INTERRUPT as u64, offset), word);
                Ok(())
            }
            (Mode::Tavor, _) if clear_cause < SET_SIZE => {
                members(clear_cause, word)
                    .for_each(|number| _ = self.core.eqs.entry(number).and_modify(|eq| eq.cause = false));
                Ok(())
            }
            (Mode::MemFree, _) if arm < SET_SIZE => members(arm, word).try_for_each(|eq| {
                self.core.bus.trace(|trace| trace.doorbell(format_args!("eq eq={eq:#x} arm=0x1")));
                self.core.ring_eq(eq, None, true)
            }),
            (Mode::MemFree, Some(eq)) => {
                let index = u32::from_be_bytes(word);
                self.core.bus.trace(|trace| trace.doorbell(format_args!("eq eq={eq:#x} consumer_index={index:#x}")));
                self.core.ring_eq(eq as u32, Some(index), false)
            }
            _ => self.write_common(offset, word),
        }
    }

    fn reset(&mut self, word: Word) -> Outcome {
        self.reset_on_request(word)?;
        // A guest's clock is not the model's, so only half the time is insisted on.
        self.core.own.awake = self.core.now + RESET_TIME / 2;
        Ok(())
    }
}
