//! Names and sizes, as people write them in the file and on the console.

use core::fmt;
use core::str::FromStr;

use crate::limits::MAX_NAME_LENGTH;

/// Why a text is not a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a name has 1 to {MAX_NAME_LENGTH} ASCII letters, digits, dots, hyphens and underscores")]
pub struct NameError;

/// Refuses what could not be typed as one word on the console, or be part of an NQN.
pub fn check_name(name: &str) -> Result<&str, NameError> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    (is_plain && (1..=MAX_NAME_LENGTH).contains(&name.len())).then_some(name).ok_or(NameError)
}

/// A number of bytes. It reads `4096`, `4G`, `4 GiB` and `1.5g`, and prints in the largest unit that is exact.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(pub u64);

/// Why a text is not a size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SizeError {
    /// It is no number with a unit.
    #[error("a size is a whole number of bytes, or a number with K, M, G, T or P, as in 4GiB or 4G")]
    Form,
    /// Its unit is one such as GB. Both readings are rounded down to a multiple of 4 KiB, if they are that large.
    #[error(
        "KB, MB, GB and TB mean powers of 1000 to some and of 1024 to others: \
         write {decimal} for powers of 1000, as on a disk's label, or {binary} for powers of 1024"
    )]
    Ambiguous {
        /// The value in powers of 1,000.
        decimal: Size,
        /// The value in powers of 1,024.
        binary: Size,
    },
    /// It ends in the middle of a byte. This is the value rounded down in the same way.
    #[error("that is not a whole number of bytes: the nearest size below it is {0}")]
    Fraction(Size),
    /// It does not fit 64 bits.
    #[error("a size is less than 16384PiB")]
    TooLarge,
}

/// Each is 1,024 times the one before.
const PREFIXES: [u8; 5] = *b"KMGTP";

impl FromStr for Size {
    type Err = SizeError;

    fn from_str(text: &str) -> Result<Self, SizeError> {
        let text = text.as_bytes().trim_ascii();
        let (number, unit) = text.split_at(text.iter().take_while(|byte| matches!(byte, b'0'..=b'9' | b'.')).count());
        let (power, is_ambiguous) = match unit.trim_ascii() {
            [] | [b'b' | b'B'] => (0, false),
            [prefix, rest @ ..] => {
                let index = PREFIXES.iter().position(|known| known.eq_ignore_ascii_case(prefix));
                let power = index.ok_or(SizeError::Form)? as u32 + 1;
                match rest {
                    [] | [b'i' | b'I'] | [b'i' | b'I', b'b' | b'B'] => (power, false),
                    [b'b' | b'B'] => (power, true),
                    _ => return Err(SizeError::Form),
                }
            }
        };
        let mut parts = number.split(|&byte| byte == b'.');
        let (Some(whole @ [_, ..]), fraction, None) = (parts.next(), parts.next().unwrap_or_default(), parts.next())
        else {
            return Err(SizeError::Form);
        };
        // Without a unit, 4.000 is more likely four thousand than four.
        if power == 0 && !fraction.is_empty() {
            return Err(SizeError::Form);
        }
        let append = |value: u64, digit: &u8| value.checked_mul(10)?.checked_add((digit - b'0').into());
        let digits = whole.iter().chain(fraction).try_fold(0, append).ok_or(SizeError::TooLarge)?;
        let divisor = 10u128.checked_pow(fraction.len() as u32).ok_or(SizeError::Form)?;
        let scale = |base: u128| u128::from(digits) * base.pow(power);
        let get_bytes = |base| u64::try_from(scale(base) / divisor).map_err(|_| SizeError::TooLarge);
        let bytes = get_bytes(1024)?;
        if is_ambiguous {
            Err(SizeError::Ambiguous { decimal: round_down(get_bytes(1000)?), binary: round_down(bytes) })
        } else if scale(1024) % divisor != 0 {
            Err(SizeError::Fraction(round_down(bytes)))
        } else {
            Ok(Self(bytes))
        }
    }
}

/// Rounds `bytes` down to whole blocks of either block size, unless that would leave none.
fn round_down(bytes: u64) -> Size {
    const MAX_BLOCK_SIZE: u64 = 4096;
    Size(if bytes < MAX_BLOCK_SIZE { bytes } else { bytes - bytes % MAX_BLOCK_SIZE })
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.0.trailing_zeros() as usize / 10).min(PREFIXES.len()) {
            power @ 1.. if self.0 != 0 => write!(f, "{}{}iB", self.0 >> (10 * power), char::from(PREFIXES[power - 1])),
            _ => write!(f, "{}B", self.0),
        }
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::string::ToString;

    use proptest::proptest;

    use super::*;

    #[test]
    fn sizes_are_read_as_people_write_them() {
        for text in ["4GiB", "4G", "4g", " 4 gib ", "4Gi", "4096M", "4294967296", "4294967296 B", "4.0G"] {
            assert_eq!(text.parse(), Ok(Size(4 << 30)), "{text}");
        }
        assert_eq!("1.5TiB".parse(), Ok(Size(3 << 39)));
    }

    #[test]
    fn a_doubtful_size_is_refused() {
        use SizeError::{Ambiguous, Form, Fraction, TooLarge};
        let cases = [("", Form), ("G", Form), ("-1", Form), ("1,5G", Form), ("4GiBs", Form), ("1.2.3G", Form)];
        let more = [
            ("4GB", Ambiguous { decimal: Size(3_999_997_952), binary: Size(4 << 30) }),
            ("1.92TB", Ambiguous { decimal: Size(1_920_000_000_000), binary: Size(2_111_062_323_200) }),
            ("1.92T", Fraction(Size(2_111_062_323_200))),
            ("0.1K", Fraction(Size(102))),
            ("4.000", Form),
            ("16384P", TooLarge),
        ];
        for (text, error) in cases.into_iter().chain(more) {
            assert_eq!(text.parse::<Size>(), Err(error), "{text}");
        }
    }

    proptest! {
        #[test]
        fn a_printed_size_reads_back(bytes: u64, shift in 0..64) {
            assert_eq!(Size(bytes << shift).to_string().parse(), Ok(Size(bytes << shift)));
        }
    }
}
