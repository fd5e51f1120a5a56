//! The slots of one kind of object, and which of them are free or ready to be torn down.

use core::num::NonZeroU32;

use heapless::Vec;
use heapless::deque::DequeView;

use crate::dispatch::Life;
use crate::sync::{InterruptMask, Lock};
use crate::{Error, Resource};

/// Which table an object is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Qp,
    Srq,
    Cq,
    Region,
    Pd,
    /// The memory of a region or buffer pool.
    Memory,
}

impl Kind {
    /// Users come before what they use.
    pub const ALL: [Self; 6] = [Self::Qp, Self::Srq, Self::Cq, Self::Region, Self::Pd, Self::Memory];

    fn resource(self) -> Resource {
        match self {
            Self::Qp => Resource::QueuePairs,
            Self::Srq => Resource::SharedQueues,
            Self::Cq => Resource::CompletionQueues,
            Self::Region | Self::Memory => Resource::Regions,
            Self::Pd => Resource::Domains,
        }
    }
}

/// Names one occupant of one slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key {
    pub kind: Kind,
    pub index: u16,
    pub generation: NonZeroU32,
}

/// The most objects that one uses: a queue pair has a domain, two completion queues and a shared queue.
pub type Parents = Vec<(Kind, u16), 4>;

/// Neighbours may be used by different CPUs, so each starts a cache line.
#[repr(align(64))]
pub struct Slot<M, H, T> {
    pub life: Life<M, H>,
    parents: Lock<M, Parents>,
    pub body: T,
}

impl<M: InterruptMask, H: Copy, T: Default> Default for Slot<M, H, T> {
    fn default() -> Self {
        Self { life: Life::new(), parents: Lock::default(), body: T::default() }
    }
}

/// Slots with handlers `H` and bodies `T`.
pub struct Table<M: 'static, H: 'static, T: 'static> {
    kind: Kind,
    pub slots: &'static [Slot<M, H, T>],
    /// How many slots, from the first, are taken by index and so never listed as free.
    fixed: u16,
    /// Oldest first, so that a number rests as long as it can.
    free: Lock<M, &'static mut DequeView<u16>>,
    /// Retired, and used by nothing.
    doomed: Lock<M, &'static mut DequeView<u16>>,
}

/// A list has room for every slot, and a slot is in it at most once.
fn enlist<M: InterruptMask>(list: &Lock<M, &'static mut DequeView<u16>>, index: u16) {
    let pushed = list.lock().push_back(index);
    debug_assert!(pushed.is_ok());
}

impl<M: InterruptMask, H: Copy, T> Table<M, H, T> {
    pub fn new(
        kind: Kind,
        slots: &'static [Slot<M, H, T>],
        fixed: u16,
        [free, doomed]: [&'static mut DequeView<u16>; 2],
    ) -> Self {
        let table = Self { kind, slots, fixed, free: Lock::new(free), doomed: Lock::new(doomed) };
        (fixed..table.capacity()).for_each(|index| enlist(&table.free, index));
        table
    }

    pub fn capacity(&self) -> u16 {
        self.slots.len() as u16
    }

    #[inline(always)]
    pub fn slot(&self, index: u16) -> &'static Slot<M, H, T> {
        &self.slots[usize::from(index)]
    }

    /// Occupies any free slot.
    pub fn begin(&self, handler: H) -> Result<Key, Error> {
        let index = self.free.lock().pop_front();
        index.and_then(|index| self.begin_at(index, handler)).ok_or(Error::Exhausted(self.kind.resource()))
    }

    /// Occupies one of the fixed slots, unless it is taken.
    pub fn begin_at(&self, index: u16, handler: H) -> Option<Key> {
        self.slot(index).life.begin(handler).map(|generation| Key { kind: self.kind, index, generation })
    }

    /// The live occupant of a slot that the card named, and its handler.
    #[inline(always)]
    pub fn occupant(&self, index: u32) -> Option<(Key, H, &'static T)> {
        let slot = self.slots.get(index as usize)?;
        let (generation, handler) = slot.life.occupant()?;
        Some((Key { kind: self.kind, index: index as u16, generation }, handler, &slot.body))
    }
}

/// The part of a table that is the same for every kind of object.
pub trait Lifecycle {
    fn holds(&self, key: Key) -> bool;
    fn retire(&self, key: Key);
    fn retire_all(&self);
    fn add_user(&self, key: Key) -> Result<(), Error>;
    fn drop_user(&self, index: u16);
    fn add_parent(&self, index: u16, parent: Key);
    /// The oldest object that is ready to be torn down. It stays so until [`end_doomed`](Self::end_doomed).
    fn doomed(&self) -> Option<u16>;
    /// Frees that object's slot, and tells what it was using.
    fn end_doomed(&self) -> Parents;
    fn occupied(&self) -> usize;
}

impl<M: InterruptMask, H: Copy, T> Lifecycle for Table<M, H, T> {
    fn holds(&self, key: Key) -> bool {
        self.slot(key.index).life.holds(key.generation)
    }

    fn retire(&self, key: Key) {
        if self.slot(key.index).life.retire(key.generation) {
            enlist(&self.doomed, key.index);
        }
    }

    fn retire_all(&self) {
        (0..self.capacity()).filter_map(|index| self.occupant(index.into())).for_each(|(key, ..)| self.retire(key));
    }

    fn add_user(&self, key: Key) -> Result<(), Error> {
        if self.slot(key.index).life.add_user(key.generation) { Ok(()) } else { Err(Error::Stale) }
    }

    fn drop_user(&self, index: u16) {
        if self.slot(index).life.drop_user() {
            enlist(&self.doomed, index);
        }
    }

    fn add_parent(&self, index: u16, parent: Key) {
        let pushed = self.slot(index).parents.lock().push((parent.kind, parent.index));
        debug_assert!(pushed.is_ok());
    }

    fn doomed(&self) -> Option<u16> {
        self.doomed.lock().front().copied()
    }

    fn end_doomed(&self) -> Parents {
        let Some(index) = self.doomed.lock().pop_front() else { return Parents::new() };
        let parents = core::mem::take(&mut *self.slot(index).parents.lock());
        self.slot(index).life.end();
        if index >= self.fixed {
            enlist(&self.free, index);
        }
        parents
    }

    fn occupied(&self) -> usize {
        let fixed = (0..self.fixed).filter(|index| !self.slot(*index).life.is_free()).count();
        usize::from(self.capacity() - self.fixed) - self.free.lock().storage_len() + fixed
    }
}
