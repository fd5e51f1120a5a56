//! Fast registration: keys that work requests make valid and invalid, with no firmware command.

use core::ops::Range;

use super::{Access, Region, Remote};
use crate::device::DeviceId;
use crate::driver::{Driver, RegionSpec};
use crate::object::{Borrow, Key, Object, Owned};
use crate::platform::PAGE_SIZE;
use crate::raw::HeldMemory;
use crate::{DmaAddr, Error, Features, RKey, Wait};

const ENTRY_SIZE: usize = size_of::<DmaAddr>();

/// A short-lived key to parts of a [`Region`], which a peer can be given for one transfer.
///
/// [`map`](Self::map) it and post [`SendRequest::register`](crate::SendRequest::register). The key
/// must be invalidated, by either side, before the next mapping is registered. Dropping it retires it.
pub struct FastRegion<'a, D: Driver> {
    region: &'a Region<'a, D>,
    list: HeldMemory<D>,
    owner: Owned<D>,
    key: RKey,
    _borrow: Borrow<'a>,
}

/// What a fast region will map once it has been registered.
#[derive(Debug)]
pub struct Mapping<'a> {
    remote: Remote,
    len: u64,
    access: Access,
    list: DmaAddr,
    pub(crate) region: (DeviceId, Key),
    borrows: core::marker::PhantomData<&'a ()>,
}

impl<D: Driver> Region<'_, D> {
    /// Makes a fast region that maps at most `pages` of this one's 4 KiB pages at a time.
    pub async fn create_fast_region(&self, wait: Wait, pages: u32) -> Result<FastRegion<'_, D>, Error> {
        let device = self.pd.device;
        let mut control = device.control_for_creation(wait).await?;
        let capabilities = device.capabilities()?;
        capabilities.require(Features::FAST_REGISTRATION)?;
        Error::check_range("the number of pages in a fast region", pages, 1..=capabilities.fast_pages)?;
        let owner = Owned(Object { device, key: device.regions.begin(())? });
        owner.0.depend_on(self.pd)?;
        self.memory.lend_to(owner.0)?;
        let list = HeldMemory::new(&control, pages as usize * ENTRY_SIZE)?;
        list.lend_to(owner.0)?;
        let spec = RegionSpec::Fast { pd: self.pd.key.index, pages };
        let key = control.driver()?.create_region(wait, owner.0.key.index, &spec).await?;
        Ok(FastRegion { region: self, list, owner, key: RKey(key.0), _borrow: Borrow::default() })
    }
}

impl<D: Driver> FastRegion<'_, D> {
    /// Prepares to map `ranges` of the region as one run of bytes, under a new key.
    ///
    /// Where one range meets the next, both must lie on page boundaries. It is [`Error::Busy`]
    /// until the last registration, or a request after it, has completed.
    ///
    /// It cannot allow atomics. Linux never asks a card for that, so nothing shows that one would do it.
    pub fn map(&mut self, ranges: &[Range<usize>], access: Access) -> Result<Mapping<'_>, Error> {
        access.check()?;
        if access.contains(Access::REMOTE_ATOMIC) {
            return Err(Error::Invalid("a fast region cannot allow atomics"));
        }
        let Object { device, key } = self.owner.0;
        let life = &device.regions.slot(key.index).life;
        if !life.is_live(key.generation) {
            return Err(Error::Stale);
        }
        if life.has_users() {
            return Err(Error::Busy("the fast region's page list"));
        }
        let Some(first) = ranges.first().filter(|_| !ranges.iter().any(Range::is_empty)) else {
            return Err(Error::Invalid("a mapping needs at least one range, and no empty one"));
        };
        ranges.iter().try_for_each(|range| self.region.resolve(range.clone()).map(drop))?;
        if ranges.windows(2).any(|pair| !(pair[0].end | pair[1].start).is_multiple_of(PAGE_SIZE)) {
            return Err(Error::Invalid("ranges must meet on page boundaries"));
        }
        let (base, list) = (self.region.memory.view().address(), self.list.view());
        let pages = ranges.iter().flat_map(|range| range.start / PAGE_SIZE..range.end.div_ceil(PAGE_SIZE));
        Error::check_range(
            "the number of pages in the mapping",
            pages.clone().count() as u64,
            1..=(list.size() / ENTRY_SIZE) as u64,
        )?;
        for (position, page) in pages.enumerate() {
            list.write64(position * ENTRY_SIZE, D::page_list_entry(base.plus(page * PAGE_SIZE)));
        }
        // The low byte of a key is its owner's to choose.
        self.key.0 = self.key.0 & !0xff | self.key.0.wrapping_add(1) & 0xff;
        Ok(Mapping {
            remote: Remote { address: base.plus(first.start).0, key: self.key },
            len: ranges.iter().map(|range| range.len() as u64).sum(),
            access,
            list: list.address(),
            region: (device.id(), key),
            borrows: core::marker::PhantomData,
        })
    }

    /// Takes its key back from the card. [`Error::InUse`] means that a registration is outstanding.
    pub async fn destroy(self, wait: Wait) -> Result<(), Error> {
        drop(self.list);
        self.owner.0.destroy(wait).await.map(drop)
    }
}

impl Mapping<'_> {
    /// What a peer needs to reach its first byte.
    pub fn remote(&self) -> Remote {
        self.remote
    }

    /// Its size in bytes.
    pub fn size(&self) -> u64 {
        self.len
    }

    /// What it allows.
    pub fn access(&self) -> Access {
        self.access
    }

    /// Where a card finds its list of 4 KiB pages.
    pub fn page_list(&self) -> DmaAddr {
        self.list
    }
}
