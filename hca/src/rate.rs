//! Holding a fast port to the rate of a slower path.

/// Each rate code of a path record, from 2, in units of 0.5 Gb/s. The codes are not in order of speed.
const SPEEDS: [u16; 17] = [5, 20, 60, 10, 40, 80, 120, 160, 240, 28, 112, 224, 336, 50, 200, 400, 600];
const FIRST_CODE: u8 = 2;

/// The rates that a card can keep to: bit `n` stands for code `n`.
#[derive(Clone, Copy, Debug, Default)]
pub struct StaticRates(pub u16);

/// The speed of a rate code, in units of 0.5 Gb/s.
#[inline]
pub fn speed(code: u8) -> Option<u16> {
    SPEEDS.get(usize::from(code.checked_sub(FIRST_CODE)?)).copied()
}

/// The rate code of a speed, or 0 if it has none.
pub fn code(speed: u16) -> u8 {
    SPEEDS.iter().position(|known| *known == speed).map_or(0, |place| place as u8 + FIRST_CODE)
}

impl StaticRates {
    /// The fastest of them that does not exceed `code`. `None` means that the port's own rate serves.
    #[inline]
    pub fn at_most(self, code: u8) -> Option<u8> {
        let limit = speed(code)?;
        let offered = (FIRST_CODE..u16::BITS as u8).filter(|code| self.0 >> code & 1 != 0);
        if offered.clone().all(|code| speed(code) < Some(limit)) {
            return None;
        }
        offered.filter(|code| speed(*code) <= Some(limit)).max_by_key(|code| speed(*code)).or(Some(FIRST_CODE))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_never_exceeds_the_path() {
        let (sdr_1x, sdr_4x, sdr_12x, ddr_4x, qdr_4x, fdr_4x) = (2, 3, 4, 6, 7, 12);
        let rates = StaticRates(1 << sdr_1x | 1 << sdr_4x | 1 << ddr_4x | 1 << qdr_4x);
        assert_eq!(rates.at_most(sdr_4x), Some(sdr_4x));
        assert_eq!(rates.at_most(sdr_12x), Some(ddr_4x));
        assert_eq!(rates.at_most(fdr_4x), None);
        assert_eq!(rates.at_most(0), None);
        assert_eq!(StaticRates(0).at_most(sdr_4x), None);
    }
}
