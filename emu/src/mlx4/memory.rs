//! The buffers of queues, and fast registration.

use bareib_mlx4_layout::{LOG_PAGE_SIZE, Mpt, MptState, Mtt, key_to_mpt};

use super::Core;
use crate::card::{Buffer, Outcome, PAGE_SHIFTS};
use crate::transport::Registration;

const PAGE_LIST_ALIGNMENT: u64 = 64;
const MAX_FAST_PAGES: u64 = 511;

impl Core {
    /// The buffer that a queue's context names, if all of its `size` bytes can be found.
    pub(super) fn queue_buffer(&mut self, mtt_offset: u64, log_page_size: u8, size: usize) -> Outcome<Buffer> {
        let buffer = self.checked_buffer(mtt_offset, u32::from(log_page_size + LOG_PAGE_SIZE))?;
        self.walk(buffer, 0, size, |_, page, _| {
            require!(page.0.is_multiple_of(1 << LOG_PAGE_SIZE), Alignment, "the queue's page at {page} is not aligned");
            Ok(())
        })?;
        Ok(buffer)
    }

    /// Fills a free region from a work request. Says whether the region allowed it.
    pub(super) fn register(&mut self, request: &Registration, pd: u32) -> Outcome<bool> {
        let &Registration { key, page_list, page_shift, start, length, local_write, remote } = request;
        require!(
            page_list.0.is_multiple_of(PAGE_LIST_ALIGNMENT),
            Alignment,
            "the page list at {page_list} is not aligned"
        );
        require!(PAGE_SHIFTS.contains(&page_shift), Wqe, "pages of 2^{page_shift} bytes");
        let pages = (start % (1 << page_shift)).saturating_add(length).div_ceil(1 << page_shift);
        let usable = |mpt: &Mpt| {
            let rights_fit = mpt.remote_access() || remote == Default::default();
            mpt.state() == MptState::FREE
                && mpt.fast_registration()
                && rights_fit
                && pages <= MAX_FAST_PAGES.min(mpt.mtt_count().into())
        };
        let Some(mpt) = self.region(key, pd).filter(usable) else { return Ok(false) };
        let mut entries = vec![[0; Mtt::SIZE]; pages as usize];
        self.bus.read(page_list, entries.as_flattened_mut())?;
        self.write_entries(mpt.mtt_offset() / Mtt::SIZE as u64, &entries)?;
        let placed = mpt.with_key(key_to_mpt(key)).with_start(start).with_length(length).with_page_shift(page_shift);
        let granted =
            placed.with_local_write(local_write).with_remote_read(remote.read).with_remote_write(remote.write);
        self.save_region(&granted.with_atomic(remote.atomic).with_state(MptState::VALID)).map(|()| true)
    }

    /// Frees a region for the next fast registration. Says whether the region allowed it.
    pub(super) fn invalidate(&mut self, key: u32, pd: u32, by_peer: bool) -> Outcome<bool> {
        let usable = |mpt: &Mpt| {
            let enabled = if by_peer { mpt.remote_invalidation() } else { mpt.local_invalidation() };
            enabled && mpt.fast_registration() && mpt.key() == key_to_mpt(key) && mpt.state() != MptState::SOFTWARE
        };
        let Some(mpt) = self.region(key, pd).filter(usable) else { return Ok(false) };
        self.save_region(&mpt.with_state(MptState::FREE)).map(|()| true)
    }
}
