//! The interrupt pin, for a machine that cannot route MSI-X.

use bareib_hca_layout::registers::set_bit;
use bareib_verbs::platform::{Platform, Registers};
use bareib_verbs::{Delivery, Error};

use crate::Card;

/// The offset of a word, and one bit of it.
type Bit = (usize, [u8; 4]);

/// A card's pin, and the accesses that release it.
pub struct Pin<R> {
    /// Its bit in the register that releases it, and on mthca what an event queue's context calls it.
    pub number: u8,
    registers: R,
    clear: Bit,
    /// In Tavor mode: the word that shows the event queue's cause, and the bit that clears it.
    cause: Option<(usize, Bit)>,
}

impl<R: Registers> Pin<R> {
    #[inline]
    pub(crate) fn release(&self) {
        self.registers.write32(self.clear.0, self.clear.1);
        if let Some((shown, (offset, bit))) = self.cause {
            // On PCI-X the pin is a wire, which can overtake its event. The answer to a read cannot.
            self.registers.read32(shown);
            self.registers.write32(offset, bit);
        }
    }
}

impl<P: Platform> Card<P> {
    /// The pin, unless events come by MSI-X. A queue that is polled names it too, but it stays disabled.
    ///
    /// `clear` is where `registers` has a bit to release each pin. `causes` are where it shows, and where it clears, one
    /// for each event queue.
    pub fn pin(
        &self,
        registers: P::Registers,
        clear: u64,
        causes: Option<[u64; 2]>,
    ) -> Result<Option<Pin<P::Registers>>, Error> {
        if self.delivery == Delivery::Message {
            return Ok(None);
        }
        let bit = |register: u64, number| {
            let inside = register.is_multiple_of(8) && register < registers.size() as u64;
            let (word, value) = set_bit(number);
            inside
                .then_some((register as usize + word, value))
                .ok_or(Error::Unusable("its pin's register lies outside its BAR"))
        };
        let (number, eq) = (self.pin_number, self.numbering.eq as u8);
        let cause = match causes {
            Some([shown, cleared]) => Some((bit(shown, eq)?.0, bit(cleared, eq)?)),
            None => None,
        };
        Ok(Some(Pin { number, registers, clear: bit(clear, number)?, cause }))
    }
}
