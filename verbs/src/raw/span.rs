//! A segment of registered memory that a work request names without owning it.

use core::marker::PhantomData;

use crate::driver::Segment;
use crate::{DmaAddr, LKey};

/// A part of a [`Region`](crate::Region), as the local side of a work request.
///
/// If the region is destroyed while the request is outstanding, the card fails the request.
#[derive(Clone, Copy, Debug)]
pub struct Span<'a> {
    pub(crate) segment: Segment,
    /// The device whose key this is; `None` if the caller vouches for it.
    pub(crate) device: Option<crate::device::DeviceId>,
    pub(crate) borrows: PhantomData<&'a ()>,
}

impl Span<'_> {
    /// Any memory that `key` covers, such as [`Pd::local_key`](crate::Pd::local_key).
    ///
    /// # Safety
    ///
    /// From posting until the request completes or its queue is reset, the memory stays allocated,
    /// nothing writes it but the card, and nothing refers to it if the card writes it.
    pub const unsafe fn from_raw(address: DmaAddr, len: u32, key: LKey) -> Self {
        Self { segment: Segment { address, len, key }, device: None, borrows: PhantomData }
    }

    #[inline(always)]
    pub(crate) fn suits(&self, device: crate::device::DeviceId) -> bool {
        self.device == Some(device) || self.device.is_none()
    }
}
