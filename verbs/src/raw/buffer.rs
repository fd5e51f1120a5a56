//! Buffers that change hands between the program and the card.

use core::fmt;
use core::mem::{ManuallyDrop, replace};
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;

use super::pool::{self, Header};
use crate::driver::Segment;
use crate::{DmaAddr, Error, LKey};

/// Memory from a [`BufferPool`](crate::BufferPool), to which it returns when dropped.
///
/// It is a slice of its current length. A send, RDMA write or RDMA read uses that length; a
/// receive offers the whole capacity, and its completion sets the length. No peer can name it.
pub struct Buffer(NonNull<Header>);

// SAFETY: a buffer is the only way to its header's cells and its bytes.
unsafe impl Send for Buffer {}
// SAFETY: nothing changes through a shared reference.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// # Safety
    ///
    /// The header was just taken from its pool's stack.
    #[inline]
    pub(super) unsafe fn fresh(header: NonNull<Header>) -> Self {
        let buffer = Self(header);
        buffer.header().len.set(buffer.header().capacity);
        buffer
    }

    #[inline(always)]
    fn header(&self) -> &Header {
        // SAFETY: the buffer's hold keeps its pool alive.
        unsafe { self.0.as_ref() }
    }

    /// The most bytes that it holds.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.header().capacity as usize
    }

    /// Where a card finds the first byte.
    #[inline]
    pub fn address(&self) -> DmaAddr {
        self.header().address
    }

    /// Changes the length, leaving the bytes as they are.
    #[inline]
    pub fn set_len(&mut self, len: usize) -> Result<(), Error> {
        Error::check_range("the buffer's length", len as u64, 0..=self.capacity() as u64)?;
        self.header().len.set(len as u32);
        Ok(())
    }

    /// Makes it a copy of `bytes`.
    #[inline]
    pub fn assign(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.set_len(bytes.len())?;
        self.copy_from_slice(bytes);
        Ok(())
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are initialised, and the card touches only buffers that a queue holds.
        unsafe { core::slice::from_raw_parts(self.header().data.as_ptr(), self.header().len.get() as usize) }
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`, and the buffer is borrowed exclusively.
        unsafe { core::slice::from_raw_parts_mut(self.header().data.as_ptr(), self.header().len.get() as usize) }
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: this is the buffer's owner.
        unsafe { pool::put_back(self.0) }
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} of {} bytes)", self.len(), self.capacity())
    }
}

/// Buffers in order: one request's scatter list, or what a queue gives back. It is one pointer wide.
#[derive(Default)]
pub struct Buffers(Option<NonNull<Header>>);

// SAFETY: the list owns its buffers.
unsafe impl Send for Buffers {}
// SAFETY: nothing changes through a shared reference.
unsafe impl Sync for Buffers {}

impl Buffers {
    /// An empty list.
    pub const fn new() -> Self {
        Self(None)
    }

    #[inline(always)]
    fn headers(&self) -> impl Iterator<Item = &Header> + Clone {
        let mut next = self.0;
        core::iter::from_fn(move || {
            // SAFETY: the list owns every buffer that it links, and each keeps its pool alive.
            let header = unsafe { next?.as_ref() };
            next = header.next.get();
            Some(header)
        })
    }

    /// Whether it has no buffer.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// The contents of each buffer.
    pub fn slices(&self) -> impl Iterator<Item = &[u8]> {
        // SAFETY: as for a buffer's `deref`.
        self.headers()
            .map(|header| unsafe { core::slice::from_raw_parts(header.data.as_ptr(), header.len.get() as usize) })
    }

    /// Takes the first buffer.
    #[inline]
    pub fn pop(&mut self) -> Option<Buffer> {
        let first = Buffer(self.0?);
        self.0 = first.header().next.take();
        Some(first)
    }

    /// Puts `first` in front. It takes as many steps as `first` has buffers.
    #[inline]
    pub fn prepend(&mut self, first: impl Into<Self>) {
        let rest = replace(self, first.into());
        self.append(rest);
    }

    /// Puts `rest` at the end. It takes as many steps as this list has buffers.
    #[inline]
    pub fn append(&mut self, rest: impl Into<Self>) {
        let rest = ManuallyDrop::new(rest.into()).0;
        match self.headers().last() {
            Some(last) => last.next.set(rest),
            None => self.0 = rest,
        }
    }

    /// The buffers as a card sees them: whole if it is to `fill` them, else as long as they are.
    #[inline(always)]
    pub(crate) fn segments(&self, key: LKey, fill: bool) -> impl Iterator<Item = Segment> + Clone {
        self.headers().map(move |header| Segment {
            address: header.address,
            len: if fill { header.capacity } else { header.len.get() },
            key,
        })
    }

    /// The same for the only buffer, if there is exactly one.
    #[inline(always)]
    pub(crate) fn only_segment(&self, key: LKey, fill: bool) -> Option<Segment> {
        self.headers().next().filter(|header| header.next.get().is_none())?;
        self.segments(key, fill).next()
    }

    /// Spreads the length of a received message over the buffers.
    #[inline]
    pub(crate) fn set_received(&mut self, mut len: u32) {
        for header in self.headers() {
            header.len.set(len.min(header.capacity));
            len -= header.len.get();
        }
    }
}

impl From<Buffer> for Buffers {
    #[inline]
    fn from(buffer: Buffer) -> Self {
        Self(Some(ManuallyDrop::new(buffer).0))
    }
}

impl Iterator for Buffers {
    type Item = Buffer;

    #[inline]
    fn next(&mut self) -> Option<Buffer> {
        self.pop()
    }
}

impl<B: Into<Self>> FromIterator<B> for Buffers {
    fn from_iter<I: IntoIterator<Item = B>>(parts: I) -> Self {
        // Built backwards and turned round, which is linear in the number of buffers.
        let reverse = |mut list: Self, buffer: Buffer| {
            list.prepend(buffer);
            list
        };
        parts.into_iter().flat_map(Into::<Self>::into).fold(Self::new(), reverse).fold(Self::new(), reverse)
    }
}

impl Drop for Buffers {
    #[inline(always)]
    fn drop(&mut self) {
        // Given by value, so that a request or completion that has no buffers can stay in registers.
        #[inline(never)]
        fn give_back(mut buffers: ManuallyDrop<Buffers>) {
            while buffers.pop().is_some() {}
        }
        if !self.is_empty() {
            give_back(ManuallyDrop::new(Self(self.0)));
        }
    }
}

impl fmt::Debug for Buffers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffers({})", self.headers().count())
    }
}
