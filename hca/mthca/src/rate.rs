//! The rate that a path is held to.

use bareib_hca::{Family, rate};

/// A link's rate counts in 2.5 Gb/s, and a speed in 0.5 Gb/s.
const SPEED_OF_UNIT: u16 = 5;
/// The one limit that all firmware can keep to.
const BASIC_FIELD: u8 = 1;
/// The fields of firmware that is too old to list them.
const OLD_FIELDS: u16 = 0b0011;
const OLD_SINAI_FIELDS: u16 = 0b1111;

/// Turns a path's rate into the card's field, and back.
#[derive(Clone, Copy)]
pub struct Rates {
    /// Bit `n` is set if the firmware takes field `n`.
    fields: u16,
    pub tavor_mode: bool,
}

impl Rates {
    pub fn new(family: Family, fields: u16) -> Self {
        let old = if family == Family::Sinai { OLD_SINAI_FIELDS } else { OLD_FIELDS };
        Self { fields: if fields == 0 { old } else { fields }, tavor_mode: family.is_tavor_mode() }
    }

    /// Each field that the firmware takes, and the speed that it gives on a link. The fastest come first.
    fn choices(self, link: u16) -> impl Iterator<Item = (u8, u16)> + Clone {
        // In mem-free mode a field is a pause between packets, and so a share of the link.
        let all =
            if self.tavor_mode { [(2, 20), (3, 10), (1, 5)] } else { [(3, link / 2), (1, link / 4), (2, link / 8)] };
        all.into_iter().filter(move |(field, _)| self.fields >> field & 1 != 0)
    }

    /// The field that comes closest to `rate` without exceeding it, or else the slowest.
    #[inline]
    pub fn field(self, rate: u8, link_rate: u8) -> u8 {
        let link = u16::from(link_rate) * SPEED_OF_UNIT;
        let Some(limit) = rate::speed(rate).filter(|limit| *limit < link) else { return 0 };
        let choices = self.choices(link);
        choices
            .clone()
            .find(|(_, speed)| *speed <= limit)
            .or_else(|| choices.last())
            .map_or(BASIC_FIELD, |(field, _)| field)
    }

    /// The rate that a field gives, or 0 for the link's own.
    pub fn rate(self, field: u8, link_rate: u8) -> u8 {
        let choice = self.choices(u16::from(link_rate) * SPEED_OF_UNIT).find(|(known, _)| *known == field);
        choice.map_or(0, |(_, speed)| rate::code(speed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Rate codes, named in Gb/s, and links' rates.
    const RATE_2_5: u8 = 2;
    const RATE_5: u8 = 5;
    const RATE_10: u8 = 3;
    const RATE_20: u8 = 6;
    const SDR_4X: u8 = 4;
    const DDR_4X: u8 = 8;

    #[test]
    fn a_field_is_a_speed_in_tavor_mode_and_a_share_of_the_link_in_mem_free_mode() {
        let [tavor, mem_free] = [Family::ArbelCompat, Family::Arbel].map(|family| Rates::new(family, 0b1111));
        let rates = [0, RATE_20, RATE_10, RATE_5, RATE_2_5];
        assert_eq!(rates.map(|rate| tavor.field(rate, DDR_4X)), [0, 0, 2, 3, 1]);
        assert_eq!(rates.map(|rate| mem_free.field(rate, DDR_4X)), [0, 0, 3, 1, 2]);
        assert_eq!(rates.map(|rate| mem_free.field(rate, SDR_4X)), [0, 0, 0, 3, 1]);
        for card in [tavor, mem_free] {
            let back = rates.map(|rate| card.rate(card.field(rate, DDR_4X), DDR_4X));
            assert_eq!(back, [0, 0, RATE_10, RATE_5, RATE_2_5]);
        }
    }

    #[test]
    fn old_firmware_has_one_limit_but_for_sinai() {
        assert_eq!(Rates::new(Family::Tavor, 0).field(RATE_5, SDR_4X), 1);
        assert_eq!(Rates::new(Family::Arbel, 0).field(RATE_2_5, DDR_4X), 1);
        assert_eq!(Rates::new(Family::Sinai, 0).field(RATE_2_5, DDR_4X), 2);
    }
}
