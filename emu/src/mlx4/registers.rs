//! The registers of BAR 0 that only ConnectX has.

use bareib_mlx4_layout::registers::{OWNER, RESET, RESET_LOCK};

use super::{Card, Mlx4};
use crate::card::{Outcome, SET_SIZE, Word};

impl Card {
    pub(super) fn read_word(&mut self, offset: u64) -> Outcome<Word> {
        let take = |semaphore: &mut bool| Ok(u32::from(std::mem::replace(semaphore, true)).to_be_bytes());
        match offset as usize {
            OWNER => take(&mut self.core.own.owned),
            RESET_LOCK => take(&mut self.core.own.reset_locked),
            _ => self.read_common(offset),
        }
    }

    pub(super) fn write_word(&mut self, offset: u64, word: Word) -> Outcome {
        let clear = self.past(self.core.profile.firmware.clear_interrupt_offset(), offset);
        match offset as usize {
            OWNER => self.core.own.owned = word != [0; 4],
            RESET => {
                let Mlx4 { owned, reset_locked, .. } = self.core.own;
                self.reset_on_request(word)?;
                self.core.own.owned = owned;
                require!(reset_locked, CommandOrder, "a reset without the reset lock");
            }
            _ if clear < SET_SIZE => self.core.clear_interrupt(clear, word),
            _ => self.write_common(offset, word)?,
        }
        Ok(())
    }
}
