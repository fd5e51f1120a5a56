//! The life of one slot in a table: free, live, retired, and free again.

use core::num::NonZeroU32;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use crate::sync::{InterruptMask, Lock};

enum Stage<H> {
    Free,
    Live(H),
    Retired,
}

struct State<H> {
    /// Tells this occupant from earlier ones.
    generation: NonZeroU32,
    stage: Stage<H>,
    /// Objects that need this one. It is torn down only once they have gone.
    users: u32,
}

/// Who occupies a slot, and the handler `H` that takes its events.
pub struct Life<M, H> {
    state: Lock<M, State<H>>,
    /// The generation while it is live and 0 otherwise, so that the data path needs no second lock.
    live: AtomicU32,
}

impl<M: InterruptMask, H: Copy> Life<M, H> {
    pub fn new() -> Self {
        let state = State { generation: NonZeroU32::MAX, stage: Stage::Free, users: 0 };
        Self { state: Lock::new(state), live: AtomicU32::new(0) }
    }

    /// Occupies the slot, unless it is taken.
    pub fn begin(&self, handler: H) -> Option<NonZeroU32> {
        let mut state = self.state.lock();
        let Stage::Free = state.stage else { return None };
        state.generation = state.generation.checked_add(1).unwrap_or(NonZeroU32::MIN);
        state.stage = Stage::Live(handler);
        self.live.store(state.generation.get(), Relaxed);
        Some(state.generation)
    }

    /// Whether `generation` is live. Asked under the lock of the slot's queue, a yes holds for that queue.
    #[inline(always)]
    pub fn is_live(&self, generation: NonZeroU32) -> bool {
        self.live.load(Relaxed) == generation.get()
    }

    /// Whether `generation` is still there, live or retired.
    pub fn holds(&self, generation: NonZeroU32) -> bool {
        let state = self.state.lock();
        state.generation == generation && !matches!(state.stage, Stage::Free)
    }

    /// The live occupant and its handler.
    #[inline(always)]
    pub fn occupant(&self) -> Option<(NonZeroU32, H)> {
        let state = self.state.lock();
        let Stage::Live(handler) = state.stage else { return None };
        Some((state.generation, handler))
    }

    /// Stops delivery to `generation`. True means that it is now ready to be torn down.
    #[must_use]
    pub fn retire(&self, generation: NonZeroU32) -> bool {
        let mut state = self.state.lock();
        if !self.is_live(generation) {
            return false;
        }
        state.stage = Stage::Retired;
        self.live.store(0, Relaxed);
        state.users == 0
    }

    /// Counts another user, if `generation` is live.
    #[must_use]
    pub fn add_user(&self, generation: NonZeroU32) -> bool {
        let mut state = self.state.lock();
        let live = self.is_live(generation);
        state.users += u32::from(live);
        live
    }

    /// Forgets a user. True means that the occupant is now ready to be torn down.
    #[must_use]
    pub fn drop_user(&self) -> bool {
        let mut state = self.state.lock();
        state.users -= 1;
        state.users == 0 && matches!(state.stage, Stage::Retired)
    }

    pub fn is_free(&self) -> bool {
        matches!(self.state.lock().stage, Stage::Free)
    }

    pub fn has_users(&self) -> bool {
        self.state.lock().users != 0
    }

    /// Frees the slot of an occupant that has been torn down.
    pub fn end(&self) {
        self.state.lock().stage = Stage::Free;
    }
}
