//! The rate that a path is held to.

use bareib_hca::rate::StaticRates;

/// The card's static rates are the standard codes plus this.
const OFFSET: u8 = 5;

/// Turns a path's rate into the card's field.
#[derive(Clone, Copy)]
pub struct Rates(StaticRates);

impl Rates {
    /// From the firmware's set of the fields that it takes.
    pub fn new(fields: u16) -> Self {
        Self(StaticRates(fields >> OFFSET))
    }

    #[inline]
    pub fn field(self, rate: u8) -> u8 {
        self.0.at_most(rate).map_or(0, |code| code + OFFSET)
    }

    pub fn rate(field: u8) -> u8 {
        field.saturating_sub(OFFSET)
    }
}
