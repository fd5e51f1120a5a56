//! All the memory that the driver holds, and which of its objects the card owns.
#![expect(unsafe_code, reason = "ring memory is lent to the card and to the data path, and freed here")]

use core::mem::take;
use core::ops::Range;

use bareib_verbs::driver::{Capacities, QpSpec};
use bareib_verbs::platform::{MAX_CPUS, Platform};
use bareib_verbs::raw::{Array, Memory, MemoryView};
use bareib_verbs::{Error, Resource, Wait};

use crate::multicast::Group;
use crate::ranges::RangeAllocator;

/// The mailboxes, firmware area, auxiliary area, doorbell records, and fourteen tables.
const AREAS: usize = 18;

/// Something that the card can own. Each number is an index into the device's table of that kind.
#[derive(Clone, Copy)]
pub enum Object {
    /// A protection domain's key for all memory.
    Pd(u16),
    /// A memory region.
    Region(u16),
    /// A completion queue.
    Cq(u16),
    /// A shared receive queue.
    Srq(u16),
    /// A queue pair.
    Qp(u16),
    /// The event queue of a CPU.
    Eq(u16),
}

impl Object {
    /// Where it comes among all the objects of a device.
    pub(crate) fn place(self, capacities: &Capacities) -> usize {
        let Capacities { pds, regions, cqs, srqs, qps } = *capacities;
        let (before, index) = match self {
            Self::Pd(index) => ([0; 4], index),
            Self::Region(index) => ([pds, 0, 0, 0], index),
            Self::Cq(index) => ([pds, regions, 0, 0], index),
            Self::Srq(index) => ([pds, regions, cqs, 0], index),
            Self::Qp(index) => ([pds, regions, cqs, srqs], index),
            Self::Eq(cpu) => return Self::Qp(qps).place(capacities) + usize::from(cpu),
        };
        before.into_iter().chain([index]).map(usize::from).sum()
    }

    /// How many objects a device can have.
    pub(crate) fn count(capacities: &Capacities) -> usize {
        Self::Eq(0).place(capacities) + MAX_CPUS
    }
}

/// The parts of an object that are handed over one by one.
#[derive(Clone, Copy)]
pub enum Part {
    Context,
    Key,
}

/// What is held for one object.
#[derive(Default)]
pub struct Slot {
    /// Whether the card may own each [`Part`].
    on_card: [bool; 2],
    /// Counts occupants from a random start, so that their keys and numbers differ.
    pub salt: u32,
    ring: Option<Memory>,
    pub mtts: Range<u32>,
    pub qp: Option<QpSpec>,
}

pub struct Held<P: 'static> {
    platform: &'static P,
    capacities: Capacities,
    /// Memory that lasts until the card is stopped.
    areas: heapless::Vec<Memory, AREAS>,
    slots: Array<Slot>,
    mtts: RangeAllocator<Array<u64>>,
    pub groups: Array<Option<Group>>,
}

impl<P: Platform> Held<P> {
    pub fn new(platform: &'static P, capacities: Capacities) -> Self {
        Self {
            platform,
            capacities,
            areas: heapless::Vec::new(),
            slots: Array::default(),
            mtts: RangeAllocator::default(),
            groups: Array::default(),
        }
    }

    /// Allocates memory that stays until [`free`](Self::free).
    pub fn area(&mut self, wait: Wait, size: usize, align: usize) -> Result<MemoryView<'static>, Error> {
        assert!(!self.areas.is_full());
        let memory = Memory::aligned(wait, self.platform, size, align)?;
        // SAFETY: the driver, which holds every view, is at its end when it calls `free`.
        let view = unsafe { memory.view().into_static() };
        self.areas.extend([memory]);
        Ok(view)
    }

    /// Makes the tables of objects, whose pages go into entries `usable` of the translation table.
    pub fn prepare(&mut self, wait: Wait, usable: Range<u32>, groups: u16) -> Result<(), Error> {
        let (platform, salt) = (self.platform, self.platform.entropy() as u32);
        self.slots = Array::new(wait, platform, Object::count(&self.capacities), |_| Slot { salt, ..Slot::default() })?;
        let bitmap = Array::new(wait, platform, RangeAllocator::<Array<u64>>::words(usable.end), |_| 0)?;
        self.mtts = RangeAllocator::new(bitmap, usable);
        self.groups = Array::new(wait, platform, groups.into(), |_| None)?;
        Ok(())
    }

    pub fn slot(&self, object: Object) -> &Slot {
        &self.slots[object.place(&self.capacities)]
    }

    pub fn slot_mut(&mut self, object: Object) -> &mut Slot {
        &mut self.slots[object.place(&self.capacities)]
    }

    /// Notes whether the card may own a part, and tells whether it may have before.
    pub fn mark(&mut self, object: Object, part: Part, on_card: bool) -> bool {
        core::mem::replace(&mut self.slot_mut(object).on_card[part as usize], on_card)
    }

    /// Sets translations aside for an object.
    pub fn reserve(&mut self, object: Object, count: usize) -> Result<(), Error> {
        let mtts = u32::try_from(count).ok().and_then(|count| self.mtts.allocate(count));
        self.slot_mut(object).mtts = mtts.ok_or(Error::Exhausted(Resource::Translations))?;
        Ok(())
    }

    /// Gives a queue zeroed memory that lasts until its release.
    pub fn ring(&mut self, wait: Wait, object: Object, size: usize) -> Result<MemoryView<'static>, Error> {
        let memory = Memory::new(wait, self.platform, size)?;
        // SAFETY: verbs stops using a queue before it has the driver destroy it, which is when it is released.
        let view = unsafe { memory.view().into_static() };
        self.slot_mut(object).ring = Some(memory);
        Ok(view)
    }

    /// Frees what was held for an object that the card does not own.
    pub fn release(&mut self, wait: Wait, object: Object) {
        let slot = self.slot_mut(object);
        assert!(slot.on_card == [false; 2]);
        let Slot { ring, mtts, .. } =
            core::mem::replace(slot, Slot { salt: slot.salt.wrapping_add(1), ..Slot::default() });
        self.mtts.free(mtts);
        if let Some(ring) = ring {
            // SAFETY: the card has let go of it, and so has verbs.
            unsafe { ring.free(wait, self.platform) };
        }
    }

    /// Frees everything, once the card has been closed or cut off from memory.
    pub fn free(&mut self, wait: Wait) {
        let (mut slots, platform) = (take(&mut self.slots), self.platform);
        // SAFETY: it all came from this platform, the card reaches none of it, and the driver is not used again.
        unsafe {
            let rings = slots.iter_mut().filter_map(|slot| slot.ring.take());
            rings.chain(take(&mut self.areas)).for_each(|memory| memory.free(wait, platform));
            slots.free(wait, platform);
            take(&mut self.mtts).into_bitmap().free(wait, platform);
            take(&mut self.groups).free(wait, platform);
        }
    }
}
