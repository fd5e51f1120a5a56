//! One array of slots that is also three hash indices, a heap of timers and two queues.
//!
//! Slot `n` holds the `n`th value, the heads of the `n`th buckets and the `n`th place of the heap,
//! so one capacity sizes them all.

use core::iter::successors;
use core::ops::{Index, IndexMut};

use bareib_verbs::time::Instant;
use heapless::VecView;

/// The number of a slot.
pub type Place = u16;

/// The place of a slot, or of none, in two bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Link(Place);

impl Link {
    const NONE: Self = Self(Place::MAX);

    fn get(self) -> Option<Place> {
        (self != Self::NONE).then_some(self.0)
    }
}

/// The most slots that a table has.
pub const MAX_SLOTS: usize = Link::NONE.0 as usize;

/// A hash index.
#[derive(Clone, Copy)]
pub enum By {
    RemoteId,
    RemoteQp,
    LocalQp,
}

const INDICES: usize = 3;

/// A queue. A slot is in at most one.
#[derive(Clone, Copy)]
pub enum Queue {
    Free,
    Sending,
}

/// What an index finds a value by.
pub type Key = (u64, u32);

/// A value that can be indexed. Its key must not change while it is in that index.
pub trait Keyed {
    fn key(&self, by: By) -> Key;
}

/// The room for one identifier.
pub struct Slot<T> {
    value: T,
    deadline: Instant,
    bucket: [Link; INDICES],
    next_in_bucket: [Link; INDICES],
    /// The slot whose timer is at this place of the heap.
    timer: Place,
    /// Where this slot's timer is in the heap.
    heap_place: Link,
    next_in_queue: Link,
    queued: bool,
}

pub struct Table<'a, T> {
    slots: &'a mut [Slot<T>],
    /// Keeps a peer from choosing keys that share a bucket.
    salt: u64,
    timers: Place,
    /// The first and last of each queue.
    queues: [Option<(Place, Place)>; 2],
}

impl<T> Index<Place> for Table<'_, T> {
    type Output = T;

    fn index(&self, place: Place) -> &T {
        &self.slot(place).value
    }
}

impl<T> IndexMut<Place> for Table<'_, T> {
    fn index_mut(&mut self, place: Place) -> &mut T {
        &mut self.slot_mut(place).value
    }
}

/// Spreads every bit of `value` over the result.
pub fn mix(value: u64) -> u64 {
    let product = u128::from(value ^ 0x9e37_79b9_7f4a_7c15) * 0xd6e8_feb8_6659_fd93;
    (product >> 64) as u64 ^ product as u64
}

impl<'a, T> Table<'a, T> {
    /// Fills `storage` with free slots.
    pub fn new(storage: &'a mut VecView<Slot<T>>, salt: u64, mut vacant: impl FnMut() -> T) -> Self {
        storage.clear();
        let capacity = storage.capacity().min(MAX_SLOTS);
        storage.extend((0..capacity).map(|_| Slot {
            value: vacant(),
            deadline: Instant::ZERO,
            bucket: [Link::NONE; INDICES],
            next_in_bucket: [Link::NONE; INDICES],
            timer: 0,
            heap_place: Link::NONE,
            next_in_queue: Link::NONE,
            queued: false,
        }));
        let mut table = Self { slots: storage, salt, timers: 0, queues: [None; 2] };
        (0..table.capacity()).for_each(|place| table.push(Queue::Free, place));
        table
    }

    pub fn capacity(&self) -> Place {
        self.slots.len() as Place
    }

    pub fn get(&self, place: Place) -> Option<&T> {
        self.slots.get(usize::from(place)).map(|slot| &slot.value)
    }

    fn slot(&self, place: Place) -> &Slot<T> {
        &self.slots[usize::from(place)]
    }

    fn slot_mut(&mut self, place: Place) -> &mut Slot<T> {
        &mut self.slots[usize::from(place)]
    }

    pub fn is_queued(&self, place: Place) -> bool {
        self.slot(place).queued
    }

