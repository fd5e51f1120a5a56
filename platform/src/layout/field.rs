//! Taking a field's value out of a layout's bytes, and putting it in.

use super::{FieldInfo, Place};

/// A type that a layout's field can have.
pub trait Field: Sized {
    /// The width that [`at`](super::at) gives it, and the most that any place may.
    const BITS: usize;
    /// Its own fields, if it is a layout.
    const PARTS: &'static [FieldInfo] = &[];
    /// Its named values, if it has any.
    const CODES: &'static [(u64, &'static str)] = &[];
    /// Takes the value out of a layout's bytes.
    fn extract(bytes: &[u8], place: Place) -> Self;
    /// Puts the value into a layout's bytes, cut to the place's width.
    fn insert(self, bytes: &mut [u8], place: Place);
}

impl Place {
    /// The bytes that hold the field, and how many less significant bits they have besides.
    #[inline(always)]
    fn span(self) -> (core::ops::Range<usize>, usize) {
        let end = self.offset + self.width;
        (
            self.offset / 8..end.div_ceil(8),
            if self.little_endian { self.offset % 8 } else { end.next_multiple_of(8) - end },
        )
    }

    /// The same, but three bytes of a big-endian word are widened to all four, which take one access.
    #[inline(always)]
    fn access(self, size: usize) -> (core::ops::Range<usize>, usize) {
        let (span, shift) = self.span();
        let word = span.start / 4 * 4..span.start / 4 * 4 + 4;
        if span.end - span.start == 3 && span.end <= word.end && word.end <= size && !self.little_endian {
            let shift = shift + 8 * (word.end - span.end);
            (word, shift)
        } else {
            (span, shift)
        }
    }

    #[inline(always)]
    fn mask(self) -> u64 {
        u64::MAX >> (64 - self.width)
    }

    /// A whole word is read as one, or the compiler would put it together from bytes.
    #[inline(always)]
    fn load(self, bytes: &[u8]) -> u64 {
        if let Ok(word) = bytes.try_into() {
            return if self.little_endian { u32::from_le_bytes(word) } else { u32::from_be_bytes(word) }.into();
        }
        let mut wide = [0; 8];
        let start = if self.little_endian { 0 } else { 8 - bytes.len() };
        wide[start..start + bytes.len()].copy_from_slice(bytes);
        if self.little_endian { u64::from_le_bytes(wide) } else { u64::from_be_bytes(wide) }
    }

    #[inline(always)]
    fn store(self, bytes: &mut [u8], value: u64) {
        if let Ok(word) = <&mut [u8; 4]>::try_from(&mut *bytes) {
            *word = if self.little_endian { (value as u32).to_le_bytes() } else { (value as u32).to_be_bytes() };
            return;
        }
        let (wide, start) =
            if self.little_endian { (value.to_le_bytes(), 0) } else { (value.to_be_bytes(), 8 - bytes.len()) };
        bytes.copy_from_slice(&wide[start..start + bytes.len()]);
    }
}

macro_rules! integer_fields {
    ($($int:ty),*) => {$(
        impl Field for $int {
            const BITS: usize = <$int>::BITS as usize;

            #[inline(always)]
            fn extract(bytes: &[u8], place: Place) -> Self {
                let (span, shift) = place.access(bytes.len());
                (place.load(&bytes[span]) >> shift & place.mask()) as Self
            }

            #[inline(always)]
            fn insert(self, bytes: &mut [u8], place: Place) {
                let (span, shift) = place.access(bytes.len());
                let held = &mut bytes[span];
                let merged = place.load(held) & !(place.mask() << shift) | (self as u64 & place.mask()) << shift;
                place.store(held, merged);
            }
        }
    )*};
}
integer_fields!(u8, u16, u32, u64);

impl Field for bool {
    const BITS: usize = 1;

    #[inline(always)]
    fn extract(bytes: &[u8], place: Place) -> Self {
        u8::extract(bytes, place) != 0
    }

    #[inline(always)]
    fn insert(self, bytes: &mut [u8], place: Place) {
        u8::from(self).insert(bytes, place);
    }
}

impl<const N: usize> Field for [u8; N] {
    const BITS: usize = N * 8;

    #[inline(always)]
    fn extract(bytes: &[u8], place: Place) -> Self {
        let mut value = [0; N];
        value.copy_from_slice(&bytes[place.span().0]);
        value
    }

    #[inline(always)]
    fn insert(self, bytes: &mut [u8], place: Place) {
        bytes[place.span().0].copy_from_slice(&self);
    }
}
