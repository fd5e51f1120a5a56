//! A table sized at run time, in memory from the platform.

use core::marker::PhantomData;
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;

use crate::{DmaAddr, DmaBlock, PAGE_SIZE, Platform, PlatformError, Wait};

/// A boxed slice without a heap. No card is ever told its address. Dropping it leaks it.
pub struct Array<T> {
    block: DmaBlock,
    len: usize,
    owns: PhantomData<T>,
}

impl<T> Array<T> {
    /// Allocates `len` elements, each made from its index.
    pub fn new(
        wait: Wait,
        platform: &impl Platform,
        len: usize,
        mut element: impl FnMut(usize) -> T,
    ) -> Result<Self, PlatformError> {
        const { assert!(align_of::<T>() <= PAGE_SIZE) };
        let block = super::memory::allocate(wait, platform, len.saturating_mul(size_of::<T>()), PAGE_SIZE)?;
        for index in 0..len {
            // SAFETY: the block is aligned, has room for `len` elements and is ours alone.
            unsafe { block.pointer.cast::<T>().add(index).write(element(index)) };
        }
        Ok(Self { block, len, owns: PhantomData })
    }

    /// Moves one value to pages of its own, which are never freed.
    pub fn leak_one(wait: Wait, platform: &impl Platform, value: T) -> Result<&'static mut T, PlatformError> {
        const { assert!(align_of::<T>() <= PAGE_SIZE) };
        let mut place = super::memory::allocate(wait, platform, size_of::<T>(), PAGE_SIZE)?.pointer.cast::<T>();
        // SAFETY: the block is aligned and large enough, and with its handle gone nothing else can reach or free it.
        unsafe {
            place.write(value);
            Ok(place.as_mut())
        }
    }

    /// Drops the elements and gives the memory back.
    ///
    /// # Safety
    ///
    /// `platform` is the one that it came from.
    pub unsafe fn free(mut self, wait: Wait, platform: &impl Platform) {
        // SAFETY: the elements are initialised, and `self` is consumed, so nothing sees them again.
        unsafe {
            core::ptr::drop_in_place::<[T]>(&mut *self);
            if self.block.size != 0 {
                platform.free(wait, self.block);
            }
        }
    }
}

impl<T> Default for Array<T> {
    /// An empty array, which holds no memory.
    fn default() -> Self {
        let block = DmaBlock { pointer: NonNull::<T>::dangling().cast(), address: DmaAddr(0), size: 0, align: 0 };
        Self { block, len: 0, owns: PhantomData }
    }
}

impl<T> Deref for Array<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: `new` initialised `len` elements, and the block is ours alone.
        unsafe { core::slice::from_raw_parts(self.block.pointer.cast().as_ptr(), self.len) }
    }
}

impl<T> DerefMut for Array<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`, and `self` is borrowed exclusively.
        unsafe { core::slice::from_raw_parts_mut(self.block.pointer.cast().as_ptr(), self.len) }
    }
}