    /// Appends a slot to `queue`, unless it is in a queue already.
    pub fn push(&mut self, queue: Queue, place: Place) {
        if core::mem::replace(&mut self.slot_mut(place).queued, true) {
            return;
        }
        let ends = self.queues[queue as usize];
        if let Some((_, last)) = ends {
            self.slot_mut(last).next_in_queue = Link(place);
        }
        self.queues[queue as usize] = Some((ends.map_or(place, |(first, _)| first), place));
    }

    pub fn pop(&mut self, queue: Queue) -> Option<Place> {
        let (first, last) = self.queues[queue as usize]?;
        let slot = self.slot_mut(first);
        slot.queued = false;
        let next = core::mem::replace(&mut slot.next_in_queue, Link::NONE);
        self.queues[queue as usize] = next.get().map(|next| (next, last));
        Some(first)
    }

    /// The earliest timer.
    pub fn next_timer(&self) -> Option<(Instant, Place)> {
        (self.timers > 0).then(|| (self.deadline_at(0), self.slot(0).timer))
    }

    pub fn set_timer(&mut self, place: Place, deadline: Instant) {
        self.clear_timer(place);
        self.slot_mut(place).deadline = deadline;
        self.timers += 1;
        self.settle(self.timers - 1, place);
    }

    pub fn clear_timer(&mut self, place: Place) {
        let Some(hole) = core::mem::replace(&mut self.slot_mut(place).heap_place, Link::NONE).get() else { return };
        self.timers -= 1;
        if hole != self.timers {
            self.settle(hole, self.slot(self.timers).timer);
        }
    }

    fn deadline_at(&self, heap_place: Place) -> Instant {
        self.slot(self.slot(heap_place).timer).deadline
    }

    /// Moves a hole in the heap up or down to where the timer of `place` belongs, and puts it there.
    fn settle(&mut self, mut hole: Place, place: Place) {
        let deadline = self.slot(place).deadline;
        loop {
            let parent = hole.checked_sub(1).map(|above| above / 2).filter(|up| self.deadline_at(*up) > deadline);
            let children = [1, 2].into_iter().filter_map(|side| hole.checked_mul(2)?.checked_add(side));
            let child = children.filter(|down| *down < self.timers).min_by_key(|down| self.deadline_at(*down));
            let next = parent.or(child.filter(|down| self.deadline_at(*down) < deadline));
            let filler = next.map_or(place, |next| self.slot(next).timer);
            self.slot_mut(hole).timer = filler;
            self.slot_mut(filler).heap_place = Link(hole);
            let Some(next) = next else { return };
            hole = next;
        }
    }
}

