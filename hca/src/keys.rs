//! Memory keys: one for each domain's local access, one for each region, and on mthca one for each ring.

use bareib_hca_layout::{LOG_PAGE_SIZE, Mpt, MptState, Opcode, key_from_mpt, pair_key_bits};
use bareib_verbs::driver::RegionSpec;
use bareib_verbs::platform::{PAGE_SIZE, Platform};
use bareib_verbs::{Access, Error, LKey, Wait};

use crate::held::Part;
use crate::{Card, Command, Family, Object};

/// Lies above every index, and keeps a key in Tavor mode from being the one that ends a scatter list.
const NEVER_END_OF_LIST: u32 = 1 << 23;

fn region(access: Access) -> Mpt {
    Mpt::new()
        .with_state(MptState::SOFTWARE)
        .with_memory_io(true)
        .with_region(true)
        .with_local_read(true)
        .with_local_write(access.contains(Access::LOCAL_WRITE))
        .with_remote_read(access.contains(Access::REMOTE_READ))
        .with_remote_write(access.contains(Access::REMOTE_WRITE))
        .with_atomic(access.contains(Access::REMOTE_ATOMIC))
}

impl<P: Platform> Card<P> {
    pub(crate) fn mpt_number(&self, object: Object) -> u32 {
        self.numbering.first_mpt + object.place(&self.capacities) as u32
    }

    /// mthca counts in units of a page, in another field.
    fn page_shift(&self) -> u32 {
        if self.family == Family::ConnectX { LOG_PAGE_SIZE.into() } else { 0 }
    }

    fn mpt_key(&self, object: Object) -> u32 {
        // The byte that the card does not index by makes an earlier occupant's key fail.
        let key = self.held.slot(object).salt << 24 | self.mpt_number(object);
        match self.family {
            Family::Tavor | Family::ArbelCompat => key | NEVER_END_OF_LIST,
            Family::Sinai => pair_key_bits(key),
            Family::Arbel | Family::ConnectX => key,
        }
    }

    /// The key of a domain, a region, or a ring that was [registered](Self::register_ring).
    pub fn key(&self, object: Object) -> LKey {
        let key = self.mpt_key(object);
        LKey(if self.family.is_tavor_mode() { key } else { key_from_mpt(key) })
    }

    async fn create_key(&mut self, wait: Wait, object: Object, pd: u16, mpt: Mpt) -> Result<LKey, Error> {
        let mpt = mpt.with_key(self.mpt_key(object)).with_pd(self.numbering.pd(pd));
        let give = Command::new(Opcode::SW2HW_MPT, self.mpt_number(object));
        self.give_part(wait, (object, Part::Key), give, &mpt.0).await.map(|()| self.key(object))
    }

    /// Makes the first `len` bytes of an object's [ring](Self::ring) a region that starts at address 0.
    pub async fn register_ring(
        &mut self,
        wait: Wait,
        object: Object,
        pd: u16,
        len: usize,
        access: Access,
    ) -> Result<LKey, Error> {
        if let Object::Eq(_) = object {
            self.on_take_down(self.recall(Opcode::HW2SW_MPT, self.mpt_number(object)));
        }
        let mpt = region(access).with_length(len as u64).with_mtt_offset(self.mtt_address(object));
        self.create_key(wait, object, pd, mpt).await
    }

    pub(crate) async fn create_local_key(&mut self, wait: Wait, pd: u16) -> Result<LKey, Error> {
        let everything =
            region(Access::LOCAL_WRITE).with_physical(true).with_length(u64::MAX).with_page_shift(self.page_shift());
        self.create_key(wait, Object::Pd(pd), pd, everything).await
    }

    pub(crate) async fn create_region_key(&mut self, wait: Wait, index: u16, spec: &RegionSpec) -> Result<LKey, Error> {
        let object = Object::Region(index);
        let (pd, mpt) = match *spec {
            RegionSpec::Fixed { pd, address, len, access } => {
                self.translate(wait, object, address, len.div_ceil(PAGE_SIZE)).await?;
                (pd, region(access).with_start(address.0).with_length(len as u64).with_page_shift(self.page_shift()))
            }
            RegionSpec::Fast { pd, pages } => {
                let pages = pages.next_power_of_two();
                self.held.reserve(object, pages as usize)?;
                let mpt = region(Access::empty())
                    .with_state(MptState::FREE)
                    .with_local_read(false)
                    .with_fast_registration(true)
                    .with_remote_access(true)
                    .with_local_invalidation(true)
                    .with_remote_invalidation(true);
                (pd, mpt.with_mtt_count(pages))
            }
        };
        let mpt = mpt.with_mtt_offset(self.mtt_address(object));
        self.create_key(wait, object, pd, mpt).await
    }
}
