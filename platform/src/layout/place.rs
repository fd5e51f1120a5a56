//! Where a field lies.

use super::Field;

/// Where a field lies, in bits from the most significant bit of the first byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    /// The field's first bit.
    pub offset: usize,
    /// Its width in bits.
    pub width: usize,
    /// Whether it is little-endian. Bits then count from the least significant one of the first byte.
    pub little_endian: bool,
}

/// A field that starts at a byte and is as wide as its type.
pub const fn at(byte: usize) -> Place {
    bits(byte * 8, 0)
}

/// A field given as the InfiniBand specification gives it: bit offset and length.
pub const fn bits(offset: usize, width: usize) -> Place {
    Place { offset, width, little_endian: false }
}

/// Bits `high` down to `low` of the 32-bit word at `byte`, as card manuals give them.
pub const fn word(byte: usize, high: usize, low: usize) -> Place {
    bits(byte * 8 + 31 - high, high - low + 1)
}

/// One bit of the 32-bit word at `byte`.
pub const fn flag(byte: usize, bit: usize) -> Place {
    word(byte, bit, bit)
}

/// Places in little-endian formats.
///
/// ```
/// use bareib_platform::layout::little::{at, word};
///
/// bareib_platform::layout! {
///     struct Entry[4] { id: u16 = at(0), status: u16 = word(0, 31, 17) }
/// }
/// assert_eq!(Entry::new().with_id(0x1234).with_status(0x281).0, [0x34, 0x12, 0x02, 0x05]);
/// ```
pub mod little {
    use super::Place;

    /// A field that starts at a byte and is as wide as its type.
    pub const fn at(byte: usize) -> Place {
        Place { offset: byte * 8, width: 0, little_endian: true }
    }

    /// Bits `high` down to `low` of the number that starts at `byte`.
    pub const fn word(byte: usize, high: usize, low: usize) -> Place {
        Place { offset: byte * 8 + low, width: high - low + 1, little_endian: true }
    }

    /// One bit of the number that starts at `byte`.
    pub const fn flag(byte: usize, bit: usize) -> Place {
        word(byte, bit, bit)
    }
}

impl Place {
    /// Completes the place for a type, and fails the build if it does not fit type or layout.
    #[doc(hidden)]
    pub const fn checked<T: Field>(self, size: usize) -> Self {
        let width = if self.width == 0 { T::BITS } else { self.width };
        assert!(width <= T::BITS, "the field is wider than its type");
        assert!(self.offset + width <= size * 8, "the field ends past its layout");
        let whole_bytes = self.offset.is_multiple_of(8) && width == T::BITS;
        assert!(self.offset % 8 + width <= 64 || whole_bytes, "a wide field must be whole bytes");
        Self { width, ..self }
    }

    /// Whether any of the field's bits is set in `bytes`.
    pub fn is_set(self, bytes: &[u8]) -> bool {
        let mask = |bit: usize| if self.little_endian { 1 << (bit % 8) } else { 0x80 >> (bit % 8) };
        (self.offset..self.offset + self.width).any(|bit| bytes[bit / 8] & mask(bit) != 0)
    }
}
