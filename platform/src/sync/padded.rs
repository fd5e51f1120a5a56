//! Keeping what one CPU writes out of the cache lines that others use.

use core::ops::Deref;

/// The size of a cache line in bytes.
pub const CACHE_LINE: usize = align_of::<Padded<()>>();

/// A value that shares no cache line with another.
#[derive(Debug, Default)]
#[repr(align(64))]
pub struct Padded<T>(pub T);

impl<T> Deref for Padded<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.0
    }
}