impl<T: Keyed> Table<'_, T> {
    /// The slot that heads the bucket of `key`, unless the table has none.
    fn home(&self, (wide, narrow): Key) -> Option<Place> {
        // After one round, some bits of a key would seldom reach the low bits, whatever the salt.
        let hash = mix(mix(mix(wide ^ self.salt) ^ u64::from(narrow)));
        hash.checked_rem(self.slots.len() as u64).map(|place| place as Place)
    }

    fn bucket(&self, by: By, key: Key) -> impl Iterator<Item = Place> {
        let first = self.home(key).and_then(|home| self.slot(home).bucket[by as usize].get());
        successors(first, move |place| self.slot(*place).next_in_bucket[by as usize].get())
    }

    pub fn find(&self, by: By, key: Key) -> Option<Place> {
        self.bucket(by, key).find(|place| self[*place].key(by) == key)
    }

    /// Indexes a slot that is not in that index.
    pub fn insert(&mut self, by: By, place: Place) {
        if let Some(home) = self.home(self[place].key(by)) {
            let first = core::mem::replace(&mut self.slot_mut(home).bucket[by as usize], Link(place));
            self.slot_mut(place).next_in_bucket[by as usize] = first;
        }
    }

    /// Takes a slot out of an index, if it is in it.
    pub fn remove(&mut self, by: By, place: Place) {
        let key = self[place].key(by);
        let after = self.slot(place).next_in_bucket[by as usize];
        let before = self.bucket(by, key).find(|other| self.slot(*other).next_in_bucket[by as usize] == Link(place));
        let link = match (before, self.home(key)) {
            (Some(before), _) => &mut self.slot_mut(before).next_in_bucket[by as usize],
            (None, Some(home)) => &mut self.slot_mut(home).bucket[by as usize],
            (None, None) => return,
        };
        if *link == Link(place) {
            *link = after;
        }
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::collections::{BTreeMap, BTreeSet};

    use proptest::prelude::*;

    use super::*;

    impl Keyed for u32 {
        fn key(&self, _: By) -> Key {
            (7, *self)
        }
    }

    fn numbered<const N: usize>(storage: &mut heapless::Vec<Slot<u32>, N>, salt: u64) -> Table<'_, u32> {
        let mut numbers = 0..;
        Table::new(storage, salt, || numbers.next().unwrap())
    }

    proptest! {
        #[test]
        fn the_heap_agrees_with_a_sorted_map(steps: std::vec::Vec<(u8, Option<u8>)>) {
            let mut storage = heapless::Vec::<_, 23>::new();
            let (mut table, mut model) = (numbered(&mut storage, 0), BTreeMap::new());
            for (place, deadline) in steps {
                let place = Place::from(place) % table.capacity();
                match deadline.map(|nanos| Instant::from_nanos(nanos.into())) {
                    Some(deadline) => (table.set_timer(place, deadline), model.insert(place, deadline)),
                    None => (table.clear_timer(place), model.remove(&place)),
                };
                prop_assert_eq!(table.next_timer().map(|(deadline, _)| deadline), model.values().min().copied());
            }
            while let Some((deadline, place)) = table.next_timer() {
                prop_assert_eq!(Some(&deadline), model.values().min());
                prop_assert_eq!(model.remove(&place), Some(deadline));
                table.clear_timer(place);
            }
            prop_assert!(model.is_empty());
        }

        #[test]
        fn an_index_agrees_with_a_set(salt: u64, steps: std::vec::Vec<(u8, bool)>) {
            let mut storage = heapless::Vec::<_, 11>::new();
            let (mut table, mut model) = (numbered(&mut storage, salt), BTreeSet::new());
            for (place, insert) in steps {
                let place = Place::from(place) % table.capacity();
                if !insert {
                    model.remove(&place);
                    table.remove(By::LocalQp, place);
                } else if model.insert(place) {
                    table.insert(By::LocalQp, place);
                }
                for place in 0..table.capacity() {
                    prop_assert_eq!(table.find(By::LocalQp, (7, place.into())), model.get(&place).copied());
                }
            }
        }
    }

    #[test]
    fn consecutive_keys_make_short_buckets() {
        let mut storage = std::boxed::Box::new(heapless::Vec::<_, 4096>::new());
        let mut table = numbered(&mut storage, 1);
        (0..4096).for_each(|place| table.insert(By::RemoteQp, place));
        let longest = (0..4096).map(|key| table.bucket(By::RemoteQp, (7, key)).count()).max();
        assert!(longest <= Some(10), "{longest:?}");
    }

    #[test]
    fn every_bit_of_a_key_and_of_the_salt_can_change_its_bucket() {
        let mut storage = heapless::Vec::<_, 64>::new();
        let mut table = numbered(&mut storage, 0);
        let mut home = |salt, wide, narrow: u64| {
            table.salt = salt;
            table.home((wide, narrow as u32))
        };
        for bit in (0..64).map(|shift| 1u64 << shift) {
            for [salt, wide, narrow] in [[bit, 0, 0], [0, bit, 0], [0, 0, bit % u64::from(u32::MAX)]] {
                // By chance, one in 64 stays where it is.
                let stays = |&base: &u64| home(base, 7, base) == home(base ^ salt, 7 ^ wide, base ^ narrow);
                let stayed = (0..64).map(|n: u64| n.wrapping_mul(0x0123_4567_89ab_cdef)).filter(stays).count();
                assert!(stayed < 16, "{stayed} with {salt:#x}, {wide:#x} and {narrow:#x}");
            }
        }
    }
}
