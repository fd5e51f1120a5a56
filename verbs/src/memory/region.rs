//! Registered memory that peers may reach.

use core::marker::PhantomData;
use core::ops::{Bound, Range, RangeBounds};

use super::{Access, Remote};
use crate::driver::{Driver, RegionSpec, Segment};
use crate::object::{Borrow, Object, Owned};
use crate::raw::HeldMemory;
use crate::{Error, Features, LKey, Pd, RKey, Span, Wait};

/// Zeroed memory, registered with a card.
///
/// A peer may write it at any moment, so it is only copied to and from, and is never a slice.
/// Dropping it retires it; the memory is freed only after the card has given up the key.
pub struct Region<'a, D: Driver> {
    pub(super) memory: HeldMemory<D>,
    pub(super) pd: Object<D>,
    owner: Owned<D>,
    key: LKey,
    _borrow: Borrow<'a>,
}

impl<D: Driver> Pd<D> {
    /// Allocates `len` bytes and registers them.
    pub async fn create_region(&self, wait: Wait, len: usize, access: Access) -> Result<Region<'_, D>, Error> {
        Error::check_range("the region's size", len as u64, 1..=1 << 40)?;
        access.check()?;
        let (device, pd) = (self.device(), self.owner.0);
        let mut control = device.control_for_creation(wait).await?;
        if access.contains(Access::REMOTE_ATOMIC) {
            device.capabilities()?.require(Features::ATOMICS)?;
        }
        let owner = Owned(Object { device, key: device.regions.begin(())? });
        owner.0.depend_on(pd)?;
        let memory = HeldMemory::new(&control, len)?;
        memory.lend_to(owner.0)?;
        let spec = RegionSpec::Fixed { pd: pd.key.index, address: memory.view().address(), len, access };
        let key = control.driver()?.create_region(wait, owner.0.key.index, &spec).await?;
        Ok(Region { memory, pd, owner, key, _borrow: Borrow::default() })
    }
}

impl<D: Driver> Region<'_, D> {
    /// Its size in bytes.
    pub fn size(&self) -> usize {
        self.memory.view().size()
    }

    /// What a peer needs to reach its first byte.
    pub fn remote(&self) -> Remote {
        Remote { address: self.memory.view().address().0, key: RKey(self.key.0) }
    }

    /// A part of it, of less than 2 GiB, as the local side of a work request.
    #[inline]
    pub fn span(&self, range: impl RangeBounds<usize>) -> Result<Span<'_>, Error> {
        let range = self.resolve(range)?;
        Error::check_range("a span's length", range.len() as u64, 0..=i32::MAX as u64)?;
        let address = self.memory.view().address().plus(range.start);
        let segment = Segment { address, len: range.len() as u32, key: self.key };
        Ok(Span { segment, device: Some(self.owner.0.device.id()), borrows: PhantomData })
    }

    /// Copies bytes out, from `offset`.
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<(), Error> {
        self.resolve(offset..offset.saturating_add(into.len())).map(|_| self.memory.view().read(offset, into))
    }

    /// Copies bytes in, at `offset`.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<(), Error> {
        self.resolve(offset..offset.saturating_add(bytes.len())).map(|_| self.memory.view().write(offset, bytes))
    }

    #[inline]
    pub(super) fn resolve(&self, range: impl RangeBounds<usize>) -> Result<Range<usize>, Error> {
        let start = match range.start_bound() {
            Bound::Included(start) => *start,
            Bound::Excluded(before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(last) => last.saturating_add(1),
            Bound::Excluded(end) => *end,
            Bound::Unbounded => self.size(),
        };
        Error::check_range("the end of the range in the region", end as u64, start as u64..=self.size() as u64)?;
        Ok(start..end)
    }

    /// Ends the borrow of its domain, which is then kept alive at run time instead.
    pub fn into_static(self) -> Region<'static, D> {
        Region { memory: self.memory, pd: self.pd, owner: self.owner, key: self.key, _borrow: Borrow::default() }
    }

    /// Takes the key back from the card, then frees the memory.
    pub async fn destroy(self, wait: Wait) -> Result<(), Error> {
        drop(self.memory);
        self.owner.0.destroy(wait).await.map(drop)
    }
}
