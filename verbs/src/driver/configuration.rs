//! What the system had set in a card's configuration space.

use crate::platform::Platform;
use crate::sync::{InterruptMask, Lock};

const HEADER_BYTES: u16 = 64;

/// Each word as it was first read. It outlasts the driver, since a card that has been off the bus has lost them all.
pub struct FirstConfiguration<M: InterruptMask>(Lock<M, [Option<u32>; 64]>);

impl<M: InterruptMask> FirstConfiguration<M> {
    /// Reads the header at once, as the card may leave the bus before it is first opened.
    pub(crate) fn of(platform: &impl Platform) -> Self {
        let this = Self(Lock::new([None; _]));
        (0..HEADER_BYTES).step_by(4).for_each(|offset| _ = this.read(platform, offset));
        this
    }

    /// The word at `offset`, a multiple of 4.
    pub fn read(&self, platform: &impl Platform, offset: u16) -> u32 {
        let (present, words) = (platform.read_config(offset), &mut *self.0.lock());
        match words.get_mut(usize::from(offset / 4)) {
            // All ones may be no answer.
            Some(first) if first.is_some() || present != u32::MAX => *first.get_or_insert(present),
            _ => present,
        }
    }
}
